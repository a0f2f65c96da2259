//! What `clusterctl move` does to two hubs.

use std::collections::HashMap;

use super::wishes::NS;
use super::world::name_of;
use crate::case::*;

/// Owners come before what they own.
const KINDS: [(&str, &str); 7] = [
    ("cluster.x-k8s.io/v1beta2", "Cluster"),
    (ADDONS, "ClusterResourceSet"),
    ("outfitter.dev/v1alpha1", "AddonSet"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    (ADDONS, "ClusterResourceSetBinding"),
    ("outfitter.dev/v1alpha1", "AddonSetBinding"),
];

pub fn move_all(from: &Plane, to: &Plane) {
    let pause = |hub: &Plane, paused: Option<bool>| {
        hub.list(&cluster(NS, ""))
            .iter()
            .for_each(|it| hub.patch(it, &json!({"spec": {"paused": paused}})));
    };
    pause(from, Some(true));
    let all = KINDS.iter().flat_map(|(api_version, kind)| {
        let typed = move |it: Value| it.with(json!({"apiVersion": api_version, "kind": kind}));
        from.list(&object(api_version, kind, NS, ""))
            .into_iter()
            .map(typed)
    });
    let (moving, mut uids): (Vec<_>, _) = (all.filter(moves).collect(), HashMap::new());
    for object in &moving {
        uids.insert(
            object["metadata"]["uid"].clone(),
            copy(object, to, &uids)["metadata"]["uid"].clone(),
        );
    }
    for object in moving.iter().rev() {
        let marked = json!([{"op": "add", "path": "/metadata/annotations", "value": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}]);
        // The daemon may have deleted it, or let it go, already.
        let path = from.path(object).unwrap();
        for (method, content_type, body) in [
            ("PATCH", "application/json-patch+json", marked),
            ("DELETE", "application/json", Value::Null),
            (
                "PATCH",
                "application/merge-patch+json",
                json!({"metadata": {"finalizers": []}}),
            ),
        ] {
            let result = from.request(method, &path, content_type, &body);
            assert!(matches!(result, Ok(_) | Err(Refusal(404, _))), "{result:?}");
        }
    }
    pause(to, None);
}

/// A Secret or ConfigMap needs an owner, the label, or a Cluster's name.
fn moves(object: &Value) -> bool {
    let metadata = &object["metadata"];
    object["apiVersion"] != "v1"
        || metadata["ownerReferences"].is_array()
        || metadata["labels"]["clusterctl.cluster.x-k8s.io/move"].is_string()
        || name_of(object).ends_with("-kubeconfig")
}

/// The copy has no status, and overwrites whatever has its name.
fn copy(object: &Value, to: &Plane, uids: &HashMap<Value, Value>) -> Value {
    let unset = json!({"uid": null, "resourceVersion": null, "managedFields": null});
    let mut copy = object
        .clone()
        .with(json!({"status": null, "metadata": unset}));
    for owner in copy["metadata"]
        .get_mut("ownerReferences")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        owner["uid"] = uids.get(&owner["uid"]).unwrap_or(&owner["uid"]).clone();
    }
    let mut stored = Err(String::new());
    let store = || {
        let metadata = json!({"resourceVersion": to.get(&copy)["metadata"]["resourceVersion"]});
        let replace = |_| {
            to.request(
                "PUT",
                &to.path(&copy)?,
                "application/json",
                &copy.clone().with(json!({"metadata": metadata})),
            )
        };
        stored = to
            .try_create("clusterctl", &copy)
            .or_else(replace)
            .map_err(|refusal| refusal.1);
        stored.clone().err()
    };
    eventually_eq(store, None::<String>);
    stored.unwrap()
}
