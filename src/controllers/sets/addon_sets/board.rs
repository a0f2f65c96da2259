//! What the passes tell each other: each set's order, and where its clusters stand.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::member::{Member, Members};
use super::order::{Duty, SetMode, SetPlan};
use super::policy::Policy;
use super::rollout::{self, RolloutWait};
use super::{AddonSets, binding_key};
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_set::KIND;
use crate::api::outfitter::addon_status::Approval;
use crate::api::{Key, TargetId};
use crate::runtime::Priority;
use crate::telemetry::metrics;

#[derive(Default)]
pub struct Board(Mutex<BTreeMap<Key, Row>>);

pub struct Row {
    /// What `members` was counted by. It is ahead of the order's while the set's pass runs.
    policy: Arc<Policy>,
    pub members: Members,
    pub published: Option<Published>,
    /// Clusters whose running pass may act on an order of this set.
    pub busy: BTreeSet<TargetId>,
    /// Why the hub failed a cluster's last pass, which its binding therefore cannot say.
    pub unrecorded: HashMap<TargetId, String>,
    /// Since when each cluster has been free to get a revision that it has not finished.
    waiting: HashMap<TargetId, Instant>,
    pub status_written: Option<Instant>,
}

#[derive(Clone)]
pub struct Published {
    pub order: Arc<SetPlan>,
    pub hold: RolloutWait,
    pub approval: Option<Approval>,
}

impl Board {
    pub fn with<T>(&self, set: &Key, read: impl FnOnce(&mut Row) -> T) -> Option<T> {
        self.0.lock().get_mut(set).map(read)
    }

    /// The orders of the sets in a target's namespace.
    pub fn orders(&self, target: &TargetId) -> Vec<Arc<SetPlan>> {
        id_in_namespace_of(&mut self.0.lock(), target)
            .filter_map(|(_, row)| row.order())
            .collect()
    }

    /// Like [`Self::orders`], to act on. Until [`AddonSets::end_pass`] the cluster keeps any slot that it has,
    /// and none of these sets is released.
    pub fn begin_pass(&self, target: &TargetId) -> Vec<Arc<SetPlan>> {
        let claim =
            |(_, row): (_, &mut Row)| row.order().inspect(|_| _ = row.busy.insert(target.clone()));
        id_in_namespace_of(&mut self.0.lock(), target)
            .filter_map(claim)
            .collect()
    }
}

impl Row {
    pub fn order(&self) -> Option<Arc<SetPlan>> {
        self.published
            .as_ref()
            .map(|published| Arc::clone(&published.order))
    }

    /// Says whether that is news.
    fn put(&mut self, target: &TargetId, member: Option<Member>) -> bool {
        let Some(mut member) = member else {
            self.waiting.remove(target);
            return self.members.remove(target).is_some();
        };
        member.checked = self
            .members
            .get(target)
            .and_then(|old| old.checked)
            .filter(|_| !member.paused);
        let is_done = || {
            member.state() == Some(DeliveryState::Ready)
                && self.order().is_some_and(|it| it.offer(&member).is_none())
        };
        if self.waiting.contains_key(target)
            && is_done()
            && let Some(since) = self.waiting.remove(target)
        {
            metrics::DELIVERY_DURATION
                .with_label_values(&[KIND])
                .observe(since.elapsed().as_secs_f64());
        }
        let is_news = self.members.get(target) != Some(&member);
        self.members.insert(target.clone(), member);
        is_news
    }

    /// A set's pass looks at every member, so it waits longer in a larger fleet. Its share of the time stays the same.
    fn delay(&self) -> Duration {
        Duration::from_millis(20)
            + Duration::from_micros(100) * self.members.len().try_into().unwrap_or(u32::MAX)
    }
}

impl AddonSets {
    /// Whether the target's namespace has any set.
    pub(in crate::controllers) fn has_sets_beside(&self, target: &TargetId) -> bool {
        id_in_namespace_of(&mut self.board.0.lock(), target).next().is_some()
    }

    /// Counts the set's members by this policy, unless they are already.
    pub(super) fn register_set(&self, set: &Key, policy: &Arc<Policy>) {
        let mut rows = self.board.0.lock();
        if rows
            .get(set)
            .is_some_and(|row| Arc::ptr_eq(&row.policy, policy))
        {
            return;
        }
        // A series that starts with its first repair would hide that one from `increase`.
        metrics::SET_REPAIRS
            .with_label_values(&[&set.namespace, &set.name])
            .inc_by(0);
        let (members, published, busy, unrecorded, waiting, status_written) = Default::default();
        let new = Row {
            policy: Arc::clone(policy),
            members,
            published,
            busy,
            unrecorded,
            waiting,
            status_written,
        };
        let row = rows.entry(set.clone()).or_insert(new);
        row.policy = Arc::clone(policy);
        for (target, _) in self
            .targets
            .inventory
            .in_scope_of(crate::targets::SetKind::AddonSet, set)
        {
            // One that is no longer a member may have a pass under way that makes it one again.
            row.put(&target, self.member(set, policy, &target));
        }
    }

    /// Fills the slots, makes `order` the set's, and wakes the clusters to which it says something new.
    pub(super) fn publish(
        &self,
        mut order: SetPlan,
        hold: RolloutWait,
        approval: Option<Approval>,
    ) {
        let key = order.key.clone();
        self.board.with(&key, |row| {
            let old = row.order();
            let underway = old
                .iter()
                .flat_map(|old| old.admitted.intersection(&row.busy))
                .cloned()
                .collect();
            order.admitted = rollout::admit(
                &order.ledger,
                order.policy.rules.as_ref(),
                &row.members,
                underway,
            );
            let old = old.filter(|old| !order.differs_for_all(old));
            for (target, member) in &row.members {
                let is_free = order.duty(member) == Duty::Deliver
                    && order
                        .offer(member)
                        .is_some_and(|it| order.may_take(target, it));
                if is_free && !row.waiting.contains_key(target) {
                    row.waiting.insert(target.clone(), Instant::now());
                }
                if old
                    .as_ref()
                    .is_none_or(|old| old.for_one(target, member) != order.for_one(target, member))
                {
                    let is_first =
                        member.selected && self.bindings.get(&binding_key(target)).is_none();
                    self.targets.queue.wake(
                        target.clone(),
                        if is_first {
                            Priority::Urgent
                        } else {
                            Priority::Normal
                        },
                    );
                }
            }
            if old.is_none() {
                // They are no members yet, but their pass may be about to make them so under the old order.
                row.busy
                    .iter()
                    .for_each(|target| self.targets.queue.wake(target.clone(), Priority::Normal));
            }
            row.published = Some(Published {
                order: order.into(),
                hold,
                approval,
            });
            self.status_queue.wake_within(key.clone(), row.delay());
        });
    }

    /// Takes a set off the board that is gone or no longer ours.
    pub(super) fn strike(&self, set: &Key) {
        for target in self
            .board
            .0
            .lock()
            .remove(set)
            .into_iter()
            .flat_map(|row| row.members.into_keys())
        {
            self.targets.queue.wake(target, Priority::Normal);
        }
        drop(metrics::SET_REPAIRS.remove_label_values(&[&set.namespace, &set.name]));
    }

    /// Counts a cluster anew for each set of its namespace. Says whether it is a member of any.
    pub(super) fn recount(&self, target: &TargetId) -> bool {
        self.recount_with(target, |_, _| false)
    }

    /// Ends what [`Board::begin_pass`] began. `checked` has the generation of each set whose state the pass has seen
    /// for itself, or `None` if it has lost sight of it, and `unrecorded` the hub's error if it failed the pass.
    pub(super) fn end_pass(
        &self,
        target: &TargetId,
        checked: &[(String, Option<i64>)],
        unrecorded: Option<&String>,
    ) {
        self.recount_with(target, |set, row| {
            let had_slot = row.order().is_some_and(|order| {
                order.admitted.contains(target) || order.role != SetMode::Active
            });
            let mut is_news = row.busy.remove(target) && had_slot;
            let Some(member) = row.members.get_mut(target) else {
                return is_news;
            };
            if let Some((_, generation)) = checked.iter().find(|(name, _)| *name == set.name) {
                is_news |= std::mem::replace(&mut member.checked, *generation) != *generation;
            }
            let before = match unrecorded {
                Some(cause) => row.unrecorded.insert(target.clone(), cause.clone()),
                None => row.unrecorded.remove(target),
            };
            is_news || before.as_ref() != unrecorded
        });
    }

    fn recount_with(
        &self,
        target: &TargetId,
        mut also: impl FnMut(&Key, &mut Row) -> bool,
    ) -> bool {
        let mut is_member = false;
        for (set, row) in id_in_namespace_of(&mut self.board.0.lock(), target) {
            let member = self.member(set, &row.policy, target);
            is_member |= member.is_some();
            if member.is_none() {
                row.unrecorded.remove(target);
            }
            if row.put(target, member) | also(set, row) {
                self.set_queue.wake_within(set.clone(), row.delay());
            }
        }
        is_member
    }

    fn member(&self, set: &Key, policy: &Policy, target: &TargetId) -> Option<Member> {
        let cluster = self.targets.served(target).filter(|_| self.has_bindings)?;
        Member::new(
            &set.name,
            policy,
            &cluster,
            self.bindings.get(&binding_key(target)).as_deref(),
        )
    }
}

/// The rows of the sets in a target's namespace.
fn beside<'a>(
    rows: &'a mut BTreeMap<Key, Row>,
    target: &'a TargetId,
) -> impl Iterator<Item = (&'a Key, &'a mut Row)> {
    rows.range_mut(target.key().sibling("")..)
        .take_while(|(set, _)| set.namespace == target.key().namespace)
}
