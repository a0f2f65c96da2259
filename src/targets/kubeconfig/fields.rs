//! What the fields of a cluster and a user mean: an endpoint, and credentials.
//!
//! This reads the files that they name. A kubeconfig that may name none is refused before.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::KubeconfigRefusal;
use super::file::{Cluster, Selection, Text, User};
use crate::client::{ClientCertificate, Endpoint, IssuedCredentials, Proxy, ProxyVariables, Trust};

const MAX_SERVER_BYTES: usize = 2048;
/// What is escaped in a key of `as-user-extra`, which becomes part of a header's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the token has a line break or another control character in it")]
pub struct InvalidToken;

/// The header for a token, without the space around it. `None` if nothing is left.
pub fn bearer_header(token: &str) -> Result<Option<HeaderValue>, InvalidToken> {
    match token.trim() {
        "" => Ok(None),
        token => IssuedCredentials::bearer_header(token)
            .map(Some)
            .ok_or(InvalidToken),
    }
}

impl Selection {
    pub fn endpoint(&self, variables: &ProxyVariables) -> Result<Endpoint, KubeconfigRefusal> {
        let cluster = &self.cluster;
        let mut endpoint = Endpoint::new(cluster.server_uri()?);
        endpoint.tls_server_name = cluster.tls_server_name.get().map(String::from);
        if endpoint.uses_tls() || cluster.has_authority() {
            endpoint.trust = cluster.trust()?;
        }
        endpoint.proxy = match cluster.proxy_url.get() {
            Some(url) => Some(Proxy::parse(url).ok_or(KubeconfigRefusal::InvalidProxy)?),
            None => variables.proxy_for(&endpoint),
        };
        let headers = self.user.impersonation();
        endpoint.headers = headers.ok_or(KubeconfigRefusal::InvalidImpersonation)?;
        Ok(endpoint)
    }
}

impl Cluster {
    /// An address without a scheme means HTTPS.
    pub fn server_url(&self) -> String {
        match self.server.or_empty().trim() {
            server if server.contains("://") => server.into(),
            server => format!("https://{server}"),
        }
    }

    fn server_uri(&self) -> Result<Uri, KubeconfigRefusal> {
        let url = self.server_url();
        match url.parse::<Uri>() {
            Ok(uri)
                if url.len() <= MAX_SERVER_BYTES
                    && matches!(uri.scheme_str(), Some("https" | "http")) =>
            {
                Ok(uri)
            }
            _ => Err(KubeconfigRefusal::InvalidServer),
        }
    }

    /// What is amiss and still works.
    pub fn warning(&self) -> Option<&'static str> {
        (self.is_insecure() && self.has_authority()).then_some(
            "the kubeconfig has insecure-skip-tls-verify beside a CA, so the server's certificate \
             is not checked; remove one of the two",
        )
    }

    /// The CA, from the kubeconfig or from the file that it names.
    pub fn authority(&self) -> Result<Option<Vec<u8>>, KubeconfigRefusal> {
        let data = &self.certificate_authority_data;
        content("certificate-authority", data, &self.certificate_authority)
    }

    fn is_insecure(&self) -> bool {
        self.insecure_skip_tls_verify == Some(true)
    }

    fn has_authority(&self) -> bool {
        let data = self.certificate_authority_data.get();
        data.or(self.certificate_authority.get()).is_some()
    }

    fn trust(&self) -> Result<Trust, KubeconfigRefusal> {
        if self.is_insecure() {
            return Ok(Trust::Anyone);
        }
        match self.authority()? {
            Some(pem) => Trust::from_pem(&pem).ok_or(KubeconfigRefusal::InvalidAuthority),
            None => Ok(Trust::System),
        }
    }
}

impl User {
    /// Those that need no renewal.
    pub fn credentials(&self) -> Result<IssuedCredentials, KubeconfigRefusal> {
        let token = bearer_header(self.token.or_empty())?;
        let authorization = match (self.username.get(), self.password.get()) {
            (Some(name), password) if password.is_some() || !self.has_token_source() => {
                IssuedCredentials::basic_header(name, password.unwrap_or_default())
            }
            _ => token,
        };
        Ok(IssuedCredentials {
            authorization,
            certificate: self.certificate()?,
            expiry: None,
        })
    }

    fn has_token_source(&self) -> bool {
        self.token.get().or(self.token_file.get()).is_some() || self.exec().is_some()
    }

    fn certificate(&self) -> Result<Option<ClientCertificate>, KubeconfigRefusal> {
        let data = &self.client_certificate_data;
        let Some(chain) = content("client-certificate", data, &self.client_certificate)? else {
            return Ok(None);
        };
        let key = content("client-key", &self.client_key_data, &self.client_key)?;
        let key = key.ok_or(KubeconfigRefusal::NoClientKey)?;
        Ok(Some(ClientCertificate::from_pem(&chain, &key)?))
    }

    /// The headers that ask to act as someone else. `None` if a value fits no header.
    fn impersonation(&self) -> Option<Vec<(HeaderName, HeaderValue)>> {
        let mut fields = vec![
            ("user".to_owned(), &self.as_name),
            ("uid".into(), &self.as_uid),
        ];
        for group in self.as_groups.iter().flatten() {
            fields.push(("group".into(), group));
        }
        for (key, values) in self.as_user_extra.iter().flatten() {
            for value in values.iter().flatten() {
                fields.push((
                    format!("extra-{}", utf8_percent_encode(key, ESCAPED)),
                    value,
                ));
            }
        }
        let given = fields
            .into_iter()
            .filter(|(_, value)| value.get().is_some());
        let header = |(name, value): (String, &Text)| {
            let name = format!("impersonate-{name}").parse().ok()?;
            Some((name, value.or_empty().parse().ok()?))
        };
        given.map(header).collect()
    }
}

/// What the field `FIELD-data` holds as base64, or else the file that `FIELD` names.
fn content(
    field: &'static str,
    data: &Text,
    path: &Text,
) -> Result<Option<Vec<u8>>, KubeconfigRefusal> {
    if let Some(data) = data.get() {
        let unbroken: String = data.split_ascii_whitespace().collect();
        let decoded = BASE64_STANDARD.decode(unbroken);
        let decoded = decoded.map_err(|_| KubeconfigRefusal::NotBase64 { field })?;
        return Ok(Some(decoded).filter(|decoded| !decoded.is_empty()));
    }
    let read = |path| {
        std::fs::read(path).map_err(|error| KubeconfigRefusal::UnreadableFile {
            field,
            cause: error.to_string(),
        })
    };
    path.get().map(read).transpose()
}
