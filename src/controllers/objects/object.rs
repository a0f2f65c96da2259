//! What is held of an Object.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::at_provider;
use crate::api::STATE_ANNOTATION;
use crate::api::condition::Condition;
use crate::api::provider_kubernetes::object::{
    EXTERNAL_NAME_ANNOTATION, FINALIZER, ObjectSpec, ObjectStatus, ReferenceStatus, Referent,
};
use crate::apply::LAST_APPLIED;
use crate::runtime::Mirrored;

#[derive(Debug, PartialEq)]
pub struct Object {
    pub metadata: ObjectMeta,
    pub spec: ObjectSpec,
    pub has_status: bool,
    pub conditions: Vec<Condition>,
    pub references: Vec<ReferenceStatus>,
    /// Of `status.atProvider.manifest`, only which object it is and a digest.
    pub at_provider: Option<(Referent, String)>,
}

#[derive(Deserialize)]
pub struct Stored {
    metadata: ObjectMeta,
    spec: ObjectSpec,
    status: Option<ObjectStatus>,
}

impl Mirrored for Object {
    type Stored = Stored;

    fn shrink(
        Stored {
            metadata,
            spec,
            status,
        }: Stored,
    ) -> Self {
        let has_status = status.is_some();
        let ObjectStatus {
            at_provider,
            conditions,
            references,
            ..
        } = status.unwrap_or_default();
        let observed = at_provider.and_then(|it| it.manifest?.text().parse::<Value>().ok());
        let at_provider =
            observed.map(|manifest| (identity(&manifest), at_provider::digest(&manifest)));
        Self {
            metadata: slim(metadata),
            spec,
            has_status,
            conditions,
            references,
            at_provider,
        }
    }
}

impl Object {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        annotation(&self.metadata, key)
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata
            .finalizers
            .iter()
            .flatten()
            .any(|finalizer| finalizer == FINALIZER)
    }

    /// The manifest as it is stored, before any patch.
    pub fn manifest(&self) -> Result<Value, String> {
        self.spec
            .for_provider
            .manifest
            .text()
            .parse()
            .map_err(|_| "the manifest is nested too deeply".into())
    }
}

/// Which object a manifest describes.
pub fn identity(manifest: &Value) -> Referent {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Referent {
        api_version: text(&manifest["apiVersion"]),
        kind: text(&manifest["kind"]),
        namespace: text(&manifest["metadata"]["namespace"]),
        name: text(&manifest["metadata"]["name"]),
    }
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

pub fn slim(mut metadata: ObjectMeta) -> ObjectMeta {
    metadata.managed_fields = None;
    metadata
        .annotations
        .as_mut()
        .and_then(|annotations| annotations.remove(LAST_APPLIED));
    metadata
}

/// Whether the metadata differs in more than what our own writes add. An edit of the spec shows in the generation.
pub fn is_edited(old: &ObjectMeta, new: &ObjectMeta) -> bool {
    let others = |metadata: &ObjectMeta| {
        let mut metadata = ObjectMeta {
            resource_version: None,
            ..metadata.clone()
        };
        metadata
            .finalizers
            .get_or_insert_default()
            .retain(|finalizer| finalizer != FINALIZER);
        metadata
            .annotations
            .get_or_insert_default()
            .retain(|key, _| key != STATE_ANNOTATION && key != EXTERNAL_NAME_ANNOTATION);
        metadata
    };
    let ours = |it: &ObjectMeta| {
        [
            annotation(it, STATE_ANNOTATION).is_some(),
            it.finalizers.iter().flatten().any(|it| it == FINALIZER),
        ]
    };
    others(old) != others(new)
        || ours(old)
            .into_iter()
            .zip(ours(new))
            .any(|(had, has)| had && !has)
}
