//! The rules, on statuses as the controllers write them.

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
        json!({"kind": name, "metadata": {"generation": 2}, "spec": spec, "status": status}),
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
        ("apps/v1", "Deployment", stuck, "waiting"),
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

/// Each case is an `apiVersion`, a kind, a spec, a status and the expected health.
fn check_all<const N: usize>(cases: [(&str, &str, Value, Value, &str); N]) {
    for (api_version, kind, spec, status, expected) in cases {
        let health = health_of(api_version, kind, &spec, &status, None);
        assert_eq!(health, expected, "{kind} {spec} {status}");
    }
}

#[test]
fn a_workload_that_is_idle_on_purpose_is_healthy_only_with_its_pods_ready() {
    let on_delete = || json!({"updateStrategy": {"type": "OnDelete"}});
    let paused = || json!({"paused": true});
    let replicas = |ready: u8| json!({"observedGeneration": 2, "replicas": 1, "readyReplicas": ready, "availableReplicas": ready});
    let daemons = |ready: u8| {
        json!({
            "observedGeneration": 2, "desiredNumberScheduled": 1, "currentNumberScheduled": 1,
            "numberReady": ready, "numberAvailable": ready,
        })
    };
    check_all([
        (
            "apps/v1",
            "StatefulSet",
            on_delete(),
            replicas(1),
            "healthy",
        ),
        (
            "apps/v1",
            "StatefulSet",
            on_delete(),
            replicas(0),
            "waiting",
        ),
        ("apps/v1", "DaemonSet", on_delete(), daemons(1), "healthy"),
        ("apps/v1", "DaemonSet", on_delete(), daemons(0), "waiting"),
        ("apps/v1", "Deployment", paused(), replicas(1), "healthy"),
        ("apps/v1", "Deployment", paused(), replicas(0), "waiting"),
        (
            "apps/v1",
            "Deployment",
            paused(),
            json!({"observedGeneration": 2}),
            "healthy",
        ),
        ("apps/v1", "Deployment", paused(), json!({}), "waiting"),
    ]);
}

#[test]
fn what_runs_to_an_end_is_healthy_when_it_has() {
    let once = || json!({"restartPolicy": "Never"});
    check_all([
        (
            "batch/v1",
            "Job",
            json!({}),
            json!({"startTime": "now", "active": 1}),
            "waiting",
        ),
        (
            "batch/v1",
            "Job",
            json!({}),
            with("FailureTarget", "True"),
            "failed",
        ),
        (
            "batch/v1",
            "Job",
            json!({"suspend": true}),
            json!({}),
            "healthy",
        ),
        ("v1", "Pod", once(), with("Ready", "True"), "waiting"),
        (
            "v1",
            "Pod",
            once(),
            json!({"phase": "Succeeded"}),
            "healthy",
        ),
        ("v1", "Pod", json!({}), with("Ready", "True"), "healthy"),
    ]);
}

#[test]
fn the_other_built_in_kinds_tell_when_they_are_broken() {
    let none = || Value::Null;
    let converted = |ca: &str| json!({"conversion": {"webhook": {"clientConfig": {"service": {}, "caBundle": ca}}}});
    let crd = |spec, expected| {
        let established = with("Established", "True");
        (
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            spec,
            established,
            expected,
        )
    };
    let api = |status, expected| {
        (
            "apiregistration.k8s.io/v1",
            "APIService",
            none(),
            status,
            expected,
        )
    };
    let lost_target = json!({"conditions": [{"type": "AbleToScale", "reason": "FailedGetScale"}]});
    check_all([
        api(json!({}), "waiting"),
        api(with("Available", "False"), "waiting"),
        api(with("Available", "True"), "healthy"),
        crd(converted("Cg=="), "waiting"),
        crd(converted("Q0E="), "healthy"),
        (
            "v1",
            "ReplicationController",
            none(),
            with("ReplicaFailure", "True"),
            "waiting",
        ),
        (
            "v1",
            "PersistentVolumeClaim",
            none(),
            json!({"phase": "Lost"}),
            "failed",
        ),
        (
            "v1",
            "PersistentVolume",
            none(),
            json!({"phase": "Failed"}),
            "failed",
        ),
        (
            "v1",
            "PersistentVolume",
            none(),
            json!({"phase": "Released"}),
            "healthy",
        ),
        (
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            none(),
            lost_target,
            "waiting",
        ),
        (
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            none(),
            with("ScalingActive", "False"),
            "healthy",
        ),
    ]);
}
