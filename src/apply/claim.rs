//! Sending an object that an AddonSet owns, or is about to.

use bytes::Bytes;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::object::Object;
use super::{Outcome, ignore, managed_fields, marks};
use crate::client::watch::{Detail, RawObject};
use crate::client::{Request, RequestError};
use crate::telemetry::redact::Sensitivity;

/// What is to be done with a manifest that bears a set's marks. It is decided from a look at the live object.
#[derive(Debug, PartialEq)]
pub struct ApplyOptions {
    pub act: Act,
    pub exists: bool,
    /// It was there before any set applied it.
    pub adopted: bool,
    /// Managers whose fields become ours first.
    pub predecessors: Vec<String>,
    /// JSON pointers to fields that are set on creation only.
    pub ignored: Vec<String>,
    /// `replicas` stays with an autoscaler that has taken it.
    pub yields_replicas: bool,
    /// How much of the object the reply must carry.
    pub detail: Detail,
}

#[derive(Debug, PartialEq)]
pub enum Act {
    Apply,
    Create,
    /// Adds the marks, and changes nothing else.
    Mark,
    /// It counts as delivered as it is.
    Nothing,
    /// It fails in its wave, as if the server had refused it.
    Refuse(RequestError),
}

impl Object<'_> {
    /// Returns the object as it is afterwards, if anything was sent.
    pub(super) async fn claim(
        &self,
        claim: &ApplyOptions,
    ) -> Result<(Outcome, Option<RawObject>), RequestError> {
        let manifest = self.write.manifest;
        let outcome = match &claim.act {
            Act::Refuse(error) => return Err(error.clone()),
            Act::Nothing => return Ok((Outcome::Existed, None)),
            Act::Mark => Outcome::Existed,
            Act::Apply if claim.exists => Outcome::Applied,
            Act::Apply | Act::Create => Outcome::Created,
        };
        for predecessor in &claim.predecessors {
            self.take_over(self.live().await?.unwrap_or_default(), predecessor)
                .await?;
        }
        let live = self.live_if_needed(claim).await?;
        if let Some(live) = &live {
            self.hand_over(managed_fields::metadata(live), claim)
                .await?;
        }
        let reply: RawObject = self
            .exchange(
                self.request(claim, live.as_ref())
                    .await?
                    .detail(claim.detail),
            )
            .await?;
        // What was just created has its ignored fields from us. They go at once, so that a change of them is no drift.
        if claim.act == Act::Apply
            && !claim.ignored.is_empty()
            && self.hand_over(reply.metadata()?, claim).await?
        {
            return Ok((
                outcome,
                Some(
                    self.exchange(Request::get(self.kind, &manifest.key()).detail(claim.detail))
                        .await?,
                ),
            ));
        }
        Ok((outcome, Some(reply)))
    }

    /// The live object, if the body to send depends on it.
    async fn live_if_needed(&self, claim: &ApplyOptions) -> Result<Option<Value>, RequestError> {
        let manifest = self.write.manifest;
        let depends =
            !claim.ignored.is_empty() || (claim.yields_replicas && manifest.sets_replicas);
        if !(depends && claim.exists && claim.act == Act::Apply) {
            return Ok(None);
        }
        self.client
            .fetch(
                Request::get(self.kind, &manifest.key())
                    .sensitivity(Sensitivity::confidential_if(manifest.confidential)),
            )
            .await
    }

    pub(super) async fn request(
        &self,
        claim: &ApplyOptions,
        live: Option<&Value>,
    ) -> Result<Request, RequestError> {
        let (manifest, key) = (self.write.manifest, self.write.manifest.key());
        let mut body = manifest.body.clone();
        if let Some(live) = live.filter(|_| claim.yields_replicas && manifest.sets_replicas)
            && self.is_autoscaled(&managed_fields::metadata(live)).await?
        {
            body = manifest.body_without_replicas();
        }
        if claim.adopted || live.is_some() || claim.act == Act::Mark {
            let mut object: Value = serde_json::from_slice(&body).unwrap_or_default();
            if let Some(live) = live {
                ignore::leave_out(&mut object, live, &claim.ignored);
            }
            if claim.adopted {
                marks::adopt(&mut object);
            }
            if claim.act == Act::Mark {
                return Ok(Request::merge(self.kind, &key, &marks::only(&object)));
            }
            body = Bytes::from(object.to_string());
        }
        Ok(match claim.act {
            Act::Create => Request::create(self.kind, &key.namespace, body),
            _ => Request::apply(self.kind, &key, body),
        })
    }

    /// Says whether any field was handed over.
    async fn hand_over(
        &self,
        live: ObjectMeta,
        claim: &ApplyOptions,
    ) -> Result<bool, RequestError> {
        let (manifest, manager) = (self.write.manifest.object(), self.write.manager);
        self.rewrite_managers(live, |live| {
            ignore::hand_over(live, &manifest, &claim.ignored, manager)
        })
        .await
    }

    /// Whether the manifest would be accepted if its object were not there.
    pub(super) async fn is_creatable(&self) -> Result<(), RequestError> {
        let manifest = self.write.manifest;
        let request = Request::create(self.kind, &manifest.key().namespace, manifest.body.clone());
        // Validation and admission come before the name check. A create only warns of a field that an apply refuses.
        match self.send(request.dry_run().strict()).await {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    }
}
