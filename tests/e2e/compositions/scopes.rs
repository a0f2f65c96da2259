//! Composites of the v2 API.

use super::*;

/// Composes the objects in `spec.objects`, and gives a connection detail.
const GIVEN: &str = r#"
oxr = option("params").oxr
items = (oxr.spec.objects or []) + [
    {apiVersion = oxr.apiVersion, kind = oxr.kind, status.connectionDetails = "the user's own"}
    {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "CompositeConnectionDetails", data.a = "YQ=="}
]
"#;

fn definition(group: &str, spec: Value) -> Value {
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"size": {"type": "integer"}}});
    let status = json!({"type": "object", "properties": {"connectionDetails": {"type": "string"}, "size": {"type": "integer"}}});
    let mut definition = xrd(group)
        .with(json!({"apiVersion": "apiextensions.crossplane.io/v2"}))
        .with(Value::from_iter([("spec", spec)]));
    definition["spec"]
        .as_object_mut()
        .unwrap()
        .remove("claimNames");
    let version = &mut definition["spec"]["versions"][0];
    version["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": open, "status": status});
    version["subresources"]["scale"] =
        json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    definition
}

fn serving(spec: Value) -> (Platform, Daemon, Value) {
    let platform = Platform::new();
    let daemon = platform.start(&[]);
    platform.add(
        platform
            .composition("main", GIVEN)
            .with(labels(json!({"channel": "stable"}))),
    );
    let definition = platform.add(definition(&platform.group, spec));
    platform.is(&definition, "Established", "WatchingCompositeResource", "");
    eventually(|| platform.hub.path(&platform.named("XBundle", "any")).is_ok());
    (platform, daemon, definition)
}

fn part(namespace: &str, name: &str) -> Value {
    config_map(namespace, name, json!({"key": "value"}))
}

#[test]
fn a_namespaced_composite_touches_nothing_outside_its_namespace() {
    let (platform, _daemon, _) = serving(json!({}));
    let (hub, ns) = (platform.hub, platform.ns);
    let other = format!("{ns}-other");
    hub.create(&namespace(&other));
    let elsewhere = json!({"namespace": other, "name": "login"});
    let spec = json!({"objects": [part(&other, "a")], "writeConnectionSecretToRef": elsewhere});
    let composite = platform
        .named("XBundle", "mine")
        .with(json!({"metadata": {"namespace": ns}, "spec": spec}));
    let composite = hub.create(&composite);
    platform.is(&composite, "Ready", "Available", "");
    assert!(hub.has(&part(ns, "a")) && !hub.has(&part(&other, "a")));
    for namespace in [ns, &other] {
        assert_eq!(
            hub.list(&object("v1", "Secret", namespace, "")),
            Vec::<Value>::new()
        );
    }
    let reasons = || pluck(&hub.list(&object("v1", "Event", ns, "")).into(), "reason");
    eventually(|| reasons().contains(&"NamespaceOverridden".into()));
    let stored = hub.get(&composite);
    let listed = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "a"}]);
    assert_eq!(stored["spec"]["crossplane"]["resourceRefs"], listed);
    assert_eq!(stored["status"]["connectionDetails"], "the user's own");
    assert_eq!(
        hub.condition(&composite, "Ready")["observedGeneration"],
        stored["metadata"]["generation"]
    );
    let status = text(
        &cli(&[
            "status",
            "-n",
            ns,
            "--kubeconfig",
            &hub.lab
                .write(
                    &format!("{ns}.status"),
                    &hub.kubeconfig("admin").to_string(),
                )
                .to_string_lossy(),
        ])
        .stdout,
    );
    assert!(status.contains("Claims"), "{status}");

    // It names a namespace, which must not get it past the check.
    let wide = namespace(&format!("{ns}-wide")).with(json!({"metadata": {"namespace": ns}}));
    platform.respec(&composite, json!({"objects": [wide, part(ns, "b")]}));
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "cannot apply cluster scoped composed resource",
    );
    assert!(hub.has(&part(ns, "a")) && !hub.has(&part(ns, "b")));
    let generation = |type_| hub.condition(&composite, type_)["observedGeneration"].as_i64();
    assert!(generation("Ready") < generation("Synced"));

    hub.kubectl(
        &[
            "scale",
            "-n",
            ns,
            "--replicas=3",
            &format!("xbundles.{}/mine", platform.group),
        ],
        "",
    );
    assert_eq!(hub.get(&composite)["spec"]["size"], 3);
}

#[test]
fn a_cluster_composite_composes_anywhere_and_names_what_is_not_served() {
    let (platform, _daemon, _) = serving(json!({"scope": "Cluster"}));
    let (hub, ns) = (platform.hub, platform.ns);
    let wide = namespace(&format!("{ns}-wide"));
    let composite = platform
        .named("XBundle", "mine")
        .with(json!({"spec": {"objects": [wide, part(ns, "a")]}}));
    let composite = hub.create(&composite);
    platform.is(&composite, "Ready", "Available", "");
    assert!(hub.has(&wide) && hub.has(&part(ns, "a")));
    assert_eq!(
        hub.get(&composite)["spec"]["crossplane"]["resourceRefs"][0]["namespace"],
        ns
    );

    for (api_version, kind, cause) in [
        (
            "protection.crossplane.io/v1beta1",
            "Usage",
            "Usages are not supported",
        ),
        (
            "s3.aws.upbound.io/v1beta1",
            "Bucket",
            "only the kinds of provider-kubernetes",
        ),
    ] {
        platform.respec(
            &composite,
            json!({"objects": [object(api_version, kind, "", "b")]}),
        );
        platform.is(&composite, "Synced", "ReconcileError", cause);
        assert!(hub.has(&part(ns, "a")));
    }
}

#[test]
fn the_default_revision_selector_keeps_a_composite_on_its_channel() {
    let stable = json!({"matchLabels": {"channel": "stable"}});
    let (platform, _daemon, _) =
        serving(json!({"scope": "Cluster", "defaultCompositionRevisionSelector": stable}));
    let hub = platform.hub;
    let create = |name: &str, spec: Value| {
        let composite = hub.create(&platform.named("XBundle", name).with(json!({"spec": spec})));
        platform.is(&composite, "Ready", "Available", "");
        hub.get(&composite)["spec"]["crossplane"].clone()
    };
    let first = create("first", json!({}));
    assert_eq!(first["compositionRevisionSelector"], stable);
    hub.patch(
        &platform.composition("main", ""),
        &labels(json!({"channel": "next"})),
    );
    let next = json!({"crossplane": {"compositionRevisionSelector": {"matchLabels": {"channel": "next"}}}});
    assert_ne!(
        create("bold", next)["compositionRevisionRef"],
        first["compositionRevisionRef"]
    );
    assert_eq!(create("second", json!({})), first);
}

#[test]
fn the_server_keeps_the_scope_and_refuses_claims_of_a_new_one() {
    let (platform, _daemon, definition) = serving(json!({}));
    for (change, cause) in [
        (json!({"scope": "Cluster"}), "scope is immutable"),
        (
            json!({"claimNames": {"kind": "Bundle", "plural": "bundles"}}),
            "allows claimNames",
        ),
        (
            json!({"connectionSecretKeys": ["a"]}),
            "allows connectionSecretKeys",
        ),
    ] {
        let refusal = platform
            .hub
            .try_patch(&definition, "", &json!({"spec": change}))
            .unwrap_err();
        assert!(refusal.1.contains(cause), "{}", refusal.1);
    }
}
