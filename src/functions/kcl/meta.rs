//! The items of `meta.krm.kcl.dev`, which are instructions and not resources. All of this is pure.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::api::selector::Labels;
use crate::apply::shape::merge;
use crate::functions::{Finding, RESERVED_CONDITIONS, Remark, Response, Selector, Severity};

pub const API_VERSION: &str = "meta.krm.kcl.dev/v1alpha1";
const BOTH: &str = "CompositeAndClaim";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Requirement {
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
    condition: Condition,
}

#[derive(Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: Value,
    reason: Option<String>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct TargetedEvent {
    target: Option<String>,
    event: Event,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    type_: Option<String>,
    reason: Option<String>,
    message: String,
}

pub fn follow(items: &[Value], response: &mut Response) -> Result<(), String> {
    let mut context = Map::new();
    for item in items {
        match item["kind"].as_str().unwrap_or_default() {
            "CompositeConnectionDetails" if item["data"].is_null() => {}
            "CompositeConnectionDetails" => add_details(payload(item, "data")?, response)?,
            "ExtraResources" => {
                require(
                    payload(item, "requirements")?,
                    "extra",
                    &mut response.requirements.extra_resources,
                )?;
            }
            "RequiredResources" => {
                require(
                    payload(item, "requirements")?,
                    "required",
                    &mut response.requirements.resources,
                )?;
            }
            "Conditions" => add_conditions(payload(item, "conditions")?, response)?,
            "Events" => add_events(payload(item, "events")?, response)?,
            "Context" => context.append(&mut payload(item, "data")?),
            other => return Err(format!("{API_VERSION} has no kind {other:?}")),
        }
    }
    for (key, value) in context {
        merge(response.context.entry(key).or_insert(Value::Null), value);
    }
    Ok(())
}

/// An error names the place and not the value, which may be a connection detail.
fn payload<T: DeserializeOwned>(item: &Value, field: &str) -> Result<T, String> {
    let kind = item["kind"].as_str().unwrap_or_default();
    serde_path_to_error::deserialize(&item[field]).map_err(|error| {
        let (cause, below) = (
            error.inner().to_string(),
            Some(error.path().to_string()).filter(|path| path != "."),
        );
        let cause = if cause.starts_with("missing field") {
            &cause
        } else {
            "it is missing or of the wrong type"
        };
        format!(
            "invalid {kind}: {field} {}: {cause}",
            below.unwrap_or_default()
        )
        .replace(" :", ":")
    })
}

fn add_details(
    data: BTreeMap<String, Option<String>>,
    response: &mut Response,
) -> Result<(), String> {
    // A detail that is None has not been observed yet.
    for (key, encoded) in data
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
    {
        let value = BASE64_STANDARD
            .decode(encoded.trim())
            .map_err(|_| format!("invalid CompositeConnectionDetails: data {key} is not base64"))?;
        response
            .desired
            .composite
            .details
            .insert(key, ByteString(value));
    }
    Ok(())
}

fn require(
    requirements: BTreeMap<String, Requirement>,
    word: &str,
    wanted: &mut BTreeMap<String, Selector>,
) -> Result<(), String> {
    for (
        key,
        Requirement {
            api_version,
            kind,
            name,
            match_labels,
            namespace,
        },
    ) in requirements
    {
        let (name, namespace) = (
            name.filter(|it| !it.is_empty()),
            namespace.filter(|it| !it.is_empty()),
        );
        let selector = Selector {
            api_version,
            kind,
            name,
            labels: match_labels.unwrap_or_default(),
            namespace,
        };
        if wanted.insert(key.clone(), selector).is_some() {
            return Err(format!("duplicate {word} resource key {key:?}"));
        }
    }
    Ok(())
}

fn add_conditions(
    conditions: Vec<TargetedCondition>,
    response: &mut Response,
) -> Result<(), String> {
    let mut own: Vec<Finding> = Vec::new();
    for TargetedCondition {
        target,
        force,
        condition:
            Condition {
                type_,
                status,
                reason,
                message,
            },
    } in conditions
    {
        if RESERVED_CONDITIONS.contains(&type_.as_str()) {
            return Err(format!(
                "cannot set ClaimCondition type: {type_} is a reserved Crossplane Condition"
            ));
        }
        if force == Some(true) || own.iter().all(|earlier| earlier.type_ != type_) {
            let status = [("True", true), ("False", false)]
                .into_iter()
                .find(|(word, _)| status == *word)
                .map(|(_, it)| it);
            let (reason, message) = (reason.unwrap_or_default(), message.unwrap_or_default());
            own.retain(|earlier| earlier.type_ != type_);
            own.push(Finding {
                type_,
                status,
                reason,
                message,
                for_claim: target.as_deref() == Some(BOTH),
            });
        }
    }
    response
        .conditions
        .retain(|earlier| own.iter().all(|it| it.type_ != earlier.type_));
    response.conditions.append(&mut own);
    Ok(())
}

fn add_events(events: Vec<TargetedEvent>, response: &mut Response) -> Result<(), String> {
    for TargetedEvent {
        target,
        event: Event {
            type_,
            reason,
            message,
        },
    } in events
    {
        let severity = match type_.as_deref() {
            None | Some("Normal") => Severity::Normal,
            Some("Warning") => Severity::Warning,
            Some(other) => {
                return Err(format!(
                    "invalid type {other}, must be one of [Normal, Warning]"
                ));
            }
        };
        response.results.push(Remark {
            severity,
            reason,
            message,
            for_claim: target.as_deref() == Some(BOTH),
            ..Remark::default()
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::targets::tests::step;
    use super::*;
    use crate::functions::State;

    fn told(items: &[(&str, Value)]) -> Result<Response, String> {
        let item = |(kind, payload): &(&str, Value)| {
            let mut item = json!({"apiVersion": API_VERSION, "kind": kind});
            merge(&mut item, payload.clone());
            item
        };
        step(
            json!({}),
            &State::default(),
            &items.iter().map(item).collect(),
        )
    }

    #[test]
    fn connection_details_are_decoded_and_later_ones_win() {
        let details = |data| ("CompositeConnectionDetails", json!({"data": data}));
        let response = told(&[
            details(json!({"a": "MQ==", "b": "MQ==", "c": null})),
            details(json!({"b": "Mg=="})),
            details(json!(null)),
        ]);
        assert_eq!(
            json!(response.unwrap().desired.composite.details),
            json!({"a": "MQ==", "b": "Mg=="})
        );
        for bad in [json!({"a": "HUSH!"}), json!({"a": ["HUSH"]})] {
            let error = told(&[details(bad)]).unwrap_err();
            assert!(
                error.contains("data a") && !error.contains("HUSH"),
                "{error}"
            );
        }
    }

    #[test]
    fn both_kinds_of_requirement_have_keys_of_their_own() {
        let extra = (
            "ExtraResources",
            json!({"requirements": {"a": {"apiVersion": "v1", "kind": "Pod", "matchName": "x", "matchNamespace": "n"}}}),
        );
        let required = (
            "RequiredResources",
            json!({"requirements": {"a": {"apiVersion": "v1", "kind": "Pod", "name": "", "matchLabels": {"k": "v"}}}}),
        );
        let asked = told(&[extra.clone(), required.clone()])
            .unwrap()
            .requirements;
        let (by_name, by_labels, labels) = (
            &asked.extra_resources["a"],
            &asked.resources["a"],
            Labels::from([("k".into(), "v".into())]),
        );
        assert!(by_name.matches("n", "x", &Labels::new()) && !by_name.matches("m", "x", &labels));
        assert!(
            by_labels.matches("m", "y", &labels) && !by_labels.matches("m", "y", &Labels::new())
        );
        assert_eq!(
            told(&[extra.clone(), extra]).unwrap_err(),
            r#"duplicate extra resource key "a""#
        );
        assert_eq!(
            told(&[required.clone(), required]).unwrap_err(),
            r#"duplicate required resource key "a""#
        );
    }

    #[test]
    fn the_first_condition_of_a_type_wins_unless_a_later_one_is_forced() {
        let one = |type_: &str, status: &str, force: bool| json!({"force": force, "target": BOTH, "condition": {"type": type_, "status": status}});
        let conditions = [
            one("A", "True", false),
            one("A", "False", false),
            one("B", "True", false),
            one("B", "Maybe", true),
        ];
        let found = told(&[("Conditions", json!({"conditions": conditions}))])
            .unwrap()
            .conditions;
        assert_eq!(
            found
                .iter()
                .map(|it| (&*it.type_, it.status, it.for_claim))
                .collect::<Vec<_>>(),
            [("A", Some(true), true), ("B", None, true)]
        );
        assert!(
            told(&[(
                "Conditions",
                json!({"conditions": [one("Ready", "True", false)]})
            )])
            .unwrap_err()
            .contains("reserved")
        );
    }

    #[test]
    fn events_become_results() {
        let events = |type_: Value| {
            (
                "Events",
                json!({"events": [{"event": {"type": type_, "message": "{{ m }}"}}]}),
            )
        };
        let results = told(&[events(json!(null)), events(json!("Warning"))])
            .unwrap()
            .results;
        assert_eq!(
            results
                .iter()
                .map(|it| (it.severity, &*it.message))
                .collect::<Vec<_>>(),
            [
                (Severity::Normal, "{{ m }}"),
                (Severity::Warning, "{{ m }}")
            ]
        );
        assert_eq!(
            told(&[events(json!("Fatal"))]).unwrap_err(),
            "invalid type Fatal, must be one of [Normal, Warning]"
        );
    }

    #[test]
    fn context_is_merged_over_what_came_in() {
        let context = |data| ("Context", json!({"data": data}));
        let response = told(&[
            context(json!({"in": {"lost": 1}})),
            context(json!({"in": {"new": 2}, "b": 3})),
        ])
        .unwrap();
        assert_eq!(
            json!(response.context),
            json!({"in": {"old": 1, "new": 2}, "b": 3})
        );
    }

    #[test]
    fn another_kind_or_a_missing_payload_is_fatal() {
        assert!(
            told(&[("Other", json!({}))])
                .unwrap_err()
                .contains(r#"no kind "Other""#)
        );
        for kind in [
            "ExtraResources",
            "RequiredResources",
            "Conditions",
            "Events",
            "Context",
        ] {
            assert!(
                told(&[(kind, json!({}))])
                    .unwrap_err()
                    .starts_with(&format!("invalid {kind}: "))
            );
        }
    }
}
