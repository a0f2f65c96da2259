//! A certificate authority for one lab.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Writes `ca.crt`, and the `server.crt` and `server.key` that every API server uses.
    pub fn new(dir: &Path) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap());
        let (certificate, key) = authority.issue("kube-apiserver", &["127.0.0.1", "kubernetes.lab"]);
        for (name, pem) in [("ca.crt", authority.pem()), ("server.crt", certificate), ("server.key", key)] {
            std::fs::write(dir.join(name), pem).unwrap();
        }
        authority
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate and its key. As a client's, it makes `name` an administrator.
    pub fn issue(&self, name: &str, hosts: &[&str]) -> (String, String) {
        let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}
