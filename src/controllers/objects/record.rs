//! The `outfitter.dev/state` annotation of an Object, which records what its deletion must undo.
//!
//! It is written before what it records is done. This is a stored format: fields may be added, and
//! none may change its meaning within a version.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::{StoredObject, identity};
use super::references;
use crate::api::provider_kubernetes::object::{EXTERNAL_NAME_ANNOTATION, FINALIZER, Referent};
use crate::api::state::VERSION;
use crate::api::{Key, Kind, STATE_ANNOTATION, finalizer};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectRecord {
    version: u32,
    /// The key of the Object that this was written for. A copy of an Object has the same
    /// annotation, and must not delete the original's target.
    object: String,
    /// The target, as the manifest names it after its patches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Referent>,
    /// The config through which the target was reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    config: Option<String>,
    /// When the target was recorded, the policy did not allow its deletion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// The resources that may have this Object's reference finalizer.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub referents: BTreeSet<Referent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    abandoned: Option<AbandonedTarget>,
}

/// An earlier target that an edit has left behind. It is stored as a list of two items.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, i64)", into = "(String, i64)")]
struct AbandonedTarget {
    description: String,
    /// The Object's generation when the target was left.
    generation: i64,
}

impl From<(String, i64)> for AbandonedTarget {
    fn from((description, generation): (String, i64)) -> Self {
        Self {
            description,
            generation,
        }
    }
}

impl From<AbandonedTarget> for (String, i64) {
    fn from(abandoned: AbandonedTarget) -> Self {
        (abandoned.description, abandoned.generation)
    }
}

impl ObjectRecord {
    pub fn of(key: &Key, object: &StoredObject) -> Self {
        let blank = Self {
            version: VERSION,
            object: key.to_string(),
            ..Self::default()
        };
        let stored = object
            .annotation(STATE_ANNOTATION)
            .and_then(|text| serde_json::from_str::<Self>(text).ok());
        match stored {
            Some(stored) if stored.object == blank.object => stored,
            None if object.has_finalizer() => Self::inherited(object, blank),
            _ => blank,
        }
    }

    /// The record of an Object that provider-kubernetes has managed. That keeps no record, but the
    /// status names the target, and failing that the manifest does.
    fn inherited(object: &StoredObject, blank: Self) -> Self {
        let target = match &object.at_provider {
            Some(observed) => Some(observed.target.clone()),
            None => unpatched_target(object),
        };
        // `kubectl replace` removes the annotation too. Only the status then has the earlier
        // references.
        let mut referents = references::listed(&object.spec);
        referents.extend(object.references.iter().map(|status| &status.referent));
        Self {
            target,
            referents: referents.into_iter().cloned().collect(),
            ..blank
        }
    }

    /// The target that may be deleted through `config`, if there is one.
    ///
    /// An edit that was never carried out may have changed the manifest along with the policy or
    /// the config. The new permission or config is then meant for the new target, and must not be
    /// used on the recorded one.
    pub fn target_to_delete(&self, object: &StoredObject, config: &str) -> Option<&Referent> {
        let target = self.target.as_ref()?;
        let is_same_config = self
            .config
            .as_ref()
            .is_none_or(|recorded| recorded == config);
        if is_same_config && !self.kept {
            return Some(target);
        }
        let named = unpatched_target(object)?;
        is_same_resource(&named, target).then_some(target)
    }

    /// Records the present target. Returns whether that has just left another one behind.
    pub fn set_target(&mut self, target: Referent, config: String, generation: i64) -> bool {
        self.abandoned
            .take_if(|abandoned| abandoned.generation != generation);
        let old_config = self.config.as_ref().unwrap_or(&config);
        let mut has_moved = false;
        if let Some(old) = &self.target
            && (!is_same_resource(old, &target) || *old_config != config)
        {
            let description = format!("{old}, reached through {old_config},");
            self.abandoned = Some(AbandonedTarget {
                description,
                generation,
            });
            has_moved = true;
        }
        self.target = Some(target);
        self.config = Some(config);
        has_moved
    }

    /// What the user is told, until the next edit, if a target was left behind.
    pub fn abandonment_note(&self) -> Option<String> {
        let target = &self.abandoned.as_ref()?.description;
        Some(format!(
            "the earlier target {target} is no longer managed and was not deleted"
        ))
    }

    /// The merge patch that stores this record, our finalizer and the external name. It fails if
    /// the Object has changed. `None` if all three are in place.
    pub fn patch(&self, object: &StoredObject) -> Option<Value> {
        let text = serde_json::to_string(self).unwrap_or_default();
        let external_name = object
            .annotation(EXTERNAL_NAME_ANNOTATION)
            .filter(|name| !name.is_empty());
        let is_stored =
            external_name.is_some() && object.annotation(STATE_ANNOTATION) == Some(&text);
        let mut patch = match finalizer::add(&object.metadata, FINALIZER) {
            Some(patch) => patch,
            None if is_stored => return None,
            None => json!({"metadata": {"resourceVersion": object.metadata.resource_version}}),
        };
        patch["metadata"]["annotations"] = json!({
            STATE_ANNOTATION: text,
            EXTERNAL_NAME_ANNOTATION: external_name.unwrap_or(object.name()),
        });
        Some(patch)
    }
}

/// The target that the stored manifest names, before any patch. `None` if it does not parse.
fn unpatched_target(object: &StoredObject) -> Option<Referent> {
    let mut target = identity(&object.manifest().ok()?);
    if target.name.is_empty() {
        target.name = object.name().into();
    }
    Some(target)
}

/// Whether both name one resource, in any API version. If `located` is cluster-scoped, a namespace
/// that the user has `written` is ignored.
pub fn is_same_resource(written: &Referent, located: &Referent) -> bool {
    Kind::group_of(&written.api_version) == Kind::group_of(&located.api_version)
        && written.kind == located.kind
        && written.name == located.name
        && (written.namespace == located.namespace || located.namespace.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Mirrored;

    const VERSION_1: &str = concat!(
        r#"{"version":1,"object":"a","#,
        r#""target":{"apiVersion":"v1","kind":"Secret","namespace":"n","name":"t"},"#,
        r#""config":"ProviderConfig c","kept":true,"#,
        r#""referents":[{"apiVersion":"v1","kind":"Node","name":"r"}],"abandoned":["x",2]}"#
    );

    fn record(name: &str, annotation: Option<&str>) -> ObjectRecord {
        let annotations = annotation.map(|text| json!({STATE_ANNOTATION: text}));
        let metadata = json!({"name": name, "finalizers": [FINALIZER], "annotations": annotations});
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace"});
        let object = json!({"metadata": metadata, "spec": {"forProvider": {"manifest": manifest}}})
            .to_string();
        ObjectRecord::of(
            &Key::cluster_scoped(name),
            &StoredObject::shrink(serde_json::from_str(&object).unwrap()),
        )
    }

    #[test]
    fn version_one_opens_whole() {
        assert_eq!(
            serde_json::to_string(&record("a", Some(VERSION_1))).unwrap(),
            VERSION_1
        );
    }

    #[test]
    fn a_copy_has_no_target_and_an_inherited_object_has_its_manifests() {
        assert_eq!(record("copy", Some(VERSION_1)).target, None);
        assert_eq!(record("a", None).target.unwrap().to_string(), "Namespace a");
    }
}
