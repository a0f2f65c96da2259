//! The cache that keeps one [`Remote`], and so one connection, for each target.

use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use tokio::sync::Semaphore;

use super::kubeconfig::VettedKubeconfig;
use super::{AccessPolicy, CredentialsError, Inventory, Remote};
use crate::api::TargetId;
use crate::client::{Client, Gate, limits};
use crate::telemetry::metrics::CacheLookup;

/// One [`Remote`] for each target, kept for as long as its kubeconfig stays the same.
///
/// The sets and the Objects controller share the entry of a config, and so its connection. The
/// Objects controller ends it with [`Self::forget`]; the sets use [`Self::release_idle`].
pub struct Sessions {
    pub(super) policy: AccessPolicy,
    gate: Gate,
    /// One permit for each connection that may stay open while idle.
    idle_permits: Arc<Semaphore>,
    remotes: DashMap<TargetId, CachedRemote>,
    /// For all the targets that stand for the hub.
    hub: OnceLock<Arc<Remote>>,
}

struct CachedRemote {
    /// Identifies the versions of its Secrets, which spares reading them again.
    revision: String,
    /// A digest of the kubeconfig and the identity themselves.
    fingerprint: String,
    /// A refusal is cached too.
    remote: Result<Arc<Remote>, CredentialsError>,
}

/// Which controllers use a target's entry.
enum EntryUsers {
    Sets,
    ObjectsAndSets,
}

impl EntryUsers {
    fn of(target: &TargetId) -> Self {
        match target {
            TargetId::ProviderConfig(_) | TargetId::ClusterProviderConfig(_) => {
                Self::ObjectsAndSets
            }
            _ => Self::Sets,
        }
    }
}

impl Sessions {
    pub fn new(policy: AccessPolicy, gate: Gate) -> Self {
        Self {
            policy,
            hub: OnceLock::new(),
            gate,
            idle_permits: Arc::new(Semaphore::new(limits::KEPT_SESSIONS)),
            remotes: DashMap::new(),
        }
    }

    /// Drops the target's entry, whoever else uses it. Its connection closes with the last session
    /// that is still held, and the next [`Self::resolve`] makes a new one.
    pub fn forget(&self, target: &TargetId) {
        self.remotes.remove(target);
    }

    /// Says that no set needs the target at present. Its entry is dropped, unless Objects may be
    /// using it: that of a config stays for as long as the config exists.
    pub fn release_idle(&self, target: &TargetId, inventory: &Inventory) {
        let may_serve_objects = match EntryUsers::of(target) {
            EntryUsers::Sets => false,
            EntryUsers::ObjectsAndSets => inventory.get(target).is_some(),
        };
        if !may_serve_objects {
            self.forget(target);
        }
    }

    /// What [`Self::admit`] made of this revision of the target's kubeconfig, if it has seen it.
    pub(super) fn cached(
        &self,
        target: &TargetId,
        revision: &str,
    ) -> Option<Result<Arc<Remote>, CredentialsError>> {
        let found = match self.remotes.get(target) {
            Some(cached) if cached.revision == revision => Some(cached.remote.clone()),
            _ => None,
        };
        CacheLookup::of(found.as_ref()).count("client");
        found
    }

    /// Makes what `vet` gives the target's, unless the `fingerprint` is unchanged.
    pub(super) fn admit(
        &self,
        target: &TargetId,
        revision: String,
        fingerprint: String,
        vet: impl FnOnce() -> Result<Arc<Remote>, CredentialsError>,
    ) -> Result<Arc<Remote>, CredentialsError> {
        let known = match self.remotes.get(target) {
            Some(cached) if cached.fingerprint == fingerprint => Some(cached.remote.clone()),
            _ => None,
        };
        let remote = known.unwrap_or_else(vet);
        let cached = CachedRemote {
            revision,
            fingerprint,
            remote: remote.clone(),
        };
        self.remotes.insert(target.clone(), cached);
        remote
    }

    pub(super) fn new_remote(&self, target: &TargetId, vetted: VettedKubeconfig) -> Arc<Remote> {
        if let Some(warning) = vetted.warning {
            tracing::warn!(cluster = %target, "{warning}");
        }
        let in_flight = match EntryUsers::of(target) {
            EntryUsers::Sets => limits::CLUSTER_IN_FLIGHT,
            EntryUsers::ObjectsAndSets => limits::MOST_IN_FLIGHT,
        };
        self.remote_with(vetted, in_flight)
    }

    /// The hub as a workload cluster. On the daemon's connection, its watches could starve the Lease.
    pub(super) fn own_connection_to(&self, hub: &Client) -> Arc<Remote> {
        let connect = || self.remote_with(VettedKubeconfig::of_hub(hub), limits::CLUSTER_IN_FLIGHT);
        Arc::clone(self.hub.get_or_init(connect))
    }

    fn remote_with(&self, vetted: VettedKubeconfig, in_flight: usize) -> Arc<Remote> {
        let idle_permits = Arc::clone(&self.idle_permits);
        Arc::new(Remote::new(
            vetted,
            self.gate.clone(),
            in_flight,
            idle_permits,
        ))
    }
}
