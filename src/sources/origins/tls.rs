//! TLS toward origins: the system's authorities, and what a source's credentials add.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::BoxError;

use super::FetchError;
use super::credentials::{Credentials, CredentialsError};
use super::url::Site;
use crate::client::Trust;

#[expect(deprecated, reason = "ring is the provider that kube links")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| rustls::crypto::ring::default_provider().into());

#[derive(Default)]
pub struct TlsSettings {
    authorities: Vec<CertificateDer<'static>>,
    identity: Option<Arc<SingleCertAndKey>>,
}

impl TlsSettings {
    pub fn new(credentials: &Credentials) -> Result<Self, CredentialsError> {
        let mut settings = Self::default();
        if let Some(pem) = &credentials.authorities {
            let are_roots = |found: &Vec<CertificateDer<'_>>| {
                let (_, refused) = RootCertStore::empty().add_parsable_certificates(found.clone());
                refused == 0
            };
            let found = certificates(pem).filter(are_roots);
            settings.authorities = found.ok_or(CredentialsError::Invalid("ca.crt"))?;
        }
        if let Some((chain, key)) = &credentials.identity {
            let chain = certificates(chain).ok_or(CredentialsError::Invalid("tls.crt"))?;
            let key = PrivateKeyDer::from_pem_slice(key).ok();
            let certified = key.and_then(|key| CertifiedKey::from_der(chain, key, &PROVIDER).ok());
            let certified = certified.ok_or(CredentialsError::Invalid("tls.key"))?;
            settings.identity = Some(Arc::new(certified.into()));
        }
        Ok(settings)
    }

    pub fn without_identity(&self) -> Self {
        Self {
            authorities: self.authorities.clone(),
            identity: None,
        }
    }

    /// The certificate is checked under the site's own name.
    pub async fn connect(
        &self,
        site: &Site,
        stream: TcpStream,
        shows_identity: bool,
    ) -> Result<TlsStream<TcpStream>, FetchError> {
        let unreachable = |cause: String| FetchError::Unreachable {
            site: site.clone(),
            cause,
        };
        let config =
            (self.config(shows_identity)).map_err(|error| unreachable(error.to_string()))?;
        let name = ServerName::try_from(site.bare_host().to_owned())
            .map_err(|error| unreachable(error.to_string()))?;
        let connected = TlsConnector::from(config).connect(name, stream).await;
        connected.map_err(|error| match tls_error(&error) {
            None | Some(rustls::Error::InvalidMessage(_)) => FetchError::NoTls(site.clone()),
            Some(rustls::Error::InvalidCertificate(fault)) => unreachable(explain(fault)),
            Some(other) => unreachable(other.to_string()),
        })
    }

    fn config(&self, shows_identity: bool) -> Result<Arc<ClientConfig>, BoxError> {
        let verifier = Trust::SystemAnd(self.authorities.clone()).verifier(&PROVIDER)?;
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        Ok(Arc::new(match &self.identity {
            Some(identity) if shows_identity => builder.with_client_cert_resolver(identity.clone()),
            _ => builder.with_no_client_auth(),
        }))
    }
}

/// `None` if the text has no certificate.
fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    found.ok().filter(|found| !found.is_empty())
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// The library's words about dates have the present time in them, which would change a status at
/// every try.
fn explain(fault: &CertificateError) -> String {
    match fault {
        CertificateError::ExpiredContext { .. } => "its certificate has expired".into(),
        CertificateError::NotValidYetContext { .. } => "its certificate is not valid yet".into(),
        CertificateError::NotValidForNameContext { .. } => {
            "its certificate is for another name".into()
        }
        CertificateError::UnknownIssuer => {
            "its certificate is from an unknown authority, which ca.crt in secretName can give"
                .into()
        }
        other => format!("its certificate is not valid ({other})"),
    }
}
