//! A cluster's binding during one pass.

use std::time::Duration;

use jiff::Timestamp;

use super::work::Work;
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{AddonBindingSpec, SetEntry, TargetRef};
use crate::client::{Client, RequestError};
use crate::controllers::sets::addon_sets::AddonSets;
use crate::controllers::sets::addon_sets::order::Duty;
use crate::controllers::sets::addon_sets::stored::{AddonBinding, binding_key};
use crate::runtime::Versioned;
use crate::targets::Target;

/// A restore or a move can bring a binding ahead of its sets.
const ORPHAN_GRACE: Duration = Duration::from_mins(5);
/// How often a write is made anew because someone else changed the binding.
const WRITE_TRIES: usize = 5;

pub struct Record<'a> {
    controller: &'a AddonSets,
    hub: &'a Client,
    target: &'a TargetId,
    cluster: &'a Target,
    stored: Option<Versioned<AddonBinding>>,
    /// What the pass works from.
    pub spec: AddonBindingSpec,
    /// The cluster has answered, so the records are known to be its own.
    is_identified: bool,
}

impl<'a> Record<'a> {
    pub fn new(
        controller: &'a AddonSets,
        hub: &'a Client,
        target: &'a TargetId,
        cluster: &'a Target,
    ) -> Self {
        let stored = controller.bindings.versioned(&binding_key(target));
        let spec = stored
            .as_ref()
            .map(|stored| stored.object.spec.clone())
            .unwrap_or_default();
        let spec = AddonBindingSpec {
            target: TargetRef::of(target),
            ..spec
        };
        Self {
            controller,
            hub,
            target,
            cluster,
            stored,
            spec,
            is_identified: false,
        }
    }

    pub fn stored(&self) -> Option<&AddonBinding> {
        self.stored.as_ref().map(|stored| &*stored.object)
    }

    /// Whether the binding was made for an earlier target of this name: one that was recreated, moved or restored.
    pub fn is_anothers(&self) -> bool {
        self.stored()
            .is_some_and(|stored| stored.owner.as_ref() != Some(&self.cluster.uid))
    }

    /// Another `kube-system` is another cluster, which has none of what the records claim. Where that cannot be
    /// read, a new target counts as a new cluster: its records are rebuilt from what it turns out to have.
    pub fn identify(&mut self, cluster_id: Option<&String>) {
        let is_new = match (cluster_id, &self.spec.kube_system_uid) {
            (Some(now), Some(before)) => now != before,
            _ => self.is_anothers(),
        };
        if is_new {
            self.spec.sets.clear();
        }
        self.spec.kube_system_uid =
            cluster_id
                .cloned()
                .or(self.spec.kube_system_uid.take().filter(|_| !is_new));
        self.is_identified = true;
    }

    /// Stores the works' entries, if that changes anything. Once something `has_been_sent`, the result must not be
    /// lost, and overrules what others have written meanwhile.
    pub async fn store(&mut self, works: &[Work], has_been_sent: bool) -> Result<(), RequestError> {
        let age = self
            .stored()
            .and_then(|it| Duration::try_from(Timestamp::now().duration_since(it.created)).ok());
        let is_orphan = |entry: &SetEntry| {
            age.is_some_and(|age| age > ORPHAN_GRACE)
                && self
                    .controller
                    .sets
                    .get(&self.target.key().sibling(&entry.name))
                    .is_none()
        };
        let mut spec = self.spec.clone();
        spec.sets.retain(|entry| !is_orphan(entry));
        for tries in 1.. {
            match self.write(with_entries(spec.clone(), works)).await {
                Err(error) if error.is_stale() => {
                    self.stored = self
                        .controller
                        .bindings
                        .read_live(self.hub, &binding_key(self.target))
                        .await?;
                    if !has_been_sent || tries == WRITE_TRIES {
                        return Err(error);
                    }
                    spec.sets = self
                        .stored()
                        .map(|stored| stored.spec.sets.clone())
                        .unwrap_or_default();
                }
                result => return result,
            }
        }
        Ok(())
    }

    async fn write(&mut self, spec: AddonBindingSpec) -> Result<(), RequestError> {
        let (bindings, key) = (&self.controller.bindings, binding_key(self.target));
        let is_empty = spec.sets.is_empty() && spec.unreachable.is_none();
        // With no record of `kube-system`, the old owner is all that shows the records to be in doubt.
        let takes_owner =
            self.is_identified || spec.kube_system_uid.is_some() || !self.is_anothers();
        let owner = self
            .stored()
            .and_then(|it| it.owner.as_ref())
            .filter(|_| !takes_owner)
            .unwrap_or(&self.cluster.uid);
        match &self.stored {
            None if is_empty => {}
            Some(stored) if is_empty => {
                bindings
                    .delete(self.hub, &key, &stored.object.uid, &stored.version)
                    .await?;
                self.stored = None;
            }
            Some(stored)
                if stored.object.spec == spec && stored.object.owner.as_ref() == Some(owner) => {}
            stored => {
                let (kind, version) = (
                    self.controller.targets.inventory.kind_of(self.target),
                    stored.as_ref().map(|it| &*it.version),
                );
                let written = bindings
                    .write(
                        self.hub,
                        AddonBinding::request(
                            &bindings.kind,
                            self.target,
                            (kind, owner),
                            &spec,
                            version,
                        ),
                    )
                    .await?;
                log_changes(self.stored().map(|old| &old.spec), &spec);
                self.stored = Some(written);
            }
        }
        self.spec = spec;
        Ok(())
    }
}

fn with_entries(mut spec: AddonBindingSpec, works: &[Work]) -> AddonBindingSpec {
    for work in works.iter().filter(|work| work.duty != Duty::Nothing) {
        let entry = work.sheet.close();
        spec.sets.retain(|other| other.name != entry.name);
        if !work.is_over
            && entry
                != (SetEntry {
                    name: entry.name.clone(),
                    ..SetEntry::default()
                })
        {
            spec.sets.push(entry);
        }
    }
    spec.sets.sort_by(|one, other| one.name.cmp(&other.name));
    spec
}

fn log_changes(old: Option<&AddonBindingSpec>, new: &AddonBindingSpec) {
    if let Some(cause) = new
        .unreachable
        .as_ref()
        .filter(|_| old.is_none_or(|old| old.unreachable != new.unreachable))
    {
        tracing::warn!("{cause}");
    }
    for SetEntry {
        name: set,
        revision,
        state,
        message,
        ..
    } in new.sets.iter().filter(|entry| entry.revision.is_some())
    {
        match old.and_then(|old| old.entry(set)) {
            Some(old) if (&old.revision, old.state) == (revision, *state) => {}
            _ if state.is_failure() => tracing::warn!(set, revision, ?state, "{message}"),
            _ => tracing::info!(set, revision, ?state, "recorded"),
        }
    }
}
