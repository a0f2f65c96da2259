//! What a scrape is told about AddonSets.

use super::AddonSets;
use super::order::SetMode;
use super::rollout::RolloutWait;
use super::status::{Bucket, StatusDraft};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::outfitter::addon_ledger::Phase;
use crate::api::outfitter::addon_set::KIND;
use crate::controllers::sets::Worst;
use crate::telemetry::metrics::{Gauges, set};

/// The words are those of a ClusterResourceSet where it has the same state, so that one query serves both kinds.
const BUCKETS: [(Bucket, &str, ApplyState); 6] = [
    (Bucket::Ready, "applied", ApplyState::Applied),
    (Bucket::Progressing, "pending", ApplyState::Pending),
    (Bucket::Waiting, "waiting", ApplyState::Pending),
    (Bucket::Paused, "paused", ApplyState::Paused),
    (Bucket::Failed, "failed", ApplyState::Failed),
    (Bucket::Unreachable, "unreachable", ApplyState::Unreachable),
];

impl AddonSets {
    pub(in crate::controllers) fn measure(&self, gauges: &Gauges, worst: &mut Worst) {
        for key in self.sets.keys() {
            self.board.with(&key, |row| {
                let Some(published) = &row.published else {
                    return;
                };
                let (order, labels) = (&published.order, |last| {
                    [KIND, &key.namespace, &key.name, last]
                });
                set(
                    &gauges.set_status,
                    &labels(StatusDraft::new(row, published).reason.word()),
                    1,
                );
                let selected = row.members.iter().filter(|(_, member)| member.selected);
                let buckets: Vec<_> = selected
                    .map(|(target, it)| (target, row.standing(order, target, it).bucket))
                    .collect();
                for (bucket, word, state) in BUCKETS {
                    let inside = buckets.iter().filter(|(_, other)| *other == bucket);
                    set(&gauges.set_clusters, &labels(word), inside.clone().count());
                    inside.for_each(|(target, _)| worst.note((*target).clone(), state));
                }
                let phase = match (order.ledger.phase(), published.hold) {
                    _ if order.role != SetMode::Active || buckets.is_empty() => return,
                    (Some(Phase::Rolling), RolloutWait::Working) => "rolling",
                    (Some(Phase::Rolling), RolloutWait::Soaking(_)) => "soaking",
                    (Some(Phase::Rolling), RolloutWait::Unproven) => "held",
                    (Some(Phase::Rolling | Phase::Halted), _) => "halted",
                    (Some(Phase::RolledBack), _) => "rolled_back",
                    (Some(Phase::Completed), _) => "completed",
                    (Some(Phase::Superseded) | None, _) => return,
                };
                set(&gauges.set_rollout, &[&key.namespace, &key.name, phase], 1);
            });
        }
    }
}
