//! The part of an Object that is kept in memory.

use kube::core::ObjectMeta;
use serde_json::Value;

use super::{at_provider, metadata};
use crate::api::condition::Condition;
use crate::api::provider_kubernetes::object::{
    FINALIZER, ObjectSpec, ObjectStatus, ReferenceStatus, Referent,
};
use crate::api::{Stored, finalizer};
use crate::runtime::Mirrored;

#[derive(Debug, PartialEq)]
pub struct StoredObject {
    pub metadata: ObjectMeta,
    pub spec: ObjectSpec,
    /// A JSON patch can add a field to the status only if there is a status.
    pub has_status: bool,
    pub conditions: Vec<Condition>,
    pub references: Vec<ReferenceStatus>,
    pub at_provider: Option<AtProviderSummary>,
}

/// Stands in for `status.atProvider.manifest`, which is as large as the target.
#[derive(Debug, PartialEq)]
pub struct AtProviderSummary {
    pub target: Referent,
    pub digest: String,
}

/// The API server has stored the manifest as JSON, so only its depth can keep it from parsing.
#[derive(Debug, thiserror::Error)]
#[error("the manifest is nested too deeply")]
pub struct ManifestTooDeep;

impl Mirrored for StoredObject {
    type Stored = Stored<ObjectSpec, Option<ObjectStatus>>;

    fn shrink(stored: Self::Stored) -> Self {
        let stored = metadata::trim(stored);
        let has_status = stored.status.is_some();
        let status = stored.status.unwrap_or_default();
        let observed = status
            .at_provider
            .and_then(|at_provider| at_provider.manifest?.text().parse::<Value>().ok());
        Self {
            metadata: stored.metadata,
            spec: stored.spec,
            has_status,
            conditions: status.conditions,
            references: status.references,
            at_provider: observed.map(|manifest| AtProviderSummary {
                target: identity(&manifest),
                digest: at_provider::digest(&manifest),
            }),
        }
    }
}

impl StoredObject {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        metadata::annotation(&self.metadata, key)
    }

    pub fn has_finalizer(&self) -> bool {
        finalizer::has(&self.metadata, FINALIZER)
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether no pass has written the Object's status yet.
    pub fn is_new(&self) -> bool {
        self.conditions.is_empty()
    }

    /// The manifest as it is stored, before any patch.
    pub fn manifest(&self) -> Result<Value, ManifestTooDeep> {
        let text = self.spec.for_provider.manifest.text();
        text.parse().map_err(|_| ManifestTooDeep)
    }
}

/// Which resource a manifest describes.
pub fn identity(manifest: &Value) -> Referent {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Referent {
        api_version: text(&manifest["apiVersion"]),
        kind: text(&manifest["kind"]),
        namespace: text(&manifest["metadata"]["namespace"]),
        name: text(&manifest["metadata"]["name"]),
    }
}
