//! A certificate authority for one lab, or for simulated clusters.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use serde_json::{Value, json};

use super::manifests::base64;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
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
        let key = KeyPair::generate().unwrap();
        (
            params.signed_by(&key, &self.0).unwrap().pem(),
            key.serialize_pem(),
        )
    }
}

#[expect(deprecated, reason = "ring is the provider that the daemon links")]
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
