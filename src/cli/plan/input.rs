//! The sets and sources in the user's files, as the hub would have them once the files are applied.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;

use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, Kind};
use crate::apply;
use crate::cli::files::File;
use crate::cli::lint;
use crate::cli::reader::{self, HubReader};
use crate::client::Request;
use crate::controllers::sets::addon_sets::StoredAddonSet;
use crate::controllers::sets::resource_sets::StoredResourceSet;
use crate::payload::{self, Manifest};

const READS_AT_ONCE: usize = 16;

/// What the files have for one namespace.
#[derive(Default)]
pub struct NamespaceInput {
    pub sources: HashMap<SourceRef, Value>,
    pub addon_sets: BTreeMap<Key, StoredAddonSet>,
    pub resource_sets: BTreeMap<Key, StoredResourceSet>,
    /// The AddonSets that are to be deleted.
    pub deleted: BTreeSet<Key>,
}

/// A set or a source from the files.
struct InputObject {
    role: Role,
    key: Key,
    object: Value,
}

#[derive(Clone, Copy)]
enum Role {
    Source(SourceKind),
    AddonSet,
    ResourceSet,
}

/// `manager` is the field manager that will apply the files, if the user has named it.
pub async fn by_namespace(
    files: &[File],
    default_namespace: &str,
    reader: &HubReader,
    manager: Option<&str>,
) -> anyhow::Result<BTreeMap<String, NamespaceInput>> {
    let written = futures::stream::iter(read(files, default_namespace)?);
    let merged = written.map(|object| object.merged(reader, manager));
    let merged: Vec<_> = merged.buffered(READS_AT_ONCE).try_collect().await?;

    let mut inputs = BTreeMap::<String, NamespaceInput>::new();
    for InputObject { role, key, object } in merged {
        let input = inputs.entry(key.namespace.clone()).or_default();
        match role {
            Role::Source(kind) => {
                let name = key.name;
                input.sources.insert(SourceRef { kind, name }, object);
            }
            Role::AddonSet => drop(
                input
                    .addon_sets
                    .insert(key, serde_json::from_value(object)?),
            ),
            Role::ResourceSet => {
                (input.resource_sets).insert(key, serde_json::from_value(object)?);
            }
        }
    }
    Ok(inputs)
}

fn read(files: &[File], default_namespace: &str) -> anyhow::Result<Vec<InputObject>> {
    let errors = lint::errors(files, default_namespace);
    ensure!(
        errors.is_empty(),
        "the files cannot be applied\n{}",
        errors.trim_end()
    );

    let mut objects = Vec::new();
    for file in files {
        let manifests =
            payload::read(&file.bytes).map_err(|error| anyhow!("{}: {error}", file.name))?;
        for (_, manifest) in manifests {
            objects.extend(InputObject::new(&manifest, default_namespace));
        }
    }
    ensure!(
        !objects.is_empty(),
        "the input has no set and no source; `outfitter pack` makes them from manifests"
    );
    Ok(objects)
}

impl InputObject {
    /// `None`, with a warning, if the manifest is neither a set nor a source.
    fn new(manifest: &Manifest, default_namespace: &str) -> Option<Self> {
        let identity = &manifest.identity;
        let source_kind = SourceKind::ALL
            .into_iter()
            .find(|kind| identity.is("", &kind.served().name));
        let role = if let Some(kind) = source_kind {
            Role::Source(kind)
        } else if identity.is(addon_set::GROUP, addon_set::KIND) {
            Role::AddonSet
        } else if identity.is(resource_set::GROUP, resource_set::KIND) {
            Role::ResourceSet
        } else {
            eprintln!(
                "warning: {} {} is neither a set nor a source, and is left out",
                identity.kind, identity.key.name
            );
            return None;
        };
        let mut object = manifest.object();
        let namespace = object["metadata"]["namespace"].as_str();
        let key = Key::new(namespace.unwrap_or(default_namespace), &identity.key.name);
        object["metadata"]["namespace"] = key.namespace.clone().into();
        Some(Self { role, key, object })
    }

    /// What others have set on the hub's object outlasts an apply, such as a patched `prune`.
    async fn merged(mut self, reader: &HubReader, manager: Option<&str>) -> anyhow::Result<Self> {
        if let Some(live) = self.read_live(reader).await? {
            let metadata = apply::metadata(&live);
            let manager = manager.or_else(|| apply::last_applier(&metadata));
            self.object =
                apply::applied_by_installer(&live, &self.object, manager.unwrap_or("kubectl"));
        }
        Ok(self)
    }

    async fn read_live(&self, reader: &HubReader) -> anyhow::Result<Option<Value>> {
        let Some(kind) = self.kind(reader) else {
            return Ok(None);
        };
        let name = format!("{} {}", kind.plural, self.key);
        match reader.client.fetch(Request::get(&kind, &self.key)).await {
            Err(error) if error.code() == Some(403) => {
                eprintln!("warning: you may not read {name}, so the file is taken to replace it");
                Ok(None)
            }
            found => found.with_context(|| format!("cannot read {name}")),
        }
    }

    /// `None` if the hub does not serve it.
    fn kind(&self, reader: &HubReader) -> Option<Kind> {
        match self.role {
            Role::Source(kind) => Some(kind.served().clone()),
            Role::AddonSet => reader.kind(reader::ADDON_SETS).ok(),
            Role::ResourceSet => reader.kind(reader::RESOURCE_SETS).ok(),
        }
    }
}
