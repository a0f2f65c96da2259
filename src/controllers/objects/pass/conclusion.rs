//! The end of a pass: writing the status, emitting the Events, and scheduling the next pass.

use std::time::Duration;

use jiff::Timestamp;

use super::failure::{EarlyExit, ObjectStep, StepFailure};
use super::{ObjectPass, STALE_RETRY};
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::object::{POLL_INTERVAL_ANNOTATION, READY, SYNCED};
use crate::client::Request;
use crate::runtime::{Backoff, EventSubject, EventType, Next};

impl ObjectPass<'_> {
    /// Stores the report, and says when the next pass is due.
    pub(super) async fn conclude(&mut self, mut failure: Option<StepFailure>) -> Next {
        let old_message = self.synced_message().cloned();
        let mut stored = self.write_status(failure.as_ref()).await;
        // The hub can refuse a status whose copy of the target is too large. The Object must still
        // say so, and therefore the status is written again without the copy.
        if self.report.at_provider.take().is_some()
            && let Err(EarlyExit::Failed(refusal)) = stored
        {
            failure = Some(refusal.with_note("status.atProvider is out of date"));
            stored = self.write_status(failure.as_ref()).await;
        }
        if let Some(StepFailure { step, message, .. }) = &failure
            && self.synced_message() != old_message.as_ref()
        {
            let severity = if *step == ObjectStep::Pause {
                EventType::Normal
            } else {
                EventType::Warning
            };
            self.report
                .add_event(severity, step.event_reason(), message.clone());
        }
        self.emit_events().await;

        match stored {
            Ok(()) => self.next_pass(failure.as_ref()),
            Err(EarlyExit::Failed(refusal)) => {
                tracing::warn!("{}", refusal.message);
                Next::Retry(Backoff::Object)
            }
            Err(EarlyExit::Stale | EarlyExit::Idle) => Next::After(STALE_RETRY),
        }
    }

    fn next_pass(&self, failure: Option<&StepFailure>) -> Next {
        match failure.map(|failure| failure.step) {
            // Only an edit can end these, and an edit wakes the Object.
            Some(ObjectStep::Pause | ObjectStep::Policy) => Next::Done,
            Some(ObjectStep::Repair) => {
                let wait = self
                    .wake_at
                    .map(|time| time.duration_since(Timestamp::now()));
                let wait = wait
                    .and_then(|wait| wait.try_into().ok())
                    .unwrap_or_default();
                Next::Poll(self.next_poll().min(wait))
            }
            Some(_) => Next::Retry(Backoff::Object),
            None if self.object.is_deleting() => Next::Retry(Backoff::Object),
            None => Next::Poll(self.next_poll()),
        }
    }

    fn next_poll(&self) -> Duration {
        let ready = condition::find(&self.object.conditions, READY);
        let is_ready = ready.is_some_and(Condition::is_true);
        let interval = self.object.annotation(POLL_INTERVAL_ANNOTATION);
        self.controller.options.next_poll(interval, is_ready.into())
    }

    fn synced_message(&self) -> Option<&String> {
        condition::find(&self.object.conditions, SYNCED)?
            .message
            .as_ref()
    }

    async fn write_status(&mut self, failure: Option<&StepFailure>) -> Result<(), EarlyExit> {
        let conditions = self
            .report
            .conditions(&self.object, failure, &condition::now());
        let Some(patch) = self.report.patch(&self.object, &conditions) else {
            return Ok(());
        };
        let request = Request::json_patch(self.kind(), self.key, &patch).status();
        self.write(request).await
    }

    /// Logs and emits the report's Events.
    pub(super) async fn emit_events(&mut self) {
        let hub = &self.controller.shared.hub;
        for event in std::mem::take(&mut self.report.events) {
            let reason = event.reason;
            match event.severity {
                EventType::Normal => tracing::info!(reason, "{}", event.message),
                EventType::Warning => tracing::warn!(reason, "{}", event.message),
            }
            let subject = EventSubject {
                kind: self.kind(),
                key: self.key,
                uid: self.object.uid(),
            };
            hub.emit(subject, event.severity, reason, &event.message)
                .await;
        }
    }
}
