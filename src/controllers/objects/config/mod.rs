//! Provider configs, of the kinds ProviderConfig and ClusterProviderConfig.
//!
//! Only a config's probe connects to its cluster. Objects use the connection that the probe leaves,
//! so the Objects of a cluster that does not answer fail at once, and delay no others.

mod connection;
mod probe;
mod status;

pub(super) use connection::{ConfigAccess, ConfigConnection, ConfigUnusable};
pub(super) use probe::probe;
pub(super) use status::write_status;

use crate::api::provider_kubernetes::provider_config::{
    ConfigSpec, ConfigStatus, CredentialSource, CredentialsSpec,
};
use crate::api::{Key, Stored};

pub type StoredConfig = Stored<ConfigSpec, Option<ConfigStatus>>;

/// Why a config's credentials may not be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ConfigRefusal {
    #[error(
        "its Secret must be in the namespace {namespace}, unless the daemon has \
         --allow-cross-namespace"
    )]
    SecretOutsideNamespace { namespace: String },
    #[error(
        "a namespaced Object or config may not use the source {declared:?} without \
         --allow-cross-namespace"
    )]
    DaemonCredentials { declared: CredentialSource },
}

/// The Secret that holds the config's kubeconfig. `None` if that comes from elsewhere.
pub fn kubeconfig_secret(config: &StoredConfig) -> Option<Key> {
    secret_of(&config.spec.credentials)
}

pub fn identity_secret(config: &StoredConfig) -> Option<Key> {
    secret_of(&config.spec.identity.as_ref()?.credentials)
}

fn secret_of(credentials: &CredentialsSpec) -> Option<Key> {
    if credentials.source != CredentialSource::Secret {
        return None;
    }
    let secret = credentials.secret_ref.as_ref()?;
    Some(Key::new(&secret.namespace, &secret.name))
}

/// Refuses a config that uses the daemon's own ServiceAccount, files or environment. Those are not
/// for an Object or a config that is confined to a namespace.
fn refuse_daemon_credentials(config: &StoredConfig) -> Result<(), ConfigRefusal> {
    match config.spec.credentials.source {
        CredentialSource::Secret | CredentialSource::None => Ok(()),
        declared => Err(ConfigRefusal::DaemonCredentials { declared }),
    }
}
