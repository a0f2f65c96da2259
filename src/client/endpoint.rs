//! Where an API server is, and how it is reached.

use http::uri::PathAndQuery;
use http::{HeaderName, HeaderValue, Uri};

use super::{Proxy, Trust};

pub struct Endpoint {
    /// A path in it, as behind Rancher, goes before every request's path.
    pub server: Uri,
    /// The name that the server's certificate must have, if that is not its host.
    pub tls_server_name: Option<String>,
    pub trust: Trust,
    pub proxy: Option<Proxy>,
    /// Every request carries these.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

impl Endpoint {
    /// A server that is reached directly, and checked against the system's authorities.
    pub fn new(server: Uri) -> Self {
        Self {
            server,
            tls_server_name: None,
            trust: Trust::System,
            proxy: None,
            headers: Vec::new(),
        }
    }

    pub fn uses_tls(&self) -> bool {
        self.server.scheme_str() != Some("http")
    }

    /// Whether the kubeconfig has `as` or its kin.
    pub(super) fn impersonates(&self) -> bool {
        (self.headers.iter()).any(|(name, _)| name.as_str().starts_with("impersonate-"))
    }

    /// An IPv6 address is in brackets.
    pub(super) fn host(&self) -> &str {
        self.server.host().unwrap_or_default()
    }

    pub(super) fn port(&self) -> u16 {
        let usual = if self.uses_tls() { 443 } else { 80 };
        self.server.port_u16().unwrap_or(usual)
    }

    /// The host and any port as they are written, without a user name or password.
    pub(super) fn authority(&self) -> &str {
        let authority = self.server.authority();
        let authority = authority.map_or("", |authority| authority.as_str());
        authority.rsplit('@').next().unwrap_or_default()
    }

    /// The path and query that the server is asked for.
    pub(super) fn path_of(&self, request: &Uri) -> http::Result<Uri> {
        Ok([self.prefix(), path_and_query(request)]
            .concat()
            .try_into()?)
    }

    pub(super) fn url_of(&self, request: &Uri) -> http::Result<Uri> {
        let parts = [
            "https://",
            self.authority(),
            self.prefix(),
            path_and_query(request),
        ];
        Ok(parts.concat().try_into()?)
    }

    fn prefix(&self) -> &str {
        self.server.path().trim_end_matches('/')
    }
}

fn path_and_query(request: &Uri) -> &str {
    request.path_and_query().map_or("/", PathAndQuery::as_str)
}
