//! What is held of a ClusterResourceSetBinding, and the request that stores a new state of it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::json;

use crate::api::cluster_api::binding::{BindingEntry, BindingSpec, SourceRecord};
use crate::api::cluster_api::binding_state::{BindingState, RecordNote};
use crate::api::cluster_api::resource_set;
use crate::api::source::SourceRef;
use crate::api::{Key, Kind, STATE_ANNOTATION};
use crate::client::Request;
use crate::payload::digest;
use crate::runtime::Mirrored;

/// The default is a binding that does not exist yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceBinding {
    pub uid: String,
    pub created: Timestamp,
    pub owners: Vec<OwnerReference>,
    pub spec: BindingSpec,
    pub state: BindingState,
}

#[derive(Deserialize)]
pub struct Stored {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: BindingSpec,
}

impl Mirrored for ResourceBinding {
    type Stored = Stored;

    fn shrink(Stored { metadata, spec }: Stored) -> Self {
        Self {
            state: BindingState::read(
                metadata
                    .annotations
                    .unwrap_or_default()
                    .get(STATE_ANNOTATION)
                    .map(String::as_str),
            ),
            uid: metadata.uid.unwrap_or_default(),
            created: metadata
                .creation_timestamp
                .map(|time| time.0)
                .unwrap_or_default(),
            owners: metadata.owner_references.unwrap_or_default(),
            spec,
        }
    }
}

impl ResourceBinding {
    pub fn entry(&self, set: &str) -> Option<&BindingEntry> {
        self.spec.bindings.iter().find(|entry| entry.set == set)
    }

    pub fn record(&self, set: &str, source: &SourceRef) -> Option<&SourceRecord> {
        self.entry(set)?
            .resources
            .iter()
            .find(|record| record.source == *source)
    }

    /// What we noted when we wrote this record; `None` if we did not write it.
    pub fn mark(&self, set: &str, record: &SourceRecord) -> Option<&RecordNote> {
        self.state.sets.get(set)?.written.get(&fingerprint(record))
    }

    /// Whether anything here refers to the set.
    pub fn names(&self, set: &str) -> bool {
        self.entry(set).is_some()
            || self.state.sets.contains_key(set)
            || self.owners.iter().any(|it| is_set(it, set))
    }

    /// Creates the binding or, given the version that it was made from, replaces our part of it.
    pub fn request(&self, kind: &Kind, key: &Key, version: Option<&str>) -> Request {
        let object = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {
                "name": key.name,
                "resourceVersion": version,
                "ownerReferences": self.owners,
                "annotations": {STATE_ANNOTATION: serde_json::to_string(&self.state).unwrap_or_default()},
            },
            "spec": self.spec,
        });
        match version {
            Some(_) => Request::merge(kind, key, &object),
            None => Request::create(kind, &key.namespace, object.to_string()),
        }
    }
}

pub fn is_set(owner: &OwnerReference, name: &str) -> bool {
    owner.name == name && resource_set::is_owner(owner)
}

/// Changes whenever any controller writes the record anew.
pub fn fingerprint(record: &SourceRecord) -> String {
    let time = record
        .last_applied_time
        .as_ref()
        .map(|time| time.0.as_second().to_string())
        .unwrap_or_default();
    let hash = record.hash.as_deref().unwrap_or_default();
    digest::of::<8>([
        &record.source.kind.served().name,
        &record.source.name,
        hash,
        &time,
    ])
}
