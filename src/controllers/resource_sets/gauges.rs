//! What a scrape is told about sets and clusters.

use std::collections::HashMap;

use super::Controller;
use super::set::Role;
use super::status::Verdict;
use crate::api::binding_state::State;
use crate::api::resource_set::KIND;
use crate::telemetry::metrics::{Gauges, Measured, set};

/// From best to worst, each with its word for one set and for a cluster as a whole.
const STATES: [(State, &str, &str); 5] = [
    (State::Applied, "applied", "ready"),
    (State::Pending, "pending", "pending"),
    (State::Failed, "failed", "failed"),
    (State::Unreachable, "unreachable", "unreachable"),
    (State::Paused, "paused", "paused"),
];

impl Measured for Controller {
    fn measure(&self, gauges: &Gauges) {
        let mut worst = HashMap::new();
        for key in self.sets.keys() {
            self.board.with(&key, |row| {
                let labels = |last| [KIND, &key.namespace, &key.name, last];
                let reason = match row.intent.role {
                    Role::Active => Verdict::new(&self.serving, &row.intent, &row.tally).reason.word(),
                    Role::Paused(_) => "Paused",
                    Role::Retired => "Deleting",
                };
                set(&gauges.set_status, &labels(reason), 1);
                for (state, word, _) in STATES {
                    set(&gauges.set_clusters, &labels(word), row.tally.count(state));
                    for (name, _) in row.tally.clusters(state) {
                        worst.entry(key.sibling(name)).and_modify(|other| *other = state.max(*other)).or_insert(state);
                    }
                }
            });
        }
        for (state, _, word) in STATES {
            set(&gauges.clusters, &[word], worst.values().filter(|worst| **worst == state).count());
        }
        let is_unselected = |key: &&_| !worst.contains_key(*key) && self.served_cluster(key).is_some();
        set(&gauges.clusters, &["unselected"], self.clusters.keys().iter().filter(is_unselected).count());
    }
}
