//! Tokens from Google, Azure, AWS and Upbound, with no program to run.
//!
//! A [`CloudLogin`] comes from a config's `identity`, or from an `exec` that names a vendor's usual
//! command (`commands`). Reading one has no effect: no file is read and nothing is sent until the
//! cluster needs a token.

mod aws;
mod azure;
mod cache;
mod commands;
mod error;
mod exchange;
mod google;
mod identity;
mod upbound;

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tower::BoxError;

use self::cache::{Lease, Renewing, SharedLeases};
pub use self::commands::is_cloud_command;
pub use self::error::LoginRefusal;
use self::error::TokenError;
pub use self::identity::{IdentityType, LoadedIdentity};
use crate::client::{IssuedCredentials, Issuer};

/// It has no `Debug`, since it holds credentials.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum CloudLogin {
    Token(TokenSource),
    Eks(aws::EksLogin),
}

/// Gives a token that serves any cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TokenSource {
    Google(google::GoogleLogin),
    Azure(azure::AzureLogin),
    Upbound(upbound::UpboundLogin),
}

impl CloudLogin {
    /// Whether it rests on the daemon's own files, environment or metadata server.
    pub fn is_the_daemons(&self) -> bool {
        match self {
            Self::Token(TokenSource::Google(login)) => login.is_the_daemons(),
            Self::Token(TokenSource::Azure(login)) => login.is_the_daemons(),
            Self::Token(TokenSource::Upbound(_)) => false,
            Self::Eks(_) => true,
        }
    }

    /// All clusters that have equal credentials share their token, or at AWS their keys.
    pub fn into_issuer(self) -> CloudIssuer {
        static TOKENS: SharedLeases<TokenSource, String> = SharedLeases::new();
        match self {
            Self::Token(source) => CloudIssuer::Token {
                shared: TOKENS.of(&source),
                given: Mutex::default(),
            },
            Self::Eks(login) => CloudIssuer::Eks(login.into()),
        }
    }
}

pub enum CloudIssuer {
    Token {
        shared: Arc<Renewing<TokenSource, String>>,
        /// A cluster that asks again has no more use for this one.
        given: Mutex<Option<Arc<Lease<String>>>>,
    },
    Eks(aws::EksIssuer),
}

impl CloudIssuer {
    async fn token(&self) -> Result<Arc<Lease<String>>, TokenError> {
        match self {
            Self::Eks(issuer) => issuer.token().await.map(Arc::new),
            Self::Token { shared, given } => {
                let spent = given.lock().clone();
                let token = shared.get(spent, shared.source.fetch()).await?;
                *given.lock() = Some(Arc::clone(&token));
                Ok(token)
            }
        }
    }
}

impl TokenSource {
    async fn fetch(&self) -> Result<Lease<String>, TokenError> {
        match self {
            Self::Google(login) => login.token().await,
            Self::Azure(login) => login.token().await,
            Self::Upbound(login) => login.token().await,
        }
    }
}

impl Issuer for CloudIssuer {
    fn issue(&self) -> BoxFuture<'_, Result<IssuedCredentials, BoxError>> {
        Box::pin(async {
            let explain = |error| format!("no token from the cloud: {error}");
            let token = self.token().await.map_err(explain)?;
            let header = IssuedCredentials::bearer_header(&token.value);
            Ok(IssuedCredentials {
                authorization: Some(header.ok_or_else(|| explain(TokenError::InvalidToken))?),
                certificate: None,
                expiry: token.expiry,
            })
        })
    }
}

/// One of the daemon's environment variables. An empty one counts as absent.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
