//! The sample in which a team's claim becomes an AddonSet with a chart.

use lab::origins::HelmRepository;

use super::*;

#[test]
fn the_sample_claim_installs_its_chart_on_the_teams_clusters_and_follows_an_edit() {
    kcl_python();
    renderer();
    let repository = HelmRepository::start();
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: size}, data: {key: '{{ .Values.replicaCount }}'}}";
    repository.publish("gateway", "1.0.0", &[("templates/size.yaml", template)]);
    let Case { hub, east, ns, .. } = Case::with_own_hub(&Plane::crds(&["--all"]));
    let _daemon = Daemon::start(hub, ns, &["--enable-compositions", &repository.flag()]);
    let cluster = hub.register("default", "east", &east.kubeconfig(ns));
    hub.patch(&cluster, &labels(json!({"team": ns, "ring": "canary"})));

    let offer = include_str!("../../../config/samples/chart-composition.yaml");
    let offer = offer.replace("https://charts.example.org", &repository.url());
    hub.kubectl(&["apply", "-f", "-"], &offer);
    let claim = object("platform.example.org/v1", "Gateway", ns, "gateway");
    eventually(|| hub.path(&claim).is_ok());
    hub.kubectl(
        &["apply", "-n", ns, "-f", "config/samples/chart-claim.yaml"],
        "",
    );

    let size = || east.get(&config_map("gateway", "size", json!({})))["data"]["key"].take();
    eventually_eq(size, "3");
    eventually_eq(|| hub.condition(&claim, "Ready")["status"].take(), "True");
    assert_eq!(hub.get(&claim)["status"]["readyClusters"], 1);
    hub.patch(&claim, &json!({"spec": {"replicas": 1}}));
    eventually_eq(size, "1");
}
