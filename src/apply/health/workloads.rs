//! The rules for the kinds that run Pods.

use serde_json::Value;

use super::conditions::{condition_is_true, condition_reason, items, with_reason};
use super::{GENERATION_UNSEEN, Health, all};

const PODS_NOT_READY: &str = "not every Pod is ready";
const PODS_NOT_UPDATED: &str = "not every Pod is updated";
const TOO_MANY_PODS: &str = "it has more Pods than it should";

pub fn deployment(object: &Value) -> Health {
    let wanted = replicas(object);
    let has_enough_ready = ready_replicas(object) >= wanted;
    if is_paused(object) {
        // One that is created paused gets no Pod at all.
        let is_idle = count(object, "replicas") == 0;
        return all([
            (is_observed(object), GENERATION_UNSEEN),
            (is_idle || has_enough_ready, PODS_NOT_READY),
        ]);
    }
    // This is no failure by itself, since the controller leaves the condition in place until it
    // sees progress, also across revisions. See `Workload::missed_deadline`.
    if is_past_progress_deadline(object) {
        return Health::Waiting("its progress deadline has passed".into());
    }
    let is_updated = count(object, "updatedReplicas") >= wanted;
    if !is_updated && let Some(failure) = replica_failure(object) {
        return failure;
    }
    // Without a deadline, the controller writes no Progressing condition.
    let has_deadline = object["spec"]["progressDeadlineSeconds"]
        .as_i64()
        .is_some_and(|seconds| seconds < i32::MAX.into());
    let is_rolled_out = condition_reason(object, "Progressing") == Some("NewReplicaSetAvailable");
    all([
        (is_updated, "not every replica is updated"),
        (
            count(object, "replicas") == wanted,
            "old replicas are still there",
        ),
        (has_enough_ready, PODS_NOT_READY),
        (
            !has_deadline || is_rolled_out,
            "its new ReplicaSet is not available",
        ),
        (
            condition_is_true(object, "Available"),
            "it is not Available",
        ),
    ])
}

pub fn stateful_set(object: &Value) -> Health {
    let status = &object["status"];
    let wanted = replicas(object);
    let partition = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_u64();
    let is_updated = match partition {
        _ if updates_on_delete(object) => true,
        Some(partition) => count(object, "updatedReplicas") >= wanted.saturating_sub(partition),
        None => {
            count(object, "currentReplicas") >= wanted
                && status["currentRevision"] == status["updateRevision"]
        }
    };
    all([
        (ready_replicas(object) >= wanted, PODS_NOT_READY),
        (count(object, "replicas") == wanted, TOO_MANY_PODS),
        (is_updated, PODS_NOT_UPDATED),
    ])
}

pub fn daemon_set(object: &Value) -> Health {
    let wanted = count(object, "desiredNumberScheduled");
    let is_updated = count(object, "updatedNumberScheduled") >= wanted;
    all([
        (is_observed(object), GENERATION_UNSEEN),
        (
            count(object, "currentNumberScheduled") >= wanted,
            "not every node has a Pod",
        ),
        (is_updated || updates_on_delete(object), PODS_NOT_UPDATED),
        (ready_daemons(object) >= wanted, PODS_NOT_READY),
    ])
}

/// Also for a ReplicationController, whose status is the same.
pub fn replica_set(object: &Value) -> Health {
    let wanted = replicas(object);
    let ready = ready_replicas(object).min(count(object, "fullyLabeledReplicas"));
    replica_failure(object).unwrap_or_else(|| {
        all([
            (ready >= wanted, PODS_NOT_READY),
            (count(object, "replicas") <= wanted, TOO_MANY_PODS),
        ])
    })
}

pub fn job(object: &Value) -> Health {
    // `FailureTarget` comes first, while the Job's Pods are still being stopped.
    for failure in ["Failed", "FailureTarget"] {
        if condition_is_true(object, failure) {
            return Health::Failed(with_reason("it has failed", object, failure));
        }
    }
    all([(
        condition_is_true(object, "Complete") || object["spec"]["suspend"] == true,
        "it has not completed",
    )])
}

pub fn pod(object: &Value) -> Health {
    let is_crashing = items(&object["status"]["containerStatuses"])
        .iter()
        .any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    match object["status"]["phase"].as_str() {
        Some("Succeeded") => Health::Healthy,
        Some("Failed") => Health::Failed("it has failed".into()),
        _ if is_crashing => Health::Failed("a container keeps crashing".into()),
        _ if runs_to_an_end(object) => Health::Waiting("it has not completed".into()),
        _ => all([(condition_is_true(object, "Ready"), "it is not Ready")]),
    }
}

/// Whether a Job or Pod is meant to run now, and to finish.
pub fn runs_to_an_end(object: &Value) -> bool {
    let spec = &object["spec"];
    if object["kind"] == "Job" {
        return spec["suspend"] != true;
    }
    matches!(spec["restartPolicy"].as_str(), Some("Never" | "OnFailure"))
}

/// The server has refused its Pods, as a quota or an admission policy does.
fn replica_failure(object: &Value) -> Option<Health> {
    let type_ = "ReplicaFailure";
    condition_is_true(object, type_)
        .then(|| Health::Waiting(with_reason("it cannot create its Pods", object, type_)))
}

pub fn is_paused(object: &Value) -> bool {
    object["spec"]["paused"] == true
}

pub fn is_past_progress_deadline(object: &Value) -> bool {
    condition_reason(object, "Progressing") == Some("ProgressDeadlineExceeded")
}

pub fn updates_on_delete(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// A new object has a status of zeros until its controller has seen it.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"].is_number()
}

pub fn replicas(object: &Value) -> u64 {
    object["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// The replicas that have been ready for `minReadySeconds`.
pub fn ready_replicas(object: &Value) -> u64 {
    let ready = count(object, "readyReplicas");
    // Before Kubernetes 1.22, a StatefulSet had neither that setting nor this count.
    if object["kind"] == "StatefulSet" && object["spec"]["minReadySeconds"].is_null() {
        return ready;
    }
    ready.min(count(object, "availableReplicas"))
}

pub fn ready_daemons(object: &Value) -> u64 {
    count(object, "numberAvailable").min(count(object, "numberReady"))
}

/// A count of 0 is left out of the status.
pub fn count(object: &Value, field: &str) -> u64 {
    object["status"][field].as_u64().unwrap_or_default()
}
