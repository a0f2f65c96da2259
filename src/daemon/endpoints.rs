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

/// An address as Kubernetes components take it: `host:port`, `:port` for every interface, or `0` for none.
#[derive(Clone, Debug)]
pub struct BindAddress(Vec<SocketAddr>);

impl FromStr for BindAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let candidates = match text.strip_prefix(':').map(str::parse::<u16>) {
            _ if text == "0" => Vec::new(),
            Some(Ok(port)) => vec![
                (Ipv6Addr::UNSPECIFIED, port).into(),
                (Ipv4Addr::UNSPECIFIED, port).into(),
            ],
            _ => text
                .to_socket_addrs()
                .map_err(|_| "expected HOST:PORT, :PORT or 0")?
                .collect(),
        };
        Ok(Self(candidates))
    }
}

impl BindAddress {
    /// Serves until the handle is dropped.
    pub(super) async fn serve(
        &self,
        flag: &str,
        routes: Router,
    ) -> anyhow::Result<Option<AbortOnDropHandle<()>>> {
        let Some(shown) = self.0.last() else {
            return Ok(None);
        };
        let listener = TcpListener::bind(&*self.0)
            .await
            .with_context(|| format!("cannot listen on {shown} ({flag})"))?;
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(async {
            drop(axum::serve(listener, routes).await)
        }))))
    }
}

pub fn metrics() -> Router {
    let render = || async {
        let text = metrics::render()
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
    };
    Router::new().route("/metrics", get(render))
}

pub fn probes(ready: Latch) -> Router {
    let readiness = move || {
        std::future::ready(if ready.is_set() {
            (StatusCode::OK, "ok\n")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "waiting for the management cluster\n",
            )
        })
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readiness))
}
