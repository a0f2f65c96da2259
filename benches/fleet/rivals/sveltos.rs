//! Sveltos' addon-controller as a contender: one ClusterProfile for each addon, so that they run side
//! by side.

use serde_json::{Value, json};

use super::content::{Addons, Content};
use super::{Contender, Target, install_crds, start_program};
use lab::manifests::{With, config_map, labels, object, secret};
use lab::{Plane, Process, eventually, free_port};

const RAISED_LIMITS: &str =
    "--worker-number=100 --concurrent-reconciles=100 --kube-api-qps=5000 --kube-api-burst=5000";

pub struct Sveltos;

impl Contender for Sveltos {
    fn name(&self) -> &'static str {
        "Sveltos"
    }

    fn prepare(&self, hub: &Plane, targets: &[Target], content: &Content) -> Vec<Process> {
        install_crds(hub, "sveltos");
        let flags = format!(
            "--disable-telemetry --diagnostics-address=0 --health-addr=127.0.0.1:{} {RAISED_LIMITS}",
            free_port()
        );
        let controller = start_program(hub, "addon-controller", &flags);
        for target in targets {
            let name = format!("{}-sveltos-kubeconfig", target.name);
            let kubeconfig = target.kubeconfig.to_string();
            hub.create(&secret("default", &name, "kubeconfig", &kubeconfig));
            // Another of Sveltos' controllers would write this status.
            let ready = json!({"status": {"ready": true, "connectionStatus": "Healthy"}});
            let cluster = hub.create(&cluster(target).with(json!({"spec": {}})));
            hub.try_patch(&cluster, "/status", &ready).unwrap();
        }
        for (name, spec) in content.names().into_iter().zip(specs(hub, content)) {
            let selector = json!({"clusterSelector": {"matchLabels": {"addons": "yes"}}});
            let profile = object(
                "config.projectsveltos.io/v1beta1",
                "ClusterProfile",
                "",
                name,
            );
            let profile = hub.create(&profile.with(json!({"spec": spec.with(selector)})));
            eventually(|| hub.get(&profile)["metadata"]["finalizers"].is_array());
        }
        vec![controller]
    }

    fn select(&self, hub: &Plane, target: &Target, _: &Content) {
        hub.patch(&cluster(target), &labels(json!({"addons": "yes"})));
    }

    /// It detects drift with a Deployment for each cluster.
    fn enforce(&self, _: &Plane, _: &[Target], _: &Content) -> bool {
        false
    }
}

fn cluster(target: &Target) -> Value {
    let api_version = "lib.projectsveltos.io/v1beta1";
    object(api_version, "SveltosCluster", "default", &target.name)
}

/// What each addon's profile lists. Manifests are put in ConfigMaps for that.
fn specs(hub: &Plane, content: &Content) -> Vec<Value> {
    match &content.addons {
        Addons::Manifests(all, _) => all.iter().map(|addon| {
            hub.create(&config_map("default", &addon.name, json!({"all": addon.text})));
            json!({"policyRefs": [{"kind": "ConfigMap", "namespace": "default", "name": addon.name}]})
        }).collect(),
        Addons::Charts(all, repository) => all.iter().map(|chart| {
            json!({"helmCharts": [{
                "repositoryURL": repository.url(), "repositoryName": "lab",
                "chartName": format!("lab/{}", chart.name), "chartVersion": chart.version,
                "releaseName": chart.name, "releaseNamespace": chart.name,
                "options": {
                    "disableHooks": true, "disableOpenAPIValidation": true, "enableClientCache": true,
                    "installOptions": {"createNamespace": true, "disableHooks": true},
                },
            }]})
        }).collect(),
    }
}
