//! Where each of a set's clusters stands.

use std::collections::BTreeMap;

use crate::api::TargetId;
use crate::api::cluster_api::binding_state::ApplyState;
use crate::controllers::sets::resource_sets::set_plan::ResourceSetPlan;
use crate::controllers::sets::resource_sets::{ResourceBinding, due};
use crate::targets::Target;

#[derive(Debug, Default, PartialEq)]
pub struct ClusterStanding {
    pub state: ApplyState,
    /// Empty if there is nothing to say.
    pub cause: String,
}

impl ClusterStanding {
    /// A stored state counts only if it is about what the set wants now. Otherwise the cluster is
    /// `Pending`.
    pub fn new(
        plan: &ResourceSetPlan,
        cluster: &Target,
        binding: Option<&ResourceBinding>,
    ) -> Self {
        if cluster.paused {
            return Self {
                state: ApplyState::Paused,
                cause: String::new(),
            };
        }
        let Some(binding) = binding else {
            return Self::default();
        };
        let Some(stored) = binding.state.sets.get(plan.name()) else {
            return Self::default();
        };
        let is_still_applied = || {
            binding.state.cluster_uid.as_ref() == Some(&cluster.uid)
                && plan
                    .sources
                    .iter()
                    .all(|source| due::is_settled(plan, source, binding))
        };
        let is_outdated = (stored.state == ApplyState::Applied && !is_still_applied())
            || stored.digest != due::wanted_digest(plan, binding);
        if is_outdated {
            return Self::default();
        }
        Self {
            state: stored.state,
            cause: stored.cause.clone(),
        }
    }
}

/// A set's clusters by state, each with its cause. Updating it and reading its counts cost the same
/// in a fleet of any size.
#[derive(Default)]
pub struct Tally(BTreeMap<ApplyState, BTreeMap<TargetId, String>>);

impl Tally {
    /// `standing` is `None` if the set does not select the cluster. Returns whether it has changed.
    pub fn put(&mut self, cluster: &TargetId, standing: Option<ClusterStanding>) -> bool {
        let before = self.0.iter_mut().find_map(|(state, clusters)| {
            Some(ClusterStanding {
                state: *state,
                cause: clusters.remove(cluster)?,
            })
        });
        let has_changed = before != standing;
        if let Some(ClusterStanding { state, cause }) = standing {
            self.0
                .entry(state)
                .or_default()
                .insert(cluster.clone(), cause);
        }
        has_changed
    }

    pub fn total(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    pub fn count(&self, state: ApplyState) -> usize {
        self.0.get(&state).map_or(0, BTreeMap::len)
    }

    pub fn clusters(&self, state: ApplyState) -> impl Iterator<Item = (&TargetId, &String)> {
        self.0.get(&state).into_iter().flatten()
    }

    /// For example `Applied to 1 of 4 clusters (2 unreachable, 1 paused)`.
    pub fn summary(&self) -> String {
        let words = [
            (ApplyState::Failed, "failed"),
            (ApplyState::Unreachable, "unreachable"),
            (ApplyState::Pending, "pending"),
            (ApplyState::Paused, "paused"),
        ];
        let present = words
            .into_iter()
            .filter(|(state, _)| self.count(*state) > 0);
        let others: Vec<_> = present
            .map(|(state, word)| format!("{} {word}", self.count(state)))
            .collect();
        let noun = if self.total() == 1 {
            "cluster"
        } else {
            "clusters"
        };
        let applied = format!(
            "Applied to {} of {} {noun}",
            self.count(ApplyState::Applied),
            self.total()
        );
        if others.is_empty() {
            applied
        } else {
            format!("{applied} ({})", others.join(", "))
        }
    }
}
