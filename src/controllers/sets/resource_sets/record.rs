//! A binding's next state.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};

use super::binding::{ResourceBinding, fingerprint, is_set};
use super::due::{self, Attempt, AttemptResult};
use super::kinds::{Coexistence, ResourceSetKinds};
use super::set::ResourceSetMode;
use super::set_plan::{PlannedSource, ResourceSetPlan};
use crate::api::Kind;
use crate::api::cluster_api::binding::{BindingEntry, MAX_ITEMS, SourceRecord};
use crate::api::cluster_api::binding_state::{ApplyState, MAX_CAUSE_BYTES, RecordNote};
use crate::api::cluster_api::resource_set::ResourceSetStrategy;
use crate::targets::Target;
use crate::telemetry::text;

const CANNOT_IDENTIFY: &str = "the Cluster or its server has changed, and its kubeconfig may not \
    get the Namespace kube-system, which tells whether it was recreated";

/// Everything that a pass knows about its cluster, apart from the binding.
pub struct ClusterFacts<'a> {
    pub kinds: &'a ResourceSetKinds,
    pub name: &'a str,
    /// `None` if the Cluster is to be left alone. Its binding then only loses retired sets.
    pub cluster: Option<&'a Target>,
    /// Of every set in the namespace that we serve.
    pub plans: &'a [Arc<ResourceSetPlan>],
    /// A digest of the address and CA in the cluster's kubeconfig, if it has a usable one.
    pub server: Option<String>,
    pub reachability: Reachability,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reachability {
    NotTried,
    /// With the message to record.
    Failed(String),
    /// With the UID of its `kube-system`, if we may read that.
    Answered(Option<String>),
}

impl<'a> ClusterFacts<'a> {
    /// The sets that are to be delivered to the cluster.
    pub fn wanted(&self) -> Vec<&'a ResourceSetPlan> {
        let Some(cluster) = self.cluster else {
            return Vec::new();
        };
        self.plans
            .iter()
            .map(Arc::as_ref)
            .filter(|plan| plan.selects(&cluster.labels))
            .collect()
    }

    /// Whether `kube-system` has yet to be read for this Cluster and this server.
    pub fn is_unidentified(&self, binding: &ResourceBinding) -> bool {
        let state = &binding.state;
        state.cluster_uid.as_ref() != self.cluster.map(|cluster| &cluster.uid)
            || state.server.is_none()
            || (self.server.is_some() && state.server != self.server)
    }

    /// Whether the records may describe an earlier cluster of this name.
    fn is_in_doubt(&self, binding: &ResourceBinding) -> bool {
        binding.state.kube_system_uid.is_some() && self.is_unidentified(binding)
    }

    /// Why nothing can be sent to the cluster, if that is so.
    pub fn obstacle(&self, binding: &ResourceBinding) -> Option<&str> {
        match &self.reachability {
            Reachability::Failed(cause) => Some(cause),
            Reachability::Answered(None) if self.is_in_doubt(binding) => Some(CANNOT_IDENTIFY),
            Reachability::Answered(_) | Reachability::NotTried => None,
        }
    }

    /// The binding before anything is sent, which is the one to plan from.
    pub fn prepare(&self, mut binding: ResourceBinding) -> ResourceBinding {
        for plan in self
            .plans
            .iter()
            .filter(|plan| plan.mode == ResourceSetMode::Retired)
        {
            binding
                .spec
                .bindings
                .retain(|entry| entry.set != plan.name());
            binding.owners.retain(|owner| !is_set(owner, plan.name()));
            binding.state.sets.remove(plan.name());
        }
        let Some(cluster) = self.cluster else {
            return binding;
        };

        let wanted = self.wanted();
        for plan in &wanted {
            if binding.entry(plan.name()).is_none() && binding.spec.bindings.len() < MAX_ITEMS {
                let entry = BindingEntry {
                    set: plan.name().into(),
                    resources: Vec::new(),
                };
                binding.spec.bindings.push(entry);
            }
        }
        for plan in self
            .plans
            .iter()
            .filter(|plan| plan.mode == ResourceSetMode::Active)
        {
            if binding.entry(plan.name()).is_some() {
                set_owner(&mut binding.owners, &plan.owner);
            }
        }
        if !wanted.is_empty() {
            self.name_cluster(&mut binding, cluster);
            self.identify(&mut binding, cluster);
        }
        binding
    }

    /// The binding to store after the `attempts`. `lost` is the cause if the cluster stopped
    /// answering during them.
    pub fn conclude(
        &self,
        stored: ResourceBinding,
        attempts: &[Attempt<'_>],
        lost: Option<&str>,
    ) -> ResourceBinding {
        let mut binding = self.prepare(stored);
        let obstacle = self.obstacle(&binding).or(lost);
        for plan in self.wanted() {
            let is_of_set = |attempt: &&Attempt<'_>| attempt.due.plan.name() == plan.name();
            let attempts: Vec<_> = attempts.iter().filter(is_of_set).collect();
            for Attempt { due, result, .. } in &attempts {
                let note = RecordNote {
                    overridden: due.source.share.overridden.clone(),
                    taking_over: due.method.takes_over() && *result != AttemptResult::Applied,
                };
                self.put_record(&mut binding, plan, due.source, *result, note);
            }
            self.record_unparsable(&mut binding, plan);
            drop_stale_records(&mut binding, plan);
            let (state, cause) = self.state_of(&binding, plan, &attempts, obstacle);
            put_state(&mut binding, plan, state, cause);
        }
        binding
    }

    fn name_cluster(&self, binding: &mut ResourceBinding, cluster: &Target) {
        let Some(kind) = &self.kinds.clusters else {
            return;
        };
        let owner = OwnerReference {
            api_version: kind.api_version.clone(),
            kind: kind.name.clone(),
            name: self.name.into(),
            uid: cluster.uid.clone(),
            ..OwnerReference::default()
        };
        if !self.kinds.has_cluster_name {
            set_owner(&mut binding.owners, &owner);
        } else if binding.spec.cluster_name.is_none() {
            binding.spec.cluster_name = Some(self.name.into());
            binding.owners.retain(|other| !is_same_owner(other, &owner));
        }
    }

    /// Notes which cluster the records are about, and drops them if that is no longer the same.
    fn identify(&self, binding: &mut ResourceBinding, cluster: &Target) {
        let cluster_uid = Some(cluster.uid.clone());
        let answer = match &self.reachability {
            Reachability::Answered(answer) if self.obstacle(binding).is_none() => answer,
            _ => {
                if !self.is_in_doubt(binding) && binding.state.cluster_uid != cluster_uid {
                    binding.state.cluster_uid = cluster_uid;
                    binding.state.server = None;
                }
                return;
            }
        };
        if let Some(present) = answer {
            let recorded = binding.state.kube_system_uid.replace(present.clone());
            // Another `kube-system` is another cluster, which has none of what the records claim.
            if recorded.is_some_and(|recorded| recorded != *present) {
                self.clear_our_records(binding);
            }
        }
        binding.state.cluster_uid = cluster_uid;
        binding.state.server.clone_from(&self.server);
    }

    fn clear_our_records(&self, binding: &mut ResourceBinding) {
        for entry in &mut binding.spec.bindings {
            let is_ours = self.kinds.coexistence == Coexistence::Alone
                || self.plans.iter().any(|plan| plan.name() == entry.set);
            if is_ours {
                entry.resources.clear();
            }
        }
        binding.state.sets.clear();
    }

    /// A source that exists and does not parse is recorded as failed, although nothing was sent.
    fn record_unparsable(&self, binding: &mut ResourceBinding, plan: &ResourceSetPlan) {
        for source in &plan.sources {
            let is_unparsable = source.content.is_ok() && !source.is_usable();
            if !is_unparsable || due::is_settled(plan, source, binding) {
                continue;
            }
            let note = match binding.record(plan.name(), &source.reference) {
                None => RecordNote::default(),
                Some(record) => match binding.note(plan.name(), record) {
                    Some(note) => note.clone(),
                    // The record is Cluster API's, whose fields have yet to be taken over.
                    None => RecordNote {
                        taking_over: true,
                        overridden: None,
                    },
                },
            };
            self.put_record(binding, plan, source, AttemptResult::Failed, note);
        }
    }

    fn put_record(
        &self,
        binding: &mut ResourceBinding,
        plan: &ResourceSetPlan,
        source: &PlannedSource,
        result: AttemptResult,
        note: RecordNote,
    ) {
        let Some(entry) = binding.entry_mut(plan.name()) else {
            return;
        };
        let mut record = SourceRecord {
            source: source.reference.clone(),
            applied: result == AttemptResult::Applied,
            hash: if source.is_usable() {
                source.hash().map(Into::into)
            } else {
                None
            },
            last_applied_time: Some(self.now.clone()),
        };
        if let Some(old) = entry
            .resources
            .iter_mut()
            .find(|old| old.source == record.source)
        {
            // The old hash stays until the new content has been sent. The same failure keeps its
            // time, so that a retry writes nothing.
            let is_same_failure = !record.applied && !old.applied && old.hash == record.hash;
            if result == AttemptResult::AboutToSend || is_same_failure {
                record = SourceRecord {
                    applied: false,
                    ..old.clone()
                };
            }
            old.clone_from(&record);
        } else {
            entry.resources.push(record.clone());
        }
        let state = binding.state.sets.entry(plan.name().into()).or_default();
        state.written.insert(fingerprint(&record), note);
    }

    /// Where the set stands on the cluster, and the cause.
    fn state_of(
        &self,
        binding: &ResourceBinding,
        plan: &ResourceSetPlan,
        attempts: &[&Attempt<'_>],
        obstacle: Option<&str>,
    ) -> (ApplyState, String) {
        if binding.entry(plan.name()).is_none() {
            let cause = format!("its binding is full: a cluster takes at most {MAX_ITEMS} sets");
            return (ApplyState::Failed, cause);
        }
        let unsettled = || {
            plan.sources
                .iter()
                .filter(|source| !due::is_settled(plan, source, binding))
        };
        if let Some(cause) = obstacle
            && (self.is_in_doubt(binding) || unsettled().any(PlannedSource::is_usable))
        {
            return (ApplyState::Unreachable, cause.into());
        }
        if let Some(cause) = first_rejection(attempts) {
            return (ApplyState::Failed, cause);
        }
        if unsettled().next().is_none() {
            return (ApplyState::Applied, String::new());
        }
        match plan.problems().next() {
            Some(problem) => (ApplyState::Failed, problem.to_string()),
            None => (ApplyState::Pending, String::new()),
        }
    }
}

fn first_rejection(attempts: &[&Attempt<'_>]) -> Option<String> {
    let first = attempts
        .iter()
        .find(|attempt| !attempt.rejections.is_empty())?;
    let (object, refusal) = first.rejections.first()?;
    let count: usize = attempts
        .iter()
        .map(|attempt| attempt.rejections.len())
        .sum();
    let others = if count > 1 {
        format!(" and {} more", count - 1)
    } else {
        String::new()
    };
    Some(format!(
        "{object}{others} (from {}): {refusal}",
        first.due.source.reference
    ))
}

fn put_state(
    binding: &mut ResourceBinding,
    plan: &ResourceSetPlan,
    state: ApplyState,
    cause: String,
) {
    let digest = due::wanted_digest(plan, binding);
    let cause = text::truncated(cause, MAX_CAUSE_BYTES);
    let present: Vec<_> = binding
        .records(plan.name())
        .iter()
        .map(fingerprint)
        .collect();
    let stored = binding.state.sets.entry(plan.name().into()).or_default();
    // A server that puts a new id in each refusal must not cause a write each time.
    if stored.state != state || stored.digest != digest || !text::is_reworded(&stored.cause, &cause)
    {
        stored.state = state;
        stored.digest = digest;
        stored.cause = cause;
    }
    stored.written.retain(|record, _| present.contains(record));
}

/// Under ApplyOnce, a source that the set has dropped keeps its record while there is room, so that
/// listing it again replays nothing. Under Reconcile it must be applied when it returns, since
/// others may have changed its objects.
fn drop_stale_records(binding: &mut ResourceBinding, plan: &ResourceSetPlan) {
    let Some(entry) = binding.entry_mut(plan.name()) else {
        return;
    };
    let room = if plan.strategy == ResourceSetStrategy::ApplyOnce {
        MAX_ITEMS
    } else {
        0
    };
    let is_stale = |record: &SourceRecord| {
        plan.sources
            .iter()
            .all(|source| source.reference != record.source)
    };
    while entry.resources.len() > room
        && let Some(oldest) = entry.resources.iter().position(is_stale)
    {
        entry.resources.remove(oldest);
    }
}

/// Overwrites a reference to the same object, which repairs its UID and version after a restore.
fn set_owner(owners: &mut Vec<OwnerReference>, owner: &OwnerReference) {
    match owners.iter_mut().find(|other| is_same_owner(other, owner)) {
        Some(other) => other.clone_from(owner),
        None => owners.push(owner.clone()),
    }
}

fn is_same_owner(one: &OwnerReference, other: &OwnerReference) -> bool {
    one.name == other.name
        && one.kind == other.kind
        && Kind::group_of(&one.api_version) == Kind::group_of(&other.api_version)
}

#[cfg(test)]
mod tests;
