//! Where the author of a set may make the daemon send requests.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use super::url::{Scheme, Site, Url, UrlError};

/// Where one cloud serves a machine's credentials, outside the link-local range.
const METADATA_SERVICE: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
/// The prefix under which a NAT64 gateway leads to IPv4 addresses.
const NAT64: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

#[derive(Clone, Debug, Default)]
pub struct FetchRules {
    pub plain_hosts: Vec<PlainHost>,
    /// If there are any, a source's `url` must begin with one.
    pub prefixes: Vec<SourcePrefix>,
    /// One more host and port that may be on loopback.
    pub named_site: Option<Site>,
}

/// A host and port that may speak HTTP, and be on loopback.
#[derive(Clone, Debug)]
pub struct PlainHost(Site);

#[derive(Clone, Debug)]
pub struct SourcePrefix(Url);

/// A host and the beginning of a path, under any scheme.
#[derive(Clone, Debug)]
pub struct HostPrefix(SourcePrefix);

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("give a host and a path without a scheme, such as registry.example.org/team")]
    NotHostAndPath,
    #[error("give a host and a port, such as registry.example.org:5000")]
    NotHostAndPort,
    #[error("it {0}")]
    Url(#[from] UrlError),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Forbidden {
    #[error("url is not below any prefix of --allow-source")]
    NotListed,
    #[error("plain HTTP to {0} needs --allow-plain-source={host}:{port}", host = .0.host, port = .0.port)]
    Plain(Site),
    #[error("{0} is a loopback address, which needs --allow-plain-source={host}:{port}", host = .0.host, port = .0.port)]
    Loopback(Site),
    #[error("{0} has a link-local or reserved address, from which nothing is fetched")]
    Reserved(Site),
}

impl FromStr for PlainHost {
    type Err = FlagError;

    fn from_str(text: &str) -> Result<Self, FlagError> {
        let url = Url::parse(&format!("http://{text}")).ok();
        let url =
            url.filter(|url| url.path == "/" && text.ends_with(&format!(":{}", url.site.port)));
        Ok(Self(url.ok_or(FlagError::NotHostAndPort)?.site))
    }
}

impl FromStr for SourcePrefix {
    type Err = FlagError;

    fn from_str(text: &str) -> Result<Self, FlagError> {
        Ok(Self(Url::parse(text)?))
    }
}

impl FromStr for HostPrefix {
    type Err = FlagError;

    fn from_str(text: &str) -> Result<Self, FlagError> {
        let url = Url::parse(&format!("https://{text}")).ok();
        let url = url.filter(|url| url.query.is_none() && !text.contains("://"));
        let url = url.ok_or(FlagError::NotHostAndPath)?;
        Ok(Self(SourcePrefix(without_git_ending(&url))))
    }
}

impl HostPrefix {
    pub fn covers(&self, url: &Url) -> bool {
        let site = self.0.0.site.clone();
        // As text, the usual port of each scheme is no port.
        url.site.to_string() == site.to_string()
            && self.0.covers(&Url {
                site,
                ..without_git_ending(url)
            })
    }
}

/// A repository has two names, with and without `.git`.
fn without_git_ending(url: &Url) -> Url {
    Url {
        path: url.path.trim_end_matches(".git").into(),
        ..url.clone()
    }
}

impl SourcePrefix {
    fn covers(&self, url: &Url) -> bool {
        // Some servers read these as a way out of the folder.
        let may_climb = ["%2F", "%5C", "..;"].iter().any(|it| url.path.contains(it));
        let mut segments = url.segments();
        url.site == self.0.site
            && !may_climb
            && (self.0.segments()).all(|wanted| segments.next() == Some(wanted))
    }
}

impl FetchRules {
    /// The rules for one fetch from a site that the operator has allowed by a [`HostPrefix`].
    pub fn for_named_site(&self, site: &Site, allows_plain: bool) -> Self {
        let mut plain_hosts = self.plain_hosts.clone();
        plain_hosts.extend(allows_plain.then(|| PlainHost(site.clone())));
        Self {
            plain_hosts,
            prefixes: Vec::new(),
            named_site: Some(site.clone()),
        }
    }

    /// For the `url` of a source.
    pub(super) fn check_source(&self, url: &Url) -> Result<(), Forbidden> {
        if self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| prefix.covers(url)) {
            Ok(())
        } else {
            Err(Forbidden::NotListed)
        }
    }

    pub(super) fn allows_plain(&self, site: &Site) -> bool {
        let mut hosts = self.plain_hosts.iter();
        hosts.any(|PlainHost(plain)| plain.is_at(site))
    }

    /// For every request, before its host is resolved.
    pub(super) fn check_site(&self, site: &Site) -> Result<(), Forbidden> {
        if site.scheme == Scheme::Http && !self.allows_plain(site) {
            return Err(Forbidden::Plain(site.clone()));
        }
        Ok(())
    }

    /// For every address that a request's host resolves to.
    pub(super) fn check_address(&self, site: &Site, address: IpAddr) -> Result<(), Forbidden> {
        let address = unwrapped(address);
        let is_reserved = match address {
            IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0,
            IpAddr::V6(ip) => ip.is_unicast_link_local() || ip == METADATA_SERVICE,
        };
        if is_reserved || address.is_unspecified() || address.is_multicast() {
            return Err(Forbidden::Reserved(site.clone()));
        }
        let is_named = self.named_site.as_ref().is_some_and(|it| it.is_at(site));
        if address.is_loopback() && !self.allows_plain(site) && !is_named {
            return Err(Forbidden::Loopback(site.clone()));
        }
        Ok(())
    }
}

/// The IPv4 address that an IPv6 address stands for, if it stands for one.
fn unwrapped(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(ip) if ip.segments().starts_with(&NAT64) => {
            let [.., a, b, c, d] = ip.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        _ => address.to_canonical(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules() -> FetchRules {
        FetchRules {
            plain_hosts: vec!["Mirror.test:5000".parse().unwrap()],
            prefixes: vec!["https://example.org/team/".parse().unwrap()],
            named_site: None,
        }
    }

    fn site(url: &str) -> Site {
        Url::parse(url).unwrap().site
    }

    #[test]
    fn the_flag_opens_http_and_loopback_for_one_host_and_port() {
        let loopback = |url| rules().check_address(&site(url), "::ffff:127.0.0.2".parse().unwrap());
        assert!(rules().check_site(&site("http://mirror.test:5000")).is_ok());
        assert!(loopback("https://mirror.test:5000").is_ok());
        for url in ["http://mirror.test", "http://other.test:5000"] {
            assert!(rules().check_site(&site(url)).is_err(), "{url}");
            assert!(loopback(url).is_err(), "{url}");
        }
        for flag in ["mirror.test", "http://mirror.test:80", "mirror.test:1/a:1"] {
            assert!(flag.parse::<PlainHost>().is_err(), "{flag}");
        }
    }

    #[test]
    fn no_flag_opens_a_link_local_address() {
        let check = |address: &str| {
            rules().check_address(&site("http://mirror.test:5000"), address.parse().unwrap())
        };
        let wrapped = ["::ffff:169.254.0.7", "64:ff9b::169.254.0.7"];
        let plain = ["169.254.0.7", "fe80::7", "0.0.0.0", "::", "224.0.0.7"];
        for address in plain.into_iter().chain(wrapped) {
            assert!(check(address).is_err(), "{address}");
        }
        for address in ["10.0.0.7", "192.0.2.7", "2001:db8::7"] {
            assert!(check(address).is_ok(), "{address}");
        }
    }

    #[test]
    fn a_host_prefix_covers_any_scheme_and_both_names_of_a_repository() {
        let prefix: HostPrefix = "example.org/team/modules".parse().unwrap();
        for (url, is_covered) in [
            ("oci://example.org/team/modules/a", true),
            ("http://example.org/team/modules", true),
            ("https://example.org/team/modules.git", true),
            ("https://example.org/team/modules-2", false),
            ("oci://example.org:5000/team/modules", false),
        ] {
            assert_eq!(
                prefix.covers(&Url::parse(url).unwrap()),
                is_covered,
                "{url}"
            );
        }
        assert!("oci://example.org/team".parse::<HostPrefix>().is_err());
    }

    #[test]
    fn a_named_site_may_be_on_loopback_and_is_plain_only_on_request() {
        let named = site("http://modules.test:81");
        let loopback = "127.0.0.1".parse().unwrap();
        let strict = rules().for_named_site(&named, false);
        assert!(strict.check_address(&named, loopback).is_ok());
        assert!(
            strict
                .check_address(&site("https://modules.test"), loopback)
                .is_err()
        );
        assert!(strict.check_site(&named).is_err());
        assert!(
            rules()
                .for_named_site(&named, true)
                .check_site(&named)
                .is_ok()
        );
    }

    #[test]
    fn a_prefix_covers_whole_segments() {
        for (url, is_covered) in [
            ("https://example.org/team", true),
            ("https://example.org:443/team/charts", true),
            ("https://example.org/teams", false),
            ("https://example.org/team/../other", false),
            ("https://example.org/team/..%2fother", false),
            ("https://example.org.test/team", false),
            ("oci://example.org/team", false),
        ] {
            let checked = rules().check_source(&Url::parse(url).unwrap());
            assert_eq!(checked.is_ok(), is_covered, "{url}");
        }
    }
}
