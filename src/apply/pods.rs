//! A workload's Pods, read once. They are never watched, since a cluster has too many.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use serde::Deserialize;
use serde_json::Value;

use crate::api::selector::LabelSelector;
use crate::api::{Key, Kind, builtin};
use crate::client::watch::Detail;
use crate::client::{Client, Request, RequestError};
use crate::telemetry::text;

/// No further page is read once there are this many Pods.
const ENOUGH_PODS: usize = 1000;
const MAX_REASON_BYTES: usize = 64;

pub struct PodSummary {
    pub name: String,
    pub uid: String,
    /// The workload is its controller.
    pub is_controlled: bool,
    /// For a StatefulSet's Pod, the name of the template that it was made from.
    pub template: Option<String>,
    pub terminating: bool,
    /// `None` if it is ready or has succeeded.
    pub trouble: Option<PodTrouble>,
}

/// Why a Pod does not work. These sort with the most telling first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum PodTrouble {
    /// A reason code of the kubelet or the scheduler. Their messages may quote values.
    #[error("{0}")]
    Reason(String),
    #[error("it runs, and is not ready")]
    NotReady,
    #[error("it has not started")]
    NotStarted,
}

pub struct WorkloadPods {
    pub pods: Vec<PodSummary>,
    /// Only of a StatefulSet whose status is about its present spec.
    pub templates: Option<StatefulTemplates>,
}

/// The names of a StatefulSet's Pod templates, and how it moves from one to the other.
pub struct StatefulTemplates {
    /// The last one on which all its Pods were ready.
    pub current: String,
    pub wanted: String,
    pub updates_on_delete: bool,
    /// Pods with a lower ordinal stay on `current`.
    pub partition: u64,
}

/// Reads the workload, and then the Pods that it selects. A Pod stands for itself.
pub async fn read(client: &Client, kind: &Kind, key: &Key) -> Result<WorkloadPods, RequestError> {
    let reply = client.send(Request::get(kind, key)).await?;
    let workload: Value = reply.decode()?;
    let uid = workload["metadata"]["uid"].as_str().unwrap_or_default();
    let mut pods = Vec::new();
    if *kind == *builtin::POD {
        pods.push(PodSummary::new(reply.decode()?, uid));
    } else if let Some(selector) = selector(&workload) {
        let listed = client.list_some(
            &builtin::POD,
            &key.namespace,
            &selector,
            Detail::Whole,
            ENOUGH_PODS,
        );
        for pod in listed.await?.objects {
            pods.push(PodSummary::new(pod.decode()?, uid));
        }
    }
    Ok(WorkloadPods {
        pods,
        templates: StatefulTemplates::of(&workload),
    })
}

/// `None` if it would select every Pod.
fn selector(workload: &Value) -> Option<String> {
    let written = &workload["spec"]["selector"];
    let selector = if workload["kind"] == "ReplicationController" {
        LabelSelector {
            match_labels: Deserialize::deserialize(written).ok()?,
            match_expressions: Vec::new(),
        }
    } else {
        LabelSelector::deserialize(written).ok()?
    };
    selector.query().ok().filter(|query| !query.is_empty())
}

impl StatefulTemplates {
    fn of(workload: &Value) -> Option<Self> {
        let status = &workload["status"];
        let strategy = &workload["spec"]["updateStrategy"];
        if status["observedGeneration"] != workload["metadata"]["generation"] {
            return None;
        }
        Some(Self {
            current: status["currentRevision"].as_str()?.into(),
            wanted: status["updateRevision"].as_str()?.into(),
            updates_on_delete: strategy["type"] == "OnDelete",
            partition: strategy["rollingUpdate"]["partition"].as_u64().unwrap_or(0),
        })
    }
}

impl PodSummary {
    fn new(pod: Pod, workload_uid: &str) -> Self {
        let mut owners = pod.metadata.owner_references.iter().flatten();
        let mut labels = pod.metadata.labels.unwrap_or_default();
        Self {
            is_controlled: owners.any(|owner| owner.uid == workload_uid),
            template: labels.remove("controller-revision-hash"),
            name: pod.metadata.name.unwrap_or_default(),
            uid: pod.metadata.uid.unwrap_or_default(),
            terminating: pod.metadata.deletion_timestamp.is_some(),
            trouble: PodTrouble::of(&pod.status.unwrap_or_default()),
        }
    }
}

impl PodTrouble {
    fn of(status: &PodStatus) -> Option<Self> {
        let condition = |type_: &str| {
            status
                .conditions
                .iter()
                .flatten()
                .find(|one| one.type_ == type_)
        };
        let phase = status.phase.as_deref();
        if phase == Some("Succeeded")
            || condition("Ready").is_some_and(|ready| ready.status == "True")
        {
            return None;
        }
        let mut containers = (status.init_container_statuses.iter().flatten())
            .chain(status.container_statuses.iter().flatten());
        let reason = (status.reason.as_deref())
            .or_else(|| containers.find_map(container_reason))
            .or_else(|| condition("PodScheduled")?.reason.as_deref());
        Some(match reason {
            Some(reason) => Self::Reason(text::truncated(reason.into(), MAX_REASON_BYTES)),
            None if phase == Some("Running") => Self::NotReady,
            None => Self::NotStarted,
        })
    }
}

/// The kubelet goes round several states while it tries again. Each round gets one name here, so
/// that a lasting failure keeps its message.
fn container_reason(container: &ContainerStatus) -> Option<&str> {
    let state = container.state.as_ref().filter(|_| !container.ready)?;
    if let Some(waiting) = &state.waiting {
        return match waiting.reason.as_deref()? {
            "ErrImagePull" => Some("ImagePullBackOff"),
            "PodInitializing" => None,
            reason => Some(reason),
        };
    }
    match &state.terminated {
        Some(end) if end.exit_code == 0 => None,
        _ if container.restart_count > 0 => Some("CrashLoopBackOff"),
        Some(end) => end.reason.as_deref(),
        None => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn container(state: &Value, restarts: u8) -> Value {
        json!([{
            "name": "a", "image": "", "imageID": "", "ready": false,
            "restartCount": restarts, "state": state,
        }])
    }

    #[test]
    fn a_pod_is_described_by_its_most_telling_reason_and_never_by_a_message() {
        let waiting = |reason| {
            container(
                &json!({"waiting": {"reason": reason, "message": "HUSH"}}),
                0,
            )
        };
        let exited = |restarts| {
            container(
                &json!({"terminated": {"exitCode": 1, "reason": "Error"}}),
                restarts,
            )
        };
        let unschedulable =
            json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        for (status, expected) in [
            (json!({"phase": "Succeeded"}), ""),
            (
                json!({"conditions": [{"type": "Ready", "status": "True"}]}),
                "",
            ),
            (json!({}), "it has not started"),
            (json!({"phase": "Running"}), "it runs, and is not ready"),
            (json!({"phase": "Failed", "reason": "Evicted"}), "Evicted"),
            (json!({"conditions": unschedulable}), "Unschedulable"),
            (
                json!({"containerStatuses": waiting("ErrImagePull")}),
                "ImagePullBackOff",
            ),
            (json!({"containerStatuses": exited(0)}), "Error"),
            (
                json!({"initContainerStatuses": exited(3), "containerStatuses": waiting("PodInitializing")}),
                "CrashLoopBackOff",
            ),
        ] {
            let trouble = PodTrouble::of(&PodStatus::deserialize(&status).unwrap());
            assert_eq!(
                trouble.map(|it| it.to_string()).unwrap_or_default(),
                expected,
                "{status}"
            );
        }
    }
}
