//! Collections of observe-only Objects.

use super::*;

#[test]
fn members_follow_the_selector_and_the_template_and_never_touch_their_targets() {
    for (api_version, scoped) in [(CLUSTER_SCOPED, false), (NAMESPACED, true)] {
        let (scene, _daemon) = Scene::running(&["--poll=200ms"]);
        let Case { hub, east, ns, .. } = *scene;
        let (home, mut reference) = (if scoped { ns } else { "" }, json!({"name": ns}));
        if scoped {
            reference["kind"] = "ClusterProviderConfig".into();
            scene.add(
                scene
                    .config()
                    .with(json!({"apiVersion": NAMESPACED, "kind": "ClusterProviderConfig"})),
            );
        }
        let [leaving, _, _] = [("a", "in"), ("b", "in"), ("c", "out")].map(|(name, ring)| {
            east.create(&scene.item(name, name).with(labels(json!({"ring": ring}))))
        });
        let selector =
            json!({"matchExpressions": [{"key": "ring", "operator": "NotIn", "values": ["out"]}]});
        let observed =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "selector": selector});
        let spec = json!({"observeObjects": observed, "providerConfigRef": reference, "objectTemplate": {"metadata": {"annotations": {"a": "1"}}}});
        let collection = scene.add(
            object(api_version, "ObservedObjectCollection", home, ns).with(json!({"spec": spec})),
        );
        let label = json!({"kubernetes.crossplane.io/owned-by-collection": ns});
        let impostor = scene.add(
            scene
                .object(
                    "impostor",
                    &scene
                        .item("impostor", "1")
                        .with(labels(json!({"ring": "out"}))),
                )
                .with(labels(label.clone())),
        );
        scene.settles(&collection);
        scene.settles(&impostor);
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
            || ["a", "b"].map(|name| scene.at_provider(&member(name))["data"]["key"].clone()),
            ["a", "b"],
        );
        assert!(!hub.has(&member("c")) && scene.owners(&member("a")) == [ns]);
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
        scene.fails(&collection, "the cluster serves no Nothing");
        assert!(hub.has(&member("b")));
    }
}

#[test]
fn the_sample_is_delivered() {
    let scene = Scene::new();
    let Case { hub, east, ns, .. } = *scene;
    hub.create(&kubeconfig_secret(ns, "cedar", &east.kubeconfig(ns)));
    let _daemon = scene.0.start(&[]);
    let sample = include_str!("../../../config/samples/object.yaml")
        .replace("namespace: default", &format!("namespace: {ns}"));
    hub.kubectl(&["apply", "-f", "-"], &sample);
    scene.settles(&object(NAMESPACED, "Object", ns, "motd"));
    assert!(east.has(&config_map("kube-public", "motd", json!({}))));
}
