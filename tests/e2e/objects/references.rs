//! Waiting for, and patching from, resources on the hub.

use super::*;

fn held_by(case: &ObjectCase, resource: &Value) -> usize {
    case.hub.get(resource)["metadata"]["finalizers"]
        .as_array()
        .map_or(0, Vec::len)
}

#[test]
fn every_blocker_is_named_and_each_wakes_the_object_when_it_comes() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, east, ns, .. } = *case;
    let account = object("v1", "ServiceAccount", ns, "account");
    let map = hub.create(&config_map(ns, "map", json!({})));
    let other = case.object("other", &case.item("other", "observed"));
    // The default version of a reference to an Object.
    let mut from_other = patches_from(&other, "status.atProvider.manifest.data.key", "data.b");
    from_other["patchesFrom"] = from_other["patchesFrom"]
        .take()
        .with(json!({"apiVersion": null, "kind": null}));
    let references = json!([
        depends_on(&account),
        patches_from(&map, "data[a.b]", "data.a"),
        from_other
    ]);
    let item = case.manage(
        "item",
        &case.item("item", "1"),
        json!({"references": references}),
    );
    let states = || pluck(&hub.get(&item)["status"]["references"], "status");
    let message = case.fails(&item, "cannot resolve resource references");
    assert!(
        [
            "/account: it does not exist",
            "/map: it has no data[a.b]",
            "-other: it does not"
        ]
        .iter()
        .all(|it| message.contains(it)),
        "{message}"
    );
    assert_eq!(states(), ["NotFound", "NotFound", "NotReady"]);

    hub.create(&account);
    hub.patch(&map, &json!({"data": {"a.b": "patched"}}));
    case.add(other);
    case.settles(&item);
    assert_eq!(
        (states(), east.get(&case.item("item", ""))["data"].clone()),
        (
            vec!["Ready".into(); 3],
            json!({"key": "1", "a": "patched", "b": "observed"})
        )
    );
    assert_eq!(hub.get(&item)["spec"], item["spec"]);
}

#[test]
fn depends_on_waits_for_readiness_only_when_asked() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let readiness = json!({"policy": "DeriveFromCelQuery", "celQuery": "object.data.key == 'go'"});
    let first = case.manage(
        "first",
        &case.item("first", "stop"),
        json!({"readiness": readiness}),
    );
    let spec = json!({"spec": {"references": [depends_on(&first)]}});
    let eager = case.add(
        case.object("eager", &case.item("eager", "1"))
            .with(spec.clone()),
    );
    let patient = case.add(
        case.object("patient", &case.item("patient", "1"))
            .with(spec)
            .with(annotation("outfitter.dev/wait-for-ready", Some("true"))),
    );
    case.settles(&eager);
    case.fails(&patient, "its Ready condition is not True");
    assert!(case.value(case.east, "patient").is_null());
    case.edit(&first, json!({"data": {"key": "go"}}));
    case.settles(&patient);

    // What others depend on goes last.
    case.hub.delete(&first);
    case.synced(&first, "True", "after 2 other finalizers");
    assert_eq!(case.value(case.east, "first"), "go");
    case.remove(&eager);
    case.remove(&patient);
    eventually(|| !case.hub.has(&first) && case.value(case.east, "first").is_null());
}

#[test]
fn reference_finalizers_converge_move_and_go() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let hub = case.hub;
    let first = hub.create(&case.item("first", "1"));
    let second = case.item("second", "1");
    let manage = |n: u8| {
        case.manage(
            &n.to_string(),
            &case.item(&n.to_string(), "1"),
            json!({"references": [depends_on(&first)], "watch": true}),
        )
    };
    let items: Vec<_> = (0..12).map(manage).collect();
    eventually_eq(|| held_by(&case, &first), 12);
    hub.patch(&first, &json!({"metadata": {"finalizers": null}}));
    eventually_eq(|| held_by(&case, &first), 12);

    hub.patch(
        &items[0],
        &json!({"spec": {"references": [depends_on(&second), depends_on(&items[0])]}}),
    );
    eventually_eq(|| held_by(&case, &first), 11);
    hub.create(&second);
    let name = format!(
        "kubernetes.crossplane.io/referred-by-object-{}",
        items[0]["metadata"]["uid"].as_str().unwrap()
    );
    eventually_eq(
        || hub.get(&second)["metadata"]["finalizers"].clone(),
        json!([name]),
    );
    for item in &items {
        case.remove(item);
    }
    assert_eq!((held_by(&case, &first), held_by(&case, &second)), (0, 0));
}

#[test]
fn a_secrets_earlier_value_stays_hidden_in_a_target_that_cannot_follow() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let origin = case
        .hub
        .create(&secret(case.ns, "origin", "key", "HUSH-7731"));
    let spec =
        json!({"references": [patches_from(&origin, "data.key", "data.key")], "watch": true});
    let item = case.manage(
        "item",
        &case.item("item", "").with(json!({"immutable": true})),
        spec,
    );
    case.settles(&item);
    case.hub
        .patch(&origin, &json!({"data": {"key": base64("next")}}));
    case.fails(&item, "immutable");
    assert_eq!(case.at_provider(&item)["data"]["key"], "REDACTED");
}

#[test]
fn a_secrets_value_reaches_the_target_and_nothing_else() {
    for syncer in SYNCERS {
        let (case, daemon) = ObjectCase::running(&[syncer, "--log-level=trace"]);
        let Case { hub, east, ns, .. } = *case;
        let origin = hub.create(&secret(ns, "origin", "key", "HUSH-7731"));
        let hush = base64("HUSH-7731");
        let patched = |to: &str| json!({"references": [patches_from(&origin, "data.key", to)], "watch": true});
        let copy = case.manage(
            "copy",
            &object("v1", "Secret", ns, "copy"),
            patched("data.key"),
        );
        let map = case.manage("map", &case.item("map", ""), patched("data.key"));
        let refused = case.manage(
            "refused",
            &workload("Deployment", ns, "app"),
            patched("spec.template.spec.dnsPolicy"),
        );
        let reference = patches_from(&copy, "status.atProvider.manifest.data.key", "data.key");
        let reader = case.manage(
            "reader",
            &case.item("reader", ""),
            json!({"references": [reference]}),
        );
        case.settles(&copy);
        case.settles(&map);
        case.fails(&refused, "spec.template.spec.dnsPolicy");
        case.fails(&reader, "--sanitize-secrets");
        assert_eq!(
            (
                east.get(&secret(ns, "copy", "", ""))["data"].clone(),
                case.value(east, "map")
            ),
            (origin["data"].clone(), json!(hush))
        );
        assert_eq!(case.at_provider(&copy)["data"], json!({"redacted": null}));
        let stored = [&copy, &map, &refused, &reader].map(|it| hub.get(it));
        let shown = json!([
            stored,
            hub.list(&object("v1", "Event", "default", "")),
            daemon.log()
        ])
        .to_string();
        assert!(!shown.contains(&hush) && !shown.contains("HUSH"), "{shown}");

        hub.patch(&origin, &json!({"data": {"key": base64("next")}}));
        eventually_eq(|| case.value(east, "map"), base64("next"));
        drop(daemon);
        let _daemon = case.start(&[syncer, "--no-sanitize-secrets"]);
        eventually_eq(|| case.value(east, "reader"), base64("next"));
    }
}
