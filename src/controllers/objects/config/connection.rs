//! What the last probe of a config has found, and how Objects and collections get its session.

use std::sync::Arc;

use super::{
    ConfigRefusal, StoredConfig, identity_secret, kubeconfig_secret, refuse_daemon_credentials,
};
use crate::api::provider_kubernetes::provider_config::{ConfigRef, UnknownConfigKind};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId};
use crate::client::{RequestError, Session};
use crate::controllers::objects::ObjectController;
use crate::runtime::Priority;
use crate::targets::ConnectError;

#[derive(Default)]
pub struct ConfigConnection {
    /// `None` until the first probe has ended.
    pub last_probe: Option<ProbeResult>,
    /// Since the last probe, an Object has found the cluster unreachable and asked for another.
    pub probe_requested: bool,
}

pub struct ProbeResult {
    pub inputs: ProbeInputs,
    pub session: Result<Arc<Session>, ProbeError>,
    /// The last session of a namespaced config whose Secret is gone. A terminating namespace
    /// deletes the Secret and the config at once, and its Objects must still delete their targets.
    pub last_session: Option<Arc<Session>>,
}

/// The versions of a config and of its Secret. A session that was made from other versions may
/// lead to another cluster.
#[derive(PartialEq)]
pub struct ProbeInputs {
    pub config_uid: Option<String>,
    config_generation: Option<i64>,
    /// `None` if the config names no Secret, or the Secret does not exist.
    pub secret_version: Option<String>,
    identity_version: Option<String>,
    /// It names a Secret for its identity, which does not exist.
    pub lacks_identity: bool,
}

/// Why a probe has left no session.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ProbeError {
    #[error(transparent)]
    Refused(#[from] ConfigRefusal),
    /// The hub has failed, which says nothing about the config's cluster.
    #[error("cannot read its Secret: {0}")]
    Hub(RequestError),
    #[error(transparent)]
    Connect(ConnectError),
}

/// Why an Object or a collection cannot use the config that it names.
#[derive(Debug, thiserror::Error)]
pub enum ConfigUnusable {
    #[error(transparent)]
    UnknownKind(UnknownConfigKind),
    #[error("{config} does not exist")]
    Missing { config: TargetId },
    #[error("{config}: the daemon cannot list its kind on the management cluster; check its role")]
    NotListed { config: TargetId },
    #[error("{config}: {refusal}")]
    Refused {
        config: TargetId,
        refusal: ConfigRefusal,
    },
    #[error("{config}: {error}")]
    ProbeFailed {
        config: TargetId,
        error: Box<ProbeError>,
    },
}

/// Whether an Object or a collection can reach its cluster.
pub enum ConfigAccess {
    Open {
        config: TargetId,
        session: Arc<Session>,
    },
    Closed(ConfigUnusable),
    /// The probe has yet to finish. It wakes the config's users when it has.
    Pending,
}

impl ConfigConnection {
    /// The result of the last probe. `None` if there was none, or it had other inputs.
    pub fn probe_of(&self, inputs: &ProbeInputs) -> Option<&ProbeResult> {
        self.last_probe
            .as_ref()
            .filter(|probe| probe.inputs == *inputs)
    }
}

impl ObjectController {
    /// The session that the Object or collection with the key `user` may use. Makes no request.
    pub fn access(&self, user: &Key, reference: &ConfigRef) -> ConfigAccess {
        let config = match reference.target(user) {
            Ok(config) => config,
            Err(error) => return ConfigAccess::Closed(ConfigUnusable::UnknownKind(error)),
        };
        let Some(stored) = self.configs(&config).get(config.key()) else {
            if !self.configs(&config).is_synced() {
                return ConfigAccess::Closed(ConfigUnusable::NotListed { config });
            }
            return ConfigAccess::Closed(ConfigUnusable::Missing { config });
        };
        if self.is_confined(user)
            && let Err(refusal) = refuse_daemon_credentials(&stored)
        {
            return ConfigAccess::Closed(ConfigUnusable::Refused { config, refusal });
        }

        let inputs = self.probe_inputs(&stored);
        let connection = self.connections.entry(config.clone()).or_insert_with(|| {
            // A config that is filtered out is probed only once one of our Objects needs it.
            if !self.serves(config.key(), &stored.metadata) {
                self.probe_queue.wake(config.clone(), Priority::Urgent);
            }
            ConfigConnection::default()
        });
        let Some(probe) = connection.probe_of(&inputs) else {
            return ConfigAccess::Pending;
        };
        let last_session = probe.last_session.clone().filter(|_| stored.is_deleting());
        match last_session.map_or_else(|| probe.session.clone(), Ok) {
            Ok(mut session) => {
                if let Some(account) = self.shared.tenancy.account(&user.namespace, None) {
                    session = session.acting_as(Some(&account)).into();
                }
                ConfigAccess::Open { config, session }
            }
            Err(error) => ConfigAccess::Closed(ConfigUnusable::ProbeFailed {
                config,
                error: Box::new(error),
            }),
        }
    }

    /// Asks for a probe after a request has gone unanswered. Of many such calls between two probes,
    /// only the first has an effect.
    pub fn request_probe(&self, config: &TargetId) {
        let was_requested = match self.connections.get_mut(config) {
            Some(mut connection) => std::mem::replace(&mut connection.probe_requested, true),
            None => return,
        };
        if !was_requested {
            self.probe_queue.wake(config.clone(), Priority::Urgent);
        }
    }

    pub(super) fn probe_inputs(&self, config: &StoredConfig) -> ProbeInputs {
        let secrets = self.shared.hub.versions(SourceKind::Secret);
        let version = |secret: Option<Key>| Some(secrets.get(&secret?)?.version.clone());
        let identity_version = version(identity_secret(config));
        ProbeInputs {
            config_uid: config.metadata.uid.clone(),
            config_generation: config.metadata.generation,
            secret_version: version(kubeconfig_secret(config)),
            lacks_identity: identity_version.is_none() && identity_secret(config).is_some(),
            identity_version,
        }
    }
}
