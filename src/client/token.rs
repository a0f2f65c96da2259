//! A bearer token that can be replaced while its connection stays open.

use std::sync::Arc;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};

/// Clones share the token. Each request reads it as it leaves, and so do retries and watches that
/// are opened again.
#[derive(Clone, Default)]
pub struct BearerToken {
    header: Arc<RwLock<Option<HeaderValue>>>,
}

impl BearerToken {
    /// Replaces the token. With `None`, or a token that fits no header, requests carry none.
    pub fn set(&self, token: Option<&SecretString>) {
        *self.header.write() = token.and_then(authorization_header);
    }

    pub(super) fn authorize<Body>(&self, mut request: http::Request<Body>) -> http::Request<Body> {
        if let Some(header) = &*self.header.read() {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        request
    }
}

fn authorization_header(token: &SecretString) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.expose_secret())).ok()?;
    header.set_sensitive(true);
    Some(header)
}
