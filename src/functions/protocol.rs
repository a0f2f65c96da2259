//! What a function is given and what it returns, after Crossplane's RunFunction messages.
//!
//! The types that can hold connection details implement `Debug` only in tests.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use serde_json::{Map, Value};

use crate::api::condition::ConditionStatus;
use crate::api::selector::Labels;

/// The conditions that no function may set.
pub const RESERVED_CONDITIONS: [&str; 3] = ["Ready", "Synced", "Healthy"];

/// Connection details, or the data of a credential.
pub type Details = BTreeMap<String, ByteString>;

/// A composite or a composed resource, as it is observed or as it is desired.
#[derive(Clone, Default, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct PipelineResource {
    pub object: Value,
    pub details: Details,
    pub ready: ResourceReadiness,
}

impl PipelineResource {
    /// A resource with no connection details, whose readiness no function has decided.
    pub fn new(object: Value) -> Self {
        Self {
            object,
            ..Self::default()
        }
    }
}

/// Whether a function has declared a resource ready.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ResourceReadiness {
    #[default]
    Unspecified,
    True,
    False,
}

impl ResourceReadiness {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unspecified => "Unspecified",
            Self::True => "True",
            Self::False => "False",
        }
    }
}

/// A composite and its composed resources.
#[derive(Clone, Default, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub struct PipelineState {
    pub composite: PipelineResource,
    /// By their name in the pipeline, which need not be their `metadata.name`.
    pub resources: BTreeMap<String, PipelineResource>,
}

/// One call of a function.
pub struct FunctionRequest<'a> {
    pub observed: &'a PipelineState,
    /// What the earlier steps desire.
    pub desired: &'a PipelineState,
    pub input: &'a Value,
    pub context: &'a Map<String, Value>,
    /// The objects that the step declares, and those that its previous call asked for.
    pub required: &'a ByRequirement<Vec<Value>>,
    /// The data of the Secrets that this step names, by the name that it gives each.
    pub credentials: &'a BTreeMap<String, Details>,
}

#[derive(Default)]
#[cfg_attr(test, derive(Debug))]
pub struct FunctionResponse {
    pub desired: PipelineState,
    pub context: Map<String, Value>,
    pub results: Vec<FunctionResult>,
    pub conditions: Vec<FunctionCondition>,
    /// The objects that the function wants in its next call.
    pub requirements: ByRequirement<ResourceSelector>,
    /// How soon the function wants to be run again.
    pub ttl: Option<Duration>,
    /// What a built-in function printed. It goes to our log, since the function has none of its
    /// own.
    pub printed: Option<String>,
}

impl FunctionResponse {
    /// The response that passes on the desired state and the context as they came in.
    pub(super) fn unchanged(request: &FunctionRequest<'_>) -> Self {
        Self {
            desired: request.desired.clone(),
            context: request.context.clone(),
            ttl: Some(Duration::from_mins(1)),
            ..Self::default()
        }
    }

    /// The response that ends the pipeline.
    pub(super) fn fatal(message: String) -> Self {
        Self {
            results: vec![FunctionResult {
                severity: ResultSeverity::Fatal,
                message,
                ..FunctionResult::default()
            }],
            ..Self::default()
        }
    }

    pub(super) fn is_fatal(&self) -> bool {
        self.results
            .iter()
            .any(|result| result.severity == ResultSeverity::Fatal)
    }
}

/// One value for each requirement, by the key that the function chose for it.
///
/// The protocol has requirements under an older and a newer name, each with keys of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ByRequirement<T> {
    pub extra_resources: BTreeMap<String, T>,
    pub resources: BTreeMap<String, T>,
}

/// The objects that a requirement asks for.
///
/// With a name, the labels are ignored. With neither, it selects every object of the kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceSelector {
    pub api_version: String,
    pub kind: String,
    pub name: Option<String>,
    pub labels: Labels,
    pub namespace: Option<String>,
}

impl ResourceSelector {
    /// Whether it selects this object of its kind. A cluster-scoped object, whose `namespace` is
    /// empty, matches whichever namespace was asked for.
    pub fn matches(&self, namespace: &str, name: &str, labels: &Labels) -> bool {
        if let Some(wanted) = &self.namespace
            && !namespace.is_empty()
            && wanted != namespace
        {
            return false;
        }
        match &self.name {
            Some(wanted) => wanted == name,
            None => self
                .labels
                .iter()
                .all(|(key, value)| labels.get(key) == Some(value)),
        }
    }
}

/// A message from a function. It becomes an Event, unless it is fatal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionResult {
    pub severity: ResultSeverity,
    pub reason: Option<String>,
    pub message: String,
    pub target: ReportTarget,
    /// The name of the step that returned it, which the pipeline fills in. Empty for a warning of
    /// our own.
    pub step: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ResultSeverity {
    #[default]
    Normal,
    Warning,
    Fatal,
}

/// The objects on which a result or a condition is reported.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ReportTarget {
    #[default]
    Composite,
    CompositeAndClaim,
}

/// A status condition that a function sets.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionCondition {
    pub type_: String,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    pub target: ReportTarget,
}
