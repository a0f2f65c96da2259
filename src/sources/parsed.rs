//! A source as a ClusterResourceSet reads it: hashed and parsed once, for all sets and clusters.

use std::sync::Arc;

use super::{FetchedSource, FromSource};
use crate::payload::{self, Manifest, SourceError, digest};

#[derive(Debug, PartialEq)]
pub struct ParsedSource {
    pub uid: String,
    /// The hash that bindings record.
    pub hash: String,
    pub manifests: Result<Vec<Arc<Manifest>>, SourceError>,
    pub has_binary_data: bool,
    /// Unlike the hash, this also covers the keys and where each value ends.
    fingerprint: String,
}

impl ParsedSource {
    pub fn new(source: &FetchedSource) -> Arc<Self> {
        Arc::new(Self {
            uid: source.uid.clone(),
            hash: digest::source_hash(&source.values),
            manifests: payload::parse(&source.values, source.sensitivity),
            has_binary_data: !source.binary.is_empty(),
            fingerprint: fingerprint(source),
        })
    }
}

impl FromSource for ParsedSource {
    fn from_source(source: FetchedSource, previous: Option<Arc<Self>>) -> Arc<Self> {
        match previous {
            // Only the metadata has changed, as it does when a set becomes an owner.
            Some(previous) if previous.fingerprint == fingerprint(&source) => previous,
            _ => Self::new(&source),
        }
    }
}

fn fingerprint(source: &FetchedSource) -> String {
    let has_no_binary = [u8::from(source.binary.is_empty())];
    let values = source
        .values
        .iter()
        .flat_map(|(key, value)| [key.as_bytes(), value]);
    digest::of::<32>(
        [source.uid.as_bytes(), &has_no_binary]
            .into_iter()
            .chain(values),
    )
}
