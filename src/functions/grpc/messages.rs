//! The messages of Crossplane's `FunctionRunnerService`, as they are on the wire.
//!
//! Only the fields that we send or read are declared. An enumeration is a plain number, so that a
//! value from a later version still decodes. A `google.protobuf.Struct` stays bytes here: `json`
//! converts those. Maps are sorted, so that equal requests have equal tags.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

/// What we can do: send this list, and handle required resources, credentials and conditions.
pub const CAPABILITIES: [i32; 4] = [1, 2, 3, 4];

pub const READY_TRUE: i32 = 1;
pub const READY_FALSE: i32 = 2;
pub const SEVERITY_FATAL: i32 = 1;
pub const SEVERITY_WARNING: i32 = 2;
pub const SEVERITY_NORMAL: i32 = 3;
pub const TARGET_COMPOSITE_AND_CLAIM: i32 = 2;
pub const STATUS_TRUE: i32 = 2;
pub const STATUS_FALSE: i32 = 3;

#[derive(Clone, Message)]
pub struct RunFunctionRequest {
    #[prost(message, optional, tag = "1")]
    pub meta: Option<RequestMeta>,
    #[prost(message, optional, tag = "2")]
    pub observed: Option<State>,
    #[prost(message, optional, tag = "3")]
    pub desired: Option<State>,
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub input: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    pub context: Option<Bytes>,
    #[prost(btree_map = "string, message", tag = "6")]
    pub extra_resources: BTreeMap<String, Resources>,
    #[prost(btree_map = "string, message", tag = "7")]
    pub credentials: BTreeMap<String, Credentials>,
    #[prost(btree_map = "string, message", tag = "8")]
    pub required_resources: BTreeMap<String, Resources>,
}

#[derive(Clone, Message)]
pub struct RequestMeta {
    #[prost(string, tag = "1")]
    pub tag: String,
    #[prost(int32, repeated, tag = "2")]
    pub capabilities: Vec<i32>,
}

#[derive(Clone, Message)]
pub struct State {
    #[prost(message, optional, tag = "1")]
    pub composite: Option<Resource>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, Resource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub object: Option<Bytes>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub connection_details: BTreeMap<String, Vec<u8>>,
    #[prost(int32, tag = "3")]
    pub ready: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resources {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Resource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Credentials {
    #[prost(message, optional, tag = "1")]
    pub credential_data: Option<CredentialData>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CredentialData {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub data: BTreeMap<String, Vec<u8>>,
}

#[derive(Message)]
pub struct RunFunctionResponse {
    #[prost(message, optional, tag = "1")]
    pub meta: Option<ResponseMeta>,
    #[prost(message, optional, tag = "2")]
    pub desired: Option<State>,
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<StepResult>,
    #[prost(bytes = "bytes", tag = "4")]
    pub context: Bytes,
    #[prost(message, optional, tag = "5")]
    pub requirements: Option<Requirements>,
    #[prost(message, repeated, tag = "6")]
    pub conditions: Vec<Condition>,
}

#[derive(Message)]
pub struct ResponseMeta {
    #[prost(message, optional, tag = "2")]
    pub ttl: Option<Duration>,
}

#[derive(Message)]
pub struct Duration {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Message)]
pub struct StepResult {
    #[prost(int32, tag = "1")]
    pub severity: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(string, optional, tag = "3")]
    pub reason: Option<String>,
    #[prost(int32, tag = "4")]
    pub target: i32,
}

#[derive(Message)]
pub struct Condition {
    #[prost(string, tag = "1")]
    pub type_: String,
    #[prost(int32, tag = "2")]
    pub status: i32,
    #[prost(string, tag = "3")]
    pub reason: String,
    #[prost(string, tag = "4")]
    pub message: String,
    #[prost(int32, tag = "5")]
    pub target: i32,
}

#[derive(Message)]
pub struct Requirements {
    #[prost(btree_map = "string, message", tag = "1")]
    pub extra_resources: BTreeMap<String, Selector>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub resources: BTreeMap<String, Selector>,
}

#[derive(PartialEq, Message)]
pub struct Selector {
    #[prost(string, tag = "1")]
    pub api_version: String,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(oneof = "Match", tags = "3, 4")]
    pub matching: Option<Match>,
    #[prost(string, tag = "5")]
    pub namespace: String,
}

#[derive(PartialEq, Oneof)]
pub enum Match {
    #[prost(string, tag = "3")]
    Name(String),
    #[prost(message, tag = "4")]
    Labels(MatchLabels),
}

#[derive(PartialEq, Message)]
pub struct MatchLabels {
    #[prost(btree_map = "string, string", tag = "1")]
    pub labels: BTreeMap<String, String>,
}
