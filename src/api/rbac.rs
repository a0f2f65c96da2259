//! What the daemon asks of the hub. The shipped roles are generated from this.

use serde_json::{Value, json};

use super::object::{CLUSTER_GROUP, NAMESPACED_GROUP};
use super::{addon_set, resource_set};

/// A ClusterRole with this label adds to what the daemon may do for Objects.
pub const AGGREGATION_LABEL: &str = "outfitter.dev/aggregate-to-objects";

const READ: &str = "get list watch";
const READ_AND_PATCH: &str = "get list watch patch";
const MANAGE: &str = "get list watch create patch delete";
const OBJECT_GROUPS: &[&str] = &[CLUSTER_GROUP, NAMESPACED_GROUP];

/// API groups, resources and verbs.
const RULES: [(&[&str], &str, &str); 16] = [
    (&["apiextensions.k8s.io"], "customresourcedefinitions", READ),
    // Sources get owner references or labels, and referents get finalizers. Revisions and connection details are Secrets.
    (&[""], "configmaps", READ_AND_PATCH),
    (&[""], "secrets", MANAGE),
    (&[""], "events", "create"),
    (&["cluster.x-k8s.io"], "clusters", READ),
    (&[resource_set::GROUP], "clusterresourcesets", READ_AND_PATCH),
    (&[resource_set::GROUP], "clusterresourcesets/status", "patch"),
    (&[resource_set::GROUP], "clusterresourcesetbindings", MANAGE),
    (&[addon_set::GROUP], "addonsets", READ_AND_PATCH),
    (&[addon_set::GROUP], "addonsets/status", "patch"),
    (&[addon_set::GROUP], "addonsetbindings", MANAGE),
    // Collections create and delete their members.
    (OBJECT_GROUPS, "objects", MANAGE),
    (OBJECT_GROUPS, "providerconfigs clusterproviderconfigs", READ_AND_PATCH),
    (OBJECT_GROUPS, "observedobjectcollections", READ),
    (
        OBJECT_GROUPS,
        "objects/status providerconfigs/status clusterproviderconfigs/status observedobjectcollections/status",
        "patch",
    ),
    // Some clusters ask for this before an Object may be the blocking owner of its connection Secret.
    (OBJECT_GROUPS, "objects/finalizers", "update"),
];

pub fn cluster_role() -> Value {
    let words = |text: &'static str| text.split(' ').collect::<Vec<_>>();
    let rules = RULES.map(
        |(groups, resources, verbs)| json!({"apiGroups": groups, "resources": words(resources), "verbs": words(verbs)}),
    );
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "outfitter"}, "rules": rules})
}
