//! Whether an object works, by the rule for its kind or by a user's check.
//!
//! No message has a count in it. Otherwise every Pod that starts would change the message, and
//! cause a write on the hub. The counts are in [`Workload`].

mod conditions;
mod others;
#[cfg(test)]
mod tests;
mod workload_facts;
mod workloads;

use serde_json::Value;

pub use self::conditions::{condition_is_true, conditions, find_condition, items};
#[cfg(test)]
pub use self::workload_facts::Placement;
pub use self::workload_facts::{HostPort, Workload};
pub use self::workloads::runs_to_an_end;
use crate::api::{Kind, builtin};
use crate::payload::query::Query;

const GENERATION_UNSEEN: &str = "its controller has not seen the present generation";

/// The variants are ordered from best to worst.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Health {
    #[default]
    Healthy,
    Waiting(String),
    /// The object will not become healthy by waiting.
    Failed(String),
}

/// A user's rule for one kind.
pub struct HealthCheck {
    pub ready: Query,
    pub failed: Option<Query>,
}

type HealthRule = fn(&Value) -> Health;

/// `None` if an object of the kind is healthy as soon as it exists.
fn rule(api_version: &str, kind: &str) -> Option<HealthRule> {
    Some(match (Kind::group_of(api_version), kind) {
        ("apps", "Deployment") => workloads::deployment,
        ("apps", "StatefulSet") => workloads::stateful_set,
        ("apps", "DaemonSet") => workloads::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workloads::replica_set,
        ("batch", "Job") => workloads::job,
        ("", "Pod") => workloads::pod,
        ("", "PersistentVolumeClaim") => others::volume_claim,
        ("", "PersistentVolume") => others::volume,
        ("autoscaling", "HorizontalPodAutoscaler") => others::autoscaler,
        ("apiregistration.k8s.io", "APIService") => others::api_service,
        (
            "admissionregistration.k8s.io",
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration",
        ) => others::webhook_configuration,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => others::crd,
        ("", _) => return None,
        _ if builtin::find(api_version, kind).is_some() => return None,
        _ => others::by_conditions,
    })
}

/// Whether the health of this kind depends on more than its existence.
pub fn has_rule(api_version: &str, kind: &str) -> bool {
    rule(api_version, kind).is_some()
}

/// The object's health. A `check` replaces the rule for the kind, and blocks the thread while its
/// CEL queries run. Conditions that were written for another generation are ignored.
pub fn of(kind: &Kind, mut object: Value, check: Option<&HealthCheck>) -> Health {
    let is_ready_outdated =
        find_condition(&object, "Ready").is_some_and(|ready| is_outdated(&object, ready));
    if is_outdated(&object, &object["status"]) || is_ready_outdated {
        return Health::Waiting(GENERATION_UNSEEN.into());
    }
    let current: Value = conditions(&object)
        .iter()
        .filter(|condition| !is_outdated(&object, condition))
        .cloned()
        .collect();
    if let Some(conditions @ Value::Array(_)) = object.pointer_mut("/status/conditions") {
        *conditions = current;
    }
    match check {
        Some(check) => by_check(check, &object),
        None => rule(&kind.api_version, &kind.name).map_or(Health::Healthy, |rule| rule(&object)),
    }
}

/// Whether `part`, the status or one condition, was written for another generation of the object.
fn is_outdated(object: &Value, part: &Value) -> bool {
    let generation = object["metadata"]["generation"].as_i64();
    (part["observedGeneration"].as_i64().zip(generation))
        .is_some_and(|(observed, present)| observed != present)
}

/// A query that fails only means "not yet", since a new object has no status for it to read.
fn by_check(check: &HealthCheck, object: &Value) -> Health {
    let failed = check
        .failed
        .as_ref()
        .map_or(Ok(false), |query| query.holds(object));
    match (failed, check.ready.holds(object)) {
        (Ok(true), _) => Health::Failed("its `failed` check is true".into()),
        (_, Ok(true)) => Health::Healthy,
        (_, Err(problem)) => Health::Waiting(format!("its `ready` check: {problem}")),
        (Err(problem), _) => Health::Waiting(format!(
            "its `ready` check is false, and its `failed` check: {problem}"
        )),
        _ => Health::Waiting("its `ready` check is false".into()),
    }
}

/// Healthy if every requirement is met. Otherwise waiting, with the message of the first unmet one.
fn all<const N: usize>(requirements: [(bool, &str); N]) -> Health {
    requirements
        .into_iter()
        .find(|(met, _)| !met)
        .map_or(Health::Healthy, |(_, message)| {
            Health::Waiting(message.into())
        })
}
