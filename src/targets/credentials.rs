//! Where the credentials for a cluster come from.

use std::fmt;
use std::sync::Arc;

use super::CredentialsError;
use super::cloud::IdentityType;
use crate::api::Key;
use crate::api::provider_kubernetes::provider_config::{
    ConfigSpec, CredentialSource, CredentialsSpec,
};

/// Names the place of the credentials, and never holds them.
///
/// Whoever makes one has checked that its user may use that place. Whether the daemon's own identity
/// may go there is checked when they are resolved.
#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    Kubeconfig {
        place: Place,
        identity: Option<Box<Identity>>,
    },
    /// A Secret with a kubeconfig under `kubeconfig` or `value`.
    KubeconfigSecret(Key),
    ArgoSecret(Key),
    /// A ClusterProfile's access providers, as JSON.
    Profile(Arc<str>),
    /// The hub, as the daemon and over its session.
    DaemonSession,
    /// The hub, as the daemon and over a connection of its own.
    Hub,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    SecretKey { secret: Key, key: String },
    File { path: String },
    Environment { variable: String },
}

/// A login at a cloud, whose token replaces the kubeconfig's.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub type_: IdentityType,
    /// `None` for what the cloud has given to the daemon's Pod or machine.
    pub place: Option<Place>,
}

impl Credentials {
    pub fn in_secret(secret: Key, key: &str) -> Self {
        let key = key.into();
        Self::Kubeconfig {
            place: Place::SecretKey { secret, key },
            identity: None,
        }
    }

    pub fn of_config(spec: &ConfigSpec) -> Result<Self, CredentialsError> {
        let identity = match &spec.identity {
            None => None,
            Some(identity) => Some(Box::new(Identity {
                type_: IdentityType::parse(&identity.type_)
                    .ok_or(CredentialsError::UnknownIdentity)?,
                place: Place::of(&identity.credentials, "identity")?,
            })),
        };
        match (Place::of(&spec.credentials, "credentials")?, identity) {
            (Some(place), identity) => Ok(Self::Kubeconfig { place, identity }),
            (None, None) => Ok(Self::DaemonSession),
            (None, Some(_)) => Err(CredentialsError::IdentityWithoutKubeconfig),
        }
    }

    /// The Secrets that they are read from.
    pub fn secrets(&self) -> impl Iterator<Item = &Key> {
        let secrets = match self {
            Self::Kubeconfig { place, identity } => {
                let of_identity = identity.as_ref().and_then(|it| it.place.as_ref()?.secret());
                [place.secret(), of_identity]
            }
            Self::KubeconfigSecret(secret) | Self::ArgoSecret(secret) => [Some(secret), None],
            Self::Profile(_) | Self::DaemonSession | Self::Hub => [None, None],
        };
        secrets.into_iter().flatten()
    }
}

impl Place {
    /// `None` for `InjectedIdentity`.
    fn of(spec: &CredentialsSpec, field: &'static str) -> Result<Option<Self>, CredentialsError> {
        let place = match spec.source {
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
            CredentialSource::InjectedIdentity => return Ok(None),
            CredentialSource::None => None,
        };
        let declared = spec.source;
        place
            .map(Some)
            .ok_or(CredentialsError::Incomplete { field, declared })
    }

    pub fn secret(&self) -> Option<&Key> {
        match self {
            Self::SecretKey { secret, .. } => Some(secret),
            Self::File { .. } | Self::Environment { .. } => None,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SecretKey { secret, .. } => write!(f, "Secret {}", secret.name),
            Self::File { path } => write!(f, "file {path}"),
            Self::Environment { variable } => write!(f, "variable {variable}"),
        }
    }
}
