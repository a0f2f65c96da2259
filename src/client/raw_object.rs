//! An object that is not decoded yet. One that does not decode then fails alone, and not its list.

use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{RequestError, decode};
use crate::api::Key;

#[derive(Clone)]
pub struct RawObject {
    metadata: IdentifyingMetadata,
    json: Box<RawValue>,
}

/// The part of the metadata that is read at once.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct IdentifyingMetadata {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    deletion_timestamp: Option<IgnoredAny>,
}

impl RawObject {
    pub fn key(&self) -> Key {
        Key::new(
            self.metadata.namespace.as_deref().unwrap_or_default(),
            self.metadata.name.as_deref().unwrap_or_default(),
        )
    }

    /// Its resource version.
    pub fn version(&self) -> &str {
        self.metadata
            .resource_version
            .as_deref()
            .unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// In bytes of JSON.
    pub fn size(&self) -> usize {
        self.json.get().len()
    }

    pub fn metadata(&self) -> Result<ObjectMeta, RequestError> {
        self.metadata_as()
    }

    /// Like [`Self::metadata`], for a type that has only the fields that are needed.
    pub fn metadata_as<'a, T: Deserialize<'a>>(&'a self) -> Result<T, RequestError> {
        decode::metadata(self.json.get().as_bytes())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        decode::object(self.json.get().as_bytes())
    }
}

/// Shows only the key, since the object may be a Secret.
impl std::fmt::Debug for RawObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Item({})", self.key())
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: IdentifyingMetadata,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata, json })
    }
}
