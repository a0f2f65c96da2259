//! The composed resources on the hub, so that a pass need not ask for each of them.
//!
//! There is one mirror for each kind, of the objects with the label [`COMPOSITE_LABEL`], for as long
//! as any composite has such a resource. Secrets are never held.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::Value;

use super::composite::COMPOSITE_LABEL;
use super::instance::InstanceId;
use super::object_json::remove_field;
use crate::api::{Key, Kind};
use crate::client::Client;
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::runtime::shared_watches::SharedWatches;
use crate::runtime::{Mirror, MirrorChange, MirrorEvent};

/// A larger object is read from the hub each time.
const MAX_HELD_BYTES: usize = 32 << 10;
const MAX_GATHERING_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct ComposedMirrors {
    running: DashMap<Kind, Weak<ComposedMirror>>,
    gathering_time: Arc<Mutex<Duration>>,
}

impl ComposedMirrors {
    /// How long a composite lets changes of its resources gather before its next pass. That is as
    /// long as the last write took, so an idle hub causes no delay, and a busy one gets fewer writes.
    pub fn gathering_time(&self) -> Duration {
        *self.gathering_time.lock()
    }

    pub fn note_write_time(&self, took: Duration) {
        *self.gathering_time.lock() = took.min(MAX_GATHERING_TIME);
    }

    /// The mirror of a kind, which is started if there is none. It reports changes to `watches`.
    pub fn of(
        &self,
        client: &Client,
        kind: &Kind,
        watches: &SharedWatches<InstanceId>,
    ) -> Arc<ComposedMirror> {
        let mut running = self.running.entry(kind.clone()).or_default();
        running.upgrade().unwrap_or_else(|| {
            let delay = Arc::clone(&self.gathering_time);
            let started = Arc::new(ComposedMirror::start(client, kind, watches.clone(), delay));
            *running = Arc::downgrade(&started);
            started
        })
    }
}

pub struct ComposedMirror {
    mirror: Mirror<HeldObject>,
    /// Set when a list succeeds, and cleared when the hub refuses the watch.
    is_following: Arc<AtomicBool>,
}

struct HeldObject {
    version: String,
    /// `None` if it is too large.
    json: Option<RawObject>,
}

impl PartialEq for HeldObject {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

impl ComposedMirror {
    fn start(
        client: &Client,
        kind: &Kind,
        watches: SharedWatches<InstanceId>,
        gathering_time: Arc<Mutex<Duration>>,
    ) -> Self {
        let scope = WatchScope {
            namespace: "",
            labels: COMPOSITE_LABEL,
            name: "",
            detail: Detail::Whole,
        };
        let read = |raw: &RawObject| {
            Ok(Arc::new(HeldObject {
                version: raw.version().into(),
                json: (raw.size() <= MAX_HELD_BYTES).then(|| raw.clone()),
            }))
        };
        let is_following = Arc::new(AtomicBool::new(false));
        let (flag, own_kind) = (Arc::clone(&is_following), kind.clone());
        let listen = move |event: MirrorEvent<'_, HeldObject>| match event {
            MirrorEvent::Changed(change) if !change.ours && matters(change) => {
                watches.notify_within(&own_kind, &change.key, *gathering_time.lock());
            }
            MirrorEvent::Listed => {
                flag.store(true, Ordering::SeqCst);
                watches.notify_listed(&own_kind);
            }
            MirrorEvent::Failed(error) if matches!(error.code(), Some(403..=405)) => {
                flag.store(false, Ordering::SeqCst);
            }
            MirrorEvent::Changed(_) | MirrorEvent::Failed(_) => {}
        };
        Self {
            mirror: Mirror::start(client, kind, scope, read, listen),
            is_following,
        }
    }

    pub fn is_following(&self) -> bool {
        self.is_following.load(Ordering::SeqCst)
    }

    /// `None` says nothing about whether the object exists.
    pub fn get(&self, key: &Key) -> Option<Value> {
        if !self.is_following() {
            return None;
        }
        let mut object: Value = self.mirror.get(key)?.json.as_ref()?.decode().ok()?;
        // The items of a list of a built-in kind come without these two fields.
        object["apiVersion"] = self.mirror.kind.api_version.as_str().into();
        object["kind"] = self.mirror.kind.name.as_str().into();
        Some(object)
    }

    /// Shows the result of a write at once, so that the next pass does not repeat it.
    pub fn take_written(&self, object: &Value) {
        if let Ok(raw) = serde_json::from_str(&object.to_string()) {
            let _taken = self.mirror.take_reply(&raw);
        }
    }
}

/// A resource's own controller begins by adding a finalizer, which is not worth a run of the
/// pipeline.
fn matters(change: &MirrorChange<HeldObject>) -> bool {
    let substance = |held: &Option<Arc<HeldObject>>| {
        let mut object: Value = held.as_ref()?.json.as_ref()?.decode().ok()?;
        for field in ["finalizers", "managedFields", "resourceVersion"] {
            remove_field(object.get_mut("metadata")?, field);
        }
        Some(object)
    };
    substance(&change.old).is_none_or(|old| Some(old) != substance(&change.new))
}
