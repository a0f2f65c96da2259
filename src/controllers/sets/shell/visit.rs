//! One turn of one cluster. The passes of both kinds of set share it, and with it the kubeconfig
//! and the first request.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::RemoteHandle;
use tokio::sync::OnceCell;
use tracing::Instrument;

use super::Fleet;
use crate::api::TargetId;
use crate::client::{Client, PassProgress, RequestError, limits};
use crate::runtime::{Backoff, Next, Turn};
use crate::targets::{ConnectError, Contact, HubAccess, Remote, Target};

/// What came of reading a target's kubeconfig.
#[derive(Clone)]
pub enum Access {
    Usable(Arc<Remote>),
    Unusable(ConnectError),
}

/// What came of the first request to a cluster.
#[derive(Clone)]
pub enum ContactResult {
    Answered(Contact),
    Failed(ConnectError),
    /// The cluster was woken again first, so this pass must end. A silent cluster must not keep a
    /// new kubeconfig or a deletion waiting.
    Superseded,
}

/// A first request that was still open when its visit ended. The next visit waits for it, so that
/// it keeps its deadline.
pub struct PendingContact {
    remote: Arc<Remote>,
    request: RemoteHandle<Result<Contact, ConnectError>>,
}

#[derive(Clone, Copy)]
pub enum ConnectionUse {
    /// An AddonSet's watches may come to hold the connection open for good.
    MayBeWatched,
    DeliveryOnly,
}

pub struct Visit<'a> {
    fleet: &'a Fleet,
    pub target: &'a TargetId,
    /// The hub's client for this turn's priority.
    pub hub: &'a Client,
    turn: Turn,
    connection_use: ConnectionUse,
    access: OnceCell<Result<Access, RequestError>>,
    contact: OnceCell<ContactResult>,
}

impl<'a> Visit<'a> {
    pub fn new(
        fleet: &'a Fleet,
        target: &'a TargetId,
        turn: Turn,
        connection_use: ConnectionUse,
    ) -> Self {
        Self {
            fleet,
            target,
            hub: fleet.shared.hub.fleet_client(turn.priority),
            turn,
            connection_use,
            access: OnceCell::new(),
            contact: OnceCell::new(),
        }
    }

    /// Reads the target's kubeconfig. It fails only if the hub does.
    pub async fn access(&self, target: &Target) -> Result<Access, RequestError> {
        let resolve = async || {
            let credentials = match &target.credentials {
                Ok(credentials) => credentials,
                Err(error) => return Ok(Access::Unusable(error.clone().into())),
            };
            let shared = &self.fleet.shared;
            let hub = HubAccess::Watched(&shared.hub, self.turn.priority);
            match shared.sessions.resolve(hub, self.target, credentials).await {
                Ok(remote) => Ok(Access::Usable(remote)),
                Err(ConnectError::Hub { error, .. }) => Err(error),
                Err(error) => Ok(Access::Unusable(error)),
            }
        };
        self.access.get_or_init(resolve).await.clone()
    }

    /// Asks the cluster who it is, once for both kinds of set.
    pub async fn contact(&self, access: &Access) -> ContactResult {
        match access {
            Access::Usable(remote) => self.contact.get_or_init(|| self.ask(remote)).await.clone(),
            Access::Unusable(error) => ContactResult::Failed(error.clone()),
        }
    }

    async fn ask(&self, remote: &Arc<Remote>) -> ContactResult {
        let mut request = match self.fleet.pending_contacts.remove(self.target) {
            Some((_, pending)) if Arc::ptr_eq(&pending.remote, remote) => pending.request,
            _ => {
                // In a task of its own it goes on between visits, and so never sits on a lock that
                // other requests to the cluster need. Dropping the handle ends it.
                let (task, handle) = Arc::clone(remote).contact().remote_handle();
                tokio::spawn(PassProgress::current().track(task).in_current_span());
                handle
            }
        };
        match self.turn.superseded.run_until_cancelled(&mut request).await {
            Some(Ok(contact)) => ContactResult::Answered(contact),
            Some(Err(error)) => ContactResult::Failed(error),
            None => {
                let pending = PendingContact {
                    remote: Arc::clone(remote),
                    request,
                };
                self.fleet
                    .pending_contacts
                    .insert(self.target.clone(), pending);
                ContactResult::Superseded
            }
        }
    }

    /// A client for many writes at once.
    ///
    /// A connection keeps the memory of its largest burst. So the limit is raised only for one that
    /// no watch holds open, since the number of those is bounded.
    pub fn bulk_client(&self, client: &Client) -> Client {
        match self.connection_use {
            ConnectionUse::MayBeWatched => client.clone(),
            ConnectionUse::DeliveryOnly => client.with_own_limit(limits::MOST_IN_FLIGHT),
        }
    }

    /// Combines what the two passes ask for next, and closes the connection if neither needed it.
    pub fn end(self, asked: [Next; 2]) -> Next {
        if !matches!(self.contact.get(), Some(ContactResult::Superseded)) {
            self.fleet.pending_contacts.remove(self.target);
        }
        if !self.access.initialized() {
            self.fleet
                .shared
                .sessions
                .release_idle(self.target, &self.fleet.inventory);
        }
        match asked {
            [Next::Done, next] | [next, Next::Done] => next,
            [Next::After(delay) | Next::Poll(delay), other]
            | [other, Next::After(delay) | Next::Poll(delay)] => {
                self.fleet.queue.wake_within(self.target.clone(), delay);
                other
            }
            // Of two retries, the one that comes sooner wins.
            [Next::Retry(Backoff::Refused), retry] | [retry, _] => retry,
        }
    }
}

/// What a set's status says of a cluster whose pass the hub has failed.
pub fn hub_failure(error: &RequestError) -> String {
    format!("the management cluster failed a request: {error}")
}

/// Logs that the hub has failed a cluster's pass, and says when to try again.
pub fn after_hub_error(error: &RequestError) -> Next {
    tracing::warn!(%error, "the management cluster failed a request");
    if error.code().is_some_and(|code| code < 500) {
        Next::Retry(Backoff::Refused)
    } else {
        Next::Retry(Backoff::Unreachable)
    }
}
