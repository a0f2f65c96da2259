//! Finds `${VAR}` placeholders that a tool such as envsubst should have expanded.

use std::sync::LazyLock;

use regex::Regex;

/// In a Secret, what looks like a placeholder may be a part of a password. Warnings give this in
/// place of its name.
pub const HIDDEN_NAME: &str = "...";

pub struct Placeholder<'a> {
    pub line: usize,
    pub name: &'a str,
}

/// Each `${VAR}` or `${VAR:=default}` that is not on a comment line.
pub fn find(text: &str) -> Vec<Placeholder<'_>> {
    static PLACEHOLDER: LazyLock<Regex> =
        crate::pattern!(r"(?:^|[^$])\$\{\s*([A-Za-z_][A-Za-z0-9_.]*)[^{}]*\}");
    let mut placeholders = Vec::new();
    for (content, line) in text.lines().zip(1..) {
        if content.trim_start().starts_with('#') {
            continue;
        }
        for found in PLACEHOLDER.captures_iter(content) {
            let (_, [name]) = found.extract();
            placeholders.push(Placeholder { line, name });
        }
    }
    placeholders
}

pub fn warning(name: &str) -> String {
    format!("${{{name}}} is not expanded, and reaches the clusters as it is")
}
