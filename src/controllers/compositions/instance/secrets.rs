//! Reading Secrets on the hub, and publishing the connection Secret of a claim or a composite.

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::{InstanceError, InstancePass, InstanceStepError};
use crate::api::source::SourceKind;
use crate::api::{Key, builtin, condition};
use crate::client::{Request, RequestError};
use crate::controllers::compositions::object_json::controller_reference;
use crate::controllers::connection_secret::{self, Others};
use crate::functions::Details;
use crate::runtime::shared_watches::Which;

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
        self.status.connection_details = Some(json!({"lastPublishedTime": condition::now()}));
        Ok(true)
    }

    /// A pass checks this last, so that an existing manifest with this field still gets its addon.
    pub fn refuse_external_secret_store(&self) -> Result<(), InstanceError> {
        if self.object["spec"]["publishConnectionDetailsTo"].is_null() {
            return Ok(());
        }
        Err(InstanceError::ExternalSecretStore)
    }
}
