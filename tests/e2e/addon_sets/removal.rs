//! Pruning, withdrawal and recreation, and all that they must spare.

use super::*;

const PRUNE: &str = "outfitter.dev/prune";

#[test]
fn pruning_goes_in_reverse_order_and_spares_what_is_protected() {
    let (case, _daemon) = Case::running_with(QUICK_PRUNING);
    let Case { east, ns, .. } = case;
    let [kept, plain, found, given, pinned, taken, shared] = [
        "kept", "plain", "found", "given", "pinned", "taken", "shared",
    ]
    .map(|it| case.item(it, "1"));
    for earlier in [&found, &given] {
        east.create(earlier);
    }
    let given = given.with(annotation(PRUNE, Some("true")));
    let space = namespace(&format!("{ns}-data"));
    let definition = crd(&format!("{ns}.example.org"), "Thing");
    let app = case.app("app:1");
    let set = case.addons(
        "base",
        json!({"prune": true}),
        &[
            &kept,
            &plain,
            &found,
            &given,
            &pinned,
            &taken,
            &shared,
            &space,
            &definition,
            &app,
        ],
    );

    case.state_is(&set, "Ready", "");
    east.patch(&pinned, &annotation(PRUNE, Some("false")));
    east.patch(
        &taken,
        &annotation("outfitter.dev/addon-set", Some("else/where")),
    );
    let waiting = case.addons("waiting", json!({"dependsOn": ["absent"]}), &[&shared]);
    case.state_is(&waiting, "DependencyNotReady", "");

    case.rewrite("base", &[&kept]);
    eventually_eq(
        || {
            pluck(
                &find(&case.addon_binding("east")["spec"]["sets"], "name", "base")["objects"],
                "name",
            )
        },
        ["kept"],
    );
    let mut deleted = deletes(&case);
    deleted[1..].sort();
    assert_eq!(deleted, ["app", "given", "plain"]);
}

#[test]
fn an_object_that_moves_between_sources_or_is_respelled_stays() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    let other = case.item("other", "1");
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", case.ns);
    let sources = [
        source(case.ns, "a", &[&item, &role, &case.item("gone", "1")]),
        source(case.ns, "b", &[&other]),
    ]
    .map(|it| case.hub.create(&it));
    let set = case.hub.create(&addon_set(
        case.ns,
        "base",
        &sources.each_ref(),
        json!({"prune": true}),
    ));
    case.state_is(&set, "Ready", "");
    case.rewrite(
        "a",
        &[&role.with(json!({"metadata": {"namespace": "stray"}}))],
    );
    case.rewrite("b", &[&other, &item]);
    eventually_eq(|| deletes(&case), ["gone"]);
    stays(|| deletes(&case).len() == 1);
}

#[test]
fn pruning_most_of_a_set_is_a_withdrawal() {
    let (case, _daemon) = Case::pair_with(QUICK_PRUNING);
    let items = ["a", "b", "c"].map(|name| case.item(name, "1"));
    let set = case.ready_addons(
        "base",
        json!({"prune": true, "maxRemovals": 1}),
        &items.each_ref(),
    );
    case.rewrite("base", &[&case.item("a", "2")]);
    case.state_is(
        &set,
        "RemovalNeedsApproval",
        "from 2 clusters (east, west), since that would pass maxRemovals",
    );
    case.rewrite(
        "base",
        &[
            &case.item("a", "3"),
            &case.item("p", "1"),
            &case.item("q", "1"),
        ],
    );
    eventually_eq(|| case.value(case.west, "a"), "3");
    case.rewrite(
        "base",
        &[
            &case.item("a", "4"),
            &case.item("p", "1"),
            &case.item("q", "1"),
        ],
    );
    eventually_eq(|| case.value(case.west, "a"), "4");
    case.prune_a_sentinel(json!({}), &[case.east, case.west]);
    stays(|| case.east.has(&items[1]) && case.west.has(&items[1]));
    let digest = case.hub.get(&set)["status"]["approval"]["digest"].clone();
    case.hub
        .patch(&set, &annotation("outfitter.dev/approve", digest.as_str()));
    eventually(|| !case.east.has(&items[1]) && !case.west.has(&items[2]));
    case.state_is(&set, "Ready", "");
}

#[test]
fn the_hourly_limit_counts_every_cause_and_outlasts_a_restart() {
    let (case, daemon) = Case::pair_with(QUICK_WITHDRAWAL);
    let item = case.item("item", "1");
    let set = case.ready_addons(
        "base",
        json!({"strategy": "Enforce", "onLeave": "Remove", "maxRemovals": 1}),
        &[&item],
    );
    assert_eq!(case.outfitter("approve base", "").status.code(), Some(1));
    case.label("east", json!({"addons": null}));
    eventually(|| !case.east.has(&item));
    drop(daemon);
    case.hub.delete(&set);
    let _daemon = case.start(&[]);
    case.state_is(&set, "RemovalNeedsApproval", "from 1 cluster (west)");
    case.west.delete(&item);
    eventually(|| case.west.has(&item));
    assert!(text(&case.outfitter("approve base", "").stdout).contains("from 1 cluster: west"));
    eventually(|| !case.west.has(&item) && !case.hub.has(&set));
}

#[test]
fn a_mistyped_selector_deletes_nothing_and_keeps_enforcing() {
    for (on_leave, reason) in [("Remove", "RemovalNeedsApproval"), ("Keep", "NoClusters")] {
        let (case, _daemon) = Case::running();
        let item = case.item("item", "1");
        let set = case.ready_addons(
            "base",
            json!({"strategy": "Enforce", "onLeave": on_leave}),
            &[&item],
        );
        case.respec(&set, selecting("addons", "yse"));
        case.state_is(&set, reason, "matches addons=yse");
        case.east.delete(&item);
        eventually(|| case.east.has(&item));
        case.respec(&set, selecting("addons", "yes"));
        case.state_is(&set, "Ready", "");
        assert!(deletes(&case).is_empty());
    }
}

#[test]
fn by_default_a_set_lets_go_and_deletes_nothing() {
    let (case, _daemon) = Case::pair();
    let item = case.item("item", "1");
    let dropped = case.item("dropped", "1");
    let set = case.ready_addons("base", json!({"strategy": "Enforce"}), &[&item, &dropped]);
    case.rewrite("base", &[&case.item("item", "2")]);
    eventually_eq(|| case.value(case.east, "item"), "2");
    case.label("east", json!({"addons": null}));
    case.state_is(&set, "Ready", "1 of 1");
    eventually_eq(
        || case.addon_binding("east")["spec"]["sets"][0]["state"].clone(),
        "Left",
    );
    case.east.patch(&item, &case.item("item", "theirs"));
    stays(|| case.value(case.east, "item") == "theirs");
    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set) && case.addon_binding("west").is_null());
    assert!(case.east.has(&dropped) && case.west.has(&item) && case.west.has(&dropped));
}

#[test]
fn a_deletion_waits_for_a_silent_cluster_but_not_for_one_that_is_going() {
    let (case, _daemon) = Case::pair();
    let item = case.item("item", "1");
    let set = case.ready_addons("base", json!({"onLeave": "Remove"}), &[&item]);
    case.hub
        .delete(&kubeconfig_secret(case.ns, "west", &Value::Null));
    case.hub.delete(&set);
    case.state_is(
        &set,
        "Unreachable",
        "withdrawn from 1 cluster. Cluster west: kubeconfig Secret",
    );
    case.hub.patch(
        &cluster(case.ns, "west"),
        &json!({"metadata": {"finalizers": ["example.org/hold"]}}),
    );
    case.hub.delete(&cluster(case.ns, "west"));
    eventually(|| !case.hub.has(&set));
    assert!(!case.east.has(&item) && case.west.has(&item));
}

#[test]
fn a_set_that_goes_with_a_move_a_suspension_or_its_crd_deletes_nothing() {
    let crds = Plane::crds(&["clusters", "addon-sets"]);
    let case = Case::with_own_hub(&crds);
    case.hub.start_controllers();
    case.register(case.east);
    let _daemon = case.start(&[]);
    let sets = ["moved", "suspended", "uninstalled"]
        .map(|it| case.ready_addons(it, json!({"onLeave": "Remove"}), &[&case.item(it, "1")]));
    case.hub.patch(
        &sets[0],
        &annotation("clusterctl.cluster.x-k8s.io/delete-for-move", Some("")),
    );
    case.respec(&sets[1], json!({"suspend": true}));
    for set in &sets[..2] {
        case.hub.delete(set);
        eventually(|| !case.hub.has(set));
    }
    let definition = crds
        .iter()
        .find(|crd| crd["spec"]["names"]["kind"] == "AddonSet")
        .unwrap();
    case.hub.delete(definition);
    eventually(|| !case.hub.has(definition));
    stays(|| deletes(&case).is_empty());
}

#[test]
fn recreate_needs_an_immutable_field_a_valid_manifest_and_an_unprotected_object() {
    let (case, _daemon) = Case::running();
    let frozen = |data: Value| config_map(case.ns, "item", data).with(json!({"immutable": true}));
    let item = frozen(json!({"key": "1"}));
    let set = case.ready_addons("base", json!({}), &[&item]);
    let before = uid(case.east, &item);
    case.rewrite("base", &[&frozen(json!({"key": "2"}))]);
    case.state_is(&set, "ApplyFailed", "spec.recreate is not set");
    case.rewrite("base", &[&frozen(json!({"bad key": "2"}))]);
    case.state_is(&set, "ApplyFailed", "bad key");
    case.respec(&set, json!({"recreate": true}));
    case.state_is(&set, "ApplyFailed", "it is not recreated: data[bad key]");
    case.east.patch(&item, &annotation(PRUNE, Some("false")));
    case.rewrite("base", &[&frozen(json!({"key": "3"}))]);
    case.state_is(&set, "ApplyFailed", "it is not recreated: its annotation");
    assert_eq!(uid(case.east, &item), before);
    case.east.patch(&item, &annotation(PRUNE, None));
    case.state_is(&set, "Ready", "");
    assert_eq!(case.value(case.east, "item"), "3");
}

#[test]
fn what_a_suspended_set_or_a_twin_target_wants_stays() {
    let (case, _daemon) = Case::running_with(&format!("{QUICK_PRUNING},{QUICK_WITHDRAWAL}"));
    let [kept, moved, gone] = ["kept", "moved", "gone"].map(|name| case.item(name, "1"));
    case.hub
        .register(case.ns, "twin", &case.east.kubeconfig(case.ns));
    let set = case.ready_addons(
        "base",
        json!({"prune": true, "onLeave": "Remove"}),
        &[&kept, &moved, &gone],
    );
    let suspended = case.addons("suspended", json!({"suspend": true}), &[&moved]);
    case.state_is(&suspended, "Suspended", "");
    case.rewrite("base", &[&kept]);
    eventually(|| !case.east.has(&gone));
    case.label("twin", json!({"addons": null}));
    eventually(|| case.addon_binding("twin").is_null());
    case.respec(&set, json!({"resources": null}));
    case.state_is(&set, "SourceInvalid", "spec.resources is empty");
    assert!(case.east.has(&kept) && case.east.has(&moved));
}
