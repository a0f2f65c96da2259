//! `/metrics`, `/healthz` and `/readyz`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::runtime::Latch;
use crate::telemetry::metrics;

/// An address as Kubernetes components take it: `host:port`, `:port` for every interface, or `0`
/// for none.
#[derive(Clone, Debug)]
pub struct BindAddress {
    /// The first of these that can be bound is used.
    candidates: Vec<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
#[error("expected HOST:PORT, :PORT or 0")]
pub struct InvalidBindAddress;

impl FromStr for BindAddress {
    type Err = InvalidBindAddress;

    fn from_str(text: &str) -> Result<Self, InvalidBindAddress> {
        let candidates = if text == "0" {
            Vec::new()
        } else if let Some(Ok(port)) = text.strip_prefix(':').map(str::parse::<u16>) {
            vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ]
        } else {
            text.to_socket_addrs()
                .map_err(|_| InvalidBindAddress)?
                .collect()
        };
        Ok(Self { candidates })
    }
}

impl BindAddress {
    /// Serves until the handle is dropped. `None` if the address is `0`. An error names the `flag`.
    pub(super) async fn serve(
        &self,
        flag: &str,
        routes: Router,
    ) -> anyhow::Result<Option<AbortOnDropHandle<std::io::Result<()>>>> {
        let Some(shown) = self.candidates.last() else {
            return Ok(None);
        };
        let listener = TcpListener::bind(&*self.candidates)
            .await
            .with_context(|| format!("cannot listen on {shown} ({flag})"))?;
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Some(AbortOnDropHandle::new(server)))
    }
}

pub fn metrics() -> Router {
    let render = || async {
        match metrics::render() {
            Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    };
    Router::new().route("/metrics", get(render))
}

pub fn probes(ready: Latch) -> Router {
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route(
            "/readyz",
            get(move || std::future::ready(readiness(&ready))),
        )
}

fn readiness(ready: &Latch) -> (StatusCode, &'static str) {
    if ready.is_set() {
        (StatusCode::OK, "ok\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "waiting for the management cluster\n",
        )
    }
}
