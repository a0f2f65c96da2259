//! `AddonSet`: which sources go to which clusters, and how they are kept, changed and removed
//! there.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::addon_source::{ReleaseSpec, SourceSpec};
use super::addon_status::AddonSetStatus;
use super::addon_values::ValueSource;
use crate::api::selector::{LabelSelector, NOT_EMPTY};
use crate::api::units::{CountOrPercent, Span};
use crate::api::{Key, Kind, TargetKind, window};

pub const GROUP: &str = "outfitter.dev";
pub const API_VERSION: &str = "outfitter.dev/v1alpha1";
pub const KIND: &str = "AddonSet";
pub const FINALIZER: &str = "outfitter.dev/addon-set";
/// An annotation on a set, with the digest of the list of withdrawals that may go ahead.
pub const APPROVE_ANNOTATION: &str = "outfitter.dev/approve";
/// An annotation on a set. Any new value tries the current revision again.
pub const RETRY_ANNOTATION: &str = "outfitter.dev/retry";
/// An annotation on a set. Any new value checks every source at its origin.
pub const REFRESH_ANNOTATION: &str = "outfitter.dev/refresh";
/// An annotation on a set, with the digest of the promotion that may go ahead.
pub const PROMOTE_ANNOTATION: &str = "outfitter.dev/promote";
/// An annotation on a set, as `NUMBER:REVISION`. While the newest revision has that number, it is
/// rolled back to that revision.
pub const ROLLBACK_ANNOTATION: &str = "outfitter.dev/rollback";
/// An annotation on a set, with the id of a revision that waits for no window.
pub const IGNORE_WINDOWS_ANNOTATION: &str = "outfitter.dev/ignore-windows";
/// An annotation on a target or a delivered object. With `"true"`, sets leave it alone.
pub const PAUSED_ANNOTATION: &str = "outfitter.dev/paused";
/// An annotation on a delivered object. `"false"` protects it from deletion, and `"true"` lifts the
/// protection that it has by default.
const PRUNE_ANNOTATION: &str = "outfitter.dev/prune";
/// Helm's annotation, whose value `keep` means the same as `"false"` in [`PRUNE_ANNOTATION`].
const HELM_POLICY_ANNOTATION: &str = "helm.sh/resource-policy";
/// An annotation on a DaemonSet. With `"true"`, a change may take it off every node.
pub const ALLOW_EMPTY_ANNOTATION: &str = "outfitter.dev/allow-empty";
/// A label that makes `clusterctl move` take a source along.
pub const MOVE_LABEL: &str = "clusterctl.cluster.x-k8s.io/move";
/// The stage of the clusters that no named stage selects.
pub const LAST_STAGE: &str = "rest";

pub const DNS_SUBDOMAIN: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

pub fn is_owner(owner: &OwnerReference) -> bool {
    owner.kind == KIND && Kind::group_of(&owner.api_version) == GROUP
}

/// Whether an object's annotations pause it. `annotation` looks one up.
pub fn is_paused<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> bool {
    annotation(PAUSED_ANNOTATION).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// What an object's annotations say about its deletion, if anything. `annotation` looks one up.
pub fn prunable<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> Option<bool> {
    let says =
        |key, word: &str| annotation(key).map(|value| value.trim().eq_ignore_ascii_case(word));
    if says(HELM_POLICY_ANNOTATION, "keep") == Some(true) {
        return Some(false);
    }
    // Any value other than "true" protects the object.
    says(PRUNE_ANNOTATION, "true")
}

/// Which manifests go to which clusters, and how they are updated, repaired and removed there.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "outfitter.dev",
    version = "v1alpha1",
    kind = "AddonSet",
    namespaced,
    status = "AddonSetStatus"
)]
#[kube(category = "outfitter", shortname = "aset")]
#[kube(doc = "Delivers charts and manifests to matching clusters, and keeps them there.")]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].status"#
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
))]
#[kube(printcolumn(
    name = "Revision",
    type_ = "string",
    json_path = ".status.activeRevision"
))]
#[kube(printcolumn(name = "Stage", type_ = "string", json_path = ".status.stage"))]
#[kube(printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matched"))]
#[kube(printcolumn(name = "Done", type_ = "integer", json_path = ".status.ready"))]
#[kube(printcolumn(
    name = "Progressing",
    type_ = "integer",
    json_path = ".status.progressing"
))]
#[kube(printcolumn(name = "Waiting", type_ = "integer", json_path = ".status.waiting"))]
#[kube(printcolumn(name = "Failed", type_ = "integer", json_path = ".status.failed"))]
#[kube(printcolumn(
    name = "Unreachable",
    type_ = "integer",
    priority = 1,
    json_path = ".status.unreachable"
))]
#[kube(printcolumn(
    name = "Strategy",
    type_ = "string",
    priority = 1,
    json_path = ".spec.strategy"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent settings")]
pub struct AddonSetSpec {
    /// Chooses the clusters that get the set, by the labels of the objects in its inventories. It
    /// must not be empty. It may be edited; onLeave says what happens on a cluster that no longer
    /// matches.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": NOT_EMPTY, "message": "selector must not be empty"},
    ]))]
    pub cluster_selector: LabelSelector,
    /// Which kinds of object stand for the clusters. The default is Cluster and ProviderConfig.
    /// ClusterProfile is that of the multicluster SIG, ArgoCD means Argo CD's cluster Secrets, and
    /// KubeconfigSecret the Secrets with the label sigs.k8s.io/multicluster-runtime-kubeconfig.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5), extend("x-kubernetes-list-type" = "set"))]
    pub inventories: Vec<TargetKind>,
    /// Chooses the namespaces whose clusters the set may select, by their labels. An empty selector
    /// chooses all. The default is the set's own namespace. The daemon permits this only in a
    /// namespace that its flag --fleet-namespace names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// On its clusters, the set acts as the service account of this name in a namespace that has the
    /// name of the set's. Only a role binding for it has to exist there. The default is the daemon's
    /// --default-service-account, or else the kubeconfig's own user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(DNS_SUBDOMAIN))]
    pub service_account_name: Option<String>,
    /// The sources: Helm charts, and manifests in ConfigMaps, Secrets, Git, OCI artifacts and at
    /// URLs. In a ConfigMap or Secret, the value of a key that ends in .gz is unpacked with gzip.
    /// Each change of their content is a new revision of the set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub resources: Vec<SourceSpec>,
    /// Objects that templates read as values.NAME, from the hub or from the cluster itself. When one
    /// changes, its cluster is updated at once, without stages but inside its windows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic"))]
    pub values_from: Vec<ValueSource>,
    /// How the objects are kept up to date. The default is Reconcile. ApplyOnce creates each
    /// source's objects once and ignores later edits of that source, except that with prune it
    /// creates objects that were added. Reconcile applies every new revision in full. Enforce
    /// applies what a revision changes, and also puts back any object that someone changes or
    /// deletes on the cluster. An empty string means ApplyOnce, as it does in a ClusterResourceSet.
    #[serde(default)]
    #[schemars(extend("enum" = ["ApplyOnce", "Reconcile", "Enforce", ""]))]
    pub strategy: Strategy,
    /// If true, an object that is removed from the sources is deleted from the clusters, once the
    /// new revision is healthy there. If false, the default, it stays and the set forgets it.
    /// Namespaces, CRDs, persistent volumes and their claims, and objects that existed before a set
    /// applied them are deleted only if they have the annotation outfitter.dev/prune: "true". With
    /// the value "false", that annotation protects any object, as does
    /// helm.sh/resource-policy: keep.
    #[serde(default)]
    pub prune: bool,
    /// What happens to the set's objects on a cluster that stops matching the selector, and on all
    /// clusters when the set is deleted. Keep, the default, leaves them in place. Remove deletes
    /// them, with the same exceptions as prune.
    #[serde(default)]
    pub on_leave: OnLeave,
    /// From how many clusters the set may be withdrawn in any hour without an approval. The default
    /// is 5. A withdrawal is the removal of the set's objects under onLeave: Remove, or the pruning
    /// of over half of them. A change that would pass the limit deletes nothing until someone runs
    /// `outfitter approve`; status.approval lists the clusters that wait.
    #[serde(default = "default_max_removals")]
    #[schemars(range(max = u32::MAX))]
    pub max_removals: u32,
    /// If true, an object whose update changes an immutable field is deleted and created again,
    /// provided that the new manifest passes a dry run. If false, the default, the update fails.
    /// With prune, a Service or workload that has left the sources also makes way for a new one
    /// that needs its fixed address, node port or host port.
    #[serde(default)]
    pub recreate: bool,
    /// If true, the set replaces whatever installed its objects before: kubectl, Helm, Flux or Argo
    /// CD. Fields that the installer has set and the manifests lack are removed, and the objects
    /// become the set's own, so that prune and onLeave apply to them. What controllers have set
    /// stays. If false, the default, the installer's other fields stay, and its objects are deleted
    /// only with the annotation outfitter.dev/prune: "true".
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub take_over: bool,
    /// Fields that are set when their object is created and then left to others, also in later
    /// revisions. Use this for what an autoscaler or an operator changes. By default, no field is
    /// ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub ignore: Vec<Ignore>,
    /// The names of AddonSets in this namespace that must be healthy on a cluster before that
    /// cluster gets a new revision of this set. Other clusters do not wait, nor do repairs and
    /// rollbacks. Those sets are not removed from a cluster while this one is there. A fleet set of
    /// another namespace is named as NAMESPACE/NAME, and does not wait for a tenant's set to go.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 317)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub depends_on: Vec<String>,
    /// When the set counts as healthy on a cluster. Without this, the built-in rules apply, with a
    /// timeout of 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthSpec>,
    /// How a new revision goes through the clusters: in which stages, to how many at a time, and
    /// what happens if it fails. Without this, it goes to every cluster at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// When updates, pruning and withdrawals may begin, such as Mon-Thu 09:00-16:00 Europe/Berlin.
    /// The days may be *. An end at or before the start is on the next day. First deliveries, repairs
    /// and rollbacks do not wait. A target can have windows of its own, in the annotation
    /// outfitter.dev/windows. The default is any time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = window::MAX_WINDOWS), inner(length(max = 128), pattern(window::PATTERN)))]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub windows: Vec<String>,
    /// If true, the set changes nothing on any cluster: no delivery, no repair and no deletion.
    /// Deleting a suspended set leaves its objects in place. The default is false.
    #[serde(default)]
    pub suspend: bool,
    /// Why the stored spec does not decode. This one then has only the fields of it that do.
    #[serde(skip)]
    pub undecodable: Option<String>,
}

impl AddonSetSpec {
    pub fn inventories(&self) -> &[TargetKind] {
        match &self.inventories[..] {
            [] => &[TargetKind::Cluster, TargetKind::ProviderConfig],
            listed => listed,
        }
    }

    /// How the set installs this release. `None` if none of its charts has that name.
    pub fn release(&self, key: &Key) -> Option<Cow<'_, ReleaseSpec>> {
        let mut charts = self.resources.iter().filter(|it| it.is_chart());
        let release = &charts.find(|chart| chart.release_key() == *key)?.release;
        Some(release.as_ref().map(Cow::Borrowed).unwrap_or_default())
    }

    /// Decodes as many fields of a stored spec as it can, and notes the first that it cannot.
    pub fn salvage(stored: &Value) -> Self {
        let mut error = match Self::deserialize(stored) {
            Ok(spec) => return spec,
            Err(error) => format!("its spec cannot be read: {error}"),
        };
        let mut fields = json!({"clusterSelector": {}});
        let mut spec = Self::default();
        for (name, value) in stored.as_object().into_iter().flatten().rev() {
            let mut more = fields.clone();
            more[name] = value.clone();
            match Self::deserialize(&more) {
                Ok(decoded) => (fields, spec) = (more, decoded),
                Err(cause) => error = format!("spec.{name} cannot be read: {cause}"),
            }
        }
        Self {
            undecodable: Some(error),
            ..spec
        }
    }
}

fn default_max_removals() -> u32 {
    5
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    // A ClusterResourceSet's spec is a valid AddonSet spec, and there an empty strategy means this.
    #[serde(alias = "")]
    ApplyOnce,
    #[default]
    Reconcile,
    Enforce,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnLeave {
    #[default]
    Keep,
    Remove,
}

/// Fields to ignore in one object, or in all objects of a kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ignore {
    /// The kind of the objects, such as Deployment.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The name of the object. Without a name, the rule covers every object of the kind in the set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// The fields to ignore, as JSON pointers into the manifest, such as /spec/replicas. Within a
    /// key, write ~1 for a slash and ~0 for a tilde.
    #[schemars(length(min = 1, max = 32), inner(length(max = 512), pattern(POINTER)))]
    pub paths: Vec<String>,
}

/// The syntax of a JSON pointer with at least one key, and no empty key.
pub const POINTER: &str = "^(/([^/~]|~[01])+)+$";

/// When the set counts as healthy on a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthSpec {
    /// How long the set may go without progress on a cluster where it is not healthy, such as 90s
    /// or 1h30m. After that it counts as unhealthy there. Progress is a change that lands, an
    /// updated Pod that becomes ready, or an object that becomes healthy. The default is 5m.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    /// Health rules of your own. Each replaces the built-in rule for its kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    #[schemars(extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["apiVersion", "kind"],
    ))]
    pub checks: Vec<CheckSpec>,
}

pub fn default_timeout() -> Span {
    Span::new("5m")
}

/// The health rule for one kind. It covers the set's objects of that kind. If the set has none, as
/// with a status object that an operator creates, the cluster must have at least one, and all of
/// them must be healthy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckSpec {
    /// The API group and version of the kind, such as apps/v1.
    #[schemars(length(min = 1, max = 317))]
    pub api_version: String,
    /// The kind that this rule is for, such as Deployment.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// A CEL expression that is true when the object is healthy. The variable `object` is the live
    /// object, as in has(object.status.succeeded). An expression that fails counts as false.
    #[schemars(length(min = 1, max = 4096))]
    pub ready: String,
    /// A CEL expression over `object` that is true when the object has failed. The set is then
    /// unhealthy on that cluster at once, without waiting for the timeout. Optional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub failed: Option<String>,
}

/// How a new revision goes through the clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// Groups of clusters that get a revision one after another. A stage opens when the one before
    /// it is healthy and has stayed so for its soak. A cluster belongs to the first stage that
    /// selects it, or else to one with a size that draws it. The others form a last stage, called
    /// rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "atomic"))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "every stage needs a name of its own",
    }]))]
    pub stages: Vec<StageSpec>,
    /// How many clusters of a stage may be updating at the same time: a count such as 3, or a
    /// percentage of the stage such as 25%, which is rounded down to at least 1. The default is
    /// 100%. A rollback is not limited.
    #[serde(default)]
    pub max_concurrent: CountOrPercent,
    /// How many clusters may fail on a revision without stopping its rollout. Only clusters on
    /// which the set was healthy before count. The default is 0: the first failure stops it.
    #[serde(default)]
    #[schemars(range(max = u32::MAX))]
    pub max_failures: u32,
    /// What happens when more than maxFailures clusters fail. Halt, the default, leaves each
    /// cluster as it is. Rollback returns the updated clusters to the last completed revision, or
    /// halts if there is none; CRDs are not rolled back. The rollout then stays stopped until the
    /// sources change or someone runs `outfitter retry`.
    #[serde(default)]
    pub on_failure: OnFailure,
}

/// A group of clusters that must be healthy on a revision before the next stage gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.selector) != has(self.size)",
    "message": "a stage needs either a selector or a size",
}]))]
pub struct StageSpec {
    /// The stage's name, as status and Events show it. It must be unique in the set.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// Chooses the stage's clusters, by their labels, among those of the set. It must not be empty.
    /// A stage needs at least one healthy cluster, so one that selects none holds up the rollout.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": NOT_EMPTY, "message": "selector must not be empty"},
    ]))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// In place of a selector: how many clusters the stage has, as a count such as 1, or as a share of
    /// the set's clusters such as 5%, which is rounded up. They are drawn when a rollout begins, from
    /// those that no other stage has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<CountOrPercent>,
    /// How long the stage must stay healthy before the next one opens, such as 10m. The default is
    /// 0.
    #[serde(default = "default_soak")]
    pub soak: Span,
    /// A PromQL query, which the daemon's --prometheus-url is asked after the soak. The stage passes
    /// if it gives a sample and none is 0, so write a comparison with bool. A 0 stops the revision as
    /// onFailure says. An error or no sample holds the stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub gate: Option<String>,
    /// With Manual, the next stage opens only when someone runs `outfitter promote`. The default is
    /// Automatic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promotion: Option<Promotion>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Promotion {
    #[default]
    Automatic,
    Manual,
}

fn default_soak() -> Span {
    Span::new("0")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Halt,
    Rollback,
}
