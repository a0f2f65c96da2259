//! The little that is held of an object on a workload cluster.
//!
//! Finding drift needs no values. Whoever changes or removes a field takes it from its field
//! manager, so an object has drifted exactly when the set of fields that we own is no longer the
//! one that our apply left.

use std::sync::Arc;

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::health::{self, Health, HealthCheck};
use super::marks;
use crate::api::outfitter::addon_set::PRUNE_ANNOTATION;
use crate::api::{Interner, Key, Kind, builtin};
use crate::client::watch::{Detail, RawObject};
use crate::client::{Client, Request, RequestError};
use crate::payload::digest;

static LIVE_OBJECTS: Interner<LiveObject> = Interner::new();

/// It has no name or UID, so that all the objects of a fleet that are alike share one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct LiveObject {
    pub generation: Option<i64>,
    /// The `namespace/name` of the set whose mark it bears.
    pub owner: Option<String>,
    pub adopted: bool,
    /// For a Job or Pod, the digest of the manifest that it was made from.
    pub version: Option<String>,
    /// What its prune annotation says.
    pub prunable: Option<bool>,
    pub terminating: bool,
    pub has_finalizers: bool,
    /// Those that write only its status are left out.
    pub managers: Vec<FieldManager>,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldManager {
    pub name: String,
    /// By server-side apply.
    pub applied: bool,
    /// A digest of the fields that it owns.
    pub fields: String,
}

#[derive(Deserialize)]
struct Outline {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl LiveObject {
    /// Health is judged only from a whole object. With a check, this blocks.
    pub fn read(
        kind: &Kind,
        item: &RawObject,
        detail: Detail,
        check: Option<&HealthCheck>,
    ) -> Result<Arc<Self>, RequestError> {
        let Outline { metadata, status } = item.decode()?;
        let health = match detail {
            _ if metadata.deletion_timestamp.is_some() => {
                Health::Waiting("it is being deleted".into())
            }
            Detail::Metadata => Health::Healthy,
            // A CRD's spec is large, and says nothing about its health.
            Detail::Whole if *kind == *builtin::CRD && check.is_none() => {
                health::of(kind, json!({"status": status}), None)
            }
            Detail::Whole => health::of(kind, item.decode()?, check),
        };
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
            // Any value other than "true" protects the object.
            prunable: annotations
                .get(PRUNE_ANNOTATION)
                .map(|value| value.eq_ignore_ascii_case("true")),
            terminating: metadata.deletion_timestamp.is_some(),
            has_finalizers: metadata.finalizers.is_some_and(|names| !names.is_empty()),
            managers: managers.collect(),
            health,
        })))
    }

    /// Reads the object's metadata from the cluster, which tells all but its health.
    pub async fn fetch(
        client: &Client,
        kind: &Kind,
        key: &Key,
    ) -> Result<Option<Arc<Self>>, RequestError> {
        let item: Option<RawObject> = client
            .fetch(Request::get(kind, key).metadata_only())
            .await?;
        item.map(|item| Self::read(kind, &item, Detail::Metadata, None))
            .transpose()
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
