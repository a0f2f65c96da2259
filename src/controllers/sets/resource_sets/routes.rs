//! Which change on the hub wakes which pass.

use tokio::sync::mpsc::UnboundedReceiver;

use super::ResourceSets;
use super::binding::ResourceBinding;
use super::set::StoredResourceSet;
use crate::api::TargetId;
use crate::api::source::SourceKind;
use crate::runtime::{MirrorChange, ObjectVersion, Priority};
use crate::targets::{TargetChange, TargetChanges};

pub struct Changes {
    sets: UnboundedReceiver<MirrorChange<StoredResourceSet>>,
    clusters: TargetChanges,
    bindings: UnboundedReceiver<MirrorChange<ResourceBinding>>,
    secrets: UnboundedReceiver<MirrorChange<ObjectVersion>>,
    config_maps: UnboundedReceiver<MirrorChange<ObjectVersion>>,
}

impl Changes {
    pub fn subscribe(controller: &ResourceSets) -> Self {
        Self {
            sets: controller.sets.subscribe(),
            clusters: controller.targets.inventory.subscribe(),
            bindings: controller.bindings.subscribe(),
            secrets: controller
                .shared
                .hub
                .versions(SourceKind::Secret)
                .subscribe(),
            config_maps: controller
                .shared
                .hub
                .versions(SourceKind::ConfigMap)
                .subscribe(),
        }
    }
}

pub async fn follow(controller: &ResourceSets, mut changes: Changes) {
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
    controller: &ResourceSets,
    MirrorChange {
        key,
        old,
        new,
        ours,
        ..
    }: MirrorChange<StoredResourceSet>,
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

fn cluster_changed(controller: &ResourceSets, change: TargetChange) {
    if !change.is_material() {
        return;
    }
    let TargetChange {
        id: TargetId::Cluster(key),
        new,
        ..
    } = change
    else {
        return;
    };
    if new.is_none() {
        controller.departed.insert(key.clone());
    }
    controller.recount(&key);
    controller.wake_cluster(key, Priority::Urgent);
}

fn binding_changed(
    controller: &ResourceSets,
    MirrorChange { key, new, ours, .. }: MirrorChange<ResourceBinding>,
) {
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
    controller: &ResourceSets,
    kind: SourceKind,
    MirrorChange { key, new, .. }: MirrorChange<ObjectVersion>,
) {
    let lists = |set: &StoredResourceSet| {
        set.spec
            .resources
            .iter()
            .any(|source| source.kind == kind && source.name == key.name)
    };
    let owns = |set: &StoredResourceSet| {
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
