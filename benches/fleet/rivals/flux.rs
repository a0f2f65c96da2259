//! Flux as a contender. It has no selector, so each cluster gets a Kustomization or a HelmRelease of
//! its own for each addon. They share their sources.

use serde_json::{Value, json};

use super::content::{Addons, Content};
use super::{Contender, Target, install_crds, start_program};
use lab::manifests::{With, kubeconfig_secret, object};
use lab::{Plane, Process, eventually_eq, free_port};

const SOURCES: &str = "source.toolkit.fluxcd.io/v1";
/// Nothing is looked at a second time during the delivery.
const LONG_INTERVAL: &str = "1h";
/// Flux finds drift only when it looks again. This is far more often than its manual advises.
const SHORT_INTERVAL: &str = "5s";

pub struct Flux;

impl Contender for Flux {
    fn name(&self) -> &'static str {
        "Flux"
    }

    fn prepare(&self, hub: &Plane, targets: &[Target], content: &Content) -> Vec<Process> {
        install_crds(hub, "flux");
        let storage = hub.lab.dir.join("artifacts");
        std::fs::create_dir(&storage).unwrap();
        let storage = format!(
            "--storage-path={0} --storage-addr=127.0.0.1:{1} --storage-adv-addr=127.0.0.1:{1}",
            storage.display(),
            free_port()
        );
        let processes = vec![
            start(hub, "source-controller", &storage),
            match content.addons {
                Addons::Manifests(..) => start(hub, "kustomize-controller", "--concurrent-ssa=32"),
                Addons::Charts(..) => start(hub, "helm-controller", ""),
            },
        ];
        for target in targets {
            hub.create(&kubeconfig_secret(
                "default",
                &target.name,
                &target.kubeconfig,
            ));
        }
        for source in sources(content) {
            let source = hub.create(&source.with(json!({"spec": {"interval": LONG_INTERVAL}})));
            eventually_eq(|| hub.condition(&source, "Ready")["status"].clone(), "True");
        }
        processes
    }

    fn select(&self, hub: &Plane, target: &Target, content: &Content) {
        for delivery in deliveries(target, content) {
            hub.create(&delivery);
        }
    }

    /// Only on the cluster that drifts, since two cores could not keep that interval for all.
    fn enforce(&self, hub: &Plane, targets: &[Target], content: &Content) -> bool {
        for delivery in deliveries(&targets[0], content) {
            hub.patch(&delivery, &json!({"spec": {"interval": SHORT_INTERVAL}}));
        }
        true
    }
}

fn start(hub: &Plane, name: &str, own_flags: &str) -> Process {
    let flags = format!(
        "--metrics-addr=0 --health-addr=127.0.0.1:{} --concurrent=100 --kube-api-qps=5000 \
         --kube-api-burst=5000 {own_flags}",
        free_port()
    );
    start_program(hub, name, &flags)
}

fn sources(content: &Content) -> Vec<Value> {
    let source =
        |kind, name: &str, spec| object(SOURCES, kind, "default", name).with(json!({"spec": spec}));
    match &content.addons {
        Addons::Manifests(_, git) => {
            let spec = json!({"url": git.url(), "ref": {"branch": "main"}});
            vec![source("GitRepository", "lab", spec)]
        }
        Addons::Charts(all, repository) => {
            let reference = json!({"kind": "HelmRepository", "name": "lab"});
            let charts = all.iter().map(|chart| {
                let spec =
                    json!({"chart": chart.name, "version": chart.version, "sourceRef": reference});
                source("HelmChart", &chart.name, spec)
            });
            let index = source("HelmRepository", "lab", json!({"url": repository.url()}));
            std::iter::once(index).chain(charts).collect()
        }
    }
}

fn deliveries(target: &Target, content: &Content) -> Vec<Value> {
    let delivery = |addon: &str| {
        let (api_version, kind, spec) = match content.addons {
            Addons::Manifests(..) => (
                "kustomize.toolkit.fluxcd.io/v1",
                "Kustomization",
                json!({"sourceRef": {"kind": "GitRepository", "name": "lab"}, "path": addon, "prune": true}),
            ),
            Addons::Charts(..) => (
                "helm.toolkit.fluxcd.io/v2",
                "HelmRelease",
                json!({
                    "chartRef": {"kind": "HelmChart", "name": addon}, "driftDetection": {"mode": "enabled"},
                    "releaseName": addon, "targetNamespace": addon, "storageNamespace": "default",
                    "install": {
                        "createNamespace": true, "disableWait": true, "disableHooks": true,
                        "disableOpenAPIValidation": true,
                    },
                }),
            ),
        };
        let kubeconfig = json!({"secretRef": {"name": format!("{}-kubeconfig", target.name)}});
        let spec = spec.with(json!({"interval": LONG_INTERVAL, "kubeConfig": kubeconfig}));
        let name = format!("{}-{addon}", target.name);
        object(api_version, kind, "default", &name).with(json!({"spec": spec}))
    };
    content.names().into_iter().map(delivery).collect()
}
