//! Beside Cluster API, and on CRDs shaped like those of its releases.

use crate::case::*;

const PAUSED: &str = "cluster.x-k8s.io/paused";

/// Our CRDs with one version, no defaults, no rules, and only the fields that a release had.
fn crds_of_release(version: &str, standard_conditions: bool) -> Vec<Value> {
    let conditions = json!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut status = json!({"conditions": conditions, "observedGeneration": {"type": "integer"}});
    if standard_conditions {
        status["v1beta2"] = json!({"type": "object", "properties": {"conditions": conditions}});
    }
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let reshape = |mut crd: Value| {
        let mut only = crd["spec"]["versions"][0]
            .take()
            .with(json!({"name": version}));
        let fields = &mut only["schema"]["openAPIV3Schema"]["properties"];
        match crd["spec"]["names"]["kind"].as_str().unwrap() {
            "ClusterResourceSet" => {
                *fields =
                    json!({"spec": anything, "status": {"type": "object", "properties": status}});
            }
            "ClusterResourceSetBinding" if version == "v1alpha4" => {
                let older =
                    json!({"x-kubernetes-validations": null, "properties": {"clusterName": null}});
                fields["spec"] = fields["spec"].take().with(older);
            }
            _ => {}
        }
        crd.with(json!({"spec": {"versions": [only]}}))
            .with(labels(json!({"cluster.x-k8s.io/provider": "cluster-api"})))
    };
    Plane::crds(&["resource-sets", "clusters"])
        .into_iter()
        .map(reshape)
        .collect()
}

/// A hub of its own with such CRDs, the Cluster `east`, and a set for each annotation value.
fn hub_of_release<const N: usize>(
    version: &str,
    standard_conditions: bool,
    paused: [Option<&str>; N],
) -> (Case, [Value; N]) {
    let case = Case::with_own_hub(&crds_of_release(version, standard_conditions));
    let Case { hub, east, ns, .. } = case;
    hub.create(&kubeconfig_secret(ns, "east", &east.kubeconfig(ns)));
    hub.create(
        &cluster(ns, "east").with(json!({"apiVersion": format!("cluster.x-k8s.io/{version}")})),
    );
    let sets = paused.map(|value| {
        let name = value.unwrap_or("plain");
        let written = json!({"apiVersion": format!("addons.cluster.x-k8s.io/{version}"), "spec": {"strategy": null}});
        case.publish_with(name, "", &[&case.item(name, "1")], written.with(annotation(PAUSED, value)))
    });
    (case, sets)
}

#[test]
fn only_handed_over_sets_are_served_and_they_can_be_handed_back() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let member = case.register(east);
    case.applied_by_cluster_api("theirs", &[]);
    let record = case.record("east", "theirs", "theirs");
    let publish = |name, paused| {
        case.publish_with(
            name,
            RECONCILE,
            &[&case.item(name, "1")],
            annotation(PAUSED, paused),
        )
    };
    let theirs = publish("theirs", None);
    let paused = publish("paused", Some("true"));
    let ours = publish("ours", Some("outfitter"));
    let enforced = json!({"type": "Paused", "status": "True", "reason": "Paused", "message": "by Cluster API"});
    hub.try_patch(
        &ours,
        "/status",
        &json!({"status": {"conditions": [enforced]}}),
    )
    .unwrap();
    let _daemon = case.start(&["--resource-sets=handed-over"]);

    case.reason(&ours, "Applied");
    assert_eq!(hub.condition(&ours, "Paused"), enforced);
    assert_eq!(
        (
            hub.get(&theirs),
            hub.get(&paused),
            case.record("east", "theirs", "theirs")
        ),
        (theirs, paused, record)
    );
    assert_eq!(
        (case.entries("east"), east.writes(ns).len()),
        (vec!["ours".into(), "theirs".into()], 1)
    );

    hub.patch(&ours, &annotation(PAUSED, None));
    // Sets are seen in order, so once a later one is served, this one has been let go.
    case.reason(&publish("later", Some("outfitter")), "Applied");
    case.rewrite("ours", &[&case.item("ours", "2")]);
    hub.delete(&member);
    stays(|| {
        case.value(east, "ours") == "1" && case.entries("east") == ["later", "ours", "theirs"]
    });
}

#[test]
fn beside_a_release_that_can_hand_over_auto_follows_the_crds_label() {
    let (case, [plain, handed]) = hub_of_release("v1beta1", true, [None, Some("outfitter")]);
    let Case { hub, east, ns, .. } = case;
    let daemon = case.start(&[]);
    let standard = |set: &Value| {
        find(
            &hub.get(set)["status"]["v1beta2"]["conditions"],
            "type",
            APPLIED,
        )
    };
    eventually_eq(|| standard(&handed)["reason"].clone(), "Applied");
    assert_eq!(
        hub.condition(&handed, APPLIED)
            .with(json!({"lastTransitionTime": null})),
        json!({"type": APPLIED, "status": "True"})
    );
    assert!(case.value(east, "plain").is_null() && daemon.log().contains("handed-over"));

    let crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        "clusterresourcesets.addons.cluster.x-k8s.io",
    );
    hub.patch(&crd, &labels(json!({"cluster.x-k8s.io/provider": null})));
    eventually_eq(|| standard(&plain)["reason"].clone(), "Applied");
    assert!(daemon.log().contains("mode=\"all\"") && east.writes(ns).len() == 2);

    // With no webhook, such a CRD stores anything. What does not decode fails alone.
    let odd = |name, spec: Value| {
        hub.create(
            &object(
                "addons.cluster.x-k8s.io/v1beta1",
                "ClusterResourceSet",
                ns,
                name,
            )
            .with(json!({"spec": spec})),
        )
    };
    odd("undecodable", json!({"resources": "none"}));
    let typo = odd(
        "typo",
        json!({"clusterSelector": {"matchExpressions": [{"key": "a", "operator": "notin"}]}}),
    );
    for (set, cause) in [
        (typo, "operator \"notin\""),
        (
            odd("empty", json!({"clusterSelector": {}})),
            "must not be empty",
        ),
    ] {
        assert!(case.reason(&set, "ClusterMatchFailed").contains(cause));
    }
}

#[test]
fn beside_an_older_release_nothing_is_served_until_the_operator_says_so() {
    let (case, [plain, handed]) = hub_of_release("v1alpha4", false, [None, Some("outfitter")]);
    let Case { hub, ns, .. } = case;
    let cautious = case.start(&[]);
    assert!(
        cautious
            .log()
            .contains("switch its feature gate ClusterResourceSet off")
    );
    stays(|| case.writes() == (0, 0));
    drop(cautious);

    let mut daemon = case.start(&["--resource-sets=all"]);
    eventually(|| {
        [&plain, &handed]
            .iter()
            .all(|set| hub.condition(set, APPLIED)["status"] == "True")
    });
    let stored =
        binding(ns, "east").with(json!({"apiVersion": "addons.cluster.x-k8s.io/v1alpha4"}));
    assert_eq!(case.owners(&stored), ["east", "outfitter", "plain"]);
    eventually_eq(|| case.owners(&source(ns, "plain", &[])), ["plain"]);

    // A field that this release would drop must not be written again and again.
    assert!(daemon.stop().success());
    let before = case.writes();
    let _daemon = case.start(&["--resource-sets=all"]);
    stays(|| case.writes() == before);
}
