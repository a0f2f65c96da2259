//! The programs that Outfitter replaces. `$PEER` is the binary, and `$PEER_CRDS` the directory with
//! its CRDs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use lab::manifests::{With, documents, labels};
use lab::{Plane, Process, free_port};

/// Field managers follow the file's name, so it must be one of these.
pub const CLUSTER_API: &str = "manager";
pub const PROVIDER: &str = "crossplane-kubernetes-provider";
pub const CLUSTERCTL: &str = "clusterctl";

#[derive(Clone, Copy, Debug)]
pub enum Limits {
    Default,
    Raised,
}

pub struct Peer {
    pub name: &'static str,
    pub binary: PathBuf,
}

impl Peer {
    /// `None` if another peer was given, or none.
    pub fn given(name: &'static str) -> Option<Self> {
        let binary = PathBuf::from(crate::setting("PEER")?)
            .canonicalize()
            .unwrap();
        let known = [CLUSTER_API, PROVIDER, CLUSTERCTL];
        assert!(
            known.iter().any(|name| binary.ends_with(name)),
            "the file that PEER names must be one of {known:?}"
        );
        binary.ends_with(name).then_some(Self { name, binary })
    }

    /// With the labels that `clusterctl init` adds, and without conversion, which needs a Service.
    pub fn install(&self, hub: &Plane) {
        let mut change = json!({"spec": {"conversion": null}});
        if self.name != PROVIDER {
            let added = json!({"cluster.x-k8s.io/provider": "cluster-api", "clusterctl.cluster.x-k8s.io": ""});
            change = change.with(labels(added));
        }
        let folder = crate::setting("PEER_CRDS").expect("PEER needs PEER_CRDS");
        let crds = crds_in(Path::new(&folder)).into_iter();
        hub.install(&crds.map(|crd| crd.with(change.clone())).collect::<Vec<_>>());
        // An API server holds each create for 2 s while its CRD is under 5 s old.
        sleep(Duration::from_secs(6));
    }

    /// Its requests to the hub are audited as `peer`'s. No webhook is registered, but it wants a
    /// certificate for them.
    pub fn start(&self, hub: &Plane, limits: Limits) -> Process {
        for (ours, theirs) in [("server.crt", "tls.crt"), ("server.key", "tls.key")] {
            std::fs::copy(hub.lab.dir.join(ours), hub.lab.dir.join(theirs)).unwrap();
        }
        let one = free_port();
        let other = free_port();
        let (flags, raised) = match self.name {
            CLUSTER_API => (
                format!(
                    "--webhook-cert-dir=. --webhook-port={one} --health-addr=127.0.0.1:{other} --diagnostics-address=0"
                ),
                "--clusterresourceset-concurrency=100 --kube-api-qps=5000 --kube-api-burst=5000 \
                 --clustercache-client-qps=5000 --clustercache-client-burst=5000 \
                 --feature-gates=ReconcilerRateLimiting=false",
            ),
            _ => (
                format!("--health-probe-bind-addr=127.0.0.1:{one}"),
                "--max-reconcile-rate=1000",
            ),
        };
        let mut command = Command::new(&self.binary);
        command.args(flags.split(' ')).args(
            raised
                .split(' ')
                .filter(|_| matches!(limits, Limits::Raised)),
        );
        command.env(
            "KUBECONFIG",
            hub.lab
                .write("peer.kubeconfig", &hub.kubeconfig("peer").to_string()),
        );
        Process::spawn(
            &hub.lab,
            self.name.into(),
            command.env("TLS_SERVER_CERTS_DIR", "."),
        )
    }
}

pub fn crds_in(folder: &Path) -> Vec<Value> {
    let files = std::fs::read_dir(folder).unwrap();
    files
        .flat_map(|file| documents(&std::fs::read(file.unwrap().path()).unwrap()))
        .collect()
}

/// What a controller took for some work.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    cpu: Duration,
    memory: f64,
}

impl Cost {
    pub fn of(process: &Process, time: Duration) -> Self {
        Self {
            time,
            cpu: process.cpu(),
            memory: process.peak_memory(),
        }
    }

    /// Runs the peer both ways, and compares with its better time and its smaller memory.
    pub fn compare(self, peer: &Peer, run: impl Fn(Limits) -> Self) {
        let [one, other] = [Limits::Default, Limits::Raised].map(|limits| {
            let cost = run(limits);
            println!("    {} with {limits:?} limits: {cost}", peer.name);
            cost
        });
        let speed = one.time.min(other.time).div_duration_f64(self.time);
        let share = self.memory / one.memory.min(other.memory);
        println!("    Outfitter is {speed:.1} times faster, in {share:.2} of the memory");
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.1?}, CPU {:.1?}, peak {:.0} MiB",
            self.time, self.cpu, self.memory
        )
    }
}
