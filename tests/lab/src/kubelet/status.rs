//! The status that a kubelet reports for a Pod.
//!
//! Each function returns the Pod's present status if nothing has changed, timestamps included, so
//! that the caller can compare the two and write only a difference.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Behaviour, items};
use crate::manifests::With;

/// The restarts of a container that keeps crashing. This many use up a Job's default
/// `backoffLimit`.
const CRASHES: u64 = 6;
/// The exit code after SIGTERM.
const TERMINATED: u8 = 143;

#[derive(Clone, Copy, PartialEq)]
enum ContainerState {
    ImagePullBackOff,
    CrashLoopBackOff,
    NotReady,
    Ready,
    Exited(u8),
}

pub fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed"
}

/// For a Pod that fits no node.
pub fn unschedulable(pod: &Value) -> Value {
    let scheduled = condition(pod, "PodScheduled", false).with(json!({
        "reason": "Unschedulable",
        "message": "no node matches the Pod's node affinity/selector",
    }));
    let change = json!({"conditions": [scheduled]});
    pod["status"].clone().with(change)
}

/// For a Pod on a node, whose images behave as `behaviour_of` says.
pub fn running(pod: &Value, behaviour_of: impl Fn(&str) -> Behaviour) -> Value {
    report(pod, |container| {
        let behaviour = behaviour_of(container["image"].as_str().unwrap());
        container_state(pod, container, behaviour)
    })
}

/// For a Pod that is being deleted.
pub fn stopped(pod: &Value) -> Value {
    report(pod, |_| ContainerState::Exited(TERMINATED))
}

fn container_state(pod: &Value, container: &Value, behaviour: Behaviour) -> ContainerState {
    let last = last_status(pod, container);
    if let Some(code) = last["state"]["terminated"]["exitCode"].as_u64() {
        return ContainerState::Exited(code.try_into().unwrap());
    }
    let has_image = last["imageID"] == container["image"];
    let restart_policy = &pod["spec"]["restartPolicy"];
    match behaviour {
        Behaviour::CannotBePulled if !has_image => ContainerState::ImagePullBackOff,
        Behaviour::Fails if restart_policy == "Never" => ContainerState::Exited(1),
        Behaviour::Fails => ContainerState::CrashLoopBackOff,
        Behaviour::Hangs => ContainerState::NotReady,
        Behaviour::Slow(delay) if age(pod) < delay => ContainerState::NotReady,
        _ if restart_policy == "Always" => ContainerState::Ready,
        _ => ContainerState::Exited(0),
    }
}

fn report(pod: &Value, state_of: impl Fn(&Value) -> ContainerState) -> Value {
    let containers = items(&pod["spec"]["containers"]);
    let states: Vec<_> = containers.iter().map(state_of).collect();
    let is_ready = states.iter().all(|state| *state == ContainerState::Ready);
    let statuses: Vec<_> = containers
        .iter()
        .zip(&states)
        .map(|(container, state)| container_status(pod, container, *state))
        .collect();
    pod["status"].clone().with(json!({
        "phase": phase(&states),
        "startTime": or_now(&pod["status"]["startTime"]),
        "containerStatuses": statuses,
        "conditions": [
            condition(pod, "PodScheduled", true),
            condition(pod, "Initialized", true),
            condition(pod, "ContainersReady", is_ready),
            condition(pod, "Ready", is_ready),
        ],
    }))
}

fn phase(states: &[ContainerState]) -> &'static str {
    let has_exited = |state: &ContainerState| matches!(state, ContainerState::Exited(_));
    if states.contains(&ContainerState::ImagePullBackOff) {
        "Pending"
    } else if !states.iter().all(has_exited) {
        "Running"
    } else if states.iter().all(|it| *it == ContainerState::Exited(0)) {
        "Succeeded"
    } else {
        "Failed"
    }
}

fn container_status(pod: &Value, container: &Value, state: ContainerState) -> Value {
    let last = last_status(pod, container);
    let image = &container["image"];
    let mut status = json!({
        "name": container["name"],
        "image": image,
        "imageID": image,
        "ready": state == ContainerState::Ready,
        "restartCount": last["restartCount"].as_u64().unwrap_or(0),
        "lastState": {},
    });
    status["state"] = match state {
        ContainerState::ImagePullBackOff => {
            status["imageID"] = "".into();
            let message = format!("Back-off pulling image {image}");
            json!({"waiting": {"reason": "ImagePullBackOff", "message": message}})
        }
        ContainerState::CrashLoopBackOff => {
            status["restartCount"] = CRASHES.into();
            let message = "back-off restarting failed container";
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
        }
        ContainerState::NotReady | ContainerState::Ready => {
            json!({"running": {"startedAt": or_now(&last["state"]["running"]["startedAt"])}})
        }
        ContainerState::Exited(code) => json!({"terminated": {
            "exitCode": code,
            "reason": if code == 0 { "Completed" } else { "Error" },
            "startedAt": or_now(&pod["status"]["startTime"]),
            "finishedAt": or_now(&last["state"]["terminated"]["finishedAt"]),
        }}),
    };
    status
}

/// What was last reported of a container, or null.
fn last_status<'a>(pod: &'a Value, container: &Value) -> &'a Value {
    items(&pod["status"]["containerStatuses"])
        .iter()
        .find(|status| status["name"] == container["name"])
        .unwrap_or(&Value::Null)
}

fn condition(pod: &Value, type_: &str, holds: bool) -> Value {
    let status = if holds { "True" } else { "False" };
    let unchanged = items(&pod["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_ && condition["status"] == status);
    unchanged
        .cloned()
        .unwrap_or_else(|| json!({"type": type_, "status": status, "lastTransitionTime": now()}))
}

fn age(pod: &Value) -> Duration {
    let Some(started) = pod["status"]["startTime"].as_str() else {
        return Duration::ZERO;
    };
    let age = Timestamp::now().duration_since(started.parse().unwrap());
    age.try_into().unwrap_or_default()
}

fn or_now(time: &Value) -> String {
    time.as_str().map_or_else(now, String::from)
}

/// In whole seconds, as the API server stores it.
fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
