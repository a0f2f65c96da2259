//! Sending one object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::managed_fields::{self, Replicas};
use super::{Method, Outcome, TakeOver, Write};
use crate::api::Kind;
use crate::client::watch::RawObject;
use crate::client::{Client, Request, RequestError};
use crate::telemetry::redact::Sensitivity;

/// A take-over is guarded by the object's version, which a busy status can move.
const TAKE_OVER_TRIES: usize = 5;

/// Returns the object too, if it was claimed.
pub async fn write(
    client: &Client,
    kind: &Kind,
    write: &Write<'_>,
) -> Result<(Outcome, Option<RawObject>), RequestError> {
    let object = Object {
        client,
        kind,
        write,
    };
    match write.method {
        Method::Create => Ok((object.create().await?, None)),
        Method::Apply(take_over) => object
            .apply(take_over)
            .await
            .map(|()| (Outcome::Applied, None)),
        Method::Claim(claim) => Box::pin(object.claim(claim)).await,
    }
}

pub struct Object<'a> {
    pub client: &'a Client,
    pub kind: &'a Kind,
    pub write: &'a Write<'a>,
}

impl Object<'_> {
    async fn create(&self) -> Result<Outcome, RequestError> {
        let manifest = self.write.manifest;
        match self
            .send(Request::create(
                self.kind,
                &manifest.key().namespace,
                manifest.body.clone(),
            ))
            .await
        {
            Ok(_) => Ok(Outcome::Created),
            Err(error) if error.is_already_exists() && !manifest.generates_name => {
                Ok(Outcome::Existed)
            }
            // Validation and quotas come before the name check: a Service's own fixed address is "already allocated".
            Err(error)
                if matches!(error.code(), Some(400 | 403 | 422))
                    && matches!(self.live().await, Ok(Some(_))) =>
            {
                Ok(Outcome::Existed)
            }
            Err(error) => Err(error),
        }
    }

    async fn apply(&self, take_over: Option<TakeOver>) -> Result<(), RequestError> {
        let Write {
            manifest, manager, ..
        } = self.write;
        if manifest.generates_name {
            return Err(RequestError::Unusable(
                "metadata.generateName works only with the strategy ApplyOnce".into(),
            ));
        }
        let mut body = manifest.body.clone();
        if (take_over.is_some() || manifest.sets_replicas)
            && let Some(live) = self.live().await?
        {
            if manifest.sets_replicas && self.is_autoscaled(&live).await? {
                body = manifest.body_without_replicas();
            }
            if let Some(take_over) =
                take_over.filter(|it| !it.resumed || !managed_fields::is_applied(&live, manager))
            {
                self.take_over(live, take_over.from).await?;
            }
        }
        let request = || Request::apply(self.kind, &manifest.key(), body.clone());
        let applied = self.send(request()).await?;
        // What a set of this name once created is ours too, but the server books a create apart from an apply.
        if self.take_over(applied, manager).await? {
            self.send(request()).await?;
        }
        Ok(())
    }

    pub(super) async fn is_autoscaled(&self, live: &ObjectMeta) -> Result<bool, RequestError> {
        match managed_fields::replicas(live) {
            Replicas::Unowned => {
                let request = Request::get(self.kind, &self.write.manifest.key());
                let object: Option<Value> = self
                    .client
                    .fetch(request.sensitivity(Sensitivity::confidential_if(
                        self.write.manifest.confidential,
                    )))
                    .await?;
                Ok(object.is_some_and(|object| object["spec"]["replicas"] == 0))
            }
            owner => Ok(owner == Replicas::Autoscaled),
        }
    }

    /// Says whether `from` had any field to give.
    pub async fn take_over(&self, live: ObjectMeta, from: &str) -> Result<bool, RequestError> {
        self.rewrite_managers(live, |live| {
            managed_fields::take_over(live, from, self.write.manager)
        })
        .await
    }

    /// Stores the entries that `rewrite` gives, and says whether it gave any.
    pub(super) async fn rewrite_managers(
        &self,
        mut live: ObjectMeta,
        rewrite: impl Fn(&ObjectMeta) -> Option<Vec<ManagedFieldsEntry>>,
    ) -> Result<bool, RequestError> {
        let mut tries = 1;
        loop {
            let Some(entries) = rewrite(&live) else {
                return Ok(false);
            };
            let patch = json!({"metadata": {"resourceVersion": live.resource_version, "managedFields": entries}});
            match self
                .send(Request::merge(
                    self.kind,
                    &self.write.manifest.key(),
                    &patch,
                ))
                .await
            {
                Err(error) if error.is_stale() && tries < TAKE_OVER_TRIES => tries += 1,
                result => return result.map(|_| true),
            }
            live = self.live().await?.unwrap_or_default();
        }
    }

    pub(super) async fn live(&self) -> Result<Option<ObjectMeta>, RequestError> {
        match self
            .send(Request::get(self.kind, &self.write.manifest.key()))
            .await
        {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    pub(super) async fn send(&self, request: Request) -> Result<ObjectMeta, RequestError> {
        self.exchange::<RawObject>(request.metadata_only())
            .await?
            .metadata()
    }

    pub(super) async fn exchange<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<T, RequestError> {
        let request =
            request
                .manager(self.write.manager)
                .sensitivity(Sensitivity::confidential_if(
                    self.write.manifest.confidential,
                ));
        self.client.send(request).await?.decode()
    }
}
