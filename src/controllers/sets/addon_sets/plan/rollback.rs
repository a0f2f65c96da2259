//! What a cluster does not take back when it returns to the last completed revision: its CRDs, and
//! the Jobs that have run.

use super::entry::{EntryDraft, is_crd};
use super::object::landed;
use crate::api::outfitter::addon_binding::Sent;
use crate::apply::health::runs_to_an_end;
use crate::controllers::sets::addon_sets::rollout::SetPlan;
use crate::sources::{Desired, DesiredObject, runs_once};

impl EntryDraft {
    /// Prepares the move to the revision `to`, which may be a rollback or may lead to one.
    pub(super) fn change_revision(&mut self, to: &str, desired: &Desired, plan: &SetPlan) {
        let ledger = &plan.ledger;
        self.entry.returning = self
            .revision()
            .is_some_and(|held| ledger.is_return(held, to));
        self.entry.deletes_any_time = self.entry.returning;
        if !self.revision().is_some_and(|held| ledger.is_unproven(held)) {
            self.note_finished_runs();
        }
        self.keep_crds_on_rollback(to, desired, plan);
    }

    fn note_finished_runs(&mut self) {
        self.entry.finished_runs.clear();
        for (object, item) in &self.inventory {
            if let Sent::Landed(version) = &item.sent
                && runs_once(object)
                && !item.failed
                && !item.running
            {
                self.entry.finished_runs.push(version.clone());
            }
        }
    }

    /// Whether a rollback would run this Job or Pod for the second time.
    pub(super) fn has_finished(&self, desired: &DesiredObject) -> bool {
        self.entry.returning
            && self.entry.finished_runs.contains(&desired.version)
            && runs_to_an_end(&desired.manifest.object())
    }

    /// An older CRD could drop fields from stored objects, or a version in which they are stored.
    /// So a rollback leaves each changed CRD `ahead`, and the next revision sends it again.
    fn keep_crds_on_rollback(&mut self, to: &str, desired: &Desired, plan: &SetPlan) {
        let ledger = &plan.ledger;
        let is_rollback = ledger.current != ledger.completed
            && self
                .entry
                .revision
                .as_ref()
                .is_some_and(|held| ledger.is_return(held, to));
        for (object, item) in &mut self.inventory {
            let is_changed = || {
                desired
                    .find(object)
                    .is_none_or(|crd| item.sent != landed(&plan.policy, crd))
            };
            let stays_ahead = is_rollback && is_crd(object) && is_changed();
            if item.ahead || stays_ahead {
                item.ahead = stays_ahead;
                item.sent = Sent::Never;
            }
        }
    }
}
