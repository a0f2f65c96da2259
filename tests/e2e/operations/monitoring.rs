//! Metrics, dashboards and alerts, against the real tools.

use std::process::Command;

use crate::case::*;

#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let output = run(Command::new(tool("promtool")).args(arguments), input);
    assert!(
        output.status.success(),
        "{}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
}

#[test]
fn every_alert_has_a_runbook_and_a_passing_test() {
    promtool(&["test", "rules", "dashboards/alerts_test.yaml"], "");
    let tests = include_str!("../../../dashboards/alerts_test.yaml");
    for rule in
        documents(include_bytes!("../../../dashboards/alerts.yaml"))[0]["groups"][0]["rules"]
            .as_array()
            .unwrap()
    {
        assert!(
            tests.contains(rule["alert"].as_str().unwrap())
                && rule["annotations"]["runbook"].is_string(),
            "{rule}"
        );
    }
}

#[test]
fn a_busy_daemon_answers_every_query_and_leaves_no_stale_series() {
    let origin = origins::OriginServer::start();
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    case.register(east);
    let daemon = case.start(&[&origin.flag()]);
    let prometheus = Prometheus::start(&hub.lab, &daemon);
    hub.create(&cluster(ns, "without-kubeconfig"));
    hub.create(&cluster(ns, "idle").with(labels(json!({"addons": null}))));
    let set = case.publish("base", RECONCILE, &[&case.item("item", "0")]);
    hub.create(
        &provider_config("east", ns, "east")
            .with(json!({"apiVersion": NAMESPACED, "metadata": {"namespace": ns}})),
    );
    let spec = json!({"watch": true, "providerConfigRef": {"kind": "ProviderConfig"}});
    let target = case.item("target", "1");
    let item = hub.create(
        &managed("item", "east", &target)
            .with(json!({"apiVersion": NAMESPACED, "metadata": {"namespace": ns}, "spec": spec})),
    );
    eventually(|| hub.condition(&item, "Ready")["status"] == "True");
    east.delete(&target);
    let enforced = stream(&[&case.item("enforced", "1")]);
    let file =
        json!({"kind": "URL", "name": "file", "url": origin.url(), "digest": hash(&enforced)});
    origin.put("/", enforced);
    let spec = json!({"strategy": "Enforce", "resources": [file]});
    let addons = hub.create(&addon_set(ns, "addons", &[], spec));
    case.state_is(&addons, "Unreachable", "1 of 2 clusters ready");
    east.delete(&case.item("enforced", "1"));
    for series in [
        "outfitter_clusters{state=\"ready\"} 1",
        "outfitter_clusters{state=\"unreachable\"} 1",
        "outfitter_clusters{state=\"unselected\"} 1",
        "set=\"base\",set_namespace=\"@\",state=\"applied\"} 1",
        "reason=\"RemoteClusterClientFailed\",set=\"base\",set_namespace=\"@\"} 1",
        "outfitter_objects{condition=\"Ready\",status=\"True\"} 1",
        "outfitter_provider_configs{state=\"ready\"} 1",
        "outfitter_delivery_duration_seconds_count{kind=\"ClusterResourceSet\"} 1",
        "outfitter_delivery_duration_seconds_count{kind=\"Object\"} 1",
        "outfitter_delivery_duration_seconds_count{kind=\"AddonSet\"} 1",
        "outfitter_drift_repairs_total 2",
        "outfitter_set_drift_repairs_total{set=\"addons\",set_namespace=\"@\"} 1",
        "outfitter_set_rollout{phase=\"completed\",set=\"addons\",set_namespace=\"@\"} 1",
        "{kind=\"AddonSet\",set=\"addons\",set_namespace=\"@\",state=\"unreachable\"} 1",
    ] {
        eventually_eq(
            || Some(series).filter(|it| !daemon.metrics().contains(&it.replace('@', ns))),
            None::<&str>,
        );
    }
    hub.create(&cluster(ns, "paused").with(annotation("outfitter.dev/paused", Some("true"))));
    promtool(&["check", "metrics"], &daemon.metrics());

    let boards = [
        include_str!("../../../dashboards/fleet.json"),
        include_str!("../../../dashboards/daemon.json"),
    ];
    let panels = boards.iter().flat_map(|board| {
        board.parse::<Value>().unwrap()["panels"]
            .as_array()
            .unwrap()
            .clone()
    });
    let queries = panels.flat_map(|panel| pluck(&panel["targets"], "expr"));
    let mut unanswered: Vec<_> = queries
        .map(|it| {
            it.replace("$job", "outfitter")
                .replace("$__rate_interval", "1m")
        })
        .collect();
    // Only Linux has the process series.
    unanswered.retain(|query| cfg!(target_os = "linux") || !query.contains("process_"));
    assert!(unanswered.len() > 20);
    let mut round = 0;
    let ask = || {
        round += 1;
        case.redeliver("base", &[&case.item("item", &round.to_string())]);
        unanswered.retain(|query| {
            prometheus
                .query(query)
                .iter()
                .all(|series| series["value"][1] == "NaN")
        });
        unanswered.join("\n")
    };
    eventually_eq(ask, "");
    let alerts = include_str!("../../../dashboards/alerts.yaml")
        .split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in alerts.filter(|word| word.starts_with("outfitter_")) {
        assert!(!prometheus.query(name).is_empty(), "an alert uses {name}");
    }

    hub.delete(&set);
    hub.delete(&addons);
    eventually(|| !daemon.metrics().contains(",set=") && !daemon.metrics().contains("{set="));
}
