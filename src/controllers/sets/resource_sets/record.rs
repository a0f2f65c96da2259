//! A binding's next state.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};

use super::binding::{ResourceBinding, fingerprint, is_set};
use super::intent::{PlannedSource, ResourceSetPlan};
use super::plan::{self, Attempt};
use super::serving::ResourceSetKinds;
use super::set::ResourceSetMode;
use crate::api::Kind;
use crate::api::cluster_api::binding::{BindingEntry, MAX_ITEMS, SourceRecord};
use crate::api::cluster_api::binding_state::{ApplyState, MAX_CAUSE_BYTES, RecordNote};
use crate::api::cluster_api::resource_set::ResourceSetStrategy;
use crate::apply::Method;
use crate::targets::Target;
use crate::telemetry::text;

/// Everything that a pass knows about its cluster, apart from the binding.
pub struct PassContext<'a> {
    pub serving: &'a ResourceSetKinds,
    pub name: &'a str,
    /// `None` if the Cluster is to be left alone. Its binding then only loses retired sets.
    pub cluster: Option<&'a Target>,
    /// Every set of the namespace that is ours.
    pub intents: &'a [Arc<ResourceSetPlan>],
    /// A digest of the address and CA in the cluster's kubeconfig, if it has a usable one.
    pub server: Option<String>,
    pub reach: Reachability,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reachability {
    NotTried,
    Failed(String),
    /// With the UID of its `kube-system`, if we may read that.
    Answered(Option<String>),
}

impl<'a> PassContext<'a> {
    /// The sets that are to be delivered to the cluster.
    pub fn wanted(&self) -> Vec<&'a ResourceSetPlan> {
        let selected = |intent: &&ResourceSetPlan| {
            self.cluster
                .is_some_and(|cluster| intent.selects(&cluster.labels))
        };
        self.intents
            .iter()
            .map(Arc::as_ref)
            .filter(selected)
            .collect()
    }

    /// Whether `kube-system` has yet to be read for this Cluster and this server.
    pub fn is_unidentified(&self, binding: &ResourceBinding) -> bool {
        let state = &binding.state;
        state.cluster_uid.as_deref() != self.cluster.map(|cluster| cluster.uid.as_str())
            || state.server.is_none()
            || (self.server.is_some() && state.server != self.server)
    }

    /// Whether the records may describe an earlier cluster of this name.
    fn is_in_doubt(&self, binding: &ResourceBinding) -> bool {
        binding.state.kube_system_uid.is_some() && self.is_unidentified(binding)
    }

    /// Why nothing can be sent to the cluster.
    pub fn obstacle(&self, binding: &ResourceBinding) -> Option<&str> {
        match &self.reach {
            Reachability::Failed(cause) => Some(cause),
            Reachability::Answered(None) if self.is_in_doubt(binding) => Some(
                "the Cluster or its server has changed, and its kubeconfig may not get the Namespace kube-system, \
                 which tells whether it was recreated",
            ),
            _ => None,
        }
    }

    /// The binding before anything is sent: the one to plan from.
    pub fn prepare(&self, mut binding: ResourceBinding) -> ResourceBinding {
        for intent in self
            .intents
            .iter()
            .filter(|intent| intent.role == ResourceSetMode::Retired)
        {
            binding
                .spec
                .bindings
                .retain(|entry| entry.set != intent.name());
            binding.owners.retain(|owner| !is_set(owner, intent.name()));
            binding.state.sets.remove(intent.name());
        }
        let Some(cluster) = self.cluster else {
            return binding;
        };
        let wanted = self.wanted();
        for intent in &wanted {
            if binding.entry(intent.name()).is_none() && binding.spec.bindings.len() < MAX_ITEMS {
                binding.spec.bindings.push(BindingEntry {
                    set: intent.name().into(),
                    resources: Vec::new(),
                });
            }
        }
        for intent in self
            .intents
            .iter()
            .filter(|intent| intent.role == ResourceSetMode::Active)
        {
            if binding.entry(intent.name()).is_some() {
                set_owner(&mut binding.owners, &intent.owner);
            }
        }
        if !wanted.is_empty() {
            self.name_cluster(&mut binding, cluster);
            self.identify(&mut binding, cluster);
        }
        binding
    }

    /// The binding to store, after `attempts` and with `lost` as the reason if the cluster stopped answering.
    pub fn conclude(
        &self,
        stored: ResourceBinding,
        attempts: &[Attempt<'_>],
        lost: Option<&str>,
    ) -> ResourceBinding {
        let mut binding = self.prepare(stored);
        let obstacle = self.obstacle(&binding).or(lost);
        for intent in self.wanted() {
            let attempts: Vec<_> = attempts
                .iter()
                .filter(|it| it.due.intent.name() == intent.name())
                .collect();
            for Attempt { due, applied, .. } in &attempts {
                let taking_over =
                    *applied != Some(true) && matches!(due.method, Method::Apply(Some(_)));
                let mark = RecordNote {
                    overridden: due.part.share.overridden.clone(),
                    taking_over,
                };
                self.put(&mut binding, intent, due.part, *applied, mark);
            }
            self.record_unparsable(&mut binding, intent);
            drop_stale_records(&mut binding, intent);
            let (state, cause) = self.judge(&binding, intent, &attempts, obstacle);
            let digest = plan::wanted_digest(intent, &binding);
            let records = binding
                .entry(intent.name())
                .into_iter()
                .flat_map(|entry| &entry.resources);
            let present: Vec<_> = records.map(fingerprint).collect();
            let stored = binding.state.sets.entry(intent.name().into()).or_default();
            let cause = text::truncated(cause, MAX_CAUSE_BYTES);
            if (stored.state, &stored.digest) != (state, &digest)
                || !is_same_cause(&stored.cause, &cause)
            {
                (stored.state, stored.digest, stored.cause) = (state, digest, cause);
            }
            stored.written.retain(|record, _| present.contains(record));
        }
        binding
    }

    fn name_cluster(&self, binding: &mut ResourceBinding, cluster: &Target) {
        let Some(kind) = &self.serving.clusters else {
            return;
        };
        let (api_version, kind) = (kind.api_version.clone(), kind.name.clone());
        let owner = OwnerReference {
            api_version,
            kind,
            name: self.name.into(),
            uid: cluster.uid.clone(),
            ..Default::default()
        };
        if !self.serving.has_cluster_name {
            set_owner(&mut binding.owners, &owner);
        } else if binding.spec.cluster_name.is_none() {
            binding.spec.cluster_name = Some(self.name.into());
            binding.owners.retain(|other| !is_same_owner(other, &owner));
        }
    }

    /// Another `kube-system` is another cluster, which has none of what the records claim.
    fn identify(&self, binding: &mut ResourceBinding, cluster: &Target) {
        let cluster_uid = Some(cluster.uid.clone());
        let answer = match &self.reach {
            Reachability::Answered(answer) if self.obstacle(binding).is_none() => answer,
            _ if self.is_in_doubt(binding) || binding.state.cluster_uid == cluster_uid => return,
            _ => return (binding.state.cluster_uid, binding.state.server) = (cluster_uid, None),
        };
        if answer
            .as_ref()
            .zip(binding.state.kube_system_uid.as_ref())
            .is_some_and(|(now, before)| now != before)
        {
            let is_ours = |set: &str| {
                !self.serving.beside_cluster_api || self.intents.iter().any(|it| it.name() == set)
            };
            binding
                .spec
                .bindings
                .iter_mut()
                .filter(|entry| is_ours(&entry.set))
                .for_each(|it| it.resources.clear());
            binding.state.sets.clear();
        }
        let state = &mut binding.state;
        state.kube_system_uid = answer.clone().or(state.kube_system_uid.take());
        (state.cluster_uid, state.server) = (cluster_uid, self.server.clone());
    }

    fn record_unparsable(&self, binding: &mut ResourceBinding, intent: &ResourceSetPlan) {
        for part in intent
            .parts
            .iter()
            .filter(|part| part.source.is_ok() && !part.is_sound())
        {
            if !plan::is_settled(intent, part, binding) {
                let record = binding.record(intent.name(), &part.reference);
                let inherited = RecordNote {
                    taking_over: record.is_some(),
                    overridden: None,
                };
                let mark = record
                    .and_then(|record| binding.mark(intent.name(), record))
                    .cloned()
                    .unwrap_or(inherited);
                self.put(binding, intent, part, Some(false), mark);
            }
        }
    }

    fn put(
        &self,
        binding: &mut ResourceBinding,
        intent: &ResourceSetPlan,
        part: &PlannedSource,
        outcome: Option<bool>,
        mark: RecordNote,
    ) {
        let Some(entry) = binding
            .spec
            .bindings
            .iter_mut()
            .find(|entry| entry.set == intent.name())
        else {
            return;
        };
        let (applied, hash) = (
            outcome == Some(true),
            part.hash().filter(|_| part.is_sound()).map(str::to_owned),
        );
        let mut record = SourceRecord {
            source: part.reference.clone(),
            applied,
            hash,
            last_applied_time: Some(self.now.clone()),
        };
        let index = entry
            .resources
            .iter()
            .position(|old| old.source == record.source);
        // A hash shows only once it was tried. The same failure keeps its time, so that a retry writes nothing.
        let stays = |old: &&SourceRecord| {
            outcome.is_none() || (!applied && !old.applied && old.hash == record.hash)
        };
        if let Some(old) = index.map(|index| &entry.resources[index]).filter(stays) {
            record = SourceRecord {
                applied,
                ..old.clone()
            };
        }
        binding
            .state
            .sets
            .entry(intent.name().into())
            .or_default()
            .written
            .insert(fingerprint(&record), mark);
        match index {
            Some(index) => entry.resources[index] = record,
            None => entry.resources.push(record),
        }
    }

    fn judge(
        &self,
        binding: &ResourceBinding,
        intent: &ResourceSetPlan,
        attempts: &[&Attempt<'_>],
        obstacle: Option<&str>,
    ) -> (ApplyState, String) {
        if binding.entry(intent.name()).is_none() {
            return (
                ApplyState::Failed,
                format!("its binding is full: a cluster takes at most {MAX_ITEMS} sets"),
            );
        }
        let unsettled: Vec<_> = intent
            .parts
            .iter()
            .filter(|part| !plan::is_settled(intent, part, binding))
            .collect();
        if let Some(cause) = obstacle
            .filter(|_| self.is_in_doubt(binding) || unsettled.iter().any(|it| it.is_sound()))
        {
            return (ApplyState::Unreachable, cause.into());
        }
        let mut rejections = attempts.iter().flat_map(|it| {
            it.rejections
                .iter()
                .map(|(object, cause)| (&it.due.part.reference, object, cause))
        });
        if let Some((source, object, cause)) = rejections.next() {
            let others = match rejections.count() {
                0 => String::new(),
                others => format!(" and {others} more"),
            };
            return (
                ApplyState::Failed,
                format!("{object}{others} (from {source}): {cause}"),
            );
        }
        match intent.parts.iter().find_map(PlannedSource::problem) {
            _ if unsettled.is_empty() => (ApplyState::Applied, String::new()),
            Some(problem) => (ApplyState::Failed, problem),
            None => (ApplyState::Pending, String::new()),
        }
    }
}

/// A server that words the same rejection differently each time must not cause a write each time.
fn is_same_cause(stored: &str, new: &str) -> bool {
    match (stored.split_once("): "), new.split_once("): ")) {
        (Some((objects, stored)), Some((same, new))) if objects == same => {
            text::is_reworded(stored, new)
        }
        _ => stored == new,
    }
}

/// Under ApplyOnce a dropped source keeps its record while there is room, so listing it again replays nothing.
/// Under Reconcile it must be applied when it returns, since others may have changed its objects.
fn drop_stale_records(binding: &mut ResourceBinding, intent: &ResourceSetPlan) {
    let Some(entry) = binding
        .spec
        .bindings
        .iter_mut()
        .find(|entry| entry.set == intent.name())
    else {
        return;
    };
    let room = if intent.strategy == ResourceSetStrategy::ApplyOnce {
        MAX_ITEMS
    } else {
        0
    };
    let mut excess = entry.resources.len().saturating_sub(room);
    entry.resources.retain(|record| {
        let goes = excess > 0
            && !intent
                .parts
                .iter()
                .any(|part| part.reference == record.source);
        excess -= usize::from(goes);
        !goes
    });
}

/// Overwrites a reference to the same object, which repairs its UID and version after a restore.
fn set_owner(owners: &mut Vec<OwnerReference>, owner: &OwnerReference) {
    match owners.iter_mut().find(|other| is_same_owner(other, owner)) {
        Some(other) => other.clone_from(owner),
        None => owners.push(owner.clone()),
    }
}

fn is_same_owner(a: &OwnerReference, b: &OwnerReference) -> bool {
    let group = |owner| Kind::group_of(owner);
    a.name == b.name && a.kind == b.kind && group(&a.api_version) == group(&b.api_version)
}

#[cfg(test)]
mod tests;
