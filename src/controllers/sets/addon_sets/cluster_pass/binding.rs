//! A cluster's binding during one pass.

use std::sync::Arc;

use crate::api::condition;
use crate::api::outfitter::addon_binding::{AddonBindingSpec, SetEntry, TargetRef};
use crate::client::RequestError;
use crate::controllers::sets::addon_sets::plan::SetWork;
use crate::controllers::sets::addon_sets::rollout::Duty;
use crate::controllers::sets::addon_sets::stored::BindingOwner;
use crate::controllers::sets::addon_sets::{AddonBinding, AddonSets, binding_key};
use crate::controllers::sets::shell::{self, BINDING_WRITE_TRIES, ORPHAN_GRACE, Visit};
use crate::runtime::Versioned;
use crate::targets::Target;
use crate::telemetry::text;

/// What to do if someone else has changed the binding since it was read.
#[derive(Clone, Copy, PartialEq)]
pub enum OnConflict {
    /// Nothing has been sent, so the next pass can plan from the new binding.
    GiveUp,
    /// The result of what was sent must not be lost, and replaces these sets' entries.
    Overrule,
}

pub struct BindingWriter<'a> {
    controller: &'a AddonSets,
    visit: &'a Visit<'a>,
    target: &'a Target,
    stored: Option<Versioned<AddonBinding>>,
    /// What the pass works from.
    pub spec: AddonBindingSpec,
    /// The cluster has answered, so the entries are known to be its own.
    is_identified: bool,
}

impl<'a> BindingWriter<'a> {
    pub fn new(controller: &'a AddonSets, visit: &'a Visit<'a>, target: &'a Target) -> Self {
        let stored = controller
            .shell
            .bindings
            .versioned(&binding_key(visit.target));
        let mut spec = stored
            .as_ref()
            .map(|stored| stored.object.spec.clone())
            .unwrap_or_default();
        spec.target = TargetRef::of(visit.target);
        Self {
            controller,
            visit,
            target,
            stored,
            spec,
            is_identified: false,
        }
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether the target was recreated, moved or restored since the binding was written.
    pub fn is_of_an_earlier_target(&self) -> bool {
        self.stored()
            .is_some_and(|stored| stored.owner.as_ref() != Some(&self.target.uid))
    }

    /// Drops the entries if the cluster that has answered is not the one that they describe.
    ///
    /// Another `kube-system` means another cluster. If that cannot be read, a new target counts as
    /// a new cluster, and its entries are rebuilt from what it turns out to have.
    pub fn identify(&mut self, cluster_id: Option<&String>) {
        let is_new_cluster = match (cluster_id, &self.spec.kube_system_uid) {
            (Some(present), Some(recorded)) => present != recorded,
            _ => self.is_of_an_earlier_target(),
        };
        if is_new_cluster {
            self.spec.sets.clear();
        }
        if is_new_cluster || cluster_id.is_some() {
            self.spec.kube_system_uid = cluster_id.cloned();
        }
        self.is_identified = true;
    }

    /// Keeps the stored cause if only an id in it has changed, so that a retry writes nothing.
    pub fn set_unreachable(&mut self, cause: String) {
        let stored = self
            .stored()
            .and_then(|stored| stored.spec.unreachable.clone());
        let same = stored.filter(|stored| text::is_reworded(stored, &cause));
        self.spec.unreachable = same.or(Some(cause));
    }

    /// Stores the sets' entries, if that changes anything.
    pub async fn store(
        &mut self,
        sets: &[SetWork],
        on_conflict: OnConflict,
    ) -> Result<(), RequestError> {
        let mut base = self.spec.clone();
        base.sets.retain(|entry| !self.is_orphan(entry));
        let mut tries = 1;
        loop {
            let error = match self.write(with_entries(base.clone(), sets)).await {
                Err(error) if error.is_stale() => error,
                result => return result,
            };
            let key = binding_key(self.visit.target);
            self.stored = self
                .controller
                .shell
                .bindings
                .read_live(self.visit.hub, &key)
                .await?;
            if on_conflict == OnConflict::GiveUp || tries == BINDING_WRITE_TRIES {
                return Err(error);
            }
            base.sets = self
                .stored()
                .map(|stored| stored.spec.sets.clone())
                .unwrap_or_default();
            tries += 1;
        }
    }

    fn stored(&self) -> Option<&AddonBinding> {
        self.stored.as_ref().map(|stored| &*stored.object)
    }

    fn is_orphan(&self, entry: &SetEntry) -> bool {
        let set = self.visit.target.key().resolve(&entry.name);
        self.stored()
            .is_some_and(|stored| shell::age(stored.created) > ORPHAN_GRACE)
            && self.controller.shell.hub().watches(&set.namespace)
            && self.controller.shell.sets.get(&set).is_none()
    }

    /// The UID of the owner to store. If the binding has no record of `kube-system`, its old owner
    /// is the only sign that the entries are in doubt, so that stays until the cluster has
    /// answered.
    fn owner_uid(&self, spec: &AddonBindingSpec) -> &str {
        let old_owner = self.stored().and_then(|stored| stored.owner.as_deref());
        match old_owner {
            Some(old_owner) if !self.is_identified && spec.kube_system_uid.is_none() => old_owner,
            _ => &self.target.uid,
        }
    }

    async fn write(&mut self, mut spec: AddonBindingSpec) -> Result<(), RequestError> {
        spec.date_changes(self.stored().map(|stored| &stored.spec), &condition::now());
        let shell = &self.controller.shell;
        let key = binding_key(self.visit.target);
        let uid = self.owner_uid(&spec);
        let is_stored = self
            .stored()
            .is_some_and(|stored| stored.spec == spec && stored.owner.as_deref() == Some(uid));

        if spec.sets.is_empty() && spec.unreachable.is_none() {
            if let Some(stored) = &self.stored {
                shell
                    .bindings
                    .delete(self.visit.hub, &key, &stored.object.uid, &stored.version)
                    .await?;
            }
            self.stored = None;
        } else if !is_stored {
            let target = self.visit.target;
            let owner = BindingOwner {
                target,
                kind: shell.fleet.inventory.kind_of(target),
                uid,
            };
            let version = self.stored.as_ref().map(|stored| stored.version.as_str());
            let request = AddonBinding::request(&shell.bindings.kind, &owner, &spec, version);
            let written = shell.bindings.write(self.visit.hub, request).await?;
            log_changes(self.stored().map(|old| &old.spec), &spec);
            self.stored = Some(written);
        }
        self.spec = spec;
        Ok(())
    }
}

fn with_entries(mut spec: AddonBindingSpec, sets: &[SetWork]) -> AddonBindingSpec {
    for work in sets.iter().filter(|work| work.duty != Duty::Nothing) {
        spec.sets
            .retain(|entry| entry.name != work.draft.entry.name);
        spec.sets.extend(work.entry().map(Arc::new));
    }
    spec.sets.sort_by(|one, other| one.name.cmp(&other.name));
    spec
}

fn log_changes(old: Option<&AddonBindingSpec>, new: &AddonBindingSpec) {
    if let Some(cause) = &new.unreachable
        && old.is_none_or(|old| old.unreachable != new.unreachable)
    {
        tracing::warn!("{cause}");
    }
    for SetEntry {
        name: set,
        revision,
        state,
        message,
        ..
    } in new.sets.iter().map(Arc::as_ref)
    {
        let before = old.and_then(|old| old.entry(set));
        let is_same = before.is_some_and(|old| old.revision == *revision && old.state == *state);
        if revision.is_none() || is_same {
            continue;
        }
        if state.is_failure() {
            tracing::warn!(set, revision, ?state, "{message}");
        } else {
            tracing::info!(set, revision, ?state, "recorded");
        }
    }
}
