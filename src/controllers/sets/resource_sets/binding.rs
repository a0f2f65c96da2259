//! What is held of a ClusterResourceSetBinding, and the request that stores a new state of it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::json;

use crate::api::cluster_api::binding::{BindingEntry, BindingSpec, SourceRecord};
use crate::api::cluster_api::binding_state::{BindingState, RecordNote};
use crate::api::cluster_api::resource_set;
use crate::api::source::SourceRef;
use crate::api::{Key, Kind, NewerFormat, STATE_ANNOTATION};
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
    /// From our own annotation.
    pub state: BindingState,
    /// Set if a later release has written that annotation. The binding is then left alone.
    pub newer: Option<NewerFormat>,
}

#[derive(Deserialize)]
pub struct WholeResourceBinding {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: BindingSpec,
}

impl Mirrored for ResourceBinding {
    type Stored = WholeResourceBinding;

    fn shrink(WholeResourceBinding { metadata, spec }: WholeResourceBinding) -> Self {
        let annotations = metadata.annotations.unwrap_or_default();
        let state = annotations.get(STATE_ANNOTATION).map(String::as_str);
        Self {
            uid: metadata.uid.unwrap_or_default(),
            created: metadata
                .creation_timestamp
                .map(|time| time.0)
                .unwrap_or_default(),
            owners: metadata.owner_references.unwrap_or_default(),
            spec,
            state: BindingState::read(state),
            newer: NewerFormat::of(state),
        }
    }
}

impl ResourceBinding {
    pub fn without_causes(&self) -> Self {
        let mut binding = self.clone();
        for set in binding.state.sets.values_mut() {
            set.cause.clear();
        }
        binding
    }

    pub fn entry(&self, set: &str) -> Option<&BindingEntry> {
        self.spec.bindings.iter().find(|entry| entry.set == set)
    }

    pub(super) fn entry_mut(&mut self, set: &str) -> Option<&mut BindingEntry> {
        self.spec.bindings.iter_mut().find(|entry| entry.set == set)
    }

    /// The set's record of each source. There are none if it has no entry.
    pub fn records(&self, set: &str) -> &[SourceRecord] {
        self.entry(set).map_or(&[], |entry| &entry.resources)
    }

    pub fn record(&self, set: &str, source: &SourceRef) -> Option<&SourceRecord> {
        self.records(set)
            .iter()
            .find(|record| record.source == *source)
    }

    /// What we noted when we wrote this record. `None` if Cluster API's controller wrote it.
    pub fn note(&self, set: &str, record: &SourceRecord) -> Option<&RecordNote> {
        self.state.sets.get(set)?.written.get(&fingerprint(record))
    }

    /// Whether anything in the binding refers to the set.
    pub fn names(&self, set: &str) -> bool {
        self.entry(set).is_some()
            || self.state.sets.contains_key(set)
            || self.owners.iter().any(|owner| is_set(owner, set))
    }

    /// Creates the binding or, given the version that it was made from, replaces our part of it.
    pub fn request(&self, kind: &Kind, key: &Key, version: Option<&str>) -> Request {
        let state = serde_json::to_string(&self.state).unwrap_or_default();
        let object = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {
                "name": key.name,
                "resourceVersion": version,
                "ownerReferences": self.owners,
                "annotations": {STATE_ANNOTATION: state},
            },
            "spec": self.spec,
        });
        match version {
            Some(_) => Request::merge(kind, key, &object),
            None => Request::create(kind, &key.namespace, object.to_string()),
        }
    }
}

/// Whether the owner is the ClusterResourceSet of this name.
pub fn is_set(owner: &OwnerReference, name: &str) -> bool {
    owner.name == name && resource_set::is_owner(owner)
}

/// Changes whenever any controller writes the record again. This is a stored format.
pub fn fingerprint(record: &SourceRecord) -> String {
    let time = record
        .last_applied_time
        .as_ref()
        .map(|time| time.0.as_second().to_string());
    digest::of::<8>([
        &record.source.kind.served().name,
        &record.source.name,
        record.hash.as_deref().unwrap_or_default(),
        time.as_deref().unwrap_or_default(),
    ])
}
