//! Outfitter beside Sveltos and Flux: the same addons, to the same finish line.
//!
//! `$RIVALS` is a directory with their programs, and with their CRDs in `sveltos` and `flux`. Each
//! side gets a new hub and new clusters.

mod content;
mod flux;
mod ours;
mod sveltos;

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

use self::content::Content;
use self::flux::Flux;
use self::ours::Outfitter;
use self::sveltos::Sveltos;
use crate::peer::crds_in;
use crate::resource_sets::distant;
use lab::{Lab, Plane, Process, eventually_within, in_parallel};

/// Whose requests the audit logs count.
const USER: &str = "contender";
const DRIFTS: usize = 5;
const PATIENCE: Duration = Duration::from_mins(10);
/// For the records that follow a delivery, which count towards its cost.
const AFTERMATH: Duration = Duration::from_secs(3);

/// A workload cluster, as a hub gets to know it.
struct Target {
    name: String,
    kubeconfig: Value,
}

trait Contender: Sync {
    fn name(&self) -> &'static str;

    /// Starts its controllers, and tells them of the targets and the addons. Nothing is delivered yet.
    fn prepare(&self, hub: &Plane, targets: &[Target], content: &Content) -> Vec<Process>;

    /// Asks for all addons on one target.
    fn select(&self, hub: &Plane, target: &Target, content: &Content);

    /// Makes it repair drift as soon as it can. False if it cannot do that without Pods.
    fn enforce(&self, hub: &Plane, targets: &[Target], content: &Content) -> bool;
}

struct Outcome {
    time: Duration,
    cpu: Duration,
    memory: f64,
    hub_requests: usize,
    workload_requests: usize,
    /// The median.
    repair: Option<Duration>,
}

pub fn rivals() {
    let rivals: &[&dyn Contender] = match crate::setting("RIVALS") {
        Some(_) => &[&Sveltos, &Flux],
        None => &[],
    };
    for content in [Content::manifests(), Content::charts()] {
        for size in crate::sizes(&[4]) {
            println!("  {content} to {size} clusters");
            let ours = race(&Outfitter, size, &content);
            for rival in rivals {
                let theirs = race(*rival, size, &content);
                println!(
                    "      Outfitter is {:.1} times faster, in {:.2} of the memory",
                    theirs.time.div_duration_f64(ours.time),
                    ours.memory / theirs.memory
                );
            }
        }
    }
}

/// The time runs from selecting the targets until each cluster has every object.
fn race(contender: &dyn Contender, size: usize, content: &Content) -> Outcome {
    let lab = Lab::new();
    let [hub] = lab.planes(["hub"]);
    let (members, links) = distant(&lab, size);
    let targets: Vec<_> = (members.iter().zip(&links))
        .map(|(member, link)| Target {
            name: member.name.clone(),
            kubeconfig: link.carry(member.kubeconfig(USER)),
        })
        .collect();
    let processes = contender.prepare(&hub, &targets, content);
    // An API server holds each create for 2 s while its CRD is under 5 s old.
    sleep(Duration::from_secs(6));

    let cpu = || processes.iter().map(Process::cpu).sum::<Duration>();
    let (cpu_before, hub_before) = (cpu(), hub.requests(USER).len());
    let began = SystemTime::now();
    let deliver = || {
        in_parallel(size, |index| {
            contender.select(&hub, &targets[index], content);
            for object in &content.objects {
                eventually_within(PATIENCE, || members[index].has(object), true);
            }
        });
        sleep(AFTERMATH);
    };
    let memory = peak_memory_during(deliver, &processes);
    // Reading every object takes seconds on busy servers, so their audit logs give the time.
    let ended = members.iter().map(|it| it.last_creation(USER)).max();
    let time = ended.unwrap().duration_since(began).unwrap();

    let mut outcome = Outcome {
        time,
        cpu: cpu().saturating_sub(cpu_before),
        memory,
        hub_requests: hub.requests(USER).len() - hub_before,
        workload_requests: members.iter().map(|it| it.requests(USER).len()).sum(),
        repair: None,
    };
    if contender.enforce(&hub, &targets, content) {
        outcome.repair = Some(repair_time(&members[0], content));
    }
    println!("    {}: {outcome}", contender.name());
    outcome
}

/// It is read all along, since Outfitter's renderers end when they are idle.
fn peak_memory_during(work: impl FnOnce() + Send, processes: &[Process]) -> f64 {
    std::thread::scope(|scope| {
        let (worker, mut most) = (scope.spawn(work), 0.0_f64);
        while !worker.is_finished() {
            sleep(Duration::from_millis(500));
            most = most.max(processes.iter().map(Process::peak_memory).sum());
        }
        most
    })
}

/// From deleting a ServiceAccount until it is back.
fn repair_time(member: &Plane, content: &Content) -> Duration {
    let mut objects = content.objects.iter();
    let account = objects.find(|it| it["kind"] == "ServiceAccount").unwrap();
    let time = |_| {
        // A controller that polls would otherwise always be met just after its last look.
        sleep(Duration::from_millis(fastrand::u64(..2000)));
        member.delete(account);
        let began = Instant::now();
        while !member.has(account) {
            assert!(began.elapsed() < PATIENCE, "no repair");
            sleep(Duration::from_millis(5));
        }
        began.elapsed()
    };
    let mut times: Vec<_> = (0..DRIFTS).map(time).collect();
    *times.select_nth_unstable(DRIFTS / 2).1
}

fn in_rivals(name: &str) -> PathBuf {
    let folder = PathBuf::from(crate::setting("RIVALS").unwrap());
    folder.canonicalize().unwrap().join(name)
}

fn install_crds(hub: &Plane, rival: &str) {
    hub.install(&crds_in(&in_rivals(rival)));
}

/// Starts one of a rival's programs, with the lab's directory as its home.
fn start_program(hub: &Plane, name: &str, flags: &str) -> Process {
    let kubeconfig = (hub.lab).write("rival.kubeconfig", &hub.kubeconfig(USER).to_string());
    let mut command = Command::new(in_rivals(name));
    command.args(flags.split_whitespace()).env_clear();
    command.env("KUBECONFIG", kubeconfig);
    command.env("HOME", &hub.lab.dir);
    command.envs([("NAMESPACE", "default"), ("RUNTIME_NAMESPACE", "default")]);
    Process::spawn(&hub.lab, name.into(), &mut command)
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.1?}, CPU {:.1?}, peak {:.0} MiB, {} requests to the hub and {} to the clusters",
            self.time, self.cpu, self.memory, self.hub_requests, self.workload_requests
        )?;
        match self.repair {
            Some(time) => write!(f, ", a repair in {time:.0?}"),
            None => write!(f, ", no repair without Pods"),
        }
    }
}
