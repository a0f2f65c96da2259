//! The pass for an Object that is being deleted.
//!
//! It needs only the target's recorded identity and a session. The references are not resolved, so
//! a referent that is gone cannot block the deletion.

use super::failure::{EarlyExit, ObjectStep};
use super::report::ObjectReadiness;
use super::{ObjectPass, TargetCluster};
use crate::api::finalizer;
use crate::api::provider_kubernetes::object::{FINALIZER, Referent};
use crate::apply::{self, DeletionProgress};
use crate::client::{Request, RequestError};
use crate::controllers::objects::policy::ManagementPolicy;
use crate::controllers::objects::record::{ObjectRecord, is_same_resource};
use crate::runtime::{Confirmed, DeletionIntent, EventType};

/// An unreachable cluster may still have the target, so only the user can decide to give up.
const HOW_TO_ORPHAN: &str =
    "to let the Object go and leave the target, set spec.managementPolicies to [Observe]";

impl ObjectPass<'_> {
    pub(super) async fn delete(&mut self, policy: ManagementPolicy) -> Result<(), EarlyExit> {
        if !self.object.has_finalizer() {
            return Err(EarlyExit::Idle);
        }
        self.report.ready = Some(ObjectReadiness::Deleting);
        let record = ObjectRecord::of(self.key, &self.object);
        let config = match self.object.spec.provider_config_ref.target(self.key) {
            Ok(config) => config.to_string(),
            Err(_) => String::new(),
        };
        if policy.delete
            && let Some(target) = record.target_to_delete(&self.object, &config)
            && let DeletionIntent::Confirmed(proof) = self.confirm_deletion().await?
        {
            let is_gone = self
                .delete_target(target, &proof)
                .await
                .map_err(with_advice)?;
            if !is_gone {
                // A target on the hub can also be a referent. Our own reference finalizer would
                // then keep it from ever going.
                for referent in &record.referents {
                    if is_same_resource(referent, target) {
                        self.remove_reference_finalizer(referent).await?;
                    }
                }
                return Ok(());
            }
        }

        for referent in &record.referents {
            self.remove_reference_finalizer(referent).await?;
        }
        // `Mirror::remove_finalizer` would not mark the request as confidential.
        if let Some(patch) = finalizer::remove(&self.object.metadata, FINALIZER) {
            self.write(Request::merge(self.kind(), self.key, &patch))
                .await?;
        }
        self.emit_events().await;
        Err(EarlyExit::Idle)
    }

    /// Whether someone chose to delete this Object. One that is deleted with its CRD, or moves to
    /// another hub, leaves its target in place.
    async fn confirm_deletion(&self) -> Result<DeletionIntent, EarlyExit> {
        let failed = |error: RequestError| {
            ObjectStep::Delete.failed(format_args!("cannot read the Object or its CRD: {error}"))
        };
        // The watch may lag, and the policy that allows the deletion must be the present one.
        let mirror = self.controller.objects.of(self.key);
        let Some(live) = mirror.read_live(self.hub, self.key).await.map_err(failed)? else {
            return Err(EarlyExit::Idle);
        };
        if live.object.metadata != self.object.metadata {
            return Err(EarlyExit::Stale);
        }
        let hub = &self.controller.shared.hub;
        let intent = hub
            .confirm_deletion(&mirror.kind, &self.object.metadata)
            .await;
        Ok(intent.map_err(failed)?)
    }

    /// Returns whether the target is gone.
    async fn delete_target(
        &mut self,
        target: &Referent,
        proof: &Confirmed,
    ) -> Result<bool, EarlyExit> {
        // Objects that refer to this one have a finalizer on it, and must be deleted first.
        let finalizers = self.object.metadata.finalizers.iter().flatten();
        let others: Vec<_> = finalizers.filter(|name| *name != FINALIZER).collect();
        if let Some(first) = others.first() {
            self.report.notes.push(format!(
                "the target is deleted after {} other finalizers, such as {first}",
                others.len()
            ));
            return Ok(false);
        }

        let cluster = self.connect()?;
        let mut progress = self.request_deletion(&cluster, target, proof).await?;
        if progress == DeletionProgress::Requested {
            // Most resources go at once, and asking again saves the Object another pass.
            progress = self.request_deletion(&cluster, target, proof).await?;
            let message = format!("Deleted {target}");
            self.report
                .add_event(EventType::Normal, "DeletedExternalResource", message);
        }
        if progress != DeletionProgress::Absent {
            self.report.notes.push(format!("{target} is terminating"));
        }
        Ok(progress == DeletionProgress::Absent)
    }

    async fn request_deletion(
        &self,
        cluster: &TargetCluster,
        target: &Referent,
        proof: &Confirmed,
    ) -> Result<DeletionProgress, EarlyExit> {
        let failed = |error| self.remote_failure(ObjectStep::Delete, cluster, &error);
        let session = &cluster.session;
        let kind = session
            .kind_in_any_version(&target.api_version, &target.kind)
            .await;
        let Some(kind) = kind.map_err(failed)? else {
            return Ok(DeletionProgress::Absent);
        };
        if kind.namespaced && target.namespace.is_empty() {
            return Ok(DeletionProgress::Absent);
        }
        let propagation = self.object.spec.for_provider.deletion_propagation_policy;
        let progress =
            apply::delete(&session.client, &kind, &target.key(), propagation, proof).await;
        Ok(progress.map_err(failed)?)
    }
}

fn with_advice(exit: EarlyExit) -> EarlyExit {
    match exit {
        EarlyExit::Failed(failure) => failure.with_note(HOW_TO_ORPHAN).into(),
        EarlyExit::Idle | EarlyExit::Stale => exit,
    }
}
