//! The pass for one Function: it says whether that can run here, and warms it up.

use std::sync::Arc;

use serde_json::json;

use super::Controller;
use crate::api::Key;
use crate::api::condition::{self, Condition};
use crate::client::Request;
use crate::functions::Function;
use crate::runtime::{Backoff, Next, Priority};

pub async fn run(controller: Arc<Controller>, key: Key) -> Next {
    let Controller {
        packages,
        functions,
        shared,
        ..
    } = &*controller;
    let Some(stored) = packages
        .get(&key)
        .filter(|it| shared.passes_filter(it.metadata.labels.as_ref()))
    else {
        return Next::Done;
    };
    let function = Function::of_package(&stored.spec.package);
    let health = match function.clone() {
        Ok(function) => functions.check(function).await,
        Err(unsupported) => Err(unsupported),
    };
    let mut status = stored.status.clone();
    for (type_, reasons, problem) in [
        (
            "Installed",
            ["ActivePackageRevision", "UnsupportedPackage"],
            function.as_ref().err(),
        ),
        (
            "Healthy",
            ["HealthyPackageRevision", "UnhealthyPackageRevision"],
            health.as_ref().err(),
        ),
    ] {
        let (reason, message) = problem.map_or((reasons[0], ""), |problem| (reasons[1], problem));
        condition::set(
            &mut status.conditions,
            Condition::terse(type_, problem.is_none(), reason, message, None),
            &condition::now(),
        );
    }
    if status != stored.status {
        let request = Request::replace_status(&packages.kind, &key, stored.uid(), &json!(status));
        if let Err(error) = packages
            .write(shared.hub.client(Priority::Normal), request)
            .await
        {
            tracing::warn!(%error, "cannot write the Function's status");
            return Next::Retry(Backoff::Refused);
        }
    }
    if function.is_ok() && health.is_err() {
        Next::Retry(Backoff::Object)
    } else {
        Next::Done
    }
}
