//! Requests about one object, and moving its fields from one field manager to another.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::managed_fields;
use crate::api::Kind;
use crate::client::watch::RawObject;
use crate::client::{Client, Request, RequestError};
use crate::payload::Manifest;

/// A rewrite of `managedFields` is guarded by the object's version, which a busy status can move.
const REWRITE_TRIES: usize = 5;

pub struct ObjectClient<'a> {
    pub client: &'a Client,
    pub kind: &'a Kind,
    pub manifest: &'a Manifest,
    /// The field manager of every write.
    pub manager: &'a str,
}

impl ObjectClient<'_> {
    pub async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, RequestError> {
        let request = request
            .manager(self.manager)
            .sensitivity(self.manifest.sensitivity());
        self.client.send(request).await?.decode()
    }

    pub fn get(&self) -> Request {
        Request::get(self.kind, &self.manifest.key())
    }

    /// `None` if the object does not exist.
    pub async fn read(&self) -> Result<Option<Value>, RequestError> {
        self.client
            .fetch(self.get().sensitivity(self.manifest.sensitivity()))
            .await
    }

    /// `None` if the object does not exist.
    pub async fn read_metadata(&self) -> Result<Option<ObjectMeta>, RequestError> {
        match self.send::<RawObject>(self.get().metadata_only()).await {
            Err(error) if error.is_not_found() => Ok(None),
            reply => reply?.metadata().map(Some),
        }
    }

    /// Makes the fields of the manager `from` ours. Returns whether it had any.
    pub async fn take_over(&self, live: ObjectMeta, from: &str) -> Result<bool, RequestError> {
        let rewrite = |live: &ObjectMeta| managed_fields::take_over(live, from, self.manager);
        self.rewrite_managers(live, rewrite).await
    }

    /// Stores the `managedFields` that `rewrite` gives. Returns whether it gave any.
    pub async fn rewrite_managers(
        &self,
        mut live: ObjectMeta,
        rewrite: impl Fn(&ObjectMeta) -> Option<Vec<ManagedFieldsEntry>>,
    ) -> Result<bool, RequestError> {
        let mut tries = 1;
        while let Some(entries) = rewrite(&live) {
            let metadata =
                json!({"resourceVersion": live.resource_version, "managedFields": entries});
            let patch = json!({"metadata": metadata});
            let request = Request::merge(self.kind, &self.manifest.key(), &patch).metadata_only();
            match self.send::<RawObject>(request).await {
                Ok(_) => return Ok(true),
                Err(error) if error.is_stale() && tries < REWRITE_TRIES => tries += 1,
                Err(error) => return Err(error),
            }
            live = self.read_metadata().await?.unwrap_or_default();
        }
        Ok(false)
    }
}
