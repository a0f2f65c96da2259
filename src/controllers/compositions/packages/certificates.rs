//! The authority that the daemon and the functions that it runs both trust. Nothing here reads a
//! clock.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

use crate::functions::TlsFiles;

const LIFETIME: Duration = Duration::from_hours(90 * 24);
/// A certificate is renewed once it has less than this left.
const RENEW_BEFORE: Duration = Duration::from_hours(30 * 24);
/// A certificate is dated back by this much, for a node whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_hours(1);

/// It does not expire. A new one replaces it when its Secret is deleted.
pub struct Authority {
    certificate: Vec<u8>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// A new authority's certificate and key, as PEM.
    pub fn generate() -> Result<(String, String), rcgen::Error> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = Self::parameters().self_signed(&key)?;
        Ok((certificate.pem(), key.serialize_pem()))
    }

    /// `None` unless these are what [`Self::generate`] has made.
    pub fn from_pem(certificate: &[u8], key: &[u8], now: UnixTime) -> Option<Self> {
        let key = KeyPair::from_pem(str::from_utf8(key).ok()?).ok()?;
        let authority = Self {
            certificate: certificate.into(),
            issuer: Issuer::new(Self::parameters(), key),
        };
        let trial = authority.for_server(&["trial".into()], now).ok()?;
        authority
            .is_current(&trial, "trial", now)
            .then_some(authority)
    }

    fn parameters() -> CertificateParams {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = named("Outfitter's authority for functions");
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters
    }

    /// For a function. It does not do for a client, so one function cannot call another.
    pub fn for_server(&self, hosts: &[String], now: UnixTime) -> Result<TlsFiles, rcgen::Error> {
        let mut parameters = CertificateParams::new(hosts)?;
        parameters.distinguished_name = named("function");
        self.issue(parameters, ExtendedKeyUsagePurpose::ServerAuth, now)
    }

    /// For the daemon.
    pub fn for_client(&self, now: UnixTime) -> Result<TlsFiles, rcgen::Error> {
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name = named("outfitter");
        self.issue(parameters, ExtendedKeyUsagePurpose::ClientAuth, now)
    }

    fn issue(
        &self,
        mut parameters: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        now: UnixTime,
    ) -> Result<TlsFiles, rcgen::Error> {
        let now = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_secs());
        parameters.not_before = now - CLOCK_SKEW;
        parameters.not_after = now + LIFETIME;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![purpose];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        Ok(TlsFiles {
            authority: self.certificate.clone(),
            certificate: parameters.signed_by(&key, &self.issuer)?.pem().into(),
            key: key.serialize_pem().into(),
        })
    }

    /// Whether a server's files are from this authority, are for the host, and need no renewal.
    pub fn is_current(&self, files: &TlsFiles, host: &str, now: UnixTime) -> bool {
        let renewal = UnixTime::since_unix_epoch(Duration::from_secs(now.as_secs()) + RENEW_BEFORE);
        files.authority == self.certificate
            && !files.key.is_empty()
            && verify(files, host, renewal).is_ok()
    }
}

fn verify(files: &TlsFiles, host: &str, time: UnixTime) -> Result<(), tower::BoxError> {
    let authority = CertificateDer::from_pem_slice(&files.authority)?;
    let anchors = [webpki::anchor_from_trusted_cert(&authority)?];
    let certificate = CertificateDer::from_pem_slice(&files.certificate)?;
    let certificate = webpki::EndEntityCert::try_from(&certificate)?;
    let algorithms = [webpki::ring::ECDSA_P256_SHA256];
    let usage = webpki::KeyUsage::server_auth();
    certificate.verify_for_usage(&algorithms, &anchors, &[], time, usage, None, None)?;
    Ok(certificate.verify_is_valid_for_subject_name(&ServerName::try_from(host)?)?)
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u64) -> UnixTime {
        UnixTime::since_unix_epoch(Duration::from_hours((20_000 + number) * 24))
    }

    fn authority() -> Authority {
        let (certificate, key) = Authority::generate().unwrap();
        Authority::from_pem(certificate.as_bytes(), key.as_bytes(), day(0)).unwrap()
    }

    #[test]
    fn a_certificate_is_renewed_after_two_months_or_for_another_authority_or_name() {
        let ours = authority();
        let files = ours.for_server(&["a.b.svc".into()], day(0)).unwrap();
        assert!(ours.is_current(&files, "a.b.svc", day(59)));
        assert!(!ours.is_current(&files, "a.b.svc", day(61)));
        assert!(!ours.is_current(&files, "a.c.svc", day(0)));
        assert!(!authority().is_current(&files, "a.b.svc", day(0)));
    }

    #[test]
    fn an_authority_needs_its_own_key() {
        let (certificate, _) = Authority::generate().unwrap();
        let (_, other_key) = Authority::generate().unwrap();
        for key in [other_key.as_str(), "no key"] {
            assert!(Authority::from_pem(certificate.as_bytes(), key.as_bytes(), day(0)).is_none());
        }
    }
}
