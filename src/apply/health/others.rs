//! The rules for the kinds that run no Pods.

use serde_json::Value;

use super::conditions::{condition_is_true, condition_reason, find_condition, items, with_reason};
use super::{Health, all};

/// A line break in base64. Manifests have it where a CA is to be injected.
const PLACEHOLDER_CA: &str = "Cg==";

pub fn volume_claim(object: &Value) -> Health {
    match object["status"]["phase"].as_str() {
        Some("Bound") => Health::Healthy,
        Some("Lost") => Health::Failed("it has lost its volume".into()),
        _ => Health::Waiting("it is not bound".into()),
    }
}

pub fn volume(object: &Value) -> Health {
    if object["status"]["phase"] == "Failed" {
        return Health::Failed("it could not be reclaimed".into());
    }
    Health::Healthy
}

/// That it has no metrics is no fault of its own, and passes as its Pods start.
pub fn autoscaler(object: &Value) -> Health {
    all([(
        condition_reason(object, "AbleToScale") != Some("FailedGetScale"),
        "it cannot find what it is to scale",
    )])
}

pub fn api_service(object: &Value) -> Health {
    if condition_is_true(object, "Available") {
        return Health::Healthy;
    }
    Health::Waiting(with_reason("it is not Available", object, "Available"))
}

pub fn webhook_configuration(object: &Value) -> Health {
    all([(
        !items(&object["webhooks"]).iter().any(lacks_ca),
        "a webhook calls a Service and has no caBundle",
    )])
}

pub fn crd(object: &Value) -> Health {
    let accepted = find_condition(object, "NamesAccepted");
    if accepted.is_some_and(|condition| condition["status"] == "False") {
        let message = "its names are not accepted";
        return Health::Failed(with_reason(message, object, "NamesAccepted"));
    }
    all([
        (
            condition_is_true(object, "Established"),
            "it is not established",
        ),
        (
            !lacks_ca(&object["spec"]["conversion"]["webhook"]),
            "its conversion webhook calls a Service and has no caBundle",
        ),
    ])
}

/// No public CA signs the name of a Service, so every call of such a webhook fails.
fn lacks_ca(webhook: &Value) -> bool {
    let client = &webhook["clientConfig"];
    let bundle = client["caBundle"].as_str().unwrap_or_default();
    client["service"].is_object() && matches!(bundle, "" | PLACEHOLDER_CA)
}

pub fn by_conditions(object: &Value) -> Health {
    if condition_is_true(object, "Stalled") {
        Health::Failed(with_reason("it is Stalled", object, "Stalled"))
    } else if condition_is_true(object, "Reconciling") {
        Health::Waiting(with_reason("it is Reconciling", object, "Reconciling"))
    } else if find_condition(object, "Ready").is_none() || condition_is_true(object, "Ready") {
        Health::Healthy
    } else {
        Health::Waiting(with_reason("it is not Ready", object, "Ready"))
    }
}
