//! Turns a proxy's `valuesTemplate`, which is a Go template, into values with CEL expressions.
//!
//! It knows field paths of `.Cluster`, `index`, `join`, parentheses and pipes.

use std::iter::Peekable;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::payload::{self, TextError};

#[derive(Debug, thiserror::Error)]
pub enum ValuesError {
    #[error("only fields of .Cluster, index and join are known, and it has {action}")]
    UnknownAction { action: String },
    #[error(transparent)]
    NotValues(#[from] TextError),
}

/// The map in a file of values. The provider reads only the first document.
pub fn read_values(file: &[u8]) -> Result<Value, TextError> {
    Ok(payload::read_maps(file)?
        .into_iter()
        .next()
        .unwrap_or_else(|| json!({})))
}

pub fn convert(template: &str) -> Result<Value, ValuesError> {
    // A dash at either end of an action takes the white space beside it.
    static ACTION: LazyLock<Regex> =
        crate::pattern!(r"(?s)(?:\s*\{\{-\s|\{\{)(.*?)(?:\s-\}\}\s*|\}\})");
    let mut actions = Vec::new();
    // An expression could be read as YAML's own syntax, so a word stands in while that is parsed.
    let yaml = ACTION.replace_all(template, |action: &Captures| {
        actions.push(action[1].trim().to_owned());
        stand_in(actions.len() - 1)
    });
    let mut replacements = vec![("${".to_owned(), "$${".to_owned())];
    for (index, action) in actions.into_iter().enumerate() {
        let Some(expression) = expression_of(&action) else {
            return Err(ValuesError::UnknownAction {
                action: format!("{{{{ {action} }}}}"),
            });
        };
        replacements.push((stand_in(index), format!("${{{expression}}}")));
    }
    let replace = |text: String| {
        replacements
            .iter()
            .fold(text, |text, (from, to)| text.replace(from, to))
    };
    Ok(map_text(read_values(yaml.as_bytes())?, &replace))
}

fn stand_in(index: usize) -> String {
    format!("OutfitterAction{index}End")
}

fn map_text(value: Value, change: &impl Fn(String) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.into_iter().map(|it| map_text(it, change)).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(key, it)| (change(key), map_text(it, change)))
            .collect(),
        scalar => scalar,
    }
}

fn expression_of(action: &str) -> Option<String> {
    /// It bounds the depth of the parentheses too.
    const MAX_ACTION_BYTES: usize = 1024;
    static TOKEN: LazyLock<Regex> =
        crate::pattern!(r#""(?:[^"\\]|\\.)*"|`[^`]*`|\)(?:\.\w+)*|[\w.$]+|\S"#);
    if action.len() > MAX_ACTION_BYTES {
        return None;
    }
    let mut tokens = TOKEN.find_iter(action).map(|it| it.as_str()).peekable();
    let expression = pipeline(&mut tokens)?;
    tokens.next().is_none().then_some(expression)
}

/// Commands between pipes. The result of each is the last argument of the next.
fn pipeline<'t>(tokens: &mut Peekable<impl Iterator<Item = &'t str>>) -> Option<String> {
    let mut piped = None;
    loop {
        let function = tokens.next_if(|it| ["index", "join"].contains(it));
        let mut arguments = Vec::new();
        while let Some(token) = tokens.next_if(|it| !it.starts_with(['|', ')'])) {
            arguments.push(operand(token, tokens)?);
        }
        arguments.extend(piped);
        piped = Some(match (function, arguments.as_slice()) {
            (None, [only]) => only.clone(),
            (Some("index"), [value, keys @ ..]) => keys
                .iter()
                .fold(value.clone(), |value, key| format!("{value}[{key}]")),
            (Some("join"), [separator, list]) => format!("{list}.join({separator})"),
            _ => return None,
        });
        if tokens.next_if_eq(&"|").is_none() {
            return piped;
        }
    }
}

fn operand<'t>(
    token: &'t str,
    tokens: &mut Peekable<impl Iterator<Item = &'t str>>,
) -> Option<String> {
    if token == "(" {
        let inner = pipeline(tokens)?;
        return Some(inner + tokens.next()?.strip_prefix(')')?);
    }
    if let Some(raw) = token.strip_prefix('`') {
        return Some(json!(raw.strip_suffix('`')?).to_string());
    }
    // Go and CEL write these alike.
    if token.starts_with('"') || token.parse::<u32>().is_ok() {
        return Some(token.into());
    }
    let fields = token.trim_start_matches('$').strip_prefix(".Cluster")?;
    (fields.is_empty() || fields.starts_with('.')).then(|| format!("cluster{fields}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_index_and_join_become_expressions() {
        for (action, expression) in [
            (".Cluster.metadata.name", "cluster.metadata.name"),
            ("$.Cluster.metadata.name", "cluster.metadata.name"),
            (
                r#"index .Cluster.labels "a.io/b: c" 0"#,
                r#"cluster.labels["a.io/b: c"][0]"#,
            ),
            (
                "(index .Cluster.variables 1).value",
                "cluster.variables[1].value",
            ),
            (r#"join "," .Cluster.blocks"#, r#"cluster.blocks.join(",")"#),
            ("index .Cluster `a` | join ` `", r#"cluster["a"].join(" ")"#),
        ] {
            let values = convert(&format!("a: [{{{{ {action} }}}}]")).unwrap();
            assert_eq!(values, json!({"a": [format!("${{{expression}}}")]}));
        }
    }

    #[test]
    fn the_text_around_an_action_keeps_its_meaning() {
        let values = convert("a: x  {{- .Cluster.b -}}  y\r\nb: ${HOME}\r\nc: null\r\n").unwrap();
        assert_eq!(
            values,
            json!({"a": "x${cluster.b}y", "b": "$${HOME}", "c": null})
        );
        assert_eq!(convert("").unwrap(), json!({}));
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for action in [
            "if .Cluster.a",
            ".ControlPlane.a",
            ".ClusterA",
            ".Cluster.a | quote",
            "(.Cluster",
            "join",
            "",
        ] {
            let error = convert(&format!("a: {{{{ {action} }}}}"))
                .unwrap_err()
                .to_string();
            assert!(error.ends_with(&format!("{{{{ {action} }}}}")), "{error}");
        }
    }
}
