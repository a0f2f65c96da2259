//! A set's revisions during its pass: the newest from its sources, the older ones from the archive.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use crate::api::outfitter::addon_set::{MOVE_LABEL, OnLeave};
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::{Key, finalizer};
use crate::client::{Request, RequestError};
use crate::controllers::sets::addon_sets::rollout::{self, Remains, SetMode, UnavailableSource};
use crate::controllers::sets::addon_sets::{AddonSets, SetPlan, SetProblem, StoredAddonSet};
use crate::runtime::{Backoff, Next, Priority};
use crate::sources::archive::{self, ArchiveError};
use crate::sources::{
    Revision, RevisionError, RevisionPart, SourceContent, SourcesPending, Unavailable,
};

#[derive(Default)]
pub struct RevisionMemory {
    /// The sources that were available when they were last read.
    parts: Vec<RevisionPart>,
    /// The id of the sources as they are, and what came of parsing them.
    parsed: Option<(String, Result<Arc<Revision>, RevisionError>)>,
    /// The revisions that are known to be in the archive.
    archived: HashSet<String>,
    /// The revisions that the archive was last trimmed to.
    kept: Option<BTreeSet<String>>,
    /// The Secrets have changed, so a revision that failed to load may load now.
    must_reload_failed: bool,
}

impl RevisionMemory {
    /// Forgets what is known of the set's revision Secrets.
    pub fn distrust_archive(&mut self) {
        self.archived.clear();
        self.kept = None;
        self.must_reload_failed = true;
    }
}

pub struct RevisionReader<'a> {
    controller: &'a AddonSets,
    set: &'a StoredAddonSet,
    key: Key,
    memory: &'a mut RevisionMemory,
    /// The hub has failed a request for a revision Secret.
    must_retry: bool,
}

impl<'a> RevisionReader<'a> {
    pub fn new(
        controller: &'a AddonSets,
        set: &'a StoredAddonSet,
        memory: &'a mut RevisionMemory,
    ) -> Self {
        Self {
            controller,
            set,
            key: set.key(),
            memory,
            must_retry: false,
        }
    }

    pub fn next_pass(&self) -> Next {
        if self.must_retry {
            Next::Retry(Backoff::Unreachable)
        } else {
            Next::Done
        }
    }

    /// Makes what the sources have the plan's newest revision, or notes why that cannot be done.
    pub async fn take_sources(&mut self, plan: &mut SetPlan) -> Result<(), SourcesPending> {
        if self.set.is_deleting() && !is_withdrawing(plan) {
            return Ok(());
        }
        let resources = self.set.spec.resources.iter();
        let listed: Vec<_> = resources.filter_map(SourceSpec::on_hub).collect();
        let fetched = self.controller.shell.sources.read(&self.key, &listed)?;
        let revision = self.parse(fetched).await;
        if plan.mode == SetMode::Suspended {
            plan.withheld = Some(revision);
        } else if plan.mode == SetMode::Deleting {
            // A foreground deletion takes the archive, and the sources may be the only copy left.
            let loaded = revision
                .ok()
                .map(|revision| (revision.id.clone(), Ok(revision)));
            plan.revisions.extend(loaded);
        } else if let Err(problem) = self.adopt(revision, plan).await {
            plan.problem = Some(problem);
        }
        Ok(())
    }

    async fn parse(
        &mut self,
        fetched: Vec<Result<Arc<SourceContent>, Unavailable>>,
    ) -> Result<Arc<Revision>, SetProblem> {
        let mut parts = Vec::new();
        let mut unavailable = Vec::new();
        let mut fetched = fetched.into_iter();
        for resource in &self.set.spec.resources {
            let content = resource.on_hub().and_then(|_| fetched.next());
            match content.unwrap_or(Err(Unavailable::Missing)) {
                Ok(source) => parts.push(RevisionPart::manifests(resource, source)),
                Err(cause) => unavailable.push(UnavailableSource {
                    name: resource.to_string(),
                    cause,
                }),
            }
        }
        self.memory.parts.clone_from(&parts);
        if !unavailable.is_empty() {
            return Err(SetProblem::Unavailable(unavailable));
        }

        let id = Revision::id(&parts);
        let parsed = match self.memory.parsed.take() {
            Some((known, parsed)) if known == id => parsed,
            _ => Revision::parse_in_background(&self.key, parts)
                .await
                .map(Arc::new),
        };
        self.memory.parsed = Some((id, parsed.clone()));
        Ok(parsed?)
    }

    /// A revision is archived before the ledger names it, so that any cluster can return to it.
    async fn adopt(
        &mut self,
        revision: Result<Arc<Revision>, SetProblem>,
        plan: &mut SetPlan,
    ) -> Result<(), SetProblem> {
        if !self.controller.has_bindings {
            return Err(SetProblem::NoBindingCrd);
        }
        let revision = revision?;
        let replaces_content = || match &plan.ledger.current {
            Some(current) => *current != revision.id,
            // The ledger may have been lost.
            None => self.named_by_bindings().iter().any(|id| *id != revision.id),
        };
        if revision.parts.is_empty() && plan.policy.spec.prune && replaces_content() {
            return Err(SetProblem::NoResources);
        }
        if !plan.policy.problems.is_empty() {
            return Err(SetProblem::InvalidSpec(plan.policy.problems.clone()));
        }
        let stored = self.archive(&revision).await;
        stored.map_err(|error| SetProblem::NotArchived {
            id: revision.id.clone(),
            error,
        })?;
        plan.adopt(revision, Timestamp::now());
        Ok(())
    }

    async fn archive(&mut self, revision: &Revision) -> Result<(), ArchiveError> {
        if self.memory.archived.contains(&revision.id) {
            return Ok(());
        }
        let hub = self.controller.shell.hub();
        let stored = archive::store(hub, &self.key, self.set.uid(), revision).await;
        match &stored {
            Ok(()) => self.memory.archived.extend([revision.id.clone()]),
            Err(_) => self.must_retry = true,
        }
        stored
    }

    /// Gives the plan's ledger the past that the set's status and bindings show, if they show any.
    pub fn rebuild_ledger(&self, plan: &mut SetPlan) {
        let shell = &self.controller.shell;
        shell.board.with(&self.key, |row| {
            let remains = Remains {
                status: &self.set.status,
                members: &row.standings.members,
                rules: plan.policy.rules.as_ref(),
                is_archived: &|id| archive::has(shell.hub(), &self.key, id),
            };
            rollout::rebuild(&mut plan.ledger, &remains, Timestamp::now());
        });
    }

    /// Puts every revision in the plan that a cluster needs or may be offered, and archives again
    /// any whose Secrets have gone.
    pub async fn load_needed(&mut self, plan: &mut SetPlan, previous: Option<&SetPlan>) {
        let needed = self.controller.shell.board.with(&self.key, |row| {
            rollout::needed_by_clusters(&plan.ledger, &row.standings.members)
        });
        let mut ids = needed.unwrap_or_default();
        ids.extend(plan.ledger.current.clone());
        ids.extend(plan.ledger.completed.clone());
        // While a foreground deletion is at work, it would take the Secrets again.
        let is_collecting = finalizer::has(&self.set.metadata, "foregroundDeletion");
        let may_archive = plan.mode == SetMode::Active || (is_withdrawing(plan) && !is_collecting);
        let must_reload_failed = std::mem::take(&mut self.memory.must_reload_failed);

        for id in ids {
            let known = plan
                .revisions
                .get(&id)
                .or_else(|| previous?.revisions.get(&id));
            let loaded = match known {
                Some(known) if known.is_ok() || !must_reload_failed => known.clone(),
                _ => match archive::load(self.controller.shell.hub(), &self.key, &id).await {
                    Ok(revision) => Ok(Arc::new(revision)),
                    Err(ArchiveError::Revision(error)) => Err(error),
                    Err(ArchiveError::Hub(error)) => {
                        tracing::warn!(%error, revision = id, "cannot read a revision");
                        self.must_retry = true;
                        continue;
                    }
                },
            };
            if let Ok(revision) = &loaded
                && may_archive
            {
                // If this fails the pass is retried, and the revision is served from memory.
                self.archive(revision).await.ok();
            }
            plan.revisions.insert(id, loaded);
        }
    }

    /// Labels the sources for `clusterctl move`, and deletes the revisions that are not to be `kept`
    /// and that no binding names.
    pub async fn tidy(self, kept: BTreeSet<String>) -> Result<(), RequestError> {
        let hub = self.controller.shell.hub();
        for RevisionPart { resource, source } in &self.memory.parts {
            let Some(listed) = resource.on_hub().filter(|_| !source.movable) else {
                continue;
            };
            let kind = listed.kind;
            let patch = json!({"metadata": {"uid": source.uid, "labels": {MOVE_LABEL: ""}}});
            let request = Request::merge(kind.served(), &self.key.sibling(&listed.name), &patch);
            hub.versions(kind)
                .write(hub.client(Priority::Normal), request)
                .await?;
        }
        if self.memory.kept.as_ref() != Some(&kept) {
            let ids = &kept | &self.named_by_bindings();
            archive::keep_only(hub, &self.key, self.set.uid(), &ids).await?;
            self.memory.archived.retain(|id| ids.contains(id));
            self.memory.kept = Some(kept);
        }
        Ok(())
    }

    /// This includes the bindings of targets that are filtered out, or have yet to be restored.
    fn named_by_bindings(&self) -> BTreeSet<String> {
        let bindings = self
            .controller
            .shell
            .bindings
            .select(&self.key.namespace, |_| true);
        (bindings.iter())
            .filter_map(|(_, binding)| binding.spec.entry(&self.key.name)?.revision.clone())
            .collect()
    }
}

/// Whether the set is being deleted, and stays enforced until its objects may go.
fn is_withdrawing(plan: &SetPlan) -> bool {
    plan.mode == SetMode::Deleting && plan.policy.spec.on_leave == OnLeave::Remove
}
