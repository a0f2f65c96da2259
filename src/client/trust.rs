//! Which certificates a server may show.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::BoxError;

type Certificates = Vec<CertificateDer<'static>>;

pub enum Trust {
    /// Those that the operating system's authorities have signed.
    System,
    /// These, and those that one of these has signed.
    Listed(Certificates),
    /// Those of `System` and those of `Listed`.
    SystemAnd(Certificates),
    /// Like `Listed`, from a file. It is read for each new connection, and so may be replaced.
    File(PathBuf),
    /// Any at all, for `insecure-skip-tls-verify`.
    Anyone,
}

impl Trust {
    /// `None` if the text has no certificate.
    pub fn from_pem(text: &[u8]) -> Option<Self> {
        certificates(text).map(Self::Listed)
    }

    pub fn verifier(
        &self,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ServerCertVerifier>, BoxError> {
        let listed = match self {
            Self::System => return Ok(system_verifier(provider)),
            Self::Listed(listed) | Self::SystemAnd(listed) => Some(listed.clone()),
            Self::File(path) => {
                let unusable = |cause| format!("the CA file {}: {cause}", path.display());
                let text = std::fs::read(path).map_err(|error| unusable(error.to_string()))?;
                Some(certificates(&text).ok_or_else(|| unusable("it is not PEM".into()))?)
            }
            Self::Anyone => None,
        };
        Ok(Arc::new(Verifier {
            listed,
            or_else: matches!(self, Self::SystemAnd(_)).then(|| system_verifier(provider)),
            algorithms: provider.signature_verification_algorithms,
        }))
    }
}

/// `None` if the text has no certificate.
pub(super) fn certificates(text: &[u8]) -> Option<Certificates> {
    let blocks = pem::parse_many(text).ok()?.into_iter();
    let found: Certificates = blocks
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| block.into_contents().into())
        .collect();
    (!found.is_empty()).then_some(found)
}

/// All clusters share one, since it holds every authority of the system.
fn system_verifier(provider: &Arc<CryptoProvider>) -> Arc<dyn ServerCertVerifier> {
    static SHARED: OnceLock<Arc<dyn ServerCertVerifier>> = OnceLock::new();
    let load = || -> Arc<dyn ServerCertVerifier> {
        match rustls_platform_verifier::Verifier::new(Arc::clone(provider)) {
            Ok(verifier) => Arc::new(verifier),
            // A system without authorities trusts no server, and can still use plain HTTP.
            Err(_) => Arc::new(Verifier {
                listed: Some(Vec::new()),
                or_else: None,
                algorithms: provider.signature_verification_algorithms,
            }),
        }
    };
    Arc::clone(SHARED.get_or_init(load))
}

/// Whether the fault is that the server's own certificate is marked as a CA.
pub(super) fn is_authority_as_server(fault: &CertificateError) -> bool {
    matches!(fault, CertificateError::Other(other)
        if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

#[derive(Debug)]
struct Verifier {
    /// `None` if nothing is checked.
    listed: Option<Certificates>,
    /// For a certificate that none of those has signed.
    or_else: Option<Arc<dyn ServerCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(listed) = &self.listed else {
            return Ok(ServerCertVerified::assertion());
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        let parsed = ParsedCertificate::try_from(shown)?;
        let all = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, all) {
            // As in Go, a certificate that is itself listed needs no issuer, and may be a CA. Its
            // dates have been checked before either fault is found.
            Err(Error::InvalidCertificate(fault))
                if listed.contains(shown)
                    && (matches!(
                        fault,
                        CertificateError::UnknownIssuer | CertificateError::BadSignature
                    ) || is_authority_as_server(&fault)) => {}
            Err(Error::InvalidCertificate(CertificateError::UnknownIssuer))
                if let Some(other) = &self.or_else =>
            {
                return other.verify_server_cert(shown, intermediates, name, ocsp_response, now);
            }
            result => result?,
        }
        verify_server_name(&parsed, name)?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.listed {
            Some(_) => crypto::verify_tls12_signature(message, shown, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.listed {
            Some(_) => crypto::verify_tls13_signature(message, shown, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = self.algorithms.supported_schemes();
        // A signature that is not checked can also be one that we could not check.
        if self.listed.is_none() {
            schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        }
        schemes
    }
}
