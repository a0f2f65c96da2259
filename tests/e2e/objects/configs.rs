//! Configs, their credentials, and what a namespace may reach.

use super::*;

fn namespaced(case: &ObjectCase, name: &str, config: (&str, &str), spec: Value) -> Value {
    let reference = json!({"providerConfigRef": {"kind": config.0, "name": config.1}}).with(spec);
    let place = json!({"apiVersion": NAMESPACED, "metadata": {"namespace": case.ns, "name": name}, "spec": reference});
    case.add(case.object(name, &case.item(name, "1")).with(place))
}

fn config(case: &ObjectCase, kind: &str, name: &str, credentials: Value) -> Value {
    let namespace = if kind == "ProviderConfig" {
        case.ns
    } else {
        ""
    };
    case.add(
        object(NAMESPACED, kind, namespace, name)
            .with(json!({"spec": Value::from_iter([("credentials", credentials)])})),
    )
}

fn in_secret(namespace: &str) -> Value {
    provider_config("any", namespace, "east")["spec"]["credentials"].clone()
}

#[test]
fn an_object_wakes_when_its_config_and_then_its_secret_arrive() {
    let case = ObjectCase(Case::new());
    let Case { hub, east, ns, .. } = *case;
    let _daemon = case.start(&[]);
    let item = case.manage("item", &case.item("item", "1"), json!({}));
    case.fails(
        &item,
        &format!("connect failed: ProviderConfig {ns} does not exist"),
    );
    let config = case.add(case.config());
    case.fails(
        &item,
        "kubeconfig Secret east-kubeconfig: it does not exist",
    );
    eventually_eq(
        || hub.condition(&config, "Ready")["reason"].clone(),
        "Unavailable",
    );
    hub.create(&kubeconfig_secret(ns, "east", &east.kubeconfig(ns)));
    case.settles(&item);
    eventually_eq(|| hub.condition(&config, "Ready")["status"].clone(), "True");
}

#[test]
fn many_objects_share_a_connection_and_a_silent_cluster_is_reported() {
    let case = ObjectCase::new();
    let Case { hub, east, ns, .. } = *case;
    let link = Link::new(east, std::time::Duration::ZERO);
    case.set_kubeconfig("east", &link.carry(east.kubeconfig(ns)));
    let _daemon = case.start(&[]);
    let items: Vec<_> = (0..60)
        .map(|n| case.manage(&n.to_string(), &case.item(&n.to_string(), "1"), json!({})))
        .collect();
    for item in &items {
        case.settles(item);
    }
    assert_eq!(link.connections(), 1);
    assert!(
        east.requests(ns)
            .iter()
            .all(|request| request.uri.contains("/namespaces/")),
        "discovery was needed"
    );

    link.set_silent(true);
    case.edit(&items[0], json!({"data": {"key": "2"}}));
    case.fails(&items[59], "the API server does not answer");
    eventually_eq(
        || hub.condition(&case.config(), "Ready")["status"].clone(),
        "False",
    );
    link.set_silent(false);
    for item in &items {
        case.settles(item);
    }
}

#[test]
fn a_config_is_protected_until_its_last_object_is_gone_in_a_terminating_namespace_too() {
    // With no namespace controller, so that the test chooses the order of the deletions.
    let case = ObjectCase::on(Case::with_own_hub(&Plane::crds(&["objects"])));
    let _daemon = case.start(&[]);
    let Case { hub, east, ns, .. } = *case;
    let config = config(&case, "ProviderConfig", "own", in_secret(ns));
    let state = || hub.get(&config);
    eventually(|| {
        state()["status"]["users"] == 0
            && state()["metadata"]["finalizers"] == json!(["in-use.crossplane.io"])
    });
    let items =
        ["a", "b"].map(|name| namespaced(&case, name, ("ProviderConfig", "own"), json!({})));
    for item in &items {
        case.settles(item);
    }
    eventually_eq(|| state()["status"]["users"].clone(), 2);

    // What the namespace controller does, in its worst order.
    hub.delete(&namespace(ns));
    hub.delete(&secret(ns, "east-kubeconfig", "", ""));
    case.fails(&items[0], "it does not exist");
    hub.delete(&config);
    eventually_eq(
        || hub.condition(&config, "Terminating")["reason"].clone(),
        "InUse",
    );
    case.remove(&items[0]);
    eventually_eq(|| state()["status"]["users"].clone(), 1);
    case.remove(&items[1]);
    eventually(|| !hub.has(&config));
    assert!(east.list(&case.item("", "")).is_empty());
}

#[test]
fn a_namespace_reaches_nothing_outside_itself_unless_the_operator_allows_it() {
    let case = ObjectCase::new();
    let other = ObjectCase::new();
    let Case { hub, east, ns, .. } = *case;
    let file = hub.lab.write(
        &format!("{ns}.kubeconfig"),
        &east.kubeconfig(ns).to_string(),
    );
    let sources = [
        ("secret", in_secret(other.ns)),
        ("identity", json!({"source": "InjectedIdentity"})),
        (
            "file",
            json!({"source": "Filesystem", "fs": {"path": file}}),
        ),
        (
            "variable",
            json!({"source": "Environment", "env": {"name": "LAB_KUBECONFIG"}}),
        ),
    ];
    let mut items = Vec::new();
    for (name, credentials) in sources {
        config(&case, "ProviderConfig", name, credentials.clone());
        items.push(namespaced(&case, name, ("ProviderConfig", name), json!({})));
        let shared = format!("{ns}-{name}");
        config(&case, "ClusterProviderConfig", &shared, credentials);
        if name != "secret" {
            items.push(namespaced(
                &case,
                &shared,
                ("ClusterProviderConfig", &shared),
                json!({}),
            ));
        }
    }
    let shared = ("ClusterProviderConfig", &*format!("{ns}-secret"));
    let foreign = hub.create(&other.item("foreign", "1"));
    for (name, referent) in [("foreign", &foreign), ("global", &namespace(other.ns))] {
        items.push(namespaced(
            &case,
            name,
            shared,
            json!({"references": [depends_on(referent)]}),
        ));
    }
    let confined = case.start(&[]);
    case.settles(&namespaced(
        &case,
        "allowed",
        shared,
        json!({"writeConnectionSecretToRef": {"name": "out"}}),
    ));
    assert!(hub.has(&secret(ns, "out", "", "")));
    case.fails(
        &namespaced(&case, "typo", ("Config", "a"), json!({})),
        "unknown provider config kind",
    );
    for item in &items {
        case.fails(item, "--allow-cross-namespace");
    }
    assert!(
        east.list(&case.item("", "")).len() == 1
            && hub.list(&case.item("", "")).is_empty()
            && hub.get(&foreign) == foreign
    );

    drop(confined);
    let _daemon = case.start(&["--allow-cross-namespace"]);
    for item in &items {
        case.settles(item);
    }
    assert_eq!(
        ["identity", "variable"].map(|name| case.value(hub, name)),
        ["1"; 2]
    );
    assert_eq!(
        ["secret", "file"].map(|name| case.value(east, name)),
        ["1"; 2]
    );
}

#[test]
fn a_daemon_for_one_namespace_uses_a_cluster_config_and_leaves_it_alone() {
    let case = ObjectCase::new();
    let other = ObjectCase::new();
    let shared = config(&case, "ClusterProviderConfig", case.ns, in_secret(other.ns));
    let global = case.manage("global", &case.item("global", "1"), json!({}));
    let _daemon = case.0.start(&[]);
    case.settles(&namespaced(
        &case,
        "local",
        ("ClusterProviderConfig", case.ns),
        json!({}),
    ));
    stays(|| case.hub.get(&shared) == shared && case.hub.get(&global) == global);
}

#[test]
fn credentials_that_cannot_work_say_why() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let item = case.manage("item", &case.item("item", "1"), json!({}));
    for (spec, cause) in [
        (
            json!({"credentials": {"source": "None"}}),
            "gives no kubeconfig",
        ),
        (
            json!({"credentials": {"source": "Environment", "env": {"name": "A=B"}}}),
            "it is not set",
        ),
        (
            json!({"credentials": {"source": "Filesystem", "fs": {"path": case.hub.lab.dir}}}),
            "not a regular file",
        ),
        (
            json!({
                "credentials": {"source": "InjectedIdentity"},
                "identity": {"type": "AWSWebIdentityCredentials", "source": "InjectedIdentity"},
            }),
            "spec.identity needs a kubeconfig",
        ),
    ] {
        case.hub.patch(&case.config(), &json!({"spec": spec}));
        case.fails(&item, cause);
        eventually(|| {
            case.hub.condition(&case.config(), "Ready")["message"]
                .as_str()
                .is_some_and(|it| it.contains(cause))
        });
    }
}

#[test]
fn an_object_may_wrap_a_config_on_the_hub() {
    let (case, _daemon) = ObjectCase::running(&["--poll=200ms"]);
    let Case { hub, ns, .. } = *case;
    hub.patch(
        &case.config(),
        &json!({"spec": {"credentials": {"source": "InjectedIdentity"}}}),
    );
    let inner = provider_config(&format!("{ns}-inner"), ns, "east")
        .with(labels(json!({"cluster.x-k8s.io/watch-filter": ns})));
    let item = case.manage(
        "wrapper",
        &inner,
        json!({"readiness": {"policy": "DeriveFromObject"}}),
    );
    case.settles(&item);
    assert!(hub.get(&inner)["metadata"]["finalizers"].is_array());
    stays(|| {
        hub.writes(ns)
            .iter()
            .filter(|write| write.uri.contains("provider%2Dkubernetes"))
            .count()
            == 1
    });
}
