//! A hub with some sets and one cluster. It runs passes as the daemon does, can crash between any
//! two requests, and logs each change to the cluster together with what was true at that moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::model_cluster::{ModelObject, ModelWorkloadCluster};
use super::model_set::{self, ModelSet, ModelSpec, PRUNE_QUIET};
use crate::api::Key;
use crate::api::outfitter::addon_binding::{DeliveryState, SetEntry};
use crate::apply::{Act, Action, Change, OnRejection};
use crate::controllers::sets::addon_sets::Member;
use crate::controllers::sets::addon_sets::plan::{
    self, Batch, ClusterContext, ClusterSnapshot, Holder, Horizon, Neighbourhood, Notice,
    Rendering, SetMemory, SetSnapshot, SetWork, Step, Unconfirmed,
};
use crate::controllers::sets::addon_sets::rollout::Duty;
use crate::payload::{Identity, Manifest, Sensitivity, Wave};
use crate::sources::Variables;

#[derive(Default)]
pub struct Simulation {
    pub sets: BTreeMap<&'static str, ModelSet>,
    /// What a ClusterResourceSet lists for the cluster.
    pub resource_set: BTreeSet<&'static str>,
    pub cluster: ModelWorkloadCluster,
    /// The stored entries, by set.
    pub binding: BTreeMap<String, SetEntry>,
    pub log: Vec<Logged>,
    pub pod_reads: usize,
    /// The names of the objects that were reported as spared.
    pub spared: Vec<String>,
    memories: BTreeMap<String, SetMemory>,
    now: Timestamp,
    /// How many more writes, to the hub or the cluster, the daemon lives to make.
    writes_left: usize,
}

/// A request that changed the cluster.
pub struct Logged {
    pub set: String,
    pub object: String,
    pub what: LoggedChange,
    /// The object before the request.
    pub before: Option<ModelObject>,
    /// The set's entry as the hub had it.
    pub stored: Option<SetEntry>,
    /// The AddonSets whose spec on the hub lists the object, and `crs` if a ClusterResourceSet
    /// does.
    pub listed_by: Vec<&'static str>,
}

#[derive(Debug, PartialEq)]
pub enum LoggedChange {
    Written {
        source: Arc<str>,
        content: String,
        action: Action,
    },
    Deleted,
}

/// The daemon has died.
struct Crash;

impl Simulation {
    pub fn edit(&mut self, name: &'static str, spec: ModelSpec) {
        let key = Key::new("hub", name);
        let new = ModelSet {
            key,
            spec: spec.clone(),
            generation: 0,
            plan: None,
        };
        let set = self.sets.entry(name).or_insert(new);
        set.spec = spec;
        set.generation += 1;
    }

    pub fn set_pass(&mut self, name: &str) {
        if let Some(set) = self.sets.get_mut(name) {
            set.pass(self.binding.get(name), self.now);
        }
    }

    pub fn wait(&mut self) {
        self.now += PRUNE_QUIET;
    }

    pub fn wait_for(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn restart(&mut self) {
        self.memories.clear();
    }

    /// Gives every pass and timer its turn a few times, and returns what that did to the cluster.
    pub fn settle(&mut self) -> Vec<String> {
        let start = self.log.len();
        for _ in 0..4 {
            for name in self.sets.keys().copied().collect::<Vec<_>>() {
                self.set_pass(name);
            }
            self.wait();
            self.cluster_pass(Horizon::Now, usize::MAX);
        }
        self.describe_from(start)
    }

    /// For example `a writes one` or `a deletes two`.
    pub fn describe_from(&self, start: usize) -> Vec<String> {
        let describe = |logged: &Logged| {
            let verb = if logged.what == LoggedChange::Deleted {
                "deletes"
            } else {
                "writes"
            };
            format!("{} {verb} {}", logged.set, logged.object)
        };
        self.log[start..].iter().map(describe).collect()
    }

    /// Runs the cluster's pass, and crashes before write number `lifetime + 1`. Returns whether the
    /// pass has ended with nothing left to retry or to wait for.
    pub fn cluster_pass(&mut self, horizon: Horizon, lifetime: usize) -> bool {
        self.writes_left = lifetime;
        let Ok(sets) = self.try_cluster_pass(horizon) else {
            self.restart();
            return false;
        };
        let is_done = |work: &SetWork| !work.must_retry && work.next_wake(self.now).is_none();
        let has_succeeded = sets.iter().all(is_done) && !plan::calls_for_another_pass(&sets);
        self.memories = sets
            .into_iter()
            .map(|work| (work.plan.key.name.clone(), work.memory))
            .collect();
        has_succeeded
    }

    fn try_cluster_pass(&mut self, horizon: Horizon) -> Result<Vec<SetWork>, Crash> {
        let mut plan = plan::plan(self.snapshot(horizon), self.now);
        if plan.has_new_intent {
            self.store(&plan.sets)?;
        }
        for work in &mut plan.sets {
            self.execute(work, &plan.cluster)?;
            for notice in work.notices.drain(..) {
                if let Notice::Spared(objects) = notice {
                    self.spared
                        .extend(objects.into_iter().map(|(object, _)| object.key.name));
                }
            }
        }
        self.store(&plan.sets)?;
        Ok(plan.sets)
    }

    fn snapshot(&mut self, horizon: Horizon) -> ClusterSnapshot {
        let mut sets = Vec::new();
        for plan in self.sets.values().filter_map(|set| set.plan.clone()) {
            let entry = self.binding.get(&plan.key.name).cloned().map(Into::into);
            let Some(member) =
                Member::of_entry(&plan.policy, &model_set::candidate(), entry.as_ref())
            else {
                continue;
            };
            let render = |revision: String| {
                let strategy = plan.policy.spec.strategy;
                let result = plan
                    .revision(&revision)
                    .and_then(|found| found.render(strategy, &Variables::without_values("{}")));
                Rendering {
                    revision,
                    result,
                    last_good: None,
                }
            };
            let renderings = plan::needed_revisions(&plan, &member)
                .into_iter()
                .map(render)
                .collect();
            let memory = self.memories.remove(&plan.key.name).unwrap_or_default();
            sets.push(SetSnapshot {
                plan,
                member,
                renderings,
                memory,
            });
        }
        ClusterSnapshot {
            target: model_set::target(),
            horizon,
            sets,
            uptime: model_set::uptime(self.now),
        }
    }

    fn spend_a_write(&mut self) -> Result<(), Crash> {
        self.writes_left = self.writes_left.checked_sub(1).ok_or(Crash)?;
        Ok(())
    }

    fn store(&mut self, sets: &[SetWork]) -> Result<(), Crash> {
        self.spend_a_write()?;
        for work in sets.iter().filter(|work| work.duty != Duty::Nothing) {
            self.binding.remove(&work.plan.key.name);
            if let Some(entry) = work.entry() {
                let stored = serde_json::from_str(&serde_json::to_string(&entry).unwrap()).unwrap();
                self.binding.insert(entry.name, stored);
            }
        }
        Ok(())
    }

    fn execute(&mut self, work: &mut SetWork, cluster: &ClusterContext) -> Result<(), Crash> {
        let context = cluster.at(self.now);
        let mut step = plan::first_step(work, context);
        loop {
            step = match step {
                Step::Done => return Ok(()),
                Step::Watch => plan::after_watching(self.cluster.watch(&work.draft), work, context),
                Step::Assess => plan::conclude(self.cluster.watch(&work.draft), work, context),
                Step::Look(sending) => {
                    let objects = sending
                        .lookups
                        .iter()
                        .map(|lookup| &lookup.desired.manifest.identity);
                    let found = objects
                        .map(|object| Ok(self.cluster.look(object)))
                        .collect();
                    sending.plan_writes(found, work, context)
                }
                Step::Apply(batch) => {
                    let changes = self.apply(&batch, work)?;
                    batch.record(&changes, work, context)
                }
                Step::CheckCreatable(recreation) => {
                    let answers = recreation.writes().map(|_| Ok(())).collect();
                    recreation.checked(answers, work, context)
                }
                Step::AskNeighbours(removal) => {
                    let neighbourhood = self.neighbourhood(&work.plan.key.name, cluster);
                    removal.with_neighbours(&neighbourhood, work, context)
                }
                Step::Confirm(removal) => {
                    let is_same =
                        self.sets[&*work.plan.key.name].generation == work.plan.generation;
                    let answer = if is_same {
                        Ok(())
                    } else {
                        Err(Unconfirmed::Changed)
                    };
                    removal.confirmed(answer, work, context)
                }
                Step::ReadServices(recreation) => {
                    let found = self.cluster.read_all(&recreation.services);
                    recreation.with_services(&found, work, context)
                }
                Step::LookBeforeDeleting(removal) => {
                    let found = self.cluster.read_all(&removal.wave);
                    removal.plan_deletions(found, work, context)
                }
                Step::ReadPods(inquiry) => {
                    self.pod_reads += inquiry.workloads.len();
                    let forbidden = inquiry.workloads.iter().map(|_| None).collect();
                    inquiry.answered(forbidden, work, context)
                }
                Step::EnsureNamespaces(..)
                | Step::ReadHook(_)
                | Step::CreateHook(_)
                | Step::Discard(_) => panic!("the model has no charts"),
                Step::ReplacePods(_) => panic!("the model has no Pods"),
                Step::Delete(wave) => {
                    let objects = wave.deletions.iter().map(|deletion| &deletion.object);
                    let changes: Result<Vec<_>, _> =
                        objects.map(|object| self.delete(object, work)).collect();
                    wave.record(&changes?, work, context)
                }
            };
        }
    }

    fn apply(&mut self, batch: &Batch, work: &SetWork) -> Result<Vec<Change>, Crash> {
        let objects = batch
            .writes
            .iter()
            .map(|write| write.desired.manifest.identity.clone());
        let mut changes: Vec<_> = objects
            .map(|object| Change::new(object, Action::Unfinished))
            .collect();
        for wave in Wave::ALL {
            let mut is_complete = true;
            for (write, change) in batch.writes.iter().zip(&mut changes) {
                if write.desired.manifest.wave != wave {
                    continue;
                }
                self.spend_a_write()?;
                let before = self.cluster.objects.get(&change.object.key.name).cloned();
                *change = self.cluster.write(write, &work.plan);
                is_complete &= change.action.has_landed();
                if change.action.has_landed() && write.options.act != Act::Nothing {
                    let what = LoggedChange::Written {
                        source: Arc::clone(&write.desired.source),
                        content: write.desired.version.clone(),
                        action: change.action.clone(),
                    };
                    self.note(work, &change.object, before, what);
                }
            }
            if !is_complete && batch.on_rejection(work) == OnRejection::HoldBack {
                break;
            }
        }
        Ok(changes)
    }

    fn delete(&mut self, object: &Identity, work: &SetWork) -> Result<Change, Crash> {
        self.spend_a_write()?;
        let before = self.cluster.objects.get(&object.key.name).cloned();
        self.cluster.delete(&object.key.name);
        self.note(work, object, before, LoggedChange::Deleted);
        Ok(Change::new(object.clone(), Action::Deleted))
    }

    fn note(
        &mut self,
        work: &SetWork,
        object: &Identity,
        before: Option<ModelObject>,
        what: LoggedChange,
    ) {
        let set = work.plan.key.name.clone();
        let object = object.key.name.clone();
        // The Namespace stands for the object in it too.
        let is_taken = |name: &str| name == object || (object == "ns" && name == "inner");
        let lists = |spec: &ModelSpec| {
            model_set::OBJECTS
                .iter()
                .any(|name| is_taken(name) && spec.lists(name))
        };
        let listing = self.sets.iter().filter(|(_, set)| lists(&set.spec));
        let mut listed_by: Vec<_> = listing.map(|(name, _)| *name).collect();
        if self.resource_set.iter().any(|name| is_taken(name)) {
            listed_by.push("crs");
        }
        let stored = self.binding.get(&set).cloned();
        self.log.push(Logged {
            set,
            object,
            what,
            before,
            stored,
            listed_by,
        });
    }

    fn neighbourhood(&self, set: &str, cluster: &ClusterContext) -> Neighbourhood {
        let identity = |name: &&str| {
            Manifest::new(model_set::manifest(name, 0), Sensitivity::Public)
                .unwrap()
                .identity
        };
        let render_upcoming = |holder: &Holder| {
            let strategy = holder.plan.policy.spec.strategy;
            let revisions = holder.upcoming_revisions()?;
            revisions
                .iter()
                .map(|revision| Ok(revision.render(strategy, &Variables::without_values("{}"))?))
                .collect()
        };
        let selecting = self.sets.values().filter(|set| set.spec.selects);
        let holders = cluster.holders.iter();
        Neighbourhood {
            resource_sets: Ok(self.resource_set.iter().map(identity).collect()),
            twins: Vec::new(),
            dependents: (self.sets.iter())
                .filter(|(_, other)| other.spec.depends_on.contains(&set))
                .filter(|(name, _)| {
                    self.binding.get(**name).is_some_and(|entry| {
                        entry.state != DeliveryState::Left && !entry.objects.is_empty()
                    })
                })
                .map(|(_, other)| other.key.clone())
                .collect(),
            addon_sets: selecting
                .map(|set| (set.key.clone(), set.generation))
                .collect(),
            upcoming: holders
                .map(|holder| (holder.plan.key.clone(), render_upcoming(holder)))
                .collect(),
        }
    }
}
