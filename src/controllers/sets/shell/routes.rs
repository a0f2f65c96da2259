//! Which change on the hub wakes which pass.

use futures::StreamExt;

use super::{SetController, StoredSet};
use crate::api::source::SourceKind;
use crate::runtime::{MirrorChange, ObjectVersion, Priority};

/// Collects changes from this call on, and returns the future that routes them.
pub fn follow<C: SetController>(controller: &C) -> impl Future<Output = ()> {
    let shell = controller.shell();
    let mut sets = shell.sets.subscribe();
    let mut targets = shell.fleet.inventory.subscribe();
    let mut namespaces = shell.fleet.inventory.namespaces.subscribe();
    let mut bindings = shell.bindings.subscribe();
    let mut secrets = shell.hub().versions(SourceKind::Secret).subscribe();
    let mut config_maps = shell.hub().versions(SourceKind::ConfigMap).subscribe();
    async move {
        loop {
            tokio::select! {
                Some(change) = sets.recv() => set_changed(controller, &change),
                Some(change) = targets.next() => controller.target_changed(change),
                Some(change) = namespaces.recv() => controller.namespace_changed(&change.key.name),
                Some(change) = bindings.recv() => controller.binding_changed(change),
                Some(change) = secrets.recv() => {
                    source_changed(controller, SourceKind::Secret, &change);
                }
                Some(change) = config_maps.recv() => {
                    source_changed(controller, SourceKind::ConfigMap, &change);
                }
                else => return,
            }
        }
    }
}

fn set_changed<C: SetController>(controller: &C, change: &MirrorChange<StoredSet<C>>) {
    let shell = controller.shell();
    let key = change.key.clone();
    match (&change.old, &change.new) {
        (Some(old), Some(new)) if !new.differs_beyond_status(old) => {
            if !change.ours {
                shell.status_queue.wake(key, Priority::Normal);
            }
        }
        // During a withdrawal each pass changes the ledger, and would start the next at once.
        (Some(old), Some(new)) if !new.differs_beyond_records(old) => {
            let delay = shell.board.with(&key, |row| C::pass_delay(&row.standings));
            shell.set_queue.wake_within(key, delay.unwrap_or_default());
        }
        _ => shell.set_queue.wake(key, Priority::Normal),
    }
    controller.set_changed(change);
}

fn source_changed<C: SetController>(
    controller: &C,
    kind: SourceKind,
    change: &MirrorChange<ObjectVersion>,
) {
    let shell = controller.shell();
    let lists_it = |set: &StoredSet<C>| {
        C::sources(&set.spec).any(|source| source.kind == kind && source.name == change.key.name)
    };
    for (set, _) in shell.sets.select(&change.key.namespace, lists_it) {
        shell.set_queue.wake(set, Priority::Normal);
    }
    controller.source_changed(kind, change);
}
