//! What a scrape is told about AddonSets.

use super::Controller;
use super::order::Role;
use super::rollout::Hold;
use super::status::{Bucket, Verdict};
use crate::api::addon_ledger::Phase;
use crate::api::addon_set::KIND;
use crate::api::binding_state::State;
use crate::controllers::sets::Worst;
use crate::telemetry::metrics::{Gauges, set};

/// The words are those of a ClusterResourceSet where it has the same state, so that one query serves both kinds.
const BUCKETS: [(Bucket, &str, State); 6] = [
    (Bucket::Ready, "applied", State::Applied),
    (Bucket::Progressing, "pending", State::Pending),
    (Bucket::Waiting, "waiting", State::Pending),
    (Bucket::Paused, "paused", State::Paused),
    (Bucket::Failed, "failed", State::Failed),
    (Bucket::Unreachable, "unreachable", State::Unreachable),
];

impl Controller {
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
                    &labels(Verdict::new(row, published).reason.word()),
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
                    _ if order.role != Role::Active || buckets.is_empty() => return,
                    (Some(Phase::Rolling), Hold::Working) => "rolling",
                    (Some(Phase::Rolling), Hold::Soaking(_)) => "soaking",
                    (Some(Phase::Rolling), Hold::Unproven) => "held",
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
