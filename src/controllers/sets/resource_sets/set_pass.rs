//! The pass for one set: its finalizer, its plan, and the ownership of its sources.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::binding::is_set;
use super::set::ResourceSetMode;
use super::set_plan::ResourceSetPlan;
use super::{ResourceSets, StoredResourceSet, standings};
use crate::api::Key;
use crate::api::cluster_api::resource_set::FINALIZER;
use crate::api::source::SourceKind;
use crate::client::{Request, RequestError};
use crate::runtime::{Backoff, EventSubject, EventType, Hub, Next, ObjectVersion, Priority};
use crate::sources::SourcesPending;

pub async fn run(controller: &ResourceSets, key: &Key) -> Result<Next, SourcesPending> {
    let shell = &controller.shell;
    let set = shell.sets.get(key);
    if !is_predecessor_cleared(controller, key, set.as_deref()) {
        return Ok(Next::Done);
    }
    let served = set.filter(|set| shell.serves(set));
    let mode = served
        .as_ref()
        .and_then(|set| set.mode(controller.kinds.coexistence));
    let Some((set, mode)) = served.zip(mode) else {
        shell.board.remove(key);
        shell.sources.release(key);
        return Ok(Next::Done);
    };

    let listed = if mode == ResourceSetMode::Active {
        set.spec.resources.as_slice()
    } else {
        &[]
    };
    let contents = shell.sources.read(key, listed);
    // No binding may name the set before its deletion is sure to wait for us.
    let hub = shell.hub().client(Priority::Urgent);
    let mut result = shell
        .sets
        .add_finalizer(hub, &set.metadata, FINALIZER)
        .await
        .map(drop);
    if result.is_ok() {
        let contents = listed.iter().cloned().zip(contents?).collect();
        standings::publish(
            controller,
            key,
            ResourceSetPlan::new(&shell.sets.kind, &set, mode, contents),
        );
        result = update_owners(controller, &set, mode).await;
    }

    let Err(error) = result else {
        return Ok(Next::Done);
    };
    // After a conflict, the watch is about to bring the change that we missed.
    if !error.is_stale() {
        tracing::warn!(%error, "cannot update the set or its sources");
        let subject = EventSubject {
            kind: &shell.sets.kind,
            key,
            uid: set.uid(),
        };
        let message =
            format!("Cannot write the set's finalizer or a source's owner reference: {error}");
        shell
            .hub()
            .emit(subject, EventType::Warning, "UpdateFailed", &message)
            .await;
    }
    Ok(Next::Retry(Backoff::Refused))
}

/// A set whose finalizer was stripped leaves entries in bindings, which a new set of its name must
/// not inherit. This has them removed, and returns whether they are all gone.
fn is_predecessor_cleared(
    controller: &ResourceSets,
    key: &Key,
    set: Option<&StoredResourceSet>,
) -> bool {
    let published = controller
        .shell
        .board
        .with(key, |row| Arc::clone(&row.standings.plan));
    let Some(plan) = published else { return true };
    let is_same_set = set.is_some_and(|set| set.uid() == plan.owner.uid);
    if is_same_set || matches!(plan.mode, ResourceSetMode::Paused(_)) {
        return true;
    }
    standings::publish(controller, key, plan.retired());
    standings::is_off_every_binding(controller, key)
}

/// Updates the sources' owner references, and removes the finalizer of a set that is done.
async fn update_owners(
    controller: &ResourceSets,
    set: &StoredResourceSet,
    mode: ResourceSetMode,
) -> Result<(), RequestError> {
    if let ResourceSetMode::Paused(_) = mode {
        return Ok(());
    }
    let shell = &controller.shell;
    let hub = shell.hub();
    let key = set.key();
    let mut patches = sources_to_release(hub, set);
    // As in Cluster API, a set owns its sources only once it selects a cluster.
    let published = shell.board.with(&key, |row| {
        (Arc::clone(&row.standings.plan), row.standings.tally.total())
    });
    if let Some((plan, 1..)) = published {
        patches.extend(sources_to_own(hub, &key, &plan));
    }
    for result in join_all(patches.iter().map(|patch| patch.send(hub))).await {
        result?;
    }

    if mode == ResourceSetMode::Retired && standings::is_off_every_binding(controller, &key) {
        shell
            .sets
            .remove_finalizer(hub.client(Priority::Urgent), &set.metadata, FINALIZER)
            .await?;
    }
    Ok(())
}

/// A change to one source's owner references.
struct OwnerPatch {
    kind: SourceKind,
    key: Key,
    uid: String,
    owners: Vec<Value>,
}

impl OwnerPatch {
    /// A merge by key lets sets that share a source write at the same time. The UID keeps the patch
    /// off a source that has been replaced.
    async fn send(&self, hub: &Hub) -> Result<(), RequestError> {
        let patch = json!({"metadata": {"uid": self.uid, "ownerReferences": self.owners}});
        let request = Request::strategic_merge(self.kind.served(), &self.key, &patch);
        hub.versions(self.kind)
            .write(hub.client(Priority::Urgent), request)
            .await
            .map(drop)
    }
}

fn remove_owner(uid: &str) -> Value {
    json!({"$patch": "delete", "uid": uid})
}

fn sources_to_own(hub: &Hub, set: &Key, plan: &ResourceSetPlan) -> Vec<OwnerPatch> {
    let mut patches = Vec::new();
    for source in &plan.sources {
        let kind = source.reference.kind;
        let key = set.sibling(&source.reference.name);
        let Some(live) = hub.versions(kind).get(&key) else {
            continue;
        };
        let was_read = source
            .content
            .as_ref()
            .is_ok_and(|content| content.uid == live.uid);
        if !was_read || live.owners.contains(&plan.owner) {
            continue;
        }
        let is_earlier_set = |owner: &&_| is_set(owner, &set.name) && owner.uid != plan.owner.uid;
        let earlier = live.owners.iter().filter(is_earlier_set);
        let mut owners: Vec<_> = earlier.map(|owner| remove_owner(&owner.uid)).collect();
        let mut owner = json!(plan.owner);
        owner["controller"] = Value::Null;
        owner["blockOwnerDeletion"] = Value::Null;
        owners.push(owner);
        patches.push(OwnerPatch {
            kind,
            key,
            uid: live.uid.clone(),
            owners,
        });
    }
    patches
}

/// Unlike in Cluster API, a set lets go of the sources that it no longer lists.
fn sources_to_release(hub: &Hub, set: &StoredResourceSet) -> Vec<OwnerPatch> {
    let is_owned =
        |source: &ObjectVersion| source.owners.iter().any(|owner| owner.uid == set.uid());
    let mut patches = Vec::new();
    for kind in SourceKind::ALL {
        for (key, live) in hub.versions(kind).select(&set.key().namespace, is_owned) {
            let mut listed = set.spec.resources.iter();
            if !listed.any(|source| source.kind == kind && source.name == key.name) {
                let owners = vec![remove_owner(set.uid())];
                patches.push(OwnerPatch {
                    kind,
                    key,
                    uid: live.uid.clone(),
                    owners,
                });
            }
        }
    }
    patches
}
