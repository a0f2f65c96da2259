//! Why a target cannot be reached. No message here quotes a credential.

use super::kubeconfig::KubeconfigRefusal;
use super::policy::UntrustedNamespace;
use crate::api::provider_kubernetes::provider_config::CredentialSource;
use crate::client::RequestError;

/// The step at which connecting to a target failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConnectError {
    /// The hub failed the read of the kubeconfig's Secret. That says nothing about the target.
    #[error("kubeconfig Secret {secret}: {error}")]
    Hub { secret: String, error: RequestError },
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    /// The cluster failed the first request, or its credential plugin has failed.
    #[error(transparent)]
    Cluster(#[from] RequestError),
}

/// Why a target's credentials give no usable kubeconfig.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CredentialsError {
    #[error("its spec does not decode")]
    UndecodableSpec,
    #[error(
        "spec.identity.type is not GoogleApplicationCredentials, AzureServicePrincipalCredentials, \
         AzureWorkloadIdentityCredentials, AWSWebIdentityCredentials or UpboundTokens"
    )]
    UnknownIdentity,
    #[error(
        "spec.identity needs a kubeconfig, and InjectedIdentity in spec.credentials gives none"
    )]
    IdentityWithoutKubeconfig,
    #[error(
        "an identity Secret serves only a kubeconfig of its own namespace, unless \
         --identity-namespace names {namespace}"
    )]
    IdentityOfOtherNamespace { namespace: String },
    #[error(transparent)]
    Untrusted(#[from] UntrustedNamespace),
    #[error("for an AddonSet, its credentials must be a Secret in its own namespace")]
    NotOwnSecret,
    #[error(
        "spec.{field} gives no {}: the source {declared:?} has no secretRef, env or fs to go with it",
        if *field == "identity" { "login" } else { "kubeconfig" }
    )]
    Incomplete {
        field: &'static str,
        declared: CredentialSource,
    },
    /// `what` is, for example, `kubeconfig Secret east`.
    #[error("{what}: {problem}")]
    Unusable { what: String, problem: LoadProblem },
}

/// What is wrong with the Secret, file or variable that should hold a kubeconfig.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoadProblem {
    #[error("it does not exist")]
    MissingSecret,
    #[error("it has no key `{key}`")]
    MissingKey { key: String },
    #[error("it is not set")]
    UnsetVariable,
    #[error("it is not a regular file of at most 1 MiB")]
    UnsuitableFile,
    /// The cause is the operating system's message, since its error cannot be cloned.
    #[error("{cause}")]
    UnreadableFile { cause: String },
    #[error("its key `config` is not the JSON that Argo CD takes")]
    NotArgoConfig,
    #[error("none of them is in the file that --clusterprofile-provider-file names")]
    NoKnownProvider,
    #[error("its extension {0} is not valid")]
    InvalidExtension(&'static str),
    #[error(transparent)]
    Refused(#[from] KubeconfigRefusal),
}

impl From<std::io::Error> for LoadProblem {
    fn from(error: std::io::Error) -> Self {
        Self::UnreadableFile {
            cause: error.to_string(),
        }
    }
}
