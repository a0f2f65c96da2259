use serde_json::json;

use super::super::KclError;
use super::super::output::tests::step;
use super::*;
use crate::functions::PipelineState;

fn follow_items(items: &[(&str, Value)]) -> Result<FunctionResponse, KclError> {
    let item = |(kind, payload): &(&str, Value)| {
        let mut item = json!({"apiVersion": API_VERSION, "kind": kind});
        merge(&mut item, payload.clone());
        item
    };
    step(
        json!({}),
        &PipelineState::default(),
        &items.iter().map(item).collect(),
    )
}

#[test]
fn connection_details_are_decoded_and_later_ones_win() {
    let details = |data| ("CompositeConnectionDetails", json!({"data": data}));
    let response = follow_items(&[
        details(json!({"a": "MQ==", "b": "MQ==", "c": null})),
        details(json!({"b": "Mg=="})),
        details(json!(null)),
    ]);
    assert_eq!(
        json!(response.unwrap().desired.composite.details),
        json!({"a": "MQ==", "b": "Mg=="})
    );
    for bad in [json!({"a": "HUSH!"}), json!({"a": ["HUSH"]})] {
        let error = follow_items(&[details(bad)]).unwrap_err().to_string();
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
        json!({"requirements": {
            "a": {"apiVersion": "v1", "kind": "Pod", "matchName": "x", "matchNamespace": "n"},
        }}),
    );
    let required = (
        "RequiredResources",
        json!({"requirements": {
            "a": {"apiVersion": "v1", "kind": "Pod", "name": "", "matchLabels": {"k": "v"}},
        }}),
    );
    let asked = follow_items(&[extra.clone(), required.clone()])
        .unwrap()
        .requirements;
    let by_name = &asked.extra_resources["a"];
    let by_labels = &asked.resources["a"];
    let labels = Labels::from([("k".into(), "v".into())]);
    assert!(by_name.matches("n", "x", &Labels::new()) && !by_name.matches("m", "x", &labels));
    assert!(by_labels.matches("m", "y", &labels) && !by_labels.matches("m", "y", &Labels::new()));
    assert_eq!(
        follow_items(&[extra.clone(), extra])
            .unwrap_err()
            .to_string(),
        r#"duplicate extra resource key "a""#
    );
    assert_eq!(
        follow_items(&[required.clone(), required])
            .unwrap_err()
            .to_string(),
        r#"duplicate required resource key "a""#
    );
}

#[test]
fn the_first_condition_of_a_type_wins_unless_a_later_one_is_forced() {
    let one = |type_: &str, status: &str, force: bool| {
        let condition = json!({"type": type_, "status": status});
        json!({"force": force, "target": COMPOSITE_AND_CLAIM, "condition": condition})
    };
    let conditions = [
        one("A", "True", false),
        one("A", "False", false),
        one("B", "True", false),
        one("B", "Maybe", true),
    ];
    let found = follow_items(&[("Conditions", json!({"conditions": conditions}))])
        .unwrap()
        .conditions;
    assert_eq!(
        found
            .iter()
            .map(|found| (&*found.type_, found.status, found.target))
            .collect::<Vec<_>>(),
        [
            ("A", ConditionStatus::True, ReportTarget::CompositeAndClaim),
            (
                "B",
                ConditionStatus::Unknown,
                ReportTarget::CompositeAndClaim
            )
        ]
    );
    assert!(
        follow_items(&[(
            "Conditions",
            json!({"conditions": [one("Ready", "True", false)]})
        )])
        .unwrap_err()
        .to_string()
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
    let results = follow_items(&[events(json!(null)), events(json!("Warning"))])
        .unwrap()
        .results;
    assert_eq!(
        results
            .iter()
            .map(|result| (result.severity, &*result.message))
            .collect::<Vec<_>>(),
        [
            (ResultSeverity::Normal, "{{ m }}"),
            (ResultSeverity::Warning, "{{ m }}")
        ]
    );
    assert_eq!(
        follow_items(&[events(json!("Fatal"))])
            .unwrap_err()
            .to_string(),
        "invalid type Fatal, must be one of [Normal, Warning]"
    );
}

#[test]
fn context_is_merged_over_what_came_in() {
    let context = |data| ("Context", json!({"data": data}));
    let response = follow_items(&[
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
        follow_items(&[("Other", json!({}))])
            .unwrap_err()
            .to_string()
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
            follow_items(&[(kind, json!({}))])
                .unwrap_err()
                .to_string()
                .starts_with(&format!("invalid {kind}: "))
        );
    }
}
