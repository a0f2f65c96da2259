//! The pass for one set: its finalizer, its intent, and the ownership of its sources.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::ResourceSets;
use super::binding::is_set;
use super::intent::ResourceSetPlan;
use super::set::{ResourceSetMode, StoredResourceSet};
use crate::api::cluster_api::resource_set::FINALIZER;
use crate::api::source::SourceKind;
use crate::api::{Key, finalizer};
use crate::client::{Request, RequestError};
use crate::runtime::{Backoff, EventSubject, EventType, Next, ObjectVersion, Priority};
use crate::sources::Unavailable;

pub async fn run(controller: Arc<ResourceSets>, key: Key) -> Next {
    let set = controller.sets.get(&key);
    if !clear_predecessor(&controller, &key, set.as_deref()) {
        return Next::Done;
    }
    let served = set.filter(|set| {
        controller
            .shared
            .passes_filter(set.metadata.labels.as_ref())
    });
    let Some((role, set)) =
        served.and_then(|set| Some((set.role(controller.serving.beside_cluster_api)?, set)))
    else {
        controller.board.remove(&key);
        return Next::Done;
    };
    match serve(&controller, &key, &set, role).await {
        Ok(next) => next,
        // The watch is about to bring what we missed.
        Err(error) if error.is_stale() => Next::Retry(Backoff::Refused),
        Err(error) => {
            tracing::warn!(%error, "cannot update the set or its sources");
            let subject = EventSubject {
                kind: &controller.sets.kind,
                key: &key,
                uid: set.uid(),
            };
            let message =
                format!("Cannot write the set's finalizer or a source's owner reference: {error}");
            controller
                .shared
                .hub
                .emit(subject, EventType::Warning, "UpdateFailed", &message)
                .await;
            Next::Retry(Backoff::Refused)
        }
    }
}

/// A set whose finalizer was stripped leaves entries behind, which a new set of its name must not inherit.
fn clear_predecessor(
    controller: &ResourceSets,
    key: &Key,
    set: Option<&StoredResourceSet>,
) -> bool {
    let Some(intent) = controller.board.with(key, |row| Arc::clone(&row.intent)) else {
        return true;
    };
    if set.is_some_and(|set| set.uid() == intent.owner.uid)
        || matches!(intent.role, ResourceSetMode::Paused(_))
    {
        return true;
    }
    controller.publish(key, intent.retired());
    controller.is_cleared(key)
}

async fn serve(
    controller: &ResourceSets,
    key: &Key,
    set: &StoredResourceSet,
    role: ResourceSetMode,
) -> Result<Next, RequestError> {
    // No binding may name the set before its deletion is sure to wait for us.
    set_finalizer(controller, key, set, true).await?;
    let shared = &controller.shared;
    let listed = set
        .spec
        .resources
        .iter()
        .filter(|_| role == ResourceSetMode::Active);
    let sources = join_all(listed.map(|source| async move {
        (
            source.clone(),
            controller
                .sources
                .load(&shared.hub, source.kind, key.sibling(&source.name))
                .await,
        )
    }))
    .await;
    let unreadable = sources
        .iter()
        .any(|(_, source)| matches!(source, Err(Unavailable::Unreadable(_))));
    controller.publish(
        key,
        ResourceSetPlan::new(&controller.sets.kind, set, role, sources),
    );

    if !matches!(role, ResourceSetMode::Paused(_)) {
        own_sources(controller, key, set).await?;
    }
    if role == ResourceSetMode::Retired && controller.is_cleared(key) {
        set_finalizer(controller, key, set, false).await?;
    }
    Ok(if unreadable {
        Next::Retry(Backoff::Unreachable)
    } else {
        Next::Done
    })
}

async fn set_finalizer(
    controller: &ResourceSets,
    key: &Key,
    set: &StoredResourceSet,
    wanted: bool,
) -> Result<(), RequestError> {
    let Some(patch) = (if wanted {
        finalizer::add
    } else {
        finalizer::remove
    })(&set.metadata, FINALIZER) else {
        return Ok(());
    };
    let request = Request::merge(&controller.sets.kind, key, &patch);
    controller
        .sets
        .write(controller.shared.hub.client(Priority::Urgent), request)
        .await
        .map(drop)
}

/// As in Cluster API, a set owns its sources once a cluster matches. Unlike there, it lets go of dropped ones.
async fn own_sources(
    controller: &ResourceSets,
    key: &Key,
    set: &StoredResourceSet,
) -> Result<(), RequestError> {
    let Some((intent, matched)) = controller
        .board
        .with(key, |row| (Arc::clone(&row.intent), row.tally.total() > 0))
    else {
        return Ok(());
    };
    let hub = &controller.shared.hub;
    let release = |uid: &str| json!({"$patch": "delete", "uid": uid});
    let mut changes: Vec<(SourceKind, Key, Arc<ObjectVersion>, Vec<Value>)> = Vec::new();
    for part in intent.parts.iter().filter(|_| matched) {
        let (kind, source) = (part.reference.kind, key.sibling(&part.reference.name));
        let was_read = |stamp: &Arc<ObjectVersion>| {
            part.source.as_ref().is_ok_and(|read| read.uid == stamp.uid)
        };
        if let Some(stamp) = hub
            .versions(kind)
            .get(&source)
            .filter(was_read)
            .filter(|it| !it.owners.contains(&intent.owner))
        {
            let mut owner = json!(intent.owner);
            (owner["controller"], owner["blockOwnerDeletion"]) = (Value::Null, Value::Null);
            let earlier = stamp
                .owners
                .iter()
                .filter(|it| is_set(it, &key.name) && it.uid != set.uid());
            let owners = earlier
                .map(|earlier| release(&earlier.uid))
                .chain([owner])
                .collect();
            changes.push((kind, source, stamp, owners));
        }
    }
    for kind in SourceKind::ALL {
        let owned = hub.versions(kind).select(&key.namespace, |stamp| {
            stamp.owners.iter().any(|it| it.uid == set.uid())
        });
        let is_listed = |source: &Key| {
            set.spec
                .resources
                .iter()
                .any(|it| it.kind == kind && it.name == source.name)
        };
        let dropped = owned.into_iter().filter(|(source, _)| !is_listed(source));
        changes
            .extend(dropped.map(|(source, stamp)| (kind, source, stamp, vec![release(set.uid())])));
    }
    // Merging by key lets sets that share a source write at once; the UID keeps us off a replacement.
    let writes = changes.into_iter().map(|(kind, source, stamp, owners)| {
        let patch = json!({"metadata": {"uid": stamp.uid, "ownerReferences": owners}});
        hub.versions(kind).write(
            hub.client(Priority::Urgent),
            Request::strategic_merge(kind.served(), &source, &patch),
        )
    });
    join_all(writes)
        .await
        .into_iter()
        .try_for_each(|result| result.map(drop))
}
