//! What the passes for a claim and for a composite have in common.
//!
//! A pass calls [`InstancePass::begin`], does its work, puts the outcome in the status with
//! [`InstancePass::record`], stores the status, and calls [`InstancePass::end`].

mod error;
mod secrets;
mod status;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::error::{
    BIND_REASON, BindRefusal, COMPOSE_REASON, DELETE_REASON, InstanceError, InstanceHalt,
    InstanceStep, InstanceStepError, PROPAGATE_REASON, failed,
};
pub use self::status::InstanceStatus;
use super::CompositionController;
use super::composed::ComposedMirror;
use super::object_json;
use super::served::{MirroredInstance, ServedXrd};
use super::stored::Xrd;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{PAUSED_ANNOTATION, SYNCED};
use crate::api::{Key, Kind, finalizer};
use crate::apply::{self, Memo, shape};
use crate::client::{Client, Request, RequestError};
use crate::runtime::shared_watches::{Interest, WatchedKind, Which};
use crate::runtime::{Backoff, EventSubject, EventType, Mirror, Next, Pace, Priority};

/// Identifies a claim or a composite. A composite that can have a claim has no namespace, so the
/// two never share an id.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct InstanceId {
    /// The name of the XRD that defines its kind.
    pub xrd: String,
    pub key: Key,
}

impl InstanceId {
    pub fn new(xrd: &str, key: Key) -> Self {
        Self {
            xrd: xrd.into(),
            key,
        }
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.xrd, self.key)
    }
}

/// What a pass leaves for the next pass of the same object.
pub struct InstanceMemory {
    uid: String,
    /// Limits how often the object gets a pass. A program whose output differs each time wakes its
    /// own composite for ever, and must not starve the others.
    pace: Pace,
    /// The syncer's memo for each composed resource, by its name in the pipeline.
    pub memos: HashMap<String, Memo>,
    /// The Event messages for the results of the last pipeline run.
    pub emitted_results: Vec<String>,
    /// Keeps the mirrors running that the last pass has used.
    mirrors: Vec<Arc<ComposedMirror>>,
}

impl InstanceMemory {
    fn new(uid: &str) -> Self {
        Self {
            uid: uid.into(),
            pace: Pace::new(1, 50),
            memos: HashMap::new(),
            emitted_results: Vec::new(),
            mirrors: Vec::new(),
        }
    }
}

/// How a pass ends.
pub enum PassEnding {
    Finished(Next),
    /// It worked on an outdated object. No status is stored, and the pass is repeated at once.
    Stale,
}

pub struct InstancePass<'a> {
    pub controller: &'a CompositionController,
    /// The hub's client.
    pub client: &'a Client,
    pub id: &'a InstanceId,
    pub xrd: Arc<Xrd>,
    pub served: Arc<ServedXrd>,
    side: Side,
    /// The claim or the composite. Each of our writes replaces it with the server's reply.
    pub object: Value,
    pub memory: InstanceMemory,
    /// The objects that this pass has read, whose changes are to wake the next one.
    interests: Mutex<Vec<Interest>>,
    mirrors: Mutex<HashMap<Kind, Arc<ComposedMirror>>>,
    /// The status that is to be stored.
    pub status: InstanceStatus,
    /// The object is being deleted, and no longer has our finalizer.
    is_released: bool,
}

impl<'a> InstancePass<'a> {
    /// `None` if the object is gone, or its kind is no longer served.
    pub async fn begin(
        controller: &'a CompositionController,
        id: &'a InstanceId,
        side: Side,
    ) -> Option<Self> {
        let mut memory = controller.memories.remove(id).map(|(_, memory)| memory);
        if let Some(memory) = &mut memory {
            let wait = memory.pace.reserve();
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
        }
        let pass = Self::load(controller, id, side, memory);
        if pass.is_none() {
            controller.watches_of(side).set(id, Vec::new());
        }
        pass
    }

    fn load(
        controller: &'a CompositionController,
        id: &'a InstanceId,
        side: Side,
        memory: Option<InstanceMemory>,
    ) -> Option<Self> {
        let served = controller.served_xrd(&id.xrd)?;
        let object = served.kind_of(side)?.mirror.get(&id.key)?.object();
        let xrd = controller.xrds.get(&Key::cluster_scoped(&id.xrd))?;
        let uid = object_json::uid(&object);
        let memory = match memory {
            Some(memory) if memory.uid == uid => memory,
            _ => InstanceMemory::new(uid),
        };
        Some(Self {
            controller,
            client: controller.hub().client(Priority::Normal),
            id,
            status: InstanceStatus::read(&object, xrd.spec.scope),
            xrd,
            served,
            side,
            object,
            memory,
            interests: Mutex::default(),
            mirrors: Mutex::default(),
            is_released: false,
        })
    }

    /// The object's own kind.
    pub fn kind(&self) -> &Kind {
        &self.mirror().kind
    }

    fn mirror(&self) -> &Mirror<MirroredInstance> {
        // A pass begins only if its side is served, so the fallback is never taken.
        let kind = self.served.kind_of(self.side);
        &kind.unwrap_or(&self.served.composites).mirror
    }

    pub fn is_deleting(&self) -> bool {
        object_json::is_deleting(&self.object)
    }

    pub fn halt_if_paused(&self) -> Result<(), InstanceHalt> {
        if self.object["metadata"]["annotations"][PAUSED_ANNOTATION] == "true" {
            return Err(InstanceHalt::Paused);
        }
        Ok(())
    }

    /// Stores a merge patch of the object's metadata and spec, and adds the finalizer in the same
    /// write. It fails with a conflict if the object has changed since it was read.
    pub async fn update_with_finalizer(
        &mut self,
        patch: Value,
        name: &str,
    ) -> Result<(), RequestError> {
        let finalizer_patch = finalizer::add(&apply::metadata(&self.object), name);
        self.update(patch, finalizer_patch).await
    }

    /// Removes the finalizer, so that the object's deletion can finish.
    pub async fn release(&mut self, name: &str) -> Result<(), RequestError> {
        let finalizer_patch = finalizer::remove(&apply::metadata(&self.object), name);
        if let Err(error) = self.update(json!({}), finalizer_patch).await
            && !error.is_not_found()
        {
            return Err(error);
        }
        self.is_released = true;
        Ok(())
    }

    /// Sends both patches as one, unless they would change nothing.
    async fn update(
        &mut self,
        mut patch: Value,
        finalizer_patch: Option<Value>,
    ) -> Result<(), RequestError> {
        if finalizer_patch.is_none() && shape::first_difference(&self.object, &patch).is_none() {
            return Ok(());
        }
        patch["metadata"]["resourceVersion"] = self.object["metadata"]["resourceVersion"].clone();
        if let Some(mut finalizer_patch) = finalizer_patch {
            patch["metadata"]["finalizers"] = finalizer_patch["metadata"]["finalizers"].take();
        }
        self.write(Request::merge(self.kind(), &self.id.key, &patch))
            .await
    }

    /// Sends a write to the object itself.
    pub async fn write(&mut self, request: Request) -> Result<(), RequestError> {
        let written = self.mirror().write(self.client, request).await?;
        self.object = written.object.object();
        self.status.follow_write(&self.object);
        Ok(())
    }

    /// Has a change of these objects wake the next pass.
    pub fn watch(&self, kind: &Kind, which: Which) {
        // The hub's mirror of Secrets reports a named Secret, so that needs no watch of its own.
        let session = if kind.is_secret() && matches!(which, Which::Named(_)) {
            None
        } else {
            Some(Arc::clone(&self.controller.hub().session))
        };
        self.follow(Interest {
            channel: WatchedKind::on_hub(kind),
            which,
            session,
        });
    }

    /// Has a change of a composed resource wake the next pass. Returns the mirror of its kind,
    /// unless it is a Secret.
    pub fn watch_composed(&self, kind: &Kind, key: &Key) -> Option<Arc<ComposedMirror>> {
        self.follow(Interest {
            channel: WatchedKind::on_hub(kind),
            which: Which::Named(key.clone()),
            session: None,
        });
        if kind.is_secret() {
            return None;
        }
        let controller = self.controller;
        let start = || {
            controller
                .composed
                .of(self.client, kind, &controller.composite_watches)
        };
        Some(Arc::clone(
            self.mirrors
                .lock()
                .entry(kind.clone())
                .or_insert_with(start),
        ))
    }

    /// Like [`Self::watch`], in any cluster.
    pub fn follow(&self, interest: Interest) {
        self.interests.lock().push(interest);
    }

    /// Emits an Event on the object.
    pub async fn emit(&self, type_: EventType, reason: &str, message: &str) {
        let subject = EventSubject {
            kind: self.kind(),
            key: &self.id.key,
            uid: &self.memory.uid,
        };
        let hub = self.controller.hub();
        hub.emit_distinct(subject, type_, reason, message).await;
    }

    /// Puts the outcome of the work in the `Synced` condition, and says how the pass ends.
    pub async fn record(&mut self, outcome: Result<Next, InstanceHalt>) -> PassEnding {
        let next = match outcome {
            Ok(next) => {
                self.status.set(SYNCED, true, "ReconcileSuccess", "");
                next
            }
            Err(InstanceHalt::Stale) => return PassEnding::Stale,
            Err(InstanceHalt::Paused) => {
                let message = format!(
                    "Reconciliation (including deletion) is paused via the annotation \
                     {PAUSED_ANNOTATION}"
                );
                let event = "ReconciliationPaused";
                self.record_unsynced("ReconcilePaused", &message, EventType::Normal, event)
                    .await;
                Next::Done
            }
            Err(InstanceHalt::Failed(error)) => {
                let message = error.to_string();
                let event = error.event_reason();
                self.record_unsynced("ReconcileError", &message, EventType::Warning, event)
                    .await;
                if error.is_permanent() {
                    Next::Done
                } else {
                    Next::Retry(Backoff::Object)
                }
            }
        };
        PassEnding::Finished(next)
    }

    /// Sets `Synced` to false. Only a message that is new is also logged and emitted as an Event.
    async fn record_unsynced(
        &mut self,
        reason: &str,
        message: &str,
        event_type: EventType,
        event_reason: &str,
    ) {
        let stored = self.status.same_message(SYNCED, message);
        if stored.is_none() {
            tracing::info!(reason, "{message}");
            self.emit(event_type, event_reason, message).await;
        }
        let message = stored.as_deref().unwrap_or(message);
        self.status.set(SYNCED, false, reason, message);
    }

    /// A stale pass stores no status, and a released object may be gone already.
    pub fn should_store_status(&self, ending: &PassEnding) -> bool {
        matches!(ending, PassEnding::Finished(_)) && !self.is_released
    }

    /// Registers the watches, keeps the memory, and says when the next pass is due.
    pub async fn end(mut self, ending: PassEnding) -> Next {
        let used = std::mem::take(self.mirrors.get_mut());
        // A pass that has ended before it observed anything is no reason to list a kind anew.
        if !used.is_empty() || matches!(ending, PassEnding::Finished(Next::Done | Next::Poll(_))) {
            self.memory.mirrors = used.into_values().collect();
        }
        let interests = std::mem::take(&mut *self.interests.lock());
        let watches = self.controller.watches_of(self.side);
        let may_have_missed_changes = watches.set(self.id, interests);
        if matches!(ending, PassEnding::Stale) {
            // This brings the mirror up to date. If it fails, the watch will do so a little later.
            let _refreshed = self.mirror().read_live(self.client, &self.id.key).await;
        }
        if !self.is_released {
            let memories = &self.controller.memories;
            memories.insert(self.id.clone(), self.memory);
        }
        match ending {
            PassEnding::Finished(next @ Next::After(_)) => next,
            PassEnding::Finished(next) if !may_have_missed_changes => next,
            _ => Next::After(Duration::ZERO),
        }
    }
}
