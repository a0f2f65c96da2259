//! A stand-in for the scheduler and for the kubelets of all of a cluster's nodes.
//!
//! It runs nothing. It binds each Pod to a node, reports the status that a kubelet would, and
//! confirms deletions, so that the real workload controllers have something to act on. Pods get no
//! address, so nothing ever dials one.
//!
//! `behaviour` has what an image can do, `status` turns that into a Pod's status, `scheduling`
//! picks nodes, and `worker` is the loop that watches and writes.

mod behaviour;
mod scheduling;
mod status;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

pub use self::behaviour::Behaviour;
use self::worker::Worker;
use crate::Api;
use crate::manifests::{With, labels, object};

/// Works until it is dropped.
pub struct Kubelet {
    worker: Arc<Worker>,
}

impl Kubelet {
    /// The cluster has no nodes until [`Self::add_node`] is called.
    pub fn start(api: Api) -> Self {
        Self {
            worker: Worker::start(api),
        }
    }

    /// Adds a ready Linux node with these labels besides the usual ones, and returns it.
    pub fn add_node(&self, name: &str, own_labels: Value) -> Value {
        let api = &self.worker.api;
        let usual_labels = json!({
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        });
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let node = object("v1", "Node", "", name)
            .with(labels(usual_labels.with(own_labels)))
            .with(ready);
        api.create(&node);
        // Admission taints a new node as not ready. The controller that lifts the taint wants
        // heartbeats, and is off.
        api.patch(&node, &json!({"spec": {"taints": null}}));
        api.get(&node)
    }

    /// Makes an image behave like this in one namespace, whatever its tag says, also in Pods that
    /// already run.
    pub fn set_behaviour(&self, namespace: &str, image: &str, behaviour: Behaviour) {
        let key = (namespace.to_owned(), image.to_owned());
        self.worker.behaviours.lock().insert(key, behaviour);
        self.worker.has_news.store(true, Relaxed);
    }

    /// Leaves the Pods of a namespace as they are until the hold is dropped: none starts, ends or
    /// is removed.
    pub fn hold(&self, namespace: &str) -> Hold<'_> {
        let is_new = self.worker.held.lock().insert(namespace.to_owned());
        assert!(is_new, "{namespace} is already held");
        Hold {
            kubelet: self,
            namespace: namespace.to_owned(),
        }
    }

    pub(super) fn stop(&self) {
        self.worker.stopped.store(true, Relaxed);
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Releases a namespace's Pods when it is dropped.
#[must_use = "the Pods are released when this is dropped"]
pub struct Hold<'a> {
    kubelet: &'a Kubelet,
    namespace: String,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let worker = &self.kubelet.worker;
        worker.held.lock().remove(&self.namespace);
        worker.has_news.store(true, Relaxed);
    }
}

/// The items of a JSON list. A list that is absent has none.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
