//! The pass for one Function: it makes sure that the function can run, and reports whether it can.
//!
//! `managed` runs a package as a Deployment, with the `manifests` and `certificates` that it needs.

mod certificates;
mod managed;
mod manifests;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use self::managed::ManagedError;
pub use self::managed::ManagedRuntimes;
use self::manifests::PackageRefusal;
use super::CompositionController;
use super::stored::FunctionPackage;
use crate::api::Key;
use crate::api::condition::{self, Condition};
use crate::client::Request;
use crate::functions::{
    Callee, ENDPOINT_ANNOTATION, EndpointError, FunctionRuntime, TlsFilesError, WorkerError,
};
use crate::runtime::{Backoff, Next, Priority};

const INSTALLED: &str = "Installed";
const HEALTHY: &str = "Healthy";
/// How often a Deployment's certificate is checked for its renewal.
const CHECK_INTERVAL: Duration = Duration::from_hours(12);

/// Why a Function cannot be called.
#[derive(Debug, thiserror::Error)]
pub enum PackageError {
    #[error(
        "the package {package} is not built in: run the daemon with --function-namespace to have \
         it run as a Deployment, or give the address of a server that runs it in the annotation \
         {ENDPOINT_ANNOTATION}"
    )]
    NoRuntime { package: String },
    #[error(transparent)]
    Endpoint(#[from] EndpointError),
    #[error(transparent)]
    Refused(#[from] PackageRefusal),
    #[error(transparent)]
    TlsFiles(#[from] TlsFilesError),
    #[error(transparent)]
    Engine(#[from] WorkerError),
    #[error(transparent)]
    Managed(#[from] ManagedError),
    /// What the Function's own condition says.
    #[error("it is not healthy: {0}")]
    NotHealthy(String),
}

impl PackageError {
    /// Whether the function has no place to run, as against one that fails there.
    fn is_uninstalled(&self) -> bool {
        matches!(
            self,
            Self::NoRuntime { .. } | Self::Endpoint(_) | Self::Refused(_)
        )
    }
}

pub async fn run(controller: Arc<CompositionController>, key: Key) -> Next {
    let packages = &controller.packages;
    let Some(function) = packages.get(&key) else {
        controller.functions.forget(&key.name);
        return Next::Done;
    };
    let labels = function.metadata.labels.as_ref();
    // What a deleted Function owns is the garbage collector's, and must not be made again.
    if !controller.shared.passes_filter(labels) || function.is_deleting() {
        return Next::Done;
    }

    let outcome = Box::pin(controller.prepare(&function)).await;
    if let Err(PackageError::Managed(ManagedError::Request(error))) = &outcome
        && error.is_transient()
    {
        // This says nothing about the function, whose composites go by its condition.
        tracing::warn!(%error, "cannot look after the Function's Deployment");
        return Next::Retry(Backoff::Unreachable);
    }
    let mut status = function.status.clone();
    for new in conditions(outcome.as_ref().err()) {
        condition::set(&mut status.conditions, new, &condition::now());
    }
    if status != function.status {
        let request = Request::replace_status(&packages.kind, &key, function.uid(), &json!(status));
        let client = controller.hub().client(Priority::Normal);
        if let Err(error) = packages.write(client, request).await {
            tracing::warn!(%error, "cannot write the Function's status");
            return Next::Retry(Backoff::Refused);
        }
    }
    match outcome {
        // No watch tells us when the engine, a file or a role has been installed.
        Err(error) if !error.is_uninstalled() => Next::Retry(Backoff::Object),
        _ => Next::Poll(CHECK_INTERVAL),
    }
}

fn conditions(error: Option<&PackageError>) -> [Condition; 2] {
    let holds = |type_, reason| Condition::terse(type_, true, reason, "", None);
    let fails = |type_, reason, error: &PackageError| {
        Condition::terse(type_, false, reason, &error.to_string(), None)
    };
    let installed = match error {
        Some(error) if error.is_uninstalled() => fails(INSTALLED, "UnsupportedPackage", error),
        _ => holds(INSTALLED, "ActivePackageRevision"),
    };
    let healthy = match error {
        Some(error) => fails(HEALTHY, "UnhealthyPackageRevision", error),
        None => holds(HEALTHY, "HealthyPackageRevision"),
    };
    [installed, healthy]
}

fn runtime_of(function: &FunctionPackage) -> Result<FunctionRuntime, EndpointError> {
    let endpoint = function.annotation(ENDPOINT_ANNOTATION);
    FunctionRuntime::of(&function.spec.package, endpoint)
}

impl CompositionController {
    /// What a step that names this Function calls.
    pub(super) async fn callee(&self, function: &FunctionPackage) -> Result<Callee, PackageError> {
        Ok(match runtime_of(function)? {
            FunctionRuntime::Builtin(builtin) => Callee::Builtin(builtin),
            FunctionRuntime::Endpoint(endpoint) => {
                Callee::Remote(self.functions.address_of(endpoint)?)
            }
            FunctionRuntime::Package => {
                let runtimes = self.runtimes_for(function)?;
                check_healthy(function)?;
                Callee::Remote(runtimes.address_of(self.hub(), function.name()).await?)
            }
        })
    }

    /// Starts or checks what the function needs, and stops a Deployment that it no longer does.
    async fn prepare(&self, function: &FunctionPackage) -> Result<(), PackageError> {
        match runtime_of(function)? {
            FunctionRuntime::Package => {
                let runtimes = self.runtimes_for(function)?;
                return Ok(runtimes.run(self, function).await?);
            }
            FunctionRuntime::Builtin(builtin) => self.functions.warm_up(builtin).await?,
            FunctionRuntime::Endpoint(endpoint) => drop(self.functions.address_of(endpoint)?),
        }
        if let Some(runtimes) = &self.runtimes {
            runtimes.stop(self.hub(), function).await?;
        }
        Ok(())
    }

    fn runtimes_for(&self, function: &FunctionPackage) -> Result<&ManagedRuntimes, PackageError> {
        let Some(runtimes) = &self.runtimes else {
            let package = function.spec.package.clone();
            return Err(PackageError::NoRuntime { package });
        };
        manifests::check(function)?;
        Ok(runtimes)
    }
}

/// The condition names the cause, which a refused connection would not. It also keeps Secrets from
/// a Service that is not the Function's.
fn check_healthy(function: &FunctionPackage) -> Result<(), PackageError> {
    match condition::find(&function.status.conditions, HEALTHY) {
        Some(healthy) if healthy.is_true() => Ok(()),
        found => {
            let message = found.and_then(|healthy| healthy.message.clone());
            let cause = message.unwrap_or_else(|| "it has not been started yet".into());
            Err(PackageError::NotHealthy(cause))
        }
    }
}
