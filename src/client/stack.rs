//! The tower stack in front of one API server.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use hyper::body::Incoming;
use kube::client::ConfigExt;
use serde::de::DeserializeOwned;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::body::{self, MAX_REPLY_BYTES};
use super::item::Page;
use super::retry::RetryAfter;
use super::transport::Transport;
use super::watch::{Detail, RawObject};
use super::{BearerToken, Gate, Pulse, Request, RequestError, Unreachable, limits, timings};
use crate::api::Kind;
use crate::telemetry::metrics;

pub(super) type HttpRequest = http::Request<Full<Bytes>>;
/// Credentials over a connection, with no limit or deadline.
pub(super) type Wire = BoxCloneSyncService<HttpRequest, Response<Incoming>, BoxError>;

/// Whose API server a client talks to.
#[derive(Clone, Copy, PartialEq)]
pub enum ServerRole {
    /// The management cluster's, as the daemon.
    Hub,
    /// Any other, or the management cluster's as someone else.
    Workload,
}

/// Clones share the connection and the limit. It connects on first use and closes with the last clone.
#[derive(Clone)]
pub struct Client {
    pub role: ServerRole,
    gate: Gate,
    pub(super) wire: Wire,
    stack: BoxCloneSyncService<HttpRequest, Response<Bytes>, RequestError>,
}

impl Client {
    /// Runs and reads whatever `config` names, so it must be the operator's or have been vetted.
    pub fn new(config: &kube::Config, role: ServerRole, gate: Gate) -> Result<Self, RequestError> {
        // The library's errors can quote the credentials.
        let unusable = |part| Unreachable::UnusableKubeconfig { part };
        let tls = config
            .rustls_client_config()
            .map_err(|_| unusable("CA, client certificate or key"))?;
        // The Lease that opens the gate goes over the connection to the hub.
        let transport = Arc::new(Transport::new(
            config,
            tls,
            if role == ServerRole::Hub {
                Gate::default()
            } else {
                gate.clone()
            },
        )?);
        let wire = ServiceBuilder::new()
            .option_layer(config.auth_layer().map_err(|_| unusable("user"))?)
            .layer(
                config
                    .extra_headers_layer()
                    .map_err(|_| unusable("impersonation"))?,
            )
            .map_err(BoxError::from)
            .service_fn(move |request| Arc::clone(&transport).send(request));
        Ok(Self::over(
            Wire::new(wire),
            role,
            gate,
            limits::DEFAULT_IN_FLIGHT,
        ))
    }

    /// A client on the same connection whose requests carry whatever `token` holds when each one
    /// leaves. Credentials in the client's kubeconfig, if it has any, take precedence.
    #[must_use]
    pub fn with_token(&self, token: BearerToken) -> Self {
        let authorized = self
            .wire
            .clone()
            .map_request(move |request| token.authorize(request));
        Self::over(
            Wire::new(authorized),
            self.role,
            self.gate.clone(),
            limits::DEFAULT_IN_FLIGHT,
        )
    }

    /// A client on the same connection whose requests do not queue behind this one's.
    #[must_use]
    pub fn with_own_limit(&self, limit: usize) -> Self {
        Self::over(self.wire.clone(), self.role, self.gate.clone(), limit)
    }

    /// Like [`Self::with_own_limit`], and past the gate: for the Lease that opens it.
    #[must_use]
    pub fn ungated(&self) -> Self {
        Self::over(self.wire.clone(), self.role, Gate::default(), 1)
    }

    /// A client on the same connection that refuses every write.
    #[must_use]
    pub fn read_only(&self) -> Self {
        Self {
            gate: Gate::closed(),
            ..self.clone()
        }
    }

    fn over(wire: Wire, role: ServerRole, gate: Gate, limit: usize) -> Self {
        let inner = wire.clone();
        let stack = ServiceBuilder::new()
            .concurrency_limit(limit)
            .retry(RetryAfter::default())
            .service_fn(move |request| counted(role, inner.clone(), request));
        Self {
            role,
            gate,
            wire,
            stack: BoxCloneSyncService::new(stack),
        }
    }

    pub async fn send(&self, request: Request) -> Result<Reply, RequestError> {
        let sensitivity = request.sensitivity;
        let request = request.into_http()?;
        let gate = if request.method() == http::Method::GET {
            &Gate::default()
        } else {
            &self.gate
        };
        // Boxed, since the futures of a pass would otherwise each have room for one at every place that sends.
        let response = Box::pin(Pulse::during(
            self.role,
            gate.pass(self.stack.clone().oneshot(request)),
        ))
        .await;
        let (head, body) = response
            .ok_or_else(|| RequestError::Unusable("this process is not the leader".into()))??
            .into_parts();
        if head.status.is_success() {
            Ok(Reply(body))
        } else {
            Err(
                RequestError::from_reply(head.status.as_u16(), &body, sensitivity)
                    .with_rbac_advice(self.role),
            )
        }
    }

    /// Like [`Self::send`], where a missing object is no error.
    pub async fn find(&self, request: Request) -> Result<Option<Reply>, RequestError> {
        match self.send(request).await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    /// What `selector` matches in `namespace`, or in all if that is empty, page by page. More than `limit` is an error.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: &str,
        detail: Detail,
        limit: usize,
    ) -> Result<Vec<RawObject>, RequestError> {
        let (mut found, mut after) = (Vec::new(), String::new());
        // A page may be empty, so pages are counted too.
        for _ in 0..limit {
            let page: Page = self
                .send(Request::list(
                    kind, namespace, selector, &after, detail, 100,
                ))
                .await?
                .decode()?;
            found.extend(page.items.into_iter().flatten());
            after = page.metadata.continue_.unwrap_or_default();
            if found.len() > limit {
                break;
            } else if after.is_empty() {
                return Ok(found);
            }
        }
        Err(RequestError::Unusable(format!(
            "there are more than the limit of {limit}"
        )))
    }

    /// Like [`Self::find`], and decodes the object.
    pub async fn fetch<T: DeserializeOwned>(
        &self,
        request: Request,
    ) -> Result<Option<T>, RequestError> {
        self.find(request)
            .await?
            .map(|reply| reply.decode())
            .transpose()
    }
}

/// The body of a successful reply.
pub struct Reply(Bytes);

impl Reply {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        decode(&self.0)
    }

    pub fn metadata(&self) -> Result<kube::core::ObjectMeta, RequestError> {
        metadata(&self.0)
    }
}

pub(super) fn metadata(json: &[u8]) -> Result<kube::core::ObjectMeta, RequestError> {
    #[derive(serde::Deserialize)]
    struct Object {
        metadata: kube::core::ObjectMeta,
    }
    decode(json).map(|object: Object| object.metadata)
}

/// Names the field that does not fit. Serde's own message would quote its value.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, RequestError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json)).map_err(
        |error| {
            RequestError::Unusable(format!(
                "the server sent an object that does not decode at {}",
                error.path()
            ))
        },
    )
}

async fn counted(
    role: ServerRole,
    wire: Wire,
    request: HttpRequest,
) -> Result<Response<Bytes>, RequestError> {
    let (method, began) = (request.method().clone(), std::time::Instant::now());
    let result = tokio::time::timeout(timings().request_deadline, exchange(wire, request))
        .await
        .unwrap_or_else(|_| Err(Unreachable::Silent.into()));
    let status = result.as_ref().ok().map(Response::status);
    // A cluster could mint series by making up codes.
    let code = status.as_ref().map_or("none", |it| {
        if it.canonical_reason().is_some() {
            it.as_str()
        } else {
            "other"
        }
    });
    let (counter, duration) = match role {
        ServerRole::Hub => (&metrics::HUB_REQUESTS, &metrics::HUB_DURATION),
        ServerRole::Workload => (&metrics::REMOTE_REQUESTS, &metrics::REMOTE_DURATION),
    };
    // Requests with no answer would only show the deadline.
    if status.is_some() {
        duration
            .with_label_values(&[method.as_str()])
            .observe(began.elapsed().as_secs_f64());
    }
    counter.with_label_values(&[method.as_str(), code]).inc();
    result
}

async fn exchange(wire: Wire, request: HttpRequest) -> Result<Response<Bytes>, RequestError> {
    let (head, body) = wire
        .oneshot(request)
        .await
        .map_err(|error| Unreachable::from_transport(&*error))?
        .into_parts();
    Ok(Response::from_parts(
        head,
        body::read(body, MAX_REPLY_BYTES).await?,
    ))
}
