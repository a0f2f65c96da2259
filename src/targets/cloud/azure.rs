//! Microsoft Entra's client credentials.

use http::Request;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::cache::Lease;
use super::exchange::{self, https};
use super::{LoginRefusal, TokenError, variable};

const PUBLIC_AUTHORITY: &str = "https://login.microsoftonline.com";
/// A tenant is a UUID or a domain, and becomes a segment of a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AzureLogin {
    token_url: String,
    client_id: String,
    server_id: String,
    proof: Proof,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Proof {
    Secret(String),
    TokenFile(String),
}

/// What an identity or a command says, before it is known to be complete.
#[derive(Default)]
pub struct AzureSettings {
    pub client_id: Option<String>,
    pub tenant_id: Option<String>,
    pub server_id: Option<String>,
    pub authority: Option<String>,
    pub client_secret: Option<String>,
    pub token_file: Option<String>,
}

impl AzureSettings {
    /// Fills the gaps from the daemon's environment.
    #[must_use]
    pub fn or_the_daemons(self) -> Self {
        Self {
            client_id: self.client_id.or_else(|| variable("AZURE_CLIENT_ID")),
            tenant_id: self.tenant_id.or_else(|| variable("AZURE_TENANT_ID")),
            client_secret: (self.client_secret).or_else(|| variable("AZURE_CLIENT_SECRET")),
            token_file: (self.token_file).or_else(|| variable("AZURE_FEDERATED_TOKEN_FILE")),
            ..self
        }
    }

    pub fn service_principal(mut self) -> Result<AzureLogin, LoginRefusal> {
        let secret = self.client_secret.take();
        let secret = secret.ok_or(LoginRefusal::Lacks("a client secret"))?;
        self.into_login(Proof::Secret(secret))
    }

    pub fn workload_identity(mut self) -> Result<AzureLogin, LoginRefusal> {
        let path = self.token_file.take();
        let path = path.ok_or(LoginRefusal::Lacks("a federated token file"))?;
        self.into_login(Proof::TokenFile(path))
    }

    fn into_login(self, proof: Proof) -> Result<AzureLogin, LoginRefusal> {
        let authority = match self.authority {
            Some(given) => https(&given, "the authority")?,
            None => variable("AZURE_AUTHORITY_HOST").unwrap_or(PUBLIC_AUTHORITY.into()),
        };
        let tenant = self.tenant_id.ok_or(LoginRefusal::Lacks("a tenant id"))?;
        let tenant = utf8_percent_encode(&tenant, ESCAPED);
        Ok(AzureLogin {
            token_url: format!(
                "{}/{tenant}/oauth2/v2.0/token",
                authority.trim_end_matches('/')
            ),
            client_id: self.client_id.ok_or(LoginRefusal::Lacks("a client id"))?,
            server_id: (self.server_id).ok_or(LoginRefusal::Lacks("--server-id in exec.args"))?,
            proof,
        })
    }
}

impl AzureLogin {
    pub fn is_the_daemons(&self) -> bool {
        matches!(self.proof, Proof::TokenFile(_))
    }

    pub async fn token(&self) -> Result<Lease<String>, TokenError> {
        let scope = format!("{}/.default", self.server_id);
        let mut fields = vec![
            ("grant_type", "client_credentials"),
            ("client_id", &self.client_id),
            ("scope", &scope),
        ];
        let assertion;
        match &self.proof {
            Proof::Secret(secret) => fields.push(("client_secret", secret)),
            Proof::TokenFile(path) => {
                assertion = exchange::read_token_file("federatedTokenFile", path).await?;
                let kind = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
                fields.push(("client_assertion_type", kind));
                fields.push(("client_assertion", &assertion));
            }
        }
        exchange::grant(Request::post(&self.token_url), &fields).await
    }
}
