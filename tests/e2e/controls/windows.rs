//! Maintenance windows.

use jiff::{SignedDuration, Timestamp};

use super::*;

const WINDOWS: &str = "outfitter.dev/windows";

/// A daily window of an hour, which opens within a minute before `wait` has passed.
fn opening_after(wait: SignedDuration) -> String {
    let [start, end] = [wait, wait + SignedDuration::from_hours(1)]
        .map(|it| (Timestamp::now() + it).strftime("%H:%M").to_string());
    format!("* {start}-{end} UTC")
}

fn closed() -> String {
    opening_after(SignedDuration::from_hours(6))
}

#[test]
fn an_update_waits_without_a_write_until_a_timer_opens_the_window() {
    let (case, daemon) = Case::pair();
    let spec = json!({"windows": [closed()], "rollout": {"maxConcurrent": 1}});
    let set = case.ready_addons("base", spec, &[&case.item("item", "1")]);
    case.rewrite("base", &[&case.item("item", "2")]);
    case.state_is(&set, "OutsideWindow", "2 waiting");
    assert!(
        case.command("status")
            .contains("its window, which opens at")
    );
    drop(daemon);
    let written = case.writes();
    let _daemon = case.start(&[]);
    stays(|| case.writes() == written);

    case.annotate_cluster("east", WINDOWS, Some("Mon 25:00-26:00 UTC"));
    case.respec(
        &set,
        json!({"windows": [opening_after(SignedDuration::from_secs(65))]}),
    );
    case.state_is(&set, "OutsideWindow", "is no time");
    eventually_eq(|| case.items(), ["1", "2"]);
    eventually_eq(
        || case.hub.get(&set)["status"]["revisionPhase"].clone(),
        "Completed",
    );

    let revision = case.hub.get(&set)["status"]["revision"].take();
    case.hub.patch(
        &set,
        &annotation("outfitter.dev/ignore-windows", revision.as_str()),
    );
    eventually_eq(|| case.items(), ["2", "2"]);
}

#[test]
fn a_new_rendering_and_a_withdrawal_wait_and_repairs_do_not() {
    let (case, daemon) = Case::running_with("withdrawal-quiet=300ms");
    let east = case.east;
    case.label("east", json!({"size": "1"}));
    case.annotate_cluster("east", WINDOWS, Some(&closed()));
    let [item, fixed] = [("item", "${cluster.metadata.labels.size}"), ("fixed", "1")]
        .map(|(name, it)| case.item(name, it));
    let spec = templated("base").with(json!({"strategy": "Enforce", "onLeave": "Remove"}));
    let set = case.ready_addons("base", spec, &[&item, &fixed]);

    case.label("east", json!({"size": "2"}));
    case.state_is(&set, "OutsideWindow", "opens at");
    east.delete(&item);
    eventually_eq(|| case.value(east, "item"), "1");
    drop(daemon);
    east.delete(&fixed);
    let _daemon = Daemon::start_with_timings(
        case.hub,
        case.ns,
        &["-n", case.ns],
        "withdrawal-quiet=300ms",
    );
    eventually(|| east.has(&fixed));
    stays(|| case.value(east, "item") == "1");
    case.annotate_cluster("east", WINDOWS, None);
    eventually_eq(|| case.value(east, "item"), "2");

    case.annotate_cluster("east", WINDOWS, Some(&closed()));
    case.hub.delete(&set);
    case.state_is(&set, "OutsideWindow", "withdrawn");
    stays(|| east.has(&item));
    case.annotate_cluster("east", WINDOWS, Some("* 00:00-00:00 UTC"));
    eventually(|| !east.has(&item) && !case.hub.has(&set));
}

#[test]
fn pruning_waits_for_a_window_that_has_closed_meanwhile() {
    let (case, _daemon) = Case::running_with("prune-quiet=500ms");
    let [a, b, old] = ["a", "b", "old"].map(|name| case.item(name, "1"));
    let set = case.ready_addons("base", json!({"prune": true}), &[&a, &b, &old]);
    let held_pods = case.east.kubelet().hold(case.ns);
    case.rewrite("base", &[&a, &b, &case.app("app:1")]);
    eventually(|| case.east.has(&case.app("")));
    case.respec(&set, json!({"windows": [closed()]}));
    case.state_is(&set, "Progressing", "");
    drop(held_pods);
    case.state_is(&set, "OutsideWindow", "");
    stays(|| case.east.has(&old));
    case.respec(&set, json!({"windows": null}));
    eventually(|| !case.east.has(&old));
}

#[test]
fn a_bad_window_size_or_query_is_refused_by_the_hub_or_changes_nothing() {
    let (case, _daemon) = Case::running();
    let stage = |more: Value| json!({"rollout": {"stages": [json!({"name": "a"}).with(more)]}});
    let value = |more: Value| json!({"valuesFrom": [json!({"as": "a", "kind": "Service", "name": "a"}).with(more)]});
    for spec in [
        json!({"windows": ["always"]}),
        stage(json!({})),
        stage(json!({"size": 0})),
        stage(json!({"size": "101%"})),
        canary(json!({"size": 1})),
        value(json!({})),
        value(json!({"kind": "Secret", "namespace": "other"})),
        value(json!({"from": "Workload"})),
    ] {
        let set = addon_set(case.ns, "refused", &[], spec);
        assert_eq!(
            case.hub.try_create("lab", &set).unwrap_err().0,
            422,
            "{set}"
        );
    }
    for (name, spec, cause) in [
        (
            "zone",
            json!({"windows": ["* 01:00-02:00 Berlin"]}),
            "is no time zone",
        ),
        (
            "gate",
            stage(json!({"size": 1, "gate": "sum(a"})),
            "not paired",
        ),
        (
            "name",
            value(json!({"kind": "Secret", "name": "${clutser.a}"})),
            "no variable clutser",
        ),
    ] {
        let set = case.addons(name, spec, &[&case.item("item", "1")]);
        case.state_is(&set, "SourceInvalid", cause);
        let report = run(outfitter().args(["lint", "-f", "-"]), &set.to_string());
        assert!(text(&report.stdout).contains(cause), "{report:?}");
    }
    assert_eq!(case.writes().1, 0);
}
