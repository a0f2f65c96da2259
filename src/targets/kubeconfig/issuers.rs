//! The sources of tokens that only the operator's own kubeconfig may name.

use std::path::PathBuf;

use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use jiff::{SignedDuration, Timestamp};
use kube::client::ConfigExt;
use kube::config::AuthProviderConfig;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::{bearer_header, file};
use crate::client::{IssuedCredentials, Issuer};

/// The kubelet replaces a service account's token minutes before it expires.
const REREAD_AFTER: SignedDuration = SignedDuration::from_mins(1);

pub struct TokenFile {
    path: PathBuf,
    /// Serves while the file cannot be read.
    last_token: Mutex<Option<HeaderValue>>,
}

impl TokenFile {
    pub fn new(path: PathBuf, fallback: Option<HeaderValue>) -> Self {
        Self {
            path,
            last_token: Mutex::new(fallback),
        }
    }

    fn read(&self) -> Result<HeaderValue, BoxError> {
        let token = std::fs::read_to_string(&self.path)?;
        Ok(bearer_header(&token)?.ok_or("it is empty")?)
    }
}

impl Issuer for TokenFile {
    fn issue(&self) -> BoxFuture<'_, Result<IssuedCredentials, BoxError>> {
        Box::pin(async {
            let mut token = self.last_token.lock();
            match self.read() {
                Ok(read) => *token = Some(read),
                Err(_) if token.is_some() => {}
                Err(error) => {
                    return Err(format!("the token file {}: {error}", self.path.display()).into());
                }
            }
            Ok(IssuedCredentials {
                authorization: token.clone(),
                certificate: None,
                expiry: Timestamp::now().checked_add(REREAD_AFTER).ok(),
            })
        })
    }
}

/// The `auth-provider` of old kubeconfigs. kube knows `oidc` and `gcp`.
pub struct AuthProvider(AuthProviderConfig);

impl AuthProvider {
    pub fn new(provider: &file::AuthProvider) -> Self {
        let settings = provider.config.iter().flatten();
        let given = settings.filter_map(|(key, value)| Some((key.clone(), value.get()?.into())));
        Self(AuthProviderConfig {
            name: provider.name.or_empty().into(),
            config: given.collect(),
            ..AuthProviderConfig::default()
        })
    }

    /// kube gives a token only by putting it on a request, so it gets one that goes nowhere.
    /// It blocks, since `gcp` may run a program.
    fn header(provider: AuthProviderConfig) -> Option<HeaderValue> {
        let mut config = kube::Config::new(http::Uri::default());
        config.auth_info.auth_provider = Some(provider);
        let take_header = service_fn(async |mut request: Request<String>| {
            let header = request.headers_mut().remove(AUTHORIZATION);
            Ok::<_, BoxError>(Response::new(header))
        });
        let service = config.auth_layer().ok()??.layer(take_header);
        let response = Handle::current().block_on(service.oneshot(Request::default()));
        response.ok()?.into_body()
    }
}

impl Issuer for AuthProvider {
    fn issue(&self) -> BoxFuture<'_, Result<IssuedCredentials, BoxError>> {
        Box::pin(async {
            let provider = self.0.clone();
            let header = tokio::task::spawn_blocking(move || Self::header(provider)).await;
            // The library's errors are dropped, since they can quote the credentials.
            let Ok(Some(header)) = header else {
                let name = &self.0.name;
                return Err(format!("the auth-provider {name} gave no token; use exec").into());
            };
            Ok(IssuedCredentials {
                authorization: Some(header),
                ..IssuedCredentials::default()
            })
        })
    }
}
