//! The `outfitter.dev/state` annotation: what a binding's spec has no field for.
//!
//! This is a stored format. Fields may be added; none may change its meaning within a version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::state::{NewerFormat, VERSION};

/// A binding holds up to 100 causes, and all annotations of an object share 256 KiB.
pub const MAX_CAUSE_BYTES: usize = 512;

/// The content of the annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindingState {
    version: u32,
    /// The UID of the Cluster that the records were made for.
    #[serde(
        rename = "clusterUID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub cluster_uid: Option<String>,
    /// A digest of the server address and CA through which `kube-system` was last read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// Tells a recreated workload cluster from one that was moved or restored.
    #[serde(
        rename = "kubeSystemUID",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub kube_system_uid: Option<String>,
    #[serde(default)]
    pub sets: BTreeMap<String, SetState>,
}

impl Default for BindingState {
    fn default() -> Self {
        Self {
            version: VERSION,
            cluster_uid: None,
            server: None,
            kube_system_uid: None,
            sets: BTreeMap::new(),
        }
    }
}

impl BindingState {
    /// A damaged annotation reads as an absent one: the records in the spec still say what was
    /// applied. So does one of a newer format, which nobody may then write back.
    pub fn read(annotation: Option<&str>) -> Self {
        annotation
            .filter(|_| NewerFormat::of(annotation).is_none())
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }
}

/// Where one set stands on the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetState {
    pub state: ApplyState,
    /// A digest of the sources and hashes that the cluster is meant to have.
    pub digest: String,
    /// Why the set is not applied.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// The records that Outfitter wrote, by their fingerprint. Any other is the built-in
    /// controller's.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub written: BTreeMap<String, RecordNote>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ApplyState {
    Applied,
    #[default]
    Pending,
    Failed,
    Unreachable,
    /// Never stored, since a paused cluster's binding is left alone.
    Paused,
}

/// What Outfitter remembers about a record of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordNote {
    /// A digest of the objects for which a later source's copy was sent in place of this source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overridden: Option<String>,
    /// The source was first applied by Cluster API's controller, which may still be the field
    /// manager of some of its objects.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub taking_over: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = concat!(
        r#"{"version":1,"clusterUID":"c","server":"s","kubeSystemUID":"k","#,
        r#""sets":{"cni":{"state":"Failed","digest":"d","cause":"why","written":{"a":{},"#,
        r#""b":{"overridden":"o","takingOver":true}}}}}"#,
    );

    #[test]
    fn version_one_opens_whole() {
        assert_eq!(
            serde_json::to_string(&BindingState::read(Some(VERSION_1))).unwrap(),
            VERSION_1
        );
    }

    #[test]
    fn a_damaged_annotation_reads_as_none() {
        assert_eq!(
            BindingState::read(Some("{\"version\":")),
            BindingState::read(None)
        );
    }
}
