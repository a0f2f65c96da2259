//! What can be known to be wrong without a cluster. No finding quotes a Secret's value.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::Value;

use super::sets::{self, Listed};
use crate::api::Key;
use crate::api::cluster_api::resource_set::SECRET_TYPE;
use crate::api::field_path::FieldPath;
use crate::api::provider_kubernetes::object;
use crate::cli::files::File;
use crate::payload::{self, Manifest, gzip};

const MAX_SOURCE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Error,
    Warning,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// An index into the files.
    pub file: usize,
    pub line: usize,
    pub level: Level,
    pub message: String,
}

/// An object of the input.
pub struct Item<'a> {
    file: usize,
    text: &'a str,
    line: usize,
    pub manifest: Manifest,
    pub object: Value,
    /// Its kind, and where it would be stored.
    pub place: (String, Key),
}

/// The findings in order, and how many objects were read.
pub fn check(files: &[File], namespace: &str) -> (BTreeSet<Finding>, usize) {
    let texts: Vec<_> = files
        .iter()
        .map(|file| encoding_rs::UTF_8.decode(&file.bytes).0)
        .collect();
    let (mut findings, mut items) = (BTreeSet::new(), Vec::new());
    for (file, text) in texts.iter().enumerate() {
        match payload::read(&files[file].bytes) {
            Ok(read) if read.is_empty() => {
                findings.insert(Finding {
                    file,
                    line: 1,
                    level: Level::Warning,
                    message: "the file has no objects".into(),
                });
            }
            Ok(read) => {
                items.extend(
                    read.into_iter()
                        .map(|(line, manifest)| Item::new(file, text, line, manifest, namespace)),
                );
            }
            Err(error) => {
                findings.insert(Finding {
                    file,
                    line: error.line,
                    level: Level::Error,
                    message: error.problem.to_string(),
                });
            }
        }
    }
    let listed = sets::check(&items, &mut findings);
    for (file, text) in texts.iter().enumerate() {
        for (line, name) in placeholders(text) {
            let holder = items
                .iter()
                .rfind(|item| item.file == file && item.line <= line);
            // Templates and KCL programs give `${…}` a meaning.
            if holder.is_some_and(|item| {
                item.place.0 == "Composition"
                    || listed.get(&item.place).is_some_and(|it| it.template)
            }) {
                continue;
            }
            let message = unexpanded(
                holder
                    .filter(|item| !item.manifest.confidential)
                    .map(|_| name),
            );
            findings.insert(Finding {
                file,
                line,
                level: Level::Warning,
                message,
            });
        }
    }

    let mut present = HashMap::new();
    for item in &items {
        if let Some(first) = present
            .insert(&item.place, item)
            .filter(|_| !item.manifest.generates_name)
        {
            findings.insert(item.finding(
                Level::Warning,
                "",
                format_args!("is also at {}:{}", files[first.file].name, first.line),
            ));
        }
    }
    for item in &items {
        if !item
            .place
            .0
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
        {
            findings.insert(item.finding(
                Level::Error,
                "kind",
                "has a kind with more than letters and digits",
            ));
        } else if object::is_object(&item.manifest.api_version, &item.place.0) {
            check_field_paths(item, &mut findings);
        } else if item.manifest.api_version == "v1"
            && matches!(item.place.0.as_str(), "ConfigMap" | "Secret")
        {
            check_source(item, listed.get(&item.place).copied(), &mut findings);
        }
    }
    (findings, items.len())
}

impl<'a> Item<'a> {
    fn new(file: usize, text: &'a str, line: usize, manifest: Manifest, namespace: &str) -> Self {
        let object = manifest.object();
        let key = Key::new(
            object["metadata"]["namespace"]
                .as_str()
                .unwrap_or(namespace),
            &manifest.identity.key.name,
        );
        Self {
            file,
            text,
            line,
            place: (manifest.identity.kind.clone(), key),
            manifest,
            object,
        }
    }

    /// The number and the rest of this object's first line that starts with `key`.
    fn find_key(&self, key: &str) -> Option<(usize, &'a str)> {
        let own = self
            .text
            .lines()
            .zip(1..)
            .skip(self.line.saturating_sub(1))
            .take_while(|(line, _)| !line.starts_with("---"));
        let mut after_key = own.filter_map(|(line, number)| {
            Some((
                number,
                line.trim_start()
                    .trim_start_matches(['"', '\''])
                    .strip_prefix(key)?,
            ))
        });
        after_key.find_map(|(number, rest)| {
            Some((
                number,
                rest.trim_start_matches(['"', '\''])
                    .strip_prefix(':')?
                    .trim(),
            ))
        })
    }

    /// A finding at the line of `key`, or else at the object's first.
    pub fn finding(&self, level: Level, key: &str, message: impl std::fmt::Display) -> Finding {
        let line = self
            .find_key(key)
            .filter(|_| !key.is_empty())
            .map_or(self.line, |(line, _)| line);
        Finding {
            file: self.file,
            line,
            level,
            message: format!("{} {} {message}", self.place.0, self.place.1.name),
        }
    }
}

/// A ConfigMap that no set here lists may hold anything, so it is only looked at where it resembles a manifest.
fn check_source(source: &Item<'_>, listed: Option<Listed>, findings: &mut BTreeSet<Finding>) {
    let is_source = listed.is_some() || source.object["type"] == SECRET_TYPE;
    let Listed {
        by_resource_set,
        template,
    } = listed.unwrap_or_default();
    let is_secret = source.place.0 == "Secret";
    let level = if is_source {
        Level::Error
    } else {
        Level::Warning
    };
    let mut size = 0;
    for (key, value) in source.object["data"].as_object().into_iter().flatten() {
        let bytes = value.as_str().and_then(|text| {
            if is_secret {
                BASE64_STANDARD.decode(text.replace('\n', "")).ok()
            } else {
                Some(text.into())
            }
        });
        let Some(bytes) = bytes else {
            let expected = if is_secret {
                "base64"
            } else {
                "text; quote it"
            };
            findings.insert(source.finding(
                Level::Error,
                key,
                format_args!("has a value under {key} that is not {expected}"),
            ));
            continue;
        };
        size += bytes.trim_ascii().len();
        let text = String::from_utf8_lossy(&bytes);
        let resembles = !is_secret
            && ["apiVersion:", "metadata:"]
                .iter()
                .all(|word| text.lines().any(|line| line.starts_with(word)));
        // What only an AddonSet reads is checked with that set.
        let is_plain = by_resource_set || !(template || key.ends_with(gzip::SUFFIX));
        let block = source
            .find_key(key)
            .filter(|(_, rest)| rest.starts_with('|'));
        if let Some(error) = (is_plain && (is_source || resembles))
            .then(|| payload::read(&bytes).err())
            .flatten()
        {
            let finding = source.finding(
                level,
                key,
                format_args!("has a bad payload: key {key}, {error}"),
            );
            findings.insert(Finding {
                line: block.map_or(finding.line, |(line, _)| line + error.line),
                ..finding
            });
        }
        // What is written in the open has been searched with its file.
        for (line, _) in placeholders(&text).filter(|_| is_secret && is_plain && block.is_none()) {
            findings.insert(source.finding(
                Level::Warning,
                key,
                format_args!("key {key}, line {line}: {}", unexpanded(None)),
            ));
        }
    }
    let problems = [
        (
            size > MAX_SOURCE_BYTES,
            Level::Error,
            "data",
            "is past the 1 MiB that Kubernetes stores; split it with `outfitter pack`".into(),
        ),
        (
            is_source && size == 0 && (by_resource_set || !source.object["binaryData"].is_object()),
            Level::Error,
            "",
            "has no data".into(),
        ),
        (
            is_source && is_secret && source.object["type"] != SECRET_TYPE,
            Level::Error,
            "",
            format!("must have the type {SECRET_TYPE}"),
        ),
        (
            by_resource_set && source.object["binaryData"].is_object(),
            Level::Warning,
            "binaryData",
            "has binaryData, which is ignored".into(),
        ),
    ];
    findings.extend(
        problems
            .into_iter()
            .filter(|it| it.0)
            .map(|(_, level, key, message)| source.finding(level, key, message)),
    );
}

fn check_field_paths(item: &Item<'_>, findings: &mut BTreeSet<Finding>) {
    let entries = |list: &str| item.object["spec"][list].as_array().into_iter().flatten();
    let references =
        entries("references").flat_map(|it| [&it["patchesFrom"]["fieldPath"], &it["toFieldPath"]]);
    let paths = references
        .chain(entries("connectionDetails").map(|it| &it["fieldPath"]))
        .filter_map(Value::as_str);
    for problem in paths.filter_map(|path| path.parse::<FieldPath>().err()) {
        findings.insert(item.finding(Level::Error, "", format_args!("is invalid: {problem}")));
    }
}

/// Each `${VAR}` or `${VAR:=default}` outside a comment, with its line.
fn placeholders(text: &str) -> impl Iterator<Item = (usize, &str)> {
    static PLACEHOLDER: LazyLock<Regex> =
        crate::pattern!(r"(?:^|[^$])\$\{\s*([A-Za-z_][A-Za-z0-9_]*)[^{}]*\}");
    let lines = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim_start().starts_with('#'));
    lines.flat_map(|(line, number)| {
        PLACEHOLDER
            .captures_iter(line)
            .map(move |found| (number, found.extract::<1>().1[0]))
    })
}

/// In a Secret, what looks like a placeholder may be a part of a password, so its name is not given.
fn unexpanded(name: Option<&str>) -> String {
    format!(
        "${{{}}} is not expanded, and reaches the clusters as it is",
        name.unwrap_or("...")
    )
}
