//! Finds one chart's versions in a Helm repository's index. An index can have tens of megabytes, so
//! it is parsed as it arrives, and only those versions are kept.

use std::cell::Cell;

use encoding_rs::UTF_8;
use granit_parser::{Event, Parser};

use super::FetchError;
use super::limits::MAX_LISTING_BYTES;

/// The parser holds a whole value in memory.
const MAX_VALUE_BYTES: usize = 4 << 20;
/// It also remembers every anchor.
const BYTES_PER_ANCHOR: usize = 80;

#[derive(Debug, Default, PartialEq)]
pub struct IndexEntry {
    pub version: String,
    /// In hex.
    pub digest: Option<String>,
    pub url: Option<String>,
}

/// Where the parser is, in one of the collections that it has open.
enum Place {
    Item,
    BeforeKey,
    Under(String),
}

/// This blocks for as long as `pieces` does.
pub fn versions_of(
    chart: &str,
    pieces: impl Iterator<Item = impl AsRef<[u8]>>,
) -> Result<Vec<IndexEntry>, FetchError> {
    let mut decoder = UTF_8.new_decoder_with_bom_removal();
    let since_last_event = Cell::new(0);
    let is_too_long = Cell::new(false);
    let text = pieces.map_while(|piece| {
        let piece = piece.as_ref();
        is_too_long.set(since_last_event.get() > MAX_VALUE_BYTES);
        since_last_event.set(since_last_event.get() + piece.len());
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(piece.len())?);
        let _ = decoder.decode_to_string(piece, &mut text, false);
        (!is_too_long.get()).then(|| text.chars().collect::<Vec<_>>())
    });
    let options = granit_parser::options! { emit_comments: false };
    let mut finder = Finder::new(chart);
    for event in Parser::new_from_iter_with_options(text.flatten().fuse(), options) {
        since_last_event.set(0);
        if is_too_long.get() {
            return Err(too_large("a value in the index", MAX_VALUE_BYTES));
        }
        let (event, _) = event.map_err(|_| FetchError::Malformed("the index".into()))?;
        finder.take(event);
        if finder.kept_bytes > MAX_LISTING_BYTES {
            return Err(too_large("the chart's list of versions", MAX_LISTING_BYTES));
        }
    }
    if !finder.has_entries {
        return Err(FetchError::Malformed("the index".into()));
    }
    Ok(finder.found)
}

fn too_large(what: &str, limit: usize) -> FetchError {
    let what = what.into();
    FetchError::TooLarge { what, limit }
}

struct Finder<'a> {
    chart: &'a str,
    path: Vec<Place>,
    has_entries: bool,
    found: Vec<IndexEntry>,
    kept_bytes: usize,
}

impl<'a> Finder<'a> {
    fn new(chart: &'a str) -> Self {
        Self {
            chart,
            path: Vec::new(),
            has_entries: false,
            found: Vec::new(),
            kept_bytes: 0,
        }
    }

    fn take(&mut self, event: Event<'_>) {
        if event.anchor_id().is_some() {
            self.kept_bytes += BYTES_PER_ANCHOR;
        }
        match event {
            Event::MappingStart { .. } => {
                if matches!(self.below_version(), Some([])) {
                    self.found.push(IndexEntry::default());
                    self.kept_bytes += size_of::<IndexEntry>();
                }
                self.path.push(Place::BeforeKey);
            }
            Event::SequenceStart { .. } => self.path.push(Place::Item),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                self.path.pop();
                self.pass_node("");
            }
            Event::Scalar { value, .. } => {
                self.keep(&value);
                self.pass_node(&value);
            }
            Event::Alias { .. } => self.pass_node(""),
            _ => {}
        }
    }

    /// The rest of the path, if it leads into one of the chart's versions.
    fn below_version(&self) -> Option<&[Place]> {
        match &self.path[..] {
            [
                Place::Under(top),
                Place::Under(chart),
                Place::Item,
                rest @ ..,
            ] => (top == "entries" && chart == self.chart).then_some(rest),
            _ => None,
        }
    }

    fn keep(&mut self, value: &str) {
        let field = match self.below_version() {
            Some([Place::Under(field)] | [Place::Under(field), Place::Item]) => field.clone(),
            _ => return,
        };
        let Some(entry) = self.found.last_mut().filter(|_| !value.is_empty()) else {
            return;
        };
        match field.as_str() {
            "version" => entry.version = value.into(),
            "digest" => entry.digest = Some(value.into()),
            "urls" if entry.url.is_none() => entry.url = Some(value.into()),
            _ => return,
        }
        self.kept_bytes += value.len();
    }

    /// In a map, keys and values take turns.
    fn pass_node(&mut self, text: &str) {
        let is_top = self.path.len() == 1;
        match self.path.last_mut() {
            Some(place @ Place::BeforeKey) => {
                self.has_entries |= is_top && text == "entries";
                *place = Place::Under(text.into());
            }
            Some(place @ Place::Under(_)) => *place = Place::BeforeKey,
            Some(Place::Item) | None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const YAML: &str = "
apiVersion: v1
entries:
  other:
  - {version: 9.0.0, urls: [other.tgz]}
  web:
  - description: grüße
    dependencies: [{name: web, version: 8.0.0}]
    version: 1.10
    digest: abc
    urls:
    - first.tgz
    - second.tgz
";

    #[test]
    fn only_the_charts_own_fields_are_kept_however_the_text_is_cut() {
        let json =
            r#"{"entries":{"web":[{"version":"1.10","digest":"abc","urls":["first.tgz"]}]}}"#;
        let expected = [IndexEntry {
            version: "1.10".into(),
            digest: Some("abc".into()),
            url: Some("first.tgz".into()),
        }];
        for (index, size) in [(YAML, 1), (YAML, 1000), (json, 7)] {
            let found = versions_of("web", index.as_bytes().chunks(size));
            assert_eq!(found.unwrap(), expected);
        }
    }

    #[test]
    fn a_page_that_is_no_index_is_not_read_as_an_empty_one() {
        for page in ["<html>Log in</html>", "entries: {web: [", ""] {
            let error = versions_of("web", [page].into_iter()).unwrap_err();
            assert_eq!(error.to_string(), "the index is not valid");
        }
    }

    #[test]
    fn a_value_without_an_end_is_given_up() {
        let piece = "x".repeat(1 << 16);
        let pieces = std::iter::once("entries: ").chain(std::iter::repeat(piece.as_str()));
        let error = versions_of("web", pieces).unwrap_err().to_string();
        assert!(error.contains("limit of 4 MiB"), "{error}");
    }
}
