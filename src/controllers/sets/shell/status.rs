//! The pass that writes one set's status, and reports the change in an Event and the log.

use std::sync::Arc;

use tokio::time::Instant;

use super::SetController;
use crate::api::Key;
use crate::client::Request;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

/// A status that differs from the stored one.
pub struct StatusUpdate {
    pub request: Request,
    pub change: StatusChange,
    pub event: Option<StatusEvent>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StatusChange {
    /// The reason, the revision or the like has changed, and is written at once.
    Significant,
    /// Only counts or wording have, which they do all the time in a large fleet.
    CountsOnly,
}

pub struct StatusEvent {
    pub type_: EventType,
    pub reason: &'static str,
    pub message: String,
    pub limit: EventLimit,
}

/// How many Events of one reason a set gets in a minute.
#[derive(Clone, Copy)]
pub enum EventLimit {
    OnePerReason,
    OnePerMessage,
}

pub async fn write<C: SetController>(controller: Arc<C>, key: Key) -> Next {
    let shell = controller.shell();
    let Some(set) = shell.sets.get(&key) else {
        return Next::Done;
    };
    let due = shell.board.with(&key, |row| {
        (controller.status_update(&set, row), row.status_written)
    });
    let Some((Some(update), last_write)) = due else {
        return Next::Done;
    };

    if update.change == StatusChange::CountsOnly
        && !shell.fleet.lifecycle.stop.is_cancelled()
        && let Some(last_write) = last_write
        && let Some(wait) = C::COUNTS_INTERVAL.checked_sub(last_write.elapsed())
    {
        return Next::After(wait);
    }

    let hub = shell.hub();
    if let Err(error) = shell
        .sets
        .write(hub.client(Priority::Urgent), update.request)
        .await
    {
        if !error.is_stale() {
            tracing::warn!(%error, "cannot write the set's status");
        }
        return Next::Retry(Backoff::Unreachable);
    }
    shell
        .board
        .with(&key, |row| row.status_written = Some(Instant::now()));

    if let Some(StatusEvent {
        type_,
        reason,
        message,
        limit,
    }) = update.event
    {
        tracing::info!(reason, "{message}");
        let subject = EventSubject {
            kind: &shell.sets.kind,
            key: &key,
            uid: set.uid(),
        };
        match limit {
            EventLimit::OnePerReason => hub.emit(subject, type_, reason, &message).await,
            EventLimit::OnePerMessage => hub.emit_distinct(subject, type_, reason, &message).await,
        }
    }
    Next::Done
}
