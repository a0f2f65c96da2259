//! A set's status, folded from its ledger and from where each of its clusters stands.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::board::{Published, Row};
use super::member::{Member, short_name};
use super::order::{Duty, SetMode, SetPlan};
use super::rollout::{self, RolloutRules, RolloutWait};
use crate::api::TargetId;
use crate::api::condition::{self, Condition};
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase};
use crate::api::outfitter::addon_status::{AddonSetStatus, MAX_PROBLEMS, Problem, READY};
use crate::telemetry::text;

/// How many clusters the message of `Ready` names.
const NAMED: usize = 3;
const MAX_MESSAGE_BYTES: usize = 4096;

/// When several hold, the first is given. Those up to `Unhealthy` need a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadyReason {
    Suspended,
    RemovalNeedsApproval,
    SourceInvalid,
    RolledBack,
    Halted,
    Conflict,
    ApplyFailed,
    Unhealthy,
    NoClusters,
    Unreachable,
    DependencyNotReady,
    Progressing,
    /// Only of a cluster.
    Paused,
    Ready,
}

impl ReadyReason {
    pub fn word(self) -> &'static str {
        match self {
            Self::Suspended => "Suspended",
            Self::RemovalNeedsApproval => "RemovalNeedsApproval",
            Self::SourceInvalid => "SourceInvalid",
            Self::RolledBack => "RolledBack",
            Self::Halted => "Halted",
            Self::Conflict => "Conflict",
            Self::ApplyFailed => "ApplyFailed",
            Self::Unhealthy => "Unhealthy",
            Self::NoClusters => "NoClusters",
            Self::Unreachable => "Unreachable",
            Self::DependencyNotReady => "DependencyNotReady",
            Self::Progressing => "Progressing",
            Self::Paused => "Paused",
            Self::Ready => "Ready",
        }
    }

    pub fn needs_a_person(self) -> bool {
        (Self::RemovalNeedsApproval..=Self::Unhealthy).contains(&self)
    }
}

/// Under which count a selected cluster falls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bucket {
    Ready,
    Progressing,
    Waiting,
    Paused,
    Failed,
    Unreachable,
}

pub struct Standing<'a> {
    pub bucket: Bucket,
    pub reason: ReadyReason,
    /// Empty if there is nothing to say.
    pub cause: &'a str,
}

/// Where a selected cluster stands. `has_slot` is whether the rollout has admitted it.
pub fn standing<'a>(
    ledger: &AddonLedger,
    rules: Option<&RolloutRules>,
    member: &'a Member,
    has_slot: bool,
) -> Standing<'a> {
    let is = |bucket, reason, cause| Standing {
        bucket,
        reason,
        cause,
    };
    if member.paused {
        return is(Bucket::Paused, ReadyReason::Paused, "it is paused");
    }
    if let Some(cause) = &member.unreachable {
        return is(Bucket::Unreachable, ReadyReason::Unreachable, cause);
    }
    if let Some(obstacle) = member
        .entry
        .as_ref()
        .and_then(|entry| entry.obstacle.as_ref())
    {
        return match obstacle.reason {
            BlockReason::Template | BlockReason::LostRevision => {
                is(Bucket::Failed, ReadyReason::ApplyFailed, &obstacle.message)
            }
            _ => is(
                Bucket::Waiting,
                ReadyReason::DependencyNotReady,
                &obstacle.message,
            ),
        };
    }
    if rollout::offer(ledger, rules, member).is_some_and(|offer| !offer.needs_slot || has_slot) {
        return is(Bucket::Progressing, ReadyReason::Progressing, "");
    }
    let Some(entry) = member.held() else {
        return is(Bucket::Waiting, ReadyReason::Progressing, "");
    };
    match (entry.state, &entry.fight, &entry.undeleted) {
        (DeliveryState::Conflict, ..) => is(Bucket::Failed, ReadyReason::Conflict, &entry.message),
        (DeliveryState::ApplyFailed | DeliveryState::Retrying, ..) => {
            is(Bucket::Failed, ReadyReason::ApplyFailed, &entry.message)
        }
        (_, Some(fight), _) => is(Bucket::Failed, ReadyReason::Conflict, fight),
        (DeliveryState::Unhealthy, ..) => {
            is(Bucket::Failed, ReadyReason::Unhealthy, &entry.message)
        }
        _ if !ledger.goal().is_some_and(|goal| member.is_on(goal)) => {
            is(Bucket::Waiting, ReadyReason::Progressing, "")
        }
        (DeliveryState::Ready, _, None) => is(Bucket::Ready, ReadyReason::Ready, ""),
        (DeliveryState::Ready, _, Some(undeleted)) => {
            is(Bucket::Progressing, ReadyReason::Progressing, undeleted)
        }
        _ => is(
            Bucket::Progressing,
            ReadyReason::Progressing,
            &entry.message,
        ),
    }
}

impl Row {
    /// Like [`standing`], with what only this process knows.
    pub fn standing<'a>(
        &'a self,
        order: &SetPlan,
        target: &TargetId,
        member: &'a Member,
    ) -> Standing<'a> {
        let stored = standing(
            &order.ledger,
            order.policy.rules.as_ref(),
            member,
            order.admitted.contains(target),
        );
        let is_behind = order.role == SetMode::Active
            && member.checked.is_some_and(|it| it != order.generation);
        match self.unrecorded.get(target) {
            Some(cause) if !matches!(stored.bucket, Bucket::Ready | Bucket::Paused) => Standing {
                bucket: Bucket::Failed,
                reason: ReadyReason::ApplyFailed,
                cause,
            },
            _ if stored.bucket == Bucket::Ready && is_behind => Standing {
                bucket: Bucket::Progressing,
                reason: ReadyReason::Progressing,
                cause: "",
            },
            _ => stored,
        }
    }
}

/// A status without its conditions, and what those are to say.
pub struct StatusDraft {
    pub status: AddonSetStatus,
    pub reason: ReadyReason,
    pub message: String,
    is_stalled: bool,
}

impl StatusDraft {
    pub fn new(row: &Row, published: &Published) -> Self {
        let order = &*published.order;
        let ledger = &order.ledger;
        let is_staged = ledger
            .phase()
            .is_some_and(|phase| phase != Phase::Completed);
        let mut status = AddonSetStatus {
            observed_generation: Some(order.generation),
            revision: ledger.current.clone(),
            completed_revision: ledger.completed.clone(),
            stage: order
                .policy
                .rules
                .as_ref()
                .filter(|_| is_staged)
                .map(|rules| rules.name(rules.open(ledger)).into()),
            approval: published.approval.clone(),
            ..AddonSetStatus::default()
        };
        let (mut findings, mut leaving) = (Vec::new(), 0);
        for (target, member) in &row.members {
            let Standing {
                bucket,
                reason,
                cause,
            } = row.standing(order, target, member);
            if member.selected && order.role != SetMode::Deleting {
                status.matched += 1;
                *count(&mut status, bucket) += 1;
                findings.push((reason, cause.is_empty(), target, cause));
            } else if matches!(order.duty(member), Duty::Withdraw | Duty::Linger) {
                leaving += 1;
                let undeleted = member
                    .entry
                    .as_ref()
                    .and_then(|entry| entry.undeleted.as_deref())
                    .unwrap_or_default();
                findings.push(match bucket {
                    Bucket::Unreachable => (reason, false, target, cause),
                    Bucket::Paused => (ReadyReason::Progressing, false, target, cause),
                    _ => (
                        ReadyReason::Progressing,
                        undeleted.is_empty(),
                        target,
                        undeleted,
                    ),
                });
            }
        }
        let mut statements = statements(published, &status, leaving);
        let worst = findings
            .iter()
            .map(|(reason, ..)| *reason)
            .filter(|reason| *reason != ReadyReason::Paused)
            .min();
        // A dependency_error needs a person, and so outranks a cluster that is merely down.
        let worst =
            worst.filter(|reason| order.dependency_error.is_none() || reason.needs_a_person());
        let reason = statements
            .iter()
            .map(|(reason, _)| *reason)
            .chain(worst)
            .min()
            .unwrap_or(ReadyReason::Ready);

        findings.retain(|(_, is_silent, ..)| !is_silent);
        findings.sort_unstable();
        let problem = |(reason, _, target, cause): (ReadyReason, bool, &TargetId, &str)| Problem {
            cluster: short_name(target),
            reason: reason.word().into(),
            message: cause.into(),
        };
        status.problems = findings
            .into_iter()
            .take(MAX_PROBLEMS)
            .map(problem)
            .collect();
        statements.sort();
        let mut sentences: Vec<_> = statements
            .into_iter()
            .map(|(_, sentence)| sentence)
            .collect();
        sentences.extend((status.matched > 0).then(|| summary(&status)));
        let named = status
            .problems
            .iter()
            .filter(|it| Some(&it.message) != order.dependency_error.as_ref())
            .take(NAMED);
        sentences.extend(named.map(|it| format!("Cluster {}: {}", it.cluster, it.message)));
        let message = text::truncated(sentences.join(". "), MAX_MESSAGE_BYTES);
        Self {
            status,
            reason,
            message,
            is_stalled: reason.needs_a_person() || order.dependency_error.is_some(),
        }
    }

    /// The whole status. Conditions keep their times from `old`.
    pub fn into_status(self, old: &AddonSetStatus, now: &Time) -> AddonSetStatus {
        let Self {
            mut status,
            reason,
            message,
            is_stalled,
        } = self;
        let generation = status.observed_generation.unwrap_or_default();
        let is_reconciling = !is_stalled
            && !matches!(
                reason,
                ReadyReason::Ready | ReadyReason::Suspended | ReadyReason::NoClusters
            );
        status.conditions.clone_from(&old.conditions);
        let wanted = [
            (READY, reason == ReadyReason::Ready),
            ("Reconciling", is_reconciling),
            ("Stalled", is_stalled),
        ];
        for (type_, holds) in wanted {
            if holds || type_ == READY {
                let message = if type_ == READY {
                    &message
                } else {
                    message.split(". ").next().unwrap_or_default()
                };
                condition::set(
                    &mut status.conditions,
                    Condition::new(type_, Some(holds), reason.word(), message, generation),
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

fn count(status: &mut AddonSetStatus, bucket: Bucket) -> &mut u32 {
    match bucket {
        Bucket::Ready => &mut status.ready,
        Bucket::Progressing => &mut status.progressing,
        Bucket::Waiting | Bucket::Paused => &mut status.waiting,
        Bucket::Failed => &mut status.failed,
        Bucket::Unreachable => &mut status.unreachable,
    }
}

/// For example `1 of 4 clusters ready (2 waiting, 1 failed)`.
fn summary(status: &AddonSetStatus) -> String {
    let AddonSetStatus {
        matched,
        ready,
        progressing,
        waiting,
        failed,
        unreachable,
        ..
    } = *status;
    let rest = [
        (failed, "failed"),
        (unreachable, "unreachable"),
        (progressing, "progressing"),
        (waiting, "waiting"),
    ];
    let rest: Vec<_> = rest
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    let rest = if rest.is_empty() {
        String::new()
    } else {
        format!(" ({})", rest.join(", "))
    };
    format!("{ready} of {} ready{rest}", clusters(matched))
}

fn clusters(count: u32) -> String {
    format!("{count} cluster{}", if count == 1 { "" } else { "s" })
}

/// What is to be said of the set as a whole.
fn statements(
    published: &Published,
    status: &AddonSetStatus,
    leaving: u32,
) -> Vec<(ReadyReason, String)> {
    let order = &*published.order;
    let command = |verb: &str| {
        format!(
            "`outfitter {verb} {} -n {}`",
            order.key.name, order.key.namespace
        )
    };
    let mut said = Vec::from_iter(
        order
            .problem
            .clone()
            .map(|problem| (ReadyReason::SourceInvalid, problem)),
    );
    if let Some(approval) = &published.approval {
        let first = approval.clusters[..approval.clusters.len().min(NAMED)].join(", ");
        let more = if approval.count as usize > NAMED {
            " and more"
        } else {
            ""
        };
        let why = if order.selector_matches_nothing {
            "the edited selector matches no cluster".into()
        } else {
            format!(
                "that would pass maxRemovals ({} in an hour)",
                order.policy.spec.max_removals
            )
        };
        let (count, approve) = (clusters(approval.count), command("approve"));
        let sentence = format!(
            "The set is not withdrawn from {count} ({first}{more}), since {why}; {approve} lets it go ahead"
        );
        said.push((ReadyReason::RemovalNeedsApproval, sentence));
    } else if leaving > 0 && order.selector_matches_nothing && order.ledger.permits.is_empty() {
        said.push((
            ReadyReason::NoClusters,
            format!(
                "The edited selector may be mistyped, so the set stays on {}",
                clusters(leaving)
            ),
        ));
    } else if leaving > 0 || order.role == SetMode::Deleting {
        said.push((
            ReadyReason::Progressing,
            format!("The set is being withdrawn from {}", clusters(leaving)),
        ));
    }
    match order.role {
        SetMode::Suspended => said.push((
            ReadyReason::Suspended,
            "spec.suspend is set, so nothing is changed".into(),
        )),
        SetMode::Deleting | SetMode::Abandoned => return said,
        SetMode::Active => {}
    }
    said.extend(
        order
            .dependency_error
            .clone()
            .map(|dependency_error| (ReadyReason::DependencyNotReady, dependency_error)),
    );
    if status.matched == 0 {
        let selector = order
            .policy
            .spec
            .cluster_selector
            .query()
            .unwrap_or_default();
        said.push((
            ReadyReason::NoClusters,
            format!("No Cluster or ProviderConfig of this namespace matches {selector}"),
        ));
    } else if status.ready == 0 && status.waiting == status.matched {
        said.push((ReadyReason::Progressing, "Every cluster waits".into()));
    }
    let Some(newest) = order.ledger.newest() else {
        return said;
    };
    let (id, cause, stage) = (
        &newest.id,
        &newest.cause,
        status.stage.as_deref().unwrap_or_default(),
    );
    let again = format!("Change the sources, or run {}", command("retry"));
    said.extend(match (newest.phase, published.hold) {
        (Phase::Halted, _) => Some((ReadyReason::Halted, format!("Revision {id} is halted, since {cause}. {again}"))),
        (Phase::RolledBack, _) => {
            let to = order.ledger.completed.as_deref().unwrap_or_default();
            let is = if status.progressing + status.failed > 0 { "is being" } else { "is" };
            Some((ReadyReason::RolledBack, format!("Revision {id} {is} rolled back to {to}, since {cause}. {again}")))
        }
        (Phase::Rolling, RolloutWait::Failing) => Some((
            ReadyReason::Halted,
            format!(
                "Revision {id} is halted in stage {stage}, where no cluster is healthy on it. It goes on when one is"
            ),
        )),
        (Phase::Rolling, RolloutWait::Unproven) => Some((
            ReadyReason::Progressing,
            format!("Revision {id} is held in stage {stage}, which has no cluster that can prove it"),
        )),
        (Phase::Rolling, RolloutWait::Soaking(end)) => {
            Some((ReadyReason::Progressing, format!("Revision {id} soaks in stage {stage} until {end:.0}")))
        }
        (Phase::Rolling, RolloutWait::Working) => Some((ReadyReason::Progressing, format!("Revision {id} is in stage {stage}"))),
        (Phase::Completed | Phase::Superseded, _) => None,
    });
    said
}
