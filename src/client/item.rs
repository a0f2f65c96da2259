//! An object that is not decoded yet, so that one which does not decode fails alone and not its whole list.

use kube::core::{ListMeta, ObjectMeta};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{RequestError, stack};
use crate::api::Key;

#[derive(Clone)]
pub struct RawObject {
    names: Names,
    json: Box<RawValue>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Names {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

/// One page of a list.
#[derive(Deserialize)]
pub(super) struct Page {
    pub metadata: ListMeta,
    pub items: Option<Vec<RawObject>>,
}

impl RawObject {
    pub fn key(&self) -> Key {
        Key::new(
            self.names.namespace.clone().unwrap_or_default(),
            self.names.name.clone().unwrap_or_default(),
        )
    }

    pub fn version(&self) -> &str {
        self.names.resource_version.as_deref().unwrap_or_default()
    }

    pub fn metadata(&self) -> Result<ObjectMeta, RequestError> {
        stack::metadata(self.json.get().as_bytes())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        stack::decode(self.json.get().as_bytes())
    }
}

impl std::fmt::Debug for RawObject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Item({})", self.key())
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Names,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: names } =
            serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { names, json })
    }
}
