//! URLs, parsed strictly and normalised, so that the rules and `git` read them alike.

use std::fmt;

use iri_string::format::ToDedicatedString;
use iri_string::types::{UriReferenceStr, UriStr, UriString};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What servers leave unescaped in an index or a redirect, although a URL may not have it.
const STRAY: &AsciiSet = &CONTROLS.add(b' ').add(b'|').add(b'{').add(b'}').add(b'^');

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UrlError {
    #[error("is no address such as https://example.org/path or oci://example.org/path")]
    Malformed,
    #[error("is for SSH, which is not supported; use https://")]
    Ssh,
    #[error("holds a user name or a password; put them in the Secret that secretName names")]
    HasCredentials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scheme {
    Https,
    Http,
    /// A registry, which is spoken to in one of the other two.
    Oci,
}

impl Scheme {
    pub fn word(self) -> &'static str {
        match self {
            Self::Https => "https",
            Self::Http => "http",
            Self::Oci => "oci",
        }
    }

    fn usual_port(self) -> u16 {
        if self == Self::Http { 80 } else { 443 }
    }
}

/// A scheme, a host and a port. Credentials are for one site.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub scheme: Scheme,
    /// In lower case. An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
}

impl Site {
    /// The host as a resolver and TLS want it.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Where a registry of this name has its API. Only Docker Hub's is elsewhere.
    pub fn of_registry(&self) -> Self {
        let mut site = self.clone();
        if matches!(self.host.as_str(), "docker.io" | "index.docker.io") {
            site.host = "registry-1.docker.io".into();
        }
        site
    }

    /// Whether the two have one host and port, whatever is spoken there.
    pub fn is_at(&self, other: &Self) -> bool {
        self.host == other.host && self.port == other.port
    }

    pub fn with_scheme(&self, scheme: Scheme) -> Self {
        Self {
            scheme,
            ..self.clone()
        }
    }
}

/// The host, and the port unless it is the usual one.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port == self.scheme.usual_port() {
            f.write_str(&self.host)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url {
    pub site: Site,
    /// It begins with a slash, and has no `.` or `..`.
    pub path: String,
    pub query: Option<String>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        if text.starts_with("git@") || text.starts_with("ssh://") {
            return Err(UrlError::Ssh);
        }
        let written = UriStr::new(text).map_err(|_| UrlError::Malformed)?;
        let normal = written.normalize().try_to_dedicated_string();
        let normal = normal.map_err(|_| UrlError::Malformed)?;
        let authority = normal.authority_components().ok_or(UrlError::Malformed)?;
        if authority.userinfo().is_some() {
            return Err(UrlError::HasCredentials);
        }
        let mut schemes = [Scheme::Https, Scheme::Http, Scheme::Oci].into_iter();
        let scheme = schemes.find(|scheme| scheme.word() == normal.scheme_str());
        let scheme = scheme.ok_or(UrlError::Malformed)?;
        let host = authority.host().to_ascii_lowercase();
        let is_of_a_host = |c: char| c.is_ascii_alphanumeric() || "-._[]:".contains(c);
        if host.is_empty() || !host.chars().all(is_of_a_host) {
            return Err(UrlError::Malformed);
        }
        let port = authority.port().map_or(Ok(scheme.usual_port()), str::parse);
        let port = port.map_err(|_| UrlError::Malformed)?;
        let path = Some(normal.path_str()).filter(|path| !path.is_empty());
        Ok(Self {
            site: Site { scheme, host, port },
            path: path.unwrap_or("/").into(),
            query: normal.query_str().map(str::to_owned),
        })
    }

    /// Where a link on this page leads.
    pub fn join(&self, link: &str) -> Result<Self, UrlError> {
        let link = utf8_percent_encode(link, STRAY).to_string();
        let link = UriReferenceStr::new(&link).map_err(|_| UrlError::Malformed)?;
        let base = UriString::try_from(self.to_string()).map_err(|_| UrlError::Malformed)?;
        let joined = Self::parse(&link.resolve_against(base.to_absolute()).to_string())?;
        // A signed link holds only as it was spelled.
        let query = link.query_str().map(str::to_owned).or(joined.query);
        Ok(Self { query, ..joined })
    }

    /// What is at `path` in this folder. `path` must need no escaping.
    pub fn below(&self, path: &str) -> Self {
        Self {
            path: format!("{}/{path}", self.path.trim_end_matches('/')),
            ..self.clone()
        }
    }

    pub fn segments(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter(|segment| !segment.is_empty())
    }

    pub fn path_and_query(&self) -> String {
        match &self.query {
            Some(query) => format!("{}?{query}", self.path),
            None => self.path.clone(),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.site.scheme.word();
        write!(f, "{scheme}://{}{}", self.site, self.path_and_query())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_one_spelling() {
        for (written, normal) in [
            ("HTTPS://Example.ORG:443", "https://example.org/"),
            ("https://example.org/a/%2e%2E/b#c", "https://example.org/b"),
            ("oci://[2001:db8::1]:50/a", "oci://[2001:db8::1]:50/a"),
        ] {
            assert_eq!(Url::parse(written).unwrap().to_string(), normal);
        }
    }

    #[test]
    fn what_cannot_be_fetched_is_refused_with_its_cause() {
        for (written, error) in [
            ("git@example.org:a/b.git", UrlError::Ssh),
            ("https://me:word@example.org", UrlError::HasCredentials),
            ("file:///a", UrlError::Malformed),
            ("https://example.org\\.example.net", UrlError::Malformed),
            ("https://example.org:99999", UrlError::Malformed),
            ("example.org/charts", UrlError::Malformed),
        ] {
            assert_eq!(Url::parse(written), Err(error), "{written}");
        }
    }

    #[test]
    fn links_are_followed_as_they_were_signed() {
        let index = Url::parse("https://example.org/charts/index.yaml").unwrap();
        for (link, joined) in [
            ("a 1+2.tgz", "https://example.org/charts/a%201+2.tgz"),
            ("../a?key=%7e%2f", "https://example.org/a?key=%7e%2f"),
            ("//example.net/a", "https://example.net/a"),
        ] {
            assert_eq!(index.join(link).unwrap().to_string(), joined);
        }
    }
}
