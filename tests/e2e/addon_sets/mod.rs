//! AddonSets.

mod commands;
mod drift;
mod gate;
mod health;
mod hooks;
mod ownership;
mod records;
mod removal;
mod rollout;
mod sources;
mod sparing;
mod survival;

use std::process::Output;

use crate::case::*;

/// Shortens the wait before pruning. Not for a test in which an object moves from one source to
/// another.
const QUICK_PRUNING: &str = "prune-quiet=500ms";
/// Shortens the wait before a withdrawal. Not for a test in which several clusters leave together.
const QUICK_WITHDRAWAL: &str = "withdrawal-quiet=300ms";

impl Case {
    /// A case with a running daemon, the canary `east`, and `west`.
    pub fn pair() -> (Self, Daemon) {
        Self::pair_with("")
    }

    /// Like [`Self::pair`], with shorter timers.
    pub fn pair_with(timings: &str) -> (Self, Daemon) {
        let (case, daemon) = Self::running_with(timings);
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

    /// Waits for `Ready` to be about the present generation, with this reason and with `words` in
    /// its message.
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
    pub fn app(&self, app_image: &str) -> Value {
        workload("Deployment", self.ns, "app").with(image(app_image))
    }

    pub fn image(&self, plane: &Plane) -> Value {
        plane.get(&self.app(""))["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    }

    pub fn job(&self, image: &str) -> Value {
        job(self.ns, "job", image)
    }

    /// Has a new set, with `spec` merged into its own, prune an object from each of the `planes`.
    ///
    /// Pruning waits for the sources to stand still. After this, every such wait that began earlier
    /// is over.
    #[track_caller]
    fn prune_a_sentinel(&self, spec: Value, planes: &[&Plane]) {
        let [a, b, sentinel] = ["guard-a", "guard-b", "sentinel"].map(|name| self.item(name, "1"));
        self.ready_addons(
            "sentinel",
            spec.with(json!({"prune": true})),
            &[&a, &b, &sentinel],
        );
        self.rewrite("sentinel", &[&a, &b]);
        eventually(|| planes.iter().all(|plane| !plane.has(&sentinel)));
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
        let mut command = outfitter();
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

/// Deletes a Job and its Pods, as kubectl does. By default the server would orphan the Pods.
fn delete_job(plane: &Plane, job: &Value) {
    delete_with(plane, job, "Background");
}

/// Waits until the Job has the condition `Complete` or `Failed`.
#[track_caller]
fn await_job(plane: &Plane, job: &Value, outcome: &str) {
    eventually_eq(|| plane.condition(job, outcome)["status"].clone(), "True");
}

fn health_timeout(timeout: &str) -> Value {
    json!({"health": {"timeout": timeout}})
}

fn selecting(key: &str, value: &str) -> Value {
    json!({"clusterSelector": {"matchLabels": {key: value}}})
}

/// The names of what the daemon has asked `east` to delete, in order.
fn deletes(case: &Case) -> Vec<String> {
    let name_in = |uri: &str| {
        let path = uri.split('?').next().unwrap();
        path.rsplit('/').next().unwrap().to_owned()
    };
    let writes = case.east.writes(case.ns);
    let deletes = writes.iter().filter(|write| write.verb == "delete");
    deletes.map(|write| name_in(&write.uri)).collect()
}
