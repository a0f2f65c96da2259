//! A real hub with simulated clusters, and ten sets of ten objects for all of them.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::resource_sets::{ROUND_TRIP, install};
use lab::manifests::{
    With, addon_set, annotation, cluster, config_map, kubeconfig_secret, object, resource_set,
    secret, source,
};
use lab::simulator::{GROUP, Member, Simulator};
use lab::{Daemon, Lab, Plane, eventually_within, in_parallel};

const SETS: usize = 10;
const OBJECTS: usize = 10;
const PATIENCE: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    /// Of ClusterResourceSets.
    Reconcile,
    /// Of AddonSets.
    Enforce,
}

impl Strategy {
    /// Both, unless `$STRATEGY` names one.
    pub fn chosen() -> impl Iterator<Item = Self> {
        let is_chosen =
            |it: &Self| crate::setting("STRATEGY").is_none_or(|name| name == format!("{it:?}"));
        [Self::Reconcile, Self::Enforce]
            .into_iter()
            .filter(is_chosen)
    }
}

pub struct Estate {
    pub hub: Plane,
    pub members: Vec<Arc<Member>>,
    simulator: Simulator,
    sets: Vec<Value>,
    /// How often the first set's source was edited.
    edition: usize,
}

impl Estate {
    /// Nothing is delivered until a daemon starts.
    pub fn new(strategy: Strategy, size: usize) -> Self {
        let mut estate = Self::without_sets(size);
        let hub = &estate.hub;
        let publish = |number| {
            let name = format!("set{number}");
            let source = hub.create(&addon(number, 0));
            hub.create(&match strategy {
                Strategy::Reconcile => resource_set("default", &name, "Reconcile", &[&source]),
                Strategy::Enforce => {
                    addon_set("default", &name, &[&source], json!({"strategy": "Enforce"}))
                }
            })
        };
        estate.sets = (0..SETS).map(publish).collect();
        estate
    }

    pub fn without_sets(size: usize) -> Self {
        let estate = Self::unregistered(size);
        in_parallel(size, |number| {
            let member = &estate.members[number];
            (estate.hub).register("default", &member.name, &member.kubeconfig());
        });
        estate
    }

    /// The hub does not know of the clusters.
    pub fn unregistered(size: usize) -> Self {
        let [hub] = Lab::new().planes(["hub"]);
        let simulator = Simulator::new(ROUND_TRIP);
        install(&hub);
        let members: Vec<_> = (0..size)
            .map(|number| simulator.cluster(&format!("c{number}")))
            .collect();
        Self {
            sets: Vec::new(),
            hub,
            members,
            simulator,
            edition: 0,
        }
    }

    pub fn start(&self) -> Daemon {
        Daemon::start(&self.hub, "daemon", &[])
    }

    /// Changes every object of one set.
    pub fn edit(&mut self) {
        self.edition += 1;
        let source = addon(0, self.edition);
        self.hub.patch(&source, &source);
    }

    /// Takes four objects out of the first set, and waits until they have left every cluster.
    pub fn prune(&self) {
        let pruning = json!({"spec": {"prune": true, "maxRemovals": self.members.len()}});
        self.hub.patch(&self.sets[0], &pruning);
        let mut kept = objects(0, self.edition);
        let pruned = kept.split_off(OBJECTS - 4);
        let source = source("default", "set0", &Vec::from_iter(&kept));
        self.hub.patch(&source, &source);
        self.await_gone(&pruned);
    }

    /// Deletes the second set with its objects, and waits until they have left every cluster.
    pub fn remove(&self) {
        let set = &self.sets[1];
        let spec = json!({"onLeave": "Remove", "maxRemovals": self.members.len()});
        self.hub.patch(set, &json!({"spec": spec}));
        self.hub.delete(set);
        self.await_gone(&objects(1, 0));
        eventually_within(PATIENCE, || self.hub.has(set), false);
    }

    fn await_gone(&self, objects: &[Value]) {
        for member in &self.members {
            let has_any = || objects.iter().any(|object| !member.get(object).is_null());
            eventually_within(PATIENCE, has_any, false);
        }
    }

    pub fn has_addons(&self, member: &Member) -> bool {
        member.changes() >= SETS * OBJECTS
            && objects(0, self.edition).iter().all(|object| {
                member.get(object)["metadata"]["annotations"]["edition"]
                    == object["metadata"]["annotations"]["edition"]
            })
    }

    pub fn await_addons<'a>(&self, members: impl Iterator<Item = &'a Arc<Member>>) {
        let mut members = members.peekable();
        let first_without = || {
            while members.next_if(|member| self.has_addons(member)).is_some() {}
            members.peek().map(|member| member.name.clone())
        };
        eventually_within(PATIENCE, first_without, None::<String>);
    }

    /// Waits until every cluster has its addons, and every set says so.
    pub fn await_settled(&self) {
        self.await_addons(self.members.iter());
        self.sets.iter().for_each(|set| self.await_done(set));
    }

    pub fn await_done(&self, set: &Value) {
        let type_ = if set["kind"] == "AddonSet" {
            "Ready"
        } else {
            "ResourcesApplied"
        };
        let status = || self.hub.condition(set, type_)["status"].clone();
        eventually_within(PATIENCE, status, "True");
    }

    /// Waits until the daemon has made as many passes as there are clusters, and then for five
    /// seconds without one. A daemon that has only just started is quiet too.
    pub fn await_rest(&self, daemon: &Daemon) {
        let count = || -> usize {
            let metrics = daemon.metrics();
            let series = metrics.lines();
            series
                .filter(|it| it.starts_with("outfitter_reconciles_total"))
                // Configs are probed for ever.
                .filter(|it| !it.contains("config_probes"))
                .map(|it| it.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap())
                .sum()
        };
        eventually_within(PATIENCE, || count() >= self.members.len(), true);
        let mut passes = 0;
        while std::mem::replace(&mut passes, count()) != passes {
            sleep(Duration::from_secs(5));
        }
    }

    /// From the request that creates a Cluster until it has all its objects.
    pub fn admit_newcomer(&mut self) -> Duration {
        let member = self.simulator.cluster(&format!("c{}", self.members.len()));
        self.hub.create(&kubeconfig_secret(
            "default",
            &member.name,
            &member.kubeconfig(),
        ));
        let began = Instant::now();
        self.hub.create(&cluster("default", &member.name));
        while member.changes() < SETS * OBJECTS {
            assert!(began.elapsed() < PATIENCE);
            sleep(Duration::from_millis(2));
        }
        self.members.push(member);
        began.elapsed()
    }

    /// To the hub, and to the clusters.
    pub fn writes(&self) -> (usize, usize) {
        (
            self.hub.writes("daemon").len(),
            self.members
                .iter()
                .map(|member| member.writes().len())
                .sum(),
        )
    }
}

fn addon(number: usize, edition: usize) -> Value {
    source(
        "default",
        &format!("set{number}"),
        &Vec::from_iter(&objects(number, edition)),
    )
}

/// Two each of five kinds, in two waves.
pub fn objects(set: usize, edition: usize) -> Vec<Value> {
    let rules = json!([{"apiGroups": [""], "resources": ["pods", "nodes"], "verbs": ["get", "list", "watch"]}]);
    let five = |name: String| {
        [
            object("v1", "ServiceAccount", "kube-system", &name),
            object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &name)
                .with(json!({"rules": rules})),
            config_map(
                "kube-system",
                &name,
                json!({"settings": "key = value\n".repeat(40)}),
            ),
            secret("kube-system", &name, "token", "0123456789abcdef"),
            object(&format!("{GROUP}/v1"), "Widget", "kube-system", &name)
                .with(json!({"spec": {"size": 3}})),
        ]
    };
    let all = (0..OBJECTS / 5).flat_map(|number| five(format!("set{set}-{number}")));
    all.map(|object| object.with(annotation("edition", Some(&edition.to_string()))))
        .collect()
}
