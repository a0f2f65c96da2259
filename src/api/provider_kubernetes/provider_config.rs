//! `ProviderConfig` and `ClusterProviderConfig`: how to reach a cluster.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::condition::Condition;
use crate::api::{Key, TargetId};

pub const KIND: &str = "ProviderConfig";
pub const CLUSTER_KIND: &str = "ClusterProviderConfig";
pub const FINALIZER: &str = "in-use.crossplane.io";

/// How to reach the cluster.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "kubernetes.crossplane.io",
    version = "v1alpha1",
    kind = "ProviderConfig",
    status = "ConfigStatus"
)]
#[kube(
    category = "crossplane",
    category = "provider",
    category = "kubernetes"
)]
#[kube(doc = "Says how to reach the cluster in which Objects keep their targets.")]
#[kube(printcolumn(
    name = "READY",
    type_ = "string",
    json_path = ".status.conditions[?(@.type=='Ready')].status"
))]
#[kube(printcolumn(name = "USERS", type_ = "integer", json_path = ".status.users"))]
#[kube(printcolumn(
    name = "AGE",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[kube(printcolumn(
    name = "SECRET-NAME",
    type_ = "string",
    priority = 1,
    json_path = ".spec.credentials.secretRef.name"
))]
pub struct ConfigSpec {
    /// The cluster's kubeconfig.
    pub credentials: CredentialsSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<CloudIdentity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialsSpec {
    /// Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
    pub source: CredentialSource,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretKey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<Variable>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fs: Option<FileSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum CredentialSource {
    None,
    Secret,
    InjectedIdentity,
    Environment,
    Filesystem,
}

/// A key of a Secret on the management cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    pub namespace: String,
    pub name: String,
    pub key: String,
}

/// An environment variable of the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    pub name: String,
}

/// A file that the daemon can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileSource {
    pub path: String,
}

/// Not supported: a config that has one is not Ready. Use a kubeconfig with an allowed exec plugin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudIdentity {
    #[serde(rename = "type")]
    pub type_: String,
    #[serde(flatten)]
    pub credentials: CredentialsSpec,
}

/// Whether the cluster answers, and who needs it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigStatus {
    /// How many Objects use this config. It cannot be deleted before they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<i64>,
    /// Ready, and Terminating while a deletion waits for users.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The config that says how to reach the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigRef {
    /// ClusterProviderConfig, or ProviderConfig for one in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The config's name.
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<ResolutionPolicy>,
}

/// Accepted, and without effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolutionPolicy {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolution: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolve: Option<String>,
}

impl Default for ConfigRef {
    fn default() -> Self {
        Self {
            kind: None,
            name: "default".into(),
            policy: None,
        }
    }
}

/// A `providerConfigRef` names a kind that is no provider config.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("unknown provider config kind {kind:?}; use {KIND} or {CLUSTER_KIND}")]
pub struct UnknownConfigKind {
    pub kind: String,
}

impl ConfigRef {
    /// The config that this means to the Object or collection `user`.
    pub fn target(&self, user: &Key) -> Result<TargetId, UnknownConfigKind> {
        match self.kind.as_deref().unwrap_or(CLUSTER_KIND) {
            _ if user.namespace.is_empty() => {
                Ok(TargetId::ProviderConfig(user.sibling(&self.name)))
            }
            KIND => Ok(TargetId::ProviderConfig(user.sibling(&self.name))),
            CLUSTER_KIND => Ok(TargetId::ClusterProviderConfig(Key::cluster_scoped(
                &self.name,
            ))),
            other => Err(UnknownConfigKind { kind: other.into() }),
        }
    }
}
