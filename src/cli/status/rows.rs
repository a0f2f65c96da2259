//! The rows of `status`, and what sets of both kinds have in common in making them.

use jiff::Timestamp;
use serde::Serialize;

use super::read::StatusSnapshot;
use super::{addon_rows, claim_rows, object_rows, resource_set_rows};
use crate::api::Key;
use crate::api::outfitter::addon_set;
use crate::api::selector::LabelSelector;
use crate::targets::Target;

/// In the order in which rows are shown: problems first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum RowState {
    Failed,
    Unreachable,
    /// The cluster has an older version of the set.
    Outdated,
    Pending,
    Paused,
    /// Such a row is shown only under `--cluster`.
    NotSelected,
    Applied,
}

impl RowState {
    /// Whether waiting would change nothing.
    pub fn is_final(self) -> bool {
        self >= Self::Paused
    }

    pub fn because(self, message: impl Into<String>) -> RowVerdict {
        RowVerdict {
            state: self,
            message: message.into(),
            since: None,
        }
    }
}

/// A row's state, and the reason for it.
pub struct RowVerdict {
    pub state: RowState,
    pub message: String,
    pub since: Option<Timestamp>,
}

impl RowVerdict {
    #[must_use]
    pub fn since(self, since: Option<Timestamp>) -> Self {
        Self { since, ..self }
    }
}

/// This is the output of `-o json`: fields may be added, and none may change.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct StatusRow {
    pub state: RowState,
    pub namespace: String,
    /// Empty for an Object or a claim.
    pub set: String,
    /// The name of the Object or claim; empty for a set.
    pub object: String,
    /// The Cluster, or an Object's config. Empty if the row is about the set as a whole.
    pub cluster: String,
    pub message: String,
    /// ClusterResourceSet, AddonSet, Object, or the kind of a claim.
    pub kind: String,
    /// The cluster's stage in an AddonSet.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stage: String,
    /// When the row came to be in its state, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

impl StatusRow {
    pub fn of_set(kind: &str, set: &Key, cluster: &str, verdict: RowVerdict) -> Self {
        Self {
            set: set.name.clone(),
            ..Self::of_object(kind, set.sibling(""), cluster, verdict)
        }
    }

    pub fn of_object(kind: &str, key: Key, cluster: &str, verdict: RowVerdict) -> Self {
        Self {
            state: verdict.state,
            namespace: key.namespace,
            set: String::new(),
            object: key.name,
            cluster: cluster.into(),
            message: verdict.message,
            kind: kind.into(),
            stage: String::new(),
            since: verdict.since,
        }
    }

    pub fn is_of_addon_set(&self) -> bool {
        self.kind == addon_set::KIND && !self.set.is_empty()
    }

    pub fn is_about_a_whole_set(&self) -> bool {
        !self.set.is_empty() && self.cluster.is_empty()
    }
}

/// The rows of every set and Object, problems first. With `only_cluster`, only those of the cluster
/// of that name.
pub fn all(snapshot: &StatusSnapshot, only_cluster: Option<&str>) -> Vec<StatusRow> {
    let mut rows = resource_set_rows::rows(snapshot, only_cluster);
    rows.extend(object_rows::rows(snapshot, only_cluster));
    rows.extend(claim_rows::rows(snapshot).filter(|_| only_cluster.is_none()));
    for set in &snapshot.addon_sets {
        rows.extend(addon_rows::rows(snapshot, set, only_cluster));
    }
    rows.sort();
    rows
}

/// Why a set with this selector does nothing on the cluster. `None` if it works there.
pub fn why_skipped(selector: &LabelSelector, cluster: &Target) -> Option<RowVerdict> {
    let mismatch = match selector.validate() {
        Ok(()) => selector.mismatch(&cluster.labels),
        Err(error) => Some(error.to_string()),
    };
    if let Some(why) = mismatch {
        Some(RowState::NotSelected.because(format!("the selector does not match, because {why}")))
    } else if cluster.deleting {
        Some(RowState::NotSelected.because("the Cluster is being deleted"))
    } else if cluster.paused {
        Some(
            RowState::Paused
                .because("the cluster is paused, by an annotation such as outfitter.dev/paused or by spec.paused")
                .since(cluster.paused_at),
        )
    } else {
        None
    }
}
