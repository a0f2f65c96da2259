//! One cluster as reached with one kubeconfig, and its connection.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::ConnectError;
use super::kubeconfig::VettedKubeconfig;
use crate::client::{Client, Gate, ServerRole, Session};

/// The way to one cluster. It connects on first use.
pub struct Remote(Route);

enum Route {
    Kubeconfig(Box<KubeconfigRoute>),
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
        Self(Route::Kubeconfig(Box::new(KubeconfigRoute {
            kubeconfig,
            gate,
            in_flight,
            idle_permits,
            current: Mutex::default(),
        })))
    }

    pub(super) fn hub(session: Arc<Session>) -> Self {
        Self(Route::Hub(session))
    }

    /// A digest of the server's address and CA. It is empty for the hub, which has no kubeconfig.
    pub fn server(&self) -> &str {
        match &self.0 {
            Route::Kubeconfig(route) => &route.kubeconfig.server,
            Route::Hub(_) => "",
        }
    }

    /// Asks the cluster who it is, which also shows that it answers and accepts the credentials.
    pub async fn contact(self: Arc<Self>) -> Result<Contact, ConnectError> {
        let session = self.session();
        match session.identify().await {
            Ok(cluster_id) => Ok(Contact {
                session,
                cluster_id,
            }),
            Err(error) => {
                // The next try starts afresh, with a new connection.
                if let Route::Kubeconfig(route) = &self.0 {
                    *route.current.lock() = None;
                }
                Err(error.into())
            }
        }
    }

    fn session(&self) -> Arc<Session> {
        match &self.0 {
            Route::Kubeconfig(route) => route.session(),
            Route::Hub(session) => Arc::clone(session),
        }
    }
}

struct KubeconfigRoute {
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
}

impl KubeconfigRoute {
    fn session(&self) -> Arc<Session> {
        let mut current = self.current.lock();
        if let Some(session) = current.as_ref().and_then(|open| open.session.upgrade()) {
            return session;
        }
        let client = Client::new(
            Arc::clone(&self.kubeconfig.endpoint),
            self.kubeconfig.login.clone(),
            ServerRole::Workload,
            self.gate.clone(),
        );
        let session = Arc::new(Session::new(client.with_own_limit(self.in_flight)));
        let permit = Arc::clone(&self.idle_permits).try_acquire_owned().ok();
        *current = Some(OpenSession {
            session: Arc::downgrade(&session),
            _kept: permit.map(|permit| (Arc::clone(&session), permit)),
        });
        session
    }
}

#[cfg(test)]
mod tests;
