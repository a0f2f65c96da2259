//! What a pass has found, and the status that follows from it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::failure::{ObjectStep, StepFailure};
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::object::{READY, ReferenceStatus, SYNCED};
use crate::controllers::objects::at_provider;
use crate::controllers::objects::object::StoredObject;
use crate::payload::query::QueryError;
use crate::runtime::EventType;
use crate::telemetry::text;

/// The reason of an Object's Ready condition.
pub enum ObjectReadiness {
    Available,
    /// Has the error, if the readiness query failed.
    Unavailable(Option<QueryError>),
    Creating,
    Deleting,
}

pub struct ObjectEvent {
    pub severity: EventType,
    pub reason: &'static str,
    pub message: String,
}

/// A field that is `None` leaves that part of the status as it is.
#[derive(Default)]
pub struct ObjectReport {
    pub ready: Option<ObjectReadiness>,
    pub at_provider: Option<Value>,
    pub references: Option<Vec<ReferenceStatus>>,
    /// What the user should know although nothing failed. It goes in the Synced condition.
    pub notes: Vec<String>,
    pub events: Vec<ObjectEvent>,
}

impl ObjectReport {
    pub fn add_event(&mut self, severity: EventType, reason: &'static str, message: String) {
        self.events.push(ObjectEvent {
            severity,
            reason,
            message,
        });
    }

    /// The Object's conditions after this pass.
    pub fn conditions(
        &self,
        object: &StoredObject,
        failure: Option<&StepFailure>,
        now: &Time,
    ) -> Vec<Condition> {
        let generation = object.metadata.generation;
        let mut conditions = object.conditions.clone();
        let synced = match failure {
            Some(failure) => failed_condition(object, failure),
            None => Condition::terse(
                SYNCED,
                true,
                "ReconcileSuccess",
                &self.notes.join("; "),
                generation,
            ),
        };
        condition::set(&mut conditions, synced, now);
        if let Some(reason) = &self.ready {
            condition::set(&mut conditions, ready_condition(reason, generation), now);
        }
        conditions
    }

    /// The JSON patch that stores what differs, unless the Object has changed meanwhile. `None` if
    /// nothing differs.
    pub fn patch(&self, object: &StoredObject, conditions: &[Condition]) -> Option<Value> {
        let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let mut changes = Vec::new();
        if conditions != object.conditions {
            changes.push(add("/status/conditions", json!(conditions)));
        }
        let stored_digest = object.at_provider.as_ref().map(|stored| &stored.digest);
        if let Some(manifest) = &self.at_provider
            && stored_digest != Some(&at_provider::digest(manifest))
        {
            changes.push(add("/status/atProvider", json!({"manifest": manifest})));
        }
        if let Some(references) = &self.references
            && *references != object.references
        {
            changes.push(add("/status/references", json!(references)));
        }
        if changes.is_empty() {
            return None;
        }

        let mut operations = vec![json!({
            "op": "replace",
            "path": "/metadata/resourceVersion",
            "value": object.metadata.resource_version,
        })];
        if !object.has_status {
            operations.push(add("/status", json!({})));
        }
        operations.extend(changes);
        Some(operations.into())
    }
}

fn failed_condition(object: &StoredObject, failure: &StepFailure) -> Condition {
    let generation = object.metadata.generation;
    let reason = if failure.step == ObjectStep::Pause {
        "ReconcilePaused"
    } else {
        "ReconcileError"
    };
    // Keep the stored message if the server has only reworded its refusal, or every retry would
    // write the status and emit an Event.
    if failure.quotes_server
        && let Some(old) = condition::find(&object.conditions, SYNCED)
        && old.observed_generation == generation
        && let Some(old_message) = &old.message
        && text::is_reworded(old_message, &failure.message)
    {
        return Condition::terse(SYNCED, false, reason, old_message, generation);
    }
    Condition::terse(SYNCED, false, reason, &failure.message, generation)
}

fn ready_condition(reason: &ObjectReadiness, generation: Option<i64>) -> Condition {
    match reason {
        ObjectReadiness::Available => Condition::terse(READY, true, "Available", "", None),
        ObjectReadiness::Unavailable(error) => {
            let message = error
                .as_ref()
                .map(QueryError::to_string)
                .unwrap_or_default();
            Condition::terse(READY, false, "Unavailable", &message, None)
        }
        ObjectReadiness::Creating => Condition::terse(READY, false, "Creating", "", generation),
        ObjectReadiness::Deleting => Condition::terse(READY, false, "Deleting", "", generation),
    }
}
