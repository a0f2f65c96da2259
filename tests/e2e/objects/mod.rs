//! Objects, their configs and collections. Many are cluster-scoped, so a watch filter keeps the
//! tests apart.

mod collections;
mod configs;
mod deletion;
mod fights;
mod migration;
mod policies;
mod references;
mod syncing;

use std::ops::Deref;

use crate::case::*;

const FINALIZER: &str = "finalizer.managedresource.crossplane.io";
const PATCHING: &str = "--no-enable-server-side-apply";
/// The flags that choose each syncer.
const SYNCERS: [&str; 2] = ["--enable-server-side-apply", PATCHING];

/// A case with a ProviderConfig for `east` that is named after its namespace.
struct ObjectCase(Case);

impl Deref for ObjectCase {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.0
    }
}

impl ObjectCase {
    fn new() -> Self {
        Self::on(Case::new())
    }

    fn on(case: Case) -> Self {
        let case = Self(case);
        case.hub.create(&kubeconfig_secret(
            case.ns,
            "east",
            &case.east.kubeconfig(case.ns),
        ));
        case.add(provider_config(case.ns, case.ns, "east"));
        case
    }

    fn running(flags: &[&str]) -> (Self, Daemon) {
        let case = Self::new();
        let daemon = case.start(flags);
        (case, daemon)
    }

    fn start(&self, flags: &[&str]) -> Daemon {
        Daemon::start(
            self.hub,
            self.ns,
            &[&["--watch-filter", self.ns], flags].concat(),
        )
    }

    /// Creates something on the hub for this test's daemon to serve.
    fn add(&self, object: Value) -> Value {
        self.hub
            .create(&object.with(labels(json!({"cluster.x-k8s.io/watch-filter": self.ns}))))
    }

    fn config(&self) -> Value {
        provider_config(self.ns, self.ns, "east")
    }

    fn object(&self, name: &str, manifest: &Value) -> Value {
        managed(&format!("{}-{name}", self.ns), self.ns, manifest)
    }

    /// Creates a cluster-scoped Object with `spec` merged in.
    fn manage(&self, name: &str, manifest: &Value, spec: Value) -> Value {
        self.add(
            self.object(name, manifest)
                .with(Value::from_iter([("spec", spec)])),
        )
    }

    fn edit(&self, object: &Value, manifest: Value) {
        self.hub.patch(
            object,
            &json!({"spec": {"forProvider": Value::from_iter([("manifest", manifest)])}}),
        );
    }

    /// Waits until `Synced` has this status for the present generation, and returns its message.
    #[track_caller]
    fn synced(&self, object: &Value, status: &str, words: &str) -> String {
        let mut message = String::new();
        let read = || {
            let stored = self.hub.get(object);
            let synced = find(&stored["status"]["conditions"], "type", "Synced");
            message = synced["message"].as_str().unwrap_or_default().into();
            let holds = synced["status"] == status
                && synced["observedGeneration"] == stored["metadata"]["generation"];
            if holds && message.contains(words) {
                Value::Null
            } else {
                json!([synced])
            }
        };
        eventually_eq(read, Value::Null);
        message
    }

    #[track_caller]
    fn fails(&self, object: &Value, words: &str) -> String {
        self.synced(object, "False", words)
    }

    #[track_caller]
    fn settles(&self, object: &Value) {
        self.synced(object, "True", "");
        eventually_eq(
            || self.hub.condition(object, "Ready")["status"].clone(),
            "True",
        );
    }

    #[track_caller]
    fn remove(&self, object: &Value) {
        self.hub.delete(object);
        eventually(|| !self.hub.has(object));
    }

    fn at_provider(&self, object: &Value) -> Value {
        self.hub.get(object)["status"]["atProvider"]["manifest"].clone()
    }

    /// The reasons of the Events about a cluster-scoped object.
    fn event_reasons(&self, about: &Value) -> Vec<String> {
        let events = self.hub.list(&object("v1", "Event", "default", ""));
        pluck(
            &events
                .into_iter()
                .filter(|it| it["involvedObject"]["uid"] == about["metadata"]["uid"])
                .collect(),
            "reason",
        )
    }
}

/// What a reference says to name this resource.
fn referent(resource: &Value) -> Value {
    let metadata = &resource["metadata"];
    json!({"apiVersion": resource["apiVersion"], "kind": resource["kind"]})
        .with(json!({"name": metadata["name"], "namespace": metadata["namespace"]}))
}

fn depends_on(resource: &Value) -> Value {
    json!({"dependsOn": referent(resource)})
}

fn patches_from(resource: &Value, from: &str, to: &str) -> Value {
    json!({"patchesFrom": referent(resource).with(json!({"fieldPath": from})), "toFieldPath": to})
}
