//! What is due on a cluster, and what came of sending it.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use super::binding::ResourceBinding;
use super::set_plan::{PlannedSource, ResourceSetPlan};
use crate::api::cluster_api::binding_state::RecordNote;
use crate::api::cluster_api::resource_set::ResourceSetStrategy;
use crate::api::source::SourceRef;
use crate::apply::{
    Act, Action, ApplyOptions, CLUSTER_API_MANAGER, Change, InstallerFields, Predecessor, Refusal,
    Write,
};
use crate::payload::{Identity, digest};

/// Whether the binding says that the cluster has the source as the set wants it.
pub fn is_settled(
    plan: &ResourceSetPlan,
    source: &PlannedSource,
    binding: &ResourceBinding,
) -> bool {
    let record = binding.record(plan.name(), &source.reference);
    let Some(record) = record.filter(|record| record.applied) else {
        return false;
    };
    if plan.strategy == ResourceSetStrategy::ApplyOnce {
        return true;
    }
    let has_same_hash = source
        .hash()
        .is_none_or(|hash| record.hash.as_deref() == Some(hash));
    // An edit of another source can make this source's copy of an object the one that counts.
    let has_same_share = binding.note(plan.name(), record).is_none_or(|note| {
        note.overridden == source.share.overridden || may_undo_override(plan, source, note)
    });
    has_same_hash && has_same_share
}

/// Whether a source that overrode objects of this one may be one that cannot be read at present.
/// Sending this one would then bring the overridden copies back.
fn may_undo_override(plan: &ResourceSetPlan, source: &PlannedSource, note: &RecordNote) -> bool {
    note.overridden.is_some()
        && note.overridden != source.share.overridden
        && !plan.sources.iter().all(PlannedSource::is_usable)
}

/// A digest of what the cluster is meant to have. An edit that asks nothing of the cluster leaves
/// it as it is. This is a stored format.
pub fn wanted_digest(plan: &ResourceSetPlan, binding: &ResourceBinding) -> String {
    let parts = plan.sources.iter().flat_map(|source| {
        let hash = match binding.record(plan.name(), &source.reference) {
            Some(record) if is_settled(plan, source, binding) => record.hash.as_deref(),
            _ => source.hash(),
        };
        [
            &source.reference.kind.served().name,
            &source.reference.name,
            hash.unwrap_or_default(),
        ]
    });
    digest::of::<16>(parts)
}

/// The objects that have landed of sources that are not recorded as applied yet, so that a retry
/// leaves them out. The key is the set's UID and the source.
#[derive(Default)]
pub struct PartialDeliveries(HashMap<(String, SourceRef), PartialDelivery>);

struct PartialDelivery {
    /// See [`DueSource::version`].
    version: String,
    landed: HashSet<Identity>,
}

impl PartialDeliveries {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the sources that are no longer wanted, or that the stored binding has as applied.
    pub fn forget_settled(&mut self, wanted: &[&ResourceSetPlan], binding: &ResourceBinding) {
        self.0.retain(|(uid, reference), _| {
            let Some(plan) = wanted.iter().find(|plan| plan.owner.uid == *uid) else {
                return false;
            };
            let source = plan
                .sources
                .iter()
                .find(|source| source.reference == *reference);
            source.is_some_and(|source| !is_settled(plan, source, binding))
        });
    }
}

/// How a source's objects are sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SendMethod {
    Create,
    /// The set is new to the cluster, so no field can have left its manifests.
    Apply,
    Reapply,
    /// Cluster API's controller has applied the source before. Its fields become ours first, so
    /// that the apply removes those that have left the manifests.
    TakeOver,
    /// Like `TakeOver`, after an earlier try has done a part of the work.
    ResumeTakeOver,
}

impl SendMethod {
    pub fn takes_over(self) -> bool {
        matches!(self, Self::TakeOver | Self::ResumeTakeOver)
    }

    fn options(self) -> &'static ApplyOptions {
        static CREATE: LazyLock<ApplyOptions> = LazyLock::new(|| ApplyOptions::new(Act::Create));
        static APPLY: LazyLock<ApplyOptions> = LazyLock::new(|| ApplyOptions::new(Act::Apply));
        static REAPPLY: LazyLock<ApplyOptions> = LazyLock::new(reapply);
        static TAKE_OVER: LazyLock<ApplyOptions> =
            LazyLock::new(|| apply_after(Predecessor::new(CLUSTER_API_MANAGER)));
        static RESUME: LazyLock<ApplyOptions> = LazyLock::new(|| {
            let cluster_api = Predecessor::new(CLUSTER_API_MANAGER);
            apply_after(Predecessor {
                only_before_first_apply: true,
                ..cluster_api
            })
        });
        match self {
            Self::Create => &CREATE,
            Self::Apply => &APPLY,
            Self::Reapply => &REAPPLY,
            Self::TakeOver => &TAKE_OVER,
            Self::ResumeTakeOver => &RESUME,
        }
    }
}

fn apply_after(predecessor: Predecessor) -> ApplyOptions {
    ApplyOptions {
        predecessors: vec![predecessor],
        ..reapply()
    }
}

fn reapply() -> ApplyOptions {
    ApplyOptions {
        installers: InstallerFields::EndShare,
        ..ApplyOptions::new(Act::Apply)
    }
}

/// A source that must be sent.
#[derive(Clone, Copy)]
pub struct DueSource<'a> {
    pub plan: &'a ResourceSetPlan,
    pub source: &'a PlannedSource,
    pub method: SendMethod,
}

/// What came of sending a source.
pub struct Attempt<'a> {
    pub due: DueSource<'a>,
    pub result: AttemptResult,
    pub rejections: Vec<(&'a Identity, Refusal)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptResult {
    /// It is about to be sent.
    AboutToSend,
    Applied,
    /// Not every object has landed.
    Failed,
}

impl<'a> DueSource<'a> {
    /// `None` if the source is not due, or cannot be sent.
    fn new(
        plan: &'a ResourceSetPlan,
        source: &'a PlannedSource,
        binding: &ResourceBinding,
    ) -> Option<Self> {
        if !source.is_usable() || is_settled(plan, source, binding) {
            return None;
        }
        let record = binding.record(plan.name(), &source.reference);
        let note = record.and_then(|record| binding.note(plan.name(), record));
        let method = match (plan.strategy, note) {
            (ResourceSetStrategy::ApplyOnce, _) => SendMethod::Create,
            (_, Some(note)) if may_undo_override(plan, source, note) => return None,
            (_, Some(note)) if note.taking_over => SendMethod::ResumeTakeOver,
            (_, None) if record.is_some() => SendMethod::TakeOver,
            // An object may have come to this source from another.
            _ if binding.records(plan.name()).is_empty() => SendMethod::Apply,
            _ => SendMethod::Reapply,
        };
        Some(Self {
            plan,
            source,
            method,
        })
    }

    fn key(&self) -> (String, SourceRef) {
        (self.plan.owner.uid.clone(), self.source.reference.clone())
    }

    /// What must stay the same for objects that have landed to count. It is empty under ApplyOnce,
    /// where no edit sends an object again.
    fn version(&self) -> String {
        match self.plan.strategy {
            ResourceSetStrategy::ApplyOnce => String::new(),
            ResourceSetStrategy::Reconcile => {
                let parts = [self.source.hash(), self.source.share.overridden.as_deref()];
                parts.into_iter().flatten().collect()
            }
        }
    }
}

/// The writes of one pass, for all of the cluster's sets.
pub struct DueWrites<'a> {
    pub writes: Vec<Write<'a>>,
    sources: Vec<(DueSource<'a>, Vec<DueObject<'a>>)>,
}

struct DueObject<'a> {
    identity: &'a Identity,
    /// The index of its write. `None` if it has landed in an earlier pass.
    write: Option<usize>,
}

impl<'a> DueWrites<'a> {
    pub fn new(
        plans: &[&'a ResourceSetPlan],
        binding: &ResourceBinding,
        partial: &PartialDeliveries,
    ) -> Self {
        let mut due_writes = Self {
            writes: Vec::new(),
            sources: Vec::new(),
        };
        // A set that has no entry has found the binding full.
        for plan in plans
            .iter()
            .filter(|plan| binding.entry(plan.name()).is_some())
        {
            due_writes.add_set(plan, binding, partial);
        }
        due_writes
    }

    fn add_set(
        &mut self,
        plan: &'a ResourceSetPlan,
        binding: &ResourceBinding,
        partial: &PartialDeliveries,
    ) {
        // An object that two sources list is written once.
        let mut write_of = HashMap::new();
        for due in plan
            .sources
            .iter()
            .filter_map(|source| DueSource::new(plan, source, binding))
        {
            let earlier = partial
                .0
                .get(&due.key())
                .filter(|earlier| earlier.version == due.version());
            let mut objects = Vec::new();
            for manifest in &due.source.share.objects {
                let identity = &manifest.identity;
                let mut write = None;
                if earlier.is_none_or(|earlier| !earlier.landed.contains(identity)) {
                    write = Some(*write_of.entry(identity).or_insert_with(|| {
                        let options = due.method.options();
                        self.writes.push(Write {
                            manifest,
                            manager: &plan.manager,
                            options,
                        });
                        self.writes.len() - 1
                    }));
                }
                objects.push(DueObject { identity, write });
            }
            self.sources.push((due, objects));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// The sources that are about to overwrite what the binding has as applied.
    pub fn overwrites(&self, binding: &ResourceBinding) -> Vec<Attempt<'a>> {
        let mut attempts = Vec::new();
        for (due, _) in &self.sources {
            let record = binding.record(due.plan.name(), &due.source.reference);
            if record.is_some_and(|record| record.applied) {
                let result = AttemptResult::AboutToSend;
                attempts.push(Attempt {
                    due: *due,
                    result,
                    rejections: Vec::new(),
                });
            }
        }
        attempts
    }

    /// Takes one change for each write.
    pub fn conclude(self, changes: &[Change]) -> (Vec<Attempt<'a>>, PartialDeliveries) {
        let mut attempts = Vec::new();
        let mut partial = PartialDeliveries::default();
        for (due, objects) in self.sources {
            let mut landed = HashSet::new();
            let mut rejections = Vec::new();
            for DueObject { identity, write } in &objects {
                match write.map(|index| &changes[index].action) {
                    Some(Action::Rejected(refusal)) => {
                        rejections.push((*identity, refusal.clone()));
                    }
                    Some(Action::Unfinished) => {}
                    _ => {
                        landed.insert((*identity).clone());
                    }
                }
            }
            let is_whole = landed.len() == objects.len();
            let result = if is_whole {
                AttemptResult::Applied
            } else {
                AttemptResult::Failed
            };
            attempts.push(Attempt {
                due,
                result,
                rejections,
            });
            partial.0.insert(
                due.key(),
                PartialDelivery {
                    version: due.version(),
                    landed,
                },
            );
        }
        (attempts, partial)
    }
}
