//! The `outfitter.dev/state` annotation of an Object: what its deletion must undo.
//!
//! It is written before what it records is done. This is a stored format: fields may be added, and none may
//! change its meaning within a version.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::object::{Object, identity};
use crate::api::provider_kubernetes::object::{EXTERNAL_NAME_ANNOTATION, FINALIZER, Referent};
use crate::api::{Key, Kind, STATE_ANNOTATION, finalizer};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    version: u32,
    /// Whose this is. A copy of an Object must not delete the original's target.
    object: String,
    /// The target, with its patches applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<Referent>,
    /// The config through which it was reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    config: Option<String>,
    /// The policy at that time did not allow its deletion.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// The resources that may hold this Object's reference finalizer.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub referents: BTreeSet<Referent>,
    /// An earlier target that was left behind, and the generation at which that happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    abandoned: Option<(String, i64)>,
}

impl Ledger {
    pub fn of(key: &Key, object: &Object) -> Self {
        let blank = Self {
            version: VERSION,
            object: key.to_string(),
            ..Self::default()
        };
        match object
            .annotation(STATE_ANNOTATION)
            .and_then(|text| serde_json::from_str::<Self>(text).ok())
        {
            Some(stored) if stored.object == blank.object => stored,
            None if object.has_finalizer() => Self::inherited(object, blank),
            _ => blank,
        }
    }

    /// provider-kubernetes keeps no such record, but its last observation names the target, as does its manifest.
    fn inherited(object: &Object, blank: Self) -> Self {
        let target = object
            .at_provider
            .as_ref()
            .map(|(target, _)| target.clone())
            .or_else(|| written_target(object));
        // `kubectl replace` wipes the annotation too, and only the status then remembers the earlier references.
        let earlier = object.references.iter().map(|status| &status.referent);
        let referents = super::references::listed(&object.spec)
            .into_iter()
            .chain(earlier)
            .cloned()
            .collect();
        Self {
            target,
            referents,
            ..blank
        }
    }

    /// The target to delete through `config`. An edit that was never carried out must not turn a permission or a
    /// config that was meant for one target against another.
    pub fn doomed(&self, object: &Object, config: &str) -> Option<&Referent> {
        let is_as_recorded = !self.kept
            && self
                .config
                .as_ref()
                .is_none_or(|recorded| recorded == config);
        self.target.as_ref().filter(|target| {
            is_as_recorded || written_target(object).is_some_and(|it| is_same(&it, target))
        })
    }

    /// Records the present target. Says so if that leaves another behind.
    pub fn aim(&mut self, target: Referent, config: String, generation: i64) -> bool {
        let old_config = self.config.clone().unwrap_or_else(|| config.clone());
        let left = self
            .target
            .as_ref()
            .filter(|old| !is_same(old, &target) || old_config != config);
        let left = left.map(|old| (format!("{old}, reached through {old_config},"), generation));
        let is_news = left.is_some();
        self.abandoned = left.or(self.abandoned.take().filter(|(_, at)| *at == generation));
        (self.target, self.config) = (Some(target), Some(config));
        is_news
    }

    /// What to tell the user until the next edit.
    pub fn leftover(&self) -> Option<String> {
        self.abandoned.as_ref().map(|(target, _)| {
            format!("the earlier target {target} is no longer managed and was not deleted")
        })
    }

    /// The guarded patch that stores this, the finalizer and the external name; `None` if all are in place.
    pub fn patch(&self, object: &Object) -> Option<Value> {
        let text = serde_json::to_string(self).unwrap_or_default();
        let external_name = object
            .annotation(EXTERNAL_NAME_ANNOTATION)
            .filter(|name| !name.is_empty());
        let is_stored =
            external_name.is_some() && object.annotation(STATE_ANNOTATION) == Some(&text);
        let guard = || json!({"metadata": {"resourceVersion": object.metadata.resource_version}});
        let mut patch =
            finalizer::add(&object.metadata, FINALIZER).or_else(|| (!is_stored).then(guard))?;
        patch["metadata"]["annotations"] = json!({STATE_ANNOTATION: text, EXTERNAL_NAME_ANNOTATION: external_name.unwrap_or(object.name())});
        Some(patch)
    }
}

/// The target that the stored manifest names, before any patch.
fn written_target(object: &Object) -> Option<Referent> {
    let target = identity(&object.manifest().ok()?);
    Some(if target.name.is_empty() {
        Referent {
            name: object.name().into(),
            ..target
        }
    } else {
        target
    })
}

/// In any version. A stray namespace counts for nothing where the `located` one has none.
pub fn is_same(written: &Referent, located: &Referent) -> bool {
    Kind::group_of(&written.api_version) == Kind::group_of(&located.api_version)
        && (&written.kind, &written.name) == (&located.kind, &located.name)
        && (written.namespace == located.namespace || located.namespace.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Mirrored;

    const VERSION_1: &str = concat!(
        r#"{"version":1,"object":"a","target":{"apiVersion":"v1","kind":"Secret","namespace":"n","name":"t"},"#,
        r#""config":"ProviderConfig c","kept":true,"referents":[{"apiVersion":"v1","kind":"Node","name":"r"}],"abandoned":["x",2]}"#
    );

    fn ledger(name: &str, annotation: Option<&str>) -> Ledger {
        let annotations = annotation.map(|text| json!({STATE_ANNOTATION: text}));
        let metadata = json!({"name": name, "finalizers": [FINALIZER], "annotations": annotations});
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace"});
        let object = json!({"metadata": metadata, "spec": {"forProvider": {"manifest": manifest}}})
            .to_string();
        Ledger::of(
            &Key::cluster_scoped(name),
            &Object::shrink(serde_json::from_str(&object).unwrap()),
        )
    }

    #[test]
    fn version_one_opens_whole() {
        assert_eq!(
            serde_json::to_string(&ledger("a", Some(VERSION_1))).unwrap(),
            VERSION_1
        );
    }

    #[test]
    fn a_copy_has_no_target_and_an_inherited_object_has_its_manifests() {
        assert_eq!(ledger("copy", Some(VERSION_1)).target, None);
        assert_eq!(ledger("a", None).target.unwrap().to_string(), "Namespace a");
    }
}
