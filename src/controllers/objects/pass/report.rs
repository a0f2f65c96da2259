//! What a pass has found, and how that becomes the Object's status and Events.

use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::{Halt, Pass};
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::object::{
    POLL_INTERVAL_ANNOTATION, READY, ReferenceStatus, SYNCED,
};
use crate::client::Request;
use crate::controllers::objects::at_provider;
use crate::controllers::objects::object::Object;
use crate::runtime::{Backoff, EventSubject, EventType, Next};
use crate::telemetry::text;

const MAX_MESSAGE_BYTES: usize = 8192;

/// Where a pass stopped. Prefixes and Event reasons are provider-kubernetes'.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Pause,
    Policy,
    Connect,
    Observe,
    DryRun,
    Create,
    Update,
    Delete,
    Publish,
    Store,
}

impl Step {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Pause => (
                "reconciliation, deletion included, is paused: ",
                "ReconciliationPaused",
            ),
            Self::Policy => ("", "CannotUseInvalidManagementPolicy"),
            Self::Connect => ("connect failed: ", "CannotConnectToProvider"),
            Self::Observe => ("observe failed: ", "CannotObserveExternalResource"),
            Self::DryRun => (
                "observe failed: cannot get desired state: cannot dry run: ",
                "CannotObserveExternalResource",
            ),
            Self::Create => ("create failed: ", "CannotCreateExternalResource"),
            Self::Update => ("update failed: ", "CannotUpdateExternalResource"),
            Self::Delete => ("delete failed: ", "CannotDeleteExternalResource"),
            Self::Publish => (
                "cannot publish connection details: ",
                "CannotPublishConnectionDetails",
            ),
            Self::Store => (
                "cannot write to the management cluster: ",
                "CannotUpdateManagedResource",
            ),
        }
    }

    pub fn failed(self, cause: impl Display) -> Failure {
        let message = text::truncated(format!("{}{cause}", self.words().0), MAX_MESSAGE_BYTES);
        Failure {
            step: self,
            message,
            quotes_server: false,
        }
    }
}

pub struct Failure {
    pub step: Step,
    pub message: String,
    /// The same refusal may be worded differently next time.
    pub quotes_server: bool,
}

impl Failure {
    pub fn and(self, advice: &str) -> Self {
        Self {
            message: format!("{}; {advice}", self.message),
            ..self
        }
    }
}

pub enum Ready {
    Available,
    /// With the reason, if readiness could not be worked out.
    Unavailable(String),
    Creating,
    Deleting,
}

/// What is `None` stays in the status as it is.
#[derive(Default)]
pub struct Report {
    pub ready: Option<Ready>,
    pub at_provider: Option<Value>,
    pub references: Option<Vec<ReferenceStatus>>,
    /// What the user should know although nothing failed.
    pub notes: Vec<String>,
    pub events: Vec<(EventType, &'static str, String)>,
}

impl Report {
    fn conditions(&self, object: &Object, failure: Option<&Failure>, now: &Time) -> Vec<Condition> {
        let (mut conditions, generation) = (object.conditions.clone(), object.metadata.generation);
        let synced = match failure {
            None => Condition::terse(
                SYNCED,
                true,
                "ReconcileSuccess",
                &self.notes.join("; "),
                generation,
            ),
            Some(Failure {
                step,
                message,
                quotes_server,
            }) => {
                let reason = if *step == Step::Pause {
                    "ReconcilePaused"
                } else {
                    "ReconcileError"
                };
                let old = condition::find(&conditions, SYNCED)
                    .filter(|old| *quotes_server && old.observed_generation == generation);
                let old = old
                    .and_then(|old| old.message.as_ref())
                    .filter(|old| text::is_reworded(old, message));
                Condition::terse(SYNCED, false, reason, old.unwrap_or(message), generation)
            }
        };
        let ready = self.ready.as_ref().map(|ready| match ready {
            Ready::Available => Condition::terse(READY, true, "Available", "", None),
            Ready::Unavailable(cause) => Condition::terse(READY, false, "Unavailable", cause, None),
            Ready::Creating => Condition::terse(READY, false, "Creating", "", generation),
            Ready::Deleting => Condition::terse(READY, false, "Deleting", "", generation),
        });
        for new in [synced].into_iter().chain(ready) {
            condition::set(&mut conditions, new, now);
        }
        conditions
    }

    /// The JSON patch that stores what differs, if anything does.
    fn patch(
        &self,
        object: &Object,
        conditions: &[Condition],
        stores_references: bool,
    ) -> Option<Value> {
        let add = |field: &str, value: Value| json!({"op": "add", "path": format!("/status{field}"), "value": value});
        let stored = object.at_provider.as_ref().map(|(_, digest)| digest);
        let observed = self
            .at_provider
            .as_ref()
            .filter(|it| stored != Some(&at_provider::digest(it)));
        let references = self
            .references
            .as_ref()
            .filter(|it| stores_references && **it != object.references);
        let changes = [
            (conditions != object.conditions).then(|| add("/conditions", json!(conditions))),
            observed.map(|manifest| add("/atProvider", json!({"manifest": manifest}))),
            references.map(|references| add("/references", json!(references))),
        ];
        let guard = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": object.metadata.resource_version});
        let first = [
            Some(guard),
            (!object.has_status).then(|| add("", json!({}))),
        ];
        changes
            .iter()
            .any(Option::is_some)
            .then(|| first.into_iter().chain(changes).flatten().collect())
    }
}

impl Pass<'_> {
    /// Stores the report, and says when to come again.
    pub(super) async fn conclude(&mut self, mut failure: Option<Failure>) -> Next {
        let before =
            condition::find(&self.object.conditions, SYNCED).and_then(|it| it.message.clone());
        let mut stored = self.store(failure.as_ref()).await;
        // The hub can refuse a target that is too large to show. The Object must still say so.
        if self.report.at_provider.take().is_some()
            && let Err(Halt::Failed(refusal)) = stored
        {
            stored = self
                .store(Some(
                    failure.insert(refusal.and("status.atProvider is out of date")),
                ))
                .await;
        }
        if let Some(Failure { step, message, .. }) = &failure
            && condition::find(&self.object.conditions, SYNCED).and_then(|it| it.message.as_ref())
                != before.as_ref()
        {
            let severity = if *step == Step::Pause {
                EventType::Normal
            } else {
                EventType::Warning
            };
            self.report
                .events
                .push((severity, step.words().1, message.clone()));
        }
        self.announce().await;

        let is_ready =
            condition::find(&self.object.conditions, READY).is_some_and(Condition::is_true);
        match (stored, failure.map(|failure| failure.step)) {
            (Err(Halt::Failed(failure)), _) => {
                tracing::warn!("{}", failure.message);
                Next::Retry(Backoff::Object)
            }
            (Err(_), _) => Next::After(Duration::from_millis(50)),
            (Ok(()), Some(Step::Pause | Step::Policy)) => Next::Done,
            (Ok(()), None) if self.object.metadata.deletion_timestamp.is_none() => Next::After(
                self.controller
                    .options
                    .next_poll(self.object.annotation(POLL_INTERVAL_ANNOTATION), is_ready),
            ),
            (Ok(()), _) => Next::Retry(Backoff::Object),
        }
    }

    async fn store(&mut self, failure: Option<&Failure>) -> Result<(), Halt> {
        let conditions = self
            .report
            .conditions(&self.object, failure, &condition::now());
        let stores_references = *self.controller.serving.stores_references.of(self.key);
        let Some(patch) = self
            .report
            .patch(&self.object, &conditions, stores_references)
        else {
            return Ok(());
        };
        self.write(|kind, key| Request::json_patch(kind, key, &patch).status())
            .await
    }

    /// Logs and emits the report's Events.
    pub(super) async fn announce(&mut self) {
        let kind = &self.controller.objects.of(self.key).kind;
        for (severity, reason, message) in std::mem::take(&mut self.report.events) {
            match severity {
                EventType::Normal => tracing::info!(reason, "{message}"),
                EventType::Warning => tracing::warn!(reason, "{message}"),
            }
            self.controller
                .shared
                .hub
                .emit(
                    EventSubject {
                        kind,
                        key: self.key,
                        uid: self.object.uid(),
                    },
                    severity,
                    reason,
                    &message,
                )
                .await;
        }
    }
}
