//! `maxRemovals`: from which clusters a set may be withdrawn. Pure, like the rollout.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::member::{Member, Members, short_name};
use super::order::{Duty, SetPlan};
use super::revision::Revision;
use crate::api::TargetId;
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_status::{Approval, MAX_PROBLEMS};
use crate::payload::{Listing, digest};

const WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// The ledger is an annotation, and all of those share 256 KiB.
const MAX_PERMITS: usize = 10_000;

/// The withdrawals that are wanted, by the name of their permit.
pub type Wanted = BTreeMap<String, TargetId>;

/// The name of the permit to leave a cluster, or to prune it down to a revision.
pub fn permit(target: &TargetId, pruned_to: Option<&str>) -> String {
    digest::of::<10>([&short_name(target), pruned_to.unwrap_or_default()])
}

pub fn is_over_half(lost: usize, of: usize) -> bool {
    2 * lost > of
}

/// Clusters that have yet to get a shrunken revision are among them, so that the first of them does not go ahead
/// of a change that turns out too large.
pub fn wanted(order: &SetPlan, members: &Members) -> Wanted {
    let goal = order.ledger.goal().map(|record| record.id.as_str());
    let mut shrinks = HashMap::new();
    let mut prunes = |member: &'_ Member| {
        let held = member
            .revision()
            .filter(|held| Some(*held) != goal)
            .zip(goal);
        let will = held.is_some_and(|(held, goal)| {
            let both = order.revision(held).ok().zip(order.revision(goal).ok());
            *shrinks
                .entry(held.to_owned())
                .or_insert_with(|| both.is_some_and(|(old, new)| loses_over_half(old, new)))
        });
        order.policy.spec.prune && (will || member.held().is_some_and(|entry| entry.withdrawing))
    };
    let one = |(target, member): (&TargetId, &Member)| match order.duty(member) {
        Duty::Withdraw => Some((permit(target, None), target.clone())),
        Duty::Deliver if prunes(member) => Some((permit(target, goal), target.clone())),
        _ => None,
    };
    members.iter().filter_map(one).collect()
}

fn loses_over_half(old: &Revision, new: &Revision) -> bool {
    let kept: Listing = new.identities().cloned().collect();
    is_over_half(
        old.identities()
            .filter(|object| !kept.has(object, crate::payload::Scoping::Namespaced))
            .count(),
        old.identities().count(),
    )
}

/// Issues the permits that `limit` or the approval allows, all or none. Returns what then waits for a person.
///
/// Without a limit, the wanted withdrawals are still changing, and only an approval issues any.
pub fn settle(
    ledger: &mut AddonLedger,
    wanted: &Wanted,
    limit: Option<usize>,
    approval: Option<&str>,
    now: Timestamp,
) -> Option<Approval> {
    let ended = ledger
        .permits
        .extract_if(.., |permit| !wanted.contains_key(permit))
        .count();
    match ledger.withdrawn.last_mut() {
        _ if ended == 0 => {}
        // One line for each minute bounds the list. Its time moves on, so nothing leaves the window early.
        Some((at, count)) if at.as_second() / 60 == now.as_second() / 60 => {
            (*at, *count) = (now, *count + ended)
        }
        _ => ledger.withdrawn.push((now, ended)),
    }
    let waiting: Vec<_> = wanted
        .iter()
        .filter(|(permit, _)| !ledger.permits.contains(*permit))
        .collect();
    if waiting.is_empty() {
        return None;
    }
    ledger
        .withdrawn
        .retain(|(at, _)| now.duration_since(*at) < WINDOW);
    let used = ledger.permits.len()
        + ledger
            .withdrawn
            .iter()
            .map(|(_, count)| count)
            .sum::<usize>();
    let serial = ledger.approvals.to_string();
    let digest = digest::of::<16>(waiting.iter().map(|(permit, _)| *permit).chain([&serial]));
    let is_approved = approval.is_some_and(|it| it.trim() == digest);
    if is_approved || used + waiting.len() <= limit? {
        ledger.approvals += u32::from(is_approved);
        let room = MAX_PERMITS.saturating_sub(ledger.permits.len());
        ledger.permits.extend(
            waiting
                .iter()
                .take(room)
                .map(|(permit, _)| (*permit).clone()),
        );
        return None;
    }
    let mut clusters: Vec<_> = waiting
        .iter()
        .map(|(_, target)| short_name(target))
        .collect();
    clusters.sort();
    clusters.truncate(MAX_PROBLEMS);
    Some(Approval {
        digest,
        count: waiting.len().try_into().unwrap_or(u32::MAX),
        clusters,
    })
}

/// When a withdrawal next leaves the hour.
pub fn next_relief(ledger: &AddonLedger) -> Option<Timestamp> {
    ledger
        .withdrawn
        .first()
        .and_then(|(at, _)| at.checked_add(WINDOW).ok())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::api::Key;

    fn leaving(clusters: impl IntoIterator<Item = u8>) -> Wanted {
        let targets = clusters
            .into_iter()
            .map(|number| TargetId::Cluster(Key::new("n", number.to_string())));
        targets
            .map(|target| (permit(&target, None), target))
            .collect()
    }

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(60 * minute).unwrap()
    }

    #[test]
    fn an_approval_covers_just_its_list_and_only_once() {
        let mut ledger = AddonLedger::default();
        let asked = settle(&mut ledger, &leaving(0..3), Some(2), None, at(0)).unwrap();
        assert_eq!((asked.count, ledger.permits.len()), (3, 0));
        assert!(
            settle(
                &mut ledger,
                &leaving(0..4),
                Some(2),
                Some(&asked.digest),
                at(0)
            )
            .is_some()
        );
        assert!(
            settle(
                &mut ledger,
                &leaving(0..3),
                Some(2),
                Some(&asked.digest),
                at(0)
            )
            .is_none()
        );
        assert_eq!(ledger.permits.len(), 3);
        settle(
            &mut ledger,
            &leaving([]),
            Some(2),
            Some(&asked.digest),
            at(1),
        );
        assert!(
            settle(
                &mut ledger,
                &leaving(0..3),
                Some(2),
                Some(&asked.digest),
                at(999)
            )
            .is_some()
        );
    }

    #[test]
    fn the_budget_returns_after_an_hour() {
        let mut ledger = AddonLedger::default();
        settle(&mut ledger, &leaving(0..2), Some(2), None, at(0));
        assert!(settle(&mut ledger, &leaving([2]), Some(2), None, at(5)).is_some());
        assert_eq!(next_relief(&ledger), Some(at(65)));
        assert!(
            settle(&mut ledger, &leaving([2]), Some(2), None, at(65)).is_none()
                && ledger.permits.len() == 1
        );
    }

    proptest! {
        /// Each step lets time pass, changes which clusters have left, and carries out some of the permits.
        #[test]
        fn no_hour_has_more_withdrawals_than_the_limit(
            limit in 0_usize..5,
            steps in prop::collection::vec((0_i64..40, 0_u8..12, any::<bool>(), any::<bool>()), 0..80),
        ) {
            let (mut ledger, mut left, mut done, mut minute) = (AddonLedger::default(), BTreeSet::new(), Vec::new(), 0);
            for (minutes, cluster, leaves, answers) in steps {
                minute += minutes;
                _ = if leaves { left.insert(cluster) } else { left.remove(&cluster) };
                settle(&mut ledger, &leaving(left.clone()), Some(limit), None, at(minute));
                let may_go = |it: &u8| answers && leaving([*it]).keys().all(|permit| ledger.permits.contains(permit));
                done.extend(left.extract_if(.., may_go).map(|cluster| (minute, cluster)));
                let this_hour: BTreeSet<_> = done.iter().filter(|(at, _)| minute - at < 60).map(|(_, it)| it).collect();
                prop_assert!(this_hour.len() <= limit);
            }
        }
    }
}
