//! The requests that carry out one [`Write`], for a set of either kind.

use bytes::Bytes;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::managed_fields::{self, Handover, InstallerFields, Replicas, ignore};
use super::object_client::ObjectClient;
use super::{Act, Action, Address, ApplyOptions, Presence, Refusal, Write, marks};
use crate::api::Kind;
use crate::client::watch::RawObject;
use crate::client::{Client, Request, RequestError};

pub struct Sender<'a> {
    pub object: ObjectClient<'a>,
    options: &'a ApplyOptions,
}

impl<'a> Sender<'a> {
    pub fn new(client: &'a Client, kind: &'a Kind, write: &Write<'a>) -> Self {
        let Write {
            manifest,
            manager,
            options,
        } = *write;
        Self {
            object: ObjectClient {
                client,
                kind,
                manifest,
                manager,
            },
            options,
        }
    }

    /// Returns what was done, and the server's reply if anything was sent.
    pub async fn send(&self) -> Result<(Action, Option<RawObject>), Refusal> {
        self.check()?;
        let action = match (&self.options.act, self.options.presence) {
            (Act::Nothing | Act::Refuse(_), _) => return Ok((Action::Existed, None)),
            (Act::Create, _) => return Ok(self.create().await?),
            (Act::Mark, _) => Action::Existed,
            (Act::Apply, Presence::Absent) => Action::Created,
            (Act::Apply, Presence::Present | Presence::Unknown) => Action::Applied,
        };
        // Boxed, since a cluster's writes are all in flight at once and most only create.
        Ok((action, Some(Box::pin(self.patch()).await?)))
    }

    /// Fails if the write is refused without asking the server.
    pub fn check(&self) -> Result<(), Refusal> {
        match &self.options.act {
            Act::Refuse(refusal) => Err(refusal.clone()),
            Act::Apply if self.object.manifest.generates_name => Err(Refusal::GeneratedNameInApply),
            _ => Ok(()),
        }
    }

    async fn create(&self) -> Result<(Action, Option<RawObject>), RequestError> {
        let request = self
            .creation(self.object.manifest.body.clone())
            .detail(self.options.detail);
        let error = match self.object.send(request).await {
            Ok(reply) => return Ok((Action::Created, Some(reply))),
            Err(error) => error,
        };
        if self.options.presence == Presence::Unknown && self.exists_despite(&error).await {
            return Ok((Action::Existed, None));
        }
        Err(error)
    }

    async fn exists_despite(&self, error: &RequestError) -> bool {
        if error.is_already_exists() {
            return !self.object.manifest.generates_name;
        }
        // Validation and quotas come before the name check. So creating a Service again fails with
        // "already allocated" if it has a fixed address.
        matches!(error.code(), Some(400 | 403 | 422))
            && matches!(self.object.read_metadata().await, Ok(Some(_)))
    }

    async fn patch(&self) -> Result<RawObject, RequestError> {
        let handover = self.handover();
        let (metadata, live) = self.look(&handover).await?;
        if let Some(metadata) = &metadata {
            self.hand_over(metadata.clone(), &handover).await?;
        }
        let body = self.body(metadata, live.as_ref()).await?;
        let reply = self.write(body.clone()).await?;

        // A new object has its ignored fields from us. They are handed over at once, so that a
        // change of them is no drift.
        let of_ignored = Handover {
            predecessors: &[],
            installers: InstallerFields::Leave,
            ..handover
        };
        if !of_ignored.is_empty() && self.hand_over(reply.metadata()?, &of_ignored).await? {
            return self
                .object
                .send(self.object.get().detail(self.options.detail))
                .await;
        }
        // The server records what this manager once created apart from what it applies. Without a
        // look beforehand, only the reply shows that there are such fields to take over.
        if self.options.presence == Presence::Unknown
            && self
                .object
                .take_over(reply.metadata()?, self.object.manager)
                .await?
        {
            return self.write(body).await;
        }
        Ok(reply)
    }

    pub fn handover(&self) -> Handover<'a> {
        let options = self.options;
        let applies = options.act == Act::Apply;
        Handover {
            manager: self.object.manager,
            predecessors: &options.predecessors,
            installers: if applies {
                options.installers
            } else {
                InstallerFields::Leave
            },
            ignored: if applies { &options.ignored } else { &[] },
        }
    }

    /// Reads as much of the object as the handover needs: its metadata, all of it, or nothing.
    async fn look(
        &self,
        handover: &Handover<'_>,
    ) -> Result<(Option<ObjectMeta>, Option<Value>), RequestError> {
        if handover.is_empty() || self.options.presence == Presence::Absent {
            return Ok((None, None));
        }
        if handover.ignored.is_empty() {
            return Ok((self.object.read_metadata().await?, None));
        }
        let live = self.object.read().await?;
        Ok((live.as_ref().map(managed_fields::metadata), live))
    }

    /// Returns whether any field has changed hands.
    async fn hand_over(
        &self,
        live: ObjectMeta,
        handover: &Handover<'_>,
    ) -> Result<bool, RequestError> {
        let rewrite = |live: &ObjectMeta| handover.entries(live, self.object.manifest);
        self.object.rewrite_managers(live, rewrite).await
    }

    async fn write(&self, body: Bytes) -> Result<RawObject, RequestError> {
        let detail = self.options.detail;
        if self.options.act == Act::Apply {
            return self.object.apply(body, detail).await;
        }
        self.object.send(self.request(body).detail(detail)).await
    }

    /// The manifest, without what is left to others. `metadata` and `live` are what has been read
    /// of the object so far.
    pub async fn body(
        &self,
        metadata: Option<ObjectMeta>,
        live: Option<&Value>,
    ) -> Result<Bytes, RequestError> {
        let manifest = self.object.manifest;
        let body = if self.leaves_replicas_out(metadata).await? {
            manifest.body_without_replicas()
        } else {
            manifest.body.clone()
        };
        let body = self.edited(body, live);
        match self.options.act {
            Act::Apply => self.object.appliable(body),
            _ => Ok(body),
        }
    }

    fn edited(&self, body: Bytes, live: Option<&Value>) -> Bytes {
        if live.is_none() && !self.options.adopted {
            return body;
        }
        let mut object: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(live) = live {
            ignore::leave_out(&mut object, live, &self.options.ignored);
        }
        if self.options.adopted {
            marks::adopt(&mut object);
        }
        object.to_string().into()
    }

    async fn leaves_replicas_out(&self, known: Option<ObjectMeta>) -> Result<bool, RequestError> {
        let may_be_autoscaled = self.options.yields_replicas
            && self.options.act == Act::Apply
            && self.options.presence != Presence::Absent
            && self.object.manifest.sets_replicas;
        if !may_be_autoscaled {
            return Ok(false);
        }
        let metadata = match known {
            Some(metadata) => Some(metadata),
            None => self.object.read_metadata().await?,
        };
        Ok(match metadata.as_ref().map(managed_fields::replicas) {
            None | Some(Replicas::Owned) => false,
            Some(Replicas::Autoscaled) => true,
            // The server forgets who has scaled an object to zero.
            Some(Replicas::Unowned) => self
                .object
                .read()
                .await?
                .is_some_and(|live| live["spec"]["replicas"] == 0),
        })
    }

    pub fn request(&self, body: Bytes) -> Request {
        let kind = self.object.kind;
        let key = self.object.manifest.key();
        match self.options.act {
            Act::Create => self.creation(body),
            Act::Mark => {
                let object = serde_json::from_slice(&body).unwrap_or_default();
                Request::merge(kind, &key, &marks::only(&object))
            }
            _ => self.object.apply_request(body),
        }
    }

    fn creation(&self, body: Bytes) -> Request {
        Request::create(
            self.object.kind,
            &self.object.manifest.key().namespace,
            body,
        )
    }

    /// See [`Executor::check_creatable`](super::Executor::check_creatable).
    pub async fn check_creatable(&self, freed: &[Address]) -> Result<(), RequestError> {
        let mut object = self.object.manifest.object();
        Address::leave_out(freed, &mut object);
        // Validation and admission come before the name check. Without `strict`, a create only
        // warns of a field that an apply refuses.
        let creation = self.creation(object.to_string().into());
        let request = creation.dry_run().strict().metadata_only();
        match self.object.send::<RawObject>(request).await {
            Err(error) if !error.is_already_exists() => Err(error),
            _ => Ok(()),
        }
    }
}
