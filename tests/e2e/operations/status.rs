//! `outfitter status`.

use std::process::Output;

use crate::case::*;

/// As someone who may list sets, bindings and Clusters in this namespace, and nothing else.
fn status(case: &Case, arguments: &[&str]) -> Output {
    let kubeconfig = case
        .hub
        .kubeconfig_for(&json!({"token": "lab-admin", "as": "viewer"}))
        .with(json!({"current-context": "other"}));
    let path = case
        .hub
        .lab
        .write(&format!("{}-viewer", case.ns), &kubeconfig.to_string());
    cli(&[
        &[
            "status",
            "--kubeconfig",
            path.to_str().unwrap(),
            "--context=lab",
            "-n",
            case.ns,
        ],
        arguments,
    ]
    .concat())
}

fn let_view(case: &Case, resources: &str) {
    let name = format!("view-{}", resources.len());
    case.hub.kubectl(
        &[
            "create",
            "role",
            &name,
            "--verb=get,list",
            "--resource",
            resources,
            "-n",
            case.ns,
        ],
        "",
    );
    case.hub.kubectl(
        &[
            "create",
            "rolebinding",
            &name,
            "--role",
            &name,
            "--user=viewer",
            "-n",
            case.ns,
        ],
        "",
    );
}

fn rows(case: &Case, arguments: &[&str]) -> Vec<String> {
    let output: Value =
        serde_json::from_slice(&status(case, &[&["-o", "json"], arguments].concat()).stdout)
            .unwrap_or_default();
    let row = |row: &Value| {
        ["set", "object", "cluster", "state"]
            .map(|field| row[field].as_str().unwrap())
            .join(" ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    output["items"]
        .as_array()
        .into_iter()
        .flatten()
        .map(row)
        .collect()
}

#[test]
fn every_state_is_told_apart_with_its_cause_and_problems_come_first() {
    let (case, mut daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let_view(
        &case,
        "clusterresourcesets,clusterresourcesetbindings,clusters,objects.kubernetes.m.crossplane.io",
    );
    hub.create(&cluster(ns, "offline"));
    hub.create(&cluster(ns, "resting").with(json!({"spec": {"paused": true}})));
    hub.create(&cluster(ns, "other").with(labels(json!({"addons": "no"}))));
    hub.patch(&cluster(ns, "east"), &labels(json!({"ring": "canary"})));
    let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
    let canary = json!({"spec": {"clusterSelector": {"matchLabels": {"ring": "canary"}}}});
    case.publish_with(
        "broken",
        ONCE,
        &[&config_map("absent", "a", json!({}))],
        canary,
    );
    let place = json!({"apiVersion": NAMESPACED, "metadata": {"namespace": ns}, "spec": {"providerConfigRef": {"kind": "ProviderConfig"}}});
    hub.create(&managed("lost", "nowhere", &case.item("a", "1")).with(place));
    let expected = [
        "broken east Failed",
        "lost nowhere Unreachable",
        "base offline Unreachable",
        "base resting Paused",
        "base east Applied",
    ];
    eventually_eq(|| rows(&case, &[]), expected);

    let shown = status(&case, &[]);
    let summary = text(&shown.stdout);
    let warnings = text(&shown.stderr);
    assert!(
        summary
            .lines()
            .nth(1)
            .unwrap()
            .ends_with("namespaces \"absent\" not found")
            && !summary.contains('\x1b'),
        "{summary}"
    );
    assert!(
        shown.status.success()
            && warnings.contains("may not list objects.kubernetes.crossplane.io")
    );
    let why = text(&status(&case, &["--cluster=other"]).stdout);
    assert!(
        why.contains(
            "the selector does not match, because the label addons is \"no\" (it wants addons=yes)"
        ),
        "{why}"
    );
    assert_eq!(
        documents(&status(&case, &["-o", "yaml"]).stdout)[0]["items"][0]["state"],
        "Failed"
    );
    assert_eq!(status(&case, &["--cluster=typo"]).status.code(), Some(2));
    assert_eq!(rows(&case, &["--set=broken"]), ["broken east Failed"]);

    case.reason(&set, "RemoteClusterClientFailed");
    assert!(daemon.stop().success());
    case.rewrite("base", &[&case.item("item", "2")]);
    hub.register(ns, "new", &east.kubeconfig(ns));
    let_view(&case, "configmaps");
    eventually_eq(
        || rows(&case, &["--cluster=east"]),
        ["broken east Failed", "base east Outdated"],
    );
    assert_eq!(
        rows(&case, &["--cluster=new"]),
        ["base new Pending", "broken new NotSelected"]
    );
}

#[test]
fn a_wait_ends_with_the_delivery_or_with_its_time() {
    let case = Case::new();
    let_view(
        &case,
        "clusterresourcesets,clusterresourcesetbindings,clusters",
    );
    case.register(case.east);
    case.publish("base", ONCE, &[&case.item("item", "1")]);
    eventually_eq(|| rows(&case, &[]), ["base east Pending"]);
    assert_eq!(
        status(&case, &["--wait", "--timeout=1s"]).status.code(),
        Some(1)
    );
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| status(&case, &["--wait", "--timeout=2m", "--set=later"]));
        let _daemon = case.start(&[]);
        case.publish("later", ONCE, &[&case.item("later", "1")]);
        assert!(waiting.join().unwrap().status.success() && case.value(case.east, "later") == "1");
    });
}
