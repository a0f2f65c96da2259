//! `maxRemovals`: from which clusters a set may be withdrawn.
//!
//! Each withdrawal needs a *permit* in the ledger. Permits are issued for all the wanted
//! withdrawals at once or for none, so that a mistake which hits a whole fleet does not take its
//! first clusters.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Duty, Member, Members, SetPlan};
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_status::{Approval, MAX_PROBLEMS};
use crate::payload::{Listing, Scoping, digest};
use crate::sources::Revision;

/// The time over which withdrawals count toward `maxRemovals`.
const WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// The ledger is an annotation, and all annotations of an object share 256 KiB.
const MAX_PERMITS: usize = 10_000;

/// The two ways in which a cluster can lose a set.
#[derive(Clone, Copy)]
pub enum Withdrawal {
    /// The set is deleted, or no longer selects the cluster.
    Leaving,
    /// The revision that the fleet is heading for drops over half of the set's objects.
    Pruning,
}

impl Withdrawal {
    pub(super) fn permit_name(self, cluster: &str, ledger: &AddonLedger) -> String {
        let pruned_to = match self {
            Self::Leaving => "",
            Self::Pruning => ledger.goal().map_or("", |goal| &goal.id),
        };
        digest::of::<10>([cluster, pruned_to])
    }
}

/// The names of the clusters, by the name of the permit that each needs.
pub type WantedWithdrawals = BTreeMap<String, String>;

/// How many withdrawals may go ahead without an approval.
#[derive(Clone, Copy)]
pub enum Allowance {
    /// None yet, and nobody is asked yet either: more clusters may be about to leave.
    NotYet,
    ApprovalOnly,
    /// So many in an hour.
    UpTo(usize),
}

/// Since when no further withdrawal has come to be wanted. Clusters are relabelled one request at a
/// time, and the first few must not be taken for the whole change.
#[derive(Default)]
pub struct Settling {
    permits: BTreeSet<String>,
    /// The daemon's uptime then.
    since: Duration,
}

impl Settling {
    /// Returns how much longer the `wanted` withdrawals must stay the same to have been so for
    /// `quiet`, or `None` if they have.
    pub(super) fn update(
        &mut self,
        wanted: &WantedWithdrawals,
        quiet: Duration,
        uptime: Duration,
    ) -> Option<Duration> {
        if wanted.keys().any(|permit| !self.permits.contains(permit)) {
            self.since = uptime;
        }
        self.permits = wanted.keys().cloned().collect();
        let wait = (self.since + quiet).saturating_sub(uptime);
        if wanted.is_empty() || wait.is_zero() {
            None
        } else {
            Some(wait)
        }
    }
}

pub fn is_over_half(lost: usize, of: usize) -> bool {
    2 * lost > of
}

/// This includes the clusters that have yet to get a revision which shrinks the set. Otherwise the
/// first of them would go ahead with a change that turns out to be too large.
pub fn wanted(plan: &SetPlan, members: &Members) -> WantedWithdrawals {
    let mut shrinks_from = HashMap::new();
    let mut loses_over_half = |member: &Member| {
        let will_shrink = member.revision().is_some_and(|held| {
            *shrinks_from
                .entry(held.to_owned())
                .or_insert_with(|| goal_shrinks(plan, held))
        });
        will_shrink || member.held().is_some_and(|entry| entry.withdrawing)
    };
    let mut wanted = WantedWithdrawals::new();
    for (target, member) in members {
        let withdrawal = match plan.duty(member) {
            Duty::Withdraw => Withdrawal::Leaving,
            Duty::Deliver if plan.policy.spec.prune && loses_over_half(member) => {
                Withdrawal::Pruning
            }
            _ => continue,
        };
        let cluster = plan.policy.reach.name_of(target);
        wanted.insert(withdrawal.permit_name(&cluster, &plan.ledger), cluster);
    }
    wanted
}

/// Whether the revision that the fleet is heading for drops over half of the revision `held`.
fn goal_shrinks(plan: &SetPlan, held: &str) -> bool {
    let Some(goal) = plan.ledger.goal().filter(|goal| goal.id != held) else {
        return false;
    };
    match (plan.revision(held), plan.revision(&goal.id)) {
        (Ok(old), Ok(new)) => drops_over_half(old, new),
        _ => false,
    }
}

fn drops_over_half(old: &Revision, new: &Revision) -> bool {
    let kept: Listing = new.identities().cloned().collect();
    let dropped = old
        .identities()
        .filter(|object| !kept.has(object, Scoping::Namespaced));
    is_over_half(dropped.count(), old.identities().count())
}

/// Issues permits for all the `wanted` withdrawals if the allowance or an approval covers them.
/// Otherwise it returns what a person has to approve. `approved` is the digest that they have
/// given.
pub fn permit(
    ledger: &mut AddonLedger,
    set_uid: &str,
    wanted: &WantedWithdrawals,
    allowance: Allowance,
    approved: Option<&str>,
    now: Timestamp,
) -> Option<Approval> {
    count_ended(ledger, wanted, now);
    let waiting: Vec<_> = wanted
        .iter()
        .filter(|(name, _)| !ledger.permits.contains(*name))
        .collect();
    if waiting.is_empty() {
        ledger.asked = None;
        return None;
    }
    ledger
        .withdrawn
        .retain(|(ended, _)| now.duration_since(*ended) < WINDOW);
    let used = ledger.permits.len()
        + ledger
            .withdrawn
            .iter()
            .map(|(_, count)| count)
            .sum::<usize>();

    // The digest fits only this list, of this set, in this one wait.
    let asked = ledger.asked.unwrap_or(now);
    let occasion = format!("{set_uid} {asked} {}", ledger.approvals);
    let digest = digest::of::<16>(waiting.iter().map(|(name, _)| *name).chain([&occasion]));
    let is_allowed = match allowance {
        _ if approved.is_some_and(|approved| approved.trim() == digest) => {
            ledger.approvals += 1;
            true
        }
        Allowance::NotYet => return None,
        Allowance::ApprovalOnly => false,
        Allowance::UpTo(limit) => used + waiting.len() <= limit,
    };
    ledger.asked = (!is_allowed).then_some(asked);
    if is_allowed {
        let room = MAX_PERMITS.saturating_sub(ledger.permits.len());
        ledger
            .permits
            .extend(waiting.iter().take(room).map(|(name, _)| (*name).clone()));
        return None;
    }

    let mut clusters: Vec<_> = waiting
        .iter()
        .map(|(_, cluster)| (*cluster).clone())
        .collect();
    clusters.sort();
    clusters.truncate(MAX_PROBLEMS);
    Some(Approval {
        digest,
        count: waiting.len().try_into().unwrap_or(u32::MAX),
        clusters,
    })
}

/// A permit that is no longer wanted has been used, and counts for the next hour.
fn count_ended(ledger: &mut AddonLedger, wanted: &WantedWithdrawals, now: Timestamp) {
    let ended = ledger
        .permits
        .extract_if(.., |name| !wanted.contains_key(name))
        .count();
    if ended == 0 {
        return;
    }
    match ledger.withdrawn.last_mut() {
        // One line for each minute keeps the list short. The line takes the latest time, so that no
        // withdrawal leaves the window early.
        Some((time, count)) if time.as_second() / 60 == now.as_second() / 60 => {
            *time = now;
            *count += ended;
        }
        _ => ledger.withdrawn.push((now, ended)),
    }
}

/// When a withdrawal next stops counting toward `maxRemovals`.
pub fn oldest_withdrawal_expires_at(ledger: &AddonLedger) -> Option<Timestamp> {
    let (oldest, _) = ledger.withdrawn.first()?;
    oldest.checked_add(WINDOW).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Allowance::UpTo;
    use super::*;

    fn leaving(clusters: impl IntoIterator<Item = u8>) -> WantedWithdrawals {
        let entry = |number: u8| {
            let target = number.to_string();
            (
                Withdrawal::Leaving.permit_name(&target, &AddonLedger::default()),
                target,
            )
        };
        clusters.into_iter().map(entry).collect()
    }

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(60 * minute).unwrap()
    }

    #[test]
    fn an_approval_covers_just_its_list_and_only_once() {
        let mut ledger = AddonLedger::default();
        let asked = permit(&mut ledger, "uid", &leaving(0..3), UpTo(2), None, at(0)).unwrap();
        let approved = Some(asked.digest.as_str());
        assert_eq!((asked.count, ledger.permits.len()), (3, 0));
        assert!(permit(&mut ledger, "uid", &leaving(0..4), UpTo(2), approved, at(0)).is_some());
        assert!(permit(&mut ledger, "uid", &leaving(0..3), UpTo(2), approved, at(0)).is_none());
        assert_eq!(ledger.permits.len(), 3);
        permit(&mut ledger, "uid", &leaving([]), UpTo(2), approved, at(1));
        assert!(
            permit(
                &mut ledger,
                "uid",
                &leaving(0..3),
                UpTo(2),
                approved,
                at(999)
            )
            .is_some()
        );
    }

    #[test]
    fn an_unused_approval_covers_no_later_withdrawal_and_no_other_set() {
        let ask = |ledger: &mut AddonLedger, uid, approved, minute| {
            permit(ledger, uid, &leaving(0..3), UpTo(0), approved, at(minute))
        };
        let mut ledger = AddonLedger::default();
        let digest = ask(&mut ledger, "uid", None, 0).unwrap().digest;
        assert!(ask(&mut ledger.clone(), "uid", Some(&digest), 1).is_none());
        assert!(ask(&mut ledger.clone(), "recreated", Some(&digest), 1).is_some());
        assert!(ask(&mut AddonLedger::default(), "uid", Some(&digest), 1).is_some());
        permit(&mut ledger, "uid", &leaving([]), UpTo(0), None, at(1));
        assert!(ask(&mut ledger, "uid", Some(&digest), 2).is_some());
    }

    #[test]
    fn the_budget_returns_after_an_hour() {
        let mut ledger = AddonLedger::default();
        permit(&mut ledger, "uid", &leaving(0..2), UpTo(2), None, at(0));
        assert!(permit(&mut ledger, "uid", &leaving([2]), UpTo(2), None, at(5)).is_some());
        assert_eq!(oldest_withdrawal_expires_at(&ledger), Some(at(65)));
        assert!(permit(&mut ledger, "uid", &leaving([2]), UpTo(2), None, at(65)).is_none());
        assert_eq!(ledger.permits.len(), 1);
    }

    #[test]
    fn each_further_cluster_that_leaves_starts_the_quiet_time_again() {
        let mut settling = Settling::default();
        let minutes = Duration::from_mins;
        let mut wait = |left, uptime| settling.update(&leaving(left), minutes(2), minutes(uptime));
        assert_eq!(wait(0..0, 0), None);
        assert_eq!(wait(0..1, 1), Some(minutes(2)));
        assert_eq!(wait(0..2, 2), Some(minutes(2)));
        assert_eq!(wait(1..2, 3), Some(minutes(1)));
        assert_eq!(wait(1..2, 4), None);
    }

    proptest! {
        /// Each step lets time pass, changes which clusters have left, and uses some of the
        /// permits.
        #[test]
        fn no_hour_has_more_withdrawals_than_the_limit(
            limit in 0_usize..5,
            steps in prop::collection::vec((0_i64..40, 0_u8..12, any::<(bool, bool)>()), 0..80),
        ) {
            let mut ledger = AddonLedger::default();
            let mut left = BTreeSet::new();
            let mut done = Vec::new();
            let mut minute = 0;
            for (minutes, cluster, (leaves, answers)) in steps {
                minute += minutes;
                if leaves {
                    left.insert(cluster);
                } else {
                    left.remove(&cluster);
                }
                permit(&mut ledger, "uid", &leaving(left.clone()), UpTo(limit), None, at(minute));
                let may_go = |cluster: &u8| {
                    answers && leaving([*cluster]).keys().all(|name| ledger.permits.contains(name))
                };
                done.extend(left.extract_if(.., may_go).map(|cluster| (minute, cluster)));
                let recent = done.iter().filter(|(ended, _)| minute - ended < 60);
                let this_hour: BTreeSet<_> = recent.map(|(_, cluster)| cluster).collect();
                prop_assert!(this_hour.len() <= limit);
            }
        }
    }
}
