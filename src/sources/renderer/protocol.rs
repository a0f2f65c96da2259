//! The lines that the renderer reads and writes. `renderer/main.go` has the other side.

use std::collections::BTreeMap;

use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::ChartRequest;
use crate::payload::Sensitivity;

/// Raise this, and its twin in the renderer, with every change that the other side must know of.
pub const VERSION: u32 = 2;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Request<'a> {
    RenderChart(&'a ChartRequest<'a>),
    InspectChart {
        #[serde(serialize_with = "as_base64")]
        archive: &'a [u8],
    },
    Ignored {
        #[serde(serialize_with = "as_base64")]
        rules: &'a [u8],
        paths: &'a [&'a String],
    },
    BuildKustomization {
        #[serde(serialize_with = "as_base64_by_name")]
        files: &'a BTreeMap<String, Vec<u8>>,
        folder: &'a str,
    },
    Patch {
        manifests: &'a [Value],
        patches: &'a [Value],
        #[serde(rename = "confidential", serialize_with = "as_is_confidential")]
        sensitivity: Sensitivity,
    },
    PickVersion {
        range: &'a str,
        candidates: &'a [String],
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply<T> {
    Result(T),
    /// The renderer has redacted it.
    Error(String),
}

pub fn as_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Base64Display::new(bytes, &STANDARD))
}

fn as_base64_by_name<S: Serializer>(
    files: &BTreeMap<String, Vec<u8>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let encode = |bytes| Base64Display::new(bytes, &STANDARD).to_string();
    serializer.collect_map(files.iter().map(|(name, bytes)| (name, encode(bytes))))
}

#[expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "serde passes a reference"
)]
pub fn as_is_confidential<S: Serializer>(
    sensitivity: &Sensitivity,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(sensitivity.is_confidential())
}
