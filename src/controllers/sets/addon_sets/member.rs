//! One cluster, as a set sees it.

use std::collections::BTreeMap;

use super::policy::Policy;
use super::stored::AddonBinding;
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{BlockReason, DeliveryState, PriorHealth, SetEntry};
use crate::api::outfitter::addon_ledger::{AddonLedger, RevisionRecord};
use crate::targets::Target;

/// The clusters that a set selects, or has an entry on.
pub type Members = BTreeMap<TargetId, Member>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub selected: bool,
    pub stage: usize,
    pub paused: bool,
    pub unreachable: Option<String>,
    pub entry: Option<SetEntry>,
    /// The set's generation for which this process has last looked at the cluster. Until it has, a stored
    /// `Ready` may be hours old, and opens no stage.
    pub checked: Option<i64>,
}

impl Member {
    /// `None` if the cluster is nothing to the set.
    pub fn new(
        set: &str,
        policy: &Policy,
        cluster: &Target,
        binding: Option<&AddonBinding>,
    ) -> Option<Self> {
        let mut entry = binding.and_then(|binding| binding.spec.entry(set)).cloned();
        // The records may be those of an earlier cluster of this name.
        if let Some(entry) = entry.as_mut().filter(|it| it.state == DeliveryState::Ready)
            && binding.is_some_and(|binding| binding.owner.as_ref() != Some(&cluster.uid))
        {
            entry.state = DeliveryState::Progressing;
        }
        let selected = policy.selects(&cluster.labels);
        let unreachable = binding.and_then(|binding| binding.spec.unreachable.clone());
        let (stage, paused) = (policy.stage(&cluster.labels), cluster.paused);
        (selected || entry.is_some()).then_some(Self {
            selected,
            stage,
            paused,
            unreachable,
            entry,
            checked: None,
        })
    }

    /// Its entry, if the set has a revision there and has not let go of it.
    pub fn held(&self) -> Option<&SetEntry> {
        self.entry
            .as_ref()
            .filter(|entry| entry.revision.is_some() && entry.state != DeliveryState::Left)
    }

    pub fn revision(&self) -> Option<&str> {
        self.held()?.revision.as_deref()
    }

    pub fn state(&self) -> Option<DeliveryState> {
        self.held().map(|entry| entry.state)
    }

    /// Whether it has this revision or is getting it. A failure from before a retry does not count.
    pub fn is_on(&self, record: &RevisionRecord) -> bool {
        self.revision() == Some(&record.id)
            && self
                .held()
                .is_some_and(|entry| entry.attempt == record.number || !entry.state.is_failure())
    }

    pub fn block_reason(&self, revision: &str) -> Option<BlockReason> {
        self.entry
            .as_ref()?
            .obstacle
            .as_ref()
            .filter(|it| it.revision == revision)
            .map(|obstacle| obstacle.reason)
    }

    /// How it stands towards the next revision that it gets. What an unproven revision did to it does not excuse
    /// it: it was healthy before that.
    pub fn before_next(&self, ledger: &AddonLedger) -> PriorHealth {
        match self.held().zip(self.revision()) {
            None => PriorHealth::Absent,
            Some((entry, _)) if entry.state == DeliveryState::Ready => PriorHealth::Healthy,
            Some((entry, revision)) if entry.state.is_open() || ledger.is_unproven(revision) => {
                entry.before
            }
            Some(_) => PriorHealth::Unhealthy,
        }
    }
}

/// What messages call a target, within its namespace.
pub fn short_name(target: &TargetId) -> String {
    match target {
        TargetId::Cluster(key) => key.name.clone(),
        _ => format!("providerconfig/{}", target.key().name),
    }
}
