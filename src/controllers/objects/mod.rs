//! provider-kubernetes' kinds: Objects, their configs, and collections. One controller serves both API groups.
//!
//! ```text
//! config, its Secret ──> config::probe ──> Connection ──> pass ──> target
//!                             │                │            ^
//!                             v                v            └── Watches: targets and references
//!                       config::status    collection ──> observe-only Objects
//! ```
//!
//! An Object's key says which group it is of: only those of the namespaced group have a namespace.

mod at_provider;
mod collection;
mod config;
mod details;
mod gauges;
mod ledger;
mod object;
mod options;
mod pass;
mod policy;
mod readiness;
mod references;
mod routes;
mod serving;
mod users;

use std::sync::Arc;

use dashmap::DashMap;
pub use options::{ObjectOptions, ObjectScope, SyncMethod, parse_poll_interval};
use parking_lot::Mutex;
pub use serving::{CRDS, ObjectKinds};

use self::collection::Collection;
use self::config::{Config, Connection};
use self::object::Object;
use self::users::Users;
use super::{Lifecycle, Shared};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId};
use crate::apply::Syncer;
use crate::runtime::shared_watches::SharedWatches;
use crate::runtime::{Mirror, Pace, Queue, SLOTS};
use crate::telemetry::metrics;

/// Something of which each API group has its own.
#[derive(Clone, Debug, PartialEq)]
struct Scoped<T> {
    cluster: T,
    namespaced: T,
}

impl<T> Scoped<T> {
    fn of(&self, key: &Key) -> &T {
        if key.namespace.is_empty() {
            &self.cluster
        } else {
            &self.namespaced
        }
    }

    fn both(&self) -> [&T; 2] {
        [&self.cluster, &self.namespaced]
    }

    fn map<U>(&self, convert: impl Fn(&T) -> U) -> Scoped<U> {
        Scoped {
            cluster: convert(&self.cluster),
            namespaced: convert(&self.namespaced),
        }
    }
}

struct Controller {
    shared: Arc<Shared>,
    options: ObjectOptions,
    serving: ObjectKinds,
    syncer: Syncer,
    objects: Scoped<Mirror<Object>>,
    collections: Scoped<Mirror<Collection>>,
    provider_configs: Scoped<Mirror<Config>>,
    cluster_configs: Mirror<Config>,
    users: Users,
    connections: DashMap<TargetId, Connection>,
    watches: SharedWatches<Key>,
    memories: DashMap<Key, pass::Memory>,
    /// When each Object was edited whose target does not have that edit yet.
    edits: DashMap<Key, std::time::Instant>,
    /// Limits the passes that no edit asked for.
    pace: Mutex<Pace>,
    /// Objects take turns at a referent's finalizers, or they would conflict with each other.
    referent_turns: [tokio::sync::Mutex<()>; 32],
    object_queue: Arc<Queue<Key>>,
    collection_queue: Arc<Queue<Key>>,
    probe_queue: Arc<Queue<TargetId>>,
    config_queue: Arc<Queue<TargetId>>,
}

/// Serves until told to stop, and lets the passes that have begun finish.
pub async fn run(
    shared: Arc<Shared>,
    options: ObjectOptions,
    serving: ObjectKinds,
    lifecycle: Lifecycle,
) {
    let rate = options.max_reconcile_rate;
    let object_queue = Queue::new("objects", rate as usize);
    let controller = Arc::new(Controller {
        objects: serving
            .objects
            .map(|kind| shared.hub.mirror_if(kind.as_ref())),
        collections: serving
            .collections
            .map(|kind| shared.hub.mirror_if(kind.as_ref())),
        provider_configs: serving
            .provider_configs
            .map(|kind| shared.hub.mirror_if(kind.as_ref())),
        cluster_configs: shared.hub.mirror_if(serving.cluster_configs.as_ref()),
        syncer: options.syncer(),
        users: Users::default(),
        connections: DashMap::new(),
        watches: SharedWatches::new(Arc::clone(&object_queue)),
        memories: DashMap::new(),
        edits: DashMap::new(),
        pace: Pace::new(rate, 10 * rate).into(),
        referent_turns: Default::default(),
        object_queue,
        collection_queue: Queue::new("collections", SLOTS),
        probe_queue: Queue::new("config_probes", SLOTS),
        config_queue: Queue::new("config_statuses", SLOTS),
        shared,
        options,
        serving,
    });
    let stop = &lifecycle.stop;
    if stop
        .run_until_cancelled(controller.synced())
        .await
        .is_none()
    {
        return;
    }
    let routes = routes::start(&controller);
    metrics::follow(Arc::downgrade(&controller));
    lifecycle.ready.set();
    tokio::join!(
        stop.run_until_cancelled(routes),
        controller.object_queue.run(stop, |key, turn| pass::run(
            Arc::clone(&controller),
            key,
            turn
        )),
        controller
            .collection_queue
            .run(stop, |key, _| collection::run(Arc::clone(&controller), key)),
        controller
            .probe_queue
            .run(stop, |target, turn| config::probe(
                Arc::clone(&controller),
                target,
                turn
            )),
        controller
            .config_queue
            .run(stop, |target, _| config::write_status(
                Arc::clone(&controller),
                target
            )),
    );
}

impl Controller {
    async fn synced(&self) {
        for key in [Key::default(), Key::new("any", "")] {
            self.objects.of(&key).synced().await;
            self.collections.of(&key).synced().await;
            self.provider_configs.of(&key).synced().await;
        }
        self.cluster_configs.synced().await;
        for kind in SourceKind::ALL {
            self.shared.hub.versions(kind).synced().await;
        }
    }

    fn configs(&self, target: &TargetId) -> &Mirror<Config> {
        match target {
            TargetId::ClusterProviderConfig(_) => &self.cluster_configs,
            // No Object or collection names a Cluster.
            TargetId::ProviderConfig(key) | TargetId::Cluster(key) => self.provider_configs.of(key),
        }
    }

    /// Whether `--namespace` and `--watch-filter` leave this object to us.
    fn serves(&self, key: &Key, metadata: &kube::core::ObjectMeta) -> bool {
        self.shared.hub.watches(&key.namespace)
            && self.shared.passes_filter(metadata.labels.as_ref())
    }

    /// Whether this Object or config must stay within its own namespace on the hub.
    fn is_confined(&self, key: &Key) -> bool {
        !key.namespace.is_empty() && !self.options.allow_cross_namespace
    }
}
