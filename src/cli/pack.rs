//! `outfitter pack`: turns files of manifests into a set and the ConfigMaps and Secrets that it
//! lists.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::builder::ArgPredicate;
use kube::core::ObjectMeta;
use regex::Regex;
use serde_json::{Value, json};

use super::files::Files;
use crate::api::cluster_api::binding::MAX_ITEMS;
use crate::api::cluster_api::cluster;
use crate::api::cluster_api::resource_set::{GROUP, HANDED_OVER, KIND, SECRET_TYPE};
use crate::api::outfitter::addon_set::{self, Strategy};
use crate::api::outfitter::addon_source::{ReleaseSpec, SourceSpec};
use crate::api::selector::LabelSelector;
use crate::api::source::{SourceKind, SourceRef};
use crate::payload::{
    self, Adopted, Expressions, Hook, Identity, Manifest, ObjectError, Sensitivity, SetBudget,
    digest, gzip, to_yaml,
};

/// Less than a ConfigMap's 1 MiB, to leave room for JSON's escapes in the request that stores it.
const MAX_SOURCE_BYTES: usize = 900 << 10;
/// The one key in each source's data.
const KEY: &str = "manifests.yaml";

#[derive(clap::Args)]
#[command(mut_arg("filenames", |files| files.required(false).required_unless_present("chart")))]
pub struct PackArguments {
    /// The set's name, with which the names of its sources begin
    #[arg(value_parser = set_name, required_unless_present = "set")]
    name: Option<String>,
    /// A file with a complete set, of which only `resources` is filled in
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["selector", "kind", "strategy", "hand_over", "api_version"])]
    set: Option<PathBuf>,
    /// A label that the Clusters must have [repeatable]
    #[arg(
        long,
        short = 'l',
        value_name = "KEY=VALUE",
        required_unless_present = "set"
    )]
    #[arg(value_delimiter = ',', value_parser = label)]
    selector: Vec<(String, String)>,
    #[command(flatten)]
    files: Option<Files>,
    /// A packaged Helm chart to put in a ConfigMap, in place of manifests. It makes an AddonSet
    #[arg(long, value_name = "FILE", conflicts_with_all = ["filenames", "hand_over"])]
    chart: Option<PathBuf>,
    /// The namespace of the set and its sources, on the management cluster [default: wherever they
    /// are applied]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The kind of set. An AddonSet's sources are compressed and named by their content
    #[arg(long, default_value = KIND, ignore_case = true)]
    #[arg(default_value_if("chart", ArgPredicate::IsPresent, addon_set::KIND))]
    kind: PackedKind,
    /// Whether a change reaches the clusters that have the manifests already; Enforce needs an
    /// AddonSet
    #[arg(long, default_value = "Reconcile", ignore_case = true)]
    strategy: Strategy,
    /// Have an AddonSet read ${...} in the manifests as CEL over `cluster`
    #[arg(long)]
    template: bool,
    /// Annotate the set so that Cluster API leaves it to Outfitter
    #[arg(long)]
    hand_over: bool,
    /// A ClusterResourceSet's version; Cluster API before 1.11 has no v1beta2
    #[arg(long, value_name = "VERSION", default_value = "v1beta2")]
    #[arg(value_parser = ["v1beta2", "v1beta1", "v1alpha4"])]
    api_version: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
enum PackedKind {
    ClusterResourceSet,
    AddonSet,
}

/// Why the value of a flag is refused.
#[derive(Debug, thiserror::Error)]
enum PackFlagError {
    #[error("a name has up to 240 lower-case letters, digits, dashes and dots")]
    InvalidName,
    #[error("expected KEY=VALUE")]
    InvalidLabel,
}

fn set_name(name: &str) -> Result<String, PackFlagError> {
    static NAME: LazyLock<Regex> =
        crate::pattern!("^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$");
    if name.len() > 240 || !NAME.is_match(name) {
        return Err(PackFlagError::InvalidName);
    }
    Ok(name.into())
}

/// Reads `KEY=VALUE` or, as kubectl does, `KEY==VALUE`. It refuses `KEY!=VALUE`.
fn label(text: &str) -> Result<(String, String), PackFlagError> {
    match text.split_once('=') {
        Some((key, value)) if !key.ends_with('!') => {
            let value = value.trim_start_matches('=');
            Ok((key.trim().into(), value.trim().into()))
        }
        _ => Err(PackFlagError::InvalidLabel),
    }
}

pub fn run(mut arguments: PackArguments) -> anyhow::Result<()> {
    let mut set = match arguments.set.clone() {
        Some(path) => arguments.take_from_set(&path)?,
        None => arguments.new_set()?,
    };
    arguments.check_flags_fit_kind()?;
    if let Some(chart) = &arguments.chart {
        let (source, resource) = arguments.chart_source(chart)?;
        fill_in(&mut set, vec![resource]);
        return super::print_yaml(&[source, set]);
    }
    let documents = arguments.read_documents()?;

    // Secrets go into sources that are Secrets, so that whoever may read ConfigMaps cannot see
    // them.
    let (secrets, others): (Vec<_>, Vec<_>) =
        documents.iter().partition(|document| document.is_secret);
    let mut objects = Vec::new();
    let mut resources = Vec::new();
    for (kind, documents) in [
        (SourceKind::ConfigMap, others),
        (SourceKind::Secret, secrets),
    ] {
        let texts = match arguments.kind {
            PackedKind::ClusterResourceSet => split(&documents)?,
            PackedKind::AddonSet => split_compressed(&documents)?,
        };
        for (index, text) in texts.into_iter().enumerate() {
            let name = arguments.source_name(kind, index, &text);
            objects.push(arguments.source(kind, &name, text));
            resources.push(SourceSpec::of(SourceRef { kind, name }, arguments.template));
        }
    }
    ensure!(
        resources.len() <= MAX_ITEMS,
        "the manifests need more than the {MAX_ITEMS} sources that a set can list"
    );
    fill_in(&mut set, resources);
    objects.push(set);
    eprint!("{}", super::lint::about_packed(&objects));
    super::print_yaml(&objects)
}

/// Puts the entries in place of the set's ConfigMaps and Secrets. Its other sources stay, and so do
/// the settings of a chart that is packed anew.
fn fill_in(set: &mut Value, packed: Vec<SourceSpec>) {
    let listed = set["spec"]["resources"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let is_chart = packed.iter().any(SourceSpec::is_chart);
    let is_replaced = |entry: &Value| {
        SourceKind::ALL
            .iter()
            .any(|kind| entry["kind"] == json!(kind))
            && entry["release"].is_object() == is_chart
    };
    let (mut replaced, mut resources): (Vec<_>, Vec<_>) = listed.into_iter().partition(is_replaced);
    for resource in packed {
        resources.push(match replaced.pop().filter(|_| is_chart) {
            Some(mut earlier) => {
                earlier["name"] = resource.name.into();
                earlier
            }
            None => json!(resource),
        });
    }
    set["spec"]["resources"] = resources.into();
}

impl PackArguments {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// Reads the set, and takes its name, its namespace and its kind in place of flags.
    fn take_from_set(&mut self, path: &Path) -> anyhow::Result<Value> {
        let mut objects = Vec::new();
        for file in Files::of([path.to_owned()]).read()? {
            let read = payload::read_with(&file.bytes, Ok);
            objects.extend(
                read.map_err(|error| anyhow!("{}:{}: {}", file.name, error.line, error.problem))?,
            );
        }
        objects.retain(|(_, it)| {
            (it["kind"] == KIND || it["kind"] == addon_set::KIND) && it["spec"].is_object()
        });
        let Ok([(_, mut set)]) = <[_; 1]>::try_from(objects) else {
            bail!(
                "{} must have exactly one AddonSet or ClusterResourceSet",
                path.display()
            );
        };
        self.kind = if set["kind"] == KIND {
            PackedKind::ClusterResourceSet
        } else {
            PackedKind::AddonSet
        };
        for (field, flag) in [("name", &mut self.name), ("namespace", &mut self.namespace)] {
            match (set["metadata"][field].as_str(), &*flag) {
                (Some(written), Some(given)) => ensure!(
                    written == given,
                    "the set's {field} is {written}, and not {given}"
                ),
                (Some(written), None) => *flag = Some(written.into()),
                (None, Some(given)) => set["metadata"][field] = given.as_str().into(),
                (None, None) => {}
            }
        }
        set_name(self.name()).map_err(|error| anyhow!("the set in {}: {error}", path.display()))?;
        let mut listed = set["spec"]["resources"].as_array().into_iter().flatten();
        self.template |= listed
            .any(|it| it["template"] == true && it["url"].is_null() && it["release"].is_null());
        Ok(set)
    }

    fn label_selector(&self) -> anyhow::Result<LabelSelector> {
        let selector = LabelSelector {
            match_labels: self.selector.iter().cloned().collect(),
            ..LabelSelector::default()
        };
        selector
            .validate()
            .map_err(|error| anyhow!("--selector: {error}"))?;
        ensure!(
            selector.match_labels.len() == self.selector.len(),
            "--selector gives a key twice"
        );
        Ok(selector)
    }

    fn check_flags_fit_kind(&self) -> anyhow::Result<()> {
        match self.kind {
            PackedKind::ClusterResourceSet => ensure!(
                !self.template && self.strategy != Strategy::Enforce,
                "--template and --strategy=Enforce need --kind=AddonSet"
            ),
            PackedKind::AddonSet => ensure!(
                !self.hand_over,
                "--hand-over is for a ClusterResourceSet; Cluster API leaves an AddonSet alone"
            ),
        }
        Ok(())
    }

    /// A ConfigMap with the chart, named by its content, and an entry whose release has the set's name.
    fn chart_source(&self, path: &Path) -> anyhow::Result<(Value, SourceSpec)> {
        ensure!(
            self.kind == PackedKind::AddonSet,
            "only an AddonSet takes a chart"
        );
        let not_packaged = || {
            anyhow!(
                "{} is no packaged chart; run `helm package`",
                path.display()
            )
        };
        ensure!(!path.is_dir(), not_packaged());
        let file = Files::of([path.to_owned()])
            .read()?
            .pop()
            .ok_or_else(not_packaged)?;
        ensure!(
            gzip::unpack(&file.bytes, 0).is_ok_and(|it| !it.is_empty()),
            not_packaged()
        );
        ensure!(
            file.bytes.len() <= MAX_SOURCE_BYTES,
            "the chart is past the {} KiB that a ConfigMap can hold",
            MAX_SOURCE_BYTES >> 10
        );
        let encoded = BASE64_STANDARD.encode(&file.bytes);
        let kind = SourceKind::ConfigMap;
        let name = self.source_name(kind, 0, &encoded);
        let source = json!({
            "apiVersion": "v1", "kind": kind, "metadata": self.metadata(&name),
            "binaryData": {"chart.tgz": encoded},
        });
        let resource = SourceSpec {
            release: Some(ReleaseSpec {
                name: self.name.clone(),
                ..ReleaseSpec::default()
            }),
            ..SourceSpec::of(SourceRef { kind, name }, self.template)
        };
        Ok((source, resource))
    }

    /// Reads the files, and prints which hooks are left out and the warnings that `lint` has.
    fn read_documents(&self) -> anyhow::Result<Vec<PackedDocument>> {
        let files = self.files.as_ref().map_or(Ok(Vec::new()), Files::read)?;
        let make = if self.template {
            PackedDocument::of_template
        } else {
            PackedDocument::of_manifest
        };
        let mut documents = Vec::new();
        for file in &files {
            let read = payload::read_with(&file.bytes, make)
                .map_err(|error| anyhow!("{}:{}: {}", file.name, error.line, error.problem))?;
            for (line, document) in read {
                match &document.withheld {
                    Some(hook) => eprintln!(
                        "{}:{line}: left out {}, which is {hook}",
                        file.name, document.name
                    ),
                    None => documents.push(document),
                }
            }
        }
        ensure!(!documents.is_empty(), "the input has no objects to deliver");
        if !self.template {
            eprint!("{}", super::lint::warnings(&files));
        }
        Ok(documents)
    }

    /// A ClusterResourceSet's sources are numbered, and an AddonSet's are named by their content.
    fn source_name(&self, kind: SourceKind, index: usize, text: &str) -> String {
        let infix = match kind {
            SourceKind::ConfigMap => "",
            SourceKind::Secret => "-secrets",
        };
        match self.kind {
            PackedKind::ClusterResourceSet => format!("{}{infix}-{}", self.name(), index + 1),
            PackedKind::AddonSet => {
                let prefix = digest::shortened(self.name(), 230);
                format!("{prefix}{infix}-{}", digest::of::<10>([text]))
            }
        }
    }

    /// The ConfigMap or Secret that holds `text`. Only an AddonSet reads gzip.
    fn source(&self, kind: SourceKind, name: &str, text: String) -> Value {
        let mut source = json!({"apiVersion": "v1", "kind": kind, "metadata": self.metadata(name)});
        match (self.kind, kind) {
            (PackedKind::ClusterResourceSet, SourceKind::ConfigMap) => {
                source["data"][KEY] = text.into();
            }
            (PackedKind::ClusterResourceSet, SourceKind::Secret) => {
                source["data"][KEY] = BASE64_STANDARD.encode(text).into();
            }
            (PackedKind::AddonSet, SourceKind::ConfigMap) => {
                source["binaryData"] = compressed_data(&text);
            }
            (PackedKind::AddonSet, SourceKind::Secret) => source["data"] = compressed_data(&text),
        }
        if kind == SourceKind::Secret {
            source["type"] = SECRET_TYPE.into();
        }
        source
    }

    fn new_set(&self) -> anyhow::Result<Value> {
        let (api_version, kind) = match self.kind {
            PackedKind::ClusterResourceSet => (format!("{GROUP}/{}", self.api_version), KIND),
            PackedKind::AddonSet => (addon_set::API_VERSION.into(), addon_set::KIND),
        };
        let mut set = json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": self.metadata(self.name()),
            "spec": {
                "clusterSelector": self.label_selector()?,
                "strategy": self.strategy,
            },
        });
        if self.hand_over {
            set["metadata"]["annotations"] = json!({cluster::PAUSED_ANNOTATION: HANDED_OVER});
        }
        Ok(set)
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            namespace: self.namespace.clone(),
            ..ObjectMeta::default()
        }
    }
}

fn compressed_data(text: &str) -> Value {
    let key = format!("{KEY}{}", gzip::SUFFIX);
    json!({key: BASE64_STANDARD.encode(gzip::pack(text.as_bytes()))})
}

/// One object, as a document of a YAML stream.
struct PackedDocument {
    /// Its kind and name, as a message may give them.
    name: String,
    is_secret: bool,
    /// The hook that it is, if it must not be created with the addon.
    withheld: Option<Hook>,
    text: String,
}

impl PackedDocument {
    fn of_manifest(object: Value) -> Result<Self, ObjectError> {
        let manifest = Manifest::new(object, Sensitivity::Public)?;
        Self::new(manifest.identity.to_string(), &manifest.object())
    }

    /// An object with expressions stays as it is written. Tidying it would encode the expressions
    /// in a Secret's `stringData`.
    fn of_template(object: Value) -> Result<Self, ObjectError> {
        let mut budget = SetBudget::default();
        match Expressions::default().adopt(object.clone(), Sensitivity::Public, &mut budget)? {
            Adopted::Templated(template) => Self::new(template.name, &object),
            Adopted::Plain(_) => Self::of_manifest(object),
        }
    }

    fn new(name: String, object: &Value) -> Result<Self, ObjectError> {
        let yaml = to_yaml(object).map_err(|error| ObjectError::Unprintable {
            message: error.to_string(),
        })?;
        let mut text = format!("---\n{yaml}");
        if text.len() > MAX_SOURCE_BYTES {
            // A large CRD is mostly indentation, so it may still fit as JSON.
            text = format!("---\n{object}\n");
        }
        Ok(Self {
            name,
            is_secret: Identity::as_written(object).is("", "Secret"),
            withheld: Hook::of(object).filter(Hook::is_withheld),
            text,
        })
    }

    fn too_large(&self) -> anyhow::Error {
        anyhow!(
            "{} alone is past a source's limit of {} KiB",
            self.name,
            MAX_SOURCE_BYTES >> 10
        )
    }
}

/// The documents in order, in as few texts as fit a source each.
fn split(documents: &[&PackedDocument]) -> anyhow::Result<Vec<String>> {
    let mut texts: Vec<String> = Vec::new();
    for document in documents {
        ensure!(
            document.text.len() <= MAX_SOURCE_BYTES,
            document.too_large()
        );
        match texts.last_mut() {
            Some(last) if last.len() + document.text.len() <= MAX_SOURCE_BYTES => {
                last.push_str(&document.text);
            }
            _ => texts.push(document.text.clone()),
        }
    }
    Ok(texts)
}

/// The documents in order, halved until each part fits a source when it is compressed.
fn split_compressed(documents: &[&PackedDocument]) -> anyhow::Result<Vec<String>> {
    if documents.is_empty() {
        return Ok(Vec::new());
    }
    let text: String = documents
        .iter()
        .map(|document| document.text.as_str())
        .collect();
    if text.len() <= payload::MAX_BYTES && gzip::pack(text.as_bytes()).len() <= MAX_SOURCE_BYTES {
        return Ok(vec![text]);
    }
    if let [only] = documents {
        return Err(only.too_large());
    }
    let (first, second) = documents.split_at(documents.len() / 2);
    Ok([split_compressed(first)?, split_compressed(second)?].concat())
}
