//! Where each set stands on each cluster, and each Object, from what the hub stores.

use std::collections::HashMap;

use serde::Serialize;

use super::read::{Snapshot, Stored};
use crate::api::cluster_api::binding::{BindingSpec, SourceRecord};
use crate::api::cluster_api::binding_state::{self, BindingState};
use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{
    self, HANDED_OVER, ResourceSetSpec, ResourceSetStatus, ResourceSetStrategy,
};
use crate::api::provider_kubernetes::object::{self, ObjectSpec, ObjectStatus, READY, SYNCED};
use crate::api::selector::LabelSelector;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, STATE_ANNOTATION, condition};
use crate::targets::{SetKind, Target, may_select};

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    Failed,
    Unreachable,
    /// The cluster has the set, but not as it is now.
    Outdated,
    Pending,
    Paused,
    /// Only when one cluster is shown.
    NotSelected,
    Applied,
}

impl State {
    /// Whether waiting would change nothing.
    pub fn is_final(self) -> bool {
        self >= Self::Paused
    }
}

/// This is the output of `-o json`: fields may be added, and none may change.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Row {
    pub state: State,
    pub namespace: String,
    /// Empty for an Object.
    pub set: String,
    /// The Object's name; empty for a set.
    pub object: String,
    /// The Cluster, or an Object's config. Empty if the row is about the set as a whole.
    pub cluster: String,
    pub message: String,
    /// ClusterResourceSet, AddonSet or Object.
    pub kind: &'static str,
}

pub type Verdict = (State, String);

/// Problems come first.
pub fn rows(snapshot: &Snapshot, only: Option<&str>) -> Vec<Row> {
    let bindings: HashMap<_, _> = snapshot
        .bindings
        .iter()
        .map(|it| {
            (
                it.key(),
                (it, BindingState::read(it.annotation(STATE_ANNOTATION))),
            )
        })
        .collect();
    let mut rows = Vec::new();
    for stored in &snapshot.sets {
        let (key, Some(spec)) = (stored.key(), &stored.spec) else {
            continue;
        };
        let set = Set {
            stored,
            spec,
            key: &key,
            hashes: wanted_hashes(snapshot, &key, spec),
        };
        let row = |cluster: String, (state, message): Verdict| Row {
            state,
            namespace: key.namespace.clone(),
            set: key.name.clone(),
            object: String::new(),
            cluster,
            message,
            kind: resource_set::KIND,
        };
        let clusters = snapshot
            .targets
            .iter()
            .filter(|(target, _)| may_select(SetKind::ResourceSet, &key, target));
        let beside = clusters.map(|(target, it)| (target.key().clone(), it));
        let asked_for = beside.filter(|(it, _)| only.is_none_or(|name| name == it.name));
        let verdicts =
            asked_for.map(|(key, cluster)| (set.on(cluster, bindings.get(&key)), key.name));
        let first = rows.len();
        rows.extend(
            verdicts
                .filter(|((state, _), _)| only.is_some() || *state != State::NotSelected)
                .map(|(verdict, name)| row(name, verdict)),
        );
        if only.is_none() && rows[first..].iter().all(|row| row.state.is_final()) {
            rows.extend(
                set.as_a_whole(rows.len() == first)
                    .map(|verdict| row(String::new(), verdict)),
            );
        }
    }
    for stored in &snapshot.objects {
        let (key, Some(spec)) = (stored.key(), &stored.spec) else {
            continue;
        };
        let ((state, message), cluster) = (
            of_object(stored, spec),
            spec.provider_config_ref.name.clone(),
        );
        if only.is_none_or(|name| name == cluster) {
            rows.push(Row {
                state,
                namespace: key.namespace,
                set: String::new(),
                object: key.name,
                cluster,
                message,
                kind: "Object",
            });
        }
    }
    rows.extend(
        snapshot
            .addon_sets
            .iter()
            .flat_map(|set| super::addon_rows::rows(snapshot, set, only)),
    );
    rows.sort();
    rows
}

/// Why a set with this selector does nothing on the cluster, if it does not.
pub fn passed_over(selector: &LabelSelector, cluster: &Target) -> Option<Verdict> {
    if let Some(why) = selector
        .validate()
        .err()
        .map(|error| error.to_string())
        .or_else(|| selector.mismatch(&cluster.labels))
    {
        Some((
            State::NotSelected,
            format!("the selector does not match, because {why}"),
        ))
    } else if cluster.deleting {
        Some((State::NotSelected, "the Cluster is being deleted".into()))
    } else {
        cluster
            .paused
            .then(|| (State::Paused, "the Cluster is paused".into()))
    }
}

struct Set<'a> {
    stored: &'a Stored<ResourceSetSpec, ResourceSetStatus>,
    spec: &'a ResourceSetSpec,
    key: &'a Key,
    hashes: HashMap<&'a SourceRef, &'a str>,
}

/// A ConfigMap's hash is known. A Secret is not read, so its newest record in the fleet stands for it.
fn wanted_hashes<'a>(
    snapshot: &'a Snapshot,
    set: &Key,
    spec: &'a ResourceSetSpec,
) -> HashMap<&'a SourceRef, &'a str> {
    let beside = snapshot
        .bindings
        .iter()
        .filter(|it| it.metadata.namespace.as_ref() == Some(&set.namespace));
    let records: Vec<_> = beside
        .flat_map(|binding| records(binding, &set.name))
        .collect();
    let hash = |source: &'a SourceRef| {
        let read = snapshot
            .hashes
            .get(&set.sibling(&source.name))
            .filter(|_| source.kind == SourceKind::ConfigMap);
        let newest = || {
            records
                .iter()
                .filter(|it| it.source == *source)
                .max_by_key(|it| &it.last_applied_time)?
                .hash
                .as_ref()
        };
        Some((source, read.or_else(newest)?.as_str()))
    };
    spec.resources
        .iter()
        .filter(|_| spec.strategy == ResourceSetStrategy::Reconcile)
        .filter_map(hash)
        .collect()
}

fn records<'a>(binding: &'a Stored<BindingSpec>, set: &str) -> &'a [SourceRecord] {
    binding
        .spec
        .iter()
        .flat_map(|spec| &spec.bindings)
        .find(|entry| entry.set == set)
        .map_or(&[], |entry| &entry.resources)
}

impl Set<'_> {
    fn on(
        &self,
        cluster: &Target,
        binding: Option<&(&Stored<BindingSpec>, BindingState)>,
    ) -> Verdict {
        if let Some(verdict) = passed_over(&self.spec.cluster_selector, cluster) {
            return verdict;
        }
        if let Some(paused) = self.paused() {
            return paused;
        }
        let Some((binding, state)) = binding else {
            return (State::Pending, "the cluster has no binding yet".into());
        };
        let records = records(binding, &self.key.name);
        let record = |source: &SourceRef| records.iter().find(|record| record.source == *source);
        let is_current = |source: &&SourceRef| {
            record(source).is_some_and(|it| {
                it.applied
                    && self
                        .hashes
                        .get(source)
                        .is_none_or(|hash| it.hash.as_deref() == Some(hash))
            })
        };
        let stored = state
            .sets
            .get(&self.key.name)
            .map(|stored| (stored.state, &stored.cause));
        let is_recreated = state
            .cluster_uid
            .as_ref()
            .is_some_and(|uid| *uid != cluster.uid);
        match (
            stored,
            self.spec
                .resources
                .iter()
                .find(|source| !is_current(source)),
        ) {
            (Some((binding_state::ApplyState::Unreachable, cause)), _) => {
                (State::Unreachable, cause.clone())
            }
            _ if is_recreated => (
                State::Pending,
                "the records are those of an earlier Cluster of this name".into(),
            ),
            (_, None) => (State::Applied, String::new()),
            (Some((binding_state::ApplyState::Failed, cause)), _) => (State::Failed, cause.clone()),
            (None, Some(source)) if record(source).is_some_and(|it| !it.applied) => (
                State::Failed,
                format!("{source} failed to apply, and Cluster API records no cause"),
            ),
            (_, Some(source)) if records.iter().any(|it| it.applied) => {
                (State::Outdated, format!("it lacks the present {source}"))
            }
            (_, Some(source)) => (State::Pending, format!("{source} has not been sent yet")),
        }
    }

    fn paused(&self) -> Option<Verdict> {
        let by_cluster_api = self
            .stored
            .annotation(cluster::PAUSED_ANNOTATION)
            .filter(|value| *value != HANDED_OVER);
        let by_us = self
            .stored
            .annotation(resource_set::PAUSED_ANNOTATION)
            .map(|_| resource_set::PAUSED_ANNOTATION);
        let annotation = by_cluster_api
            .map(|_| cluster::PAUSED_ANNOTATION)
            .or(by_us)?;
        Some((
            State::Paused,
            format!("the set has the annotation {annotation}"),
        ))
    }

    /// What is wrong with a set none of whose clusters shows it.
    fn as_a_whole(&self, selects_none: bool) -> Option<Verdict> {
        if let Some(paused) = self.paused() {
            return selects_none.then_some(paused);
        }
        let conditions = self
            .stored
            .status
            .as_ref()
            .map_or(&[][..], |status| &status.conditions);
        let applied = condition::find(conditions, resource_set::RESOURCES_APPLIED);
        match (self.spec.cluster_selector.validate(), applied) {
            (Err(problem), _) => Some((State::Failed, format!("spec.clusterSelector: {problem}"))),
            _ if selects_none => Some((
                State::Pending,
                "no Cluster of its namespace matches the selector".into(),
            )),
            (_, Some(applied)) if !applied.is_true() => {
                let is_on_its_way = matches!(
                    applied.reason.as_deref(),
                    Some("Progressing" | "NoClusters")
                );
                Some((
                    if is_on_its_way {
                        State::Pending
                    } else {
                        State::Failed
                    },
                    applied.message.clone().unwrap_or_default(),
                ))
            }
            _ => None,
        }
    }
}

fn of_object(stored: &Stored<ObjectSpec, ObjectStatus>, spec: &ObjectSpec) -> Verdict {
    let conditions = stored
        .status
        .as_ref()
        .map_or(&[][..], |status| &status.conditions);
    let (synced, ready) = (
        condition::find(conditions, SYNCED),
        condition::find(conditions, READY),
    );
    let message = synced.and_then(|it| it.message.clone()).unwrap_or_default();
    let is_behind = synced
        .and_then(|it| it.observed_generation)
        .is_some_and(|seen| Some(seen) < stored.metadata.generation);
    match synced {
        _ if stored.annotation(object::PAUSED_ANNOTATION) == Some("true")
            || spec.management_policies.is_empty() =>
        {
            (State::Paused, "the Object is paused".into())
        }
        None => (State::Pending, "it has not been served yet".into()),
        Some(_) if is_behind => (
            State::Outdated,
            "its last edit has not been served yet".into(),
        ),
        Some(synced) if !synced.is_true() && message.starts_with("connect failed") => {
            (State::Unreachable, message)
        }
        Some(synced) if !synced.is_true() => (State::Failed, message),
        Some(_) if ready.is_some_and(condition::Condition::is_true) => (State::Applied, message),
        Some(_) => {
            let why = ready
                .and_then(|it| it.message.clone())
                .or(Some(message).filter(|it| !it.is_empty()));
            (
                State::Pending,
                why.unwrap_or_else(|| "the target is not ready".into()),
            )
        }
    }
}
