//! Fleet sets, and tokens that expire.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::estate::{Estate, objects};
use crate::scale::writes_since;
use lab::manifests::{NAMESPACED, With, addon_set, labels, namespace, object, source};
use lab::{Cloud, Daemon, in_parallel};

const CLUSTERS_IN_A_NAMESPACE: usize = 10;
const TOKEN_LIFE: Duration = Duration::from_mins(1);
const WATCHED: Duration = Duration::from_mins(5);

/// One enforced set of ten objects: for one namespace, and for many as a fleet set.
pub fn many_namespaces() {
    for size in crate::sizes(&[5000]) {
        let [one, many] = [1, size.div_ceil(CLUSTERS_IN_A_NAMESPACE)].map(|count| {
            let estate = Estate::unregistered(size);
            let team = |number: usize| format!("team{}", number % count);
            in_parallel(count, |number| drop(estate.hub.create(&namespace(&team(number)))));
            in_parallel(size, |number| {
                let member = &estate.members[number];
                (estate.hub).register(&team(number), &member.name, &member.kubeconfig());
            });
            let listed = source("team0", "base", &Vec::from_iter(&objects(0, 0)));
            let listed = estate.hub.create(&listed);
            let selector = (count > 1).then(|| json!({}));
            let spec = json!({"strategy": "Enforce", "namespaceSelector": selector});
            let set = (estate.hub).create(&addon_set("team0", "base", &[&listed], spec));
            let flags = ["--fleet-namespace=team0"];
            let daemon = Daemon::start(&estate.hub, "daemon", &flags[..usize::from(count > 1)]);
            estate.await_done(&set);
            let (cpu, memory) = (daemon.cpu(), daemon.peak_memory());
            println!("  {size} simulated clusters in {count} namespaces: CPU {cpu:.1?}, peak {memory:.0} MiB");
            (cpu, memory)
        });
        let (cpu, memory) = (many.0.div_duration_f64(one.0), many.1 / one.1);
        println!("    {cpu:.2} times the CPU, and {memory:.2} times the memory");
    }
}

/// Each cluster is a ProviderConfig with a service principal of its own.
pub fn expiring_tokens() {
    for size in crate::sizes(&[1000]) {
        let estate = Estate::unregistered(size);
        let (hub, cloud) = (&estate.hub, Cloud::start(&estate.hub.lab));
        cloud.issue_expiring(TOKEN_LIFE);
        in_parallel(size, |number| {
            let member = &estate.members[number];
            let name = &member.name;
            let identity =
                json!({"clientId": name, "clientSecret": "s", "tenantId": "t", "serverId": "s"});
            let data = json!({"kubeconfig": member.kubeconfig().to_string(), "identity": identity.to_string()});
            hub.create(&object("v1", "Secret", "default", name).with(json!({"stringData": data})));
            let place = |key| json!({"source": "Secret", "secretRef": {"namespace": "default", "name": name, "key": key}});
            let identity =
                place("identity").with(json!({"type": "AzureServicePrincipalCredentials"}));
            let spec = json!({"spec": {"credentials": place("kubeconfig"), "identity": identity}});
            let config = object(NAMESPACED, "ProviderConfig", "default", name).with(spec);
            hub.create(&config.with(labels(json!({"addons": "yes"}))));
        });
        let listed = hub.create(&source("default", "base", &Vec::from_iter(&objects(0, 0))));
        let set = hub.create(&addon_set(
            "default",
            "base",
            &[&listed],
            json!({"strategy": "Enforce"}),
        ));
        let daemon = Daemon::start_with_environment(hub, "daemon", &[], &cloud.environment());
        estate.await_done(&set);
        estate.await_rest(&daemon);

        let counts = || {
            let members = estate.members.iter();
            let connections = members.clone().map(|it| it.connections()).sum();
            [
                cloud.calls("").len(),
                connections,
                members.map(|it| it.lists()).sum(),
            ]
        };
        let (before, written) = (counts(), estate.writes());
        sleep(WATCHED);
        let after = counts();
        let [tokens, connections, lists] = [0, 1, 2].map(|index| after[index] - before[index]);
        println!(
            "  {size} simulated clusters for {WATCHED:?}: {tokens} new tokens, {connections} new connections, {lists} lists, {} writes",
            writes_since(&estate, written)
        );
    }
}
