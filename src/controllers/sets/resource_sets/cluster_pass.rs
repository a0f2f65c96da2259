//! The pass for one cluster: send what all of its sets have due, then write its binding once.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::ResourceSets;
use super::binding::ResourceBinding;
use super::intent::ResourceSetPlan;
use super::plan::{Attempt, DueWrites, Progress};
use super::record::{PassContext, Reachability};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::{Key, condition};
use crate::apply::{self, ChangeSet, OnRejection};
use crate::client::{Client, Request, RequestError};
use crate::controllers::sets::visit::{self, Visit};
use crate::runtime::{Backoff, Next, Versioned};
use crate::targets::Contact;

/// A restore or a move can bring a binding ahead of its Cluster.
const ORPHAN_GRACE: Duration = Duration::from_mins(5);
/// How often a write is made anew because another controller changed the binding.
const WRITE_TRIES: usize = 5;

/// What a pass leaves for the next.
#[derive(Default)]
pub struct Memory {
    progress: Progress,
    /// The UIDs of the binding and of `kube-system` for which `progress` holds.
    progress_for: (String, Option<String>),
}

impl ResourceSets {
    pub(in crate::controllers) async fn visit(&self, visit: &Visit<'_>) -> Next {
        let key = visit.target.key();
        let intents = self.board.begin_pass(key);
        let memory = self
            .memories
            .remove(key)
            .map(|(_, memory)| memory)
            .unwrap_or_default();
        let mut pass = Pass {
            controller: self,
            visit,
            hub: visit.hub,
            key,
            memory,
        };
        let result = pass.run(&intents).await;
        if !pass.memory.progress.is_empty() {
            self.memories.insert(key.clone(), pass.memory);
        }
        self.end_pass(
            key,
            result
                .as_ref()
                .err()
                .map(|error| format!("the management cluster failed a request: {error}")),
        );
        result.unwrap_or_else(|error| visit::after_hub_error(&error))
    }
}

struct Pass<'a> {
    controller: &'a ResourceSets,
    visit: &'a Visit<'a>,
    hub: &'a Client,
    key: &'a Key,
    memory: Memory,
}

impl Pass<'_> {
    /// An `Err` is the hub's; what goes wrong on the workload cluster is recorded.
    async fn run(&mut self, intents: &[Arc<ResourceSetPlan>]) -> Result<Next, RequestError> {
        let ResourceSets {
            serving, bindings, ..
        } = self.controller;
        if self.is_uninstalling().await? {
            return Ok(Next::Retry(Backoff::Refused));
        }
        let cluster = self
            .controller
            .served_cluster(self.key)
            .filter(|cluster| !cluster.paused);
        let (name, cluster, now) = (&self.key.name, cluster.as_deref(), condition::now());
        let mut scene = PassContext {
            serving,
            name,
            cluster,
            intents,
            server: None,
            reach: Reachability::NotTried,
            now,
        };
        let mut stored = bindings.versioned(self.key);
        let wanted = scene.wanted();
        let Some(cluster) = cluster.filter(|_| !wanted.is_empty()) else {
            if self
                .controller
                .served_cluster(self.key)
                .is_none_or(|cluster| !cluster.paused)
            {
                self.memory = Memory::default();
            }
            self.record(&scene, stored, &[], None).await?;
            return self.collect_orphan().await;
        };
        self.controller.departed.remove(self.key);

        let access = self.visit.access(cluster).await?;
        scene.server = access
            .as_ref()
            .ok()
            .map(|remote| remote.server().to_owned());
        let binding = scene.prepare(content(stored.as_ref()));
        let (mut attempts, mut changes) = (Vec::new(), ChangeSet::default());
        if scene.is_unidentified(&binding)
            || !DueWrites::new(&wanted, &binding, &self.memory.progress).is_empty()
        {
            match self.visit.contact(access).await {
                None => return Ok(Next::After(Duration::ZERO)),
                Some(Err(error)) => scene.reach = Reachability::Failed(error.to_string()),
                Some(Ok(contact)) => {
                    scene.reach = Reachability::Answered(contact.cluster_id.clone());
                    // Nothing is sent on the word of a watch that may lag, or while the hub could not record it.
                    stored = bindings.read_live(self.hub, self.key).await?;
                    let binding = scene.prepare(content(stored.as_ref()));
                    if scene.obstacle(&binding).is_none() {
                        let plan = self.plan(&contact, &wanted, &binding);
                        // Or else an edit that is undone after a crash would leave its objects under the old record.
                        let overwrites = plan.overwrites(&binding);
                        if !overwrites.is_empty() {
                            self.record(&scene, stored, &overwrites, None).await?;
                            stored = bindings.versioned(self.key);
                        }
                        (attempts, changes) = self.deliver(&contact, plan).await;
                    }
                }
            }
        }

        scene.now = condition::now();
        let binding = self
            .record(&scene, stored, &attempts, changes.lost.as_deref())
            .await?;
        self.memory.progress.recorded(&wanted, &binding);
        self.memory.progress_for.0.clone_from(&binding.uid);
        let is_applied = |intent: &&ResourceSetPlan| {
            binding
                .state
                .sets
                .get(intent.name())
                .is_some_and(|it| it.state == ApplyState::Applied)
        };
        Ok(
            if scene.obstacle(&binding).is_some() || changes.lost.is_some() {
                Next::Retry(Backoff::Unreachable)
            } else if attempts.iter().all(|attempt| attempt.applied == Some(true))
                || wanted.iter().all(is_applied)
            {
                Next::Done
            } else {
                Next::Retry(Backoff::Refused)
            },
        )
    }

    /// A binding that went with its CRD is no request to apply everything again.
    async fn is_uninstalling(&self) -> Result<bool, RequestError> {
        if !self.controller.unbound.contains(self.key) {
            return Ok(false);
        }
        if self
            .controller
            .shared
            .hub
            .crd_is_terminating(&self.controller.bindings.kind)
            .await?
        {
            return Ok(true);
        }
        self.controller.unbound.remove(self.key);
        Ok(false)
    }

    fn plan<'i>(
        &mut self,
        contact: &Contact,
        wanted: &[&'i ResourceSetPlan],
        binding: &ResourceBinding,
    ) -> DueWrites<'i> {
        let progress_for = (binding.uid.clone(), contact.cluster_id.clone());
        if self.memory.progress_for != progress_for {
            self.memory = Memory {
                progress_for,
                ..Memory::default()
            };
        }
        DueWrites::new(wanted, binding, &self.memory.progress)
    }

    async fn deliver<'i>(
        &mut self,
        contact: &Contact,
        plan: DueWrites<'i>,
    ) -> (Vec<Attempt<'i>>, ChangeSet) {
        let (client, abort) = (
            self.visit.bulk_client(contact),
            &self.controller.targets.lifecycle.abort,
        );
        let changes = apply::deliver(
            &contact.session,
            &client,
            &plan.writes,
            OnRejection::GoOn,
            abort,
        )
        .await;
        let (attempts, progress) = plan.conclude(&changes.outcomes);
        self.memory.progress = progress;
        (attempts, changes)
    }

    /// Stores the binding if it has changed, and returns it.
    async fn record(
        &self,
        scene: &PassContext<'_>,
        mut stored: Option<Versioned<ResourceBinding>>,
        attempts: &[Attempt<'_>],
        lost: Option<&str>,
    ) -> Result<ResourceBinding, RequestError> {
        let bindings = &self.controller.bindings;
        let mut tries = 1;
        loop {
            let old = content(stored.as_ref());
            let new = scene.conclude(old.clone(), attempts, lost);
            let version = stored.as_ref().map(|stored| stored.version.as_str());
            let written = match version {
                _ if new == old => return Ok(new),
                Some(version) if new.spec.bindings.is_empty() => bindings
                    .delete(self.hub, self.key, &old.uid, version)
                    .await
                    .map(|()| ResourceBinding::default()),
                _ => {
                    let written = bindings
                        .write(self.hub, new.request(&bindings.kind, self.key, version))
                        .await;
                    written.map(|written| content(Some(&written)))
                }
            };
            match written {
                Err(error) if error.is_stale() && tries < WRITE_TRIES => tries += 1,
                result => return result.inspect(|new| log_changes(&old, new)),
            }
            stored = bindings.read_live(self.hub, self.key).await?;
        }
    }

    /// Deletes the binding of a Cluster that is gone. One that is filtered out or not listed yet is not gone.
    async fn collect_orphan(&self) -> Result<Next, RequestError> {
        let ResourceSets {
            targets,
            bindings,
            departed,
            serving,
            ..
        } = self.controller;
        let cluster = crate::api::TargetId::Cluster(self.key.clone());
        let is_ours = |binding: &Versioned<ResourceBinding>| {
            !serving.beside_cluster_api
                && binding
                    .object
                    .spec
                    .cluster_name
                    .as_ref()
                    .is_none_or(|it| *it == self.key.name)
        };
        let is_missing = serving.clusters.is_some() && targets.inventory.get(&cluster).is_none();
        if let Some(binding) = bindings
            .versioned(self.key)
            .filter(|binding| is_missing && is_ours(binding))
        {
            let age = Duration::try_from(Timestamp::now().duration_since(binding.object.created))
                .unwrap_or_default();
            if !departed.contains(self.key) && age <= ORPHAN_GRACE {
                return Ok(Next::After(
                    ORPHAN_GRACE.saturating_sub(age) + Duration::from_secs(1),
                ));
            }
            if self
                .hub
                .find(Request::get(targets.inventory.kind_of(&cluster), self.key).metadata_only())
                .await?
                .is_none()
            {
                bindings
                    .delete(self.hub, self.key, &binding.object.uid, &binding.version)
                    .await?;
                tracing::info!("deleted the binding of a Cluster that is gone");
            }
        }
        departed.remove(self.key);
        Ok(Next::Done)
    }
}

fn content(stored: Option<&Versioned<ResourceBinding>>) -> ResourceBinding {
    stored
        .map(|stored| ResourceBinding::clone(&stored.object))
        .unwrap_or_default()
}

fn log_changes(old: &ResourceBinding, new: &ResourceBinding) {
    for (set, now) in new
        .state
        .sets
        .iter()
        .filter(|(set, now)| old.state.sets.get(*set) != Some(now))
    {
        match now.state {
            ApplyState::Failed | ApplyState::Unreachable => {
                tracing::warn!(set, state = ?now.state, "{}", now.cause)
            }
            state => tracing::info!(set, ?state, "recorded"),
        }
    }
}
