//! An AddonSet's row on the board: its plan, and a [`Member`] for each of its clusters.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::rollout::{self, Duty, Member, Members, RolloutWait, SetMode, SetPlan};
use super::{AddonSets, Policy, binding_key};
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_status::Approval;
use crate::api::window::Closed;
use crate::api::{Key, TargetId};
use crate::controllers::sets::shell::{self, BoardRow};
use crate::runtime::Priority;
use crate::telemetry::metrics;

pub struct FleetStandings {
    /// The policy by which `members` was counted. It is ahead of the plan's during the set's pass.
    policy: Option<Arc<Policy>>,
    pub members: Members,
    pub published: Option<Published>,
}

/// What the set's last pass has decided.
pub struct Published {
    pub plan: Arc<SetPlan>,
    pub wait: RolloutWait,
    pub approval: Option<Approval>,
}

/// The generation of a set whose health a cluster's pass has checked.
pub struct Checked {
    pub set: Key,
    /// `None` if the pass has lost contact with the cluster.
    pub generation: Option<i64>,
    /// The roll call that the cluster has answered in that pass.
    pub roll_call: Option<Timestamp>,
}

impl FleetStandings {
    pub fn plan(&self) -> Option<&Arc<SetPlan>> {
        self.published.as_ref().map(|published| &published.plan)
    }

    /// How long changes are collected before the set's pass or its status pass. Both look at every
    /// member, so a longer delay in a larger fleet keeps their share of the CPU the same.
    pub fn delay(&self) -> Duration {
        let members = self.members.len().try_into().unwrap_or(u32::MAX);
        Duration::from_millis(20) + Duration::from_micros(100) * members
    }
}

impl AddonSets {
    /// Whether there is any set that may select the target.
    pub(in crate::controllers::sets) fn may_select(&self, target: &TargetId) -> bool {
        let mut has_set = false;
        self.shell.board.for_target(target, |_, _| has_set = true);
        has_set
    }
}

/// Puts the set on the board and counts its members by this policy, unless that has been done.
pub fn register_set(controller: &AddonSets, set: &Key, policy: &Arc<Policy>) {
    let empty = || FleetStandings {
        policy: None,
        members: Members::new(),
        published: None,
    };
    controller.shell.board.with_or_add(set, empty, |row| {
        if row
            .standings
            .policy
            .as_ref()
            .is_some_and(|known| Arc::ptr_eq(known, policy))
        {
            return;
        }
        row.standings.policy = Some(Arc::clone(policy));
        // A series that starts with its first repair would hide that one from PromQL's `increase`.
        metrics::SET_REPAIRS
            .with_label_values(&[&set.namespace, &set.name])
            .inc_by(0);
        // One that was a fleet set may still be on clusters of other namespaces.
        let inventory = &controller.shell.fleet.inventory;
        let targets = if controller.tenancy().reaches_far(&set.namespace) {
            inventory.all()
        } else {
            let own = inventory.in_namespace(&set.namespace).into_iter();
            own.map(|(target, _)| target).collect()
        };
        for target in targets {
            count_member(controller, row, &target);
        }
    });
}

/// Takes a set off the board that is gone or no longer ours.
pub fn remove_set(controller: &AddonSets, set: &Key) {
    if let Some(row) = controller.shell.board.remove(set) {
        for target in row.standings.members.into_keys() {
            controller.shell.fleet.queue.wake(target, Priority::Normal);
        }
    }
    // This fails only if the set has no series.
    metrics::SET_REPAIRS
        .remove_label_values(&[&set.namespace, &set.name])
        .ok();
}

/// Fills the rollout's free slots, makes `plan` the set's, and wakes the clusters that it tells
/// something new.
pub fn publish(
    controller: &AddonSets,
    mut plan: SetPlan,
    wait: RolloutWait,
    approval: Option<Approval>,
) {
    let shell = &controller.shell;
    let key = plan.key.clone();
    shell.board.with(&key, |row| {
        let previous = row.standings.plan().cloned();
        let had_slots = previous.iter().flat_map(|previous| &previous.admitted);
        let underway = had_slots
            .filter(|target| row.busy.contains(target))
            .cloned()
            .collect();
        let rules = plan.policy.rules.as_ref();
        plan.admitted = rollout::admit(&plan.ledger, rules, &row.standings.members, underway);

        let comparable = previous.filter(|previous| !plan.concerns_every_cluster(previous));
        for (target, member) in &row.standings.members {
            let may_begin = plan.duty(member) == Duty::Deliver
                && plan
                    .offer(member)
                    .is_some_and(|offer| plan.may_take(target, offer));
            if may_begin {
                row.deliveries.start(target);
            }
            let is_unchanged = comparable.as_ref().is_some_and(|previous| {
                previous.assignment(target, member) == plan.assignment(target, member)
            });
            if !is_unchanged {
                let is_first =
                    member.selected && shell.bindings.get(&binding_key(target)).is_none();
                let priority = if is_first {
                    Priority::Urgent
                } else {
                    Priority::Normal
                };
                shell.fleet.queue.wake(target.clone(), priority);
            }
        }
        if comparable.is_none() {
            // A running pass may be about to make its cluster a member, under the previous plan.
            for target in &row.busy {
                shell.fleet.queue.wake(target.clone(), Priority::Normal);
            }
        }
        row.standings.published = Some(Published {
            plan: plan.into(),
            wait,
            approval,
        });
        shell
            .status_queue
            .wake_within(key.clone(), row.standings.delay());
    });
}

/// The plans of the sets that may select the target.
pub fn plans_for(controller: &AddonSets, target: &TargetId) -> Vec<Arc<SetPlan>> {
    let mut plans = Vec::new();
    controller
        .shell
        .board
        .for_target(target, |_, row| plans.extend(row.standings.plan().cloned()));
    plans
}

/// Like [`plans_for`], to act on them. Until [`end_pass`], the cluster keeps any slot that it has,
/// and none of these sets loses its finalizer.
pub fn begin_pass(controller: &AddonSets, target: &TargetId) -> Vec<Arc<SetPlan>> {
    let mut plans = Vec::new();
    controller.shell.board.for_target(target, |_, row| {
        if let Some(plan) = row.standings.plan() {
            plans.push(Arc::clone(plan));
            row.busy.insert(target.clone());
        }
    });
    plans
}

/// Counts the cluster again after its pass. `hub_failure` is set if the hub has failed that pass.
pub fn end_pass(
    controller: &AddonSets,
    target: &TargetId,
    checked: &[Checked],
    hub_failure: Option<&str>,
) {
    controller.shell.board.for_target(target, |set, row| {
        let mut has_changed = count_member(controller, row, target);
        // The set's pass may be waiting for this one to end: to give its slot to another cluster,
        // or to remove the finalizer.
        let is_awaited = row
            .standings
            .plan()
            .is_some_and(|plan| plan.admitted.contains(target) || plan.mode != SetMode::Active);
        has_changed |= row.busy.remove(target) && is_awaited;

        if let Some(member) = row.standings.members.get_mut(target) {
            if let Some(checked) = checked.iter().find(|checked| checked.set == *set) {
                let answered = checked.roll_call.or(member.answered);
                has_changed |= member.checked != checked.generation || member.answered != answered;
                member.checked = checked.generation;
                member.answered = answered;
            }
            has_changed |= row.set_unrecorded(target, hub_failure);
        }
        if has_changed {
            controller
                .shell
                .set_queue
                .wake_within(set.clone(), row.standings.delay());
        }
    });
}

/// Counts a cluster again for each set that may select it. Returns whether it is a member of any.
pub fn recount(controller: &AddonSets, target: &TargetId) -> bool {
    let mut is_member = false;
    controller.shell.board.for_target(target, |set, row| {
        if count_member(controller, row, target) {
            controller
                .shell
                .set_queue
                .wake_within(set.clone(), row.standings.delay());
        }
        is_member |= row.standings.members.contains_key(target);
    });
    is_member
}

/// Reads the member again from the target and its binding. Returns whether it has changed.
fn count_member(
    controller: &AddonSets,
    row: &mut BoardRow<FleetStandings>,
    target: &TargetId,
) -> bool {
    let Some(mut member) = read_member(controller, &row.standings, target) else {
        row.deliveries.cancel(target);
        row.unrecorded.remove(target);
        return row.standings.members.remove(target).is_some();
    };
    let before = row.standings.members.get(target);
    if !member.paused {
        member.checked = before.and_then(|before| before.checked);
        member.answered = before.and_then(|before| before.answered);
    }
    let has_changed = before != Some(&member);
    // The window may have closed since the cluster's pass set its timers.
    if has_changed && let Some(time) = member.closed.as_ref().and_then(Closed::opening) {
        (controller.shell.fleet.queue).wake_within(target.clone(), shell::delay_until(time));
    }
    if row.deliveries.is_running(target)
        && member.state() == Some(DeliveryState::Ready)
        && row
            .standings
            .plan()
            .is_some_and(|plan| plan.offer(&member).is_none())
    {
        row.deliveries.finish(target);
    }
    row.standings.members.insert(target.clone(), member);
    has_changed
}

fn read_member(
    controller: &AddonSets,
    standings: &FleetStandings,
    id: &TargetId,
) -> Option<Member> {
    if !controller.has_bindings {
        return None;
    }
    let candidate = controller.shell.fleet.candidate(id)?;
    let binding = controller.shell.bindings.get(&binding_key(id));
    Member::new(
        standings.policy.as_ref()?,
        &candidate,
        binding.as_deref(),
        Timestamp::now(),
    )
}
