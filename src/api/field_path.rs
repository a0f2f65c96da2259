//! Crossplane's field paths: `a.b`, `a[0].b`, `metadata.annotations[x.io/y]`.

use std::str::FromStr;

use serde_json::{Map, Value};

/// Writing to an index pads the list up to it, so the index needs a limit.
const MAX_INDEX: usize = 1024;
const MAX_SEGMENTS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct FieldPath(Vec<Segment>);

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Key(String),
    Index(usize),
}

/// Why a field path cannot be parsed, or cannot be written to.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FieldPathError {
    #[error("field path {path:?} has an unclosed bracket")]
    UnclosedBracket { path: String },
    #[error("field path {path:?} has empty or nested brackets")]
    EmptyOrNestedBrackets { path: String },
    #[error("field path {path:?} has a stray bracket")]
    StrayBracket { path: String },
    #[error("field path {path:?} has an empty field name")]
    EmptyFieldName { path: String },
    #[error("a field path is past the limit of {MAX_SEGMENTS} levels")]
    TooDeep,
    #[error("there is no map to put {key:?} in")]
    NotAMap { key: String },
    #[error("there is no list to put [{index}] in")]
    NotAList { index: usize },
    #[error("index {index} is past the limit of {MAX_INDEX}")]
    IndexTooLarge { index: usize },
}

impl Segment {
    fn key(text: &str) -> Self {
        Self::Key(text.trim_matches(['\'', '"']).into())
    }
}

impl FromStr for FieldPath {
    type Err = FieldPathError;

    fn from_str(path: &str) -> Result<Self, FieldPathError> {
        let mut segments = Vec::new();
        let mut rest = path;
        while !rest.is_empty() || segments.is_empty() {
            let (segment, after) = if let Some(inside) = rest.strip_prefix('[') {
                bracketed(inside, path)?
            } else if segments.is_empty() {
                field_name(rest, path)?
            } else {
                field_name(rest.strip_prefix('.').unwrap_or(rest), path)?
            };
            segments.push(segment);
            if segments.len() > MAX_SEGMENTS {
                return Err(FieldPathError::TooDeep);
            }
            rest = after;
        }
        Ok(Self(segments))
    }
}

/// Reads the segment that follows a `[`, and returns it with the text after its `]`. The whole
/// `path` is only for errors.
fn bracketed<'a>(text: &'a str, path: &str) -> Result<(Segment, &'a str), FieldPathError> {
    let Some((inside, after)) = text.split_once(']') else {
        return Err(FieldPathError::UnclosedBracket { path: path.into() });
    };
    if inside.is_empty() || inside.contains('[') {
        return Err(FieldPathError::EmptyOrNestedBrackets { path: path.into() });
    }
    let segment = match inside.parse::<u32>() {
        Ok(index) if !inside.starts_with('+') => Segment::Index(index as usize),
        _ => Segment::key(inside),
    };
    Ok((segment, after))
}

/// Reads the field name at the start of `text`, and returns it with the text after it. The whole
/// `path` is only for errors.
fn field_name<'a>(text: &'a str, path: &str) -> Result<(Segment, &'a str), FieldPathError> {
    let end = text.find(['.', '[', ']']).unwrap_or(text.len());
    let (name, after) = text.split_at(end);
    if after.starts_with(']') {
        return Err(FieldPathError::StrayBracket { path: path.into() });
    }
    if name.is_empty() {
        return Err(FieldPathError::EmptyFieldName { path: path.into() });
    }
    Ok((Segment::key(name), after))
}

impl FieldPath {
    pub fn get<'v>(&self, root: &'v Value) -> Option<&'v Value> {
        self.0
            .iter()
            .try_fold(root, |value, segment| match segment {
                Segment::Key(key) => value.get(key),
                Segment::Index(index) => value.get(index),
            })
    }

    /// Writes `new` at this path, and creates the maps and lists that are missing on the way.
    pub fn set(&self, root: &mut Value, new: Value) -> Result<(), FieldPathError> {
        let mut place = root;
        for segment in &self.0 {
            if place.is_null() {
                *place = if matches!(segment, Segment::Key(_)) {
                    Map::new().into()
                } else {
                    Value::Array(Vec::new())
                };
            }
            place = match (segment, place) {
                (Segment::Key(key), Value::Object(fields)) => {
                    fields.entry(key).or_insert(Value::Null)
                }
                (Segment::Key(key), _) => return Err(FieldPathError::NotAMap { key: key.clone() }),
                (Segment::Index(index), _) if *index > MAX_INDEX => {
                    return Err(FieldPathError::IndexTooLarge { index: *index });
                }
                (Segment::Index(index), Value::Array(items)) => {
                    items.resize(items.len().max(index + 1), Value::Null);
                    &mut items[*index]
                }
                (Segment::Index(index), _) => {
                    return Err(FieldPathError::NotAList { index: *index });
                }
            };
        }
        *place = new;
        Ok(())
    }

    /// Whether this path and the path `keys` are equal, or one is the beginning of the other.
    pub fn overlaps(&self, keys: &[&str]) -> bool {
        self.0
            .iter()
            .zip(keys)
            .all(|(segment, key)| matches!(segment, Segment::Key(ours) if ours == key))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn written(path: &str) -> Result<Value, FieldPathError> {
        let path: FieldPath = path.parse()?;
        let mut root = json!({"text": ""});
        path.set(&mut root, 7.into())?;
        assert_eq!(path.get(&root), Some(&json!(7)));
        Ok(root["a"].take())
    }

    #[test]
    fn writing_creates_what_is_missing() {
        for (path, expected) in [
            ("a.b", json!({"b": 7})),
            ("a[1].b", json!([null, {"b": 7}])),
            ("a[0][0]", json!([[7]])),
            ("a[x.io/y]", json!({"x.io/y": 7})),
            ("['a'].\"b\"", json!({"b": 7})),
            ("a.0", json!({"0": 7})),
            (
                "a[*][-1][4294967296]",
                json!({"*": {"-1": {"4294967296": 7}}}),
            ),
        ] {
            assert_eq!(written(path), Ok(expected), "{path}");
        }
    }

    #[test]
    fn a_bad_path_says_what_is_wrong_with_it() {
        for (paths, problem) in [
            (&["", ".a", "a.", "a..b", "a.[0]"][..], "empty field name"),
            (&["a[]", "a[b[c]]"], "empty or nested"),
            (&["a[0"], "unclosed"),
            (&["a]", "a[0]]"], "stray"),
            (&["a[1025]"], "limit of 1024"),
            (&["text.a", "text[0]"], "there is no"),
            (&[&"a.".repeat(100_000)], "limit of 64"),
        ] {
            for path in paths {
                assert!(
                    written(path).unwrap_err().to_string().contains(problem),
                    "{path}"
                );
            }
        }
    }
}
