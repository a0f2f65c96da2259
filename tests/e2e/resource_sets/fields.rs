//! Who owns which field under the strategy Reconcile.

use crate::case::*;

fn webhooks(name: &str, ca_bundle: &str, timeout: u8) -> Value {
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", name).with(json!({"webhooks": [{
        "name": "a.example.org", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": timeout,
        "clientConfig": {"service": {"namespace": name, "name": "absent"}, "caBundle": ca_bundle},
    }]}))
}

#[test]
fn fields_that_left_the_manifest_go_and_those_of_others_stay() {
    let (case, _daemon) = Case::running();
    let Case { east, ns, .. } = case;
    let map = |data| config_map(ns, "item", data);
    let secret = |data: Value| object("v1", "Secret", ns, "item").with(json!({"stringData": data}));
    let both = json!({"keep": "1", "drop": "1"});
    case.reason(
        &case.publish("base", RECONCILE, &[&map(both.clone()), &secret(both)]),
        "Applied",
    );
    case.reason(
        &case.publish("other", RECONCILE, &[&map(json!({"other": "1"}))]),
        "Applied",
    );
    // Many operators write as `manager`. The record is ours, so this is not the built-in
    // controller.
    east.try_patch(
        &map(json!({})),
        "?fieldManager=manager",
        &json!({"data": {"keep": "edited", "added": "1"}}),
    )
    .unwrap();

    case.redeliver(
        "base",
        &[&map(json!({"keep": "2"})), &secret(json!({"keep": "2"}))],
    );
    assert_eq!(
        east.get(&map(json!({})))["data"],
        json!({"keep": "2", "other": "1", "added": "1"})
    );
    assert_eq!(
        east.get(&secret(json!({})))["data"],
        json!({"keep": base64("2")})
    );
}

#[test]
fn an_autoscaler_keeps_its_replicas() {
    let (case, _daemon) = Case::running();
    let Case { east, ns, .. } = case;
    let app = |name, replicas: u8| {
        workload("Deployment", ns, name).with(json!({"spec": {"replicas": replicas}}))
    };
    let names = ["scaled", "idle", "by-hand", "edited"];
    case.reason(
        &case.publish(
            "base",
            RECONCILE,
            &names.map(|name| app(name, 2)).each_ref(),
        ),
        "Applied",
    );
    for (name, route, replicas) in [
        ("scaled", "/scale?fieldManager=kube-controller-manager", 7),
        ("idle", "/scale?fieldManager=keda", 0),
        ("by-hand", "/scale?fieldManager=kubectl", 7),
        ("edited", "?fieldManager=lab", 7),
    ] {
        east.try_patch(
            &app(name, 0),
            route,
            &json!({"spec": {"replicas": replicas}}),
        )
        .unwrap();
    }

    case.redeliver(
        "base",
        &names
            .map(|name| app(name, 3).with(labels(json!({"new": "label"}))))
            .each_ref(),
    );
    let live = names.map(|name| east.get(&app(name, 0)));
    assert_eq!(
        live.each_ref().map(|app| app["spec"]["replicas"].clone()),
        [7, 0, 3, 3]
    );
    assert!(
        live.iter()
            .all(|app| app["metadata"]["labels"]["new"] == "label")
    );
}

#[test]
fn an_injected_ca_bundle_and_aggregated_rules_survive() {
    let (case, _daemon) = Case::running();
    let Case { east, ns, .. } = case;
    let aggregation = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"part-of": ns}}]}, "rules": []});
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", ns).with(aggregation);
    case.reason(
        &case.publish("base", RECONCILE, &[&webhooks(ns, "Cg==", 5), &role]),
        "Applied",
    );
    let bundle = base64("injected");
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    east.patch(&webhooks(ns, "", 0), &webhooks(ns, &bundle, 5));
    let part = object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "",
        &format!("{ns}-part"),
    );
    east.create(
        &part
            .with(labels(json!({"part-of": ns})))
            .with(json!({"rules": rules})),
    );
    eventually_eq(|| east.get(&role)["rules"].clone(), rules.clone());

    case.redeliver("base", &[&webhooks(ns, "Cg==", 6), &role]);
    let webhook = &east.get(&webhooks(ns, "", 0))["webhooks"][0];
    assert!(
        webhook["clientConfig"]["caBundle"] == bundle && webhook["timeoutSeconds"] == 6,
        "{webhook}"
    );
    assert_eq!(east.get(&role)["rules"], rules);
}

#[test]
fn the_built_in_controllers_fields_are_taken_over_once_at_the_first_edit() {
    let case = Case::new();
    let Case { east, ns, .. } = case;
    case.register(east);
    let map = |data| config_map(ns, "item", data);
    let first = [map(json!({"keep": "1", "drop": "1"})), webhooks(ns, "", 5)];
    for object in &first {
        east.try_create("manager", object).unwrap();
    }
    let as_operator = |object: &Value, change: Value| {
        east.try_patch(object, "?fieldManager=manager", &change)
            .unwrap()
    };
    let operator = east.create(&case.item("operator", "1"));
    let held = as_operator(
        &first[0],
        owned_by(&operator).with(json!({"metadata": {"finalizers": ["example.org/hold"]}})),
    );
    as_operator(&first[1], webhooks(ns, &base64("injected"), 5));
    case.applied_by_cluster_api("base", &first.each_ref());
    let set = case.publish("base", RECONCILE, &first.each_ref());
    let adopting = case.start(&[]);
    case.reason(&set, "Applied");
    assert_eq!(east.writes(ns), []);

    // That the record is inherited must outlast the process.
    drop(adopting);
    let _daemon = case.start(&[]);
    case.redeliver("base", &[&map(json!({"keep": "2"})), &webhooks(ns, "", 6)]);
    let taken = east.get(&first[0]);
    assert_eq!(taken["data"], json!({"keep": "2"}));
    for field in ["uid", "finalizers", "ownerReferences"] {
        assert_eq!(taken["metadata"][field], held["metadata"][field]);
    }
    assert_eq!(
        east.get(&first[1])["webhooks"][0]["clientConfig"]["caBundle"],
        base64("injected")
    );

    as_operator(&first[0], json!({"data": {"later": "1"}}));
    case.redeliver("base", &[&map(json!({"keep": "3"}))]);
    assert_eq!(
        east.get(&first[0])["data"],
        json!({"keep": "3", "later": "1"})
    );
}

#[test]
fn a_set_that_is_recreated_as_reconcile_owns_what_it_once_created() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let map = |data| config_map(ns, "item", data);
    let set = case.publish("base", ONCE, &[&map(json!({"keep": "1", "drop": "1"}))]);
    case.reason(&set, "Applied");
    hub.delete(&set);
    // The garbage collector takes the source with its set.
    eventually(|| !hub.has(&set) && !hub.has(&source(ns, "base", &[])));

    let successor = case.publish("base", RECONCILE, &[&map(json!({"keep": "2"}))]);
    case.reason(&successor, "Applied");
    assert_eq!(east.get(&map(json!({})))["data"], json!({"keep": "2"}));
}

#[test]
fn an_immutable_field_is_named_and_the_object_is_kept() {
    let (case, _daemon) = Case::running();
    let Case { east, ns, .. } = case;
    let agent = workload("DaemonSet", ns, "agent");
    let set = case.publish("base", RECONCILE, &[&agent]);
    case.reason(&set, "Applied");
    east.await_rollout(&agent);
    let before = east.get(&agent);
    case.rewrite(
        "base",
        &[&workload("DaemonSet", ns, "relabelled").with(json!({"metadata": {"name": "agent"}}))],
    );
    let message = case.reason(&set, "ApplyFailed");
    for words in [
        "Cluster east",
        &format!("DaemonSet {ns}/agent"),
        "spec.selector",
        "field is immutable",
    ] {
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(east.get(&agent), before);
}

#[test]
fn a_set_with_the_longest_name_has_a_manager_that_fits() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    case.reason(
        &case.publish(&"n".repeat(253), RECONCILE, &[&item]),
        "Applied",
    );
    assert_eq!(managers(&case.east.get(&item))[0].len(), 128);
}
