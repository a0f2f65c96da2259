//! A daemon whose role leaves out some of the kinds that are installed.

use crate::case::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Gives the case's user every right on these resources of the hub.
fn grant(case: &Case, name: &str, groups: &[&str], resources: &[&str]) {
    let name = format!("{}-{name}", case.ns);
    let rules = json!([{"apiGroups": groups, "resources": resources, "verbs": ["*"]}]);
    case.hub
        .create(&object(RBAC, "ClusterRole", "", &name).with(json!({"rules": rules})));
    case.hub
        .create(&object(RBAC, "ClusterRoleBinding", "", &name).with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "User", "name": case.ns}],
    })));
}

/// Starts a daemon that may use these API groups, besides those that everything needs.
fn start(case: &Case, groups: &[&str], flags: &[&str]) -> Daemon {
    let basic = ["", "apiextensions.k8s.io", "cluster.x-k8s.io"];
    grant(case, "first", &[&basic, groups].concat(), &["*"]);
    let kubeconfig = case
        .hub
        .kubeconfig_for(&json!({"token": "lab-admin", "as": case.ns}));
    Daemon::spawn(&case.hub.lab, &kubeconfig, flags).ready()
}

#[test]
fn resource_sets_are_served_while_addon_sets_cannot_be_listed() {
    let case = Case::new();
    case.register(case.east);
    let addons = case.addons("addons", json!({}), &[&case.item("late", "1")]);
    let _daemon = start(
        &case,
        &["addons.cluster.x-k8s.io"],
        &["--namespace", case.ns],
    );
    let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
    case.reason(&set, "Applied");
    assert!(!case.east.has(&case.item("late", "")));

    grant(
        &case,
        "second",
        &["outfitter.dev", "kubernetes.m.crossplane.io"],
        &["*"],
    );
    case.state_is(&addons, "Ready", "");
    assert_eq!(case.value(case.east, "late"), "1");
}

#[test]
fn addon_sets_deliver_and_delete_nothing_while_resource_sets_cannot_be_listed() {
    let case = Case::new();
    case.register(case.east);
    let groups = ["outfitter.dev", "kubernetes.m.crossplane.io"];
    let _daemon = start(&case, &groups, &["--namespace", case.ns]);
    let [a, b, stale] = ["a", "b", "stale"].map(|name| case.item(name, "1"));
    let set = case.ready_addons("base", json!({"prune": true}), &[&a, &b, &stale]);
    case.rewrite("base", &[&a, &b]);
    case.state_is(&set, "Progressing", "the daemon cannot list those");
    assert!(case.east.has(&stale));

    grant(&case, "second", &["addons.cluster.x-k8s.io"], &["*"]);
    eventually(|| !case.east.has(&stale));
}

#[test]
fn a_config_is_kept_while_its_objects_cannot_be_listed_and_objects_need_no_other_kind() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let ours = || labels(json!({"cluster.x-k8s.io/watch-filter": ns}));
    hub.create(&kubeconfig_secret(ns, "east", &east.kubeconfig(ns)));
    let config = hub.create(&provider_config(ns, ns, "east").with(ours()));
    let item = hub.create(&managed(ns, ns, &case.item("item", "1")).with(ours()));
    let group = ["kubernetes.crossplane.io"];
    grant(
        &case,
        "configs",
        &group,
        &["providerconfigs", "providerconfigs/status"],
    );
    let _daemon = start(&case, &[], &["--watch-filter", ns]);
    eventually_eq(|| hub.condition(&config, "Ready")["status"].clone(), "True");
    hub.delete(&config);
    eventually_eq(
        || hub.condition(&config, "Terminating")["reason"].clone(),
        "InUse",
    );

    grant(&case, "objects", &group, &["objects", "objects/status"]);
    eventually_eq(|| case.value(east, "item"), "1");
    hub.delete(&item);
    eventually(|| !hub.has(&config));
}
