//! Where each ClusterResourceSet stands on each cluster.
//!
//! This is worked out from the bindings, so it also holds for sets that Cluster API's own
//! controller serves.

use std::collections::HashMap;

use super::read::{ListedBinding, ListedResourceSet, StatusSnapshot};
use super::rows::{RowState, RowVerdict, StatusRow, why_skipped};
use crate::api::cluster_api::binding::SourceRecord;
use crate::api::cluster_api::binding_state::{ApplyState, BindingState};
use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{
    self, HANDED_OVER, KIND, RESOURCES_APPLIED, ResourceSetSpec, ResourceSetStrategy,
};
use crate::api::source::SourceRef;
use crate::api::{Key, STATE_ANNOTATION, condition};
use crate::targets::{Candidate, SetKind, Target};

/// A cluster's binding, with its state annotation parsed.
struct BindingView<'a> {
    stored: &'a ListedBinding,
    state: BindingState,
}

struct ResourceSetView<'a> {
    stored: &'a ListedResourceSet,
    spec: &'a ResourceSetSpec,
    key: Key,
    /// The hash that each source's record must have. A source that is absent here may have any.
    wanted_hashes: HashMap<&'a SourceRef, &'a str>,
}

pub fn rows(snapshot: &StatusSnapshot, only_cluster: Option<&str>) -> Vec<StatusRow> {
    let mut bindings = HashMap::new();
    for stored in &snapshot.resource_set_bindings {
        let state = BindingState::read(stored.annotation(STATE_ANNOTATION));
        bindings.insert(stored.key(), BindingView { stored, state });
    }
    let mut rows = Vec::new();
    for stored in &snapshot.resource_sets {
        let Some(spec) = &stored.spec else {
            continue;
        };
        let key = stored.key();
        let set = ResourceSetView {
            stored,
            spec,
            wanted_hashes: wanted_hashes(snapshot, &key, spec),
            key,
        };
        rows.extend(set.rows(snapshot, &bindings, only_cluster));
    }
    rows
}

/// The current hash of each source, as far as it is known. Under ApplyOnce no hash matters.
///
/// For a source that has not been read, its newest record in any binding stands in.
fn wanted_hashes<'a>(
    snapshot: &'a StatusSnapshot,
    set: &Key,
    spec: &'a ResourceSetSpec,
) -> HashMap<&'a SourceRef, &'a str> {
    let mut hashes = HashMap::new();
    if spec.strategy != ResourceSetStrategy::Reconcile {
        return hashes;
    }
    let all_records: Vec<_> = snapshot
        .resource_set_bindings
        .iter()
        .filter(|binding| binding.metadata.namespace.as_ref() == Some(&set.namespace))
        .flat_map(|binding| records(binding, &set.name))
        .collect();
    for source in &spec.resources {
        let read = snapshot
            .source_hashes
            .get(&(source.kind, set.sibling(&source.name)));
        let recorded = || {
            let of_source = all_records.iter().filter(|record| record.source == *source);
            let newest = of_source.max_by_key(|record| &record.last_applied_time)?;
            newest.hash.as_ref()
        };
        if let Some(hash) = read.or_else(recorded) {
            hashes.insert(source, hash.as_str());
        }
    }
    hashes
}

/// The records that one set has in a binding.
fn records<'a>(binding: &'a ListedBinding, set: &str) -> &'a [SourceRecord] {
    binding
        .spec
        .iter()
        .flat_map(|spec| &spec.bindings)
        .find(|entry| entry.set == set)
        .map_or(&[], |entry| &entry.resources)
}

impl ResourceSetView<'_> {
    fn rows(
        &self,
        snapshot: &StatusSnapshot,
        bindings: &HashMap<Key, BindingView<'_>>,
        only_cluster: Option<&str>,
    ) -> Vec<StatusRow> {
        let mut rows = Vec::new();
        for Candidate {
            id: target,
            target: cluster,
            ..
        } in &snapshot.targets
        {
            let name = &target.key().name;
            if !SetKind::ResourceSet.can_select(target)
                || target.key().namespace != self.key.namespace
                || only_cluster.is_some_and(|only| only != name)
            {
                continue;
            }
            let verdict = self.on_cluster(cluster, bindings.get(target.key()));
            if only_cluster.is_some() || verdict.state != RowState::NotSelected {
                rows.push(StatusRow::of_set(KIND, &self.key, name, verdict));
            }
        }
        if only_cluster.is_none()
            && let Some(verdict) = self.as_a_whole(&rows)
        {
            rows.push(StatusRow::of_set(KIND, &self.key, "", verdict));
        }
        rows
    }

    fn on_cluster(&self, cluster: &Target, binding: Option<&BindingView<'_>>) -> RowVerdict {
        if let Some(skipped) = why_skipped(&self.spec.cluster_selector, cluster) {
            return skipped;
        }
        if let Some(paused) = self.why_paused() {
            return paused;
        }
        let Some(binding) = binding else {
            return RowState::Pending.because("the cluster has no binding yet");
        };
        // Only Outfitter writes this state, so a set that Cluster API serves has none.
        let set_state = binding.state.sets.get(&self.key.name);
        if let Some(set_state) = set_state
            && set_state.state == ApplyState::Unreachable
        {
            return RowState::Unreachable.because(&set_state.cause);
        }
        if let Some(uid) = &binding.state.cluster_uid
            && *uid != cluster.uid
        {
            return RowState::Pending
                .because("the records are those of an earlier Cluster of this name");
        }

        let records = records(binding.stored, &self.key.name);
        let record_of = |source: &SourceRef| records.iter().find(|record| record.source == *source);
        let is_due =
            |source: &&SourceRef| !record_of(source).is_some_and(|record| self.is_current(record));
        let Some(source) = self.spec.resources.iter().find(is_due) else {
            let applied = records
                .iter()
                .filter_map(|it| it.last_applied_time.as_ref());
            return RowState::Applied
                .because("")
                .since(applied.map(|time| time.0).max());
        };
        let tried = record_of(source).and_then(|it| it.last_applied_time.as_ref());
        match set_state {
            Some(set_state) if set_state.state == ApplyState::Failed => RowState::Failed
                .because(&set_state.cause)
                .since(tried.map(|time| time.0)),
            None if record_of(source).is_some_and(|record| !record.applied) => {
                let message = format!("{source} failed to apply, and Cluster API records no cause");
                RowState::Failed.because(message)
            }
            _ if records.iter().any(|record| record.applied) => {
                RowState::Outdated.because(format!("it lacks the present {source}"))
            }
            _ => RowState::Pending.because(format!("{source} has not been sent yet")),
        }
    }

    /// Whether the record says that the source's current content was applied.
    fn is_current(&self, record: &SourceRecord) -> bool {
        let wanted = self.wanted_hashes.get(&record.source);
        record.applied && wanted.is_none_or(|hash| record.hash.as_deref() == Some(hash))
    }

    /// `None` if the set is not paused.
    fn why_paused(&self) -> Option<RowVerdict> {
        let of_cluster_api = self.stored.annotation(cluster::PAUSED_ANNOTATION);
        let annotation = if of_cluster_api.is_some_and(|value| value != HANDED_OVER) {
            cluster::PAUSED_ANNOTATION
        } else if self
            .stored
            .annotation(resource_set::PAUSED_ANNOTATION)
            .is_some()
        {
            resource_set::PAUSED_ANNOTATION
        } else {
            return None;
        };
        Some(RowState::Paused.because(format!("the set has the annotation {annotation}")))
    }

    /// What is wrong with the set that the rows of its clusters do not show, if anything is.
    fn as_a_whole(&self, cluster_rows: &[StatusRow]) -> Option<RowVerdict> {
        if !cluster_rows.iter().all(|row| row.state.is_final()) {
            return None;
        }
        if let Some(paused) = self.why_paused() {
            // Each cluster's row says so already.
            return if cluster_rows.is_empty() {
                Some(paused)
            } else {
                None
            };
        }
        if let Err(error) = self.spec.cluster_selector.validate() {
            return Some(RowState::Failed.because(format!("spec.clusterSelector: {error}")));
        }
        if cluster_rows.is_empty() {
            let message = "no Cluster of its namespace matches the selector";
            return Some(RowState::Pending.because(message));
        }
        let applied = condition::find(&self.stored.status.as_ref()?.conditions, RESOURCES_APPLIED)?;
        if applied.is_true() {
            return None;
        }
        let state = match applied.reason.as_deref() {
            Some("Progressing" | "NoClusters") => RowState::Pending,
            _ => RowState::Failed,
        };
        Some(state.because(applied.message.as_deref().unwrap_or_default()))
    }
}
