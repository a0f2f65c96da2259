//! A certificate authority for one lab, or for simulated clusters.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    SigningKey,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::manifests::base64;

/// What a [`Front`](super::Front) shows its clients. Each is for 127.0.0.1.
#[derive(Clone, Copy)]
pub enum ServerCertificate {
    /// Signed by the lab's authority.
    Usual,
    /// Signed by itself and marked as a CA, as `openssl req -x509` makes it.
    SelfSigned,
    /// Like `SelfSigned`, and out of date.
    Expired,
}

/// On P-256. rcgen's default is P-384, whose handshakes cost several times those of real clusters.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, new_key()).unwrap())
    }

    /// Writes `ca.crt`, and the `server.crt` and `server.key` that every API server uses.
    pub fn write_files(&self, dir: &Path) {
        let (certificate, key) = self.issue("kube-apiserver", &["127.0.0.1", "kubernetes.lab"]);
        for (name, pem) in [
            ("ca.crt", self.pem()),
            ("server.crt", certificate),
            ("server.key", key),
        ] {
            std::fs::write(dir.join(name), pem).unwrap();
        }
    }

    /// A kubeconfig's user with an administrator's certificate.
    pub fn credentials(&self, user: &str) -> Value {
        let (certificate, key) = self.issue(user, &[]);
        json!({"client-certificate-data": base64(certificate), "client-key-data": base64(key)})
    }

    /// Like [`Self::credentials`]. Version 1 is what `openssl x509 -req` made before OpenSSL 3.2. It
    /// is a certificate with no extensions, less its first field, and signed again.
    pub fn credentials_of_version_1(&self, user: &str) -> Value {
        let (certificate, key) = self.issue(user, &[]);
        let mut parts =
            read_sequence(&CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap());
        parts[0] = write_sequence(&read_sequence(&parts[0])[1..7]);
        let signature = self.0.key().sign(&parts[0]).unwrap();
        parts[2] =
            yasna::construct_der(|it| it.write_bitvec_bytes(&signature, 8 * signature.len()));
        let content = base64(write_sequence(&parts));
        let lines: Vec<_> = content.as_bytes().chunks(64).map(super::text).collect();
        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            lines.join("\n")
        );
        json!({"client-certificate-data": base64(pem), "client-key-data": base64(key)})
    }

    /// The certificate and its key.
    pub fn for_server(&self, kind: ServerCertificate) -> (String, String) {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        match kind {
            ServerCertificate::Usual => return self.issue("front", &["127.0.0.1"]),
            ServerCertificate::SelfSigned => {}
            ServerCertificate::Expired => params.not_after = rcgen::date_time_ymd(2001, 1, 1),
        }
        let key = new_key();
        (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key. As a client's, it makes `name` an administrator.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> (String, String) {
        let mut params =
            CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
                .unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        let key = new_key();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }
}

#[expect(
    clippy::redundant_closure_for_method_calls,
    reason = "the method's lifetimes are too narrow"
)]
fn read_sequence(der: &[u8]) -> Vec<Vec<u8>> {
    yasna::parse_der(der, |it| it.collect_sequence_of(|field| field.read_der())).unwrap()
}

fn write_sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    yasna::construct_der(|it| {
        it.write_sequence(|it| {
            for field in fields {
                it.next().write_der(field);
            }
        });
    })
}

#[expect(deprecated, reason = "ring is the provider that the daemon links")]
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
