//! Bindings and revision Secrets, through losses, moves and outages.

use super::*;

pub fn revisions(case: &Case) -> Vec<Value> {
    let secrets = case
        .hub
        .list(&object("v1", "Secret", case.ns, ""))
        .into_iter();
    secrets
        .filter(|it| it["type"] == "outfitter.dev/revision")
        .map(|it| it.with(json!({"apiVersion": "v1", "kind": "Secret"})))
        .collect()
}

#[test]
fn the_last_five_revisions_are_kept_and_any_that_a_cluster_runs() {
    let (case, _daemon) = Case::pair();
    let set = case.ready_addons("base", json!({}), &[&case.item("item", "0")]);
    let first = revisions(&case).remove(0);
    case.hub.patch(
        &cluster(case.ns, "west"),
        &json!({"spec": {"paused": true}}),
    );
    case.state_is(&set, "Ready", "Cluster west: it is paused");
    for value in 1..8 {
        case.rewrite("base", &[&case.item("item", &value.to_string())]);
        eventually_eq(|| case.value(case.east, "item"), value.to_string());
    }
    eventually_eq(|| revisions(&case).len(), 6);
    case.hub.delete(&first);
    eventually(|| case.hub.has(&first));
    case.hub.patch(
        &cluster(case.ns, "west"),
        &json!({"spec": {"paused": false}}),
    );
    eventually(|| revisions(&case).len() == 5 && !case.hub.has(&first));
}

#[test]
fn the_garbage_collector_takes_the_revisions_with_their_set_and_leaves_its_source() {
    let (case, _daemon) = Case::running();
    let set = case.ready_addons("base", json!({}), &[&case.item("item", "1")]);
    case.rewrite("base", &[&case.item("item", "2")]);
    eventually_eq(|| case.value(case.east, "item"), "2");
    assert_eq!(revisions(&case).len(), 2);

    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set) && revisions(&case).is_empty());
    assert!(case.hub.has(&source(case.ns, "base", &[])));
    assert_eq!(case.value(case.east, "item"), "2");
}

#[test]
fn the_garbage_collector_takes_a_binding_with_its_cluster() {
    let (case, daemon) = Case::pair();
    let item = case.item("item", "1");
    let set = case.ready_addons("base", json!({"onLeave": "Remove"}), &[&item]);
    drop(daemon);
    case.hub.delete(&cluster(case.ns, "west"));
    eventually(|| case.addon_binding("west").is_null());

    let _daemon = case.start(&[]);
    case.state_is(&set, "Ready", "1 of 1 cluster ready");
    assert!(case.addon_binding("east").is_object() && case.west.has(&item));
}

#[test]
fn a_large_revision_is_split_and_read_back() {
    let (case, daemon) = Case::running();
    let noise = |name| {
        case.item(
            name,
            &std::iter::repeat_with(fastrand::alphanumeric)
                .take(700_000)
                .collect::<String>(),
        )
    };
    let items = ["a", "b"].map(noise);
    let sources = [("a", &items[0]), ("b", &items[1])]
        .map(|(name, item)| case.hub.create(&source(case.ns, name, &[item])));
    let set = case.hub.create(&addon_set(
        case.ns,
        "base",
        &sources.each_ref(),
        json!({"strategy": "Enforce"}),
    ));
    case.state_is(&set, "Ready", "");
    assert_eq!(revisions(&case).len(), 2);
    drop(daemon);
    case.hub.delete(&sources[1]);
    case.east.delete(&items[1]);
    let _daemon = case.start(&[]);
    eventually(|| case.east.get(&items[1])["data"] == items[1]["data"]);
}

#[test]
fn a_lost_binding_is_rebuilt_and_nothing_is_deleted() {
    let (case, _daemon) = Case::running_with(QUICK_WITHDRAWAL);
    let found = case.item("found", "1");
    let made = case.item("made", "1");
    case.east.create(&found);
    let set = case.ready_addons(
        "base",
        json!({"prune": true, "onLeave": "Remove"}),
        &[&found, &made],
    );
    let binding = case.addon_binding("east");
    let before = uid(case.east, &made);
    assert_eq!(case.owners(&binding), ["east"]);
    case.hub.delete(&binding);
    let undated = |mut binding: Value| {
        binding
            .pointer_mut("/spec/sets/0/changedAt")
            .map(Value::take);
        binding["spec"].take()
    };
    eventually_eq(|| undated(case.addon_binding("east")), undated(binding));
    assert_eq!(uid(case.east, &made), before);
    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set));
    assert!(case.east.has(&found) && !case.east.has(&made));
}

#[test]
fn a_move_keeps_a_refusal_and_a_recreated_cluster_starts_afresh() {
    let (case, daemon) = Case::running();
    let spec = json!({"strategy": "Enforce", "rollout": {"onFailure": "Rollback"}});
    let set = case.ready_addons("base", spec, &[&case.item("item", "1")]);
    case.rewrite(
        "base",
        &[
            &case.item("item", "2"),
            &config_map(case.ns, "invalid", json!({"bad key": ""})),
        ],
    );
    case.state_is(&set, "RolledBack", "1 of 1 cluster ready");
    drop(daemon);

    let moved = Case::with_own_hub(&Plane::crds(&["clusters", "addon-sets"]));
    let moved = Case {
        ns: case.ns,
        ..moved
    };
    moved.hub.create(&namespace(case.ns));
    let named = [
        source(case.ns, "base", &[]),
        set.clone(),
        case.addon_binding("east"),
    ]
    .map(|it| case.hub.get(&it));
    for object in named.into_iter().chain(revisions(&case)) {
        moved.hub.create(
            &object.with(
                json!({"status": null, "metadata": {"uid": null, "resourceVersion": null, "managedFields": null}}),
            ),
        );
    }
    moved.register(case.east);
    let before = case.writes().1;
    let _daemon = moved.start(&[]);
    moved.state_is(&set, "RolledBack", "1 of 1 cluster ready");
    assert_eq!(case.writes().1, before);

    moved.set_kubeconfig("east", &case.west.kubeconfig(case.ns));
    eventually_eq(|| case.value(case.west, "item"), "1");
}

#[test]
fn watches_notice_a_silent_cluster_and_resume_when_it_returns() {
    let case = Case::new();
    let link = Link::new(case.east, std::time::Duration::ZERO);
    case.hub
        .register(case.ns, "east", &link.carry(case.east.kubeconfig(case.ns)));
    let _daemon = case.start(&[]);
    let item = case.item("item", "1");
    case.reason(
        &case.publish("beside", RECONCILE, &[&case.item("beside", "1")]),
        "Applied",
    );
    let set = case.ready_addons("base", json!({"strategy": "Enforce"}), &[&item]);
    assert_eq!(link.connections(), 1);
    link.set_silent(true);
    case.east.delete(&item);
    case.state_is(&set, "Unreachable", "");
    link.set_silent(false);
    case.state_is(&set, "Ready", "");
    eventually(|| case.east.has(&item));
}
