//! A claim's connection Secret, which is a copy of its composite's.

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use super::ClaimPass;
use crate::api::{Key, Propagation, builtin};
use crate::apply;
use crate::client::RequestError;
use crate::controllers::compositions::instance::{
    InstanceHalt, InstanceStep, InstanceStepError, PROPAGATE_REASON, failed,
};
use crate::controllers::compositions::object_json::key_in;
use crate::controllers::connection_secret::Others;
use crate::runtime::EventType;

impl ClaimPass<'_> {
    /// Copies the composite's connection Secret to the claim's, if both of them name one.
    pub(super) async fn propagate_details(
        &mut self,
        composite: &Value,
    ) -> Result<(), InstanceHalt> {
        let Some(reference) = composite["spec"].get("writeConnectionSecretToRef") else {
            return Ok(());
        };
        let Some(destination) = self.secret_key() else {
            return Ok(());
        };
        let secret = destination.name.clone();
        let was_written = self
            .copy_secret(composite, &key_in(reference), &destination)
            .await
            .map_err(failed(InstanceStep::PropagateDetails { secret }))?;
        if was_written {
            let message = "Successfully propagated connection details from composite resource";
            self.instance
                .emit(EventType::Normal, PROPAGATE_REASON, message)
                .await;
        }
        Ok(())
    }

    /// Returns whether the copy took a write.
    async fn copy_secret(
        &mut self,
        composite: &Value,
        source: &Key,
        destination: &Key,
    ) -> Result<bool, InstanceStepError> {
        let Some(source) = self.instance.read_secret(source).await? else {
            return Err(InstanceStepError::CompositeSecretMissing);
        };
        // Without this check, a claim could be used to read any Secret.
        if !is_controlled_by(&source, composite) {
            return Err(InstanceStepError::CompositeSecretNotOwned);
        }
        let details = source.data.unwrap_or_default();
        self.instance
            .publish_details(destination, &details, Others::Go)
            .await
    }

    /// Deletes the claim's connection Secret, if it has one that it controls.
    pub(super) async fn delete_secret(&self) -> Result<(), RequestError> {
        let Some(key) = self.secret_key() else {
            return Ok(());
        };
        let Some(secret) = self.instance.read_secret(&key).await? else {
            return Ok(());
        };
        if !is_controlled_by(&secret, &self.instance.object) {
            return Ok(());
        }
        let uid = secret.metadata.uid.unwrap_or_default();
        let client = self.instance.client;
        apply::delete_exactly(
            client,
            &builtin::SECRET,
            &key,
            &uid,
            Propagation::Background,
        )
        .await
    }

    /// `None` if the claim asks for no connection Secret.
    fn secret_key(&self) -> Option<Key> {
        let name = self.instance.object["spec"]["writeConnectionSecretToRef"]["name"].as_str()?;
        Some(self.instance.id.key.sibling(name))
    }
}

fn is_controlled_by(secret: &Secret, object: &Value) -> bool {
    let mut owners = secret.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.controller == Some(true) && owner.uid == object["metadata"]["uid"])
}
