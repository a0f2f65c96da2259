//! `ProviderConfig` and `ClusterProviderConfig`: how to reach a cluster.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::condition::Condition;
use crate::api::{Key, TargetId};

pub const KIND: &str = "ProviderConfig";
pub const CLUSTER_KIND: &str = "ClusterProviderConfig";
pub const FINALIZER: &str = "in-use.crossplane.io";

/// How to reach the cluster and log in to it.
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
    /// Where the cluster's kubeconfig comes from.
    pub credentials: CredentialsSpec,
    /// A login at a cloud, whose token replaces the kubeconfig's. One that is the daemon's own needs
    /// the kubeconfig to be in a namespace that --identity-namespace names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<CloudIdentity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialsSpec {
    /// Where the credentials come from. Secret: the kubeconfig under secretRef. Environment: the
    /// one in the variable that env names. Filesystem: the one in the file that fs names.
    /// InjectedIdentity: the cluster is the management cluster, with the daemon's own rights. None:
    /// there are no credentials, and the config is not Ready. Namespaced Objects and configs can
    /// use only Secret, unless the daemon runs with --allow-cross-namespace.
    pub source: CredentialSource,
    /// The key of a Secret on the management cluster that holds the kubeconfig. Used if source is
    /// Secret.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretKey>,
    /// The daemon's environment variable that holds the kubeconfig. Used if source is Environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<Variable>,
    /// The daemon's file that holds the kubeconfig. Used if source is Filesystem. The file is read
    /// again every 30 s.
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
    /// The Secret's namespace.
    pub namespace: String,
    /// The Secret's name.
    pub name: String,
    /// The key in the Secret's data.
    pub key: String,
}

/// An environment variable of the daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    /// The name of the environment variable.
    pub name: String,
}

/// A file that the daemon can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileSource {
    /// The path of the file, as the daemon sees it.
    pub path: String,
}

/// A login at a cloud provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CloudIdentity {
    /// `GoogleApplicationCredentials`, `AzureServicePrincipalCredentials`,
    /// `AzureWorkloadIdentityCredentials`, `AWSWebIdentityCredentials` or `UpboundTokens`.
    #[serde(rename = "type")]
    pub type_: String,
    #[serde(flatten)]
    pub credentials: CredentialsSpec,
}

/// Whether the cluster answers, and how many Objects use this config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigStatus {
    /// How many Objects use this config. Its deletion waits until none does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub users: Option<i64>,
    /// Ready says whether the cluster answers, and is checked every 30 s. Terminating is present
    /// while a deletion waits for the config's users.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Names the provider config that says how to reach a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigRef {
    /// The config's kind: ClusterProviderConfig, or ProviderConfig for one in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The config's name.
    pub name: String,
    /// Has no effect. It is accepted for compatibility with provider-kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<ResolutionPolicy>,
}

/// How Crossplane resolves a reference. Outfitter accepts it and ignores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResolutionPolicy {
    /// Has no effect.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolution: Option<String>,
    /// Has no effect.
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
    /// The config that this reference means in the Object or collection with the key `user`. A
    /// cluster-scoped user has only one kind of config to choose from, so `kind` is ignored there.
    pub fn target(&self, user: &Key) -> Result<TargetId, UnknownConfigKind> {
        if user.namespace.is_empty() {
            return Ok(TargetId::ProviderConfig(user.sibling(&self.name)));
        }
        match self.kind.as_deref().unwrap_or(CLUSTER_KIND) {
            KIND => Ok(TargetId::ProviderConfig(user.sibling(&self.name))),
            CLUSTER_KIND => Ok(TargetId::ClusterProviderConfig(Key::cluster_scoped(
                &self.name,
            ))),
            other => Err(UnknownConfigKind { kind: other.into() }),
        }
    }
}
