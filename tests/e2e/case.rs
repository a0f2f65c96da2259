//! One test's corner of the shared clusters.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use serde_json::{Value, json};

pub use lab::manifests::*;
pub use lab::*;

pub const ONCE: &str = "ApplyOnce";
pub const RECONCILE: &str = "Reconcile";
pub const APPLIED: &str = "ResourcesApplied";

static FLEET: LazyLock<[Plane; 3]> = LazyLock::new(|| {
    let planes = Lab::new().planes(["hub", "east", "west"]);
    let [hub, east, west] = &planes;
    std::thread::scope(|scope| {
        scope.spawn(|| east.start_workloads());
        scope.spawn(|| west.start_workloads());
        hub.install(&Plane::crds(&["--all"]));
        hub.start_controllers();
    });
    planes
});

thread_local! {
    /// Each test has a thread of its own, so these are dropped when it ends.
    static OWN_PLANES: RefCell<Vec<OwnPlane>> = const { RefCell::new(Vec::new()) };
}

/// Stops a cluster when it is dropped.
struct OwnPlane(&'static Plane);

impl Drop for OwnPlane {
    fn drop(&mut self) {
        self.0.stop();
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub hub: &'static Plane,
    pub east: &'static Plane,
    pub west: &'static Plane,
    /// A namespace in all three clusters, and the user name of this test's daemon in each.
    pub ns: &'static str,
}

impl Case {
    pub fn new() -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let ns = format!("case{:03}", SERIAL.fetch_add(1, Ordering::Relaxed)).leak();
        for plane in &*FLEET {
            plane.create(&namespace(ns));
        }
        let [hub, east, west] = &*FLEET;
        Self {
            hub,
            east,
            west,
            ns,
        }
    }

    /// A case whose hub has just these CRDs, no other test, and no controllers until the test
    /// starts them.
    pub fn with_own_hub(crds: &[Value]) -> Self {
        let shared = Self::new();
        let hub = shared.own_plane("hub");
        hub.install(crds);
        Self { hub, ..shared }
    }

    /// A case whose `east` has no other test, so that it can change the nodes or pause the
    /// controllers. Its name is `east-<namespace>`.
    pub fn with_own_east() -> Self {
        let shared = Self::new();
        let east = shared.own_plane("east");
        east.start_workloads();
        Self { east, ..shared }
    }

    /// A new cluster with the case's namespace, which ends with the test.
    fn own_plane(&self, role: &str) -> &'static Plane {
        self.own_plane_with(role, Server::Usual)
    }

    pub fn own_plane_with(&self, role: &str, server: Server) -> &'static Plane {
        let plane = self
            .hub
            .lab
            .plane_with(&format!("{role}-{}", self.ns), server);
        let plane = &*Box::leak(Box::new(plane));
        OWN_PLANES.with_borrow_mut(|planes| planes.push(OwnPlane(plane)));
        plane.create(&namespace(self.ns));
        plane
    }

    /// A case with a running daemon and the Cluster `east`.
    pub fn running() -> (Self, Daemon) {
        Self::running_with("")
    }

    /// Like [`Self::running`], with shorter timers.
    pub fn running_with(timings: &str) -> (Self, Daemon) {
        let case = Self::new();
        case.register(case.east);
        let daemon =
            Daemon::start_with_timings(case.hub, case.ns, &["--namespace", case.ns], timings);
        (case, daemon)
    }

    pub fn start(&self, flags: &[&str]) -> Daemon {
        Daemon::start(
            self.hub,
            self.ns,
            &[&["--namespace", self.ns], flags].concat(),
        )
    }

    pub fn register(&self, plane: &Plane) -> Value {
        self.hub
            .register(self.ns, &plane.name, &plane.kubeconfig(self.ns))
    }

    pub fn set_kubeconfig(&self, cluster: &str, kubeconfig: &Value) {
        let secret = kubeconfig_secret(self.ns, cluster, kubeconfig);
        self.hub.patch(&secret, &secret);
    }

    /// A ConfigMap to deliver, with `value` under `key`.
    pub fn item(&self, name: &str, value: &str) -> Value {
        config_map(self.ns, name, json!({"key": value}))
    }

    /// What an item holds in a cluster, or null.
    pub fn value(&self, plane: &Plane, name: &str) -> Value {
        plane.get(&self.item(name, ""))["data"]["key"].clone()
    }

    /// Creates a source and a set, both called `name`, and returns the set.
    pub fn publish(&self, name: &str, strategy: &str, objects: &[&Value]) -> Value {
        self.publish_with(name, strategy, objects, json!({}))
    }

    pub fn publish_with(
        &self,
        name: &str,
        strategy: &str,
        objects: &[&Value],
        change: Value,
    ) -> Value {
        let source = self.hub.create(&source(self.ns, name, objects));
        self.hub
            .create(&resource_set(self.ns, name, strategy, &[&source]).with(change))
    }

    pub fn rewrite(&self, name: &str, objects: &[&Value]) {
        let source = source(self.ns, name, objects);
        self.hub.patch(&source, &source);
    }

    /// Edits a source of the Reconcile set of the same name, and waits until `east` has it.
    #[track_caller]
    pub fn redeliver(&self, name: &str, objects: &[&Value]) {
        self.rewrite(name, objects);
        let state = || {
            self.record("east", name, name)
                .with(json!({"lastAppliedTime": null}))
        };
        eventually_eq(
            state,
            json!({"kind": "ConfigMap", "name": name, "applied": true, "hash": hash(&stream(objects))}),
        );
    }

    /// Waits for `ResourcesApplied` to have this reason, and returns its message.
    #[track_caller]
    pub fn reason(&self, set: &Value, reason: &str) -> String {
        let mut condition = Value::Null;
        let read = || {
            condition = self.hub.condition(set, APPLIED);
            if condition["reason"] == reason {
                Value::Null
            } else {
                json!([condition])
            }
        };
        eventually_eq(read, Value::Null);
        condition["message"].as_str().unwrap().into()
    }

    /// Waits for the message of `ResourcesApplied` to contain `words`.
    #[track_caller]
    pub fn message(&self, set: &Value, words: &str) {
        let read = || {
            Some(self.hub.condition(set, APPLIED).to_string())
                .filter(|it| !it.replace('\\', "").contains(words))
        };
        eventually_eq(read, None::<String>);
    }

    pub fn binding(&self, cluster: &str) -> Value {
        self.hub.get(&binding(self.ns, cluster))
    }

    /// The names of the sets that a cluster's binding has entries for.
    pub fn entries(&self, cluster: &str) -> Vec<String> {
        pluck(
            &self.binding(cluster)["spec"]["bindings"],
            "clusterResourceSetName",
        )
    }

    pub fn record(&self, cluster: &str, set: &str, source: &str) -> Value {
        find(
            &find(
                &self.binding(cluster)["spec"]["bindings"],
                "clusterResourceSetName",
                set,
            )["resources"],
            "name",
            source,
        )
    }

    /// The binding's `outfitter.dev/state`.
    pub fn state(&self, cluster: &str) -> Value {
        let binding = self.binding(cluster);
        binding["metadata"]["annotations"]["outfitter.dev/state"]
            .as_str()
            .map(|it| it.parse().unwrap())
            .unwrap_or_default()
    }

    /// The names of an object's owners on the hub.
    pub fn owners(&self, object: &Value) -> Vec<String> {
        pluck(&self.hub.get(object)["metadata"]["ownerReferences"], "name")
    }

    pub fn events(&self) -> Vec<Value> {
        self.hub.list(&object("v1", "Event", self.ns, ""))
    }

    /// How many writes the daemon has sent to the hub and to `east`.
    pub fn writes(&self) -> (usize, usize) {
        (
            self.hub.writes(self.ns).len(),
            self.east.writes(self.ns).len(),
        )
    }

    /// Stores what Cluster API's controller records for a source that it has applied to `east`.
    pub fn applied_by_cluster_api(&self, name: &str, objects: &[&Value]) {
        let record = json!({
            "kind": "ConfigMap", "name": name, "applied": true,
            "hash": hash(&stream(objects)), "lastAppliedTime": "2026-01-02T03:04:05Z",
        });
        let spec = json!({"clusterName": "east", "bindings": [{"clusterResourceSetName": name, "resources": [record]}]});
        self.hub
            .create(&binding(self.ns, "east").with(json!({"spec": spec})));
    }
}

/// The item of a list whose `field` has this value, or null.
pub fn find(list: &Value, field: &str, value: &str) -> Value {
    list.as_array()
        .into_iter()
        .flatten()
        .find(|item| item[field] == value)
        .cloned()
        .unwrap_or_default()
}

/// One field of each item of a list, sorted.
pub fn pluck(list: &Value, field: &str) -> Vec<String> {
    let mut values: Vec<String> = list
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| it[field].as_str().unwrap().into())
        .collect();
    values.sort();
    values
}

pub fn managers(object: &Value) -> Vec<String> {
    pluck(&object["metadata"]["managedFields"], "manager")
}

/// Deletes an object with this propagation policy.
pub fn delete_with(plane: &Plane, object: &Value, policy: &str) {
    let path = plane.path(object).unwrap();
    let options = json!({"propagationPolicy": policy});
    plane
        .request("DELETE", &path, "application/json", &options)
        .unwrap();
}
