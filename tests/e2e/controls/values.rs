//! `valuesFrom`.

use super::*;

#[test]
fn values_are_followed_on_the_hub_and_on_the_cluster() {
    let (case, _daemon) = Case::pair();
    let Case { hub, east, ns, .. } = case;
    let site = |cluster: &str, cidr: &str| {
        config_map(ns, &format!("{cluster}-site"), json!({"cidr": cidr}))
    };
    hub.create(&site("east", "a"));
    let values = json!({"valuesFrom": [
        {"as": "site", "kind": "ConfigMap", "name": "${cluster.metadata.name}-site"},
        {"as": "rack", "from": "Workload", "apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "name": "rack", "optional": true},
    ]});
    let item = case.item(
        "item",
        "${values.site.cidr.upperAscii()} ${values.?rack.data.key.orValue('none')}",
    );
    let set = case.addons("base", templated("base").with(values), &[&item]);
    case.state_is(
        &set,
        "ApplyFailed",
        &format!("{ns}/west-site on the hub: it does not exist"),
    );

    hub.create(&site("west", "b"));
    eventually_eq(|| case.items(), ["A none", "B none"]);
    let plan = text(
        &case
            .outfitter("plan -f -", &site("west", "c").to_string())
            .stdout,
    );
    assert!(
        plan.contains("+ C none") && plan.contains("1 to change"),
        "{plan}"
    );
    hub.patch(&site("west", ""), &site("west", "c"));
    let rack = east.create(&case.item("rack", "7"));
    eventually_eq(|| case.items(), ["A 7", "C none"]);
    east.delete(&rack);
    eventually_eq(|| case.items(), ["A none", "C none"]);
}

#[test]
fn a_read_that_is_forbidden_is_not_taken_for_a_missing_object() {
    let (case, _daemon) = Case::running();
    let value = json!({"as": "a", "from": "Workload", "apiVersion": "v1", "kind": "Secret", "name": "a", "optional": true});
    let spec =
        templated("base").with(json!({"valuesFrom": [value], "serviceAccountName": "nobody"}));
    let set = case.addons(
        "base",
        spec,
        &[&case.item("item", "${string(has(values.a))}")],
    );
    case.state_is(
        &set,
        "ApplyFailed",
        "values.a: Secret a on the cluster: it cannot be read",
    );
}

#[test]
fn a_secrets_value_reaches_a_chart_and_a_manifest_and_nothing_else() {
    renderer();
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    case.register(east);
    let daemon = case.start(&["--log-level=trace"]);
    let login = |value: &str| secret_source(ns, "east-login", value);
    hub.create(&login("HUSH1"));
    let template = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: of-chart, labels: {a: "{{ .Values.a }}"}}}"#;
    let archive = origins::chart_archive("demo", "1.0.0", &[("templates/a.yaml", template)]);
    hub.create(
        &object("v1", "ConfigMap", ns, "demo")
            .with(json!({"binaryData": {"a.tgz": base64(archive)}})),
    );
    let read = "${values.login.manifests}";
    let values = json!({"valuesFrom": [{"as": "login", "kind": "Secret", "name": "${cluster.metadata.name}-login"}]});
    let chart = json!({"kind": "ConfigMap", "name": "demo", "template": true, "release": {"namespace": ns, "values": {"a": read}}});
    let item = case.item("item", "1").with(labels(json!({"a": read})));
    let sets = [
        case.ready_addons("plain", templated("plain").with(values.clone()), &[&item]),
        case.ready_addons(
            "chart",
            values.with(json!({"resources": [chart]})),
            &[&item],
        ),
    ];
    for name in ["item", "of-chart"] {
        assert_eq!(
            east.get(&case.item(name, ""))["metadata"]["labels"]["a"],
            "HUSH1"
        );
    }
    let plan = text(
        &case
            .outfitter("plan -f -", &login("HUSH2").to_string())
            .stdout,
    );
    assert!(plan.contains("2 to change"), "{plan}");

    hub.patch(&login(""), &login("HUSH is no label"));
    for set in &sets {
        case.state_is(set, "ApplyFailed", "");
    }
    let stored = json!([
        sets.map(|set| hub.get(&set)),
        case.addon_binding("east"),
        case.events()
    ]);
    for shown in [plan, stored.to_string(), daemon.log()] {
        assert!(!shown.contains("HUSH"), "{shown}");
    }
}
