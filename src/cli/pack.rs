//! `outfitter pack`

use std::sync::LazyLock;

use anyhow::{anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::json;

use super::files::Files;
use crate::api::binding::MAX_ITEMS;
use crate::api::cluster;
use crate::api::resource_set::{GROUP, HANDED_OVER, KIND, SECRET_TYPE, SourceKind, Strategy};
use crate::api::selector::Selector;
use crate::payload::{self, Manifest, to_yaml};

/// Under a ConfigMap's 1 MiB, with room for what JSON's escapes add to the request that stores it.
const MAX_SOURCE_BYTES: usize = 900 << 10;
const KEY: &str = "manifests.yaml";

#[derive(clap::Args)]
pub struct Arguments {
    /// The set's name, with which the names of its sources begin
    #[arg(value_parser = set_name)]
    name: String,
    /// A label that the Clusters must have [repeatable]
    #[arg(long, short = 'l', value_name = "KEY=VALUE", required = true, value_delimiter = ',', value_parser = label)]
    selector: Vec<(String, String)>,
    #[command(flatten)]
    files: Files,
    /// The namespace of the set and its sources, on the management cluster [default: wherever they are applied]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Whether a change of the manifests reaches the clusters that have them already
    #[arg(long, default_value = "Reconcile", ignore_case = true)]
    strategy: Strategy,
    /// Annotate the set so that Cluster API leaves it to Outfitter
    #[arg(long)]
    hand_over: bool,
    /// The set's version; Cluster API before 1.11 has no v1beta2
    #[arg(long, value_name = "VERSION", default_value = "v1beta2", value_parser = ["v1beta2", "v1beta1", "v1alpha4"])]
    api_version: String,
}

fn set_name(name: &str) -> Result<String, &'static str> {
    static NAME: LazyLock<Regex> =
        crate::pattern!("^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$");
    let is_valid = name.len() <= 240 && NAME.is_match(name);
    is_valid.then(|| name.into()).ok_or("a name has up to 240 lower-case letters, digits, dashes and dots")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.ends_with('!')).ok_or("expected KEY=VALUE")?;
    Ok((pair.0.trim().into(), pair.1.trim_start_matches('=').trim().into()))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let selector = Selector { match_labels: arguments.selector.iter().cloned().collect(), ..Selector::default() };
    selector.validate().map_err(|problem| anyhow!("--selector: {problem}"))?;
    ensure!(selector.match_labels.len() == arguments.selector.len(), "--selector gives a key twice");
    let (files, mut manifests) = (arguments.files.read()?, Vec::new());
    for file in &files {
        let read =
            payload::read(&file.bytes).map_err(|error| anyhow!("{}:{}: {}", file.name, error.line, error.problem))?;
        manifests.extend(read.into_iter().map(|(_, manifest)| manifest));
    }
    ensure!(!manifests.is_empty(), "the input has no objects");
    eprint!("{}", super::lint::warnings(&files));

    let metadata = |name: &str| {
        json!(kube::core::ObjectMeta {
            name: Some(name.into()),
            namespace: arguments.namespace.clone(),
            ..Default::default()
        })
    };
    let (mut objects, mut resources) = (Vec::new(), Vec::new());
    for (kind, infix) in [(SourceKind::ConfigMap, ""), (SourceKind::Secret, "-secrets")] {
        let share = manifests.iter().filter(|manifest| manifest.confidential == (kind == SourceKind::Secret));
        for (index, text) in split(share)?.into_iter().enumerate() {
            let name = format!("{}{infix}-{}", arguments.name, index + 1);
            let mut source = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata(&name)});
            match kind {
                SourceKind::ConfigMap => source["data"][KEY] = text.into(),
                SourceKind::Secret => {
                    (source["data"][KEY], source["type"]) = (BASE64_STANDARD.encode(text).into(), SECRET_TYPE.into());
                }
            }
            objects.push(source);
            resources.push(json!({"kind": kind, "name": name}));
        }
    }
    ensure!(resources.len() <= MAX_ITEMS, "the manifests need more than the {MAX_ITEMS} sources that a set can list");
    let spec = json!({"clusterSelector": selector, "strategy": arguments.strategy, "resources": resources});
    let api_version = format!("{GROUP}/{}", arguments.api_version);
    objects.push(json!({"apiVersion": api_version, "kind": KIND, "metadata": metadata(&arguments.name), "spec": spec}));
    if arguments.hand_over
        && let Some(set) = objects.last_mut()
    {
        set["metadata"]["annotations"] = json!({cluster::PAUSED_ANNOTATION: HANDED_OVER});
    }
    super::print_yaml(&objects)
}

/// The manifests in order, in as few texts as fit a source each.
fn split<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> anyhow::Result<Vec<String>> {
    let mut texts: Vec<String> = Vec::new();
    for manifest in manifests {
        let mut document = format!("---\n{}", to_yaml(&manifest.object())?);
        if document.len() > MAX_SOURCE_BYTES {
            // A large CRD is mostly indentation.
            document = format!("---\n{}\n", manifest.object());
        }
        let limit = MAX_SOURCE_BYTES >> 10;
        ensure!(
            document.len() <= MAX_SOURCE_BYTES,
            "{} alone is past a source's limit of {limit} KiB",
            manifest.identity
        );
        match texts.last_mut().filter(|text| text.len() + document.len() <= MAX_SOURCE_BYTES) {
            Some(text) => text.push_str(&document),
            None => texts.push(document),
        }
    }
    Ok(texts)
}
