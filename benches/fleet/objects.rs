//! Objects.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::manifests::{With, config_map, kubeconfig_secret, managed, object, provider_config};
use crate::lab::{Daemon, Lab, Plane, eventually, in_parallel};

const OBJECTS: usize = 2000;
const MEMBERS: [&str; 4] = ["one", "two", "three", "four"];

const EDITS: usize = 100;

/// From the daemon's start until 2,000 Objects over four configs are Ready, beside a bare client that sends the
/// same requests.
pub fn many_objects() {
    let bare = {
        let (hub, members, objects) = fleet();
        let began = Instant::now();
        in_parallel(OBJECTS, |number| replay(&hub, &members[number % MEMBERS.len()], &objects[number]));
        began.elapsed()
    };
    let (hub, members, _) = fleet();
    let began = Instant::now();
    let daemon = Daemon::start(&hub, "daemon", &[]);
    // The Event is the last request for each Object.
    while daemon.metric("outfitter_hub_requests_total{code=\"201\"") < f64::from(u32::try_from(OBJECTS).unwrap()) {
        assert!(began.elapsed().as_secs() < 600);
        sleep(Duration::from_millis(100));
    }
    let ours = began.elapsed();
    let is_ready = |it: &Value| it["status"]["conditions"].as_array().unwrap().iter().all(|it| it["status"] == "True");
    assert!(hub.list(&managed("", "", &json!({}))).iter().all(is_ready));
    let requests: usize = members.iter().chain([&hub]).map(|plane| plane.requests("daemon").len()).sum();
    println!("  bare client {bare:.1?}, Outfitter {ours:.1?}: {:.2} times as long", ours.div_duration_f64(bare));
    println!("  {} and {requests} requests; peak {:.0} MiB", 5 * OBJECTS, daemon.peak_memory());
}

/// From an edit of a watched target until it has been undone.
pub fn object_drift() {
    let [hub, member] = Lab::new().planes(["hub", "one"]);
    configure(&hub, std::slice::from_ref(&member));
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
    println!("  median {:.1?}, slowest of {EDITS} {:.1?}", times[EDITS / 2], times[EDITS - 1]);
}

fn target(number: usize) -> Value {
    config_map("default", &format!("item{number}"), json!({"key": "value"}))
}

fn item(number: usize) -> Value {
    managed(&format!("item{number}"), MEMBERS[number % MEMBERS.len()], &target(number))
}

fn configure(hub: &Plane, members: &[Plane]) {
    hub.install(&Plane::crds(&["objects"]));
    // An API server holds each create for 2 s while its CRD is under 5 s old.
    sleep(Duration::from_secs(6));
    for member in members {
        hub.create(&kubeconfig_secret("default", &member.name, &member.kubeconfig("daemon")));
        hub.create(&provider_config(&member.name, "default", &member.name));
    }
}

/// New clusters, and Objects that nobody has served yet.
fn fleet() -> (Plane, [Plane; 4], Vec<Value>) {
    let lab = Lab::new();
    let ([hub], members) = (lab.planes(["hub"]), lab.planes(MEMBERS));
    configure(&hub, &members);
    in_parallel(OBJECTS, |number| drop(hub.create(&item(number))));
    sleep(Duration::from_secs(2));
    (hub, members, (0..OBJECTS).map(item).collect())
}

/// The five requests that a new Object takes: read, finalizer, apply, status, Event.
pub fn replay(hub: &Plane, member: &Plane, item: &Value) {
    let (target, name) = (&item["spec"]["forProvider"]["manifest"], item["metadata"]["name"].as_str().unwrap());
    assert!(!member.has(target));
    let annotations =
        json!({"crossplane.io/external-name": name, "outfitter.dev/state": target["metadata"].to_string()});
    hub.patch(
        item,
        &json!({"metadata": {"finalizers": ["finalizer.managedresource.crossplane.io"], "annotations": annotations}}),
    );
    let path = format!("{}?force=true&fieldManager=provider-kubernetes/{name}", member.path(target).unwrap());
    let live = member.request("PATCH", &path, "application/apply-patch+yaml", target).unwrap();
    let condition = |type_| json!({"type": type_, "status": "True", "reason": "Done", "lastTransitionTime": "2026-01-02T03:04:05Z"});
    let status = json!({"conditions": [condition("Synced"), condition("Ready")], "atProvider": {"manifest": live}});
    hub.try_patch(item, "/status", &json!({"status": status})).unwrap();
    let about = json!({"involvedObject": {"kind": "Object", "name": name}, "reason": "CreatedExternalResource", "message": name});
    hub.create(&object("v1", "Event", "default", name).with(about));
}
