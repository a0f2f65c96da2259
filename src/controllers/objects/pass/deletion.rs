//! Letting an Object go. That needs the target's recorded identity and a client, and nothing else.

use super::report::{Ready, Step};
use super::{Halt, Pass};
use crate::api::provider_kubernetes::object::{FINALIZER, Referent};
use crate::api::{TargetId, finalizer};
use crate::apply::{self, DeletionProgress};
use crate::client::{Request, RequestError, Session};
use crate::controllers::objects::ledger::{Ledger, is_same};
use crate::controllers::objects::policy::Policy;
use crate::runtime::EventType;
use crate::runtime::{Confirmed, DeletionIntent};

/// An unreachable cluster may still have the target, so only the user can decide to give up.
const WAY_OUT: &str =
    "to let the Object go and leave the target, set spec.managementPolicies to [Observe]";

impl Pass<'_> {
    pub(super) async fn delete(&mut self, policy: Policy) -> Result<(), Halt> {
        if !self.object.has_finalizer() {
            return Err(Halt::Wait);
        }
        self.report.ready = Some(Ready::Deleting);
        let ledger = Ledger::of(self.key, &self.object);
        let config = self
            .object
            .spec
            .provider_config_ref
            .target(self.key)
            .map(|it| it.to_string())
            .unwrap_or_default();
        if let Some(target) = ledger
            .doomed(&self.object, &config)
            .filter(|_| policy.delete)
            && let DeletionIntent::Confirmed(proof) = self.confirm_deletion().await?
            && !self.delete_target(target, &proof).await?
        {
            // On the hub, a referent can be the target itself, which our own finalizer would then hold for good.
            for own in ledger
                .referents
                .iter()
                .filter(|referent| is_same(referent, target))
            {
                self.hold(own, false).await?;
            }
            return Ok(());
        }
        for referent in &ledger.referents {
            self.hold(referent, false).await?;
        }
        if let Some(patch) = finalizer::remove(&self.object.metadata, FINALIZER) {
            self.write(|kind, key| Request::merge(kind, key, &patch))
                .await?;
        }
        self.announce().await;
        Err(Halt::Wait)
    }

    /// Whether someone chose to delete this Object. One that goes with its CRD, or moves, keeps its target.
    async fn confirm_deletion(&self) -> Result<DeletionIntent, Halt> {
        let mirror = self.controller.objects.of(self.key);
        let failed = |error: RequestError| {
            Step::Delete.failed(format_args!("cannot read the Object or its CRD: {error}"))
        };
        // The policy that was acted on must be the present one.
        let live = mirror
            .read_live(self.hub, self.key)
            .await
            .map_err(failed)?
            .ok_or(Halt::Wait)?;
        if live.object.metadata != self.object.metadata {
            return Err(Halt::Stale);
        }
        let intent = self
            .controller
            .shared
            .hub
            .confirm_deletion(&mirror.kind, &self.object.metadata)
            .await
            .map_err(failed)?;
        Ok(intent)
    }

    /// Says whether the target is gone.
    async fn delete_target(&mut self, target: &Referent, proof: &Confirmed) -> Result<bool, Halt> {
        let others: Vec<_> = self
            .object
            .metadata
            .finalizers
            .iter()
            .flatten()
            .filter(|it| *it != FINALIZER)
            .collect();
        // Objects that refer to this one go first.
        if let Some(first) = others.first() {
            self.report.notes.push(format!(
                "the target is deleted after {} other finalizers, such as {first}",
                others.len()
            ));
            return Ok(false);
        }
        let way_out = |halt| match halt {
            Halt::Failed(failure) => Halt::Failed(failure.and(WAY_OUT)),
            other => other,
        };
        let (config, session) = self.connect().map_err(way_out)?;
        let mut deletion = self
            .request_deletion(&config, &session, target, proof)
            .await
            .map_err(way_out)?;
        if deletion == DeletionProgress::Requested {
            deletion = self
                .request_deletion(&config, &session, target, proof)
                .await
                .map_err(way_out)?;
            self.report.events.push((
                EventType::Normal,
                "DeletedExternalResource",
                format!("Deleted {target}"),
            ));
        }
        if deletion != DeletionProgress::Absent {
            self.report.notes.push(format!("{target} is terminating"));
        }
        Ok(deletion == DeletionProgress::Absent)
    }

    async fn request_deletion(
        &self,
        config: &TargetId,
        session: &Session,
        target: &Referent,
        proof: &Confirmed,
    ) -> Result<DeletionProgress, Halt> {
        let deletion = async {
            let Some(kind) = session
                .kind_in_any_version(&target.api_version, &target.kind)
                .await?
            else {
                return Ok(DeletionProgress::Absent);
            };
            if kind.namespaced && target.namespace.is_empty() {
                return Ok(DeletionProgress::Absent);
            }
            let propagation = self.object.spec.for_provider.deletion_propagation_policy;
            apply::delete(&session.client, &kind, &target.key(), propagation, proof).await
        };
        deletion
            .await
            .map_err(|error| self.remote_failure(Step::Delete, config, &error).into())
    }
}
