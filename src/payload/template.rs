//! Templates: CEL expressions, written as `${…}`, in the keys and strings of an object.
//!
//! They are filled in after the YAML has been parsed, so no value can inject YAML.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::query::{self, Query, QueryError};
use super::{Identity, MAX_BYTES, Sensitivity};
use crate::api::{Key, Kind};
use crate::telemetry::text::truncated;

const VARIABLE: &str = "cluster";
const MAX_EXPRESSIONS: usize = 1000;
/// How much of an expression an error quotes.
const MAX_QUOTED_BYTES: usize = 160;

/// Why a template cannot be read, or cannot be rendered for a cluster.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("a ${{ has no closing }}; write $${{ for a literal ${{")]
    Unclosed,
    #[error("the source is past the limit of {MAX_EXPRESSIONS} different expressions")]
    TooManyExpressions,
    #[error("${{{expression}}}: {problem}")]
    Expression {
        expression: String,
        problem: ExpressionProblem,
    },
    /// What looks like an expression may be a part of a password, so nothing of it is kept.
    #[error(
        "an expression in a Secret fails and does not use `cluster`; write $${{ for a literal ${{"
    )]
    ConfidentialExpression,
    /// There is no expression to name, as when the source has only escaped ones.
    #[error(transparent)]
    WithoutExpression(ExpressionProblem),
    #[error("two keys of one map come out the same")]
    DuplicateKey,
}

/// What can go wrong with one expression.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ExpressionProblem {
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error("only text, a number or a bool can be a part of a longer text")]
    NotAScalar,
    #[error("the source renders past the limit of {} MiB", MAX_BYTES >> 20)]
    OutputTooLarge,
}

impl TemplateError {
    fn in_expression(
        expression: &str,
        sensitivity: Sensitivity,
        problem: ExpressionProblem,
    ) -> Self {
        if sensitivity.is_confidential() && !expression.contains(&format!("{VARIABLE}.")) {
            return Self::ConfidentialExpression;
        }
        Self::Expression {
            expression: truncated(expression.into(), MAX_QUOTED_BYTES),
            problem,
        }
    }
}

/// The distinct expressions of a source. Each is evaluated once for a cluster, however often it
/// is used.
#[derive(Default)]
pub struct Expressions {
    queries: Vec<Query>,
    /// For each query, whether it comes from a Secret, where `${` may be a part of a password.
    sensitivities: Vec<Sensitivity>,
    /// The index of each query, by its text.
    indices: HashMap<String, usize>,
}

/// An object whose keys or strings hold expressions.
pub struct Template {
    /// Any expression in the name or the namespace is still as it was written.
    pub identity: Identity,
    object: Value,
}

impl Template {
    /// Whether its annotations forbid its deletion, or may do so on some cluster.
    pub fn may_be_kept(&self) -> bool {
        super::manifest::prunable(&self.object) == Some(false)
    }
}

/// What [`Expressions::adopt`] found an object to be.
pub enum Adopted {
    Templated(Template),
    /// The object has no `${` at all, and is given back.
    Plain(Value),
}

/// A part of a key or a string.
enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
}

impl Expressions {
    /// Compiles the object's expressions, and adds those that are new.
    pub fn adopt(
        &mut self,
        object: Value,
        mut sensitivity: Sensitivity,
    ) -> Result<Adopted, TemplateError> {
        let mut texts = Vec::new();
        collect_templated_texts(&object, &mut texts);
        if texts.is_empty() {
            return Ok(Adopted::Plain(object));
        }
        if object["kind"] == "Secret" {
            sensitivity = Sensitivity::Confidential;
        }
        let mut all_pieces = Vec::new();
        for text in texts {
            all_pieces.extend(pieces(text)?);
        }
        for piece in all_pieces {
            if let Piece::Expression(text) = piece {
                self.add(text, sensitivity)?;
            }
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let metadata = &object["metadata"];
        let identity = Identity {
            group: Kind::group_of(&text(&object["apiVersion"])).to_owned(),
            kind: text(&object["kind"]),
            key: Key::new(text(&metadata["namespace"]), text(&metadata["name"])),
        };
        Ok(Adopted::Templated(Template { identity, object }))
    }

    fn add(&mut self, text: &str, sensitivity: Sensitivity) -> Result<(), TemplateError> {
        if self.indices.contains_key(text) {
            return Ok(());
        }
        if self.queries.len() == MAX_EXPRESSIONS {
            return Err(TemplateError::TooManyExpressions);
        }
        let query = Query::compile(text)
            .map_err(|error| TemplateError::in_expression(text, sensitivity, error.into()))?;
        self.indices.insert(text.into(), self.queries.len());
        self.queries.push(query);
        self.sensitivities.push(sensitivity);
        Ok(())
    }

    /// The value of each expression for this cluster. It blocks.
    ///
    /// These values are all that [`Self::fill`] knows of the cluster, so clusters with equal
    /// values can share one rendering.
    pub fn evaluate(&self, cluster: &Value) -> Result<Vec<Value>, TemplateError> {
        query::evaluate(&self.queries, VARIABLE, cluster)
            .map_err(|failed| self.error_at(Some(failed.index), failed.error.into()))
    }

    /// Each of `templates`, with the `values` from [`Self::evaluate`] in place of its expressions.
    pub fn fill<'t>(
        &self,
        templates: impl IntoIterator<Item = &'t Template>,
        values: &[Value],
    ) -> Result<Vec<Value>, TemplateError> {
        let mut filler = Filler {
            expressions: self,
            values,
            bytes_left: MAX_BYTES,
        };
        templates
            .into_iter()
            .map(|template| filler.fill(&template.object))
            .collect()
    }

    /// The error for a problem with the expression at `index`.
    fn error_at(&self, index: Option<usize>, problem: ExpressionProblem) -> TemplateError {
        match index {
            Some(index) if index < self.queries.len() => TemplateError::in_expression(
                &self.queries[index].text,
                self.sensitivities[index],
                problem,
            ),
            _ => TemplateError::WithoutExpression(problem),
        }
    }
}

/// Adds the keys and strings that have a `${` to `texts`.
fn collect_templated_texts<'v>(value: &'v Value, texts: &mut Vec<&'v str>) {
    match value {
        Value::String(text) if text.contains("${") => texts.push(text),
        Value::Array(items) => {
            for item in items {
                collect_templated_texts(item, texts);
            }
        }
        Value::Object(fields) => {
            texts.extend(
                fields
                    .keys()
                    .map(String::as_str)
                    .filter(|key| key.contains("${")),
            );
            for field in fields.values() {
                collect_templated_texts(field, texts);
            }
        }
        _ => {}
    }
}

/// Splits `text` into literal text and expressions. `$${` is a literal `${`.
fn pieces(mut text: &str) -> Result<Vec<Piece<'_>>, TemplateError> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text("${")]);
            text = after;
        } else {
            let end = closing_brace(after).ok_or(TemplateError::Unclosed)?;
            pieces.extend([Piece::Text(before), Piece::Expression(after[..end].trim())]);
            text = &after[end + 1..];
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    Ok(pieces)
}

/// The offset of the `}` that ends the expression at the start of `text`, if there is one. Braces
/// in the expression's own maps and strings do not end it.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let mut open_quote = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match (byte, open_quote) {
            (b'\\', Some(_)) => {
                // An escaped character cannot end the string.
                bytes.next();
            }
            (_, Some(quote)) if byte == quote => open_quote = None,
            (b'"' | b'\'', None) => open_quote = Some(byte),
            (b'{', None) => depth += 1,
            (b'}', None) if depth == 0 => return Some(index),
            (b'}', None) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Puts the values of expressions into templates.
struct Filler<'a> {
    expressions: &'a Expressions,
    values: &'a [Value],
    /// How many bytes the expressions may still add.
    bytes_left: usize,
}

impl Filler<'_> {
    fn fill(&mut self, value: &Value) -> Result<Value, TemplateError> {
        match value {
            Value::String(text) => match pieces(text)?.as_slice() {
                // A string that is one expression takes the type of that expression's value.
                [Piece::Expression(only)] => self.value_of(only),
                pieces => self.join(pieces).map(Value::String),
            },
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, field) in fields {
                    let key = self.join(&pieces(key)?)?;
                    if filled.insert(key, self.fill(field)?).is_some() {
                        return Err(TemplateError::DuplicateKey);
                    }
                }
                Ok(filled.into())
            }
            other => Ok(other.clone()),
        }
    }

    fn join(&mut self, pieces: &[Piece<'_>]) -> Result<String, TemplateError> {
        let mut joined = String::new();
        for piece in pieces {
            match piece {
                Piece::Text(text) => joined.push_str(text),
                Piece::Expression(expression) => match self.value_of(expression)? {
                    Value::String(text) => joined.push_str(&text),
                    scalar @ (Value::Number(_) | Value::Bool(_)) => {
                        joined.push_str(&scalar.to_string());
                    }
                    _ => return Err(self.error_in(expression, ExpressionProblem::NotAScalar)),
                },
            }
        }
        Ok(joined)
    }

    /// A copy of the expression's value, which counts toward the limit on the output.
    fn value_of(&mut self, expression: &str) -> Result<Value, TemplateError> {
        let index = self.expressions.indices.get(expression);
        let value = index
            .and_then(|index| self.values.get(*index))
            .cloned()
            .unwrap_or_default();
        let bytes = value.to_string().len();
        if bytes > self.bytes_left {
            return Err(self.error_in(expression, ExpressionProblem::OutputTooLarge));
        }
        self.bytes_left -= bytes;
        Ok(value)
    }

    fn error_in(&self, expression: &str, problem: ExpressionProblem) -> TemplateError {
        let index = self.expressions.indices.get(expression).copied();
        self.expressions.error_at(index, problem)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::Sensitivity::{Confidential, Public};
    use super::*;

    fn render(object: Value, sensitivity: Sensitivity) -> Result<Value, TemplateError> {
        let labels = json!({"zone": "no", "a/b": "x: [1]\n---", "again": "${cluster}"});
        let cluster = json!({"metadata": {"name": "east", "labels": labels}, "spec": {"size": 3}});
        let mut expressions = Expressions::default();
        match expressions.adopt(object, sensitivity)? {
            Adopted::Templated(template) => {
                let values = expressions.evaluate(&cluster)?;
                Ok(expressions.fill([&template], &values)?.remove(0))
            }
            Adopted::Plain(plain) => Ok(plain),
        }
    }

    #[test]
    fn one_expression_keeps_its_type_and_text_stays_text() {
        for (written, expected) in [
            ("${cluster.spec.size}", json!(3)),
            ("${ cluster.spec.size > 2 }", json!(true)),
            (
                "n=${cluster.spec.size} in ${cluster.metadata.name}",
                json!("n=3 in east"),
            ),
            ("${cluster.metadata.labels.zone}", json!("no")),
            ("${cluster.metadata.labels['a/b']}", json!("x: [1]\n---")),
            ("${cluster.metadata.labels.again}", json!("${cluster}")),
            (
                "${{'k': [cluster.metadata.name, '}\\'']}}",
                json!({"k": ["east", "}'"]}),
            ),
            (
                "$${HOME} $HOME $(X) $$ {}",
                json!("${HOME} $HOME $(X) $$ {}"),
            ),
        ] {
            assert_eq!(
                render(json!({"v": [written]}), Public),
                Ok(json!({"v": [expected]})),
                "{written}"
            );
        }
        assert_eq!(
            render(json!({"${cluster.metadata.name}.conf": 1}), Public),
            Ok(json!({"east.conf": 1}))
        );
    }

    #[test]
    fn an_error_names_the_expression() {
        for (written, cause) in [
            (
                "${cluster.metadata.labels.ring}",
                "${cluster.metadata.labels.ring}: the CEL query fails: no such key: ring",
            ),
            ("${HOME}", "the only variable is cluster"),
            ("${VAR:=x}", "${VAR:=x}: the CEL query is not valid"),
            ("${cluster", "has no closing }"),
            ("a ${cluster.spec}", "${cluster.spec}: only text"),
        ] {
            let error = render(json!({"v": written}), Public)
                .unwrap_err()
                .to_string();
            assert!(error.contains(cause), "{written}: {error}");
        }
        assert!(
            render(json!({"east": 1, "${cluster.metadata.name}": 2}), Public)
                .unwrap_err()
                .to_string()
                .contains("two keys")
        );
    }

    #[test]
    fn a_password_that_looks_like_an_expression_is_not_repeated() {
        for password in ["pa${HUSH}", "pa${HUSH !}"] {
            let in_secret_source = render(json!({"v": password}), Confidential);
            for error in [
                in_secret_source,
                render(json!({"kind": "Secret", "v": password}), Public),
            ] {
                assert!(!error.unwrap_err().to_string().contains("HUSH"));
            }
        }
    }

    #[test]
    fn a_small_template_cannot_render_without_end() {
        let large = format!(
            "${{['{}']{}[0]}}",
            "x".repeat(1000),
            ".map(x, x + x)".repeat(8)
        );
        assert!(
            render(json!({"v": vec![large; 100]}), Public)
                .unwrap_err()
                .to_string()
                .contains("renders past the limit")
        );
    }

    proptest! {
        #[test]
        fn any_text_renders_or_is_refused_and_escaped_text_stays(
            text in r#"[${}'"\\a1é. ]{0,16}"#,
        ) {
            drop(render(json!([text]), Public));
            let escaped = text.replace("${", "$${");
            prop_assert_eq!(render(json!([escaped]), Public), Ok(json!([text])));
        }
    }
}
