//! One cluster, as a set sees it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use jiff::Timestamp;

use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, PriorHealth, SetEntry};
use crate::api::outfitter::addon_ledger::{AddonLedger, RevisionRecord};
use crate::api::window::Closed;
use crate::controllers::sets::addon_sets::{AddonBinding, Policy};
use crate::targets::Candidate;

/// The clusters that a set selects, or that have an entry for it in their binding.
pub type Members = BTreeMap<TargetId, Member>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub selected: bool,
    /// The index of the stage that its labels put it in. One with a size may draw it from the last.
    pub stage: usize,
    /// The number by which it is drawn, if a stage has a size.
    pub lot: Option<u32>,
    /// Set if it was outside its windows when it was last looked at.
    pub closed: Option<Closed>,
    pub paused: bool,
    /// Why it cannot be reached, if it cannot.
    pub unreachable: Option<String>,
    /// A hash of the UID of its `kube-system`, by which two targets show to be one cluster.
    pub cluster: Option<u64>,
    pub entry: Option<Arc<SetEntry>>,
    /// The set's generation at which this process has last looked at the cluster. Until it has, a
    /// stored `Ready` may be hours old, and passes no stage.
    pub checked: Option<i64>,
    /// The last [roll call](super::RolloutWait::RollCall) that it has answered.
    pub answered: Option<Timestamp>,
}

impl Member {
    /// `None` if the set neither selects the cluster nor has an entry in its binding.
    pub fn new(
        policy: &Policy,
        candidate: &Candidate,
        binding: Option<&AddonBinding>,
        now: Timestamp,
    ) -> Option<Self> {
        let target = &candidate.target;
        let entry =
            binding.and_then(|it| it.spec.entry_of(&policy.reach.set, candidate.namespace()));
        let mut member = Self::of_entry(policy, candidate, entry)?;
        member.closed = policy.closed(target, now);
        member.paused = target.paused;
        let Some(binding) = binding else {
            return Some(member);
        };
        member.unreachable.clone_from(&binding.spec.unreachable);
        member.cluster = (binding.spec.kube_system_uid.as_ref())
            .map(|uid| BuildHasherDefault::<DefaultHasher>::default().hash_one(uid));
        // The binding may be that of an earlier cluster of this name.
        if let Some(entry) = &mut member.entry
            && entry.state == DeliveryState::Ready
            && binding.owner.as_ref() != Some(&target.uid)
        {
            Arc::make_mut(entry).state = DeliveryState::Progressing;
        }
        Some(member)
    }

    /// Like [`Self::new`], for a cluster that is open and answers, and whose entry is known to be its own.
    pub fn of_entry(
        policy: &Policy,
        candidate: &Candidate,
        entry: Option<&Arc<SetEntry>>,
    ) -> Option<Self> {
        let selected = if policy.reach.can_judge(candidate) {
            policy.reach.selects(candidate)
        } else {
            entry.is_some_and(|entry| entry.state != DeliveryState::Left)
        };
        if !selected && entry.is_none() {
            return None;
        }
        let rules = policy.rules.as_ref();
        Some(Self {
            selected,
            stage: rules.map_or(0, |rules| rules.stage_by_labels(&candidate.target.labels)),
            lot: rules.and_then(|rules| rules.lot(|| policy.reach.name_of(&candidate.id))),
            entry: entry.cloned(),
            ..Self::default()
        })
    }

    /// Its entry, if the set has a revision there and has not left the cluster.
    pub fn held(&self) -> Option<&SetEntry> {
        let entry = self.entry.as_deref();
        entry.filter(|entry| entry.revision.is_some() && entry.state != DeliveryState::Left)
    }

    pub fn revision(&self) -> Option<&str> {
        self.held()?.revision.as_deref()
    }

    pub fn state(&self) -> Option<DeliveryState> {
        self.held().map(|entry| entry.state)
    }

    /// Whether it has this revision or is getting it. A cluster that failed on it before a retry
    /// does not, so that it is offered the revision again.
    pub fn is_on(&self, record: &RevisionRecord) -> bool {
        self.held().is_some_and(|entry| {
            entry.revision.as_ref() == Some(&record.id)
                && (entry.attempt == record.number || !entry.state.is_failure())
        })
    }

    /// Whether it takes no update, or would prove nothing by one, until a person has acted.
    pub fn is_set_aside(&self) -> bool {
        self.paused
            || self.held().is_some_and(|entry| !entry.paused.is_empty())
            || (self.held().and(self.closed.as_ref())).is_some_and(|it| it.opening().is_none())
    }

    /// Whether it is closed to this revision. A first delivery and a rollback do not wait.
    pub fn awaits_window_for(&self, revision: &str, ledger: &AddonLedger) -> bool {
        self.closed.is_some()
            && (self.revision()).is_some_and(|held| !ledger.is_return(held, revision))
            && ledger.windows_ignored_for.as_deref() != Some(revision)
    }

    /// Why the cluster cannot take this revision, if its binding says so.
    pub fn block_reason(&self, revision: &str) -> Option<BlockReason> {
        let obstacle = self.entry.as_ref()?.obstacle.as_ref()?;
        if obstacle.revision == revision {
            Some(obstacle.reason)
        } else {
            None
        }
    }

    /// The ids of the revisions that came after the cluster's and keep other objects from deletion.
    /// Of those that keep the same objects, the last stands for all.
    pub fn missed_keepers<'a>(&self, ledger: &'a AddonLedger) -> Vec<&'a str> {
        let Some((entry, held)) = self
            .entry
            .as_ref()
            .and_then(|it| Some((it, it.revision.as_ref()?)))
        else {
            return Vec::new();
        };
        let known = ledger.record(held).and_then(|record| record.keeps.as_ref());
        let mut by_digest = BTreeMap::new();
        for record in ledger
            .history
            .iter()
            .filter(|record| record.number > entry.attempt)
        {
            if let Some(keeps) = record.keeps.as_ref().filter(|keeps| Some(*keeps) != known) {
                by_digest.insert(keeps, record.id.as_str());
            }
        }
        by_digest.into_values().collect()
    }

    /// The cluster's health before its next revision.
    ///
    /// If an unfinished rollout has broken it, this is its health from before that rollout, so that
    /// a second bad revision still counts toward `maxFailures`.
    pub fn health_before_next(&self, ledger: &AddonLedger) -> PriorHealth {
        let Some((entry, revision)) = self.held().zip(self.revision()) else {
            return PriorHealth::Absent;
        };
        if entry.state == DeliveryState::Ready {
            PriorHealth::Healthy
        } else if entry.state.is_open() || ledger.is_unproven(revision) {
            entry.before
        } else {
            PriorHealth::Unhealthy
        }
    }
}
