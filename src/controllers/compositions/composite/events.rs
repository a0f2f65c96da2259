//! The Events for a pipeline's results.

use super::{COMPOSE_REASON, CompositePass};
use crate::controllers::compositions::object_json::uid;
use crate::functions::{FunctionResult, ReportTarget, ResultSeverity};
use crate::runtime::{EventSubject, EventType};

impl CompositePass<'_> {
    /// Emits an Event for each result that the previous run did not have too.
    pub(super) async fn emit_results(&mut self, results: &[FunctionResult]) {
        let mut messages = Vec::new();
        for result in results {
            let message = match result.step.as_str() {
                "" => result.message.clone(),
                step => format!("Pipeline step {step:?}: {}", result.message),
            };
            if !self.instance.memory.emitted_results.contains(&message) {
                let type_ = match result.severity {
                    ResultSeverity::Normal => EventType::Normal,
                    ResultSeverity::Warning | ResultSeverity::Fatal => EventType::Warning,
                };
                let reason = match result.reason.as_deref() {
                    None | Some("") => COMPOSE_REASON,
                    Some(reason) => reason,
                };
                self.instance.emit(type_, reason, &message).await;
                if result.target == ReportTarget::CompositeAndClaim {
                    self.emit_on_claim(type_, reason, &result.message).await;
                }
            }
            messages.push(message);
        }
        self.instance.memory.emitted_results = messages;
    }

    /// Does nothing if the composite has no claim.
    async fn emit_on_claim(&self, type_: EventType, reason: &str, message: &str) {
        let (Some(claims), Some(key)) = (&self.instance.served.claims, self.view().claim()) else {
            return;
        };
        let Some(claim) = claims.mirror.get(&key) else {
            return;
        };
        let claim = claim.object();
        let subject = EventSubject {
            kind: &claims.mirror.kind,
            key: &key,
            uid: uid(&claim),
        };
        let hub = self.instance.controller.hub();
        hub.emit_distinct(subject, type_, reason, message).await;
    }
}
