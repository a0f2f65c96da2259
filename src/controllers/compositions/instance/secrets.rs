//! Reading Secrets on the hub, and publishing the connection details of a claim or a composite.

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::{InstanceHalt, InstancePass, InstanceStep, InstanceStepError, failed};
use crate::api::source::SourceKind;
use crate::api::{Key, builtin, condition, finalizer};
use crate::apply;
use crate::client::{Request, RequestError};
use crate::controllers::compositions::object_json::{controller_reference, elements};
use crate::controllers::compositions::store::{SecretStore, StoreEntry, StoreError};
use crate::controllers::connection_secret::{self, Others};
use crate::functions::Details;
use crate::runtime::shared_watches::Which;

/// It is added before the first write to a store. So an object that names a store which has never
/// worked can still be deleted.
const STORE_FINALIZER: &str = "outfitter.dev/secret-store";

impl InstancePass<'_> {
    /// Reads a Secret, and watches it. `None` if it does not exist, which the hub's mirror can tell
    /// without a request.
    pub async fn read_secret(&self, key: &Key) -> Result<Option<Secret>, RequestError> {
        self.watch(&builtin::SECRET, Which::Named(key.clone()));
        let secrets = self.controller.hub().versions(SourceKind::Secret);
        if secrets.get(key).is_none() {
            return Ok(None);
        }
        self.client.fetch(Request::get(&builtin::SECRET, key)).await
    }

    /// Puts the details in a Secret that the object controls. Returns whether that took a write.
    pub async fn publish_details(
        &mut self,
        key: &Key,
        details: &Details,
        others: Others,
    ) -> Result<bool, InstanceStepError> {
        let owner = serde_json::from_value(controller_reference(&self.object)).unwrap_or_default();
        let stored = self.read_secret(key).await?;
        let request = connection_secret::publish(key, stored, owner, details, others)?;
        let Some(request) = request else {
            return Ok(false);
        };
        let secrets = self.controller.hub().versions(SourceKind::Secret);
        secrets.write(self.client, request).await?;
        self.note_publication();
        Ok(true)
    }

    /// Puts the details in the object's store, if it names one. Returns whether that took a write.
    pub async fn publish_to_store(
        &mut self,
        details: &Details,
        others: Others,
    ) -> Result<bool, InstanceHalt> {
        let Some(name) = StoreEntry::of(&self.object).map(|it| it.store().to_owned()) else {
            return Ok(false);
        };
        let step = || InstanceStep::use_store(&name);
        if !self.may_have_published() {
            SecretStore::open(self, &name)
                .await
                .map_err(failed(step()))?;
            let marked = self.update_with_finalizer(json!({}), STORE_FINALIZER).await;
            marked.map_err(failed(step()))?;
        }
        let mut was_written = false;
        if let Some(entry) = StoreEntry::of(&self.object) {
            let store = SecretStore::open(self, &name)
                .await
                .map_err(failed(step()))?;
            let published = store.publish(&entry, details, others).await;
            was_written = published.map_err(failed(step()))?;
        }
        if was_written {
            self.note_publication();
        }
        Ok(was_written)
    }

    /// Whether a store may have a Secret of the object.
    pub fn may_have_published(&self) -> bool {
        elements(&self.object["metadata"]["finalizers"]).contains(&STORE_FINALIZER.into())
    }

    /// Deletes the Secret in the object's store, which no garbage collector would.
    pub async fn unpublish(&mut self) -> Result<(), InstanceHalt> {
        if !self.may_have_published() {
            return Ok(());
        }
        Box::pin(self.delete_from_store())
            .await
            .map_err(failed(InstanceStep::Unpublish))?;
        let unmark = finalizer::remove(&apply::metadata(&self.object), STORE_FINALIZER);
        let unmarked = self.update(json!({}), unmark).await;
        unmarked.map_err(failed(InstanceStep::Unpublish))
    }

    /// An object that only goes with its CRD, or moves to another hub, leaves its Secret.
    async fn delete_from_store(&self) -> Result<(), StoreError> {
        let Some(entry) = StoreEntry::of(&self.object) else {
            return Ok(());
        };
        let (hub, metadata) = (self.controller.hub(), apply::metadata(&self.object));
        if hub
            .confirm_deletion(self.kind(), &metadata)
            .await?
            .is_incidental()
        {
            return Ok(());
        }
        let store = SecretStore::open(self, entry.store()).await?;
        store.unpublish(&entry).await
    }

    fn note_publication(&mut self) {
        self.status.connection_details = Some(json!({"lastPublishedTime": condition::now()}));
    }
}
