//! One workload cluster, as reached through one kubeconfig.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::discovery::Discovery;
use super::kubeconfig::Vetted;
use super::{Client, Error, Request, Role};
use crate::api::{Key, Kind, builtin};

/// Credentials are renewed this long before they expire, so that they outlast a pass.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(1);

pub struct Remote {
    vetted: Vetted,
    current: Mutex<Option<Arc<Session>>>,
}

/// A client with live credentials, and what has been learnt through it.
pub struct Session {
    pub client: Client,
    discovery: Discovery,
    expires: Option<Timestamp>,
}

/// A cluster that has just answered.
pub struct Contact {
    pub session: Arc<Session>,
    /// The UID of `kube-system`, which lasts as long as the cluster; `None` if we may not read it.
    pub cluster_id: Option<String>,
}

impl Remote {
    pub(super) fn new(vetted: Vetted) -> Self {
        Self { vetted, current: Mutex::default() }
    }

    /// A digest of the server's address and CA.
    pub fn server(&self) -> &str {
        &self.vetted.server
    }

    /// Asks the cluster who it is, which also shows that it answers and accepts the credentials.
    pub async fn contact(self: Arc<Self>) -> Result<Contact, Error> {
        let session = self.session().await?;
        let request = Request::get(&builtin::NAMESPACE, &Key::cluster_scoped("kube-system")).metadata_only();
        match session.client.send(request).await.and_then(|reply| reply.metadata()) {
            Ok(metadata) => Ok(Contact { session, cluster_id: metadata.uid }),
            Err(error) if error.code() == Some(403) => Ok(Contact { session, cluster_id: None }),
            Err(error) => {
                // The next try starts afresh, with a new connection and newly issued credentials.
                self.current.lock().await.take();
                Err(error)
            }
        }
    }

    async fn session(&self) -> Result<Arc<Session>, Error> {
        let mut current = self.current.lock().await;
        let lasts = |at: Timestamp| at.duration_since(Timestamp::now()) > RENEWAL_MARGIN;
        if let Some(session) = current.as_ref().filter(|session| session.expires.is_none_or(lasts)) {
            return Ok(Arc::clone(session));
        }
        let mut config = self.vetted.config.clone();
        let expires = match &self.vetted.plugin {
            Some(plugin) => plugin.authenticate(&mut config.auth_info).await.map_err(Error::Unreachable)?,
            None => None,
        };
        let session =
            Session { client: Client::new(&config, Role::Workload)?, discovery: Discovery::default(), expires };
        Ok(Arc::clone(current.insert(Arc::new(session))))
    }
}

impl Session {
    /// `None` if the cluster does not serve the kind.
    pub async fn kind(&self, api_version: &str, name: &str) -> Result<Option<Kind>, Error> {
        self.discovery.resolve(&self.client, api_version, name).await
    }

    pub fn forget_kinds(&self, group: &str) {
        self.discovery.forget(group);
    }
}
