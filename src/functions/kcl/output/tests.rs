use serde_json::json;

use super::super::KclError;
use super::*;
use crate::functions::{ByRequirement, PipelineState};

/// The response to a program that yields `yielded`, for a composite of the kind X.
pub fn step(
    mut spec: Value,
    desired: &PipelineState,
    yielded: &Value,
) -> Result<FunctionResponse, KclError> {
    spec["source"] = "any".into();
    let observed = PipelineState {
        composite: PipelineResource::new(json!({"apiVersion": "a.io/v1", "kind": "X"})),
        ..PipelineState::default()
    };
    let request = FunctionRequest {
        observed: &observed,
        desired,
        input: &json!({"spec": spec}),
        context: &fields(json!({"in": {"old": 1}})),
        required: &ByRequirement::default(),
        credentials: &BTreeMap::new(),
    };
    let input = KclInput::read(&request)?;
    let items = items(&json!({"items": yielded}).to_string())?;
    Ok(respond(&input, &request, items)?)
}

fn earlier() -> PipelineState {
    let object = json!({
        "kind": "A",
        "metadata": {"name": "real"},
        "spec": {"list": [1, 2], "x": 1},
        "other": 1,
    });
    let composite = PipelineResource {
        object: json!({"status": {"map": {"a": 1}, "list": [1, 2]}}),
        ..PipelineResource::default()
    };
    PipelineState {
        composite,
        resources: [(
            "a".into(),
            PipelineResource {
                object,
                ready: ResourceReadiness::True,
                ..PipelineResource::default()
            },
        )]
        .into(),
    }
}

fn outcome(target: &str, yielded: &Value) -> (Value, ResourceReadiness) {
    let resource = step(json!({"target": target}), &earlier(), yielded)
        .unwrap()
        .desired
        .resources
        .remove("a")
        .unwrap();
    (resource.object, resource.ready)
}

#[test]
fn output_is_a_stream_a_list_of_items_or_one_document() {
    for (output, count) in [
        ("{\"a\": 1}\n{\"b\": 2}\nnull", 2),
        (r#"{"x": 1, "items": [{"a": 1}, null, {}]}"#, 1),
        (r#"{"a": 1}"#, 1),
        ("{}", 0),
        ("", 0),
    ] {
        assert_eq!(items(output).unwrap().len(), count, "{output}");
    }
    assert_eq!(
        items(r#"{"a": 2.0, "b": 2.5, "c": 1e300}"#).unwrap()[0].to_string(),
        r#"{"a":2,"b":2.5,"c":1e+300}"#
    );
    assert!(
        items(r#"{"items": [1]}"#)
            .unwrap_err()
            .to_string()
            .contains("item 1")
            && items(r#"{"items": null}"#).is_err()
    );
}

#[test]
fn default_replaces_an_entry_and_takes_only_status_from_the_composite() {
    let item = json!({"kind": "B", "metadata": {"name": "a"}});
    for target in ["", "Default", "Unheard-of"] {
        assert_eq!(
            outcome(target, &json!([item])),
            (item.clone(), ResourceReadiness::Unspecified)
        );
    }
    let annotations = json!({READY_ANNOTATION: "False"});
    let own = json!({
        "apiVersion": "a.io/v1",
        "kind": "X",
        "metadata": {"annotations": annotations},
        "spec": 1,
        "status": {"map": {"b": 2}, "list": [3]},
    });
    let desired = step(json!({}), &earlier(), &json!([own])).unwrap().desired;
    let status = json!({"map": {"a": 1, "b": 2}, "list": [3]});
    assert_eq!(
        (desired.composite.object, desired.composite.ready),
        (
            json!({"apiVersion": "a.io/v1", "kind": "X", "status": status}),
            ResourceReadiness::False
        )
    );
    assert_eq!(desired.resources, earlier().resources);
}

#[test]
fn resources_replaces_top_level_keys_and_composes_even_the_composites_kind() {
    let item =
        json!({"apiVersion": "a.io/v1", "kind": "X", "metadata": {"name": "a"}, "spec": {"y": 2}});
    let mut expected = item.clone();
    expected["other"] = 1.into();
    assert_eq!(
        outcome("Resources", &json!([item])),
        (expected, ResourceReadiness::Unspecified)
    );
}

#[test]
fn patch_desired_writes_leaves_and_protects_type_and_name() {
    let first = json!({
        "kind": "B",
        "metadata": {"name": "a"},
        "spec": {"list": [9], "x": {}, "a.b": null, "empty": {"e": []}},
    });
    let second = json!({
        "metadata": {"annotations": {NAME_ANNOTATION: "a"}},
        "spec": {"list": [{}, {}, {"deep": 3}]},
    });
    let expected = json!({
        "kind": "A",
        "metadata": {"name": "real"},
        "spec": {"list": [9, 2, {"deep": 3}], "x": 1, "a.b": null},
        "other": 1,
    });
    assert_eq!(
        outcome("PatchDesired", &json!([first, second])),
        (expected, ResourceReadiness::True)
    );
    let error = step(
        json!({"target": "PatchDesired"}),
        &earlier(),
        &json!([first, {"metadata": {"name": "b"}}]),
    )
    .unwrap_err()
    .to_string();
    assert!(error.starts_with("failed to match all resources, found 1 / 2 patches"));
}

#[test]
fn patch_resources_starts_from_its_bases() {
    let spec = json!({
        "target": "PatchResources",
        "resources": [{"name": "b", "base": {"kind": "B"}}, {"name": "c", "base": {"kind": "C"}}],
    });
    let patches = json!([
        {"metadata": {"name": "a"}, "other": 2},
        {"metadata": {"name": "b"}, "spec": {"x": 1}},
    ]);
    let resources = step(spec, &earlier(), &patches).unwrap().desired.resources;
    let found = json!([
        resources["a"].object["other"],
        resources["b"].object,
        resources["c"].object
    ]);
    assert_eq!(
        found,
        json!([2, {"kind": "B", "spec": {"x": 1}}, {"kind": "C"}])
    );
    assert!(
        step(json!({"target": "PatchResources"}), &earlier(), &patches)
            .unwrap_err()
            .to_string()
            .contains("needs spec.resources")
    );
}

#[test]
fn xr_patches_the_composite_anywhere() {
    let composite = step(
        json!({"target": "XR"}),
        &earlier(),
        &json!([{"kind": "Y", "spec": {"a": 1}, "status": {"list": [3]}}]),
    )
    .unwrap();
    let status = json!({"map": {"a": 1}, "list": [3, 2]});
    assert_eq!(
        composite.desired.composite.object,
        json!({"apiVersion": "a.io/v1", "kind": "Y", "spec": {"a": 1}, "status": status})
    );
}

#[test]
fn annotations_name_an_item_and_say_whether_it_is_ready() {
    let item = |ready: Value| {
        let annotations = json!({NAME_ANNOTATION: "a", READY_ANNOTATION: ready});
        json!([{"metadata": {"name": "real", "annotations": annotations}}])
    };
    for target in ["Default", "Resources", "PatchDesired"] {
        let (object, ready) = outcome(target, &item(json!("False")));
        assert_eq!(
            (&object["metadata"], ready),
            (&json!({"name": "real"}), ResourceReadiness::False),
            "{target}"
        );
        assert_eq!(
            outcome(target, &item(json!("Unspecified"))).1,
            ResourceReadiness::Unspecified
        );
    }
    assert!(
        step(json!({}), &earlier(), &item(json!(true)))
            .unwrap_err()
            .to_string()
            .contains("must be True, False, or Unspecified")
    );
}

#[test]
fn a_duplicate_and_an_unknown_field_are_fatal() {
    let twins =
        json!([{"kind": "A", "metadata": {"name": "a"}}, {"kind": "B", "metadata": {"name": "a"}}]);
    for (spec, yielded, cause) in [
        (
            json!({}),
            &twins,
            r#"multiple composed resources with name "a" returned: A/a and B/a"#,
        ),
        (
            json!({"target": "Resources"}),
            &twins,
            "multiple composed resources",
        ),
        (json!({"parms": {}}), &json!([]), "unknown field `parms`"),
    ] {
        let error = step(spec, &earlier(), yielded).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
