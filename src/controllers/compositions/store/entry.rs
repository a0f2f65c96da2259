//! The Secret that a claim or a composite has in a store, and the write that it needs. This is pure.

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::StoreError;
use crate::api::provider_kubernetes::object::CONNECTION_SECRET_TYPE;
use crate::api::{Key, builtin};
use crate::apply::shape;
use crate::client::Request;
use crate::controllers::compositions::object_json::{text, uid};
use crate::controllers::connection_secret::{Details, Others, data_patch, is_controlled_by};

/// Stands in for an owner reference, which cannot lead to another cluster.
const OWNER_LABEL: &str = "secret.crossplane.io/owner-uid";
/// Kubernetes or Outfitter would act on a Secret whose type begins like this, such as by filling in
/// a ServiceAccount's token.
const REFUSED_TYPES: [&str; 3] = [
    "kubernetes.io/service-account-token",
    "bootstrap.kubernetes.io/",
    "outfitter.dev/",
];
pub const DEFAULT_STORE: &str = "default";

/// What an object's `spec.publishConnectionDetailsTo` asks for.
pub struct StoreEntry<'a> {
    owner: &'a Value,
    wish: &'a Value,
}

impl<'a> StoreEntry<'a> {
    /// `None` if the claim or composite publishes to no store.
    pub fn of(owner: &'a Value) -> Option<Self> {
        let wish = &owner["spec"]["publishConnectionDetailsTo"];
        wish.is_object().then_some(Self { owner, wish })
    }

    pub fn store(&self) -> &'a str {
        let named = self.wish["configRef"]["name"].as_str();
        named.unwrap_or(DEFAULT_STORE)
    }

    /// A claim cannot choose the namespace, so it reaches no other team's Secrets.
    pub fn key(&self, default_scope: &str) -> Key {
        let namespace = self.owner["metadata"]["namespace"].as_str();
        Key::new(namespace.unwrap_or(default_scope), text(&self.wish["name"]))
    }

    /// In a store on the hub, the Secret can be the one that `writeConnectionSecretToRef` names too.
    pub fn owns(&self, secret: &Secret) -> bool {
        let labels = secret.metadata.labels.as_ref();
        let owner = labels.and_then(|labels| labels.get(OWNER_LABEL));
        owner.is_some_and(|owner| owner == uid(self.owner)) || is_controlled_by(secret, self.owner)
    }

    /// The write that puts `details` in the Secret. `None` if the stored one is up to date.
    pub fn write(
        &self,
        key: &Key,
        stored: Option<Secret>,
        details: &Details,
        others: Others,
    ) -> Result<Option<Request>, StoreError> {
        let mut metadata = self.metadata();
        let Some(stored) = stored else {
            metadata["name"] = key.name.clone().into();
            let type_ = self.wish["metadata"]["type"].as_str();
            let type_ = type_.unwrap_or(CONNECTION_SECRET_TYPE);
            if REFUSED_TYPES.iter().any(|it| type_.starts_with(it)) {
                return Err(StoreError::RefusedSecretType(type_.into()));
            }
            let secret = json!({"metadata": metadata, "type": type_, "data": details});
            let create = Request::create(&builtin::SECRET, &key.namespace, secret.to_string());
            return Ok(Some(create));
        };
        if !self.owns(&stored) {
            return Err(StoreError::Foreign(key.clone()));
        }
        let data = data_patch(&stored.data.unwrap_or_default(), details, others);
        let has_metadata = shape::first_difference(&json!(stored.metadata), &metadata).is_none();
        if data.is_empty() && has_metadata {
            return Ok(None);
        }
        metadata["resourceVersion"] = stored.metadata.resource_version.into();
        let patch = json!({"metadata": metadata, "data": data});
        Ok(Some(Request::merge(&builtin::SECRET, key, &patch)))
    }

    fn metadata(&self) -> Value {
        let mut metadata = json!({});
        for field in ["labels", "annotations"] {
            let wished = self.wish["metadata"][field].as_object();
            if let Some(wished) = wished.filter(|it| !it.is_empty()) {
                metadata[field] = wished.clone().into();
            }
        }
        metadata["labels"][OWNER_LABEL] = uid(self.owner).into();
        metadata
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn no_claim_gets_a_service_accounts_token() {
        let wish =
            json!({"name": "a", "metadata": {"type": "kubernetes.io/service-account-token"}});
        let owner = json!({"spec": {"publishConnectionDetailsTo": wish}});
        let entry = StoreEntry::of(&owner).unwrap();
        let write = entry.write(&entry.key("scope"), None, &Details::new(), Others::Go);
        assert!(matches!(write, Err(StoreError::RefusedSecretType(_))));
    }

    #[test]
    fn only_its_own_secret_is_written_and_only_if_it_differs() {
        let labels = json!({"team": "a", OWNER_LABEL: "forged"});
        let wish = json!({"name": "out", "metadata": {"labels": labels, "annotations": {}}});
        let owner = json!({
            "metadata": {"uid": "1", "namespace": "team"},
            "spec": {"publishConnectionDetailsTo": wish},
        });
        let entry = StoreEntry::of(&owner).unwrap();
        let key = entry.key("scope");
        assert_eq!((entry.store(), &key), ("default", &Key::new("team", "out")));

        let details = Details::from([("a".into(), ByteString(b"a".into()))]);
        let needs_write = |labels: Value, data: Value, others| {
            let stored = json!({"metadata": {"labels": labels}, "data": data});
            let write = entry.write(
                &key,
                serde_json::from_value(stored).unwrap(),
                &details,
                others,
            );
            write.ok().map(|request| request.is_some())
        };
        let own = || json!({"team": "a", OWNER_LABEL: "1"});
        let more = || json!({"a": "YQ==", "b": "Yg=="});
        assert_eq!(needs_write(own(), more(), Others::Stay), Some(false));
        assert_eq!(needs_write(own(), more(), Others::Go), Some(true));
        assert_eq!(
            needs_write(own(), json!({"a": "Yg=="}), Others::Stay),
            Some(true)
        );
        assert_eq!(
            needs_write(json!({OWNER_LABEL: "1"}), more(), Others::Stay),
            Some(true)
        );
        assert_eq!(needs_write(labels, more(), Others::Stay), None);
        assert_eq!(needs_write(json!({}), more(), Others::Stay), None);
    }
}
