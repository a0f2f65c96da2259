//! What a KCL program reads with `option(…)`. All of this is pure.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::input::{KclInput, KclInputError};
use super::output;
use crate::functions::FunctionRequest;
use crate::payload::whole_numbers;

/// Each option's value as text, by its name. `spec.config.arguments` cannot override the options
/// that function-kcl sets itself.
pub fn for_program(
    input: &KclInput,
    request: &FunctionRequest<'_>,
) -> Result<BTreeMap<String, String>, KclInputError> {
    let mut options = BTreeMap::new();
    for argument in &input.config.arguments {
        let Some((name, value)) = argument.split_once('=') else {
            return Err(KclInputError::MalformedArgument);
        };
        options.insert(name.to_owned(), value.to_owned());
    }
    let params = params(input, request);
    let resource_list = json!({
        "apiVersion": "config.kubernetes.io/v1",
        "kind": "ResourceList",
        "items": [],
        "functionConfig": {
            "apiVersion": "krm.kcl.dev/v1alpha1",
            "kind": "KCLRun",
            "metadata": request.input["metadata"],
            "spec": {"source": input.source, "params": params},
        },
    });
    for (name, value) in [
        ("params", params),
        ("resource_list", resource_list),
        ("items", json!([])),
        ("env", json!({})),
        ("PATH", json!("")),
    ] {
        options.insert(name.to_owned(), value.to_string());
    }
    Ok(options)
}

/// The value of `option("params")`: `spec.params`, and the request under function-kcl's names.
///
/// `oxr` and `dxr` are the observed and the desired composite. `ocds` and `dcds` are the observed
/// and the desired composed resources.
fn params(input: &KclInput, request: &FunctionRequest<'_>) -> Value {
    let mut observed = json!({});
    for (name, resource) in &request.observed.resources {
        observed[name] =
            json!({"Resource": resource.object, "ConnectionDetails": resource.details});
    }
    let mut desired = json!({});
    for (name, resource) in &request.desired.resources {
        desired[name] = json!({"Resource": resource.object, "Ready": resource.ready.as_str()});
    }
    let mut params = Value::from(input.params.clone());
    params["oxr"] = request.observed.composite.object.clone();
    params["dxr"] = output::desired_composite(request);
    params["ctx"] = request.context.clone().into();
    params["ocds"] = observed;
    params["dcds"] = desired;
    params["extraResources"] = required_objects(&request.required.extra_resources);
    params["requiredResources"] = required_objects(&request.required.resources);
    whole_numbers(&mut params);
    params
}

fn required_objects(found: &BTreeMap<String, Vec<Value>>) -> Value {
    let mut by_key = json!({});
    for (key, objects) in found {
        by_key[key] = objects
            .iter()
            .map(|object| json!({"Resource": object}))
            .collect();
    }
    by_key
}
