//! Builds JSON values from a YAML parser's events. Anchors, merge keys and tags mean what they mean
//! to kubectl.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};
use serde_json::{Map, Value};

use super::documents::ParsedDocument;
use super::limits::{Budget, MAX_DEPTH, MAX_VALUES, VALUES_PER_MAP, count_values};
use super::{TextError, TextProblem, scalar};

/// A value with its size, by which the copies that anchors and aliases make are limited.
#[derive(Clone)]
struct Node {
    value: Value,
    /// How many values it consists of, itself included.
    nodes: usize,
    /// The length of all its strings together.
    bytes: usize,
    /// How many levels of nesting it has below it.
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

    /// Adds the size of `child` to this node's, and returns the child's value.
    fn add_child(&mut self, child: Self) -> Value {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
        child.value
    }
}

pub struct Reader<'text, 'budget> {
    parser: Parser<'text, StrInput<'text>>,
    line: usize,
    anchors: HashMap<usize, Node>,
    /// How many values the present document has so far.
    values: usize,
    budget: &'budget mut Budget,
}

impl<'text, 'budget> Reader<'text, 'budget> {
    pub fn new(text: &'text str, budget: &'budget mut Budget) -> Self {
        let options = granit_parser::options! { emit_comments: false };
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            line: 1,
            anchors: HashMap::new(),
            values: 0,
            budget,
        }
    }

    /// `None` at the end of the text.
    pub fn next_document(&mut self) -> Result<Option<ParsedDocument>, TextError> {
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(None),
                event if event.is_node() => {
                    let line = self.line;
                    self.values = 0;
                    self.budget
                        .count_document()
                        .map_err(|problem| self.error(problem))?;
                    let value = self.node(event, 0)?.value;
                    return Ok(Some(ParsedDocument { line, value }));
                }
                _ => {}
            }
        }
    }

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
        self.values += match &event {
            Event::MappingStart { .. } => VALUES_PER_MAP,
            Event::Alias { anchor_id, .. } => {
                let copied = self.anchors.get(anchor_id);
                copied.map_or(0, |node| count_values(&node.value))
            }
            _ => 1,
        };
        if self.values > MAX_VALUES {
            return Err(self.error(TextProblem::TooManyValues));
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar {
                value, style, tag, ..
            } => Node::leaf(
                scalar_value(&value, style, tag.as_deref())
                    .map_err(|problem| self.error(problem))?,
            ),
            Event::SequenceStart { .. } => self.sequence(depth)?,
            Event::MappingStart { .. } => self.mapping(depth)?,
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, depth)?,
            _ => return Err(self.error(TextProblem::MissingValue)),
        };
        if let Some(anchor) = anchor {
            self.budget
                .count_copy(node.nodes, node.bytes)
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
            .count_copy(node.nodes, node.bytes)
            .map_err(|problem| self.error(problem))?;
        Ok(node.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Node, TextError> {
        let mut node = Node::leaf(Value::Null);
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => {
                    return Ok(Node {
                        value: items.into(),
                        ..node
                    });
                }
                event => items.push(node.add_child(self.node(event, depth + 1)?)),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Node, TextError> {
        let mut node = Node::leaf(Value::Null);
        let mut fields = Map::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                return Ok(Node {
                    value: fields.into(),
                    ..node
                });
            }
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = scalar::key(node.add_child(self.node(event, depth + 1)?))
                .ok_or_else(|| self.error(TextProblem::InvalidKey))?;
            // A key and its value are one value.
            self.values -= 1;
            let event = self.next()?;
            let value = node.add_child(self.node(event, depth + 1)?);
            if is_merge {
                merge(&mut fields, value).map_err(|problem| self.error(problem))?;
            } else {
                fields.insert(key, value);
            }
        }
    }
}

/// Merges the `value` of a `<<` key into `fields`. It overrides the keys written before it. Within
/// a list of mappings, the first one wins.
fn merge(fields: &mut Map<String, Value>, value: Value) -> Result<(), TextProblem> {
    let mappings = if let Value::Array(items) = value {
        items
    } else {
        vec![value]
    };
    for mapping in mappings.into_iter().rev() {
        let Value::Object(mapping) = mapping else {
            return Err(TextProblem::InvalidMerge);
        };
        fields.extend(mapping);
    }
    Ok(())
}

fn scalar_value(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, TextProblem> {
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
    let value = scalar::resolve(text)?;
    if fits(&value) {
        Ok(value)
    } else {
        Err(TextProblem::TagMismatch)
    }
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
