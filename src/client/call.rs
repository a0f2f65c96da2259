//! One HTTP request to a server that is no API server, such as a token service.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Response, Uri};
use http_body_util::Full;

use super::body::Intake;
use super::transport::Transport;
use super::{Endpoint, Gate, ProxyVariables, ServerRole, Unreachable};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// Through the proxy that the environment names for the server, if any.
    Usual,
    /// For a metadata server, which only this machine can reach.
    Direct,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("its address, or a header for it, is not valid")]
    Malformed,
    #[error("{host} does not answer within {DEADLINE:?}")]
    Silent { host: String },
    #[error("{host} cannot be reached: {cause}")]
    Unreachable { host: String, cause: Unreachable },
}

/// The host and any port of a URL, which is as much of it as a message may show.
pub fn host_of(url: &Uri) -> String {
    Endpoint::new(url.clone()).authority().into()
}

/// Sends the request over a connection of its own, and follows no redirect. Its URI is absolute.
pub async fn call(
    request: http::Request<Bytes>,
    route: Route,
) -> Result<Response<Bytes>, CallError> {
    let (mut head, body) = request.into_parts();
    let host = host_of(&head.uri);
    let scheme = (head.uri.scheme_str()).filter(|scheme| matches!(*scheme, "https" | "http"));
    let server = format!("{}://{host}", scheme.ok_or(CallError::Malformed)?).parse();
    let mut endpoint = Endpoint::new(server.map_err(|_| CallError::Malformed)?);
    if route == Route::Usual {
        endpoint.proxy = ProxyVariables::from_environment().proxy_for(&endpoint);
    }
    // As a header of the endpoint it is sent over plain HTTP too, which the caller has chosen.
    let login = head.headers.remove(AUTHORIZATION);
    endpoint.headers.extend(login.map(|it| (AUTHORIZATION, it)));
    let query = head.uri.query().map(|query| format!("?{query}"));
    let path = format!("{}{}", head.uri.path(), query.unwrap_or_default()).parse();
    head.uri = path.map_err(|_| CallError::Malformed)?;

    let transport = Transport::new(Arc::new(endpoint), Gate::default());
    let exchange = async {
        let request = http::Request::from_parts(head, Full::new(body));
        let (head, body) = transport.send(request).await?.into_parts();
        let intake = Intake::new(ServerRole::Workload);
        let body = intake.read(body, MAX_REPLY_BYTES).await?;
        Ok(Response::from_parts(head, body))
    };
    match tokio::time::timeout(DEADLINE, Box::pin(exchange)).await {
        Ok(Ok(response)) => Ok(response),
        Err(_) | Ok(Err(Unreachable::Silent)) => Err(CallError::Silent { host }),
        Ok(Err(cause)) => Err(CallError::Unreachable { host, cause }),
    }
}
