//! A composite's standard fields, wherever its scope keeps them. All of this is pure.
//!
//! The legacy scope has them directly in `spec`, and the others in `spec.crossplane`. There a field
//! such as `spec.claimRef` is the user's own, and means nothing to us.

use serde_json::{Value, json};

use crate::api::Key;
use crate::api::crossplane::xrd::XrdScope;
use crate::controllers::compositions::object_json::{elements, key_in, remove_field, text};
use crate::controllers::compositions::store::StoreEntry;

const REFERENCES: &str = "resourceRefs";

#[derive(Clone, Copy)]
pub struct CompositeView<'a> {
    pub object: &'a Value,
    pub scope: XrdScope,
}

/// An entry of `resourceRefs`.
pub struct ComposedRef<'a> {
    pub api_version: &'a str,
    pub kind: &'a str,
    pub key: Key,
}

/// What a pass has chosen for a composite.
pub struct ChosenFields<'a> {
    pub composition: &'a str,
    pub revision: &'a str,
    /// The XRD's default, if the composite is to get it.
    pub revision_selector: Option<&'a Value>,
    /// Where the Composition wants connection Secrets.
    pub secret_namespace: Option<&'a str>,
}

impl<'a> CompositeView<'a> {
    /// For a composite whose XRD is not known, as in `outfitter render`.
    pub fn guessed(object: &'a Value) -> Self {
        let scope = if !text(&object["metadata"]["namespace"]).is_empty() {
            XrdScope::Namespaced
        } else if object["spec"]["crossplane"].is_object() {
            XrdScope::Cluster
        } else {
            XrdScope::LegacyCluster
        };
        Self { object, scope }
    }

    /// `None` for a composite that is cluster-scoped.
    pub fn namespace(self) -> Option<&'a str> {
        let namespace = text(&self.object["metadata"]["namespace"]);
        (self.scope == XrdScope::Namespaced).then_some(namespace)
    }

    pub fn composition(self) -> Option<&'a str> {
        self.standard("compositionRef")["name"].as_str()
    }

    pub fn composition_selector(self) -> Option<&'a Value> {
        Some(self.standard("compositionSelector")).filter(|it| !it.is_null())
    }

    pub fn revision(self) -> Option<&'a str> {
        self.standard("compositionRevisionRef")["name"].as_str()
    }

    pub fn revision_selector(self) -> Option<&'a Value> {
        Some(self.standard("compositionRevisionSelector")).filter(|it| !it.is_null())
    }

    /// Whether it stays at its revision when the Composition is edited.
    pub fn is_manual(self) -> bool {
        self.standard("compositionUpdatePolicy") == "Manual"
    }

    /// What it has composed. A namespaced composite's are in its namespace, whatever they say.
    pub fn composed(self) -> impl Iterator<Item = ComposedRef<'a>> {
        elements(self.standard(REFERENCES))
            .iter()
            .filter_map(move |entry| {
                let name = entry["name"].as_str().filter(|name| !name.is_empty())?;
                let namespace = self.namespace().unwrap_or(text(&entry["namespace"]));
                Some(ComposedRef {
                    api_version: text(&entry["apiVersion"]),
                    kind: text(&entry["kind"]),
                    key: Key::new(namespace, name),
                })
            })
    }

    /// The claim that it is bound to.
    pub fn claim(self) -> Option<Key> {
        self.legacy("claimRef").map(key_in)
    }

    /// The Secret on the hub that gets its connection details.
    pub fn connection_secret(self) -> Option<Key> {
        self.legacy("writeConnectionSecretToRef").map(key_in)
    }

    /// Its Secret in a secret store.
    pub fn store_entry(self) -> Option<StoreEntry<'a>> {
        StoreEntry::of(self.object).filter(|_| self.scope.is_legacy())
    }

    /// The part of a spec that records a choice.
    pub fn spec_with_choice(self, chosen: &ChosenFields<'_>) -> Value {
        let mut fields = json!({
            "compositionRef": {"name": chosen.composition},
            "compositionRevisionRef": {"name": chosen.revision},
        });
        if let Some(selector) = chosen.revision_selector {
            fields["compositionRevisionSelector"] = selector.clone();
        }
        if let Some(namespace) = chosen.secret_namespace
            && self.scope.is_legacy()
            && self.connection_secret().is_none()
        {
            fields["writeConnectionSecretToRef"] =
                json!({"name": self.object["metadata"]["uid"], "namespace": namespace});
        }
        self.spec_with(fields)
    }

    /// The part of a spec that lists these objects, in a stable order. `None` if the composite lists
    /// just them already.
    pub fn spec_with_composed<'o>(self, objects: impl Iterator<Item = &'o Value>) -> Option<Value> {
        let mut references: Vec<_> = objects.map(|object| self.reference_to(object)).collect();
        references.sort_by_cached_key(|reference| {
            ["apiVersion", "kind", "name", "namespace"]
                .map(|field| text(&reference[field]))
                .concat()
        });
        let is_listed = elements(self.standard(REFERENCES)) == references;
        (!is_listed).then(|| self.spec_with(json!({REFERENCES: references})))
    }

    fn reference_to(self, object: &Value) -> Value {
        let metadata = &object["metadata"];
        let mut reference = json!({
            "apiVersion": object["apiVersion"],
            "kind": object["kind"],
            "name": metadata["name"],
            "namespace": metadata["namespace"],
        });
        if metadata["namespace"].is_null() || self.namespace().is_some() {
            remove_field(&mut reference, "namespace");
        }
        reference
    }

    fn standard(self, field: &str) -> &'a Value {
        let spec = &self.object["spec"];
        if self.scope.is_legacy() {
            &spec[field]
        } else {
            &spec["crossplane"][field]
        }
    }

    fn legacy(self, field: &str) -> Option<&'a Value> {
        Some(&self.object["spec"][field]).filter(|it| self.scope.is_legacy() && !it.is_null())
    }

    fn spec_with(self, standard_fields: Value) -> Value {
        if self.scope.is_legacy() {
            standard_fields
        } else {
            json!({"crossplane": standard_fields})
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn composite() -> Value {
        let listing = |name| json!([{"kind": "Secret", "namespace": "other", "name": name}]);
        let secret = json!({"namespace": "other", "name": "login"});
        json!({
            "metadata": {"namespace": "own"},
            "spec": {
                REFERENCES: listing("old"),
                "crossplane": {REFERENCES: listing("new")},
                "claimRef": secret,
                "writeConnectionSecretToRef": secret,
                "publishConnectionDetailsTo": secret,
            },
        })
    }

    #[test]
    fn each_scope_reads_only_its_own_fields() {
        let object = &composite();
        for (scope, composed) in [
            (XrdScope::LegacyCluster, Key::new("other", "old")),
            (XrdScope::Cluster, Key::new("other", "new")),
            (XrdScope::Namespaced, Key::new("own", "new")),
        ] {
            let view = CompositeView { object, scope };
            let keys: Vec<_> = view.composed().map(|it| it.key).collect();
            assert_eq!(keys, [composed]);
            let legacy = [view.claim(), view.connection_secret()].map(|it| it.is_some());
            assert_eq!(legacy, [scope.is_legacy(); 2]);
            assert_eq!(view.store_entry().is_some(), scope.is_legacy());
        }
    }
}
