//! Objects.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::peer::{Cost, PROVIDER, Peer};
use crate::resource_sets::install;
use lab::manifests::{With, config_map, kubeconfig_secret, managed, object, provider_config};
use lab::{Api, Daemon, Lab, Plane, Process, eventually, in_parallel};

const OBJECTS: usize = 2000;
const MEMBERS: [&str; 4] = ["one", "two", "three", "four"];

const EDITS: usize = 100;

/// From a controller's start until 2,000 Objects over four configs are Ready, beside
/// provider-kubernetes and a bare client that sends the same requests as Outfitter.
pub fn many_objects() {
    let peer = Peer::given(PROVIDER);
    let with_controller = |user: &str, start: &dyn Fn(&Plane) -> Process| {
        let (hub, members, objects) = fleet(peer.as_ref());
        let began = Instant::now();
        let controller = start(&hub);
        let cost = Cost::of(&controller, await_ready(&hub, objects) - began);
        let requests: usize = members
            .iter()
            .map(|member| member.requests("daemon").len())
            .sum();
        println!(
            "    ({} requests to the hub, and {requests} to the clusters)",
            hub.requests(user).len()
        );
        cost
    };
    let ours = with_controller("daemon", &|hub| Daemon::start(hub, "daemon", &[]).into());
    println!("  {OBJECTS} Objects: {ours}");
    let least = {
        let (hub, members, objects) = fleet(peer.as_ref());
        let hub = hub.api_as("bare");
        let members = members.each_ref().map(|member| member.api_as("bare"));
        let began = Instant::now();
        in_parallel(OBJECTS, |number| {
            replay(&hub, &members[number % MEMBERS.len()], &objects[number]);
        });
        began.elapsed()
    };
    println!(
        "    bare client: {least:.1?}; Outfitter takes {:.2} times as long",
        ours.time.div_duration_f64(least)
    );
    if let Some(peer) = &peer {
        ours.compare(peer, |limits| {
            with_controller("peer", &|hub| peer.start(hub, limits))
        });
    }
}

/// Returns when the list began that showed all as Ready. A list loads the hub, so samples come
/// first.
fn await_ready(hub: &Plane, mut waiting: Vec<Value>) -> Instant {
    let is_ready = |object: &Value| {
        let conditions = object["status"]["conditions"].as_array();
        conditions.is_some_and(|all| all.iter().filter(|it| it["status"] == "True").count() >= 2)
    };
    let deadline = Instant::now() + Duration::from_mins(30);
    loop {
        assert!(
            Instant::now() < deadline,
            "{} is not Ready",
            hub.get(&waiting[0])
        );
        sleep(Duration::from_millis(200));
        fastrand::shuffle(&mut waiting);
        if let Some(ready) = waiting
            .iter()
            .take(100)
            .position(|object| !is_ready(&hub.get(object)))
        {
            waiting.drain(..ready);
            continue;
        }
        let asked = Instant::now();
        waiting = hub
            .list(&waiting[0])
            .into_iter()
            .filter(|object| !is_ready(object))
            .collect();
        if waiting.is_empty() {
            return asked;
        }
    }
}

/// From an edit of a watched target until it has been undone.
pub fn object_drift() {
    let [hub, member] = Lab::new().planes(["hub", "one"]);
    configure(&hub, std::slice::from_ref(&member), None);
    let _daemon = Daemon::start(&hub, "daemon", &[]);
    for number in 0..10 {
        let item = hub.create(&item(number * MEMBERS.len()).with(json!({"spec": {"watch": true}})));
        eventually(|| hub.condition(&item, "Ready")["status"] == "True");
    }
    let repair = |number: usize| {
        let target = target(number % 10 * MEMBERS.len());
        sleep(Duration::from_millis(50));
        let began = Instant::now();
        member.patch(&target, &json!({"data": {"key": "edited"}}));
        while member.get(&target)["data"] != target["data"] {
            assert!(began.elapsed().as_secs() < 60);
            sleep(Duration::from_millis(1));
        }
        began.elapsed()
    };
    let mut times: Vec<_> = (0..EDITS).map(repair).collect();
    times.sort();
    println!(
        "  median {:.1?}, slowest of {EDITS} {:.1?}",
        times[EDITS / 2],
        times[EDITS - 1]
    );
}

fn target(number: usize) -> Value {
    config_map("default", &format!("item{number}"), json!({"key": "value"}))
}

fn item(number: usize) -> Value {
    managed(
        &format!("item{number}"),
        MEMBERS[number % MEMBERS.len()],
        &target(number),
    )
}

fn configure(hub: &Plane, members: &[Plane], peer: Option<&Peer>) {
    peer.map_or_else(|| install(hub), |peer| peer.install(hub));
    for member in members {
        hub.create(&kubeconfig_secret(
            "default",
            &member.name,
            &member.kubeconfig("daemon"),
        ));
        hub.create(&provider_config(&member.name, "default", &member.name));
    }
}

/// New clusters, and Objects that nobody has served yet.
fn fleet(peer: Option<&Peer>) -> (Plane, [Plane; 4], Vec<Value>) {
    let lab = Lab::new();
    let [hub] = lab.planes(["hub"]);
    let members = lab.planes(MEMBERS);
    configure(&hub, &members, peer);
    in_parallel(OBJECTS, |number| drop(hub.create(&item(number))));
    sleep(Duration::from_secs(2));
    (hub, members, (0..OBJECTS).map(item).collect())
}

/// The five requests that a new Object takes: read, finalizer, apply, status, Event.
pub fn replay(hub: &Api, member: &Api, item: &Value) {
    let target = &item["spec"]["forProvider"]["manifest"];
    let name = item["metadata"]["name"].as_str().unwrap();
    assert!(!member.has(target));
    let annotations = json!({"crossplane.io/external-name": name, "outfitter.dev/state": target["metadata"].to_string()});
    hub.patch(
        item,
        &json!({"metadata": {"finalizers": ["finalizer.managedresource.crossplane.io"], "annotations": annotations}}),
    );
    let path = format!(
        "{}?force=true&fieldManager=provider-kubernetes/{name}",
        member.path(target).unwrap()
    );
    let live = member
        .request("PATCH", &path, "application/apply-patch+yaml", target)
        .unwrap();
    let condition = |type_| json!({"type": type_, "status": "True", "reason": "Done", "lastTransitionTime": "2026-01-02T03:04:05Z"});
    let status = json!({"conditions": [condition("Synced"), condition("Ready")], "atProvider": {"manifest": live}});
    hub.try_patch(item, "/status", &json!({"status": status}))
        .unwrap();
    let about = json!({"involvedObject": {"kind": "Object", "name": name}, "reason": "CreatedExternalResource", "message": name});
    hub.create(&object("v1", "Event", "default", name).with(about));
}
