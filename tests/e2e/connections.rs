//! Kubeconfigs, connections, and clusters that do not answer.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use crate::case::*;

fn with_cluster(mut kubeconfig: Value, change: Value) -> Value {
    kubeconfig["clusters"][0]["cluster"] = kubeconfig["clusters"][0]["cluster"].take().with(change);
    kubeconfig
}

/// Puts a shell script on the daemon's PATH, and returns a kubeconfig for `east` that runs it.
fn plugin(case: &Case, script: &str, env: &Value) -> Value {
    let path = case
        .hub
        .lab
        .write(case.ns, &format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": case.ns, "args": ["a b; $c"], "env": env});
    case.east.kubeconfig_for(&json!({"exec": exec}))
}

#[test]
fn a_cluster_has_one_connection_for_as_long_as_it_has_its_credentials() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let link = Link::new(east, Duration::from_millis(20));
    let member = hub.register(ns, "east", &link.carry(east.kubeconfig(ns)));
    let _daemon = case.start(&[]);
    let items = |value| {
        (0..150)
            .map(|number| case.item(&format!("item{number}"), value))
            .collect::<Vec<_>>()
    };
    case.reason(
        &case.publish("base", RECONCILE, &Vec::from_iter(&items("1"))),
        "Applied",
    );
    hub.patch(
        &secret(ns, "east-kubeconfig", "", ""),
        &labels(json!({"only": "metadata"})),
    );
    case.redeliver("base", &Vec::from_iter(&items("2")));
    assert_eq!((link.connections(), link.open_connections()), (1, 1));

    hub.delete(&member);
    eventually_eq(|| link.open_connections(), 0);
}

#[test]
fn silent_clusters_are_reported_hold_nobody_up_and_catch_up() {
    let case = Case::new();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let cut = Link::new(west, Duration::ZERO);
    cut.set_silent(true);
    // More than the queue has slots.
    for number in 0..70 {
        hub.register(
            ns,
            &format!("cut{number:02}"),
            &cut.carry(west.kubeconfig(ns)),
        );
    }
    hub.register(ns, "healthy", &east.kubeconfig(ns));
    let _daemon = case.start(&[]);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    case.message(&set, "Applied to 1 of 71 clusters (70 unreachable). Cluster cut00: the API server does not answer");
    assert_eq!(
        (
            case.entries("cut00"),
            &case.state("cut00")["sets"]["base"]["state"]
        ),
        (vec!["base".into()], &json!("Unreachable"))
    );
    assert_eq!(
        (
            case.record("cut00", "base", "base"),
            case.owners(&source(ns, "base", &[]))
        ),
        (Value::Null, vec!["base".into()])
    );

    cut.set_silent(false);
    case.reason(&set, "Applied");
}

#[test]
fn a_connection_that_goes_silent_is_given_up_and_made_anew() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let link = Link::new(east, Duration::ZERO);
    hub.register(ns, "east", &link.carry(east.kubeconfig(ns)));
    let _daemon = case.start(&[]);
    let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
    case.reason(&set, "Applied");
    link.set_silent(true);
    case.rewrite("base", &[&case.item("item", "2")]);
    assert_eq!(
        case.reason(&set, "Progressing"),
        "Applied to 0 of 1 cluster (1 pending)"
    );
    case.reason(&set, "RemoteClusterClientFailed");
    link.set_silent(false);
    case.reason(&set, "Applied");
    assert!(case.value(east, "item") == "2" && link.connections() > 1);
}

#[test]
fn each_thing_that_is_wrong_with_a_kubeconfig_is_named_until_one_works() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let good = east.kubeconfig(ns);
    hub.create(&secret(ns, "east-kubeconfig", "config", &good.to_string()));
    hub.create(&cluster(ns, "east"));
    let _daemon = case.start(&[]);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    case.message(&set, "it has no key `value`");
    let marker = hub.lab.dir.join(format!("{ns}-ran"));
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]}});
    for (kubeconfig, cause) in [
        (east.kubeconfig_for(&exec), "exec is not allowed"),
        (
            east.kubeconfig_for(&json!({"tokenFile": hub.lab.write(ns, "lab-admin")})),
            "tokenFile names a file",
        ),
        (
            east.kubeconfig_for(&json!({"token": "expired"})),
            "401 Unauthorized",
        ),
        (
            east.kubeconfig_for(
                &json!({"client-certificate-data": "AAAA", "client-key-data": "AAAA"}),
            ),
            "certificate or key",
        ),
        (
            with_cluster(
                good.clone(),
                json!({"server": format!("https://127.0.0.1:{}", free_port())}),
            ),
            "refused",
        ),
        (
            with_cluster(good.clone(), json!({"tls-server-name": "other.lab"})),
            "not valid for name",
        ),
        (
            good.clone().with(json!({"current-context": null})),
            "current-context is not set",
        ),
    ] {
        case.set_kubeconfig("east", &kubeconfig);
        case.message(&set, cause);
    }
    assert!(!marker.exists() && case.value(east, "item").is_null());
    case.set_kubeconfig(
        "east",
        &with_cluster(good, json!({"tls-server-name": "kubernetes.lab"})),
    );
    case.reason(&set, "Applied");
}

#[test]
fn a_proxy_carries_the_connection_with_its_own_credentials() {
    for (scheme, protocol, login) in [
        ("http", Protocol::HttpProxy, base64("me:p@ss")),
        ("socks5", Protocol::Socks5, "p@ss".into()),
    ] {
        let case = Case::new();
        let Case { hub, east, ns, .. } = case;
        let proxy = Link::speaking(east, Duration::ZERO, protocol);
        // Nothing listens at this address: only the proxy knows the way.
        let server = format!("https://127.0.0.1:{}", free_port());
        let route = json!({"server": server, "proxy-url": format!("{scheme}://me:p%40ss@127.0.0.1:{}", proxy.port)});
        hub.register(ns, "east", &with_cluster(east.kubeconfig(ns), route));
        let _daemon = case.start(&[]);
        case.reason(
            &case.publish("base", ONCE, &[&case.item("item", "1")]),
            "Applied",
        );
        assert!(proxy.preamble().contains(&login), "{:?}", proxy.preamble());
    }
}

#[test]
fn a_server_that_speaks_only_http_1_under_a_path_works() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let port = free_port();
    east.kubectl_in_background(&[
        "proxy",
        &format!("--port={port}"),
        "--api-prefix=/clusters/east/",
    ]);
    let route = json!({"server": format!("http://127.0.0.1:{port}/clusters/east")});
    hub.register(
        ns,
        "east",
        &with_cluster(east.kubeconfig_for(&json!({})), route),
    );
    let _daemon = case.start(&[]);
    let items = (0..20)
        .map(|number| case.item(&format!("item{number}"), "1"))
        .collect::<Vec<_>>();
    case.reason(
        &case.publish("base", RECONCILE, &Vec::from_iter(&items)),
        "Applied",
    );
    assert_eq!(east.list(&items[0]).len(), 20);
}

#[test]
fn credentials_that_may_not_read_kube_system_still_deliver() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    east.kubectl(
        &[
            "create",
            "role",
            "maps",
            "--verb=create",
            "--resource=configmaps",
            "-n",
            ns,
        ],
        "",
    );
    east.kubectl(
        &[
            "create",
            "rolebinding",
            "maps",
            "--role=maps",
            "--user=limited",
            "-n",
            ns,
        ],
        "",
    );
    hub.register(
        ns,
        "east",
        &east.kubeconfig_for(&json!({"token": "lab-admin", "as": "limited"})),
    );
    let _daemon = case.start(&[]);
    case.reason(
        &case.publish("allowed", ONCE, &[&case.item("item", "1")]),
        "Applied",
    );
    assert!(case.state("east")["kubeSystemUID"].is_null());
    case.message(
        &case.publish("denied", ONCE, &[&secret(ns, "s", "a", "b")]),
        "cannot create resource \"secrets\"",
    );
}

#[test]
fn an_allowed_plugin_runs_only_for_listed_namespaces_and_variables() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let script = r#"[ "$1" = 'a b; $c' ] && [ -n "$KUBERNETES_EXEC_INFO" ] && echo run >> "$0.runs" &&
                    printf '{"status": {"token": "lab-%s", "expirationTimestamp": "2999-01-01T00:00:00Z"}}' "$PROFILE""#;
    hub.register(
        ns,
        "east",
        &plugin(
            &case,
            script,
            &json!([{"name": "PROFILE", "value": "admin"}]),
        ),
    );
    let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
    let command = format!("--allow-kubeconfig-exec={ns}");
    let namespace = format!("--kubeconfig-exec-namespace={ns}");
    let variable = "--kubeconfig-exec-env=PROFILE";
    for (flags, missing) in [
        (
            vec!["--allow-kubeconfig-exec=aws", &namespace, variable],
            "--allow-kubeconfig-exec",
        ),
        (
            vec![&command, "--kubeconfig-exec-namespace=other", variable],
            "--kubeconfig-exec-namespace",
        ),
        (vec![&command, &namespace], "--kubeconfig-exec-env"),
    ] {
        let _daemon = case.start(&flags);
        case.message(&set, missing);
    }
    let runs =
        || std::fs::read_to_string(hub.lab.dir.join(format!("{ns}.runs"))).unwrap_or_default();
    assert_eq!(runs(), "");

    let _daemon = case.start(&[&command, &namespace, variable]);
    case.reason(&set, "Applied");
    case.redeliver("base", &[&case.item("item", "2")]);
    assert_eq!(
        (runs().as_str(), case.value(east, "item")),
        ("run\n", json!("2"))
    );
}

#[test]
fn a_plugin_that_hangs_is_ended_and_holds_nobody_up() {
    let case = Case::new();
    let Case { hub, west, ns, .. } = case;
    hub.register(ns, "east", &plugin(&case, "exec sleep 600", &json!([])));
    case.register(west);
    let _daemon = case.start(&[
        &format!("--allow-kubeconfig-exec={ns}"),
        &format!("--kubeconfig-exec-namespace={ns}"),
    ]);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    case.message(
        &set,
        &format!("Applied to 1 of 2 clusters (1 unreachable). Cluster east: the exec plugin {ns} did not finish"),
    );
}
