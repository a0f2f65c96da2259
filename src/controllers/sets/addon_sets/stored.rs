//! What is held of an AddonSet and of an AddonSetBinding.

use std::sync::Arc;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::SetProblem;
use crate::api::outfitter::addon_binding::{self, AddonBindingSpec, InventoryItem, SetEntry};
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::{API_VERSION, AddonSetSpec};
use crate::api::outfitter::addon_status::{AddonSetStatus, READY};
use crate::api::{Interner, Key, Kind, NewerFormat, STATE_ANNOTATION, Stored, TargetId, condition};
use crate::apply::LAST_APPLIED;
use crate::client::Request;
use crate::payload::digest;
use crate::runtime::Mirrored;

pub type StoredAddonSet = Stored<AddonSetSpec, AddonSetStatus>;

/// A set whose spec does not decode is held all the same. Were it absent, it would read as deleted.
impl Mirrored for StoredAddonSet {
    type Stored = Stored<Option<Value>, Value>;

    fn shrink(
        Stored {
            mut metadata,
            spec,
            status,
        }: Self::Stored,
    ) -> Self {
        metadata.managed_fields = None;
        if let Some(annotations) = &mut metadata.annotations {
            annotations.remove(LAST_APPLIED);
        }
        Self {
            metadata,
            spec: AddonSetSpec::salvage(&spec.unwrap_or_default()),
            status: serde_json::from_value(status).unwrap_or_default(),
        }
    }
}

impl StoredAddonSet {
    pub fn ledger(&self) -> AddonLedger {
        AddonLedger::read(self.name(), self.annotation(STATE_ANNOTATION))
    }

    /// For a command, which does not know the daemon's flags, and so goes by the status.
    pub fn seems_a_fleet_set(&self) -> bool {
        let ready = condition::find(&self.status.conditions, READY);
        let is_refused = ready.is_some_and(|it| it.reason.as_deref() == Some("NotPermitted"));
        self.spec.namespace_selector.is_some() && !is_refused
    }

    /// Why this release cannot act on the set, if it cannot.
    pub fn why_unreadable(&self) -> Option<SetProblem> {
        let newer = NewerFormat::of(self.annotation(STATE_ANNOTATION));
        (newer.map(SetProblem::NewerLedger))
            .or_else(|| self.spec.undecodable.clone().map(SetProblem::Undecodable))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddonBinding {
    pub uid: String,
    pub created: Timestamp,
    /// The UID of the target that owns it.
    pub owner: Option<String>,
    pub spec: AddonBindingSpec,
}

#[derive(Deserialize)]
pub struct WholeAddonBinding {
    metadata: ObjectMeta,
    spec: AddonBindingSpec,
}

impl Mirrored for AddonBinding {
    type Stored = WholeAddonBinding;

    fn shrink(WholeAddonBinding { metadata, mut spec }: WholeAddonBinding) -> Self {
        // Most clusters of a fleet have the same inventory, which is most of a binding. Those that
        // were served in the same second have the same entry too.
        static INVENTORIES: Interner<Vec<InventoryItem>> = Interner::new();
        static ENTRIES: Interner<SetEntry> = Interner::new();
        spec.sets.shrink_to_fit();
        for entry in &mut spec.sets {
            Arc::make_mut(entry).objects = INVENTORIES.share(Arc::clone(&entry.objects));
            *entry = ENTRIES.share(Arc::clone(entry));
        }
        Self {
            uid: metadata.uid.unwrap_or_default(),
            created: metadata
                .creation_timestamp
                .map(|time| time.0)
                .unwrap_or_default(),
            owner: metadata
                .owner_references
                .into_iter()
                .flatten()
                .next()
                .map(|owner| owner.uid),
            spec,
        }
    }
}

/// The target that owns a binding, so that the binding is deleted with it.
pub struct BindingOwner<'a> {
    pub target: &'a TargetId,
    pub kind: &'a Kind,
    pub uid: &'a str,
}

impl AddonBinding {
    pub fn without_causes(&self) -> Self {
        let mut binding = self.clone();
        binding.spec.unreachable.iter_mut().for_each(String::clear);
        for entry in &mut binding.spec.sets {
            Arc::make_mut(entry).message.clear();
        }
        binding
    }

    /// Creates the binding or, given the version that `spec` was made from, replaces its content.
    pub fn request(
        kind: &Kind,
        owner: &BindingOwner<'_>,
        spec: &AddonBindingSpec,
        version: Option<&str>,
    ) -> Request {
        let key = binding_key(owner.target);
        let owner = json!({
            "apiVersion": owner.kind.api_version,
            "kind": owner.kind.name,
            "name": owner.target.key().name,
            "uid": owner.uid,
        });
        let mut object = json!({
            "apiVersion": API_VERSION,
            "kind": addon_binding::KIND,
            "metadata": {"name": key.name, "resourceVersion": version, "ownerReferences": [owner]},
            "spec": spec,
        });
        if version.is_none() {
            return Request::create(kind, &key.namespace, object.to_string());
        }
        // A merge patch removes only the fields that it sets to null.
        for field in ["kubeSystemUID", "unreachable", "unreachableSince", "sets"] {
            if object["spec"].get(field).is_none() {
                object["spec"][field] = Value::Null;
            }
        }
        Request::merge(kind, &key, &object)
    }
}

/// Targets of different kinds may share a name, so a binding's name starts with the kind.
pub fn binding_key(target: &TargetId) -> Key {
    let kind = target.kind().lower_case();
    let key = target.key();
    key.sibling(digest::shortened(&format!("{kind}-{}", key.name), 253))
}
