//! The pass for one composite. `view` reads and writes its standard fields.
//!
//! 1. `select` chooses a Composition and a revision of it.
//! 2. `observe` reads the composed resources.
//! 3. The revision's pipeline runs, and finds what its steps name through `lookup`.
//! 4. `compose` turns its output into objects, and `resources` makes the hub match them.
//! 5. `publish` stores its connection details.
//! 6. `report` puts its output in the status, and `events` emits its results.

pub mod compose;
mod events;
mod lookup;
mod observe;
mod publish;
pub mod report;
mod resources;
pub mod select;
mod view;

use std::sync::Arc;

use serde_json::{Map, Value, json};

pub use self::observe::connection_secret_of;
use self::resources::AppliedResources;
use self::select::CompositionChoice;
pub use self::view::CompositeView;
use super::CompositionController;
pub use super::instance::{COMPOSE_REASON, InstanceStatus};
use super::instance::{
    InstanceError, InstanceHalt, InstanceId, InstancePass, InstanceStep, PassEnding, failed,
};
use super::object_json::elements;
use super::stored::CompositionRevision;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::READY;
use crate::apply;
use crate::client::{Request, RequestError};
use crate::functions::pipeline::{self, PipelineOutput};
use crate::runtime::{Backoff, Next};

/// Names the outermost composite that an object is a part of.
pub const COMPOSITE_LABEL: &str = "crossplane.io/composite";
pub const CLAIM_NAME_LABEL: &str = "crossplane.io/claim-name";
pub const CLAIM_NAMESPACE_LABEL: &str = "crossplane.io/claim-namespace";
/// Holds a composed resource's name in the pipeline.
pub const NAME_ANNOTATION: &str = "crossplane.io/composition-resource-name";
/// The field manager under which a composite's `resourceRefs` and status are applied.
const MANAGER: &str = "apiextensions.crossplane.io/composite";
const FINALIZER: &str = "composite.apiextensions.crossplane.io";

pub(super) async fn run(controller: Arc<CompositionController>, id: InstanceId) -> Next {
    let Some(instance) = InstancePass::begin(&controller, &id, Side::Composite).await else {
        return Next::Done;
    };
    let mut pass = CompositePass { instance };
    let outcome = Box::pin(pass.reconcile()).await;
    let mut ending = pass.instance.record(outcome).await;
    if pass.instance.should_store_status(&ending)
        && let Err(error) = pass.store_status().await
    {
        ending = pass.report_refused_status(error).await;
    }
    pass.instance.end(ending).await
}

struct CompositePass<'a> {
    instance: InstancePass<'a>,
}

impl CompositePass<'_> {
    fn view(&self) -> CompositeView<'_> {
        CompositeView {
            object: &self.instance.object,
            scope: self.instance.xrd.spec.scope,
        }
    }

    async fn reconcile(&mut self) -> Result<Next, InstanceHalt> {
        self.instance.halt_if_paused()?;
        if self.instance.is_deleting() {
            return self.release().await;
        }
        let revision = self.select_revision().await?;
        let composed = self
            .read_composed()
            .await
            .map_err(failed(InstanceStep::ObserveComposed))?;
        let mut observed = self
            .observed_state(&composed)
            .await
            .map_err(failed(InstanceStep::ReadDetails))?;
        let stored_details = Box::pin(self.details_in_store()).await?;
        observed.composite.details.extend(stored_details);
        let functions = &self.instance.controller.functions;
        let composition = &revision.spec.composition;
        let mut output = pipeline::run(functions, self, composition, &observed, Map::new()).await;

        let mut applied = AppliedResources::default();
        if output.failure.is_none() {
            compose::warn_of_other_namespaces(self.view(), &mut output);
            let desired = &output.desired;
            match self.apply_desired(&observed, desired, &composed).await {
                Ok(outcome) => applied = outcome,
                Err(InstanceHalt::Failed(error)) => output.fail(&error),
                Err(halt) => return Err(halt),
            }
        }
        report::update_status(&output, &mut self.instance.status);
        self.emit_results(&output.results).await;
        // This comes last, so that a store that is missing keeps no addon from its cluster.
        if output.failure.is_none() {
            let details = &output.desired.composite.details;
            applied.has_written |= Box::pin(self.publish_to_store(composition, details)).await?;
        }
        check_composed(&output, &applied)?;

        if applied.has_written {
            // What was just written is an input of the pipeline, which therefore runs again.
            return Ok(Next::After(
                self.instance.controller.composed.gathering_time(),
            ));
        }
        match output.ttl {
            // A jitter of 10% keeps composites from running in step.
            Some(ttl) => Ok(Next::Poll(ttl.mul_f64(0.9 + fastrand::f64() / 5.0))),
            None => Ok(Next::Done),
        }
    }

    /// Lets a deleted composite go. The garbage collector deletes what it has composed.
    async fn release(&mut self) -> Result<Next, InstanceHalt> {
        self.disown_unless_meant()
            .await
            .map_err(failed(InstanceStep::DisownComposed))?;
        self.instance.unpublish().await?;
        // Another finalizer, such as that of a foreground deletion, keeps the composite for a
        // while. Its status should say why.
        if elements(&self.instance.object["metadata"]["finalizers"]).len() > 1 {
            self.instance.status.set(READY, false, "Deleting", "");
            self.store_status()
                .await
                .map_err(failed(InstanceStep::WriteDeletingStatus))?;
        }
        self.instance
            .release(FINALIZER)
            .await
            .map_err(failed(InstanceStep::ReleaseComposite))?;
        Ok(Next::Done)
    }

    /// Chooses a revision, and records it in the composite. The composite gets its finalizer even
    /// if there is nothing to choose.
    async fn select_revision(&mut self) -> Result<Arc<CompositionRevision>, InstanceHalt> {
        let controller = self.instance.controller;
        let compositions: Vec<_> = controller
            .compositions
            .select("", |_| true)
            .into_iter()
            .map(|(_, composition)| composition)
            .collect();
        let choice = CompositionChoice::make(
            self.view(),
            &self.instance.xrd.spec,
            &compositions,
            |composition| controller.revisions_of(composition),
        );
        let patch = match &choice {
            Ok(choice) => choice.composite_patch(self.view()),
            Err(_) => json!({}),
        };
        self.instance
            .update_with_finalizer(patch, FINALIZER)
            .await
            .map_err(failed(InstanceStep::UpdateComposite))?;
        Ok(choice.map_err(InstanceError::Select)?.revision)
    }

    /// Applies the status, unless the composite has it already.
    async fn store_status(&mut self) -> Result<(), RequestError> {
        let body = self.apply_body("status", self.instance.status.to_json());
        if apply::is_as_applied(&self.instance.object, &body, MANAGER, Some("status")) {
            return Ok(());
        }
        let request = self.apply_request(&body).status();
        self.instance.write(request).await
    }

    /// Stores the status again after the hub has refused it, with the error in `Synced`.
    ///
    /// The fields that a function wrote are the likely cause, so they keep their stored values.
    async fn report_refused_status(&mut self, error: RequestError) -> PassEnding {
        if error.is_not_found() {
            return PassEnding::Stale;
        }
        let instance = &mut self.instance;
        instance.status.set_user_fields(&instance.object["status"]);
        let halt = failed(InstanceStep::ApplyDesiredStatus)(error);
        let ending = instance.record(Err(halt)).await;
        if instance.should_store_status(&ending)
            && let Err(error) = self.store_status().await
        {
            tracing::warn!(%error, "cannot write the composite's status");
            return PassEnding::Finished(Next::Retry(Backoff::Object));
        }
        ending
    }

    /// The body that applies one top-level field of the composite. It has the UID, so that the
    /// apply cannot bring back a composite that has been deleted.
    fn apply_body(&self, field: &str, content: Value) -> Value {
        let object = &self.instance.object;
        let mut body = json!({
            "apiVersion": object["apiVersion"],
            "kind": object["kind"],
            "metadata": {"name": object["metadata"]["name"], "uid": object["metadata"]["uid"]},
        });
        if let Some(namespace) = self.view().namespace() {
            body["metadata"]["namespace"] = namespace.into();
        }
        body[field] = content;
        body
    }

    fn apply_request(&self, body: &Value) -> Request {
        let instance = &self.instance;
        Request::apply(instance.kind(), &instance.id.key, body.to_string().into()).manager(MANAGER)
    }
}

/// Fails unless the pipeline has succeeded and the hub has accepted every composed resource.
fn check_composed(
    output: &PipelineOutput,
    applied: &AppliedResources,
) -> Result<(), InstanceError> {
    if let Some(failure) = &output.failure {
        return Err(InstanceError::Pipeline {
            redacted_failure: failure.clone(),
        });
    }
    let Some((first, cause)) = applied.invalid.first_key_value() else {
        return Ok(());
    };
    let names: Vec<_> = applied.invalid.keys().map(String::as_str).collect();
    Err(InstanceError::InvalidResources {
        names: report::listed(&names),
        first: first.clone(),
        redacted_cause: output.secrets.hide(&cause.to_string()),
    })
}
