//! One set owns an object, and objects change hands in place.

use super::*;

#[test]
fn a_second_set_waits_for_the_first_to_let_go() {
    let (case, _daemon) = Case::running_with(QUICK_WITHDRAWAL);
    let item = case.item("item", "1");
    let removing = json!({"strategy": "Enforce", "onLeave": "Remove"});
    let first = case.ready_addons(
        "z-first",
        removing.clone(),
        &[&item.clone().with(json!({"data": {"old": "x"}}))],
    );
    let before = uid(case.east, &item);
    let second = case.addons("second", removing, &[&case.item("item", "2")]);
    case.state_is(
        &second,
        "Conflict",
        &format!("it belongs to the AddonSet {}/z-first", case.ns),
    );
    assert_eq!(case.value(case.east, "item"), "1");

    case.hub.delete(&first);
    case.state_is(&second, "Ready", "");
    eventually(|| !case.hub.has(&first));
    let live = case.east.get(&item);
    assert_eq!(
        (&live["data"], &live["metadata"]["uid"]),
        (&json!({"key": "2"}), &before)
    );
    assert_eq!(
        managers(&live),
        [format!("outfitter/AddonSet/{}/second", case.ns)]
    );
    case.hub.delete(&second);
    eventually(|| !case.east.has(&item) && case.addon_binding("east").is_null());
}

#[test]
fn a_cluster_moves_over_from_a_resource_set() {
    let (case, _daemon) = Case::running_with(QUICK_WITHDRAWAL);
    let item = case.item("item", "1").with(json!({"data": {"old": "x"}}));
    case.reason(&case.publish("old", RECONCILE, &[&item]), "Applied");
    let before = uid(case.east, &item);
    let set = case.addons(
        "new",
        json!({"clusterSelector": {"matchLabels": {"addons": "new"}}, "onLeave": "Remove"}),
        &[&case.item("item", "2")],
    );
    case.label("east", json!({"addons": "new"}));
    case.state_is(&set, "Ready", "");
    let live = case.east.get(&item);
    assert_eq!(
        (
            &live["data"],
            &live["metadata"]["uid"],
            managers(&live).len()
        ),
        (&json!({"key": "2"}), &before, 1)
    );

    case.label("east", json!({"addons": "yes"}));
    eventually(|| case.addon_binding("east").is_null());
    assert_eq!(
        uid(case.east, &item),
        before,
        "the ClusterResourceSet lists it again"
    );
}

#[test]
fn a_set_of_another_namespace_on_the_same_cluster_is_respected() {
    let (case, _daemon) = Case::running();
    let (other, _others) = Case::running();
    case.ready_addons(
        "base",
        json!({"strategy": "Enforce"}),
        &[&case.item("item", "1")],
    );
    let second = other.addons(
        "base",
        json!({"strategy": "Enforce"}),
        &[&case.item("item", "2")],
    );
    other.state_is(&second, "Conflict", &format!("{}/base", case.ns));
    assert_eq!(case.value(case.east, "item"), "1");
}

#[test]
fn a_provider_config_is_a_target_and_stays_in_its_namespace() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    let _daemon = case.start(&[]);
    hub.create(&kubeconfig_secret(ns, "west", &case.west.kubeconfig(ns)));
    for (name, namespace) in [("own", ns), ("foreign", "default")] {
        let metadata = json!({"namespace": ns, "labels": {"addons": "yes"}});
        hub.create(
            &provider_config(name, namespace, "west")
                .with(json!({"apiVersion": NAMESPACED, "metadata": metadata})),
        );
    }
    let set = case.addons("base", json!({}), &[&case.item("item", "1")]);
    case.state_is(
        &set,
        "Unreachable",
        "1 of 2 clusters ready (1 unreachable). Cluster providerconfig/foreign: for an AddonSet",
    );
    assert_eq!(case.value(case.west, "item"), "1");
    assert_eq!(
        case.owners(&object(
            "outfitter.dev/v1alpha1",
            "AddonSetBinding",
            ns,
            "providerconfig-own"
        )),
        ["own"]
    );
}
