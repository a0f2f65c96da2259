//! Not a measurement: the real `clusterctl move` runs in the middle of a rollout, on a hub that has
//! all our kinds.

use std::process::Command;

use serde_json::{Value, json};

use crate::hand_over::writes_nothing;
use crate::peer::{CLUSTERCTL, Peer};
use lab::manifests::{
    With, addon_set, cluster, composition, config_map, functions, kubeconfig_secret, labels,
    managed, object, provider_config, resource_set, source, xrd,
};
use lab::origins::HelmRepository;
use lab::{Daemon, Lab, Plane, cli, eventually, eventually_eq, kcl_python, run, text};

const NS: &str = "default";
const GROUP: &str = "move.example.org";
const TEMPLATES: [(&str, &str); 2] = [
    (
        "templates/item.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: charted}, data: {key: '{{ .Chart.Version }}'}}",
    ),
    (
        "templates/login.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {key: '{{ randAlphaNum 16 }}'}}",
    ),
];
/// A claim becomes an Object, and an AddonSet in the namespace that moves.
const PROGRAM: &str = r#"
items = [{
    apiVersion = "kubernetes.crossplane.io/v1alpha2"
    kind = "Object"
    metadata.name = "claimed"
    spec.providerConfigRef.name = "canary"
    spec.forProvider.manifest = {apiVersion = "v1", kind = "ConfigMap", metadata.namespace = "default"}
}, {
    apiVersion = "outfitter.dev/v1alpha1"
    kind = "AddonSet"
    metadata = {name = "composed", namespace = "default"}
    spec.clusterSelector.matchLabels.addons = "yes"
    spec.resources = [{kind = "ConfigMap", name = "composed"}]
    spec.onLeave = "Remove"
}]
"#;

pub fn clusterctl_move() {
    let Some(clusterctl) = Peer::given(CLUSTERCTL) else {
        return println!("  needs PEER");
    };
    kcl_python();
    let [old, new, canary, other] = Lab::new().planes(["old", "new", "canary", "other"]);
    let repository = HelmRepository::start();
    for version in ["1.0.0", "2.0.0"] {
        repository.publish("demo", version, &TEMPLATES);
    }
    let _daemons = [&old, &new].map(|hub| {
        clusterctl.install(hub);
        hub.install(&Plane::crds(&["addon-sets", "objects", "compositions"]));
        hub.start_controllers();
        let flags = [
            "--resource-sets=all",
            "--enable-compositions",
            &repository.flag(),
        ];
        Daemon::start(hub, "daemon", &flags)
    });
    register(&old, &canary);
    register(&old, &other);
    deliver_once(&old, &other);
    let staying = offer_objects_and_a_claim(&old, &canary);
    let set = stop_after_the_canary(&old, &repository);
    let revision = old.get(&set)["status"]["revision"].clone();
    let login = other.get(&object("v1", "Secret", NS, "login"));

    writes_nothing(&[&canary, &other], "the move", || {
        let mut command = Command::new(&clusterctl.binary);
        command.args(["move", "--namespace", NS]);
        command.arg("--kubeconfig").arg(&old.admin_kubeconfig);
        command.arg("--to-kubeconfig").arg(&new.admin_kubeconfig);
        command.env_clear().env("HOME", &old.lab.dir);
        let output = run(command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true"), "");
        assert!(output.status.success(), "{}", text(&output.stderr));
        await_reason(&new, &set, "AwaitingPromotion");
    });
    assert!(!old.has(&set));
    assert_eq!(new.get(&set)["status"]["revision"], revision);
    let composed = addon_set(NS, "composed", &[], json!({}));
    for object in staying.iter().chain([&composed]) {
        assert!(!new.has(object) && old.has(object), "{object}");
    }
    println!("  Objects, claims and what they compose have stayed behind");

    other.delete(&item("charted"));
    await_version(&other, "1.0.0");
    println!("  the new hub repairs a cluster with the revision that it had");
    promote(&new, &set);
    await_version(&other, "2.0.0");
    await_reason(&new, &set, "Ready");
    assert_eq!(other.get(&login)["data"], login["data"]);
    assert!(!other.has(&item("once")) && other.has(&item("composed")));
    println!("  it finishes the rollout, keeps the password, and sends no ApplyOnce source again");
}

fn item(name: &str) -> Value {
    config_map(NS, name, json!({"key": "value"}))
}

/// clusterctl moves only a Cluster that has been provisioned.
fn register(hub: &Plane, member: &Plane) {
    crate::resource_sets::register(hub, &member.name, &member.kubeconfig("daemon"), true);
    let cluster = cluster(NS, &member.name);
    let spec =
        json!({"spec": {"controlPlaneEndpoint": {"host": "127.0.0.1", "port": member.port}}});
    hub.patch(&cluster, &spec.with(labels(json!({"name": member.name}))));
    let initialized = json!({
        "type": "ControlPlaneInitialized", "status": "True", "reason": "Initialized", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let status =
        json!({"conditions": [initialized], "initialization": {"infrastructureProvisioned": true}});
    hub.try_patch(&cluster, "/status", &json!({"status": status}))
        .unwrap();
}

/// The object is then deleted, so a second delivery would show.
fn deliver_once(hub: &Plane, member: &Plane) {
    let listed = hub.create(&source(NS, "once", &[&item("once")]));
    let set = hub.create(&resource_set(NS, "once", "ApplyOnce", &[&listed]));
    eventually_eq(
        || hub.condition(&set, "ResourcesApplied")["status"].clone(),
        "True",
    );
    member.delete(&item("once"));
}

/// Returns what must stay behind.
fn offer_objects_and_a_claim(hub: &Plane, member: &Plane) -> [Value; 2] {
    let kubeconfig = member.kubeconfig("daemon");
    let claim =
        object(&format!("{GROUP}/v1"), "Bundle", NS, "mine").with(json!({"spec": {"size": 1}}));
    let plain = managed("plain", &member.name, &item("plain"));
    let platform = [
        kubeconfig_secret("kube-public", &member.name, &kubeconfig),
        provider_config(&member.name, "kube-public", &member.name),
        source(NS, "composed", &[&item("composed")]),
        xrd(GROUP),
        composition(GROUP, "move", PROGRAM, ""),
    ];
    let staying = [plain, claim];
    for object in platform.iter().chain(&functions("")).chain(&staying) {
        eventually(|| hub.try_create("lab", object).is_ok());
    }
    for object in &staying {
        eventually_eq(|| hub.condition(object, "Ready")["status"].clone(), "True");
    }
    staying
}

/// Returns a set whose second revision has reached only the canary.
fn stop_after_the_canary(hub: &Plane, repository: &HelmRepository) -> Value {
    let at = |version| {
        let chart = json!({"kind": "Chart", "name": "demo", "url": repository.url(), "version": version, "release": {"namespace": NS}});
        let canary = json!({"name": "canary", "selector": {"matchLabels": {"name": "canary"}}, "promotion": "Manual"});
        let spec = json!({"strategy": "Enforce", "onLeave": "Remove", "resources": [chart], "rollout": {"stages": [canary]}});
        addon_set(NS, "staged", &[], spec)
    };
    let set = hub.create(&at("1.0.0"));
    promote(hub, &set);
    await_reason(hub, &set, "Ready");
    hub.patch(&set, &at("2.0.0"));
    await_reason(hub, &set, "AwaitingPromotion");
    set
}

fn promote(hub: &Plane, set: &Value) {
    await_reason(hub, set, "AwaitingPromotion");
    let kubeconfig = hub.admin_kubeconfig.to_str().unwrap();
    let output = cli(&["promote", "staged", "-n", NS, "--kubeconfig", kubeconfig]);
    assert!(output.status.success(), "{}", text(&output.stderr));
}

fn await_reason(hub: &Plane, set: &Value, reason: &str) {
    eventually_eq(|| hub.condition(set, "Ready")["reason"].clone(), reason);
}

fn await_version(member: &Plane, version: &str) {
    eventually_eq(
        || member.get(&item("charted"))["data"]["key"].clone(),
        version,
    );
}
