//! Where the credentials for a cluster come from.

use super::CredentialsError;
use crate::api::Key;
use crate::api::provider_kubernetes::provider_config::{CredentialSource, CredentialsSpec};

/// Names the place of the credentials, and never holds them.
///
/// Whoever makes one has checked that its user may use that place.
#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    /// A kubeconfig under `key` in a Secret on the hub.
    SecretKey { secret: Key, key: String },
    /// A kubeconfig in a file of the daemon.
    File { path: String },
    /// A kubeconfig in an environment variable of the daemon.
    Environment { variable: String },
    /// The hub itself, as the daemon.
    DaemonIdentity,
}

impl Credentials {
    /// Reads `spec.credentials` of a config.
    pub fn from_spec(spec: &CredentialsSpec) -> Result<Self, CredentialsError> {
        let credentials = match spec.source {
            CredentialSource::Secret => spec.secret_ref.as_ref().map(|secret| Self::SecretKey {
                secret: Key::new(&secret.namespace, &secret.name),
                key: secret.key.clone(),
            }),
            CredentialSource::Filesystem => spec.fs.as_ref().map(|file| Self::File {
                path: file.path.clone(),
            }),
            CredentialSource::Environment => spec.env.as_ref().map(|variable| Self::Environment {
                variable: variable.name.clone(),
            }),
            CredentialSource::InjectedIdentity => Some(Self::DaemonIdentity),
            CredentialSource::None => None,
        };
        credentials.ok_or(CredentialsError::Incomplete {
            declared: spec.source,
        })
    }

    /// The Secret that holds the kubeconfig, if one does.
    pub fn secret(&self) -> Option<&Key> {
        match self {
            Self::SecretKey { secret, .. } => Some(secret),
            Self::File { .. } | Self::Environment { .. } | Self::DaemonIdentity => None,
        }
    }
}
