//! How to reach a cluster.
//!
//! A kubeconfig is vetted (`kubeconfig`, `exec`) into a [`Remote`], which the [`Fleet`] caches. A remote
//! lends out a [`Session`]: a [`Client`], which is a tower stack over one HTTP/2 connection (`transport`,
//! `dial`), and the kinds that the cluster serves (`discovery`). The hub is reached through the same client.

mod body;
mod client;
mod dial;
mod discovery;
mod error;
mod exec;
mod gate;
mod item;
mod kubeconfig;
mod pulse;
mod remote;
mod request;
mod retry;
mod transport;
pub mod watch;

use std::sync::Arc;

pub use client::{Client, ServerRole};
use dashmap::DashMap;
pub use error::RequestError;
pub use exec::ExecPolicy;
pub use gate::Gate;
pub use pulse::Pulse;
pub use remote::{Contact, Remote, Session};
pub use request::Request;
use tokio::sync::Semaphore;

use crate::api::TargetId;
use crate::payload::digest;
use crate::telemetry::metrics;

/// A connection keeps over 1 KiB for each request that it has ever had open at once, and Clusters come in thousands.
const CLUSTER_IN_FLIGHT: usize = 16;
/// With a connection's watches, this stays under the 100 streams that servers allow.
pub const MOST_IN_FLIGHT: usize = 64;
/// A connection takes 90 to 165 KiB. Past this many, one stays open only while a pass, a watch or a config uses it.
const KEPT_SESSIONS: usize = 1500;

/// A remote, or why its kubeconfig cannot be used.
pub type Access = Result<Arc<Remote>, String>;

/// One [`Remote`] for each target, kept for as long as its credentials stay the same.
pub struct Fleet {
    exec_policy: ExecPolicy,
    gate: Gate,
    places: Arc<Semaphore>,
    remotes: DashMap<TargetId, Cached>,
}

struct Cached {
    /// Names the place and the version that the kubeconfig was read from.
    origin: String,
    fingerprint: String,
    access: Access,
}

impl Fleet {
    pub fn new(exec_policy: ExecPolicy, gate: Gate) -> Self {
        Self {
            exec_policy,
            gate,
            places: Semaphore::new(KEPT_SESSIONS).into(),
            remotes: DashMap::new(),
        }
    }

    /// What [`Self::admit`] made of the kubeconfig from this origin, if it has seen it.
    pub fn cached(&self, target: &TargetId, origin: &str) -> Option<Access> {
        let found = self
            .remotes
            .get(target)
            .filter(|it| it.origin == origin)
            .map(|it| it.access.clone());
        metrics::cache_lookup("client", found.is_some());
        found
    }

    /// Vets a kubeconfig from a Secret in `namespace`, which is empty for any other source. Unchanged bytes keep their connection.
    pub fn admit(
        &self,
        target: &TargetId,
        origin: &str,
        namespace: &str,
        kubeconfig: &[u8],
    ) -> Access {
        let fingerprint = digest::of::<32>([namespace.as_bytes(), kubeconfig]);
        let known = self
            .remotes
            .get(target)
            .filter(|it| it.fingerprint == fingerprint)
            .map(|it| it.access.clone());
        // Thousands of Objects may share a config.
        let in_flight = if matches!(target, TargetId::Cluster(_)) {
            CLUSTER_IN_FLIGHT
        } else {
            MOST_IN_FLIGHT
        };
        let access = known.unwrap_or_else(|| {
            kubeconfig::vet(kubeconfig, namespace, &self.exec_policy).map(|vetted| {
                Arc::new(Remote::new(
                    vetted,
                    self.gate.clone(),
                    in_flight,
                    Arc::clone(&self.places),
                ))
            })
        });
        self.remotes.insert(
            target.clone(),
            Cached {
                origin: origin.into(),
                fingerprint,
                access: access.clone(),
            },
        );
        access
    }

    /// Drops the target's client, which closes its connection.
    pub fn forget(&self, target: &TargetId) {
        self.remotes.remove(target);
    }
}
