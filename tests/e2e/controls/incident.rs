//! Rolling back by hand, suspending, and pausing.

use super::*;

#[test]
fn a_rollback_waits_for_nothing_and_holds_until_a_retry() {
    let (case, daemon) = Case::pair_with("prune-quiet=500ms");
    let [other, added] = ["other", "added"].map(|name| case.item(name, "1"));
    let set = case.ready_addons(
        "base",
        json!({"prune": true}),
        &[&case.item("item", "1"), &other],
    );
    let first = case.hub.get(&set)["status"]["revision"].take();
    assert_eq!(case.outfitter("rollback base", "").status.code(), Some(1));
    for value in ["2", "3"] {
        case.rewrite("base", &[&case.item("item", value), &other, &added]);
        eventually_eq(|| case.items(), [value, value]);
        case.state_is(&set, "Ready", "");
    }
    let held = canary(json!({"soak": "1h"})).with(json!({"rollout": {"maxConcurrent": 1}}));
    case.respec(&set, held);
    case.annotate_cluster("west", "outfitter.dev/windows", Some("closed"));
    assert_eq!(
        case.outfitter("rollback base --to 9", "").status.code(),
        Some(2)
    );

    case.command("rollback base");
    eventually_eq(|| case.items(), ["2", "2"]);
    case.command("suspend base");
    case.command("rollback base --to 1");
    case.command("resume base");
    eventually(|| case.items() == ["1", "1"] && !case.west.has(&added));
    drop(daemon);
    let _daemon = case.start(&[]);
    case.state_is(&set, "RolledBack", "someone has asked");
    let first = first.as_str().unwrap();
    assert!(
        case.hub
            .kubectl(&["get", "addonsets", "-n", case.ns], "")
            .contains(first)
    );
    assert!(
        case.command("history base")
            .contains(&format!("{first} (current)"))
    );

    case.command("retry base");
    eventually_eq(|| case.items(), ["3", "1"]);
    stays(|| case.items() == ["3", "1"]);
}

#[test]
fn sets_of_both_kinds_are_suspended_and_resumed() {
    let (case, _daemon) = Case::running();
    let addons = case.ready_addons("addons", json!({}), &[&case.item("a", "1")]);
    let resources = case.publish("resources", RECONCILE, &[&case.item("b", "1")]);
    case.reason(&resources, "Applied");
    case.command("suspend addons");
    case.command("suspend resources");
    case.state_is(&addons, "Suspended", "outfitter resume addons");
    case.rewrite("addons", &[&case.item("a", "2")]);
    case.rewrite("resources", &[&case.item("b", "2")]);
    let values = || ["a", "b"].map(|name| case.value(case.east, name));
    stays(|| values() == ["1", "1"]);
    case.command("resume addons");
    case.command("resume resources");
    eventually_eq(values, ["2", "2"]);
    assert_eq!(case.outfitter("suspend other", "").status.code(), Some(2));
}

#[test]
fn a_paused_object_is_neither_updated_nor_deleted_and_its_cluster_proves_nothing() {
    for strategy in ["Enforce", "Reconcile"] {
        let (case, daemon) = Case::pair();
        let (east, item) = (case.east, case.item("item", "1"));
        let spec = canary(json!({})).with(json!({"strategy": strategy, "onLeave": "Remove"}));
        let set = case.ready_addons("base", spec, &[&item, &case.item("other", "1")]);
        let hotfix = case
            .item("item", "hotfix")
            .with(annotation(PAUSED, Some("true")));
        east.patch(&item, &hotfix);
        case.rewrite("base", &[&case.item("item", "2"), &case.item("other", "2")]);
        case.state_is(&set, "Progressing", "no cluster that can prove it");
        assert!(case.items() == ["hotfix", "1"] && case.value(east, "other") == "2");
        let name = format!("ConfigMap {}/item", case.ns);
        let status = case.command("status");
        assert!(
            status
                .lines()
                .any(|it| it.starts_with("Paused") && it.contains(&name)),
            "{status}"
        );
        assert!(daemon.metrics().contains(&format!(
            "cluster=\"east\",kind=\"AddonSet\",object=\"{name}\""
        )));

        east.patch(&item, &annotation(PAUSED, None));
        eventually_eq(|| case.items(), ["2", "2"]);
        east.patch(&item, &hotfix);
        case.hub.delete(&set);
        eventually(|| !case.west.has(&item) && !east.has(&case.item("other", "")));
        stays(|| east.has(&item));
        east.patch(&item, &annotation(PAUSED, None));
        eventually(|| !east.has(&item) && !case.hub.has(&set));
    }
}
