//! The management cluster: mirrors of its objects, the queues that they feed, and Events.

mod definition;
mod events;
mod mirror;
mod object_version;
mod pace;
mod queue;
mod retry;
pub mod shared_watches;

use std::sync::{Arc, OnceLock};

pub use definition::InstalledCrd;
pub use events::{EventSubject, Severity};
pub use mirror::{Mirror, MirrorChange, MirrorEvent, Mirrored, Versioned};
pub use object_version::ObjectVersion;
pub use pace::Pace;
pub use queue::{Next, Priority, Queue, SLOTS, Turn};
pub use retry::Backoff;

use crate::api::source::SourceKind;
use crate::api::{Kind, builtin};
use crate::client::{Client, Session};

const URGENT_IN_FLIGHT: usize = 32;
/// More would only queue inside a busy API server, ahead of a new cluster's requests.
const UPDATES_IN_FLIGHT: usize = 3;

pub struct Hub {
    /// The hub as a cluster like any other, for kinds that only users name.
    pub session: Arc<Session>,
    urgent: Client,
    updates: Client,
    /// The only namespace that is served, or empty for all.
    namespace: String,
    secrets: OnceLock<Mirror<ObjectVersion>>,
    config_maps: OnceLock<Mirror<ObjectVersion>>,
    events: events::Limiter,
}

impl Hub {
    pub fn new(client: Client, namespace: Option<String>) -> Self {
        Self {
            urgent: client.with_own_limit(URGENT_IN_FLIGHT),
            updates: client.with_own_limit(UPDATES_IN_FLIGHT),
            session: Arc::new(Session::new(client)),
            namespace: namespace.unwrap_or_default(),
            secrets: OnceLock::new(),
            config_maps: OnceLock::new(),
            events: events::Limiter::default(),
        }
    }

    /// Urgent requests do not wait behind the others.
    pub fn client(&self, priority: Priority) -> &Client {
        match priority {
            Priority::Urgent => &self.urgent,
            Priority::Normal => &self.session.client,
        }
    }

    /// Like [`Self::client`], for work that can be due on the whole fleet at once.
    pub fn fleet_client(&self, priority: Priority) -> &Client {
        if priority == Priority::Normal {
            &self.updates
        } else {
            &self.urgent
        }
    }

    /// Whether objects of this namespace, or cluster-scoped ones if it is empty, are ours to serve.
    pub fn watches(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }

    /// Starts to follow a kind, until the mirror is dropped.
    pub fn mirror<T: Mirrored>(&self, kind: &Kind) -> Mirror<T> {
        Mirror::of_hub(&self.session.client, kind, &self.namespace)
    }

    /// Like [`Self::mirror`], for a kind that may not be installed.
    pub fn mirror_if<T: Mirrored>(&self, kind: Option<&Kind>) -> Mirror<T> {
        kind.map_or_else(Mirror::absent, |kind| self.mirror(kind))
    }

    /// Which Secrets or ConfigMaps exist. Each watch starts on first use and serves every controller.
    pub fn versions(&self, kind: SourceKind) -> &Mirror<ObjectVersion> {
        match kind {
            SourceKind::Secret => self.secrets.get_or_init(|| self.mirror(&builtin::SECRET)),
            SourceKind::ConfigMap => self
                .config_maps
                .get_or_init(|| self.mirror(&builtin::CONFIG_MAP)),
        }
    }
}
