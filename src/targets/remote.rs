//! One cluster as reached with one set of credentials: its connection, and the renewal of a token.

use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::ConnectError;
use super::exec::IssuedCredentials;
use super::kubeconfig::VettedKubeconfig;
use crate::client::{BearerToken, Client, Gate, RequestError, ServerRole, Session};

/// The way to one cluster. It connects on first use.
pub struct Remote(Login);

enum Login {
    Kubeconfig(Box<KubeconfigLogin>),
    /// The hub, over the daemon's own session.
    Hub(Arc<Session>),
}

/// A cluster that has just answered.
#[derive(Clone)]
pub struct Contact {
    pub session: Arc<Session>,
    /// The UID of `kube-system`, which lasts as long as the cluster. `None` if we may not read it.
    pub cluster_id: Option<String>,
}

impl Remote {
    pub(super) fn new(
        kubeconfig: VettedKubeconfig,
        gate: Gate,
        in_flight: usize,
        idle_permits: Arc<Semaphore>,
    ) -> Self {
        Self(Login::Kubeconfig(Box::new(KubeconfigLogin {
            kubeconfig,
            gate,
            in_flight,
            idle_permits,
            current: Mutex::default(),
        })))
    }

    pub(super) fn hub(session: Arc<Session>) -> Self {
        Self(Login::Hub(session))
    }

    /// A digest of the server's address and CA. It is empty for the hub, which has no kubeconfig.
    pub fn server(&self) -> &str {
        match &self.0 {
            Login::Kubeconfig(login) => &login.kubeconfig.server,
            Login::Hub(_) => "",
        }
    }

    /// Asks the cluster who it is, which also shows that it answers and accepts the credentials.
    ///
    /// Credentials that are about to expire are renewed first. After a new token, the session is
    /// the same `Arc` as before.
    pub async fn contact(self: Arc<Self>) -> Result<Contact, ConnectError> {
        let session = self.session().await?;
        match session.identify().await {
            Ok(cluster_id) => Ok(Contact {
                session,
                cluster_id,
            }),
            Err(error) => {
                // The next try starts afresh, with a new connection and newly issued credentials.
                if let Login::Kubeconfig(login) = &self.0 {
                    *login.current.lock().await = None;
                }
                Err(error.into())
            }
        }
    }

    async fn session(&self) -> Result<Arc<Session>, ConnectError> {
        match &self.0 {
            Login::Kubeconfig(login) => login.session().await,
            Login::Hub(session) => Ok(Arc::clone(session)),
        }
    }
}

struct KubeconfigLogin {
    kubeconfig: VettedKubeconfig,
    gate: Gate,
    in_flight: usize,
    /// The fleet's permits for connections that stay open while idle.
    idle_permits: Arc<Semaphore>,
    current: Mutex<Option<OpenSession>>,
}

struct OpenSession {
    session: Weak<Session>,
    /// Without a permit, the session lasts only while someone uses it.
    _kept: Option<(Arc<Session>, OwnedSemaphorePermit)>,
    /// `None` if the kubeconfig has no credential plugin.
    renewable: Option<Renewable>,
}

/// What a credential plugin has given to an open session.
struct Renewable {
    token: BearerToken,
    /// A digest of the client certificate that the connection was made with, if it has one.
    certificate: Option<String>,
}

impl KubeconfigLogin {
    /// A session whose credentials will outlast a pass. The lock lets one caller at a time renew.
    async fn session(&self) -> Result<Arc<Session>, ConnectError> {
        let mut current = self.current.lock().await;
        if let Some(session) = current.as_ref().and_then(|open| open.session.upgrade())
            && session.lasts()
        {
            return Ok(session);
        }
        // If the plugin fails, the old session is dropped here.
        let previous = current.take();
        let issued = match &self.kubeconfig.plugin {
            Some(plugin) => Some(plugin.issue().await?),
            None => None,
        };
        if let Some(open) = previous
            && let Some(issued) = &issued
            && let Some(session) = open.renew(issued)
        {
            *current = Some(open);
            return Ok(session);
        }
        let (session, open) = self.open(issued.as_ref())?;
        *current = Some(open);
        Ok(session)
    }

    fn open(
        &self,
        issued: Option<&IssuedCredentials>,
    ) -> Result<(Arc<Session>, OpenSession), RequestError> {
        let mut config = self.kubeconfig.config.clone();
        if let Some(issued) = issued {
            // The plugin's token replaces the kubeconfig's, and goes into a layer of its own.
            config.auth_info.token = None;
            if let Some(certificate) = &issued.certificate {
                certificate.add_to(&mut config.auth_info);
            }
        }
        let mut client = Client::new(&config, ServerRole::Workload, self.gate.clone())?;
        let mut renewable = None;
        if let Some(issued) = issued {
            let token = BearerToken::default();
            token.set(issued.token.as_ref());
            client = client.with_token(token.clone());
            renewable = Some(Renewable {
                token,
                certificate: issued.certificate_digest(),
            });
        }
        let session = Arc::new(Session::new(client.with_own_limit(self.in_flight)));
        session.set_expiry(issued.and_then(|issued| issued.expiry));

        let permit = Arc::clone(&self.idle_permits).try_acquire_owned().ok();
        let open = OpenSession {
            session: Arc::downgrade(&session),
            _kept: permit.map(|permit| (Arc::clone(&session), permit)),
            renewable,
        };
        Ok((session, open))
    }
}

impl OpenSession {
    /// Puts a new token on the standing connection. `None` if a new connection is needed: the
    /// session has ended, or the client certificate has changed, which is part of the handshake.
    fn renew(&self, issued: &IssuedCredentials) -> Option<Arc<Session>> {
        let renewable = self.renewable.as_ref()?;
        if renewable.certificate != issued.certificate_digest() {
            return None;
        }
        let session = self.session.upgrade()?;
        renewable.token.set(issued.token.as_ref());
        session.set_expiry(issued.expiry);
        Some(session)
    }
}

#[cfg(test)]
mod tests;
