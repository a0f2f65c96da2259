//! Starting, stopping and restarting the daemon.

use std::time::Duration;

use crate::case::*;

#[test]
fn a_restart_writes_nothing_whether_a_cluster_is_settled_or_unreachable() {
    let (case, mut daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    hub.create(&cluster(ns, "without-kubeconfig"));
    for (name, strategy) in [("once", ONCE), ("again", RECONCILE)] {
        case.message(
            &case.publish(name, strategy, &[&case.item(name, "1")]),
            "Applied to 1 of 2 clusters (1 unreachable)",
        );
        eventually_eq(|| case.owners(&source(ns, name, &[])), [name]);
    }
    assert!(daemon.stop().success());
    let before = (case.writes(), east.requests(ns), case.events());
    let daemon = case.start(&[]);
    eventually(|| daemon.metric("outfitter_reconciles_total{queue=\"clusters\"") >= 3.0);
    stays(|| (case.writes(), east.requests(ns), case.events()) == before);
}

#[test]
fn a_clusters_status_causes_no_pass() {
    let (case, daemon) = Case::running();
    case.reason(
        &case.publish("base", ONCE, &[&case.item("item", "1")]),
        "Applied",
    );
    let passes = || daemon.metric("outfitter_reconciles_total{queue=\"clusters\"");
    let before = passes();
    for beat in 0..20 {
        case.hub
            .try_patch(
                &cluster(case.ns, "east"),
                "/status",
                &json!({"status": {"beat": beat}}),
            )
            .unwrap();
    }
    // The echo of the binding's write may still bring one.
    stays(|| passes() <= before + 1.0);
}

#[test]
fn sigterm_in_the_middle_of_a_delivery_records_it_and_exits_zero() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let far = Link::new(east, Duration::from_millis(400));
    hub.register(ns, "east", &far.carry(east.kubeconfig(ns)));
    let mut daemon = case.start(&[]);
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
    assert_eq!(daemon.stop().code(), Some(0));
    assert_eq!(case.record("east", "base", "base")["applied"], true);
    assert_eq!(hub.condition(&set, APPLIED)["status"], "True");
}

#[test]
fn a_daemon_without_its_hub_is_alive_but_not_ready_and_says_why() {
    let case = Case::new();
    let link = Link::new(case.hub, Duration::ZERO);
    link.set_silent(true);
    let flags = ["--log-format=json", "--namespace", case.ns];
    let mut daemon = Daemon::spawn(
        &case.hub.lab,
        &link.carry(case.hub.kubeconfig(case.ns)),
        &flags,
    );
    eventually(|| daemon.log().contains("the API server does not answer"));
    assert_eq!(
        (daemon.probe("/healthz"), daemon.probe("/readyz")),
        (Some(200), Some(503))
    );
    link.set_silent(false);
    eventually_eq(|| daemon.probe("/readyz"), Some(200));
    assert!(daemon.stop().success());
    assert!(daemon.log().lines().all(|line| {
        line.parse::<Value>()
            .is_ok_and(|line| line["message"].is_string())
    }));
}

#[test]
fn crds_are_followed_as_they_come_and_go() {
    let case = Case::with_own_hub(&[]);
    let Case { hub, east, ns, .. } = case;
    let mut daemon = Daemon::start(hub, ns, &[]);
    assert!(daemon.log().contains("their CRDs are not installed"));

    hub.install(&Plane::crds(&["resource-sets"]));
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    assert!(
        case.reason(&set, "ClusterMatchFailed")
            .contains("outfitter crds clusters")
    );
    hub.install(&Plane::crds(&["clusters"]));
    case.reason(&set, "NoClusters");

    // Deeper than a JSON parser goes by default, in a Cluster that does not concern us.
    let nested = (0..300).fold(json!(1), |inner, _| json!([inner]));
    hub.create(&cluster("default", "deep").with(json!({"spec": {"nested": nested}})));
    assert!(daemon.stop().success());
    let _daemon = Daemon::start(hub, ns, &[]);
    case.register(east);
    case.reason(&set, "Applied");

    // Losing the bindings replays nothing, and strands no finalizer.
    east.delete(&case.item("item", "1"));
    let crds = Plane::crds(&["resource-sets"]);
    for crd in crds.iter().rev() {
        hub.delete(crd);
        eventually(|| !hub.has(crd));
    }
    assert!(case.value(east, "item").is_null());
}
