//! A ClusterResourceSet's row on the board: its plan, and where each of its clusters stands.

use std::sync::Arc;
use std::time::Duration;

use super::set::ResourceSetMode;
use super::set_plan::ResourceSetPlan;
use super::status::{ClusterStanding, Tally};
use super::{ResourceBinding, ResourceSets};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::{Key, TargetId};
use crate::controllers::sets::shell::BoardRow;
use crate::runtime::Priority;
use crate::targets::{SetKind, Target};

/// Lets the results of a burst of clusters go into one status write.
const STATUS_DELAY: Duration = Duration::from_millis(150);
/// The same, for a set's pass.
pub const SET_PASS_DELAY: Duration = Duration::from_millis(50);

pub struct SetStandings {
    pub plan: Arc<ResourceSetPlan>,
    pub tally: Tally,
}

/// Makes `plan` the set's, and wakes the clusters that it concerns, unless nothing has changed.
pub fn publish(controller: &ResourceSets, set: &Key, plan: ResourceSetPlan) {
    let shell = &controller.shell;
    if shell.board.with(set, |row| *row.standings.plan == plan) == Some(true) {
        return;
    }
    let plan = Arc::new(plan);
    let uncounted = || SetStandings {
        plan: Arc::clone(&plan),
        tally: Tally::default(),
    };
    shell.board.with_or_add(set, uncounted, |row| {
        row.standings = uncounted();
        row.deliveries.cancel_all();
        let mut clusters = shell.fleet.inventory.in_namespace(&set.namespace);
        clusters.retain(|(id, _)| SetKind::ResourceSet.can_select(id));
        for (id, cluster) in clusters {
            if !controller.serves(&cluster) || !plan.selects(&cluster.labels) {
                continue;
            }
            let binding = shell.bindings.get(id.key());
            count(row, &id, Some(&cluster), binding.as_deref());
            // To a cluster that has other sets, a new one is an update. It must not hold up a
            // cluster that has nothing yet.
            let mut entries = binding.iter().flat_map(|binding| &binding.spec.bindings);
            let has_nothing = entries.all(|entry| entry.resources.is_empty());
            shell.fleet.queue.wake(
                id,
                if has_nothing {
                    Priority::Urgent
                } else {
                    Priority::Normal
                },
            );
        }

        let named = shell
            .bindings
            .select(&set.namespace, |binding| binding.names(&set.name));
        let named = named.into_iter().map(|(key, _)| TargetId::Cluster(key));
        for cluster in named.chain(row.busy.iter().cloned()) {
            shell.fleet.queue.wake(cluster, Priority::Normal);
        }
    });
    shell.status_queue.wake_within(set.clone(), STATUS_DELAY);
}

/// The plans for a cluster's pass. Until [`end_pass`], none of these sets loses its finalizer.
pub fn begin_pass(controller: &ResourceSets, cluster: &TargetId) -> Vec<Arc<ResourceSetPlan>> {
    let mut plans = Vec::new();
    controller.shell.board.for_target(cluster, |_, row| {
        if row.standings.plan.mode == ResourceSetMode::Active {
            row.busy.insert(cluster.clone());
        }
        plans.push(Arc::clone(&row.standings.plan));
    });
    plans
}

/// Counts the cluster again after its pass. `hub_failure` is set if the hub has failed that pass.
pub fn end_pass(controller: &ResourceSets, cluster: &TargetId, hub_failure: Option<&str>) {
    controller.shell.board.for_target(cluster, |_, row| {
        row.busy.remove(cluster);
        row.set_unrecorded(cluster, hub_failure);
    });
    recount(controller, cluster);
}

/// Counts a cluster again for each set that may select it.
pub fn recount(controller: &ResourceSets, id: &TargetId) {
    let shell = &controller.shell;
    shell.board.for_target(id, |set, row| {
        // These are read under the board's lock, so that a later count never has older facts.
        let cluster = controller.served_cluster(id);
        let binding = shell.bindings.get(id.key());
        let selected = cluster.filter(|cluster| row.standings.plan.selects(&cluster.labels));

        // A set becomes the owner of its sources with its first cluster, and loses its finalizer
        // with its last binding.
        let is_first = selected.is_some() && row.standings.tally.total() == 0;
        if is_first || row.standings.plan.mode == ResourceSetMode::Retired {
            shell.set_queue.wake_within(set.clone(), SET_PASS_DELAY);
        }
        if count(row, id, selected.as_deref(), binding.as_deref()) {
            shell.status_queue.wake_within(set.clone(), STATUS_DELAY);
        }
    });
}

/// Whether no binding names a retired set, and no running pass can make one do so.
pub fn is_off_every_binding(controller: &ResourceSets, set: &Key) -> bool {
    let shell = &controller.shell;
    shell
        .board
        .with(set, |row| row.busy.is_empty())
        .unwrap_or(true)
        && shell
            .bindings
            .select(&set.namespace, |binding| binding.names(&set.name))
            .is_empty()
}

/// `selected` is the cluster if the set selects it. Returns whether its standing has changed.
fn count(
    row: &mut BoardRow<SetStandings>,
    id: &TargetId,
    selected: Option<&Target>,
    binding: Option<&ResourceBinding>,
) -> bool {
    let Some(cluster) = selected else {
        row.deliveries.cancel(id);
        return row.standings.tally.put(id, None);
    };
    let mut standing = ClusterStanding::new(&row.standings.plan, cluster, binding);
    match standing.state {
        ApplyState::Applied => row.deliveries.finish(id),
        ApplyState::Paused => row.deliveries.cancel(id),
        ApplyState::Pending | ApplyState::Failed | ApplyState::Unreachable => {
            row.deliveries.start(id);
            if let Some(hub_failure) = row.unrecorded.get(id) {
                standing = ClusterStanding {
                    state: ApplyState::Failed,
                    cause: hub_failure.clone(),
                };
            }
        }
    }
    row.standings.tally.put(id, Some(standing))
}
