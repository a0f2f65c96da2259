//! Conditions and Events.

use crate::case::*;

#[test]
fn both_condition_lists_give_the_same_reason() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let _daemon = case.start(&[]);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    let lists = |reason: &str| {
        case.reason(&set, reason);
        let status = hub.get(&set)["status"].clone();
        let brief = |list: &Value| {
            find(list, "type", APPLIED)
                .with(json!({"type": null, "message": null, "lastTransitionTime": null}))
        };
        [
            brief(&status["conditions"]),
            brief(&status["deprecated"]["v1beta1"]["conditions"]),
        ]
    };
    let unknown = json!({"status": "Unknown", "reason": "NoClusters"});
    assert_eq!(
        lists("NoClusters"),
        [
            unknown.clone().with(json!({"observedGeneration": 1})),
            unknown
        ]
    );
    assert_eq!(hub.condition(&set, "Paused")["reason"], "NotPaused");

    hub.create(&cluster(ns, "east"));
    let failed = json!({"status": "False", "reason": "RemoteClusterClientFailed"});
    let expected = [
        json!({"observedGeneration": 1}),
        json!({"severity": "Error"}),
    ]
    .map(|more| failed.clone().with(more));
    assert_eq!(lists("RemoteClusterClientFailed"), expected);

    hub.create(&kubeconfig_secret(ns, "east", &east.kubeconfig(ns)));
    assert_eq!(
        lists("Applied"),
        [
            json!({"status": "True", "reason": "Applied", "observedGeneration": 1}),
            json!({"status": "True"})
        ]
    );
    let table = hub.kubectl(&["get", "clusterresourcesets", "-n", ns], "");
    assert!(
        table
            .split_whitespace()
            .take(9)
            .eq("NAME APPLIED REASON STRATEGY AGE base True Applied ApplyOnce".split(' ')),
        "{table}"
    );

    hub.patch(
        &set,
        &json!({"spec": {"resources": resources(&[&source(ns, "absent", &[])])}}),
    );
    assert_eq!(
        lists("RetrievingResourceFailed")[0]["observedGeneration"],
        2
    );
    assert_eq!(hub.get(&set)["status"]["observedGeneration"], 1);
}

#[test]
fn a_set_selects_only_within_its_namespace() {
    let case = Case::new();
    let other = Case::new();
    other.register(other.east);
    let _daemons = (case.start(&[]), other.start(&[]));
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    assert!(
        case.reason(&set, "NoClusters")
            .starts_with("0 clusters matched")
    );
}

#[test]
fn a_secret_of_the_wrong_type_is_neither_delivered_nor_owned() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let opaque = hub.create(&secret(
        ns,
        "opaque",
        "manifests",
        &stream(&[&case.item("stolen", "1")]),
    ));
    let good = hub.create(&source(ns, "good", &[&case.item("good", "1")]));
    let set = hub.create(&resource_set(ns, "base", ONCE, &[&opaque, &good]));
    let message = case.reason(&set, "WrongSecretType");
    assert!(
        message.contains("Secret opaque: its type must be addons.cluster.x-k8s.io/resource-set"),
        "{message}"
    );
    eventually(|| {
        case.owners(&good) == ["base"] && case.record("east", "base", "good")["applied"] == true
    });
    assert!(
        hub.get(&opaque) == opaque
            && case.value(east, "stolen").is_null()
            && case.record("east", "base", "opaque").is_null()
    );
}

#[test]
fn many_failing_clusters_make_one_short_message_and_few_events() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    let _daemon = case.start(&[]);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    for number in 0..40 {
        hub.create(&cluster(ns, &format!("c{number:02}")));
    }
    case.message(&set, "Applied to 0 of 40 clusters (40 unreachable). Cluster c00: kubeconfig Secret c00-kubeconfig");
    assert!(
        !case
            .reason(&set, "RemoteClusterClientFailed")
            .contains("c03")
    );
    let warnings = || {
        case.events()
            .into_iter()
            .filter(|event| event["type"] == "Warning")
            .collect::<Vec<_>>()
    };
    eventually(|| !warnings().is_empty());
    // A second one is allowed after a minute, which a busy machine can take.
    assert!(
        warnings().len() <= 2 && warnings()[0]["involvedObject"]["uid"] == set["metadata"]["uid"]
    );
}

#[test]
fn a_binding_that_cannot_be_written_is_reported_and_nothing_is_sent_twice() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let counts = json!({"count/clusterresourcesetbindings.addons.cluster.x-k8s.io": "0"});
    let quota = hub
        .create(&object("v1", "ResourceQuota", ns, "none").with(json!({"spec": {"hard": counts}})));
    eventually_eq(|| hub.get(&quota)["status"]["used"].clone(), counts);
    let trial = binding(ns, "trial").with(json!({"spec": {}}));
    let path = hub.path(&trial).unwrap().replace("/trial", "?dryRun=All");
    eventually(|| {
        hub.request("POST", &path, "application/json", &trial)
            .is_err()
    });

    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    assert!(case.reason(&set, "ApplyFailed").contains("exceeded quota"));
    eventually(|| {
        hub.writes(ns)
            .iter()
            .filter(|write| write.code == 403)
            .count()
            >= 2
    });
    hub.delete(&quota);
    case.reason(&set, "Applied");
    assert_eq!(east.writes(ns).len(), 1);
}

#[test]
fn no_secret_value_reaches_a_log_a_condition_an_event_or_a_binding() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    case.register(east);
    hub.create(&secret(
        ns,
        "broken-kubeconfig",
        "value",
        "users:\n- user: {token: [HUSH-7731",
    ));
    hub.create(&cluster(ns, "broken"));
    let daemon = case.start(&["--log-level=trace"]);
    let head = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s, namespace: {ns}}}\n");
    let app = workload("Deployment", ns, "app")
        .with(json!({"spec": {"template": {"spec": {"dnsPolicy": "HUSH-7731"}}}}));
    let payloads = [
        (
            RECONCILE,
            format!("{head}stringData: {{a: [HUSH-7731]}}"),
            ".stringData.a, expected string",
        ),
        (
            ONCE,
            format!("{head}stringData: {{a: [HUSH-7731]}}"),
            "cannot unmarshal array",
        ),
        (
            ONCE,
            format!("{head}data: {{a: HUSH-7731}}"),
            "illegal base64",
        ),
        (
            ONCE,
            format!("{head}stringData: {{a: \"HUSH-7731}}"),
            "key manifests, line ",
        ),
        (ONCE, "HUSH-7731".to_owned(), "found a single value"),
        (
            RECONCILE,
            app.to_string(),
            "spec.template.spec.dnsPolicy: FieldValueNotSupported",
        ),
    ];
    for (number, (strategy, payload, cause)) in payloads.iter().enumerate() {
        let name = format!("set{number}");
        // A Secret's values are guarded even when a ConfigMap carries it.
        let source = if number == 0 {
            config_map(ns, &name, json!({"a": payload}))
        } else {
            secret_source(ns, &name, payload)
        };
        let set = hub.create(&resource_set(ns, &name, strategy, &[&hub.create(&source)]));
        case.message(&set, cause);
    }
    eventually(|| case.events().len() >= payloads.len());
    let shown = json!([
        hub.list(&resource_set(ns, "", ONCE, &[])),
        hub.list(&binding(ns, "")),
        case.events(),
        daemon.log()
    ]);
    assert!(shown.to_string().contains("broken-kubeconfig: line"));
    assert!(
        !shown.to_string().contains("HUSH") && !shown.to_string().contains(&base64("HUSH-7")),
        "{shown}"
    );
}
