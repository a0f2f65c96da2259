//! Whether an object works, by kstatus' rules or by a user's check.
//!
//! No message has a count in it. Otherwise every Pod that starts would change the message, and
//! cause a write on the hub.

use serde_json::Value;

use crate::api::{Kind, builtin};
use crate::payload::query::Query;
use crate::telemetry::text;

const GENERATION_UNSEEN: &str = "its controller has not seen the present generation";
const PODS_NOT_READY: &str = "not every Pod is ready";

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
        ("apps", "Deployment") => deployment,
        ("apps", "StatefulSet") => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") => replica_set,
        ("batch", "Job") => job,
        ("", "Pod") => pod,
        ("", "PersistentVolumeClaim") => volume_claim,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => crd,
        ("", _) => return None,
        _ if builtin::find(api_version, kind).is_some() => return None,
        _ => by_conditions,
    })
}

/// Whether the health of this kind depends on more than its existence.
pub fn has_rule(api_version: &str, kind: &str) -> bool {
    rule(api_version, kind).is_some()
}

/// The object's health. A `check` replaces the rule for the kind, and blocks the thread while its
/// CEL queries run. Conditions that were written for another generation are ignored.
pub fn of(kind: &Kind, mut object: Value, check: Option<&HealthCheck>) -> Health {
    let generation = object["metadata"]["generation"].as_i64();
    let is_outdated = |part: &Value| match (part["observedGeneration"].as_i64(), generation) {
        (Some(observed), Some(present)) => observed != present,
        _ => false,
    };
    let is_ready_outdated = conditions(&object)
        .iter()
        .any(|condition| condition["type"] == "Ready" && is_outdated(condition));
    if is_outdated(&object["status"]) || is_ready_outdated {
        return Health::Waiting(GENERATION_UNSEEN.into());
    }
    if let Some(conditions) = object
        .pointer_mut("/status/conditions")
        .and_then(Value::as_array_mut)
    {
        conditions.retain(|condition| !is_outdated(condition));
    }
    match check {
        Some(check) => by_check(check, &object),
        None => rule(&kind.api_version, &kind.name).map_or(Health::Healthy, |rule| rule(&object)),
    }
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

fn deployment(object: &Value) -> Health {
    let wanted = replicas(object);
    let progress = condition_reason(object, "Progressing");
    if progress == Some("ProgressDeadlineExceeded") {
        return Health::Failed("its progress deadline has passed".into());
    }
    // Without a deadline, the controller writes no Progressing condition.
    let has_deadline = object["spec"]["progressDeadlineSeconds"]
        .as_i64()
        .is_some_and(|seconds| seconds < i32::MAX.into());
    all([
        (
            count(object, "updatedReplicas") >= wanted,
            "not every replica is updated",
        ),
        (
            count(object, "replicas") == wanted,
            "old replicas are still there",
        ),
        (
            count(object, "readyReplicas").min(count(object, "availableReplicas")) >= wanted,
            PODS_NOT_READY,
        ),
        (
            !has_deadline || progress == Some("NewReplicaSetAvailable"),
            "its new ReplicaSet is not available",
        ),
        (
            condition_is_true(object, "Available"),
            "it is not Available",
        ),
    ])
}

fn stateful_set(object: &Value) -> Health {
    let strategy = &object["spec"]["updateStrategy"];
    let status = &object["status"];
    let wanted = replicas(object);
    if strategy["type"] == "OnDelete" {
        return Health::Healthy;
    }
    let updated = match strategy["rollingUpdate"]["partition"].as_i64() {
        Some(partition) => count(object, "updatedReplicas") >= wanted.saturating_sub(partition),
        None => {
            count(object, "currentReplicas") >= wanted
                && status["currentRevision"] == status["updateRevision"]
        }
    };
    all([
        (count(object, "readyReplicas") >= wanted, PODS_NOT_READY),
        (
            count(object, "replicas") == wanted,
            "it has more Pods than it should",
        ),
        (updated, "not every Pod is updated"),
    ])
}

fn daemon_set(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = count(object, "desiredNumberScheduled");
    all([
        (
            status["observedGeneration"].is_number()
                && status["desiredNumberScheduled"].is_number(),
            GENERATION_UNSEEN,
        ),
        (
            count(object, "currentNumberScheduled") >= wanted,
            "not every node has a Pod",
        ),
        (
            count(object, "updatedNumberScheduled") >= wanted,
            "not every Pod is updated",
        ),
        (
            count(object, "numberAvailable").min(count(object, "numberReady")) >= wanted,
            PODS_NOT_READY,
        ),
    ])
}

fn replica_set(object: &Value) -> Health {
    let ready = ["fullyLabeledReplicas", "availableReplicas", "readyReplicas"]
        .map(|field| count(object, field));
    all([
        (
            !condition_is_true(object, "ReplicaFailure"),
            "it cannot create its Pods",
        ),
        (
            ready.iter().all(|count| *count >= replicas(object)),
            PODS_NOT_READY,
        ),
        (
            count(object, "replicas") <= replicas(object),
            "it has more Pods than it should",
        ),
    ])
}

fn job(object: &Value) -> Health {
    if condition_is_true(object, "Failed") {
        return Health::Failed(format!("it has failed{}", reason_suffix(object, "Failed")));
    }
    all([(
        condition_is_true(object, "Complete") || object["status"]["startTime"].is_string(),
        "it has not started",
    )])
}

fn pod(object: &Value) -> Health {
    let mut containers = object["status"]["containerStatuses"]
        .as_array()
        .into_iter()
        .flatten();
    let is_crashing =
        containers.any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    match object["status"]["phase"].as_str() {
        Some("Succeeded") => Health::Healthy,
        Some("Failed") => Health::Failed("it has failed".into()),
        _ if is_crashing => Health::Failed("a container keeps crashing".into()),
        _ => all([(condition_is_true(object, "Ready"), "it is not Ready")]),
    }
}

fn volume_claim(object: &Value) -> Health {
    all([(object["status"]["phase"] == "Bound", "it is not bound")])
}

fn crd(object: &Value) -> Health {
    let accepted = find_condition(object, "NamesAccepted");
    if accepted.is_some_and(|condition| condition["status"] == "False") {
        return Health::Failed(format!(
            "its names are not accepted{}",
            reason_suffix(object, "NamesAccepted")
        ));
    }
    all([(
        condition_is_true(object, "Established"),
        "it is not established",
    )])
}

fn by_conditions(object: &Value) -> Health {
    if condition_is_true(object, "Stalled") {
        Health::Failed(format!("it is Stalled{}", reason_suffix(object, "Stalled")))
    } else if condition_is_true(object, "Reconciling") {
        Health::Waiting(format!(
            "it is Reconciling{}",
            reason_suffix(object, "Reconciling")
        ))
    } else if find_condition(object, "Ready").is_none() || condition_is_true(object, "Ready") {
        Health::Healthy
    } else {
        Health::Waiting(format!("it is not Ready{}", reason_suffix(object, "Ready")))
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

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or_default()
}

/// The items of `status.conditions`, for an object of any kind. Empty if it has no such list.
pub fn conditions(object: &Value) -> &[Value] {
    object["status"]["conditions"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

/// The first condition of this type.
pub fn find_condition<'v>(object: &'v Value, type_: &str) -> Option<&'v Value> {
    conditions(object)
        .iter()
        .find(|condition| condition["type"] == type_)
}

/// Whether the object has the condition, with the status `True`.
pub fn condition_is_true(object: &Value, type_: &str) -> bool {
    find_condition(object, type_).is_some_and(|condition| condition["status"] == "True")
}

fn condition_reason<'v>(object: &'v Value, type_: &str) -> Option<&'v str> {
    find_condition(object, type_)?["reason"].as_str()
}

/// The condition's reason in brackets, or nothing if it has none. The condition's message is never
/// repeated, because it may quote the object's values.
fn reason_suffix(object: &Value, type_: &str) -> String {
    match condition_reason(object, type_) {
        Some(reason) => format!(" ({})", text::truncated(reason.into(), 64)),
        None => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn health_of(
        api_version: &str,
        name: &str,
        spec: &Value,
        status: &Value,
        check: Option<&HealthCheck>,
    ) -> &'static str {
        let kind = Kind {
            api_version: api_version.into(),
            name: name.into(),
            ..Kind::default()
        };
        match of(
            &kind,
            json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
            check,
        ) {
            Health::Healthy => "healthy",
            Health::Waiting(_) => "waiting",
            Health::Failed(_) => "failed",
        }
    }

    fn with(type_: &str, status: &str) -> Value {
        json!({"conditions": [{"type": type_, "status": status}]})
    }

    #[test]
    fn a_workload_needs_every_count_and_the_present_generation() {
        let conditions = json!([
            {"type": "Available", "status": "True"},
            {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
        ]);
        let spec = json!({"replicas": 2, "progressDeadlineSeconds": 600});
        for (kind, counts) in [
            (
                "Deployment",
                "replicas updatedReplicas readyReplicas availableReplicas",
            ),
            ("StatefulSet", "replicas readyReplicas currentReplicas"),
            (
                "ReplicaSet",
                "fullyLabeledReplicas availableReplicas readyReplicas",
            ),
            (
                "DaemonSet",
                "currentNumberScheduled updatedNumberScheduled numberAvailable numberReady",
            ),
        ] {
            let mut status = json!({
                "observedGeneration": 2,
                "desiredNumberScheduled": 2,
                "conditions": conditions,
            });
            counts.split(' ').for_each(|count| status[count] = 2.into());
            assert_eq!(
                health_of("apps/v1", kind, &spec, &status, None),
                "healthy",
                "{kind}"
            );
            for field in counts.split(' ').chain(["observedGeneration"]) {
                let mut behind = status.clone();
                behind[field] = 1.into();
                assert_eq!(
                    health_of("apps/v1", kind, &spec, &behind, None),
                    "waiting",
                    "{kind} {field}"
                );
            }
            assert_eq!(
                health_of("apps/v1", kind, &spec, &json!({}), None),
                "waiting",
                "{kind}"
            );
        }
    }

    #[test]
    fn other_kinds_go_by_their_conditions() {
        let stuck =
            json!({"conditions": [{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]});
        let outdated =
            json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]});
        for (api_version, kind, status, expected) in [
            ("apps/v1", "Deployment", stuck, "failed"),
            ("batch/v1", "Job", json!({}), "waiting"),
            ("batch/v1", "Job", with("Complete", "True"), "healthy"),
            ("batch/v1", "Job", with("Failed", "True"), "failed"),
            ("v1", "Pod", json!({"phase": "Failed"}), "failed"),
            (
                "v1",
                "PersistentVolumeClaim",
                json!({"phase": "Pending"}),
                "waiting",
            ),
            (
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                with("Established", "True"),
                "healthy",
            ),
            (
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                with("NamesAccepted", "False"),
                "failed",
            ),
            ("a.io/v1", "Thing", Value::Null, "healthy"),
            ("a.io/v1", "Thing", json!("text"), "healthy"),
            ("a.io/v1", "Thing", with("Ready", "Unknown"), "waiting"),
            ("a.io/v1", "Thing", with("Stalled", "True"), "failed"),
            ("a.io/v1", "Thing", outdated, "waiting"),
        ] {
            assert_eq!(
                health_of(api_version, kind, &Value::Null, &status, None),
                expected,
                "{kind} {status}"
            );
        }
    }

    #[test]
    fn a_check_replaces_the_rule_but_not_the_generation() {
        let query = |text| Query::compile(text).unwrap();
        let check = HealthCheck {
            ready: query("object.status.up"),
            failed: Some(query("object.status.broken")),
        };
        let statuses = [
            json!({}),
            json!({"up": true}),
            json!({"up": true, "observedGeneration": 1}),
            json!({"up": true, "broken": true}),
        ];
        let results = statuses
            .map(|status| health_of("apps/v1", "Deployment", &Value::Null, &status, Some(&check)));
        assert_eq!(results, ["waiting", "healthy", "waiting", "failed"]);
    }
}
