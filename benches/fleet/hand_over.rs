//! Not a measurement: the real peer applies, Outfitter takes over, and the peer takes back.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::peer::{CLUSTER_API, Limits, PROVIDER, Peer};
use crate::resource_sets::{addon_sources, register};
use lab::manifests::{
    NAMESPACED, With, annotation, binding, config_map, kubeconfig_secret, managed, object,
    provider_config, resource_set, secret, secret_source, source, workload,
};
use lab::{Daemon, Lab, Plane, eventually, eventually_eq};

const PAUSED: &str = "cluster.x-k8s.io/paused";
/// Long enough for either side to have looked at everything.
const QUIET: Duration = Duration::from_secs(15);

pub fn hand_over() {
    match (Peer::given(CLUSTER_API), Peer::given(PROVIDER)) {
        (Some(peer), _) => with_cluster_api(&peer),
        (_, Some(peer)) => with_provider(&peer),
        _ => println!("  needs PEER"),
    }
}

fn item(name: &str, data: Value) -> Value {
    config_map("default", name, data)
}

/// Does something, and checks that nothing is written to these clusters because of it.
pub fn writes_nothing<T>(members: &[&Plane], what: &str, action: impl FnOnce() -> T) -> T {
    let writes = || -> Vec<_> { members.iter().map(|it| it.writes("daemon")).collect() };
    sleep(Duration::from_secs(2));
    let before = writes();
    let result = action();
    sleep(QUIET);
    for (now, before) in writes().iter().zip(before) {
        assert_eq!(now[before.len()..], [], "{what}");
    }
    println!("  {what}: no write to a cluster");
    result
}

/// The hashes of the sources that a binding records as applied for a set.
fn applied_hashes(binding: &Value, set: &str) -> Vec<Value> {
    let entries = binding["spec"]["bindings"].as_array().into_iter().flatten();
    entries
        .filter(|entry| entry["clusterResourceSetName"] == set)
        .filter_map(|entry| entry["resources"].as_array())
        .flatten()
        .filter(|record| record["applied"] == true)
        .map(|record| record["hash"].clone())
        .collect()
}

fn with_cluster_api(peer: &Peer) {
    let [hub, member] = Lab::new().planes(["hub", "member"]);
    peer.install(&hub);
    let _peer = peer.start(&hub, Limits::Default);
    let _daemon = Daemon::start(&hub, "daemon", &[]);
    register(&hub, "member", &member.kubeconfig("daemon"), true);
    let stored = || hub.get(&binding("default", "member"));
    let hashes = |set: &str| applied_hashes(&stored(), set);
    let publish = |name: &str, strategy, sources: &[Value], owner| {
        let set = resource_set("default", name, strategy, &Vec::from_iter(sources))
            .with(annotation(PAUSED, owner));
        hub.create(&set);
        eventually_eq(|| hashes(name).len(), sources.len());
        set
    };
    let edit = |name: &str, data: &Value| {
        let source = source("default", name, &[&item(name, data.clone())]);
        hub.try_patch(&source, "", &source)
            .unwrap_or_else(|_| hub.create(&source))
    };
    let arrives = |name: &str, data: &Value| {
        eventually_eq(
            || member.get(&item(name, json!({})))["data"].clone(),
            data.clone(),
        );
    };

    let [one, two, three] =
        ["one", "two", "three"].map(|name| format!("# é\r\n{}", item(name, json!({}))));
    let mut sources = addon_sources(&hub);
    sources.extend(
        [
            item("keys", json!({"b": one, "a": two})),
            secret_source("default", "secret", &three),
        ]
        .map(|it| hub.create(&it)),
    );
    let first = json!({"kept": "1", "dropped": "1"});
    let theirs = [
        publish("once", "ApplyOnce", &sources, None),
        publish("edited", "Reconcile", &[edit("edited", &first)], None),
    ];
    let uid = member.get(&item("edited", json!({})))["metadata"]["uid"].clone();
    member.delete(&item("one", json!({})));
    let assign = |sets: &[Value], owner| {
        for set in sets {
            hub.patch(set, &annotation(PAUSED, owner));
        }
    };
    writes_nothing(&[&member], "taking over", || {
        assign(&theirs, Some("outfitter"));
    });
    edit("edited", &json!({"kept": "2"}));
    arrives("edited", &json!({"kept": "2"}));

    let ours = publish("ours", "ApplyOnce", &sources, Some("outfitter"));
    assert_eq!(hashes("ours"), hashes("once"));
    println!("  the hashes of {} sources agree", sources.len());
    member.delete(&item("one", json!({})));

    publish("ordinary", "Reconcile", &[edit("ordinary", &first)], None);
    for round in 0..20 {
        let data = json!({"kept": round.to_string(), "dropped": "1"});
        for name in ["ordinary", "edited"] {
            edit(name, &data);
        }
        for name in ["ordinary", "edited"] {
            arrives(name, &data);
        }
    }
    sleep(Duration::from_secs(5));
    let settled = stored();
    writes_nothing(
        &[&member],
        "side by side after 20 edits on each side",
        || {},
    );
    assert_eq!(stored(), settled, "the binding is fought over");

    let all = [&theirs[..], &[ours]].concat();
    writes_nothing(&[&member], "handing back", || assign(&all, None));
    assert!(
        all.iter()
            .all(|set| hub.condition(set, "Paused")["status"] == "False")
    );
    edit("edited", &first);
    arrives("edited", &first);
    assert!(
        member.get(&item("edited", json!({})))["metadata"]["uid"] == uid
            && !member.has(&item("one", json!({})))
    );
    for set in &all {
        hub.delete(set);
        eventually(|| !hub.has(set));
    }
}

fn with_provider(peer: &Peer) {
    let [hub, member] = Lab::new().planes(["hub", "member"]);
    peer.install(&hub);
    hub.create(&kubeconfig_secret(
        "default",
        "member",
        &member.kubeconfig("daemon"),
    ));
    let config = provider_config("member", "default", "member");
    hub.create(&config);
    hub.create(&config.with(json!({"apiVersion": NAMESPACED, "kind": "ClusterProviderConfig"})));
    let manifest = |object: &Value| object["spec"]["forProvider"]["manifest"].clone();
    // Of both groups, and of kinds with defaults and with hidden values.
    let create = |prefix: &str| {
        let name = |suffix| format!("{prefix}-{suffix}");
        let namespaced = object(NAMESPACED, "Object", "default", &name("namespaced"))
            .with(json!({"spec": {"providerConfigRef": {"kind": "ClusterProviderConfig"}}}));
        let all = [
            managed(
                &name("map"),
                "member",
                &item(&name("map"), json!({"0": "first"})),
            ),
            managed(
                "",
                "member",
                &item(&name("namespaced"), json!({"0": "first"})),
            )
            .with(namespaced),
            managed(
                &name("app"),
                "member",
                &workload("Deployment", "default", &name("app")),
            ),
            managed(
                &name("secret"),
                "member",
                &secret("default", &name("secret"), "key", "value"),
            ),
        ];
        all.map(|object| hub.create(&object))
    };
    let are_ready = |objects: &[Value]| {
        let is_true = |object, type_| hub.condition(object, type_)["status"] == "True";
        eventually(|| {
            objects
                .iter()
                .all(|object| is_true(object, "Ready") && is_true(object, "Synced"))
        });
    };
    // Each side drops the key that the other has applied.
    let edit = |objects: &[Value], round: usize| {
        for object in objects
            .iter()
            .filter(|it| manifest(it)["kind"] == "ConfigMap")
        {
            let data = json!([{"op": "replace", "path": "/spec/forProvider/manifest/data", "value": {round.to_string(): "next"}}]);
            hub.request(
                "PATCH",
                &hub.path(object).unwrap(),
                "application/json-patch+json",
                &data,
            )
            .unwrap();
            eventually_eq(
                || member.get(&manifest(object))["data"].clone(),
                data[0]["value"].clone(),
            );
        }
    };
    let uids = |objects: &[Value]| {
        objects
            .iter()
            .map(|it| member.get(&manifest(it))["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };

    let mut provider = peer.start(&hub, Limits::Default);
    let theirs = create("theirs");
    are_ready(&theirs);
    let before = uids(&theirs);
    provider.stop();
    let mut daemon = writes_nothing(&[&member], "taking over", || {
        Daemon::start(&hub, "daemon", &[])
    });
    edit(&theirs, 1);
    let all = [theirs.clone(), create("ours")].concat();
    are_ready(&all);
    daemon.stop();
    let _provider = writes_nothing(&[&member], "handing back", || {
        peer.start(&hub, Limits::Default)
    });
    edit(&all, 2);
    are_ready(&all);
    assert_eq!(uids(&theirs), before);
    for object in &all {
        hub.delete(object);
        eventually(|| !hub.has(object) && !member.has(&manifest(object)));
    }
    println!("  each side has edited what the other made, and the provider has deleted all of it");
}
