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
pub use revision::{Part, Revision, Shelved};
pub use status::{Bucket, standing};
pub use stored::{Binding, Set, binding_key};

pub use withdrawal::is_over_half;

use self::board::Board;
use super::sources::Sources;
use super::targets::Targets;
use super::{Shared, resource_sets};
use crate::api::{Key, Kind, Target};
use crate::hub::{Definition, Mirror, Next, Priority, Queue, SLOTS};

#[derive(Clone, Debug, PartialEq)]
pub struct Serving {
    sets: Kind,
    /// Without bindings nothing is delivered, but a set can still be deleted.
    bindings: Option<Kind>,
}

impl Serving {
    pub fn decide(sets: Option<Definition>, bindings: Option<Definition>) -> Option<Self> {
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

pub(super) struct Controller {
    shared: Arc<Shared>,
    targets: Arc<Targets>,
    resource_sets: Option<Arc<resource_sets::Controller>>,
    has_bindings: bool,
    sets: Mirror<Set>,
    bindings: Mirror<Binding>,
    sources: Sources<Shelved>,
    board: Board,
    /// What each set's pass, and each cluster's, leaves for its next one.
    notes: DashMap<Key, set_pass::Notes>,
    memories: DashMap<Target, cluster::Memory>,
    /// Sets whose revision Secrets someone else has changed.
    disturbed_archives: DashSet<Key>,
    set_queue: Arc<Queue<Key>>,
    status_queue: Arc<Queue<Key>>,
}

impl Controller {
    pub fn new(
        targets: &Arc<Targets>,
        serving: &Serving,
        resource_sets: Option<Arc<resource_sets::Controller>>,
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
