//! Between the pipeline's requests and responses, and their messages. All of this is pure.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use prost::Message;
use serde_json::Value;

use super::json::{self, MAX_DEPTH};
use super::messages as wire;
use crate::api::condition::ConditionStatus;
use crate::functions::{
    ByRequirement, Details, FunctionCondition, FunctionRequest, FunctionResponse, FunctionResult,
    PipelineResource, PipelineState, ReportTarget, ResourceReadiness, ResourceSelector,
    ResultSeverity,
};
use crate::payload::digest;

/// A longer TTL counts as this.
const MAX_TTL: Duration = Duration::from_hours(24);
/// For the results, and each list of requirements. Each entry costs the hub a request.
const MAX_ENTRIES: usize = 1000;
/// With this many, a status still fits in etcd.
const MAX_CONDITIONS: usize = 100;
/// For a condition's type, and its reason.
const MAX_WORD_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum InvalidResponse {
    /// No bytes at all are a valid message, and would read as "delete every composed resource".
    #[error("it has neither meta nor a desired state")]
    Empty,
    #[error("it does not decode")]
    Undecodable(#[from] prost::DecodeError),
    #[error("it nests deeper than {MAX_DEPTH} levels")]
    TooDeep,
    #[error("it has a number that is not finite")]
    NotFinite,
    #[error("it has more than {1} {0}")]
    TooMany(&'static str, usize),
    #[error("a condition has no type, or a type or reason of over {MAX_WORD_BYTES} bytes")]
    MalformedCondition,
}

pub fn request_message(request: &FunctionRequest<'_>) -> wire::RunFunctionRequest {
    let credential = |data: &Details| wire::Credentials {
        credential_data: Some(wire::CredentialData { data: bytes(data) }),
    };
    let mut message = wire::RunFunctionRequest {
        meta: None,
        observed: Some(state_message(request.observed)),
        desired: Some(state_message(request.desired)),
        input: request.input.as_object().map(json::encode),
        context: Some(json::encode(request.context)),
        extra_resources: mapped(&request.required.extra_resources, |it| objects_message(it)),
        required_resources: mapped(&request.required.resources, |it| objects_message(it)),
        credentials: mapped(request.credentials, credential),
    };
    message.meta = Some(wire::RequestMeta {
        tag: digest::of::<64>([message.encode_to_vec()]),
        capabilities: wire::CAPABILITIES.into(),
    });
    message
}

fn state_message(state: &PipelineState) -> wire::State {
    let is_set = |composite: &&PipelineResource| **composite != PipelineResource::default();
    wire::State {
        composite: Some(&state.composite).filter(is_set).map(resource_message),
        resources: mapped(&state.resources, resource_message),
    }
}

fn resource_message(resource: &PipelineResource) -> wire::Resource {
    wire::Resource {
        object: resource.object.as_object().map(json::encode),
        connection_details: bytes(&resource.details),
        ready: match resource.ready {
            ResourceReadiness::Unspecified => 0,
            ResourceReadiness::True => wire::READY_TRUE,
            ResourceReadiness::False => wire::READY_FALSE,
        },
    }
}

fn objects_message(objects: &[Value]) -> wire::Resources {
    let item = |object: &Value| wire::Resource {
        object: object.as_object().map(json::encode),
        ..wire::Resource::default()
    };
    let items = objects.iter().map(item).collect();
    wire::Resources { items }
}

fn bytes(details: &Details) -> BTreeMap<String, Vec<u8>> {
    mapped(details, |value| value.0.clone())
}

fn mapped<From, To>(
    map: &BTreeMap<String, From>,
    convert: impl Fn(&From) -> To,
) -> BTreeMap<String, To> {
    map.iter()
        .map(|(key, value)| (key.clone(), convert(value)))
        .collect()
}

pub fn response(message: wire::RunFunctionResponse) -> Result<FunctionResponse, InvalidResponse> {
    let is_fatal = |result: &wire::StepResult| result.severity == wire::SEVERITY_FATAL;
    if message.meta.is_none() && message.desired.is_none() && !message.results.iter().any(is_fatal)
    {
        return Err(InvalidResponse::Empty);
    }
    let requirements = message.requirements.unwrap_or_default();
    for (what, count, limit) in [
        ("results", message.results.len(), MAX_ENTRIES),
        ("conditions", message.conditions.len(), MAX_CONDITIONS),
        (
            "requirements",
            requirements.extra_resources.len(),
            MAX_ENTRIES,
        ),
        ("requirements", requirements.resources.len(), MAX_ENTRIES),
    ] {
        if count > limit {
            return Err(InvalidResponse::TooMany(what, limit));
        }
    }
    let conditions = message.conditions.into_iter().map(condition);
    Ok(FunctionResponse {
        desired: state(message.desired.unwrap_or_default())?,
        context: json::decode(message.context)?,
        results: message.results.into_iter().map(result).collect(),
        conditions: conditions.collect::<Result<_, _>>()?,
        requirements: ByRequirement {
            extra_resources: mapped(&requirements.extra_resources, selector),
            resources: mapped(&requirements.resources, selector),
        },
        ttl: message.meta.and_then(|meta| ttl(&meta.ttl?)),
        printed: None,
    })
}

fn state(message: wire::State) -> Result<PipelineState, InvalidResponse> {
    let mut state = PipelineState {
        composite: resource(message.composite.unwrap_or_default())?,
        resources: BTreeMap::new(),
    };
    for (name, message) in message.resources {
        let mut composed = resource(message)?;
        // Only the composite's status is a function's to set.
        if let Some(fields) = composed.object.as_object_mut() {
            fields.remove("status");
        }
        state.resources.insert(name, composed);
    }
    Ok(state)
}

fn resource(message: wire::Resource) -> Result<PipelineResource, InvalidResponse> {
    let details = message.connection_details.into_iter();
    Ok(PipelineResource {
        object: message.object.map(json::decode).transpose()?.into(),
        details: details.map(|(key, it)| (key, ByteString(it))).collect(),
        ready: match message.ready {
            wire::READY_TRUE => ResourceReadiness::True,
            wire::READY_FALSE => ResourceReadiness::False,
            _ => ResourceReadiness::Unspecified,
        },
    })
}

fn result(message: wire::StepResult) -> FunctionResult {
    let target = target(message.target);
    let (severity, target) = match message.severity {
        wire::SEVERITY_FATAL => (ResultSeverity::Fatal, target),
        wire::SEVERITY_WARNING => (ResultSeverity::Warning, target),
        wire::SEVERITY_NORMAL => (ResultSeverity::Normal, target),
        _ => (ResultSeverity::Warning, ReportTarget::Composite),
    };
    FunctionResult {
        severity,
        reason: message.reason,
        message: message.message,
        target,
        step: String::new(),
    }
}

fn condition(message: wire::Condition) -> Result<FunctionCondition, InvalidResponse> {
    if message.type_.is_empty() || message.type_.len().max(message.reason.len()) > MAX_WORD_BYTES {
        return Err(InvalidResponse::MalformedCondition);
    }
    Ok(FunctionCondition {
        type_: message.type_,
        status: match message.status {
            wire::STATUS_TRUE => ConditionStatus::True,
            wire::STATUS_FALSE => ConditionStatus::False,
            _ => ConditionStatus::Unknown,
        },
        reason: message.reason,
        message: message.message,
        target: target(message.target),
    })
}

fn target(number: i32) -> ReportTarget {
    match number {
        wire::TARGET_COMPOSITE_AND_CLAIM => ReportTarget::CompositeAndClaim,
        _ => ReportTarget::Composite,
    }
}

fn selector(message: &wire::Selector) -> ResourceSelector {
    let mut selector = ResourceSelector {
        api_version: message.api_version.clone(),
        kind: message.kind.clone(),
        namespace: Some(message.namespace.clone()).filter(|it| !it.is_empty()),
        ..ResourceSelector::default()
    };
    match &message.matching {
        Some(wire::Match::Name(name)) => selector.name = Some(name.clone()),
        Some(wire::Match::Labels(matching)) => selector.labels = matching.labels.clone(),
        None => {}
    }
    selector
}

/// `None` if it is negative.
fn ttl(message: &wire::Duration) -> Option<Duration> {
    let seconds = Duration::from_secs(message.seconds.try_into().ok()?);
    let nanos = Duration::from_nanos(message.nanos.try_into().ok()?);
    Some((seconds + nanos).min(MAX_TTL))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_ttl(seconds: i64) -> wire::RunFunctionResponse {
        let ttl = Some(wire::Duration { seconds, nanos: 0 });
        wire::RunFunctionResponse {
            meta: Some(wire::ResponseMeta { ttl }),
            ..wire::RunFunctionResponse::default()
        }
    }

    #[test]
    fn no_bytes_are_no_response_but_an_absent_state_is_an_empty_one() {
        let silence = response(wire::RunFunctionResponse::default());
        assert!(matches!(silence, Err(InvalidResponse::Empty)));
        let desired = response(with_ttl(60)).unwrap().desired;
        assert_eq!(desired, PipelineState::default());
    }

    #[test]
    fn a_ttl_is_neither_negative_nor_endless() {
        let ttls = [-1, 60, i64::MAX].map(|seconds| response(with_ttl(seconds)).unwrap().ttl);
        assert_eq!(ttls, [None, Some(Duration::from_mins(1)), Some(MAX_TTL)]);
    }

    #[test]
    fn an_unknown_severity_is_a_warning_for_the_composite_alone() {
        let read = result(wire::StepResult {
            severity: 9,
            target: wire::TARGET_COMPOSITE_AND_CLAIM,
            ..wire::StepResult::default()
        });
        let expected = (ResultSeverity::Warning, ReportTarget::Composite);
        assert_eq!((read.severity, read.target), expected);
    }
}
