//! Where a function listens, and the certificates with which it is called.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::Uri;
use http::uri::Scheme;

use crate::functions::ENDPOINT_ANNOTATION;

/// A scheme, a host and a port.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint(pub(super) Uri);

/// No variant quotes the address, which may have a password in it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EndpointError {
    #[error("the annotation {ENDPOINT_ANNOTATION} must be https://HOST:PORT or http://HOST:PORT")]
    Malformed,
    #[error(
        "the annotation {ENDPOINT_ANNOTATION} may begin with http:// only for a loopback address, \
         since a function is sent Secrets; use https://"
    )]
    PlaintextBeyondLoopback,
}

impl Endpoint {
    /// `None` unless the text is a scheme, a host and a port, and no more.
    pub fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.trim().parse().ok()?;
        let is_bare = uri.path_and_query().is_none_or(|rest| rest == "/")
            && !uri.authority()?.as_str().contains('@');
        let is_whole = matches!(uri.scheme_str()?, "http" | "https")
            && !uri.host()?.is_empty()
            && uri.port().is_some();
        (is_bare && is_whole).then_some(Self(uri))
    }

    /// Reads the value of [`ENDPOINT_ANNOTATION`].
    pub fn annotated(text: &str) -> Result<Self, EndpointError> {
        let endpoint = Self::parse(text).ok_or(EndpointError::Malformed)?;
        let host = endpoint.host();
        let is_loopback = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if !endpoint.uses_tls() && !is_loopback {
            return Err(EndpointError::PlaintextBeyondLoopback);
        }
        Ok(endpoint)
    }

    pub fn uses_tls(&self) -> bool {
        self.0.scheme() == Some(&Scheme::HTTPS)
    }

    /// An IPv6 address is without its brackets.
    pub(super) fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }
}

/// The host and the port.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.authority().map_or("", |it| it.as_str()))
    }
}

/// One side of mutual TLS, as PEM.
#[derive(Clone, PartialEq)]
pub struct TlsFiles {
    /// The authority that the other side's certificate must be from.
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum TlsFilesError {
    #[error(
        "an endpoint with https:// needs --function-tls-dir, a directory with ca.crt, tls.crt and \
         tls.key"
    )]
    NoDirectory,
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable {
        path: PathBuf,
        cause: std::io::Error,
    },
}

impl TlsFiles {
    pub const AUTHORITY: &str = "ca.crt";
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";

    pub fn read(directory: &Path) -> Result<Self, TlsFilesError> {
        let read = |name: &str| {
            let path = directory.join(name);
            std::fs::read(&path).map_err(|cause| TlsFilesError::Unreadable { path, cause })
        };
        Ok(Self {
            authority: read(Self::AUTHORITY)?,
            certificate: read(Self::CERTIFICATE)?,
            key: read(Self::KEY)?,
        })
    }
}

/// All that a connection is made from.
#[derive(Clone, PartialEq)]
pub struct FunctionAddress {
    pub(super) endpoint: Endpoint,
    pub(super) tls: Option<Arc<TlsFiles>>,
}

impl FunctionAddress {
    pub fn plaintext(endpoint: Endpoint) -> Self {
        let tls = None;
        Self { endpoint, tls }
    }

    pub fn secured(endpoint: Endpoint, files: Arc<TlsFiles>) -> Self {
        let tls = Some(files);
        Self { endpoint, tls }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plaintext_is_only_for_loopback() {
        for text in [
            "https://function.example.org:9443",
            " http://127.0.0.1:9443/\n",
            "http://localhost:1",
            "http://[::1]:9443",
        ] {
            assert!(Endpoint::annotated(text).is_ok(), "{text}");
        }
        for text in ["http://192.0.2.7:9443", "http://localhost.example.org:1"] {
            let refusal = Err(EndpointError::PlaintextBeyondLoopback);
            assert_eq!(Endpoint::annotated(text), refusal, "{text}");
        }
    }

    #[test]
    fn an_endpoint_is_a_scheme_a_host_and_a_port() {
        for text in [
            "",
            "localhost:9443",
            "https://example.org",
            "https://example.org:99999",
            "https://example.org:1/path",
            "http://localhost:1@example.org:1",
            "unix://example.org:1",
        ] {
            assert_eq!(Endpoint::parse(text), None, "{text}");
        }
    }
}
