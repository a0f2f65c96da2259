//! The connections to one API server: a single one for HTTP/2, one for each open request for HTTP/1.1.
//!
//! A stock pool opens a connection for every request that arrives while it is cold, and never opens a
//! second when watches have used up the streams of the first.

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

/// Covers TCP, the proxy and TLS together; a stalled handshake trips no other timer.
const DIAL_DEADLINE: Duration = Duration::from_secs(10);
/// Pings go out only while a request or watch is open, and end both on a silent link.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(10);
const AGENT: HeaderValue =
    HeaderValue::from_static(concat!("outfitter/", env!("CARGO_PKG_VERSION")));

/// On a request, asks for a place among a connection's watches. On the response, holds that place.
#[derive(Clone, Default)]
pub struct WatchPlace(Arc<()>);

pub struct Transport {
    /// The server's address; a path in it (as behind Rancher) goes before every request's.
    base: Uri,
    dialer: Dialer,
    pool: Mutex<Pool>,
}

#[derive(Default)]
struct Pool {
    multiplexed: Vec<(http2::SendRequest<Full<Bytes>>, WatchPlace)>,
    plain: Vec<http1::SendRequest<Full<Bytes>>>,
    failed_dial: Option<(Instant, Unreachable)>,
}

enum Connection {
    Multiplexed(http2::SendRequest<Full<Bytes>>, WatchPlace),
    Plain(http1::SendRequest<Full<Bytes>>),
}

impl Connection {
    fn shared(
        sender: &http2::SendRequest<Full<Bytes>>,
        places: &WatchPlace,
        for_watch: bool,
    ) -> Self {
        Self::Multiplexed(
            sender.clone(),
            if for_watch {
                places.clone()
            } else {
                WatchPlace::default()
            },
        )
    }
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
        let path = format!(
            "{}{}",
            self.base.path().trim_end_matches('/'),
            request.uri()
        );
        let authority = self
            .base
            .authority()
            .map_or("", |it| it.as_str().rsplit('@').next().unwrap_or_default());
        request.headers_mut().insert(USER_AGENT, AGENT);
        if self.base.scheme_str() == Some("http") {
            // Like kubectl, never send credentials in the clear.
            request.headers_mut().remove(AUTHORIZATION);
        }
        match self
            .connection(request.extensions().get::<WatchPlace>().is_some())
            .await?
        {
            Connection::Multiplexed(mut sender, place) => {
                *request.uri_mut() = Uri::builder()
                    .scheme("https")
                    .authority(authority)
                    .path_and_query(path)
                    .build()?;
                let mut response = sender.send_request(request).await.map_err(unanswered)?;
                response.extensions_mut().insert(place);
                Ok(response)
            }
            Connection::Plain(mut sender) => {
                *request.uri_mut() = path.parse()?;
                request.headers_mut().insert(HOST, authority.parse()?);
                let response = sender.send_request(request).await?;
                self.pool.lock().await.plain.push(sender);
                Ok(response)
            }
        }
    }

    async fn connection(&self, for_watch: bool) -> Result<Connection, Unreachable> {
        let asked = Instant::now();
        let mut pool = self.pool.lock().await;
        if let Some(connection) = pool.take(for_watch) {
            return Ok(connection);
        }
        // Everyone who waited through a dial shares its failure.
        if let Some((_, error)) = pool.failed_dial.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        match timeout(DIAL_DEADLINE, self.dial())
            .await
            .unwrap_or_else(|_| Err(Unreachable::Silent.into()))
        {
            Ok(Connection::Multiplexed(sender, places)) => {
                let connection = Connection::shared(&sender, &places, for_watch);
                pool.multiplexed.push((sender, places));
                Ok(connection)
            }
            Ok(plain) => Ok(plain),
            Err(error) => Err(pool
                .failed_dial
                .insert((Instant::now(), Unreachable::from_transport(&*error)))
                .1
                .clone()),
        }
    }

    async fn dial(&self) -> Result<Connection, BoxError> {
        let stream = self.dialer.dial().await?;
        if !stream.speaks_http2 {
            let (sender, connection) = http1::handshake(stream.io).await?;
            tokio::spawn(connection);
            return Ok(Connection::Plain(sender));
        }
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_DEADLINE)
            .handshake(stream.io)
            .await?;
        tokio::spawn(connection);
        Ok(Connection::Multiplexed(sender, WatchPlace::default()))
    }
}

impl Pool {
    fn take(&mut self, for_watch: bool) -> Option<Connection> {
        self.multiplexed.retain(|(sender, _)| !sender.is_closed());
        self.plain.retain(|sender| !sender.is_closed());
        let has_room = |places: &WatchPlace| {
            !for_watch || Arc::strong_count(&places.0) <= WATCHES_PER_CONNECTION
        };
        if let Some((sender, places)) = self.multiplexed.iter().find(|(_, places)| has_room(places))
        {
            return Some(Connection::shared(sender, places, for_watch));
        }
        let idle = self.plain.iter().position(http1::SendRequest::is_ready)?;
        Some(Connection::Plain(self.plain.swap_remove(idle)))
    }
}

fn unanswered(error: hyper::Error) -> BoxError {
    if error.is_timeout() {
        Unreachable::Silent.into()
    } else {
        error.into()
    }
}
