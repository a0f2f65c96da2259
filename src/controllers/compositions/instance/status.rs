//! The status of a claim or a composite.

use serde_json::{Map, Value, json};

use crate::api::condition::{self, Condition, ConditionStatus};
use crate::api::crossplane::xrd::XrdScope;
use crate::telemetry::text::{is_reworded, truncated};

// The fields of a status that the controller keeps, whatever the XRD's schema has. Only the legacy
// scope has the last two.
const CONDITIONS: &str = "conditions";
const CONNECTION_DETAILS: &str = "connectionDetails";
const CLAIM_CONDITION_TYPES: &str = "claimConditionTypes";

const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Clone, Default)]
pub struct InstanceStatus {
    scope: XrdScope,
    /// What a condition that is set now gets as its `observedGeneration`. The legacy scope's get
    /// none.
    generation: Option<i64>,
    /// The fields that the XRD's author has defined.
    pub user_fields: Map<String, Value>,
    pub conditions: Vec<Condition>,
    /// Says when the connection Secret was last written. It holds none of the details.
    pub connection_details: Option<Value>,
    /// The types of a composite's conditions that its claim copies.
    pub claim_condition_types: Vec<String>,
}

impl InstanceStatus {
    /// A status with nothing in it.
    pub fn new(scope: XrdScope) -> Self {
        Self {
            scope,
            ..Self::default()
        }
    }

    /// The status of this object. A field that does not decode reads as empty.
    pub fn read(object: &Value, scope: XrdScope) -> Self {
        let stored = &object["status"];
        let mut status = Self::new(scope);
        status.generation = generation_of(object).filter(|_| !scope.is_legacy());
        status.set_user_fields(stored);
        status.conditions = serde_json::from_value(stored[CONDITIONS].clone()).unwrap_or_default();
        if scope.is_legacy() {
            status.connection_details = stored.get(CONNECTION_DETAILS).cloned();
            status.claim_condition_types =
                serde_json::from_value(stored[CLAIM_CONDITION_TYPES].clone()).unwrap_or_default();
        }
        status
    }

    /// Follows a write of ours, of which `written` is the result. A greater step is someone else's
    /// edit, which this pass has not seen.
    pub fn follow_write(&mut self, written: &Value) {
        if let Some(generation) = &mut self.generation
            && generation_of(written) == Some(*generation + 1)
        {
            *generation += 1;
        }
    }

    /// Takes the fields of `status`, without those that the controller keeps.
    pub fn set_user_fields(&mut self, status: &Value) {
        self.user_fields = status.as_object().cloned().unwrap_or_default();
        self.user_fields.remove(CONDITIONS);
        if self.scope.is_legacy() {
            self.user_fields.remove(CONNECTION_DETAILS);
            self.user_fields.remove(CLAIM_CONDITION_TYPES);
        }
    }

    /// Sets a condition. A long message is truncated.
    pub fn set(
        &mut self,
        type_: &str,
        status: impl Into<ConditionStatus>,
        reason: &str,
        message: &str,
    ) {
        let message = truncated(message.into(), MAX_MESSAGE_BYTES);
        self.put(Condition::terse(
            type_,
            status,
            reason,
            &message,
            self.generation,
        ));
    }

    /// Puts the condition in place of the one of its type.
    pub fn put(&mut self, condition: Condition) {
        condition::set(&mut self.conditions, condition, &condition::now());
    }

    pub fn is_true(&self, type_: &str) -> bool {
        condition::find(&self.conditions, type_).is_some_and(Condition::is_true)
    }

    /// The condition's message, if it differs from this one in no more than an id.
    pub fn same_message(&self, type_: &str, message: &str) -> Option<String> {
        let stored = condition::find(&self.conditions, type_)?.message.clone()?;
        is_reworded(&stored, &truncated(message.into(), MAX_MESSAGE_BYTES)).then_some(stored)
    }

    pub fn to_json(&self) -> Value {
        let mut status = Value::from(self.user_fields.clone());
        status[CONDITIONS] = json!(self.conditions);
        if let Some(details) = &self.connection_details
            && !details.is_null()
        {
            status[CONNECTION_DETAILS] = details.clone();
        }
        if self.scope.is_legacy() && !self.claim_condition_types.is_empty() {
            status[CLAIM_CONDITION_TYPES] = json!(self.claim_condition_types);
        }
        status
    }
}

fn generation_of(object: &Value) -> Option<i64> {
    object["metadata"]["generation"].as_i64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_with_a_new_request_id_keeps_its_stored_message() {
        let mut status = InstanceStatus::default();
        let stored = "cannot apply: denied (request id 1)";
        status.set("Synced", false, "ReconcileError", stored);
        let same = |message| status.same_message("Synced", message);
        assert_eq!(same("cannot apply: denied (request id 2)").unwrap(), stored);
        assert_eq!(same("cannot delete: denied (request id 1)"), None);
    }
}
