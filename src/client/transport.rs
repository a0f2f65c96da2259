//! The connections to one API server: a single one for HTTP/2, or one for each open request for
//! HTTP/1.1.
//!
//! hyper's own pool does not fit. It opens a connection for every request that arrives before the
//! first is ready, and never opens a second when watches have used up the streams of the first.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderValue, Method, Response};
use http_body_util::Full;
use hyper::client::conn::{TrySendError, http1};
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

use super::body::ArrivingBody;
use super::http2::Http2Sender;
use super::limits::WATCHES_PER_CONNECTION;
use super::{ClientCertificate, Endpoint, Gate, Unreachable, dial, timings};

/// Covers TCP, the proxy and TLS together. No other timer would end a stalled handshake.
const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// A failed dial answers for those who ask this soon after it, such as the pass that a failed watch
/// has woken.
const FAILURE_STANDS: Duration = Duration::from_millis(500);
/// How often a request that the server has not processed is sent again. The pause doubles from
/// 2 ms, so all of them take 4 s.
const MOST_RESENDS: u32 = 11;
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("outfitter/", env!("CARGO_PKG_VERSION")));

pub(super) type HttpRequest = http::Request<Full<Bytes>>;

/// As an extension of a request, marks it as a watch's. As an extension of the response, counts
/// towards the connection's watches until it is dropped.
#[derive(Clone, Default)]
pub struct WatchPermit(Arc<()>);

pub struct Transport {
    pub(super) endpoint: Arc<Endpoint>,
    gate: Gate,
    pool: Mutex<ConnectionPool>,
}

#[derive(Default)]
struct ConnectionPool {
    http2: Vec<Http2Connection>,
    http1: Vec<http1::SendRequest<Full<Bytes>>>,
    /// What the connections have shown in their handshakes.
    certificate: Option<ClientCertificate>,
    failed_dial: Option<FailedDial>,
}

struct FailedDial {
    ended: Instant,
    cause: Unreachable,
}

struct Http2Connection {
    sender: Http2Sender,
    /// In the pool, each open watch holds a clone of this.
    watch_permit: WatchPermit,
}

enum PooledConnection {
    Http2(Http2Connection),
    Http1(http1::SendRequest<Full<Bytes>>),
}

/// What a connection is wanted for.
#[derive(Clone, Copy, PartialEq)]
enum StreamUse {
    Request,
    Watch,
}

impl StreamUse {
    fn of(request: &HttpRequest) -> Self {
        match request.extensions().get::<WatchPermit>() {
            Some(_) => Self::Watch,
            None => Self::Request,
        }
    }
}

/// Why one sending of a request has brought no response.
pub(super) enum SendFailure {
    /// The server has certainly not acted on it, so even a write can be sent again.
    Unprocessed(Unreachable),
    Final(Unreachable),
}

impl Transport {
    pub fn new(endpoint: Arc<Endpoint>, gate: Gate) -> Self {
        Self {
            endpoint,
            gate,
            pool: Mutex::default(),
        }
    }

    /// The request goes over a connection that has shown the [`ClientCertificate`] among its
    /// extensions, if it has one.
    pub async fn send(
        &self,
        mut request: HttpRequest,
    ) -> Result<Response<ArrivingBody>, Unreachable> {
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, AGENT);
        if !self.endpoint.uses_tls() {
            // Like kubectl, never send credentials in the clear.
            headers.remove(AUTHORIZATION);
        }
        for (name, value) in &self.endpoint.headers {
            headers.append(name, value.clone());
        }
        let mut resends = 0;
        loop {
            let sent = match self.connection(&request).await? {
                PooledConnection::Http2(connection) => self.over_http2(connection, &request).await,
                PooledConnection::Http1(sender) => self.over_http1(sender, &request).await,
            };
            match sent {
                Ok(response) => return Ok(response),
                Err(SendFailure::Unprocessed(_)) if resends < MOST_RESENDS => resends += 1,
                Err(SendFailure::Unprocessed(cause) | SendFailure::Final(cause)) => {
                    return Err(cause);
                }
            }
            sleep(Duration::from_millis(1 << resends)).await;
        }
    }

    /// A request may take long, since the connection's pings show that the server is there.
    async fn over_http2(
        &self,
        connection: Http2Connection,
        request: &HttpRequest,
    ) -> Result<Response<ArrivingBody>, SendFailure> {
        let mut request = request.clone();
        *request.uri_mut() = self.endpoint.url_of(request.uri())?;
        let request = request.map(|body| body.into_inner().unwrap_or_default());
        let mut response = connection.sender.send(request).await?;
        response.extensions_mut().insert(connection.watch_permit);
        Ok(response.map(ArrivingBody::Http2))
    }

    /// HTTP/1.1 has no pings. A plain read stands in for them, since no webhook can delay it and
    /// each visit to a cluster begins with one.
    async fn over_http1(
        &self,
        mut sender: http1::SendRequest<Full<Bytes>>,
        request: &HttpRequest,
    ) -> Result<Response<ArrivingBody>, SendFailure> {
        let is_plain_read =
            request.method() == Method::GET && StreamUse::of(request) == StreamUse::Request;
        let mut request = request.clone();
        let certificate = request.extensions_mut().remove();
        *request.uri_mut() = self.endpoint.path_of(request.uri())?;
        let host = HeaderValue::from_str(self.endpoint.authority()).map_err(http::Error::from)?;
        request.headers_mut().insert(HOST, host);
        let response = sender.try_send_request(request);
        let response = if is_plain_read {
            let response = timeout(timings().request_deadline, response).await;
            response.map_err(|_| SendFailure::Final(Unreachable::Silent))??
        } else {
            response.await?
        };
        let mut pool = self.pool.lock().await;
        if pool.certificate == certificate {
            pool.http1.push(sender);
        }
        Ok(response.map(ArrivingBody::Http1))
    }

    /// The pool stays locked during a dial, so that one dial serves everyone who is waiting.
    async fn connection(&self, request: &HttpRequest) -> Result<PooledConnection, Unreachable> {
        let purpose = StreamUse::of(request);
        let certificate = request.extensions().get::<ClientCertificate>();
        let asked = Instant::now();
        let mut pool = self.pool.lock().await;
        if pool.certificate.as_ref() != certificate {
            *pool = ConnectionPool {
                certificate: certificate.cloned(),
                ..ConnectionPool::default()
            };
        }
        if let Some(connection) = pool.take(purpose) {
            return Ok(connection);
        }
        if let Some(failed) = &pool.failed_dial
            && failed.ended + FAILURE_STANDS > asked
        {
            return Err(failed.cause.clone());
        }
        let dialed = match timeout(DIAL_DEADLINE, Box::pin(self.dial(certificate))).await {
            Ok(dialed) => dialed.map_err(|error| Unreachable::from_dial(&*error)),
            Err(_) => Err(Unreachable::Silent),
        };
        match dialed {
            Ok(PooledConnection::Http2(connection)) => {
                let lent = connection.lend(purpose);
                pool.http2.push(connection);
                Ok(lent)
            }
            Ok(http1) => Ok(http1),
            Err(cause) => {
                pool.failed_dial = Some(FailedDial {
                    ended: Instant::now(),
                    cause: cause.clone(),
                });
                Err(cause)
            }
        }
    }

    async fn dial(
        &self,
        certificate: Option<&ClientCertificate>,
    ) -> Result<PooledConnection, BoxError> {
        let stream = dial::dial(&self.endpoint, certificate, &self.gate).await?;
        if !stream.speaks_http2 {
            let (sender, connection) = http1::handshake(TokioIo::new(stream.io)).await?;
            tokio::spawn(connection);
            return Ok(PooledConnection::Http1(sender));
        }
        Ok(PooledConnection::Http2(Http2Connection {
            sender: Http2Sender::handshake(stream.io).await?,
            watch_permit: WatchPermit::default(),
        }))
    }
}

impl ConnectionPool {
    /// `None` if no open connection has room.
    fn take(&mut self, purpose: StreamUse) -> Option<PooledConnection> {
        self.http2
            .retain(|connection| !connection.sender.is_closed());
        self.http1.retain(|sender| !sender.is_closed());
        for connection in &self.http2 {
            if connection.has_room(purpose) {
                return Some(connection.lend(purpose));
            }
        }
        let idle = self.http1.iter().position(http1::SendRequest::is_ready)?;
        Some(PooledConnection::Http1(self.http1.swap_remove(idle)))
    }
}

impl Http2Connection {
    fn has_room(&self, purpose: StreamUse) -> bool {
        let watches = Arc::strong_count(&self.watch_permit.0) - 1;
        match purpose {
            StreamUse::Request => true,
            StreamUse::Watch => watches < WATCHES_PER_CONNECTION,
        }
    }

    /// A handle for one stream. Only that of a watch counts towards the connection's watches.
    fn lend(&self, purpose: StreamUse) -> PooledConnection {
        PooledConnection::Http2(Self {
            sender: self.sender.clone(),
            watch_permit: match purpose {
                StreamUse::Watch => self.watch_permit.clone(),
                StreamUse::Request => WatchPermit::default(),
            },
        })
    }
}

impl From<TrySendError<HttpRequest>> for SendFailure {
    fn from(mut failure: TrySendError<HttpRequest>) -> Self {
        let has_not_left = failure.take_message().is_some();
        let error = failure.into_error();
        let cause = Unreachable::from_exchange(&error);
        if has_not_left {
            Self::Unprocessed(cause)
        } else {
            Self::Final(cause)
        }
    }
}

impl From<http::Error> for SendFailure {
    fn from(error: http::Error) -> Self {
        Self::Final(Unreachable::from_dial(&error))
    }
}
