//! Leader election.

use crate::case::*;

fn flags(case: &Case) -> [&'static str; 5] {
    [
        "--leader-elect",
        "--leader-election-namespace",
        case.ns,
        "--namespace",
        case.ns,
    ]
}

fn replica(case: &Case, user: &str) -> Daemon {
    Daemon::start(case.hub, &format!("{}-{user}", case.ns), &flags(case))
}

fn leads(daemon: &Daemon) -> bool {
    daemon.metric("outfitter_leader ") > 0.0
}

fn lease(case: &Case) -> Value {
    case.hub.get(&object(
        "coordination.k8s.io/v1",
        "Lease",
        case.ns,
        "outfitter",
    ))["spec"]
        .clone()
}

#[test]
fn a_standby_is_ready_writes_nothing_and_follows_a_stop_and_a_kill() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    case.register(east);
    let mut first = replica(&case, "first");
    let second = replica(&case, "second");
    case.reason(
        &case.publish("one", ONCE, &[&case.item("one", "1")]),
        "Applied",
    );
    assert_eq!(
        (
            leads(&first),
            leads(&second),
            hub.writes(&format!("{ns}-second"))
        ),
        (true, false, vec![])
    );

    let holder = lease(&case)["holderIdentity"].clone();
    assert!(first.stop().success());
    assert_ne!(
        lease(&case)["holderIdentity"],
        holder,
        "the Lease was not released"
    );
    case.reason(
        &case.publish("two", ONCE, &[&case.item("two", "1")]),
        "Applied",
    );
    let third = replica(&case, "third");
    drop(second);
    case.reason(
        &case.publish("three", ONCE, &[&case.item("three", "1")]),
        "Applied",
    );
    assert_eq!(
        (
            leads(&third),
            lease(&case)["leaseTransitions"].clone(),
            east.writes(ns).len()
        ),
        (true, json!(2), 3)
    );
}

#[test]
fn of_candidates_that_start_together_one_leads() {
    let case = Case::new();
    let replicas = [(); 4]
        .map(|()| Daemon::spawn(&case.hub.lab, &case.hub.kubeconfig(case.ns), &flags(&case)));
    eventually(|| {
        replicas
            .iter()
            .all(|replica| replica.probe("/readyz") == Some(200))
    });
    stays(|| replicas.iter().filter(|replica| leads(replica)).count() == 1);
}

#[test]
fn a_leader_that_cannot_renew_has_stopped_when_its_successor_starts() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let link = Link::new(hub, std::time::Duration::ZERO);
    let mut cut_off = Daemon::spawn(&hub.lab, &link.carry(hub.kubeconfig(ns)), &flags(&case));
    eventually_eq(|| cut_off.probe("/readyz"), Some(200));
    let successor = replica(&case, "successor");
    case.register(east);
    link.set_silent(true);
    eventually(|| leads(&successor));
    assert!(cut_off.log().contains("lost the leadership"));
    assert_eq!(cut_off.stop().code(), Some(1));
}

#[test]
fn a_leader_that_was_frozen_past_its_lease_sends_nothing_when_it_thaws() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let far = Link::new(east, std::time::Duration::from_secs(1));
    hub.register(ns, "east", &far.carry(east.kubeconfig(ns)));
    let mut frozen = replica(&case, "frozen");
    let set = case.publish(
        "base",
        ONCE,
        &[
            &namespace(ns),
            &case.item("item", "1"),
            &workload("Deployment", ns, "last"),
        ],
    );
    eventually(|| !east.writes(ns).is_empty());
    frozen.signal("STOP");
    let _successor = replica(&case, "successor");
    case.reason(&set, "Applied");

    let writes = || (east.writes(ns), hub.writes(&format!("{ns}-frozen")));
    let before = writes();
    frozen.signal("CONT");
    eventually(|| frozen.log().contains("lost the leadership"));
    assert_eq!(frozen.stop().code(), Some(1));
    stays(|| writes() == before);
}
