//! Sources from outside the hub: fetching, pins, and what may be fetched.

mod artifacts;
mod git;
mod registries;
mod repositories;

use lab::origins::*;

use crate::case::*;

/// The one template of the charts here.
const ITEM: [(&str, &str); 1] = [(
    "templates/item.yaml",
    "{apiVersion: v1, kind: ConfigMap, metadata: {name: item}, \
     data: {key: '{{ .Chart.Version }}{{ .Values.suffix }}'}}",
)];

impl Case {
    /// A case with the Cluster `east`, and a daemon that may fetch from these servers.
    fn fetching_from(servers: &[&OriginServer]) -> (Self, Daemon) {
        let case = Self::new();
        case.register(case.east);
        (case, case.start_fetching(servers))
    }

    fn start_fetching(&self, servers: &[&OriginServer]) -> Daemon {
        renderer();
        let flags: Vec<_> = servers.iter().map(|server| server.flag()).collect();
        self.start(&flags.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// The entry for the chart `web`.
    fn web_chart(&self, url: &str, version: &str) -> Value {
        let release = json!({"namespace": self.ns});
        json!({"kind": "Chart", "name": "web", "url": url, "version": version, "release": release})
    }

    fn set_with(&self, name: &str, entry: &Value) -> Value {
        let spec = json!({"resources": [entry], "strategy": "Enforce"});
        addon_set(self.ns, name, &[], spec)
    }

    fn create_set(&self, name: &str, entry: &Value) -> Value {
        self.hub.create(&self.set_with(name, entry))
    }

    fn replace_entry(&self, set: &Value, entry: &Value) {
        self.respec(set, json!({"resources": [entry]}));
    }

    fn item_text(&self, value: &str) -> String {
        stream(&[&self.item("item", value)])
    }

    #[track_caller]
    fn await_item(&self, value: &str) {
        eventually_eq(|| self.value(self.east, "item"), value);
    }

    fn source_status(&self, set: &Value) -> Value {
        self.hub.get(set)["status"]["sources"][0].clone()
    }

    #[track_caller]
    fn fetched_is(&self, set: &Value, reason: &str, words: &str) {
        let other = || {
            let live = self.hub.get(set);
            let fetched = find(&live["status"]["conditions"], "type", "Fetched");
            let fits = fetched["observedGeneration"] == live["metadata"]["generation"]
                && fetched["reason"] == reason
                && fetched["message"].as_str().unwrap().contains(words);
            (!fits).then(|| fetched.to_string())
        };
        eventually_eq(other, None::<String>);
    }

    #[track_caller]
    fn refresh(&self, name: &str) {
        let output = self.outfitter(&format!("refresh {name}"), "");
        assert!(output.status.success(), "{}", text(&output.stderr));
    }

    /// The Secret `login`, with the label that lets a set use it.
    fn credentials(&self, data: Value) -> Value {
        let label = labels(json!({"outfitter.dev/credentials": "true"}));
        let secret = object("v1", "Secret", self.ns, "login").with(label);
        secret.with(Value::from_iter([("stringData", data)]))
    }
}

fn with_login() -> Value {
    json!({"secretName": "login"})
}

/// How many fetches have had this outcome.
fn fetches(daemon: &Daemon, kind: &str, outcome: &str) -> usize {
    let series = format!("outfitter_fetches_total{{kind=\"{kind}\",outcome=\"{outcome}\"}} ");
    let metrics = daemon.metrics();
    let count = metrics.lines().find_map(|line| line.strip_prefix(&series));
    count.map_or(0, |count| count.parse().unwrap())
}
