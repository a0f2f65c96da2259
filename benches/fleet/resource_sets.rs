//! ClusterResourceSets.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::bare;
use crate::peer::{CLUSTER_API, Cost, Peer};
use lab::manifests::{
    With, binding, cluster, config_map, crd, kubeconfig_secret, labels, namespace, object,
    resource_set, stream, workload,
};
use lab::{Daemon, Lab, Link, Plane, Process, eventually, eventually_within, in_parallel};

pub const ROUND_TRIP: Duration = Duration::from_millis(50);

/// Addons to clusters at a 50 ms round trip: beside parallel `kubectl apply --server-side`, a bare
/// client, and Cluster API. Each gets new clusters.
pub fn distant_clusters() {
    let all = addons().join("\n---\n");
    let peer = Peer::given(CLUSTER_API);
    for size in crate::sizes(&[4, 20]) {
        let ours = with_controller(size, peer.as_ref(), |hub| {
            Daemon::start(hub, "daemon", &["--resource-sets=all"]).into()
        });
        println!("  {size} clusters: {ours}");
        let least = {
            let (members, links) = distant(&Lab::new(), size);
            bare::apply(
                &members[0],
                &links.iter().map(|link| link.port).collect::<Vec<_>>(),
                &all,
            )
        };
        println!(
            "    bare client: {least:.1?}; Outfitter takes {:.2} times as long",
            ours.time.div_duration_f64(least)
        );
        let kubectl = with_kubectl(size, &all);
        println!(
            "    kubectl: {kubectl:.1?}; Outfitter is {:.1} times faster",
            kubectl.div_duration_f64(ours.time)
        );
        if let Some(peer) = &peer {
            ours.compare(peer, |limits| {
                with_controller(size, Some(peer), |hub| peer.start(hub, limits))
            });
        }
    }
}

pub fn distant(lab: &Arc<Lab>, size: usize) -> (Vec<Plane>, Vec<Link>) {
    let members = lab.many_planes((0..size).map(|number| format!("c{number}")));
    let links = members
        .iter()
        .map(|member| Link::new(member, ROUND_TRIP))
        .collect();
    (members, links)
}

fn with_kubectl(size: usize, manifests: &str) -> Duration {
    let (members, links) = distant(&Lab::new(), size);
    let began = Instant::now();
    in_parallel(size, |index| {
        let server = format!("--server=https://127.0.0.1:{}", links[index].port);
        members[index].kubectl(&[&server, "apply", "--server-side", "-f", "-"], manifests);
    });
    began.elapsed()
}

/// From labelling the Clusters until every binding has every source. With a peer, both run on its
/// CRDs.
fn with_controller(size: usize, peer: Option<&Peer>, start: impl Fn(&Plane) -> Process) -> Cost {
    let lab = Lab::new();
    let [hub] = lab.planes(["hub"]);
    let (members, links) = distant(&lab, size);
    peer.map_or_else(|| install(&hub), |peer| peer.install(&hub));
    let controller = start(&hub);
    for (member, link) in members.iter().zip(&links) {
        register(
            &hub,
            &member.name,
            &link.carry(member.kubeconfig("daemon")),
            false,
        );
    }
    let sources = addon_sources(&hub);
    let sets = crate::setting("SETS").map_or(sources.len(), |count| count.parse().unwrap());
    for (number, sources) in sources.chunks(sources.len().div_ceil(sets)).enumerate() {
        // Under Reconcile, Cluster API may never finish: it loses a record to a conflict, and
        // cannot patch a Job.
        let set = hub.create(&resource_set(
            "default",
            &format!("set{number}"),
            "ApplyOnce",
            &Vec::from_iter(sources),
        ));
        eventually(|| hub.get(&set)["status"].is_object());
    }
    // Cluster API connects meanwhile, and Outfitter only once a set selects the cluster.
    sleep(Duration::from_secs(10));

    let began = Instant::now();
    in_parallel(size, |index| {
        hub.patch(
            &cluster("default", &members[index].name),
            &labels(json!({"addons": "yes"})),
        );
    });
    // One request for all, since each waits its turn on a machine that the API servers keep busy.
    let applied = || -> usize {
        let bindings = hub.list(&binding("default", ""));
        bindings
            .iter()
            .map(|it| it["spec"].to_string().matches("\"applied\":true").count())
            .sum()
    };
    eventually_within(Duration::from_mins(30), applied, size * sources.len());
    Cost::of(&controller, began.elapsed())
}

/// Cluster API reads only a kubeconfig that has its label, and wants a spec.
pub fn register(hub: &Plane, name: &str, kubeconfig: &Value, is_selected: bool) {
    hub.create(
        &kubeconfig_secret("default", name, kubeconfig)
            .with(labels(json!({"cluster.x-k8s.io/cluster-name": name}))),
    );
    let selected = labels(json!({"addons": is_selected.then_some("yes")}));
    hub.create(
        &cluster("default", name)
            .with(selected)
            .with(json!({"spec": {"paused": false}})),
    );
}

pub fn addon_sources(hub: &Plane) -> Vec<Value> {
    let source = |(index, text)| {
        hub.create(&config_map(
            "default",
            &format!("addon{index}"),
            json!({"addon": text}),
        ))
    };
    addons().iter().enumerate().map(source).collect()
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

/// The files in `$ADDONS`, or else six generated addons of 18 objects each.
pub fn addons() -> Vec<String> {
    match crate::setting("ADDONS") {
        Some(dir) => {
            let files = std::fs::read_dir(dir)
                .unwrap()
                .map(|entry| entry.unwrap().path());
            let manifests = files.filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "yaml")
            });
            manifests
                .map(|path| std::fs::read_to_string(path).unwrap())
                .collect()
        }
        None => (0..6)
            .map(|number| generated_addon(&format!("addon{number}")))
            .collect(),
    }
}

fn generated_addon(name: &str) -> String {
    let mut objects = vec![
        namespace(name),
        workload("Deployment", name, name),
        workload("DaemonSet", name, name),
    ];
    for number in 0..5 {
        let item = format!("{name}-{number}");
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
        objects.push(crd(
            &format!("{name}.example.org"),
            &format!("Kind{number}"),
        ));
        objects.push(object("v1", "ServiceAccount", name, &item));
        objects.push(
            object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &item)
                .with(json!({"rules": rules})),
        );
    }
    // kubectl reads a stream that starts with a brace as JSON only.
    format!("# {name}\n{}", stream(&Vec::from_iter(&objects)))
}
