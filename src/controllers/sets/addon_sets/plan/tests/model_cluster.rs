//! A workload cluster, as far as the planner can tell one from a real one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::api::{Key, Kind};
use crate::apply::health::{Health, Workload};
use crate::apply::{Act, Action, Change, FieldManager, LiveObject, Particulars, Refusal};
use crate::controllers::sets::addon_sets::SetPlan;
use crate::controllers::sets::addon_sets::plan::{
    EntryDraft, Existing, Found, Observation, PlannedWrite, Watched,
};
use crate::payload::{Identity, Scoping};

#[derive(Default)]
pub struct ModelWorkloadCluster {
    /// By name.
    pub objects: BTreeMap<String, ModelObject>,
    /// The names of the objects whose writes the server refuses.
    pub refused: BTreeSet<&'static str>,
    /// What the controllers say of an object, by its name. Any other is healthy.
    pub statuses: BTreeMap<&'static str, ModelStatus>,
}

#[derive(Clone, Debug, Default)]
pub struct ModelStatus {
    pub health: Health,
    pub workload: Option<Workload>,
}

#[derive(Clone, Default)]
pub struct ModelObject {
    pub owner: Option<Key>,
    /// The field manager that has written it last.
    pub manager: String,
    /// A digest of the manifest that it has.
    pub content: String,
    pub version: Option<String>,
    pub is_marked_adopted: bool,
    /// Someone other than a set has created it.
    pub is_foreign: bool,
    /// What its annotations say about its deletion.
    pub prunable: Option<bool>,
    pub finalizer: Finalizer,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Finalizer {
    #[default]
    None,
    Present,
    /// The object has been deleted, and stays for as long as its finalizer does.
    Blocking,
}

impl ModelObject {
    fn live(&self, status: ModelStatus) -> Arc<LiveObject> {
        let manager = FieldManager {
            name: self.manager.clone(),
            applied: true,
            fields: "fields".into(),
        };
        Arc::new(LiveObject {
            owner: self.owner.as_ref().map(Key::to_string),
            adopted: self.is_marked_adopted,
            version: self.version.clone(),
            prunable: self.prunable,
            terminating: self.finalizer == Finalizer::Blocking,
            has_finalizers: self.finalizer != Finalizer::None,
            managers: vec![manager],
            health: status.health,
            particulars: status
                .workload
                .map_or(Particulars::None, |it| Particulars::Workload(it.into())),
            ..LiveObject::default()
        })
    }
}

fn kind_of(object: &Identity) -> Kind {
    Kind {
        name: object.kind.clone(),
        namespaced: object.kind != "Namespace",
        ..Kind::default()
    }
}

impl ModelWorkloadCluster {
    fn live(&self, object: &Identity) -> Option<Arc<LiveObject>> {
        let name = object.key.name.as_str();
        let status = self.statuses.get(name).cloned().unwrap_or_default();
        Some(self.objects.get(name)?.live(status))
    }

    pub fn watch(&self, draft: &EntryDraft) -> Watched {
        let observe = |object: &Identity| {
            (
                object.clone(),
                self.live(object)
                    .map_or(Observation::Missing, Observation::Present),
            )
        };
        Watched {
            objects: draft.inventory.keys().map(observe).collect(),
            ..Watched::default()
        }
    }

    pub fn look(&self, object: &Identity) -> Found {
        Found {
            live: self.live(object),
            ..Found::absent(Scoping::of(&kind_of(object)))
        }
    }

    pub fn read_all(&self, objects: &[Identity]) -> Vec<Result<Option<Existing>, Refusal>> {
        objects.iter().map(|object| Ok(self.read(object))).collect()
    }

    fn read(&self, object: &Identity) -> Option<Existing> {
        Some(Existing {
            kind: kind_of(object),
            uid: String::new(),
            live: self.live(object)?,
        })
    }

    pub fn write(&mut self, write: &PlannedWrite, set: &SetPlan) -> Change {
        let identity = &write.desired.manifest.identity;
        let name = &identity.key.name;
        let change = |action| Change::new(identity.clone(), action);
        let action = match &write.options.act {
            Act::Refuse(refusal) => return change(Action::Rejected(refusal.clone())),
            Act::Nothing => return change(Action::Existed),
            _ if self.refused.contains(name.as_str()) => {
                return change(Action::Rejected(Refusal::NoApiService));
            }
            Act::Mark => Action::Existed,
            Act::Apply if self.objects.contains_key(name) => Action::Applied,
            Act::Apply | Act::Create => Action::Created,
        };
        let object = self.objects.entry(name.clone()).or_default();
        object.owner = Some(set.key.clone());
        object.manager = set.field_manager();
        object.version = Some(write.desired.version.clone());
        object.is_marked_adopted |= write.options.adopted;
        if write.options.act != Act::Mark {
            object.content.clone_from(&write.desired.version);
            object.prunable = write.desired.manifest.prunable.or(object.prunable);
        }
        Change {
            live: Some(object.live(ModelStatus::default())),
            ..change(action)
        }
    }

    pub fn delete(&mut self, name: &str) {
        match self.objects.get_mut(name) {
            Some(object) if object.finalizer != Finalizer::None => {
                object.finalizer = Finalizer::Blocking;
            }
            _ => drop(self.objects.remove(name)),
        }
    }
}
