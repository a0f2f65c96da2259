//! A step's `KCLInput`.
//!
//! Users see serde's errors, which name the expected type. `expecting` keeps those messages apart
//! from the names of the Rust types.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

#[derive(Debug, thiserror::Error)]
pub enum KclInputError {
    #[error("the step has no input; give it a KCLInput with spec.source")]
    Missing,
    #[error("invalid KCLInput: {0}")]
    Undecodable(serde_path_to_error::Error<serde_json::Error>),
    #[error("invalid KCLInput: spec.source is empty")]
    EmptySource,
    #[error(
        "invalid KCLInput: the target PatchResources needs spec.resources, each with a name and \
         a base"
    )]
    MissingBases,
    #[error("each of spec.config.arguments must be NAME=VALUE")]
    MalformedArgument,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Document")]
struct KclInputDocument {
    #[serde(default, rename = "apiVersion")]
    _api_version: IgnoredAny,
    #[serde(default, rename = "kind")]
    _kind: IgnoredAny,
    #[serde(default, rename = "metadata")]
    _metadata: IgnoredAny,
    spec: KclInput,
}

/// The `spec` of a `KCLInput`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "struct Input")]
pub struct KclInput {
    /// The program's text, or its path among the modules.
    pub source: String,
    pub target: KclTarget,
    pub params: Map<String, Value>,
    pub resources: Vec<Base>,
    /// In the syntax of a `kcl.mod`'s `[dependencies]`.
    pub dependencies: String,
    pub config: KclConfig,
    /// Accepted and ignored: only a remote source needs credentials, and nothing is downloaded.
    #[serde(rename = "credentials")]
    _credentials: IgnoredAny,
}

/// What the program's items do to the desired state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum KclTarget {
    /// Every item is a composed resource.
    Resources,
    /// Every item patches a resource that an earlier step desires.
    PatchDesired,
    /// Like `PatchDesired`, after `spec.resources` have been added to the desired resources.
    PatchResources,
    /// Every item patches the composite.
    #[serde(rename = "XR")]
    Composite,
    /// An item is a composed resource, the composite's status, or an instruction, by its kind.
    #[default]
    #[serde(other)]
    Default,
}

/// An entry of `spec.resources`: the object that the target `PatchResources` starts from.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Base {
    pub name: String,
    #[serde(rename = "base")]
    pub object: Map<String, Value>,
}

/// The engine's settings, from `spec.config`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
#[serde(expecting = "struct Config")]
#[expect(clippy::struct_excessive_bools, reason = "function-kcl's switches")]
pub struct KclConfig {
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

impl KclInput {
    pub fn read(input: &Value) -> Result<Self, KclInputError> {
        if input.is_null() {
            return Err(KclInputError::Missing);
        }
        // function-kcl is written in Go, where a null field decodes as an absent one.
        let mut input = input.clone();
        if let Some(spec) = input.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|_, field| !field.is_null());
        }
        let document: KclInputDocument =
            serde_path_to_error::deserialize(&input).map_err(KclInputError::Undecodable)?;
        let spec = document.spec;
        if spec.source.trim().is_empty() {
            return Err(KclInputError::EmptySource);
        }
        let lacks_bases =
            spec.resources.is_empty() || spec.resources.iter().any(|base| base.name.is_empty());
        if spec.target == KclTarget::PatchResources && lacks_bases {
            return Err(KclInputError::MissingBases);
        }
        Ok(spec)
    }
}
