//! What the passes for a claim and for a composite have in common.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::Controller;
use super::offer::{Doc, Offer};
use super::stored::{Xrd, controller_reference, text};
use crate::api::condition::{self, Condition};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{PAUSED_ANNOTATION, READY, SYNCED};
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, builtin, finalizer};
use crate::apply::{self, Memo};
use crate::client::{Client, Request, RequestError};
use crate::controllers::connection_secret::{self, Details, Others};
use crate::runtime::shared_watches::{Interest, SharedWatches, WatchedKind, Which};
use crate::runtime::{Backoff, EventSubject, EventType, Mirror, Next, Pace, Priority};
use crate::telemetry::text;

/// The fields of a status that are not the user's.
pub const STATUS_MACHINERY: [&str; 3] = ["conditions", "connectionDetails", "claimConditionTypes"];
const MAX_MESSAGE_BYTES: usize = 2048;

/// A claim or a composite. Only a claim's key has a namespace.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Instance {
    pub xrd: String,
    pub key: Key,
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.xrd, self.key)
    }
}

/// What a pass leaves for the next.
pub struct Memory {
    uid: String,
    /// A program whose output differs each time must not take the turns of all others.
    pace: Pace,
    /// For each composed resource.
    pub memos: HashMap<String, Memo>,
    /// The results that have been told in Events.
    pub told: Vec<String>,
}

/// Why a pass ends early.
pub enum Halt {
    /// Something has changed since it was read.
    Stale,
    Paused,
    /// The reason of the Event, and the message.
    Failed(&'static str, String),
    /// Like `Failed`, where no retry can help.
    Refused(&'static str, String),
}

/// Says what was being done when a request failed.
pub fn failed(reason: &'static str, doing: impl fmt::Display) -> impl FnOnce(RequestError) -> Halt {
    move |error| {
        if error.code() == Some(409) {
            Halt::Stale
        } else {
            Halt::Failed(reason, format!("cannot {doing}: {error}"))
        }
    }
}

pub struct Pass<'a> {
    pub controller: &'a Controller,
    pub hub: &'a Client,
    pub instance: &'a Instance,
    pub xrd: Arc<Xrd>,
    pub offer: Arc<Offer>,
    side: Side,
    /// Follows our own writes.
    pub object: Value,
    pub memory: Memory,
    interests: Mutex<Vec<Interest>>,
    /// The status that is to be stored.
    pub status: Status,
    /// It has been deleted, and we have let go of it.
    pub is_released: bool,
}

impl<'a> Pass<'a> {
    /// `None` if the object is gone, or its kind no longer served.
    pub async fn begin(
        controller: &'a Controller,
        instance: &'a Instance,
        side: Side,
    ) -> Option<Self> {
        let find = || {
            let offer = controller
                .offers
                .get(&instance.xrd)
                .map(|offer| Arc::clone(&offer))?;
            let doc = offer.feed(side)?.mirror.get(&instance.key)?;
            Some((
                controller.xrds.get(&Key::cluster_scoped(&instance.xrd))?,
                offer,
                doc,
            ))
        };
        let mut memory = controller
            .memories
            .remove(instance)
            .map(|(_, memory)| memory);
        if let Some(wait) = memory
            .as_mut()
            .map(|it| it.pace.reserve())
            .filter(|wait| !wait.is_zero())
        {
            tokio::time::sleep(wait).await;
        }
        let Some((xrd, offer, doc)) = find() else {
            watches(controller, side).set(instance, Vec::new());
            return None;
        };
        let (object, hub) = (doc.object(), controller.shared.hub.client(Priority::Normal));
        let uid = text(&object["metadata"]["uid"]).to_owned();
        let memory = memory.filter(|it| it.uid == uid);
        let memory = memory.unwrap_or_else(|| Memory {
            uid,
            pace: Pace::new(1, 50),
            memos: HashMap::new(),
            told: Vec::new(),
        });
        let (status, interests) = (Status::read(&object), Mutex::default());
        Some(Self {
            controller,
            hub,
            instance,
            xrd,
            offer,
            side,
            object,
            memory,
            interests,
            status,
            is_released: false,
        })
    }

    pub fn mirror(&self) -> &Mirror<Doc> {
        &self
            .offer
            .feed(self.side)
            .unwrap_or(&self.offer.composites)
            .mirror
    }

    pub fn check_pause(&self) -> Result<(), Halt> {
        if self.object["metadata"]["annotations"][PAUSED_ANNOTATION] == "true" {
            Err(Halt::Paused)
        } else {
            Ok(())
        }
    }

    pub fn is_deleting(&self) -> bool {
        !self.object["metadata"]["deletionTimestamp"].is_null()
    }

    /// All else has been done by now, so that an existing manifest still gets its addon.
    pub fn check_stores(&self) -> Result<(), Halt> {
        let message = "spec.publishConnectionDetailsTo (external secret stores) is not supported; use writeConnectionSecretToRef";
        if self.object["spec"]["publishConnectionDetailsTo"].is_null() {
            Ok(())
        } else {
            Err(Halt::Refused("PublishConnectionSecret", message.into()))
        }
    }

    /// Stores a change of the object's own metadata and spec, unless it has changed meanwhile.
    pub async fn update(
        &mut self,
        mut change: Value,
        (name, is_held): (&str, bool),
    ) -> Result<(), RequestError> {
        let finalizers = (if is_held {
            finalizer::add
        } else {
            finalizer::remove
        })(&apply::metadata(&self.object), name);
        if finalizers.is_none() && apply::shape::first_difference(&self.object, &change).is_none() {
            return Ok(());
        }
        change["metadata"]["resourceVersion"] = self.object["metadata"]["resourceVersion"].clone();
        if let Some(mut patch) = finalizers {
            change["metadata"]["finalizers"] = patch["metadata"]["finalizers"].take();
        }
        self.write(Request::merge(
            &self.mirror().kind,
            &self.instance.key,
            &change,
        ))
        .await
    }

    pub async fn release(&mut self, finalizer: &str) -> Result<Next, RequestError> {
        match self.update(json!({}), (finalizer, false)).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => self.is_released = true,
        }
        Ok(Next::Done)
    }

    pub async fn write(&mut self, request: Request) -> Result<(), RequestError> {
        self.object = self
            .mirror()
            .write(self.hub, request)
            .await?
            .object
            .object();
        Ok(())
    }

    /// Has the object woken when this changes. Secrets are followed by the hub's mirror of them.
    pub fn watch(&self, kind: &Kind, which: Which) {
        let is_mirrored = kind.is_secret() && matches!(which, Which::Named(_));
        let session = (!is_mirrored).then(|| Arc::clone(&self.controller.shared.hub.session));
        self.interests.lock().push(Interest {
            channel: WatchedKind {
                config: None,
                kind: kind.clone(),
            },
            which,
            session,
        });
    }

    pub async fn secret(&self, key: &Key) -> Result<Option<Secret>, RequestError> {
        self.watch(&builtin::SECRET, Which::Named(key.clone()));
        if self
            .controller
            .shared
            .hub
            .versions(SourceKind::Secret)
            .get(key)
            .is_none()
        {
            return Ok(None);
        }
        self.hub.fetch(Request::get(&builtin::SECRET, key)).await
    }

    /// Says whether the Secret had to be written.
    pub async fn publish(
        &mut self,
        key: &Key,
        details: &Details,
        others: Others,
    ) -> Result<bool, RequestError> {
        let owner = serde_json::from_value(controller_reference(&self.object)).unwrap_or_default();
        let request =
            connection_secret::publish(key, self.secret(key).await?, owner, details, others)
                .map_err(RequestError::Unusable)?;
        let Some(request) = request else {
            return Ok(false);
        };
        self.controller
            .shared
            .hub
            .versions(SourceKind::Secret)
            .write(self.hub, request)
            .await?;
        self.status.published = Some(json!({"lastPublishedTime": condition::now()}));
        Ok(true)
    }

    pub async fn tell(&self, severity: EventType, reason: &str, message: &str) {
        let subject = EventSubject {
            kind: &self.mirror().kind,
            key: &self.instance.key,
            uid: &self.memory.uid,
        };
        self.controller
            .shared
            .hub
            .emit_distinct(subject, severity, reason, message)
            .await;
    }

    /// Puts the outcome in `Synced`, and says what follows from it.
    pub async fn note(&mut self, outcome: Result<Next, Halt>) -> Option<Next> {
        let paused = format!(
            "Reconciliation (including deletion) is paused via the annotation {PAUSED_ANNOTATION}"
        );
        let (reason, event, message, next) = match outcome {
            Ok(next) => {
                self.status.set(SYNCED, true, "ReconcileSuccess", "");
                return Some(next);
            }
            Err(Halt::Stale) => return None,
            Err(Halt::Paused) => (
                "ReconcilePaused",
                (EventType::Normal, "ReconciliationPaused"),
                paused,
                Next::Done,
            ),
            Err(Halt::Failed(event, message)) => (
                "ReconcileError",
                (EventType::Warning, event),
                message,
                Next::Retry(Backoff::Object),
            ),
            Err(Halt::Refused(event, message)) => (
                "ReconcileError",
                (EventType::Warning, event),
                message,
                Next::Done,
            ),
        };
        let earlier =
            condition::find(&self.status.conditions, SYNCED).and_then(|it| it.message.as_ref());
        if earlier != Some(&text::truncated(message.clone(), MAX_MESSAGE_BYTES)) {
            tracing::info!(reason, "{message}");
            self.tell(event.0, event.1, &message).await;
        }
        self.status.set(SYNCED, false, reason, &message);
        Some(next)
    }

    /// `next` is `None` if the pass has to be repeated.
    pub async fn end(self, next: Option<Next>) -> Next {
        let may_have_missed =
            watches(self.controller, self.side).set(self.instance, self.interests.into_inner());
        let offer = self.offer.feed(self.side).filter(|_| next.is_none());
        if let Some(feed) = offer {
            drop(feed.mirror.read_live(self.hub, &self.instance.key).await);
        }
        if !self.is_released {
            self.controller
                .memories
                .insert(self.instance.clone(), self.memory);
        }
        next.filter(|_| !may_have_missed)
            .unwrap_or(Next::After(Duration::ZERO))
    }
}

fn watches(controller: &Controller, side: Side) -> &SharedWatches<Instance> {
    if side == Side::Claim {
        &controller.claim_watches
    } else {
        &controller.composite_watches
    }
}

/// The status of a claim or a composite.
#[derive(Clone, Default)]
pub struct Status {
    pub user: Map<String, Value>,
    pub conditions: Vec<Condition>,
    pub published: Option<Value>,
    pub claim_condition_types: Vec<String>,
}

impl Status {
    pub fn read(object: &Value) -> Self {
        let status = &object["status"];
        Self {
            user: Self::users_part(status),
            conditions: serde_json::from_value(status["conditions"].clone()).unwrap_or_default(),
            published: status.get("connectionDetails").cloned(),
            claim_condition_types: serde_json::from_value(status["claimConditionTypes"].clone())
                .unwrap_or_default(),
        }
    }

    pub fn users_part(status: &Value) -> Map<String, Value> {
        let mut fields = status.as_object().cloned().unwrap_or_default();
        fields.retain(|name, _| !STATUS_MACHINERY.contains(&name.as_str()));
        fields
    }

    pub fn set(&mut self, type_: &str, status: bool, reason: &str, message: &str) {
        self.put(Condition::terse(
            type_,
            status,
            reason,
            &text::truncated(message.into(), MAX_MESSAGE_BYTES),
            None,
        ));
    }

    pub fn put(&mut self, condition: Condition) {
        condition::set(&mut self.conditions, condition, &condition::now());
    }

    pub fn is_ready(&self) -> bool {
        condition::find(&self.conditions, READY).is_some_and(Condition::is_true)
    }

    pub fn to_json(&self) -> Value {
        let mut status = self.user.clone();
        let types = Some(&self.claim_condition_types).filter(|types| !types.is_empty());
        let machinery = STATUS_MACHINERY.into_iter().zip([
            json!(self.conditions),
            json!(self.published),
            json!(types),
        ]);
        status.extend(
            machinery
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.into(), value)),
        );
        status.into()
    }
}
