//! What the changed sets would do on one cluster.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::namespace::{PlannedNamespace, PlannedSet, SetContent};
use super::surroundings::PlannedSurroundings;
use crate::api::Key;
use crate::api::outfitter::addon_binding::{Obstacle, SetEntry};
use crate::api::outfitter::addon_release::HookPhase;
use crate::api::outfitter::addon_set::OnLeave;
use crate::apply::{Action, Change, Executor, OnRejection, Prerequisites, Preview};
use crate::cli::offline;
use crate::cli::reader::HubReader;
use crate::client::{Session, Unreachable};
use crate::controllers::sets::addon_sets::plan::{
    self, ClusterContext, ClusterPlan, ClusterSnapshot, Horizon, NotRecreated, Notice, Protection,
    Rejected, Rendering, SetMemory, SetSnapshot, SetWork,
};
use crate::controllers::sets::addon_sets::{self, ClusterRenderer, Member, SetPlan, binding_key};
use crate::controllers::sets::resource_sets::{ResourceBinding, ResourceSetForecast};
use crate::payload::{Identity, Sensitivity};
use crate::sources::charts::{ChartCluster, LiveCluster};
use crate::sources::renderer::Renderer;
use crate::sources::{ValuePlace, ValuesRead, Variables};
use crate::targets::{Candidate, ConnectError, HubAccess, Sessions};

pub struct ClusterForecast<'a> {
    pub cluster: &'a Candidate,
    pub result: ForecastResult<'a>,
    /// Its bindings show that it would get something, whether or not it could be asked.
    pub is_behind: bool,
}

pub enum ForecastResult<'a> {
    Tried(Vec<SetForecast<'a>>),
    Paused,
    Unreachable(NotAsked),
}

#[derive(Debug, thiserror::Error)]
pub enum NotAsked {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Lost(#[from] Unreachable),
}

pub struct SetForecast<'a> {
    pub set: &'a PlannedSet,
    /// How many objects the set has on the cluster now.
    pub size: usize,
    /// An error if the cluster cannot get the revision at all.
    pub effects: Result<Effects, Obstacle>,
}

pub type Effects = BTreeMap<Identity, Effect>;

/// What would become of one object.
pub enum Effect {
    Written(Preview),
    /// It would be deleted and created again. The manifest stands for the result.
    Recreated(Preview),
    Deleted,
    /// It would be deleted, were it not protected.
    Spared(Protection),
    /// It is a hook, and would run at these events.
    Run(Vec<HookPhase>),
    /// With the message to show.
    Refused(String),
}

impl Effect {
    fn hide_values(&mut self) {
        if let Self::Written(preview) | Self::Recreated(preview) = self {
            preview.sensitivity = Sensitivity::Confidential;
        }
    }
}

pub async fn of<'a>(
    reader: &HubReader,
    sessions: &Sessions,
    renderer: &Renderer,
    namespace: &'a PlannedNamespace,
    cluster: &'a Candidate,
) -> ClusterForecast<'a> {
    let result = if cluster.target.paused {
        ForecastResult::Paused
    } else {
        let tried = try_sets(reader, sessions, renderer, namespace, cluster).await;
        tried.map_or_else(ForecastResult::Unreachable, ForecastResult::Tried)
    };
    sessions.forget(&cluster.id);
    let by_bindings = Trial {
        namespace,
        cluster,
        cluster_id: None,
    };
    let is_behind = namespace
        .changed_on(cluster)
        .any(|set| by_bindings.is_behind(set));
    ClusterForecast {
        cluster,
        result,
        is_behind,
    }
}

async fn try_sets<'a>(
    reader: &HubReader,
    sessions: &Sessions,
    renderer: &Renderer,
    namespace: &'a PlannedNamespace,
    cluster: &'a Candidate,
) -> Result<Vec<SetForecast<'a>>, NotAsked> {
    let credentials = cluster
        .target
        .credentials
        .clone()
        .map_err(ConnectError::from)?;
    let contact = sessions
        .connect(HubAccess::Direct(&reader.client), &cluster.id, &credentials)
        .await?;
    let trial = Trial {
        namespace,
        cluster,
        cluster_id: contact.cluster_id,
    };
    let live = LiveCluster::new(&contact.session);
    let renderer = ClusterRenderer {
        renderer,
        namespace: cluster.namespace(),
        variables: Variables::without_values(Arc::clone(&cluster.target.document)),
        cluster: ChartCluster::Live(&live),
        entries: trial.entries(),
    };
    let addon_sets = trial
        .plan_addon_sets(&renderer, reader, &contact.session)
        .await;
    let prerequisites = trial.prerequisites(&addon_sets);
    let session = &contact.session;
    let mut forecasts = trial
        .try_addon_sets(session, addon_sets, &prerequisites)
        .await?;
    for set in namespace.changed_on(cluster) {
        if let SetContent::ResourceSet(forecast) = &set.content {
            let session = session.acting_as(set.account.as_ref());
            let effects = trial
                .try_resource_set(&session, forecast, &prerequisites)
                .await?;
            forecasts.push(SetForecast {
                set,
                size: 0,
                effects: Ok(effects),
            });
        }
    }
    Ok(forecasts)
}

struct Trial<'a> {
    namespace: &'a PlannedNamespace,
    cluster: &'a Candidate,
    /// The UID of the cluster's `kube-system`, if it is known.
    cluster_id: Option<String>,
}

impl<'a> Trial<'a> {
    /// Plans all AddonSets together, as the daemon does.
    async fn plan_addon_sets(
        &self,
        renderer: &ClusterRenderer<'_>,
        reader: &HubReader,
        session: &Session,
    ) -> ClusterPlan {
        let mut sets = Vec::new();
        for plan in self
            .namespace
            .sets
            .iter()
            .filter_map(PlannedSet::addon_plan)
        {
            let values = self.values(plan, reader, session).await;
            sets.extend(
                self.snapshot(plan, &renderer.with_values(Some(values)))
                    .await,
            );
        }
        let snapshot = ClusterSnapshot {
            target: self.cluster.id.clone(),
            horizon: Horizon::Eventually,
            sets,
            uptime: Duration::ZERO,
        };
        plan::plan(snapshot, Timestamp::now())
    }

    /// A ConfigMap or Secret in the files stands in for the hub's.
    async fn values(&self, plan: &SetPlan, reader: &HubReader, session: &Session) -> ValuesRead {
        let (planned, namespace) = (self.namespace, self.cluster.namespace());
        let session = session.acting_as(plan.policy.account());
        let read = async |place: &ValuePlace| match offline::value_in(&planned.files, place)
            .filter(|_| planned.name == namespace)
        {
            Some(in_files) => in_files,
            None => place.read(&reader.client, &session).await,
        };
        let sources = plan.policy.values.clone()?;
        sources
            .read(namespace, &self.cluster.target.document, read)
            .await
    }

    /// The Namespaces and CRDs of all sets that will select the cluster.
    fn prerequisites(&self, addon_sets: &ClusterPlan) -> Prerequisites {
        let desired = addon_sets.sets.iter().flat_map(|work| &work.desired);
        let objects = desired.flat_map(|desired| &desired.objects);
        let resource_sets = self.namespace.resource_sets_on(self.cluster);
        let manifests = objects.map(|object| &object.manifest);
        let mut prerequisites = Prerequisites::among(
            manifests.chain(resource_sets.flat_map(ResourceSetForecast::manifests)),
        );
        for release in addon_sets
            .sets
            .iter()
            .flat_map(|work| &work.draft.entry.releases)
        {
            prerequisites.add_namespace(&release.namespace);
        }
        prerequisites
    }

    /// Executes the changed sets by dry run.
    async fn try_addon_sets(
        &self,
        session: &Session,
        mut cluster_plan: ClusterPlan,
        prerequisites: &Prerequisites,
    ) -> Result<Vec<SetForecast<'a>>, Unreachable> {
        let mut forecasts = Vec::new();
        for set in self
            .namespace
            .changed_on(self.cluster)
            .filter(|set| set.addon_plan().is_some())
        {
            let size = self.entry(&set.key).map_or(0, |entry| entry.objects.len());
            let ClusterPlan { sets, cluster, .. } = &mut cluster_plan;
            let effects = match sets.iter_mut().find(|work| work.plan.key == set.key) {
                None => Ok(Effects::new()),
                Some(work) if let Some(obstacle) = work.obstacle_to_newest() => Err(obstacle),
                Some(work) => {
                    let session = &session.acting_as(set.account.as_ref());
                    let surroundings = PlannedSurroundings {
                        namespace: self.namespace,
                        cluster: self.cluster,
                        session,
                        notices: RefCell::default(),
                    };
                    let executor = Executor::dry_run(session, prerequisites);
                    Ok(try_addon_set(work, cluster, executor, &surroundings).await?)
                }
            };
            forecasts.push(SetForecast { set, size, effects });
        }
        Ok(forecasts)
    }

    /// `None` if the set neither selects the cluster nor has an entry there.
    async fn snapshot(
        &self,
        plan: &Arc<SetPlan>,
        renderer: &ClusterRenderer<'_>,
    ) -> Option<SetSnapshot> {
        let member = Member::of_entry(&plan.policy, self.cluster, self.entry(&plan.key))?;
        let mut renderings = Vec::new();
        let revision = plan.ledger.current.clone()?;
        // A set that leaves is rendered for its delete hooks.
        if member.selected || member.revision() == Some(&revision) {
            let rollout = plan.rollout_facts(&revision, &member);
            let result = match plan.revision(&revision) {
                Ok(new) => renderer.render(plan, new, rollout).await,
                Err(error) => Err(error),
            };
            renderings.push(Rendering {
                revision,
                result,
                last_good: None,
            });
        }
        Some(SetSnapshot {
            plan: Arc::clone(plan),
            member,
            renderings,
            memory: SetMemory::default(),
        })
    }

    async fn try_resource_set(
        &self,
        session: &Session,
        set: &ResourceSetForecast,
        prerequisites: &Prerequisites,
    ) -> Result<Effects, Unreachable> {
        let binding = self.resource_binding();
        let writes = set.writes(binding);
        let done = Executor::dry_run(session, prerequisites)
            .apply(&writes, OnRejection::GoOn)
            .await;
        done.lost.map_or(Ok(()), Err)?;
        let mut effects = fold(done.changes, &[]);
        if binding.is_some_and(|binding| set.replaces_secret(binding)) {
            effects.values_mut().for_each(Effect::hide_values);
        }
        Ok(effects)
    }

    fn is_behind(&self, set: &PlannedSet) -> bool {
        match &set.content {
            SetContent::AddonSet(plan) if set.will_select(self.cluster) => {
                let held = self
                    .entry(&set.key)
                    .and_then(|entry| entry.revision.as_ref());
                held != plan.ledger.current.as_ref()
            }
            SetContent::AddonSet(plan) => plan.policy.spec.on_leave == OnLeave::Remove,
            SetContent::ResourceSet(set) => !set.writes(self.resource_binding()).is_empty(),
        }
    }

    /// The binding of an earlier cluster of this name says nothing about this one.
    fn is_this_cluster(&self, recorded_id: Option<&String>) -> bool {
        recorded_id
            .zip(self.cluster_id.as_ref())
            .is_none_or(|(recorded, live)| recorded == live)
    }

    fn entries(&self) -> &'a [Arc<SetEntry>] {
        let binding = self
            .namespace
            .addon_bindings
            .get(&binding_key(&self.cluster.id));
        let binding =
            binding.filter(|binding| self.is_this_cluster(binding.spec.kube_system_uid.as_ref()));
        binding.map_or(&[], |binding| &binding.spec.sets)
    }

    fn entry(&self, set: &Key) -> Option<&Arc<SetEntry>> {
        let name = set.seen_from(self.cluster.namespace());
        self.entries().iter().find(|entry| entry.name == name)
    }

    fn resource_binding(&self) -> Option<&ResourceBinding> {
        let binding = self.namespace.resource_bindings.get(self.cluster.id.key());
        binding.filter(|binding| self.is_this_cluster(binding.state.kube_system_uid.as_ref()))
    }
}

async fn try_addon_set(
    work: &mut SetWork,
    cluster: &ClusterContext,
    executor: Executor<'_>,
    surroundings: &PlannedSurroundings<'_>,
) -> Result<Effects, Unreachable> {
    let before = work.draft.clone();
    let done = addon_sets::execute(work, cluster, executor, surroundings).await;
    done.lost.map_or(Ok(()), Err)?;
    let mut effects = fold(done.changes, &work.rejected);
    for notice in surroundings.notices.take() {
        match notice {
            Notice::Spared(objects) => {
                effects.extend(
                    objects
                        .into_iter()
                        .map(|(object, why)| (object, Effect::Spared(why))),
                );
            }
            Notice::WouldRun(phase, hook) => {
                if let Effect::Run(phases) = effects.entry(hook).or_insert(Effect::Run(Vec::new()))
                {
                    phases.push(phase);
                }
            }
            _ => {}
        }
    }
    // What is replaced may have come out of a Secret, even if its replacement does not.
    for (object, effect) in &mut effects {
        if before.item(object).confidential {
            effect.hide_values();
        }
    }
    Ok(effects)
}

/// The net effect on each object. One that is recreated is rejected, deleted and then written.
fn fold(changes: Vec<Change>, rejected: &[Rejected]) -> Effects {
    let mut effects = Effects::new();
    for Change {
        object,
        action,
        preview,
        ..
    } in changes
    {
        let was_deleted = matches!(effects.remove(&object), Some(Effect::Deleted));
        let effect = match (action, preview) {
            (Action::Deleted, _) => Effect::Deleted,
            (Action::Rejected(refusal), _) => Effect::Refused(refusal.to_string()),
            (_, Some(preview)) if was_deleted => Effect::Recreated(*preview),
            (_, Some(preview)) => Effect::Written(*preview),
            (_, None) if was_deleted => Effect::Deleted,
            (_, None) => continue,
        };
        effects.insert(object, effect);
    }
    for Rejected {
        write,
        refusal,
        not_recreated,
    } in rejected
    {
        let message = match not_recreated {
            None | Some(NotRecreated::NotEnabled) => continue,
            Some(NotRecreated::NotCreatable(why)) => why.to_string(),
            Some(why) => format!("{refusal}{}{why}", plan::NOT_RECREATED),
        };
        effects.insert(
            write.desired.manifest.identity.clone(),
            Effect::Refused(message),
        );
    }
    effects
}
