//! The flags that say where the gates of stages are asked.

use std::path::PathBuf;

use anyhow::ensure;
use http::Uri;

use crate::client::prometheus::Prometheus;

#[derive(clap::Args)]
#[command(next_help_heading = "Gates of stages")]
pub struct GateFlags {
    /// The Prometheus that answers the gates, up to but without /api/v1
    #[arg(long, value_name = "URL", value_parser = server)]
    prometheus_url: Option<String>,
    /// A file with a bearer token for it
    #[arg(long, value_name = "FILE", requires = "prometheus_url")]
    prometheus_token_file: Option<PathBuf>,
}

fn server(url: &str) -> anyhow::Result<String> {
    let is_plain = |parsed: Uri| {
        let has_login = parsed
            .authority()
            .is_some_and(|it| it.as_str().contains('@'));
        matches!(parsed.scheme_str(), Some("http" | "https"))
            && parsed.query().is_none()
            && !has_login
    };
    ensure!(
        url.parse().is_ok_and(is_plain),
        "give an address such as http://prometheus.monitoring:9090, with no login or query"
    );
    Ok(url.into())
}

impl GateFlags {
    pub fn into_server(self) -> Option<Prometheus> {
        Some(Prometheus {
            url: self.prometheus_url?,
            token_file: self.prometheus_token_file,
        })
    }
}
