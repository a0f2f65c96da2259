//! AddonSets.

mod commands;
mod drift;
mod health;
mod ownership;
mod records;
mod removal;
mod rollout;
mod sources;

use std::process::{Command, Output};

use crate::case::*;

impl Case {
    /// A case with a running daemon, the canary `east`, and `west`.
    pub fn pair() -> (Self, Daemon) {
        let (case, daemon) = Self::running();
        case.register(case.west);
        case.label("east", json!({"ring": "canary"}));
        (case, daemon)
    }

    /// Creates a source and an AddonSet, both called `name`, and returns the set.
    pub fn addons(&self, name: &str, spec: Value, objects: &[&Value]) -> Value {
        let source = self.hub.create(&source(self.ns, name, objects));
        self.hub.create(&addon_set(self.ns, name, &[&source], spec))
    }

    /// Like [`Self::addons`], and waits until it is ready.
    #[track_caller]
    pub fn ready_addons(&self, name: &str, spec: Value, objects: &[&Value]) -> Value {
        let set = self.addons(name, spec, objects);
        self.state_is(&set, "Ready", "");
        set
    }

    pub fn respec(&self, set: &Value, spec: Value) {
        self.hub.patch(set, &Value::from_iter([("spec", spec)]));
    }

    pub fn label(&self, name: &str, change: Value) {
        self.hub.patch(&cluster(self.ns, name), &labels(change));
    }

    /// Waits for `Ready` to be about the present generation, with this reason and with `words` in its message.
    #[track_caller]
    pub fn state_is(&self, set: &Value, reason: &str, words: &str) {
        let other = || {
            let live = self.hub.get(set);
            let ready = find(&live["status"]["conditions"], "type", "Ready");
            let is_current = ready["observedGeneration"] == live["metadata"]["generation"];
            let fits = is_current
                && ready["reason"] == reason
                && ready["message"].as_str().unwrap().contains(words);
            (!fits).then(|| ready.to_string())
        };
        eventually_eq(other, None::<String>);
    }

    pub fn addon_binding(&self, cluster: &str) -> Value {
        self.hub.get(&object(
            "outfitter.dev/v1alpha1",
            "AddonSetBinding",
            self.ns,
            &format!("cluster-{cluster}"),
        ))
    }

    /// A Deployment with this image.
    pub fn app(&self, image: &str) -> Value {
        let containers = json!([{"name": "app", "image": image}]);
        workload("Deployment", self.ns, "app")
            .with(json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    }

    pub fn image(&self, plane: &Plane) -> Value {
        plane.get(&self.app(""))["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    }

    pub fn job(&self, image: &str) -> Value {
        let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]}});
        object("batch/v1", "Job", self.ns, "job").with(json!({"spec": {"template": pod}}))
    }

    #[track_caller]
    pub fn event(&self, reason: &str, words: &str) {
        eventually(|| {
            self.events()
                .iter()
                .any(|it| it["reason"] == reason && it["message"].as_str().unwrap().contains(words))
        });
    }

    /// Runs a command against this case's namespace, with `input` on its standard input.
    pub fn outfitter(&self, arguments: &str, input: &str) -> Output {
        let mut command = Command::new(binary());
        command
            .args(arguments.split(' '))
            .args(["-n", self.ns, "--kubeconfig"])
            .arg(&self.hub.admin_kubeconfig);
        run(&mut command, input)
    }
}

fn uid(plane: &Plane, object: &Value) -> Value {
    plane.get(object)["metadata"]["uid"].clone()
}

/// Deletes at once an object whose kind would wait for a garbage collector.
fn delete_now(plane: &Plane, object: &Value) {
    let options = json!({"propagationPolicy": "Background"});
    plane
        .request(
            "DELETE",
            &plane.path(object).unwrap(),
            "application/json",
            &options,
        )
        .unwrap();
}

fn finish_job(plane: &Plane, job: &Value, succeeds: bool) {
    eventually(|| plane.has(job));
    let (now, types) = (
        "2026-01-01T00:00:00Z",
        if succeeds {
            ["SuccessCriteriaMet", "Complete"]
        } else {
            ["FailureTarget", "Failed"]
        },
    );
    let conditions = types.map(|type_| json!({"type": type_, "status": "True"}));
    let status = json!({"startTime": now, "completionTime": succeeds.then_some(now), "conditions": conditions});
    plane
        .try_patch(job, "/status", &json!({"status": status}))
        .unwrap();
}

fn selecting(key: &str, value: &str) -> Value {
    json!({"clusterSelector": {"matchLabels": {key: value}}})
}
