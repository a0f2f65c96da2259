//! AddonSets.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::resource_sets::{addons, start};
use lab::manifests::{addon_set, config_map, object, source};
use lab::{Daemon, Lab, Plane, eventually, eventually_eq};

const DRIFTS: usize = 300;
const IDLE: Duration = Duration::from_mins(5);

/// The time from an edit or a deletion to its repair, beside the time that the edit itself took.
pub fn drift() {
    let (hub, member, _daemon) = fleet();
    let items: Vec<_> = (0..DRIFTS)
        .map(|it| config_map("default", &format!("item{it}"), json!({"key": "ours"})))
        .collect();
    let set = enforce(
        &hub,
        "drift",
        &source("default", "drift", &Vec::from_iter(&items)),
    );
    eventually_eq(|| hub.condition(&set, "Ready")["reason"].clone(), "Ready");
    sleep(Duration::from_secs(2));
    let before = (member.writes("daemon").len(), hub.writes("daemon").len());

    let mut edits = Vec::new();
    let mut repairs = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let began = Instant::now();
        if index % 2 == 0 {
            member.patch(item, &json!({"data": {"key": "theirs"}}));
        } else {
            member.delete(item);
        }
        edits.push(began.elapsed());
        let began = Instant::now();
        while member.get(item)["data"]["key"] != "ours" {
            assert!(began.elapsed() < Duration::from_mins(1), "no repair");
            sleep(Duration::from_millis(1));
        }
        repairs.push(began.elapsed());
    }
    sleep(Duration::from_secs(1));
    let at = |times: &mut Vec<Duration>, percent: usize| {
        *times.select_nth_unstable(DRIFTS * percent / 100).1
    };
    let edit = at(&mut edits, 50);
    let median = at(&mut repairs, 50);
    let tail = at(&mut repairs, 99);
    println!(
        "  median {median:.1?} ({:.1} times a bare write), 99th percentile {tail:.1?}",
        median.div_duration_f64(edit)
    );
    let writes = (
        member.writes("daemon").len() - before.0,
        hub.writes("daemon").len() - before.1,
    );
    println!(
        "  {DRIFTS} drifts: {} workload writes, {} hub writes",
        writes.0, writes.1
    );
}

/// What enforcing costs while nobody touches anything. Jobs are deleted as their time to live would
/// have it.
pub fn idle() {
    let (hub, member, daemon) = fleet();
    let publish = |(index, text)| {
        let name = format!("addon{index}");
        enforce(
            &hub,
            &name,
            &config_map("default", &name, json!({"addon": text})),
        )
    };
    let sets: Vec<_> = addons().iter().enumerate().map(publish).collect();
    let entries = || {
        hub.get(&object(
            "outfitter.dev/v1alpha1",
            "AddonSetBinding",
            "default",
            "cluster-member",
        ))["spec"]["sets"]
            .clone()
    };
    // No Pod runs here, so most end as unhealthy.
    let has_ended =
        |entry: &Value| !["Progressing", "Retrying"].contains(&entry["state"].as_str().unwrap());
    eventually(|| {
        entries()
            .as_array()
            .is_some_and(|all| all.len() == sets.len() && all.iter().all(has_ended))
    });
    let jobs = member.read("/apis/batch/v1/jobs").unwrap()["items"]
        .as_array()
        .unwrap()
        .clone();
    for job in &jobs {
        let name = |field: &str| job["metadata"][field].as_str().unwrap();
        let path = member
            .path(&object("batch/v1", "Job", name("namespace"), name("name")))
            .unwrap();
        member
            .request(
                "DELETE",
                &path,
                "application/json",
                &json!({"propagationPolicy": "Background"}),
            )
            .unwrap();
    }
    let before = member.writes("daemon").len();
    sleep(Duration::from_secs(5));
    let hub_before = hub.writes("daemon").len();
    sleep(IDLE);

    let entries = entries();
    let repairs = daemon.metric("outfitter_drift_repairs_total");
    let objects: usize = entries
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["objects"].as_array().unwrap().len())
        .sum();
    println!(
        "  {} sets, {objects} objects, {} Jobs deleted, peak {:.0} MiB",
        sets.len(),
        jobs.len(),
        daemon.peak_memory()
    );
    let writes = (
        member.writes("daemon").len() - before,
        hub.writes("daemon").len() - hub_before,
    );
    println!(
        "  in {IDLE:?}: {} workload writes, {} hub writes, {repairs} repairs",
        writes.0, writes.1
    );
    for entry in entries
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["state"] != "Ready" && it["state"] != "Unhealthy")
    {
        println!(
            "  {} is {}: {}",
            entry["name"], entry["state"], entry["message"]
        );
    }
}

fn fleet() -> (Plane, Plane, Daemon) {
    let [hub, member] = Lab::new().planes(["hub", "member"]);
    let daemon = start(&hub);
    hub.register("default", "member", &member.kubeconfig("daemon"));
    (hub, member, daemon)
}

fn enforce(hub: &Plane, name: &str, source: &Value) -> Value {
    let spec = json!({"strategy": "Enforce", "prune": true, "health": {"timeout": "20s"}});
    hub.create(&addon_set("default", name, &[&hub.create(source)], spec))
}
