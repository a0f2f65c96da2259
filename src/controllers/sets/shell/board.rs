//! What the set passes, the cluster passes and the status passes tell each other.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::api::{Key, TargetId};
use crate::targets::SetKind;
use crate::telemetry::metrics;

/// One row for each set of one kind that we serve. A callback runs under the board's lock.
pub struct Board<T> {
    kind: SetKind,
    /// The namespaces whose sets may select targets of any other.
    far_reaching: BTreeSet<String>,
    rows: Mutex<BTreeMap<Key, BoardRow<T>>>,
}

pub struct BoardRow<T> {
    pub standings: T,
    /// The clusters whose running pass may act on this set's plan. The set's finalizer is not
    /// removed while there is one.
    pub busy: BTreeSet<TargetId>,
    /// Why the hub failed a cluster's last pass, which its binding therefore cannot say.
    pub unrecorded: HashMap<TargetId, String>,
    pub deliveries: DeliveryTimers,
    pub(super) status_written: Option<Instant>,
}

/// Since when each cluster has been waiting for what the set wants it to have.
pub struct DeliveryTimers {
    kind: SetKind,
    started: HashMap<TargetId, Instant>,
}

impl<T> Board<T> {
    pub fn new(kind: SetKind, far_reaching: &[String]) -> Self {
        Self {
            kind,
            far_reaching: far_reaching.iter().cloned().collect(),
            rows: Mutex::default(),
        }
    }

    /// `None` if the set is not on the board.
    pub fn with<R>(&self, set: &Key, visit: impl FnOnce(&mut BoardRow<T>) -> R) -> Option<R> {
        self.rows.lock().get_mut(set).map(visit)
    }

    /// Like [`Self::with`], and first puts the set on the board if it is not there.
    pub fn with_or_add(
        &self,
        set: &Key,
        standings: impl FnOnce() -> T,
        visit: impl FnOnce(&mut BoardRow<T>),
    ) {
        let new_row = || BoardRow {
            standings: standings(),
            busy: BTreeSet::new(),
            unrecorded: HashMap::new(),
            deliveries: DeliveryTimers {
                kind: self.kind,
                started: HashMap::new(),
            },
            status_written: None,
        };
        visit(self.rows.lock().entry(set.clone()).or_insert_with(new_row));
    }

    pub fn remove(&self, set: &Key) -> Option<BoardRow<T>> {
        self.rows.lock().remove(set)
    }

    /// Visits the row of each set that may select the target, whether or not it does.
    pub fn for_target(&self, target: &TargetId, mut visit: impl FnMut(&Key, &mut BoardRow<T>)) {
        if !self.kind.can_select(target) {
            return;
        }
        let own = &target.key().namespace;
        let others = self.far_reaching.iter().filter(|other| *other != own);
        let mut rows = self.rows.lock();
        for namespace in [own].into_iter().chain(others) {
            let from_namespace = rows.range_mut(Key::new(namespace, "")..);
            for (set, row) in from_namespace.take_while(|(set, _)| set.namespace == *namespace) {
                visit(set, row);
            }
        }
    }
}

impl<T> BoardRow<T> {
    /// Notes whether the hub has failed the cluster's pass. Returns whether that is a change.
    pub fn set_unrecorded(&mut self, target: &TargetId, cause: Option<&str>) -> bool {
        let before = match cause {
            Some(cause) => self.unrecorded.insert(target.clone(), cause.into()),
            None => self.unrecorded.remove(target),
        };
        before.as_deref() != cause
    }
}

impl DeliveryTimers {
    /// A timer that is running already keeps its start.
    pub fn start(&mut self, target: &TargetId) {
        if !self.is_running(target) {
            self.started.insert(target.clone(), Instant::now());
        }
    }

    pub fn is_running(&self, target: &TargetId) -> bool {
        self.started.contains_key(target)
    }

    /// The cluster has what the set wants, so the time that this took goes into the histogram.
    pub fn finish(&mut self, target: &TargetId) {
        if let Some(started) = self.started.remove(target) {
            let histogram = metrics::DELIVERY_DURATION.with_label_values(&[kind_name(self.kind)]);
            histogram.observe(started.elapsed().as_secs_f64());
        }
    }

    pub fn cancel(&mut self, target: &TargetId) {
        self.started.remove(target);
    }

    pub fn cancel_all(&mut self) {
        self.started = HashMap::new();
    }
}

pub fn kind_name(kind: SetKind) -> &'static str {
    match kind {
        SetKind::ResourceSet => resource_set::KIND,
        SetKind::AddonSet => addon_set::KIND,
    }
}
