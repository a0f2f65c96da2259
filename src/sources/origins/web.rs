//! GET requests that keep the rules. Each has a connection of its own, to an address that has been
//! checked.

use std::net::SocketAddr;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::credentials::{Credentials, CredentialsError};
use super::limits::{CONNECT_TIME, MAX_REDIRECTS};
use super::tls::TlsSettings;
use super::url::{Scheme, Site, Url};
use super::{FetchError, FetchRules};

const AGENT: &str = concat!("outfitter/", env!("CARGO_PKG_VERSION"));

/// The requests of one fetch.
pub struct Web<'a> {
    pub rules: &'a FetchRules,
    pub credentials: Credentials,
    tls: TlsSettings,
}

/// The one site that is told who we are, by this header and by the client certificate.
pub struct Login {
    pub site: Site,
    pub header: Option<HeaderValue>,
}

/// A reply whose body has yet to be read.
pub struct Reply {
    /// Where it came from, after any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl<'a> Web<'a> {
    pub fn new(rules: &'a FetchRules, credentials: Credentials) -> Result<Self, CredentialsError> {
        Ok(Self {
            rules,
            tls: TlsSettings::new(&credentials)?,
            credentials,
        })
    }

    /// For a registry that the source's credentials are not for.
    pub fn anonymous(&self) -> Self {
        Self {
            tls: self.tls.without_identity(),
            ..Self::with_login(self.rules, None)
        }
    }

    /// With at most an `Authorization` header, and the system's authorities.
    pub fn with_login(rules: &'a FetchRules, login: Option<HeaderValue>) -> Self {
        Self {
            rules,
            credentials: Credentials {
                login,
                ..Credentials::default()
            },
            tls: TlsSettings::default(),
        }
    }

    /// The source's user name and password, for this site.
    pub fn login_at(&self, site: &Site) -> Login {
        Login {
            site: site.clone(),
            header: self.credentials.login.clone(),
        }
    }

    /// The site's addresses, if the rules allow the site and each of them.
    pub async fn resolve(&self, site: &Site) -> Result<Vec<SocketAddr>, FetchError> {
        self.rules.check_site(site)?;
        let found = tokio::net::lookup_host((site.bare_host(), site.port)).await;
        let found = found.map_err(|_| unreachable(site, "its name does not resolve"))?;
        let addresses: Vec<_> = found.collect();
        for address in &addresses {
            self.rules.check_address(site, address.ip())?;
        }
        Ok(addresses)
    }

    /// Follows redirects, and returns the last reply whatever its status.
    pub async fn get(&self, url: &Url, accept: &str, login: &Login) -> Result<Reply, FetchError> {
        let mut next = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.get_once(next, accept, login).await?;
            let location = reply.headers.get(LOCATION);
            let Some(location) = location.filter(|_| reply.status.is_redirection()) else {
                return Ok(reply);
            };
            next = reply.link(&String::from_utf8_lossy(location.as_bytes()))?;
        }
        Err(FetchError::TooManyRedirects(url.site.clone()))
    }

    async fn get_once(&self, url: Url, accept: &str, login: &Login) -> Result<Reply, FetchError> {
        let site = &url.site;
        let is_trusted = *site == login.site;
        let mut request = http::Request::get(url.path_and_query())
            .header(HOST, site.to_string())
            .header(USER_AGENT, AGENT)
            .header(ACCEPT, accept);
        if is_trusted && let Some(header) = &login.header {
            request = request.header(AUTHORIZATION, header);
        }
        let request = request.body(Empty::new());
        let request = request.map_err(|_| FetchError::Malformed(format!("a URL at {site}")))?;
        let stream = self.connect(site).await?;
        if site.scheme == Scheme::Http {
            return exchange(url, stream, request).await;
        }
        let stream = self.tls.connect(site, stream, is_trusted).await?;
        exchange(url, stream, request).await
    }

    async fn connect(&self, site: &Site) -> Result<TcpStream, FetchError> {
        let mut cause = std::io::ErrorKind::HostUnreachable;
        for address in self.resolve(site).await? {
            match tokio::time::timeout(CONNECT_TIME, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => cause = error.kind(),
                Err(_) => cause = std::io::ErrorKind::TimedOut,
            }
        }
        Err(unreachable(site, cause))
    }
}

async fn exchange(
    url: Url,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: http::Request<Empty<Bytes>>,
) -> Result<Reply, FetchError> {
    let broken = |error: hyper::Error| match std::error::Error::source(&error) {
        Some(cause) => unreachable(&url.site, cause),
        None => unreachable(&url.site, &error),
    };
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    let connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let response = sender.send_request(request).await.map_err(broken)?;
    let (head, body) = response.into_parts();
    Ok(Reply {
        url,
        status: head.status,
        headers: head.headers,
        body,
        _connection: connection,
    })
}

fn unreachable(site: &Site, cause: impl std::fmt::Display) -> FetchError {
    FetchError::Unreachable {
        site: site.clone(),
        cause: cause.to_string(),
    }
}

impl Reply {
    /// Where a link in this reply leads.
    pub fn link(&self, link: &str) -> Result<Url, FetchError> {
        let url = self.url.join(link).ok();
        let url = url.filter(|url| url.site.scheme != Scheme::Oci);
        url.ok_or_else(|| FetchError::Malformed(format!("a link from {}", self.url.site)))
    }

    /// Hands each piece of the body to `take`, until that returns false. Fails unless the status is
    /// 200. `what` names the body in messages.
    pub async fn stream<Taken: Future<Output = bool>>(
        mut self,
        what: &str,
        limit: usize,
        mut take: impl FnMut(Bytes) -> Taken,
    ) -> Result<(), FetchError> {
        if self.status != StatusCode::OK {
            return Err(FetchError::Refused {
                site: self.url.site,
                status: self.status,
                what: what.into(),
            });
        }
        let mut length = 0;
        while let Some(frame) = self.body.frame().await {
            let frame = frame.map_err(|_| unreachable(&self.url.site, "its reply broke off"))?;
            let piece = frame.into_data().unwrap_or_default();
            length += piece.len();
            if length > limit {
                let what = what.into();
                return Err(FetchError::TooLarge { what, limit });
            }
            if !take(piece).await {
                break;
            }
        }
        Ok(())
    }

    /// The whole body, as [`Self::stream`] gives it.
    pub async fn bytes(self, what: &str, limit: usize) -> Result<Vec<u8>, FetchError> {
        let mut bytes = Vec::new();
        let take = |piece: Bytes| {
            bytes.extend_from_slice(&piece);
            std::future::ready(true)
        };
        self.stream(what, limit, take).await?;
        Ok(bytes)
    }
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn check_digest(what: &str, found: &str, expected: Option<&str>) -> Result<(), FetchError> {
    match expected {
        Some(expected) if expected != found => Err(FetchError::WrongDigest {
            what: what.into(),
            expected: expected.into(),
            found: found.into(),
        }),
        _ => Ok(()),
    }
}
