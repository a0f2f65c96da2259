//! Carrying out one set's steps on one cluster. The daemon and `outfitter plan` both use this.
//!
//! It decides nothing. It does what each [`Step`] says, and hands the result back to the planner.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;

use super::SetPlan;
use super::plan::{
    self, Batch, ClusterContext, Discarding, Existing, Found, HookTurn, Lookup, Neighbourhood,
    Notice, PassContext, PlannedWrite, PodInquiry, Recreation, Removal, RemovalError, SetWork,
    Step, StuckPods, Unconfirmed, Watched,
};
use crate::api::Key;
use crate::apply::{
    Act, Action, ApplyOptions, Change, ChangeSet, Deletion, Dependents, Executor, LiveObject,
    OnRejection, Particulars, Presence, Refusal, Write, pods,
};
use crate::client::{Request, Unreachable};
use crate::payload::{Identity, Scoping};
use crate::runtime::Confirmed;

/// What a set's steps need to know that the cluster's API server does not tell. The daemon answers
/// from its watches and mirrors, and `outfitter plan` from what it has read once.
pub trait Surroundings {
    /// The present state of the objects in the set's inventory.
    async fn watch(&self, work: &SetWork) -> Result<Watched, Unreachable>;

    /// Takes the replies to writes, so that a watch that lags does not make them look like drift.
    async fn take_replies(&self, plan: &SetPlan, changes: &[Change]);

    /// Whether `owner`, a set of another namespace, has the object on this same cluster.
    fn is_held_by(&self, owner: &Key, object: &Identity, scoping: Scoping) -> bool;

    async fn is_recorded_by_resource_set(&self, object: &Identity, scoping: Scoping) -> bool;

    async fn neighbourhood(&self, set: &Key, cluster: &ClusterContext) -> Neighbourhood;

    /// The proof that deleting needs. A dry run has none.
    async fn confirm(&self, plan: &SetPlan) -> Result<Option<Confirmed>, Unconfirmed>;

    fn announce(&self, plan: &SetPlan, notice: Notice);
}

/// Takes the set through all its steps, and returns every write and deletion in the order in which
/// they happened. It ends early if the cluster stops answering.
pub async fn execute(
    work: &mut SetWork,
    cluster: &ClusterContext,
    executor: Executor<'_>,
    surroundings: &impl Surroundings,
) -> ChangeSet {
    let mut execution = Execution {
        cluster,
        executor,
        surroundings,
        proof: None,
        changes: Vec::new(),
    };
    let mut step = plan::first_step(work, execution.context());
    let lost = loop {
        if let Step::Done = step {
            break None;
        }
        let result = execution.carry_out(step, work).await;
        for notice in work.notices.drain(..) {
            surroundings.announce(&work.plan, notice);
        }
        match result {
            Ok(next) => step = next,
            Err(unreachable) => break Some(unreachable),
        }
    };
    ChangeSet {
        changes: execution.changes,
        lost,
    }
}

struct Execution<'a, 'e, S> {
    cluster: &'a ClusterContext,
    executor: Executor<'e>,
    surroundings: &'a S,
    /// From the last [`Step::Confirm`].
    proof: Option<Confirmed>,
    changes: Vec<Change>,
}

impl<'a, S: Surroundings> Execution<'a, '_, S> {
    fn context(&self) -> PassContext<'a> {
        self.cluster.at(Timestamp::now())
    }

    async fn carry_out(&mut self, step: Step, work: &mut SetWork) -> Result<Step, Unreachable> {
        Ok(match step {
            Step::Watch => {
                let watched = self.surroundings.watch(work).await?;
                plan::after_watching(watched, work, self.context())
            }
            Step::EnsureNamespaces(names, sending) => {
                let ensured = names
                    .iter()
                    .map(async |name| Ok(self.executor.ensure_namespace(name).await?));
                // If one is refused, so are the objects in it, and they say why.
                unless_lost(join_all(ensured).await)?;
                sending.begin(work, self.context())
            }
            Step::Look(sending) => {
                let looks = sending
                    .lookups
                    .iter()
                    .map(|lookup| self.look(&work.plan.key, lookup));
                let found = unless_lost(join_all(looks).await)?;
                sending.plan_writes(found, work, self.context())
            }
            Step::Apply(batch) => self.apply(batch, work).await?,
            Step::ReadServices(recreation) => {
                let found = self.read_all(&recreation.services, work).await?;
                recreation.with_services(&found, work, self.context())
            }
            Step::CheckCreatable(recreation) => self.check_creatable(recreation, work).await?,
            Step::AskNeighbours(removal) => {
                let neighbourhood = self
                    .surroundings
                    .neighbourhood(&work.plan.key, self.cluster)
                    .await;
                removal.with_neighbours(&neighbourhood, work, self.context())
            }
            Step::Confirm(removal) => {
                self.proof = None;
                let answer = self.surroundings.confirm(&work.plan).await;
                let answer = answer.map(|proof| self.proof = proof);
                removal.confirmed(answer, work, self.context())
            }
            Step::LookBeforeDeleting(removal) => self.look_before_deleting(removal, work).await?,
            Step::Delete(wave) => {
                let done = self
                    .executor
                    .delete(&wave.deletions, self.proof.as_ref())
                    .await;
                if let Some(unreachable) = done.lost {
                    wave.interrupt(&done.changes, work);
                    self.changes.extend(done.changes);
                    return Err(unreachable);
                }
                let next = wave.record(&done.changes, work, self.context());
                self.changes.extend(done.changes);
                next
            }
            Step::ReadHook(turn) => Box::pin(self.read_hook(turn, work)).await?,
            Step::CreateHook(turn) => Box::pin(self.create_hook(turn, work)).await?,
            Step::Discard(discarding) => Box::pin(self.discard(discarding, work)).await?,
            Step::Assess => {
                let watched = self.surroundings.watch(work).await?;
                plan::conclude(watched, work, self.context())
            }
            Step::ReadPods(inquiry) => Box::pin(self.read_pods(inquiry, work)).await?,
            Step::ReplacePods(stuck) => Box::pin(self.replace_pods(stuck, work)).await?,
            Step::Done => Step::Done,
        })
    }

    async fn look(&self, set: &Key, lookup: &Lookup) -> Result<Found, Refusal> {
        let manifest = &lookup.desired.manifest;
        let object = &manifest.identity;
        let session = self.executor.session;
        let Some(kind) = session.kind(&manifest.api_version, &object.kind).await? else {
            return Ok(Found::absent(Scoping::Namespaced));
        };
        let scoping = Scoping::of(&kind);
        let live = match &lookup.watched {
            Some(live) => Some(Arc::clone(live)),
            None if manifest.generates_name || self.executor.pretends_absent(object) => None,
            None => {
                let detail = Particulars::detail_before_writing(object);
                LiveObject::fetch(&session.client, &kind, &manifest.key(), detail).await?
            }
        };
        let Some(live) = live else {
            return Ok(Found::absent(scoping));
        };

        let is_held_from_other_namespace = live.owner_key().is_some_and(|owner| {
            owner.namespace != set.namespace
                && self.surroundings.is_held_by(&owner, object, scoping)
        });
        let is_recorded_by_resource_set = plan::may_be_from_cluster_api(&live)
            && Box::pin(
                self.surroundings
                    .is_recorded_by_resource_set(object, scoping),
            )
            .await;
        Ok(Found {
            scoping,
            live: Some(live),
            is_held_from_other_namespace,
            is_recorded_by_resource_set,
        })
    }

    async fn apply(&mut self, batch: Batch, work: &mut SetWork) -> Result<Step, Unreachable> {
        let manager = work.plan.field_manager();
        let writes: Vec<_> = batch
            .writes
            .iter()
            .map(|write| as_write(write, &manager))
            .collect();
        let mut done = self.executor.apply(&writes, batch.on_rejection(work)).await;
        self.surroundings
            .take_replies(&work.plan, &done.changes)
            .await;
        // What has landed is recorded even if the cluster was lost afterwards.
        let next = batch.record(&done.changes, work, self.context());
        for change in &mut done.changes {
            change.reply = None;
        }
        self.changes.append(&mut done.changes);
        done.lost.map_or(Ok(next), Err)
    }

    async fn check_creatable(
        &self,
        recreation: Recreation,
        work: &mut SetWork,
    ) -> Result<Step, Unreachable> {
        let manager = work.plan.field_manager();
        let checks = recreation.writes().map(async |(write, freed)| {
            self.executor
                .check_creatable(&as_write(write, &manager), freed)
                .await
        });
        let answers = unless_lost(join_all(checks).await)?;
        Ok(recreation.checked(answers, work, self.context()))
    }

    async fn look_before_deleting(
        &mut self,
        removal: Removal,
        work: &mut SetWork,
    ) -> Result<Step, Unreachable> {
        let found = match self.read_all(&removal.wave, work).await {
            Ok(found) => found,
            Err(unreachable) => {
                removal.interrupt(work);
                return Err(unreachable);
            }
        };
        for (object, found) in removal.wave.iter().zip(&found) {
            if let Err(refusal) = found {
                self.changes.push(Change::new(
                    object.clone(),
                    Action::Rejected(refusal.clone()),
                ));
            }
        }
        Ok(removal.plan_deletions(found, work, self.context()))
    }

    async fn read_pods(
        &self,
        inquiry: PodInquiry,
        work: &mut SetWork,
    ) -> Result<Step, Unreachable> {
        let session = self.executor.session;
        let mut reads = Vec::new();
        for object in &inquiry.workloads {
            let item = work.draft.item(object);
            reads.push(async move {
                let kind = session.served(&item.api_version, &item.kind).await?;
                Ok(pods::read(&session.client, &kind, &object.place()).await?)
            });
        }
        // Pods only add to a message, so a refusal to show them is no failure.
        let answers = unless_lost(join_all(reads).await)?
            .into_iter()
            .map(Result::ok);
        Ok(inquiry.answered(answers.collect(), work, self.context()))
    }

    async fn replace_pods(
        &mut self,
        stuck: StuckPods,
        work: &mut SetWork,
    ) -> Result<Step, Unreachable> {
        let mut done = match self.surroundings.confirm(&work.plan).await {
            Ok(proof) => self.executor.delete(&stuck.deletions, proof.as_ref()).await,
            Err(_) => ChangeSet::default(),
        };
        done.lost.map_or(Ok(()), Err)?;
        let next = stuck.record(&done.changes, work, self.context());
        self.changes.append(&mut done.changes);
        Ok(next)
    }

    async fn read_hook(&self, turn: HookTurn, work: &mut SetWork) -> Result<Step, Unreachable> {
        let manifest = &turn.object.manifest;
        let found = if manifest.generates_name {
            Ok(None)
        } else {
            self.read(&manifest.identity, &manifest.api_version).await
        };
        if let Some(unreachable) = found.as_ref().err().and_then(Refusal::unreachable) {
            return Err(unreachable);
        }
        // The watch is asked last, so that it has seen how a Job ended that has gone.
        let watched = self.surroundings.watch(work).await?;
        Ok(turn.found(found, &watched, work, self.context()))
    }

    async fn create_hook(
        &mut self,
        turn: HookTurn,
        work: &mut SetWork,
    ) -> Result<Step, Unreachable> {
        let write = Write {
            manifest: &turn.object.manifest,
            manager: &work.plan.field_manager(),
            options: &ApplyOptions {
                presence: Presence::Absent,
                ..ApplyOptions::new(Act::Create)
            },
        };
        let mut done = self.executor.apply(&[write], OnRejection::GoOn).await;
        done.lost.map_or(Ok(()), Err)?;
        let action = done
            .changes
            .pop()
            .map_or(Action::Unfinished, |it| it.action);
        Ok(turn.created(&action, work, self.context()))
    }

    async fn discard(
        &mut self,
        discarding: Discarding,
        work: &mut SetWork,
    ) -> Result<Step, Unreachable> {
        let result = self
            .delete_if_present(&discarding.objects, &work.plan)
            .await;
        if let Err(RemovalError::Refused { refusal, .. }) = &result {
            refusal.unreachable().map_or(Ok(()), Err)?;
        }
        Ok(discarding.done(result, work, self.context()))
    }

    async fn delete_if_present(
        &mut self,
        objects: &[(String, Identity)],
        plan: &SetPlan,
    ) -> Result<(), RemovalError> {
        let proof = self.surroundings.confirm(plan).await?;
        for (api_version, object) in objects {
            let refused = |refusal| RemovalError::Refused {
                object: object.clone(),
                refusal,
            };
            let Some(existing) = self.read(object, api_version).await.map_err(refused)? else {
                continue;
            };
            if existing.live.paused {
                return Err(refused(Refusal::Paused));
            }
            let deletion = Deletion {
                object: object.clone(),
                kind: existing.kind,
                uid: existing.uid,
                dependents: Dependents::Go,
            };
            let done = self.executor.delete(&[deletion], proof.as_ref()).await;
            if let Some(Action::Rejected(refusal)) = done.changes.first().map(|it| &it.action) {
                return Err(refused(refusal.clone()));
            }
        }
        Ok(())
    }

    async fn read_all(
        &self,
        objects: &[Identity],
        work: &SetWork,
    ) -> Result<Vec<Result<Option<Existing>, Refusal>>, Unreachable> {
        let reads = objects
            .iter()
            .map(|object| self.read(object, &work.draft.item(object).api_version));
        unless_lost(join_all(reads).await)
    }

    async fn read(
        &self,
        object: &Identity,
        api_version: &str,
    ) -> Result<Option<Existing>, Refusal> {
        let session = self.executor.session;
        let Some(kind) = session
            .kind_in_any_version(api_version, &object.kind)
            .await?
        else {
            return Ok(None);
        };
        let detail = Particulars::detail_before_deleting(&kind);
        let request = Request::get(&kind, &object.place()).detail(detail);
        let Some(reply) = session.client.find(request).await? else {
            return Ok(None);
        };
        Ok(Some(Existing {
            live: LiveObject::read(&kind, &reply.decode()?, detail, None)?,
            uid: reply.metadata()?.uid.unwrap_or_default(),
            kind,
        }))
    }
}

fn as_write<'a>(planned: &'a PlannedWrite, manager: &'a str) -> Write<'a> {
    Write {
        manifest: &planned.desired.manifest,
        manager,
        options: &planned.options,
    }
}

/// Fails if any of the requests found the whole cluster unreachable.
fn unless_lost<T>(
    results: Vec<Result<T, Refusal>>,
) -> Result<Vec<Result<T, Refusal>>, Unreachable> {
    match results
        .iter()
        .find_map(|result| result.as_ref().err()?.unreachable())
    {
        Some(unreachable) => Err(unreachable),
        None => Ok(results),
    }
}
