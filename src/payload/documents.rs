//! Splits a file into its YAML or JSON documents, and parses them as kubectl does.

use std::borrow::Cow;

use serde_json::Value;
use serde_json::value::RawValue;

use super::limits::{Budget, MAX_DEPTH, MAX_VALUES, VALUES_PER_MAP};
use super::numbers::{Digits, make_integer_if_whole};
use super::{TextError, TextProblem, yaml};

/// One document of a file.
#[derive(Debug)]
pub struct ParsedDocument {
    /// The line on which it starts, counted from 1.
    pub line: usize,
    pub value: Value,
}

/// Gives `take` each document of a YAML stream, a JSON stream or a JSON array. Empty ones are left
/// out. Only one is in memory at a time, since it takes many times the size of its text.
pub fn read(
    bytes: &[u8],
    budget: &mut Budget,
    mut take: impl FnMut(ParsedDocument),
) -> Result<(), TextError> {
    let text = decode(bytes)?;
    let mut finish = |document| finish(document, &mut take);
    match text.trim_start().bytes().next() {
        Some(b'[') => {
            let items: Vec<&RawValue> =
                serde_json::from_str(&text).map_err(|error| json_error(&error))?;
            json(&text, items, budget, &mut finish)
        }
        // What starts like JSON may still be YAML in flow style.
        Some(b'{') => match serde_json::Deserializer::from_str(&text)
            .into_iter()
            .collect()
        {
            Ok(items) => json(&text, items, budget, &mut finish),
            Err(_) => yaml_stream(&text, budget, &mut finish),
        },
        _ => yaml_stream(&text, budget, &mut finish),
    }
}

/// The documents of a YAML stream that need not be Kubernetes objects. A list is one document.
pub fn read_yaml(bytes: &[u8]) -> Result<Vec<Value>, TextError> {
    Ok(yaml_documents(bytes)?
        .into_iter()
        .map(|it| it.value)
        .collect())
}

/// Like [`read_yaml`], where each document must be a map.
pub fn read_maps(bytes: &[u8]) -> Result<Vec<Value>, TextError> {
    let as_map = |ParsedDocument { line, value }| match value {
        Value::Object(_) => Ok(value),
        _ => Err(TextError::new(line, TextProblem::NotAMap)),
    };
    yaml_documents(bytes)?.into_iter().map(as_map).collect()
}

fn yaml_documents(bytes: &[u8]) -> Result<Vec<ParsedDocument>, TextError> {
    let mut documents = Vec::new();
    let mut take = |document| finish(document, &mut |it| documents.push(it));
    yaml_stream(&decode(bytes)?, &mut Budget::default(), &mut take)?;
    Ok(documents)
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(TextError::new(line_at(&text, offset), TextProblem::NotUtf8));
    }
    Ok(text)
}

fn finish(
    mut document: ParsedDocument,
    take: &mut impl FnMut(ParsedDocument),
) -> Result<(), TextError> {
    normalise(&mut document.value, 0).map_err(|problem| TextError::new(document.line, problem))?;
    if !document.value.is_null() {
        take(document);
    }
    Ok(())
}

/// Parses `items`, which are slices of `text` in order. Their addresses give their lines.
fn json(
    text: &str,
    items: Vec<&RawValue>,
    budget: &mut Budget,
    take: &mut impl FnMut(ParsedDocument) -> Result<(), TextError>,
) -> Result<(), TextError> {
    let mut previous_start = 0;
    let mut line = 1;
    for item in items {
        let start = item.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[previous_start..start].matches('\n').count();
        previous_start = start;
        budget
            .count_document()
            .map_err(|problem| TextError::new(line, problem))?;
        if count_json_values(item.get()) > MAX_VALUES {
            return Err(TextError::new(line, TextProblem::TooManyValues));
        }
        let value =
            serde_json::from_str(item.get()).map_err(|error| json_error(&error).below(line - 1))?;
        take(ParsedDocument { line, value })?;
    }
    Ok(())
}

/// Counts the values in valid JSON without building them. Each but the first follows a comma, or
/// opens a list or a map.
fn count_json_values(json: &str) -> usize {
    let mut values = 1;
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => drop(bytes.next()),
            b',' | b'[' if !is_in_string => values += 1,
            b'{' if !is_in_string => values += VALUES_PER_MAP,
            _ => {}
        }
    }
    values
}

/// `serde_json` offers the cause only as a part of its message, ahead of the position.
fn json_error(error: &serde_json::Error) -> TextError {
    let message = error.to_string();
    match message.split(" at line ").next().unwrap_or_default() {
        "recursion limit exceeded" => TextError::new(error.line(), TextProblem::TooDeep),
        problem => TextError::new(
            error.line(),
            TextProblem::JsonSyntax {
                message: problem.into(),
            },
        ),
    }
}

/// Cuts at `---` lines before parsing, so each document has its own anchors and may have its own
/// BOM.
fn yaml_stream(
    text: &str,
    budget: &mut Budget,
    take: &mut impl FnMut(ParsedDocument) -> Result<(), TextError>,
) -> Result<(), TextError> {
    let mut chunk = String::new();
    let mut lines_above = 0;
    for (index, line) in text.lines().chain(["---"]).enumerate() {
        // Files that were concatenated still have their BOMs.
        let line = line.trim_start_matches('\u{feff}');
        let Some(rest) = line.strip_prefix("---") else {
            chunk.extend([line, "\n"]);
            continue;
        };
        if !rest.trim().is_empty() && !rest.trim().starts_with('#') {
            return Err(TextError::new(index + 1, TextProblem::TextAfterSeparator));
        }
        let mut reader = yaml::Reader::new(&chunk, budget);
        while let Some(mut document) = reader
            .next_document()
            .map_err(|error| error.below(lines_above))?
        {
            document.line += lines_above;
            take(document)?;
        }
        drop(reader);
        chunk.clear();
        lines_above = index + 1;
    }
    Ok(())
}

/// Checks the depth of nesting, and turns whole floats into integers as kubectl does.
fn normalise(value: &mut Value, depth: usize) -> Result<(), TextProblem> {
    if depth > MAX_DEPTH {
        return Err(TextProblem::TooDeep);
    }
    match value {
        Value::Array(items) => {
            for item in items {
                normalise(item, depth + 1)?;
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                normalise(field, depth + 1)?;
            }
        }
        Value::Number(number) => make_integer_if_whole(number, Digits::Shortest),
        _ => {}
    }
    Ok(())
}

fn line_at(text: &str, offset: usize) -> usize {
    text[..offset].matches('\n').count() + 1
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(text: impl AsRef<[u8]>) -> Vec<Value> {
        let mut values = Vec::new();
        read(text.as_ref(), &mut Budget::default(), |document| {
            values.push(document.value);
        })
        .unwrap();
        values
    }

    fn error(text: impl AsRef<[u8]>) -> String {
        read(text.as_ref(), &mut Budget::default(), drop)
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn scalars_mean_what_they_mean_to_kubectl() {
        let table = json!({
            "0644": 420, "0o644": 420, "0x1F": 31, "0b11": 3, "-010": -8, "+7": 7, "1_000": 1000,
            "089": 89, "1e3": 1000, "1.0": 1, "1_000.5": 1000.5, ".5": 0.5, "5.": 5,
            "18446744073709551615": u64::MAX,
            "yes": true, "on": true, "y": true, "no": false, "off": false, "n": false,
            "~": null, "": null,
            "yEs": "yEs", "tRue": "tRue", "123e456": "123e456", "12:30": "12:30",
            "2024-01-02": "2024-01-02", "=": "=", "+inf": "+inf", "0x": "0x", "0x+1": "0x+1",
            "1.2.3": "1.2.3", "_1": "_1", "'0644'": "0644",
            "!!str 1": "1", "!!int '3'": 3, "!!float 2": 2, "!!binary aGk=": "hi",
            "!custom on": "on",
        });
        for (text, expected) in table.as_object().unwrap() {
            assert_eq!(
                values(format!("v: {text}")),
                [json!({"v": expected})],
                "{text}"
            );
        }
    }

    #[test]
    fn keys_and_merges_mean_what_they_mean_to_kubectl() {
        for (text, expected) in [
            (
                "on: a\n0x10: b\n010: c\n9000: d",
                json!({"true": "a", "16": "b", "8": "c", "9000": "d"}),
            ),
            (
                "1.50: a\n1e7: b\n2.0: c",
                json!({"1.5": "a", "1e+07": "b", "2": "c"}),
            ),
            ("a: 1\na: 2", json!({"a": 2})),
            (
                "a: own\n<<: {a: merged, b: merged}\nb: own",
                json!({"a": "merged", "b": "own"}),
            ),
            (
                "<<: [{a: first}, {a: second, b: second}]",
                json!({"a": "first", "b": "second"}),
            ),
            (
                "a: &x {k: v}\nb: {<<: *x}\n'<<': *x",
                json!({"a": {"k": "v"}, "b": {"k": "v"}, "<<": {"k": "v"}}),
            ),
        ] {
            assert_eq!(values(text), [expected], "{text}");
        }
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [json!({"a": "x\n"}), json!({"b": 1})];
        for text in [
            "a: |\n  x\n---\nb: 1",
            "\u{feff}a: |\r\n  x\r\n--- # note\r\nb: 1\r\n",
            "---\n# nothing\n---\nnull\n---\na: |\n  x\n---\n\u{feff}b: 1\n---\n",
            "a: |\n  x\n\u{feff}---\nb: 1\n...\n",
            "{\"a\": \"x\\n\"}\n{\"b\": 1.0}",
            "{\"a\": \"x\\n\"}\n---\n{b: 1}",
            "\n[\n\t{\"a\": \"x\\n\"},\n\t{\"b\": 1}\n]",
        ] {
            assert_eq!(values(text), expected, "{text:?}");
        }
        let utf16: Vec<u8> = "\u{feff}a: |\n  x\n---\nb: 1"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        assert_eq!(values(utf16), expected);
        assert!(values("").is_empty() && values(" []").is_empty());
    }

    #[test]
    fn an_error_gives_the_line_and_none_of_the_text() {
        for (text, expected) in [
            (
                "a: 1\n---\nb: 1\nc: @HUSH",
                "line 4: a value starts with a reserved character",
            ),
            ("a: 1\n---\n\nb: *HUSH", "line 4: "),
            ("a: 1\n--- HUSH", "line 2: only a comment may follow"),
            ("a:\n  b: {{ .HUSH }}", "line 2: a key must be text"),
            (
                "a: &x [*x]",
                "line 1: an alias stands inside its own anchor",
            ),
            ("a: !!int HUSH", "line 1: a value does not fit its tag"),
            ("a: .inf", "line 1: JSON has no infinity"),
            ("[\n{\"a\": 1},\n{\"b\": HUSH}]", "line 3: invalid JSON"),
            ("[{\"a\": \"HUSH\"}", "line 1: invalid JSON"),
        ] {
            let error = error(text);
            assert!(
                error.starts_with(expected) && !error.contains("HUSH"),
                "{text:?}: {error}"
            );
        }
        assert!(error(b"a: 1\nb: caf\xe9").starts_with("line 2: this is not UTF-8"));
    }

    #[test]
    fn values_are_limited_in_each_document_and_punctuation_in_text_is_none() {
        let maps = |count| format!("{{\"a\": [{}0]}}", "{\"b\":0},".repeat(count));
        for start in ["", "---\n"] {
            let refusal = error(format!("{start}{}", maps(91_000)));
            assert!(refusal.contains("limit of 1000000 values"), "{refusal}");
            assert_eq!(
                values(format!("{start}{}\n", maps(60_000)).repeat(2)).len(),
                2
            );
        }
        let aliases = format!("a: &a [{}]\nb: [{}]", "{},".repeat(900), "*a,".repeat(109));
        assert!(
            error(format!("c: [{}]\n{aliases}", "{},".repeat(2000))).contains("1000000 values")
        );
        assert_eq!(
            values(json!({"a": "\\\"{,".repeat(200_000)}).to_string()).len(),
            1
        );
    }

    #[test]
    fn input_past_a_limit_is_refused() {
        let nested = |levels| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
        assert_eq!(values(format!("a: {}", nested(MAX_DEPTH))).len(), 1);
        for levels in [MAX_DEPTH + 2, 200, 100_000] {
            for text in [
                format!("a: {}", nested(levels)),
                format!("{{\"a\": {}}}", nested(levels)),
            ] {
                assert!(error(text).contains("limit of 100 levels"), "{levels}");
            }
        }
        let laughs: Vec<_> = (1..30)
            .map(|n| format!("k{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1))
            .collect();
        assert!(error(format!("k0: &a0 ha\n{}", laughs.concat())).contains("aliases expand past"));
        assert!(
            error(format!(
                "a: &a {}\nb: [{}]",
                "x".repeat(1 << 19),
                "*a,".repeat(20)
            ))
            .contains("aliases expand")
        );
        assert!(error("a: 1\n---\n".repeat(10_001)).contains("limit of 10000 documents"));
    }
}
