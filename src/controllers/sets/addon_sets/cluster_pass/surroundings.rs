//! What the daemon knows of a cluster's surroundings, from its watches and the hub's mirrors.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::ClusterConnection;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::{Key, TargetId};
use crate::apply::Change;
use crate::client::{RequestError, Unreachable};
use crate::controllers::sets::addon_sets::plan::{
    self, ClusterContext, Holder, Neighbourhood, Notice, Protection, SetWork, Twin, Unconfirmed,
    Watched,
};
use crate::controllers::sets::addon_sets::{
    AddonBinding, AddonSets, ClusterRenderer, Member, SetPlan, SetProblem, StoredAddonSet,
    Surroundings, binding_key, short_name,
};
use crate::controllers::sets::resource_sets::ResourceSets;
use crate::controllers::sets::shell::Visit;
use crate::payload::{Identity, Listing, Scoping};
use crate::runtime::{Confirmed, DeletionIntent, EventSubject, EventType};
use crate::sources::Desired;
use crate::targets::{SetKind, Target, selecting_namespace};
use crate::telemetry::metrics;

pub struct LiveSurroundings<'a> {
    controller: &'a AddonSets,
    visit: &'a Visit<'a>,
    target: &'a Target,
    connection: &'a ClusterConnection,
    renderer: &'a ClusterRenderer<'a>,
    recorded_by_resource_sets: OnceCell<Listing>,
}

impl<'a> LiveSurroundings<'a> {
    pub fn new(
        controller: &'a AddonSets,
        visit: &'a Visit<'a>,
        target: &'a Target,
        connection: &'a ClusterConnection,
        renderer: &'a ClusterRenderer<'a>,
    ) -> Self {
        Self {
            controller,
            visit,
            target,
            connection,
            renderer,
            recorded_by_resource_sets: OnceCell::new(),
        }
    }

    /// `None` if no ClusterResourceSet can select the target.
    fn resource_sets(&self) -> Option<&ResourceSets> {
        selecting_namespace(SetKind::ResourceSet, self.visit.target)?;
        self.controller.resource_sets.as_deref()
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
            .bindings_of(cluster_id)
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
            let Some(twin) = shell.fleet.inventory.get(&id) else {
                continue;
            };
            if id == *self.visit.target || twin.deleting {
                continue;
            }
            for entry in &binding.spec.sets {
                let set = key.sibling(&entry.name);
                if shell.sets.get(&set).is_some_and(|set| wants(&set, &twin)) {
                    twins.push(Twin {
                        set,
                        inventory: Arc::clone(&entry.objects),
                    });
                }
            }
        }
        twins
    }

    fn dependents_of(&self, set: &Key) -> Vec<String> {
        let shell = &self.controller.shell;
        let binding = shell.bindings.get(&binding_key(self.visit.target));
        let depends = |name: &String| {
            let other = shell.sets.get(&set.sibling(name));
            other.is_some_and(|it| shell.serves(&it) && it.spec.depends_on.contains(&set.name))
        };
        (binding.iter().flat_map(|binding| &binding.spec.sets))
            .filter(|entry| entry.state != DeliveryState::Left && !entry.objects.is_empty())
            .map(|entry| entry.name.clone())
            .filter(depends)
            .collect()
    }

    async fn render_upcoming(&self, holder: &Holder) -> Result<Vec<Arc<Desired>>, SetProblem> {
        let plan = &holder.plan;
        let mut renderings = Vec::new();
        for revision in holder.upcoming_revisions()? {
            let rollout = plan.rollout_facts(&revision.id, &Member::default());
            renderings.push(
                match self.connection.renderings.delivered(plan, &revision.id) {
                    Some(desired) if !desired.releases.is_empty() => desired,
                    _ => self.renderer.render(plan, &revision, rollout).await?,
                },
            );
        }
        Ok(renderings)
    }

    /// `None` if the set is not the one that the plan was made from, or nobody meant its deletion.
    async fn ask_hub(&self, plan: &SetPlan) -> Result<Option<Confirmed>, RequestError> {
        let shell = &self.controller.shell;
        let Some(live) = shell.sets.read_live(self.visit.hub, &plan.key).await? else {
            return Ok(None);
        };
        if live.object.uid() != plan.uid || live.object.generation() != plan.generation {
            return Ok(None);
        }
        match shell
            .hub()
            .confirm_deletion(&shell.sets.kind, &live.object.metadata)
            .await?
        {
            DeletionIntent::Confirmed(proof) => Ok(Some(proof)),
            DeletionIntent::Incidental => Ok(None),
        }
    }
}

fn wants(set: &StoredAddonSet, target: &Target) -> bool {
    !set.is_deleting() && set.spec.cluster_selector.matches(&target.labels)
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
        let has_it = |binding: &AddonBinding| {
            let entry = binding.spec.entry(&owner.name);
            binding.spec.kube_system_uid == self.connection.contact.cluster_id
                && entry.is_some_and(|entry| plan::has_delivered(entry, object, scoping))
        };
        shell.sets.get(owner).is_some()
            && !shell.bindings.select(&owner.namespace, has_it).is_empty()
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
        let shell = &self.controller.shell;
        let cluster_id = self.connection.contact.cluster_id.as_deref();
        let resource_sets = match &self.controller.resource_sets {
            Some(sets) => sets.listed_for(self.visit.target, cluster_id).await,
            None => Ok(Listing::default()),
        };
        let mut upcoming = BTreeMap::new();
        for holder in &cluster.holders {
            upcoming.insert(holder.plan.key.clone(), self.render_upcoming(holder).await);
        }
        let selects = |set: &StoredAddonSet| shell.serves(set) && wants(set, self.target);
        let selecting = shell.sets.select(&set.namespace, selects).into_iter();
        Neighbourhood {
            resource_sets: resource_sets.map_err(Into::into),
            twins: self.twins(),
            addon_sets: selecting
                .map(|(key, set)| (key, set.generation()))
                .collect(),
            dependents: self.dependents_of(set),
            upcoming,
        }
    }

    /// Reads the set from the hub, since nothing is deleted on the word of a watch that may lag.
    async fn confirm(&self, plan: &SetPlan) -> Result<Option<Confirmed>, Unconfirmed> {
        match self.ask_hub(plan).await {
            Ok(Some(proof)) => Ok(Some(proof)),
            Ok(None) => Err(Unconfirmed::Changed),
            Err(error) => Err(Unconfirmed::Unreadable(error.into())),
        }
    }

    fn announce(&self, plan: &SetPlan, notice: Notice) {
        let cluster = short_name(self.visit.target);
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
