//! Configs. Only their probe connects to a cluster; Objects use the connection that it leaves, so those of a
//! silent cluster fail at once and hold nobody up.

mod probe;
mod status;

use std::sync::Arc;

use kube::core::ObjectMeta;
pub(super) use probe::probe;
use serde::Deserialize;
pub(super) use status::write_status;

use super::Controller;
use super::object::slim;
use crate::api::provider_kubernetes::provider_config::{
    ConfigRef, ConfigSpec, ConfigStatus, CredentialSource,
};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId};
use crate::client::Session;
use crate::runtime::{Mirrored, Priority};

#[derive(Debug, PartialEq, Deserialize)]
pub struct Config {
    pub metadata: ObjectMeta,
    pub spec: ConfigSpec,
    pub status: Option<ConfigStatus>,
}

impl Mirrored for Config {
    type Stored = Self;

    fn shrink(config: Self) -> Self {
        Self {
            metadata: slim(config.metadata),
            ..config
        }
    }
}

impl Config {
    /// The Secret that holds its kubeconfig.
    pub fn secret(&self) -> Option<Key> {
        let credentials = &self.spec.credentials;
        let secret = credentials
            .secret_ref
            .as_ref()
            .filter(|_| credentials.source == CredentialSource::Secret)?;
        Some(Key::new(&secret.namespace, &secret.name))
    }

    /// Why a namespaced Object or config may not use these credentials, which are the daemon's own.
    fn lends_the_daemon(&self) -> Option<String> {
        let source = self.spec.credentials.source;
        (!matches!(source, CredentialSource::Secret | CredentialSource::None)).then(|| {
            format!("a namespaced Object or config may not use the source {source:?} without --allow-cross-namespace")
        })
    }
}

/// The outcome of a config's last probe.
pub struct Connection {
    basis: Basis,
    session: Result<Arc<Session>, String>,
    /// An Object has found the cluster unreachable since, and has asked for another probe.
    doubted: bool,
    /// The last session of a namespaced config whose Secret has gone. A terminating namespace takes Secret and config
    /// at once, and its Objects must still delete their targets.
    farewell: Option<Arc<Session>>,
}

impl Connection {
    /// `None` before the first probe.
    pub fn is_open(&self) -> Option<bool> {
        (self.basis != Basis::default()).then(|| self.session.is_ok())
    }
}

/// The versions of a config and of its Secret. A connection made from others may lead to another cluster.
#[derive(Default, PartialEq)]
struct Basis {
    config: Option<(Option<String>, Option<i64>)>,
    secret: Option<String>,
}

/// What an Object or a collection has to work with.
pub enum Reach {
    Open(TargetId, Arc<Session>),
    Closed(String),
    /// The probe has yet to finish, and wakes its users when it has.
    Pending,
}

impl Controller {
    pub(super) fn reach(&self, user: &Key, reference: &ConfigRef) -> Reach {
        let target = match reference.target(user) {
            Ok(target) => target,
            Err(problem) => return Reach::Closed(problem.to_string()),
        };
        let Some(config) = self.configs(&target).get(target.key()) else {
            return Reach::Closed(format!("{target} does not exist"));
        };
        if let Some(refusal) = config.lends_the_daemon().filter(|_| self.is_confined(user)) {
            return Reach::Closed(format!("{target}: {refusal}"));
        }
        let basis = self.basis(Some(&config));
        let connection = self.connections.entry(target.clone()).or_insert_with(|| {
            // A config that is filtered out is probed only from the moment that one of our Objects needs it.
            if !self.serves(target.key(), &config.metadata) {
                self.probe_queue.wake(target.clone(), Priority::Urgent);
            }
            Connection {
                basis: Basis::default(),
                session: Err(String::new()),
                doubted: false,
                farewell: None,
            }
        });
        let farewell = connection
            .farewell
            .as_ref()
            .filter(|_| config.metadata.deletion_timestamp.is_some());
        match farewell.map_or(connection.session.as_ref(), Ok) {
            _ if connection.basis != basis => Reach::Pending,
            Ok(session) => Reach::Open(target, Arc::clone(session)),
            Err(cause) => Reach::Closed(format!("{target}: {cause}")),
        }
    }

    /// Asks for a probe, once, after a request has gone unanswered.
    pub(super) fn doubt(&self, target: &TargetId) {
        if self
            .connections
            .get_mut(target)
            .is_some_and(|mut it| !std::mem::replace(&mut it.doubted, true))
        {
            self.probe_queue.wake(target.clone(), Priority::Urgent);
        }
    }

    fn basis(&self, config: Option<&Config>) -> Basis {
        let stamp = config
            .and_then(Config::secret)
            .and_then(|key| self.shared.hub.versions(SourceKind::Secret).get(&key));
        Basis {
            config: config.map(|config| (config.metadata.uid.clone(), config.metadata.generation)),
            secret: stamp.map(|stamp| stamp.version.clone()),
        }
    }
}
