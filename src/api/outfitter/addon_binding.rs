//! `AddonSetBinding`: what each AddonSet has on one cluster.
//!
//! This is a stored format. Fields may be added; none may change its meaning.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Key, TargetId};

pub const KIND: &str = "AddonSetBinding";

/// The records of one cluster. They are in the spec, since a restore or a move drops a status.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "outfitter.dev",
    version = "v1alpha1",
    kind = "AddonSetBinding",
    namespaced,
    category = "outfitter"
)]
#[kube(
    doc = "Records each AddonSet's revision, progress and objects on one cluster. Only Outfitter writes it."
)]
#[kube(printcolumn(name = "Kind", type_ = "string", json_path = ".spec.target.kind"))]
#[kube(printcolumn(name = "Target", type_ = "string", json_path = ".spec.target.name"))]
#[kube(printcolumn(
    name = "Unreachable",
    type_ = "string",
    priority = 1,
    json_path = ".spec.unreachable"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
pub struct AddonBindingSpec {
    pub target: TargetRef,
    /// The UID of the cluster's kube-system, which tells a recreated cluster from a moved or restored one.
    #[serde(
        rename = "kubeSystemUID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub kube_system_uid: Option<String>,
    /// Why the cluster cannot be reached, if it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
    /// One entry for each set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub sets: Vec<SetEntry>,
}

impl AddonBindingSpec {
    pub fn entry(&self, set: &str) -> Option<&SetEntry> {
        self.sets.iter().find(|entry| entry.name == set)
    }
}

/// The object of this namespace that stands for the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetRef {
    /// Cluster or ProviderConfig.
    pub kind: TargetKind,
    /// Its name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TargetKind {
    #[default]
    Cluster,
    ProviderConfig,
}

impl TargetRef {
    pub fn of(target: &TargetId) -> Self {
        let kind = if matches!(target, TargetId::Cluster(_)) {
            TargetKind::Cluster
        } else {
            TargetKind::ProviderConfig
        };
        Self {
            kind,
            name: target.key().name.clone(),
        }
    }

    pub fn id_in_namespace_of(&self, binding: &Key) -> TargetId {
        match self.kind {
            TargetKind::Cluster => TargetId::Cluster(binding.sibling(&self.name)),
            TargetKind::ProviderConfig => TargetId::ProviderConfig(binding.sibling(&self.name)),
        }
    }
}

/// One set on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SetEntry {
    /// The set's name.
    pub name: String,
    /// The revision that the cluster has, or is getting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The revision's number in the set's history. A retry gives it a new one.
    #[serde(default)]
    pub attempt: u32,
    /// Progressing, Ready, Retrying (an object was refused for now), ApplyFailed, Conflict, Unhealthy, or Left (the
    /// set no longer selects the cluster).
    #[serde(default)]
    pub state: DeliveryState,
    /// The cause of the state, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the health timeout began to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// How the set was before this revision: Absent, Healthy or Unhealthy. Only a failure after Healthy stops a rollout.
    #[serde(default)]
    pub before: PriorHealth,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
    /// An object that another controller keeps changing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fight: Option<String>,
    /// Why objects that are to go are still there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undeleted: Option<String>,
    /// How many objects the set had when those that are to be pruned began to leave its sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pruning_from: Option<u32>,
    /// Pruning would take over half of the set's objects, and so counts as a withdrawal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawing: bool,
    /// Sources whose objects are not created again: under ApplyOnce, or after a migration.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spent_sources: Vec<String>,
    /// The objects are still as a ClusterResourceSet left them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// The inventory. An object is listed before it is sent, and until it is deleted or let go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Arc<Vec<InventoryItem>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeliveryState {
    #[default]
    Progressing,
    Ready,
    Retrying,
    ApplyFailed,
    Conflict,
    Unhealthy,
    Left,
}

impl DeliveryState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::ApplyFailed | Self::Conflict | Self::Unhealthy)
    }

    /// Whether the outcome is still open.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Progressing | Self::Retrying)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PriorHealth {
    #[default]
    Absent,
    Healthy,
    Unhealthy,
}

/// Why the cluster does not get a revision. It keeps what it has meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    /// The revision that is held up.
    pub revision: String,
    /// Template, LostRevision, Dependency (not healthy yet) or FailedDependency.
    pub reason: BlockReason,
    /// The cause, for people.
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum BlockReason {
    Template,
    LostRevision,
    FailedDependency,
    Dependency,
}

impl BlockReason {
    pub fn is_dependency(self) -> bool {
        matches!(self, Self::FailedDependency | Self::Dependency)
    }
}

/// One object on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct InventoryItem {
    /// The group and version in which it was sent.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, as its manifest gives it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// A digest of the manifest that last landed; absent until one has, and empty while another is on its way.
    #[serde(default, skip_serializing_if = "Sent::is_never")]
    #[schemars(with = "Option<String>")]
    pub sent: Sent,
    /// A digest of the fields that the set then owned. Whoever changes one takes it from the set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<String>,
    /// It was there before any set applied it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// It is a Secret, or came out of one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confidential: bool,
    /// A Job or Pod that was seen to fail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// A CRD that stays as a revision left it which was rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ahead: bool,
}

/// How far the delivery of an object has come. It is stored as an optional string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Option<String>")]
pub enum Sent {
    /// No manifest has landed, or the object must be sent again. Stored as no field.
    #[default]
    Never,
    /// A manifest has landed, and another is on its way, so the cluster may have either. Stored as
    /// an empty string.
    InFlight,
    /// The manifest with this digest has landed.
    Landed(String),
}

impl Sent {
    pub fn is_never(&self) -> bool {
        *self == Self::Never
    }

    /// The digest of the manifest that the cluster is known to have, if one is.
    pub fn landed(&self) -> Option<&str> {
        match self {
            Self::Landed(digest) => Some(digest),
            Self::Never | Self::InFlight => None,
        }
    }
}

impl From<Option<String>> for Sent {
    fn from(stored: Option<String>) -> Self {
        match stored {
            None => Self::Never,
            Some(digest) if digest.is_empty() => Self::InFlight,
            Some(digest) => Self::Landed(digest),
        }
    }
}

impl Serialize for Sent {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Never => serializer.serialize_none(),
            Self::InFlight => serializer.serialize_some(""),
            Self::Landed(digest) => serializer.serialize_some(digest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = concat!(
        r#"{"target":{"kind":"ProviderConfig","name":"east"},"kubeSystemUID":"k","unreachable":"why","sets":[{"#,
        r#""name":"cni","revision":"r","attempt":2,"state":"Retrying","message":"m","since":"2026-01-02T03:04:05Z","#,
        r#""before":"Healthy","obstacle":{"revision":"s","reason":"FailedDependency","message":"o"},"fight":"f","#,
        r#""undeleted":"u","pruningFrom":1,"#,
        r#""withdrawing":true,"spentSources":["Secret a"],"inherited":true,"objects":[{"#,
        r#""apiVersion":"v1","kind":"Pod","namespace":"n","name":"p","sent":"d","fields":"e","adopted":true,"#,
        r#""confidential":true,"failed":true,"ahead":true}]}]}"#
    );

    #[test]
    fn a_stored_binding_opens_whole() {
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<AddonBindingSpec>(STORED).unwrap())
                .unwrap(),
            STORED
        );
    }
}
