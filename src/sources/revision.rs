//! One version of an AddonSet's content, parsed once for all its clusters.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::charts::{ChartError, ChartSource};
use super::render::{MAX_EXCESS_BYTES, RenderCache};
use super::settings::WrittenSettings;
use super::{DesiredObject, PARSERS, RevisionPart, ValueError};
use crate::api::Key;
use crate::payload::gzip::{self, GzipError};
use crate::payload::{
    self, Adopted, Expressions, Identity, MAX_SET_BYTES, ManifestError, ObjectError, Sensitivity,
    SetBudget, SourceError, Template, TemplateError, TextError, digest,
};

/// Why a revision cannot be read, or cannot be rendered for a cluster.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RevisionError {
    #[error("{name}: {problem}")]
    Source {
        name: String,
        problem: Box<ParseProblem>,
    },
    #[error("{name}: {problem}")]
    Template {
        name: Arc<str>,
        problem: Box<RenderProblem>,
    },
    #[error("{name}: {error}")]
    Chart {
        name: Arc<str>,
        error: Box<ChartError>,
    },
    #[error(transparent)]
    Value(#[from] Box<ValueError>),
    #[error("revision {id}: its Secret {secret} is gone or damaged")]
    Lost { id: String, secret: String },
    #[error("revision {id} has not been read yet")]
    NotRead { id: String },
    #[error("the parser failed")]
    Crashed,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ParseProblem {
    #[error(transparent)]
    Unpack(#[from] GzipError),
    #[error("the set's sources together are past the limit of {} MiB", MAX_SET_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Invalid(#[from] SourceError),
    #[error("it has no objects")]
    NoObjects,
    #[error("{name}, {error}")]
    InvalidValues { name: String, error: TextError },
    #[error("release.values must be a map, or a string of YAML")]
    ValuesNotAMap,
    #[error("patches[{index}], {error}")]
    InvalidPatch { index: usize, error: TextError },
    #[error(transparent)]
    Expression(#[from] TemplateError),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RenderProblem {
    #[error(transparent)]
    Expression(#[from] TemplateError),
    #[error(
        "the objects that differ between the set's clusters are together past the limit of {} MiB; \
         keep expressions out of large objects",
        MAX_EXCESS_BYTES >> 20
    )]
    FleetTooLarge,
    #[error("{0} may take its name or namespace from a Secret, and names are stored on the hub")]
    SecretInName(String),
    #[error("{object} as rendered: {error}")]
    InvalidResult {
        object: String,
        error: ManifestError,
    },
}

pub struct Revision {
    pub id: String,
    pub parts: Vec<RevisionPart>,
    pub(super) set: Key,
    pub(super) sources: Vec<SourceDocuments>,
    /// What it has used of the set's limits before any expression is filled in.
    pub(super) size: SetBudget,
    pub(super) rendered: RenderCache,
}

/// The objects of one source.
pub(super) struct SourceDocuments {
    pub name: Arc<str>,
    pub sensitivity: Sensitivity,
    pub expressions: Expressions,
    /// Empty for a chart.
    pub documents: Vec<SourceDocument>,
    pub settings: WrittenSettings,
    pub chart: Option<ChartSource>,
}

pub(super) enum SourceDocument {
    /// It is the same for every cluster.
    Plain(Arc<DesiredObject>),
    Templated(Template),
}

impl Revision {
    /// A digest of the sources' names, settings, keys and bytes. This is a stored format.
    pub fn id(parts: &[RevisionPart]) -> String {
        digest::of::<12>(parts.iter().flat_map(RevisionPart::identifying_fields))
    }

    /// Like [`Self::parse`], on a thread that may block.
    pub async fn parse_in_background(
        set: &Key,
        parts: Vec<RevisionPart>,
    ) -> Result<Self, RevisionError> {
        let set = set.clone();
        let parsed = PARSERS.run(move || Self::parse(&set, parts)).await;
        parsed.map_err(|_| RevisionError::Crashed)?
    }

    /// This blocks.
    pub fn parse(set: &Key, parts: Vec<RevisionPart>) -> Result<Self, RevisionError> {
        let mut bytes_left = MAX_SET_BYTES;
        let mut size = SetBudget::default();
        let mut sources = Vec::new();
        for part in &parts {
            let parsed = SourceDocuments::parse(set, part, &mut bytes_left, &mut size);
            sources.push(parsed.map_err(|problem| RevisionError::Source {
                name: part.resource.to_string(),
                problem: problem.into(),
            })?);
        }
        Ok(Self {
            id: Self::id(&parts),
            parts,
            set: set.clone(),
            sources,
            size,
            rendered: RenderCache::default(),
        })
    }

    pub fn is_templated(&self) -> bool {
        self.sources.iter().any(SourceDocuments::is_templated)
    }

    /// The names of the `values` that its templates read. `None` stands for any.
    pub fn values_read(&self) -> impl Iterator<Item = Option<&str>> {
        (self.sources.iter()).flat_map(|source| source.expressions.values_read())
    }

    /// Whether it has charts or patches.
    pub fn needs_renderer(&self) -> bool {
        let mut resources = self.parts.iter().map(|part| &part.resource);
        resources.any(|resource| resource.is_chart() || !resource.patches.is_empty())
    }

    /// The objects that its manifests may forbid to delete.
    pub fn kept(&self) -> impl Iterator<Item = &Identity> {
        self.documents()
            .filter(|document| match document {
                SourceDocument::Plain(object) => object.manifest.prunable == Some(false),
                SourceDocument::Templated(template) => template.may_be_kept,
            })
            .map(SourceDocument::identity)
    }

    /// A digest of what is [`kept`](Self::kept). `None` if nothing is.
    pub fn keeps(&self) -> Option<String> {
        let kept: BTreeSet<_> = self
            .kept()
            .map(|object| format!("{} {object}", object.group))
            .collect();
        (!kept.is_empty()).then(|| digest::of::<12>(kept))
    }

    /// Its objects, with any expression in a name as it was written.
    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        let is_withheld = |document: &SourceDocument| matches!(document, SourceDocument::Plain(object) if object.manifest.is_withheld());
        self.documents()
            .filter(move |document| !is_withheld(document))
            .map(SourceDocument::identity)
    }

    fn documents(&self) -> impl Iterator<Item = &SourceDocument> {
        self.sources.iter().flat_map(|source| &source.documents)
    }
}

impl SourceDocument {
    fn identity(&self) -> &Identity {
        match self {
            Self::Plain(object) => &object.manifest.identity,
            Self::Templated(template) => &template.identity,
        }
    }
}

impl SourceDocuments {
    fn parse(
        set: &Key,
        part: &RevisionPart,
        bytes_left: &mut usize,
        size: &mut SetBudget,
    ) -> Result<Self, ParseProblem> {
        let values = if part.resource.is_chart() {
            Cow::Borrowed(&part.source.values)
        } else {
            Cow::Owned(gzip::unpack_values(&part.source.values)?)
        };
        let bytes = values.values().map(Vec::len).sum();
        *bytes_left = bytes_left
            .checked_sub(bytes)
            .ok_or(ParseProblem::TooLarge)?;

        let name: Arc<str> = part.resource.to_string().into();
        let sensitivity = part.sensitivity();
        let mut expressions = Expressions::default();
        let settings = WrittenSettings::parse(part, &mut expressions, size)?;
        if part.resource.is_chart() {
            return Ok(Self {
                name,
                sensitivity,
                expressions,
                documents: Vec::new(),
                settings,
                chart: Some(ChartSource::new(set, part, sensitivity)),
            });
        }
        let read_document = |object: Value| -> Result<SourceDocument, ObjectError> {
            let adopted = if part.resource.template {
                expressions.adopt(object, sensitivity, size)?
            } else {
                Adopted::Plain(object)
            };
            Ok(match adopted {
                Adopted::Templated(template) => SourceDocument::Templated(template),
                Adopted::Plain(object) => {
                    let object = DesiredObject::new(set, &name, object, sensitivity)?;
                    size.count_object(object.manifest.body.len())?;
                    SourceDocument::Plain(object.into())
                }
            })
        };
        let documents = payload::parse_with(&values, read_document)?;
        if documents.is_empty() {
            return Err(ParseProblem::NoObjects);
        }
        Ok(Self {
            name,
            sensitivity,
            expressions,
            documents,
            settings,
            chart: None,
        })
    }

    pub fn is_templated(&self) -> bool {
        let mut documents = self.documents.iter();
        matches!(self.settings, WrittenSettings::Templated(_))
            || documents.any(|document| matches!(document, SourceDocument::Templated(_)))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;
    use crate::sources::{FetchedSource, SourceContent};

    /// The ConfigMap `name`, with one key.
    pub fn part(name: &str, template: bool, key: &str, bytes: &[u8]) -> RevisionPart {
        let resource = json!({"kind": "ConfigMap", "name": name, "template": template});
        let source = FetchedSource::of_values([(key.into(), bytes.into())].into());
        RevisionPart {
            resource: serde_json::from_value(resource).unwrap(),
            source: SourceContent::new(source).into(),
        }
    }

    #[test]
    fn the_id_covers_names_keys_bytes_and_flags() {
        let parts = [
            ("a", false, "k", "x"),
            ("b", false, "k", "x"),
            ("a", true, "k", "x"),
            ("a", false, "kx", ""),
            ("a", false, "k", "y"),
        ];
        let ids = parts.map(|(name, template, key, text)| {
            Revision::id(&[part(name, template, key, text.as_bytes())])
        });
        assert_eq!(HashSet::from(ids).len(), parts.len());
    }

    #[test]
    fn sources_that_each_fit_are_limited_together() {
        let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\n";
        let aliases = format!(
            "{pod}a: &a {}\nb: [{}]",
            "x".repeat(10_000),
            "*a,".repeat(700)
        );
        let list = format!(
            "kind: PodList\napiVersion: v1\nitems: [{}]",
            "{metadata: {name: p}},".repeat(7000)
        );
        let maps = format!("{pod}a: ${{1}}\nb: [{}]", "{},".repeat(40_000));
        let long = |number| format!("\n- ${{'{number}{}'}}", "x".repeat(4000));
        let expressions = format!("{pod}a:{}", (0..50).map(long).collect::<String>());
        for (text, fitting, limit) in [
            (aliases, 4, "renders past the limit of 32 MiB"),
            (list, 2, "limit of 20000 objects"),
            (maps, 2, "limit of 1000000 values"),
            (expressions, 2, "limit of 512 KiB"),
        ] {
            let part = |number: usize| part(&number.to_string(), true, "k", text.as_bytes());
            let parsed = Revision::parse(&Key::new("n", "s"), (0..100).map(part).collect());
            let error = parsed.err().unwrap().to_string();
            assert!(
                error.starts_with(&format!("ConfigMap {fitting}: ")),
                "{error}"
            );
            assert!(error.contains(limit), "{error}");
        }
    }

    #[test]
    fn a_source_that_cannot_be_used_is_named() {
        for (text, cause) in [
            ("# nothing", "ConfigMap a: it has no objects"),
            (
                "{apiVersion: v1, kind: Pod, metadata: {name: p, labels: []}}",
                "line 1: metadata.labels must be a map",
            ),
        ] {
            let parts = vec![part("a", false, "k", text.as_bytes())];
            let error = Revision::parse(&Key::new("n", "s"), parts)
                .err()
                .unwrap()
                .to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
