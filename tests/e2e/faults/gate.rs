//! Seeded revisions and faults against a staged rollout of templated workloads, beside the real
//! controllers. No broken revision may pass the canary, and no sound one may be rolled back.

use std::thread::sleep;
use std::time::Duration;

use crate::case::*;

/// Far above what a sound revision goes without progress, even on a busy machine.
const TIMEOUT: &str = "30s";
const CLUSTER: &str = "${cluster.metadata.name}";
/// All lead to one API server, and the templates keep their objects apart.
const CANARIES: [&str; 2] = ["canary-1", "canary-2"];
const PRODUCTION: [&str; 2] = ["prod-1", "prod-2"];

/// What is wrong with a revision.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    None,
    /// It is sound, and takes its time.
    Slow,
    MissingImage,
    CrashingStore,
    FailingJob,
    NoNodes,
    /// It has the name of an object wrong, and the image of its replacement.
    BrokenRename,
}

impl Flaw {
    pub const SOUND: [Self; 2] = [Self::None, Self::Slow];
    pub const BROKEN: [Self; 5] = [
        Self::MissingImage,
        Self::CrashingStore,
        Self::FailingJob,
        Self::NoNodes,
        Self::BrokenRename,
    ];
}

pub struct StagedFleet {
    pub random: fastrand::Rng,
    case: Case,
    daemon: Daemon,
    /// Carries the traffic of the first canary.
    link: Link,
    set: Value,
    /// The number of the last revision, and of the last sound one.
    number: u32,
    sound: u32,
}

impl StagedFleet {
    pub fn new(seed: u64) -> Self {
        println!("SEED={seed}");
        let case = Case::new();
        let link = Link::new(case.east, Duration::ZERO);
        for name in CANARIES.into_iter().chain(PRODUCTION) {
            let mut kubeconfig = case.east.kubeconfig(case.ns);
            if name == CANARIES[0] {
                kubeconfig = link.carry(kubeconfig);
            }
            case.hub.register(case.ns, name, &kubeconfig);
            case.label(
                name,
                json!({"canary": CANARIES.contains(&name).to_string()}),
            );
        }
        let canary = json!({"name": "canary", "selector": {"matchLabels": {"canary": "true"}}, "soak": "1s"});
        let spec = json!({
            "resources": [{"kind": "ConfigMap", "name": "base", "template": true}],
            "strategy": "Enforce", "prune": true, "health": {"timeout": TIMEOUT},
            "rollout": {"stages": [canary], "onFailure": "Rollback"},
        });
        let daemon = case.start(&[]);
        let set = case.ready_addons(
            "base",
            spec,
            &objects(case.ns, CLUSTER, 0, Flaw::None).each_ref(),
        );
        Self {
            random: fastrand::Rng::with_seed(seed),
            case,
            daemon,
            link,
            set,
            number: 0,
            sound: 0,
        }
    }

    /// Rolls out a revision under faults, and checks the gate's verdict.
    pub fn release(&mut self, flaw: Flaw) {
        let case = self.case;
        let is_sound = Flaw::SOUND.contains(&flaw);
        println!("revision {}: {flaw:?}", self.number + 1);
        let status = |field: &str| {
            case.hub.get(&addon_set(case.ns, "base", &[], json!({})))["status"][field].clone()
        };
        let before = status("revision");
        let start = case.east.writes(case.ns).len();
        self.number += 1;
        case.rewrite(
            "base",
            &objects(case.ns, CLUSTER, self.number, flaw).each_ref(),
        );
        eventually(|| status("revision") != before);
        for _ in 0..self.random.u8(1..4) {
            self.disturb();
        }

        eventually(|| status("revisionPhase") != "Rolling");
        let verdict = if is_sound { "Ready" } else { "RolledBack" };
        case.state_is(&self.set, verdict, "4 of 4 clusters ready");
        if is_sound {
            self.sound = self.number;
        } else {
            let writes = case.east.writes(case.ns);
            let is_for_production =
                |it: &&Audited| PRODUCTION.iter().any(|name| it.uri.contains(name));
            let reached = writes[start..].iter().find(is_for_production);
            assert!(
                reached.is_none(),
                "{flaw:?} has passed the canary: {reached:?}"
            );
        }
        self.check_workloads();
    }

    /// Each fault is over well within the timeout.
    fn disturb(&mut self) {
        sleep(Duration::from_millis(self.random.u64(..1500)));
        match self.random.u8(..4) {
            0 => {
                self.link.set_silent(true);
                sleep(Duration::from_millis(self.random.u64(..3000)));
                self.link.set_silent(false);
            }
            fault => {
                self.daemon.kill();
                if fault == 1 {
                    self.case
                        .hub
                        .patch(&self.set, &annotation("outfitter.dev/state", None));
                }
                self.daemon = self.case.start(&[]);
            }
        }
    }

    /// Every cluster runs the last sound revision, and no working DaemonSet was deleted on the way.
    fn check_workloads(&self) {
        let Case { east, ns, .. } = self.case;
        for cluster in CANARIES.into_iter().chain(PRODUCTION) {
            let [agent, app, store, ..] = objects(ns, cluster, self.sound, Flaw::None);
            for workload in [agent, app, store] {
                east.await_rollout(&workload);
                let live = east.get(&workload);
                assert_eq!(
                    live["metadata"]["labels"]["revision"],
                    self.sound.to_string()
                );
            }
        }
        let deleted = east
            .writes(ns)
            .into_iter()
            .find(|it| it.verb == "delete" && it.uri.contains("/agent-"));
        assert!(deleted.is_none(), "{deleted:?}");
    }
}

fn objects(ns: &str, cluster: &str, number: u32, flaw: Flaw) -> [Value; 5] {
    let version = |broken_by: &[Flaw], tag: &str| {
        let tag = if broken_by.contains(&flaw) {
            tag
        } else {
            "fine"
        };
        format!("app:{number}-{tag}")
    };
    let make = |kind, name: &str, tag: String| {
        workload(kind, ns, &format!("{name}-{cluster}"))
            .with(image(&tag))
            .with(labels(json!({"revision": number.to_string()})))
    };
    let name = if flaw == Flaw::BrokenRename {
        "renamed"
    } else {
        "agent"
    };
    let system = if flaw == Flaw::NoNodes {
        "Linux"
    } else {
        "linux"
    };
    let nodes =
        json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": system}}}}});
    let app_tag = if flaw == Flaw::Slow { "slow" } else { "broken" };
    [
        make("DaemonSet", name, version(&[Flaw::BrokenRename], "broken")).with(nodes),
        make(
            "Deployment",
            "app",
            version(&[Flaw::MissingImage, Flaw::Slow], app_tag),
        ),
        make(
            "StatefulSet",
            "store",
            version(&[Flaw::CrashingStore], "failing"),
        ),
        job(
            ns,
            &format!("task-{cluster}"),
            &version(&[Flaw::FailingJob], "failing"),
        ),
        config_map(
            ns,
            &format!("settings-{cluster}"),
            json!({"number": number.to_string()}),
        ),
    ]
}
