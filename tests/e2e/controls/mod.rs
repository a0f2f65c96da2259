//! An operator's controls: windows, stages, values, and the commands for an incident.

mod incident;
mod seeing;
mod stages;
mod values;
mod windows;

use crate::case::*;

const PAUSED: &str = "outfitter.dev/paused";

fn canary(more: Value) -> Value {
    let stage = json!({"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}});
    json!({"rollout": {"stages": [stage.with(more)]}})
}

/// For a set whose one source has its name.
fn templated(name: &str) -> Value {
    json!({"resources": [{"kind": "ConfigMap", "name": name, "template": true}]})
}

impl Case {
    /// What a command that succeeds prints.
    #[track_caller]
    fn command(&self, arguments: &str) -> String {
        let output = self.outfitter(arguments, "");
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    }

    fn annotate_cluster(&self, name: &str, key: &str, value: Option<&str>) {
        self.hub
            .patch(&cluster(self.ns, name), &annotation(key, value));
    }

    /// The value of `item` on `east` and on `west`.
    fn items(&self) -> [Value; 2] {
        [self.east, self.west].map(|plane| self.value(plane, "item"))
    }
}
