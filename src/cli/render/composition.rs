//! Running a Composition's pipeline on files, and printing what it would compose.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Value, json};

use crate::api::Key;
use crate::api::crossplane::composition::CompositionSpec;
use crate::api::source::SourceKind;
use crate::cli::files::Files;
use crate::controllers::compositions::composite::{
    COMPOSE_REASON, InstanceStatus, NAME_ANNOTATION, compose, report, select,
};
use crate::functions::pipeline::{self, PipelineLookup, PipelineOutput};
use crate::functions::{
    Details, FunctionResult, Functions, KclOptions, PipelineResource, PipelineState,
    ResourceSelector, ResultSeverity,
};
use crate::payload::{self, Manifest, ObjectError, Sensitivity};
use crate::telemetry::logging;

/// Every condition is printed with this time, so that the output of two runs can be compared.
const FIXED_TIME: &str = "2024-01-01T00:00:00Z";
const OUTPUT_VERSION: &str = "render.crossplane.io/v1beta1";

#[derive(clap::Args)]
pub struct CompositionArguments {
    /// A file with one composite
    #[arg(value_name = "XR", required_unless_present = "filenames")]
    composite: Option<PathBuf>,
    /// A file with one Composition
    #[arg(required_unless_present = "filenames")]
    composition: Option<PathBuf>,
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
    /// A file or directory of the Secrets that steps name as credentials, or observed resources as
    /// theirs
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
    kcl: crate::cli::flags::KclFlags,
}

#[derive(Debug, thiserror::Error)]
enum ContextValueError {
    #[error("expected KEY=JSON")]
    NoEqualsSign,
    #[error("the value is not JSON: {0}")]
    NotJson(serde_json::Error),
}

fn context_value(text: &str) -> Result<(String, Value), ContextValueError> {
    let Some((key, value)) = text.split_once('=') else {
        return Err(ContextValueError::NoEqualsSign);
    };
    let value = value.parse().map_err(ContextValueError::NotJson)?;
    Ok((key.into(), value))
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut arguments: CompositionArguments) -> anyhow::Result<()> {
    // What a program prints is logged, and the log goes to standard error.
    logging::start(logging::LogLevel::Info, logging::LogFormat::Text);
    let composite = read_one(&arguments.composite.take().unwrap_or_default(), "composite")?;
    let composition_file = arguments.composition.take().unwrap_or_default();
    let composition = read_one(&composition_file, "Composition")?;
    ensure!(
        composition["kind"] == "Composition",
        "{} has no Composition",
        composition_file.display()
    );
    let spec: CompositionSpec = serde_path_to_error::deserialize(&composition["spec"])
        .context("the Composition's spec is invalid")?;
    let name = composition["metadata"]["name"].as_str().unwrap_or_default();
    if let Err(error) = select::check_type(&composite, name, &spec) {
        warn_of_refusal(&error);
    }

    let lookup = FileLookup::read(&arguments)?;
    let observed = observed_state(&arguments, &lookup, composite)?;
    let functions = Functions::new(kcl_options(&arguments));
    let context = arguments.context_values.drain(..).collect();
    let output = pipeline::run(&functions, &lookup, &spec, &observed, context).await;
    if let Some(failure) = &output.failure {
        bail!("{failure}");
    }
    crate::cli::print_yaml(&documents(&arguments, &observed, &output)?)
}

/// Without `--kcl-modules`, programs may read the current directory, unless that is the root.
fn kcl_options(arguments: &CompositionArguments) -> KclOptions {
    let mut options = KclOptions::from(arguments.kcl.clone());
    if options.kcl_modules.is_none()
        && let Ok(directory) = std::env::current_dir()
        && directory.parent().is_some()
    {
        options.kcl_modules = Some(directory);
    }
    options
}

fn observed_state(
    arguments: &CompositionArguments,
    lookup: &FileLookup,
    composite: Value,
) -> anyhow::Result<PipelineState> {
    let mut observed = PipelineState {
        composite: lookup.with_details(composite),
        ..PipelineState::default()
    };
    for object in read_objects(arguments.observed_resources.as_deref())? {
        let Some(name) = object["metadata"]["annotations"][NAME_ANNOTATION].as_str() else {
            bail!(
                "the observed {} {} lacks the annotation {NAME_ANNOTATION}",
                object["kind"],
                object["metadata"]["name"]
            );
        };
        let name = name.to_owned();
        observed.resources.insert(name, lookup.with_details(object));
    }
    Ok(observed)
}

/// The composite, its composed resources, and whatever else the flags ask for.
fn documents(
    arguments: &CompositionArguments,
    observed: &PipelineState,
    output: &PipelineOutput,
) -> anyhow::Result<Vec<Value>> {
    let given = &observed.composite.object;
    let mut composite = if arguments.include_full_xr {
        given.clone()
    } else {
        json!({
            "apiVersion": given["apiVersion"],
            "kind": given["kind"],
            "metadata": {"name": given["metadata"]["name"]},
        })
    };
    composite["status"] = composite_status(output);

    let mut documents = vec![composite];
    for (name, object) in compose::objects(observed, &output.desired)? {
        if let Err(error) = compose::check(&name, &object) {
            warn_of_refusal(&error);
        }
        documents.push(object);
    }
    if arguments.include_function_results {
        documents.extend(output.results.iter().map(result_document));
    }
    if arguments.include_context {
        let context = &output.context;
        documents.push(json!({"apiVersion": OUTPUT_VERSION, "kind": "Context", "fields": context}));
    }
    Ok(documents)
}

fn composite_status(output: &PipelineOutput) -> Value {
    let mut status = InstanceStatus::default();
    report::update_status(output, &mut status);
    let mut status = status.to_json();
    if let Some(conditions) = status["conditions"].as_array_mut() {
        for condition in conditions {
            condition["lastTransitionTime"] = FIXED_TIME.into();
        }
    }
    status
}

fn result_document(result: &FunctionResult) -> Value {
    let severity = match result.severity {
        ResultSeverity::Normal => "SEVERITY_NORMAL",
        ResultSeverity::Warning | ResultSeverity::Fatal => "SEVERITY_WARNING",
    };
    json!({
        "apiVersion": OUTPUT_VERSION,
        "kind": "Result",
        "step": result.step,
        "severity": severity,
        "reason": result.reason.as_deref().unwrap_or(COMPOSE_REASON),
        "message": result.message,
    })
}

fn warn_of_refusal(error: &impl std::error::Error) {
    eprintln!("warning: the daemon would refuse this: {error}");
}

/// The objects in a file or directory, as they are written. With no path there are none.
fn read_objects(path: Option<&Path>) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for file in Files::of(path.map(Path::to_path_buf)).read()? {
        let read = payload::read_with(&file.bytes, checked_object)
            .map_err(|error| anyhow!("{}:{}: {}", file.name, error.line, error.problem))?;
        objects.extend(read.into_iter().map(|(_, object)| object));
    }
    Ok(objects)
}

/// Returns the object unchanged if it is a valid manifest. It need not have a name.
fn checked_object(object: Value) -> Result<Value, ObjectError> {
    Manifest::named(object.clone(), "any", Sensitivity::Public)?;
    Ok(object)
}

/// The only object in a file. `what` names it in the error.
pub(super) fn read_one(path: &Path, what: &str) -> anyhow::Result<Value> {
    match <[Value; 1]>::try_from(read_objects(Some(path))?) {
        Ok([object]) => Ok(object),
        Err(objects) => bail!(
            "{} has {}, and must have one {what}",
            path.display(),
            crate::cli::counted(objects.len(), "object")
        ),
    }
}

/// Stands in for the hub: finds what a pipeline's steps name in the files that were given.
struct FileLookup {
    /// Each Function's package, by the Function's name. `None` if no path of Functions was given.
    packages: Option<HashMap<String, String>>,
    resources: Vec<Value>,
    secrets: Vec<Value>,
}

#[derive(Debug, thiserror::Error)]
#[error("--function-credentials has no Secret {key}")]
struct SecretNotInFiles {
    key: Key,
}

impl FileLookup {
    fn read(arguments: &CompositionArguments) -> anyhow::Result<Self> {
        Ok(Self {
            packages: match &arguments.functions {
                Some(path) => Some(read_packages(path)?),
                None => None,
            },
            resources: read_objects(arguments.required_resources.as_deref())?,
            secrets: read_objects(arguments.function_credentials.as_deref())?,
        })
    }

    /// The data of a Secret, its `stringData` included. `None` if the files have no such Secret.
    fn secret_data(&self, key: &Key) -> Option<Details> {
        let written = self.secrets.iter().find(|object| {
            object["kind"] == json!(SourceKind::Secret)
                && object["metadata"]["name"] == *key.name
                && object["metadata"]["namespace"] == *key.namespace
        })?;
        let manifest = Manifest::new(written.clone(), Sensitivity::Confidential).ok()?;
        Some(serde_json::from_value(manifest.object()["data"].take()).unwrap_or_default())
    }

    /// The object with the data of its connection Secret, if the files have that.
    fn with_details(&self, object: Value) -> PipelineResource {
        let mut resource = PipelineResource::new(object);
        let reference = &resource.object["spec"]["writeConnectionSecretToRef"];
        let own_namespace = resource.object["metadata"]["namespace"].as_str();
        if let Some(namespace) = own_namespace.or(reference["namespace"].as_str())
            && let Some(name) = reference["name"].as_str()
            && let Some(details) = self.secret_data(&Key::new(namespace, name))
        {
            resource.details = details;
        }
        resource
    }
}

fn read_packages(path: &Path) -> anyhow::Result<HashMap<String, String>> {
    let mut packages = HashMap::new();
    for function in read_objects(Some(path))? {
        if let Some(name) = function["metadata"]["name"].as_str()
            && let Some(package) = function["spec"]["package"].as_str()
        {
            packages.insert(name.to_owned(), package.to_owned());
        }
    }
    Ok(packages)
}

impl PipelineLookup for FileLookup {
    type Error = SecretNotInFiles;

    fn package(&self, function: &str) -> Option<String> {
        if let Some(packages) = &self.packages {
            return packages.get(function).cloned();
        }
        // With no Functions given, the package is guessed from the Function's name.
        ["kcl", "auto-ready"]
            .iter()
            .find(|word| function.contains(*word))
            .map(|word| format!("function-{word}"))
    }

    async fn required_objects(
        &self,
        selector: &ResourceSelector,
    ) -> Result<Vec<Value>, Self::Error> {
        let is_selected = |object: &&Value| {
            let metadata = crate::apply::metadata(object);
            let namespace = metadata.namespace.unwrap_or_default();
            let name = metadata.name.unwrap_or_default();
            object["apiVersion"] == *selector.api_version
                && object["kind"] == *selector.kind
                && selector.matches(&namespace, &name, &metadata.labels.unwrap_or_default())
        };
        Ok(self.resources.iter().filter(is_selected).cloned().collect())
    }

    async fn credential(&self, key: &Key) -> Result<Details, Self::Error> {
        self.secret_data(key)
            .ok_or_else(|| SecretNotInFiles { key: key.clone() })
    }
}
