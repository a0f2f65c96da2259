//! An OCI registry, and a key that signs in it as cosign does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, SigningKey};
use serde_json::{Value, json};

use super::server::{TOKEN, header, reply};
use super::{OriginServer, chart_archive, digest};
use crate::manifests::base64;

const TAGS_PER_PAGE: usize = 2;

/// As public registries do, it wants a token even where it needs no login.
pub struct OciRegistry {
    server: OriginServer,
    tags: Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>,
}

impl OciRegistry {
    pub fn start() -> Self {
        let tags = Arc::<Mutex<BTreeMap<_, _>>>::default();
        let listed = Arc::clone(&tags);
        let handler = move |request: &_, has_login| answer(request, has_login, &listed.lock());
        Self {
            server: OriginServer::with_handler(Box::new(handler)),
            tags,
        }
    }

    pub fn oci_url(&self, path: &str) -> String {
        format!("oci://{}/{path}", self.host())
    }

    /// Pushes a [`chart_archive`] to `charts/NAME`, and returns the manifest's digest.
    pub fn publish(&self, name: &str, version: &str, files: &[(&str, &str)]) -> String {
        let media_type = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
        let layer = (
            json!({"mediaType": media_type}),
            chart_archive(name, version, files),
        );
        self.push(
            &format!("charts/{name}"),
            &version.replace('+', "_"),
            vec![layer],
        )
    }

    /// Each layer is its descriptor, but for the digest, and its content. Returns the manifest's
    /// digest.
    pub fn push(&self, repository: &str, tag: &str, layers: Vec<(Value, Vec<u8>)>) -> String {
        let mut descriptors = Vec::new();
        for (mut descriptor, content) in layers {
            descriptor["digest"] = digest(&content).into();
            self.put(
                &format!("/v2/{repository}/blobs/{}", digest(&content)),
                content,
            );
            descriptors.push(descriptor);
        }
        let manifest = json!({"schemaVersion": 2, "layers": descriptors}).to_string();
        for reference in [tag, &digest(&manifest)] {
            self.put(
                &format!("/v2/{repository}/manifests/{reference}"),
                manifest.clone(),
            );
        }
        (self.tags.lock().entry(repository.into()).or_default()).insert(tag.into());
        digest(manifest)
    }
}

impl Deref for OciRegistry {
    type Target = OriginServer;

    fn deref(&self) -> &OriginServer {
        &self.server
    }
}

fn answer(
    request: &Request<Bytes>,
    has_login: bool,
    tags: &BTreeMap<String, BTreeSet<String>>,
) -> Option<Response<Bytes>> {
    let path = request.uri().path();
    if path == "/token" {
        let grant = json!({"token": TOKEN.strip_prefix("Bearer ")});
        return has_login.then(|| reply(200, &[], grant.to_string()));
    }
    if header(request, "authorization") != TOKEN {
        let challenge = r#"Bearer realm="/token",service="lab""#;
        return Some(reply(401, &[("www-authenticate", challenge)], ""));
    }
    let repository = path.strip_prefix("/v2/")?.strip_suffix("/tags/list")?;
    let last = request.uri().query().map_or("", |it| &it["last=".len()..]);
    let later = tags.get(repository)?.iter().filter(|it| it.as_str() > last);
    let page: Vec<_> = later.take(TAGS_PER_PAGE).collect();
    let link = (page.last()).map(|last| format!("<{path}?last={last}>; rel=\"next\""));
    let headers = Vec::from_iter(link.as_deref().map(|link| ("link", link)));
    Some(reply(200, &headers, json!({"tags": page}).to_string()))
}

pub struct Signer(KeyPair);

impl Signer {
    pub fn generate() -> Self {
        Self(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap())
    }

    pub fn public_key(&self) -> String {
        self.0.public_key_pem()
    }

    /// Stores, as the signature of `manifest`, one in cosign 2's format that vouches for `signed`.
    pub fn sign_payload(
        &self,
        registry: &OciRegistry,
        repository: &str,
        manifest: &str,
        signed: &str,
    ) {
        let payload =
            json!({"critical": {"image": {"docker-manifest-digest": signed}}}).to_string();
        let signature = base64(self.0.sign(payload.as_bytes()).unwrap());
        let layer = json!({"annotations": {"dev.cosignproject.cosign/signature": signature}});
        let tag = format!("{}.sig", manifest.replace(':', "-"));
        registry.push(repository, &tag, vec![(layer, payload.into())]);
    }

    /// Stores a signature in cosign 3's format, and lists it in the referrers API or under a tag.
    pub fn sign_bundle(
        &self,
        registry: &OciRegistry,
        repository: &str,
        manifest: &str,
        has_api: bool,
    ) {
        let kind = "application/vnd.in-toto+json";
        let statement = json!({
            "predicateType": "https://sigstore.dev/cosign/sign/v1",
            "subject": [{"digest": {"sha256": manifest[7..]}}],
        });
        let statement = statement.to_string();
        let message = format!(
            "DSSEv1 {} {kind} {} {statement}",
            kind.len(),
            statement.len()
        );
        let signatures = [json!({"sig": base64(self.0.sign(message.as_bytes()).unwrap())})];
        let envelope =
            json!({"payloadType": kind, "payload": base64(statement), "signatures": signatures});
        let bundle = json!({"dsseEnvelope": envelope}).to_string();
        let layer = json!({"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json"});
        let referrer = registry.push(repository, "bundle", vec![(layer, bundle.into())]);
        let path = if has_api {
            format!("referrers/{manifest}")
        } else {
            format!("manifests/{}", manifest.replace(':', "-"))
        };
        let index = json!({"manifests": [{"digest": referrer}]}).to_string();
        registry.put(&format!("/v2/{repository}/{path}"), index);
    }
}
