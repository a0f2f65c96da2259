//! The pass that writes one set's status, and says what changed in an Event and the log.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::AddonSets;
use super::order::{SetMode, SetPlan};
use super::status::{ReadyReason, StatusDraft};
use crate::api::outfitter::addon_status::{AddonSetStatus, READY};
use crate::api::{Key, condition};
use crate::client::Request;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

/// How often the status is rewritten while only its counts move.
const COUNTS_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(controller: Arc<AddonSets>, key: Key) -> Next {
    let Some(set) = controller.sets.get(&key) else {
        return Next::Done;
    };
    let found = controller.board.with(&key, |row| {
        // The set's own pass comes first when the order is behind.
        let is_current =
            |order: &SetPlan| order.uid == set.uid() && order.generation == set.generation();
        let published = row
            .published
            .as_ref()
            .filter(|it| is_current(&it.order) && it.order.role != SetMode::Abandoned)?;
        Some((StatusDraft::new(row, published), row.status_written))
    });
    let Some((verdict, written)) = found.flatten() else {
        return Next::Done;
    };
    let (reason, message) = (verdict.reason, verdict.message.clone());
    let status = verdict.into_status(&set.status, &condition::now());
    if status == set.status {
        return Next::Done;
    }
    let is_news = gist(&status) != gist(&set.status);
    let wait = written.map_or(Duration::ZERO, |at| {
        COUNTS_INTERVAL.saturating_sub(at.elapsed())
    });
    if !is_news && !wait.is_zero() && !controller.targets.lifecycle.stop.is_cancelled() {
        return Next::After(wait);
    }

    let hub = &controller.shared.hub;
    let request = Request::replace_status(&controller.sets.kind, &key, set.uid(), &json!(status));
    if let Err(error) = controller
        .sets
        .write(hub.client(Priority::Urgent), request)
        .await
    {
        if !error.is_stale() {
            tracing::warn!(%error, "cannot write the set's status");
        }
        return Next::Retry(Backoff::Unreachable);
    }
    controller
        .board
        .with(&key, |row| row.status_written = Some(Instant::now()));
    if is_news && (reason != ReadyReason::Progressing || status.stage.is_some()) {
        let severity = if reason.needs_a_person() || reason == ReadyReason::Unreachable {
            EventType::Warning
        } else {
            EventType::Normal
        };
        tracing::info!(reason = reason.word(), "{message}");
        let subject = EventSubject {
            kind: &controller.sets.kind,
            key: &key,
            uid: set.uid(),
        };
        hub.emit_distinct(subject, severity, reason.word(), &message)
            .await;
    }
    Next::Done
}

/// A status without its counts and its wording.
fn gist(status: &AddonSetStatus) -> impl PartialEq {
    let reason = condition::find(&status.conditions, READY).map(|ready| &ready.reason);
    (
        status.observed_generation,
        &status.revision,
        &status.stage,
        &status.approval,
        reason,
    )
}
