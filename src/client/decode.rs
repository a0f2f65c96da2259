//! Decoding what a server has sent, within limits.
//!
//! A limit on bytes does not bound memory: `{"a":0}` takes a hundred times its size once it is
//! decoded. So the values are counted first.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::RequestError;

/// An object that fits etcd stays below this unless its values average under 3 bytes.
const MAX_VALUES: usize = 500_000;
/// Maps that are not empty. Each takes over 600 bytes.
const MAX_MAPS: usize = 100_000;

pub(super) fn object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, RequestError> {
    let size = needs_counting(json).then(|| JsonSize::of(json));
    if size.is_some_and(|size| size.values > MAX_VALUES || size.maps > MAX_MAPS) {
        return Err(RequestError::Unusable(format!(
            "the server sent an object that is past the limit of {MAX_VALUES} values or \
             {MAX_MAPS} maps"
        )));
    }
    envelope(json)
}

pub(super) fn metadata<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, RequestError> {
    #[derive(Deserialize)]
    struct Object<Metadata> {
        metadata: Metadata,
    }
    if !needs_counting(json) {
        return envelope(json).map(|Object { metadata }| metadata);
    }
    let Object::<&RawValue> { metadata } = envelope(json)?;
    object(metadata.get().as_bytes())
}

/// Decodes without counting. That is for a type which skips the content, or keeps it as text.
///
/// An error names only the field that does not fit. Serde's own message would quote its value.
pub(super) fn envelope<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, RequestError> {
    let reader = || serde_json::Deserializer::from_slice(json);
    // Following the path copies every key, so only a second reading does it.
    T::deserialize(&mut reader())
        .or_else(|_| serde_path_to_error::deserialize(&mut reader()))
        .map_err(|error| {
            let path = error.path();
            RequestError::Unusable(format!(
                "the server sent an object that does not decode at {path}"
            ))
        })
}

/// Each value takes at least a byte, so a short text is within the limits.
fn needs_counting(json: &[u8]) -> bool {
    json.len() > MAX_MAPS
}

#[derive(Debug, Default, PartialEq)]
struct JsonSize {
    /// The elements of all lists and the entries of all maps.
    values: usize,
    maps: usize,
}

impl JsonSize {
    /// Reads only the punctuation, and so takes no memory however deep the nesting is.
    fn of(json: &[u8]) -> Self {
        let mut size = Self::default();
        let mut previous = b' ';
        let mut bytes = json.iter().copied();
        while let Some(byte) = bytes.find(|byte| !byte.is_ascii_whitespace()) {
            let starts_value = matches!(previous, b'{' | b'[' | b',') && !b"}]".contains(&byte);
            size.values += usize::from(starts_value);
            size.maps += usize::from(starts_value && previous == b'{');
            if byte == b'"' {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(b'\\') {
                    bytes.next();
                }
            }
            previous = byte;
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn values_are_counted_outside_of_strings() {
        for (json, values, maps) in [
            ("{ }", 0, 0),
            ("[1, [], {}]", 3, 0),
            (r#"{"a": {"b": [1, 2]}, "c": null}"#, 5, 2),
            (r#"["{,[\"{,", "\\", {"a": 1}]"#, 4, 1),
            (r#"["never ends\"#, 1, 0),
        ] {
            assert_eq!(JsonSize::of(json.as_bytes()), JsonSize { values, maps });
        }
    }

    #[test]
    fn an_error_names_the_field_and_not_its_value() {
        let json = br#"{"metadata": {"generation": "hunter2"}}"#;
        let error = metadata::<kube::core::ObjectMeta>(json).unwrap_err();
        assert!(
            error.to_string().ends_with("at metadata.generation"),
            "{error}"
        );
    }

    #[test]
    fn an_object_of_too_many_values_is_refused_and_its_metadata_can_be_read() {
        for (item, limit) in [(r#"{"a":0}"#, MAX_MAPS), ("0", MAX_VALUES)] {
            let with = |count| {
                let items = vec![item; count].join(",");
                format!(r#"{{"metadata": {{"name": "a"}}, "status": [{items}]}}"#).into_bytes()
            };
            assert!(object::<Value>(&with(limit - 3)).is_ok());
            let error = object::<Value>(&with(limit)).unwrap_err().to_string();
            assert!(error.contains("past the limit"), "{error}");
            assert_eq!(metadata::<Value>(&with(limit)).unwrap()["name"], "a");
        }
    }
}
