//! Status conditions, in Kubernetes' standard shape and in Cluster API's older one.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One aspect of an object's state, such as whether it is ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition describes, such as Ready.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether the condition holds: True, False or Unknown.
    pub status: String,
    /// Why the condition has this status, as one word that programs can match on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why the condition has this status, in words for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// How serious a false condition is: Error, Warning or Info. Only conditions in the style of
    /// Cluster API's v1beta1 have a severity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub severity: Option<String>,
    /// The object's metadata.generation when this condition was set. If the object has a newer
    /// generation, the condition may be out of date.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When the status last changed. A change of only the reason or the message does not count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
}

/// The values of a condition's `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl From<Option<bool>> for ConditionStatus {
    fn from(holds: Option<bool>) -> Self {
        holds.map_or(Self::Unknown, Self::from)
    }
}

impl Condition {
    /// A condition in the standard shape.
    pub fn new(
        type_: &str,
        status: impl Into<ConditionStatus>,
        reason: &str,
        message: &str,
        generation: i64,
    ) -> Self {
        Self {
            type_: type_.into(),
            status: status.into().as_str().into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            severity: None,
            observed_generation: Some(generation),
            last_transition_time: None,
        }
    }

    /// A condition as Crossplane writes it: with no message unless there is one, and perhaps no
    /// generation.
    pub fn terse(
        type_: &str,
        status: impl Into<ConditionStatus>,
        reason: &str,
        message: &str,
        generation: Option<i64>,
    ) -> Self {
        let mut condition = Self::new(type_, status, reason, message, 0);
        condition.observed_generation = generation;
        if message.is_empty() {
            condition.message = None;
        }
        condition
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

pub fn find<'a>(conditions: &'a [Condition], type_: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == type_)
}

/// Puts `new` in the list, in place of the condition of its type. `lastTransitionTime` changes only
/// with the status, so setting the same condition again changes nothing.
pub fn set(conditions: &mut Vec<Condition>, mut new: Condition, now: &Time) {
    let same_status = find(conditions, &new.type_).filter(|old| old.status == new.status);
    new.last_transition_time = same_status
        .and_then(|old| old.last_transition_time.clone())
        .or(Some(now.clone()));
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}

/// The current time, in the whole seconds that the API stores.
pub fn now() -> Time {
    let now = jiff::Timestamp::now();
    Time(jiff::Timestamp::from_second(now.as_second()).unwrap_or(now))
}
