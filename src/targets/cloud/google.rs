//! Google's application credentials.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use jiff::Timestamp;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use serde_json::{Value, json};

use super::cache::Lease;
use super::exchange::{self, TOKEN_EXCHANGE, field, https, required};
use super::{LoginRefusal, TokenError, variable};
use crate::client::call::Route;

const PLATFORM_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const SCOPES: [&str; 2] = [
    PLATFORM_SCOPE,
    "https://www.googleapis.com/auth/userinfo.email",
];
const TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const EXCHANGE_URL: &str = "https://sts.googleapis.com/v1/token";
const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const METADATA_HOST: &str = "169.254.169.254";
/// Google refuses an assertion from the future, and our clock may be ahead.
const CLOCK_SKEW_SECONDS: i64 = 10;
const ASSERTION_SECONDS: i64 = 3600;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum GoogleLogin {
    /// The file that `GOOGLE_APPLICATION_CREDENTIALS` names, or else the metadata server.
    Injected,
    ReadyToken(String),
    ServiceAccount(ServiceAccount),
    User(User),
    External(Box<ExternalAccount>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ServiceAccount {
    email: String,
    key_id: Option<String>,
    /// As PEM.
    key: String,
    token_uri: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct User {
    client_id: String,
    client_secret: String,
    refresh_token: String,
    token_uri: String,
}

/// Exchanges a token of another issuer, the *subject token*, for one of Google's.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ExternalAccount {
    audience: String,
    subject_type: String,
    subject: SubjectSource,
    /// Where the subject token is, if its source gives JSON.
    subject_field: Option<String>,
    token_url: String,
    impersonation_url: Option<String>,
    user_project: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum SubjectSource {
    File(String),
    Url(String, Vec<(String, String)>),
}

impl GoogleLogin {
    /// JSON with a `type`. Text that does not begin like JSON is a ready token.
    pub fn parse(text: &str) -> Result<Self, LoginRefusal> {
        if !text.starts_with('{') {
            return Ok(Self::ReadyToken(text.into()));
        }
        let json: Value = serde_json::from_str(text).map_err(|_| LoginRefusal::NotJson)?;
        let url = |name, usual: &str| https(&field(&json, name).unwrap_or(usual.into()), name);
        Ok(match required(&json, "type")?.as_str() {
            "service_account" => Self::ServiceAccount(ServiceAccount {
                email: required(&json, "client_email")?,
                key_id: field(&json, "private_key_id"),
                key: required(&json, "private_key")?,
                token_uri: url("token_uri", TOKEN_URI)?,
            }),
            "authorized_user" => Self::User(User {
                client_id: required(&json, "client_id")?,
                client_secret: required(&json, "client_secret")?,
                refresh_token: required(&json, "refresh_token")?,
                token_uri: url("token_uri", TOKEN_URI)?,
            }),
            "external_account" => {
                let token_url = url("token_url", EXCHANGE_URL)?;
                Self::External(ExternalAccount::parse(&json, token_url)?.into())
            }
            _ => {
                return Err(LoginRefusal::Unsupported(
                    "a type other than service_account, authorized_user and external_account",
                ));
            }
        })
    }

    pub fn is_the_daemons(&self) -> bool {
        matches!(self, Self::Injected | Self::External(_))
    }

    pub async fn token(&self) -> Result<Lease<String>, TokenError> {
        match self {
            Self::Injected => match variable(KEY_FILE) {
                Some(path) => {
                    let login = Self::parse(&exchange::read_token_file(KEY_FILE, &path).await?)?;
                    Box::pin(login.token()).await
                }
                None => from_metadata_server().await,
            },
            Self::ReadyToken(token) => Ok(Lease::new(token.clone(), None)),
            Self::ServiceAccount(account) => {
                let assertion = account.assertion(Timestamp::now())?;
                let fields = [
                    ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                    ("assertion", &assertion),
                ];
                exchange::grant(Request::post(&account.token_uri), &fields).await
            }
            Self::User(user) => {
                let fields = [
                    ("grant_type", "refresh_token"),
                    ("refresh_token", &user.refresh_token),
                    ("client_id", &user.client_id),
                    ("client_secret", &user.client_secret),
                ];
                exchange::grant(Request::post(&user.token_uri), &fields).await
            }
            Self::External(account) => account.token().await,
        }
    }
}

async fn from_metadata_server() -> Result<Lease<String>, TokenError> {
    let host = variable("GCE_METADATA_HOST").unwrap_or(METADATA_HOST.into());
    let query = exchange::form(&[("scopes", &SCOPES.join(","))]);
    let path = "computeMetadata/v1/instance/service-accounts/default/token";
    let request = Request::get(format!("http://{host}/{path}?{query}"));
    let request = request.header("Metadata-Flavor", "Google");
    (exchange::send(request, "", Route::Direct).await?).access_token()
}

impl ServiceAccount {
    /// A JSON Web Token that the account has signed.
    fn assertion(&self, now: Timestamp) -> Result<String, LoginRefusal> {
        let invalid = || LoginRefusal::Invalid("private_key");
        let pem = pem::parse(&self.key).map_err(|_| invalid())?;
        let key = match pem.tag() {
            "RSA PRIVATE KEY" => RsaKeyPair::from_der(pem.contents()),
            _ => RsaKeyPair::from_pkcs8(pem.contents()),
        };
        let key = key.map_err(|_| invalid())?;

        let mut header = json!({"alg": "RS256", "typ": "JWT"});
        if let Some(id) = &self.key_id {
            header["kid"] = id.as_str().into();
        }
        let issued = now.as_second() - CLOCK_SKEW_SECONDS;
        let claims = json!({
            "iss": self.email, "scope": SCOPES.join(" "), "aud": self.token_uri,
            "iat": issued, "exp": issued + ASSERTION_SECONDS,
        });
        let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        let message = message.join(".");
        let mut signature = vec![0; key.public().modulus_len()];
        let random = SystemRandom::new();
        key.sign(
            &RSA_PKCS1_SHA256,
            &random,
            message.as_bytes(),
            &mut signature,
        )
        .map_err(|_| invalid())?;
        Ok(format!(
            "{message}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        ))
    }
}

impl ExternalAccount {
    fn parse(json: &Value, token_url: String) -> Result<Self, LoginRefusal> {
        const IMPERSONATION: &str = "service_account_impersonation_url";
        let source = &json["credential_source"];
        let headers = source["headers"].as_object().into_iter().flatten();
        let headers = headers.filter_map(|(name, it)| Some((name.clone(), it.as_str()?.into())));
        // That of AWS has a `url` too.
        let subject = match (field(source, "file"), field(source, "url")) {
            (Some(path), _) => SubjectSource::File(path),
            (None, Some(url)) if source["environment_id"].is_null() => {
                SubjectSource::Url(url, headers.collect())
            }
            _ => {
                let what = "a credential_source other than a file or a URL";
                return Err(LoginRefusal::Unsupported(what));
            }
        };
        let is_json = source["format"]["type"] == "json";
        let subject_field =
            is_json.then(|| required(&source["format"], "subject_token_field_name"));
        let impersonation_url = field(json, IMPERSONATION).map(|url| https(&url, IMPERSONATION));
        Ok(Self {
            audience: required(json, "audience")?,
            subject_type: required(json, "subject_token_type")?,
            subject,
            subject_field: subject_field.transpose()?,
            token_url,
            impersonation_url: impersonation_url.transpose()?,
            user_project: field(json, "workforce_pool_user_project"),
        })
    }

    async fn token(&self) -> Result<Lease<String>, TokenError> {
        let subject = self.subject_token().await?;
        let scope = match self.impersonation_url {
            Some(_) => PLATFORM_SCOPE.into(),
            None => SCOPES.join(" "),
        };
        let options = (self.user_project.as_ref()).map(|it| json!({"userProject": it}).to_string());
        let mut fields = vec![
            ("grant_type", TOKEN_EXCHANGE),
            ("audience", &self.audience),
            ("scope", &scope),
            (
                "requested_token_type",
                "urn:ietf:params:oauth:token-type:access_token",
            ),
            ("subject_token", &subject),
            ("subject_token_type", &self.subject_type),
        ];
        fields.extend(options.as_deref().map(|options| ("options", options)));
        let federated = exchange::grant(Request::post(&self.token_url), &fields).await?;
        match &self.impersonation_url {
            Some(url) => impersonate(url, &federated.value).await,
            None => Ok(federated),
        }
    }

    async fn subject_token(&self) -> Result<String, TokenError> {
        let text = match &self.subject {
            SubjectSource::File(path) => {
                exchange::read_token_file("credential_source", path).await?
            }
            SubjectSource::Url(url, headers) => {
                let mut request = Request::get(url);
                for (name, value) in headers {
                    request = request.header(name, value);
                }
                let is_local = url.starts_with("http://");
                let route = if is_local {
                    Route::Direct
                } else {
                    Route::Usual
                };
                exchange::send(request, "", route).await?.text()
            }
        };
        let Some(name) = &self.subject_field else {
            return Ok(text);
        };
        let token = field(&serde_json::from_str(&text).unwrap_or_default(), name);
        Ok(token.ok_or(LoginRefusal::Lacks("the subject token's field"))?)
    }
}

async fn impersonate(url: &str, token: &str) -> Result<Lease<String>, TokenError> {
    let request = Request::post(url)
        .header(AUTHORIZATION, format!("Bearer {token}"))
        .header(CONTENT_TYPE, "application/json");
    let wish = json!({"scope": SCOPES, "lifetime": "3600s"}).to_string();
    let answer = exchange::send(request, wish, Route::Usual).await?;
    let json = answer.json();
    let expiry = field(&json, "expireTime").and_then(|time| time.parse().ok());
    let token = field(&json, "accessToken").ok_or_else(|| answer.unusable())?;
    Ok(Lease::new(token, expiry))
}
