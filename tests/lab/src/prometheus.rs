//! A real Prometheus that scrapes a daemon every second, with the shipped alert rules.

use std::process::Command;

use serde_json::{Value, json};

use super::daemon::fetch;
use super::{Daemon, Lab, eventually, free_port, repository, tool};

pub struct Prometheus {
    pub port: u16,
}

impl Prometheus {
    /// It runs for as long as the lab lasts.
    pub fn start(lab: &Lab, daemon: &Daemon) -> Self {
        let port = free_port();
        let name = format!("prometheus-{port}");
        let targets = json!([{"targets": [format!("127.0.0.1:{}", daemon.metrics_port)]}]);
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "5s"},
            "rule_files": [repository().join("dashboards/alerts.yaml")],
            "scrape_configs": [{"job_name": "outfitter", "static_configs": targets}],
        });
        let mut command = Command::new(tool("prometheus"));
        command
            .arg("--config.file")
            .arg(lab.write(&format!("{name}.yaml"), &config.to_string()));
        lab.serve(
            &name,
            command.args([
                format!("--web.listen-address=127.0.0.1:{port}"),
                format!("--storage.tsdb.path={name}"),
            ]),
        );
        eventually(|| fetch(port, "/-/ready").is_some_and(|(code, _)| code == 200));
        Self { port }
    }

    /// The series of an instant query. One that errs is a panic.
    pub fn query(&self, query: &str) -> Vec<Value> {
        let encoded =
            percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC);
        let (code, body) = fetch(self.port, &format!("/api/v1/query?query={encoded}")).unwrap();
        assert_eq!(code, 200, "{query}: {body}");
        body.parse::<Value>().unwrap()["data"]["result"]
            .as_array()
            .unwrap()
            .clone()
    }
}
