//! Sources: fetched when they change, and hashed and parsed once however many sets and clusters use them.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::api::Key;
use crate::api::cluster_api::resource_set::SECRET_TYPE;
use crate::api::outfitter::addon_set::MOVE_LABEL;
use crate::api::source::SourceKind;
use crate::client::{Client, Request, RequestError};
use crate::payload::{self, Manifest, Values, digest};
use crate::runtime::{Hub, Priority};
use crate::telemetry::metrics;

/// What one kind of set makes of a source.
pub trait Reading: Send + Sync + Sized + 'static {
    /// `known` is what was made of the last version. It blocks.
    fn read(content: Content, known: Option<Arc<Self>>) -> Arc<Self>;
}

/// One revision of a ConfigMap or Secret, as a ClusterResourceSet reads it.
#[derive(Debug, PartialEq)]
pub struct Source {
    pub uid: String,
    /// The hash that bindings record.
    pub hash: String,
    /// The manifests, or where the payload is wrong.
    pub manifests: Result<Vec<Arc<Manifest>>, String>,
    pub has_binary_data: bool,
    /// Unlike the hash, this also covers the keys and where each value ends.
    fingerprint: String,
}

impl Reading for Source {
    fn read(content: Content, known: Option<Arc<Self>>) -> Arc<Self> {
        known
            .filter(|it| it.fingerprint == content.fingerprint())
            .unwrap_or_else(|| content.parse())
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unavailable {
    #[error("it does not exist")]
    Missing,
    #[error("its type must be {SECRET_TYPE}")]
    WrongType,
    #[error("it cannot be read: {0}")]
    Unreadable(String),
}

impl From<RequestError> for Unavailable {
    fn from(error: RequestError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// A revision stays in memory for as long as a set holds it.
pub struct Sources<T>(DashMap<(SourceKind, Key), Arc<Mutex<Cached<T>>>>);

/// A source's version, and what was made of it.
type Cached<T> = (String, Weak<T>);

impl<T: Reading> Sources<T> {
    pub fn new() -> Self {
        Self(DashMap::new())
    }

    pub async fn load(&self, hub: &Hub, kind: SourceKind, key: Key) -> Result<Arc<T>, Unavailable> {
        let stamp = hub.versions(kind).get(&key).ok_or(Unavailable::Missing)?;
        let slot = Arc::clone(&self.0.entry((kind, key.clone())).or_default());
        let mut cached = slot.lock().await;
        let known = cached.1.upgrade();
        let current = known.clone().filter(|_| cached.0 == stamp.version);
        metrics::CacheLookup::of(current.as_ref()).count("source");
        if let Some(source) = current {
            return Ok(source);
        }

        let content = Content::fetch(hub.client(Priority::Urgent), kind, &key).await?;
        let version = content.version.clone();
        let source = tokio::task::spawn_blocking(|| T::read(content, known)).await;
        let source = source.map_err(|_| Unavailable::Unreadable("the parser failed".into()))?;
        *cached = (version, Arc::downgrade(&source));
        Ok(source)
    }

    pub fn forget(&self, kind: SourceKind, key: Key) {
        self.0.remove(&(kind, key));
    }
}

/// A source as it is stored.
#[derive(Clone, Default)]
pub struct Content {
    pub uid: String,
    pub version: String,
    pub values: Values,
    /// A ConfigMap's `binaryData`.
    pub binary: Values,
    pub confidential: bool,
    /// It has the label that makes `clusterctl move` take it along.
    pub movable: bool,
}

impl Content {
    pub async fn fetch(client: &Client, kind: SourceKind, key: &Key) -> Result<Self, Unavailable> {
        let request = Request::get(kind.served(), key);
        match kind {
            SourceKind::ConfigMap => client
                .fetch(request)
                .await?
                .map(Self::of_config_map)
                .ok_or(Unavailable::Missing),
            SourceKind::Secret => {
                Self::of_secret(client.fetch(request).await?.ok_or(Unavailable::Missing)?)
            }
        }
    }

    /// A source that is given as a manifest. No error quotes it.
    pub fn of_manifest(kind: SourceKind, object: &serde_json::Value) -> Result<Self, Unavailable> {
        let malformed = |_| {
            Unavailable::Unreadable(
                "its values must be text, or base64 where the kind wants that".into(),
            )
        };
        match kind {
            SourceKind::ConfigMap => ConfigMap::deserialize(object)
                .map(Self::of_config_map)
                .map_err(malformed),
            SourceKind::Secret => Self::of_secret(Secret::deserialize(object).map_err(malformed)?),
        }
    }

    fn of_config_map(map: ConfigMap) -> Self {
        let values = map
            .data
            .into_iter()
            .flatten()
            .map(|(key, text)| (key, text.into_bytes()))
            .collect();
        let binary = map
            .binary_data
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, bytes.0))
            .collect();
        Self {
            values,
            binary,
            ..Self::empty(map.metadata)
        }
    }

    fn of_secret(secret: Secret) -> Result<Self, Unavailable> {
        if secret.type_.as_deref() != Some(SECRET_TYPE) {
            return Err(Unavailable::WrongType);
        }
        let values = secret
            .data
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, bytes.0))
            .collect();
        Ok(Self {
            values,
            confidential: true,
            ..Self::empty(secret.metadata)
        })
    }

    fn empty(metadata: ObjectMeta) -> Self {
        Self {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            movable: metadata
                .labels
                .is_some_and(|labels| labels.contains_key(MOVE_LABEL)),
            ..Self::default()
        }
    }

    pub fn parse(&self) -> Arc<Source> {
        Arc::new(Source {
            uid: self.uid.clone(),
            hash: digest::source_hash(&self.values),
            manifests: payload::parse(
                &self.values,
                payload::Sensitivity::confidential_if(self.confidential),
            )
            .map_err(|error| error.to_string()),
            has_binary_data: !self.binary.is_empty(),
            fingerprint: self.fingerprint(),
        })
    }

    fn fingerprint(&self) -> String {
        let values = self
            .values
            .iter()
            .flat_map(|(key, value)| [key.as_bytes(), value]);
        digest::of::<32>(
            [self.uid.as_bytes(), &[self.binary.is_empty().into()]]
                .into_iter()
                .chain(values),
        )
    }
}
