//! A step's `KCLInput`.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default, rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(default, rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
    spec: Input,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Input {
    pub source: String,
    pub target: Target,
    pub params: Map<String, Value>,
    pub resources: Vec<Base>,
    /// In the syntax of a `kcl.mod`'s `[dependencies]`.
    pub dependencies: String,
    pub config: Config,
    /// They are for remote sources only.
    #[serde(rename = "credentials")]
    _credentials: IgnoredAny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum Target {
    Resources,
    PatchDesired,
    PatchResources,
    #[serde(rename = "XR")]
    Composite,
    #[default]
    #[serde(other)]
    Default,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Base {
    pub name: String,
    #[serde(rename = "base")]
    pub object: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "function-kcl's switches")]
pub struct Config {
    pub arguments: Vec<String>,
    pub settings: Vec<String>,
    pub overrides: Vec<String>,
    pub path_selectors: Vec<String>,
    pub sort_keys: bool,
    pub show_hidden: bool,
    pub disable_none: bool,
    pub debug: bool,
    pub strict_range_check: bool,
    #[serde(rename = "vendor")]
    _vendor: bool,
}

impl Input {
    pub fn read(input: &Value) -> Result<Self, String> {
        if input.is_null() {
            return Err("the step has no input; give it a KCLInput with spec.source".into());
        }
        // As in Go, an empty YAML value is an absent one.
        let mut input = input.clone();
        if let Some(spec) = input.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|_, field| !field.is_null());
        }
        let document: Document = serde_path_to_error::deserialize(&input)
            .map_err(|error| format!("invalid KCLInput: {error}"))?;
        let input = document.spec;
        if input.source.trim().is_empty() {
            return Err("invalid KCLInput: spec.source is empty".into());
        }
        if input.target == Target::PatchResources
            && (input.resources.is_empty() || input.resources.iter().any(|it| it.name.is_empty()))
        {
            return Err(
                "invalid KCLInput: the target PatchResources needs spec.resources, each with a name and a base".into(),
            );
        }
        Ok(input)
    }
}
