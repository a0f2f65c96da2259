//! What both kinds of set run in: mirrors, queues, the board, start-up, status writing and gauges.
//!
//! ```text
//! hub changes ──> routes ──> set pass ──> Board <──> cluster pass ──> workload cluster
//!                               ^           │             ^
//!                  Fetcher ─────┘           v             └── Fleet: targets, and their queue
//!                                      status pass
//! ```
//!
//! A kind of set brings the rest as a [`SetController`].

mod board;
mod fleet;
mod gauges;
mod routes;
mod startup;
mod status;
mod visit;

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;

pub use self::board::{Board, BoardRow, kind_name};
pub use self::fleet::Fleet;
pub use self::gauges::{ClusterState, FleetGauges, SetGauges};
pub use self::startup::Startup;
pub use self::status::{EventLimit, StatusChange, StatusEvent, StatusUpdate};
pub use self::visit::{Access, ConnectionUse, ContactResult, Visit, after_hub_error, hub_failure};
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, Stored, TargetKind};
use crate::client::limits;
use crate::runtime::{
    Hub, Mirror, MirrorChange, MirrorIndex, Next, ObjectVersion, Priority, Queue,
};
use crate::sources::{Fetcher, FromSource, SourcesPending};
use crate::targets::{SetKind, TargetChange};

/// A restore or a move can bring a binding ahead of its Cluster or its sets. A binding younger than
/// this does not lose anything for their absence.
pub const ORPHAN_GRACE: Duration = Duration::from_mins(5);
/// How often the write of a binding is tried if someone else keeps changing it.
pub const BINDING_WRITE_TRIES: usize = 5;
/// How many sets are read at once during start-up.
const FIRST_PASSES_AT_ONCE: usize = 16;

/// The delay of a timer for `time`. The wall clock can jump, so a pass looks again within an hour.
pub fn delay_until(time: Timestamp) -> Duration {
    let delay = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    delay.min(Duration::from_hours(1))
}

pub fn age(created: Timestamp) -> Duration {
    Duration::try_from(Timestamp::now().duration_since(created)).unwrap_or_default()
}

pub type StoredSet<C> = Stored<<C as SetController>::Spec, <C as SetController>::Status>;

/// What is particular to one kind of set.
pub trait SetController: Sized + Send + Sync + 'static {
    const KIND: SetKind;
    /// How often the status is rewritten while only its counts move.
    const COUNTS_INTERVAL: Duration;

    type Spec: PartialEq + Send + Sync + 'static;
    type Status: PartialEq + Send + Sync + 'static;
    type Binding: PartialEq + Send + Sync + 'static;
    type Source: FromSource;
    /// What the board holds of a set: its plan, and where its clusters stand.
    type Standings: Send;

    fn shell(&self) -> &Shell<Self>;

    fn sources(spec: &Self::Spec) -> impl Iterator<Item = SourceRef>;

    /// The UID of `kube-system` that the binding records.
    fn cluster_id(binding: &Self::Binding) -> Option<&String>;

    /// How long changes in the fleet are collected before the set's pass.
    fn pass_delay(standings: &Self::Standings) -> Duration;

    /// Reads the set and its sources, and puts its plan on the board.
    fn set_pass(&self, key: &Key) -> impl Future<Output = Result<Next, SourcesPending>> + Send;

    /// `None` if the stored status is right, or if the set's own pass has to come first.
    fn status_update(
        &self,
        set: &StoredSet<Self>,
        row: &BoardRow<Self::Standings>,
    ) -> Option<StatusUpdate>;

    /// `None` if the set has no plan yet.
    fn gauges(&self, set: &Key, row: &BoardRow<Self::Standings>) -> Option<SetGauges>;

    /// Called once, when every set has had its first pass.
    fn started(&self) {}

    /// The shell has woken the set itself. This may wake others.
    fn set_changed(&self, _change: &MirrorChange<StoredSet<Self>>) {}

    /// The shell has woken the sets that list the Secret or ConfigMap. This may wake its owners.
    fn source_changed(&self, kind: SourceKind, change: &MirrorChange<ObjectVersion>);

    fn target_changed(&self, change: TargetChange);

    /// Its labels have changed.
    fn namespace_changed(&self, _name: &str) {}

    fn binding_changed(&self, change: MirrorChange<Self::Binding>);
}

pub struct Shell<C: SetController> {
    pub fleet: Arc<Fleet>,
    pub sets: Mirror<StoredSet<C>>,
    pub bindings: Mirror<C::Binding>,
    pub startup: Startup,
    /// The bindings, by the UID of their `kube-system`. Targets that share one are *twins*.
    pub twins: MirrorIndex<String>,
    pub sources: Arc<Fetcher<C::Source>>,
    pub board: Board<C::Standings>,
    pub set_queue: Arc<Queue<Key>>,
    pub status_queue: Arc<Queue<Key>>,
    _fetching: AbortOnDropHandle<()>,
}

impl<C: SetController> Shell<C> {
    pub fn new(
        fleet: &Arc<Fleet>,
        sets: Mirror<StoredSet<C>>,
        bindings: Mirror<C::Binding>,
    ) -> Self {
        // These names are the `queue` label of metrics.
        let [set_queue, status_queue, source_queue] = match C::KIND {
            SetKind::ResourceSet => [
                "resource_sets",
                "resource_set_statuses",
                "resource_set_sources",
            ],
            SetKind::AddonSet => ["addon_sets", "addon_set_statuses", "addon_set_sources"],
        };
        let set_queue = Queue::new(set_queue, limits::SLOTS);
        let hub = Arc::clone(&fleet.shared.hub);
        let sources = Fetcher::new(hub, source_queue, Arc::clone(&set_queue));
        let inventory = &fleet.inventory;
        let clusters = inventory.first_list(TargetKind::Cluster);
        let mut needed = vec![clusters, sets.first_list(), bindings.first_list()];
        let mut optional = Vec::new();
        let mut far_reaching = &[][..];
        if C::KIND == SetKind::AddonSet {
            needed.push(inventory.first_list(TargetKind::ProviderConfig));
            optional.extend(TargetKind::ALL.map(|kind| inventory.first_list(kind)));
            optional.push(inventory.namespaces.first_list());
            far_reaching = fleet.shared.tenancy.far_reaching();
        }
        Self {
            fleet: Arc::clone(fleet),
            startup: Startup::new(needed, optional),
            sets,
            twins: MirrorIndex::of(&bindings, |it| Vec::from_iter(C::cluster_id(it).cloned())),
            bindings,
            _fetching: AbortOnDropHandle::new(tokio::spawn(Arc::clone(&sources).run())),
            sources,
            board: Board::new(C::KIND, far_reaching),
            set_queue,
            status_queue: Queue::new(status_queue, limits::SLOTS),
        }
    }

    pub fn hub(&self) -> &Hub {
        &self.fleet.shared.hub
    }

    /// Whether `--watch-filter` leaves the set to us.
    pub fn serves(&self, set: &StoredSet<C>) -> bool {
        self.fleet
            .shared
            .passes_filter(set.metadata.labels.as_ref())
    }
}

/// Gives every set its first pass, and then serves the sets until the controller stops.
///
/// No cluster's pass is admitted before those first passes have ended. It must know every set that
/// wants one of the cluster's objects, and it writes the binding once for all of them.
pub async fn run<C: SetController>(controller: &Arc<C>) {
    let shell = controller.shell();
    let stop = &shell.fleet.lifecycle.stop;
    if stop
        .run_until_cancelled(shell.startup.listed())
        .await
        .is_none()
    {
        return;
    }
    let routes = routes::follow(&**controller);
    if stop
        .run_until_cancelled(first_passes(&**controller))
        .await
        .is_none()
    {
        return;
    }
    controller.started();
    shell.startup.finish(&shell.fleet.queue);

    tokio::join!(
        stop.run_until_cancelled(routes),
        shell
            .set_queue
            .run(stop, |key, _| set_pass(Arc::clone(controller), key)),
        shell
            .status_queue
            .run(stop, |key, _| status::write(Arc::clone(controller), key)),
    );
}

/// Records what the last passes did.
pub async fn write_last_statuses<C: SetController>(controller: &Arc<C>) {
    if !controller.shell().startup.has_started() {
        return;
    }
    let keys = controller.shell().sets.keys().into_iter();
    futures::future::join_all(keys.map(|key| status::write(Arc::clone(controller), key))).await;
}

async fn first_passes<C: SetController>(controller: &C) {
    futures::stream::iter(controller.shell().sets.keys())
        .for_each_concurrent(FIRST_PASSES_AT_ONCE, |key| first_pass(controller, key))
        .await;
}

async fn first_pass<C: SetController>(controller: &C, key: Key) {
    let shell = controller.shell();
    loop {
        let next_fetch = shell.sources.next_fetch();
        match controller.set_pass(&key).await {
            Ok(Next::Done) => return,
            Ok(_) => return shell.set_queue.wake(key, Priority::Normal),
            Err(SourcesPending) => next_fetch.await,
        }
    }
}

async fn set_pass<C: SetController>(controller: Arc<C>, key: Key) -> Next {
    // The fetcher wakes a set whose sources were pending.
    controller.set_pass(&key).await.unwrap_or(Next::Done)
}
