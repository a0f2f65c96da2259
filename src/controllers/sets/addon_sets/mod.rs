//! AddonSets.
//!
//! ```text
//! sets, sources ──> set_pass ──> Order ──> cluster ──> workload cluster
//!                    │  ^  ^                 │  ^ ^          │
//!                    v  │  └── Members       v  │ └─ watches ┘
//!     Ledger, archive, status     ^───── Binding  └── clusters, kubeconfigs
//! ```
//!
//! A set's pass decides for the fleet: which revision is rolling out and how far (`rollout`), and from where the
//! set may be withdrawn (`withdrawal`). It stores that in the ledger before any cluster is told. A cluster's pass
//! carries out the orders of all its sets and stores the result in its binding. Both decide from stored state with
//! pure functions, so a restart at any point loses nothing.

mod archive;
mod board;
mod cluster;
pub mod dependencies;
mod draft;
mod gauges;
mod member;
mod order;
mod policy;
mod revision;
mod rollout;
mod routes;
mod set_pass;
mod status;
mod status_pass;
mod stored;
mod withdrawal;

use std::sync::Arc;

use dashmap::{DashMap, DashSet};
pub use draft::{Draft, Neighbour};
use futures::StreamExt;
pub use member::{Member, short_name};
pub use policy::Policy;
pub use revision::{Revision, RevisionPart, SourceContent};
pub use status::{Bucket, standing};
pub use stored::{AddonBinding, StoredAddonSet, binding_key};

pub use withdrawal::is_over_half;

use self::board::Board;
use super::resource_sets;
use crate::api::{Key, Kind, TargetId};
use crate::controllers::Shared;
use crate::controllers::sets::targets::Targets;
use crate::runtime::{InstalledCrd, Mirror, Next, Priority, Queue, SLOTS};
use crate::sources::Sources;

#[derive(Clone, Debug, PartialEq)]
pub struct AddonSetKinds {
    sets: Kind,
    /// Without bindings nothing is delivered, but a set can still be deleted.
    bindings: Option<Kind>,
}

impl AddonSetKinds {
    pub fn decide(sets: Option<InstalledCrd>, bindings: Option<InstalledCrd>) -> Option<Self> {
        let Some(sets) = sets else {
            tracing::info!(
                "serving no AddonSets: the CRDs that `outfitter crds addon-sets` prints are not installed"
            );
            return None;
        };
        tracing::info!("serving AddonSets");
        let bindings = bindings.filter(|crd| crd.metadata.deletion_timestamp.is_none());
        Some(Self {
            sets: sets.kind,
            bindings: bindings.map(|crd| crd.kind),
        })
    }
}

pub(super) struct AddonSets {
    shared: Arc<Shared>,
    targets: Arc<Targets>,
    resource_sets: Option<Arc<resource_sets::ResourceSets>>,
    has_bindings: bool,
    sets: Mirror<StoredAddonSet>,
    bindings: Mirror<AddonBinding>,
    sources: Sources<SourceContent>,
    board: Board,
    /// What each set's pass, and each cluster's, leaves for its next one.
    notes: DashMap<Key, set_pass::Notes>,
    memories: DashMap<TargetId, cluster::Memory>,
    /// Sets whose revision Secrets someone else has changed.
    disturbed_archives: DashSet<Key>,
    set_queue: Arc<Queue<Key>>,
    status_queue: Arc<Queue<Key>>,
}

impl AddonSets {
    pub fn new(
        targets: &Arc<Targets>,
        serving: &AddonSetKinds,
        resource_sets: Option<Arc<resource_sets::ResourceSets>>,
    ) -> Arc<Self> {
        let shared = Arc::clone(&targets.shared);
        Arc::new(Self {
            has_bindings: serving.bindings.is_some(),
            sets: shared.hub.mirror(&serving.sets),
            bindings: shared.hub.mirror_if(serving.bindings.as_ref()),
            sources: Sources::new(),
            board: Board::default(),
            notes: DashMap::new(),
            memories: DashMap::new(),
            disturbed_archives: DashSet::new(),
            set_queue: Queue::new("addon_sets", SLOTS),
            status_queue: Queue::new("addon_set_statuses", SLOTS),
            targets: Arc::clone(targets),
            resource_sets,
            shared,
        })
    }

    /// Reads every set before any cluster's pass, which must know all that want its objects. Returns the work that
    /// goes on until the controller stops.
    pub async fn start(self: &Arc<Self>) -> impl Future<Output = ()> {
        self.sets.synced().await;
        self.bindings.synced().await;
        let changes = routes::Changes::subscribe(self);
        let first_pass = |key: Key| async move {
            if set_pass::run(Arc::clone(self), key.clone()).await != Next::Done {
                self.set_queue.wake(key, Priority::Normal);
            }
        };
        futures::stream::iter(self.sets.keys())
            .for_each_concurrent(16, first_pass)
            .await;
        async move {
            let stop = &self.targets.lifecycle.stop;
            tokio::join!(
                stop.run_until_cancelled(routes::follow(self, changes)),
                self.set_queue
                    .run(stop, |key, _| set_pass::run(Arc::clone(self), key)),
                self.status_queue
                    .run(stop, |key, _| status_pass::run(Arc::clone(self), key)),
            );
        }
    }

    /// Records what the last passes did.
    pub async fn finish(self: &Arc<Self>) {
        self.memories.clear();
        futures::future::join_all(
            self.sets
                .keys()
                .into_iter()
                .map(|key| status_pass::run(Arc::clone(self), key)),
        )
        .await;
    }
}
