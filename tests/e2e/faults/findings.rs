//! What the seeded faults and the large fleets have shown, each by itself.

use std::sync::Arc;
use std::time::Duration;

use crate::case::*;
use lab::simulator::{Fault, Member, Simulator};

/// A case with a running daemon and the simulated Cluster `one`.
fn simulated() -> (Case, Daemon, Simulator, Arc<Member>) {
    let case = Case::new();
    let simulator = Simulator::new(Duration::ZERO);
    let member = simulator.cluster("one");
    case.hub.register(case.ns, "one", &member.kubeconfig());
    (case, case.start(&[]), simulator, member)
}

fn item(value: &str) -> Value {
    config_map("default", "item", json!({"key": value}))
}

/// Kills the daemon once an edit of the source `base` has landed, and undoes the edit before the
/// next one starts.
fn an_unrecorded_edit_does_not_stay(case: Case, daemon: Daemon, member: &Member) {
    member.set_fault(Fault::Slow(Duration::from_secs(5)));
    case.rewrite("base", &[&item("new")]);
    eventually_eq(|| member.get(&item(""))["data"]["key"].clone(), "new");
    drop(daemon);
    case.rewrite("base", &[&item("old")]);
    member.set_fault(Fault::None);
    let _daemon = case.start(&[]);
    eventually_eq(|| member.get(&item(""))["data"]["key"].clone(), "old");
}

#[test]
fn a_resource_set_undoes_an_edit_that_landed_before_a_kill() {
    let (case, daemon, _simulator, member) = simulated();
    case.reason(&case.publish("base", RECONCILE, &[&item("old")]), "Applied");
    an_unrecorded_edit_does_not_stay(case, daemon, &member);
}

#[test]
fn an_enforced_set_undoes_an_edit_that_landed_before_a_kill() {
    let (case, daemon, _simulator, member) = simulated();
    let source = case.hub.create(&source(case.ns, "base", &[&item("old")]));
    let set = case.hub.create(&addon_set(
        case.ns,
        "base",
        &[&source],
        json!({"strategy": "Enforce"}),
    ));
    eventually_eq(
        || case.hub.condition(&set, "Ready")["status"].clone(),
        "True",
    );
    an_unrecorded_edit_does_not_stay(case, daemon, &member);
}

#[test]
fn a_list_that_never_ends_is_given_up() {
    let (case, _daemon, _simulator, member) = simulated();
    member.set_fault(Fault::EndlessLists);
    let source = case.hub.create(&source(case.ns, "base", &[&item("1")]));
    let set = case.hub.create(&addon_set(
        case.ns,
        "base",
        &[&source],
        json!({"strategy": "Enforce"}),
    ));
    eventually(|| {
        case.hub
            .condition(&set, "Ready")
            .to_string()
            .contains("past the limit of 32 MiB")
    });
    member.set_fault(Fault::None);
    eventually_eq(
        || case.hub.condition(&set, "Ready")["status"].clone(),
        "True",
    );
}

#[test]
fn a_resource_set_sends_more_at_once_where_no_watch_can_hold_the_connection() {
    let most_at_once = |has_addon_set: bool| {
        let (case, _daemon, _simulator, member) = simulated();
        if has_addon_set {
            let source = case.hub.create(&source(case.ns, "enforced", &[&item("1")]));
            let set = case.hub.create(&addon_set(
                case.ns,
                "enforced",
                &[&source],
                json!({"strategy": "Enforce"}),
            ));
            eventually_eq(
                || case.hub.condition(&set, "Ready")["status"].clone(),
                "True",
            );
        }
        member.set_fault(Fault::Slow(Duration::from_secs(2)));
        let items: Vec<_> = (0..70)
            .map(|number| config_map("default", &format!("item{number}"), json!({})))
            .collect();
        case.reason(
            &case.publish("base", RECONCILE, &Vec::from_iter(&items)),
            "Applied",
        );
        member.most_writes_at_once()
    };
    assert!((17..=64).contains(&most_at_once(false)));
    assert!((2..=16).contains(&most_at_once(true)));
}

#[test]
fn a_fleet_may_have_more_clusters_than_the_soft_limit_on_open_files() {
    let case = Case::new();
    let simulator = Simulator::new(Duration::ZERO);
    let members: Vec<_> = (0..60)
        .map(|number| simulator.cluster(&format!("c{number}")))
        .collect();
    for member in &members {
        case.hub
            .register(case.ns, &member.name, &member.kubeconfig());
    }
    let kubeconfig = case.hub.lab.write(
        &format!("{}.kubeconfig", case.ns),
        &case.hub.kubeconfig(case.ns).to_string(),
    );
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        r#"ulimit -Sn 40 && exec "$0" run --kubeconfig "$1" --namespace "$2""#,
    ]);
    command.arg(binary()).arg(kubeconfig).arg(case.ns);
    let _daemon = Daemon::launch(&case.hub.lab, command).ready();
    case.reason(&case.publish("base", ONCE, &[&item("1")]), "Applied");
    assert!(members.iter().all(|member| member.open_connections() == 1));
}
