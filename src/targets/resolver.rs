//! The one way from [`Credentials`] to a session, for sets, for Objects and for the command line.

use std::io::Read;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use super::error::LoadProblem;
use super::sessions::KubeconfigBytes;
use super::{ConnectError, Contact, Credentials, CredentialsError, Remote, Sessions};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId, builtin};
use crate::client::{Client, Request, RequestError, Session};
use crate::payload::digest;
use crate::runtime::{Hub, Priority};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// How the resolver reads the hub.
#[derive(Clone, Copy)]
pub enum HubAccess<'a> {
    /// As the daemon, which watches Secrets and reads one only when it has changed.
    Watched(&'a Hub, Priority),
    /// As a command, which has no watch and reads the Secret each time.
    Direct(&'a Client),
}

impl Sessions {
    /// Resolves the credentials, and checks that the cluster answers and accepts them.
    pub async fn connect(
        &self,
        hub: HubAccess<'_>,
        target: &TargetId,
        credentials: &Credentials,
    ) -> Result<Contact, ConnectError> {
        let remote = self.resolve(hub, target, credentials).await?;
        remote.contact().await
    }

    /// Finds and vets the target's kubeconfig, and sends nothing to the target.
    ///
    /// It returns the same `Arc` for as long as the kubeconfig stays the same. It fails only with
    /// [`ConnectError::Hub`] or [`ConnectError::Credentials`].
    pub async fn resolve(
        &self,
        hub: HubAccess<'_>,
        target: &TargetId,
        credentials: &Credentials,
    ) -> Result<Arc<Remote>, ConnectError> {
        match credentials {
            Credentials::SecretKey { secret, key } => {
                self.resolve_secret(hub, target, secret, key).await
            }
            Credentials::File { path } => {
                let bytes = read_file(path.clone()).await;
                let remote = bytes.and_then(|bytes| self.admit_local(target, &bytes));
                Ok(remote.map_err(|problem| CredentialsError::File {
                    path: path.clone(),
                    problem,
                })?)
            }
            Credentials::Environment { variable } => {
                let bytes = read_variable(variable);
                let remote = bytes.and_then(|bytes| self.admit_local(target, &bytes));
                Ok(remote.map_err(|problem| CredentialsError::Variable {
                    name: variable.clone(),
                    problem,
                })?)
            }
            Credentials::DaemonIdentity => Ok(Arc::new(Remote::hub(hub.session()))),
        }
    }

    async fn resolve_secret(
        &self,
        hub: HubAccess<'_>,
        target: &TargetId,
        secret: &Key,
        key: &str,
    ) -> Result<Arc<Remote>, ConnectError> {
        let unusable = |problem: LoadProblem| {
            let name = secret.name.clone();
            ConnectError::from(CredentialsError::Secret { name, problem })
        };
        let revision =
            |version: &str| digest::of::<16>([&secret.namespace, &secret.name, key, version]);

        let stored = match hub.look_up(secret) {
            WatchedSecret::Missing => Ok(None),
            WatchedSecret::Unknown => hub.fetch(secret).await,
            WatchedSecret::AtVersion(version) => match self.cached(target, &revision(&version)) {
                Some(remote) => return remote.map_err(|refusal| unusable(refusal.into())),
                None => hub.fetch(secret).await,
            },
        };
        let stored = stored.map_err(|error| ConnectError::Hub {
            secret: secret.name.clone(),
            error,
        })?;
        let Some(stored) = stored else {
            self.forget(target);
            return Err(unusable(LoadProblem::MissingSecret));
        };
        let Some(value) = stored.data.as_ref().and_then(|data| data.get(key)) else {
            self.forget(target);
            return Err(unusable(LoadProblem::MissingKey { key: key.into() }));
        };
        let version = stored.metadata.resource_version.as_deref();
        let kubeconfig = KubeconfigBytes {
            bytes: &value.0,
            namespace: &secret.namespace,
            revision: &revision(version.unwrap_or_default()),
        };
        self.admit(target, &kubeconfig)
            .map_err(|refusal| unusable(refusal.into()))
    }

    /// Admits a kubeconfig from the daemon's own files or environment.
    fn admit_local(&self, target: &TargetId, bytes: &[u8]) -> Result<Arc<Remote>, LoadProblem> {
        let kubeconfig = KubeconfigBytes {
            bytes,
            namespace: "",
            revision: "",
        };
        Ok(self.admit(target, &kubeconfig)?)
    }
}

/// What the watch of Secrets says about one of them.
enum WatchedSecret {
    AtVersion(String),
    Missing,
    /// No watch covers its namespace.
    Unknown,
}

impl HubAccess<'_> {
    fn look_up(self, secret: &Key) -> WatchedSecret {
        let Self::Watched(hub, _) = self else {
            return WatchedSecret::Unknown;
        };
        match hub.versions(SourceKind::Secret).get(secret) {
            Some(watched) => WatchedSecret::AtVersion(watched.version.clone()),
            None if hub.watches(&secret.namespace) => WatchedSecret::Missing,
            None => WatchedSecret::Unknown,
        }
    }

    async fn fetch(self, secret: &Key) -> Result<Option<Secret>, RequestError> {
        let client = match self {
            Self::Watched(hub, priority) => hub.client(priority),
            Self::Direct(client) => client,
        };
        client.fetch(Request::get(&builtin::SECRET, secret)).await
    }

    fn session(self) -> Arc<Session> {
        match self {
            Self::Watched(hub, _) => Arc::clone(&hub.session),
            Self::Direct(client) => Arc::new(Session::new(client.clone())),
        }
    }
}

/// The name is the user's, and `std::env::var_os` does not promise to handle one with `=` or NUL.
fn read_variable(name: &str) -> Result<Vec<u8>, LoadProblem> {
    let found = std::env::vars_os().find(|(candidate, _)| candidate == name);
    let (_, value) = found.ok_or(LoadProblem::UnsetVariable)?;
    Ok(value.into_encoded_bytes())
}

/// Only a regular file is opened, since a pipe or a device could block for good.
async fn read_file(path: String) -> Result<Vec<u8>, LoadProblem> {
    let read = move || {
        let metadata = std::fs::metadata(&path)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(LoadProblem::UnsuitableFile);
        }
        let mut bytes = Vec::new();
        let file = std::fs::File::open(&path)?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    tokio::task::spawn_blocking(read)
        .await
        .map_err(|error| LoadProblem::UnreadableFile {
            cause: error.to_string(),
        })?
}
