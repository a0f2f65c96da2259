//! An object with holes for the values of expressions. It stays in memory for as long as its
//! revision does, in a fraction of what a JSON value would take.

use serde_json::{Map, Value};

use super::error::ExpressionProblem;
use super::syntax::{self, Piece};
use super::{Expressions, TemplateError};

pub enum Node {
    /// Null, a bool or a number.
    Scalar(Value),
    Text(Text),
    List(Box<[Node]>),
    Map(Box<[(Text, Node)]>),
}

/// A key or a string.
pub struct Text(Box<[Part]>);

enum Part {
    Literal(Box<str>),
    /// An index into the source's expressions, and into their values.
    Hole(usize),
}

impl Node {
    /// `index_of` is called for each place where an expression stands.
    pub fn new(
        value: Value,
        index_of: &mut impl FnMut(&str) -> Result<usize, TemplateError>,
    ) -> Result<Self, TemplateError> {
        Ok(match value {
            Value::String(text) => Self::Text(Text::new(&text, index_of)?),
            Value::Array(items) => {
                let nodes = items.into_iter().map(|item| Self::new(item, index_of));
                Self::List(nodes.collect::<Result<_, _>>()?)
            }
            Value::Object(fields) => {
                let mut entries = Vec::with_capacity(fields.len());
                for (key, field) in fields {
                    entries.push((Text::new(&key, index_of)?, Self::new(field, index_of)?));
                }
                Self::Map(entries.into())
            }
            scalar => Self::Scalar(scalar),
        })
    }

    /// The field of a map whose key is written as `name`.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(entries) = self else {
            return None;
        };
        let is_named = |key: &Text| matches!(&*key.0, [Part::Literal(text)] if **text == *name);
        entries.iter().find(|it| is_named(&it.0)).map(|it| &it.1)
    }

    /// Whether it has an expression whose index is `wanted`.
    pub fn has_hole(&self, wanted: &impl Fn(usize) -> bool) -> bool {
        let in_text = |text: &Text| {
            (text.0.iter()).any(|it| matches!(it, Part::Hole(index) if wanted(*index)))
        };
        match self {
            Self::Scalar(_) => false,
            Self::Text(text) => in_text(text),
            Self::List(items) => items.iter().any(|item| item.has_hole(wanted)),
            Self::Map(entries) => {
                (entries.iter()).any(|(key, it)| in_text(key) || it.has_hole(wanted))
            }
        }
    }

    pub fn fill(
        &self,
        expressions: &Expressions,
        values: &[Value],
    ) -> Result<Value, TemplateError> {
        match self {
            Self::Scalar(scalar) => Ok(scalar.clone()),
            Self::Text(text) => match *text.0 {
                // A string that is one expression takes the type of that expression's value.
                [Part::Hole(only)] => Ok(values.get(only).cloned().unwrap_or_default()),
                _ => text.fill(expressions, values).map(Value::String),
            },
            Self::List(items) => items
                .iter()
                .map(|item| item.fill(expressions, values))
                .collect(),
            Self::Map(entries) => {
                let mut filled = Map::new();
                for (key, field) in entries {
                    let key = key.fill(expressions, values)?;
                    if filled
                        .insert(key, field.fill(expressions, values)?)
                        .is_some()
                    {
                        return Err(TemplateError::DuplicateKey);
                    }
                }
                Ok(filled.into())
            }
        }
    }
}

impl Text {
    fn new(
        text: &str,
        index_of: &mut impl FnMut(&str) -> Result<usize, TemplateError>,
    ) -> Result<Self, TemplateError> {
        let mut parts = Vec::new();
        let mut literal = String::new();
        syntax::split(text, |piece| {
            match piece {
                Piece::Text(text) => literal.push_str(text),
                Piece::Expression(expression) => {
                    parts.extend(take_literal(&mut literal));
                    parts.push(Part::Hole(index_of(expression)?));
                }
            }
            Ok(())
        })?;
        parts.extend(take_literal(&mut literal));
        Ok(Self(parts.into()))
    }

    fn fill(&self, expressions: &Expressions, values: &[Value]) -> Result<String, TemplateError> {
        let mut joined = String::new();
        for part in &self.0 {
            match *part {
                Part::Literal(ref text) => joined.push_str(text),
                Part::Hole(index) => match values.get(index) {
                    Some(Value::String(text)) => joined.push_str(text),
                    Some(scalar @ (Value::Number(_) | Value::Bool(_))) => {
                        joined.push_str(&scalar.to_string());
                    }
                    _ => return Err(expressions.error_at(index, ExpressionProblem::NotAScalar)),
                },
            }
        }
        Ok(joined)
    }
}

/// `None` if there is no text.
fn take_literal(text: &mut String) -> Option<Part> {
    (!text.is_empty()).then(|| Part::Literal(std::mem::take(text).into()))
}
