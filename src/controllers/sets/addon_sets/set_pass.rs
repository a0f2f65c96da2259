//! The pass for one set: read its sources, move its ledger on, store that, and only then tell its clusters.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::board::Row;
use super::member::Members;
use super::order::{Duty, SetMode, SetPlan};
use super::policy::Policy;
use super::revision::{Revision, RevisionPart};
use super::rollout::{self, RolloutWait};
use super::stored::StoredAddonSet;
use super::{AddonSets, archive, dependencies, withdrawal};
use crate::api::outfitter::addon_set::{
    APPROVE_ANNOTATION, FINALIZER, MOVE_LABEL, RETRY_ANNOTATION,
};
use crate::api::outfitter::addon_status::Approval;
use crate::api::{Key, STATE_ANNOTATION, finalizer};
use crate::client::timings;
use crate::client::{Request, RequestError};
use crate::payload::digest;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};
use crate::sources::Unavailable;

/// What a pass leaves for the next, to save work. None of it is needed after a restart.
#[derive(Default)]
pub struct Notes {
    /// Holding the sources keeps them in the cache.
    parts: Vec<RevisionPart>,
    /// The id of the sources as they are, and what came of parsing them.
    parsed: Option<(String, Result<Arc<Revision>, String>)>,
    /// The revisions that are known to be in the archive.
    archived: HashSet<String>,
    /// The revisions that the archive was last trimmed to.
    kept: Option<Vec<String>>,
    /// The withdrawals that were last wanted, and since when.
    wanted: Option<(withdrawal::Wanted, Instant)>,
}

pub async fn run(controller: Arc<AddonSets>, key: Key) -> Next {
    let mut notes = controller
        .notes
        .remove(&key)
        .map(|(_, notes)| notes)
        .unwrap_or_default();
    let is_disturbed = controller.disturbed_archives.remove(&key).is_some();
    let Some(set) = controller
        .sets
        .get(&key)
        .filter(|it| controller.shared.passes_filter(it.metadata.labels.as_ref()))
    else {
        controller.strike(&key);
        return Next::Done;
    };
    let last = controller
        .board
        .with(&key, |row| row.order())
        .flatten()
        .filter(|order| order.uid == set.uid());
    if is_disturbed || last.is_none() {
        (notes.archived, notes.kept) = Default::default();
    }
    let mut pass = Pass {
        controller: &controller,
        key: &key,
        set,
        last,
        notes,
        is_disturbed,
        must_retry: false,
    };
    let next = match Box::pin(pass.run()).await {
        Ok(()) if !pass.must_retry => Next::Done,
        Ok(()) => Next::Retry(Backoff::Unreachable),
        Err(error) => pass.recover(&error).await,
    };
    controller.notes.insert(key.clone(), pass.notes);
    next
}

struct Pass<'a> {
    controller: &'a AddonSets,
    key: &'a Key,
    set: Arc<StoredAddonSet>,
    last: Option<Arc<SetPlan>>,
    notes: Notes,
    is_disturbed: bool,
    must_retry: bool,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<(), RequestError> {
        // No binding may name the set before its deletion is sure to wait for us.
        self.set_finalizer(true).await?;
        let mut order = self.draft().await?;
        if order.role == SetMode::Active {
            self.take_content(&mut order).await;
        } else if order.role == SetMode::Suspended {
            order.withheld = Some(self.read_sources().await);
        }
        self.controller.register_set(self.key, &order.policy);
        self.load_revisions(&mut order).await;
        let decided = self
            .controller
            .board
            .with(self.key, |row| self.decide(&mut order, &row.members));
        let Some((hold, approval)) = decided else {
            return Ok(());
        };

        if order.role != SetMode::Abandoned && order.ledger != self.set.ledger() {
            let annotations = json!({STATE_ANNOTATION: json!(order.ledger).to_string()});
            let metadata = json!({"resourceVersion": self.set.metadata.resource_version, "annotations": annotations});
            self.patch(&json!({"metadata": metadata})).await?;
        }
        let (role, history) = (
            order.role,
            order
                .ledger
                .history
                .iter()
                .map(|it| it.id.clone())
                .collect::<Vec<_>>(),
        );
        self.controller.publish(order, hold, approval);

        if role == SetMode::Active {
            self.label_sources().await?;
            if self.notes.kept.as_ref() != Some(&history) {
                archive::keep_only(&self.controller.shared.hub, self.key, &history).await?;
                self.notes.archived.retain(|id| history.contains(id));
                self.notes.kept = Some(history);
            }
        }
        if role == SetMode::Abandoned || (role == SetMode::Deleting && self.is_cleared()) {
            self.set_finalizer(false).await?;
        }
        Ok(())
    }

    /// The order as far as it follows from the set itself.
    async fn draft(&self) -> Result<SetPlan, RequestError> {
        let (set, last) = (&self.set, self.last.as_deref());
        let spec = set.spec.clone();
        let policy = match last.filter(|last| last.policy.spec == spec) {
            Some(last) => Arc::clone(&last.policy),
            None => spawn_blocking(|| Policy::new(spec))
                .await
                .map_err(|it| RequestError::Unusable(it.to_string()))?
                .into(),
        };
        let role = match (set.metadata.deletion_timestamp.is_some(), set.spec.suspend) {
            (false, false) => SetMode::Active,
            (false, true) => SetMode::Suspended,
            (true, false)
                if !self
                    .controller
                    .shared
                    .hub
                    .confirm_deletion(&self.controller.sets.kind, &set.metadata)
                    .await?
                    .is_incidental() =>
            {
                SetMode::Deleting
            }
            (true, _) => SetMode::Abandoned,
        };
        let needs = |name: &str| {
            self.controller
                .sets
                .get(&self.key.sibling(name))
                .map(|it| it.spec.depends_on.clone())
        };
        Ok(SetPlan {
            key: self.key.clone(),
            uid: set.uid().into(),
            generation: set.generation(),
            role,
            policy,
            problem: None,
            dependency_error: dependencies::cycle(&self.key.name, needs)
                .or_else(|| dependencies::missing(&self.key.name, needs)),
            selector_matches_nothing: false,
            // What we last stored outranks the annotation, which a `kubectl replace` drops.
            ledger: last.map_or_else(|| set.ledger(), |last| last.ledger.clone()),
            revisions: BTreeMap::new(),
            withheld: None,
            admitted: BTreeSet::new(),
            quiet_from: last.map_or_else(
                || Instant::now() + timings().prune_quiet,
                |last| last.quiet_from,
            ),
        })
    }

    async fn take_content(&mut self, order: &mut SetPlan) {
        let read = match self.read_sources().await {
            _ if !self.controller.has_bindings => {
                Err("The binding CRD is not installed; `outfitter crds addon-sets` prints one".into())
            }
            Ok(it)
                if it.parts.is_empty()
                    && order.policy.spec.prune
                    && order.ledger.current.as_ref().is_some_and(|id| *id != it.id) =>
            {
                Err("spec.resources is empty; to remove everything, delete the set under onLeave: Remove".into())
            }
            Ok(_) if !order.policy.problems.is_empty() => Err(order.policy.problems.join(". ")),
            Ok(revision) => self.archive(&revision).await.map(|()| revision),
            Err(problem) => Err(problem),
        };
        match read {
            Ok(revision) => {
                rollout::adopt(&mut order.ledger, &revision.id, Timestamp::now());
                order.revisions.insert(revision.id.clone(), Ok(revision));
            }
            Err(problem) => order.problem = Some(problem),
        }
        if self.last.as_ref().is_none_or(|last| {
            last.problem.is_some() || last.ledger.current != order.ledger.current
        }) {
            order.quiet_from = Instant::now() + timings().prune_quiet;
        }
        rollout::retry(
            &mut order.ledger,
            self.set.annotation(RETRY_ANNOTATION),
            Timestamp::now(),
        );
    }

    async fn read_sources(&mut self) -> Result<Arc<Revision>, String> {
        let (
            AddonSets {
                sources, shared, ..
            },
            listed,
        ) = (self.controller, &self.set.spec.resources);
        let loads = listed.iter().map(|it| {
            sources.load(
                &shared.hub,
                it.source.kind,
                self.key.sibling(&it.source.name),
            )
        });
        let (mut parts, mut problems) = (Vec::new(), Vec::new());
        for (resource, loaded) in listed.iter().zip(join_all(loads).await) {
            self.must_retry |= matches!(loaded, Err(Unavailable::Unreadable(_)));
            match loaded {
                Ok(source) => parts.push(RevisionPart {
                    resource: resource.clone(),
                    source,
                }),
                Err(unavailable) => problems.push(format!("{}: {unavailable}", resource.source)),
            }
        }
        self.notes.parts.clone_from(&parts);
        if !problems.is_empty() {
            problems.truncate(3);
            return Err(problems.join(". "));
        }
        let (id, key) = (Revision::id(&parts), self.key.clone());
        let parsed = match self.notes.parsed.take().filter(|(known, _)| *known == id) {
            Some((_, parsed)) => parsed,
            None => spawn_blocking(move || Revision::parse(&key, parts).map(Arc::new))
                .await
                .map_err(|it| it.to_string())?,
        };
        self.notes.parsed.insert((id, parsed)).1.clone()
    }

    async fn archive(&mut self, revision: &Revision) -> Result<(), String> {
        if !self.notes.archived.contains(&revision.id) {
            let stored = archive::store(&self.controller.shared.hub, &self.set, revision).await;
            self.must_retry |= stored.is_err();
            stored.map_err(|error| {
                format!(
                    "Revision {} cannot be stored in a Secret: {error}",
                    revision.id
                )
            })?;
            self.notes.archived.insert(revision.id.clone());
        }
        Ok(())
    }

    /// Reads every revision that a cluster has or may be offered, and stores again any whose Secrets have gone.
    async fn load_revisions(&mut self, order: &mut SetPlan) {
        let held = |row: &mut Row| {
            let ids: BTreeSet<_> = row
                .members
                .values()
                .filter_map(|member| member.revision())
                .collect();
            ids.into_iter().map(str::to_owned).collect::<Vec<_>>()
        };
        let held = self
            .controller
            .board
            .with(self.key, held)
            .unwrap_or_default();
        for id in held
            .into_iter()
            .chain(order.ledger.current.clone())
            .chain(order.ledger.completed.clone())
        {
            let known = order
                .revisions
                .get(&id)
                .or_else(|| self.last.as_ref()?.revisions.get(&id));
            let loaded = match known
                .filter(|known| known.is_ok() || !self.is_disturbed)
                .cloned()
            {
                Some(known) => known,
                None => match archive::load(&self.controller.shared.hub, self.key, &id).await {
                    Ok(loaded) => loaded.map(Arc::new),
                    Err(error) => {
                        tracing::warn!(%error, revision = id, "cannot read a revision");
                        self.must_retry = true;
                        continue;
                    }
                },
            };
            if let Ok(revision) = &loaded
                && order.role == SetMode::Active
                && order.ledger.record(&id).is_some()
            {
                drop(self.archive(revision).await);
            }
            order.revisions.insert(id, loaded);
        }
    }

    /// Moves the order's ledger on, and asks for a pass when time alone will move it further.
    fn decide(
        &mut self,
        order: &mut SetPlan,
        members: &Members,
    ) -> (RolloutWait, Option<Approval>) {
        let (now, mut hold) = (Timestamp::now(), RolloutWait::Working);
        let until = |at: Timestamp| {
            Duration::try_from(at.duration_since(now))
                .unwrap_or_default()
                .min(Duration::from_hours(1))
        };
        let wake_within = |delay| {
            self.controller
                .set_queue
                .wake_within(self.key.clone(), delay)
        };
        if order.role == SetMode::Active {
            let selector = Some(digest::of::<8>([
                json!(order.policy.spec.cluster_selector).to_string()
            ]));
            if members.values().any(|member| member.selected) {
                order.ledger.selector = selector;
            } else {
                order.selector_matches_nothing =
                    order.ledger.selector.is_some() && order.ledger.selector != selector;
            }
            hold = rollout::advance(&mut order.ledger, order.policy.rules.as_ref(), members, now);
            rollout::trim(&mut order.ledger, members);
            if let RolloutWait::Soaking(end) = hold {
                wake_within(until(end));
            }
        } else if order.role != SetMode::Deleting {
            return (hold, None);
        }

        let wanted = withdrawal::wanted(order, members);
        let is_new = |(last, _): &(withdrawal::Wanted, _)| {
            wanted.keys().any(|permit| !last.contains_key(permit))
        };
        let since = self
            .notes
            .wanted
            .take()
            .filter(|last| !is_new(last))
            .map_or_else(Instant::now, |(_, since)| since);
        let unsettled_for = timings()
            .withdrawal_quiet
            .checked_sub(since.elapsed())
            .filter(|_| !wanted.is_empty());
        let limit = if order.selector_matches_nothing {
            0
        } else {
            order.policy.spec.max_removals as usize
        };
        let (limit, approved) = (
            unsettled_for.is_none().then_some(limit),
            self.set.annotation(APPROVE_ANNOTATION),
        );
        let approval = withdrawal::settle(&mut order.ledger, &wanted, limit, approved, now);
        let relief = withdrawal::next_relief(&order.ledger)
            .filter(|_| approval.is_some())
            .map(until);
        unsettled_for
            .into_iter()
            .chain(relief)
            .for_each(wake_within);
        self.notes.wanted = Some((wanted, since));
        (hold, approval)
    }

    /// A paused cluster keeps a deletion waiting only if objects have to go from it.
    fn is_cleared(&self) -> bool {
        let is_cleared = |row: &mut Row| {
            let is_done = |order: &SetPlan, member| match order.duty(member) {
                Duty::Forget => member.paused,
                duty => duty == Duty::Nothing,
            };
            row.busy.is_empty()
                && row
                    .order()
                    .is_some_and(|order| row.members.values().all(|it| is_done(&order, it)))
        };
        self.controller
            .board
            .with(self.key, is_cleared)
            .unwrap_or(true)
    }

    async fn label_sources(&self) -> Result<(), RequestError> {
        let hub = &self.controller.shared.hub;
        for RevisionPart { resource, source } in
            self.notes.parts.iter().filter(|part| !part.source.movable)
        {
            let (kind, patch) = (
                resource.source.kind,
                json!({"metadata": {"uid": source.uid, "labels": {MOVE_LABEL: ""}}}),
            );
            let request = Request::merge(
                kind.served(),
                &self.key.sibling(&resource.source.name),
                &patch,
            );
            hub.versions(kind)
                .write(hub.client(Priority::Normal), request)
                .await?;
        }
        Ok(())
    }

    async fn set_finalizer(&mut self, wanted: bool) -> Result<(), RequestError> {
        match (if wanted {
            finalizer::add
        } else {
            finalizer::remove
        })(&self.set.metadata, FINALIZER)
        {
            Some(patch) => self.patch(&patch).await,
            None => Ok(()),
        }
    }

    async fn patch(&mut self, patch: &serde_json::Value) -> Result<(), RequestError> {
        let AddonSets { sets, shared, .. } = self.controller;
        self.set = sets
            .write(
                shared.hub.client(Priority::Urgent),
                Request::merge(&sets.kind, self.key, patch),
            )
            .await?
            .object;
        Ok(())
    }

    async fn recover(&self, error: &RequestError) -> Next {
        let AddonSets { sets, shared, .. } = self.controller;
        if !error.is_stale() {
            tracing::warn!(%error, "cannot update the set, its sources or its revisions");
            let subject = EventSubject {
                kind: &sets.kind,
                key: self.key,
                uid: self.set.uid(),
            };
            let message =
                format!("Cannot update the set, label a source or delete an old revision: {error}");
            shared
                .hub
                .emit(subject, EventType::Warning, "UpdateFailed", &message)
                .await;
        } else if let Ok(Some(live)) = sets
            .read_live(shared.hub.client(Priority::Urgent), self.key)
            .await
            && live.object != self.set
        {
            // Often it is our own status that came between, and a rollout should not wait a second for that.
            return Next::After(Duration::ZERO);
        }
        Next::Retry(Backoff::Unreachable)
    }
}
