//! A step's `KCLInput`.
//!
//! Users see serde's errors, which name the expected type. `expecting` keeps those messages apart
//! from the names of the Rust types.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::functions::{Details, FunctionRequest};
use crate::sources::origins::Password;

/// On the input: the step's modules may come by plain HTTP.
pub const INSECURE_ANNOTATION: &str = "krm.kcl.dev/allow-insecure-source";
/// The step's credential that takes the place of `spec.credentials`.
const REGISTRY_CREDENTIAL: &str = "kcl-registry";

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
    /// The program's text, its path among the modules, or its address.
    pub source: String,
    pub target: KclTarget,
    pub params: Map<String, Value>,
    pub resources: Vec<Base>,
    /// In the syntax of a `kcl.mod`'s `[dependencies]`.
    pub dependencies: String,
    pub config: KclConfig,
    /// It is not decoded here, since serde's errors quote values.
    credentials: Value,
    #[serde(skip)]
    pub login: Option<RegistryLogin>,
    #[serde(skip)]
    pub allows_plain_http: bool,
}

/// What a step's remote modules are fetched with.
#[derive(Clone)]
pub struct RegistryLogin {
    /// The host that it is for, with or without a scheme. It may be empty.
    pub url: String,
    pub password: Password,
}

impl RegistryLogin {
    /// `None` if there is no password.
    fn read(field: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Self> {
        Some(Self {
            url: String::from_utf8_lossy(&field("url").unwrap_or_default()).into(),
            password: Password {
                user: field("username").unwrap_or_default(),
                word: field("password").filter(|word| !word.is_empty())?,
            },
        })
    }

    fn in_secret(data: &Details) -> Option<Self> {
        Self::read(|key| Some(data.get(key)?.0.clone()))
    }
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
    pub fn read(request: &FunctionRequest<'_>) -> Result<Self, KclInputError> {
        let input = request.input;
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
        let mut spec = document.spec;
        let allows_plain = &input["metadata"]["annotations"][INSECURE_ANNOTATION];
        spec.allows_plain_http = allows_plain == "true" || allows_plain == true;
        let credential = request.credentials.get(REGISTRY_CREDENTIAL);
        let written = RegistryLogin::read(|key| Some(spec.credentials[key].as_str()?.into()));
        spec.login = credential.and_then(RegistryLogin::in_secret).or(written);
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
