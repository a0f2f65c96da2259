//! Publishing connection details to secret stores.

use super::*;

const OWNER: &str = "secret.crossplane.io/owner-uid";

impl Platform {
    /// A StoreConfig that is named like the namespace, and has it as its scope.
    fn store(&self, spec: Value) -> Value {
        let spec = json!({"defaultScope": self.ns}).with(spec);
        let store = object("secrets.crossplane.io/v1alpha1", "StoreConfig", "", self.ns);
        self.hub.create(&store.with(json!({"spec": spec})))
    }

    fn offer_store(&self, name: &str) {
        let spec = json!({"publishConnectionDetailsWithStoreConfigRef": {"name": name}});
        self.respec(&self.composition("main", ""), spec);
    }

    fn publishing(&self, name: &str) -> Value {
        let metadata = json!({"labels": {"team": "shop"}, "type": "Opaque"});
        let wish = json!({"name": name, "configRef": {"name": self.ns}, "metadata": metadata});
        json!({"publishConnectionDetailsTo": wish})
    }
}

#[test]
fn details_reach_another_cluster_are_kept_there_and_leave_with_their_claim() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let Platform { hub, ns, .. } = platform;
    let east = Case::new().east;
    hub.create(&secret(ns, "east", "key", &east.kubeconfig(ns).to_string()));
    let auth =
        json!({"source": "Secret", "secretRef": {"namespace": ns, "name": "east", "key": "key"}});
    platform.store(json!({"kubernetes": {"auth": auth}}));
    platform.offer_store(ns);

    let claim = platform.claim("mine", platform.publishing("out"));
    let out = object("v1", "Secret", ns, "out");
    eventually_eq(|| east.get(&out)["data"].take(), json!({"a": base64("a")}));
    let copy = east.get(&out);
    assert_eq!(
        (&copy["type"], &copy["metadata"]["labels"]),
        (
            &json!("Opaque"),
            &json!({"team": "shop", OWNER: claim["metadata"]["uid"]})
        )
    );

    platform.respec(&claim, json!({"keys": ["b"]}));
    let both = json!({"a": base64("a"), "b": base64("b")});
    eventually_eq(|| east.get(&out)["data"].take(), both.clone());
    east.delete(&out);
    eventually_eq(|| east.get(&out)["data"].take(), both);
    let written = east.writes(ns).len();
    hub.patch(&claim, &labels(json!({"another": "pass"})));
    stays(|| east.writes(ns).len() == written);

    hub.delete(&claim);
    eventually(|| platform.composites().is_empty() && !hub.has(&claim));
    assert!(east.list(&out).is_empty());
}

#[test]
fn anothers_secret_is_neither_read_nor_written_nor_deleted() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let Platform { hub, ns, .. } = platform;
    platform.store(json!({}));
    platform.offer_store(ns);
    let foreign = hub.create(&secret(ns, "taken", "key", "theirs"));
    let claim = platform.claim("mine", platform.publishing("taken"));
    platform.is(&claim, "Synced", "ReconcileError", "has another owner");

    let composite = platform.composite(&claim);
    platform.respec(&composite, platform.publishing("taken"));
    platform.is(&composite, "Synced", "ReconcileError", "has another owner");
    platform.respec(&claim, platform.publishing("stolen"));
    stays(|| !hub.has(&object("v1", "Secret", ns, "stolen")));

    hub.delete(&claim);
    eventually(|| platform.composites().is_empty() && !hub.has(&claim));
    assert_eq!(hub.get(&foreign), foreign);
}

#[test]
fn a_store_that_is_missing_or_unsupported_is_named_and_all_else_is_done() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let Platform { hub, ns, .. } = platform;
    platform.offer_store("default");
    let claim = platform.ready_claim("mine", platform.publishing("out"));
    let composite = platform.composite(&claim);
    platform.is(&composite, "Synced", "ReconcileSuccess", "");

    platform.offer_store(ns);
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "no such StoreConfig",
    );
    let store = platform.store(json!({"type": "Plugin", "plugin": {"endpoint": "vault"}}));
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "type Plugin is not supported",
    );
    platform.respec(&claim, json!({"size": 2}));
    eventually(|| platform.part(1).is_object());

    platform.respec(&store, json!({"type": "Kubernetes"}));
    let out = object("v1", "Secret", ns, "out");
    eventually(|| hub.has(&out));
    hub.delete(&store);
    hub.delete(&claim);
    platform.is(&claim, "Synced", "ReconcileError", "cannot unpublish");
    platform.store(json!({}));
    eventually(|| platform.composites().is_empty() && !hub.has(&claim) && !hub.has(&out));
}

#[test]
fn a_composite_whose_store_has_never_existed_is_served_and_can_be_deleted() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let claim = platform.ready_claim("mine", platform.publishing("out"));
    let composite = platform.composite(&claim);
    platform.respec(&composite, platform.publishing("own"));
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "no such StoreConfig",
    );
    platform.respec(&claim, json!({"size": 2}));
    eventually(|| platform.part(1).is_object());
    platform.hub.delete(&claim);
    eventually(|| platform.composites().is_empty() && !platform.hub.has(&claim));
}

#[test]
fn a_function_observes_what_its_composite_has_stored() {
    let (platform, _daemon) = Platform::offering("items = []");
    let function = FunctionServer::start(
        &platform.hub.lab,
        r#"
import secrets
stored = req.observed.composite.connection_details
rsp.desired.composite.connection_details["password"] = stored.get("password") or secrets.token_bytes()
resource.update(rsp.desired.composite, {"status": {"note": "kept" if stored else "made"}})
"#,
    );
    platform.store(json!({}));
    let steps = json!([platform.step_at("ours", &function.endpoint())]);
    let store = json!({"name": platform.ns});
    let spec = json!({"pipeline": steps, "writeConnectionSecretsToNamespace": null, "publishConnectionDetailsWithStoreConfigRef": store});
    platform.respec(&platform.composition("main", ""), spec);
    let composite = platform
        .hub
        .create(&platform.named("XBundle", "mine").with(json!({"spec": {}})));
    eventually_eq(
        || platform.hub.get(&composite)["status"]["note"].take(),
        "kept",
    );
}
