//! What is due on a cluster, and what came of sending it.

use std::collections::{HashMap, HashSet};

use super::binding::ResourceBinding;
use super::intent::{PlannedSource, ResourceSetPlan};
use crate::api::cluster_api::binding_state::RecordNote;
use crate::api::cluster_api::resource_set::ResourceSetStrategy;
use crate::api::source::SourceRef;
use crate::apply::{CLUSTER_API_MANAGER, Method, Outcome, TakeOver, Write};
use crate::payload::{Identity, digest};

/// Whether the binding says that the cluster has the source as the set wants it.
pub fn is_settled(
    intent: &ResourceSetPlan,
    part: &PlannedSource,
    binding: &ResourceBinding,
) -> bool {
    let Some(record) = binding
        .record(intent.name(), &part.reference)
        .filter(|record| record.applied)
    else {
        return false;
    };
    let same_hash = part
        .hash()
        .is_none_or(|hash| record.hash.as_deref() == Some(hash));
    // An edit of another source can make this source's copy of an object the one that counts.
    let same_share = binding
        .mark(intent.name(), record)
        .is_none_or(|mark| mark.overridden == part.share.overridden || is_held(intent, part, mark));
    intent.strategy == ResourceSetStrategy::ApplyOnce || (same_hash && same_share)
}

/// A source that overrode this one may be one that cannot be read. Sending this one would undo the override.
fn is_held(intent: &ResourceSetPlan, part: &PlannedSource, mark: &RecordNote) -> bool {
    !intent.is_whole() && mark.overridden.is_some() && mark.overridden != part.share.overridden
}

/// A digest of what the cluster is meant to have. An edit that asks nothing of it leaves this as it is.
pub fn wanted_digest(intent: &ResourceSetPlan, binding: &ResourceBinding) -> String {
    let wanted = intent.parts.iter().flat_map(|part| {
        let settled = binding
            .record(intent.name(), &part.reference)
            .filter(|_| is_settled(intent, part, binding));
        let hash = settled.map_or(part.hash(), |record| record.hash.as_deref());
        [
            &part.reference.kind.served().name,
            &part.reference.name,
            hash.unwrap_or_default(),
        ]
    });
    digest::of::<16>(wanted)
}

/// The objects that have landed for sources that are not recorded as applied yet, so that a retry leaves them out.
#[derive(Default)]
pub struct Progress(HashMap<(String, SourceRef), Landed>);

struct Landed {
    /// The hash that they were sent for. Empty under ApplyOnce, where no edit sends an object again.
    hash: String,
    objects: HashSet<Identity>,
}

impl Progress {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the sources that are no longer wanted, or that the stored binding has as applied.
    pub fn recorded(&mut self, wanted: &[&ResourceSetPlan], binding: &ResourceBinding) {
        self.0.retain(|(uid, source), _| {
            let is_open = |intent, part: &PlannedSource| {
                part.reference == *source && !is_settled(intent, part, binding)
            };
            wanted
                .iter()
                .any(|it| it.owner.uid == *uid && it.parts.iter().any(|part| is_open(it, part)))
        });
    }
}

/// A source that must be sent.
#[derive(Clone, Copy)]
pub struct Due<'a> {
    pub intent: &'a ResourceSetPlan,
    pub part: &'a PlannedSource,
    pub method: Method<'static>,
}

/// What came of sending a source.
pub struct Attempt<'a> {
    pub due: Due<'a>,
    /// `None` before it is sent.
    pub applied: Option<bool>,
    /// Each rejected object, and the server's cause.
    pub rejections: Vec<(&'a Identity, String)>,
}

impl<'a> Due<'a> {
    fn new(
        intent: &'a ResourceSetPlan,
        part: &'a PlannedSource,
        binding: &ResourceBinding,
    ) -> Option<Self> {
        let record = binding.record(intent.name(), &part.reference);
        let mark = record.and_then(|record| binding.mark(intent.name(), record));
        let settled = is_settled(intent, part, binding);
        let method = match intent.strategy {
            ResourceSetStrategy::ApplyOnce if settled => return None,
            ResourceSetStrategy::ApplyOnce => Method::Create,
            ResourceSetStrategy::Reconcile => {
                if settled || mark.is_some_and(|mark| is_held(intent, part, mark)) {
                    return None;
                }
                let inherited = record.is_some() && mark.is_none_or(|mark| mark.taking_over);
                Method::Apply(inherited.then_some(TakeOver {
                    from: CLUSTER_API_MANAGER,
                    resumed: mark.is_some(),
                }))
            }
        };
        part.is_sound().then_some(Self {
            intent,
            part,
            method,
        })
    }

    fn key(&self) -> (String, SourceRef) {
        (self.intent.owner.uid.clone(), self.part.reference.clone())
    }

    fn hash(&self) -> String {
        match self.intent.strategy {
            ResourceSetStrategy::ApplyOnce => String::new(),
            ResourceSetStrategy::Reconcile => {
                [self.part.hash(), self.part.share.overridden.as_deref()]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        }
    }
}

/// The writes of one pass, for all of the cluster's sets.
pub struct DueWrites<'a> {
    pub writes: Vec<Write<'a>>,
    sources: Vec<(Due<'a>, Vec<Slot<'a>>)>,
}

/// An object, and the index of its write unless it has landed before.
type Slot<'a> = (&'a Identity, Option<usize>);

impl<'a> DueWrites<'a> {
    pub fn new(
        intents: &[&'a ResourceSetPlan],
        binding: &ResourceBinding,
        progress: &Progress,
    ) -> Self {
        let mut plan = Self {
            writes: Vec::new(),
            sources: Vec::new(),
        };
        for intent in intents
            .iter()
            .filter(|intent| binding.entry(intent.name()).is_some())
        {
            let mut sent = HashMap::new();
            for due in intent
                .parts
                .iter()
                .filter_map(|part| Due::new(intent, part, binding))
            {
                let landed = progress
                    .0
                    .get(&due.key())
                    .filter(|landed| landed.hash == due.hash());
                let objects = due.part.share.objects.iter().map(|manifest| {
                    let identity = &manifest.identity;
                    let index = landed
                        .is_none_or(|landed| !landed.objects.contains(identity))
                        .then(|| {
                            *sent.entry(identity).or_insert_with(|| {
                                plan.writes.push(Write {
                                    manifest,
                                    manager: &intent.manager,
                                    method: due.method,
                                });
                                plan.writes.len() - 1
                            })
                        });
                    (identity, index)
                });
                let objects = objects.collect();
                plan.sources.push((due, objects));
            }
        }
        plan
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// The sources that are about to overwrite what the binding has as applied.
    pub fn overwrites(&self, binding: &ResourceBinding) -> Vec<Attempt<'a>> {
        let is_applied = |due: &&Due<'_>| {
            binding
                .record(due.intent.name(), &due.part.reference)
                .is_some_and(|it| it.applied)
        };
        let dues = self.sources.iter().map(|(due, _)| due).filter(is_applied);
        dues.map(|due| Attempt {
            due: *due,
            applied: None,
            rejections: Vec::new(),
        })
        .collect()
    }

    /// Takes one outcome for each write.
    pub fn conclude(self, outcomes: &[Outcome]) -> (Vec<Attempt<'a>>, Progress) {
        let (mut attempts, mut progress) = (Vec::new(), Progress::default());
        for (due, objects) in self.sources {
            let (mut landed, mut rejections) = (HashSet::new(), Vec::new());
            for (identity, index) in &objects {
                match index.map(|index| &outcomes[index]) {
                    Some(Outcome::Rejected(cause)) => {
                        rejections.push((*identity, cause.to_string()))
                    }
                    Some(Outcome::Unfinished) => {}
                    _ => drop(landed.insert((*identity).clone())),
                }
            }
            attempts.push(Attempt {
                due,
                applied: Some(landed.len() == objects.len()),
                rejections,
            });
            progress.0.insert(
                due.key(),
                Landed {
                    hash: due.hash(),
                    objects: landed,
                },
            );
        }
        (attempts, progress)
    }
}
