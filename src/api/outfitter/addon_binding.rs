//! `AddonSetBinding`: what each AddonSet has on one cluster.
//!
//! This is a stored format. Fields may be added; none may change its meaning.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::addon_release::{ReleaseEntry, RenderBasis};
use crate::api::{Key, TargetId, TargetKind};

pub const KIND: &str = "AddonSetBinding";

/// What each AddonSet has on one cluster. These records are in the spec because a restore from
/// backup or a `clusterctl move` drops the status.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "outfitter.dev",
    version = "v1alpha1",
    kind = "AddonSetBinding",
    namespaced,
    category = "outfitter"
)]
#[kube(
    doc = "Records each AddonSet's revision, progress and objects on one cluster. Only \
           Outfitter writes it."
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
    /// The target, in this namespace, that these records are for.
    pub target: TargetRef,
    /// The UID of the cluster's kube-system namespace. Another UID means that the cluster was
    /// recreated, and it gets everything anew. A cluster that was only moved or restored keeps it.
    #[serde(
        rename = "kubeSystemUID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub kube_system_uid: Option<String>,
    /// Why the cluster cannot be reached. Absent while it can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
    /// Since when the cluster cannot be reached.
    #[serde(
        rename = "unreachableSince",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub unreachable_since: Option<Time>,
    /// One entry for each AddonSet that selects the cluster, or still has records there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub sets: Vec<Arc<SetEntry>>,
}

impl AddonBindingSpec {
    /// Dates what differs from the `stored` binding. All else keeps its date, so this alone never
    /// causes a write.
    pub fn date_changes(&mut self, stored: Option<&Self>, now: &Time) {
        self.unreachable_since = match stored.filter(|stored| stored.unreachable.is_some()) {
            _ if self.unreachable.is_none() => None,
            Some(stored) => stored.unreachable_since.clone(),
            None => Some(now.clone()),
        };
        for entry in &mut self.sets {
            let before = stored.and_then(|stored| stored.entry(&entry.name));
            let changed_at = match before.filter(|before| before.stands_like(entry)) {
                Some(before) => before.changed_at.clone(),
                None => Some(now.clone()),
            };
            if entry.changed_at != changed_at {
                Arc::make_mut(entry).changed_at = changed_at;
            }
        }
    }

    pub fn entry(&self, set: &str) -> Option<&Arc<SetEntry>> {
        self.sets.iter().find(|entry| entry.name == set)
    }

    /// Like [`Self::entry`], for a set of any namespace. `namespace` is the binding's.
    pub fn entry_of(&self, set: &Key, namespace: &str) -> Option<&Arc<SetEntry>> {
        self.entry(&set.seen_from(namespace))
    }
}

/// The object in this namespace that stands for the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetRef {
    /// The target's inventory.
    pub kind: TargetKind,
    /// The target's name.
    pub name: String,
}

impl TargetRef {
    pub fn of(target: &TargetId) -> Self {
        Self {
            kind: target.kind(),
            name: target.key().name.clone(),
        }
    }

    /// The target that this refers to, given the key of the binding that holds it.
    pub fn id_in_namespace_of(&self, binding: &Key) -> TargetId {
        TargetId::new(self.kind, binding.sibling(&self.name))
    }
}

/// The state of one AddonSet on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct SetEntry {
    /// The AddonSet's name, or NAMESPACE/NAME for a set of another namespace.
    pub name: String,
    /// The id of the revision that the cluster has, or is getting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The number of the rollout that brought this revision. `outfitter retry` gives the revision a
    /// new number, so a failure with an older number is tried again.
    #[serde(default)]
    pub attempt: u32,
    /// Progressing: the revision is being applied, or is not healthy yet. Ready: it is applied and
    /// healthy. Retrying: an object was refused for a reason that may pass. ApplyFailed: an object
    /// was refused. HookFailed: a chart's hook has failed. Conflict: an object belongs to another
    /// set. Unhealthy: an object has failed, or did not become healthy in time. Left: the set no
    /// longer selects the cluster.
    #[serde(default)]
    pub state: DeliveryState,
    /// Why the set is in this state, in words for people. With Ready, what is left undone on
    /// purpose.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the revision or the state last changed, or the set began or ceased to wait here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<Time>,
    /// True while pruning, a withdrawal or a new rendering of the revision waits for a window.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_window: bool,
    /// True while deletions wait for no window, since they finish a rollback or a withdrawal that has
    /// begun.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes_any_time: bool,
    /// The objects that have the annotation outfitter.dev/paused on the cluster, and are left alone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub paused: BTreeSet<String>,
    /// When the set's health timeout began to run. Absent while the state is Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// How many of the set's objects were healthy, and how many of their Pods updated and ready, at
    /// the time in since. A higher number later is progress, and starts the timeout again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<u64>,
    /// True from the start of a rollback until the set is healthy again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub returning: bool,
    /// The versions of the Jobs and Pods that had run here when the cluster left its last proven
    /// revision. A rollback does not run them again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finished_runs: Vec<String>,
    /// The set's health on this cluster before it got this revision: Absent (the set was not
    /// there), Healthy or Unhealthy. Only a failure after Healthy counts toward the rollout's
    /// maxFailures. A cluster that was healthy on this revision and then broke counts as Healthy.
    #[serde(default)]
    pub before: PriorHealth,
    /// Present while the cluster cannot get a revision, and says why. Meanwhile it keeps what it
    /// has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
    /// Names an object that another controller keeps changing while the set keeps putting it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fight: Option<String>,
    /// Why objects that should be deleted from the cluster are still there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undeleted: Option<String>,
    /// Names a Namespace or CRD that has left the sources, and stays while a set lists an object in
    /// it or of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    /// How many objects the set had before the first of those that now wait to be pruned left its
    /// sources. The share that is pruned is measured against this, so that several edits add up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pruning_from: Option<u32>,
    /// True if pruning would delete over half of the set's objects. That counts as a withdrawal,
    /// which the set's maxRemovals limits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawing: bool,
    /// The sources that have been applied once, and whose objects are not created again. Used under
    /// ApplyOnce, and after `outfitter migrate`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spent_sources: Vec<String>,
    /// True from `outfitter migrate` until the set has first applied a whole revision here.
    /// Meanwhile the objects are as the ClusterResourceSet left them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// The set's charts on the cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<ReleaseEntry>,
    /// Present if a chart renders differently for each cluster. It lets a restart put off rendering
    /// until a manifest is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendered_from: Option<Box<RenderBasis>>,
    /// The inventory: the set's objects on the cluster. An object is listed before it is first
    /// sent, and stays listed until it is deleted or the set stops managing it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objects: Arc<Vec<InventoryItem>>,
}

/// Of the fields in which the clusters of a fleet usually differ. A `Time` has no hash of its own.
impl Hash for SetEntry {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let changed_at = self.changed_at.as_ref().map(|time| time.0);
        let inputs = self.rendered_from.as_ref().map(|basis| &basis.inputs);
        (&self.name, changed_at, &self.message, inputs, &self.objects).hash(hasher);
    }
}

impl SetEntry {
    fn stands_like(&self, other: &Self) -> bool {
        let facts = |it: &Self| {
            (
                it.state,
                it.obstacle.is_some(),
                it.awaits_window,
                it.paused.len(),
            )
        };
        self.revision == other.revision && facts(self) == facts(other)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeliveryState {
    #[default]
    Progressing,
    Ready,
    Retrying,
    ApplyFailed,
    HookFailed,
    Conflict,
    Unhealthy,
    Left,
}

impl DeliveryState {
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::ApplyFailed | Self::HookFailed | Self::Conflict | Self::Unhealthy
        )
    }

    /// Whether the delivery may still end either way.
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

/// Why the cluster cannot get a revision. Meanwhile it keeps what it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    /// The id of the revision that the cluster cannot get.
    pub revision: String,
    /// Template: a template cannot be rendered for this cluster. LostRevision: the revision's
    /// stored content is gone. TooLarge: this binding has no room for its inventory. Render: a chart
    /// or a patch fails for this cluster. Interrupted: it could not be tried, for a reason that may
    /// pass. HelmRelease: Helm has installed a release of the same name. Dependency: a set in
    /// dependsOn is not healthy here yet. FailedDependency: such a set has failed here, or does not
    /// select the cluster.
    pub reason: BlockReason,
    /// What holds the revision up, in words for people.
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum BlockReason {
    Template,
    LostRevision,
    TooLarge,
    Render,
    Interrupted,
    HelmRelease,
    FailedDependency,
    Dependency,
}

impl BlockReason {
    pub fn is_dependency(self) -> bool {
        matches!(self, Self::FailedDependency | Self::Dependency)
    }
}

/// One of the set's objects on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct InventoryItem {
    /// The API group and version in which the object was sent.
    pub api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace, as its manifest gives it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// A digest of the manifest that was last applied. Absent if the object has yet to be sent, or
    /// must be sent again. Empty while an update is on its way, so that a rollback sends the object
    /// again even if that update was never recorded.
    #[serde(default, skip_serializing_if = "Sent::is_never")]
    #[schemars(with = "Option<String>")]
    pub sent: Sent,
    /// A digest of which fields the set owned after its last apply. Whoever changes a field becomes
    /// its field manager, so another digest on the live object means drift.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<String>,
    /// True if the object existed before any set applied it. It is then deleted only if it has the
    /// annotation outfitter.dev/prune: "true".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    /// True if the object is a Secret, or its manifest came out of one. Messages about it then
    /// never repeat the API server's words.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confidential: bool,
    /// True if the object is a Job or Pod that was seen to fail. It counts as failed even after it
    /// is gone, until a new version of it or `outfitter retry` runs it again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// True if the object is a Job or Pod that had not finished when it was last seen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub running: bool,
    /// True if this CRD was kept at a newer revision during a rollback. CRDs are never rolled back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ahead: bool,
    /// True if the last manifest that listed the object forbids its deletion, whether or not that
    /// manifest has reached the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// True if the object came with a Helm release that the set has taken over. It may be pruned
    /// although the set has never written to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_helm: bool,
    /// For a DaemonSet that wants Pods, a digest of the fields that choose its nodes. If it comes to
    /// want none with another digest, a change of its spec has taken it off every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<String>,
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
        r#"{"target":{"kind":"ProviderConfig","name":"east"},"kubeSystemUID":"k","#,
        r#""unreachable":"why","sets":[{"name":"cni","revision":"r","attempt":2,"#,
        r#""state":"Retrying","message":"m","since":"2026-01-02T03:04:05Z","before":"Healthy","#,
        r#""obstacle":{"revision":"s","reason":"FailedDependency","message":"o"},"fight":"f","#,
        r#""undeleted":"u","pruningFrom":1,"withdrawing":true,"spentSources":["Secret a"],"#,
        r#""inherited":true,"objects":[{"apiVersion":"v1","kind":"Pod","namespace":"n","#,
        r#""name":"p","sent":"d","fields":"e","adopted":true,"confidential":true,"failed":true,"#,
        r#""ahead":true}]}]}"#,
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
