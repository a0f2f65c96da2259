//! Which change on the hub wakes which pass.

use std::time::{Duration, Instant};

use futures::future::{BoxFuture, JoinAll, join_all};
use kube::core::ObjectMeta;

use super::ObjectController;
use super::collection::StoredCollection;
use super::config::{self, StoredConfig};
use super::metadata::is_edited;
use super::object::StoredObject;
use crate::api::provider_kubernetes::collection::MEMBER_LABEL;
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, TargetId};
use crate::runtime::{MirrorChange, Priority};

/// Lets a burst of new or deleted Objects cause one write of their config's `status.users`, and
/// one pass of their collection.
const DEBOUNCE: Duration = Duration::from_millis(500);

/// Routes what the mirrors hold now, so that the indexes of users are complete before any pass.
/// The returned future routes the changes that follow.
pub fn start(controller: &ObjectController) -> JoinAll<BoxFuture<'_, ()>> {
    let mut routes = Vec::new();
    for mirror in controller.objects.both() {
        routes.push(mirror.route(move |change| object_changed(controller, &mirror.kind, change)));
    }
    for mirror in controller.collections.both() {
        routes.push(mirror.route(|change| collection_changed(controller, change)));
    }
    for mirror in controller.provider_configs.both() {
        routes.push(mirror.route(|change| {
            let id = TargetId::ProviderConfig(change.key.clone());
            config_changed(controller, id, &change);
        }));
    }
    routes.push(controller.cluster_configs.route(|change| {
        let id = TargetId::ClusterProviderConfig(change.key.clone());
        config_changed(controller, id, &change);
    }));
    for kind in SourceKind::ALL {
        routes.push(controller.shared.hub.versions(kind).route(move |change| {
            source_changed(controller, kind, &change.key);
        }));
    }
    join_all(routes)
}

/// Whether someone else has created, deleted or edited the object, its status aside.
fn needs_pass<T>(change: &MirrorChange<T>, metadata: impl Fn(&T) -> &ObjectMeta) -> bool {
    match (&change.old, &change.new) {
        (Some(old), Some(new)) => is_edited(metadata(old), metadata(new)),
        _ => true,
    }
}

fn object_changed(controller: &ObjectController, kind: &Kind, change: MirrorChange<StoredObject>) {
    let key = &change.key;
    let new = change.new.as_deref();
    let config = new.and_then(|object| object.spec.provider_config_ref.target(key).ok());
    for affected in controller.users.objects.put(key, config) {
        controller
            .config_status_queue
            .wake_within(affected, DEBOUNCE);
    }
    // Other Objects may refer to this one.
    controller.watches.notify(kind, key);
    track_edit(controller, &change);

    // A collection replaces a member that was deleted.
    if new.is_none()
        && let Some(deleted) = &change.old
        && let Some(labels) = &deleted.metadata.labels
        && let Some(collection) = labels.get(MEMBER_LABEL)
    {
        controller
            .collection_queue
            .wake_within(key.sibling(collection), DEBOUNCE);
    }
    if needs_pass(&change, |object| &object.metadata) {
        let priority = if new.is_some_and(StoredObject::is_new) {
            Priority::Urgent
        } else {
            Priority::Normal
        };
        controller.object_queue.wake(change.key, priority);
    }
}

/// Starts the clock of the delivery metric when an Object is created or its spec is edited.
fn track_edit(controller: &ObjectController, change: &MirrorChange<StoredObject>) {
    let Some(new) = &change.new else {
        controller.undelivered_edits.remove(&change.key);
        return;
    };
    let is_edit = match &change.old {
        Some(old) => old.metadata.generation != new.metadata.generation,
        None => new.is_new(),
    };
    if is_edit {
        controller
            .undelivered_edits
            .insert(change.key.clone(), Instant::now());
    }
}

fn collection_changed(controller: &ObjectController, change: MirrorChange<StoredCollection>) {
    let key = &change.key;
    let new = change.new.as_deref();
    let config = new.and_then(|collection| collection.spec.provider_config_ref.target(key).ok());
    controller.users.collections.put(key, config);
    if needs_pass(&change, |collection| &collection.metadata) {
        controller
            .collection_queue
            .wake(change.key, Priority::Normal);
    }
}

fn config_changed(
    controller: &ObjectController,
    id: TargetId,
    change: &MirrorChange<StoredConfig>,
) {
    let new = change.new.as_deref();
    (controller.users.configs).put(&id, new.and_then(config::kubeconfig_secret));
    (controller.users.identities).put(&id, new.and_then(config::identity_secret));

    let is_served = |config: &StoredConfig| controller.serves(id.key(), &config.metadata);
    let needs_probe = match (&change.old, &change.new) {
        (Some(old), Some(new)) => {
            old.metadata.uid != new.metadata.uid
                || old.metadata.generation != new.metadata.generation
                || is_served(old) != is_served(new)
        }
        (None, None) => false,
        (Some(_), None) | (None, Some(_)) => true,
    };
    if needs_probe {
        controller.probe_queue.wake(id.clone(), Priority::Urgent);
    }
    if !change.ours {
        controller.config_status_queue.wake(id, Priority::Normal);
    }
}

fn source_changed(controller: &ObjectController, kind: SourceKind, key: &Key) {
    controller.watches.notify(kind.served(), key);
    if kind == SourceKind::Secret {
        let users = &controller.users;
        for config in [users.configs.of(key), users.identities.of(key)].concat() {
            controller.probe_queue.wake(config, Priority::Urgent);
        }
    }
}
