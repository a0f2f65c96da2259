//! A Composition's steps, one after another. The daemon and `outfitter render` differ only in their [`Surroundings`].

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};

use super::{
    Details, Finding, Function, Functions, Remark, Request, Required, Response, Selector, Severity,
    State,
};
use crate::api::Key;
use crate::api::crossplane::composition::{CompositionMode, CompositionSpec, PipelineStep};
use crate::telemetry::redact::Secrets;

/// How often a step is called again because it has asked for other resources.
const MAX_ITERATIONS: usize = 5;

/// Where a pipeline finds what its steps name.
pub trait Surroundings: Sync {
    /// The package of the Function of this name.
    fn package(&self, function: &str) -> Option<String>;
    fn find(&self, selector: &Selector) -> impl Future<Output = Result<Vec<Value>, String>> + Send;
    fn secret(&self, key: &Key) -> impl Future<Output = Result<Details, String>> + Send;
}

/// What a pipeline has come to. No message in it has a Secret value that the pipeline was given.
#[derive(Default)]
pub struct Run {
    pub desired: State,
    pub context: Map<String, Value>,
    pub results: Vec<Remark>,
    pub conditions: Vec<Finding>,
    pub ttl: Option<Duration>,
    /// Why it ended early. Then nothing that it desires counts.
    pub failure: Option<String>,
    /// For the messages of whoever carries it out.
    pub secrets: Secrets,
}

pub async fn run(
    functions: &Functions,
    surroundings: &impl Surroundings,
    composition: &CompositionSpec,
    observed: &State,
    context: Map<String, Value>,
) -> Run {
    let mut run = Run {
        context,
        ..Run::default()
    };
    note_secrets(observed, &mut run.secrets);
    run.failure = unsupported(composition).map(Into::into);
    for step in &composition.pipeline {
        if run.failure.is_none() {
            run.failure = run
                .take(functions, surroundings, step, observed)
                .await
                .err();
        }
    }

    let of_results = run
        .results
        .iter_mut()
        .flat_map(|it| it.reason.iter_mut().chain([&mut it.message]));
    let of_conditions = run
        .conditions
        .iter_mut()
        .flat_map(|it| [&mut it.reason, &mut it.message]);
    for text in of_results.chain(of_conditions).chain(&mut run.failure) {
        *text = run.secrets.hide(text);
    }
    run
}

fn unsupported(composition: &CompositionSpec) -> Option<&'static str> {
    if composition.mode == Some(CompositionMode::Resources) || !composition.resources.is_empty() {
        Some(
            "the Composition uses patch-and-transform (mode: Resources), which is not supported; use mode: Pipeline with function-kcl",
        )
    } else {
        composition
            .pipeline
            .is_empty()
            .then_some("the Composition has no pipeline step")
    }
}

fn note_secrets(state: &State, secrets: &mut Secrets) {
    for resource in state.resources.values().chain([&state.composite]) {
        secrets.extend(resource.details.values().map(|value| value.0.as_slice()));
        secrets.note_object(&resource.object);
    }
}

impl Run {
    async fn take(
        &mut self,
        functions: &Functions,
        surroundings: &impl Surroundings,
        step: &PipelineStep,
        observed: &State,
    ) -> Result<(), String> {
        let name = &step.step;
        let called = self.call(functions, surroundings, step, observed).await;
        let response =
            called.map_err(|cause| format!("cannot run pipeline step {name:?}: {cause}"))?;
        self.conditions.extend(response.conditions);
        for result in response.results {
            if result.severity == Severity::Fatal {
                return Err(format!(
                    "pipeline step {name:?} returned a fatal result: {}",
                    result.message
                ));
            }
            self.results.push(Remark {
                step: name.clone(),
                ..result
            });
        }
        (self.desired, self.context) = (response.desired, response.context);
        self.ttl = self
            .ttl
            .into_iter()
            .chain(response.ttl.filter(|ttl| !ttl.is_zero()))
            .min();
        Ok(())
    }

    /// Calls a step until it asks for the same resources twice in a row.
    async fn call(
        &mut self,
        functions: &Functions,
        surroundings: &impl Surroundings,
        step: &PipelineStep,
        observed: &State,
    ) -> Result<Response, String> {
        let name = &step.function_ref.name;
        let package = surroundings
            .package(name)
            .ok_or_else(|| format!("there is no Function {name}"))?;
        let (function, mut credentials) = (Function::of_package(&package)?, BTreeMap::new());
        for (name, secret) in step
            .credentials
            .iter()
            .filter_map(|it| Some((&it.name, it.secret_ref.as_ref()?)))
        {
            let data = surroundings
                .secret(&Key::new(&secret.namespace, &secret.name))
                .await;
            let data = data.map_err(|cause| format!("credential {name}: {cause}"))?;
            self.secrets
                .extend(data.values().map(|value| value.0.as_slice()));
            credentials.insert(name.clone(), data);
        }
        let declared = step
            .requirements
            .iter()
            .flat_map(|it| &it.required_resources)
            .map(|it| {
                let (api_version, kind) = (it.api_version.clone(), it.kind.clone());
                let selector = Selector {
                    api_version,
                    kind,
                    name: it.name.clone(),
                    labels: it.match_labels.clone(),
                    namespace: it.namespace.clone(),
                };
                (it.requirement_name.clone(), selector)
            });
        let declared = self.fetch(surroundings, &declared.collect()).await?;

        let (mut asked, mut context) = (Required::default(), self.context.clone());
        let mut found = Required {
            resources: declared.clone(),
            ..Required::default()
        };
        let input = step.input.clone().unwrap_or_default();
        for _ in 0..=MAX_ITERATIONS {
            let request = Request {
                observed,
                desired: &self.desired,
                input: &input,
                context: &context,
                found: &found,
                credentials: &credentials,
            };
            let mut response = functions.run(function, &request).await;
            note_secrets(&response.desired, &mut self.secrets);
            if let Some(printed) = response.printed.take() {
                tracing::info!(
                    step = step.step,
                    "the program printed: {}",
                    self.secrets.hide(printed.trim_end())
                );
            }
            if response.requirements == asked
                || response
                    .results
                    .iter()
                    .any(|it| it.severity == Severity::Fatal)
            {
                return Ok(response);
            }
            (asked, context) = (response.requirements, response.context);
            found.extra_resources = self.fetch(surroundings, &asked.extra_resources).await?;
            found.resources.clone_from(&declared);
            found
                .resources
                .extend(self.fetch(surroundings, &asked.resources).await?);
        }
        Err(format!(
            "requirements didn't stabilize after the maximum number of iterations ({MAX_ITERATIONS})"
        ))
    }

    async fn fetch(
        &mut self,
        surroundings: &impl Surroundings,
        wanted: &BTreeMap<String, Selector>,
    ) -> Result<BTreeMap<String, Vec<Value>>, String> {
        let mut found = BTreeMap::new();
        for (key, selector) in wanted {
            let mut objects = surroundings
                .find(selector)
                .await
                .map_err(|cause| format!("required resource {key}: {cause}"))?;
            objects.sort_by_cached_key(|it| {
                ["namespace", "name"].map(|field| it["metadata"][field].to_string())
            });
            for object in &objects {
                self.secrets.note_object(object);
            }
            found.insert(key.clone(), objects);
        }
        Ok(found)
    }
}
