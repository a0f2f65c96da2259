//! Reading what `status` shows. It takes no Secret and no CRD, and writes nothing.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::api::cluster_api::binding::BindingSpec;
use crate::api::cluster_api::resource_set::{ResourceSetSpec, ResourceSetStatus};
use crate::api::provider_kubernetes::object::{
    CLUSTER_GROUP, NAMESPACED_GROUP, ObjectSpec, ObjectStatus,
};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId};
use crate::cli::reader::{self, HubReader};
use crate::controllers::sets::addon_sets;
use crate::payload::digest;
use crate::sources::Content;
use crate::targets::{SetKind, Target};

#[derive(Deserialize)]
pub struct Stored<Spec, Status = serde::de::IgnoredAny> {
    pub metadata: ObjectMeta,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
}

impl<Spec, Status> Stored<Spec, Status> {
    pub fn key(&self) -> Key {
        Key::new(
            self.metadata.namespace.clone().unwrap_or_default(),
            self.metadata.name.clone().unwrap_or_default(),
        )
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub sets: Vec<Stored<ResourceSetSpec, ResourceSetStatus>>,
    pub targets: Vec<(TargetId, Arc<Target>)>,
    pub addon_sets: Vec<addon_sets::StoredAddonSet>,
    pub addon_bindings: HashMap<Key, addon_sets::AddonBinding>,
    pub bindings: Vec<Stored<BindingSpec>>,
    pub objects: Vec<Stored<ObjectSpec, ObjectStatus>>,
    /// The present hash of each ConfigMap that a set lists and that we may read.
    pub hashes: HashMap<Key, String>,
    /// What we may not list.
    pub hidden: Vec<String>,
}

pub async fn snapshot(reader: &HubReader, namespace: &str) -> anyhow::Result<Snapshot> {
    let mut snapshot = Snapshot {
        sets: reader.list(reader::RESOURCE_SETS, namespace).await?,
        bindings: reader
            .list(reader::RESOURCE_SET_BINDINGS, namespace)
            .await?,
        ..Snapshot::default()
    };
    let hidden = &mut snapshot.hidden;
    for group in [CLUSTER_GROUP, NAMESPACED_GROUP] {
        snapshot.objects.extend(if_allowed(
            reader.list((group, "objects"), namespace).await,
            &format!("objects.{group}"),
            hidden,
        )?);
    }
    snapshot.addon_sets = if_allowed(
        reader.list(reader::ADDON_SETS, namespace).await,
        "addonsets.outfitter.dev",
        hidden,
    )?;
    if !snapshot.addon_sets.is_empty() {
        snapshot.addon_bindings = reader.mirror(reader::ADDON_BINDINGS, namespace).await?;
    }
    let widest_kind = if snapshot.addon_sets.is_empty() {
        SetKind::ResourceSet
    } else {
        SetKind::AddonSet
    };
    snapshot.targets = reader.targets(namespace, widest_kind).await?;
    for set in &snapshot.sets {
        for source in set
            .spec
            .iter()
            .flat_map(|spec| &spec.resources)
            .filter(|it| it.kind == SourceKind::ConfigMap)
        {
            let key = set.key().sibling(&source.name);
            if let Ok(content) = Content::fetch(&reader.client, source.kind, &key).await {
                snapshot
                    .hashes
                    .insert(key, digest::source_hash(&content.values));
            }
        }
    }
    Ok(snapshot)
}

fn if_allowed<T>(
    listed: anyhow::Result<Vec<T>>,
    what: &str,
    hidden: &mut Vec<String>,
) -> anyhow::Result<Vec<T>> {
    match listed {
        Err(error)
            if error
                .downcast_ref()
                .and_then(crate::client::RequestError::code)
                == Some(403) =>
        {
            hidden.push(what.into());
            Ok(Vec::new())
        }
        listed => listed,
    }
}
