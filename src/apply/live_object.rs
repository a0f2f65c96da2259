//! The little that is held of an object on a workload cluster.
//!
//! Finding drift needs no values. Whoever changes or removes a field takes it from its field
//! manager, so an object has drifted exactly when the set of fields that we own is no longer the
//! one that our apply left. A restore from backup changes values and no manager, and shows in the
//! object's version.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::health::{self, Health, HealthCheck, Workload};
use super::{Particulars, marks};
use crate::api::outfitter::addon_set;
use crate::api::{Interner, Key, Kind, builtin};
use crate::client::watch::{Detail, RawObject};
use crate::client::{Client, Request, RequestError};
use crate::payload::digest;

static LIVE_OBJECTS: Interner<LiveObject> = Interner::new();

/// It has no name or UID, so that all the objects of a fleet that are alike share one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct LiveObject {
    pub generation: Option<i64>,
    /// The `namespace/name` of the set whose mark it bears.
    pub owner: Option<String>,
    pub adopted: bool,
    /// The digest of the manifest that a set last wrote to it.
    pub version: Option<String>,
    /// What its annotations say about its deletion.
    pub prunable: Option<bool>,
    pub paused: bool,
    pub terminating: bool,
    pub has_finalizers: bool,
    /// Those that write only its status are left out.
    pub managers: Vec<FieldManager>,
    pub health: Health,
    pub particulars: Particulars,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldManager {
    pub name: String,
    /// By server-side apply.
    pub applied: bool,
    /// A digest of the fields that it owns.
    pub fields: String,
}

/// The part of the metadata that a [`LiveObject`] is made from.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetadataOutline<'a> {
    generation: Option<i64>,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Option<Vec<IgnoredAny>>,
    annotations: Option<BTreeMap<String, String>>,
    #[serde(borrow)]
    managed_fields: Option<Vec<ManagerOutline<'a>>>,
}

#[derive(Deserialize)]
struct ManagerOutline<'a> {
    manager: Option<String>,
    operation: Option<String>,
    subresource: Option<String>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

impl ManagerOutline<'_> {
    /// Bindings store this digest, which is of the fields in sorted order. Sorting takes a parse, and
    /// a whole fleet sends the same few texts, so recent results are kept.
    fn digest_of_fields(&self) -> Result<String, RequestError> {
        const MAX_KEPT: usize = 8192;
        static KEPT: LazyLock<Mutex<HashMap<[u8; 32], String>>> = LazyLock::new(Mutex::default);
        let Some(text) = self.fields.map(RawValue::get) else {
            return Ok(digest::of::<12>(None::<String>));
        };
        let key = Sha256::digest(text).into();
        if let Some(known) = KEPT.lock().get(&key) {
            return Ok(known.clone());
        }
        let sorted: Value = text.parse().map_err(|_| {
            RequestError::Unusable("the server sent managedFields that do not decode".into())
        })?;
        let digest = digest::of::<12>([sorted.to_string()]);
        let mut kept = KEPT.lock();
        if kept.len() == MAX_KEPT {
            kept.clear();
        }
        kept.insert(key, digest.clone());
        Ok(digest)
    }
}

/// A CRD without its schemas, which are large and say nothing about its health.
#[derive(Serialize, Deserialize)]
struct CrdOutline {
    spec: CrdSpecOutline,
    #[serde(default)]
    status: Value,
}

#[derive(Serialize, Deserialize)]
struct CrdSpecOutline {
    group: Value,
    names: Value,
    #[serde(default)]
    conversion: Value,
}

impl LiveObject {
    /// Health and particulars come only from a whole object. With a check, this blocks.
    pub fn read(
        kind: &Kind,
        item: &RawObject,
        detail: Detail,
        check: Option<&HealthCheck>,
    ) -> Result<Arc<Self>, RequestError> {
        let metadata: MetadataOutline<'_> = item.metadata_as()?;
        let whole: Option<Value> = match detail {
            Detail::Metadata => None,
            Detail::Whole if *kind == *builtin::CRD && check.is_none() => {
                Some(json!(item.decode::<CrdOutline>()?))
            }
            Detail::Whole => {
                // The items of a list come without their kind.
                let mut object: Map<String, Value> = item.decode()?;
                object.insert("kind".into(), kind.name.clone().into());
                Some(object.into())
            }
        };
        let particulars =
            (whole.as_ref()).map_or(Particulars::None, |it| Particulars::of(kind, it));
        let mut health = whole.map_or(Health::Healthy, |whole| health::of(kind, whole, check));
        // A Job that is cleaned up at once may be seen to have failed only while it goes.
        if metadata.deletion_timestamp.is_some() && !matches!(health, Health::Failed(_)) {
            health = Health::Waiting("it is being deleted".into());
        }
        let mut annotations = metadata.annotations.unwrap_or_default();
        let writers = metadata.managed_fields.into_iter().flatten();
        let managers = writers
            .filter(|entry| entry.subresource.as_deref() != Some("status"))
            .map(|entry| {
                Ok(FieldManager {
                    applied: entry.operation.as_deref() == Some("Apply")
                        && entry.subresource.is_none(),
                    fields: entry.digest_of_fields()?,
                    name: entry.manager.unwrap_or_default(),
                })
            });
        Ok(LIVE_OBJECTS.share(Arc::new(Self {
            generation: metadata.generation,
            owner: annotations.remove(marks::OWNER),
            adopted: annotations.contains_key(marks::ADOPTED),
            version: annotations.remove(marks::VERSION),
            prunable: addon_set::prunable(|key| annotations.get(key).map(String::as_str)),
            paused: addon_set::is_paused(|key| annotations.get(key).map(String::as_str)),
            terminating: metadata.deletion_timestamp.is_some(),
            has_finalizers: metadata.finalizers.is_some_and(|names| !names.is_empty()),
            managers: managers.collect::<Result<_, RequestError>>()?,
            health,
            particulars,
        })))
    }

    /// Reads the object from the cluster.
    pub async fn fetch(
        client: &Client,
        kind: &Kind,
        key: &Key,
        detail: Detail,
    ) -> Result<Option<Arc<Self>>, RequestError> {
        let item: Option<RawObject> = client.fetch(Request::get(kind, key).detail(detail)).await?;
        item.map(|item| Self::read(kind, &item, detail, None))
            .transpose()
    }

    pub fn workload(&self) -> Option<&Workload> {
        match &self.particulars {
            Particulars::Workload(workload) => Some(workload),
            _ => None,
        }
    }

    /// The set whose mark the object has.
    pub fn owner_key(&self) -> Option<Key> {
        let (namespace, name) = self.owner.as_ref()?.split_once('/')?;
        Some(Key::new(namespace, name))
    }

    /// A digest of the fields that `manager` has applied.
    pub fn fields(&self, manager: &str) -> Option<&str> {
        self.managers
            .iter()
            .find(|entry| entry.applied && entry.name == manager)
            .map(|entry| entry.fields.as_str())
    }

    /// The managers from whom the write that led to `after` took a field.
    pub fn overruled<'a>(&'a self, after: &'a Self) -> impl Iterator<Item = &'a str> {
        self.managers
            .iter()
            .filter(|manager| !after.managers.contains(manager))
            .map(|manager| manager.name.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_a_managers_fields_is_that_of_their_sorted_text() {
        let expected = digest::of::<12>([r#"{"f:a":{"k:\"<\"":{}},"f:b":{}}"#]);
        let item = r#"{"metadata": {"managedFields": [
            {"manager": "m", "operation": "Apply", "fieldsV1": {"f:b": {}, "f:a": {"k:\"\u003c\"": {}}}}
        ]}}"#;
        let item: RawObject = serde_json::from_str(item).unwrap();
        // The second time, it is among the recent results.
        for _ in 0..2 {
            let live = LiveObject::read(&builtin::CONFIG_MAP, &item, Detail::Metadata, None);
            assert_eq!(live.unwrap().fields("m"), Some(expected.as_str()));
        }
    }
}
