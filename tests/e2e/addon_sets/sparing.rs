//! What a deletion must not take along, and how that is reported. The combinations of these rules
//! are tested on the planner.

use super::*;

fn consenting(object: Value) -> Value {
    object.with(annotation("outfitter.dev/prune", Some("true")))
}

fn node_port_service(ns: &str, name: &str, port: u16) -> Value {
    let ports = json!([{"port": 80, "nodePort": port}]);
    object("v1", "Service", ns, name).with(json!({"spec": {"type": "NodePort", "ports": ports}}))
}

#[test]
fn a_namespace_and_a_crd_are_held_while_a_set_lists_an_object_in_or_of_them() {
    let (case, _daemon) = Case::running_with(QUICK_PRUNING);
    let (name, group) = (
        format!("{}-net", case.ns),
        format!("{}.example.org", case.ns),
    );
    let space = consenting(namespace(&name));
    let [used, unused] = ["Used", "Unused"].map(|kind| consenting(crd(&group, kind)));
    let thing = object(&format!("{group}/v1"), "Used", &name, "it");
    let rest = ["a", "b", "c"].map(|name| case.item(name, "1"));
    let rest = rest.each_ref();
    let prunes = || json!({"prune": true});
    let set = case.ready_addons(
        "base",
        prunes(),
        &[&[&space, &used, &unused], &rest[..]].concat(),
    );
    let other = case.item("other", "1");
    case.ready_addons("tenant", prunes(), &[&thing, &other]);

    case.rewrite("base", &rest);
    case.state_is(&set, "Ready", "is not pruned, since Used ");
    case.event("Spared", &format!("Namespace {name}"));
    assert_eq!(deletes(&case), [format!("unuseds.{group}")]);
    case.rewrite("tenant", &[&other]);
    eventually(|| deletes(&case).len() == 4);
    assert_eq!(deletes(&case)[1], "it");
}

#[test]
fn what_is_spared_is_named_in_the_plan_and_in_an_event() {
    let (case, _daemon) = Case::running_with(QUICK_PRUNING);
    let [a, b, found] = ["a", "b", "found"].map(|name| case.item(name, "1"));
    let kept = case
        .item("kept", "1")
        .with(annotation("helm.sh/resource-policy", Some("keep")));
    case.east.create(&found);
    case.ready_addons("base", json!({"prune": true}), &[&a, &b, &found, &kept]);

    let edit = source(case.ns, "base", &[&a, &b]).to_string();
    let planned = text(&case.outfitter("plan -f -", &edit).stdout);
    assert!(
        planned.contains("/found on east\n    it was there before any set"),
        "{planned}"
    );
    let planned: Value = text(&case.outfitter("plan -o json -f -", &edit).stdout)
        .parse()
        .unwrap();
    assert_eq!(
        pluck(&planned["sets"][0]["spared"], "name"),
        ["found", "kept"]
    );
    assert_eq!(planned["changed"], false);

    case.rewrite("base", &[&a, &b]);
    case.event("Spared", "/found (it was there before any set");
    case.event("Spared", "/kept (its annotation");
    assert!(deletes(&case).is_empty());
}

#[test]
fn a_cluster_that_missed_the_revision_which_kept_an_object_keeps_it_after_a_restart() {
    let (case, daemon) = Case::pair_with(QUICK_PRUNING);
    let [a, data] = ["a", "data"].map(|name| case.item(name, "1"));
    let set = case.ready_addons("base", json!({"prune": true}), &[&a, &data]);
    let pause = |paused: bool| {
        case.hub.patch(
            &cluster(case.ns, "west"),
            &json!({"spec": {"paused": paused}}),
        );
    };
    pause(true);
    case.state_is(&set, "Ready", "it is paused");
    let kept = data
        .clone()
        .with(annotation("outfitter.dev/prune", Some("false")));
    case.rewrite("base", &[&case.item("a", "2"), &kept]);
    eventually_eq(|| case.value(case.east, "a"), "2");
    for value in 3..10 {
        case.rewrite("base", &[&case.item("a", &value.to_string())]);
        eventually_eq(|| case.value(case.east, "a"), value.to_string());
    }
    drop(daemon);
    pause(false);
    let _daemon = case.start(&[]);
    case.event("Spared", "Not deleted on west");
    assert!(case.west.has(&data));
}

#[test]
fn an_operator_stays_until_what_depends_on_it_is_finalized() {
    let (case, _daemon) = Case::running_with(QUICK_WITHDRAWAL);
    let removed = || json!({"onLeave": "Remove"});
    let pool = case
        .item("pool", "1")
        .with(json!({"metadata": {"finalizers": ["example.org/drain"]}}));
    let operator = case.ready_addons("operator", removed(), &[&case.app("app:1")]);
    let pools = case.ready_addons(
        "pools",
        removed().with(json!({"dependsOn": ["operator"]})),
        &[&pool],
    );
    case.label("east", json!({"addons": null}));
    case.state_is(&pools, "NoClusters", "/pool is held by its finalizers");
    case.state_is(
        &operator,
        "NoClusters",
        "the AddonSet pools depends on this set",
    );
    assert_eq!(deletes(&case), ["pool"]);
    case.east
        .patch(&pool, &json!({"metadata": {"finalizers": null}}));
    eventually(|| !case.east.has(&case.app("")));
}

#[test]
fn a_set_that_is_deleted_with_orphaning_leaves_its_objects_also_if_no_daemon_saw_that() {
    let (case, mut daemon) = Case::running();
    for is_down in [false, true] {
        let item = case.item(&format!("item-{is_down}"), "1");
        let set = case.ready_addons(
            &format!("set-{is_down}"),
            json!({"onLeave": "Remove"}),
            &[&item],
        );
        if is_down {
            daemon.kill();
        }
        delete_with(case.hub, &set, "Orphan");
        if is_down {
            eventually_eq(
                || case.hub.get(&set)["metadata"]["finalizers"].clone(),
                json!(["outfitter.dev/addon-set"]),
            );
            daemon = case.start(&[]);
        }
        eventually(|| !case.hub.has(&set));
        assert!(case.east.has(&item));
    }
}

#[test]
fn a_resource_set_protects_an_object_through_another_target() {
    let (case, _daemon) = Case::running_with(QUICK_WITHDRAWAL);
    case.hub
        .register(case.ns, "twin", &case.east.kubeconfig(case.ns));
    case.label("twin", json!({"addons": null, "twin": "yes"}));
    let item = case.item("item", "1");
    let set = case.ready_addons("base", json!({"onLeave": "Remove"}), &[&item]);
    let selector = json!({"matchLabels": {"addons": null, "twin": "yes"}});
    let other = case.publish_with(
        "other",
        ONCE,
        &[&item],
        json!({"spec": {"clusterSelector": selector}}),
    );
    case.reason(&other, "Applied");
    eventually(|| case.state("twin")["kubeSystemUID"].is_string());
    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set));
    assert!(case.east.has(&item));
}

#[test]
fn a_recreated_stateful_set_keeps_its_claims() {
    let (case, _daemon) = Case::running();
    let store = |size: &str| {
        let request =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        workload("StatefulSet", case.ns, "db").with(json!({"spec": {
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": request}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        }}))
    };
    let set = case.ready_addons("base", json!({"recreate": true}), &[&store("1Gi")]);
    let claim = object("v1", "PersistentVolumeClaim", case.ns, "data-db-0");
    let owner = || case.east.get(&claim)["metadata"]["ownerReferences"][0]["uid"].clone();
    eventually(|| owner().is_string());
    let (first_owner, first_claim) = (owner(), uid(case.east, &claim));

    case.rewrite("base", &[&store("2Gi")]);
    eventually(|| owner().is_string() && owner() != first_owner);
    case.state_is(&set, "Ready", "");
    assert_eq!(uid(case.east, &claim), first_claim);
    assert!(case.east.get(&claim)["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn a_service_gets_its_fixed_port_from_itself_or_a_stale_one_and_from_no_other() {
    let (case, _daemon) = Case::running_with(QUICK_PRUNING);
    let service = |name, port| node_port_service(case.ns, name, port);
    let at = |ip: &str| json!({"spec": {"clusterIP": ip}});
    let spec = json!({"recreate": true, "prune": true, "rollout": {}});
    let bystander = service("bystander", 30012);
    let set = case.ready_addons(
        "base",
        spec,
        &[&service("old", 30011), &bystander, &case.item("a", "1")],
    );

    let moved = service("old", 30011).with(at("10.96.0.11"));
    case.rewrite("base", &[&moved, &bystander, &case.item("a", "1")]);
    eventually_eq(
        || case.east.get(&moved)["spec"]["clusterIP"].clone(),
        "10.96.0.11",
    );
    case.state_is(&set, "Ready", "");

    let renamed = [
        &service("new", 30011),
        &case.item("a", "1"),
        &case.app("app:hanging"),
    ];
    let planned = case.outfitter("plan -f -", &source(case.ns, "base", &renamed).to_string());
    assert_eq!(planned.status.code(), Some(1), "{}", text(&planned.stdout));
    case.rewrite("base", &renamed);
    case.state_is(&set, "Progressing", "Deployment");
    assert!(case.east.has(renamed[0]) && case.east.has(&bystander));

    case.east.create(&service("foreign", 30013));
    let clashing = service("new", 30013).with(at("10.96.0.13"));
    case.rewrite("base", &[&clashing, &case.item("a", "1")]);
    case.state_is(&set, "ApplyFailed", "already allocated");
    assert_eq!(deletes(&case), ["old", "old"]);
}

#[test]
fn what_came_with_the_cluster_is_recreated_only_with_consent() {
    let (case, _daemon) = Case::running();
    let frozen = |value| case.item("item", value).with(json!({"immutable": true}));
    case.east.create(&frozen("theirs"));
    let set = case.addons("base", json!({"recreate": true}), &[&frozen("ours")]);
    case.state_is(
        &set,
        "ApplyFailed",
        "it is not recreated: it was there before any set",
    );
    case.rewrite("base", &[&consenting(frozen("ours"))]);
    case.state_is(&set, "Ready", "");
    assert_eq!(case.value(case.east, "item"), "ours");
}
