//! What is held of an AddonSet and of an AddonSetBinding.

use std::sync::Arc;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::outfitter::addon_binding::{self, AddonBindingSpec, InventoryItem, TargetRef};
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::{API_VERSION, AddonSetSpec};
use crate::api::outfitter::addon_status::AddonSetStatus;
use crate::api::{Interner, Key, Kind, STATE_ANNOTATION, TargetId};
use crate::apply::LAST_APPLIED;
use crate::client::Request;
use crate::payload::digest;
use crate::runtime::Mirrored;

#[derive(Debug, PartialEq, Deserialize)]
pub struct StoredAddonSet {
    pub metadata: ObjectMeta,
    pub spec: AddonSetSpec,
    #[serde(default)]
    pub status: AddonSetStatus,
}

impl Mirrored for StoredAddonSet {
    type Stored = Self;

    fn shrink(mut set: Self) -> Self {
        set.metadata.managed_fields = None;
        set.metadata
            .annotations
            .as_mut()
            .map(|annotations| annotations.remove(LAST_APPLIED));
        set
    }
}

impl StoredAddonSet {
    pub fn key(&self) -> Key {
        Key::new(
            self.metadata.namespace.clone().unwrap_or_default(),
            self.metadata.name.clone().unwrap_or_default(),
        )
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    pub fn ledger(&self) -> AddonLedger {
        AddonLedger::read(&self.key().name, self.annotation(STATE_ANNOTATION))
    }

    /// Whether more than the status differs.
    pub fn asks_other_than(&self, other: &Self) -> bool {
        let unversioned = |set: &Self| ObjectMeta {
            resource_version: None,
            ..set.metadata.clone()
        };
        self.spec != other.spec || unversioned(self) != unversioned(other)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct AddonBinding {
    pub uid: String,
    pub created: Timestamp,
    /// The UID of the target that owns it.
    pub owner: Option<String>,
    pub spec: AddonBindingSpec,
}

#[derive(Deserialize)]
pub struct StoredBinding {
    metadata: ObjectMeta,
    spec: AddonBindingSpec,
}

impl Mirrored for AddonBinding {
    type Stored = StoredBinding;

    fn shrink(StoredBinding { metadata, mut spec }: StoredBinding) -> Self {
        static INVENTORIES: Interner<Vec<InventoryItem>> = Interner::new();
        for entry in &mut spec.sets {
            entry.objects = INVENTORIES.share(Arc::clone(&entry.objects));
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

/// A Cluster and a ProviderConfig may share a name, so a binding's has the kind in front.
pub fn binding_key(target: &TargetId) -> Key {
    let kind = format!("{:?}", TargetRef::of(target).kind).to_lowercase();
    target.key().sibling(digest::shortened(
        &format!("{kind}-{}", target.key().name),
        253,
    ))
}

impl AddonBinding {
    /// Creates the binding or, given the version that `spec` was made from, replaces its content. The `owner` is the
    /// target's kind and UID.
    pub fn request(
        kind: &Kind,
        target: &TargetId,
        owner: (&Kind, &str),
        spec: &AddonBindingSpec,
        version: Option<&str>,
    ) -> Request {
        let (key, name) = (binding_key(target), &target.key().name);
        let owner = json!({"apiVersion": owner.0.api_version, "kind": owner.0.name, "name": name, "uid": owner.1});
        let metadata =
            json!({"name": key.name, "resourceVersion": version, "ownerReferences": [owner]});
        let mut object = json!({"apiVersion": API_VERSION, "kind": addon_binding::KIND, "metadata": metadata, "spec": spec});
        if version.is_none() {
            return Request::create(kind, &key.namespace, object.to_string());
        }
        for field in ["kubeSystemUID", "unreachable", "sets"] {
            // A merge patch removes only what it names.
            if object["spec"].get(field).is_none() {
                object["spec"][field] = Value::Null;
            }
        }
        Request::merge(kind, &key, &object)
    }
}
