//! What the passes tell each other: each set's intent, and where its clusters stand.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::ResourceSets;
use super::intent::ResourceSetPlan;
use super::set::ResourceSetMode;
use super::status::{self, Tally};
use crate::api::Key;
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::cluster_api::resource_set::KIND;
use crate::runtime::Priority;
use crate::targets::{SetKind, Target};
use crate::telemetry::metrics;

/// Lets the results of a burst of clusters go into one status write.
const STATUS_DELAY: Duration = Duration::from_millis(150);

#[derive(Default)]
pub struct Board(Mutex<Rows>);

#[derive(Default)]
struct Rows {
    sets: BTreeMap<Key, Row>,
    /// Why the hub failed a cluster's last pass, which its binding therefore cannot say.
    unrecorded: HashMap<Key, String>,
}

pub struct Row {
    pub intent: Arc<ResourceSetPlan>,
    pub tally: Tally,
    pub status_written: Option<Instant>,
    /// Clusters whose running pass may yet put this set in their binding.
    busy: HashSet<String>,
    /// Since when each cluster has lacked what the set wants.
    waiting: HashMap<String, Instant>,
}

impl Row {
    /// Says whether the standing is news.
    fn put(&mut self, cluster: &str, standing: Option<(ApplyState, String)>) -> bool {
        match standing.as_ref().map(|(state, _)| *state) {
            Some(ApplyState::Pending | ApplyState::Failed | ApplyState::Unreachable) => {
                self.waiting
                    .entry(cluster.into())
                    .or_insert_with(Instant::now);
            }
            state => {
                if let Some(since) = self
                    .waiting
                    .remove(cluster)
                    .filter(|_| state == Some(ApplyState::Applied))
                {
                    metrics::DELIVERY_DURATION
                        .with_label_values(&[KIND])
                        .observe(since.elapsed().as_secs_f64());
                }
            }
        }
        self.tally.put(cluster, standing)
    }
}

impl Board {
    pub fn with<T>(&self, set: &Key, read: impl FnOnce(&mut Row) -> T) -> Option<T> {
        self.0.lock().sets.get_mut(set).map(read)
    }

    pub fn remove(&self, set: &Key) {
        self.0.lock().sets.remove(set);
    }

    /// The intents for a cluster's pass. No set among them is released before [`ResourceSets::end_pass`].
    pub fn begin_pass(&self, cluster: &Key) -> Vec<Arc<ResourceSetPlan>> {
        let mut rows = self.0.lock();
        let claim = |(_, row): (_, &mut Row)| {
            if row.intent.role == ResourceSetMode::Active {
                row.busy.insert(cluster.name.clone());
            }
            Arc::clone(&row.intent)
        };
        beside(&mut rows.sets, cluster).map(claim).collect()
    }
}

impl ResourceSets {
    /// Makes `intent` the set's, and wakes the clusters that it concerns unless nothing has changed.
    pub(super) fn publish(&self, set: &Key, intent: ResourceSetPlan) {
        let mut rows = self.board.0.lock();
        if rows.sets.get(set).is_some_and(|row| *row.intent == intent) {
            return;
        }
        let (busy, status_written) = rows
            .sets
            .remove(set)
            .map(|row| (row.busy, row.status_written))
            .unwrap_or_default();
        let mut row = Row {
            intent: Arc::new(intent),
            tally: Tally::default(),
            status_written,
            busy,
            waiting: HashMap::new(),
        };
        let selected =
            |cluster: &Target| self.serves(cluster) && row.intent.selects(&cluster.labels);
        let mut clusters = self
            .targets
            .inventory
            .in_scope_of(SetKind::ResourceSet, set);
        clusters.retain(|(_, cluster)| selected(cluster));
        for (target, cluster) in clusters {
            let key = target.key().clone();
            let binding = self.bindings.get(&key);
            let standing = status::standing(&row.intent, &cluster, binding.as_deref());
            row.put(
                &key.name,
                Some(overruled(standing, rows.unrecorded.get(&key))),
            );
            // A new set is an update to a cluster that has others, and must not hold up one that has nothing.
            let first = binding.is_none_or(|it| {
                it.spec
                    .bindings
                    .iter()
                    .all(|entry| entry.resources.is_empty())
            });
            self.wake_cluster(
                key,
                if first {
                    Priority::Urgent
                } else {
                    Priority::Normal
                },
            );
        }
        let named = self
            .bindings
            .select(&set.namespace, |binding| binding.names(&set.name));
        for cluster in named
            .into_iter()
            .map(|(key, _)| key)
            .chain(row.busy.iter().map(|name| set.sibling(name)))
        {
            self.wake_cluster(cluster, Priority::Normal);
        }
        rows.sets.insert(set.clone(), row);
        self.status_queue.wake_within(set.clone(), STATUS_DELAY);
    }

    /// Counts a cluster anew for each set of its namespace.
    pub(super) fn recount(&self, key: &Key) {
        let mut rows = self.board.0.lock();
        let Rows { sets, unrecorded } = &mut *rows;
        let (cluster, binding) = (self.served_cluster(key), self.bindings.get(key));
        for (set, row) in beside(sets, key) {
            let selected = cluster
                .as_ref()
                .filter(|cluster| row.intent.selects(&cluster.labels));
            let standing =
                selected.map(|cluster| status::standing(&row.intent, cluster, binding.as_deref()));
            // A set comes to own its sources with its first cluster, and is released with its last binding.
            if (standing.is_some() && row.tally.total() == 0)
                || row.intent.role == ResourceSetMode::Retired
            {
                self.set_queue.wake_within(set.clone(), STATUS_DELAY / 3);
            }
            if row.put(
                &key.name,
                standing.map(|standing| overruled(standing, unrecorded.get(key))),
            ) {
                self.status_queue.wake_within(set.clone(), STATUS_DELAY);
            }
        }
    }

    /// Ends what [`Board::begin_pass`] began; `unrecorded` is the hub's error, if it failed the pass.
    pub(super) fn end_pass(&self, cluster: &Key, unrecorded: Option<String>) {
        {
            let mut rows = self.board.0.lock();
            for (_, row) in beside(&mut rows.sets, cluster) {
                row.busy.remove(&cluster.name);
            }
            match unrecorded {
                Some(cause) => rows.unrecorded.insert(cluster.clone(), cause),
                None => rows.unrecorded.remove(cluster),
            };
        }
        self.recount(cluster);
    }

    /// Whether no binding names a retired set, and no running pass can make one do so.
    pub(super) fn is_cleared(&self, set: &Key) -> bool {
        self.board
            .with(set, |row| row.busy.is_empty())
            .unwrap_or(true)
            && self
                .bindings
                .select(&set.namespace, |binding| binding.names(&set.name))
                .is_empty()
    }
}

fn overruled(
    (state, cause): (ApplyState, String),
    unrecorded: Option<&String>,
) -> (ApplyState, String) {
    match unrecorded {
        Some(cause) if !matches!(state, ApplyState::Applied | ApplyState::Paused) => {
            (ApplyState::Failed, cause.clone())
        }
        _ => (state, cause),
    }
}

/// The rows of the sets in a cluster's namespace.
fn beside<'a>(
    sets: &'a mut BTreeMap<Key, Row>,
    cluster: &'a Key,
) -> impl Iterator<Item = (&'a Key, &'a mut Row)> {
    sets.range_mut(cluster.sibling("")..)
        .take_while(|(set, _)| set.namespace == cluster.namespace)
}
