//! The pass for one set: take its sources, move its ledger on, store that, and only then tell its
//! clusters.

mod gate;
mod mode;
mod remote;
mod revisions;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use self::gate::GateAsker;
pub use self::mode::OrphanedSets;
use self::revisions::{RevisionMemory, RevisionReader};
use super::rollout::{
    self, Duty, FleetSnapshot, Restraint, RolloutDecision, RolloutWait, SetMode, Settling, Signals,
};
use super::{AddonSets, Policy, SetPlan, SetProblem, StoredAddonSet, dependencies, standings};
use crate::api::outfitter::addon_set::{
    APPROVE_ANNOTATION, FINALIZER, IGNORE_WINDOWS_ANNOTATION, PROMOTE_ANNOTATION, RETRY_ANNOTATION,
    ROLLBACK_ANNOTATION,
};
use crate::api::{Key, STATE_ANNOTATION};
use crate::client::{Client, Request, RequestError, timings};
use crate::controllers::sets::shell;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority, uptime};
use crate::sources::SourcesPending;

/// What one pass leaves for the next, to save work. A restart may lose it.
#[derive(Default)]
pub struct SetPassMemory {
    revisions: RevisionMemory,
    settling: Settling,
    gate: GateAsker,
}

/// Why a pass has ended early.
#[derive(Debug, thiserror::Error)]
enum Interruption {
    #[error(transparent)]
    Hub(#[from] RequestError),
    #[error("the spec could not be compiled")]
    CompilerCrashed,
    #[error("the sources are being fetched")]
    SourcesPending,
}

impl From<SourcesPending> for Interruption {
    fn from(_: SourcesPending) -> Self {
        Self::SourcesPending
    }
}

pub async fn run(controller: &AddonSets, key: &Key) -> Result<Next, SourcesPending> {
    let shell = &controller.shell;
    let mut memory = controller
        .set_memories
        .remove(key)
        .map(|(_, memory)| memory)
        .unwrap_or_default();
    let has_changed_archive = controller.changed_archives.remove(key).is_some();
    let Some(set) = shell.sets.get(key).filter(|set| shell.serves(set)) else {
        standings::remove_set(controller, key);
        shell.sources.release(key);
        controller.origins.subscribe(key, Vec::new());
        return Ok(Next::Done);
    };
    let published = shell
        .board
        .with(key, |row| row.standings.plan().cloned())
        .flatten();
    let previous = published.filter(|plan| plan.uid == set.uid());
    if has_changed_archive || previous.is_none() {
        memory.revisions.distrust_archive();
    }

    let mut pass = SetPass {
        controller,
        key,
        set,
        previous,
        memory,
    };
    let next = match pass.run().await {
        Ok(next) => Ok(next),
        Err(Interruption::SourcesPending) => Err(SourcesPending),
        Err(Interruption::Hub(error)) if error.is_stale() => Ok(pass.after_conflict().await),
        Err(error) => Ok(pass.report(&error).await),
    };
    controller.set_memories.insert(key.clone(), pass.memory);
    next
}

struct SetPass<'a> {
    controller: &'a AddonSets,
    key: &'a Key,
    set: Arc<StoredAddonSet>,
    /// The plan that is on the board, unless it is that of an earlier set of this name.
    previous: Option<Arc<SetPlan>>,
    memory: SetPassMemory,
}

impl<'a> SetPass<'a> {
    fn hub(&self) -> &'a Client {
        self.controller.shell.hub().client(Priority::Urgent)
    }

    async fn run(&mut self) -> Result<Next, Interruption> {
        let shell = &self.controller.shell;
        // No binding may name the set before its deletion is sure to wait for us.
        if let Some(written) = shell
            .sets
            .add_finalizer(self.hub(), &self.set.metadata, FINALIZER)
            .await?
        {
            self.set = written.object;
        }

        let mut plan = self.plan_from_spec().await?;
        let set = Arc::clone(&self.set);
        let has_no_past = plan.ledger.history.is_empty();
        // This comes first, since new content would put the request out of date.
        if plan.mode == SetMode::Active {
            rollout::roll_back(&mut plan.ledger, set.annotation(ROLLBACK_ANNOTATION));
        }
        let mut reader = RevisionReader::new(self.controller, &set, &mut self.memory.revisions);
        reader
            .take_sources(&mut plan, self.previous.as_deref())
            .await?;
        if plan.mode == SetMode::Active {
            let now = Timestamp::now();
            rollout::retry(&mut plan.ledger, set.annotation(RETRY_ANNOTATION), now);
            let ignored = set.annotation(IGNORE_WINDOWS_ANNOTATION);
            plan.ledger.windows_ignored_for = ignored.map(|id| id.trim().into());
            let has_new_content = self.previous.as_ref().is_none_or(|previous| {
                previous.problem.is_some() || previous.ledger.current != plan.ledger.current
            });
            if has_new_content {
                plan.prune_from = uptime() + timings().prune_quiet;
            }
        }
        standings::register_set(self.controller, self.key, &plan.policy);
        if has_no_past {
            reader.rebuild_ledger(&mut plan);
        }
        reader
            .load_needed(&mut plan, self.previous.as_deref())
            .await;
        let next = match plan.restraint {
            Some(Restraint::NotListed(_)) => Next::Retry(Backoff::Unreachable),
            _ => reader.next_pass(),
        };

        let Some(decision) = self.decide(&mut plan) else {
            return Ok(next);
        };
        self.store_ledger(&plan).await?;
        let mode = plan.mode;
        let mut kept: BTreeSet<_> = plan.revisions.keys().cloned().collect();
        kept.extend(plan.ledger.history.iter().map(|record| record.id.clone()));
        standings::publish(self.controller, plan, decision.wait, decision.approval);

        if mode == SetMode::Active {
            RevisionReader::new(self.controller, &set, &mut self.memory.revisions)
                .tidy(kept)
                .await?;
        }
        if mode == SetMode::Abandoned || (mode == SetMode::Deleting && self.is_off_every_cluster())
        {
            shell
                .sets
                .remove_finalizer(self.hub(), &self.set.metadata, FINALIZER)
                .await?;
        }
        Ok(next)
    }

    /// The plan as far as it follows from the set itself.
    async fn plan_from_spec(&self) -> Result<SetPlan, Interruption> {
        let policy = match &self.previous {
            // A new policy has the members counted anew, which a late list calls for.
            Some(previous)
                if previous.policy.spec == self.set.spec && previous.restraint.is_none() =>
            {
                Arc::clone(&previous.policy)
            }
            _ => {
                let (key, spec) = (self.key.clone(), self.set.spec.clone());
                let tenancy = self.controller.tenancy().clone();
                let compiled =
                    tokio::task::spawn_blocking(move || Policy::new(key, spec, &tenancy));
                let compiled = compiled.await;
                compiled.map_err(|_| Interruption::CompilerCrashed)?.into()
            }
        };
        let mut plan = SetPlan::new(&self.set, policy, uptime() + timings().prune_quiet);
        if let Some(previous) = &self.previous
            && !matches!(previous.problem, Some(SetProblem::NewerLedger(_)))
        {
            // What we last stored outranks the annotation, which a `kubectl replace` drops.
            plan.ledger = previous.ledger.clone();
            plan.prune_from = previous.prune_from;
        }
        let previous_mode = self.previous.as_ref().map(|previous| previous.mode);
        plan.restraint = mode::restraint(self.controller, &plan.policy);
        plan.mode = mode::of(self.controller, &self.set, &plan, previous_mode).await?;
        let needs = dependencies::seen_from(&self.key.namespace, |key| {
            let set = self.controller.shell.sets.get(key)?;
            Some((self.controller.reach_of(&set), set.spec.depends_on.clone()))
        });
        plan.dependency_error = dependencies::find_error(&self.key.name, needs);
        Ok(plan)
    }

    /// Moves the plan's ledger on, and sets the timer for the next pass. `None` if the set has been
    /// taken off the board.
    fn decide(&mut self, plan: &mut SetPlan) -> Option<RolloutDecision> {
        let shell = &self.controller.shell;
        let answer = self.memory.gate.last_answer();
        let signals = Signals {
            verdict: (answer.as_ref()).and_then(|(asked, it)| Some((asked, *it.as_ref().ok()?))),
            promoted: self.set.annotation(PROMOTE_ANNOTATION),
        };
        let decision = shell.board.with(self.key, |row| {
            let fleet = FleetSnapshot {
                members: &row.standings.members,
                approved: self.set.annotation(APPROVE_ANNOTATION),
                signals,
                withdrawal_quiet: timings().withdrawal_quiet,
                now: Timestamp::now(),
                uptime: uptime(),
            };
            rollout::decide(plan, &fleet, &mut self.memory.settling)
        })?;
        if let Some(time) = decision.wake_at {
            shell
                .set_queue
                .wake_within(self.key.clone(), shell::delay_until(time));
        }
        let rules = plan.policy.rules.as_ref();
        let awaited = rules.filter(|_| matches!(decision.wait, RolloutWait::Gate(_)));
        match awaited.and_then(|rules| rules.gate_question(&plan.ledger)) {
            Some(question) => {
                let answer = answer.filter(|(asked, _)| *asked == question);
                plan.gate_problem = answer.and_then(|(_, verdict)| verdict.err());
                self.memory.gate.ask(question, self.controller, self.key);
            }
            // The answer is kept until what has followed from it is stored.
            None if answer.is_some() && plan.ledger != self.set.ledger() => {}
            None => self.memory.gate = GateAsker::default(),
        }
        Some(decision)
    }

    async fn store_ledger(&mut self, plan: &SetPlan) -> Result<(), RequestError> {
        let is_newer = matches!(plan.problem, Some(SetProblem::NewerLedger(_)));
        if is_newer || plan.mode == SetMode::Abandoned || plan.ledger == self.set.ledger() {
            return Ok(());
        }
        let patch = json!({"metadata": {
            "resourceVersion": self.set.metadata.resource_version,
            "annotations": {STATE_ANNOTATION: json!(plan.ledger).to_string()},
        }});
        let sets = &self.controller.shell.sets;
        self.set = sets
            .write(self.hub(), Request::merge(&sets.kind, self.key, &patch))
            .await?
            .object;
        Ok(())
    }

    /// A paused cluster keeps a deletion waiting only if objects have to go from it.
    fn is_off_every_cluster(&self) -> bool {
        let is_off = self.controller.shell.board.with(self.key, |row| {
            let Some(plan) = row.standings.plan() else {
                return false;
            };
            row.busy.is_empty()
                && row
                    .standings
                    .members
                    .values()
                    .all(|member| match plan.duty(member) {
                        Duty::Nothing => true,
                        Duty::Forget => member.paused,
                        Duty::Deliver | Duty::Withdraw | Duty::Linger | Duty::Leave => false,
                    })
        });
        is_off.unwrap_or(true)
    }

    /// Often it is our own status write that came between. A rollout should not wait for a retry's
    /// back-off because of that.
    async fn after_conflict(&self) -> Next {
        match self
            .controller
            .shell
            .sets
            .read_live(self.hub(), self.key)
            .await
        {
            Ok(Some(live)) if live.object != self.set => Next::After(Duration::ZERO),
            _ => Next::Retry(Backoff::Unreachable),
        }
    }

    async fn report(&self, error: &Interruption) -> Next {
        let shell = &self.controller.shell;
        tracing::warn!(%error, "cannot update the set, its sources or its revisions");
        let subject = EventSubject {
            kind: &shell.sets.kind,
            key: self.key,
            uid: self.set.uid(),
        };
        let message =
            format!("Cannot update the set, label a source or delete an old revision: {error}");
        shell
            .hub()
            .emit(subject, EventType::Warning, "UpdateFailed", &message)
            .await;
        Next::Retry(Backoff::Unreachable)
    }
}
