//! `outfitter render`

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::files::Files;
use crate::api::Key;
use crate::api::crossplane::composition::CompositionSpec;
use crate::api::source::SourceKind;
use crate::controllers::compositions::composite::{
    COMPOSE, NAME_ANNOTATION, Status, compose, select,
};
use crate::functions::pipeline::{self, Run, Surroundings};
use crate::functions::{Details, Functions, Resource, Selector, Severity, State};
use crate::payload::{self, Manifest};
use crate::telemetry::logging;

/// Output that is the same each time can be compared.
const ANY_TIME: &str = "2024-01-01T00:00:00Z";
const OUTPUT_VERSION: &str = "render.crossplane.io/v1beta1";

#[derive(clap::Args)]
pub struct Arguments {
    /// A file with one composite
    #[arg(value_name = "XR")]
    composite: PathBuf,
    /// A file with one Composition
    composition: PathBuf,
    /// A file or directory of Functions [default: each step's function is taken by its name]
    functions: Option<PathBuf>,
    /// A file or directory of composed resources as they are observed
    #[arg(long, short, value_name = "PATH")]
    observed_resources: Option<PathBuf>,
    /// A file or directory of the resources that steps may require
    #[arg(
        long,
        short = 'e',
        visible_alias = "extra-resources",
        value_name = "PATH"
    )]
    required_resources: Option<PathBuf>,
    /// A file or directory of the Secrets that steps name as credentials, or observed resources as theirs
    #[arg(long, value_name = "PATH")]
    function_credentials: Option<PathBuf>,
    /// A value for the first step's context [repeatable]
    #[arg(long, value_name = "KEY=JSON", value_parser = context_value)]
    context_values: Vec<(String, Value)>,
    /// Also print the functions' results
    #[arg(long, short = 'r')]
    include_function_results: bool,
    /// Also print the last step's context
    #[arg(long, short = 'c')]
    include_context: bool,
    /// Print the composite's spec and metadata too, and not only its status
    #[arg(long, short = 'x')]
    include_full_xr: bool,
    #[command(flatten)]
    kcl: super::flags::KclFlags,
}

fn context_value(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=JSON")?;
    Ok((
        key.into(),
        value
            .parse()
            .map_err(|error| format!("the value is not JSON: {error}"))?,
    ))
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut arguments: Arguments) -> anyhow::Result<()> {
    // What a program prints goes to standard error.
    logging::start(logging::LogLevel::Info, logging::LogFormat::Text);
    let (composite, composition) = (
        only(&arguments.composite, "composite")?,
        only(&arguments.composition, "Composition")?,
    );
    ensure!(
        composition["kind"] == "Composition",
        "{} has no Composition",
        arguments.composition.display()
    );
    let spec: CompositionSpec = serde_path_to_error::deserialize(&composition["spec"])
        .context("the Composition's spec is invalid")?;
    warn(select::check_type(
        &composite,
        composition["metadata"]["name"].as_str().unwrap_or_default(),
        &spec,
    ));

    let package = |it: &Value| {
        Some((
            it["metadata"]["name"].as_str()?.to_owned(),
            it["spec"]["package"].as_str()?.to_owned(),
        ))
    };
    let packages = read(arguments.functions.as_ref())?
        .iter()
        .filter_map(package)
        .collect();
    let files = FromFiles {
        packages: arguments.functions.is_some().then_some(packages),
        resources: read(arguments.required_resources.as_ref())?,
        secrets: read(arguments.function_credentials.as_ref())?,
    };
    let mut observed = State {
        composite: files.with_details(composite),
        ..State::default()
    };
    for object in read(arguments.observed_resources.as_ref())? {
        let name = object["metadata"]["annotations"][NAME_ANNOTATION]
            .as_str()
            .map(str::to_owned);
        let name = name.with_context(|| {
            format!(
                "the observed {} {} lacks the annotation {NAME_ANNOTATION}",
                object["kind"], object["metadata"]["name"]
            )
        })?;
        observed.resources.insert(name, files.with_details(object));
    }
    if arguments.kcl.kcl_modules.is_none() {
        arguments.kcl.kcl_modules = std::env::current_dir()
            .ok()
            .filter(|it| it.parent().is_some());
    }
    let context: Map<_, _> = arguments.context_values.iter().cloned().collect();
    let run = pipeline::run(
        &Functions::new(arguments.kcl.clone().into()),
        &files,
        &spec,
        &observed,
        context,
    )
    .await;
    if let Some(failure) = &run.failure {
        bail!("{failure}");
    }
    super::print_yaml(&documents(&arguments, &observed, &run)?)
}

fn documents(arguments: &Arguments, observed: &State, run: &Run) -> anyhow::Result<Vec<Value>> {
    let (given, mut status) = (&observed.composite.object, Status::default());
    compose::report(run, &mut status);
    let mut composite = json!({"apiVersion": given["apiVersion"], "kind": given["kind"], "metadata": {"name": given["metadata"]["name"]}});
    if arguments.include_full_xr {
        composite.clone_from(given);
    }
    composite["status"] = status.to_json();
    for condition in composite["status"]["conditions"]
        .as_array_mut()
        .into_iter()
        .flatten()
    {
        condition["lastTransitionTime"] = ANY_TIME.into();
    }
    let mut documents = vec![composite];
    for (name, object) in
        compose::objects(observed, &run.desired).map_err(|problem| anyhow!(problem))?
    {
        warn(compose::check(&name, &object));
        documents.push(object);
    }
    for result in run
        .results
        .iter()
        .filter(|_| arguments.include_function_results)
    {
        let severity = if result.severity == Severity::Normal {
            "SEVERITY_NORMAL"
        } else {
            "SEVERITY_WARNING"
        };
        let (reason, step, message) = (
            result.reason.as_deref().unwrap_or(COMPOSE),
            &result.step,
            &result.message,
        );
        documents.push(json!({"apiVersion": OUTPUT_VERSION, "kind": "Result", "step": step, "severity": severity, "reason": reason, "message": message}));
    }
    documents.extend(
        arguments.include_context.then(
            || json!({"apiVersion": OUTPUT_VERSION, "kind": "Context", "fields": run.context}),
        ),
    );
    Ok(documents)
}

fn warn(checked: Result<(), String>) {
    if let Err(problem) = checked {
        eprintln!("warning: the daemon would refuse this: {problem}");
    }
}

/// The objects as they are written.
fn read(path: Option<&PathBuf>) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for file in Files::of(path.cloned()).read()? {
        let checked = |object: Value| {
            Ok(
                Manifest::named(object.clone(), "any", crate::payload::Sensitivity::Public)
                    .map(|_| object)?,
            )
        };
        let read = payload::read_with(&file.bytes, checked)
            .map_err(|error| anyhow!("{}:{}: {}", file.name, error.line, error.problem))?;
        objects.extend(read.into_iter().map(|(_, object)| object));
    }
    Ok(objects)
}

fn only(path: &PathBuf, what: &str) -> anyhow::Result<Value> {
    let objects = <[Value; 1]>::try_from(read(Some(path))?);
    objects.map(|[only]| only).map_err(|all| {
        anyhow!(
            "{} has {}, and must have one {what}",
            path.display(),
            super::counted(all.len(), "object")
        )
    })
}

struct FromFiles {
    /// `None` if no file names any.
    packages: Option<HashMap<String, String>>,
    resources: Vec<Value>,
    secrets: Vec<Value>,
}

impl FromFiles {
    fn data(&self, key: &Key) -> Option<Details> {
        let is_it = |it: &&Value| {
            it["kind"] == json!(SourceKind::Secret)
                && it["metadata"]["name"] == *key.name
                && it["metadata"]["namespace"] == *key.namespace
        };
        let secret = Manifest::new(
            self.secrets.iter().find(is_it)?.clone(),
            crate::payload::Sensitivity::Confidential,
        )
        .ok()?
        .object();
        Some(serde_json::from_value(secret["data"].clone()).unwrap_or_default())
    }

    fn with_details(&self, object: Value) -> Resource {
        let reference = &object["spec"]["writeConnectionSecretToRef"];
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .or(reference["namespace"].as_str());
        let details = namespace
            .zip(reference["name"].as_str())
            .and_then(|(namespace, name)| self.data(&Key::new(namespace, name)));
        Resource {
            details: details.unwrap_or_default(),
            object,
            ready: None,
        }
    }
}

impl Surroundings for FromFiles {
    fn package(&self, function: &str) -> Option<String> {
        let by_name = ["kcl", "auto-ready"]
            .iter()
            .find(|word| function.contains(*word))
            .map(|word| format!("function-{word}"));
        self.packages
            .as_ref()
            .map_or(by_name, |packages| packages.get(function).cloned())
    }

    async fn find(&self, selector: &Selector) -> Result<Vec<Value>, String> {
        let matches = |object: &&Value| {
            let metadata = crate::apply::metadata(object);
            let (namespace, name) = (
                metadata.namespace.unwrap_or_default(),
                metadata.name.unwrap_or_default(),
            );
            object["apiVersion"] == *selector.api_version
                && object["kind"] == *selector.kind
                && selector.matches(&namespace, &name, &metadata.labels.unwrap_or_default())
        };
        Ok(self.resources.iter().filter(matches).cloned().collect())
    }

    async fn secret(&self, key: &Key) -> Result<Details, String> {
        self.data(key)
            .ok_or_else(|| format!("--function-credentials has no Secret {key}"))
    }
}
