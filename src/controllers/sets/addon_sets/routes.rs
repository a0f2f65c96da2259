//! Which change on the hub wakes which pass.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::order::SetPlan;
use super::stored::{AddonBinding, StoredAddonSet};
use super::{AddonSets, archive};
use crate::api::TargetId;
use crate::api::source::SourceKind;
use crate::runtime::{MirrorChange, ObjectVersion, Priority};
use crate::targets::{TargetChange, TargetChanges};

pub struct Changes {
    sets: UnboundedReceiver<MirrorChange<StoredAddonSet>>,
    targets: TargetChanges,
    bindings: UnboundedReceiver<MirrorChange<AddonBinding>>,
    secrets: UnboundedReceiver<MirrorChange<ObjectVersion>>,
    config_maps: UnboundedReceiver<MirrorChange<ObjectVersion>>,
}

impl Changes {
    pub fn subscribe(controller: &AddonSets) -> Self {
        let [secrets, config_maps] =
            SourceKind::ALL.map(|kind| controller.shared.hub.versions(kind).subscribe());
        let (sets, bindings) = (controller.sets.subscribe(), controller.bindings.subscribe());
        Self {
            sets,
            targets: controller.targets.inventory.subscribe(),
            bindings,
            secrets,
            config_maps,
        }
    }
}

pub async fn follow(controller: &AddonSets, mut changes: Changes) {
    loop {
        tokio::select! {
            Some(change) = changes.sets.recv() => set_changed(controller, change),
            Some(change) = changes.targets.recv() => target_changed(controller, change.id.clone(), &change),
            Some(change) = changes.bindings.recv() => binding_changed(controller, change),
            Some(change) = changes.secrets.recv() => source_changed(controller, SourceKind::Secret, change),
            Some(change) = changes.config_maps.recv() => source_changed(controller, SourceKind::ConfigMap, change),
            else => return,
        }
    }
}

fn set_changed(
    controller: &AddonSets,
    MirrorChange {
        key,
        old,
        new,
        ours,
        ..
    }: MirrorChange<StoredAddonSet>,
) {
    let dependencies =
        |set: &Option<Arc<StoredAddonSet>>| set.as_ref().map(|set| set.spec.depends_on.clone());
    if dependencies(&old) != dependencies(&new) {
        for (other, _) in controller
            .sets
            .select(&key.namespace, |set| !set.spec.depends_on.is_empty())
        {
            controller.set_queue.wake(other, Priority::Normal);
        }
    }
    if old
        .zip(new)
        .is_none_or(|(old, new)| new.asks_other_than(&old))
    {
        controller.set_queue.wake(key, Priority::Normal);
    } else if !ours {
        controller.status_queue.wake(key, Priority::Normal);
    }
}

fn target_changed(controller: &AddonSets, target: TargetId, change: &TargetChange) {
    if change.is_material() {
        if controller.recount(&target)
            || controller.memories.contains_key(&target)
            || change.old.is_some()
        {
            controller.targets.queue.wake(target, Priority::Urgent);
        }
    } else if let Some(cluster) = &change.new {
        let renders = |order: &Arc<SetPlan>| {
            order.policy.selects(&cluster.labels)
                && order
                    .revisions
                    .values()
                    .flatten()
                    .any(|it| it.is_templated())
        };
        if controller.board.orders(&target).iter().any(renders) {
            controller.targets.queue.wake(target, Priority::Normal);
        }
    }
}

fn binding_changed(
    controller: &AddonSets,
    MirrorChange {
        key,
        old,
        new,
        ours,
        ..
    }: MirrorChange<AddonBinding>,
) {
    let Some(target) = new
        .or(old)
        .map(|binding| binding.spec.target.id_in_namespace_of(&key))
    else {
        return;
    };
    controller.recount(&target);
    if !ours {
        controller.targets.queue.wake(target, Priority::Normal);
    }
}

fn source_changed(
    controller: &AddonSets,
    kind: SourceKind,
    MirrorChange {
        key,
        old,
        new,
        ours,
        ..
    }: MirrorChange<ObjectVersion>,
) {
    let lists = |set: &StoredAddonSet| {
        set.spec
            .resources
            .iter()
            .any(|it| it.source.kind == kind && it.source.name == key.name)
    };
    for (set, _) in controller.sets.select(&key.namespace, lists) {
        controller.set_queue.wake(set, Priority::Normal);
    }
    for set in old
        .iter()
        .chain(&new)
        .flat_map(|stamp| archive::owners(stamp))
        .filter(|_| !ours)
    {
        controller.disturbed_archives.insert(key.sibling(set));
        controller
            .set_queue
            .wake(key.sibling(set), Priority::Normal);
    }
    if new.is_none() {
        controller.sources.forget(kind, key);
    }
}
