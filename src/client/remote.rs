//! One workload cluster, as reached through one kubeconfig.

use std::sync::{Arc, Weak};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::discovery::Discovery;
use super::kubeconfig::Vetted;
use super::{Client, Gate, Request, RequestError, ServerRole};
use crate::api::{Key, Kind, builtin};

/// Credentials are renewed this long before they expire, so that they outlast a pass.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(1);

pub struct Remote {
    vetted: Vetted,
    gate: Gate,
    in_flight: usize,
    /// The fleet's places for sessions that stay open between uses.
    places: Arc<Semaphore>,
    current: Mutex<Option<Current>>,
}

/// Without a place, a session lasts only while it is in use.
struct Current {
    session: Weak<Session>,
    _kept: Option<(Arc<Session>, OwnedSemaphorePermit)>,
}

/// A client with live credentials, and what has been learnt through it.
pub struct Session {
    pub client: Client,
    discovery: Discovery,
    expires: Option<Timestamp>,
}

/// A cluster that has just answered.
#[derive(Clone)]
pub struct Contact {
    pub session: Arc<Session>,
    /// The UID of `kube-system`, which lasts as long as the cluster; `None` if we may not read it.
    pub cluster_id: Option<String>,
}

impl Remote {
    pub(super) fn new(
        vetted: Vetted,
        gate: Gate,
        in_flight: usize,
        places: Arc<Semaphore>,
    ) -> Self {
        Self {
            vetted,
            gate,
            in_flight,
            places,
            current: Mutex::default(),
        }
    }

    /// A digest of the server's address and CA.
    pub fn server(&self) -> &str {
        &self.vetted.server
    }

    /// Asks the cluster who it is, which also shows that it answers and accepts the credentials.
    pub async fn contact(self: Arc<Self>) -> Result<Contact, RequestError> {
        let session = self.session().await?;
        match session.identify().await {
            Ok(cluster_id) => Ok(Contact {
                session,
                cluster_id,
            }),
            Err(error) => {
                // The next try starts afresh, with a new connection and newly issued credentials.
                self.current.lock().await.take();
                Err(error)
            }
        }
    }

    async fn session(&self) -> Result<Arc<Session>, RequestError> {
        let mut current = self.current.lock().await;
        if let Some(session) = current
            .as_ref()
            .and_then(|it| it.session.upgrade())
            .filter(|it| it.lasts())
        {
            return Ok(session);
        }
        *current = None;
        let mut config = self.vetted.config.clone();
        let expires = match &self.vetted.plugin {
            Some(plugin) => plugin
                .authenticate(&mut config.auth_info)
                .await
                .map_err(RequestError::Unreachable)?,
            None => None,
        };
        let client = Client::new(&config, ServerRole::Workload, self.gate.clone())?
            .with_own_limit(self.in_flight);
        let session = Arc::new(Session {
            expires,
            ..Session::new(client)
        });
        let kept = Arc::clone(&self.places)
            .try_acquire_owned()
            .ok()
            .map(|place| (Arc::clone(&session), place));
        *current = Some(Current {
            session: Arc::downgrade(&session),
            _kept: kept,
        });
        Ok(session)
    }
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            discovery: Discovery::default(),
            expires: None,
        }
    }

    /// Whether its credentials will outlast a pass.
    pub fn lasts(&self) -> bool {
        self.expires
            .is_none_or(|at| at.duration_since(Timestamp::now()) > RENEWAL_MARGIN)
    }

    /// The UID of `kube-system`, or `None` if the server answers that we may not read it.
    pub async fn identify(&self) -> Result<Option<String>, RequestError> {
        let request =
            Request::get(&builtin::NAMESPACE, &Key::cluster_scoped("kube-system")).metadata_only();
        match self.client.send(request).await {
            Err(error) if error.code() == Some(403) => Ok(None),
            reply => Ok(reply?.metadata()?.uid),
        }
    }

    /// The kind as it is served now, in this version or else in any. `None` means that none of its objects is left.
    pub async fn kind_in_any_version(
        &self,
        api_version: &str,
        name: &str,
    ) -> Result<Option<Kind>, RequestError> {
        let group = Kind::group_of(api_version);
        if builtin::find(api_version, name).is_none() {
            self.forget_kinds(group);
        }
        if let found @ Some(_) = self.kind(api_version, name).await? {
            return Ok(found);
        }
        let groups: APIGroupList = self.client.send(Request::groups()).await?.decode()?;
        for version in groups
            .groups
            .into_iter()
            .filter(|it| it.name == group)
            .flat_map(|it| it.versions)
        {
            if let found @ Some(_) = self.kind(&version.group_version, name).await? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Like [`Self::kind`], where a kind that is not served is an error.
    pub async fn served(&self, api_version: &str, name: &str) -> Result<Kind, RequestError> {
        let kind = self.kind(api_version, name).await?;
        kind.ok_or_else(|| {
            RequestError::Unusable(format!("the cluster serves no {name} in {api_version}"))
        })
    }

    /// `None` if the cluster does not serve the kind.
    pub async fn kind(&self, api_version: &str, name: &str) -> Result<Option<Kind>, RequestError> {
        self.discovery
            .resolve(&self.client, api_version, name)
            .await
    }

    pub fn forget_kinds(&self, group: &str) {
        self.discovery.forget(group);
    }
}

#[cfg(test)]
mod tests {
    use super::super::{ExecPolicy, kubeconfig};
    use super::*;

    #[tokio::test]
    async fn a_session_outlasts_its_use_only_while_there_is_a_place() {
        let config = br#"{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
            clusters: [{name: a, cluster: {server: "https://127.0.0.1:1", insecure-skip-tls-verify: true}}],
            users: [{name: a, user: {token: t}}]}"#;
        let places = Arc::new(Semaphore::new(1));
        let [first, second] = [(); 2].map(|()| {
            let vetted = kubeconfig::vet(config, "", &ExecPolicy::default()).unwrap();
            Remote::new(vetted, Gate::default(), 1, Arc::clone(&places))
        });
        let outlasts = async |remote: &Remote| {
            let session = remote.session().await.unwrap();
            assert!(Arc::ptr_eq(&session, &remote.session().await.unwrap()));
            Arc::strong_count(&session) > 1
        };
        assert!(outlasts(&first).await && !outlasts(&second).await);
        drop(first);
        assert!(outlasts(&second).await);
    }
}
