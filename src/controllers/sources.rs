//! Sources: fetched when they change, and hashed and parsed once however many sets and clusters use them.

use std::sync::{Arc, Weak};

use dashmap::DashMap;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use tokio::sync::Mutex;

use crate::api::Key;
use crate::api::resource_set::{SECRET_TYPE, SourceKind};
use crate::fleet::{Error, Request};
use crate::hub::{Hub, Priority};
use crate::payload::{self, Manifest, Values, digest};
use crate::telemetry::metrics;

/// One revision of a ConfigMap or Secret.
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

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unavailable {
    #[error("it does not exist")]
    Missing,
    #[error("its type must be {SECRET_TYPE}")]
    WrongType,
    #[error("it cannot be read: {0}")]
    Unreadable(String),
}

impl From<Error> for Unavailable {
    fn from(error: Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

/// A revision stays in memory for as long as a set holds it.
#[derive(Default)]
pub struct Sources(DashMap<(SourceKind, Key), Arc<Mutex<Cached>>>);

#[derive(Default)]
struct Cached {
    version: String,
    source: Weak<Source>,
}

impl Sources {
    pub async fn load(&self, hub: &Hub, kind: SourceKind, key: Key) -> Result<Arc<Source>, Unavailable> {
        let stamp = hub.stamps(kind).get(&key).ok_or(Unavailable::Missing)?;
        let slot = Arc::clone(&self.0.entry((kind, key.clone())).or_default());
        let mut cached = slot.lock().await;
        let known = cached.source.upgrade();
        let current = known.clone().filter(|_| cached.version == stamp.version);
        metrics::cache_lookup("source", current.is_some());
        if let Some(source) = current {
            return Ok(source);
        }

        let content = fetch(hub, kind, &key).await?;
        let version = content.version.clone();
        let read =
            move || known.filter(|it| it.fingerprint == content.fingerprint()).unwrap_or_else(|| content.parse());
        let source = tokio::task::spawn_blocking(read).await;
        let source = source.map_err(|_| Unavailable::Unreadable("the parser failed".into()))?;
        *cached = Cached { version, source: Arc::downgrade(&source) };
        Ok(source)
    }

    pub fn forget(&self, kind: SourceKind, key: Key) {
        self.0.remove(&(kind, key));
    }
}

#[derive(Default)]
pub struct Content {
    pub uid: String,
    pub version: String,
    pub values: Values,
    pub confidential: bool,
    pub has_binary_data: bool,
}

impl Content {
    pub fn parse(&self) -> Arc<Source> {
        Arc::new(Source {
            uid: self.uid.clone(),
            hash: digest::source_hash(&self.values),
            manifests: payload::parse(&self.values, self.confidential),
            has_binary_data: self.has_binary_data,
            fingerprint: self.fingerprint(),
        })
    }

    fn fingerprint(&self) -> String {
        let values = self.values.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        digest::of::<32>([self.uid.as_bytes(), &[self.has_binary_data.into()]].into_iter().chain(values))
    }
}

async fn fetch(hub: &Hub, kind: SourceKind, key: &Key) -> Result<Content, Unavailable> {
    let (client, request) = (hub.client(Priority::Urgent), Request::get(kind.served(), key));
    let (metadata, values, has_binary_data) = match kind {
        SourceKind::ConfigMap => {
            let map: ConfigMap = client.fetch(request).await?.ok_or(Unavailable::Missing)?;
            let values = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
            (map.metadata, values.collect(), map.binary_data.is_some_and(|data| !data.is_empty()))
        }
        SourceKind::Secret => {
            let secret: Secret = client.fetch(request).await?.ok_or(Unavailable::Missing)?;
            if secret.type_.as_deref() != Some(SECRET_TYPE) {
                return Err(Unavailable::WrongType);
            }
            (secret.metadata, secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect(), false)
        }
    };
    Ok(Content {
        uid: metadata.uid.unwrap_or_default(),
        version: metadata.resource_version.unwrap_or_default(),
        values,
        confidential: kind == SourceKind::Secret,
        has_binary_data,
    })
}
