//! The rollout on real clusters. Its rules as such are tested beside the state machine.

use super::*;

fn staged(soak: &str, on_failure: &str) -> Value {
    let canary =
        json!({"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}, "soak": soak});
    json!({"strategy": "Enforce", "prune": true, "rollout": {"stages": [canary], "onFailure": on_failure}})
}

/// Has the controller give up on a Deployment that is stuck, and waits until the rollback has
/// replaced its image.
///
/// The deadline is short only meanwhile. In the manifest, it could fail a sound rollout on a busy
/// machine.
#[track_caller]
fn miss_the_deadline(case: &Case, previous_image: &str) {
    let deadline = |seconds: u32| json!({"spec": {"progressDeadlineSeconds": seconds}});
    // An earlier patch can make the controller lose its note that a rollout has begun, and then no
    // deadline runs.
    let progress = || case.east.condition(&case.app(""), "Progressing")["reason"].clone();
    eventually(|| {
        matches!(
            progress().as_str(),
            Some("NewReplicaSetCreated" | "ReplicaSetUpdated")
        )
    });
    case.east.patch(&case.app(""), &deadline(1));
    eventually_eq(|| case.image(case.east), previous_image);
    case.east.patch(&case.app(""), &deadline(600));
}

#[test]
fn a_waiting_cluster_is_enforced_at_its_old_revision_through_a_soak_and_a_restart() {
    let (case, daemon) = Case::pair();
    let set = case.ready_addons("base", staged("0", "Halt"), &[&case.item("item", "1")]);
    case.respec(&set, staged("1h", "Halt"));
    case.state_is(&set, "Ready", "");
    case.rewrite("base", &[&case.item("item", "2")]);
    case.state_is(&set, "Progressing", "soaks in stage canary until");
    let status = case.hub.get(&set)["status"].clone();
    assert_eq!(
        json!([status["stage"], status["ready"], status["waiting"]]),
        json!(["canary", 1, 1])
    );
    drop(daemon);
    case.west.delete(&case.item("item", ""));
    let _daemon = case.start(&[]);
    eventually_eq(|| case.value(case.west, "item"), "1");
    case.respec(&set, staged("5s", "Halt"));
    case.state_is(&set, "Ready", "2 of 2");
    assert_eq!(case.value(case.west, "item"), "2");
}

#[test]
fn a_rollback_spares_crds_prunes_what_was_added_and_stays_until_a_retry() {
    let (case, _daemon) = Case::pair_with(QUICK_PRUNING);
    let Case { east, west, ns, .. } = case;
    let app = case.app("app:1");
    let definition = |version: &str| {
        crd(&format!("{ns}.example.org"), "Thing").with(labels(json!({"version": version})))
    };
    let set = case.addons("base", staged("0", "Rollback"), &[&app, &definition("1")]);

    case.state_is(&set, "Ready", "");
    east.kubelet()
        .set_behaviour(ns, "app:2", Behaviour::CannotBePulled);
    let added = case.item("added", "1");
    case.rewrite("base", &[&case.app("app:2"), &definition("2"), &added]);
    eventually_eq(|| case.image(east), "app:2");
    miss_the_deadline(&case, "app:1");
    case.state_is(
        &set,
        "RolledBack",
        "since it failed in stage canary on east: Deployment",
    );
    eventually(|| case.image(east) == "app:1" && !east.has(&added));
    east.await_rollout(&app);
    assert_eq!(
        east.get(&definition(""))["metadata"]["labels"]["version"],
        "2"
    );
    let history = text(&case.outfitter("history base", "").stdout);
    assert!(
        history.lines().nth(1).unwrap().contains("RolledBack")
            && history.contains("Completed    2"),
        "{history}"
    );

    // As `kubectl replace` does it.
    case.hub
        .patch(&set, &annotation("outfitter.dev/state", None));
    stays(|| case.image(east) == "app:1" && case.image(west) == "app:1");
    east.kubelet().set_behaviour(ns, "app:2", Behaviour::Works);
    assert!(case.outfitter("retry base", "").status.success());
    for plane in [east, west] {
        eventually_eq(|| case.image(plane), "app:2");
        plane.await_rollout(&app);
    }
    case.state_is(&set, "Ready", "");
    east.kubelet().set_behaviour(ns, "app:2", Behaviour::Fails);
    case.respec(&set, health_timeout("1s"));
    case.state_is(&set, "Unhealthy", "");
    stays(|| case.image(east) == "app:2");
}

#[test]
fn a_refused_object_halts_and_a_cluster_that_joins_gets_the_completed_revision() {
    let (case, _daemon) = Case::running();
    case.label("east", json!({"ring": "canary"}));
    let set = case.ready_addons("base", staged("0", "Halt"), &[&case.item("item", "1")]);
    case.rewrite(
        "base",
        &[
            &case.item("item", "2"),
            &config_map(case.ns, "invalid", json!({"bad key": ""})),
        ],
    );
    case.state_is(&set, "Halted", "bad key");
    case.register(case.west);
    eventually_eq(|| case.value(case.west, "item"), "1");
    assert_eq!(case.value(case.east, "item"), "2");
    case.label("east", json!({"addons": null}));
    eventually_eq(
        || case.addon_binding("east")["spec"]["sets"][0]["state"].clone(),
        "Left",
    );
    case.label("east", json!({"addons": "yes"}));
    eventually_eq(|| case.value(case.east, "item"), "1");
    case.rewrite("base", &[&case.item("item", "3")]);
    eventually_eq(|| case.value(case.west, "item"), "3");
}

#[test]
fn one_at_a_time_passes_over_a_cluster_that_is_down_and_catches_it_up() {
    let (case, _daemon) = Case::pair();
    let Case { east, west, .. } = case;
    let app = case.app("app:1");
    let east_pods = east.kubelet().hold(case.ns);
    let set = case.addons(
        "base",
        json!({"rollout": {"maxConcurrent": "50%"}}),
        &[&app],
    );
    eventually(|| east.has(&app));
    stays(|| !west.has(&app));
    drop(east_pods);
    case.state_is(&set, "Ready", "");

    case.set_kubeconfig("east", &east.kubeconfig_for(&json!({"token": "wrong"})));
    case.rewrite("base", &[&case.app("app:2")]);
    eventually_eq(|| case.image(west), "app:2");

    eventually(|| case.hub.get(&set)["status"]["stage"].is_null());
    case.state_is(
        &set,
        "Unreachable",
        "Cluster east: the server does not accept the credentials",
    );
    case.set_kubeconfig("east", &east.kubeconfig(case.ns));
    eventually_eq(|| case.image(east), "app:2");
}

#[test]
fn an_empty_canary_a_pause_and_a_suspension_each_hold_a_cluster_back() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    let east = cluster(case.ns, "east");
    let set = case.addons("base", staged("0", "Halt"), &[&item]);
    case.state_is(
        &set,
        "Progressing",
        "held in stage canary, which has no cluster",
    );
    case.hub.patch(
        &east,
        &json!({"spec": {"paused": true}, "metadata": {"labels": {"ring": "canary"}}}),
    );
    case.state_is(&set, "Progressing", "Cluster east: it is paused");
    assert!(!case.east.has(&item));
    case.hub.patch(&east, &json!({"spec": {"paused": false}}));
    case.state_is(&set, "Ready", "");
    case.respec(&set, json!({"suspend": true}));
    case.state_is(&set, "Suspended", "");
    case.east.delete(&item);
    stays(|| !case.east.has(&item));
    case.respec(&set, json!({"suspend": false}));
    eventually(|| case.east.has(&item));
}

#[test]
fn a_rollback_does_not_wait_for_a_dependency_that_the_bad_revision_broke() {
    let (case, _daemon) = Case::running();
    let east = case.east;
    let app = case.app("app:1");
    let other = workload("Deployment", case.ns, "other").with(image("other:1"));
    case.label("east", json!({"ring": "canary"}));
    let first = case.addons("first", json!({}), &[&other]);
    let set = case.addons(
        "base",
        staged("0", "Rollback").with(json!({"dependsOn": ["first"]})),
        &[&app],
    );

    case.state_is(&set, "Ready", "");
    case.rewrite("base", &[&case.app("app:broken")]);
    eventually_eq(|| case.image(east), "app:broken");
    east.kubelet()
        .set_behaviour(case.ns, "other:1", Behaviour::Fails);
    case.respec(&first, health_timeout("1s"));
    case.state_is(&first, "Unhealthy", "");
    miss_the_deadline(&case, "app:1");
}
