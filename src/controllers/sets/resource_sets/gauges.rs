//! What a scrape is told about ClusterResourceSets.

use super::ResourceSets;
use super::set::ResourceSetMode;
use super::status::AppliedCondition;
use crate::api::TargetId;
use crate::api::cluster_api::resource_set::KIND;
use crate::controllers::sets::{STATES, Worst};
use crate::telemetry::metrics::{Gauges, set};

impl ResourceSets {
    pub(in crate::controllers) fn measure(&self, gauges: &Gauges, worst: &mut Worst) {
        for key in self.sets.keys() {
            self.board.with(&key, |row| {
                let labels = |last| [KIND, &key.namespace, &key.name, last];
                let reason = match row.intent.role {
                    ResourceSetMode::Active => {
                        AppliedCondition::new(&self.serving, &row.intent, &row.tally)
                            .reason
                            .word()
                    }
                    ResourceSetMode::Paused(_) => "Paused",
                    ResourceSetMode::Retired => "Deleting",
                };
                set(&gauges.set_status, &labels(reason), 1);
                for (state, word, _) in STATES {
                    set(&gauges.set_clusters, &labels(word), row.tally.count(state));
                    for (name, _) in row.tally.clusters(state) {
                        worst.note(TargetId::Cluster(key.sibling(name)), state);
                    }
                }
            });
        }
    }
}
