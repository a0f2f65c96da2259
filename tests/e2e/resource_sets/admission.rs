//! What our CRDs accept and refuse, with no webhook and no daemon.

use crate::case::*;

#[track_caller]
fn refused(result: Result<Value, Refusal>, cause: &str) {
    let Refusal(code, body) = result.unwrap_err();
    assert!(code == 422 && body.contains(cause), "{body}");
}

#[test]
fn every_version_defaults_its_strategy_and_keeps_it_and_its_selector() {
    let Case { hub, ns, .. } = Case::new();
    for version in ["v1alpha4", "v1beta1", "v1beta2"] {
        let written = json!({"apiVersion": format!("addons.cluster.x-k8s.io/{version}"), "spec": {"strategy": null}});
        let listed = source(ns, "absent", &[]);
        let set = hub.create(&resource_set(ns, version, "", &[&listed]).with(written));
        assert_eq!(
            hub.get(&resource_set(ns, version, "", &[]))["spec"]["strategy"],
            ONCE
        );
        let change = |spec: Value| hub.try_patch(&set, "", &json!({"spec": spec}));
        refused(change(json!({"strategy": RECONCILE})), "field is immutable");
        refused(
            change(json!({"clusterSelector": {"matchLabels": {"more": "1"}}})),
            "field is immutable",
        );
        change(json!({"strategy": "", "resources": resources(&[&listed, &listed])})).unwrap();
    }
}

#[test]
fn a_selector_that_is_empty_or_does_not_parse_is_refused() {
    let Case { hub, ns, .. } = Case::new();
    let expression = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
    let create = |selector: Value| {
        let mut set = resource_set(ns, "base", ONCE, &[]);
        set["spec"]["clusterSelector"] = selector;
        hub.try_create("lab", &set)
    };
    for (selector, cause) in [
        (json!({}), "selector must not be empty"),
        (
            json!({"matchLabels": {}, "matchExpressions": []}),
            "selector must not be empty",
        ),
        (json!({"matchLabels": {"a b": "c"}}), "valid label key"),
        (json!({"matchLabels": {"a": "b c"}}), "should match"),
        (expression("a", "Equals", &["b"]), "Unsupported value"),
        (expression("a", "In", &[]), "need values"),
        (expression("a", "Exists", &["b"]), "take none"),
        (expression("a/b/c", "Exists", &[]), "should match"),
    ] {
        refused(create(selector), cause);
    }
    create(expression("example.org/ring", "NotIn", &["canary", ""])).unwrap();
}

#[test]
fn a_bindings_cluster_name_can_be_set_once() {
    let Case { hub, ns, .. } = Case::new();
    let binding = hub.create(&binding(ns, "east").with(json!({"spec": {}})));
    let name =
        |name: Option<&str>| hub.try_patch(&binding, "", &json!({"spec": {"clusterName": name}}));
    name(Some("east")).unwrap();
    refused(name(Some("west")), "field is immutable");
    refused(name(None), "field is immutable");
}

#[test]
fn the_minimal_cluster_keeps_what_it_does_not_know() {
    let Case { hub, ns, .. } = Case::new();
    let spec = json!({"topology": {"class": "small"}});
    assert_eq!(
        hub.create(
            &cluster(ns, "east")
                .with(json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "spec": spec}))
        )["spec"],
        spec
    );
    refused(
        hub.try_create("lab", &cluster(ns, &"n".repeat(64))),
        "63 characters",
    );
}
