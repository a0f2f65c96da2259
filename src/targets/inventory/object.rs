//! What every inventory reads in the same way.

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::cluster_api::cluster::PAUSED_ANNOTATION;
use crate::api::outfitter::addon_set;
use crate::api::{Key, TargetKind, window};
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
    paused_at: Option<Timestamp>,
}

impl TargetObject {
    /// Drops the fields that are large or change with every write, and that no template needs.
    pub fn new(mut json: Value) -> Self {
        let paused_at = paused_at(&json);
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
            paused_at,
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

    /// Cluster API's annotation pauses a target of any inventory, as ours does.
    pub fn into_target(self, credentials: Result<Credentials, CredentialsError>) -> Target {
        Target {
            paused: self.annotation(PAUSED_ANNOTATION).is_some()
                || addon_set::is_paused(|key| self.annotation(key)),
            paused_at: self.paused_at,
            windows: window::of_annotation(self.annotation(window::ANNOTATION)),
            uid: self.metadata.uid.unwrap_or_default(),
            labels: self.metadata.labels.unwrap_or_default(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            credentials,
            document: self.json.to_string().into(),
        }
    }
}

/// The time of the last write by the field manager that has set an annotation to pause the object.
fn paused_at(object: &Value) -> Option<Timestamp> {
    let has_paused = |entry: &&Value| {
        let owned = entry["fieldsV1"]["f:metadata"]["f:annotations"].as_object();
        owned.is_some_and(|keys| keys.keys().any(|key| key.ends_with("/paused")))
    };
    let mut entries = object["metadata"]["managedFields"].as_array()?.iter();
    entries.find(has_paused)?["time"].as_str()?.parse().ok()
}
