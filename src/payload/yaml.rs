//! YAML events to JSON values, with anchors, merge keys and tags as kubectl has them.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::{Map, Value};

use super::limits::{Budget, MAX_DEPTH};
use super::{TextError, TextProblem, scalar};

/// Every document of `text`, each with the line on which it starts.
pub fn read(text: &str, budget: &mut Budget) -> Result<Vec<(usize, Value)>, TextError> {
    let options = granit_parser::options! { emit_comments: false };
    let parser = Parser::new_from_str_with_options(text, options);
    let mut reader = Reader {
        parser,
        line: 1,
        anchors: HashMap::new(),
        budget,
    };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd { .. } => return Ok(documents),
            event if event.is_node() => documents.push((reader.line, reader.node(event, 0)?.value)),
            _ => {}
        }
    }
}

/// A value, and what it would cost to copy it.
#[derive(Clone)]
struct Node {
    value: Value,
    nodes: usize,
    bytes: usize,
    height: usize,
}

impl Node {
    fn leaf(value: Value) -> Self {
        Self {
            nodes: 1,
            bytes: value.as_str().map_or(0, str::len),
            height: 0,
            value,
        }
    }

    /// Counts `child` as part of this node and hands out its value.
    fn adopt(&mut self, child: Self) -> Value {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
        child.value
    }
}

struct Reader<'text, 'budget> {
    parser: Parser<'text, StrInput<'text>>,
    line: usize,
    anchors: HashMap<usize, Node>,
    budget: &'budget mut Budget,
}

impl<'text> Reader<'text, '_> {
    fn next(&mut self) -> Result<Event<'text>, TextError> {
        let next = self
            .parser
            .next()
            .ok_or_else(|| self.error(TextProblem::UnexpectedEnd))?;
        let (event, span) = next.map_err(|error| syntax_error(&error))?;
        self.line = span.start.line();
        Ok(event)
    }

    fn error(&self, problem: TextProblem) -> TextError {
        TextError::new(self.line, problem)
    }

    fn node(&mut self, event: Event<'text>, depth: usize) -> Result<Node, TextError> {
        if depth > MAX_DEPTH {
            return Err(self.error(TextProblem::TooDeep));
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar {
                value, style, tag, ..
            } => Node::leaf(
                typed(&value, style, tag.as_deref()).map_err(|problem| self.error(problem))?,
            ),
            Event::SequenceStart { .. } => self.sequence(depth)?,
            Event::MappingStart { .. } => self.mapping(depth)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, depth)?,
            _ => return Err(self.error(TextProblem::MissingValue)),
        };
        if let Some(anchor) = anchor {
            self.budget
                .copy(node.nodes, node.bytes)
                .map_err(|problem| self.error(problem))?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Node, TextError> {
        let node = self
            .anchors
            .get(&anchor)
            .ok_or_else(|| self.error(TextProblem::RecursiveAlias))?;
        if depth + node.height > MAX_DEPTH {
            return Err(self.error(TextProblem::TooDeep));
        }
        self.budget
            .copy(node.nodes, node.bytes)
            .map_err(|problem| self.error(problem))?;
        Ok(node.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Node, TextError> {
        let (mut node, mut items) = (Node::leaf(Value::Null), Vec::new());
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => {
                    return Ok(Node {
                        value: items.into(),
                        ..node
                    });
                }
                event => items.push(node.adopt(self.node(event, depth + 1)?)),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Node, TextError> {
        let (mut node, mut fields) = (Node::leaf(Value::Null), Map::new());
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(Node {
                    value: fields.into(),
                    ..node
                });
            }
            let merges = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = scalar::key(node.adopt(self.node(event, depth + 1)?))
                .ok_or_else(|| self.error(TextProblem::InvalidKey))?;
            let event = self.next()?;
            let value = node.adopt(self.node(event, depth + 1)?);
            if merges {
                merge(&mut fields, value).ok_or_else(|| self.error(TextProblem::InvalidMerge))?;
            } else {
                fields.insert(key, value);
            }
        }
    }
}

/// A merge overrides the keys written before it. Within a list of mappings, the first one wins.
fn merge(fields: &mut Map<String, Value>, value: Value) -> Option<()> {
    let mappings = if let Value::Array(items) = value {
        items
    } else {
        vec![value]
    };
    for mapping in mappings.into_iter().rev() {
        let Value::Object(mapping) = mapping else {
            return None;
        };
        fields.extend(mapping);
    }
    Some(())
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, TextProblem> {
    let Some(tag) = tag else {
        return if matches!(style, ScalarStyle::Plain { .. }) {
            scalar::resolve(text)
        } else {
            Ok(text.into())
        };
    };
    let fits: fn(&Value) -> bool = match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int") => |value| value.is_number() && !value.is_f64(),
        Some("float") => Value::is_number,
        Some("binary") => {
            let bytes = BASE64_STANDARD
                .decode(text.replace('\n', ""))
                .map_err(|_| TextProblem::InvalidBinary)?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    Some(scalar::resolve(text)?)
        .filter(fits)
        .ok_or(TextProblem::TagMismatch)
}

fn syntax_error(error: &ScanError) -> TextError {
    let problem = match error.kind() {
        // The only message of the parser that quotes its input.
        ErrorKind::UnexpectedCharacter { .. } => TextProblem::ReservedCharacter,
        ErrorKind::RecursionLimitExceeded => TextProblem::TooDeep,
        _ => TextProblem::YamlSyntax {
            message: error.info(),
        },
    };
    TextError::new(error.marker().line(), problem)
}
