//! The deletion of a claim, which takes its composite and its connection Secret with it.

use serde_json::Value;

use super::{ClaimPass, FINALIZER};
use crate::api::provider_kubernetes::object::READY;
use crate::api::{Key, Propagation};
use crate::apply;
use crate::controllers::compositions::instance::{
    DELETE_REASON, InstanceHalt, InstanceStep, failed,
};
use crate::controllers::compositions::object_json::{elements, is_deleting, uid};
use crate::runtime::{EventType, Next};

impl ClaimPass<'_> {
    /// Deletes the claim's composite, and releases the claim. `composite` is null if it is gone.
    pub(super) async fn delete(
        &mut self,
        key: &Key,
        composite: &Value,
    ) -> Result<Next, InstanceHalt> {
        self.instance.status.set(READY, false, "Deleting", "");
        if composite.is_null() {
            return self.release().await;
        }
        let claim = &self.instance.object;
        let propagation = if claim["spec"]["compositeDeletePolicy"] == "Foreground" {
            Propagation::Foreground
        } else {
            Propagation::Background
        };
        if !is_deleting(composite) {
            // If the claim goes with its CRD, or moves to another hub, nobody has asked to remove
            // its addon.
            let hub = self.instance.controller.hub();
            let intent = hub
                .confirm_deletion(self.instance.kind(), &apply::metadata(claim))
                .await
                .map_err(failed(InstanceStep::ReadClaimCrd))?;
            if intent.is_incidental() {
                return self.release().await;
            }
            let kind = &self.composites().kind;
            apply::delete_exactly(self.instance.client, kind, key, uid(composite), propagation)
                .await
                .map_err(failed(InstanceStep::DeleteComposite))?;
            let message = "Successfully deleted composite resource";
            self.instance
                .emit(EventType::Normal, DELETE_REASON, message)
                .await;
        }
        if propagation == Propagation::Foreground {
            // The claim stays until the composite is gone, which wakes this pass.
            return Ok(Next::Done);
        }
        self.release().await
    }

    /// Removes the claim's finalizer. Unless the claim was deleted with `--cascade=orphan`, it
    /// first deletes the connection Secret, which the garbage collector could take a while to do.
    pub(super) async fn release(&mut self) -> Result<Next, InstanceHalt> {
        self.instance.unpublish().await?;
        let finalizers = elements(&self.instance.object["metadata"]["finalizers"]);
        if !finalizers.contains(&"orphan".into()) {
            self.delete_secret()
                .await
                .map_err(failed(InstanceStep::DeleteConnectionSecret))?;
        }
        self.instance
            .release(FINALIZER)
            .await
            .map_err(failed(InstanceStep::ReleaseClaim))?;
        Ok(Next::Done)
    }
}
