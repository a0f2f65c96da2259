//! `outfitter migrate helmchartproxy/NAME`. Helm installs the release, and no provider runs.

use lab::origins::HelmRepository;

use super::*;

const PROXIES: &str = "addons.cluster.x-k8s.io/v1alpha1";

fn proxy_crd(kind: &str, plural: &str) -> Value {
    let mut crd = crd("addons.cluster.x-k8s.io", kind).with(json!({
        "metadata": {
            "name": format!("{plural}.addons.cluster.x-k8s.io"),
            "annotations": {"api-approved.kubernetes.io": "unapproved, a test"},
        },
        "spec": {"names": {"plural": plural}},
    }));
    crd["spec"]["versions"][0]["name"] = "v1alpha1".into();
    crd
}

#[test]
fn a_proxy_is_replaced_only_if_every_cluster_keeps_what_it_has() {
    let mut crds = Plane::crds(&["--all"]);
    crds.push(proxy_crd("HelmChartProxy", "helmchartproxies"));
    crds.push(proxy_crd("HelmReleaseProxy", "helmreleaseproxies"));
    let case = Case::with_own_hub(&crds);
    renderer();
    case.register(case.east);
    let item = item_with("{{ .Values.word }}");
    let repository = HelmRepository::start();
    repository.publish(
        "demo",
        "1.0.0",
        &[("templates/0.yaml", &item), ("templates/1.yaml", PASSWORD)],
    );
    case.helm(
        "install web CHART --set word=in-east",
        &archive("1.0.0", &[&item, PASSWORD], &[]),
    );
    let password = case.password(case.east);

    let set = case.chart_set(json!({}), json!({}));
    let common = json!({"spec": {
        "repoURL": repository.url(), "chartName": "demo", "version": "1.0.0", "namespace": case.ns,
    }});
    let proxy = object(PROXIES, "HelmChartProxy", case.ns, "demo").with(common.clone()).with(json!({
        "metadata": {"finalizers": ["helmchartproxy.addons.cluster.x-k8s.io"]},
        "spec": {
            "clusterSelector": set["spec"]["clusterSelector"],
            "valuesTemplate": "word: in-{{ .Cluster.metadata.name }}",
            "options": {"timeout": "10m0s", "wait": true, "upgrade": {"maxHistory": 10, "force": true}},
        },
    }));
    let release = object(PROXIES, "HelmReleaseProxy", case.ns, "demo-east").with(common).with(json!({
        "metadata": {
            "labels": {"helmreleaseproxy.addons.cluster.x-k8s.io/helmchartproxy-name": "demo"},
            "finalizers": ["helmreleaseproxy.addons.cluster.x-k8s.io"],
        },
        "spec": {"clusterRef": {"name": "east"}, "releaseName": "web", "values": "word: in-east"},
        "status": {"status": "deployed", "observedGeneration": 1},
    }));
    let proxy = case.hub.create(&proxy);
    let migrate = |flags: &str| {
        let output = case.outfitter(&format!("migrate helmchartproxy/demo{flags}"), "word: HUSH");
        (output.status.success(), text(&output.stderr))
    };
    let is_refused = |flags: &str, words: &str| {
        let (has_passed, said) = migrate(flags);
        assert!(
            !has_passed && said.contains(words) && !said.contains("HUSH"),
            "{said}"
        );
    };
    is_refused("", "east: it is selected, and has no release");
    case.hub.create(&release);
    is_refused(" --values -", "its values would differ at word");
    for (version, words) in [
        ("1.x", "an exact one"),
        ("1.1.0", r#"it has the version "1.0.0""#),
    ] {
        case.hub
            .patch(&proxy, &json!({"spec": {"version": version}}));
        is_refused("", words);
    }
    case.hub
        .patch(&proxy, &json!({"spec": {"version": "1.0.0"}}));
    let warning = "warning: an AddonSet has nothing like options.upgrade.force\n";
    assert_eq!(migrate(" --dry-run"), (true, warning.into()));
    assert!(!case.hub.has(&set) && case.hub.get(&release)["metadata"]["annotations"].is_null());

    is_refused(
        " --timeout 1s",
        "no daemon has served it; run the command again",
    );
    assert_eq!(
        case.hub.get(&release)["metadata"]["annotations"]["cluster.x-k8s.io/paused"],
        "true"
    );
    let _daemon = case.start(&[&repository.flag()]);
    assert_eq!(migrate(""), (true, String::new()));
    assert!(!case.hub.has(&proxy) && !case.hub.has(&release));
    case.await_helm_gone();
    case.await_ready_with(&set, "in-east");
    assert_eq!(case.password(case.east), password);
}
