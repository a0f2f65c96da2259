//! Kubernetes Events, limited so that a pass that keeps failing does not flood the hub.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Hub, Priority};
use crate::api::{Key, Kind, builtin, condition};
use crate::client::Request;
use crate::telemetry::text;

/// In this time an object gets one Event for each reason, or [`MAX_DISTINCT`] different ones.
const QUIET: Duration = Duration::from_mins(1);
const MAX_DISTINCT: usize = 10;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

/// The object that an Event is about.
pub struct EventSubject<'a> {
    pub kind: &'a Kind,
    pub key: &'a Key,
    pub uid: &'a str,
}

/// Remembers recent Events, so that repeats can be dropped.
#[derive(Default)]
pub struct EventLimiter(Mutex<RecentEvents>);

#[derive(Default)]
struct RecentEvents {
    /// By a hash of the object's UID and the reason.
    emitted: HashMap<u64, Vec<EmittedEvent>>,
    /// The size of `emitted` at which old entries are next removed.
    sweep_at: usize,
}

struct EmittedEvent {
    at: Instant,
    message_hash: u64,
}

impl EmittedEvent {
    fn is_recent(&self) -> bool {
        self.at.elapsed() < QUIET
    }
}

impl EventLimiter {
    /// Whether the Event may be emitted: the object has had fewer than `most` recent ones for this
    /// reason, and none with this message. If so, it is counted.
    fn admits(&self, uid: &str, reason: &str, message: &str, most: usize) -> bool {
        let mut recent = self.0.lock();
        if recent.emitted.len() >= recent.sweep_at {
            recent
                .emitted
                .retain(|_, events| events.iter().any(EmittedEvent::is_recent));
            recent.sweep_at = 64 + 2 * recent.emitted.len();
        }
        let hasher = recent.emitted.hasher();
        let topic = hasher.hash_one((uid, reason));
        let message_hash = hasher.hash_one(message);
        let events = recent
            .emitted
            .entry(topic)
            .or_insert_with(|| Vec::with_capacity(1));
        events.retain(EmittedEvent::is_recent);
        let is_repeat = events
            .iter()
            .any(|event| event.message_hash == message_hash);
        if is_repeat || events.len() >= most {
            return false;
        }
        events.push(EmittedEvent {
            at: Instant::now(),
            message_hash,
        });
        true
    }
}

impl Hub {
    /// Writes an Event, unless the object has had one for this reason within the last minute. An
    /// Event that cannot be written is dropped, since nothing depends on it.
    pub async fn emit(
        &self,
        subject: EventSubject<'_>,
        type_: EventType,
        reason: &str,
        message: &str,
    ) {
        if self.events.admits(subject.uid, reason, message, 1) {
            self.create_event(subject, type_, reason, message).await;
        }
    }

    /// Like [`Self::emit`], for a reason under which each message reports something else.
    pub async fn emit_distinct(
        &self,
        subject: EventSubject<'_>,
        type_: EventType,
        reason: &str,
        message: &str,
    ) {
        if self
            .events
            .admits(subject.uid, reason, message, MAX_DISTINCT)
        {
            self.create_event(subject, type_, reason, message).await;
        }
    }

    async fn create_event(
        &self,
        subject: EventSubject<'_>,
        type_: EventType,
        reason: &str,
        message: &str,
    ) {
        let EventSubject { kind, key, uid } = subject;
        let now = condition::now();
        let event = json!({
            "metadata": {"name": format!("{uid}.{:x}", fastrand::u64(..))},
            "involvedObject": {
                "apiVersion": kind.api_version,
                "kind": kind.name,
                "namespace": key.namespace,
                "name": key.name,
                "uid": uid,
            },
            "type": type_,
            "reason": reason,
            "message": text::truncated(message.into(), MAX_MESSAGE_BYTES),
            "source": {"component": "outfitter"},
            "reportingComponent": "outfitter",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let namespace = if kind.namespaced {
            &key.namespace
        } else {
            "default"
        };
        let request =
            Request::create(&builtin::EVENT, namespace, event.to_string()).metadata_only();
        if let Err(error) = self.client(Priority::Normal).send(request).await {
            tracing::debug!(%error, "cannot write an Event");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reason_is_repeated_only_after_a_quiet_minute() {
        let limiter = EventLimiter::default();
        let tries = [
            ("a", "Failed"),
            ("a", "Failed"),
            ("a", "Applied"),
            ("b", "Failed"),
        ];
        assert_eq!(
            tries.map(|(uid, reason)| limiter.admits(uid, reason, "", 1)),
            [true, false, true, true]
        );
        tokio::time::advance(QUIET).await;
        assert!(limiter.admits("a", "Failed", "", 1));
    }
}
