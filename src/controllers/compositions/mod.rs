//! Crossplane's XRDs, claims, composites and Compositions.
//!
//! ```text
//! XRD ──> definition ──> CRDs, and an Offer: mirrors of both kinds
//!                                     │
//!          claim <──> composite <─────┘      Composition ──> revisions
//!                        │  ^                                    │
//!      composed resources ──┴── watches        pipeline <────────┘
//! ```
//!
//! The kinds of all XRDs share two queues, so to start a kind's controller is to start its mirror.

mod claim;
pub mod composite;
mod definition;
mod gauges;
mod instance;
mod offer;
mod packages;
mod revisions;
mod routes;
mod stored;

use std::sync::Arc;

use dashmap::DashMap;

use self::instance::Instance;
use self::offer::Offer;
use self::stored::{Composition, Function, Revision, Xrd};
use super::{Lifecycle, Shared};
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, builtin};
use crate::apply::{Memo, Syncer};
use crate::functions::{self, Functions};
use crate::runtime::shared_watches::SharedWatches;
use crate::runtime::{InstalledCrd, Mirror, ObjectVersion, Queue, SLOTS};

/// The CRDs that [`CompositionKinds::decide`] takes, in its order.
pub const CRDS: [&str; 4] = [
    "compositeresourcedefinitions.apiextensions.crossplane.io",
    "compositions.apiextensions.crossplane.io",
    "compositionrevisions.apiextensions.crossplane.io",
    "functions.pkg.crossplane.io",
];
/// The field manager of Crossplane's patches, and of ours under the client-side syncer.
const PATCH_MANAGER: &str = "crossplane";
/// Whom the API server credits with an object's fields at its first apply, if it has no record of them.
const UNKNOWN_MANAGER: &str = "before-first-apply";

/// The operator's choices for compositions. `cli::flags` fills them in.
#[derive(Clone)]
pub struct CompositionOptions {
    /// Claims are synced with their composites by server-side apply, and not by merge patches.
    pub server_side_claims: bool,
    pub functions: functions::KclOptions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CompositionKinds([Kind; 4]);

impl CompositionKinds {
    /// `None`, with a line in the log, if nothing is served.
    pub fn decide(definitions: [Option<InstalledCrd>; 4]) -> Option<Self> {
        let kinds: Option<Vec<_>> = definitions.into_iter().map(|crd| Some(crd?.kind)).collect();
        let serving = kinds.and_then(|kinds| kinds.try_into().ok()).map(Self);
        if serving.is_some() {
            tracing::info!("serving compositions");
        } else {
            tracing::warn!(
                "serving no compositions: the CRDs that `outfitter crds compositions` prints are not all installed"
            );
        }
        serving
    }
}

struct Controller {
    shared: Arc<Shared>,
    options: CompositionOptions,
    functions: Functions,
    syncer: Syncer,
    xrds: Mirror<Xrd>,
    compositions: Mirror<Composition>,
    revisions: Mirror<Revision>,
    packages: Mirror<Function>,
    crds: Mirror<ObjectVersion>,
    /// By the XRD's name.
    offers: DashMap<String, Arc<Offer>>,
    crd_memos: DashMap<String, [Memo; 2]>,
    memories: DashMap<Instance, instance::Memory>,
    claim_watches: SharedWatches<Instance>,
    composite_watches: SharedWatches<Instance>,
    xrd_queue: Arc<Queue<Key>>,
    composition_queue: Arc<Queue<Key>>,
    package_queue: Arc<Queue<Key>>,
    claim_queue: Arc<Queue<Instance>>,
    composite_queue: Arc<Queue<Instance>>,
    /// Claims that name one composite take turns at it, so that only one can bind it.
    binding_turns: DashMap<Instance, Arc<tokio::sync::Mutex<()>>>,
}

/// Serves until told to stop, and lets the passes that have begun finish.
pub async fn run(
    shared: Arc<Shared>,
    options: CompositionOptions,
    CompositionKinds([xrds, compositions, revisions, packages]): CompositionKinds,
    lifecycle: Lifecycle,
) {
    let (hub, claim_queue, composite_queue) = (
        &shared.hub,
        Queue::new("claims", SLOTS),
        Queue::new("composites", SLOTS),
    );
    let controller = Arc::new(Controller {
        functions: Functions::new(options.functions.clone()),
        syncer: Syncer::ServerSide {
            legacy_managers: vec![PATCH_MANAGER.into(), UNKNOWN_MANAGER.into()],
        },
        xrds: hub.mirror(&xrds),
        compositions: hub.mirror(&compositions),
        revisions: hub.mirror(&revisions),
        packages: hub.mirror(&packages),
        crds: hub.mirror(&builtin::CRD),
        offers: DashMap::new(),
        crd_memos: DashMap::new(),
        memories: DashMap::new(),
        claim_watches: SharedWatches::new(Arc::clone(&claim_queue)),
        composite_watches: SharedWatches::new(Arc::clone(&composite_queue)),
        xrd_queue: Queue::new("xrds", SLOTS),
        composition_queue: Queue::new("compositions", SLOTS),
        package_queue: Queue::new("functions", SLOTS),
        binding_turns: DashMap::new(),
        claim_queue,
        composite_queue,
        options,
        shared: Arc::clone(&shared),
    });
    let (stop, it) = (&lifecycle.stop, &controller);
    let synced = async {
        tokio::join!(
            it.xrds.synced(),
            it.compositions.synced(),
            it.revisions.synced(),
            it.packages.synced(),
            it.crds.synced()
        );
        hub.versions(SourceKind::Secret).synced().await;
    };
    if stop.run_until_cancelled(synced).await.is_none() {
        return;
    }
    let routes = routes::start(it);
    crate::telemetry::metrics::follow(Arc::downgrade(it));
    lifecycle.ready.set();
    tokio::join!(
        stop.run_until_cancelled(routes),
        it.xrd_queue
            .run(stop, |key, _| definition::run(Arc::clone(it), key)),
        it.composition_queue
            .run(stop, |key, _| revisions::run(Arc::clone(it), key)),
        it.package_queue
            .run(stop, |key, _| packages::run(Arc::clone(it), key)),
        it.claim_queue
            .run(stop, |instance, _| claim::run(Arc::clone(it), instance)),
        it.composite_queue
            .run(stop, |instance, _| composite::run(Arc::clone(it), instance)),
    );
}
