//! The pass for one cluster: send what all of its sets have due, then write its binding once.

use std::sync::Arc;
use std::time::Duration;

use super::due::{Attempt, AttemptResult, DueWrites, PartialDeliveries};
use super::kinds::Coexistence;
use super::record::{ClusterFacts, Reachability};
use super::set_plan::ResourceSetPlan;
use super::{ResourceBinding, ResourceSets, standings};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::{Key, NewerFormat, condition};
use crate::apply::{Executor, OnRejection};
use crate::client::{Request, RequestError};
use crate::controllers::sets::shell::{
    self, Access, BINDING_WRITE_TRIES, ContactResult, ORPHAN_GRACE, Visit,
};
use crate::runtime::{Backoff, Next, Versioned};
use crate::targets::{Contact, Target};

/// What one pass leaves for the next.
#[derive(Default)]
pub struct DeliveryMemory {
    partial: PartialDeliveries,
    /// `partial` holds only for as long as the binding and the cluster stay these.
    binding_uid: String,
    cluster_id: Option<String>,
}

impl ResourceSets {
    pub(in crate::controllers::sets) async fn visit(&self, visit: &Visit<'_>) -> Next {
        let key = visit.target.key();
        let plans = standings::begin_pass(self, visit.target);
        let memory = self
            .memories
            .remove(key)
            .map(|(_, memory)| memory)
            .unwrap_or_default();
        let mut pass = BindingPass {
            controller: self,
            visit,
            key,
            stored: None,
            memory,
        };
        let result = pass.run(&plans).await;
        if !pass.memory.partial.is_empty() {
            self.memories.insert(key.clone(), pass.memory);
        }
        let (next, failure) = match result {
            Ok(next) => (next, None),
            Err(PassError::Hub(error)) => (
                shell::after_hub_error(&error),
                Some(shell::hub_failure(&error)),
            ),
            // A change of the binding wakes the cluster.
            Err(newer) => (Next::Done, Some(newer.to_string())),
        };
        standings::end_pass(self, visit.target, failure.as_deref());
        next
    }
}

/// Why a pass ends with nothing recorded.
#[derive(Debug, thiserror::Error)]
enum PassError {
    #[error(transparent)]
    Hub(#[from] RequestError),
    #[error("its binding is left alone, since {0}")]
    NewerBinding(#[from] NewerFormat),
}

struct BindingPass<'a> {
    controller: &'a ResourceSets,
    visit: &'a Visit<'a>,
    key: &'a Key,
    /// The binding as it was last read or written.
    stored: Option<Versioned<ResourceBinding>>,
    memory: DeliveryMemory,
}

/// What came of a pass's writes.
#[derive(Default)]
struct Delivered<'a> {
    attempts: Vec<Attempt<'a>>,
    /// The message to record if the cluster stopped answering.
    lost: Option<String>,
}

impl BindingPass<'_> {
    /// What goes wrong on the workload cluster is recorded, and is no error.
    async fn run(&mut self, plans: &[Arc<ResourceSetPlan>]) -> Result<Next, PassError> {
        if self.is_uninstalling().await? {
            return Ok(Next::Retry(Backoff::Refused));
        }
        let served = self.controller.served_cluster(self.visit.target);
        let is_paused = served.as_ref().is_some_and(|cluster| cluster.paused);
        let facts = ClusterFacts {
            kinds: &self.controller.kinds,
            name: &self.key.name,
            cluster: if is_paused { None } else { served.as_deref() },
            plans,
            server: None,
            reachability: Reachability::NotTried,
            now: condition::now(),
        };
        self.stored = self.controller.shell.bindings.versioned(self.key);
        if let Some(cluster) = facts.cluster
            && !facts.wanted().is_empty()
        {
            return self.serve(facts, cluster).await;
        }
        if !is_paused {
            self.memory = DeliveryMemory::default();
        }
        self.store(&facts, &Delivered::default()).await?;
        Ok(self.delete_if_orphaned().await?)
    }

    async fn serve(
        &mut self,
        mut facts: ClusterFacts<'_>,
        cluster: &Target,
    ) -> Result<Next, PassError> {
        self.controller.deleted_clusters.remove(self.key);
        let access = self.visit.access(cluster).await?;
        if let Access::Usable(remote) = &access {
            facts.server = Some(remote.server().to_owned());
        }

        let wanted = facts.wanted();
        let binding = facts.prepare(self.binding()?);
        let is_due = !DueWrites::new(&wanted, &binding, &self.memory.partial).is_empty();
        let mut delivered = Delivered::default();
        if is_due || facts.is_unidentified(&binding) {
            match self.visit.contact(&access).await {
                ContactResult::Superseded => return Ok(Next::After(Duration::ZERO)),
                ContactResult::Failed(error) => {
                    facts.reachability = Reachability::Failed(error.to_string());
                }
                ContactResult::Answered(contact) => {
                    facts.reachability = Reachability::Answered(contact.cluster_id.clone());
                    delivered = self.deliver(&facts, &contact).await?;
                }
            }
        }

        facts.now = condition::now();
        let binding = self.store(&facts, &delivered).await?;
        self.memory.partial.forget_settled(&wanted, &binding);
        self.memory.binding_uid.clone_from(&binding.uid);

        if facts.obstacle(&binding).is_some() || delivered.lost.is_some() {
            return Ok(Next::Retry(Backoff::Unreachable));
        }
        let is_applied = |plan: &&ResourceSetPlan| {
            binding
                .state
                .sets
                .get(plan.name())
                .is_some_and(|set| set.state == ApplyState::Applied)
        };
        let has_failed = delivered
            .attempts
            .iter()
            .any(|attempt| attempt.result == AttemptResult::Failed);
        if has_failed && !wanted.iter().all(is_applied) {
            return Ok(Next::Retry(Backoff::Refused));
        }
        Ok(Next::Done)
    }

    async fn deliver<'p>(
        &mut self,
        facts: &ClusterFacts<'p>,
        contact: &Contact,
    ) -> Result<Delivered<'p>, PassError> {
        // The binding is read from the hub first, since a stale copy could replay a source. So
        // while the hub is down, nothing is sent.
        let bindings = &self.controller.shell.bindings;
        self.stored = bindings.read_live(self.visit.hub, self.key).await?;
        let binding = facts.prepare(self.binding()?);
        if facts.obstacle(&binding).is_some() {
            return Ok(Delivered::default());
        }
        if self.memory.binding_uid != binding.uid || self.memory.cluster_id != contact.cluster_id {
            self.memory = DeliveryMemory {
                partial: PartialDeliveries::default(),
                binding_uid: binding.uid.clone(),
                cluster_id: contact.cluster_id.clone(),
            };
        }
        let due = DueWrites::new(&facts.wanted(), &binding, &self.memory.partial);

        // A record is withdrawn before its objects are overwritten. Otherwise an edit that is
        // undone after a crash would leave the edited objects under the old record.
        let overwrites = Delivered {
            attempts: due.overwrites(&binding),
            lost: None,
        };
        if !overwrites.attempts.is_empty() {
            self.store(facts, &overwrites).await?;
            self.stored = bindings.versioned(self.key);
        }

        let fleet = &self.controller.shell.fleet;
        let account = fleet.shared.tenancy.account(&self.key.namespace, None);
        let session = contact.session.acting_as(account.as_ref());
        let client = self.visit.bulk_client(&session.client);
        let mut executor = Executor::new(&session, &client, &fleet.lifecycle.abort);
        let done = executor.apply(&due.writes, OnRejection::GoOn).await;
        let (attempts, partial) = due.conclude(&done.changes);
        self.memory.partial = partial;
        Ok(Delivered {
            attempts,
            lost: done.lost.map(|cause| cause.to_string()),
        })
    }

    /// Deleting a binding has all its sources applied again, but not if its CRD is being removed.
    async fn is_uninstalling(&self) -> Result<bool, RequestError> {
        if !self.controller.deleted_bindings.contains(self.key) {
            return Ok(false);
        }
        let shell = &self.controller.shell;
        if shell.hub().crd_is_terminating(&shell.bindings.kind).await? {
            return Ok(true);
        }
        self.controller.deleted_bindings.remove(self.key);
        Ok(false)
    }

    fn binding(&self) -> Result<ResourceBinding, NewerFormat> {
        let stored = self.stored.as_ref().map(|stored| (*stored.object).clone());
        let binding = stored.unwrap_or_default();
        binding.newer.map_or(Ok(binding), Err)
    }

    /// Stores the binding if it has changed, and returns it.
    async fn store(
        &mut self,
        facts: &ClusterFacts<'_>,
        delivered: &Delivered<'_>,
    ) -> Result<ResourceBinding, PassError> {
        let mut tries = 1;
        loop {
            let old = self.binding()?;
            let new = facts.conclude(old.clone(), &delivered.attempts, delivered.lost.as_deref());
            if new == old {
                return Ok(new);
            }
            match self.write(&new).await {
                Err(error) if error.is_stale() && tries < BINDING_WRITE_TRIES => tries += 1,
                result => return Ok(result.inspect(|written| log_changes(&old, written))?),
            }
            self.stored = self
                .controller
                .shell
                .bindings
                .read_live(self.visit.hub, self.key)
                .await?;
        }
    }

    /// A binding with no entry left is deleted.
    async fn write(&self, new: &ResourceBinding) -> Result<ResourceBinding, RequestError> {
        let bindings = &self.controller.shell.bindings;
        if let Some(stored) = &self.stored
            && new.spec.bindings.is_empty()
        {
            bindings
                .delete(
                    self.visit.hub,
                    self.key,
                    &stored.object.uid,
                    &stored.version,
                )
                .await?;
            return Ok(ResourceBinding::default());
        }
        let version = self.stored.as_ref().map(|stored| stored.version.as_str());
        let request = new.request(&bindings.kind, self.key, version);
        Ok((*bindings.write(self.visit.hub, request).await?.object).clone())
    }

    /// Deletes the binding of a Cluster that is gone. One that is filtered out, or not listed yet,
    /// is not gone.
    async fn delete_if_orphaned(&self) -> Result<Next, RequestError> {
        let ResourceSets {
            shell,
            kinds,
            deleted_clusters,
            ..
        } = self.controller;
        if let Some(cluster_kind) = &kinds.clusters
            && kinds.coexistence == Coexistence::Alone
            && shell.fleet.inventory.get(self.visit.target).is_none()
            && let Some(binding) = shell.bindings.versioned(self.key)
            && binding
                .object
                .spec
                .cluster_name
                .as_ref()
                .is_none_or(|name| *name == self.key.name)
        {
            if !deleted_clusters.contains(self.key)
                && let Some(grace_left) =
                    ORPHAN_GRACE.checked_sub(shell::age(binding.object.created))
            {
                return Ok(Next::After(grace_left + Duration::from_secs(1)));
            }
            let live = Request::get(cluster_kind, self.key).metadata_only();
            if self.visit.hub.find(live).await?.is_none() {
                let uid = &binding.object.uid;
                shell
                    .bindings
                    .delete(self.visit.hub, self.key, uid, &binding.version)
                    .await?;
                tracing::info!("deleted the binding of a Cluster that is gone");
            }
        }
        deleted_clusters.remove(self.key);
        Ok(Next::Done)
    }
}

fn log_changes(old: &ResourceBinding, new: &ResourceBinding) {
    for (set, now) in &new.state.sets {
        if old.state.sets.get(set) == Some(now) {
            continue;
        }
        match now.state {
            ApplyState::Failed | ApplyState::Unreachable => {
                tracing::warn!(set, state = ?now.state, "{}", now.cause);
            }
            state => tracing::info!(set, ?state, "recorded"),
        }
    }
}
