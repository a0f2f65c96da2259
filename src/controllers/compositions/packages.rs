//! The pass for one Function: it reports whether the function can run here, and warms it up.

use std::sync::Arc;

use serde_json::json;

use super::CompositionController;
use crate::api::Key;
use crate::api::condition::{self, Condition};
use crate::client::Request;
use crate::functions::{BuiltinFunction, Functions, UnsupportedPackage, WorkerError};
use crate::runtime::{Backoff, Next, Priority};

pub async fn run(controller: Arc<CompositionController>, key: Key) -> Next {
    let packages = &controller.packages;
    let Some(stored) = packages.get(&key) else {
        return Next::Done;
    };
    let labels = stored.metadata.labels.as_ref();
    if !controller.shared.passes_filter(labels) {
        return Next::Done;
    }

    let health = PackageHealth::check(&controller.functions, &stored.spec.package).await;
    let mut status = stored.status.clone();
    for new in [health.installed_condition(), health.healthy_condition()] {
        condition::set(&mut status.conditions, new, &condition::now());
    }
    if status != stored.status {
        let request = Request::replace_status(&packages.kind, &key, stored.uid(), &json!(status));
        let client = controller.hub().client(Priority::Normal);
        if let Err(error) = packages.write(client, request).await {
            tracing::warn!(%error, "cannot write the Function's status");
            return Next::Retry(Backoff::Refused);
        }
    }
    match health {
        // No watch tells us when the engine has been installed.
        PackageHealth::CannotRun(_) => Next::Retry(Backoff::Object),
        PackageHealth::Healthy | PackageHealth::Unsupported(_) => Next::Done,
    }
}

enum PackageHealth {
    Healthy,
    Unsupported(UnsupportedPackage),
    CannotRun(WorkerError),
}

impl PackageHealth {
    async fn check(functions: &Functions, package: &str) -> Self {
        let function = match BuiltinFunction::of_package(package) {
            Ok(function) => function,
            Err(error) => return Self::Unsupported(error),
        };
        match functions.warm_up(function).await {
            Ok(()) => Self::Healthy,
            Err(error) => Self::CannotRun(error),
        }
    }

    fn installed_condition(&self) -> Condition {
        let Self::Unsupported(error) = self else {
            return Condition::terse("Installed", true, "ActivePackageRevision", "", None);
        };
        let message = error.to_string();
        Condition::terse("Installed", false, "UnsupportedPackage", &message, None)
    }

    fn healthy_condition(&self) -> Condition {
        let message = match self {
            Self::Healthy => {
                return Condition::terse("Healthy", true, "HealthyPackageRevision", "", None);
            }
            Self::Unsupported(error) => error.to_string(),
            Self::CannotRun(error) => error.to_string(),
        };
        Condition::terse("Healthy", false, "UnhealthyPackageRevision", &message, None)
    }
}
