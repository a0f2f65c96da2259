//! Why a target cannot be reached. No message here quotes a credential.

use super::kubeconfig::KubeconfigRefusal;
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
    #[error("spec.identity is not supported")]
    UnsupportedIdentity,
    #[error("for an AddonSet, its credentials must be a Secret in its own namespace")]
    NotOwnSecret,
    #[error(
        "spec.credentials gives no kubeconfig: \
         the source {declared:?} has no secretRef, env or fs to go with it"
    )]
    Incomplete { declared: CredentialSource },
    #[error("kubeconfig Secret {name}: {problem}")]
    Secret { name: String, problem: LoadProblem },
    #[error("kubeconfig file {path}: {problem}")]
    File { path: String, problem: LoadProblem },
    #[error("kubeconfig variable {name}: {problem}")]
    Variable { name: String, problem: LoadProblem },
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
