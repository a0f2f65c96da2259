//! Servers that shed connections, throttle, or are slow.

use std::net::TcpListener;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use lab::simulator::{Fault, Simulator};

use super::behind_a_front;
use crate::case::*;

fn enforce() -> Value {
    json!({"strategy": "Enforce"})
}

#[test]
fn what_a_goaway_turns_away_is_sent_again_and_lands_once() {
    let shared = Case::new();
    let hub = shared.own_plane_with("shedding", Server::WithFlag("--goaway-chance=0.02"));
    hub.install(&Plane::crds(&["--all"]));
    let case = Case {
        hub,
        east: hub,
        ..shared
    };
    let ns = case.ns;
    in_parallel(1000, |number| {
        hub.create(&secret(ns, &format!("s{number}"), "a", "b"));
    });
    let link = Link::new(hub, Duration::from_millis(10));
    hub.register(ns, "east", &link.carry(hub.kubeconfig("delivery")));
    let daemon = case.start(&[]);

    let items: Vec<_> = (0..600)
        .map(|number| case.item(&format!("item{number}"), "1"))
        .collect();
    case.reason(
        &case.publish("base", ONCE, &Vec::from_iter(&items)),
        "Applied",
    );
    eventually_eq(|| hub.writes("delivery").len(), items.len());
    assert!(link.connections() > 1, "no GOAWAY was sent");
    assert!(!daemon.metrics().contains(r#"code="none""#) && !daemon.log().contains("cannot watch"));
}

#[test]
fn a_page_that_fails_is_asked_for_again() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    in_parallel(200, |number| {
        hub.create(&secret(ns, &format!("s{number}"), "a", "b"));
    });
    let front = Front::new(hub);
    let unavailable = || Some(Reply::Whole(503, "no upstream".into()));
    let mut replies = [
        None,
        Some(Reply::Busy(429, 1)),
        None,
        Some(Reply::Cut),
        None,
    ]
    .into_iter()
    // More in a row than one request repeats by itself.
    .chain(std::iter::repeat_with(unavailable).take(7));
    // The inventories list Secrets too, by their labels.
    let of_all_secrets = ["/secrets?timeout", "labelSelector=&"];
    front.answer(move |request| {
        let is_page = of_all_secrets.iter().all(|part| request.contains(part));
        is_page.then(|| replies.next()?)?
    });
    let daemon = Daemon::spawn(&hub.lab, &front.kubeconfig(), &["--namespace", ns]).ready();
    assert_eq!(front.count(&of_all_secrets), 200 / 25 + 9);
    assert!(daemon.metrics().contains("\noutfitter_ready 1"));
}

#[test]
fn a_leader_that_cannot_list_says_that_it_is_not_ready() {
    let case = Case::new();
    let front = Front::new(case.hub);
    front.answer(|request| request.contains("/secrets?").then_some(Reply::Busy(429, 0)));
    let daemon = Daemon::spawn(
        &case.hub.lab,
        &front.kubeconfig(),
        &["--namespace", case.ns],
    );
    eventually(|| daemon.log().contains("cannot watch"));
    let metrics = daemon.metrics();
    assert!(metrics.contains("\noutfitter_leader 1") && metrics.contains("\noutfitter_ready 0"));
}

#[test]
fn a_cut_watch_goes_on_from_its_version_unless_the_server_is_behind_it() {
    let (case, front, _daemon) = behind_a_front();
    let item = config_map("default", case.ns, json!({}));
    case.ready_addons("base", enforce(), &[&item]);
    eventually_eq(|| front.count(&["/configmaps?watch"]), 1);
    let lists = front.count(&["/configmaps?timeout", "limit="]);

    front.cut();
    case.east.delete(&item);
    eventually(|| case.east.has(&item));
    assert_eq!(front.count(&["/configmaps?timeout", "limit="]), lists);

    // A new etcd has lower versions, as one from a backup does.
    let [restored] = Lab::new().planes(["restored"]);
    front.lead_to(&restored);
    front.cut();
    eventually(|| restored.has(&item));
}

#[test]
fn a_long_retry_after_is_waited_out() {
    let (case, front, _daemon) = behind_a_front();
    let (sender, writes) = mpsc::channel();
    let mut refusal = Some(Reply::Busy(429, 8));
    front.answer(move |request| {
        request
            .starts_with("POST")
            .then(|| sender.send(Instant::now()))?
            .ok()?;
        refusal.take()
    });
    case.reason(
        &case.publish("base", ONCE, &[&case.item("item", "1")]),
        "Applied",
    );
    let writes: Vec<_> = writes.try_iter().collect();
    assert!(writes.len() == 2 && (writes[1] - writes[0]).as_secs() >= 8);
}

#[test]
fn a_server_that_answers_pings_may_take_longer_than_a_silent_one() {
    let (case, _daemon) = Case::running_with("request-deadline=6s");
    let Case { east, ns, .. } = case;
    let dead = TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({
        "name": "dead.example.org", "failurePolicy": "Ignore", "timeoutSeconds": 8,
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://{}/", dead.local_addr().unwrap())},
        "objectSelector": {"matchLabels": {"hooked": ns}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
    });
    let hooks = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "",
        ns,
    );
    let hooks = east.create(&hooks.with(json!({"webhooks": [webhook]})));
    let hooked = |name: &str| case.item(name, "1").with(labels(json!({"hooked": ns})));
    // The server takes a moment to notice the webhook.
    eventually(|| {
        let began = Instant::now();
        east.create(&hooked(&format!("probe{}", fastrand::u32(..))));
        began.elapsed().as_secs() >= 7
    });
    case.reason(
        &case.publish("base", RECONCILE, &[&hooked("item")]),
        "Applied",
    );
    east.delete(&hooks);
}

#[test]
fn a_slow_server_gets_fewer_requests_at_once_and_each_object_once() {
    let case = Case::new();
    let simulator = Simulator::new(Duration::ZERO);
    let member = simulator.cluster("east");
    member.set_fault(Fault::Slow(Duration::from_millis(3100)));
    case.hub.register(case.ns, "east", &member.kubeconfig());
    let _daemon = case.start(&[]);
    let items = (0..16).map(|number| config_map("default", &format!("item{number}"), json!({})));
    let items: Vec<_> = items.collect();
    case.ready_addons("base", enforce(), &Vec::from_iter(&items));
    assert!(member.most_writes_at_once() <= 8 && member.writes().len() == items.len());
}
