//! Which proxy leads to a server, by the rules of Go's HTTP client.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::Endpoint;

#[derive(Clone)]
pub struct Proxy {
    /// It has a scheme and a port, and no credentials.
    pub(super) address: Uri,
    /// A user name and a password.
    pub(super) login: Option<(String, String)>,
}

impl Proxy {
    /// `None` unless it is an HTTP, HTTPS or SOCKS5 address. Without a scheme it is HTTP.
    pub fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
        let scheme = scheme.to_ascii_lowercase();
        let usual_port = match scheme.as_str() {
            "http" => 80,
            "https" => 443,
            "socks5" | "socks5h" => 1080,
            _ => return None,
        };
        let authority = rest.split(['/', '?', '#']).next()?;
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (host, port) = split_port(address);
        let port = port.map_or(Some(usual_port), |port| port.parse::<u16>().ok())?;
        let address = format!("{scheme}://{host}:{port}").parse().ok()?;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        (!host.is_empty()).then(|| Self {
            address,
            login: (!login.is_empty()).then(|| (decoded(user), decoded(password))),
        })
    }
}

/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`. They do not apply to a kubeconfig with `proxy-url`.
#[derive(Default)]
pub struct ProxyVariables {
    https: String,
    http: String,
    exceptions: String,
}

impl ProxyVariables {
    pub fn from_environment() -> Self {
        Self::read(|name| std::env::var(name).ok())
    }

    /// The name in capitals goes first, unless its value is empty.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either = |name: &str| {
            let value = variable(name).filter(|value| !value.is_empty());
            let value = value.or_else(|| variable(&name.to_ascii_lowercase()));
            value.unwrap_or_default()
        };
        Self {
            https: either("HTTPS_PROXY"),
            http: either("HTTP_PROXY"),
            exceptions: either("NO_PROXY").to_ascii_lowercase(),
        }
    }

    /// `None` if the server is reached directly, as one on this machine always is.
    pub fn proxy_for(&self, endpoint: &Endpoint) -> Option<Proxy> {
        let host = endpoint.host().to_ascii_lowercase();
        let is_local = host == "localhost" || address_of(&host).is_some_and(|ip| ip.is_loopback());
        let mut exceptions = self.exceptions.split(',').map(str::trim);
        if is_local || exceptions.any(|entry| covers(entry, &host, endpoint.port())) {
            return None;
        }
        Proxy::parse(if endpoint.uses_tls() {
            &self.https
        } else {
            &self.http
        })
    }
}

/// Whether one entry of `NO_PROXY` names the server. An entry that makes no sense names none.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    let address = address_of(host);
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let (named, named_port) = split_port(entry);
    if named.is_empty() || named_port.is_some_and(|named| named.parse() != Ok(port)) {
        return false;
    }
    if address.is_some() {
        return address == address_of(named);
    }
    // `example.org` covers that name and those below it, and `.example.org` only those below.
    match named.strip_prefix("*.").or(named.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => host == named || host.ends_with(&format!(".{named}")),
    }
}

fn address_of(host: &str) -> Option<IpAddr> {
    let address: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
    Some(address.to_canonical())
}

/// An IPv6 address can have a port only if it is in brackets.
fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            (host, Some(port).filter(|port| !port.is_empty()))
        }
        _ => (text, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(variables: &[(&str, &str)], server: &str) -> Option<String> {
        let variables = ProxyVariables::read(|name| {
            let found = variables.iter().find(|(candidate, _)| *candidate == name);
            found.map(|(_, value)| (*value).to_owned())
        });
        let proxy = variables.proxy_for(&Endpoint::new(server.parse().unwrap()))?;
        Some(proxy.address.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (exceptions, server, is_direct) in [
            ("", "a.example.org", false),
            ("", "localhost:6443", true),
            ("", "127.0.0.9", true),
            ("", "[::1]:6443", true),
            (",, ,", "a.example.org", false),
            ("b.example.org, *", "192.0.2.1", true),
            ("Example.ORG,", "example.org", true),
            ("example.org", "A.example.org", true),
            ("example.org", "badexample.org", false),
            (".example.org", "example.org", false),
            (".example.org", "a.b.example.org", true),
            ("*.example.org", "a.example.org", true),
            ("*.example.org", "example.org", false),
            ("example.org:443", "a.example.org", true),
            ("example.org:443", "a.example.org:6443", false),
            (":443,nonsense/99", "a.example.org", false),
            ("192.0.2.1", "192.0.2.1:6443", true),
            ("192.0.2.1:6443", "192.0.2.1", false),
            ("2.1", "192.0.2.1", false),
            ("192.0.2.7/24", "192.0.2.200", true),
            ("192.0.2.0/24", "198.51.100.1", false),
            ("2001:db8::/32", "[2001:db8::5]:6443", true),
            ("2001:db8::5", "[2001:db8:0::5]", true),
            ("[2001:db8::5]:6443", "[2001:db8::5]:6443", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:1"), ("NO_PROXY", exceptions)];
            let found = proxy(&variables, &format!("https://{server}"));
            assert_eq!(found.is_none(), is_direct, "{exceptions:?} and {server}");
        }
    }

    #[test]
    fn the_servers_scheme_picks_the_variable() {
        let variables = [
            ("HTTPS_PROXY", ""),
            ("https_proxy", "socks5://secure"),
            ("HTTP_PROXY", "plain:3128"),
            ("http_proxy", "overruled"),
        ];
        let through = |server| proxy(&variables, server).unwrap();
        assert_eq!(through("https://example.org"), "socks5://secure:1080/");
        assert_eq!(through("http://example.org"), "http://plain:3128/");
        assert_eq!(proxy(&variables[..2], "http://example.org"), None);
    }

    #[test]
    fn an_address_may_have_credentials_and_must_have_a_known_scheme() {
        let proxy = Proxy::parse("HTTPS://me%2B:p@ss:1@[2001:db8::1]/").unwrap();
        assert_eq!(proxy.address, "https://[2001:db8::1]:443/");
        assert_eq!(proxy.login, Some(("me+".into(), "p@ss:1".into())));
        for url in ["", "ftp://proxy", "http://", "proxy:port", "http://a b"] {
            assert!(Proxy::parse(url).is_none(), "{url}");
        }
    }
}
