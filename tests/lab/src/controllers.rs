//! The real kube-controller-manager of one cluster.

use std::process::Command;

use crate::manifests::object;
use crate::{Plane, Process, eventually, program};

/// Left out are the controllers that need real nodes or a network, and the one that puts a
/// ConfigMap into every namespace, which only a real container would read.
const CONTROLLERS: [&str; 17] = [
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
];

/// Killed when dropped.
pub struct Controllers(Process);

impl Controllers {
    /// Waits until they are at work.
    pub(super) fn start(plane: &Plane) -> Self {
        let mut command = Command::new(program("kube-controller-manager"));
        // The audit log leaves out the administrator's requests.
        command.arg("--kubeconfig").arg(&plane.admin_kubeconfig);
        command.arg(format!("--controllers={}", CONTROLLERS.join(",")));
        command.args([
            "--leader-elect=false",
            // It listens on no port.
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
            // The default is a folder of the system, which it would create.
            "--flex-volume-plugin-dir=volume-plugins",
        ]);
        let name = format!("{}-controllers", plane.name);
        let mut process = Process::spawn(&plane.lab, name, &mut command);
        eventually(|| {
            assert!(!process.has_exited(), "kube-controller-manager exited");
            plane.has(&object("v1", "ServiceAccount", "default", "default"))
        });
        Self(process)
    }

    /// Freezes every controller of the cluster until the pause is dropped. Only for a cluster that
    /// no other test uses.
    pub fn pause(&self) -> Pause<'_> {
        self.0.signal("STOP");
        Pause(self)
    }

    pub(super) fn stop(&self) {
        self.0.signal("KILL");
    }
}

/// Lets the controllers go on when it is dropped.
#[must_use = "the controllers go on when this is dropped"]
pub struct Pause<'a>(&'a Controllers);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let Controllers(process) = self.0;
        process.signal("CONT");
    }
}
