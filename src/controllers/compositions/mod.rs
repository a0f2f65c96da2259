//! Crossplane's XRDs, claims, composites and Compositions.
//!
//! ```text
//! XRD ──> definition ──> CRDs, and a ServedXrd: mirrors of both kinds
//!                                     │
//!          claim <──> composite <─────┘      Composition ──> revisions
//!                        │  ^                                    │
//!      composed resources ──┴── watches        pipeline <────────┘
//! ```
//!
//! An *instance* is a claim or a composite. The instances of all XRDs share two queues, so serving
//! a new kind takes no more than starting its mirror.

mod claim;
mod composed;
pub mod composite;
mod definition;
mod gauges;
mod instance;
mod object_json;
mod packages;
mod revisions;
mod routes;
mod served;
mod store;
mod stored;

use std::sync::Arc;

use dashmap::DashMap;

use self::composed::ComposedMirrors;
use self::definition::CrdMemos;
use self::instance::{InstanceId, InstanceMemory};
use self::packages::ManagedRuntimes;
use self::served::ServedXrd;
use self::stored::{Composition, CompositionRevision, FunctionPackage, Xrd};
use super::{Lifecycle, Shared};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, builtin};
use crate::apply::Syncer;
use crate::client::limits::SLOTS;
use crate::functions::{FunctionOptions, Functions};
use crate::runtime::shared_watches::SharedWatches;
use crate::runtime::{Hub, InstalledCrd, Mirror, ObjectVersion, Queue};
use crate::telemetry::metrics;

/// The CRDs that [`CompositionKinds::decide`] takes, in its order.
pub const CRDS: [&str; 4] = [
    "compositeresourcedefinitions.apiextensions.crossplane.io",
    "compositions.apiextensions.crossplane.io",
    "compositionrevisions.apiextensions.crossplane.io",
    "functions.pkg.crossplane.io",
];
/// The field manager of Crossplane's patches, and of ours when claims are synced by merge patches.
const PATCH_MANAGER: &str = "crossplane";
/// The field manager to which the API server assigns an object's fields at its first apply, if the
/// object has no `managedFields`.
const UNKNOWN_MANAGER: &str = "before-first-apply";

/// The operator's choices for compositions. `cli::flags` fills them in.
#[derive(Clone)]
pub struct CompositionOptions {
    /// Claims are synced with their composites by server-side apply, and not by merge patches.
    pub server_side_claims: bool,
    pub functions: FunctionOptions,
    /// Where the packages of Functions are run, if anywhere.
    pub function_namespace: Option<String>,
}

/// The kinds of [`CRDS`], in the versions that the hub serves.
#[derive(Clone, Debug, PartialEq)]
pub struct CompositionKinds {
    xrd: Kind,
    composition: Kind,
    revision: Kind,
    function: Kind,
}

impl CompositionKinds {
    /// `None` unless all of the CRDs are installed. It logs the decision.
    pub fn decide(definitions: [Option<InstalledCrd>; 4]) -> Option<Self> {
        let [Some(xrd), Some(composition), Some(revision), Some(function)] = definitions else {
            tracing::warn!(
                "serving no compositions: the CRDs that `outfitter crds compositions` prints are \
                 not all installed"
            );
            return None;
        };
        tracing::info!("serving compositions");
        Some(Self {
            xrd: xrd.kind,
            composition: composition.kind,
            revision: revision.kind,
            function: function.kind,
        })
    }
}

/// What the passes of all five queues share.
struct CompositionController {
    shared: Arc<Shared>,
    options: CompositionOptions,
    functions: Functions,
    /// `None` unless the operator has given a namespace for them.
    runtimes: Option<ManagedRuntimes>,
    /// Applies CRDs and composed resources.
    syncer: Syncer,

    xrds: Mirror<Xrd>,
    compositions: Mirror<Composition>,
    revisions: Mirror<CompositionRevision>,
    packages: Mirror<FunctionPackage>,
    crds: Mirror<ObjectVersion>,
    composed: ComposedMirrors,

    /// By the XRD's name.
    served_xrds: DashMap<String, Arc<ServedXrd>>,
    /// By the XRD's name.
    crd_memos: DashMap<String, CrdMemos>,
    /// A pass takes its instance's entry out, and puts it back when it ends.
    memories: DashMap<InstanceId, InstanceMemory>,
    /// A lock for each composite that a claim is working on. Claims that name the same composite
    /// take turns, so that only one of them can bind it.
    binding_locks: DashMap<InstanceId, Arc<tokio::sync::Mutex<()>>>,
    claim_watches: SharedWatches<InstanceId>,
    composite_watches: SharedWatches<InstanceId>,

    xrd_queue: Arc<Queue<Key>>,
    composition_queue: Arc<Queue<Key>>,
    package_queue: Arc<Queue<Key>>,
    claim_queue: Arc<Queue<InstanceId>>,
    composite_queue: Arc<Queue<InstanceId>>,
}

impl CompositionController {
    /// Starts the mirrors.
    fn new(shared: &Arc<Shared>, options: CompositionOptions, kinds: &CompositionKinds) -> Self {
        let hub = &shared.hub;
        let claim_queue = Queue::new("claims", SLOTS);
        let composite_queue = Queue::new("composites", SLOTS);
        let package_queue = Queue::new("functions", SLOTS);
        let namespace = options.function_namespace.as_ref();
        Self {
            shared: Arc::clone(shared),
            runtimes: namespace.map(|it| ManagedRuntimes::new(hub, it, &package_queue)),
            functions: Functions::new(options.functions.clone()),
            options,
            syncer: Syncer::ServerSide {
                legacy_managers: vec![PATCH_MANAGER.into(), UNKNOWN_MANAGER.into()],
            },
            xrds: hub.mirror_with(Some(&kinds.xrd), stored::shrink),
            compositions: hub.mirror_with(Some(&kinds.composition), stored::shrink),
            revisions: hub.mirror_with(Some(&kinds.revision), stored::shrink),
            packages: hub.mirror_with(Some(&kinds.function), stored::shrink),
            crds: hub.mirror(&builtin::CRD),
            composed: ComposedMirrors::default(),
            served_xrds: DashMap::new(),
            crd_memos: DashMap::new(),
            memories: DashMap::new(),
            binding_locks: DashMap::new(),
            claim_watches: SharedWatches::new(Arc::clone(&claim_queue)),
            composite_watches: SharedWatches::new(Arc::clone(&composite_queue)),
            xrd_queue: Queue::new("xrds", SLOTS),
            composition_queue: Queue::new("compositions", SLOTS),
            package_queue,
            claim_queue,
            composite_queue,
        }
    }

    async fn mirrors_synced(&self) {
        tokio::join!(
            self.xrds.synced(),
            self.compositions.synced(),
            self.revisions.synced(),
            self.packages.synced(),
            self.crds.synced()
        );
        self.hub().versions(SourceKind::Secret).synced().await;
    }

    fn hub(&self) -> &Hub {
        &self.shared.hub
    }

    /// `None` if the kinds of the XRD of this name are not being served.
    fn served_xrd(&self, name: &str) -> Option<Arc<ServedXrd>> {
        self.served_xrds.get(name).map(|entry| Arc::clone(&entry))
    }

    fn queue_of(&self, side: Side) -> &Queue<InstanceId> {
        match side {
            Side::Composite => &self.composite_queue,
            Side::Claim => &self.claim_queue,
        }
    }

    fn watches_of(&self, side: Side) -> &SharedWatches<InstanceId> {
        match side {
            Side::Composite => &self.composite_watches,
            Side::Claim => &self.claim_watches,
        }
    }
}

/// Serves until told to stop, and lets the passes that have begun finish.
pub async fn run(
    shared: Arc<Shared>,
    options: CompositionOptions,
    kinds: CompositionKinds,
    lifecycle: Lifecycle,
) {
    let controller = Arc::new(CompositionController::new(&shared, options, &kinds));
    let stop = &lifecycle.stop;
    let synced = stop.run_until_cancelled(controller.mirrors_synced()).await;
    if synced.is_none() {
        return;
    }
    let routes = routes::start(&controller);
    metrics::follow(Arc::downgrade(&controller));
    lifecycle.ready.set();

    let handle = || Arc::clone(&controller);
    tokio::join!(
        stop.run_until_cancelled(routes),
        controller
            .xrd_queue
            .run(stop, |key, _| definition::run(handle(), key)),
        controller
            .composition_queue
            .run(stop, |key, _| revisions::run(handle(), key)),
        controller
            .package_queue
            .run(stop, |key, _| packages::run(handle(), key)),
        controller
            .claim_queue
            .run(stop, |id, _| claim::run(handle(), id)),
        controller
            .composite_queue
            .run(stop, |id, _| composite::run(handle(), id)),
    );
}
