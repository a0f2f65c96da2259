//! The little that is held of an object on a workload cluster.
//!
//! Finding drift needs no values. Whoever changes or removes a field takes it from its field
//! manager, so an object has drifted exactly when the set of fields that we own is no longer the
//! one that our apply left. A restore from backup changes values and no manager, and shows in the
//! object's version.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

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
        let metadata = item.metadata()?;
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
            .map(|entry| FieldManager {
                applied: entry.operation.as_deref() == Some("Apply") && entry.subresource.is_none(),
                fields: digest::of::<12>(entry.fields_v1.map(|fields| fields.0.to_string())),
                name: entry.manager.unwrap_or_default(),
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
            managers: managers.collect(),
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
