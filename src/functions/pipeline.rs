//! Runs a Composition's steps, one after another.
//!
//! The daemon and `outfitter render` differ only in their [`PipelineLookup`].

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{
    ByRequirement, CallError, Callee, Details, FunctionCondition, FunctionRequest,
    FunctionResponse, FunctionResult, Functions, PipelineState, ResourceSelector, ResultSeverity,
};
use crate::api::Key;
use crate::api::crossplane::composition::{CompositionMode, CompositionSpec, PipelineStep};
use crate::telemetry::redact::Secrets;

/// How often a step is called again because it has asked for other resources.
const MAX_ITERATIONS: usize = 5;

/// Where a pipeline finds what its steps name.
pub trait PipelineLookup: Sync {
    type Error: std::error::Error + Send;

    /// What the Function of this name stands for. `None` if there is no such Function.
    fn callee(
        &self,
        function: &str,
    ) -> impl Future<Output = Result<Option<Callee>, Self::Error>> + Send;

    /// The objects that a requirement selects, in any order.
    fn required_objects(
        &self,
        selector: &ResourceSelector,
    ) -> impl Future<Output = Result<Vec<Value>, Self::Error>> + Send;

    /// The data of the Secret that a step names as a credential.
    fn credential(&self, secret: &Key)
    -> impl Future<Output = Result<Details, Self::Error>> + Send;
}

/// What a pipeline has produced. Its messages are redacted.
#[derive(Default)]
pub struct PipelineOutput {
    pub desired: PipelineState,
    pub context: Map<String, Value>,
    pub results: Vec<FunctionResult>,
    pub conditions: Vec<FunctionCondition>,
    /// The shortest time after which a step wants to be run again.
    pub ttl: Option<Duration>,
    /// The message that says why the pipeline ended early. If there is one, `desired` is
    /// incomplete and must not be applied.
    pub failure: Option<String>,
    /// Every Secret value that the pipeline has seen, so that the caller can redact its own
    /// messages.
    pub secrets: Secrets,
}

/// Why a pipeline ended early. A function's message may quote a Secret, so this type stays in this
/// module, and only its redacted text leaves.
#[derive(Debug, thiserror::Error)]
enum PipelineError<E> {
    #[error(
        "the Composition uses patch-and-transform (mode: Resources), which is not supported; \
         use mode: Pipeline, with function-patch-and-transform or any other function"
    )]
    PatchAndTransform,
    #[error("the Composition has no pipeline step")]
    NoSteps,
    #[error("cannot run pipeline step {step:?}: {cause}")]
    Call {
        step: String,
        cause: FunctionCallError<E>,
    },
    #[error("pipeline step {step:?} returned a fatal result: {message}")]
    FatalResult { step: String, message: String },
}

/// Why a step's function gave no final response. `E` is the error of the [`PipelineLookup`].
#[derive(Debug, thiserror::Error)]
enum FunctionCallError<E> {
    #[error("there is no Function {name}")]
    NoSuchFunction { name: String },
    #[error("Function {name}: {cause}")]
    Function { name: String, cause: E },
    #[error(transparent)]
    NoResponse(#[from] CallError),
    #[error("credential {name}: {cause}")]
    Credential { name: String, cause: E },
    #[error("required resource {key}: {cause}")]
    RequiredResource { key: String, cause: E },
    #[error(
        "requirements didn't stabilize after the maximum number of iterations ({MAX_ITERATIONS})"
    )]
    UnstableRequirements,
}

/// Runs the Composition's pipeline. `context` is the context of its first step.
pub async fn run(
    functions: &Functions,
    lookup: &impl PipelineLookup,
    composition: &CompositionSpec,
    observed: &PipelineState,
    context: Map<String, Value>,
) -> PipelineOutput {
    let mut runner = PipelineRunner {
        functions,
        lookup,
        observed,
        output: PipelineOutput {
            context,
            ..PipelineOutput::default()
        },
    };
    note_secrets(observed, &mut runner.output.secrets);
    if let Err(error) = runner.run_steps(composition).await {
        runner.output.fail(&error);
    }
    runner.output.redact_reports();
    runner.output
}

impl PipelineOutput {
    /// Records a failure of the pipeline, or of applying its output, with Secret values redacted.
    pub fn fail(&mut self, error: &impl std::error::Error) {
        self.failure = Some(self.secrets.hide(&error.to_string()));
    }

    fn redact_reports(&mut self) {
        let redact = |text: &mut String| *text = self.secrets.hide(text);
        for result in &mut self.results {
            if let Some(reason) = &mut result.reason {
                redact(reason);
            }
            redact(&mut result.message);
        }
        for condition in &mut self.conditions {
            redact(&mut condition.reason);
            redact(&mut condition.message);
        }
    }
}

struct PipelineRunner<'a, L> {
    functions: &'a Functions,
    lookup: &'a L,
    observed: &'a PipelineState,
    output: PipelineOutput,
}

impl<L: PipelineLookup> PipelineRunner<'_, L> {
    async fn run_steps(
        &mut self,
        composition: &CompositionSpec,
    ) -> Result<(), PipelineError<L::Error>> {
        if composition.mode == Some(CompositionMode::Resources) || !composition.resources.is_empty()
        {
            return Err(PipelineError::PatchAndTransform);
        }
        if composition.pipeline.is_empty() {
            return Err(PipelineError::NoSteps);
        }
        for step in &composition.pipeline {
            self.run_step(step).await?;
        }
        Ok(())
    }

    async fn run_step(&mut self, step: &PipelineStep) -> Result<(), PipelineError<L::Error>> {
        let response = self.call(step).await.map_err(|cause| PipelineError::Call {
            step: step.step.clone(),
            cause,
        })?;
        let output = &mut self.output;
        output.conditions.extend(response.conditions);
        for mut result in response.results {
            if result.severity == ResultSeverity::Fatal {
                return Err(PipelineError::FatalResult {
                    step: step.step.clone(),
                    message: result.message,
                });
            }
            result.step.clone_from(&step.step);
            output.results.push(result);
        }
        output.desired = response.desired;
        output.context = response.context;
        if let Some(ttl) = response.ttl
            && !ttl.is_zero()
        {
            output.ttl = Some(output.ttl.map_or(ttl, |shortest| shortest.min(ttl)));
        }
        Ok(())
    }

    /// Calls a step's function until it asks for the same resources as it was given.
    async fn call(
        &mut self,
        step: &PipelineStep,
    ) -> Result<FunctionResponse, FunctionCallError<L::Error>> {
        let name = &step.function_ref.name;
        let callee = match self.lookup.callee(name).await {
            Ok(Some(callee)) => callee,
            Ok(None) => return Err(FunctionCallError::NoSuchFunction { name: name.clone() }),
            Err(cause) => {
                let name = name.clone();
                return Err(FunctionCallError::Function { name, cause });
            }
        };
        let credentials = self.read_credentials(step).await?;
        let declared = self.fetch(&declared_requirements(step)).await?;

        let input = step.input.clone().unwrap_or_default();
        let mut context = self.output.context.clone();
        let mut requirements = ByRequirement::default();
        let mut required = ByRequirement {
            extra_resources: BTreeMap::new(),
            resources: declared.clone(),
        };
        for _ in 0..=MAX_ITERATIONS {
            let request = FunctionRequest {
                observed: self.observed,
                desired: &self.output.desired,
                input: &input,
                context: &context,
                required: &required,
                credentials: &credentials,
            };
            let mut response = self.functions.run(name, &callee, &request).await?;
            note_secrets(&response.desired, &mut self.output.secrets);
            if let Some(printed) = response.printed.take() {
                tracing::info!(
                    step = step.step,
                    "the program printed: {}",
                    self.output.secrets.hide(printed.trim_end())
                );
            }
            if response.requirements == requirements || response.is_fatal() {
                return Ok(response);
            }
            requirements = response.requirements;
            context = response.context;
            required.extra_resources = self.fetch(&requirements.extra_resources).await?;
            required.resources.clone_from(&declared);
            let requested = self.fetch(&requirements.resources).await?;
            required.resources.extend(requested);
        }
        Err(FunctionCallError::UnstableRequirements)
    }

    async fn read_credentials(
        &mut self,
        step: &PipelineStep,
    ) -> Result<BTreeMap<String, Details>, FunctionCallError<L::Error>> {
        let mut credentials = BTreeMap::new();
        for credential in step.credentials.iter().filter(|it| it.source != "None") {
            let Some(secret) = &credential.secret_ref else {
                continue;
            };
            let key = Key::new(&secret.namespace, &secret.name);
            let data = self.lookup.credential(&key).await;
            let data = data.map_err(|cause| FunctionCallError::Credential {
                name: credential.name.clone(),
                cause,
            })?;
            note_details(&data, &mut self.output.secrets);
            credentials.insert(credential.name.clone(), data);
        }
        Ok(credentials)
    }

    /// The objects of each requirement, sorted by namespace and name.
    async fn fetch(
        &mut self,
        requirements: &BTreeMap<String, ResourceSelector>,
    ) -> Result<BTreeMap<String, Vec<Value>>, FunctionCallError<L::Error>> {
        let mut found = BTreeMap::new();
        for (key, selector) in requirements {
            let objects = self.lookup.required_objects(selector).await;
            let mut objects = objects.map_err(|cause| FunctionCallError::RequiredResource {
                key: key.clone(),
                cause,
            })?;
            objects.sort_by_cached_key(|object| {
                ["namespace", "name"].map(|field| object["metadata"][field].to_string())
            });
            for object in &objects {
                self.output.secrets.note_object(object);
            }
            found.insert(key.clone(), objects);
        }
        Ok(found)
    }
}

/// The requirements that are written in the Composition, which a function gets without asking.
fn declared_requirements(step: &PipelineStep) -> BTreeMap<String, ResourceSelector> {
    let mut selectors = BTreeMap::new();
    let Some(requirements) = &step.requirements else {
        return selectors;
    };
    for required in &requirements.required_resources {
        let selector = ResourceSelector {
            api_version: required.api_version.clone(),
            kind: required.kind.clone(),
            name: required.name.clone(),
            labels: required.match_labels.clone(),
            namespace: required.namespace.clone(),
        };
        selectors.insert(required.requirement_name.clone(), selector);
    }
    selectors
}

fn note_secrets(state: &PipelineState, secrets: &mut Secrets) {
    for resource in state.resources.values().chain([&state.composite]) {
        note_details(&resource.details, secrets);
        secrets.note_object(&resource.object);
    }
}

fn note_details(details: &Details, secrets: &mut Secrets) {
    secrets.extend(details.values().map(|value| value.0.as_slice()));
}
