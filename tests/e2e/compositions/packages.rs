//! Functions that the daemon runs as Deployments. No composite calls one here, since the lab has no
//! DNS for Services.

use super::*;

fn package(name: &str, image: &str) -> Value {
    object("pkg.crossplane.io/v1", "Function", "", name).with(json!({"spec": {"package": image}}))
}

#[test]
fn a_package_runs_as_a_deployment_that_its_function_owns_and_follows() {
    let case = Case::with_own_hub(&Plane::crds(&["compositions"]));
    let (hub, ns) = (case.hub, case.ns);
    hub.start_workloads();
    let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    hub.patch(&namespace(ns), &labels(restricted));
    let flags = ["--enable-compositions", "--function-namespace", ns];
    let daemon = Daemon::start(hub, ns, &flags);
    let healthy = |function: &Value| hub.condition(function, "Healthy")["status"].clone();
    let parts = [
        ("apps/v1", "Deployment", "ours"),
        ("v1", "Service", "ours"),
        ("v1", "Secret", "ours-function-tls"),
    ];
    let parts = parts.map(|(api_version, kind, name)| object(api_version, kind, ns, name));
    let [deployment, service, secret] = &parts;
    let template = || hub.get(deployment)["spec"]["template"].clone();

    let pulled = json!({"packagePullPolicy": "Always", "packagePullSecrets": [{"name": "login"}]});
    let function =
        hub.create(&package("ours", "example.org/ours:broken").with(json!({"spec": pulled})));
    eventually_eq(|| healthy(&function), "False");
    assert_eq!(hub.condition(&function, "Installed")["status"], "True");
    hub.patch(&function, &package("ours", "example.org/ours:v1"));
    eventually_eq(|| healthy(&function), "True");
    for part in &parts {
        assert_eq!(controller(&hub.get(part)), function["metadata"]["uid"]);
    }
    let pod = template()["spec"].clone();
    assert_eq!(pod["containers"][0]["imagePullPolicy"], "Always");
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "login"}]));

    // A restart changes nothing, and a new authority replaces the certificate and the Pod.
    let before = parts
        .each_ref()
        .map(|part| hub.get(part)["metadata"]["resourceVersion"].clone());
    let (old_template, old_data) = (template(), hub.get(secret)["data"].clone());
    drop(daemon);
    let _daemon = Daemon::start(hub, ns, &flags);
    stays(|| {
        [service, secret].map(|it| hub.get(it)["metadata"]["resourceVersion"].clone())
            == before[1..]
            && template() == old_template
    });
    hub.delete(&object("v1", "Secret", ns, "outfitter-function-authority"));
    eventually(|| template() != old_template);
    assert_ne!(hub.get(secret)["data"]["ca.crt"], old_data["ca.crt"]);

    hub.delete(service);
    eventually(|| hub.has(service));
    hub.patch(&function, &function_at("ours", "http://127.0.0.1:1"));
    eventually(|| !parts.iter().any(|part| hub.has(part)));
}

#[test]
fn a_package_that_cannot_be_run_is_named_and_takes_nothing_over() {
    let platform = Platform::new();
    let (hub, ns) = (platform.hub, platform.ns);
    let _daemon = platform.start(&["--function-namespace", ns]);
    let bare = platform.add(package(&format!("bare-{ns}"), "team/function:v1"));
    platform.is(
        &bare,
        "Installed",
        "UnsupportedPackage",
        "names no registry",
    );

    let name = format!("taken-{ns}");
    let theirs = hub.create(
        &object("v1", "Service", ns, &name).with(json!({"spec": {"ports": [{"port": 80}]}})),
    );
    let taken = platform.add(package(&name, "example.org/function:v1"));
    platform.is(
        &taken,
        "Healthy",
        "UnhealthyPackageRevision",
        "is not this Function's",
    );
    assert_eq!(hub.get(&theirs), theirs);
    assert!(!hub.has(&object("apps/v1", "Deployment", ns, &name)));
}
