//! Each kind of set starts alone, so that one which cannot be listed does not stop the other.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::api::TargetId;
use crate::runtime::{FirstList, Latch, Priority, Queue};

pub struct Startup {
    /// Of every kind that this kind of set needs.
    lists: Vec<FirstList>,
    /// Of the kinds that only some sets need. One that fails holds up just those.
    optional: Vec<FirstList>,
    started: Latch,
    /// The clusters whose turn came before the start.
    deferred: Mutex<HashMap<TargetId, Priority>>,
}

impl Startup {
    pub fn new(lists: Vec<FirstList>, optional: Vec<FirstList>) -> Self {
        Self {
            lists,
            optional,
            started: Latch::default(),
            deferred: Mutex::default(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.started.is_set()
    }

    pub async fn listed(&self) {
        for list in &self.lists {
            list.complete().await;
        }
        for list in &self.optional {
            list.tried().await;
        }
    }

    /// Returns once the kind has started, or a list that it needs has failed.
    pub async fn started_or_failed(&self) {
        for list in &self.lists {
            list.tried().await;
        }
        self.started_if_listed().await;
    }

    /// Returns once the kind has started, or a list that it needs is forbidden.
    pub async fn started_or_forbidden(&self) {
        for list in &self.lists {
            list.answered().await;
        }
        self.started_if_listed().await;
    }

    async fn started_if_listed(&self) {
        if self.lists.iter().all(FirstList::is_complete) {
            self.started.wait().await;
        }
    }

    /// Whether a pass of this cluster may begin. If not, the cluster is woken at the start.
    pub fn admits(&self, target: &TargetId, priority: Priority) -> bool {
        let mut deferred = self.deferred.lock();
        if self.has_started() {
            return true;
        }
        let wanted = deferred.entry(target.clone()).or_default();
        *wanted = priority.max(*wanted);
        false
    }

    pub fn finish(&self, clusters: &Queue<TargetId>) {
        let mut deferred = self.deferred.lock();
        self.started.set();
        for (target, priority) in std::mem::take(&mut *deferred) {
            clusters.wake(target, priority);
        }
    }
}
