//! Upbound's exchange of a token for one that is good in one organization.

use http::Request;
use http::header::AUTHORIZATION;

use super::cache::Lease;
use super::exchange::{self, TOKEN_EXCHANGE};
use super::{LoginRefusal, TokenError, variable};
use crate::targets::kubeconfig::file::Exec;

const AUTH_URL: &str = "https://auth.upbound.io";
const PATH: &str = "apis/tokenexchange.upbound.io/v1alpha1/orgscopedtokens";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UpboundLogin {
    token: String,
    organization: String,
}

impl UpboundLogin {
    pub fn new(token: &str, exec: Option<&Exec>) -> Result<Self, LoginRefusal> {
        let other = LoginRefusal::Lacks("an exec that is `up organization token`");
        let exec = exec
            .filter(|exec| exec.program() == "up")
            .ok_or(other.clone())?;
        let ["org" | "organization", "token", rest @ ..] = &exec.arguments()[..] else {
            return Err(other);
        };
        let named = exec.variable("ORGANIZATION").or(rest.first().copied());
        Ok(Self {
            token: token.into(),
            organization: (named.ok_or(LoginRefusal::Lacks("ORGANIZATION in exec.env"))?).into(),
        })
    }

    pub async fn token(&self) -> Result<Lease<String>, TokenError> {
        let server = variable("OUTFITTER_UPBOUND_AUTH_URL").unwrap_or(AUTH_URL.into());
        let request = Request::post(format!("{}/{PATH}", server.trim_end_matches('/')));
        let request = request.header(AUTHORIZATION, format!("Bearer {}", self.token));
        let fields = [
            ("grant_type", TOKEN_EXCHANGE),
            ("audience", "upbound:spaces:api"),
            ("audience", "upbound:spaces:controlplanes"),
            ("scope", &format!("upbound:org:{}", self.organization)),
            ("subject_token", &self.token),
            (
                "subject_token_type",
                "urn:ietf:params:oauth:token-type:id_token",
            ),
        ];
        exchange::grant(request, &fields).await
    }
}
