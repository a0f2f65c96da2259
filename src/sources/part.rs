//! One entry of `spec.resources` with its content: what a revision is made of, and what it stores.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::{FetchedSource, FromSource, HubContents};
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::source::{SourceKind, SourceRef};
use crate::payload::{Sensitivity, Values, digest};

/// The keys of a chart's part. This is a stored format.
const ARCHIVE_KEY: &str = "chart.tgz";
const VALUES_PREFIX: &str = "values-";

/// A source as an AddonSet reads it: its bytes, with `data` and `binaryData` alike.
pub struct SourceContent {
    pub uid: String,
    /// It has the label that makes `clusterctl move` take it along.
    pub movable: bool,
    pub values: Values,
    /// A digest of the keys and the values.
    fingerprint: String,
}

impl SourceContent {
    pub fn new(mut source: FetchedSource) -> Self {
        source.values.append(&mut source.binary);
        let parts = source
            .values
            .iter()
            .flat_map(|(key, value)| [key.as_bytes(), value]);
        Self {
            fingerprint: digest::of::<32>(parts),
            uid: source.uid,
            movable: source.movable,
            values: source.values,
        }
    }
}

/// `None` if there are no contents. This is what `status.observedSources` has.
pub fn digest_of_contents(contents: &HubContents) -> Option<String> {
    let describe = |(source, content): (&SourceRef, &Result<Arc<SourceContent>, _>)| {
        format!(
            "{source} {}",
            content.as_ref().map_or("", |it| &it.fingerprint)
        )
    };
    let sorted: BTreeSet<_> = contents.iter().map(describe).collect();
    (!sorted.is_empty()).then(|| digest::of::<12>(sorted))
}

impl FromSource for SourceContent {
    fn from_source(source: FetchedSource, _: Option<Arc<Self>>) -> Arc<Self> {
        Self::new(source).into()
    }
}

#[derive(Clone)]
pub struct RevisionPart {
    /// Only the [content](SourceSpec::content) of the entry.
    pub resource: SourceSpec,
    pub source: Arc<SourceContent>,
}

impl RevisionPart {
    pub fn manifests(resource: &SourceSpec, source: Arc<SourceContent>) -> Self {
        Self {
            resource: resource.content(),
            source,
        }
    }

    /// `values_from` has the file of each entry of `release.valuesFrom`.
    pub fn chart(resource: &SourceSpec, archive: Vec<u8>, values_from: Vec<Vec<u8>>) -> Self {
        let files = values_from.into_iter().enumerate();
        let mut values: Values = files
            .map(|(index, file)| (format!("{VALUES_PREFIX}{index:03}"), file))
            .collect();
        values.insert(ARCHIVE_KEY.into(), archive);
        let source = SourceContent::new(FetchedSource::of_values(values));
        Self::manifests(resource, source.into())
    }

    /// The chart's archive. `None` if the part is not a chart.
    pub fn archive(&self) -> Option<&[u8]> {
        let archive = self.source.values.get(ARCHIVE_KEY)?;
        self.resource.is_chart().then_some(archive)
    }

    /// Confidential if its content or any of its values come from a Secret.
    pub fn sensitivity(&self) -> Sensitivity {
        let mut inputs = self.resource.hub_inputs();
        Sensitivity::confidential_if(inputs.any(|input| input.kind == SourceKind::Secret))
    }

    pub fn values_files(&self) -> impl Iterator<Item = &[u8]> {
        let files = self.source.values.iter();
        let files = files.filter(|(key, _)| key.starts_with(VALUES_PREFIX));
        files.map(|(_, file)| file.as_slice())
    }

    /// What a revision's id covers of it. This is a stored format.
    pub(super) fn identifying_fields(&self) -> impl Iterator<Item = String> {
        let resource = &self.resource;
        let has_settings = resource.is_chart() || !resource.patches.is_empty();
        let settings =
            has_settings.then(|| json!([resource.release, resource.patches]).to_string());
        let fields = [
            resource.to_string(),
            resource.template.to_string(),
            self.source.fingerprint.clone(),
        ];
        fields.into_iter().chain(settings)
    }
}
