//! Collections of observe-only Objects.

use super::*;

#[test]
fn members_follow_the_selector_and_the_template_and_never_touch_their_targets() {
    for (api_version, scoped) in [(CLUSTER_SCOPED, false), (NAMESPACED, true)] {
        let (case, _daemon) = ObjectCase::running(&["--poll=200ms"]);
        let Case { hub, east, ns, .. } = *case;
        let home = if scoped { ns } else { "" };
        let mut reference = json!({"name": ns});
        if scoped {
            reference["kind"] = "ClusterProviderConfig".into();
            case.add(
                case.config()
                    .with(json!({"apiVersion": NAMESPACED, "kind": "ClusterProviderConfig"})),
            );
        }
        let [leaving, _, _] = [("a", "in"), ("b", "in"), ("c", "out")].map(|(name, ring)| {
            east.create(&case.item(name, name).with(labels(json!({"ring": ring}))))
        });
        let selector =
            json!({"matchExpressions": [{"key": "ring", "operator": "NotIn", "values": ["out"]}]});
        let observed =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "selector": selector});
        let spec = json!({"observeObjects": observed, "providerConfigRef": reference, "objectTemplate": {"metadata": {"annotations": {"a": "1"}}}});
        let collection = case.add(
            object(api_version, "ObservedObjectCollection", home, ns).with(json!({"spec": spec})),
        );
        let label = json!({"kubernetes.crossplane.io/owned-by-collection": ns});
        let impostor = case.add(
            case.object(
                "impostor",
                &case
                    .item("impostor", "1")
                    .with(labels(json!({"ring": "out"}))),
            )
            .with(labels(label.clone())),
        );
        case.settles(&collection);
        case.settles(&impostor);
        assert_eq!(hub.get(&collection)["status"]["membershipLabel"], label);

        let member = |name: &str| {
            let hash = hash(&format!("/v1, Kind=ConfigMap/{ns}/{name}"));
            object(
                api_version,
                "Object",
                home,
                &format!("{ns}-{}", &hash["sha256:".len()..][..7]),
            )
        };
        eventually_eq(
            || ["a", "b"].map(|name| case.at_provider(&member(name))["data"]["key"].clone()),
            ["a", "b"],
        );
        assert!(!hub.has(&member("c")) && case.owners(&member("a")) == [ns]);
        let applies = || {
            hub.writes(ns)
                .iter()
                .filter(|write| write.uri.contains("collection%2Dcontroller"))
                .count()
        };
        stays(|| applies() == 2);

        east.patch(&leaving, &labels(json!({"ring": "out"})));
        hub.patch(&collection, &json!({"spec": {"objectTemplate": null}}));
        eventually(|| {
            !hub.has(&member("a"))
                && hub.get(&member("b"))["metadata"]["annotations"]["a"].is_null()
        });
        assert!(east.has(&leaving) && hub.has(&impostor));

        hub.patch(
            &collection,
            &json!({"spec": {"observeObjects": {"kind": "Nothing"}}}),
        );
        case.fails(&collection, "the cluster serves no Nothing");
        assert!(hub.has(&member("b")));
    }
}

#[test]
fn resources_whose_members_would_have_one_name_are_reported() {
    let (case, _daemon) = ObjectCase::running(&["--poll=200ms"]);
    let Case { east, ns, .. } = *case;
    let member = |name: &str| {
        let hash = hash(&format!("/v1, Kind=ConfigMap/{ns}/{name}"));
        format!("{ns}-{}", &hash["sha256:".len()..][..7])
    };
    let mut seen = std::collections::HashMap::new();
    let mut names = (0..u32::MAX).map(|number| format!("item-{number}"));
    let (first, second) = names
        .find_map(|name| Some((seen.insert(member(&name), name.clone())?, name)))
        .unwrap();
    for name in [&first, &second, "other"] {
        east.create(&case.item(name, name));
    }
    let observed =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "selector": {}});
    let collection = case.add(
        object(CLUSTER_SCOPED, "ObservedObjectCollection", "", ns)
            .with(json!({"spec": {"observeObjects": observed, "providerConfigRef": {"name": ns}}})),
    );
    let message = case.fails(&collection, &member(&first));
    assert!(
        message.contains(&first) && message.contains(&second),
        "{message}"
    );
    let observed_by = |name: &str| {
        case.at_provider(&object(CLUSTER_SCOPED, "Object", "", &member(name)))["data"]["key"]
            .clone()
    };
    eventually_eq(|| observed_by("other"), "other");
    let applies = || {
        let writes = case.hub.writes(ns);
        writes
            .iter()
            .filter(|write| write.uri.contains("collection%2Dcontroller"))
            .count()
    };
    stays(|| applies() == 2);

    eventually(|| observed_by(&first).is_string());
    let (winner, loser) = if observed_by(&first) == first {
        (first, second)
    } else {
        (second, first)
    };
    east.delete(&case.item(&winner, ""));
    case.settles(&collection);
    eventually_eq(|| observed_by(&loser), loser.as_str());
}

#[test]
fn the_sample_is_delivered() {
    let case = ObjectCase::new();
    let Case { hub, east, ns, .. } = *case;
    hub.create(&kubeconfig_secret(ns, "cedar", &east.kubeconfig(ns)));
    let _daemon = case.0.start(&[]);
    let sample = include_str!("../../../config/samples/object.yaml")
        .replace("namespace: default", &format!("namespace: {ns}"));
    hub.kubectl(&["apply", "-f", "-"], &sample);
    case.settles(&object(NAMESPACED, "Object", ns, "motd"));
    assert!(east.has(&config_map("kube-public", "motd", json!({}))));
}
