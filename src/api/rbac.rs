//! What the daemon asks of the hub. The shipped roles are generated from this.

use serde_json::{Value, json};

use super::cluster_api::resource_set;
use super::crossplane::composition;
use super::outfitter::addon_set;
use super::provider_kubernetes::object::{CLUSTER_GROUP, NAMESPACED_GROUP};

/// A ClusterRole with this label adds to what the daemon may do for Objects and compositions.
pub const AGGREGATION_LABEL: &str = "outfitter.dev/aggregate-to-objects";

const READ: &str = "get list watch";
const READ_AND_PATCH: &str = "get list watch patch";
const MANAGE: &str = "get list watch create patch delete";
const OBJECT_GROUPS: &[&str] = &[CLUSTER_GROUP, NAMESPACED_GROUP];

/// API groups, resources and verbs.
type Rule = (&'static [&'static str], &'static str, &'static str);

const RULES: [Rule; 16] = [
    (&["apiextensions.k8s.io"], "customresourcedefinitions", READ),
    // Sources get owner references or labels, and referents get finalizers. Revisions and connection details are Secrets.
    (&[""], "configmaps", READ_AND_PATCH),
    (&[""], "secrets", MANAGE),
    (&[""], "events", "create"),
    (&["cluster.x-k8s.io"], "clusters", READ),
    (
        &[resource_set::GROUP],
        "clusterresourcesets",
        READ_AND_PATCH,
    ),
    (
        &[resource_set::GROUP],
        "clusterresourcesets/status",
        "patch",
    ),
    (&[resource_set::GROUP], "clusterresourcesetbindings", MANAGE),
    (&[addon_set::GROUP], "addonsets", READ_AND_PATCH),
    (&[addon_set::GROUP], "addonsets/status", "patch"),
    (&[addon_set::GROUP], "addonsetbindings", MANAGE),
    // Collections create and delete their members.
    (OBJECT_GROUPS, "objects", MANAGE),
    (
        OBJECT_GROUPS,
        "providerconfigs clusterproviderconfigs",
        READ_AND_PATCH,
    ),
    (OBJECT_GROUPS, "observedobjectcollections", READ),
    (
        OBJECT_GROUPS,
        "objects/status providerconfigs/status clusterproviderconfigs/status observedobjectcollections/status",
        "patch",
    ),
    // Some clusters ask for this before an Object may be the blocking owner of its connection Secret.
    (OBJECT_GROUPS, "objects/finalizers", "update"),
];

/// What `--enable-compositions` needs on top. The kinds that XRDs define come through [`AGGREGATION_LABEL`].
const COMPOSITION_RULES: [Rule; 11] = [
    (
        &["apiextensions.k8s.io"],
        "customresourcedefinitions",
        "create patch delete",
    ),
    (
        &[composition::GROUP],
        "compositeresourcedefinitions",
        READ_AND_PATCH,
    ),
    (
        &[composition::GROUP],
        "compositeresourcedefinitions/status",
        "patch",
    ),
    (&[composition::GROUP], "compositions", READ),
    (
        &[composition::GROUP],
        "compositionrevisions",
        "get list watch create patch",
    ),
    (
        &[composition::GROUP],
        "compositeresourcedefinitions/finalizers compositions/finalizers",
        "update",
    ),
    (&[composition::FUNCTION_GROUP], "functions", READ),
    (&[composition::FUNCTION_GROUP], "functions/status", "patch"),
    // With Objects and Secrets, which it may manage anyway, these are what a Composition can compose.
    (&[""], "configmaps", "create delete"),
    (
        &[resource_set::GROUP],
        "clusterresourcesets",
        "create delete",
    ),
    (&[addon_set::GROUP], "addonsets", "create delete"),
];

pub fn cluster_role() -> Value {
    role("outfitter", &RULES)
}

pub fn composition_role() -> Value {
    role("outfitter-compositions", &COMPOSITION_RULES)
}

fn role(name: &str, rules: &[Rule]) -> Value {
    let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
    let rule = |(groups, resources, verbs): &Rule| json!({"apiGroups": groups, "resources": words(resources), "verbs": words(verbs)});
    let rules: Vec<_> = rules.iter().map(rule).collect();
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}
