//! Folding all of a set's clusters into one status, whose size does not grow with the fleet.

use std::borrow::Cow;
use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::standing::{self, ReadyReason, Standing};
use super::statements;
use crate::api::TargetId;
use crate::api::condition::{self, Condition};
use crate::api::outfitter::addon_ledger::Phase;
use crate::api::outfitter::addon_status::{AddonSetStatus, MAX_PROBLEMS, Problem, READY};
use crate::controllers::sets::addon_sets::Member;
use crate::controllers::sets::addon_sets::rollout::{Duty, Members, RolloutWait, SetMode};
use crate::controllers::sets::addon_sets::standings::{FleetStandings, Published};
use crate::controllers::sets::shell::{BoardRow, ClusterState};
use crate::targets::Reach;
use crate::telemetry::text;

/// How many clusters the message of `Ready` names.
pub const NAMED_CLUSTERS: usize = 3;
const MAX_MESSAGE_BYTES: usize = 4096;

/// A status without its conditions, and what those are to say.
pub struct StatusDraft {
    status: AddonSetStatus,
    pub reason: ReadyReason,
    pub message: String,
    is_stalled: bool,
}

/// What there is to say of one cluster. These sort with the worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ClusterNote<'a> {
    reason: ReadyReason,
    target: &'a TargetId,
    cause: Cow<'a, str>,
}

impl StatusDraft {
    pub fn new(row: &BoardRow<FleetStandings>, published: &Published) -> Self {
        let plan = &published.plan;
        let mut status = from_ledger(published);
        let mut notes = Vec::new();
        let mut leaving = 0;
        for (target, member) in &row.standings.members {
            let standing = standing::on_board(row, plan, target, member);
            if member.selected && plan.mode != SetMode::Deleting {
                status.matched += 1;
                *counter(&mut status, standing.state) += 1;
                notes.push(ClusterNote {
                    reason: standing.reason,
                    target,
                    cause: standing.cause,
                });
            } else if matches!(plan.duty(member), Duty::Withdraw | Duty::Linger) {
                leaving += 1;
                notes.push(leaving_note(target, member, standing));
            }
        }

        let mut statements = statements::about_set(published, &status, leaving);
        statements.sort();
        // A dependency that can never be met needs a person, so it outranks a cluster that is down.
        let decides = |reason: &ReadyReason| {
            *reason != ReadyReason::Paused
                && (plan.dependency_error.is_none() || reason.needs_a_person())
        };
        let of_clusters = notes.iter().map(|note| note.reason).filter(decides);
        let of_set = statements.iter().map(|statement| statement.reason);
        let reason = of_set
            .chain(of_clusters)
            .min()
            .unwrap_or(ReadyReason::Ready);
        notes.retain(|note| !note.cause.is_empty());
        notes.sort_unstable();
        let reach = &plan.policy.reach;
        let problems = problems(&notes, reach).chain(duplicates(&row.standings.members, reach));
        status.problems = problems.take(MAX_PROBLEMS).collect();

        let mut sentences: Vec<_> = statements
            .into_iter()
            .map(|statement| statement.text)
            .collect();
        if status.matched > 0 {
            sentences.push(statements::summary(&status));
        }
        // A dependency error is said once, and not again for each cluster that it blocks.
        let dependency_error = plan.dependency_error.as_ref().map(ToString::to_string);
        let unsaid = notes
            .iter()
            .filter(|note| Some(&*note.cause) != dependency_error.as_deref());
        for ClusterNote { target, cause, .. } in unsaid.take(NAMED_CLUSTERS) {
            sentences.push(format!("Cluster {}: {cause}", reach.name_of(target)));
        }
        Self {
            status,
            reason,
            message: text::truncated(sentences.join(". "), MAX_MESSAGE_BYTES),
            is_stalled: reason.needs_a_person() || plan.dependency_error.is_some(),
        }
    }

    /// The whole status. A condition that has not changed keeps its time from `old`.
    pub fn to_status(&self, old: &AddonSetStatus, now: &Time) -> AddonSetStatus {
        let mut status = AddonSetStatus {
            conditions: old.conditions.clone(),
            ..self.status.clone()
        };
        let generation = status.observed_generation.unwrap_or_default();
        let condition = |type_, holds, message| {
            Condition::new(type_, Some(holds), self.reason.word(), message, generation)
        };
        let ready = condition(READY, self.reason == ReadyReason::Ready, &self.message);
        condition::set(&mut status.conditions, ready, now);

        // As kstatus wants it, these two are present only while they hold.
        let is_at_rest = matches!(
            self.reason,
            ReadyReason::Ready | ReadyReason::Suspended | ReadyReason::NoClusters
        );
        let first_sentence = self.message.split(". ").next().unwrap_or_default();
        for (type_, holds) in [
            ("Reconciling", !self.is_stalled && !is_at_rest),
            ("Stalled", self.is_stalled),
        ] {
            if holds {
                condition::set(
                    &mut status.conditions,
                    condition(type_, true, first_sentence),
                    now,
                );
            } else {
                status
                    .conditions
                    .retain(|condition| condition.type_ != type_);
            }
        }
        status
    }
}

/// The fields that do not depend on the clusters.
fn from_ledger(published: &Published) -> AddonSetStatus {
    let plan = &published.plan;
    let ledger = &plan.ledger;
    let stage = match (&plan.policy.rules, ledger.phase()) {
        (None, _) | (_, None | Some(Phase::Completed)) => None,
        (Some(rules), Some(_)) => Some(rules.name(rules.open_stage(ledger)).into()),
    };
    AddonSetStatus {
        observed_generation: Some(plan.generation),
        revision: ledger.current.clone(),
        active_revision: ledger.goal().map(|goal| goal.id.clone()),
        observed_sources: plan.observed_sources.clone(),
        promotion: (plan.policy.rules.as_ref())
            .filter(|_| matches!(published.wait, RolloutWait::Promotion(_)))
            .and_then(|rules| rules.awaited_promotion(ledger)),
        completed_revision: ledger.completed.clone(),
        revision_phase: ledger.phase(),
        stage,
        approval: published.approval.clone(),
        ..AddonSetStatus::default()
    }
}

fn counter(status: &mut AddonSetStatus, state: ClusterState) -> &mut u32 {
    match state {
        ClusterState::Ready => &mut status.ready,
        ClusterState::Progressing => &mut status.progressing,
        ClusterState::Waiting | ClusterState::Paused => &mut status.waiting,
        ClusterState::Failed => &mut status.failed,
        ClusterState::Unreachable => &mut status.unreachable,
    }
}

/// Of a cluster that the set is leaving, only what keeps it there matters, and not its health.
fn leaving_note<'a>(
    target: &'a TargetId,
    member: &'a Member,
    standing: Standing<'a>,
) -> ClusterNote<'a> {
    let undeleted = member
        .entry
        .as_ref()
        .and_then(|entry| entry.undeleted.as_deref());
    let (reason, cause) = match standing.state {
        _ if standing.reason == ReadyReason::OutsideWindow => (standing.reason, standing.cause),
        ClusterState::Unreachable => (standing.reason, standing.cause),
        ClusterState::Paused => (ReadyReason::Progressing, standing.cause),
        _ => (
            ReadyReason::Progressing,
            undeleted.unwrap_or_default().into(),
        ),
    };
    ClusterNote {
        reason,
        target,
        cause,
    }
}

/// What a healthy cluster leaves undone on purpose is no problem.
fn problems(notes: &[ClusterNote<'_>], reach: &Reach) -> impl Iterator<Item = Problem> {
    let troubled = notes
        .iter()
        .filter(|note| note.reason != ReadyReason::Ready);
    troubled.map(|note| Problem {
        cluster: reach.name_of(note.target),
        reason: note.reason.word().into(),
        message: note.cause.to_string(),
    })
}

/// Each target that leads to the same cluster as an earlier one. Both are served, since clones
/// share the UID by which this is told.
fn duplicates(members: &Members, reach: &Reach) -> impl Iterator<Item = Problem> {
    let mut first_of_cluster = HashMap::new();
    let selected = members.iter().filter(|(_, member)| member.selected);
    selected.filter_map(move |(target, member)| {
        let first = *first_of_cluster.entry(member.cluster?).or_insert(target);
        (first != target).then(|| {
            let [first, cluster] = [first, target].map(|it| reach.name_of(it));
            Problem {
                message: format!(
                    "{first} and {cluster} seem to be one cluster, and both are served"
                ),
                cluster,
                reason: "Duplicate".into(),
            }
        })
    })
}
