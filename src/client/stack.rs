//! The client: a tower stack in front of one API server.
//!
//! From the outside in, a request passes the leadership gate (if it is a write), the limit on open
//! requests (`throttle`), repetition (`retry`), the credentials (`login`), the deadline and the
//! metrics, and the transport. The requests of a watch have no limit, and are not counted.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Method, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tower::{ServiceBuilder, ServiceExt};

use super::body::{Intake, MAX_REPLY_BYTES, ReplyBody};
use super::gate::NOT_THE_LEADER;
use super::limits::DEFAULT_IN_FLIGHT;
use super::retry::Repeat;
use super::throttle::Throttle;
use super::transport::{HttpRequest, Transport, WatchPermit};
use super::watch::WatchBody;
use super::{Endpoint, Gate, Login, PassProgress, Request, RequestError, Unreachable};
use crate::api::Account;
use crate::telemetry::metrics;

/// Ends a try at a server that shows signs of life and does not finish. It is longer than the
/// minute after which an API server gives a request up. The transport notices silence much sooner.
const DEADLINE: Duration = Duration::from_secs(70);

/// Whose API server a client talks to.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerRole {
    /// The management cluster's, as the daemon.
    Hub,
    /// Any other, or the management cluster's as someone else.
    Workload,
}

/// It connects on first use. Clones share the concurrency limit and the connection, which closes
/// with the last of them.
#[derive(Clone)]
pub struct Client {
    pub role: ServerRole,
    gate: Gate,
    login: Login,
    /// Whom its requests act as, apart from discovery.
    pub account: Option<Account>,
    transport: Arc<Transport>,
    intake: Intake,
    throttle: Arc<Throttle>,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>, login: Login, role: ServerRole, gate: Gate) -> Self {
        let socket_gate = match role {
            // The Lease that opens the gate goes over the connection to the hub.
            ServerRole::Hub => Gate::default(),
            ServerRole::Workload => gate.clone(),
        };
        Self {
            role,
            gate,
            login,
            account: None,
            transport: Arc::new(Transport::new(endpoint, socket_gate)),
            intake: Intake::new(role),
            throttle: Arc::new(Throttle::new(DEFAULT_IN_FLIGHT)),
        }
    }

    /// A client on the same connection whose requests do not queue behind this one's.
    #[must_use]
    pub fn with_own_limit(&self, limit: usize) -> Self {
        Self {
            throttle: Arc::new(Throttle::new(limit)),
            ..self.clone()
        }
    }

    /// Like [`Self::with_own_limit`], and bypassing the gate. It is for the Lease that opens it.
    #[must_use]
    pub fn ungated(&self) -> Self {
        Self {
            gate: Gate::default(),
            ..self.with_own_limit(1)
        }
    }

    /// A client on the same connection that refuses every write.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self {
            gate: Gate::closed(),
            ..self.clone()
        }
    }

    /// A client on the same connection, and with the same limit, that impersonates the account.
    #[must_use]
    pub fn acting_as(&self, account: Option<&Account>) -> Self {
        Self {
            account: account.cloned(),
            ..self.clone()
        }
    }

    /// Whether both use one connection, and act as one user.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.transport, &other.transport) && self.account == other.account
    }

    /// What another connection to the same server, as the same user, is made from.
    pub fn way_in(&self) -> (Arc<Endpoint>, Login) {
        (Arc::clone(&self.transport.endpoint), self.login.clone())
    }

    pub async fn send(&self, request: Request) -> Result<ReplyBody, RequestError> {
        let sensitivity = request.sensitivity;
        let request = self.prepare(request)?;
        let gate = if request.method() == Method::GET {
            &Gate::default()
        } else {
            &self.gate
        };
        // The future is large. Unboxed, a pass's future would have room for one at every place that
        // sends. Unpinned, each layer would have room for the one within it twice.
        let reply = Box::pin(async {
            let exchange = pin!(async {
                let uri = request.uri().clone();
                let response = self.send_in_turn(request).await?;
                self.accept(&uri, response, sensitivity).await
            });
            PassProgress::during(self.role, gate.pass(exchange)).await
        });
        match reply.await {
            Some(body) => body.map(ReplyBody),
            None => Err(RequestError::Unusable(NOT_THE_LEADER.into())),
        }
    }

    /// Like [`Self::send`], and `None` if the object does not exist.
    pub async fn find(&self, request: Request) -> Result<Option<ReplyBody>, RequestError> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Like [`Self::find`], and decodes the object.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<Option<T>, RequestError> {
        match self.find(request).await? {
            Some(reply) => reply.decode().map(Some),
            None => Ok(None),
        }
    }

    /// Reads on behalf of a watch, such as a page of its list.
    pub(super) async fn read_for_watch(
        &self,
        request: Request,
        limit_bytes: usize,
    ) -> Result<Bytes, RequestError> {
        let sensitivity = request.sensitivity;
        let request = self.prepare_for_watch(request)?;
        let uri = request.uri().clone();
        let exchange = |request| self.exchange(request, limit_bytes);
        let response = self.with_repeats(request, exchange).await?;
        self.accept(&uri, response, sensitivity).await
    }

    pub(super) async fn open_watch(&self, request: Request) -> Result<WatchBody, RequestError> {
        let sensitivity = request.sensitivity;
        let request = self.prepare_for_watch(request)?;
        let uri = request.uri().clone();
        let open = |request| in_time(self.transport.send(request));
        let (mut head, body) = self.with_repeats(request, open).await?.into_parts();
        if !head.status.is_success() {
            let body = in_time(self.intake.read(body, MAX_REPLY_BYTES)).await?;
            let response = Response::from_parts(head, body);
            return Err(self.refusal(&uri, response, sensitivity).await);
        }
        Ok(WatchBody {
            body,
            intake: self.intake.clone(),
            _permit: head.extensions.remove(),
        })
    }

    fn prepare(&self, request: Request) -> Result<HttpRequest, RequestError> {
        let account = self.account.as_ref().filter(|_| !request.is_discovery());
        let mut request = request.into_http()?;
        let Some(account) = account else {
            return Ok(request);
        };
        let refusal = |why| RequestError::Unusable(format!("cannot act as {account}, since {why}"));
        if self.transport.endpoint.impersonates() {
            return Err(refusal("the kubeconfig has `as`; remove that"));
        }
        let user = account.user_name().parse();
        let user = user.map_err(|_| refusal("that is no valid name"))?;
        request.headers_mut().insert("impersonate-user", user);
        Ok(request)
    }

    fn prepare_for_watch(&self, request: Request) -> Result<HttpRequest, RequestError> {
        let mut request = self.prepare(request)?;
        request.extensions_mut().insert(WatchPermit::default());
        Ok(request)
    }

    async fn send_in_turn(&self, request: HttpRequest) -> Result<Response<Bytes>, Unreachable> {
        let _slot = self.throttle.slot().await;
        self.with_repeats(request, |request| self.exchange_and_count(request))
            .await
    }

    /// Makes as many tries as it takes, each with the credentials of the moment. The future is
    /// boxed, so that a request stays small while it waits for its slot.
    fn with_repeats<'a, Body: Send + 'a, Try>(
        &'a self,
        request: HttpRequest,
        try_once: impl Fn(HttpRequest) -> Try + Copy + Send + Sync + 'a,
    ) -> BoxFuture<'a, Result<Response<Body>, Unreachable>>
    where
        Try: Future<Output = Result<Response<Body>, Unreachable>> + Send + 'a,
    {
        let stack = ServiceBuilder::new()
            .retry(Repeat::default())
            .service_fn(move |request| self.login.authorize(request, try_once));
        Box::pin(stack.oneshot(request))
    }

    async fn exchange_and_count(
        &self,
        request: HttpRequest,
    ) -> Result<Response<Bytes>, Unreachable> {
        let method = request.method().clone();
        let sent = Instant::now();
        let result = self.exchange(request, MAX_REPLY_BYTES).await;
        let status = result.as_ref().ok().map(Response::status);
        if let Some(status) = status {
            self.throttle.note_answer(sent, status);
        }
        count(self.role, &method, status, sent);
        result
    }

    async fn exchange(
        &self,
        request: HttpRequest,
        limit_bytes: usize,
    ) -> Result<Response<Bytes>, Unreachable> {
        in_time(async {
            let (head, body) = self.transport.send(request).await?.into_parts();
            let body = self.intake.read(body, limit_bytes).await?;
            Ok(Response::from_parts(head, body))
        })
        .await
    }
}

fn in_time<T>(
    exchange: impl Future<Output = Result<T, Unreachable>>,
) -> impl Future<Output = Result<T, Unreachable>> {
    timeout(DEADLINE, exchange).map(|result| result.unwrap_or(Err(Unreachable::Silent)))
}

/// `status` is `None` if the request got no answer.
fn count(role: ServerRole, method: &Method, status: Option<StatusCode>, began: Instant) {
    let (requests, durations) = match role {
        ServerRole::Hub => (&metrics::HUB_REQUESTS, &metrics::HUB_DURATION),
        ServerRole::Workload => (&metrics::REMOTE_REQUESTS, &metrics::REMOTE_DURATION),
    };
    let code = match &status {
        Some(status) if status.canonical_reason().is_some() => status.as_str(),
        // A cluster could otherwise create any number of series by making up codes.
        Some(_) => "other",
        None => "none",
    };
    // The duration of a request with no answer would only show the deadline.
    if status.is_some() {
        durations
            .with_label_values(&[method.as_str()])
            .observe(began.elapsed().as_secs_f64());
    }
    requests.with_label_values(&[method.as_str(), code]).inc();
}
