//! The one way from [`Credentials`] to a session, for sets, for Objects and for the command line.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use super::cloud::LoadedIdentity;
use super::credentials::Place;
use super::error::LoadProblem;
use super::inventory::argo_cd::{self, ArgoCluster};
use super::kubeconfig::{self, VettedKubeconfig, Vetting};
use super::{ConnectError, Contact, Credentials, CredentialsError, Remote, Sessions, local};
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId, builtin};
use crate::client::{Client, Request, RequestError, Session};
use crate::payload::digest;
use crate::runtime::{Hub, Priority};

/// How the resolver reads the hub.
#[derive(Clone, Copy)]
pub enum HubAccess<'a> {
    /// As the daemon, which watches Secrets and reads one only when it has changed.
    Watched(&'a Hub, Priority),
    /// As a command, which has no watch and reads the Secret each time.
    Direct(&'a Client),
}

/// What the places of some credentials hold.
struct Loaded {
    /// For messages, such as `kubeconfig Secret east`.
    what: String,
    content: Content,
    identity: Option<LoadedIdentity>,
}

enum Content {
    Kubeconfig(Vec<u8>),
    /// The hub, with this token or else as the daemon.
    Hub(Option<String>),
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
        self.policy.admit(target, credentials)?;
        match credentials {
            Credentials::DaemonSession => return Ok(Arc::new(Remote::hub(hub.session()))),
            Credentials::Hub => return Ok(self.own_connection_to(hub.client())),
            _ => {}
        }
        if let Some(versions) = hub.watched_versions(credentials)
            && let Some(known) = self.cached(target, &revision(credentials, &versions))
        {
            return Ok(known?);
        }
        let mut reader = Loader {
            hub,
            sessions: self,
            versions: Vec::new(),
        };
        let loaded = Box::pin(reader.load(credentials)).await;
        if let Err(ConnectError::Credentials(_)) = loaded {
            self.forget(target);
        }
        let loaded = loaded?;
        let revision = revision(credentials, &reader.versions);
        let vet = || self.vet(hub, target, credentials, &loaded);
        Ok(self.admit(target, revision, loaded.fingerprint(credentials), vet)?)
    }

    fn vet(
        &self,
        hub: HubAccess<'_>,
        target: &TargetId,
        credentials: &Credentials,
        loaded: &Loaded,
    ) -> Result<Arc<Remote>, CredentialsError> {
        let trust = self.policy.trust(target, credentials);
        let vetted = match &loaded.content {
            Content::Hub(None) => return Ok(trust.map(|()| self.own_connection_to(hub.client()))?),
            Content::Hub(Some(token)) => {
                trust?;
                VettedKubeconfig::of_hub(hub.client()).with_token(token)
            }
            Content::Kubeconfig(bytes) => {
                let secret = match credentials {
                    Credentials::Kubeconfig { place, .. } => place.secret(),
                    other => other.secrets().next(),
                };
                let is_profile = matches!(credentials, Credentials::Profile(_));
                let vetting = Vetting {
                    namespace: secret.map_or("", |secret| &secret.namespace),
                    exec: (!is_profile).then_some(&self.policy.exec),
                    identity: loaded.identity.as_ref(),
                    trust,
                };
                kubeconfig::vet(bytes, &vetting)
            }
        };
        let vetted = vetted.map_err(|refusal| unusable(&loaded.what, refusal.into()))?;
        Ok(self.new_remote(target, vetted))
    }
}

/// Identifies the credentials, and the resource versions of their Secrets.
fn revision(credentials: &Credentials, versions: &[String]) -> String {
    digest::of::<16>([&format!("{credentials:?}")].into_iter().chain(versions))
}

fn unusable(what: &str, problem: LoadProblem) -> CredentialsError {
    let what = what.into();
    CredentialsError::Unusable { what, problem }
}

impl Loaded {
    /// A Secret that changes in other ways keeps its connection.
    fn fingerprint(&self, credentials: &Credentials) -> String {
        let content = match &self.content {
            Content::Kubeconfig(bytes) => bytes,
            Content::Hub(token) => token.as_deref().unwrap_or_default().as_bytes(),
        };
        let identity = self.identity.as_ref().and_then(|it| it.content.as_deref());
        let places = format!("{credentials:?}");
        digest::of::<32>([places.as_bytes(), content, identity.unwrap_or_default()])
    }
}

struct Loader<'a> {
    hub: HubAccess<'a>,
    sessions: &'a Sessions,
    /// Of the Secrets that have been read, in the order of [`Credentials::secrets`].
    versions: Vec<String>,
}

impl Loader<'_> {
    async fn load(&mut self, credentials: &Credentials) -> Result<Loaded, ConnectError> {
        let mut identity = None;
        let what;
        let content = match credentials {
            Credentials::Kubeconfig {
                place,
                identity: named,
            } => {
                what = format!("kubeconfig {place}");
                let bytes = self.read(place, &what).await?;
                if let Some(named) = named {
                    let content = match &named.place {
                        Some(place) => Some(self.read(place, &format!("identity {place}")).await?),
                        None => None,
                    };
                    let type_ = named.type_;
                    identity = Some(LoadedIdentity { type_, content });
                }
                Ok(Content::Kubeconfig(bytes))
            }
            Credentials::KubeconfigSecret(secret) => {
                what = format!("kubeconfig Secret {}", secret.name);
                let mut data = self.read_secret(secret, &what).await?;
                let found = data.remove("kubeconfig").or_else(|| data.remove("value"));
                let key = "kubeconfig".into();
                (found.map(Content::Kubeconfig)).ok_or(LoadProblem::MissingKey { key })
            }
            Credentials::ArgoSecret(secret) => {
                what = format!("Argo CD's Secret {}", secret.name);
                let data = self.read_secret(secret, &what).await?;
                argo_cd::read(&data).map(|cluster| match cluster {
                    ArgoCluster::Remote(kubeconfig) => Content::Kubeconfig(kubeconfig),
                    ArgoCluster::Hub { token } => Content::Hub(token),
                })
            }
            Credentials::Profile(offered) => {
                what = "the access providers in its status".into();
                let providers = &self.sessions.policy.providers;
                providers.kubeconfig(offered).map(Content::Kubeconfig)
            }
            Credentials::DaemonSession | Credentials::Hub => {
                what = "the management cluster".into();
                Ok(Content::Hub(None))
            }
        };
        Ok(Loaded {
            content: content.map_err(|problem| unusable(&what, problem))?,
            what,
            identity,
        })
    }

    async fn read(&mut self, place: &Place, what: &str) -> Result<Vec<u8>, ConnectError> {
        let bytes = match place {
            Place::SecretKey { secret, key } => {
                let value = self.read_secret(secret, what).await?.remove(key);
                value.ok_or_else(|| LoadProblem::MissingKey { key: key.clone() })
            }
            Place::File { path } => local::read_file(path.clone()).await,
            Place::Environment { variable } => local::read_variable(variable),
        };
        Ok(bytes.map_err(|problem| unusable(what, problem))?)
    }

    async fn read_secret(
        &mut self,
        secret: &Key,
        what: &str,
    ) -> Result<BTreeMap<String, Vec<u8>>, ConnectError> {
        let stored = self.hub.fetch(secret).await;
        let stored = stored.map_err(|error| ConnectError::Hub {
            secret: secret.name.clone(),
            error,
        })?;
        let stored = stored.ok_or_else(|| unusable(what, LoadProblem::MissingSecret))?;
        let version = stored.metadata.resource_version;
        self.versions.push(version.unwrap_or_default());
        let data = stored.data.into_iter().flatten();
        Ok(data.map(|(key, value)| (key, value.0)).collect())
    }
}

impl<'a> HubAccess<'a> {
    /// `None` unless all that the credentials read is in Secrets that a watch has seen.
    fn watched_versions(self, credentials: &Credentials) -> Option<Vec<String>> {
        let Self::Watched(hub, _) = self else {
            return None;
        };
        if let Credentials::Kubeconfig { place, identity } = credentials {
            let of_identity = identity.iter().filter_map(|it| it.place.as_ref());
            if [place]
                .into_iter()
                .chain(of_identity)
                .any(|it| it.secret().is_none())
            {
                return None;
            }
        }
        let secrets = hub.versions(SourceKind::Secret);
        let version = |secret| Some(secrets.get(secret)?.version.clone());
        credentials.secrets().map(version).collect()
    }

    async fn fetch(self, secret: &Key) -> Result<Option<Secret>, RequestError> {
        if let Self::Watched(hub, _) = self
            && hub.watches(&secret.namespace)
            && hub.versions(SourceKind::Secret).get(secret).is_none()
        {
            return Ok(None);
        }
        let request = Request::get(&builtin::SECRET, secret);
        self.client().fetch(request).await
    }

    fn client(self) -> &'a Client {
        match self {
            Self::Watched(hub, priority) => hub.client(priority),
            Self::Direct(client) => client,
        }
    }

    fn session(self) -> Arc<Session> {
        match self {
            Self::Watched(hub, _) => Arc::clone(&hub.session),
            Self::Direct(client) => Arc::new(Session::new(client.clone())),
        }
    }
}
