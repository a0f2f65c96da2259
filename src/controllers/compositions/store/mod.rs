//! Secret stores: the clusters in which claims and composites publish their connection details, by
//! `spec.publishConnectionDetailsTo`.

mod entry;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

pub use self::entry::{DEFAULT_STORE, StoreEntry};
use super::instance::InstancePass;
use crate::api::crossplane::store_config::{self, StoreConfig, StoreConfigSpec};
use crate::api::source::SourceKind;
use crate::api::{Key, Propagation, TargetId, builtin};
use crate::apply;
use crate::client::{Request, RequestError, Session};
use crate::controllers::connection_secret::{Details, Others};
use crate::runtime::Priority;
use crate::runtime::shared_watches::{Interest, WatchedKind, Which};
use crate::targets::{ConnectError, Credentials, HubAccess};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the CRD of StoreConfigs is not installed; `outfitter crds compositions` prints it")]
    NotServed,
    #[error("the daemon's role does not let it read StoreConfigs")]
    NotReadable,
    #[error("there is no such StoreConfig")]
    Missing,
    #[error("its type {0} is not supported; only Kubernetes is")]
    UnsupportedType(String),
    #[error("its source {0} is not supported; only Secret, with a secretRef, is")]
    UnsupportedSource(String),
    #[error("its Secret {0} has another owner, or none")]
    Foreign(Key),
    #[error("a Secret of the type {0} is not published")]
    RefusedSecretType(String),
    #[error("it has no Secret of the composite")]
    NotPublished,
    #[error(transparent)]
    Connect(#[from] Box<ConnectError>),
    #[error(transparent)]
    Request(#[from] RequestError),
}

impl StoreError {
    /// Whether this hub has no such store that we could use, as against one that fails for now.
    pub fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::NotServed
                | Self::NotReadable
                | Self::Missing
                | Self::UnsupportedType(_)
                | Self::UnsupportedSource(_)
        )
    }
}

/// A store, for the length of a pass. A change of anything that it reads wakes the next pass.
pub struct SecretStore<'a> {
    instance: &'a InstancePass<'a>,
    default_scope: String,
    /// `None` for the hub.
    remote: Option<(TargetId, Arc<Session>)>,
}

impl<'a> SecretStore<'a> {
    pub async fn open(instance: &'a InstancePass<'a>, name: &str) -> Result<Self, StoreError> {
        let target = TargetId::StoreConfig(Key::cluster_scoped(name));
        let sessions = &instance.controller.shared.sessions;
        let Some(spec) = read_config(instance, target.key()).await? else {
            sessions.forget(&target);
            return Err(StoreError::Missing);
        };
        let mut remote = None;
        if let Some(credentials) = credentials_of(&spec)? {
            for secret in credentials.secrets() {
                instance.watch(&builtin::SECRET, Which::Named(secret.clone()));
            }
            let hub = HubAccess::Watched(instance.controller.hub(), Priority::Normal);
            let contact = Box::pin(sessions.connect(hub, &target, &credentials)).await;
            remote = Some((target, contact.map_err(Box::new)?.session));
        }
        Ok(Self {
            instance,
            default_scope: spec.default_scope,
            remote,
        })
    }

    /// `None` if the entry's Secret does not exist. One of another owner is not handed out, or a
    /// claim could be used to read any Secret.
    pub async fn details(&self, entry: &StoreEntry<'_>) -> Result<Option<Details>, StoreError> {
        let key = entry.key(&self.default_scope);
        match self.read(&key).await? {
            Some(secret) if !entry.owns(&secret) => Err(StoreError::Foreign(key)),
            found => Ok(found.map(|secret| secret.data.unwrap_or_default())),
        }
    }

    /// Returns whether that took a write.
    pub async fn publish(
        &self,
        entry: &StoreEntry<'_>,
        details: &Details,
        others: Others,
    ) -> Result<bool, StoreError> {
        let key = entry.key(&self.default_scope);
        let stored = self.read(&key).await?;
        let Some(request) = entry.write(&key, stored, details, others)? else {
            return Ok(false);
        };
        if let Some((_, session)) = &self.remote {
            session.client.send(request).await?;
        } else {
            let secrets = self.instance.controller.hub().versions(SourceKind::Secret);
            secrets.write(self.instance.client, request).await?;
        }
        Ok(true)
    }

    /// A Secret of another owner is left.
    pub async fn unpublish(&self, entry: &StoreEntry<'_>) -> Result<(), StoreError> {
        let key = entry.key(&self.default_scope);
        let Some(secret) = self.read(&key).await?.filter(|it| entry.owns(it)) else {
            return Ok(());
        };
        let client = match &self.remote {
            Some((_, session)) => &session.client,
            None => self.instance.client,
        };
        let uid = secret.metadata.uid.unwrap_or_default();
        let kind = &builtin::SECRET;
        Ok(apply::delete_exactly(client, kind, &key, &uid, Propagation::Background).await?)
    }

    async fn read(&self, key: &Key) -> Result<Option<Secret>, RequestError> {
        let Some((target, session)) = &self.remote else {
            return self.instance.read_secret(key).await;
        };
        self.instance.follow(Interest {
            channel: WatchedKind {
                config: Some(target.clone()),
                kind: builtin::SECRET.clone(),
                within: None,
            },
            which: Which::Named(key.clone()),
            session: Some(Arc::clone(session)),
        });
        let request = Request::get(&builtin::SECRET, key);
        session.client.fetch(request).await
    }
}

async fn read_config(
    instance: &InstancePass<'_>,
    key: &Key,
) -> Result<Option<StoreConfigSpec>, StoreError> {
    let controller = instance.controller;
    let crd = Key::cluster_scoped(store_config::CRD_NAME);
    controller.crds.get(&crd).ok_or(StoreError::NotServed)?;
    let session = &controller.hub().session;
    let kind = session
        .served(store_config::API_VERSION, store_config::KIND)
        .await?;
    let config: Option<StoreConfig> = match instance.client.fetch(Request::get(&kind, key)).await {
        Err(error) if error.code() == Some(403) => return Err(StoreError::NotReadable),
        found => found?,
    };
    instance.watch(&kind, Which::Named(key.clone()));
    Ok(config.map(|config| config.spec))
}

/// `None` for the hub.
fn credentials_of(spec: &StoreConfigSpec) -> Result<Option<Credentials>, StoreError> {
    if let Some(other) = spec.type_.as_ref().filter(|it| *it != "Kubernetes") {
        return Err(StoreError::UnsupportedType(other.clone()));
    }
    let Some(auth) = spec.kubernetes.as_ref().map(|it| &it.auth) else {
        return Ok(None);
    };
    match &auth.secret_ref {
        Some(secret) if auth.source == "Secret" => {
            let place = Key::new(&secret.namespace, &secret.name);
            Ok(Some(Credentials::in_secret(place, &secret.key)))
        }
        _ => Err(StoreError::UnsupportedSource(auth.source.clone())),
    }
}
