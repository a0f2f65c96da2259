//! Reading one ConfigMap or Secret.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::api::Key;
use crate::api::cluster_api::resource_set::SECRET_TYPE;
use crate::api::outfitter::addon_set::MOVE_LABEL;
use crate::api::source::SourceKind;
use crate::client::{Client, Request, RequestError};
use crate::payload::{Sensitivity, Values};

/// Why a source has no content.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unavailable {
    #[error("it does not exist")]
    Missing,
    #[error("its type must be {SECRET_TYPE}")]
    WrongType,
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] RequestError),
    #[error("it cannot be read: its values must be text, or base64 where the kind wants that")]
    Malformed,
    #[error("it cannot be read: the parser failed")]
    ParserCrashed,
}

impl Unavailable {
    /// Whether fetching the same version again may succeed. Only a source that the hub's watch
    /// shows is fetched, so a 404 is not final.
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Missing | Self::Unreadable(_) | Self::ParserCrashed
        )
    }
}

/// A source as it is stored.
#[derive(Clone)]
pub struct FetchedSource {
    pub uid: String,
    pub version: String,
    pub values: Values,
    /// A ConfigMap's `binaryData`.
    pub binary: Values,
    pub sensitivity: Sensitivity,
    /// It has the label that makes `clusterctl move` take it along.
    pub movable: bool,
}

impl FetchedSource {
    /// Values that are from no object on the hub.
    pub fn of_values(values: Values) -> Self {
        Self::new(ObjectMeta::default(), values)
    }

    pub async fn fetch(client: &Client, kind: SourceKind, key: &Key) -> Result<Self, Unavailable> {
        let reply = client.find(Request::get(kind.served(), key)).await?;
        let reply = reply.ok_or(Unavailable::Missing)?;
        match kind {
            SourceKind::ConfigMap => Ok(Self::of_config_map(reply.decode()?)),
            SourceKind::Secret => Self::of_secret(reply.decode()?),
        }
    }

    /// Reads a source that is given as a manifest. No error quotes it.
    pub fn of_manifest(kind: SourceKind, object: &Value) -> Result<Self, Unavailable> {
        let malformed = |_| Unavailable::Malformed;
        match kind {
            SourceKind::ConfigMap => Ok(Self::of_config_map(
                ConfigMap::deserialize(object).map_err(malformed)?,
            )),
            SourceKind::Secret => Self::of_secret(Secret::deserialize(object).map_err(malformed)?),
        }
    }

    fn of_config_map(map: ConfigMap) -> Self {
        let values = map
            .data
            .into_iter()
            .flatten()
            .map(|(key, text)| (key, text.into_bytes()));
        let binary = map
            .binary_data
            .into_iter()
            .flatten()
            .map(|(key, bytes)| (key, bytes.0));
        Self {
            binary: binary.collect(),
            ..Self::new(map.metadata, values.collect())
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
            .map(|(key, bytes)| (key, bytes.0));
        Ok(Self {
            sensitivity: Sensitivity::Confidential,
            ..Self::new(secret.metadata, values.collect())
        })
    }

    fn new(metadata: ObjectMeta, values: Values) -> Self {
        Self {
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            values,
            binary: Values::new(),
            sensitivity: Sensitivity::Public,
            movable: metadata
                .labels
                .is_some_and(|labels| labels.contains_key(MOVE_LABEL)),
        }
    }
}
