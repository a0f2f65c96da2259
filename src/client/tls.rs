//! The TLS handshake: the client's certificate, and plain words for what goes wrong.

use std::sync::{Arc, LazyLock};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, ClientConfig, InconsistentKeys};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower::BoxError;

use super::{Trust, trust};

/// The encoded name of the curve P-521, as it stands in a key.
const P_521: &[u8] = &[0x06, 0x05, 0x2b, 0x81, 0x04, 0x00, 0x23];

/// A certificate chain and its key. Clones share them.
#[derive(Clone, PartialEq)]
pub struct ClientCertificate(Arc<ChainAndKey>);

#[derive(PartialEq, Eq)]
struct ChainAndKey {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CertificateError {
    #[error("the client certificate or key is not PEM, or is encrypted")]
    NotPem,
    #[error("the client key is on the curve P-521, which is not supported; use P-256 or P-384")]
    P521,
    #[error(
        "the client key is not supported; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"
    )]
    UnsupportedKey,
    #[error("the client key does not belong to the client certificate")]
    KeyMismatch,
}

impl ClientCertificate {
    pub fn from_pem(certificates: &[u8], key: &[u8]) -> Result<Self, CertificateError> {
        let chain = trust::certificates(certificates).ok_or(CertificateError::NotPem)?;
        let mut blocks = pem::parse_many(key).into_iter().flatten();
        let key = blocks
            .find_map(private_key)
            .ok_or(CertificateError::NotPem)?;
        Ok(Self(Arc::new(ChainAndKey { chain, key })))
    }

    /// This waits for the first connection, since an RSA key is slow to load and a fleet has
    /// thousands that may never be used.
    fn load(&self, provider: &CryptoProvider) -> Result<CertifiedKey, CertificateError> {
        let ChainAndKey { chain, key } = &*self.0;
        let Ok(signer) = provider.key_provider.load_private_key(key.clone_key()) else {
            let mut parts = key.secret_der().windows(P_521.len());
            return Err(if parts.any(|part| part == P_521) {
                CertificateError::P521
            } else {
                CertificateError::UnsupportedKey
            });
        };
        let certified = CertifiedKey::new(chain.clone(), signer);
        // The check cannot read a certificate of X.509 version 1. That one is left to the server.
        match certified.keys_match() {
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(CertificateError::KeyMismatch)
            }
            _ => Ok(certified),
        }
    }
}

fn private_key(block: pem::Pem) -> Option<PrivateKeyDer<'static>> {
    let is_encrypted = block.headers().get("DEK-Info").is_some();
    match block.tag() {
        _ if is_encrypted => None,
        // As in Go, the content tells the format, whatever the label says.
        "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" => {
            block.into_contents().try_into().ok()
        }
        _ => None,
    }
}

pub(super) fn config(
    trust: &Trust,
    certificate: Option<&ClientCertificate>,
) -> Result<ClientConfig, BoxError> {
    #[expect(deprecated, reason = "ring is the provider that kube links")]
    static PROVIDER: LazyLock<Arc<CryptoProvider>> =
        LazyLock::new(|| rustls::crypto::ring::default_provider().into());
    let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(trust.verifier(&PROVIDER)?);
    let mut config = match certificate {
        Some(certificate) => {
            let certified = SingleCertAndKey::from(certificate.load(&PROVIDER)?);
            builder.with_client_cert_resolver(Arc::new(certified))
        }
        None => builder.with_no_client_auth(),
    };
    // Resumption costs 14 KiB a cluster, and saves little on connections that live this long.
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// `name` is what the certificate must be for. An IPv6 address may be in brackets.
pub(super) async fn connect<Stream: AsyncRead + AsyncWrite + Unpin>(
    config: Arc<ClientConfig>,
    name: &str,
    stream: Stream,
) -> Result<TlsStream<Stream>, BoxError> {
    let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())
        .map_err(|_| "the kubeconfig's server or tls-server-name is not valid")?;
    let secured = TlsConnector::from(config).connect(name, stream).await;
    secured.map_err(|error| {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        cause
            .and_then(explain)
            .map_or_else(|| error.into(), BoxError::from)
    })
}

/// Our words, where those of rustls would not name the cause. Its message about a certificate's
/// dates also has the present time in it, and a status that showed that would change on every try.
fn explain(error: &rustls::Error) -> Option<&'static str> {
    use rustls::CertificateError as Fault;
    Some(match error {
        rustls::Error::InvalidCertificate(fault) => match fault {
            Fault::ExpiredContext { .. } => "the server's certificate has expired",
            Fault::NotValidYetContext { .. } => "the server's certificate is not valid yet",
            Fault::UnsupportedSignatureAlgorithmContext { .. }
            | Fault::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
                "the server's certificate is signed in a way that is not supported, such as with \
                 a P-521 key or with SHA-1"
            }
            fault if trust::is_authority_as_server(fault) => {
                "the server's certificate is marked as a CA, which is supported only if \
                 certificate-authority-data holds that very certificate"
            }
            _ => return None,
        },
        rustls::Error::AlertReceived(AlertDescription::HandshakeFailure) => {
            "the server refused the TLS handshake (HandshakeFailure); it may have a P-521 key or \
             only old ciphers, which are not supported"
        }
        _ => return None,
    })
}
