//! An object of the input, and where in its file it stands.

use std::fmt::Display;

use serde_json::Value;

use super::finding::{Level, LintFinding};
use crate::api::Key;
use crate::api::source::SourceRef;
use crate::payload::Manifest;

const QUOTES: [char; 2] = ['"', '\''];

/// An object's kind, and where the hub would store it. This is how a set names a source.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KindAndKey {
    pub kind: String,
    pub key: Key,
}

impl KindAndKey {
    pub fn of_source(set: &Key, source: &SourceRef) -> Self {
        Self {
            kind: source.kind.served().name.clone(),
            key: set.sibling(&source.name),
        }
    }
}

pub struct InputObject<'a> {
    /// An index into the files.
    pub file: usize,
    /// The text of the whole file.
    text: &'a str,
    /// The line on which its document starts.
    pub line: usize,
    pub manifest: Manifest,
    /// The manifest's body, parsed.
    pub object: Value,
    pub id: KindAndKey,
}

/// The line on which a YAML key stands.
pub struct KeyLine<'a> {
    pub number: usize,
    /// What follows the colon.
    pub value: &'a str,
}

impl<'a> InputObject<'a> {
    pub fn new(
        file: usize,
        text: &'a str,
        line: usize,
        manifest: Manifest,
        default_namespace: &str,
    ) -> Self {
        let object = manifest.object();
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or(default_namespace);
        let id = KindAndKey {
            kind: manifest.identity.kind.clone(),
            key: Key::new(namespace, &manifest.identity.key.name),
        };
        Self {
            file,
            text,
            line,
            manifest,
            object,
            id,
        }
    }

    /// The first line of this object's document that starts with `key`, at any depth.
    pub fn find_key(&self, key: &str) -> Option<KeyLine<'a>> {
        let numbered = self.text.lines().zip(1..);
        for (line, number) in numbered.skip(self.line.saturating_sub(1)) {
            if line.starts_with("---") {
                break;
            }
            if let Some(rest) = line
                .trim_start()
                .trim_start_matches(QUOTES)
                .strip_prefix(key)
                && let Some(value) = rest.trim_start_matches(QUOTES).strip_prefix(':')
            {
                return Some(KeyLine {
                    number,
                    value: value.trim(),
                });
            }
        }
        None
    }

    /// A finding on the object's first line. The message follows the object's kind and name.
    pub fn finding(&self, level: Level, message: impl Display) -> LintFinding {
        LintFinding {
            file: self.file,
            line: self.line,
            level,
            message: format!("{} {} {message}", self.id.kind, self.id.key.name),
        }
    }

    /// Like [`Self::finding`], on the line of `key` if that can be found.
    pub fn finding_at(&self, key: &str, level: Level, message: impl Display) -> LintFinding {
        let mut finding = self.finding(level, message);
        if !key.is_empty()
            && let Some(line) = self.find_key(key)
        {
            finding.line = line.number;
        }
        finding
    }

    /// Like [`Self::finding_at`], about a `line` of the text under `key`.
    pub fn finding_in_value(
        &self,
        key: &str,
        line: usize,
        level: Level,
        message: impl Display,
    ) -> LintFinding {
        let mut finding = self.finding_at(key, level, message);
        if self.has_block_at(key) {
            finding.line += line;
        }
        finding
    }

    /// Whether the value of `key` is a block scalar, whose lines are lines of the file.
    pub fn has_block_at(&self, key: &str) -> bool {
        self.find_key(key)
            .is_some_and(|line| line.value.starts_with('|'))
    }
}
