//! The rollout: what a set decides for its whole fleet. It is a pure state machine over the set's
//! ledger and its clusters' bindings.
//!
//! | File | What it decides |
//! |---|---|
//! | `history` | Which revision is the newest, and which are kept. |
//! | `recovery` | What the ledger said, if it was lost. |
//! | `rules` | Which stage each cluster is in. |
//! | `passage` | Whether a healthy stage is through its soak, its gate and its promotion. |
//! | `stages` | Whether a stage has passed, or the rollout stops. |
//! | `offers` | Which revision each cluster is to get, and which clusters have a slot. |
//! | `withdrawal` | From which clusters the set may be withdrawn. |
//! | `set_plan` | What all that means for one cluster. |

mod history;
mod member;
mod offers;
mod passage;
mod recovery;
mod rules;
mod set_plan;
mod stages;
#[cfg(test)]
mod tests;
mod withdrawal;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

pub use self::history::{needed_by_clusters, retry, roll_back, trim};
pub use self::member::{Member, Members};
pub use self::offers::{Offer, admit, offer};
pub use self::passage::{GateQuestion, Signals};
pub use self::recovery::{Remains, rebuild};
pub use self::rules::{Membership, RolloutRules, Stage};
pub use self::set_plan::{
    Duty, FetchState, NAMED_SOURCES, Restraint, SetMode, SetPlan, SetProblem, SourceFetch,
};
pub use self::stages::{RolloutWait, advance};
use self::withdrawal::Allowance;
pub use self::withdrawal::{Settling, Withdrawal, is_over_half};
use crate::api::outfitter::addon_status::Approval;
use crate::payload::digest;

/// What [`decide`] takes besides the plan.
pub struct FleetSnapshot<'a> {
    pub members: &'a Members,
    /// The value of the set's approve annotation.
    pub approved: Option<&'a str>,
    pub signals: Signals<'a>,
    /// How long the wanted withdrawals must stay the same before any is permitted.
    pub withdrawal_quiet: Duration,
    pub now: Timestamp,
    /// The daemon's uptime. It measures the quiet time, which a jump of the clock must not cut.
    pub uptime: Duration,
}

pub struct RolloutDecision {
    pub wait: RolloutWait,
    /// The withdrawals that wait for a person.
    pub approval: Option<Approval>,
    /// When time alone will move the rollout on.
    pub wake_at: Option<Timestamp>,
}

/// Moves the plan's ledger on as far as the fleet's state allows.
pub fn decide(
    plan: &mut SetPlan,
    fleet: &FleetSnapshot<'_>,
    settling: &mut Settling,
) -> RolloutDecision {
    let mut wait = RolloutWait::Working;
    match plan.mode {
        SetMode::Suspended | SetMode::Abandoned => {
            return RolloutDecision {
                wait,
                approval: None,
                wake_at: None,
            };
        }
        SetMode::Deleting => {}
        SetMode::Active => {
            check_selector(plan, fleet.members);
            wait = advance(
                &mut plan.ledger,
                plan.policy.rules.as_ref(),
                fleet.members,
                fleet.signals,
                fleet.now,
            );
            plan.roll_call = wait.roll_call();
            trim(&mut plan.ledger, fleet.members);
        }
    }

    let wanted = withdrawal::wanted(plan, fleet.members);
    let settles_at = settling
        .update(&wanted, fleet.withdrawal_quiet, fleet.uptime)
        .map(|wait| fleet.now + wait);
    let allowance = if settles_at.is_some() {
        Allowance::NotYet
    } else if plan.selector_matches_nothing {
        Allowance::ApprovalOnly
    } else {
        Allowance::UpTo(plan.policy.spec.max_removals as usize)
    };
    let approval = withdrawal::permit(
        &mut plan.ledger,
        &plan.uid,
        &wanted,
        allowance,
        fleet.approved,
        fleet.now,
    );

    let mut wake_times = Vec::from_iter(settles_at);
    if let RolloutWait::Soaking(end) = wait {
        wake_times.push(end);
    }
    if approval.is_some() {
        wake_times.extend(withdrawal::oldest_withdrawal_expires_at(&plan.ledger));
    }
    RolloutDecision {
        wait,
        approval,
        wake_at: wake_times.into_iter().min(),
    }
}

/// Remembers the last selector that matched a cluster, and notices an edit that matches none.
fn check_selector(plan: &mut SetPlan, members: &Members) {
    let spec = &plan.policy.spec;
    let mut parts = vec![json!(spec.cluster_selector).to_string()];
    // A set that has neither of these keeps the digest that it has always had.
    if spec.namespace_selector.is_some() || !spec.inventories.is_empty() {
        parts.push(json!([spec.namespace_selector, spec.inventories]).to_string());
    }
    let selector = digest::of::<8>(parts);
    if members.values().any(|member| member.selected) {
        plan.ledger.selector = Some(selector);
    } else {
        let last_matching = plan.ledger.selector.as_ref();
        plan.selector_matches_nothing = last_matching.is_some_and(|last| *last != selector);
    }
}
