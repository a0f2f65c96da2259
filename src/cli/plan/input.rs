//! The sets and sources in the user's files.

use std::collections::{BTreeMap, HashMap};

use anyhow::{anyhow, ensure};

use crate::api::Key;
use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::api::source::{SourceKind, SourceRef};
use crate::cli::files::File;
use crate::cli::lint;
use crate::controllers::sets::addon_sets::StoredAddonSet;
use crate::controllers::sets::resource_sets::StoredResourceSet;
use crate::payload::{self, Manifest};
use crate::sources::{FetchedSource, Unavailable};

/// What the files have for one namespace.
#[derive(Default)]
pub struct NamespaceInput {
    pub sources: HashMap<SourceRef, Result<FetchedSource, Unavailable>>,
    pub addon_sets: BTreeMap<Key, StoredAddonSet>,
    pub resource_sets: BTreeMap<Key, StoredResourceSet>,
}

pub fn by_namespace(
    files: &[File],
    default_namespace: &str,
) -> anyhow::Result<BTreeMap<String, NamespaceInput>> {
    let errors = lint::errors(files, default_namespace);
    ensure!(
        errors.is_empty(),
        "the files cannot be applied\n{}",
        errors.trim_end()
    );

    let mut inputs = BTreeMap::new();
    for file in files {
        let manifests =
            payload::read(&file.bytes).map_err(|error| anyhow!("{}: {error}", file.name))?;
        for (_, manifest) in manifests {
            add(&manifest, default_namespace, &mut inputs)?;
        }
    }
    ensure!(
        !inputs.is_empty(),
        "the input has no set and no source; `outfitter pack` makes them from manifests"
    );
    Ok(inputs)
}

fn add(
    manifest: &Manifest,
    default_namespace: &str,
    inputs: &mut BTreeMap<String, NamespaceInput>,
) -> anyhow::Result<()> {
    let identity = &manifest.identity;
    let mut object = manifest.object();
    let namespace = object["metadata"]["namespace"]
        .as_str()
        .unwrap_or(default_namespace)
        .to_owned();
    object["metadata"]["namespace"] = namespace.clone().into();
    let key = Key::new(&namespace, &identity.key.name);

    let source_kind = SourceKind::ALL
        .into_iter()
        .find(|kind| identity.is("", &kind.served().name));
    if let Some(kind) = source_kind {
        let source = FetchedSource::of_manifest(kind, &object);
        inputs.entry(namespace).or_default().sources.insert(
            SourceRef {
                kind,
                name: key.name,
            },
            source,
        );
    } else if identity.is(addon_set::GROUP, addon_set::KIND) {
        inputs
            .entry(namespace)
            .or_default()
            .addon_sets
            .insert(key, serde_json::from_value(object)?);
    } else if identity.is(resource_set::GROUP, resource_set::KIND) {
        inputs
            .entry(namespace)
            .or_default()
            .resource_sets
            .insert(key, serde_json::from_value(object)?);
    } else {
        eprintln!(
            "warning: {} {} is neither a set nor a source, and is left out",
            identity.kind, key.name
        );
    }
    Ok(())
}
