//! One version of a set's content. It is parsed once, and clusters share all that no template touches.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::api::Key;
use crate::api::outfitter::addon_set::{SourceSpec, Strategy};
use crate::api::source::SourceKind;
use crate::apply::marks;
use crate::payload::{
    self, Adopted, Expressions, Identity, Keep, Listing, Manifest, ManifestError, Sensitivity,
    Template, Values, digest, gzip,
};
use crate::sources::{Content, Reading};

/// For all sources of a set together, unpacked.
pub const MAX_BYTES: usize = 32 << 20;

/// A source as an AddonSet reads it: its bytes.
pub struct SourceContent {
    pub uid: String,
    pub movable: bool,
    pub values: Arc<Values>,
    /// A digest of the keys and the values.
    pub fingerprint: String,
}

impl SourceContent {
    pub fn new(mut content: Content) -> Self {
        content.values.append(&mut content.binary);
        let fingerprint = digest::of::<32>(
            content
                .values
                .iter()
                .flat_map(|(key, value)| [key.as_bytes(), value]),
        );
        Self {
            uid: content.uid,
            movable: content.movable,
            values: content.values.into(),
            fingerprint,
        }
    }
}

impl Reading for SourceContent {
    fn read(content: Content, _: Option<Arc<Self>>) -> Arc<Self> {
        Self::new(content).into()
    }
}

#[derive(Clone)]
pub struct RevisionPart {
    pub resource: SourceSpec,
    pub source: Arc<SourceContent>,
}

pub struct Revision {
    pub id: String,
    pub parts: Vec<RevisionPart>,
    set: Key,
    parsed: Vec<Parsed>,
    /// What every cluster gets if there is no template, under ApplyOnce and otherwise.
    common: [OnceLock<Arc<Desired>>; 2],
}

struct Parsed {
    name: Arc<str>,
    sensitivity: Sensitivity,
    expressions: Expressions,
    objects: Vec<Result<Template, Arc<Manifest>>>,
}

/// What one cluster is meant to have, with the set's marks.
#[derive(Default)]
pub struct Desired {
    pub wishes: Vec<DesiredObject>,
    pub listing: Listing,
    pub sources: Vec<Arc<str>>,
}

pub struct DesiredObject {
    pub manifest: Arc<Manifest>,
    pub digest: String,
    /// For a Job or Pod, what its version annotation says.
    pub version: Option<String>,
    /// The first source that lists it.
    pub source: Arc<str>,
}

/// Jobs and Pods run to an end, and are often gone soon after.
pub fn runs_once(object: &Identity) -> bool {
    object.is("batch", "Job") || object.is("", "Pod")
}

impl Revision {
    /// The id covers the sources' names, keys, bytes and template flags.
    pub fn id(parts: &[RevisionPart]) -> String {
        let fields = |RevisionPart { resource, source }: &RevisionPart| {
            [
                resource.source.to_string(),
                resource.template.to_string(),
                source.fingerprint.clone(),
            ]
        };
        digest::of::<12>(parts.iter().flat_map(fields))
    }

    /// It blocks.
    pub fn parse(set: &Key, parts: Vec<RevisionPart>) -> Result<Self, String> {
        let mut room = MAX_BYTES;
        let parse = |part: &RevisionPart| {
            Parsed::new(set, part, &mut room)
                .map_err(|problem| format!("{}: {problem}", part.resource.source))
        };
        let parsed = parts.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self {
            id: Self::id(&parts),
            parts,
            set: set.clone(),
            parsed,
            common: Default::default(),
        })
    }

    pub fn is_templated(&self) -> bool {
        self.parsed
            .iter()
            .flat_map(|source| &source.objects)
            .any(Result::is_ok)
    }

    /// Its objects, with any template in a name as it was written.
    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        let objects = self.parsed.iter().flat_map(|source| &source.objects);
        objects.map(|object| {
            object
                .as_ref()
                .map_or_else(|plain| &plain.identity, |template| &template.identity)
        })
    }

    /// What every cluster is meant to have, if that is the same for all and has been worked out.
    pub fn common(&self, strategy: Strategy) -> Option<Arc<Desired>> {
        self.common[usize::from(strategy == Strategy::ApplyOnce)]
            .get()
            .cloned()
    }

    /// What the cluster with this `document` is meant to have. With templates, it blocks.
    pub fn desired(&self, strategy: Strategy, document: &str) -> Result<Arc<Desired>, String> {
        if let Some(desired) = self.common(strategy) {
            return Ok(desired);
        }
        let is_once = strategy == Strategy::ApplyOnce;
        let common = &self.common[usize::from(is_once)];
        let cluster: Value = serde_json::from_str(document).unwrap_or_default();
        let render = |source: &Parsed| {
            source
                .render(&self.set, &cluster)
                .map_err(|it| format!("{}: {it}", source.name))
        };
        let sources: Vec<_> = self.parsed.iter().map(render).collect::<Result<_, _>>()?;
        let keep = if is_once { Keep::First } else { Keep::Last };
        let shares = payload::bundle(&sources.iter().map(Vec::as_slice).collect::<Vec<_>>(), keep);

        let (mut desired, mut taken) = (Desired::default(), HashSet::new());
        for (source, share) in self.parsed.iter().zip(shares) {
            for manifest in share
                .objects
                .into_iter()
                .filter(|manifest| taken.insert(Arc::as_ptr(manifest)))
            {
                let annotation = || {
                    manifest.object()["metadata"]["annotations"][marks::VERSION]
                        .as_str()
                        .map(Into::into)
                };
                let version = runs_once(&manifest.identity).then(annotation).flatten();
                let (digest, source) =
                    (digest::of::<12>([&manifest.body]), Arc::clone(&source.name));
                desired.wishes.push(DesiredObject {
                    manifest,
                    digest,
                    version,
                    source,
                });
            }
            desired.sources.push(Arc::clone(&source.name));
        }
        desired.listing = desired
            .wishes
            .iter()
            .map(|wish| wish.manifest.identity.clone())
            .collect();
        Ok(if self.is_templated() {
            desired.into()
        } else {
            Arc::clone(common.get_or_init(|| desired.into()))
        })
    }
}

impl Parsed {
    fn new(
        set: &Key,
        RevisionPart { resource, source }: &RevisionPart,
        room: &mut usize,
    ) -> Result<Self, String> {
        let values = gzip::unpack_values(&source.values).map_err(|error| error.to_string())?;
        let past = || {
            format!(
                "the set's sources together are past the limit of {} MiB",
                MAX_BYTES >> 20
            )
        };
        *room = room
            .checked_sub(values.values().map(Vec::len).sum())
            .ok_or_else(past)?;
        let (sensitivity, mut expressions) = (
            Sensitivity::confidential_if(resource.source.kind == SourceKind::Secret),
            Expressions::default(),
        );
        let objects = payload::parse_with(&values, |object| {
            match if resource.template {
                expressions.adopt(object, sensitivity)?
            } else {
                Adopted::Plain(object)
            } {
                Adopted::Templated(template) => Ok(Ok(template)),
                Adopted::Plain(plain) => Ok(Err(marked(set, plain, sensitivity)?)),
            }
        })
        .map_err(|error| error.to_string())?;
        if objects.is_empty() {
            return Err("it has no objects".into());
        }
        Ok(Self {
            name: resource.source.to_string().into(),
            sensitivity,
            expressions,
            objects,
        })
    }

    fn render(&self, set: &Key, cluster: &Value) -> Result<Vec<Arc<Manifest>>, String> {
        let templates: Vec<_> = self.objects.iter().flatten().collect();
        let rendered = if templates.is_empty() {
            Vec::new()
        } else {
            self.expressions
                .evaluate(cluster)
                .and_then(|values| self.expressions.fill(templates, &values))
                .map_err(|error| error.to_string())?
        };
        let mut rendered = rendered.into_iter();
        let manifest = |object: &Result<Template, Arc<Manifest>>| match object {
            Ok(template) => marked(set, rendered.next().unwrap_or_default(), self.sensitivity)
                .map_err(|problem| format!("{} as rendered: {problem}", template.identity.kind)),
            Err(plain) => Ok(Arc::clone(plain)),
        };
        self.objects.iter().map(manifest).collect()
    }
}

fn marked(
    set: &Key,
    object: Value,
    sensitivity: Sensitivity,
) -> Result<Arc<Manifest>, ManifestError> {
    let plain = Manifest::new(object, sensitivity)?;
    let (mut object, version) = (
        plain.object(),
        runs_once(&plain.identity).then(|| digest::of::<12>([&plain.body])),
    );
    marks::stamp(&mut object, set, version.as_deref())?;
    Ok(Manifest {
        body: object.to_string().into(),
        ..plain
    }
    .into())
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn part(name: &str, template: bool, key: &str, bytes: &[u8]) -> RevisionPart {
        let resource = serde_json::from_value(
            json!({"kind": "ConfigMap", "name": name, "template": template}),
        )
        .unwrap();
        let content = Content {
            values: [(key.into(), bytes.into())].into(),
            ..Content::default()
        };
        RevisionPart {
            resource,
            source: SourceContent::new(content).into(),
        }
    }

    const SECRET: &str =
        "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: '${cluster.name}'}}";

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
    fn a_template_is_filled_before_a_secret_is_encoded_and_only_if_asked_for() {
        let value = |template| {
            let parts = vec![part("a", template, "k.gz", &gzip::pack(SECRET.as_bytes()))];
            let desired = Revision::parse(&Key::new("n", "s"), parts)
                .unwrap()
                .desired(Strategy::Enforce, r#"{"name": "east"}"#);
            desired.unwrap().wishes[0].manifest.object()["data"]["a"].clone()
        };
        assert_eq!(
            [true, false].map(value),
            ["ZWFzdA==", "JHtjbHVzdGVyLm5hbWV9"]
        );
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
            let error = Revision::parse(
                &Key::new("n", "s"),
                vec![part("a", false, "k", text.as_bytes())],
            )
            .err()
            .unwrap();
            assert!(error.contains(cause), "{error}");
        }
    }
}
