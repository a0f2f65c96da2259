//! XRDs, claims and Compositions. The tests share a hub of their own, where each has an API group,
//! a namespace and a daemon that a watch filter keeps to them.
//!
//! Its garbage collector looks for new kinds every 30 s, so a test that needs it for its own kinds
//! can take that long.

mod claims;
mod composites;
mod definitions;
mod desk;
mod engine;
mod functions;
mod modules;
mod packages;
mod sample;
mod scopes;
mod stores;

use std::sync::LazyLock;

use crate::case::*;

const FILTER: &str = "cluster.x-k8s.io/watch-filter";
/// One ConfigMap for each of `spec.size`, a status field, and a connection detail.
const PARTS: &str = r#"
import base64
oxr = option("params").oxr
items = [{
    apiVersion = "v1"
    kind = "ConfigMap"
    metadata = {name = "part-${i}", namespace = oxr.spec.claimRef.namespace}
    data = {note = oxr.spec.note or "none"}
} for i in range(oxr.spec.size)] + [
    {apiVersion = oxr.apiVersion, kind = oxr.kind, status.note = oxr.spec.note or None}
    {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "CompositeConnectionDetails", data = {k = base64.encode(k) for k in oxr.spec.keys or ["a"]}}
]
"#;

static HUB: LazyLock<Plane> = LazyLock::new(|| {
    kcl_python();
    let [hub] = Case::new().hub.lab.planes(["composer"]);
    hub.install(&Plane::crds(&["compositions"]));
    hub.start_controllers();
    hub
});

struct Platform {
    hub: &'static Plane,
    ns: &'static str,
    group: String,
}

impl Platform {
    /// With its Functions, and no daemon yet.
    fn new() -> Self {
        let ns = Case::new().ns;
        let platform = Self {
            hub: &HUB,
            ns,
            group: format!("{ns}.example.org"),
        };
        platform.hub.create(&namespace(ns));
        for function in functions(ns) {
            platform.add(function);
        }
        platform
    }

    /// With a daemon that offers the kind Bundle, composed by `program`.
    fn offering(program: &str) -> (Self, Daemon) {
        Self::offering_with(program, json!({}), &[])
    }

    fn offering_with(program: &str, spec: Value, flags: &[&str]) -> (Self, Daemon) {
        let platform = Self::new();
        let daemon = platform.start(flags);
        platform.add(platform.composition("main", program));
        let definition =
            platform.add(xrd(&platform.group).with(Value::from_iter([("spec", spec)])));
        platform.is(&definition, "Offered", "WatchingCompositeResourceClaim", "");
        eventually(|| {
            ["Bundle", "XBundle"]
                .iter()
                .all(|kind| platform.hub.path(&platform.named(kind, "any")).is_ok())
        });
        (platform, daemon)
    }

    fn start(&self, flags: &[&str]) -> Daemon {
        Daemon::start(
            self.hub,
            self.ns,
            &[&["--enable-compositions", "--watch-filter", self.ns], flags].concat(),
        )
    }

    fn add(&self, object: Value) -> Value {
        self.hub
            .create(&object.with(labels(json!({FILTER: self.ns}))))
    }

    fn composition(&self, name: &str, program: &str) -> Value {
        let spec = json!({"writeConnectionSecretsToNamespace": self.ns});
        composition(
            &self.group,
            &format!("{}-{name}", self.ns),
            program,
            self.ns,
        )
        .with(json!({"spec": spec}))
    }

    /// Makes these the steps of the Composition.
    fn repipe(&self, pipeline: &Value) {
        self.respec(&self.composition("main", ""), json!({"pipeline": pipeline}));
    }

    /// Adds a Function at this endpoint, and returns a step of the same name that calls it.
    fn step_at(&self, name: &str, endpoint: &str) -> Value {
        let function = self.add(function_at(&format!("{name}-{}", self.ns), endpoint));
        json!({"step": name, "functionRef": {"name": function["metadata"]["name"]}})
    }

    fn reprogram(&self, program: &str) {
        let composition = self.composition("main", program);
        self.hub.patch(&composition, &composition);
    }

    fn named(&self, kind: &str, name: &str) -> Value {
        object(
            &format!("{}/v1", self.group),
            kind,
            if kind == "Bundle" { self.ns } else { "" },
            name,
        )
    }

    fn claim(&self, name: &str, spec: Value) -> Value {
        self.hub.create(
            &self
                .named("Bundle", name)
                .with(json!({"spec": json!({"size": 1}).with(spec)})),
        )
    }

    #[track_caller]
    fn ready_claim(&self, name: &str, spec: Value) -> Value {
        let claim = self.claim(name, spec);
        self.is(&claim, "Ready", "Available", "");
        claim
    }

    fn respec(&self, object: &Value, spec: Value) {
        self.hub.patch(object, &Value::from_iter([("spec", spec)]));
    }

    fn orphan(&self, object: &Value) {
        delete_with(self.hub, object, "Orphan");
    }

    /// Waits for the claim's composite.
    #[track_caller]
    fn composite(&self, claim: &Value) -> Value {
        let find = || {
            self.hub.get(claim)["spec"]["resourceRef"]["name"]
                .as_str()
                .map(|it| self.hub.get(&self.named("XBundle", it)))
        };
        eventually(|| find().is_some_and(|it| !it.is_null()));
        find().unwrap()
    }

    fn composites(&self) -> Vec<Value> {
        self.hub.list(&self.named("XBundle", ""))
    }

    fn part(&self, number: u8) -> Value {
        self.hub.get(&object(
            "v1",
            "ConfigMap",
            self.ns,
            &format!("part-{number}"),
        ))
    }

    #[track_caller]
    fn is(&self, object: &Value, type_: &str, reason: &str, words: &str) {
        let other = || {
            let condition = self.hub.condition(object, type_);
            let fits = condition["reason"] == reason
                && condition["message"]
                    .as_str()
                    .unwrap_or_default()
                    .contains(words);
            (!fits).then(|| self.hub.get(object)["status"].to_string())
        };
        eventually_eq(other, None::<String>);
    }

    fn writes(&self) -> usize {
        self.hub.writes(self.ns).len()
    }
}

fn controller(object: &Value) -> Value {
    object["metadata"]["ownerReferences"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["controller"] == true)
        .unwrap()["uid"]
        .clone()
}
