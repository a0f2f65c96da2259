//! The pass that writes one set's status, and says what changed in an Event and the log.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::ResourceSets;
use super::set::ResourceSetMode;
use super::status::{self, AppliedCondition, AppliedReason};
use crate::api::cluster_api::resource_set::{RESOURCES_APPLIED, ResourceSetStatus};
use crate::api::{Key, condition};
use crate::client::Request;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

/// How often the status is rewritten while only its counts move.
const COUNTS_INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(controller: Arc<ResourceSets>, key: Key) -> Next {
    let row = controller.board.with(&key, |row| {
        let verdict = (row.intent.role == ResourceSetMode::Active)
            .then(|| AppliedCondition::new(&controller.serving, &row.intent, &row.tally));
        (
            Arc::clone(&row.intent),
            verdict,
            row.tally.summary(),
            row.status_written,
        )
    });
    let (Some(set), Some((intent, verdict, summary, written))) = (controller.sets.get(&key), row)
    else {
        return Next::Done;
    };
    // The set's own pass comes first when the intent is behind.
    let current = set.uid() == intent.owner.uid
        && set.role(controller.serving.beside_cluster_api) == Some(intent.role);
    let status = status::next(
        controller.serving.layout,
        &set,
        &intent,
        verdict.as_ref(),
        &condition::now(),
    );
    if !current || intent.role == ResourceSetMode::Retired || status == set.status {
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
    let patch =
        json!({"metadata": {"resourceVersion": set.metadata.resource_version}, "status": status});
    let request = Request::merge(&controller.sets.kind, &key, &patch).status();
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

    let Some(AppliedCondition { reason, message }) =
        verdict.filter(|it| it.reason != AppliedReason::Progressing)
    else {
        return Next::Done;
    };
    if is_news || reason.is_failure() {
        let message = if message.is_empty() { summary } else { message };
        let severity = if reason.is_failure() {
            EventType::Warning
        } else {
            EventType::Normal
        };
        tracing::info!(reason = reason.word(), "{message}");
        hub.emit(
            EventSubject {
                kind: &controller.sets.kind,
                key: &key,
                uid: set.uid(),
            },
            severity,
            reason.word(),
            &message,
        )
        .await;
    }
    Next::Done
}

/// A status without the wording of its verdict.
fn gist(status: &ResourceSetStatus) -> impl PartialEq {
    let standard = status.v1beta2.iter().flat_map(|it| &it.conditions);
    let conditions = status.conditions.iter().chain(standard);
    let gist = |it: &condition::Condition| {
        let message = it.message.clone().filter(|_| it.type_ != RESOURCES_APPLIED);
        condition::Condition {
            message,
            ..it.clone()
        }
    };
    (
        status.observed_generation,
        conditions.map(gist).collect::<Vec<_>>(),
    )
}
