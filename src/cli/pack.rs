//! `outfitter pack`

use std::sync::LazyLock;

use anyhow::{anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::core::ObjectMeta;
use regex::Regex;
use serde_json::{Value, json};

use super::files::Files;
use crate::api::cluster_api::binding::MAX_ITEMS;
use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{GROUP, HANDED_OVER, KIND, SECRET_TYPE};
use crate::api::outfitter::addon_set::{self, SourceSpec, Strategy};
use crate::api::selector::LabelSelector;
use crate::api::source::{SourceKind, SourceRef};
use crate::payload::{self, Expressions, Identity, Manifest, digest, gzip, to_yaml};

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
    /// The kind of set. An AddonSet's sources are compressed and named by their content
    #[arg(long, default_value = KIND, ignore_case = true)]
    kind: SetKind,
    /// Whether a change reaches the clusters that have the manifests already; Enforce needs an AddonSet
    #[arg(long, default_value = "Reconcile", ignore_case = true)]
    strategy: Strategy,
    /// Have an AddonSet read ${...} in the manifests as CEL over `cluster`
    #[arg(long)]
    template: bool,
    /// Annotate the set so that Cluster API leaves it to Outfitter
    #[arg(long)]
    hand_over: bool,
    /// A ClusterResourceSet's version; Cluster API before 1.11 has no v1beta2
    #[arg(long, value_name = "VERSION", default_value = "v1beta2", value_parser = ["v1beta2", "v1beta1", "v1alpha4"])]
    api_version: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum SetKind {
    ClusterResourceSet,
    AddonSet,
}

fn set_name(name: &str) -> Result<String, &'static str> {
    static NAME: LazyLock<Regex> =
        crate::pattern!("^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$");
    let is_valid = name.len() <= 240 && NAME.is_match(name);
    is_valid
        .then(|| name.into())
        .ok_or("a name has up to 240 lower-case letters, digits, dashes and dots")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text
        .split_once('=')
        .filter(|(key, _)| !key.ends_with('!'))
        .ok_or("expected KEY=VALUE")?;
    Ok((
        pair.0.trim().into(),
        pair.1.trim_start_matches('=').trim().into(),
    ))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let selector = LabelSelector {
        match_labels: arguments.selector.iter().cloned().collect(),
        ..LabelSelector::default()
    };
    selector
        .validate()
        .map_err(|problem| anyhow!("--selector: {problem}"))?;
    ensure!(
        selector.match_labels.len() == arguments.selector.len(),
        "--selector gives a key twice"
    );
    let is_addon_set = arguments.kind == SetKind::AddonSet;
    ensure!(
        is_addon_set || !(arguments.template || arguments.strategy == Strategy::Enforce),
        "--template and --strategy=Enforce need --kind=AddonSet"
    );
    ensure!(
        !(is_addon_set && arguments.hand_over),
        "--hand-over is for a ClusterResourceSet; Cluster API leaves an AddonSet alone"
    );
    let (files, mut documents) = (arguments.files.read()?, Vec::new());
    for file in &files {
        let read = payload::read_with(&file.bytes, |object| {
            Document::new(object, arguments.template)
        });
        let read =
            read.map_err(|error| anyhow!("{}:{}: {}", file.name, error.line, error.problem))?;
        documents.extend(read.into_iter().map(|(_, document)| document));
    }
    ensure!(!documents.is_empty(), "the input has no objects");
    if !arguments.template {
        eprint!("{}", super::lint::warnings(&files));
    }

    let metadata = |name: &str| {
        json!(ObjectMeta {
            name: Some(name.into()),
            namespace: arguments.namespace.clone(),
            ..Default::default()
        })
    };
    let (mut objects, mut resources) = (Vec::new(), Vec::new());
    for (kind, infix) in [
        (SourceKind::ConfigMap, ""),
        (SourceKind::Secret, "-secrets"),
    ] {
        let share: Vec<_> = documents
            .iter()
            .filter(|it| it.is_secret == (kind == SourceKind::Secret))
            .collect();
        for (index, text) in if is_addon_set {
            split_packed(&share)?
        } else {
            split(&share)?
        }
        .into_iter()
        .enumerate()
        {
            let name = match arguments.kind {
                SetKind::ClusterResourceSet => format!("{}{infix}-{}", arguments.name, index + 1),
                SetKind::AddonSet => {
                    format!(
                        "{}{infix}-{}",
                        digest::shortened(&arguments.name, 230),
                        digest::of::<10>([&text])
                    )
                }
            };
            let mut source = source(kind, text, is_addon_set);
            source["metadata"] = metadata(&name);
            objects.push(source);
            resources.push(SourceSpec {
                source: SourceRef { kind, name },
                template: arguments.template,
            });
        }
    }
    ensure!(
        resources.len() <= MAX_ITEMS,
        "the manifests need more than the {MAX_ITEMS} sources that a set can list"
    );
    let spec = json!({"clusterSelector": selector, "strategy": arguments.strategy, "resources": resources});
    let (api_version, kind) = match arguments.kind {
        SetKind::ClusterResourceSet => (format!("{GROUP}/{}", arguments.api_version), KIND),
        SetKind::AddonSet => (addon_set::API_VERSION.into(), addon_set::KIND),
    };
    let mut set = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata(&arguments.name), "spec": spec});
    if arguments.hand_over {
        set["metadata"]["annotations"] = json!({cluster::PAUSED_ANNOTATION: HANDED_OVER});
    }
    objects.push(set);
    super::print_yaml(&objects)
}

/// One object as a document of a stream.
struct Document {
    identity: Identity,
    is_secret: bool,
    text: String,
}

impl Document {
    fn new(object: Value, is_template: bool) -> Result<Self, payload::ObjectError> {
        // A template stays as it is written: tidying would encode a Secret's expressions.
        let template = if is_template {
            match Expressions::default()
                .adopt(object.clone(), crate::payload::Sensitivity::Public)?
            {
                payload::Adopted::Templated(template) => Some(template),
                payload::Adopted::Plain(_) => None,
            }
        } else {
            None
        };
        let (identity, object) = match template {
            Some(template) => (template.identity, object),
            None => Manifest::new(object, crate::payload::Sensitivity::Public)
                .map(|manifest| (manifest.identity.clone(), manifest.object()))?,
        };
        let mut text = format!(
            "---\n{}",
            to_yaml(&object).map_err(|error| payload::ObjectError::Unprintable {
                message: error.to_string()
            })?
        );
        if text.len() > MAX_SOURCE_BYTES {
            // A large CRD is mostly indentation.
            text = format!("---\n{object}\n");
        }
        Ok(Self {
            is_secret: identity.is("", "Secret"),
            identity,
            text,
        })
    }

    fn too_large(&self) -> anyhow::Error {
        anyhow!(
            "{} alone is past a source's limit of {} KiB",
            self.identity,
            MAX_SOURCE_BYTES >> 10
        )
    }
}

fn source(kind: SourceKind, text: String, is_packed: bool) -> Value {
    let mut source = json!({"apiVersion": "v1", "kind": kind});
    let packed = |text: &str| json!({format!("{KEY}{}", gzip::SUFFIX): BASE64_STANDARD.encode(gzip::pack(text.as_bytes()))});
    match (kind, is_packed) {
        (SourceKind::ConfigMap, false) => source["data"][KEY] = text.into(),
        (SourceKind::ConfigMap, true) => source["binaryData"] = packed(&text),
        (SourceKind::Secret, false) => source["data"][KEY] = BASE64_STANDARD.encode(text).into(),
        (SourceKind::Secret, true) => source["data"] = packed(&text),
    }
    if kind == SourceKind::Secret {
        source["type"] = SECRET_TYPE.into();
    }
    source
}

/// The documents in order, in as few texts as fit a source each.
fn split(documents: &[&Document]) -> anyhow::Result<Vec<String>> {
    let mut texts: Vec<String> = Vec::new();
    for document in documents {
        ensure!(
            document.text.len() <= MAX_SOURCE_BYTES,
            document.too_large()
        );
        match texts
            .last_mut()
            .filter(|text| text.len() + document.text.len() <= MAX_SOURCE_BYTES)
        {
            Some(text) => text.push_str(&document.text),
            None => texts.push(document.text.clone()),
        }
    }
    Ok(texts)
}

/// The documents in order, halved until each part fits a source when it is compressed.
fn split_packed(documents: &[&Document]) -> anyhow::Result<Vec<String>> {
    let text: String = documents
        .iter()
        .map(|document| document.text.as_str())
        .collect();
    match documents {
        [] => Ok(Vec::new()),
        _ if text.len() <= payload::MAX_BYTES
            && gzip::pack(text.as_bytes()).len() <= MAX_SOURCE_BYTES =>
        {
            Ok(vec![text])
        }
        [only] => Err(only.too_large()),
        _ => {
            let (first, second) = documents.split_at(documents.len() / 2);
            Ok([split_packed(first)?, split_packed(second)?].concat())
        }
    }
}
