//! Connections, and clusters that do not answer.

mod gateways;
mod kubeconfigs;
mod load;
mod plugins;

use std::time::Duration;

use crate::case::*;

fn with_cluster(mut kubeconfig: Value, change: Value) -> Value {
    kubeconfig["clusters"][0]["cluster"] = kubeconfig["clusters"][0]["cluster"].take().with(change);
    kubeconfig
}

/// A case with a running daemon, whose Cluster `east` is behind a gateway.
fn behind_a_front() -> (Case, Front, Daemon) {
    let case = Case::new();
    let front = Front::new(case.east);
    case.hub.register(case.ns, "east", &front.kubeconfig());
    let daemon = case.start(&[]);
    (case, front, daemon)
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
fn the_oldest_kubernetes_gets_every_kind_of_delivery() {
    let shared = Case::new();
    let east = shared.own_plane_with("oldest", Server::Oldest);
    assert_eq!(east.read("/version").unwrap()["minor"], "22");
    let case = Case { east, ..shared };
    let Case { hub, ns, .. } = case;
    hub.register(ns, "east", &east.kubeconfig(ns));
    let timings = "prune-quiet=500ms,withdrawal-quiet=300ms";
    let _daemon = Daemon::start_with_timings(hub, ns, &["--namespace", ns], timings);

    let set = case.publish("base", RECONCILE, &[&case.item("from-set", "1")]);
    case.reason(&set, "Applied");
    case.redeliver("base", &[&case.item("from-set", "2")]);

    let definition = crd("oldest.example.org", "Widget");
    let widget = object("oldest.example.org/v1", "Widget", ns, "widget");
    let [kept, pruned] = ["kept", "pruned"].map(|name| case.item(name, "1"));
    let spec = json!({"strategy": "Enforce", "prune": true, "onLeave": "Remove"});
    let addons = case.ready_addons("addons", spec, &[&definition, &widget, &kept, &pruned]);
    east.patch(&kept, &case.item("kept", "edited"));
    eventually_eq(|| case.value(east, "kept"), "1");
    case.rewrite("addons", &[&definition, &widget, &kept]);
    eventually(|| !east.has(&pruned));
    hub.delete(&addons);
    eventually(|| !east.has(&kept));

    let secret = json!({"namespace": ns, "name": "east-kubeconfig", "key": "value"});
    let credentials = json!({"credentials": {"source": "Secret", "secretRef": secret}});
    hub.create(
        &object(NAMESPACED, "ProviderConfig", ns, "east").with(json!({"spec": credentials})),
    );
    let spec = json!({
        "providerConfigRef": {"kind": "ProviderConfig", "name": "east"},
        "forProvider": {"manifest": case.item("from-object", "1")},
    });
    let managed = hub.create(&object(NAMESPACED, "Object", ns, "one").with(json!({"spec": spec})));
    eventually_eq(|| case.value(east, "from-object"), "1");
    hub.delete(&managed);
    eventually(|| case.value(east, "from-object").is_null());
}
