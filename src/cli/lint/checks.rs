//! Reads the files, and runs every check on their objects.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::Value;

use super::finding::{Level, LintFinding, LintFindings};
use super::input::InputObject;
use super::sets::{self, ListedSources};
use super::{autoscalers, contents, placeholders, sources};
use crate::api::field_path::FieldPath;
use crate::api::provider_kubernetes::object;
use crate::cli::files::File;
use crate::payload;

pub struct LintReport {
    pub findings: LintFindings,
    /// How many objects were read.
    pub objects: usize,
}

/// Which checks run.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Everything,
    /// Whether the files, and the sets and sources in them, are well formed.
    Files,
    /// What would go wrong on a cluster: hooks, unknown names in templates, and autoscalers.
    Contents,
}

/// Checks the files. An object that names no namespace is taken to be in `namespace`.
pub fn check(files: &[File], namespace: &str, scope: Scope) -> LintReport {
    let texts: Vec<_> = files
        .iter()
        .map(|file| encoding_rs::UTF_8.decode(&file.bytes).0)
        .collect();
    let mut findings = LintFindings::new();
    let inputs = read(files, &texts, namespace, &mut findings);
    let listed = sets::check(&inputs, &mut findings);
    if scope == Scope::Contents {
        findings.clear();
    } else {
        for (file, text) in texts.iter().enumerate() {
            check_placeholders(file, text, &inputs, &listed, &mut findings);
        }
        check_duplicates(files, &inputs, &mut findings);
        for input in &inputs {
            check_object(input, &listed, &mut findings);
        }
    }
    if scope != Scope::Files {
        let contents = contents::check(&inputs, &listed, &mut findings);
        autoscalers::check(&inputs, &contents, &mut findings);
    }
    LintReport {
        findings,
        objects: inputs.len(),
    }
}

/// The objects of all files. A file that is empty or does not parse gives a finding instead.
fn read<'a>(
    files: &[File],
    texts: &'a [Cow<'_, str>],
    namespace: &str,
    findings: &mut LintFindings,
) -> Vec<InputObject<'a>> {
    let mut inputs = Vec::new();
    for (file, text) in texts.iter().enumerate() {
        match payload::read(&files[file].bytes) {
            Ok(manifests) if manifests.is_empty() => {
                findings.insert(LintFinding {
                    file,
                    line: 1,
                    level: Level::Warning,
                    message: "the file has no objects".into(),
                });
            }
            Ok(manifests) => {
                for (line, manifest) in manifests {
                    inputs.push(InputObject::new(file, text, line, manifest, namespace));
                }
            }
            Err(error) => {
                findings.insert(LintFinding {
                    file,
                    line: error.line,
                    level: Level::Error,
                    message: error.problem.to_string(),
                });
            }
        }
    }
    inputs
}

fn check_placeholders(
    file: usize,
    text: &str,
    inputs: &[InputObject<'_>],
    listed: &ListedSources,
    findings: &mut LintFindings,
) {
    // Templates and KCL programs give `${…}` a meaning.
    let expands_them = |input: &InputObject<'_>| {
        input.id.kind == "Composition"
            || listed.get(&input.id).is_some_and(|usage| usage.as_template)
    };
    for placeholder in placeholders::find(text) {
        let line = placeholder.line;
        let enclosing = inputs
            .iter()
            .rfind(|input| input.file == file && input.line <= line);
        let name = match enclosing {
            Some(input) if expands_them(input) => continue,
            Some(input) if is_expression_of_set(input, placeholder.name) => continue,
            Some(input) if !input.manifest.confidential => placeholder.name,
            // Text that did not parse may be a Secret too.
            _ => placeholders::HIDDEN_NAME,
        };
        findings.insert(LintFinding {
            file,
            line,
            level: Level::Warning,
            message: placeholders::warning(name),
        });
    }
}

/// An AddonSet fills in expressions in the values and patches of a template, and in `valuesFrom`.
fn is_expression_of_set(input: &InputObject<'_>, name: &str) -> bool {
    let spec = &input.object["spec"];
    let mut resources = spec["resources"].as_array().into_iter().flatten();
    // A name in capitals is still one for envsubst.
    input.id.kind == "AddonSet"
        && name.contains(char::is_lowercase)
        && (spec["valuesFrom"].is_array() || resources.any(|it| it["template"] == true))
}

fn check_duplicates(files: &[File], inputs: &[InputObject<'_>], findings: &mut LintFindings) {
    let mut seen = HashMap::new();
    for input in inputs {
        if let Some(earlier) = seen.insert(&input.id, input)
            && !input.manifest.generates_name
        {
            let message = format!("is also at {}:{}", files[earlier.file].name, earlier.line);
            findings.insert(input.finding(Level::Warning, message));
        }
    }
}

fn check_object(input: &InputObject<'_>, listed: &ListedSources, findings: &mut LintFindings) {
    let api_version = &input.manifest.api_version;
    let kind = input.id.kind.as_str();
    let is_valid = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    if !kind.chars().all(is_valid) {
        let message = "has a kind with more than letters and digits";
        findings.insert(input.finding_at("kind", Level::Error, message));
    } else if object::is_object(api_version, kind) {
        check_field_paths(input, findings);
    } else if api_version == "v1" && matches!(kind, "ConfigMap" | "Secret") {
        sources::check(input, listed.get(&input.id).copied(), findings);
    }
}

/// Checks the field paths in the references and connection details of an Object.
fn check_field_paths(input: &InputObject<'_>, findings: &mut LintFindings) {
    let entries = |list: &str| input.object["spec"][list].as_array().into_iter().flatten();
    let mut paths = Vec::new();
    for reference in entries("references") {
        paths.push(&reference["patchesFrom"]["fieldPath"]);
        paths.push(&reference["toFieldPath"]);
    }
    for detail in entries("connectionDetails") {
        paths.push(&detail["fieldPath"]);
    }
    for path in paths.into_iter().filter_map(Value::as_str) {
        if let Err(error) = path.parse::<FieldPath>() {
            findings.insert(input.finding(Level::Error, format!("is invalid: {error}")));
        }
    }
}
