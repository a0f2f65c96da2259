//! The sentences of the `Ready` condition that are about the set as a whole.

use super::draft::NAMED_CLUSTERS;
use super::standing::ReadyReason;
use crate::api::outfitter::addon_ledger::Phase;
use crate::api::outfitter::addon_status::AddonSetStatus;
use crate::controllers::sets::addon_sets::rollout::{Restraint, RolloutWait, SetMode};
use crate::controllers::sets::addon_sets::standings::Published;
use crate::controllers::sets::addon_sets::{SetPlan, SetProblem};

/// These sort with the worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Statement {
    pub reason: ReadyReason,
    pub text: String,
}

impl Statement {
    fn new(reason: ReadyReason, text: impl Into<String>) -> Self {
        Self {
            reason,
            text: text.into(),
        }
    }
}

/// `leaving` is the number of clusters that the set no longer selects and is still on.
pub fn about_set(published: &Published, status: &AddonSetStatus, leaving: u32) -> Vec<Statement> {
    let plan = &published.plan;
    let mut statements = Vec::new();
    if let Some(problem) = &plan.problem {
        let reason = match problem {
            SetProblem::Fetching(_) => ReadyReason::Progressing,
            _ => ReadyReason::SourceInvalid,
        };
        statements.push(Statement::new(reason, problem.to_string()));
    }
    if let Some(restraint) = &plan.restraint {
        let reason = match restraint {
            Restraint::NotPermitted(_) => ReadyReason::NotPermitted,
            Restraint::NotListed(_) => ReadyReason::NotListed,
        };
        statements.push(Statement::new(reason, restraint.to_string()));
        if !plan.policy.spec.suspend {
            return statements;
        }
    }
    statements.extend(about_withdrawal(published, leaving));
    match plan.mode {
        SetMode::Deleting | SetMode::Abandoned => return statements,
        // It is not the spec that has suspended it, and the problem says what has.
        SetMode::Suspended if plan.problem.is_some() => return statements,
        SetMode::Suspended => {
            let resume = command("resume", plan);
            let text = format!("spec.suspend is set, so nothing is changed until {resume}");
            statements.push(Statement::new(ReadyReason::Suspended, text));
        }
        SetMode::Active => {}
    }
    if let Some(error) = &plan.dependency_error {
        statements.push(Statement::new(
            ReadyReason::DependencyNotReady,
            error.to_string(),
        ));
    }
    if status.matched == 0 {
        statements.push(Statement::new(ReadyReason::NoClusters, no_clusters(plan)));
    } else if status.waiting == status.matched {
        statements.push(Statement::new(
            ReadyReason::Progressing,
            "Every cluster waits",
        ));
    }
    statements.extend(about_rollout(published, status));
    statements
}

fn no_clusters(plan: &SetPlan) -> String {
    let spec = &plan.policy.spec;
    let kinds: Vec<_> = spec.inventories().iter().map(ToString::to_string).collect();
    let place = match spec
        .namespace_selector
        .as_ref()
        .and_then(|it| it.query().ok())
        .as_deref()
    {
        None => "this namespace".into(),
        Some("") => "any namespace".into(),
        Some(labels) => format!("a namespace with {labels}"),
    };
    let selector = spec.cluster_selector.query().unwrap_or_default();
    format!("No {} of {place} matches {selector}", kinds.join(" or "))
}

fn about_withdrawal(published: &Published, leaving: u32) -> Option<Statement> {
    let plan = &published.plan;
    if let Some(approval) = &published.approval {
        let named = &approval.clusters[..approval.clusters.len().min(NAMED_CLUSTERS)];
        let more = if approval.count as usize > NAMED_CLUSTERS {
            " and more"
        } else {
            ""
        };
        let why = if plan.selector_matches_nothing {
            "the edited selector matches no cluster".into()
        } else {
            format!(
                "that would pass maxRemovals ({} in an hour)",
                plan.policy.spec.max_removals
            )
        };
        let text = format!(
            "The set is not withdrawn from {} ({}{more}), since {why}; {} lets it go ahead",
            clusters(approval.count),
            named.join(", "),
            command("approve", plan),
        );
        return Some(Statement::new(ReadyReason::RemovalNeedsApproval, text));
    }
    if leaving > 0 && plan.selector_matches_nothing && plan.ledger.permits.is_empty() {
        let text = format!(
            "The edited selector may be mistyped, so the set stays on {}",
            clusters(leaving)
        );
        return Some(Statement::new(ReadyReason::NoClusters, text));
    }
    if leaving > 0 || plan.mode == SetMode::Deleting {
        let text = format!("The set is being withdrawn from {}", clusters(leaving));
        return Some(Statement::new(ReadyReason::Progressing, text));
    }
    None
}

fn about_rollout(published: &Published, status: &AddonSetStatus) -> Option<Statement> {
    let ledger = &published.plan.ledger;
    let newest = ledger.newest()?;
    let cause = &newest.cause;
    let stage = status.stage.as_deref().unwrap_or_default();
    let advice = format!(
        "Change the sources, or run {}",
        command("retry", &published.plan)
    );
    let (reason, progress) = match (newest.phase, published.wait) {
        (Phase::Completed | Phase::Superseded, _) => return None,
        (Phase::Halted, _) => (
            ReadyReason::Halted,
            format!("is halted, since {cause}. {advice}"),
        ),
        (Phase::RolledBack, _) => {
            let to = ledger.completed.as_deref().unwrap_or_default();
            let is = if status.progressing + status.failed > 0 {
                "is being"
            } else {
                "is"
            };
            (
                ReadyReason::RolledBack,
                format!("{is} rolled back to {to}, since {cause}. {advice}"),
            )
        }
        (Phase::Rolling, RolloutWait::Failing) => (
            ReadyReason::Halted,
            format!(
                "is halted in stage {stage}, where no cluster is healthy on it. \
                 It goes on when one is"
            ),
        ),
        (Phase::Rolling, RolloutWait::Unproven) => (
            ReadyReason::Progressing,
            format!(
                "is held in stage {stage}, which has no cluster that can prove it healthy: that \
                 takes one that is reachable, has nothing paused, and has a window that opens"
            ),
        ),
        (Phase::Rolling, RolloutWait::Soaking(end)) => (
            ReadyReason::Progressing,
            format!("soaks in stage {stage} until {end:.0}"),
        ),
        (Phase::Rolling, RolloutWait::RollCall(_)) => (
            ReadyReason::Progressing,
            format!("has soaked in stage {stage}, whose clusters must answer once more"),
        ),
        (Phase::Rolling, RolloutWait::Gate(since)) => {
            let problem = published.plan.gate_problem.as_ref();
            let cause = problem.map_or(
                "Prometheus has not answered yet".into(),
                ToString::to_string,
            );
            (
                ReadyReason::AwaitingGate,
                format!(
                    "has waited since {since:.0} for the gate of stage {stage} to pass: {cause}"
                ),
            )
        }
        (Phase::Rolling, RolloutWait::Promotion(since)) => (
            ReadyReason::AwaitingPromotion,
            format!(
                "has been through stage {stage} since {since:.0}; {} opens the next",
                command("promote", &published.plan)
            ),
        ),
        (Phase::Rolling, RolloutWait::Working) if status.stage.is_none() => (
            ReadyReason::Progressing,
            "is not healthy on any cluster yet".into(),
        ),
        (Phase::Rolling, RolloutWait::Working) => {
            (ReadyReason::Progressing, format!("is in stage {stage}"))
        }
    };
    Some(Statement::new(
        reason,
        format!("Revision {} {progress}", newest.id),
    ))
}

/// For example `1 of 4 clusters ready (1 failed, 2 waiting)`.
pub fn summary(status: &AddonSetStatus) -> String {
    let counts = [
        (status.failed, "failed"),
        (status.unreachable, "unreachable"),
        (status.progressing, "progressing"),
        (status.waiting, "waiting"),
    ];
    let present = counts.iter().filter(|(count, _)| *count > 0);
    let others: Vec<_> = present
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    let ready = format!("{} of {} ready", status.ready, clusters(status.matched));
    if others.is_empty() {
        ready
    } else {
        format!("{ready} ({})", others.join(", "))
    }
}

fn clusters(count: u32) -> String {
    format!("{count} cluster{}", if count == 1 { "" } else { "s" })
}

fn command(verb: &str, plan: &SetPlan) -> String {
    format!(
        "`outfitter {verb} {} -n {}`",
        plan.key.name, plan.key.namespace
    )
}
