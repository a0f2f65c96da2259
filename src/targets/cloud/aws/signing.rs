//! Signing requests to STS.

use std::time::Duration;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4;
use http::Request;
use jiff::Timestamp;

use super::keys::{KeySource, Keys};
use crate::targets::cloud::LoginRefusal;

const CLUSTER_HEADER: &str = "x-k8s-aws-id";
const URL_LIFE: Duration = Duration::from_mins(15);
const UNSIGNABLE: LoginRefusal = LoginRefusal::Invalid("the cluster's name, or the address of STS");

/// A presigned `GetCallerIdentity` that is good only for this cluster.
pub fn caller_identity_url(
    source: &KeySource,
    keys: &Keys,
    cluster: &str,
    now: Timestamp,
) -> Result<String, LoginRefusal> {
    let url = format!(
        "{}?Action=GetCallerIdentity&Version=2011-06-15",
        source.sts_url()
    );
    let request = Request::get(url).header(CLUSTER_HEADER, cluster).body("");
    let mut request = request.map_err(|_| UNSIGNABLE)?;
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(URL_LIFE);
    add_signature(&mut request, source, keys, settings, now)?;
    Ok(request.uri().to_string())
}

pub fn add_signature(
    request: &mut Request<&str>,
    source: &KeySource,
    keys: &Keys,
    settings: SigningSettings,
    now: Timestamp,
) -> Result<(), LoginRefusal> {
    let session = keys.session_token.clone();
    let identity = Credentials::new(&keys.id, &keys.secret, session, None, "outfitter").into();
    let parameters = v4::SigningParams::builder()
        .identity(&identity)
        .region(&source.region)
        .name("sts")
        .time(now.into())
        .settings(settings)
        .build();
    let parameters = parameters.map_err(|_| UNSIGNABLE)?.into();
    let headers = request.headers().iter();
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
        SignableBody::Bytes(request.body().as_bytes()),
    );
    let signed = signable.and_then(|signable| sign(signable, &parameters));
    let (instructions, _) = signed.map_err(|_| UNSIGNABLE)?.into_parts();
    instructions.apply_to_request_http1x(request);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signature is the one that botocore 1.43 gives for the same keys, name and time.
    #[test]
    fn the_url_is_signed_as_by_the_aws_command_line() {
        let source = KeySource {
            region: "eu-west-1".into(),
            role: None,
        };
        let keys = Keys {
            id: "AKIDEXAMPLE".into(),
            secret: "not/a+real/secret".into(),
            session_token: Some("session/token+with=signs".into()),
        };
        let time = "2026-01-02T03:04:05Z".parse().unwrap();
        let url = caller_identity_url(&source, &keys, "east", time).unwrap();
        let (address, query) = url.split_once('?').unwrap();
        assert_eq!(address, "https://sts.eu-west-1.amazonaws.com/");
        for parameter in [
            "X-Amz-SignedHeaders=host%3Bx-k8s-aws-id",
            "X-Amz-Signature=52f53cca676166fde4514d36552c919107618a1188a06e35e05964a093813c5e",
        ] {
            assert!(query.split('&').any(|it| it == parameter), "{query}");
        }
    }
}
