//! From `spec.resources` to the parts of a revision.
//!
//! The daemon and the commands get each source's content in their own way: the daemon from its
//! queues, and a command by waiting for it in [`Gatherer::gather`]. Both then [`assemble`] it.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::origins::{self, CredentialsError, FetchError, Fetched, Known, Origin, Origins};
use super::renderer::{RenderError, Renderer};
use super::{FetchedSource, Revision, RevisionPart, SourceContent, Unavailable, archive};
use crate::api::Key;
use crate::api::outfitter::addon_ledger::{AddonLedger, SourcePin, SourceVersion};
use crate::api::outfitter::addon_source::{SourceSpec, ValuesSource};
use crate::api::source::{SourceKind, SourceRef};
use crate::client::Client;

/// The ending of the key that holds a chart.
const ARCHIVE_SUFFIX: &str = ".tgz";

/// The ConfigMaps and Secrets that a set reads.
pub type HubContents = HashMap<SourceRef, Result<Arc<SourceContent>, Unavailable>>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{name}: {cause}")]
pub struct UnavailableSource {
    pub name: String,
    pub cause: SourceProblem,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SourceProblem {
    #[error(transparent)]
    Hub(#[from] Unavailable),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("its values in {name}: {cause}")]
    Values { name: SourceRef, cause: Unavailable },
    #[error("its values in {name}: there is no key {key}")]
    NoValuesKey { name: SourceRef, key: String },
    #[error("`release` is set, so it must have exactly one key that ends in {ARCHIVE_SUFFIX}")]
    NoArchive,
    #[error(transparent)]
    Chart(#[from] RenderError),
}

impl UnavailableSource {
    pub fn new(resource: &SourceSpec, cause: impl Into<SourceProblem>) -> Self {
        Self {
            name: resource.to_string(),
            cause: cause.into(),
        }
    }
}

/// A source's content from outside the hub.
#[derive(Clone)]
pub struct PinnedContent {
    pub pin: SourcePin,
    pub content: Arc<SourceContent>,
}

impl PinnedContent {
    /// What the revision holds for one of its pins.
    pub fn stored(pin: &SourcePin, revision: &Revision) -> Option<Self> {
        let mut fetched = (revision.parts.iter()).filter(|part| part.resource.on_hub().is_none());
        let part = fetched.find(|part| part.resource.name == pin.name)?;
        Some(Self {
            pin: pin.clone(),
            content: Arc::clone(&part.source),
        })
    }

    pub fn fetched(&self) -> Fetched {
        Fetched {
            found: self.pin.found.clone(),
            content: Arc::clone(&self.content),
        }
    }
}

/// Everything that one part is made from.
#[derive(Clone)]
pub struct SourceInput {
    resource: SourceSpec,
    pin: Option<SourcePin>,
    content: Arc<SourceContent>,
    values_from: Vec<Arc<SourceContent>>,
}

/// Contents are compared by address, which is cheap enough for every pass.
impl PartialEq for SourceInput {
    fn eq(&self, other: &Self) -> bool {
        let addresses = |input: &Self| -> Vec<_> {
            let contents = std::iter::once(&input.content).chain(&input.values_from);
            contents.map(Arc::as_ptr).collect()
        };
        self.resource == other.resource
            && self.pin == other.pin
            && addresses(self) == addresses(other)
    }
}

impl SourceInput {
    /// `pinned` is the content of a source that is not on the hub.
    pub fn new(
        resource: &SourceSpec,
        pinned: Option<PinnedContent>,
        hub: &HubContents,
    ) -> Result<Self, UnavailableSource> {
        let failure = |cause: SourceProblem| UnavailableSource::new(resource, cause);
        let read = |listed: Option<&SourceRef>| {
            let content = listed.and_then(|listed| hub.get(listed).cloned());
            content.unwrap_or(Err(Unavailable::Missing))
        };
        let (pin, content) = match pinned {
            Some(PinnedContent { pin, content }) => (Some(pin), Ok(content)),
            None => (None, read(resource.on_hub().as_ref())),
        };
        let values_from = resource.values_from().iter().map(|values| {
            let name = values.source.clone();
            read(Some(&name)).map_err(|cause| failure(SourceProblem::Values { name, cause }))
        });
        Ok(Self {
            resource: resource.clone(),
            pin,
            content: content.map_err(|cause| failure(cause.into()))?,
            values_from: values_from.collect::<Result<_, _>>()?,
        })
    }

    fn part(&self) -> Result<RevisionPart, SourceProblem> {
        let resource = &self.resource;
        if !resource.is_chart() {
            return Ok(RevisionPart::manifests(resource, Arc::clone(&self.content)));
        }
        let mut archives =
            (self.content.values.iter()).filter(|(key, _)| key.ends_with(ARCHIVE_SUFFIX));
        let (Some((_, archive)), None) = (archives.next(), archives.next()) else {
            return Err(SourceProblem::NoArchive);
        };
        let file = |(listed, content): (&ValuesSource, &Arc<SourceContent>)| {
            let file = content.values.get(listed.key()).cloned();
            file.ok_or_else(|| SourceProblem::NoValuesKey {
                name: listed.source.clone(),
                key: listed.key().into(),
            })
        };
        let files = resource.values_from().iter().zip(&self.values_from);
        let files = files.map(file).collect::<Result<_, _>>()?;
        Ok(RevisionPart::chart(resource, archive.clone(), files))
    }
}

#[derive(Clone, Default)]
pub struct Gathered {
    pub parts: Vec<RevisionPart>,
    /// The version of each source that has one.
    pub pins: Vec<SourcePin>,
}

pub async fn assemble(
    inputs: &[SourceInput],
    renderer: &Renderer,
    ledger: &AddonLedger,
) -> Result<Gathered, UnavailableSource> {
    let mut gathered = Gathered::default();
    for input in inputs {
        let failure = |cause: SourceProblem| UnavailableSource::new(&input.resource, cause);
        let part = input.part().map_err(failure)?;
        gathered.pins.extend(match (&input.pin, part.archive()) {
            (None, Some(archive)) => {
                let pin = pin_of_archive(&input.resource.name, archive, renderer, ledger).await;
                Some(pin.map_err(|error| failure(error.into()))?)
            }
            (pin, _) => pin.clone(),
        });
        gathered.parts.push(part);
    }
    Ok(gathered)
}

/// For a chart in a ConfigMap or Secret. The renderer is asked only about one that is new.
async fn pin_of_archive(
    name: &str,
    archive: &[u8],
    renderer: &Renderer,
    ledger: &AddonLedger,
) -> Result<SourcePin, RenderError> {
    let digest = Some(origins::digest_of(archive));
    let mut pins = ledger.history.iter().flat_map(|record| &record.sources);
    let version = match pins.find(|pin| pin.found.digest == digest) {
        Some(pin) => pin.found.version.clone(),
        None => Some(renderer.inspect_chart(archive).await?.version),
    };
    Ok(SourcePin {
        name: name.into(),
        found: SourceVersion {
            version,
            digest,
            commit: None,
        },
        ..SourcePin::default()
    })
}

/// Gathers a set's sources for a command.
pub struct Gatherer<'a> {
    pub origins: &'a Origins,
    pub set: &'a Key,
    /// ConfigMaps and Secrets from the user's files. They go before those on the hub.
    pub files: &'a HashMap<SourceRef, Value>,
    pub hub: Option<&'a Client>,
    /// What it pins is read from the hub's revisions, and is not fetched.
    pub ledger: &'a AddonLedger,
}

impl Gatherer<'_> {
    pub async fn gather(&self, resources: &[SourceSpec]) -> Result<Gathered, UnavailableSource> {
        let mut contents = HubContents::new();
        let mut inputs = Vec::new();
        for resource in resources {
            for listed in resource.hub_inputs() {
                let content = self.read(&listed).await;
                contents.insert(listed, content.map(|it| SourceContent::new(it).into()));
            }
            let pinned = self.pinned_or_fetched(resource).await;
            let pinned = pinned.map_err(|error| UnavailableSource::new(resource, error))?;
            inputs.push(SourceInput::new(resource, pinned, &contents)?);
        }
        assemble(&inputs, &self.origins.renderer, self.ledger).await
    }

    /// A ConfigMap or Secret of the set's namespace.
    pub async fn read(&self, listed: &SourceRef) -> Result<FetchedSource, Unavailable> {
        if let Some(object) = self.files.get(listed) {
            return FetchedSource::of_manifest(listed.kind, object);
        }
        let hub = self.hub.ok_or(Unavailable::Missing)?;
        FetchedSource::fetch(hub, listed.kind, &self.set.sibling(&listed.name)).await
    }

    async fn pinned_or_fetched(
        &self,
        resource: &SourceSpec,
    ) -> Result<Option<PinnedContent>, FetchError> {
        let Some(origin) = Origin::of(resource).transpose()? else {
            return Ok(None);
        };
        if let Some(stored) = self.stored(&origin, &resource.name).await {
            return Ok(Some(stored));
        }
        let nothing = Known::default();
        let fetch = self
            .origins
            .fetch(&origin, &nothing, |name| self.credentials(name));
        let Fetched { found, content } = fetch.await?;
        let pin = origin.pin(&resource.name, found, None);
        Ok(Some(PinnedContent { pin, content }))
    }

    async fn stored(&self, origin: &Origin, name: &str) -> Option<PinnedContent> {
        let (id, pin) = origin.pin_in(name, self.ledger)?;
        PinnedContent::stored(pin, &archive::load(self.hub?, self.set, id).await.ok()?)
    }

    async fn credentials(
        &self,
        name: String,
    ) -> Result<k8s_openapi::api::core::v1::Secret, CredentialsError> {
        let key = self.set.sibling(&name);
        let kind = SourceKind::Secret;
        match self.files.get(&SourceRef { kind, name }) {
            Some(object) => {
                Deserialize::deserialize(object).map_err(|_| CredentialsError::Malformed)
            }
            None => origins::read_secret(self.hub.ok_or(CredentialsError::Missing)?, &key).await,
        }
    }
}
