//! What one cluster is meant to have of one revision.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;

use super::charts::RenderedRelease;
use crate::api::outfitter::addon_release::RenderBasis;
use crate::api::{Interner, Key};
use crate::apply::marks;
use crate::payload::{Identity, Listing, Manifest, ManifestError, Sensitivity, digest};

static RENDERED_OBJECTS: Interner<DesiredObject> = Interner::new();

/// Clusters for which a revision renders the same share one.
#[derive(Default)]
pub struct Desired {
    pub objects: Vec<Arc<DesiredObject>>,
    pub listing: Arc<Listing>,
    /// The hooks that the sources have and that are never sent. If a cluster has one from before,
    /// it is neither written, judged nor pruned.
    pub withheld: Arc<Listing>,
    /// The names of the revision's sources, such as `ConfigMap cni`.
    pub sources: Vec<Arc<str>>,
    /// Its charts. Their objects, apart from hooks, are among the `objects`.
    pub releases: Vec<Arc<RenderedRelease>>,
    /// `None` if it has no chart.
    pub basis: Option<Box<RenderBasis>>,
    /// Holding these keeps them in the cache of patched sources.
    pub(super) _patched: Vec<Arc<Vec<Arc<DesiredObject>>>>,
    /// How much it counts toward the limit on all renderings of its revision.
    pub(super) excess_bytes: usize,
}

impl Desired {
    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.objects.iter().map(|object| &object.manifest.identity)
    }

    pub fn find(&self, identity: &Identity) -> Option<&DesiredObject> {
        let found = self
            .objects
            .iter()
            .find(|object| object.manifest.identity == *identity);
        found.map(Arc::as_ref)
    }
}

/// A manifest with the marks of its set.
#[derive(Clone)]
pub struct DesiredObject {
    pub manifest: Arc<Manifest>,
    /// What its version annotation says: a digest of the manifest. This is a stored format.
    pub version: String,
    /// The first source that lists it.
    pub source: Arc<str>,
}

impl DesiredObject {
    pub(super) fn new(
        set: &Key,
        source: &Arc<str>,
        object: Value,
        sensitivity: Sensitivity,
    ) -> Result<Self, ManifestError> {
        let unmarked = Manifest::new(object, sensitivity)?;
        let mut object = unmarked.object();
        marks::stamp(&mut object, set)?;
        // A run that passes to another set keeps its version, and so is not run again.
        let version = if runs_once(&unmarked.identity) {
            digest::of::<12>([&unmarked.body])
        } else {
            digest::of::<12>([object.to_string()])
        };
        marks::stamp_version(&mut object, &version)?;
        let manifest = Manifest {
            body: object.to_string().into(),
            ..unmarked
        };
        Ok(Self {
            manifest: manifest.into(),
            version,
            source: Arc::clone(source),
        })
    }

    /// The one copy in memory of the objects that equal this one.
    pub(super) fn shared(self) -> Arc<Self> {
        RENDERED_OBJECTS.share(self.into())
    }

    /// A hook, with a version that tells this `run` of it from every other.
    pub fn for_run(&self, run: &str) -> Self {
        let version = digest::of::<12>([&self.version, run]);
        let mut object = self.manifest.object();
        // This cannot fail, since the manifest has its marks already.
        marks::stamp_version(&mut object, &version).ok();
        let manifest = Manifest {
            body: object.to_string().into(),
            ..Manifest::clone(&self.manifest)
        };
        Self {
            manifest: manifest.into(),
            version,
            source: Arc::clone(&self.source),
        }
    }
}

impl PartialEq for DesiredObject {
    fn eq(&self, other: &Self) -> bool {
        self.manifest == other.manifest && self.source == other.source
    }
}

impl Eq for DesiredObject {}

impl Hash for DesiredObject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.version.hash(state);
    }
}

/// Jobs and Pods run to an end, and are often deleted soon after.
pub fn runs_once(object: &Identity) -> bool {
    object.is("batch", "Job") || object.is("", "Pod")
}
