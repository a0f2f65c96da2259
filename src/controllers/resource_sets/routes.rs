//! Which change on the hub wakes which pass.

use tokio::sync::mpsc::UnboundedReceiver;

use super::Controller;
use super::binding::Binding;
use super::set::Set;

use crate::api::resource_set::SourceKind;
use crate::controllers::targets::Cluster;
use crate::hub::{Change, Priority, Stamp};

pub struct Changes {
    sets: UnboundedReceiver<Change<Set>>,
    clusters: UnboundedReceiver<Change<Cluster>>,
    bindings: UnboundedReceiver<Change<Binding>>,
    secrets: UnboundedReceiver<Change<Stamp>>,
    config_maps: UnboundedReceiver<Change<Stamp>>,
}

impl Changes {
    pub fn subscribe(controller: &Controller) -> Self {
        Self {
            sets: controller.sets.subscribe(),
            clusters: controller.targets.clusters.subscribe(),
            bindings: controller.bindings.subscribe(),
            secrets: controller.shared.hub.stamps(SourceKind::Secret).subscribe(),
            config_maps: controller
                .shared
                .hub
                .stamps(SourceKind::ConfigMap)
                .subscribe(),
        }
    }
}

pub async fn follow(controller: &Controller, mut changes: Changes) {
    loop {
        tokio::select! {
            Some(change) = changes.sets.recv() => set_changed(controller, change),
            Some(change) = changes.clusters.recv() => cluster_changed(controller, change),
            Some(change) = changes.bindings.recv() => binding_changed(controller, change),
            Some(change) = changes.secrets.recv() => source_changed(controller, SourceKind::Secret, change),
            Some(change) = changes.config_maps.recv() => source_changed(controller, SourceKind::ConfigMap, change),
            else => return,
        }
    }
}

fn set_changed(
    controller: &Controller,
    Change {
        key,
        old,
        new,
        ours,
        ..
    }: Change<Set>,
) {
    if old
        .zip(new)
        .is_none_or(|(old, new)| new.asks_other_than(&old))
    {
        controller.set_queue.wake(key, Priority::Normal);
    } else if !ours {
        controller.status_queue.wake(key, Priority::Normal);
    }
}

fn cluster_changed(controller: &Controller, change: Change<Cluster>) {
    if !change.is_material() {
        return;
    }
    let Change { key, new, .. } = change;
    if new.is_none() {
        controller.departed.insert(key.clone());
    }
    controller.recount(&key);
    controller.wake_cluster(key, Priority::Urgent);
}

fn binding_changed(controller: &Controller, Change { key, new, ours, .. }: Change<Binding>) {
    if !ours {
        if new.is_none() {
            controller.unbound.insert(key.clone());
        }
        controller.recount(&key);
        controller.wake_cluster(
            key,
            if new.is_none() {
                Priority::Urgent
            } else {
                Priority::Normal
            },
        );
    }
}

fn source_changed(
    controller: &Controller,
    kind: SourceKind,
    Change { key, new, .. }: Change<Stamp>,
) {
    let lists = |set: &Set| {
        set.spec
            .resources
            .iter()
            .any(|source| source.kind == kind && source.name == key.name)
    };
    let owns = |set: &Set| {
        new.iter()
            .flat_map(|stamp| &stamp.owners)
            .any(|owner| owner.uid == set.uid())
    };
    for (set, _) in controller
        .sets
        .select(&key.namespace, |set| lists(set) || owns(set))
    {
        controller.set_queue.wake(set, Priority::Normal);
    }
    if new.is_none() {
        controller.sources.forget(kind, key);
    }
}
