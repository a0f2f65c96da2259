//! Requests about one object, and moving its fields from one field manager to another.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Detail;
use super::managed_fields::{self, merge};
use super::remedy::Remedy;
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

/// The object as a dry run of an apply shows it.
pub enum Trial {
    Accepted(Value),
    /// The server would take the apply only after a [`Remedy`].
    Remedied(Value),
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

    /// `body`, which is made from the manifest, in a form that server-side apply takes.
    pub fn appliable(&self, body: Bytes) -> Result<Bytes, RequestError> {
        let body = self.manifest.appliable(body);
        body.map_err(|error| RequestError::Unusable(error.to_string()))
    }

    /// A forced server-side apply. If the live object is why the server refuses it, that is
    /// [remedied](Remedy), and it is sent again.
    pub async fn apply<T: DeserializeOwned>(
        &self,
        body: Bytes,
        detail: Detail,
    ) -> Result<T, RequestError> {
        let request = || self.apply_request(body.clone()).detail(detail);
        match self.send(request()).await {
            Err(refusal) if Remedy::may_exist(&refusal) => {
                Box::pin(self.remedy(&body, refusal)).await?;
                self.send(request()).await
            }
            reply => reply,
        }
    }

    /// Fails with the `refusal` if there is no remedy.
    async fn remedy(&self, body: &[u8], refusal: RequestError) -> Result<(), RequestError> {
        let Some(live) = self.read().await? else {
            return Err(refusal);
        };
        let owners = managed_fields::metadata(&live);
        let manifest = serde_json::from_slice(body).unwrap_or_default();
        let found = Remedy::find(self, &live, &owners, &manifest, &refusal).await?;
        let remedy = found.ok_or(refusal)?;
        self.rewrite_managers(owners, |owners| remedy.entries(self, owners))
            .await?;
        Ok(())
    }

    /// The object as [`Self::apply`] would leave it, by dry run. `rewritten` are the field managers
    /// that it would have by then, if they are not those of `live`.
    pub async fn try_apply(
        &self,
        body: Bytes,
        live: &Value,
        rewritten: Option<ObjectMeta>,
    ) -> Result<Trial, RequestError> {
        let manifest = || serde_json::from_slice(&body).unwrap_or_default();
        let tried = match &rewritten {
            Some(owners) => self.try_merged(live, owners, &manifest()).await,
            None => self.send(self.apply_request(body.clone()).dry_run()).await,
        };
        match tried {
            Err(refusal) if Remedy::may_exist(&refusal) => {
                let owners = rewritten.unwrap_or_else(|| managed_fields::metadata(live));
                let manifest = manifest();
                let found =
                    Box::pin(Remedy::find(self, live, &owners, &manifest, &refusal)).await?;
                Ok(Trial::Remedied(found.ok_or(refusal)?.result))
            }
            tried => tried.map(Trial::Accepted),
        }
    }

    /// The object as an apply would leave it if its fields were owned as `owners` says. We merge,
    /// and the server adds its defaults and validates, by dry run.
    pub(super) async fn try_merged(
        &self,
        live: &Value,
        owners: &ObjectMeta,
        manifest: &Value,
    ) -> Result<Value, RequestError> {
        let merged = merge::applied(live, owners, manifest, self.manager);
        let operations = super::shape::replacing_patch(live, &merged);
        let request = Request::json_patch(self.kind, &self.manifest.key(), &operations);
        self.send(request.dry_run().strict()).await
    }

    pub fn apply_request(&self, body: Bytes) -> Request {
        Request::apply(self.kind, &self.manifest.key(), body)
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
