//! The requests that carry out one [`Write`], for a set of either kind.

use bytes::Bytes;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::managed_fields::{self, Replicas};
use super::object_client::ObjectClient;
use super::{Act, Action, Address, ApplyOptions, Presence, Refusal, Write, ignore, marks};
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
        let mut metadata = self.take_over_predecessors().await?;
        let has_ignored = self.options.act == Act::Apply && !self.options.ignored.is_empty();
        let mut live = None;
        if has_ignored && self.options.presence != Presence::Absent {
            live = self.object.read().await?;
        }
        if let Some(live) = &live {
            self.hand_over_ignored(managed_fields::metadata(live))
                .await?;
            metadata = Some(managed_fields::metadata(live));
        }

        let body = self.body(metadata, live.as_ref()).await?;
        let request = || self.request(body.clone()).detail(self.options.detail);
        let reply: RawObject = self.object.send(request()).await?;

        // A new object has its ignored fields from us. They are handed over at once, so that a
        // change of them is no drift.
        if has_ignored && self.hand_over_ignored(reply.metadata()?).await? {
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
            return self.object.send(request()).await;
        }
        Ok(reply)
    }

    /// Returns the object's metadata if it was read for this.
    async fn take_over_predecessors(&self) -> Result<Option<ObjectMeta>, RequestError> {
        let mut metadata = None;
        for predecessor in &self.options.predecessors {
            metadata = self.object.read_metadata().await?;
            let Some(live) = &metadata else { break };
            let is_done = predecessor.only_before_first_apply
                && managed_fields::is_applied(live, self.object.manager);
            if !is_done {
                self.object
                    .take_over(live.clone(), &predecessor.manager)
                    .await?;
            }
        }
        Ok(metadata)
    }

    /// Returns whether any field was handed over.
    async fn hand_over_ignored(&self, live: ObjectMeta) -> Result<bool, RequestError> {
        let manifest = self.object.manifest.object();
        let rewrite = |live: &ObjectMeta| {
            ignore::hand_over(live, &manifest, &self.options.ignored, self.object.manager)
        };
        self.object.rewrite_managers(live, rewrite).await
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
        if live.is_none() && !self.options.adopted {
            return Ok(body);
        }
        let mut object: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(live) = live {
            ignore::leave_out(&mut object, live, &self.options.ignored);
        }
        if self.options.adopted {
            marks::adopt(&mut object);
        }
        Ok(object.to_string().into())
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
            _ => Request::apply(kind, &key, body),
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
