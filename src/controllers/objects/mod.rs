//! provider-kubernetes' kinds: Objects, provider configs and collections.
//!
//! ```text
//! config, its Secret ──> config::probe ──> ConfigConnection ──> pass ──> target
//!                             │                │                 ^
//!                             v                v                 └── watches of targets
//!                       config::status    collection                 and referents
//!                                              └──> observe-only Objects
//! ```
//!
//! An Object's *target* is the resource that its manifest describes. A *referent* is a resource on
//! the hub that it names in `spec.references`. One controller serves both the cluster-scoped and
//! the namespaced API group; a key has a namespace only in the second.

mod at_provider;
mod collection;
mod config;
mod details;
mod gauges;
mod metadata;
mod object;
mod options;
mod pass;
mod policy;
mod readiness;
mod record;
mod references;
mod resource;
mod routes;
mod scoped;
mod serving;
mod users;

use std::sync::Arc;
use std::time::Instant;

pub use at_provider::has_redacted_secret;
use dashmap::DashMap;
use kube::core::ObjectMeta;
pub use options::{ObjectOptions, ObjectScope, SyncMethod, parse_poll_interval};
use parking_lot::Mutex;
pub use serving::{CRDS, ObjectKinds};

use self::collection::StoredCollection;
use self::config::{ConfigConnection, StoredConfig};
use self::object::StoredObject;
use self::pass::ObjectMemory;
use self::scoped::Scoped;
use self::users::Users;
use super::{Lifecycle, Shared};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId};
use crate::apply::Syncer;
use crate::client::limits::SLOTS;
use crate::runtime::shared_watches::SharedWatches;
use crate::runtime::{FirstList, Mirror, Pace, Queue};
use crate::telemetry::metrics;

struct ObjectController {
    shared: Arc<Shared>,
    options: ObjectOptions,
    serving: ObjectKinds,
    syncer: Syncer,
    objects: Scoped<Mirror<StoredObject>>,
    collections: Scoped<Mirror<StoredCollection>>,
    provider_configs: Scoped<Mirror<StoredConfig>>,
    cluster_configs: Mirror<StoredConfig>,
    users: Users,
    connections: DashMap<TargetId, ConfigConnection>,
    watches: SharedWatches<Key>,
    memories: DashMap<Key, ObjectMemory>,
    /// When each Object was edited, until its target has that edit. This times the delivery.
    undelivered_edits: DashMap<Key, Instant>,
    /// Limits the rate of polls, retries and repairs. A pass for an edit is not limited.
    pace: Mutex<Pace>,
    /// Objects change a referent's finalizers one at a time, or their writes would conflict. The
    /// hash of the referent's key chooses the lock.
    referent_locks: [tokio::sync::Mutex<()>; 32],
    object_queue: Arc<Queue<Key>>,
    collection_queue: Arc<Queue<Key>>,
    probe_queue: Arc<Queue<TargetId>>,
    config_status_queue: Arc<Queue<TargetId>>,
}

/// Serves until told to stop, and lets the passes that have begun finish.
pub async fn run(
    shared: Arc<Shared>,
    options: ObjectOptions,
    serving: ObjectKinds,
    lifecycle: Lifecycle,
) {
    let controller = Arc::new(ObjectController::new(shared, options, serving));
    let stop = &lifecycle.stop;
    let lists = controller.first_lists();
    let can_start = async {
        // Nothing can be done without kubeconfigs. Any other kind is served once it is listed.
        let secrets = controller.shared.hub.versions(SourceKind::Secret);
        secrets.synced().await;
        for list in &lists {
            list.tried().await;
        }
    };
    let Some(()) = stop.run_until_cancelled(can_start).await else {
        return;
    };
    let routes = routes::start(&controller);
    metrics::follow(Arc::downgrade(&controller));
    let announce_ready = stop.run_until_cancelled(async {
        for list in &lists {
            list.answered().await;
        }
        lifecycle.ready.set();
    });

    let objects = controller.object_queue.run(stop, |key, turn| {
        pass::run(Arc::clone(&controller), key, turn)
    });
    let collections = controller
        .collection_queue
        .run(stop, |key, _| collection::run(Arc::clone(&controller), key));
    let probes = controller.probe_queue.run(stop, |config, turn| {
        config::probe(Arc::clone(&controller), config, turn)
    });
    let config_statuses = controller.config_status_queue.run(stop, |config, _| {
        config::write_status(Arc::clone(&controller), config)
    });
    let routes = stop.run_until_cancelled(routes);
    tokio::join!(
        announce_ready,
        routes,
        objects,
        collections,
        probes,
        config_statuses
    );
}

impl ObjectController {
    /// Starts the watches of the kinds that are installed.
    fn new(shared: Arc<Shared>, options: ObjectOptions, serving: ObjectKinds) -> Self {
        let hub = &shared.hub;
        let rate = options.max_reconcile_rate;
        let object_queue = Queue::new("objects", rate as usize);
        Self {
            objects: serving.objects.map(|kind| hub.mirror_if(kind.as_ref())),
            collections: serving
                .collections
                .map(|kind| hub.mirror_with(kind.as_ref(), metadata::trim)),
            provider_configs: serving
                .provider_configs
                .map(|kind| hub.mirror_with(kind.as_ref(), metadata::trim)),
            cluster_configs: hub.mirror_with(serving.cluster_configs.as_ref(), metadata::trim),
            syncer: options.syncer(),
            users: Users::default(),
            connections: DashMap::new(),
            watches: SharedWatches::new(Arc::clone(&object_queue)),
            memories: DashMap::new(),
            undelivered_edits: DashMap::new(),
            pace: Pace::new(rate, 10 * rate).into(),
            referent_locks: Default::default(),
            object_queue,
            collection_queue: Queue::new("collections", SLOTS),
            probe_queue: Queue::new("config_probes", SLOTS),
            config_status_queue: Queue::new("config_statuses", SLOTS),
            shared,
            options,
            serving,
        }
    }

    fn first_lists(&self) -> Vec<FirstList> {
        let config_maps = self.shared.hub.versions(SourceKind::ConfigMap);
        let mut lists = vec![config_maps.first_list(), self.cluster_configs.first_list()];
        lists.extend(self.objects.both().map(Mirror::first_list));
        lists.extend(self.collections.both().map(Mirror::first_list));
        lists.extend(self.provider_configs.both().map(Mirror::first_list));
        lists
    }

    /// The mirror that holds this config.
    fn configs(&self, config: &TargetId) -> &Mirror<StoredConfig> {
        match config {
            TargetId::ClusterProviderConfig(_) => &self.cluster_configs,
            // No Object or collection names another inventory.
            _ => self.provider_configs.of(config.key()),
        }
    }

    /// `None` if the Object does not exist, or is not ours to serve.
    fn served_object(&self, key: &Key) -> Option<Arc<StoredObject>> {
        let object = self.objects.of(key).get(key);
        object.filter(|object| self.serves(key, &object.metadata))
    }

    /// Whether `--namespace` and `--watch-filter` leave this object to us.
    fn serves(&self, key: &Key, metadata: &ObjectMeta) -> bool {
        self.shared.hub.watches(&key.namespace)
            && self.shared.passes_filter(metadata.labels.as_ref())
    }

    /// Whether this Object or config must stay within its own namespace on the hub.
    fn is_confined(&self, key: &Key) -> bool {
        !key.namespace.is_empty() && !self.options.allow_cross_namespace
    }
}
