//! The cache that keeps one [`Remote`], and so one connection, for each target.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::Semaphore;

use super::kubeconfig::{self, KubeconfigRefusal};
use super::{ExecPolicy, Inventory, Remote};
use crate::api::TargetId;
use crate::client::{Gate, limits};
use crate::payload::digest;
use crate::telemetry::metrics::CacheLookup;

/// One [`Remote`] for each target, kept for as long as its kubeconfig stays the same.
///
/// The sets and the Objects controller share the entry of a config, and so its connection. The
/// Objects controller ends it with [`Self::forget`]; the sets use [`Self::release_idle`].
pub struct Sessions {
    exec_policy: ExecPolicy,
    gate: Gate,
    /// One permit for each connection that may stay open while idle.
    idle_permits: Arc<Semaphore>,
    remotes: DashMap<TargetId, CachedRemote>,
}

struct CachedRemote {
    /// [`KubeconfigBytes::revision`], which spares reading the Secret again.
    revision: String,
    /// A digest of the kubeconfig itself. A Secret that changes in other ways keeps its connection.
    fingerprint: String,
    /// A refusal is cached too.
    remote: Result<Arc<Remote>, KubeconfigRefusal>,
}

/// A kubeconfig that has not been vetted yet.
pub(super) struct KubeconfigBytes<'a> {
    pub bytes: &'a [u8],
    /// The namespace of its Secret, or empty if it is not from a Secret.
    pub namespace: &'a str,
    /// Identifies the Secret, its key and its resource version. Empty if it is not from a Secret.
    pub revision: &'a str,
}

/// Which controllers use a target's entry.
enum EntryUsers {
    Sets,
    ObjectsAndSets,
}

impl EntryUsers {
    fn of(target: &TargetId) -> Self {
        match target {
            TargetId::Cluster(_) => Self::Sets,
            TargetId::ProviderConfig(_) | TargetId::ClusterProviderConfig(_) => {
                Self::ObjectsAndSets
            }
        }
    }
}

impl Sessions {
    pub fn new(exec_policy: ExecPolicy, gate: Gate) -> Self {
        Self {
            exec_policy,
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
    ) -> Option<Result<Arc<Remote>, KubeconfigRefusal>> {
        let found = match self.remotes.get(target) {
            Some(cached) if cached.revision == revision => Some(cached.remote.clone()),
            _ => None,
        };
        CacheLookup::of(found.as_ref()).count("client");
        found
    }

    /// Vets a kubeconfig and makes it the target's. Unchanged bytes keep their connection.
    pub(super) fn admit(
        &self,
        target: &TargetId,
        kubeconfig: &KubeconfigBytes<'_>,
    ) -> Result<Arc<Remote>, KubeconfigRefusal> {
        let fingerprint = digest::of::<32>([kubeconfig.namespace.as_bytes(), kubeconfig.bytes]);
        let known = match self.remotes.get(target) {
            Some(cached) if cached.fingerprint == fingerprint => Some(cached.remote.clone()),
            _ => None,
        };
        let remote = known.unwrap_or_else(|| self.new_remote(target, kubeconfig));
        let cached = CachedRemote {
            revision: kubeconfig.revision.into(),
            fingerprint,
            remote: remote.clone(),
        };
        self.remotes.insert(target.clone(), cached);
        remote
    }

    fn new_remote(
        &self,
        target: &TargetId,
        kubeconfig: &KubeconfigBytes<'_>,
    ) -> Result<Arc<Remote>, KubeconfigRefusal> {
        let vetted = kubeconfig::vet(kubeconfig.bytes, kubeconfig.namespace, &self.exec_policy)?;
        if let Some(warning) = vetted.warning {
            tracing::warn!(cluster = %target, "{warning}");
        }
        let in_flight = match EntryUsers::of(target) {
            EntryUsers::Sets => limits::CLUSTER_IN_FLIGHT,
            EntryUsers::ObjectsAndSets => limits::MOST_IN_FLIGHT,
        };
        let idle_permits = Arc::clone(&self.idle_permits);
        let remote = Remote::new(vetted, self.gate.clone(), in_flight, idle_permits);
        Ok(Arc::new(remote))
    }
}
