//! Clusters that are in use: filled by installers, and edited by hand. Most tests run once for each
//! kind that delivers, since they share one engine.

mod hand_edits;
mod installers;
mod manifests;
mod plan;

use crate::case::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Via {
    AddonSet,
    ResourceSet,
    Object,
}

const EVERY_KIND: [Via; 3] = [Via::AddonSet, Via::ResourceSet, Via::Object];
const KINDS_THAT_REPAIR: [Via; 2] = [Via::AddonSet, Via::Object];

/// One manifest that a daemon of its own has delivered to `east`.
struct Delivered {
    case: Case,
    via: Via,
    /// The set or the Object.
    owner: Value,
    _daemon: Daemon,
}

impl Delivered {
    fn new(case: Case, via: Via, manifest: &Value) -> Self {
        println!("through a {via:?}");
        let Case { hub, ns, .. } = case;
        let daemon = case.start(&[]);
        case.register(case.east);
        let owner = match via {
            Via::AddonSet => case.ready_addons("app", json!({"strategy": "Enforce"}), &[manifest]),
            Via::ResourceSet => {
                let set = case.publish("app", RECONCILE, &[manifest]);
                case.reason(&set, "Applied");
                set
            }
            Via::Object => {
                let namespaced = json!({"apiVersion": NAMESPACED, "metadata": {"namespace": ns}});
                hub.create(&provider_config("east", ns, "east").with(namespaced.clone()));
                let spec = json!({"watch": true, "providerConfigRef": {"kind": "ProviderConfig"}});
                let mut object = managed("app", "east", manifest).with(namespaced);
                object = object.with(json!({"spec": spec}));
                object["spec"]["forProvider"]["manifest"] = manifest.clone();
                let object = hub.create(&object);
                eventually_eq(|| hub.condition(&object, "Ready")["status"].clone(), "True");
                object
            }
        };
        Self {
            case,
            via,
            owner,
            _daemon: daemon,
        }
    }

    fn update(&self, manifest: &Value) {
        if self.via != Via::Object {
            return self.case.rewrite("app", &[manifest]);
        }
        let hub = self.case.hub;
        let patch = json!([{"op": "add", "path": "/spec/forProvider/manifest", "value": manifest}]);
        let url = hub.path(&self.owner).unwrap();
        hub.request("PATCH", &url, "application/json-patch+json", &patch)
            .unwrap();
    }

    /// Waits for a condition of the set or the Object to have these words.
    #[track_caller]
    fn reports(&self, words: &str) {
        let other = || {
            let conditions = self.case.hub.get(&self.owner)["status"]["conditions"].to_string();
            Some(conditions).filter(|conditions| !conditions.contains(words))
        };
        eventually_eq(other, None::<String>);
    }
}

/// A Deployment whose Pod has this spec.
fn app(case: &Case, pod: Value) -> Value {
    let mut app = case.app("app:1");
    app["spec"]["template"]["spec"] = pod;
    app
}

/// A container with `more` merged in.
fn container(name: &str, more: Value) -> Value {
    json!({"name": name, "image": "app:1"}).with(more)
}

fn variables(names: &[&str]) -> Value {
    let variable = |name: &&str| json!({"name": name, "value": "1"});
    names.iter().map(variable).collect()
}

fn live_pod(case: &Case) -> Value {
    case.east.get(&case.app(""))["spec"]["template"]["spec"].clone()
}

fn kubectl_apply(plane: &Plane, flags: &[&str], objects: &[&Value]) {
    plane.kubectl(&[&["apply", "-f", "-"], flags].concat(), &stream(objects));
}
