//! Which change on the hub wakes which pass.

use std::time::Duration;

use futures::future::{BoxFuture, JoinAll, join_all};
use kube::core::ObjectMeta;

use super::Controller;
use super::collection::Collection;
use super::config::Config;
use super::object::{Object, is_edited};
use crate::api::provider_kubernetes::collection::MEMBER_LABEL;
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, TargetId};
use crate::runtime::{MirrorChange, Priority};

/// Lets a burst of new Objects go into one write of their config's `status.users`.
const COUNT_DELAY: Duration = Duration::from_millis(500);

/// Routes what the mirrors hold now, so the indexes are whole before any pass. The future routes what follows.
pub fn start(controller: &Controller) -> JoinAll<BoxFuture<'_, ()>> {
    let mut routes = Vec::new();
    for mirror in controller.objects.both() {
        routes.push(mirror.route(move |change| object_changed(controller, &mirror.kind, change)));
    }
    for mirror in controller.collections.both() {
        routes.push(mirror.route(|change| collection_changed(controller, change)));
    }
    for mirror in controller.provider_configs.both() {
        routes.push(
            mirror.route(|change| config_changed(controller, TargetId::ProviderConfig, change)),
        );
    }
    routes.push(controller.cluster_configs.route(|change| {
        config_changed(controller, TargetId::ClusterProviderConfig, change);
    }));
    for kind in SourceKind::ALL {
        routes.push(controller.shared.hub.versions(kind).route(move |change| {
            source_changed(controller, kind, &change.key);
        }));
    }
    join_all(routes)
}

/// Whether someone else has created, deleted or edited the object, its status aside.
fn asks_for_a_pass<T>(change: &MirrorChange<T>, metadata: impl Fn(&T) -> &ObjectMeta) -> bool {
    let both = change.old.as_deref().zip(change.new.as_deref());
    both.is_none_or(|(old, new)| is_edited(metadata(old), metadata(new)))
}

fn object_changed(controller: &Controller, kind: &Kind, change: MirrorChange<Object>) {
    let config = change
        .new
        .as_ref()
        .and_then(|object| object.spec.provider_config_ref.target(&change.key).ok());
    for config in controller.users.objects.put(&change.key, config) {
        controller.config_queue.wake_within(config, COUNT_DELAY);
    }
    controller.watches.notify(kind, &change.key);
    let generation = |object: &Object| object.metadata.generation;
    match change.new.as_deref() {
        Some(new)
            if change
                .old
                .as_deref()
                .map_or(new.conditions.is_empty(), |old| {
                    generation(old) != generation(new)
                }) =>
        {
            controller
                .edits
                .insert(change.key.clone(), std::time::Instant::now());
        }
        Some(_) => {}
        None => drop(controller.edits.remove(&change.key)),
    }
    let labels = change
        .old
        .as_ref()
        .filter(|_| change.new.is_none())
        .and_then(|gone| gone.metadata.labels.as_ref());
    if let Some(collection) = labels.and_then(|labels| labels.get(MEMBER_LABEL)) {
        controller
            .collection_queue
            .wake_within(change.key.sibling(collection), COUNT_DELAY);
    }
    if asks_for_a_pass(&change, |object| &object.metadata) {
        let is_first = change
            .new
            .is_some_and(|object| object.conditions.is_empty());
        controller.object_queue.wake(
            change.key,
            if is_first {
                Priority::Urgent
            } else {
                Priority::Normal
            },
        );
    }
}

fn collection_changed(controller: &Controller, change: MirrorChange<Collection>) {
    let config = change
        .new
        .as_ref()
        .and_then(|it| it.spec.provider_config_ref.target(&change.key).ok());
    controller.users.collections.put(&change.key, config);
    if asks_for_a_pass(&change, |collection| &collection.metadata) {
        controller
            .collection_queue
            .wake(change.key, Priority::Normal);
    }
}

fn config_changed(
    controller: &Controller,
    target: fn(Key) -> TargetId,
    change: MirrorChange<Config>,
) {
    let MirrorChange {
        key,
        old,
        new,
        ours,
        ..
    } = change;
    let target = target(key);
    controller
        .users
        .configs
        .put(&target, new.as_ref().and_then(|config| config.secret()));
    let identity = |config: &Config| {
        (
            config.metadata.uid.clone(),
            config.metadata.generation,
            controller.serves(target.key(), &config.metadata),
        )
    };
    if old.as_deref().map(identity) != new.as_deref().map(identity) {
        controller
            .probe_queue
            .wake(target.clone(), Priority::Urgent);
    }
    if !ours {
        controller.config_queue.wake(target, Priority::Normal);
    }
}

fn source_changed(controller: &Controller, kind: SourceKind, key: &Key) {
    controller.watches.notify(kind.served(), key);
    for config in controller
        .users
        .configs
        .of(key)
        .into_iter()
        .filter(|_| kind == SourceKind::Secret)
    {
        controller.probe_queue.wake(config, Priority::Urgent);
    }
}
