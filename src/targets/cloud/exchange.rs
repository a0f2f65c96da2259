//! What the clouds' token services have in common.

use std::sync::LazyLock;

use bytes::Bytes;
use http::Uri;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Builder;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::Value;

use super::cache::Lease;
use super::{LoginRefusal, TokenError};
use crate::client::call::{self, CallError, Route};
use crate::targets::local;

pub const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const FORM: &str = "application/x-www-form-urlencoded";

/// A successful answer.
pub struct Answer {
    host: String,
    pub body: Bytes,
}

pub async fn send(
    request: Builder,
    body: impl Into<Bytes>,
    route: Route,
) -> Result<Answer, TokenError> {
    let request = request.body(body.into());
    let request = request.map_err(|_| CallError::Malformed)?;
    let host = call::host_of(request.uri());
    let response = call::call(request, route).await?;
    let status = response.status();
    let body = response.into_body();
    if status.is_success() {
        return Ok(Answer { host, body });
    }
    Err(TokenError::Refused {
        host,
        status: status.as_u16(),
        code: error_code(&body),
    })
}

pub fn form(fields: &[(&str, &str)]) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs(fields).finish()
}

/// Asks an OAuth token endpoint.
pub async fn grant(request: Builder, fields: &[(&str, &str)]) -> Result<Lease<String>, TokenError> {
    let request = request
        .header(CONTENT_TYPE, FORM)
        .header(ACCEPT, "application/json");
    let answer = send(request, form(fields), Route::Usual).await?;
    answer.access_token()
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).trim().into()
    }

    pub fn unusable(&self) -> TokenError {
        let host = self.host.clone();
        TokenError::Unusable { host }
    }

    pub fn access_token(&self) -> Result<Lease<String>, TokenError> {
        let json = self.json();
        let token = json["access_token"].as_str().filter(|it| !it.is_empty());
        // Some of Azure's endpoints give it as a string.
        let life = &json["expires_in"];
        let seconds = life.as_i64().or_else(|| life.as_str()?.parse().ok());
        let life = seconds.filter(|it| *it > 0).map(SignedDuration::from_secs);
        let expiry = life.and_then(|life| Timestamp::now().checked_add(life).ok());
        let token = token.ok_or_else(|| self.unusable())?;
        Ok(Lease::new(token.into(), expiry))
    }
}

/// The text of the first element of this name.
pub fn xml_field(body: &[u8], name: &str) -> Option<String> {
    // The parser's memory grows with the square of a hostile document's size.
    const MAX_BYTES: usize = 16 << 10;
    let body = Some(body).filter(|body| body.len() <= MAX_BYTES)?;
    let document = roxmltree::Document::parse(str::from_utf8(body).ok()?).ok()?;
    let mut elements = document.descendants();
    let found = elements.find(|element| element.tag_name().name() == name)?;
    Some(found.text()?.trim().into())
}

/// Only a short word is shown, since anything else may repeat what was sent.
fn error_code(body: &[u8]) -> Option<String> {
    static WORD: LazyLock<Regex> = crate::pattern!("^[A-Za-z_]{1,48}$");
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let of_json = json["error"].as_str().or(json["error"]["status"].as_str());
    let code = of_json.map(Into::into).or_else(|| xml_field(body, "Code"));
    code.filter(|code| WORD.is_match(code))
}

/// An address that a hub object gives for credentials to go to.
pub fn https(url: &str, field: &'static str) -> Result<String, LoginRefusal> {
    match url.parse::<Uri>() {
        Ok(parsed) if parsed.scheme_str() == Some("https") => Ok(url.into()),
        _ => Err(LoginRefusal::NotHttps(field)),
    }
}

/// It is read anew each time, since the kubelet replaces it. An error shows the `setting` that has
/// the path, and not the path: a credential is easily put there by mistake.
pub async fn read_token_file(setting: &'static str, path: &str) -> Result<String, TokenError> {
    let bytes = local::read_file(path.into()).await;
    let bytes = bytes.map_err(|problem| TokenError::File { setting, problem })?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}

/// A field of an identity's JSON. An empty one counts as absent.
pub fn field(json: &Value, name: &str) -> Option<String> {
    let text = json[name].as_str();
    text.filter(|text| !text.is_empty()).map(Into::into)
}

pub fn required(json: &Value, name: &'static str) -> Result<String, LoginRefusal> {
    field(json, name).ok_or(LoginRefusal::Lacks(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_word_is_taken_for_an_error_code() {
        for (body, code) in [
            (
                r#"{"error": "invalid_grant", "error_description": "HUSH"}"#,
                Some("invalid_grant"),
            ),
            (
                r#"{"error": {"status": "PERMISSION_DENIED"}}"#,
                Some("PERMISSION_DENIED"),
            ),
            (
                "<E xmlns='a'><Error><Code>AccessDenied</Code></Error></E>",
                Some("AccessDenied"),
            ),
            (r#"{"error": "the token eyJ.HUSH is bad"}"#, None),
            ("HUSH", None),
        ] {
            assert_eq!(error_code(body.as_bytes()).as_deref(), code);
        }
    }
}
