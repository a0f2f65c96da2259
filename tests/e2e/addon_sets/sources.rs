//! Sources, templates, and what admission refuses.

use std::io::Read;

use super::*;

fn packed(bytes: &[u8]) -> String {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())
        .read_to_end(&mut packed)
        .unwrap();
    base64(packed)
}

/// Leaves the set `base` with an object that is due to be pruned, and returns the set that holds up
/// the pruning.
fn leave_a_stale_object(case: &Case) -> Value {
    // Nothing is deleted from a cluster while the source of any set on it is missing.
    let missing = source(case.ns, "missing", &[]);
    let blocker = case
        .hub
        .create(&addon_set(case.ns, "blocker", &[&missing], json!({})));
    case.state_is(&blocker, "SourceInvalid", "it does not exist");
    case.rewrite("base", &[&case.item("item", "1")]);
    eventually_eq(|| case.value(case.east, "item"), "1");
    blocker
}

#[test]
fn bad_input_is_named_deletes_nothing_and_leaves_the_last_revision_enforced() {
    let (case, daemon) = Case::running_with(QUICK_PRUNING);
    let Case { hub, east, ns, .. } = case;
    let item = case.item("item", "1");
    let set = case.ready_addons(
        "base",
        json!({"strategy": "Enforce", "prune": true}),
        &[&case.item("item", "0"), &case.item("stale", "1")],
    );
    let blocker = leave_a_stale_object(&case);
    let stored = hub.get(&source(ns, "base", &[]));
    assert!(
        stored["metadata"]["ownerReferences"].is_null()
            && stored["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move"] == ""
    );
    let is_enforced = |cause: &str| {
        case.state_is(&set, "SourceInvalid", cause);
        east.delete(&item);
        eventually_eq(|| case.value(east, "item"), "1");
    };
    for (change, cause) in [
        (
            json!({"data": {"manifests": "kind: ["}}),
            "ConfigMap base: key manifests, line",
        ),
        (
            json!({"data": {"manifests": "# nothing"}}),
            "it has no objects",
        ),
        (json!({"data": null}), "its data is empty"),
        (
            json!({"binaryData": {"a.gz": base64("plain text")}}),
            "key a.gz: it is not whole gzip data",
        ),
        (
            json!({"binaryData": {"a.gz": packed(&vec![b' '; 64 << 20])}}),
            "unpacks past the source's limit of 8 MiB",
        ),
    ] {
        hub.patch(&stored, &change);
        is_enforced(cause);
    }
    hub.delete(&blocker);
    eventually(|| !hub.has(&blocker));
    // On a cluster of its own, since the bad source would hold up the sentinel too.
    hub.create(&kubeconfig_secret(ns, "west", &case.west.kubeconfig(ns)));
    hub.create(&cluster(ns, "west").with(labels(json!({"addons": "sentinel"}))));
    case.prune_a_sentinel(selecting("addons", "sentinel"), &[case.west]);
    is_enforced("unpacks past");

    hub.delete(&stored);
    drop(daemon);
    let _daemon = case.start(&[]);
    is_enforced("ConfigMap base: it does not exist");

    case.respec(
        &set,
        json!({"health": {"checks": [{"apiVersion": "v1", "kind": "Pod", "ready": "object."}]}}),
    );
    hub.create(&object("v1", "ConfigMap", ns, "base").with(
        json!({"binaryData": {"a.gz": packed(stream(&[&case.item("item", "2")]).as_bytes())}}),
    ));
    is_enforced("spec.health.checks[0].ready: the CEL query is not valid");
    assert_eq!(deletes(&case), [""; 0]);

    case.respec(&set, json!({"health": null}));
    eventually_eq(|| case.value(east, "item"), "2");
    eventually_eq(|| deletes(&case), ["stale"]);
}

#[test]
fn a_template_follows_its_cluster_and_an_error_keeps_what_is_there() {
    let (case, daemon) = Case::pair();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let template = |value: &str| {
        let secret = object("v1", "Secret", ns, "token")
            .with(json!({"stringData": {"token": "HUSH-${cluster.metadata.name}"}}));
        secret_source(ns, "base", &stream(&[&case.item("item", value), &secret]))
    };
    let listed = json!([{"kind": "Secret", "name": "base", "template": true}]);
    hub.create(&template("${cluster.metadata.name} $${x}"));
    let set = hub.create(&addon_set(
        ns,
        "base",
        &[],
        json!({"resources": listed, "strategy": "Enforce"}),
    ));
    case.state_is(&set, "Ready", "");
    assert_eq!(
        [
            case.value(west, "item"),
            west.get(&secret(ns, "token", "", ""))["data"]["token"].clone()
        ],
        ["west ${x}", &base64("HUSH-west")]
    );

    hub.patch(&template(""), &template("${cluster.metadata.labels.ring}"));
    case.state_is(
        &set,
        "ApplyFailed",
        &format!("Cluster west: Secret base: an expression in ConfigMap {ns}/item is not quoted"),
    );
    west.delete(&case.item("item", ""));
    eventually(|| case.value(west, "item") == "west ${x}" && case.value(east, "item") == "canary");

    hub.patch(&template(""), &template("${cluster.spec.topology.version}"));
    for version in ["v1.33", "v1.34"] {
        hub.patch(
            &cluster(ns, "east"),
            &json!({"spec": {"topology": {"version": version}}}),
        );
        eventually_eq(|| case.value(east, "item"), version);
    }
    hub.patch(
        &template(""),
        &template("${[cluster.metadata.name, 'HUSH']}"),
    );
    case.state_is(&set, "ApplyFailed", "values withheld");
    let told = format!(
        "{}{}{:?}{}",
        hub.get(&set),
        case.addon_binding("east"),
        case.events(),
        daemon.log()
    );
    assert!(!told.contains("HUSH"));
}

#[test]
fn apply_once_creates_each_source_once_and_changes_nothing() {
    let (case, _daemon) = Case::running();
    let found = case.item("found", "1");
    let made = case.item("made", "1");
    case.east.create(&case.item("found", "theirs"));
    let set = case.ready_addons("base", json!({"strategy": "ApplyOnce"}), &[&found, &made]);
    case.east.delete(&made);
    case.rewrite("base", &[&found, &made, &case.item("added", "1")]);
    let second = case
        .hub
        .create(&source(case.ns, "second", &[&case.item("second", "1")]));
    case.respec(
        &set,
        json!({"resources": resources(&[&source(case.ns, "base", &[]), &second])}),
    );
    eventually_eq(|| case.value(case.east, "second"), "1");
    assert_eq!(
        json!(["found", "made", "added"].map(|it| case.value(case.east, it))),
        json!(["theirs", null, null])
    );
    case.respec(&set, json!({"strategy": "Reconcile"}));
    eventually_eq(
        || ["found", "made", "added"].map(|it| case.value(case.east, it)),
        ["1", "1", "1"],
    );
}

#[test]
fn admission_fills_the_defaults_and_refuses_what_cannot_work() {
    let case = Case::new();
    let create = |spec: Value| {
        case.hub
            .try_create("lab", &addon_set(case.ns, "base", &[], spec))
    };
    let stage = |name: &str, soak: Value| json!({"name": name, "selector": {"matchLabels": {"a": "b"}}, "soak": soak});
    for (spec, cause) in [
        (
            json!({"clusterSelector": {"matchLabels": null}}),
            "selector must not be empty",
        ),
        (json!({"strategy": "Always"}), "Unsupported value"),
        (json!({"maxRemovals": -1}), "maxRemovals"),
        (
            json!({"ignore": [{"kind": "A", "paths": ["spec.replicas"]}]}),
            "paths[0]",
        ),
        (json!({"dependsOn": ["a", "a"]}), "Duplicate"),
        (json!({"health": {"timeout": "5 minutes"}}), "timeout"),
        (json!({"health": {"timeout": 300}}), "give a unit"),
        (json!({"rollout": {"maxConcurrent": 0}}), "at least 1"),
        (
            json!({"rollout": {"maxConcurrent": "101%"}}),
            "maxConcurrent",
        ),
        (
            json!({"rollout": {"stages": [stage("a", json!(0)), stage("a", json!("1m"))]}}),
            "a name of its own",
        ),
        (
            json!({"rollout": {"stages": [{"name": "a", "selector": {}}]}}),
            "selector must not be empty",
        ),
    ] {
        let Refusal(code, message) = create(spec).unwrap_err();
        assert!(code == 422 && message.contains(cause), "{cause}: {message}");
    }
    let spec = create(json!({"health": {}, "rollout": {"stages": [stage("a", json!(0))]}}))
        .unwrap()["spec"]
        .clone();
    let defaults = json!([
        spec["strategy"],
        spec["maxRemovals"],
        spec["onLeave"],
        spec["health"]["timeout"],
        spec["rollout"]["maxConcurrent"]
    ]);
    assert_eq!(defaults, json!(["Reconcile", 5, "Keep", "5m", "100%"]));
}

#[test]
fn apply_once_with_prune_follows_a_rename() {
    let (case, _daemon) = Case::running_with(QUICK_PRUNING);
    case.ready_addons(
        "base",
        json!({"strategy": "ApplyOnce", "prune": true}),
        &[&case.item("old", "1")],
    );
    case.rewrite("base", &[&case.item("new", "1")]);
    eventually_eq(
        || json!(["old", "new"].map(|it| case.value(case.east, it))),
        json!([null, "1"]),
    );
}
