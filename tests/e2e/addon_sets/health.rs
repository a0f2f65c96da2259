//! Health, checks and dependencies.

use super::*;

#[test]
fn health_is_watched_times_out_and_recovers() {
    let case = Case::with_own_east();
    case.register(case.east);
    case.register(case.west);
    let _daemon = case.start(&[]);
    let west_pods = case.west.kubelet().hold(case.ns);
    let set = case.addons("base", health_timeout("2s"), &[&case.app("app:1")]);
    case.state_is(
        &set,
        "Unhealthy",
        "1 of 2 clusters ready (1 failed). Cluster west: Deployment",
    );
    assert_eq!(case.hub.condition(&set, "Stalled")["status"], "True");
    drop(west_pods);
    case.state_is(&set, "Ready", "2 of 2");
    let reads = case.east.requests(case.ns).len();
    stays(|| case.east.requests(case.ns).len() == reads);
    let _paused = case.east.controllers().pause();
    case.rewrite("base", &[&case.app("app:2")]);
    case.state_is(&set, "Unhealthy", "has not seen the present generation");
}

#[test]
fn a_check_judges_our_objects_or_else_all_of_its_kind() {
    let (case, _daemon) = Case::running();
    let group = format!("{}.example.org", case.ns);
    let thing = |kind: &str, up: bool| {
        object(&format!("{group}/v1"), kind, case.ns, "it").with(json!({"status": {"up": up}}))
    };
    let check = |kind: &str| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "ready": "object.status.up", "failed": "object.status.dead"});
    let spec =
        json!({"strategy": "Enforce", "health": {"checks": [check("Ours"), check("Report")]}});
    let set = case.addons("base", spec, &[&crd(&group, "Ours"), &thing("Ours", false)]);
    case.state_is(&set, "Progressing", "its `ready` check is false");
    case.east.patch(&thing("Ours", true), &thing("Ours", true));
    case.state_is(
        &set,
        "Progressing",
        "the check on Report: the cluster serves no such kind",
    );
    case.east.install(&[crd(&group, "Report")]);
    case.east.create(&thing("Report", true));
    case.state_is(&set, "Ready", "");
    case.east
        .patch(&thing("Report", true), &json!({"status": {"dead": true}}));
    case.state_is(&set, "Unhealthy", "its `failed` check is true");
}

#[test]
fn a_dependant_waits_for_the_revision_that_each_cluster_is_meant_to_have() {
    let (case, _daemon) = Case::pair();
    let second = case.addons(
        "second",
        json!({"dependsOn": ["first"]}),
        &[&case.item("item", "1")],
    );
    case.state_is(
        &second,
        "DependencyNotReady",
        "names first, and this namespace has no such AddonSet",
    );
    let _west_pods = case.west.kubelet().hold(case.ns);
    let first = case.addons("first", json!({}), &[&case.app("app:1")]);
    eventually_eq(|| case.value(case.east, "item"), "1");
    case.state_is(
        &second,
        "DependencyNotReady",
        "Cluster west: it waits for the AddonSet first",
    );
    assert!(case.value(case.west, "item").is_null());

    let east_pods = case.east.kubelet().hold(case.ns);
    case.rewrite("first", &[&case.app("app:2")]);
    eventually_eq(|| case.image(case.east), "app:2");
    case.rewrite("second", &[&case.item("item", "2")]);
    stays(|| case.value(case.east, "item") == "1");
    drop(east_pods);
    eventually_eq(|| case.value(case.east, "item"), "2");

    case.respec(&first, json!({"dependsOn": ["second"]}));
    case.state_is(
        &first,
        "DependencyNotReady",
        "cycle: first -> second -> first",
    );
    case.state_is(
        &second,
        "DependencyNotReady",
        "cycle: second -> first -> second",
    );
}

#[test]
fn a_failed_wave_holds_back_the_later_ones() {
    let (case, _daemon) = Case::running();
    let invalid = config_map(case.ns, "invalid", json!({"bad key": "1"}));
    let set = case.addons(
        "base",
        json!({}),
        &[&invalid, &case.item("item", "1"), &case.app("app:1")],
    );
    case.state_is(
        &set,
        "ApplyFailed",
        "/invalid (from ConfigMap base): data[bad key]",
    );
    assert!(case.value(case.east, "item") == "1" && case.image(case.east).is_null());
    let hub_writes = case.writes().0;
    stays(|| case.writes().0 == hub_writes);
}
