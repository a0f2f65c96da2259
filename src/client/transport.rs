//! The connections to one API server: a single one for HTTP/2, or one for each open request for
//! HTTP/1.1.
//!
//! hyper's own pool does not fit. It opens a connection for every request that arrives before the
//! first is ready, and never opens a second when watches have used up the streams of the first.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, HOST, USER_AGENT};
use http::{HeaderValue, Response, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tower::BoxError;

use super::dial::Dialer;
use super::limits::WATCHES_PER_CONNECTION;
use super::stack::HttpRequest;
use super::{Gate, Unreachable};

/// Covers TCP, the proxy and TLS together. No other timer would end a stalled handshake.
const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// Pings go out only while a request or watch is open. One that is not answered ends them all.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(10);
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("outfitter/", env!("CARGO_PKG_VERSION")));

/// As an extension of a request, marks it as a watch. As an extension of the response, counts
/// towards the connection's watches until it is dropped.
#[derive(Clone, Default)]
pub struct WatchPermit(Arc<()>);

pub struct Transport {
    /// The server's address. A path in it, as behind Rancher, goes before every request's path.
    base: Uri,
    dialer: Dialer,
    pool: Mutex<ConnectionPool>,
}

#[derive(Default)]
struct ConnectionPool {
    http2: Vec<Http2Connection>,
    http1: Vec<http1::SendRequest<Full<Bytes>>>,
    failed_dial: Option<FailedDial>,
}

struct FailedDial {
    ended: Instant,
    cause: Unreachable,
}

struct Http2Connection {
    sender: http2::SendRequest<Full<Bytes>>,
    /// In the pool, each open watch holds a clone of this.
    watch_permit: WatchPermit,
}

enum PooledConnection {
    Http2(Http2Connection),
    Http1(http1::SendRequest<Full<Bytes>>),
}

/// What a connection is wanted for.
#[derive(Clone, Copy)]
enum StreamUse {
    Request,
    Watch,
}

impl Transport {
    pub fn new(
        config: &kube::Config,
        tls: rustls::ClientConfig,
        gate: Gate,
    ) -> Result<Self, Unreachable> {
        Ok(Self {
            base: config.cluster_url.clone(),
            dialer: Dialer::new(config, tls, gate)?,
            pool: Mutex::default(),
        })
    }

    pub async fn send(
        self: Arc<Self>,
        mut request: HttpRequest,
    ) -> Result<Response<Incoming>, BoxError> {
        let prefix = self.base.path().trim_end_matches('/');
        let path = format!("{prefix}{}", request.uri());
        request.headers_mut().insert(USER_AGENT, AGENT);
        if self.base.scheme_str() == Some("http") {
            // Like kubectl, never send credentials in the clear.
            request.headers_mut().remove(AUTHORIZATION);
        }
        let purpose = match request.extensions().get::<WatchPermit>() {
            Some(_) => StreamUse::Watch,
            None => StreamUse::Request,
        };
        match self.connection(purpose).await? {
            PooledConnection::Http2(mut connection) => {
                *request.uri_mut() = Uri::builder()
                    .scheme("https")
                    .authority(self.host_and_port())
                    .path_and_query(path)
                    .build()?;
                let response = connection.sender.send_request(request);
                let mut response = response.await.map_err(ping_timeout_as_silence)?;
                response.extensions_mut().insert(connection.watch_permit);
                Ok(response)
            }
            PooledConnection::Http1(mut sender) => {
                *request.uri_mut() = path.parse()?;
                request
                    .headers_mut()
                    .insert(HOST, self.host_and_port().parse()?);
                let response = sender.send_request(request).await?;
                self.pool.lock().await.http1.push(sender);
                Ok(response)
            }
        }
    }

    /// The address's authority, without a user name or password.
    fn host_and_port(&self) -> &str {
        let Some(authority) = self.base.authority() else {
            return "";
        };
        authority.as_str().rsplit('@').next().unwrap_or_default()
    }

    /// The pool stays locked during a dial, so that one dial serves everyone who is waiting.
    async fn connection(&self, purpose: StreamUse) -> Result<PooledConnection, Unreachable> {
        let asked = Instant::now();
        let mut pool = self.pool.lock().await;
        if let Some(connection) = pool.take(purpose) {
            return Ok(connection);
        }
        // Everyone who waited through a dial shares its failure.
        if let Some(failed) = &pool.failed_dial
            && failed.ended > asked
        {
            return Err(failed.cause.clone());
        }
        let dialed = match timeout(DIAL_DEADLINE, self.dial()).await {
            Ok(dialed) => dialed.map_err(|error| Unreachable::from_transport(&*error)),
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

    async fn dial(&self) -> Result<PooledConnection, BoxError> {
        let stream = self.dialer.dial().await?;
        if !stream.speaks_http2 {
            let (sender, connection) = http1::handshake(stream.io).await?;
            tokio::spawn(connection);
            return Ok(PooledConnection::Http1(sender));
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_DEADLINE)
            .handshake(stream.io)
            .await?;
        tokio::spawn(connection);
        Ok(PooledConnection::Http2(Http2Connection {
            sender,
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

fn ping_timeout_as_silence(error: hyper::Error) -> BoxError {
    if error.is_timeout() {
        Unreachable::Silent.into()
    } else {
        error.into()
    }
}
