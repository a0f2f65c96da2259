//! Claims of three Objects each.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::objects::replay;
use lab::manifests::{
    With, composition, config_map, function_at, functions, kubeconfig_secret, managed, object,
    provider_config, xrd,
};
use lab::{Api, Audited, Daemon, FunctionServer, Lab, Plane, eventually, in_parallel, kcl_python};

const CLAIMS: usize = 300;
const SINGLES: usize = 11;
const GROUP: &str = "bench.example.org";
const PROGRAM: &str = r#"
name = option("params").oxr.metadata.name
items = [{
    apiVersion = "kubernetes.crossplane.io/v1alpha2"
    kind = "Object"
    metadata.name = "${name}-${i}"
    spec.providerConfigRef.name = "member"
    spec.forProvider.manifest = {apiVersion = "v1", kind = "ConfigMap", metadata.namespace = "default", data.key = "value"}
} for i in range(3)]
"#;
const PYTHON_PROGRAM: &str = r#"
name = req.observed.composite.resource["metadata"]["name"]
for i in range(3):
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default"}, "data": {"key": "value"}}
    resource.update(rsp.desired.resources[f"{name}-{i}"], {
        "apiVersion": "kubernetes.crossplane.io/v1alpha2",
        "kind": "Object",
        "metadata": {"name": f"{name}-{i}"},
        "spec": {"providerConfigRef": {"name": "member"}, "forProvider": {"manifest": manifest}},
    })
"#;

/// From a claim's creation until it is Ready, on a daemon that has served one before.
pub fn one_claim() {
    let (hub, _member, _daemon) = fleet();
    let time = |number: usize| {
        let began = Instant::now();
        let claim = hub.create(&claim(number));
        while hub.condition(&claim, "Ready")["status"] != "True" {
            assert!(began.elapsed() < Duration::from_mins(1));
            sleep(Duration::from_millis(5));
        }
        began.elapsed()
    };
    let mut times: Vec<_> = (0..=SINGLES).map(time).collect();
    times.remove(0);
    times.sort();
    println!(
        "  median {:.0?}, slowest of {SINGLES} {:.0?}",
        times[SINGLES / 2],
        times[SINGLES - 1]
    );
}

/// From the first of 300 creations until all are Ready, beside a bare client that sends what each
/// claim needs.
pub fn many_claims() {
    let (bare, least) = {
        let (hub, member, daemon) = fleet();
        drop(daemon);
        let at_hub = hub.api_as("bare");
        let at_member = member.api_as("bare");
        let began = Instant::now();
        in_parallel(CLAIMS, |number| {
            replay_claim(&at_hub, &at_member, &hub.create(&claim(number)), number);
        });
        (
            began.elapsed(),
            hub.requests("bare").len() + member.requests("bare").len() + CLAIMS,
        )
    };
    let (hub, member, daemon) = fleet();
    let requests = || [hub.requests("daemon"), member.requests("daemon")];
    let before = requests().map(|sent| sent.len());
    let ours = serve_claims(&hub, &member, &daemon);
    let mut counts = BTreeMap::<_, usize>::new();
    for (sent, before) in requests().iter().zip(before) {
        for request in &sent[before..] {
            *counts.entry(kind_of_request(request)).or_default() += 1;
        }
    }
    println!(
        "  bare client {bare:.1?}, Outfitter {ours:.1?}: {:.2} times as long",
        ours.div_duration_f64(bare)
    );
    println!(
        "  {least} and {} requests; daemon and workers: CPU {:.1?}, peak {:.0} MiB",
        counts.values().sum::<usize>() + CLAIMS,
        daemon.cpu(),
        daemon.peak_memory()
    );
    println!("  {counts:?}");
    sleep(Duration::from_secs(5));
    let writes = hub.writes("daemon").len();
    sleep(Duration::from_secs(70));
    println!(
        "  {} writes in the 70 s after they had settled",
        hub.writes("daemon").len() - writes
    );
}

/// The same claims through the built-in function, and through one that is called over gRPC.
pub fn grpc_claims() {
    let built_in = {
        let (hub, member, daemon) = fleet();
        serve_claims(&hub, &member, &daemon)
    };
    let (hub, member, daemon) = fleet();
    let function = FunctionServer::start(&hub.lab, PYTHON_PROGRAM);
    hub.create(&function_at("remote", &function.endpoint()));
    let mut remote = composition(GROUP, "bench", "", "");
    remote["spec"]["pipeline"][0] = json!({"step": "compose", "functionRef": {"name": "remote"}});
    hub.patch(&remote, &remote);
    let idle = function.process.cpu();
    let over_grpc = serve_claims(&hub, &member, &daemon);
    println!(
        "  built in {built_in:.1?}, over gRPC {over_grpc:.1?}: {:.2} times as long",
        over_grpc.div_duration_f64(built_in)
    );
    println!(
        "  that includes the function's {} calls, with {:.1?} of CPU",
        function.calls(),
        function.process.cpu().saturating_sub(idle)
    );
}

/// Creates the claims, and returns how long it takes until all are Ready.
fn serve_claims(hub: &Plane, member: &Plane, daemon: &Daemon) -> Duration {
    let began = Instant::now();
    in_parallel(CLAIMS, |number| _ = hub.create(&claim(number)));
    let ready = "outfitter_compositions{condition=\"Ready\",side=\"claim\",status=\"True\"}";
    while daemon.metric(ready) < f64::from(u32::try_from(CLAIMS).unwrap()) {
        assert!(began.elapsed() < Duration::from_mins(10));
        sleep(Duration::from_millis(100));
    }
    let took = began.elapsed();
    let delivered = member.list(&config_map("default", "", json!({})));
    assert_eq!(delivered.len(), 3 * CLAIMS);
    took
}

/// Such as `patch objects/status 200`.
fn kind_of_request(request: &Audited) -> String {
    let path = request.uri.split('?').next().unwrap();
    let plurals = ["xbundles", "bundles", "objects", "configmaps", "events"];
    let plural = path.split('/').find(|segment| plurals.contains(segment));
    let below = if path.ends_with("/status") {
        "/status"
    } else {
        ""
    };
    format!(
        "{} {}{below} {}",
        request.verb,
        plural.unwrap_or("others"),
        request.code
    )
}

fn claim(number: usize) -> Value {
    object(
        &format!("{GROUP}/v1"),
        "Bundle",
        "default",
        &format!("c{number}"),
    )
    .with(json!({"spec": {"size": 3}}))
}

fn fleet() -> (Plane, Plane, Daemon) {
    kcl_python();
    let [hub, member] = Lab::new().planes(["hub", "member"]);
    hub.install(&Plane::crds(&["--all"]));
    let daemon = Daemon::start(&hub, "daemon", &["--enable-compositions"]);
    hub.create(&kubeconfig_secret(
        "default",
        "member",
        &member.kubeconfig("daemon"),
    ));
    let definition = hub.create(&xrd(GROUP));
    for object in functions("").into_iter().chain([
        provider_config("member", "default", "member"),
        composition(GROUP, "bench", PROGRAM, ""),
    ]) {
        hub.create(&object);
    }
    eventually(|| hub.condition(&definition, "Offered")["status"] == "True");
    // An API server holds each create for 2 s while its CRD is under 5 s old.
    sleep(Duration::from_secs(6));
    (hub, member, daemon)
}

/// Each state that a claim, its composite and its Objects must pass through, once.
fn replay_claim(hub: &Api, member: &Api, claim: &Value, number: usize) {
    let api_version = format!("{GROUP}/v1");
    let name = format!("x{number}");
    let composite = object(&api_version, "XBundle", "", &name);
    let apply = |object: &Value, manager: &str, below: &str| {
        let path = format!(
            "{}{below}?fieldManager={manager}&force=true",
            hub.path(object).unwrap()
        );
        hub.request("PATCH", &path, "application/apply-patch+yaml", object)
            .unwrap()
    };
    let status = |ready: &str| {
        let condition = |type_, status| json!({"type": type_, "status": status, "reason": "Any", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        json!({"status": {"conditions": [condition("Synced", "True"), condition("Ready", ready)]}})
    };
    let report = |ready: &str| {
        apply(
            &composite.clone().with(status(ready)),
            "composite",
            "/status",
        );
        hub.try_patch(claim, "/status", &status(ready)).unwrap();
    };
    let held = json!({"finalizers": ["example.org/held"]});
    let chosen = json!({"compositionRef": {"name": "a"}, "compositionRevisionRef": {"name": "b"}});
    assert!(!hub.has(&composite));
    hub.patch(claim, &json!({"metadata": held, "spec": {"resourceRef": {"apiVersion": api_version, "kind": "XBundle", "name": name}}}));
    let reference = json!({"apiVersion": api_version, "kind": "Bundle", "namespace": "default", "name": claim["metadata"]["name"]});
    apply(
        &composite
            .clone()
            .with(json!({"spec": {"size": 3, "claimRef": reference}})),
        "claim",
        "",
    );
    hub.create(
        &object("v1", "Event", "default", &name)
            .with(json!({"involvedObject": reference, "reason": "Bound"})),
    );
    hub.patch(&composite, &json!({"metadata": held, "spec": chosen}));
    let parts = [0, 1, 2].map(|it| format!("{name}-{it}")).map(|it| {
        managed(
            &it,
            "member",
            &config_map("default", &it, json!({"key": "value"})),
        )
    });
    let references = parts
        .each_ref()
        .map(|it| json!({"apiVersion": it["apiVersion"], "kind": "Object", "name": it["metadata"]["name"]}));
    apply(
        &composite
            .clone()
            .with(json!({"spec": {"resourceRefs": references}})),
        "composite",
        "",
    );
    let parts = parts.map(|part| apply(&part, "composed", ""));
    hub.patch(claim, &json!({"spec": chosen}));
    report("False");
    for part in &parts {
        replay(hub, member, part);
    }
    report("True");
}
