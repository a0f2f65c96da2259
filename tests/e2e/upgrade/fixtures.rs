//! Putting what a release stored into the lab's clusters.

use std::collections::HashMap;
use std::path::Path;

use crate::case::*;

/// One folder of `tests/fixtures`, once it is loaded.
pub struct Fixtures {
    /// The objects of the hub, with the UIDs that they have in the lab.
    pub hub: Vec<Value>,
}

impl Fixtures {
    /// Stores each object as it was captured. The hub must have no garbage collector yet, since
    /// owners come last.
    pub fn load(folder: &str, case: &Case) -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fixtures")
            .join(folder);
        let [hub, east, west] = ["hub", "east", "west"]
            .map(|name| std::fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap());
        let files = [(case.hub, &hub), (case.east, &east), (case.west, &west)];

        // Only a server can choose a UID, and the records name UIDs. So all is created first, and
        // completed after.
        let mut new_uids = HashMap::new();
        for (plane, yaml) in files {
            for object in documents(yaml.as_bytes()) {
                new_uids.insert(uid_of(&object), uid_of(&create(plane, &object)));
            }
        }
        let with_new_uids = |yaml: &str| {
            let replaced = new_uids
                .iter()
                .fold(yaml.to_owned(), |yaml, (old, new)| yaml.replace(old, new));
            documents(replaced.as_bytes())
        };
        let hub_objects = with_new_uids(&hub);
        for object in &hub_objects {
            restore_records(case.hub, object);
        }
        for (plane, yaml) in files {
            for object in with_new_uids(yaml)
                .iter()
                .filter(|it| it["kind"] != "Namespace")
            {
                restore_field_managers(plane, object);
            }
        }
        Self { hub: hub_objects }
    }

    pub fn on_hub<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.hub.iter().filter(move |object| object["kind"] == kind)
    }

    #[track_caller]
    pub fn named<'a>(&'a self, kind: &'a str, name: &str) -> &'a Value {
        self.on_hub(kind)
            .find(|object| object["metadata"]["name"] == name)
            .unwrap()
    }
}

fn uid_of(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap().into()
}

/// Returns the stored object. `kube-system` is there already.
fn create(plane: &Plane, captured: &Value) -> Value {
    if plane.has(captured) {
        return plane.get(captured);
    }
    let unset = json!({"uid": null, "resourceVersion": null, "managedFields": null, "ownerReferences": null});
    let mut object = captured
        .clone()
        .with(json!({"metadata": unset, "status": null}));
    if object["kind"] == "Job" {
        // The server makes these from the Job's UID.
        object = object.with(json!({"spec": {"selector": null, "template": {"metadata": null}}}));
    }
    let created = plane.create(&object);
    // A controller that writes later would race with the restoring of the field managers.
    if object["kind"] == "Deployment" {
        plane.await_rollout(&object);
    } else if object["kind"] == "Job" {
        eventually(|| plane.condition(&object, "Complete")["status"] == "True");
    }
    created
}

/// Restores what may name a UID, and the status.
fn restore_records(hub: &Plane, object: &Value) {
    let metadata = &object["metadata"];
    hub.patch(
        object,
        &json!({
            "metadata": {
                "annotations": metadata["annotations"],
                "finalizers": metadata["finalizers"],
                "ownerReferences": metadata["ownerReferences"],
            },
            "spec": object["spec"],
        }),
    );
    if object["status"].is_object() {
        // Without the conditions, a test can tell that today's daemon has come to them by itself.
        let status = object["status"].clone().with(json!({"conditions": null}));
        hub.try_patch(object, "/status", &json!({"status": status}))
            .unwrap();
    }
}

/// In a write of its own, since the server gives every field that a write changes to the writer.
fn restore_field_managers(plane: &Plane, object: &Value) {
    let managed_fields = &object["metadata"]["managedFields"];
    plane.patch(
        object,
        &json!({"metadata": {"managedFields": managed_fields}}),
    );
    assert_eq!(managers(&plane.get(object)), managers(object));
}
