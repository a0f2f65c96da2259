//! Requests whose replies a mirror shows at once, without waiting for its watch.

use std::sync::Arc;

use kube::core::ObjectMeta;

use super::store::UpdateSource;
use super::{Mirror, Versioned};
use crate::api::{Key, Propagation, finalizer};
use crate::client::watch::RawObject;
use crate::client::{Client, Request, RequestError};

impl<T: PartialEq + Send + Sync + 'static> Mirror<T> {
    /// Reads the object from the server, for a decision that must not rest on a watch that lags.
    /// `None` if it does not exist.
    pub async fn read_live(
        &self,
        client: &Client,
        key: &Key,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        let mirrored_version = self.versioned(key).map(|mirrored| mirrored.version);
        let Some(reply) = client.find(Request::get(&self.kind, key)).await? else {
            // Only the version from before the read is known to be gone. A newer one stays.
            if let Some(version) = mirrored_version {
                self.store.update(key, &version, None, UpdateSource::Read);
            }
            return Ok(None);
        };
        self.take(&reply.decode()?, UpdateSource::Read).map(Some)
    }

    /// Sends a write, and shows its result at once, so that the next pass does not repeat it.
    pub async fn write(
        &self,
        client: &Client,
        request: Request,
    ) -> Result<Versioned<T>, RequestError> {
        let reply = client.send(request.detail(self.detail)).await?;
        self.take_reply(&reply.decode()?)
    }

    /// Adds a finalizer to the object that has this metadata, unless it has changed since.
    ///
    /// `None` if nothing was sent: the object has the finalizer already, or is being deleted.
    pub async fn add_finalizer(
        &self,
        client: &Client,
        metadata: &ObjectMeta,
        name: &str,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        self.patch_finalizers(client, metadata, finalizer::add(metadata, name))
            .await
    }

    /// Removes a finalizer from the object that has this metadata, unless it has changed since.
    ///
    /// `None` if nothing was sent, since the object does not have the finalizer.
    pub async fn remove_finalizer(
        &self,
        client: &Client,
        metadata: &ObjectMeta,
        name: &str,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        self.patch_finalizers(client, metadata, finalizer::remove(metadata, name))
            .await
    }

    async fn patch_finalizers(
        &self,
        client: &Client,
        metadata: &ObjectMeta,
        patch: Option<serde_json::Value>,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        let Some(patch) = patch else {
            return Ok(None);
        };
        let key = Key::new(
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
        );
        let request = Request::merge(&self.kind, &key, &patch);
        self.write(client, request).await.map(Some)
    }

    /// Shows the result of a write that was sent by other means.
    pub fn take_reply(&self, reply: &RawObject) -> Result<Versioned<T>, RequestError> {
        self.take(reply, UpdateSource::Write)
    }

    /// Deletes exactly this version of the object. That it is gone already is no error.
    pub async fn delete(
        &self,
        client: &Client,
        key: &Key,
        uid: &str,
        version: &str,
    ) -> Result<(), RequestError> {
        let request = Request::delete(&self.kind, key, uid, Some(version), Propagation::Background);
        client.find(request).await?;
        self.store.update(key, version, None, UpdateSource::Write);
        Ok(())
    }

    fn take(&self, reply: &RawObject, source: UpdateSource) -> Result<Versioned<T>, RequestError> {
        let object = self.store.read_once(reply, source)?;
        let version = reply.version();
        self.store
            .update(&reply.key(), version, Some(Arc::clone(&object)), source);
        Ok(Versioned {
            object,
            version: version.into(),
        })
    }
}
