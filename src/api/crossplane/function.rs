//! Crossplane's `Function`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::composition::NameRef;
use crate::api::condition::Condition;

pub const GROUP: &str = "pkg.crossplane.io";

/// Which function this name stands for. Fields that are not listed here are accepted, and have no
/// effect.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "pkg.crossplane.io",
    version = "v1",
    kind = "Function",
    status = "FunctionStatus",
    category = "crossplane",
    category = "pkg"
)]
#[kube(
    doc = "Gives a name to a function, for the steps of Compositions. It is reached at the \
           annotation outfitter.dev/endpoint, or is built in, or else is run as a Deployment."
)]
#[kube(printcolumn(
    name = "INSTALLED",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Installed')].status"
))]
#[kube(printcolumn(
    name = "HEALTHY",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Healthy')].status"
))]
#[kube(printcolumn(name = "PACKAGE", type_ = "string", json_path = ".spec.package"))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct FunctionSpec {
    /// The function's image. If its last path segment is function-kcl or function-auto-ready, the
    /// built-in function is used, whatever the tag. Any other needs a registry's host in front.
    pub package: String,
    /// The imagePullPolicy of the function's Pod. The default is IfNotPresent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package_pull_policy: Option<String>,
    /// The imagePullSecrets of the function's Pod, in the namespace of --function-namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub package_pull_secrets: Vec<NameRef>,
    /// DeploymentRuntimeConfigs are not supported: a Function that names one other than default
    /// is not run as a Deployment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_config_ref: Option<RuntimeConfigRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct RuntimeConfigRef {
    /// The name of the DeploymentRuntimeConfig.
    pub name: String,
}

/// Whether the function can run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionStatus {
    /// Installed says whether the function has a place to run. Healthy says whether it has what it
    /// needs there, such as the KCL engine, certificates or an available Deployment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}
