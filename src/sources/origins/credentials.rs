//! The Secret that a source names in `secretName`.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;

use super::url::{Site, Url};
use crate::api::{Key, builtin};
use crate::client::{Client, Request, RequestError};

/// Without it, a set could send any Secret of its namespace to a server of its choice.
const LABEL: &str = "outfitter.dev/credentials";

/// Each message continues "the Secret NAME".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CredentialsError {
    #[error("does not exist")]
    Missing,
    #[error("cannot be read: {0}")]
    Unreadable(#[from] RequestError),
    #[error("has a value that is not base64")]
    Malformed,
    #[error("needs the label {LABEL}: \"true\"")]
    NotLabelled,
    #[error("has {0} without {1}")]
    Incomplete(&'static str, &'static str),
    #[error("has none of username, password, .dockerconfigjson, ca.crt, tls.crt and tls.key")]
    Empty,
    #[error("has a value under {0} that is not valid")]
    Invalid(&'static str),
    #[error(
        "has no user name and password for {0} in .dockerconfigjson; credential helpers and cloud \
         identities are not supported"
    )]
    NoLogin(Site),
}

#[derive(Default)]
pub struct Credentials {
    /// An `Authorization` header.
    pub login: Option<HeaderValue>,
    /// Authorities to trust, as PEM.
    pub authorities: Option<Vec<u8>>,
    /// A client certificate and its key, as PEM.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub async fn read_secret(hub: &Client, key: &Key) -> Result<Secret, CredentialsError> {
    let secret = hub.fetch(Request::get(&builtin::SECRET, key)).await?;
    secret.ok_or(CredentialsError::Missing)
}

impl Credentials {
    /// What the Secret has for a source at this URL.
    pub fn new(secret: Secret, url: &Url) -> Result<Self, CredentialsError> {
        let labels = secret.metadata.labels.unwrap_or_default();
        if labels.get(LABEL).is_none_or(|value| value != "true") {
            return Err(CredentialsError::NotLabelled);
        }
        let data = secret.data.unwrap_or_default();
        let value = |key: &str| data.get(key).map(|bytes| bytes.0.clone());
        let pair = |first, second| match (value(first), value(second)) {
            (Some(_), None) => Err(CredentialsError::Incomplete(first, second)),
            (None, Some(_)) => Err(CredentialsError::Incomplete(second, first)),
            (first, second) => Ok(first.zip(second)),
        };
        let login = match (pair("username", "password")?, value(".dockerconfigjson")) {
            // A file that a Secret is made from usually ends in a line break.
            (Some((user, word)), _) => Some([user.trim_ascii(), word.trim_ascii()].join(&b':')),
            (None, Some(config)) => Some(docker_login(&config, url)?),
            (None, None) => None,
        };
        let credentials = Self {
            login: login.as_deref().and_then(basic_authorization),
            authorities: value("ca.crt"),
            identity: pair("tls.crt", "tls.key")?,
        };
        match credentials {
            Self {
                login: None,
                authorities: None,
                identity: None,
            } => Err(CredentialsError::Empty),
            _ => Ok(credentials),
        }
    }
}

/// `login` is `USER:PASSWORD`.
pub fn basic_authorization(login: &[u8]) -> Option<HeaderValue> {
    authorization("Basic", &BASE64_STANDARD.encode(login))
}

/// `None` if a header cannot hold the token.
pub fn authorization(scheme: &str, token: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("{scheme} {token}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerConfig {
    auths: BTreeMap<String, DockerLogin>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerLogin {
    auth: String,
    username: String,
    password: String,
}

/// `USER:PASSWORD` for the URL. Of several entries for its host, the one whose path has most in
/// common with the URL's counts.
fn docker_login(config: &[u8], url: &Url) -> Result<Vec<u8>, CredentialsError> {
    let invalid = CredentialsError::Invalid(".dockerconfigjson");
    let config: DockerConfig = serde_json::from_slice(config).map_err(|_| invalid.clone())?;
    let likeness = |server: &str| {
        let address = server.split_once("://").map_or(server, |(_, rest)| rest);
        let entry = Url::parse(&format!("{}://{address}", url.site.scheme.word())).ok()?;
        let pairs = entry.segments().zip(url.segments());
        let shared = pairs.take_while(|(one, other)| one == other).count();
        let is_prefix = shared == entry.segments().count();
        (entry.site.of_registry() == url.site.of_registry()).then_some((is_prefix, shared))
    };
    let usable = (config.auths.iter())
        .filter(|(_, login)| !login.auth.is_empty() || !login.password.is_empty())
        .filter_map(|(server, login)| Some((likeness(server)?, login)));
    match usable.max_by_key(|(likeness, _)| *likeness) {
        Some((_, login)) if login.auth.is_empty() => {
            Ok(format!("{}:{}", login.username, login.password).into())
        }
        Some((_, login)) => BASE64_STANDARD.decode(&login.auth).map_err(|_| invalid),
        None => Err(CredentialsError::NoLogin(url.site.clone())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn login(label: &str, data: &[(&str, &str)]) -> Result<HeaderValue, CredentialsError> {
        let encoded = data
            .iter()
            .map(|(key, it)| (key, BASE64_STANDARD.encode(it)));
        let data: BTreeMap<_, _> = encoded.collect();
        let secret = json!({"metadata": {"labels": {LABEL: label}}, "data": data});
        let url = Url::parse("oci://example.org/charts").unwrap();
        Ok(
            Credentials::new(serde_json::from_value(secret).unwrap(), &url)?
                .login
                .unwrap(),
        )
    }

    #[test]
    fn only_a_whole_login_in_a_labelled_secret_is_used() {
        let data = [("username", "a"), ("password", "b\n")];
        assert_eq!(login("true", &data).unwrap(), "Basic YTpi");
        assert_eq!(login("false", &data), Err(CredentialsError::NotLabelled));
        let incomplete = CredentialsError::Incomplete("username", "password");
        assert_eq!(login("true", &data[..1]), Err(incomplete));
        assert_eq!(
            login("true", &[("token", "b")]),
            Err(CredentialsError::Empty)
        );
    }

    #[test]
    fn a_docker_config_gives_only_the_login_of_the_sources_host() {
        let login = |auths| {
            let config = json!({"auths": auths}).to_string();
            login("true", &[(".dockerconfigjson", &config)])
        };
        let other = json!({"auth": "eDp5"});
        let own = json!({"username": "a", "password": "b"});
        let both = json!({"a.example.org": other, "https://example.org/v1/": own});
        assert_eq!(login(both).unwrap(), "Basic YTpi");
        assert_eq!(login(json!({"example.org": other})).unwrap(), "Basic eDp5");
        assert!(login(json!({"example.org:5000": other})).is_err());
        let by_path =
            json!({"example.org": other, "example.org/charts": own, "example.org/z": other});
        assert_eq!(login(by_path).unwrap(), "Basic YTpi");
    }

    #[test]
    fn docker_hub_has_three_names() {
        let config = br#"{"auths": {"https://index.docker.io/v1/": {"auth": "eDp5"}}}"#;
        for url in ["oci://docker.io/team", "oci://registry-1.docker.io/team"] {
            let login = docker_login(config, &Url::parse(url).unwrap());
            assert_eq!(login.unwrap(), b"x:y");
        }
    }
}
