//! function-auto-ready: a composed resource that no step has judged is ready when it says so itself.

use serde_json::Value;

use super::{Request, Response};
use crate::api::cluster_api::resource_set;
use crate::api::{Kind, builtin};
use crate::apply::health::{self, Health};

pub fn run(request: &Request<'_>) -> Response {
    let mut response = Response::to(request);
    for (name, desired) in response
        .desired
        .resources
        .iter_mut()
        .filter(|(_, desired)| desired.ready.is_none())
    {
        desired.ready = request
            .observed
            .resources
            .get(name)
            .is_some_and(|it| is_ready(&it.object))
            .then_some(true);
    }
    response
}

fn is_ready(object: &Value) -> bool {
    let (api_version, kind) = (
        object["apiVersion"].as_str().unwrap_or_default(),
        object["kind"].as_str().unwrap_or_default(),
    );
    let conditions = || {
        object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
    };
    let holds = |type_: &str| conditions().any(|it| it["type"] == type_ && it["status"] == "True");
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
