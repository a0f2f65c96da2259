//! Reading an Object's connection details, and writing its connection Secret.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::failure::{ObjectStep, StepFailure};
use super::{ObjectPass, TargetCluster};
use crate::api::{Key, builtin};
use crate::client::{Request, RequestError};
use crate::controllers::connection_secret::{self, Details, ForeignSecret, Others};
use crate::controllers::objects::details::{self, DetailError};
use crate::controllers::objects::resource::ResourceError;

#[derive(Debug, thiserror::Error)]
enum SecretWriteError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Foreign(#[from] ForeignSecret),
}

impl ObjectPass<'_> {
    pub(super) async fn read_details(
        &self,
        cluster: &TargetCluster,
    ) -> Result<Details, StepFailure> {
        let mut values = Details::new();
        for detail in &self.object.spec.connection_details {
            let value = details::read(&cluster.session, detail).await;
            let value = value.map_err(|error| match error {
                DetailError::Unreadable(ResourceError::Request(
                    error @ RequestError::Unreachable(_),
                )) => self.remote_failure(ObjectStep::Observe, cluster, &error),
                error => ObjectStep::Observe.failed(format_args!(
                    "cannot get connection details from {}: {error}",
                    details::source(detail)
                )),
            })?;
            values.insert(detail.to_connection_secret_key.clone(), value);
        }
        Ok(values)
    }

    /// The connection Secret exists from the first pass on, even while it has nothing to hold.
    pub(super) async fn ensure_connection_secret(&self) -> Result<(), StepFailure> {
        self.publish(&Details::new()).await
    }

    /// Puts the values in the connection Secret, if the Object names one. Its other keys stay.
    pub(super) async fn publish(&self, values: &Details) -> Result<(), StepFailure> {
        let Some(secret) = &self.object.spec.write_connection_secret_to_ref else {
            return Ok(());
        };
        let key = if self.key.namespace.is_empty() {
            Key::new(&secret.namespace, &secret.name)
        } else {
            self.key.sibling(&secret.name)
        };
        self.write_secret(&key, values)
            .await
            .map_err(|error| ObjectStep::Publish.failed(format_args!("Secret {key}: {error}")))
    }

    async fn write_secret(&self, key: &Key, values: &Details) -> Result<(), SecretWriteError> {
        let owner = OwnerReference {
            api_version: self.kind().api_version.clone(),
            kind: self.kind().name.clone(),
            name: self.key.name.clone(),
            uid: self.object.uid().into(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        let stored = self.hub.fetch(Request::get(&builtin::SECRET, key)).await?;
        let request = connection_secret::publish(key, stored, owner, values, Others::Stay)?;
        if let Some(request) = request {
            self.hub.send(request.metadata_only()).await?;
        }
        Ok(())
    }
}
