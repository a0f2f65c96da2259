//! Composition functions, behind one interface, and the pipeline that runs them.
//!
//! [`Request`] and [`Response`] have the shape of Crossplane's RunFunction messages, so a function that is reached
//! over gRPC would be one more arm of [`Functions::run`].

mod auto_ready;
mod kcl;
pub mod pipeline;

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
pub use kcl::KclOptions;
use serde_json::{Map, Value};

use crate::api::selector::Labels;

/// Connection details, or the data of a credential.
pub type Details = BTreeMap<String, ByteString>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    pub object: Value,
    pub details: Details,
    /// `None` if no function has said.
    pub ready: Option<bool>,
}

/// A composite and its composed resources, by their name in the pipeline.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub composite: Resource,
    pub resources: BTreeMap<String, Resource>,
}

pub struct Request<'a> {
    pub observed: &'a State,
    pub desired: &'a State,
    pub input: &'a Value,
    pub context: &'a Map<String, Value>,
    /// What the last call asked for.
    pub found: &'a Required<Vec<Value>>,
    #[expect(
        dead_code,
        reason = "a part of the protocol that no built-in function needs"
    )]
    pub credentials: &'a BTreeMap<String, Details>,
}

#[derive(Debug, Default)]
pub struct Response {
    pub desired: State,
    pub context: Map<String, Value>,
    pub results: Vec<Remark>,
    pub conditions: Vec<Finding>,
    pub requirements: Required<Selector>,
    /// How soon the function wants to be run again.
    pub ttl: Option<Duration>,
    /// For the log. A function that runs elsewhere has a log of its own.
    pub printed: Option<String>,
}

impl Response {
    /// The response that changes nothing.
    fn to(request: &Request<'_>) -> Self {
        let (desired, context) = (request.desired.clone(), request.context.clone());
        Self {
            desired,
            context,
            ttl: Some(Duration::from_mins(1)),
            ..Self::default()
        }
    }

    fn fatal(message: String) -> Self {
        Self {
            results: vec![Remark {
                severity: Severity::Fatal,
                message,
                ..Remark::default()
            }],
            ..Self::default()
        }
    }
}

/// The protocol has the same thing under an older and a newer name.
#[derive(Clone, Debug, PartialEq)]
pub struct Required<T> {
    pub extra_resources: BTreeMap<String, T>,
    pub resources: BTreeMap<String, T>,
}

impl<T> Default for Required<T> {
    fn default() -> Self {
        Self {
            extra_resources: BTreeMap::new(),
            resources: BTreeMap::new(),
        }
    }
}

/// A name beats labels, and with neither it selects every object of the kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub api_version: String,
    pub kind: String,
    pub name: Option<String>,
    pub labels: Labels,
    pub namespace: Option<String>,
}

impl Selector {
    pub fn matches(&self, namespace: &str, name: &str, labels: &Labels) -> bool {
        let by_labels = || {
            self.labels
                .iter()
                .all(|(key, value)| labels.get(key) == Some(value))
        };
        self.name
            .as_ref()
            .map_or_else(by_labels, |wanted| wanted == name)
            && self
                .namespace
                .as_ref()
                .is_none_or(|wanted| wanted == namespace || namespace.is_empty())
    }
}

/// The protocol's `Result`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Remark {
    pub severity: Severity,
    pub reason: Option<String>,
    pub message: String,
    pub for_claim: bool,
    /// The pipeline fills this in.
    pub step: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Severity {
    #[default]
    Normal,
    Warning,
    Fatal,
}

/// The protocol's `Condition`.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub type_: String,
    /// `None` is Unknown.
    pub status: Option<bool>,
    pub reason: String,
    pub message: String,
    pub for_claim: bool,
}

/// The conditions that no function may set.
pub const RESERVED_CONDITIONS: [&str; 3] = ["Ready", "Synced", "Healthy"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Kcl,
    AutoReady,
}

impl Function {
    /// Goes by the last segment of the package, since registries and the names of Functions vary.
    pub fn of_package(package: &str) -> Result<Self, String> {
        match package
            .rsplit('/')
            .next()
            .and_then(|image| image.split([':', '@']).next())
        {
            Some("function-kcl") => Ok(Self::Kcl),
            Some("function-auto-ready") => Ok(Self::AutoReady),
            _ => Err(format!(
                "the package {package} is not supported: only function-kcl and function-auto-ready are built in"
            )),
        }
    }
}

pub struct Functions {
    kcl: kcl::Kcl,
}

impl Functions {
    pub fn new(options: KclOptions) -> Self {
        Self {
            kcl: kcl::Kcl::new(options),
        }
    }

    /// Says why the function cannot run here, if it cannot. It leaves the function warm.
    pub async fn check(&self, function: Function) -> Result<(), String> {
        match function {
            Function::Kcl => self.kcl.warm_up().await,
            Function::AutoReady => Ok(()),
        }
    }

    pub async fn run(&self, function: Function, request: &Request<'_>) -> Response {
        match function {
            Function::Kcl => self.kcl.run(request).await.unwrap_or_else(Response::fatal),
            Function::AutoReady => auto_ready::run(request),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_recognised_by_its_package_wherever_that_is_hosted() {
        for package in [
            "function-kcl",
            "example.org:5000/team/function-kcl:v0.11",
            "a/function-kcl@sha256:00",
        ] {
            assert_eq!(
                Function::of_package(package),
                Ok(Function::Kcl),
                "{package}"
            );
        }
        assert!(
            Function::of_package("function-kcl/function-go-templating:v1")
                .unwrap_err()
                .contains("not supported")
        );
    }
}
