//! Outfitter as a contender: one AddonSet with `Enforce` for each addon.

use serde_json::{Value, json};

use super::content::{Addons, Content};
use super::{Contender, Target, USER};
use crate::resource_sets::register;
use lab::manifests::{addon_set, cluster, config_map, labels};
use lab::{Daemon, Plane, Process, eventually_eq};

pub struct Outfitter;

impl Contender for Outfitter {
    fn name(&self) -> &'static str {
        "Outfitter"
    }

    fn prepare(&self, hub: &Plane, targets: &[Target], content: &Content) -> Vec<Process> {
        hub.install(&Plane::crds(&["--all"]));
        let daemon = match &content.addons {
            Addons::Manifests(..) => Daemon::start(hub, USER, &[]),
            Addons::Charts(_, repository) => Daemon::start(hub, USER, &[&repository.flag()]),
        };
        for target in targets {
            register(hub, &target.name, &target.kubeconfig, false);
        }
        for (name, entry) in content.names().into_iter().zip(entries(hub, content)) {
            let spec = json!({"strategy": "Enforce", "resources": [entry]});
            let set = hub.create(&addon_set("default", name, &[], spec));
            let reason = || hub.condition(&set, "Ready")["reason"].clone();
            eventually_eq(reason, "NoClusters");
        }
        vec![daemon.into()]
    }

    fn select(&self, hub: &Plane, target: &Target, _: &Content) {
        let selected = labels(json!({"addons": "yes"}));
        hub.patch(&cluster("default", &target.name), &selected);
    }

    fn enforce(&self, _: &Plane, _: &[Target], _: &Content) -> bool {
        true
    }
}

/// Each addon's entry in `resources`. Manifests are put in ConfigMaps for that.
fn entries(hub: &Plane, content: &Content) -> Vec<Value> {
    match &content.addons {
        Addons::Manifests(all, _) => all.iter().map(|addon| {
            hub.create(&config_map("default", &addon.name, json!({"all": addon.text})));
            json!({"kind": "ConfigMap", "name": addon.name})
        }).collect(),
        Addons::Charts(all, repository) => all.iter().map(|chart| {
            json!({
                "kind": "Chart", "name": chart.name, "url": repository.url(), "version": chart.version,
                "release": {"namespace": chart.name, "skipHooks": true},
            })
        }).collect(),
    }
}
