//! The `outfitter.dev/state` annotation of an `AddonSet`: its revisions, its rollout and its
//! withdrawals.
//!
//! This is a stored format. Fields may be added; none may change its meaning within a version.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::state::VERSION;

/// What an AddonSet must remember across restarts, restores and moves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AddonLedger {
    version: u32,
    /// The set's name, so that a copy of the set under another name does not inherit its history.
    set: String,
    /// The recent revisions, oldest first.
    pub history: Vec<RevisionRecord>,
    /// The id of the newest revision: the latest content of the sources that could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<String>,
    /// The id of the last revision that passed every stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
    /// The stages that the current revision has passed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<String>,
    /// The name of the open stage, and since when it has been healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaking: Option<(String, Timestamp)>,
    /// What `soaking` was when that stage's gate passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gated: Option<(String, Timestamp)>,
    /// For each stage that has a size, the lots of its clusters in this rollout.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub drawn: BTreeMap<String, Arc<BTreeSet<u32>>>,
    /// The id of the revision that waits for no window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows_ignored_for: Option<String>,
    /// The last value of the retry annotation that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retried: Option<String>,
    /// A digest of the last selector that matched a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Digests of the withdrawals that are allowed and have not ended.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub permits: BTreeSet<String>,
    /// For the last hour, when withdrawals ended and how many did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<(Timestamp, usize)>,
    /// How many approvals have been used. The count is a part of the next approval's digest, so
    /// that none can be used twice.
    pub approvals: u32,
    /// Since when withdrawals have been waiting for an approval. It is a part of that approval's
    /// digest too, so that one which was given for an earlier wait does not fit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Timestamp>,
}

/// One revision in the set's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RevisionRecord {
    pub id: String,
    /// Counts the set's rollouts. A retry gives the revision a new number.
    pub number: u32,
    pub began: Timestamp,
    pub phase: Phase,
    /// Why the rollout stopped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// A digest of which objects its manifests forbid to delete, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keeps: Option<String>,
    /// Its charts, and its sources from outside the hub.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourcePin>,
}

/// Which version of a source a revision holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourcePin {
    pub name: String,
    #[serde(flatten)]
    pub found: SourceVersion,
    /// A digest of where it was fetched. Empty for a chart in a ConfigMap or Secret.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub place: String,
    /// The `version` that the spec had, such as a range.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub asked: String,
    /// A digest of the last value of the refresh annotation that was acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshed: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceVersion {
    /// The chart's version, or the tag or branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The SHA-256 of the OCI manifest, or else of the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The id of the Git commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

/// For example `cilium 1.20.0 (4f1c09aa)`, with the beginning of the digest or commit.
impl fmt::Display for SourcePin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = &self.found;
        f.write_str(&self.name)?;
        if let Some(version) = &found.version {
            write!(f, " {version}")?;
        }
        match found.commit.as_ref().or(found.digest.as_ref()) {
            Some(id) => write!(f, " ({:.8})", id.trim_start_matches("sha256:")),
            None => Ok(()),
        }
    }
}

/// How far a revision's rollout has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Rolling,
    Completed,
    // The sources changed again before the rollout had ended.
    Superseded,
    Halted,
    RolledBack,
}

impl AddonLedger {
    /// A damaged annotation reads as an absent one: the bindings still say what each cluster has.
    pub fn read(set: &str, annotation: Option<&str>) -> Self {
        let stored = annotation.and_then(|text| serde_json::from_str::<Self>(text).ok());
        match stored {
            Some(ledger) if ledger.set == set => ledger,
            _ => Self {
                version: VERSION,
                set: set.into(),
                ..Self::default()
            },
        }
    }

    pub fn record(&self, id: &str) -> Option<&RevisionRecord> {
        self.history.iter().find(|record| record.id == id)
    }

    /// The record of the current revision.
    pub fn newest(&self) -> Option<&RevisionRecord> {
        self.record(self.current.as_ref()?)
    }

    pub fn last_completed(&self) -> Option<&RevisionRecord> {
        self.record(self.completed.as_ref()?)
    }

    /// The phase of the current revision.
    pub fn phase(&self) -> Option<Phase> {
        self.newest().map(|record| record.phase)
    }

    /// The revision that every cluster is meant to end on.
    pub fn goal(&self) -> Option<&RevisionRecord> {
        if self.phase() == Some(Phase::RolledBack) {
            self.last_completed()
        } else {
            self.newest()
        }
    }

    /// The revision that someone means by its id, or by its number.
    pub fn find(&self, name: &str) -> Option<&RevisionRecord> {
        let mut history = self.history.iter();
        history.find(|record| record.id == name || record.number.to_string() == name)
    }

    /// Where a rollback goes by default: the newest completed revision before the [goal](Self::goal).
    pub fn previous(&self) -> Option<&RevisionRecord> {
        let goal = self.goal()?.number;
        let mut history = self.history.iter();
        history.rfind(|record| record.number < goal && record.phase == Phase::Completed)
    }

    /// Whether a change of revision is a rollback: from an unproven one to the last completed one.
    pub fn is_return(&self, from: &str, to: &str) -> bool {
        self.completed.as_deref() == Some(to) && self.is_unproven(from)
    }

    /// Whether the revision is newer than the last completed one. False if it is not in the
    /// history.
    pub fn is_unproven(&self, id: &str) -> bool {
        self.record(id).is_some_and(|record| {
            self.last_completed()
                .is_none_or(|completed| record.number > completed.number)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = concat!(
        r#"{"version":1,"set":"cni","history":[{"id":"a","number":1,"#,
        r#""began":"2026-01-02T03:04:05Z","phase":"RolledBack","cause":"why"}],"current":"a","#,
        r#""completed":"b","passed":["canary"],"soaking":["eu","2026-01-02T03:04:05Z"],"#,
        r#""retried":"1","selector":"s","permits":["p"],"withdrawn":[["2026-01-02T03:04:05Z",2]],"#,
        r#""approvals":3}"#,
    );

    #[test]
    fn version_one_opens_whole() {
        assert_eq!(
            serde_json::to_string(&AddonLedger::read("cni", Some(VERSION_1))).unwrap(),
            VERSION_1
        );
    }

    #[test]
    fn damage_and_the_past_of_another_set_read_as_none() {
        assert_eq!(
            AddonLedger::read("copy", Some(VERSION_1)),
            AddonLedger::read("copy", None)
        );
        assert_eq!(
            AddonLedger::read("cni", Some("{")),
            AddonLedger::read("cni", None)
        );
    }
}
