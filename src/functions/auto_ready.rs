//! function-auto-ready: if no earlier step has decided whether a composed resource is ready, its
//! own status decides.

use serde_json::Value;

use super::{FunctionRequest, FunctionResponse, ResourceReadiness};
use crate::api::cluster_api::resource_set;
use crate::api::{Kind, builtin};
use crate::apply::health::{self, Health};

pub fn run(request: &FunctionRequest<'_>) -> FunctionResponse {
    let mut response = FunctionResponse::unchanged(request);
    for (name, desired) in &mut response.desired.resources {
        if desired.ready == ResourceReadiness::Unspecified
            && let Some(observed) = request.observed.resources.get(name)
            && is_ready(&observed.object)
        {
            desired.ready = ResourceReadiness::True;
        }
    }
    response
}

fn is_ready(object: &Value) -> bool {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let kind = object["kind"].as_str().unwrap_or_default();
    let holds = |type_: &str| has_true_condition(object, type_);
    let has_address = object["status"]["loadBalancer"]["ingress"][0].is_object();
    match (Kind::group_of(api_version), kind) {
        ("", "Service") => object["spec"]["type"] != "LoadBalancer" || has_address,
        ("networking.k8s.io", "Ingress") => has_address,
        ("batch", "Job") => holds("Complete"),
        ("autoscaling", "HorizontalPodAutoscaler") => {
            holds("ScalingActive") || holds("ScalingLimited")
        }
        (resource_set::GROUP, resource_set::KIND) => holds(resource_set::RESOURCES_APPLIED),
        _ => match builtin::find(api_version, kind) {
            Some(kind) => health::of(kind, object.clone(), None) == Health::Healthy,
            None => holds("Ready"),
        },
    }
}

/// If the object lists the type more than once, any entry counts, and not only the first.
fn has_true_condition(object: &Value, type_: &str) -> bool {
    health::conditions(object)
        .iter()
        .any(|condition| condition["type"] == type_ && condition["status"] == "True")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_built_in_kind_goes_by_its_own_rule_and_any_other_by_ready() {
        let with = |type_: &str| json!({"conditions": [{"type": type_, "status": "True"}]});
        for (api_version, kind, status, expected) in [
            ("v1", "ConfigMap", json!(null), true),
            ("v1", "Service", json!(null), true),
            ("rbac.authorization.k8s.io/v1", "Role", json!(null), true),
            (
                "v1",
                "PersistentVolumeClaim",
                json!({"phase": "Bound"}),
                true,
            ),
            ("apps/v1", "Deployment", with("Available"), false),
            ("batch/v1", "Job", json!({"startTime": "now"}), false),
            (
                "addons.cluster.x-k8s.io/v1beta2",
                "ClusterResourceSet",
                with("ResourcesApplied"),
                true,
            ),
            ("a.io/v1", "Thing", with("Synced"), false),
            ("a.io/v1", "Thing", with("Ready"), true),
        ] {
            assert_eq!(
                is_ready(&json!({"apiVersion": api_version, "kind": kind, "status": status})),
                expected,
                "{kind}"
            );
        }
    }
}
