//! What is known of a workload besides its health. The planner judges these over time.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use super::items;
use super::workloads::{self, count};
use crate::api::Kind;
use crate::api::outfitter::addon_set::ALLOW_EMPTY_ANNOTATION;
use crate::payload::digest;

/// The fields of a Pod's spec that decide on which nodes a DaemonSet wants one. `hostNetwork` brings
/// a toleration with it.
const PLACEMENT_FIELDS: [&str; 5] = [
    "nodeSelector",
    "affinity",
    "tolerations",
    "nodeName",
    "hostNetwork",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Workload {
    pub wanted: u64,
    /// Of a Job, the Pods that have succeeded.
    pub ready: u64,
    /// The ready Pods that are sure to have the present template. This rises as a rollout goes on.
    pub finished: u64,
    pub held_back: Option<HeldBack>,
    /// A Deployment's `progressDeadlineSeconds`, while its controller says that they have passed.
    pub missed_deadline: Option<Duration>,
    /// Only of a DaemonSet.
    pub placement: Option<Placement>,
    pub host_ports: Vec<HostPort>,
}

/// What only one Pod of a node can have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub number: u64,
    pub protocol: String,
}

/// Pods that keep an earlier template on purpose.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HeldBack {
    outdated: u64,
    wanted: u64,
    why: &'static str,
}

/// Where a DaemonSet wants its Pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    /// Of the fields that choose its nodes. Bindings store it.
    pub digest: String,
    /// It has the annotation that allows it to want no Pod.
    pub may_be_empty: bool,
}

impl fmt::Display for HeldBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            outdated,
            wanted,
            why,
        } = self;
        write!(f, "{outdated} of {wanted} Pods not updated, since {why}")
    }
}

impl Workload {
    /// `None` if the kind runs no Pods, or if the status is not about the present spec.
    pub fn of(kind: &Kind, object: &Value) -> Option<Self> {
        let is_current =
            workloads::is_observed(object) && !super::is_outdated(object, &object["status"]);
        match (Kind::group_of(&kind.api_version), kind.name.as_str()) {
            ("batch", "Job") => {
                let wanted = object["spec"]["completions"].as_u64().unwrap_or(1);
                Some(Self::without_updates(wanted, count(object, "succeeded")))
            }
            _ if !is_current => None,
            ("apps", "Deployment" | "StatefulSet") => Some(Self::of_replicas(object)),
            ("apps", "DaemonSet") => Some(Self::of_daemons(object)),
            ("apps", "ReplicaSet") | ("", "ReplicationController") => Some(Self::without_updates(
                workloads::replicas(object),
                workloads::ready_replicas(object),
            )),
            _ => None,
        }
    }

    fn without_updates(wanted: u64, ready: u64) -> Self {
        Self {
            wanted,
            ready,
            finished: ready,
            ..Self::default()
        }
    }

    fn of_replicas(object: &Value) -> Self {
        let wanted = workloads::replicas(object);
        let updated = count(object, "updatedReplicas");
        let outdated = count(object, "replicas").saturating_sub(updated);
        let ready = workloads::ready_replicas(object);
        let has_missed_deadline =
            workloads::is_past_progress_deadline(object) && !workloads::is_paused(object);
        let deadline = object["spec"]["progressDeadlineSeconds"].as_u64();
        Self {
            wanted,
            ready,
            finished: ready.saturating_sub(outdated),
            held_back: HeldBack::of(object, wanted, updated),
            missed_deadline: deadline
                .filter(|_| has_missed_deadline)
                .map(Duration::from_secs),
            placement: None,
            host_ports: HostPort::all_of(&object["spec"]["template"]["spec"]),
        }
    }

    fn of_daemons(object: &Value) -> Self {
        let wanted = count(object, "desiredNumberScheduled");
        let updated = count(object, "updatedNumberScheduled");
        let outdated = count(object, "currentNumberScheduled").saturating_sub(updated);
        let ready = workloads::ready_daemons(object);
        let pod = &object["spec"]["template"]["spec"];
        let allows_empty = object["metadata"]["annotations"][ALLOW_EMPTY_ANNOTATION].as_str();
        Self {
            wanted,
            ready,
            finished: ready.saturating_sub(outdated),
            held_back: HeldBack::of(object, wanted, updated),
            missed_deadline: None,
            host_ports: HostPort::all_of(pod),
            placement: Some(Placement {
                digest: digest::of::<8>([
                    json!(PLACEMENT_FIELDS.map(|field| &pod[field])).to_string()
                ]),
                may_be_empty: allows_empty.is_some_and(|value| value.eq_ignore_ascii_case("true")),
            }),
        }
    }
}

impl HostPort {
    fn all_of(pod: &Value) -> Vec<Self> {
        let field = if pod["hostNetwork"] == true {
            "containerPort"
        } else {
            "hostPort"
        };
        let ports = items(&pod["containers"])
            .iter()
            .flat_map(|container| items(&container["ports"]));
        ports
            .filter_map(|port| {
                Some(Self {
                    number: port[field].as_u64().filter(|number| *number != 0)?,
                    protocol: port["protocol"].as_str().unwrap_or("TCP").into(),
                })
            })
            .collect()
    }
}

impl HeldBack {
    fn of(object: &Value, wanted: u64, updated: u64) -> Option<Self> {
        let why = if workloads::is_paused(object) {
            "it is paused"
        } else if workloads::updates_on_delete(object) {
            "its update strategy is OnDelete"
        } else {
            return None;
        };
        (updated < wanted).then(|| Self {
            outdated: wanted - updated,
            wanted,
            why,
        })
    }
}
