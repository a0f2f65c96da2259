//! Charts on clusters: rendering, generated values, hooks and taking over from Helm. The charts are
//! in ConfigMaps, since `origins` has the fetching.

mod commands;
mod helm;
mod hooks;
mod proxies;
mod rendering;

use lab::origins::chart_archive;

use crate::case::*;

const QUICK: &str = "prune-quiet=300ms,withdrawal-quiet=300ms";

/// The ConfigMap `item`, whose key has what `template` prints.
fn item_with(template: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: item}}\ndata:\n  key: \"{template}\""
    )
}

const PASSWORD: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
    data: {password: {{ randAlphaNum 16 | b64enc | quote }} }";

fn archive(version: &str, templates: &[&str], files: &[(&str, &str)]) -> Vec<u8> {
    let names: Vec<_> = (0..templates.len())
        .map(|at| format!("templates/{at}.yaml"))
        .collect();
    let mut all: Vec<_> = names
        .iter()
        .map(String::as_str)
        .zip(templates.iter().copied())
        .collect();
    all.extend(files);
    chart_archive("demo", version, &all)
}

impl Case {
    fn for_charts() -> (Self, Daemon) {
        renderer();
        Self::running_with(QUICK)
    }

    /// Stores the chart in the ConfigMap `demo`, in place of any that is there.
    fn put_chart(&self, archive: &[u8]) {
        let map = object("v1", "ConfigMap", self.ns, "demo")
            .with(json!({"binaryData": {"demo.tgz": base64(archive)}}));
        if self.hub.has(&map) {
            self.hub.patch(&map, &map);
        } else {
            self.hub.create(&map);
        }
    }

    /// The entry for that chart, with `more` merged in.
    fn chart_entry(&self, more: Value) -> Value {
        json!({"kind": "ConfigMap", "name": "demo", "release": {"namespace": self.ns}}).with(more)
    }

    fn chart_set(&self, entry: Value, spec: Value) -> Value {
        let base = json!({"strategy": "Enforce", "resources": [self.chart_entry(entry)]});
        addon_set(self.ns, "demo", &[], base.with(spec))
    }

    fn install(&self, archive: &[u8], entry: Value, spec: Value) -> Value {
        self.put_chart(archive);
        self.hub.create(&self.chart_set(entry, spec))
    }

    #[track_caller]
    fn await_ready_with(&self, set: &Value, value: &str) {
        eventually_eq(|| self.value(self.east, "item"), value);
        self.state_is(set, "Ready", "");
    }

    fn password(&self, plane: &Plane) -> Value {
        plane.get(&secret(self.ns, "login", "", ""))["data"]["password"].clone()
    }

    /// How many objects of a resource, such as `jobs`, the daemon has created on `east`.
    fn created_on_east(&self, resource: &str) -> usize {
        let writes = self.east.writes(self.ns);
        let is_creation = |uri: &str| uri.split('?').next().unwrap().ends_with(resource);
        writes
            .iter()
            .filter(|it| it.verb == "create" && is_creation(&it.uri))
            .count()
    }
}
