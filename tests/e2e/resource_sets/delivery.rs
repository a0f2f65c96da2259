//! Which clusters get what, when and in which order.

use crate::case::*;

#[test]
fn a_config_map_and_a_secret_reach_the_matching_cluster_and_are_recorded() {
    let (case, daemon) = Case::running();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    hub.create(&kubeconfig_secret(ns, "west", &west.kubeconfig(ns)));
    hub.create(&cluster(ns, "west").with(labels(json!({"addons": "no"}))));
    let one = case.item("one", "1");
    let two = case.item("two", "2");
    let sources = [
        hub.create(&source(ns, "open", &[&one])),
        hub.create(&secret_source(ns, "closed", &stream(&[&two]))),
    ];
    let set = hub.create(&resource_set(ns, "base", ONCE, &sources.each_ref()));

    assert_eq!(case.reason(&set, "Applied"), "");
    for (name, kind, item) in [("open", "ConfigMap", &one), ("closed", "Secret", &two)] {
        let record = case.record("east", "base", name);
        assert!(
            record["applied"] == true
                && record["kind"] == kind
                && record["lastAppliedTime"].is_string()
        );
        assert_eq!(record["hash"], hash(&stream(&[item])));
        assert_eq!(
            managers(&east.get(item)),
            ["outfitter/ClusterResourceSet/base"]
        );
    }
    let owner = json!({"apiVersion": ADDONS, "kind": "ClusterResourceSet", "name": "base", "uid": set["metadata"]["uid"]});
    for owned in sources.iter().chain([&binding(ns, "east")]) {
        eventually_eq(
            || hub.get(owned)["metadata"]["ownerReferences"].clone(),
            json!([owner]),
        );
    }
    assert_eq!(
        hub.get(&set)["metadata"]["finalizers"],
        json!(["addons.cluster.x-k8s.io"])
    );
    assert_eq!(case.binding("east")["spec"]["clusterName"], "east");
    let state = case.state("east");
    assert_eq!(
        (&state["version"], &state["sets"]["base"]["state"]),
        (&json!(1), &json!("Applied"))
    );
    assert_eq!(
        state["clusterUID"],
        hub.get(&cluster(ns, "east"))["metadata"]["uid"]
    );
    assert_eq!(
        state["kubeSystemUID"],
        east.get(&namespace("kube-system"))["metadata"]["uid"]
    );
    assert!(!west.has(&one) && case.binding("west").is_null());

    assert!(
        daemon
            .metrics()
            .contains("\noutfitter_applies_total{outcome=\"created\"} 2\n")
    );
    for series in [
        "reconciles_total",
        "remote_requests_total",
        "hub_requests_total",
        "cache_lookups_total",
    ] {
        assert!(
            daemon.metric(&format!("outfitter_{series}")) > 0.0,
            "{series}"
        );
    }
}

#[test]
fn a_set_waits_for_a_label_a_kubeconfig_and_its_sources_in_turn() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let _daemon = case.start(&[]);
    let member = hub.create(&cluster(ns, "east").with(labels(json!({"addons": null}))));
    let early = hub.create(&source(ns, "early", &[&case.item("early", "1")]));
    let late = [
        source(ns, "map", &[&case.item("map", "1")]),
        secret_source(ns, "secret", &stream(&[&case.item("secret", "1")])),
    ];
    let set = hub.create(&resource_set(
        ns,
        "base",
        ONCE,
        &[&early, &late[0], &late[1]],
    ));
    case.reason(&set, "NoClusters");
    assert!(case.owners(&early).is_empty());

    hub.patch(&member, &labels(json!({"addons": "yes"})));
    eventually_eq(
        || case.state("east")["sets"]["base"]["cause"].clone(),
        "kubeconfig Secret east-kubeconfig: it does not exist",
    );
    eventually_eq(|| case.owners(&early), ["base"]);

    hub.create(&kubeconfig_secret(ns, "east", &east.kubeconfig(ns)));
    eventually_eq(
        || case.record("east", "base", "early")["applied"].clone(),
        true,
    );
    for source in &late {
        let name = source["metadata"]["name"].as_str().unwrap();
        case.message(&set, &format!("{name}: it does not exist"));
        case.reason(&set, "RetrievingResourceFailed");
        assert!(case.record("east", "base", name).is_null());
        hub.create(source);
        eventually_eq(|| case.value(east, name), "1");
    }
    case.reason(&set, "Applied");
}

#[test]
fn apply_once_creates_what_is_missing_and_never_touches_it_again() {
    let (case, _daemon) = Case::running();
    let Case { east, ns, .. } = case;
    let spec = json!({"spec": {"clusterIP": "10.96.0.77", "ports": [{"port": 53}]}});
    let service = object("v1", "Service", ns, "fixed").with(spec);
    east.create(&service);
    east.create(&case.item("theirs", "theirs"));
    let ours = case.item("ours", "1");
    let set = case.publish(
        "base",
        ONCE,
        &[&case.item("theirs", "ours"), &ours, &service],
    );
    case.reason(&set, "Applied");
    assert_eq!(
        (case.value(east, "theirs"), case.value(east, "ours")),
        (json!("theirs"), json!("1"))
    );

    let recorded = case.binding("east");
    east.delete(&ours);
    case.rewrite("base", &[&case.item("ours", "2"), &case.item("new", "2")]);
    stays(|| {
        !east.has(&ours) && case.value(east, "new").is_null() && case.binding("east") == recorded
    });
}

#[test]
fn reconcile_follows_edits_of_both_kinds_of_source_and_repairs_no_drift() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let sources = |value| {
        [
            source(ns, "map", &[&case.item("one", value)]),
            secret_source(ns, "secret", &stream(&[&case.item("two", value)])),
        ]
    };
    let set = hub.create(&resource_set(
        ns,
        "base",
        RECONCILE,
        &sources("1").map(|it| hub.create(&it)).each_ref(),
    ));
    case.reason(&set, "Applied");
    east.delete(&case.item("one", ""));
    stays(|| case.value(east, "one").is_null());

    for (source, item) in sources("2").iter().zip(["one", "two"]) {
        hub.patch(source, source);
        let record = || case.record("east", "base", source["metadata"]["name"].as_str().unwrap());
        eventually_eq(
            || record()["hash"].clone(),
            hash(&stream(&[&case.item(item, "2")])),
        );
        assert_eq!(case.value(east, item), "2");
    }
    assert_eq!(
        east.writes(ns).len(),
        4,
        "a source that was not edited was sent again"
    );
}

#[test]
fn waves_span_the_whole_set_and_no_write_fails() {
    for strategy in [ONCE, RECONCILE] {
        let (case, _daemon) = Case::running();
        let Case { hub, east, ns, .. } = case;
        let group = format!("{ns}.example.org");
        let inner = format!("{ns}-inner");
        let widget = object(&format!("{group}/v1"), "Widget", &inner, "w");
        let pod = json!({"spec": {"serviceAccountName": "app", "containers": [{"name": "app", "image": "app:1"}]}});
        let pod = object("v1", "Pod", &inner, "app").with(pod);
        // It has no backend, and would refuse every Widget that came after it.
        let webhook = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", ns).with(
            json!({"webhooks": [{
                "name": group, "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "clientConfig": {"service": {"namespace": ns, "name": "absent"}},
                "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}],
            }]}),
        );
        let uses = hub.create(&source(
            ns,
            "uses",
            &[
                &webhook,
                &widget,
                &pod,
                &object("v1", "ServiceAccount", &inner, "app"),
            ],
        ));
        let definitions = hub.create(&source(
            ns,
            "definitions",
            &[&crd(&group, "Widget"), &namespace(&inner)],
        ));
        case.reason(
            &hub.create(&resource_set(ns, "base", strategy, &[&uses, &definitions])),
            "Applied",
        );

        assert!(east.has(&widget) && east.has(&pod));
        eventually_eq(
            || {
                east.writes(ns)
                    .iter()
                    .map(|write| write.code)
                    .collect::<Vec<_>>()
            },
            [201; 6],
        );
        assert!(
            east.writes(ns)[5]
                .uri
                .contains("validatingwebhookconfigurations")
        );
    }
}

#[test]
fn an_object_given_twice_is_sent_once() {
    for (strategy, expected) in [(ONCE, "first"), (RECONCILE, "last")] {
        let (case, _daemon) = Case::running();
        let Case { hub, east, ns, .. } = case;
        let a = hub.create(&source(
            ns,
            "a",
            &[&case.item("item", "first"), &case.item("item", "middle")],
        ));
        let b = hub.create(&source(ns, "b", &[&case.item("item", "last")]));
        case.reason(
            &hub.create(&resource_set(ns, "base", strategy, &[&a, &b])),
            "Applied",
        );
        assert_eq!(
            (case.value(east, "item"), east.writes(ns).len()),
            (json!(expected), 1)
        );
    }
}

#[test]
fn a_rejected_object_is_named_and_retried_alone_with_no_write_to_the_hub() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let absent = format!("{ns}-absent");
    let homeless = config_map(&absent, "homeless", json!({}));
    let later = workload("Deployment", ns, "later");
    let set = case.publish("base", ONCE, &[&homeless, &case.item("fine", "1"), &later]);
    assert_eq!(
        case.reason(&set, "ApplyFailed"),
        format!(
            "Applied to 0 of 1 cluster (1 failed). Cluster east: ConfigMap {absent}/homeless (from ConfigMap base): \
             namespaces \"{absent}\" not found"
        )
    );
    assert!(east.has(&later) && case.record("east", "base", "base")["applied"] == false);

    let tries = || {
        east.writes(ns)
            .iter()
            .filter(|write| write.code == 404)
            .count()
    };
    eventually(|| tries() >= 3);
    let hub_writes = hub.writes(ns);
    let so_far = tries();
    eventually(|| tries() > so_far);
    assert_eq!(hub.writes(ns), hub_writes);
    assert!(
        east.writes(ns)
            .iter()
            .filter(|write| write.code != 404)
            .map(|write| write.code)
            .eq([201, 201])
    );

    east.create(&namespace(&absent));
    case.reason(&set, "Applied");
    assert!(east.has(&homeless));
}

#[test]
fn a_refusal_that_is_worded_anew_each_time_causes_no_write_to_the_hub() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let invalid = config_map(ns, "", json!({"a!": "", "b!": "", "c!": "", "d!": ""}));
    let set = case.publish(
        "base",
        ONCE,
        &[&invalid.with(json!({"metadata": {"name": null, "generateName": "run-"}}))],
    );
    case.message(&set, "data[a!]: Invalid value");
    eventually(|| east.writes(ns).len() >= 4);
    assert_eq!(
        hub.writes(ns)
            .iter()
            .filter(|write| write.uri.contains("bindings"))
            .count(),
        1
    );
}

#[test]
fn a_kind_that_the_cluster_lacks_is_named_and_lands_when_it_comes() {
    let (case, _daemon) = Case::running();
    let group = format!("{}.example.org", case.ns);
    let gadget = object(&format!("{group}/v1"), "Gadget", case.ns, "g");
    let set = case.publish("base", RECONCILE, &[&gadget]);
    case.message(&set, &format!("the cluster serves no Gadget in {group}/v1"));
    case.east.create(&crd(&group, "Gadget"));
    case.reason(&set, "Applied");
}

#[test]
fn paused_and_deleting_clusters_are_left_alone_and_hold_nothing_up() {
    let (case, _daemon) = Case::running();
    let Case { hub, west, ns, .. } = case;
    let idle = [
        ("by-spec", json!({"spec": {"paused": true}})),
        (
            "by-annotation",
            annotation("cluster.x-k8s.io/paused", Some("")),
        ),
        (
            "deleting",
            json!({"metadata": {"finalizers": ["example.org/hold"]}}),
        ),
    ];
    for (name, change) in &idle {
        hub.create(&kubeconfig_secret(ns, name, &west.kubeconfig(ns)));
        hub.create(&cluster(ns, name).with(change.clone()));
    }
    hub.delete(&cluster(ns, "deleting"));
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    assert_eq!(
        case.reason(&set, "Applied"),
        "Applied to 1 of 3 clusters (2 paused)"
    );
    assert!(
        west.requests(ns).is_empty() && idle.iter().all(|(name, _)| case.binding(name).is_null())
    );

    hub.patch(&cluster(ns, "by-spec"), &json!({"spec": {"paused": false}}));
    eventually_eq(|| case.value(west, "item"), "1");
}

#[test]
fn a_paused_set_waits_with_its_edits_and_its_deletion() {
    for key in ["outfitter.dev/paused", "cluster.x-k8s.io/paused"] {
        let (case, _daemon) = Case::running();
        let Case { hub, east, .. } = case;
        let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
        case.reason(&set, "Applied");
        hub.patch(&set, &annotation(key, Some("false")));
        eventually_eq(
            || hub.condition(&set, "Paused")["message"].clone(),
            format!("ClusterResourceSet has the {key} annotation"),
        );

        case.rewrite("base", &[&case.item("item", "2")]);
        hub.delete(&set);
        stays(|| {
            case.value(east, "item") == "1" && case.entries("east") == ["base"] && hub.has(&set)
        });
        hub.patch(&set, &annotation(key, None));
        eventually(|| !hub.has(&set));
    }
}

#[test]
fn the_watch_filter_hides_sets_and_clusters_without_taking_them_for_gone() {
    let case = Case::new();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let label = |value: Option<&str>| labels(json!({"cluster.x-k8s.io/watch-filter": value}));
    hub.patch(&case.register(east), &label(Some("mine")));
    hub.patch(&case.register(west), &label(Some("other")));
    let _daemon = case.start(&["--watch-filter=mine"]);
    let hidden = case.publish("hidden", ONCE, &[&case.item("hidden", "1")]);
    case.reason(
        &case.publish_with(
            "shown",
            ONCE,
            &[&case.item("shown", "1")],
            label(Some("mine")),
        ),
        "Applied",
    );
    assert!(hub.get(&hidden) == hidden && west.requests(ns).is_empty());

    hub.patch(&cluster(ns, "east"), &label(None));
    stays(|| case.entries("east") == ["shown"]);
}

#[test]
fn services_wait_for_the_one_of_the_api_server() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    let [young] = hub.lab.planes(["young"]);
    let admission = "admissionregistration.k8s.io/v1";
    let own = object("v1", "Service", "default", "kubernetes");
    let rules = json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["services"]}]);
    let spec = json!({"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "object.metadata.name != 'kubernetes'"}]});
    young.create(
        &object(admission, "ValidatingAdmissionPolicy", "", "hold").with(json!({"spec": spec})),
    );
    let spec = json!({"policyName": "hold", "validationActions": ["Deny"]});
    let hold = young.create(
        &object(admission, "ValidatingAdmissionPolicyBinding", "", "hold")
            .with(json!({"spec": spec})),
    );
    let ports = json!({"spec": {"ports": [{"port": 80}]}});
    eventually(|| {
        young
            .try_create("lab", &own.clone().with(ports.clone()))
            .unwrap_err()
            .1
            .contains("ValidatingAdmissionPolicy")
    });
    young.delete(&own);

    case.register(&young);
    let _daemon = case.start(&[]);
    let service = object("v1", "Service", "", ns).with(ports);
    let other = config_map("", ns, json!({}));
    let set = case.publish("base", ONCE, &[&service, &other]);
    case.message(&set, "waiting for Service default/kubernetes");
    assert!(young.has(&other) && !young.has(&service));
    young.delete(&hold);
    case.reason(&set, "Applied");
}
