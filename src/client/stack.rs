//! The client: a tower stack in front of one API server.
//!
//! From the outside in, a request passes the leadership gate (if it is a write), the concurrency
//! limit, `Retry-After` handling, the deadline and metrics, the credentials, and the transport.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use kube::client::ConfigExt;
use serde::de::DeserializeOwned;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::body::{self, MAX_REPLY_BYTES, ReplyBody};
use super::gate::NOT_THE_LEADER;
use super::limits::DEFAULT_IN_FLIGHT;
use super::raw_object::{ListPage, RawObject};
use super::retry::RetryAfter;
use super::transport::Transport;
use super::watch::Detail;
use super::{BearerToken, Gate, PassProgress, Request, RequestError, Unreachable, timings};
use crate::api::Kind;
use crate::telemetry::metrics;

const LIST_PAGE_SIZE: usize = 100;

pub(super) type HttpRequest = http::Request<Full<Bytes>>;
/// The bottom of the stack: credentials over a connection, with no limit or deadline.
pub(super) type AuthenticatedTransport =
    BoxCloneSyncService<HttpRequest, Response<Incoming>, BoxError>;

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
    pub(super) transport: AuthenticatedTransport,
    stack: BoxCloneSyncService<HttpRequest, Response<Bytes>, Unreachable>,
}

impl Client {
    /// Runs and reads whatever `config` names, so it must be the operator's or have been vetted.
    pub fn new(config: &kube::Config, role: ServerRole, gate: Gate) -> Result<Self, RequestError> {
        // The library's errors are dropped, since they can quote the credentials.
        let unusable = |part| Unreachable::UnusableKubeconfig { part };
        let tls = config
            .rustls_client_config()
            .map_err(|_| unusable("CA, client certificate or key"))?;
        let socket_gate = match role {
            // The Lease that opens the gate goes over the connection to the hub.
            ServerRole::Hub => Gate::default(),
            ServerRole::Workload => gate.clone(),
        };
        let transport = Arc::new(Transport::new(config, tls, socket_gate)?);
        let credentials = config.auth_layer().map_err(|_| unusable("user"))?;
        let impersonation = config
            .extra_headers_layer()
            .map_err(|_| unusable("impersonation"))?;
        let transport = ServiceBuilder::new()
            .option_layer(credentials)
            .layer(impersonation)
            .map_err(BoxError::from)
            .service_fn(move |request| Arc::clone(&transport).send(request));
        let transport = AuthenticatedTransport::new(transport);
        Ok(Self::over(transport, role, gate, DEFAULT_IN_FLIGHT))
    }

    /// A client on the same connection whose requests carry whatever `token` holds when each one
    /// leaves. Credentials in the client's kubeconfig, if it has any, take precedence.
    #[must_use]
    pub fn with_token(&self, token: BearerToken) -> Self {
        let authorize = move |request| token.authorize(request);
        let transport = AuthenticatedTransport::new(self.transport.clone().map_request(authorize));
        Self::over(transport, self.role, self.gate.clone(), DEFAULT_IN_FLIGHT)
    }

    /// A client on the same connection whose requests do not queue behind this one's.
    #[must_use]
    pub fn with_own_limit(&self, limit: usize) -> Self {
        Self::over(self.transport.clone(), self.role, self.gate.clone(), limit)
    }

    /// Like [`Self::with_own_limit`], and bypassing the gate. It is for the Lease that opens it.
    #[must_use]
    pub fn ungated(&self) -> Self {
        Self::over(self.transport.clone(), self.role, Gate::default(), 1)
    }

    /// A client on the same connection that refuses every write.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self {
            gate: Gate::closed(),
            ..self.clone()
        }
    }

    fn over(transport: AuthenticatedTransport, role: ServerRole, gate: Gate, limit: usize) -> Self {
        let inner = transport.clone();
        let stack = ServiceBuilder::new()
            .concurrency_limit(limit)
            .retry(RetryAfter::default())
            .service_fn(move |request| send_once(role, inner.clone(), request));
        Self {
            role,
            gate,
            transport,
            stack: BoxCloneSyncService::new(stack),
        }
    }

    pub async fn send(&self, request: Request) -> Result<ReplyBody, RequestError> {
        let sensitivity = request.sensitivity;
        let request = request.into_http()?;
        let gate = if request.method() == Method::GET {
            &Gate::default()
        } else {
            &self.gate
        };
        // The future is large. Unless it is built and boxed in one expression, a pass's future has
        // room for one at every place that sends.
        let response = Box::pin(PassProgress::during(
            self.role,
            gate.pass(self.stack.clone().oneshot(request)),
        ));
        let Some(response) = response.await else {
            return Err(RequestError::Unusable(NOT_THE_LEADER.into()));
        };
        let (head, body) = response?.into_parts();
        if !head.status.is_success() {
            let error = RequestError::from_reply(head.status.as_u16(), &body, sensitivity);
            return Err(error.with_rbac_advice(self.role));
        }
        Ok(ReplyBody(body))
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

    /// Lists, page by page, what `selector` matches in `namespace`, or in all if that is empty.
    /// More than `limit` objects are an error.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: &str,
        detail: Detail,
        limit: usize,
    ) -> Result<Vec<RawObject>, RequestError> {
        let list = self
            .list_some(kind, namespace, selector, detail, limit)
            .await?;
        if !list.is_whole || list.objects.len() > limit {
            let message = format!("there are more than the limit of {limit}");
            return Err(RequestError::Unusable(message));
        }
        Ok(list.objects)
    }

    /// Like [`Self::list`], but past the `limit` it returns the pages that it has read.
    pub async fn list_some(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: &str,
        detail: Detail,
        limit: usize,
    ) -> Result<PartialList, RequestError> {
        let mut list = PartialList::default();
        let mut after = String::new();
        // A page may be empty, so the limit applies to pages too.
        for _ in 0..limit {
            let request = Request::list(kind, namespace, selector, &after, detail, LIST_PAGE_SIZE);
            let page: ListPage = self.send(request).await?.decode()?;
            list.objects.extend(page.items.into_iter().flatten());
            after = page.metadata.continue_.unwrap_or_default();
            list.is_whole = after.is_empty();
            if list.is_whole || list.objects.len() > limit {
                break;
            }
        }
        Ok(list)
    }
}

#[derive(Default)]
pub struct PartialList {
    pub objects: Vec<RawObject>,
    is_whole: bool,
}

/// One try of a request, within the deadline, and counted in the metrics.
async fn send_once(
    role: ServerRole,
    transport: AuthenticatedTransport,
    request: HttpRequest,
) -> Result<Response<Bytes>, Unreachable> {
    let method = request.method().clone();
    let began = Instant::now();
    let result = tokio::time::timeout(timings().request_deadline, exchange(transport, request))
        .await
        .unwrap_or(Err(Unreachable::Silent));
    count(
        role,
        &method,
        result.as_ref().ok().map(Response::status),
        began,
    );
    result
}

async fn exchange(
    transport: AuthenticatedTransport,
    request: HttpRequest,
) -> Result<Response<Bytes>, Unreachable> {
    let (head, body) = transport
        .oneshot(request)
        .await
        .map_err(|error| Unreachable::from_transport(&*error))?
        .into_parts();
    let body = body::read(body, MAX_REPLY_BYTES).await?;
    Ok(Response::from_parts(head, body))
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
