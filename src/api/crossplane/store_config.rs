//! Crossplane's `StoreConfig`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::provider_kubernetes::provider_config::SecretKey;

pub const GROUP: &str = "secrets.crossplane.io";
pub const API_VERSION: &str = "secrets.crossplane.io/v1alpha1";
pub const KIND: &str = "StoreConfig";
pub const CRD_NAME: &str = "storeconfigs.secrets.crossplane.io";

/// Where the store is. Other fields are accepted, and have no effect.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "secrets.crossplane.io",
    version = "v1alpha1",
    kind = "StoreConfig",
    category = "crossplane",
    category = "store"
)]
#[kube(doc = "A cluster in which claims and composites publish their connection details.")]
#[kube(printcolumn(name = "TYPE", type_ = "string", json_path = ".spec.type"))]
#[kube(printcolumn(
    name = "DEFAULT-SCOPE",
    type_ = "string",
    json_path = ".spec.defaultScope"
))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct StoreConfigSpec {
    /// The kind of store. Only Kubernetes, the default, is supported; Plugin is not.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = "Kubernetes"))]
    pub type_: Option<String>,
    /// The namespace for the Secrets of composites. A claim's Secret is in the namespace that is
    /// named like the claim's.
    pub default_scope: String,
    /// The cluster that holds the Secrets. Without this, it is the management cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<KubernetesStore>,
}

/// Another cluster as the store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubernetesStore {
    /// How to log in to the cluster.
    pub auth: StoreAuth,
}

/// Where the cluster's kubeconfig is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct StoreAuth {
    /// Where the kubeconfig comes from. Only Secret is supported.
    pub source: String,
    /// The Secret, on the management cluster, that holds the kubeconfig.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretKey>,
}
