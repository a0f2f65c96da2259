//! Kubernetes Events, without floods.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Hub, Priority};
use crate::api::{Key, Kind, builtin, condition};
use crate::client::Request;
use crate::telemetry::redact;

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

#[derive(Default)]
pub struct Limiter(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    /// By a hash of object and reason: when each was emitted, and a hash of its message.
    emitted: HashMap<u64, Vec<(Instant, u64)>>,
    /// The size at which old entries are next swept out.
    sweep_at: usize,
}

impl Limiter {
    fn admits(&self, uid: &str, reason: &str, message: &str, most: usize) -> bool {
        let mut recent = self.0.lock();
        if recent.emitted.len() >= recent.sweep_at {
            recent
                .emitted
                .retain(|_, events| events.iter().any(|(at, _)| at.elapsed() < QUIET));
            recent.sweep_at = 64 + 2 * recent.emitted.len();
        }
        let hasher = recent.emitted.hasher();
        let (topic, message) = (hasher.hash_one((uid, reason)), hasher.hash_one(message));
        let events = recent
            .emitted
            .entry(topic)
            .or_insert_with(|| Vec::with_capacity(1));
        events.retain(|(at, _)| at.elapsed() < QUIET);
        let admitted = events.len() < most && events.iter().all(|(_, earlier)| *earlier != message);
        if admitted {
            events.push((Instant::now(), message));
        }
        admitted
    }
}

impl Hub {
    /// Events are a courtesy: one that cannot be written is dropped.
    pub async fn emit(
        &self,
        subject: EventSubject<'_>,
        severity: EventType,
        reason: &str,
        message: &str,
    ) {
        self.emit_at_most(1, subject, severity, reason, message)
            .await;
    }

    /// Like [`Self::emit`], for a reason whose messages tell of different happenings.
    pub async fn emit_distinct(
        &self,
        subject: EventSubject<'_>,
        severity: EventType,
        reason: &str,
        message: &str,
    ) {
        self.emit_at_most(MAX_DISTINCT, subject, severity, reason, message)
            .await;
    }

    async fn emit_at_most(
        &self,
        most: usize,
        subject: EventSubject<'_>,
        severity: EventType,
        reason: &str,
        message: &str,
    ) {
        let EventSubject { kind, key, uid } = subject;
        if !self.events.admits(uid, reason, message, most) {
            return;
        }
        let now = condition::now();
        let event = json!({
            "metadata": {"name": format!("{uid}.{:x}", fastrand::u64(..))},
            "involvedObject": {
                "apiVersion": kind.api_version, "kind": kind.name, "namespace": key.namespace, "name": key.name, "uid": uid,
            },
            "type": severity, "reason": reason, "message": redact::bounded(message.into(), MAX_MESSAGE_BYTES),
            "source": {"component": "outfitter"}, "reportingComponent": "outfitter",
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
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
        let limiter = Limiter::default();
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
