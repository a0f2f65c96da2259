//! The daemon's AWS keys, and those of a role that it assumes.

use aws_sigv4::http_request::SigningSettings;
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use jiff::Timestamp;

use super::signing;
use crate::client::call::{CallError, Route};
use crate::targets::cloud::cache::Lease;
use crate::targets::cloud::exchange::{self, Answer, FORM, field, xml_field};
use crate::targets::cloud::{LoginRefusal, TokenError, variable};

const STS_VERSION: (&str, &str) = ("Version", "2011-06-15");
const SESSION_NAME: &str = "outfitter";
const WEB_TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
const CONTAINER_TOKEN_FILE: &str = "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE";
const CONTAINER_SERVER: &str = "http://169.254.170.2";
const INSTANCE_SERVER: &str = "http://169.254.169.254";

pub struct Keys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KeySource {
    pub region: String,
    /// The ARN of a role to assume with the daemon's keys.
    pub role: Option<String>,
}

impl KeySource {
    /// It ends in a slash.
    pub fn sts_url(&self) -> String {
        let region = &self.region;
        match variable("AWS_ENDPOINT_URL_STS") {
            Some(url) => format!("{}/", url.trim_end_matches('/')),
            None if region.starts_with("cn-") => format!("https://sts.{region}.amazonaws.com.cn/"),
            None => format!("https://sts.{region}.amazonaws.com/"),
        }
    }

    /// In the order of AWS's own libraries.
    pub async fn the_daemons(&self) -> Result<Lease<Keys>, TokenError> {
        if let Some((id, secret)) =
            variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"))
        {
            let session_token = variable("AWS_SESSION_TOKEN");
            return Ok(Lease::new(
                Keys {
                    id,
                    secret,
                    session_token,
                },
                None,
            ));
        }
        if variable("AWS_PROFILE").is_some() {
            return Err(LoginRefusal::Unsupported("an AWS profile (AWS_PROFILE)").into());
        }
        if let Some((path, role)) = variable(WEB_TOKEN_FILE).zip(variable("AWS_ROLE_ARN")) {
            return self.with_web_identity(&path, &role).await;
        }
        let relative = variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
        let relative = relative.map(|path| format!("{CONTAINER_SERVER}{path}"));
        if let Some(url) = relative.or_else(|| variable("AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
            return of_container(&url).await;
        }
        if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Err(TokenError::NoAwsCredentials);
        }
        of_instance().await
    }

    async fn with_web_identity(&self, path: &str, role: &str) -> Result<Lease<Keys>, TokenError> {
        let session = variable("AWS_ROLE_SESSION_NAME").unwrap_or(SESSION_NAME.into());
        let form = exchange::form(&[
            ("Action", "AssumeRoleWithWebIdentity"),
            STS_VERSION,
            ("RoleArn", role),
            ("RoleSessionName", &session),
            (
                "WebIdentityToken",
                &exchange::read_token_file(WEB_TOKEN_FILE, path).await?,
            ),
        ]);
        let request = Request::post(self.sts_url()).header(CONTENT_TYPE, FORM);
        from_xml(&exchange::send(request, form, Route::Usual).await?)
    }

    pub async fn assume(&self, role: &str, keys: &Keys) -> Result<Lease<Keys>, TokenError> {
        let form = exchange::form(&[
            ("Action", "AssumeRole"),
            STS_VERSION,
            ("RoleArn", role),
            ("RoleSessionName", SESSION_NAME),
        ]);
        let unsigned = Request::post(self.sts_url()).header(CONTENT_TYPE, FORM);
        let mut signed = unsigned.body(&*form).map_err(|_| CallError::Malformed)?;
        let settings = SigningSettings::default();
        signing::add_signature(&mut signed, self, keys, settings, Timestamp::now())?;
        let mut request = Request::post(self.sts_url());
        for (name, value) in signed.headers() {
            request = request.header(name, value);
        }
        from_xml(&exchange::send(request, form, Route::Usual).await?)
    }
}

/// As with EKS Pod Identity.
async fn of_container(url: &str) -> Result<Lease<Keys>, TokenError> {
    let token = match variable(CONTAINER_TOKEN_FILE) {
        Some(path) => Some(exchange::read_token_file(CONTAINER_TOKEN_FILE, &path).await?),
        None => variable("AWS_CONTAINER_AUTHORIZATION_TOKEN"),
    };
    let mut request = Request::get(url);
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, token);
    }
    from_json(&exchange::send(request, "", Route::Direct).await?)
}

/// By version 2 of the instance metadata service.
async fn of_instance() -> Result<Lease<Keys>, TokenError> {
    let server = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or(INSTANCE_SERVER.into());
    let server = server.trim_end_matches('/');
    let request = Request::put(format!("{server}/latest/api/token"))
        .header("X-aws-ec2-metadata-token-ttl-seconds", 60)
        .header(http::header::CONTENT_LENGTH, 0);
    let session = exchange::send(request, "", Route::Direct).await?.text();
    let read = |role: &str| {
        let url = format!("{server}/latest/meta-data/iam/security-credentials/{role}");
        let request = Request::get(url).header("X-aws-ec2-metadata-token", &session);
        exchange::send(request, "", Route::Direct)
    };
    let roles = read("").await?.text();
    from_json(&read(roles.lines().next().unwrap_or_default()).await?)
}

fn from_xml(answer: &Answer) -> Result<Lease<Keys>, TokenError> {
    keys(answer, "SessionToken", |name| xml_field(&answer.body, name))
}

fn from_json(answer: &Answer) -> Result<Lease<Keys>, TokenError> {
    let json = answer.json();
    keys(answer, "Token", |name| field(&json, name))
}

fn keys(
    answer: &Answer,
    token_field: &str,
    field: impl Fn(&str) -> Option<String>,
) -> Result<Lease<Keys>, TokenError> {
    let pair = field("AccessKeyId").zip(field("SecretAccessKey"));
    let (id, secret) = pair.ok_or_else(|| answer.unusable())?;
    let session_token = field(token_field);
    let expiry = field("Expiration").and_then(|time| time.parse().ok());
    Ok(Lease::new(
        Keys {
            id,
            secret,
            session_token,
        },
        expiry,
    ))
}
