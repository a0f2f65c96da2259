//! The items of `meta.krm.kcl.dev`, which are instructions and not resources. All of this is pure.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::api::condition::ConditionStatus;
use crate::api::selector::Labels;
use crate::apply::shape::merge;
use crate::functions::{
    Details, FunctionCondition, FunctionResponse, FunctionResult, RESERVED_CONDITIONS,
    ReportTarget, ResourceSelector, ResultSeverity,
};

pub const API_VERSION: &str = "meta.krm.kcl.dev/v1alpha1";
const COMPOSITE_AND_CLAIM: &str = "CompositeAndClaim";

/// Why a meta item cannot be followed. No variant holds the value of a connection detail.
#[derive(Debug, thiserror::Error)]
pub enum MetaItemError {
    #[error("{API_VERSION} has no kind {kind:?}")]
    UnknownKind { kind: String },
    /// `location` is a path with a colon after it. `message` is serde's, and names the field.
    #[error("invalid {kind}: {location} {message}")]
    MissingField {
        kind: String,
        location: String,
        message: String,
    },
    #[error("invalid {kind}: {location} it is missing or of the wrong type")]
    WrongType { kind: String, location: String },
    #[error("invalid CompositeConnectionDetails: data {key} is not base64")]
    DetailNotBase64 { key: String },
    #[error("duplicate extra resource key {key:?}")]
    DuplicateExtraResource { key: String },
    #[error("duplicate required resource key {key:?}")]
    DuplicateRequiredResource { key: String },
    #[error("cannot set ClaimCondition type: {type_} is a reserved Crossplane Condition")]
    ReservedCondition { type_: String },
    #[error("invalid type {type_}, must be one of [Normal, Warning]")]
    InvalidEventType { type_: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KclRequirement {
    api_version: String,
    kind: String,
    #[serde(alias = "matchName")]
    name: Option<String>,
    match_labels: Option<Labels>,
    #[serde(alias = "matchNamespace")]
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct TargetedCondition {
    target: Option<String>,
    force: Option<bool>,
    condition: KclCondition,
}

#[derive(Deserialize)]
struct KclCondition {
    #[serde(rename = "type")]
    type_: String,
    status: Value,
    reason: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct TargetedEvent {
    target: Option<String>,
    event: KclEvent,
}

#[derive(Deserialize)]
struct KclEvent {
    #[serde(rename = "type")]
    type_: Option<String>,
    reason: Option<String>,
    message: String,
}

/// Adds to the response what the meta items ask for.
pub fn follow(items: &[Value], response: &mut FunctionResponse) -> Result<(), MetaItemError> {
    let mut context = Map::new();
    for item in items {
        match item["kind"].as_str().unwrap_or_default() {
            "CompositeConnectionDetails" if item["data"].is_null() => {}
            "CompositeConnectionDetails" => {
                let details = &mut response.desired.composite.details;
                add_details(decode(item, "data")?, details)?;
            }
            "ExtraResources" => {
                let selectors = &mut response.requirements.extra_resources;
                add_requirements(item, selectors, |key| {
                    MetaItemError::DuplicateExtraResource { key }
                })?;
            }
            "RequiredResources" => {
                let selectors = &mut response.requirements.resources;
                add_requirements(item, selectors, |key| {
                    MetaItemError::DuplicateRequiredResource { key }
                })?;
            }
            "Conditions" => add_conditions(decode(item, "conditions")?, &mut response.conditions)?,
            "Events" => add_events(decode(item, "events")?, &mut response.results)?,
            "Context" => context.append(&mut decode(item, "data")?),
            other => return Err(MetaItemError::UnknownKind { kind: other.into() }),
        }
    }
    // Among these items, a later key replaces an earlier one. Only then is it merged into the
    // context that came in.
    for (key, value) in context {
        merge(response.context.entry(key).or_insert(Value::Null), value);
    }
    Ok(())
}

/// Decodes one field of an item. An error gives the path and never the value, which may be a
/// connection detail.
fn decode<T: DeserializeOwned>(item: &Value, field: &str) -> Result<T, MetaItemError> {
    serde_path_to_error::deserialize(&item[field]).map_err(|error| {
        let kind = item["kind"].as_str().unwrap_or_default().to_owned();
        let location = match error.path().to_string().as_str() {
            "." => format!("{field}:"),
            below => format!("{field} {below}:").replace(" :", ":"),
        };
        // serde's errors have no variants, so only the text tells this one from those that quote a
        // value.
        let message = error.inner().to_string();
        if message.starts_with("missing field") {
            MetaItemError::MissingField {
                kind,
                location,
                message,
            }
        } else {
            MetaItemError::WrongType { kind, location }
        }
    })
}

fn add_details(
    data: BTreeMap<String, Option<String>>,
    details: &mut Details,
) -> Result<(), MetaItemError> {
    for (key, encoded) in data {
        // A program yields None for a detail that has not been observed yet.
        let Some(encoded) = encoded else {
            continue;
        };
        let Ok(value) = BASE64_STANDARD.decode(encoded.trim()) else {
            return Err(MetaItemError::DetailNotBase64 { key });
        };
        details.insert(key, ByteString(value));
    }
    Ok(())
}

/// `duplicate` makes the error for a key that `selectors` has already.
fn add_requirements(
    item: &Value,
    selectors: &mut BTreeMap<String, ResourceSelector>,
    duplicate: fn(String) -> MetaItemError,
) -> Result<(), MetaItemError> {
    let requirements: BTreeMap<String, KclRequirement> = decode(item, "requirements")?;
    for (key, requirement) in requirements {
        if selectors.contains_key(&key) {
            return Err(duplicate(key));
        }
        let selector = ResourceSelector {
            api_version: requirement.api_version,
            kind: requirement.kind,
            name: requirement.name.filter(|name| !name.is_empty()),
            labels: requirement.match_labels.unwrap_or_default(),
            namespace: requirement.namespace.filter(|name| !name.is_empty()),
        };
        selectors.insert(key, selector);
    }
    Ok(())
}

/// Within one item, the first condition of a type wins unless a later one has `force`. An item
/// always overrides the items before it.
fn add_conditions(
    entries: Vec<TargetedCondition>,
    conditions: &mut Vec<FunctionCondition>,
) -> Result<(), MetaItemError> {
    let mut added: Vec<FunctionCondition> = Vec::new();
    for entry in entries {
        let type_ = entry.condition.type_;
        if RESERVED_CONDITIONS.contains(&type_.as_str()) {
            return Err(MetaItemError::ReservedCondition { type_ });
        }
        let is_repeated = added.iter().any(|earlier| earlier.type_ == type_);
        if is_repeated && entry.force != Some(true) {
            continue;
        }
        added.retain(|earlier| earlier.type_ != type_);
        added.push(FunctionCondition {
            type_,
            status: match entry.condition.status.as_str() {
                Some("True") => ConditionStatus::True,
                Some("False") => ConditionStatus::False,
                _ => ConditionStatus::Unknown,
            },
            reason: entry.condition.reason.unwrap_or_default(),
            message: entry.condition.message.unwrap_or_default(),
            target: report_target(entry.target.as_deref()),
        });
    }
    conditions.retain(|earlier| added.iter().all(|new| new.type_ != earlier.type_));
    conditions.append(&mut added);
    Ok(())
}

fn add_events(
    entries: Vec<TargetedEvent>,
    results: &mut Vec<FunctionResult>,
) -> Result<(), MetaItemError> {
    for TargetedEvent { target, event } in entries {
        let severity = match event.type_.as_deref() {
            None | Some("Normal") => ResultSeverity::Normal,
            Some("Warning") => ResultSeverity::Warning,
            Some(other) => {
                let type_ = other.into();
                return Err(MetaItemError::InvalidEventType { type_ });
            }
        };
        results.push(FunctionResult {
            severity,
            reason: event.reason,
            message: event.message,
            target: report_target(target.as_deref()),
            ..FunctionResult::default()
        });
    }
    Ok(())
}

fn report_target(written: Option<&str>) -> ReportTarget {
    if written == Some(COMPOSITE_AND_CLAIM) {
        ReportTarget::CompositeAndClaim
    } else {
        ReportTarget::Composite
    }
}

#[cfg(test)]
mod tests;
