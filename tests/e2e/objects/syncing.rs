//! Keeping a target in step, with either syncer.

use super::*;

#[test]
fn a_target_is_created_under_the_objects_name_and_loses_dropped_keys() {
    for syncer in SYNCERS {
        let (case, _daemon) = ObjectCase::running(&[syncer]);
        let Case { hub, east, ns, .. } = *case;
        let target = config_map(ns, &format!("{ns}-item"), json!({"a": "1", "b": "1"}));
        let item = case.manage(
            "item",
            &target.clone().with(json!({"metadata": {"name": null}})),
            json!({}),
        );
        case.settles(&item);
        let stored = hub.get(&item);
        let live = east.get(&target);
        assert_eq!(stored["status"]["atProvider"]["manifest"], live);
        assert_eq!(stored["metadata"]["finalizers"], json!([FINALIZER]));
        assert_eq!(
            stored["metadata"]["annotations"]["crossplane.io/external-name"],
            item["metadata"]["name"]
        );
        assert_eq!(stored["spec"], item["spec"]);
        let manager = if syncer == PATCHING {
            "crossplane-kubernetes-provider".into()
        } else {
            format!("provider-kubernetes/{ns}-item")
        };
        assert_eq!(
            (managers(&live), live["metadata"]["annotations"].is_object()),
            (vec![manager], syncer == PATCHING)
        );

        east.patch(&target, &json!({"data": {"theirs": "1"}}));
        case.edit(&item, json!({"data": {"a": "2", "b": null}}));
        case.settles(&item);
        assert_eq!(east.get(&target)["data"], json!({"a": "2", "theirs": "1"}));
        eventually_eq(
            || case.event_reasons(&item),
            ["CreatedExternalResource", "UpdatedExternalResource"],
        );
    }
}

#[test]
fn a_hand_edit_is_reverted_at_the_next_poll() {
    for syncer in SYNCERS {
        let (case, _daemon) = ObjectCase::running(&[syncer]);
        let app = workload("Deployment", case.ns, "app").with(json!({"spec": {"replicas": 2}}));
        let item = case.manage("app", &app, json!({}));
        case.settles(&item);
        case.east.patch(&app, &json!({"spec": {"replicas": 3}}));

        case.hub.patch(
            &item,
            &annotation("crossplane.io/poll-interval", Some("200ms")),
        );
        for _ in 0..2 {
            eventually_eq(|| case.east.get(&app)["spec"]["replicas"].clone(), 2);
            case.east.patch(&app, &json!({"spec": {"replicas": 3}}));
        }
    }
}

#[test]
fn settled_objects_cause_no_write_also_after_a_restart() {
    for syncer in SYNCERS {
        let flags = [syncer, "--poll=200ms"];
        let (case, mut daemon) = ObjectCase::running(&flags);
        let Case { east, ns, .. } = *case;
        let env = json!([{"name": "A", "value": ""}, {"name": "B", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
        let containers = json!([{"name": "app", "image": "app:1", "env": env, "resources": {"limits": {"cpu": "0.5"}}}]);
        let spec = json!({"spec": {"strategy": {}, "template": {"spec": {"containers": containers, "hostNetwork": false}}}});
        let targets = [
            workload("Deployment", ns, "app").with(spec),
            object("v1", "Service", ns, "app").with(json!({"spec": {"ports": [{"port": 80}]}})),
            object("v1", "Secret", ns, "text").with(json!({"stringData": {"a": "one"}})),
            object("v1", "Secret", ns, "empty")
                .with(json!({"data": {}, "metadata": {"labels": {}}})),
            namespace(&format!("{ns}-bare")),
        ];
        let items: Vec<_> = targets
            .iter()
            .enumerate()
            .map(|(n, target)| case.manage(&n.to_string(), target, json!({})))
            .collect();
        for item in &items {
            case.settles(item);
        }
        east.await_rollout(&targets[0]);
        let status = east.get(&targets[0])["status"].clone();
        eventually_eq(|| case.at_provider(&items[0])["status"].clone(), status);
        east.patch(&targets[3], &labels(json!({"theirs": "1"})));
        eventually(|| case.at_provider(&items[3])["metadata"]["labels"]["theirs"] == "1");
        eventually_eq(
            || case.hub.get(&case.config())["status"]["users"].clone(),
            5,
        );
        assert!(daemon.stop().success());

        let before = case.writes();
        let reads = east.requests(ns).len();
        let _daemon = case.start(&flags);
        eventually(|| east.requests(ns).len() > reads + 40);
        assert_eq!((case.writes(), before.1), (before, 5));
        assert_eq!(
            east.requests(ns)
                .iter()
                .filter(|it| it.uri.contains("dryRun"))
                .count(),
            5,
            "the dry run is not cached"
        );

        case.edit(&items[2], json!({"stringData": {"a": "two"}}));
        eventually_eq(
            || east.get(&targets[2])["data"].clone(),
            json!({"a": base64("two")}),
        );
    }
}

#[test]
fn a_watch_is_shared_repairs_at_once_follows_credentials_and_ends_when_unused() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, east, ns, .. } = *case;
    let targets = ["a", "b", "c"].map(|name| case.item(name, "1"));
    let items = [0, 1, 2].map(|n| case.manage(&n.to_string(), &targets[n], json!({"watch": true})));
    for item in &items {
        case.settles(item);
    }
    // A watch is audited when it ends.
    let count = |user: &str, verb: &str| {
        let is_later_page = |uri: &str| uri.contains("continue=") && !uri.ends_with("continue=");
        east.requests(user)
            .iter()
            .filter(|it| it.verb == verb && !is_later_page(&it.uri))
            .count()
    };
    east.patch(&targets[0], &json!({"data": {"key": "edited"}}));
    east.delete(&targets[1]);
    eventually(|| case.value(east, "a") == "1" && case.value(east, "b") == "1");
    assert_eq!((count(ns, "list"), count(ns, "watch")), (1, 0));

    let rotated = format!("{ns}-rotated");
    case.set_kubeconfig("east", &east.kubeconfig(&rotated));
    eventually_eq(|| (count(ns, "watch"), count(&rotated, "list")), (1, 1));
    east.delete(&targets[2]);
    eventually(|| east.has(&targets[2]));
    for item in &items {
        hub.patch(item, &json!({"spec": {"watch": false}}));
    }
    eventually_eq(|| count(&rotated, "watch"), 1);
}

#[test]
fn many_watched_kinds_do_not_starve_writes() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { east, ns, .. } = *case;
    let link = Link::new(east, std::time::Duration::ZERO);
    case.set_kubeconfig("east", &link.carry(east.kubeconfig(ns)));
    let group = format!("{ns}.example.org");
    let kinds = (0..34).map(|n| format!("Kind{n}")).collect::<Vec<_>>();
    east.install(
        &kinds
            .iter()
            .map(|kind| crd(&group, kind))
            .collect::<Vec<_>>(),
    );
    let manage = |kind: &String| {
        case.manage(
            &kind.to_lowercase(),
            &object(&format!("{group}/v1"), kind, ns, "a"),
            json!({"watch": true}),
        )
    };
    kinds
        .iter()
        .map(manage)
        .collect::<Vec<_>>()
        .iter()
        .for_each(|item| case.settles(item));
    eventually_eq(|| link.open_connections(), 2);
}

#[test]
fn two_objects_share_a_target() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let target = |label: &str| case.item("shared", "1").with(labels(json!({label: "1"})));
    case.settles(&case.manage("owner", &target("owner"), json!({"watch": true})));
    case.settles(&case.manage(
        "labeler",
        &target("labeler"),
        json!({"watch": true, "managementPolicies": ["Observe", "Update"]}),
    ));
    stays(|| {
        case.east.get(&target(""))["metadata"]["labels"] == json!({"owner": "1", "labeler": "1"})
    });
    assert_eq!(case.writes().1, 2);
}

#[test]
fn patching_removes_nothing_that_kubectl_applied() {
    let (case, _daemon) = ObjectCase::running(&[PATCHING]);
    case.east.kubectl(
        &["apply", "-f", "-"],
        &case.item("item", "kubectl's").to_string(),
    );
    case.settles(&case.manage(
        "item",
        &config_map(case.ns, "item", json!({"ours": "1"})),
        json!({}),
    ));
    assert_eq!(
        case.east.get(&case.item("item", ""))["data"],
        json!({"key": "kubectl's", "ours": "1"})
    );
}

#[test]
fn a_renamed_target_is_left_and_reported() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let item = case.manage("item", &case.item("one", "1"), json!({}));
    case.settles(&item);
    case.edit(&item, json!({"metadata": {"name": "two"}}));
    case.synced(
        &item,
        "True",
        &format!("the earlier target ConfigMap {}/one", case.ns),
    );
    eventually(|| {
        case.event_reasons(&item)
            .contains(&"AbandonedExternalResource".into())
    });
    case.remove(&item);
    assert_eq!(
        (case.value(case.east, "one"), case.value(case.east, "two")),
        (json!("1"), Value::Null)
    );
}

#[test]
fn readiness_follows_the_target_by_each_policy() {
    let (case, _daemon) = ObjectCase::running(&[]);
    // A custom kind, whose operator this test is.
    let group = format!("{}.example.org", case.ns);
    case.east.install(&[crd(&group, "App")]);
    let app = object(&format!("{group}/v1"), "App", case.ns, "app");
    case.east.create(&app.clone().with(json!({"status": {}})));
    let readiness = [
        json!({"policy": "DeriveFromObject"}),
        json!({"policy": "AllTrue"}),
        json!({"policy": "DeriveFromCelQuery", "celQuery": "object.status.replicas + 1 == 3"}),
    ];
    let spec = |n: usize| json!({"readiness": readiness[n], "watch": true, "managementPolicies": ["Observe"]});
    let items = [0, 1, 2].map(|n| case.manage(&n.to_string(), &app, spec(n)));
    let ready = || {
        items
            .each_ref()
            .map(|item| case.hub.condition(item, "Ready")["reason"].clone())
    };
    eventually_eq(ready, ["Unavailable"; 3]);
    assert_eq!(
        case.hub.condition(&items[2], "Ready")["message"],
        "the CEL query fails: no such key: replicas"
    );
    assert_eq!(case.synced(&items[2], "True", ""), "");

    let report = |status: Value| case.east.patch(&app, &json!({"status": status}));
    report(json!({"replicas": 2, "conditions": [{"type": "Available", "status": "True"}]}));
    eventually_eq(ready, ["Unavailable", "Available", "Available"]);
    report(
        json!({"replicas": 1, "conditions": [{"type": "Ready", "status": "True"}, {"type": "Other", "status": "False"}]}),
    );
    eventually_eq(ready, ["Available", "Unavailable", "Unavailable"]);
}

#[test]
fn bad_input_is_named_and_affects_only_its_object() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, ns, .. } = *case;
    let origin = hub.create(&case.item("origin", "1"));
    let item = case.item("item", "1");
    let patched = |from, to| json!({"references": [patches_from(&origin, from, to)]});
    let bad = [
        (
            item.clone(),
            patched("data..key", "data.a"),
            "has an empty field name",
        ),
        (
            item.clone(),
            patched("data.key", "list[1025]"),
            "past the limit of 1024",
        ),
        (
            item.clone(),
            patched("data.key", "metadata"),
            "the object has no metadata.name",
        ),
        (
            object("example.org/v9", "Nothing", ns, "a"),
            json!({}),
            "observe failed: the cluster serves no Nothing in example.org/v9",
        ),
        (
            config_map("", "nowhere", json!({})),
            json!({}),
            "a ConfigMap needs a namespace",
        ),
        (
            config_map("absent", "a", json!({})),
            json!({}),
            "create failed: namespaces \"absent\" not found",
        ),
    ];
    for (number, (manifest, spec, cause)) in bad.into_iter().enumerate() {
        case.fails(&case.manage(&number.to_string(), &manifest, spec), cause);
    }
    let costly = format!(
        "{}true{}",
        "[0,1,2,3,4,5,6,7,8,9].all(n, ".repeat(12),
        ")".repeat(12)
    );
    for (name, query, cause) in [
        ("invalid", "object.", "is not valid"),
        ("costly", &costly, "too costly"),
    ] {
        let object = case.manage(
            name,
            &case.item(name, "1"),
            json!({"readiness": {"policy": "DeriveFromCelQuery", "celQuery": query}}),
        );
        eventually(|| {
            hub.condition(&object, "Ready")["message"]
                .as_str()
                .is_some_and(|it| it.contains(cause))
        });
    }
    case.settles(&case.manage(&"n".repeat(200), &item, json!({})));
}

#[test]
fn connection_details_are_published_and_a_foreign_secret_is_refused() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, east, ns, .. } = *case;
    let token = secret(ns, "token", "token", "abc");
    let service = object("v1", "Service", ns, "app");
    let detail = |of: &Value, path: &str, key: &str| {
        referent(of).with(json!({"fieldPath": path, "toConnectionSecretKey": key}))
    };
    let spec = |name: &str| {
        json!({
            "connectionDetails": [detail(&token, "data.token", "token"), detail(&service, "spec.ports[0].port", "port")],
            "writeConnectionSecretToRef": {"namespace": ns, "name": name},
        })
    };
    let target = service
        .clone()
        .with(json!({"spec": {"ports": [{"port": 80}]}}));
    let item = case.manage("item", &target, spec("out"));
    let out = object("v1", "Secret", ns, "out");
    case.fails(
        &item,
        &format!("cannot get connection details from Secret {ns}/token: it does not exist"),
    );
    assert_eq!(hub.get(&out)["type"], "connection.crossplane.io/v1alpha1");
    east.create(&token);
    case.settles(&item);
    assert_eq!(
        hub.get(&out)["data"],
        json!({"token": base64("abc"), "port": base64("80")})
    );
    assert_eq!(
        hub.get(&out)["metadata"]["ownerReferences"][0]["controller"],
        true
    );

    case.fails(
        &case.manage("second", &target, spec("out")),
        "controlled by another owner",
    );
    case.fails(
        &case.manage("third", &target, spec("east-kubeconfig")),
        "is not of type",
    );
    east.delete(&token);
    case.remove(&item);
}
