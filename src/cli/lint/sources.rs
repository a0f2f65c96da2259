//! Checks a ConfigMap or Secret, and the manifests in its values.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::finding::{Level, LintFindings};
use super::input::InputObject;
use super::placeholders;
use super::sets::SourceUsage;
use crate::api::cluster_api::resource_set::SECRET_TYPE;
use crate::payload::{self, gzip};

/// What Kubernetes stores in one ConfigMap or Secret.
const MAX_STORED_BYTES: usize = 1 << 20;

/// `usage` is `None` if no set in the input lists the object.
pub fn check(input: &InputObject<'_>, usage: Option<SourceUsage>, findings: &mut LintFindings) {
    let mut check = SourceCheck {
        input,
        usage: usage.unwrap_or_default(),
        is_listed: usage.is_some(),
        is_source: usage.is_some() || input.object["type"] == SECRET_TYPE,
        is_secret: input.id.kind == "Secret",
        findings,
    };
    let mut size = 0;
    for (key, value) in input.object["data"].as_object().into_iter().flatten() {
        if let Some(bytes) = check.decode(key, value) {
            size += bytes.trim_ascii().len();
            check.value(key, &bytes);
        }
    }
    check.whole(size);
}

struct SourceCheck<'a> {
    input: &'a InputObject<'a>,
    usage: SourceUsage,
    is_listed: bool,
    /// A set lists the object, or it has the type that only sources have.
    is_source: bool,
    is_secret: bool,
    findings: &'a mut LintFindings,
}

impl SourceCheck<'_> {
    /// The bytes of one value of `data`. `None`, with a finding, if it is not encoded as it must
    /// be.
    fn decode(&mut self, key: &str, value: &Value) -> Option<Vec<u8>> {
        let bytes = match value.as_str() {
            Some(text) if self.is_secret => BASE64_STANDARD.decode(text.replace('\n', "")).ok(),
            Some(text) => Some(text.into()),
            None => None,
        };
        if bytes.is_none() {
            let expected = if self.is_secret {
                "base64"
            } else {
                "text; quote it"
            };
            let message = format!("has a value under {key} that is not {expected}");
            self.findings
                .insert(self.input.finding_at(key, Level::Error, message));
        }
        bytes
    }

    fn value(&mut self, key: &str, bytes: &[u8]) {
        // Only an AddonSet reads templates, gzip, charts and values, so it checks those.
        let needs_addon_set = self.usage.as_template
            || self.usage.holds_values
            || [gzip::SUFFIX, ".tgz", "values.yaml"]
                .iter()
                .any(|end| key.ends_with(end));
        if needs_addon_set && !self.usage.by_resource_set {
            return;
        }
        let text = String::from_utf8_lossy(bytes);

        // An object that no set lists may hold values, so it is only parsed where it resembles a
        // manifest. A ConfigMap may hold anything, and gets no more than a warning.
        let may_hold_manifests = self.is_source || !self.is_secret;
        let should_parse = self.is_listed || (may_hold_manifests && resembles_manifest(&text));
        if should_parse && let Err(error) = payload::read(bytes) {
            let level = if self.is_source {
                Level::Error
            } else {
                Level::Warning
            };
            let message = format!("has a bad payload: key {key}, {error}");
            let finding = self.input.finding_in_value(key, error.line, level, message);
            self.findings.insert(finding);
        }

        // The search of the whole file for placeholders cannot see into base64.
        if self.is_secret && !self.input.has_block_at(key) {
            let warning = placeholders::warning(placeholders::HIDDEN_NAME);
            for placeholder in placeholders::find(&text) {
                let message = format!("key {key}, line {}: {warning}", placeholder.line);
                self.findings
                    .insert(self.input.finding_at(key, Level::Warning, message));
            }
        }
    }

    /// Checks the object as a whole, given the `size` of all values of its `data`.
    fn whole(&mut self, size: usize) {
        let input = self.input;
        let has_binary_data = input.object["binaryData"].is_object();
        let ignores_binary_data = self.usage.by_resource_set;
        if size > MAX_STORED_BYTES {
            let message =
                "is past the 1 MiB that Kubernetes stores; split it with `outfitter pack`";
            self.findings
                .insert(input.finding_at("data", Level::Error, message));
        }
        if self.is_source && size == 0 && (ignores_binary_data || !has_binary_data) {
            self.findings
                .insert(input.finding(Level::Error, "has no data"));
        }
        if self.is_source && self.is_secret && input.object["type"] != SECRET_TYPE {
            let message = format!("must have the type {SECRET_TYPE}");
            self.findings.insert(input.finding(Level::Error, message));
        }
        if has_binary_data && ignores_binary_data {
            let message = "has binaryData, which is ignored";
            self.findings
                .insert(input.finding_at("binaryData", Level::Warning, message));
        }
    }
}

fn resembles_manifest(text: &str) -> bool {
    let has_key = |key| text.lines().any(|line| line.starts_with(key));
    has_key("apiVersion:") && has_key("metadata:")
}
