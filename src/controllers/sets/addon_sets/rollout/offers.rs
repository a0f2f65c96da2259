//! Which revision a cluster is to get, and which clusters `maxConcurrent` lets begin.

use std::collections::BTreeSet;

use super::stages::cause_to_stop;
use super::{Member, Members, RolloutRules};
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{DeliveryState, PriorHealth};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};

/// A revision that a cluster is to get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Offer<'a> {
    pub record: &'a RevisionRecord,
    /// The cluster has to wait until [`admit`] gives it a slot.
    pub needs_slot: bool,
    /// The cluster has to wait until it is open.
    pub awaits_window: bool,
}

/// `None` if the cluster keeps what it has.
pub fn offer<'a>(
    ledger: &'a AddonLedger,
    rules: Option<&RolloutRules>,
    member: &Member,
) -> Option<Offer<'a>> {
    let newest = ledger.newest()?;
    let held = member.revision();
    let open = rules.map_or(usize::MAX, |rules| rules.open_stage(ledger));
    let has_unproven = held.is_some_and(|id| ledger.is_unproven(id));
    let has_rolled_back = held
        .and_then(|id| ledger.record(id))
        .is_some_and(|record| record.phase == Phase::RolledBack);

    let stage = rules.map_or(0, |rules| rules.stage_of(member, ledger));
    let (record, needs_slot) = match newest.phase {
        // A new cluster in a stage that has passed does not wait.
        Phase::Rolling if stage <= open => (newest, stage == open || held.is_some()),
        // It keeps a revision that was superseded or halted until its own stage opens.
        Phase::Rolling | Phase::Halted if has_unproven && !has_rolled_back => return None,
        // A first delivery does not wait, and neither does a rollback.
        _ => (ledger.last_completed()?, held.is_some() && !has_unproven),
    };
    (!member.is_on(record)).then(|| Offer {
        record,
        needs_slot: needs_slot && rules.is_some_and(|rules| !rules.max_concurrent.is_all()),
        awaits_window: member.awaits_window_for(&record.id, ledger),
    })
}

/// The clusters that have a slot. `underway` are those that had one and may be using it right now.
pub fn admit(
    ledger: &AddonLedger,
    rules: Option<&RolloutRules>,
    members: &Members,
    underway: BTreeSet<TargetId>,
) -> BTreeSet<TargetId> {
    let mut admitted = underway;
    let Some(rules) = rules else { return admitted };
    if rules.max_concurrent.is_all() || cause_to_stop(ledger, rules, members).is_some() {
        return admitted;
    }
    for stage in 0..=rules.stages.len() {
        let mut size = 0;
        let mut slots_taken = 0;
        let mut candidates = Vec::new();
        for (target, member) in members {
            if !member.selected || rules.stage_of(member, ledger) != stage {
                continue;
            }
            size += 1;
            let is_updating = member.state().is_some_and(DeliveryState::is_open);
            match offer(ledger, Some(rules), member) {
                _ if admitted.contains(target) => slots_taken += 1,
                _ if member.paused => {}
                None => slots_taken += usize::from(is_updating),
                Some(offer) if offer.needs_slot && can_take(member, offer) => {
                    // First come the clusters that an earlier revision has disturbed already, and
                    // last those that are unhealthy and so would prove nothing.
                    let is_unhealthy = member.health_before_next(ledger) == PriorHealth::Unhealthy;
                    candidates.push((!is_updating, is_unhealthy, target));
                }
                Some(_) => {}
            }
        }
        candidates.sort_unstable();
        let free_slots = rules.max_concurrent.of(size).saturating_sub(slots_taken);
        admitted.extend(
            candidates
                .into_iter()
                .take(free_slots)
                .map(|(.., target)| target.clone()),
        );
    }
    admitted
}

fn can_take(member: &Member, offer: Offer<'_>) -> bool {
    !offer.awaits_window
        && member.unreachable.is_none()
        && member.block_reason(&offer.record.id).is_none()
}
