//! A set's revisions during its pass: the newest from its sources, the older ones from the archive.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use super::remote::{self, RemoteContents};
use crate::api::outfitter::addon_ledger::SourcePin;
use crate::api::outfitter::addon_set::{MOVE_LABEL, OnLeave};
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::{Key, finalizer};
use crate::client::{Request, RequestError};
use crate::controllers::sets::addon_sets::rollout::{self, Remains, SetMode};
use crate::controllers::sets::addon_sets::{AddonSets, SetPlan, SetProblem, StoredAddonSet};
use crate::runtime::{Backoff, Next, Priority};
use crate::sources::archive::{self, ArchiveError};
use crate::sources::{
    self, Gathered, HubContents, Revision, RevisionError, RevisionPart, SourceInput, SourceProblem,
    SourcesPending, UnavailableSource,
};

#[derive(Default)]
pub struct RevisionMemory {
    /// The ConfigMaps and Secrets as they were last read.
    contents: HubContents,
    /// What the parts were last made from, and what came of it.
    assembled: Option<(Vec<SourceInput>, Result<Gathered, UnavailableSource>)>,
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
    /// The hub has failed a request for a revision Secret, or the renderer did not start.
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
    pub async fn take_sources(
        &mut self,
        plan: &mut SetPlan,
        previous: Option<&SetPlan>,
    ) -> Result<(), SourcesPending> {
        if self.set.is_deleting() && !is_withdrawing(plan) {
            self.controller.origins.subscribe(&self.key, Vec::new());
            return Ok(());
        }
        let resources = self.set.spec.resources.iter();
        let listed: Vec<_> = resources.flat_map(SourceSpec::hub_inputs).collect();
        let contents = self.controller.shell.sources.read(&self.key, &listed)?;
        self.memory.contents = listed.into_iter().zip(contents).collect();
        plan.observed_sources = sources::digest_of_contents(&self.memory.contents);

        let (revision, pins) = match self.gather(plan, previous).await {
            Ok(Gathered { parts, pins }) => (self.parse(parts, plan).await, pins),
            Err(problem) => (Err(problem), Vec::new()),
        };
        if plan.mode == SetMode::Suspended {
            plan.withheld = Some(revision);
        } else if plan.mode == SetMode::Deleting {
            // A foreground deletion takes the archive, and the sources may be the only copy left.
            let loaded = revision
                .ok()
                .map(|revision| (revision.id.clone(), Ok(revision)));
            plan.revisions.extend(loaded);
        } else if let Err(problem) = self.adopt(revision, pins, plan).await {
            plan.problem = Some(problem);
        }
        Ok(())
    }

    async fn gather(
        &mut self,
        plan: &mut SetPlan,
        previous: Option<&SetPlan>,
    ) -> Result<Gathered, SetProblem> {
        for id in remote::pinned_revisions(plan) {
            // To fetch instead could follow a tag that was pushed again, or step down in a range.
            let loaded = self.load(&id, plan, previous).await;
            let loaded = loaded.ok_or_else(|| SetProblem::PinsNotRead(id.clone()))?;
            plan.revisions.insert(id, loaded);
        }
        let inputs = self.inputs(&remote::contents(self.controller, self.set, plan))?;
        let renderer = &self.controller.shell.fleet.shared.renderer;
        let gathered = match self.memory.assembled.take() {
            Some((known, gathered)) if known == inputs => gathered,
            _ => sources::assemble(&inputs, renderer, &plan.ledger).await,
        };
        match gathered.as_ref().map_err(|failure| &failure.cause) {
            Err(SourceProblem::Chart(error)) if error.is_transient() => self.must_retry = true,
            _ => self.memory.assembled = Some((inputs, gathered.clone())),
        }
        gathered.map_err(|failure| SetProblem::Unavailable(vec![failure]))
    }

    fn inputs(&self, remote: &RemoteContents) -> Result<Vec<SourceInput>, SetProblem> {
        let mut inputs = Vec::new();
        let mut unavailable = Vec::new();
        let mut fetching = None;
        for resource in &self.set.spec.resources {
            let input = |pinned| SourceInput::new(resource, pinned, &self.memory.contents);
            let input = match remote.get(&resource.name).cloned() {
                _ if resource.on_hub().is_some() => input(None),
                Some(Ok(pinned)) => input(Some(pinned)),
                Some(Err(error)) => Err(UnavailableSource::new(resource, error)),
                None => {
                    fetching.get_or_insert(resource);
                    continue;
                }
            };
            match input {
                Ok(input) => inputs.push(input),
                Err(failure) => unavailable.push(failure),
            }
        }
        if !unavailable.is_empty() {
            return Err(SetProblem::Unavailable(unavailable));
        }
        fetching.map_or(Ok(inputs), |it| Err(SetProblem::Fetching(it.to_string())))
    }

    async fn parse(
        &mut self,
        parts: Vec<RevisionPart>,
        plan: &SetPlan,
    ) -> Result<Arc<Revision>, SetProblem> {
        let id = Revision::id(&parts);
        let parsed = match (self.memory.parsed.take(), plan.revision(&id)) {
            (_, Ok(loaded)) => Ok(Arc::clone(loaded)),
            (Some((known, parsed)), _) if known == id => parsed,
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
        pins: Vec<SourcePin>,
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
        plan.pin(pins);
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

        for id in ids {
            let Some(loaded) = self.load(&id, plan, previous).await else {
                continue;
            };
            if let Ok(revision) = &loaded
                && may_archive
            {
                // If this fails the pass is retried, and the revision is served from memory.
                self.archive(revision).await.ok();
            }
            plan.revisions.insert(id, loaded);
        }
        self.memory.must_reload_failed = false;
    }

    /// A revision from memory, or else from the archive. `None` if the hub has failed a request.
    async fn load(
        &mut self,
        id: &str,
        plan: &SetPlan,
        previous: Option<&SetPlan>,
    ) -> Option<Result<Arc<Revision>, RevisionError>> {
        let earlier = previous.and_then(|previous| previous.revisions.get(id));
        let earlier = earlier.filter(|it| it.is_ok() || !self.memory.must_reload_failed);
        if let Some(known) = plan.revisions.get(id).or(earlier) {
            return Some(known.clone());
        }
        let hub = self.controller.shell.hub().client(Priority::Urgent);
        match archive::load(hub, &self.key, id).await {
            Ok(revision) => Some(Ok(Arc::new(revision))),
            Err(ArchiveError::Revision(error)) => Some(Err(error)),
            Err(ArchiveError::Hub(error)) => {
                tracing::warn!(%error, revision = id, "cannot read a revision");
                self.must_retry = true;
                None
            }
        }
    }

    /// Labels the sources for `clusterctl move`, and deletes the revisions that are not to be `kept`
    /// and that no binding names.
    pub async fn tidy(self, kept: BTreeSet<String>) -> Result<(), RequestError> {
        let hub = self.controller.shell.hub();
        for (listed, content) in &self.memory.contents {
            let Some(source) = content.as_ref().ok().filter(|source| !source.movable) else {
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
        let (mirror, namespace) = (&self.controller.shell.bindings, &self.key.namespace);
        let bindings = if self.controller.tenancy().reaches_far(namespace) {
            mirror.select_all(|_| true)
        } else {
            mirror.select(namespace, |_| true)
        };
        (bindings.iter())
            .filter_map(|(key, it)| {
                it.spec
                    .entry_of(&self.key, &key.namespace)?
                    .revision
                    .clone()
            })
            .collect()
    }
}

/// Whether the set is being deleted, and stays enforced until its objects may go.
fn is_withdrawing(plan: &SetPlan) -> bool {
    plan.mode == SetMode::Deleting && plan.policy.spec.on_leave == OnLeave::Remove
}
