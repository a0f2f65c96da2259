//! Running a Composition's pipeline on files, and printing what it would compose.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::lookup::{FileLookup, read_objects, read_one, read_packages};
use crate::api::builtin;
use crate::api::crossplane::composition::CompositionSpec;
use crate::cli::flags::{FunctionFlags, time_limit};
use crate::controllers::compositions::composite::{
    COMPOSE_REASON, CompositeView, InstanceStatus, NAME_ANNOTATION, compose, connection_secret_of,
    report, select,
};
use crate::functions::pipeline::{self, PipelineOutput};
use crate::functions::{FunctionOptions, FunctionResult, Functions, PipelineState, ResultSeverity};
use crate::payload;
use crate::sources::origins::FetchRules;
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
    /// A file of JSON or YAML with a value for the first step's context [repeatable]
    #[arg(long, value_name = "KEY=FILE", value_parser = context_file)]
    context_files: Vec<(String, Value)>,
    /// How long the whole pipeline may take
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = time_limit)]
    timeout: Duration,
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
    function_flags: FunctionFlags,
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

fn context_file(text: &str) -> anyhow::Result<(String, Value)> {
    let (key, path) = text.split_once('=').context("expected KEY=FILE")?;
    let documents = payload::read_yaml(&std::fs::read(path)?)?;
    let Ok([value]) = <[Value; 1]>::try_from(documents) else {
        bail!("the file must have one document");
    };
    Ok((key.into(), value))
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(mut arguments: CompositionArguments, rules: &FetchRules) -> anyhow::Result<()> {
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

    let functions = Functions::new(function_options(&arguments, rules)?);
    let lookup = FileLookup {
        functions: &functions,
        packages: arguments
            .functions
            .as_deref()
            .map(read_packages)
            .transpose()?,
        resources: read_objects(arguments.required_resources.as_deref())?,
        secrets: read_objects(arguments.function_credentials.as_deref())?,
    };
    let observed = observed_state(&arguments, &lookup, composite)?;
    let mut context: Map<_, _> = arguments.context_files.drain(..).collect();
    context.extend(arguments.context_values.drain(..));
    let run = pipeline::run(&functions, &lookup, &spec, &observed, context);
    let timeout = arguments.timeout;
    let output = tokio::time::timeout(timeout, Box::pin(run)).await;
    let mut output = output
        .map_err(|_| anyhow!("the pipeline has not ended within {timeout:?}; see --timeout"))?;
    if let Some(failure) = &output.failure {
        bail!("{failure}");
    }
    let composite = CompositeView::guessed(&observed.composite.object);
    compose::warn_of_other_namespaces(composite, &mut output);
    crate::cli::print_yaml(&documents(&arguments, &observed, &output)?)
}

/// Without `--kcl-modules`, programs may read the current directory, unless that is the root.
fn function_options(
    arguments: &CompositionArguments,
    rules: &FetchRules,
) -> anyhow::Result<FunctionOptions> {
    let mut flags = arguments.function_flags.clone();
    if flags.kcl_modules.is_none()
        && let Ok(directory) = std::env::current_dir()
        && directory.parent().is_some()
    {
        flags.kcl_modules = Some(directory);
    }
    flags.into_options(arguments.timeout, rules)
}

fn observed_state(
    arguments: &CompositionArguments,
    lookup: &FileLookup<'_>,
    composite: Value,
) -> anyhow::Result<PipelineState> {
    let secret = CompositeView::guessed(&composite).connection_secret();
    let mut observed = PipelineState {
        composite: lookup.with_details(composite, secret),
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
        let secret = connection_secret_of(&object);
        observed
            .resources
            .insert(name, lookup.with_details(object, secret));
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
    let view = CompositeView::guessed(given);
    if let Some(namespace) = view.namespace() {
        composite["metadata"]["namespace"] = namespace.into();
    }
    composite["status"] = composite_status(view, output);

    let mut documents = vec![composite];
    for (name, object) in compose::objects(view, observed, &output.desired)? {
        if let Err(error) = compose::check(&name, &object) {
            warn_of_refusal(&error);
        }
        // Without a hub, only the scope of a built-in kind is known.
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|it| object[it].as_str().unwrap_or_default());
        if let Some(kind) = builtin::find(api_version, kind)
            && let Err(error) = compose::fit_to_scope(view, &name, kind, &mut object.clone())
        {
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

fn composite_status(composite: CompositeView<'_>, output: &PipelineOutput) -> Value {
    let mut status = InstanceStatus::new(composite.scope);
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
