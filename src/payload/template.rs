//! `${…}` in the strings of a parsed object. Since the parser has finished by then, no value can become YAML.

use std::collections::HashMap;

use serde_json::Value;

use super::query::{self, Query};
use super::{Identity, MAX_BYTES};
use crate::api::{Key, Kind};
use crate::telemetry::redact;

const VARIABLE: &str = "cluster";
const MAX_EXPRESSIONS: usize = 1000;

/// The distinct expressions of a source. Each is evaluated once for a cluster, however often it is used.
#[derive(Default)]
pub struct Expressions {
    queries: Vec<Query>,
    /// Whether each comes from a Secret, where `${` may be a part of a password.
    confidential: Vec<bool>,
    places: HashMap<String, usize>,
}

/// An object whose strings hold expressions.
pub struct Template {
    /// With any expression in it as it was written.
    pub identity: Identity,
    object: Value,
}

enum Piece<'a> {
    Text(&'a str),
    Expression(&'a str),
}

impl Expressions {
    /// Checks the object's expressions and adds them. An object with no `${` at all is given back.
    pub fn adopt(
        &mut self,
        object: Value,
        confidential: bool,
    ) -> Result<Result<Template, Value>, String> {
        let mut texts = Vec::new();
        collect(&object, &mut texts);
        if texts.is_empty() {
            return Ok(Err(object));
        }
        let confidential = confidential || object["kind"] == "Secret";
        for piece in texts
            .into_iter()
            .map(pieces)
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten()
        {
            if let Piece::Expression(text) = piece {
                self.add(text, confidential)?;
            }
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, metadata) = (
            Kind::group_of(&text(&object["apiVersion"])).to_owned(),
            &object["metadata"],
        );
        let key = Key::new(text(&metadata["namespace"]), text(&metadata["name"]));
        Ok(Ok(Template {
            identity: Identity {
                group,
                kind: text(&object["kind"]),
                key,
            },
            object,
        }))
    }

    fn add(&mut self, text: &str, confidential: bool) -> Result<(), String> {
        if !self.places.contains_key(text) {
            if self.queries.len() == MAX_EXPRESSIONS {
                return Err(format!(
                    "the source is past the limit of {MAX_EXPRESSIONS} different expressions"
                ));
            }
            self.queries
                .push(Query::compile(text).map_err(|problem| blame(text, confidential, &problem))?);
            self.confidential.push(confidential);
            self.places.insert(text.into(), self.queries.len() - 1);
        }
        Ok(())
    }

    /// Each of `templates` as it is for this cluster. It blocks.
    pub fn render<'t>(
        &self,
        templates: impl IntoIterator<Item = &'t Template>,
        cluster: &Value,
    ) -> Result<Vec<Value>, String> {
        let fault = |index: usize, problem: &str| match self.queries.get(index) {
            Some(query) => blame(&query.text, self.confidential[index], problem),
            None => problem.into(),
        };
        let values = query::evaluate(&self.queries, VARIABLE, cluster)
            .map_err(|(index, it)| fault(index, &it))?;
        let mut filler = Filler {
            expressions: self,
            values,
            room: MAX_BYTES,
        };
        templates
            .into_iter()
            .map(|it| {
                filler
                    .fill(&it.object)
                    .map_err(|(index, it)| fault(index, &it))
            })
            .collect()
    }
}

fn blame(expression: &str, confidential: bool, problem: &str) -> String {
    if confidential && !expression.contains(&format!("{VARIABLE}.")) {
        return "an expression in a Secret fails and does not use `cluster`; write $${ for a literal ${".into();
    }
    format!(
        "${{{}}}: {problem}",
        redact::bounded(expression.into(), 160)
    )
}

/// The keys and strings that have a `${`.
fn collect<'v>(value: &'v Value, texts: &mut Vec<&'v str>) {
    let with_mark = |text: &'v String| text.contains("${").then_some(text.as_str());
    match value {
        Value::String(text) => texts.extend(with_mark(text)),
        Value::Array(items) => items.iter().for_each(|item| collect(item, texts)),
        Value::Object(fields) => {
            texts.extend(fields.keys().filter_map(with_mark));
            fields.values().for_each(|field| collect(field, texts));
        }
        _ => {}
    }
}

fn pieces(mut text: &str) -> Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text("${")]);
            text = after;
        } else {
            let end =
                closing_brace(after).ok_or("a ${ has no closing }; write $${ for a literal ${")?;
            pieces.extend([Piece::Text(before), Piece::Expression(after[..end].trim())]);
            text = &after[end + 1..];
        }
    }
    pieces.push(Piece::Text(text));
    pieces.retain(|piece| !matches!(piece, Piece::Text("")));
    Ok(pieces)
}

/// Braces inside the expression's own maps and strings do not end it.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut bytes) = (0_usize, None, text.bytes().enumerate());
    while let Some((index, byte)) = bytes.next() {
        match (byte, quote) {
            (b'\\', Some(_)) => _ = bytes.next(),
            (_, Some(open)) if byte == open => quote = None,
            (b'"' | b'\'', None) => quote = Some(byte),
            (b'{', None) => depth += 1,
            (b'}', None) if depth == 0 => return Some(index),
            (b'}', None) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// The index of the expression at fault, if one is, and what is wrong.
type Fault = (usize, String);

struct Filler<'a> {
    expressions: &'a Expressions,
    values: Vec<Value>,
    /// How many bytes the expressions may still add.
    room: usize,
}

impl Filler<'_> {
    fn fill(&mut self, value: &Value) -> Result<Value, Fault> {
        Ok(match value {
            Value::String(text) => match *split(text)? {
                [Piece::Expression(only)] => self.value(only)?.1,
                ref pieces => self.join(pieces)?.into(),
            },
            Value::Array(items) => items
                .iter()
                .map(|item| self.fill(item))
                .collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let mut filled = serde_json::Map::new();
                for (key, field) in fields {
                    if filled
                        .insert(self.join(&split(key)?)?, self.fill(field)?)
                        .is_some()
                    {
                        return Err((usize::MAX, "two keys of one map come out the same".into()));
                    }
                }
                filled.into()
            }
            other => other.clone(),
        })
    }

    fn join(&mut self, pieces: &[Piece<'_>]) -> Result<String, Fault> {
        let text = |piece: &Piece<'_>| match piece {
            Piece::Text(text) => Ok((*text).to_owned()),
            Piece::Expression(expression) => match self.value(expression)? {
                (_, Value::String(text)) => Ok(text),
                (_, plain @ (Value::Number(_) | Value::Bool(_))) => Ok(plain.to_string()),
                (index, _) => Err((
                    index,
                    "only text, a number or a bool can be a part of a longer text".into(),
                )),
            },
        };
        pieces.iter().map(text).collect()
    }

    fn value(&mut self, expression: &str) -> Result<(usize, Value), Fault> {
        let index = self
            .expressions
            .places
            .get(expression)
            .copied()
            .unwrap_or(usize::MAX);
        let value = self.values.get(index).cloned().unwrap_or_default();
        let past = || {
            (
                index,
                format!(
                    "the source renders past the limit of {} MiB",
                    MAX_BYTES >> 20
                ),
            )
        };
        self.room = self
            .room
            .checked_sub(value.to_string().len())
            .ok_or_else(past)?;
        Ok((index, value))
    }
}

fn split(text: &str) -> Result<Vec<Piece<'_>>, Fault> {
    pieces(text).map_err(|problem| (usize::MAX, problem))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn render(object: Value, confidential: bool) -> Result<Value, String> {
        let labels = json!({"zone": "no", "a/b": "x: [1]\n---", "again": "${cluster}"});
        let cluster = json!({"metadata": {"name": "east", "labels": labels}, "spec": {"size": 3}});
        let mut expressions = Expressions::default();
        match expressions.adopt(object, confidential)? {
            Ok(template) => Ok(expressions.render([&template], &cluster)?.remove(0)),
            Err(plain) => Ok(plain),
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
                render(json!({"v": [written]}), false),
                Ok(json!({"v": [expected]})),
                "{written}"
            );
        }
        assert_eq!(
            render(json!({"${cluster.metadata.name}.conf": 1}), false),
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
            let error = render(json!({"v": written}), false).unwrap_err();
            assert!(error.contains(cause), "{written}: {error}");
        }
        assert!(
            render(json!({"east": 1, "${cluster.metadata.name}": 2}), false)
                .unwrap_err()
                .contains("two keys")
        );
    }

    #[test]
    fn a_password_that_looks_like_an_expression_is_not_repeated() {
        for password in ["pa${HUSH}", "pa${HUSH !}"] {
            let in_secret_source = render(json!({"v": password}), true);
            for error in [
                in_secret_source,
                render(json!({"kind": "Secret", "v": password}), false),
            ] {
                assert!(!error.unwrap_err().contains("HUSH"));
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
            render(json!({"v": vec![large; 100]}), false)
                .unwrap_err()
                .contains("renders past the limit")
        );
    }

    proptest! {
        #[test]
        fn any_text_renders_or_is_refused_and_escaped_text_stays(text in r#"[${}'"\\a1é. ]{0,16}"#) {
            drop(render(json!([text]), false));
            prop_assert_eq!(render(json!([text.replace("${", "$${")]), false), Ok(json!([text])));
        }
    }
}
