//! Whether an object works, by kstatus' rules or by a user's check.
//!
//! No message has a count in it, or every Pod that starts would cause a write on the hub.

use serde_json::Value;

use crate::api::{Kind, builtin};
use crate::payload::query::Query;
use crate::telemetry::text;

/// From best to worst.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Health {
    #[default]
    Healthy,
    Waiting(String),
    /// Waiting is of no use.
    Failed(String),
}

/// A user's rule for one kind.
pub struct HealthCheck {
    pub ready: Query,
    pub failed: Option<Query>,
}

type Rule = fn(&Value) -> Health;

/// `None` if an object of the kind is healthy by being there.
fn rule(api_version: &str, kind: &str) -> Option<Rule> {
    Some(match (Kind::group_of(api_version), kind) {
        ("apps", "Deployment") => deployment,
        ("apps", "StatefulSet") => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") => replica_set,
        ("batch", "Job") => job,
        ("", "Pod") => pod,
        ("", "PersistentVolumeClaim") => {
            |claim| all([(claim["status"]["phase"] == "Bound", "it is not bound")])
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition,
        ("", _) => return None,
        _ if builtin::find(api_version, kind).is_some() => return None,
        _ => by_conditions,
    })
}

pub fn has_rule(api_version: &str, kind: &str) -> bool {
    rule(api_version, kind).is_some()
}

/// With a check, it blocks.
pub fn of(kind: &Kind, mut object: Value, check: Option<&HealthCheck>) -> Health {
    let generation = object["metadata"]["generation"].as_i64();
    let is_old = |part: &Value| {
        part["observedGeneration"]
            .as_i64()
            .zip(generation)
            .is_some_and(|(it, now)| it != now)
    };
    if is_old(&object["status"])
        || conditions(&object)
            .iter()
            .any(|it| it["type"] == "Ready" && is_old(it))
    {
        return Health::Waiting(UNSEEN.into());
    }
    if let Some(conditions) = object
        .pointer_mut("/status/conditions")
        .and_then(Value::as_array_mut)
    {
        conditions.retain(|condition| !is_old(condition));
    }
    match check {
        Some(check) => checked(check, &object),
        None => rule(&kind.api_version, &kind.name).map_or(Health::Healthy, |rule| rule(&object)),
    }
}

const UNSEEN: &str = "its controller has not seen the present generation";

/// An error only means "not yet": a new object has no status for the query to read.
fn checked(check: &HealthCheck, object: &Value) -> Health {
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
    let (progressing, wanted) = (condition(object, "Progressing"), replicas(object));
    if progressing["reason"] == "ProgressDeadlineExceeded" {
        return Health::Failed("its progress deadline has passed".into());
    }
    // Without a deadline, the controller writes no Progressing condition.
    let has_deadline = object["spec"]["progressDeadlineSeconds"]
        .as_i64()
        .is_some_and(|it| it < i32::MAX.into());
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
            NOT_READY,
        ),
        (
            !has_deadline || progressing["reason"] == "NewReplicaSetAvailable",
            "its new ReplicaSet is not available",
        ),
        (holds(object, "Available"), "it is not Available"),
    ])
}

const NOT_READY: &str = "not every Pod is ready";

fn stateful_set(object: &Value) -> Health {
    let (strategy, status, wanted) = (
        &object["spec"]["updateStrategy"],
        &object["status"],
        replicas(object),
    );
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
        (count(object, "readyReplicas") >= wanted, NOT_READY),
        (
            count(object, "replicas") == wanted,
            "it has more Pods than it should",
        ),
        (updated, "not every Pod is updated"),
    ])
}

fn daemon_set(object: &Value) -> Health {
    let (status, wanted) = (&object["status"], count(object, "desiredNumberScheduled"));
    all([
        (
            status["observedGeneration"].is_number()
                && status["desiredNumberScheduled"].is_number(),
            UNSEEN,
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
            NOT_READY,
        ),
    ])
}

fn replica_set(object: &Value) -> Health {
    let ready = ["fullyLabeledReplicas", "availableReplicas", "readyReplicas"]
        .map(|field| count(object, field));
    all([
        (
            !holds(object, "ReplicaFailure"),
            "it cannot create its Pods",
        ),
        (
            ready.iter().all(|count| *count >= replicas(object)),
            NOT_READY,
        ),
        (
            count(object, "replicas") <= replicas(object),
            "it has more Pods than it should",
        ),
    ])
}

fn job(object: &Value) -> Health {
    if holds(object, "Failed") {
        return Health::Failed(format!("it has failed{}", reason(object, "Failed")));
    }
    all([(
        holds(object, "Complete") || object["status"]["startTime"].is_string(),
        "it has not started",
    )])
}

fn pod(object: &Value) -> Health {
    let mut containers = object["status"]["containerStatuses"]
        .as_array()
        .into_iter()
        .flatten();
    match object["status"]["phase"].as_str() {
        Some("Succeeded") => Health::Healthy,
        Some("Failed") => Health::Failed("it has failed".into()),
        _ if containers.any(|it| it["state"]["waiting"]["reason"] == "CrashLoopBackOff") => {
            Health::Failed("a container keeps crashing".into())
        }
        _ => all([(holds(object, "Ready"), "it is not Ready")]),
    }
}

fn definition(object: &Value) -> Health {
    if condition(object, "NamesAccepted")["status"] == "False" {
        return Health::Failed(format!(
            "its names are not accepted{}",
            reason(object, "NamesAccepted")
        ));
    }
    all([(holds(object, "Established"), "it is not established")])
}

fn by_conditions(object: &Value) -> Health {
    if holds(object, "Stalled") {
        Health::Failed(format!("it is Stalled{}", reason(object, "Stalled")))
    } else if holds(object, "Reconciling") {
        Health::Waiting(format!(
            "it is Reconciling{}",
            reason(object, "Reconciling")
        ))
    } else if condition(object, "Ready").is_null() || holds(object, "Ready") {
        Health::Healthy
    } else {
        Health::Waiting(format!("it is not Ready{}", reason(object, "Ready")))
    }
}

/// Healthy if every requirement is met, and otherwise what the first that is not says.
fn all<const N: usize>(requirements: [(bool, &str); N]) -> Health {
    requirements
        .into_iter()
        .find(|(met, _)| !met)
        .map_or(Health::Healthy, |(_, lack)| Health::Waiting(lack.into()))
}

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or_default()
}

fn conditions(object: &Value) -> &[Value] {
    object["status"]["conditions"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

fn condition<'v>(object: &'v Value, type_: &str) -> &'v Value {
    conditions(object)
        .iter()
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

fn holds(object: &Value, type_: &str) -> bool {
    condition(object, type_)["status"] == "True"
}

/// A condition's message may quote the object, so only its reason is repeated.
fn reason(object: &Value, type_: &str) -> String {
    let reason = condition(object, type_)["reason"].as_str();
    reason
        .map(|reason| format!(" ({})", text::truncated(reason.into(), 64)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn judge(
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
            let mut status = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "conditions": conditions});
            counts.split(' ').for_each(|count| status[count] = 2.into());
            assert_eq!(
                judge("apps/v1", kind, &spec, &status, None),
                "healthy",
                "{kind}"
            );
            for field in counts.split(' ').chain(["observedGeneration"]) {
                let mut behind = status.clone();
                behind[field] = 1.into();
                assert_eq!(
                    judge("apps/v1", kind, &spec, &behind, None),
                    "waiting",
                    "{kind} {field}"
                );
            }
            assert_eq!(
                judge("apps/v1", kind, &spec, &json!({}), None),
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
                judge(api_version, kind, &Value::Null, &status, None),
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
        let judged = statuses
            .map(|status| judge("apps/v1", "Deployment", &Value::Null, &status, Some(&check)));
        assert_eq!(judged, ["waiting", "healthy", "waiting", "failed"]);
    }
}
