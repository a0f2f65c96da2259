//! What every inventory reads in the same way.

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::cluster_api::cluster::PAUSED_ANNOTATION;
use crate::api::{Key, TargetKind};
use crate::apply::LAST_APPLIED;
use crate::targets::{Credentials, CredentialsError, Target};

/// The annotations in which kapp and Rancher copy a whole object, as kubectl does in its own.
const COPIES: [&str; 3] = [
    "kapp.k14s.io/original",
    "kapp.k14s.io/original-diff",
    "objectset.rio.cattle.io/applied",
];

/// A hub object on its way to becoming a [`Target`].
pub(super) struct TargetObject {
    pub metadata: ObjectMeta,
    pub json: Value,
}

impl TargetObject {
    /// Drops the fields that are large or change with every write, and that no template needs.
    pub fn new(mut json: Value) -> Self {
        let unread = [
            ("/metadata", "managedFields"),
            ("/metadata", "resourceVersion"),
            ("/metadata/annotations", LAST_APPLIED),
        ];
        for (parent, field) in unread {
            if let Some(Value::Object(fields)) = json.pointer_mut(parent) {
                fields.remove(field);
            }
        }
        Self {
            metadata: ObjectMeta::deserialize(&json["metadata"]).unwrap_or_default(),
            json,
        }
    }

    /// Only its metadata.
    pub fn of_secret(secret: &Value, kind: TargetKind) -> Self {
        Self::new(json!({"kind": kind, "metadata": secret["metadata"]})).without_copies()
    }

    pub fn without_copies(mut self) -> Self {
        if let Some(Value::Object(annotations)) = self.json.pointer_mut("/metadata/annotations") {
            annotations.retain(|key, _| !COPIES.contains(&key.as_str()));
        }
        self
    }

    pub fn key(&self) -> Key {
        let part = |part: &Option<String>| part.clone().unwrap_or_default();
        Key::new(part(&self.metadata.namespace), part(&self.metadata.name))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        let annotations = self.metadata.annotations.as_ref()?;
        annotations.get(key).map(String::as_str)
    }

    /// Cluster API's annotation pauses a target of any inventory.
    pub fn into_target(self, credentials: Result<Credentials, CredentialsError>) -> Target {
        Target {
            paused: self.annotation(PAUSED_ANNOTATION).is_some(),
            uid: self.metadata.uid.unwrap_or_default(),
            labels: self.metadata.labels.unwrap_or_default(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            credentials,
            document: self.json.to_string().into(),
        }
    }
}
