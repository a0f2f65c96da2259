//! Stands in for the hub: finds what a pipeline's steps name in the files that were given.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{anyhow, bail};
use serde_json::{Value, json};

use crate::api::source::SourceKind;
use crate::api::{Key, Kind};
use crate::cli::files::Files;
use crate::functions::pipeline::PipelineLookup;
use crate::functions::{
    Callee, Details, ENDPOINT_ANNOTATION, Endpoint, EndpointError, FunctionAddress,
    FunctionRuntime, Functions, PipelineResource, ResourceSelector, TlsFilesError,
};
use crate::payload::{self, Manifest, ObjectError, Sensitivity};

// The annotations of Crossplane's own `render`.
const RUNTIME_ANNOTATION: &str = "render.crossplane.io/runtime";
const TARGET_ANNOTATION: &str = "render.crossplane.io/runtime-development-target";
const DEFAULT_TARGET: &str = "localhost:9443";

/// The objects in a file or directory, as they are written. With no path there are none.
pub fn read_objects(path: Option<&Path>) -> anyhow::Result<Vec<Value>> {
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
pub fn read_one(path: &Path, what: &str) -> anyhow::Result<Value> {
    match <[Value; 1]>::try_from(read_objects(Some(path))?) {
        Ok([object]) => Ok(object),
        Err(objects) => bail!(
            "{} has {}, and must have one {what}",
            path.display(),
            crate::cli::counted(objects.len(), "object")
        ),
    }
}

pub struct FileLookup<'a> {
    pub functions: &'a Functions,
    /// The objects of the kind Function, by name. `None` if no path of them was given.
    pub packages: Option<HashMap<String, Value>>,
    pub resources: Vec<Value>,
    pub secrets: Vec<Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum FileLookupError {
    #[error("--function-credentials has no Secret {0}")]
    NoSuchSecret(Key),
    #[error(
        "it is not built in, and no container is started for it; run it yourself with --insecure, \
         and annotate the Function with {RUNTIME_ANNOTATION}: Development, and with \
         {TARGET_ANNOTATION} unless it listens on {DEFAULT_TARGET}"
    )]
    NotRunning,
    #[error("the annotation {TARGET_ANNOTATION} must be HOST:PORT")]
    MalformedTarget,
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
    #[error(transparent)]
    TlsFiles(#[from] TlsFilesError),
}

impl FileLookup<'_> {
    /// function-kcl's own examples ask for Development and give no target, so a function that is
    /// built in stays so unless it has one.
    fn callee_of(&self, function: &Value) -> Result<Callee, FileLookupError> {
        let annotation = |key: &str| function["metadata"]["annotations"][key].as_str();
        let package = function["spec"]["package"].as_str().unwrap_or_default();
        let is_in_development = annotation(RUNTIME_ANNOTATION) == Some("Development");
        if is_in_development && let Some(target) = annotation(TARGET_ANNOTATION) {
            return in_development(target);
        }
        match FunctionRuntime::of(package, annotation(ENDPOINT_ANNOTATION))? {
            FunctionRuntime::Builtin(builtin) => Ok(Callee::Builtin(builtin)),
            FunctionRuntime::Package if is_in_development => in_development(DEFAULT_TARGET),
            FunctionRuntime::Package => Err(FileLookupError::NotRunning),
            FunctionRuntime::Endpoint(endpoint) => {
                Ok(Callee::Remote(self.functions.address_of(endpoint)?))
            }
        }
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
    pub fn with_details(&self, object: Value, secret: Option<Key>) -> PipelineResource {
        let details = secret.and_then(|key| self.secret_data(&key));
        PipelineResource {
            details: details.unwrap_or_default(),
            ..PipelineResource::new(object)
        }
    }
}

fn in_development(target: &str) -> Result<Callee, FileLookupError> {
    let target = target.trim().trim_start_matches("dns:///");
    let endpoint = Endpoint::parse(&format!("http://{target}"));
    let endpoint = endpoint.ok_or(FileLookupError::MalformedTarget)?;
    Ok(Callee::Remote(FunctionAddress::plaintext(endpoint)))
}

pub fn read_packages(path: &Path) -> anyhow::Result<HashMap<String, Value>> {
    let mut packages = HashMap::new();
    for function in read_objects(Some(path))? {
        if let Some(name) = function["metadata"]["name"].as_str()
            && function["kind"] == "Function"
        {
            packages.insert(name.to_owned(), function);
        }
    }
    Ok(packages)
}

impl PipelineLookup for FileLookup<'_> {
    type Error = FileLookupError;

    async fn callee(&self, name: &str) -> Result<Option<Callee>, Self::Error> {
        let function = match &self.packages {
            Some(packages) => packages.get(name).cloned(),
            // With no Functions given, the package is guessed from the Function's name.
            None => ["kcl", "auto-ready"]
                .iter()
                .find(|word| name.contains(*word))
                .map(|word| json!({"spec": {"package": format!("function-{word}")}})),
        };
        function.map(|it| self.callee_of(&it)).transpose()
    }

    async fn required_objects(
        &self,
        selector: &ResourceSelector,
    ) -> Result<Vec<Value>, Self::Error> {
        let is_selected = |object: &&Value| {
            let metadata = crate::apply::metadata(object);
            let namespace = metadata.namespace.unwrap_or_default();
            let name = metadata.name.unwrap_or_default();
            // A hub serves an object in each version of its kind.
            let api_version = object["apiVersion"].as_str().unwrap_or_default();
            Kind::group_of(api_version) == Kind::group_of(&selector.api_version)
                && object["kind"] == *selector.kind
                && selector.matches(&namespace, &name, &metadata.labels.unwrap_or_default())
        };
        Ok(self.resources.iter().filter(is_selected).cloned().collect())
    }

    async fn credential(&self, key: &Key) -> Result<Details, Self::Error> {
        self.secret_data(key)
            .ok_or_else(|| FileLookupError::NoSuchSecret(key.clone()))
    }
}
