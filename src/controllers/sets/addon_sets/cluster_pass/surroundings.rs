//! What the daemon knows of a cluster's surroundings, from its watches and the hub's mirrors.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::{ClusterConnection, confirmation};
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::{Key, TargetId};
use crate::apply::Change;
use crate::client::Unreachable;
use crate::controllers::sets::addon_sets::plan::{
    self, ClusterContext, Holder, Neighbourhood, Notice, Protection, SetWork, Twin, Unconfirmed,
    Watched,
};
use crate::controllers::sets::addon_sets::{
    AddonBinding, AddonSets, ClusterRenderer, Member, SetPlan, SetProblem, StoredAddonSet,
    Surroundings, binding_key, dependencies,
};
use crate::controllers::sets::resource_sets::{ResourceSets, UnreadableSet};
use crate::controllers::sets::shell::Visit;
use crate::payload::{Identity, Listing, Scoping};
use crate::runtime::{Confirmed, EventSubject, EventType};
use crate::sources::Desired;
use crate::targets::{Candidate, SetKind};
use crate::telemetry::metrics;

pub struct LiveSurroundings<'a> {
    controller: &'a AddonSets,
    visit: &'a Visit<'a>,
    candidate: &'a Candidate,
    connection: &'a ClusterConnection,
    renderer: &'a ClusterRenderer<'a>,
    recorded_by_resource_sets: OnceCell<Listing>,
}

impl<'a> LiveSurroundings<'a> {
    pub fn new(
        controller: &'a AddonSets,
        visit: &'a Visit<'a>,
        candidate: &'a Candidate,
        connection: &'a ClusterConnection,
        renderer: &'a ClusterRenderer<'a>,
    ) -> Self {
        Self {
            controller,
            visit,
            candidate,
            connection,
            renderer,
            recorded_by_resource_sets: OnceCell::new(),
        }
    }

    /// `None` if no ClusterResourceSet can select the target.
    fn resource_sets(&self) -> Option<&ResourceSets> {
        let sets = self.controller.resource_sets.as_deref();
        sets.filter(|_| SetKind::ResourceSet.can_select(self.visit.target))
    }

    /// Against a fleet set, a tenant's count as its AddonSets do in `plan/ownership.rs`.
    async fn listed_by_resource_sets(&self, deleting: &Key) -> Result<Listing, UnreadableSet> {
        let Some(sets) = &self.controller.resource_sets else {
            return Ok(Listing::default());
        };
        let cluster_id = self.connection.contact.cluster_id.as_deref();
        let listed = sets.listed_for(self.visit.target, cluster_id).await;
        let namespace = self.candidate.namespace();
        let has_account = self.controller.tenancy().account(namespace, None).is_some();
        let yields = match &listed {
            Ok(_) => has_account,
            Err(error) => *error != UnreadableSet::NotListed,
        };
        if yields && namespace != deleting.namespace {
            return Ok(sets.recorded_on(self.visit.target.key()).await);
        }
        listed
    }

    /// Until its inventory is listed, a missing target may well exist.
    fn is_gone(&self, id: &TargetId) -> bool {
        let inventory = &self.controller.shell.fleet.inventory;
        inventory.first_list(id.kind()).is_complete() && inventory.get(id).is_none()
    }

    /// The bindings of every target that is known to lead to this cluster, its own included.
    fn bindings_of_cluster(&self) -> Vec<(Key, Arc<AddonBinding>)> {
        let Some(cluster_id) = &self.connection.contact.cluster_id else {
            return Vec::new();
        };
        let current = |key: Key| {
            let binding = self.controller.shell.bindings.get(&key)?;
            (binding.spec.kube_system_uid.as_ref() == Some(cluster_id)).then_some((key, binding))
        };
        self.controller
            .shell
            .twins
            .find(cluster_id)
            .into_iter()
            .filter_map(current)
            .collect()
    }

    /// What sets want of this same cluster through other targets, in any namespace that we serve.
    fn twins(&self) -> Vec<Twin> {
        let shell = &self.controller.shell;
        let mut twins = Vec::new();
        for (key, binding) in self.bindings_of_cluster() {
            let id: TargetId = binding.spec.target.id_in_namespace_of(&key);
            if id == *self.visit.target {
                continue;
            }
            let twin = shell.fleet.inventory.candidate(&id);
            if self.is_gone(&id) || twin.as_ref().is_some_and(|it| it.target.deleting) {
                continue;
            }
            let wants = |set: &StoredAddonSet| twin.as_ref().is_none_or(|it| self.wants(set, it));
            for entry in &binding.spec.sets {
                let set = key.resolve(&entry.name);
                if shell.sets.get(&set).is_some_and(|set| wants(&set)) {
                    twins.push(Twin {
                        set,
                        inventory: Arc::clone(&entry.objects),
                    });
                }
            }
        }
        twins
    }

    fn dependents_of(&self, set: &Key) -> Vec<Key> {
        let shell = &self.controller.shell;
        let binding = shell.bindings.get(&binding_key(self.visit.target));
        let depends = |key: &Key| {
            shell.sets.get(key).is_some_and(|other| {
                let mut names = other.spec.depends_on.iter();
                shell.serves(&other)
                    && names.any(|name| key.resolve(name) == *set)
                    && dependencies::holds_up(&self.controller.reach_of(&other), set)
            })
        };
        (binding.iter().flat_map(|binding| &binding.spec.sets))
            .filter(|entry| entry.state != DeliveryState::Left && !entry.objects.is_empty())
            .map(|entry| self.visit.target.key().resolve(&entry.name))
            .filter(depends)
            .collect()
    }

    fn wants(&self, set: &StoredAddonSet, candidate: &Candidate) -> bool {
        let reach = self.controller.reach_of(set);
        !set.is_deleting() && (reach.selects(candidate) || !reach.can_judge(candidate))
    }

    /// The sets that select the cluster, with their generations.
    fn selecting(&self) -> BTreeMap<Key, i64> {
        let shell = &self.controller.shell;
        let selects = |set: &StoredAddonSet| shell.serves(set) && self.wants(set, self.candidate);
        let others = self.controller.tenancy().far_reaching().iter();
        let namespaces = others
            .map(String::as_str)
            .chain([self.candidate.namespace()]);
        let sets = namespaces.flat_map(|namespace| shell.sets.select(namespace, selects));
        sets.map(|(key, set)| (key, set.generation())).collect()
    }

    async fn render_upcoming(&self, holder: &Holder) -> Result<Vec<Arc<Desired>>, SetProblem> {
        let plan = &holder.plan;
        let values = self.connection.values.get(&plan.key);
        let renderer = self
            .renderer
            .with_values(values.and_then(|it| it.latest.clone()));
        let mut renderings = Vec::new();
        for revision in holder.upcoming_revisions()? {
            let rollout = plan.rollout_facts(&revision.id, &Member::default());
            let held = self.connection.renderings.get(&plan.key);
            renderings.push(
                match held.and_then(|held| held.delivered(plan, &revision.id)) {
                    Some(desired) if !desired.releases.is_empty() => desired,
                    _ => renderer.render(plan, &revision, rollout).await?,
                },
            );
        }
        Ok(renderings)
    }
}

/// Gives each reason once, after the names of the objects that it is for.
fn spared_message(objects: &[(Identity, Protection)], cluster: &str) -> String {
    let mut by_reason: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (object, why) in objects {
        by_reason
            .entry(why.to_string())
            .or_default()
            .push(object.to_string());
    }
    let groups: Vec<_> = (by_reason.iter())
        .map(|(why, names)| format!("{} ({why})", names.join(", ")))
        .collect();
    format!("Not deleted on {cluster}: {}", groups.join("; "))
}

impl Surroundings for LiveSurroundings<'_> {
    async fn watch(&self, work: &SetWork) -> Result<Watched, Unreachable> {
        let mut watched = self
            .connection
            .watches
            .observe(&work.plan.policy, &work.draft)
            .await;
        watched.has_other_target = self.twins().iter().any(|twin| twin.set == work.plan.key);
        Ok(watched)
    }

    async fn take_replies(&self, plan: &SetPlan, changes: &[Change]) {
        for (kind, object) in changes.iter().filter_map(|change| change.reply.as_deref()) {
            self.connection
                .watches
                .take_reply(&plan.policy, kind, object)
                .await;
        }
    }

    fn is_held_by(&self, owner: &Key, object: &Identity, scoping: Scoping) -> bool {
        let shell = &self.controller.shell;
        // A set that we cannot see is taken to hold its objects.
        if !shell.hub().watches(&owner.namespace) {
            return true;
        }
        // Among the sets of this target, the planner decides by what each still wants.
        let own = binding_key(self.visit.target);
        let cluster_id = &self.connection.contact.cluster_id;
        let is_unidentified = |binding: &AddonBinding| binding.spec.kube_system_uid.is_none();
        let bindings = match cluster_id {
            Some(_) => self.bindings_of_cluster(),
            None if self.controller.tenancy().reaches_far(&owner.namespace) => {
                shell.bindings.select_all(is_unidentified)
            }
            None => shell.bindings.select(&owner.namespace, is_unidentified),
        };
        let has_it = |(key, binding): &(Key, Arc<AddonBinding>)| {
            let entry = binding.spec.entry_of(owner, &key.namespace);
            *key != own
                && entry.is_some_and(|entry| plan::has_delivered(entry, object, scoping))
                && !self.is_gone(&binding.spec.target.id_in_namespace_of(key))
        };
        shell.sets.get(owner).is_some() && bindings.iter().any(has_it)
    }

    async fn is_recorded_by_resource_set(&self, object: &Identity, scoping: Scoping) -> bool {
        let Some(resource_sets) = self.resource_sets() else {
            return false;
        };
        let read = || resource_sets.recorded_on(self.visit.target.key());
        self.recorded_by_resource_sets
            .get_or_init(read)
            .await
            .has(object, scoping)
    }

    async fn neighbourhood(&self, set: &Key, cluster: &ClusterContext) -> Neighbourhood {
        let resource_sets = self.listed_by_resource_sets(set).await;
        let mut upcoming = BTreeMap::new();
        for holder in &cluster.holders {
            upcoming.insert(holder.plan.key.clone(), self.render_upcoming(holder).await);
        }
        Neighbourhood {
            resource_sets: resource_sets.map_err(Into::into),
            twins: self.twins(),
            addon_sets: self.selecting().into_iter().collect(),
            dependents: self.dependents_of(set),
            upcoming,
        }
    }

    /// Reads the set from the hub, since nothing is deleted on the word of a watch that may lag.
    async fn confirm(&self, plan: &SetPlan) -> Result<Option<Confirmed>, Unconfirmed> {
        match confirmation::confirm(self.controller, plan).await {
            Ok(Some(proof)) => Ok(Some(proof)),
            Ok(None) => Err(Unconfirmed::Changed),
            Err(error) => Err(Unconfirmed::Unreadable(error.into())),
        }
    }

    fn announce(&self, plan: &SetPlan, notice: Notice) {
        let cluster = plan.policy.reach.name_of(self.visit.target);
        let (type_, reason, message) = match notice {
            Notice::Repaired { object, drift } => {
                metrics::DRIFT_REPAIRS.inc();
                metrics::SET_REPAIRS
                    .with_label_values(&[&plan.key.namespace, &plan.key.name])
                    .inc();
                let message = format!("{object} on {cluster} {drift}, and is put back");
                (EventType::Warning, "DriftRepaired", message)
            }
            Notice::Deleted { first, others: 0 } => (
                EventType::Normal,
                "Deleted",
                format!("Deleted {first} on {cluster}"),
            ),
            Notice::Deleted { first, others } => {
                let message = format!("Deleted {first} and {others} more on {cluster}");
                (EventType::Normal, "Deleted", message)
            }
            Notice::Recreated(object) => {
                let message = format!("Deleted {object} on {cluster} to create it anew");
                (EventType::Normal, "Recreated", message)
            }
            Notice::ReplacedPod(pod) => {
                let message =
                    format!("Deleted {pod} on {cluster}, which was stuck on an unwanted template");
                (EventType::Normal, "Recreated", message)
            }
            Notice::Regenerated(release) => {
                let message = format!(
                    "The record of the release {release} on {cluster} was lost, so its passwords \
                     and keys are made anew"
                );
                (EventType::Warning, "Regenerated", message)
            }
            Notice::WouldRun(..) => return,
            Notice::Spared(objects) => (
                EventType::Normal,
                "Spared",
                spared_message(&objects, &cluster),
            ),
        };
        tracing::info!(set = plan.key.name, reason, "{message}");

        // The Event is written in the background, so that a slow hub does not delay the next
        // repair.
        let hub = Arc::clone(&self.controller.shell.fleet.shared.hub);
        let kind = self.controller.shell.sets.kind.clone();
        let key = plan.key.clone();
        let uid = plan.uid.clone();
        tokio::spawn(async move {
            let subject = EventSubject {
                kind: &kind,
                key: &key,
                uid: &uid,
            };
            hub.emit_distinct(subject, type_, reason, &message).await;
        });
    }
}
