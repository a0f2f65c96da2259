//! Checks that one of a source's keys has signed a manifest, in either of cosign's formats.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use super::FetchError;
use super::registry::{Descriptor, Registry, optional};

/// What comes before the point in every encoded P-256 key.
const P256_PREFIX: &[u8] = b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
    \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\x03\x42\x00";
const SIGNATURE_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const STATEMENT_TYPE: &str = "application/vnd.in-toto+json";
/// Tells a signature from an attestation, such as the report of a scan.
const SIGNATURE_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SignatureError {
    #[error("the manifest {0} has no cosign signature")]
    Unsigned(String),
    #[error("none of publicKeys has signed the manifest {0}")]
    OtherSigner(String),
}

/// A point on the curve P-256.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    pub fn from_pem(text: &str) -> Option<Self> {
        let encoded = SubjectPublicKeyInfoDer::from_pem_slice(text.as_bytes()).ok()?;
        Some(Self(encoded.strip_prefix(P256_PREFIX)?.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Without keys there is nothing to check.
pub async fn verify(
    registry: &mut Registry<'_>,
    digest: &str,
    keys: &[PublicKey],
) -> Result<(), FetchError> {
    if keys.is_empty() {
        return Ok(());
    }
    let mut failure = SignatureError::Unsigned(digest.into());
    let tag = format!("{}.sig", digest.replace(':', "-"));
    let tagged = optional(registry.manifest(&tag).await)?.unwrap_or_default();
    for layer in tagged.layers() {
        if let Some(signature) = layer.annotation(SIGNATURE_ANNOTATION) {
            if payload_vouches(&read(registry, layer).await?, signature, digest, keys) {
                return Ok(());
            }
            failure = SignatureError::OtherSigner(digest.into());
        }
    }
    // An index need not say truly what kind of artifact each referrer is.
    for referrer in registry.referrers(digest).await?.manifests() {
        let manifest = optional(registry.manifest(&referrer.digest).await)?.unwrap_or_default();
        for layer in manifest.layers() {
            if layer.media_type.starts_with(BUNDLE_TYPE) {
                if bundle_vouches(&read(registry, layer).await?, digest, keys) {
                    return Ok(());
                }
                failure = SignatureError::OtherSigner(digest.into());
            }
        }
    }
    Err(failure.into())
}

/// Empty for what is gone or too large to be a signature. A later one may still be good.
async fn read(registry: &mut Registry<'_>, layer: &Descriptor) -> Result<Vec<u8>, FetchError> {
    match optional(registry.blob(layer).await) {
        Err(FetchError::TooLarge { .. }) => Ok(Vec::new()),
        blob => Ok(blob?.unwrap_or_default()),
    }
}

/// The format of cosign 2: a signed payload that names the manifest.
fn payload_vouches(payload: &[u8], signature: &str, digest: &str, keys: &[PublicKey]) -> bool {
    is_signed(payload, signature, keys)
        && json(payload)["critical"]["image"]["docker-manifest-digest"] == digest
}

/// The format of cosign 3: an envelope with a signed statement whose subject is the manifest.
fn bundle_vouches(bundle: &[u8], digest: &str, keys: &[PublicKey]) -> bool {
    let envelope = &json(bundle)["dsseEnvelope"];
    let Ok(payload) = BASE64_STANDARD.decode(text(&envelope["payload"])) else {
        return false;
    };
    let (type_length, length) = (STATEMENT_TYPE.len(), payload.len());
    let heading = format!("DSSEv1 {type_length} {STATEMENT_TYPE} {length} ");
    let message = [heading.as_bytes(), &payload].concat();
    if !items(&envelope["signatures"]).any(|it| is_signed(&message, text(&it["sig"]), keys)) {
        return false;
    }
    let statement = json(&payload);
    let mut subjects = items(&statement["subject"]).map(|it| text(&it["digest"]["sha256"]));
    statement["predicateType"] == SIGNATURE_PREDICATE
        && subjects.any(|subject| digest.strip_prefix("sha256:") == Some(subject))
}

fn is_signed(message: &[u8], signature: &str, keys: &[PublicKey]) -> bool {
    let signature = BASE64_STANDARD.decode(signature).unwrap_or_default();
    keys.iter().any(|key| {
        let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, key.bytes());
        key.verify(message, &signature).is_ok()
    })
}

fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
