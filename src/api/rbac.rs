//! The permissions that the daemon needs on the hub. The shipped roles are generated from this.

use serde_json::{Value, json};

use super::cluster_api::resource_set;
use super::crossplane::{composition, environment_config, function, store_config};
use super::outfitter::addon_set;
use super::provider_kubernetes::object::{CLUSTER_GROUP, NAMESPACED_GROUP};

/// A ClusterRole with this label adds to what the daemon may do for Objects and compositions.
pub const AGGREGATION_LABEL: &str = "outfitter.dev/aggregate-to-objects";

const READ: &str = "get list watch";
const READ_AND_PATCH: &str = "get list watch patch";
const MANAGE: &str = "get list watch create patch delete";
const OBJECT_GROUPS: &[&str] = &[CLUSTER_GROUP, NAMESPACED_GROUP];

/// One rule of a role. The resources, and the verbs, are separated by spaces.
struct RoleRule {
    groups: &'static [&'static str],
    resources: &'static str,
    verbs: &'static str,
}

const fn allow(
    groups: &'static [&'static str],
    resources: &'static str,
    verbs: &'static str,
) -> RoleRule {
    RoleRule {
        groups,
        resources,
        verbs,
    }
}

const RULES: [RoleRule; 18] = [
    allow(&["apiextensions.k8s.io"], "customresourcedefinitions", READ),
    // Sources get owner references or labels, and referents get finalizers. Revisions and
    // connection details are Secrets. A hub that enforces permissions on owner references lets
    // only those change an object's owners who may delete it.
    allow(&[""], "configmaps", "get list watch patch delete"),
    allow(&[""], "secrets", MANAGE),
    allow(&[""], "events", "create"),
    allow(&["cluster.x-k8s.io"], "clusters", READ),
    allow(&["multicluster.x-k8s.io"], "clusterprofiles", READ),
    // Fleet sets select by their labels.
    allow(&[""], "namespaces", READ),
    allow(
        &[resource_set::GROUP],
        "clusterresourcesets",
        READ_AND_PATCH,
    ),
    allow(
        &[resource_set::GROUP],
        "clusterresourcesets/status",
        "patch",
    ),
    allow(&[resource_set::GROUP], "clusterresourcesetbindings", MANAGE),
    allow(&[addon_set::GROUP], "addonsets", READ_AND_PATCH),
    allow(&[addon_set::GROUP], "addonsets/status", "patch"),
    allow(&[addon_set::GROUP], "addonsetbindings", MANAGE),
    // Collections create and delete their members.
    allow(OBJECT_GROUPS, "objects", MANAGE),
    allow(
        OBJECT_GROUPS,
        "providerconfigs clusterproviderconfigs",
        READ_AND_PATCH,
    ),
    allow(OBJECT_GROUPS, "observedobjectcollections", READ),
    allow(
        OBJECT_GROUPS,
        "objects/status providerconfigs/status clusterproviderconfigs/status \
         observedobjectcollections/status",
        "patch",
    ),
    // A hub that enforces permissions on owner references asks for this before an Object may be the
    // blocking owner of its connection Secret.
    allow(OBJECT_GROUPS, "objects/finalizers", "update"),
];

/// What `--enable-compositions` needs on top. The kinds that XRDs define come through
/// [`AGGREGATION_LABEL`].
const COMPOSITION_RULES: [RoleRule; 14] = [
    allow(
        &["apiextensions.k8s.io"],
        "customresourcedefinitions",
        "create patch delete",
    ),
    allow(
        &[composition::GROUP],
        "compositeresourcedefinitions",
        READ_AND_PATCH,
    ),
    allow(
        &[composition::GROUP],
        "compositeresourcedefinitions/status",
        "patch",
    ),
    allow(&[composition::GROUP], "compositions", READ),
    // A restored revision gets its owner back, for which a hub may ask for `delete`.
    allow(&[composition::GROUP], "compositionrevisions", MANAGE),
    allow(
        &[composition::GROUP],
        "compositeresourcedefinitions/finalizers compositions/finalizers",
        "update",
    ),
    allow(&[function::GROUP], "functions", READ),
    allow(&[function::GROUP], "functions/status", "patch"),
    allow(&[function::GROUP], "functions/finalizers", "update"),
    allow(&[composition::GROUP], environment_config::PLURAL, READ),
    allow(&[store_config::GROUP], "storeconfigs", READ),
    // A Composition can compose these kinds, and Objects and Secrets, which the daemon may manage
    // anyway.
    allow(&[""], "configmaps", "create"),
    allow(
        &[resource_set::GROUP],
        "clusterresourcesets",
        "create delete",
    ),
    allow(&[addon_set::GROUP], "addonsets", "create delete"),
];

pub fn cluster_role() -> Value {
    role("outfitter", &RULES)
}

pub fn composition_role() -> Value {
    role("outfitter-compositions", &COMPOSITION_RULES)
}

fn role(name: &str, rules: &[RoleRule]) -> Value {
    let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
    let as_json = |rule: &RoleRule| {
        json!({
            "apiGroups": rule.groups,
            "resources": words(rule.resources),
            "verbs": words(rule.verbs),
        })
    };
    let rules: Vec<_> = rules.iter().map(as_json).collect();
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": rules,
    })
}
