//! ClusterResourceSets.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::manifests::{With, config_map, crd, namespace, object, resource_set, source, stream, workload};
use crate::lab::{Daemon, Lab, Link, Plane, eventually_eq};

pub const ROUND_TRIP: Duration = Duration::from_millis(50);
const MEMBERS: [&str; 4] = ["one", "two", "three", "four"];

/// Addons to four clusters at a 50 ms round trip, beside four `kubectl apply --server-side` at once.
pub fn distant_clusters() {
    let addons = addons();
    let (kubectl, ours) = (with_kubectl(&addons), with_daemon(&addons));
    println!("  kubectl {kubectl:.1?}, Outfitter {ours:.1?}: {:.1} times faster", kubectl.div_duration_f64(ours));
}

/// Every Cluster has its own kubeconfig and connection; one real API server answers for all.
pub fn thousand_clusters() {
    let [hub, member] = Lab::new().planes(["hub", "member"]);
    let daemon = start(&hub);
    for number in 0..1000 {
        hub.register("default", &format!("c{number}"), &member.kubeconfig("daemon"));
    }
    let items = ["a", "b", "c"].map(|name| config_map("default", name, json!({"key": "value"})));
    let source = hub.create(&source("default", "base", &items.each_ref()));
    let elapsed = deliver(&hub, "ApplyOnce", &[&source]);
    sleep(Duration::from_secs(3));
    let counts = || (hub.writes("daemon").len(), member.requests("daemon").len());
    let (writes, requests) = counts();
    sleep(Duration::from_secs(5));
    let (idle_writes, idle_requests) = (counts().0 - writes, counts().1 - requests);
    println!("  {elapsed:.1?}, peak {:.0} MiB", daemon.peak_memory());
    println!("  {writes} hub writes, {requests} workload requests; {idle_writes} and {idle_requests} once settled");
}

fn with_kubectl(addons: &[String]) -> Duration {
    let members = Lab::new().planes(MEMBERS);
    let links = members.each_ref().map(|member| Link::new(member, ROUND_TRIP));
    let (all, began) = (addons.join("\n---\n"), Instant::now());
    scope(|scope| {
        for (member, link) in members.iter().zip(&links) {
            let server = format!("--server=https://127.0.0.1:{}", link.port);
            let all = &all;
            scope.spawn(move || member.kubectl(&[&server, "apply", "--server-side", "-f", "-"], all));
        }
    });
    began.elapsed()
}

fn with_daemon(addons: &[String]) -> Duration {
    let lab = Lab::new();
    let ([hub], members) = (lab.planes(["hub"]), lab.planes(MEMBERS));
    let _daemon = start(&hub);
    let links = members.each_ref().map(|member| Link::new(member, ROUND_TRIP));
    for (member, link) in members.iter().zip(&links) {
        hub.register("default", &member.name, &link.carry(member.kubeconfig("daemon")));
    }
    let source = |(index, text)| hub.create(&config_map("default", &format!("addon{index}"), json!({"addon": text})));
    let sources: Vec<Value> = addons.iter().enumerate().map(source).collect();
    deliver(&hub, "Reconcile", &Vec::from_iter(&sources))
}

pub fn install(hub: &Plane) {
    hub.install(&Plane::crds(&["--all"]));
    // An API server holds each create for 2 s while its CRD is under 5 s old.
    sleep(Duration::from_secs(6));
}

pub fn start(hub: &Plane) -> Daemon {
    install(hub);
    Daemon::start(hub, "daemon", &[])
}

/// The time from a set's creation to its condition.
fn deliver(hub: &Plane, strategy: &str, sources: &[&Value]) -> Duration {
    let began = Instant::now();
    let set = hub.create(&resource_set("default", "bench", strategy, sources));
    eventually_eq(|| hub.condition(&set, "ResourcesApplied")["reason"].clone(), "Applied");
    began.elapsed()
}

/// The files in `$ADDONS`, or else six generated addons of 18 objects each.
pub fn addons() -> Vec<String> {
    match crate::setting("ADDONS") {
        Some(dir) => {
            let files = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
            let manifests = files.filter(|path| path.extension().is_some_and(|extension| extension == "yaml"));
            manifests.map(|path| std::fs::read_to_string(path).unwrap()).collect()
        }
        None => (0..6).map(|number| generated_addon(&format!("addon{number}"))).collect(),
    }
}

fn generated_addon(name: &str) -> String {
    let mut objects = vec![namespace(name), workload("Deployment", name, name), workload("DaemonSet", name, name)];
    for number in 0..5 {
        let (item, rules) =
            (format!("{name}-{number}"), json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]));
        objects.push(crd(&format!("{name}.example.org"), &format!("Kind{number}")));
        objects.push(object("v1", "ServiceAccount", name, &item));
        objects.push(object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &item).with(json!({"rules": rules})));
    }
    // kubectl reads a stream that starts with a brace as JSON only.
    format!("# {name}\n{}", stream(&Vec::from_iter(&objects)))
}
