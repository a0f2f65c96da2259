//! The loop that watches Pods and nodes, and takes each Pod one step further.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Behaviour, scheduling, status};
use crate::manifests::{With, object};
use crate::{Api, Refusal};

const ROUND: Duration = Duration::from_millis(50);
const LONGEST_REST: Duration = Duration::from_secs(1);
const JSON: &str = "application/json";

/// Objects by UID, as a watch last reported them.
type Cache = Mutex<BTreeMap<String, Value>>;

pub struct Worker {
    pub api: Api,
    /// By namespace and image.
    pub behaviours: Mutex<HashMap<(String, String), Behaviour>>,
    /// The namespaces whose Pods are left alone.
    pub held: Mutex<HashSet<String>>,
    /// Set when a Pod, a node, a behaviour or a hold has changed.
    pub has_news: AtomicBool,
    pub stopped: AtomicBool,
    pods: Cache,
    nodes: Cache,
}

enum Step {
    Bind { node: Value },
    Report { status: Value },
    Remove,
}

impl Worker {
    pub fn start(api: Api) -> Arc<Self> {
        let worker = Arc::new(Self {
            api,
            behaviours: Mutex::default(),
            held: Mutex::default(),
            has_news: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            pods: Cache::default(),
            nodes: Cache::default(),
        });
        let tasks: [fn(&Self); 3] = [
            |worker| worker.watch("pods", &worker.pods),
            |worker| worker.watch("nodes", &worker.nodes),
            Self::advance_pods,
        ];
        for task in tasks {
            let worker = Arc::clone(&worker);
            spawn(move || {
                while !worker.stopped.load(Relaxed) {
                    task(&worker);
                    sleep(ROUND);
                }
            });
        }
        worker
    }

    /// Fills the cache until the watch ends, which it does within the client's deadline.
    fn watch(&self, plural: &str, cache: &Cache) {
        // From version 0, a watch starts with all that exists.
        let path = format!("/api/v1/{plural}?watch=true&resourceVersion=0&timeoutSeconds=45");
        cache.lock().clear();
        // If the server is away, the next watch catches up.
        let Ok(events) = self.api.events(&path) else {
            return;
        };
        for mut event in events {
            let object = event["object"].take();
            let Some(uid) = object["metadata"]["uid"].as_str() else {
                return;
            };
            if event["type"] == "DELETED" {
                cache.lock().remove(uid);
            } else {
                cache.lock().insert(uid.to_owned(), object);
            }
            self.has_news.store(true, Relaxed);
        }
    }

    /// Looks at the Pods if anything has happened. Otherwise it waits a while first, for slow
    /// images and failed requests.
    fn advance_pods(&self) {
        let began = Instant::now();
        while !self.has_news.swap(false, Relaxed) && began.elapsed() < LONGEST_REST {
            sleep(ROUND);
        }
        let steps: Vec<_> = self
            .pods
            .lock()
            .values()
            .filter_map(|pod| Some((self.next_step(pod)?, pod.clone())))
            .collect();
        for (step, pod) in steps {
            match self.take(step, &pod) {
                // The Pod has changed or gone, or the server is away. The next round sees which.
                Ok(_) | Err(Refusal(0 | 404 | 409 | 429 | 500.., _)) => {}
                Err(Refusal(_, message)) => eprintln!("the lab's kubelet was refused: {message}"),
            }
        }
    }

    fn next_step(&self, pod: &Value) -> Option<Step> {
        let metadata = &pod["metadata"];
        let namespace = metadata["namespace"].as_str()?;
        if self.held.lock().contains(namespace) {
            return None;
        }
        let is_deleted = metadata["deletionTimestamp"].is_string();
        // Once the grace period is over, only finalizers keep the Pod.
        if is_deleted && metadata["deletionGracePeriodSeconds"] == 0 {
            return None;
        }
        if status::has_ended(pod) {
            return is_deleted.then_some(Step::Remove);
        }
        let status = if is_deleted {
            status::stopped(pod)
        } else if pod["spec"]["nodeName"].is_string() {
            status::running(pod, |image| self.behaviour(namespace, image))
        } else if let Some(node) = self.node_for(pod) {
            return Some(Step::Bind { node });
        } else {
            status::unschedulable(pod)
        };
        (status != pod["status"]).then_some(Step::Report { status })
    }

    fn behaviour(&self, namespace: &str, image: &str) -> Behaviour {
        let key = (namespace.to_owned(), image.to_owned());
        let chosen = self.behaviours.lock().get(&key).copied();
        chosen.unwrap_or_else(|| Behaviour::by_tag(image))
    }

    /// The name of a node that the Pod fits.
    fn node_for(&self, pod: &Value) -> Option<Value> {
        let nodes = self.nodes.lock();
        let node = nodes.values().find(|node| scheduling::fits(pod, node))?;
        Some(node["metadata"]["name"].clone())
    }

    /// Each request names the Pod's UID, since a `StatefulSet` gives the next Pod the same name.
    fn take(&self, step: Step, pod: &Value) -> Result<Value, Refusal> {
        let path = self.api.path(pod)?;
        let uid = &pod["metadata"]["uid"];
        match step {
            Step::Bind { node } => {
                let name = pod["metadata"]["name"].as_str().unwrap();
                let binding = object("v1", "Binding", "", name)
                    .with(json!({"metadata": {"uid": uid}, "target": {"name": node}}));
                let path = format!("{path}/binding");
                self.api.request("POST", &path, JSON, &binding)
            }
            Step::Report { status } => {
                let mut reported = pod.clone();
                reported["status"] = status;
                let path = format!("{path}/status?fieldManager=kubelet");
                self.api.request("PUT", &path, JSON, &reported)
            }
            Step::Remove => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                self.api.request("DELETE", &path, JSON, &options)
            }
        }
    }
}
