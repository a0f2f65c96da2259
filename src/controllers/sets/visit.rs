//! One turn of one cluster. The sets of both kinds share it, and so its kubeconfig and its first request.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

use crate::api::TargetId;
use crate::client::limits::MOST_IN_FLIGHT;
use crate::client::{Client, RequestError};
use crate::controllers::sets::targets::Targets;
use crate::runtime::{Backoff, Next, Turn};
use crate::targets::{ConnectError, Contact, HubAccess, Remote, Target};

pub type Contacting = (
    Arc<Remote>,
    parking_lot::Mutex<BoxFuture<'static, Result<Contact, ConnectError>>>,
);

pub struct Visit<'a> {
    targets: &'a Targets,
    pub target: &'a TargetId,
    pub hub: &'a Client,
    turn: Turn,
    /// Whether watches may come to hold the connection open for good.
    may_be_watched: bool,
    access: OnceCell<Result<Arc<Remote>, ConnectError>>,
    contact: OnceCell<Option<Result<Contact, ConnectError>>>,
}

impl<'a> Visit<'a> {
    pub fn new(
        targets: &'a Targets,
        target: &'a TargetId,
        turn: Turn,
        may_be_watched: bool,
    ) -> Self {
        let hub = targets.shared.hub.fleet_client(turn.priority);
        Self {
            targets,
            target,
            hub,
            turn,
            may_be_watched,
            access: OnceCell::new(),
            contact: OnceCell::new(),
        }
    }

    /// The way to the cluster. An `Err` is the hub's.
    pub async fn access(
        &self,
        cluster: &Target,
    ) -> Result<Result<Arc<Remote>, ConnectError>, RequestError> {
        let shared = &self.targets.shared;
        let resolve = async || {
            let credentials = cluster.credentials.as_ref().map_err(Clone::clone)?;
            let hub = HubAccess::Watched(&shared.hub, self.turn.priority);
            shared.sessions.resolve(hub, self.target, credentials).await
        };
        match self.access.get_or_init(resolve).await.clone() {
            Err(ConnectError::Hub { error, .. }) => Err(error),
            access => Ok(access),
        }
    }

    /// `None` if the pass must make way: a silent cluster must not keep a new kubeconfig or a deletion waiting.
    pub async fn contact(
        &self,
        access: Result<Arc<Remote>, ConnectError>,
    ) -> Option<Result<Contact, ConnectError>> {
        let remote = match access {
            Ok(remote) => remote,
            Err(cause) => return Some(Err(cause)),
        };
        let ask = async || {
            let earlier = self
                .targets
                .contacting
                .remove(self.target)
                .map(|(_, earlier)| earlier);
            let resumed = earlier
                .filter(|(other, _)| Arc::ptr_eq(other, &remote))
                .map(|(_, it)| it.into_inner());
            let mut request = resumed.unwrap_or_else(|| Arc::clone(&remote).contact().boxed());
            let answer = self.turn.superseded.run_until_cancelled(&mut request).await;
            if answer.is_none() {
                self.targets
                    .contacting
                    .insert(self.target.clone(), (remote, request.into()));
            }
            answer
        };
        self.contact.get_or_init(ask).await.clone()
    }

    /// A client for many writes at once. A connection keeps memory for its largest burst, so the limit is higher only
    /// where the fleet's number of idle connections bounds that.
    pub fn bulk_client(&self, contact: &Contact) -> Client {
        let client = &contact.session.client;
        if self.may_be_watched {
            client.clone()
        } else {
            client.with_own_limit(MOST_IN_FLIGHT)
        }
    }

    /// Takes what each kind's pass asks for, and closes the connection if neither needed it.
    pub fn end(self, asked: [Next; 2]) -> Next {
        if !matches!(self.contact.get(), Some(None)) {
            self.targets.contacting.remove(self.target);
        }
        if !self.access.initialized() {
            self.targets
                .shared
                .sessions
                .release_idle(self.target, &self.targets.inventory);
        }
        match asked {
            [Next::Done, next] | [next, Next::Done] => next,
            [Next::After(delay), other] | [other, Next::After(delay)] => {
                self.targets.queue.wake_within(self.target.clone(), delay);
                other
            }
            [Next::Retry(Backoff::Refused), retry] | [retry, _] => retry,
        }
    }
}

/// What a pass asks for after the hub has failed it.
pub fn after_hub_error(error: &RequestError) -> Next {
    tracing::warn!(%error, "the management cluster failed a request");
    Next::Retry(if error.code().is_some_and(|code| code < 500) {
        Backoff::Refused
    } else {
        Backoff::Unreachable
    })
}
