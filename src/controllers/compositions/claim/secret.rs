//! A claim's connection details, which are a copy of its composite's.

use serde_json::Value;

use super::ClaimPass;
use crate::api::{Key, Propagation, builtin};
use crate::apply;
use crate::client::RequestError;
use crate::controllers::compositions::instance::{
    InstanceHalt, InstanceStep, InstanceStepError, PROPAGATE_REASON, failed,
};
use crate::controllers::compositions::object_json::key_in;
use crate::controllers::compositions::store::{SecretStore, StoreEntry, StoreError};
use crate::controllers::connection_secret::{Others, is_controlled_by};
use crate::runtime::EventType;

impl ClaimPass<'_> {
    /// Copies the composite's connection details on the hub, and then from store to store. The
    /// first failure ends that.
    pub(super) async fn propagate_details(
        &mut self,
        composite: &Value,
    ) -> Result<(), InstanceHalt> {
        let mut was_written = self.propagate_on_hub(composite).await?;
        was_written |= Box::pin(self.propagate_between_stores(composite)).await?;
        if was_written {
            let message = "Successfully propagated connection details from composite resource";
            self.instance
                .emit(EventType::Normal, PROPAGATE_REASON, message)
                .await;
        }
        Ok(())
    }

    /// Copies if both name a connection Secret. Returns whether that took a write.
    async fn propagate_on_hub(&mut self, composite: &Value) -> Result<bool, InstanceHalt> {
        let reference = composite["spec"].get("writeConnectionSecretToRef");
        let Some((reference, destination)) = reference.zip(self.secret_key()) else {
            return Ok(false);
        };
        let secret = destination.name.clone();
        self.copy_secret(composite, &key_in(reference), &destination)
            .await
            .map_err(failed(InstanceStep::PropagateDetails { secret }))
    }

    /// Copies if both name a store. Returns whether that took a write.
    async fn propagate_between_stores(&mut self, composite: &Value) -> Result<bool, InstanceHalt> {
        let entries = StoreEntry::of(composite).zip(StoreEntry::of(&self.instance.object));
        let Some((source, _)) = entries else {
            return Ok(false);
        };
        let read = async {
            let store = SecretStore::open(&self.instance, source.store()).await?;
            let details = store.details(&source).await?;
            details.ok_or(StoreError::NotPublished)
        };
        let details = read
            .await
            .map_err(failed(InstanceStep::use_store(source.store())))?;
        self.instance.publish_to_store(&details, Others::Go).await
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
