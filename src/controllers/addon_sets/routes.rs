//! Which change on the hub wakes which pass.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedReceiver;

use super::order::Order;
use super::stored::{Binding, Set};
use super::{Controller, archive};
use crate::api::Target;
use crate::api::resource_set::SourceKind;
use crate::controllers::targets::Cluster;
use crate::hub::{Change, Priority, Stamp};

pub struct Changes {
    sets: UnboundedReceiver<Change<Set>>,
    clusters: UnboundedReceiver<Change<Cluster>>,
    configs: UnboundedReceiver<Change<Cluster>>,
    bindings: UnboundedReceiver<Change<Binding>>,
    secrets: UnboundedReceiver<Change<Stamp>>,
    config_maps: UnboundedReceiver<Change<Stamp>>,
}

impl Changes {
    pub fn subscribe(controller: &Controller) -> Self {
        let [secrets, config_maps] =
            SourceKind::ALL.map(|kind| controller.shared.hub.stamps(kind).subscribe());
        let (clusters, configs) = (
            controller.targets.clusters.subscribe(),
            controller.targets.configs.subscribe(),
        );
        let (sets, bindings) = (controller.sets.subscribe(), controller.bindings.subscribe());
        Self {
            sets,
            clusters,
            configs,
            bindings,
            secrets,
            config_maps,
        }
    }
}

pub async fn follow(controller: &Controller, mut changes: Changes) {
    loop {
        tokio::select! {
            Some(change) = changes.sets.recv() => set_changed(controller, change),
            Some(it) = changes.clusters.recv() => target_changed(controller, Target::Cluster(it.key.clone()), &it),
            Some(it) = changes.configs.recv() => target_changed(controller, Target::ProviderConfig(it.key.clone()), &it),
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
    let dependencies = |set: &Option<Arc<Set>>| set.as_ref().map(|set| set.spec.depends_on.clone());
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

fn target_changed(controller: &Controller, target: Target, change: &Change<Cluster>) {
    if change.is_material() {
        if controller.recount(&target)
            || controller.memories.contains_key(&target)
            || change.old.is_some()
        {
            controller.targets.queue.wake(target, Priority::Urgent);
        }
    } else if let Some(cluster) = &change.new {
        let renders = |order: &Arc<Order>| {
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
    controller: &Controller,
    Change {
        key,
        old,
        new,
        ours,
        ..
    }: Change<Binding>,
) {
    let Some(target) = new.or(old).map(|binding| binding.spec.target.beside(&key)) else {
        return;
    };
    controller.recount(&target);
    if !ours {
        controller.targets.queue.wake(target, Priority::Normal);
    }
}

fn source_changed(
    controller: &Controller,
    kind: SourceKind,
    Change {
        key,
        old,
        new,
        ours,
        ..
    }: Change<Stamp>,
) {
    let lists = |set: &Set| {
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
