//! What a binding records of each chart that a set has on a cluster.
//!
//! This is a stored format. Fields may be added; none may change its meaning.

use std::collections::BTreeSet;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Key;

/// One chart on the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct ReleaseEntry {
    /// The release's name.
    pub name: String,
    /// The release's namespace.
    pub namespace: String,
    /// A digest of the chart, and of its values and patches as they are filled in for the cluster.
    pub inputs: String,
    /// A digest of what the chart rendered to. Hooks run only when this changes.
    pub output: String,
    /// The number that the chart saw as the release's revision.
    pub revision: u32,
    /// True if the chart was rendered as an install, and not as an upgrade.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub install: bool,
    /// The time that the chart saw as now.
    pub stored_at: Time,
    /// True once the first delivery has completed, or the release was taken over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub installed: bool,
    /// True if generated values or lookups are kept in the Secret outfitter.release.NAME, on the
    /// cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_record: bool,
    /// True if the chart has hooks that run when it is removed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_delete_hooks: bool,
    /// The last skipHooks of the set. It holds once the set no longer names the release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_hooks: bool,
    /// The last skipCrds of the set. It holds once the set no longer names the release.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_crds: bool,
    /// Present while hooks are due or running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<HookRun>,
    /// The names of the Secrets of the Helm release that is being taken over. They are deleted
    /// once the set is healthy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub helm_secrets: Vec<String>,
}

impl ReleaseEntry {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is(&self, release: &Key) -> bool {
        self.name == release.name && self.namespace == release.namespace
    }

    pub fn phase(&self) -> Option<HookPhase> {
        self.hooks.as_ref().map(|run| run.phase)
    }
}

/// What a set's charts were rendered from for a cluster. While it holds, they come out the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RenderBasis {
    /// A digest of the revision, the values of its expressions, and the set's rules for writing.
    pub inputs: String,
    /// What the charts asked about the cluster's APIs.
    #[serde(default)]
    pub apis: ApiQuestions,
    /// A digest of the cluster's version, and of its answers to that.
    pub answers: String,
    /// When a certificate has to be issued again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_at: Option<Time>,
}

// Only this much is discovered, since full discovery is slow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApiQuestions {
    /// Each is group/version, or group/version/Kind.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub asked: BTreeSet<String>,
    /// True if a chart reads the whole list of APIs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_all: bool,
}

impl ApiQuestions {
    pub fn add(&mut self, more: &Self) {
        self.asked.extend(more.asked.iter().cloned());
        self.needs_all |= more.needs_all;
    }
}

/// How far the hooks of one event have come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    /// The event whose hooks are due.
    pub phase: HookPhase,
    /// Tells this run's objects from those that an earlier run has left.
    pub id: String,
    /// How many of the hooks have succeeded.
    #[serde(default)]
    pub done: u32,
    /// The Job or Pod that has been created, and has not been seen to end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running: Option<RunningHook>,
    /// Why the next hook has failed. It runs again with `outfitter retry`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The value that the set's retry annotation had when a delete hook failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
}

/// A hook that is waited for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunningHook {
    /// The object's API group and version.
    pub api_version: String,
    /// Job or Pod.
    pub kind: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HookPhase {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
}

impl HookPhase {
    /// The phase that follows once the objects have been written or deleted. `None` after the last.
    pub fn next(self) -> Option<Self> {
        match self {
            Self::PreInstall => Some(Self::PostInstall),
            Self::PreUpgrade => Some(Self::PostUpgrade),
            Self::PreRollback => Some(Self::PostRollback),
            Self::PreDelete => Some(Self::PostDelete),
            Self::PostInstall | Self::PostUpgrade | Self::PostRollback | Self::PostDelete => None,
        }
    }

    pub fn precedes_objects(self) -> bool {
        self.next().is_some()
    }

    pub fn is_deletion(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }
}

impl fmt::Display for HookPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
