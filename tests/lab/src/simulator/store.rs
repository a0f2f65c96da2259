//! One simulated cluster's objects, and the history that its watches read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::manifests::{With, labels, namespace, object};

pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

pub const KINDS: [Kind; 6] = [
    Kind {
        api_version: "v1",
        name: "Namespace",
        plural: "namespaces",
        namespaced: false,
    },
    Kind {
        api_version: "v1",
        name: "ConfigMap",
        plural: "configmaps",
        namespaced: true,
    },
    Kind {
        api_version: "v1",
        name: "Secret",
        plural: "secrets",
        namespaced: true,
    },
    Kind {
        api_version: "v1",
        name: "ServiceAccount",
        plural: "serviceaccounts",
        namespaced: true,
    },
    Kind {
        api_version: "rbac.authorization.k8s.io/v1",
        name: "ClusterRole",
        plural: "clusterroles",
        namespaced: false,
    },
    Kind {
        api_version: "simulated.example.org/v1",
        name: "Widget",
        plural: "widgets",
        namespaced: true,
    },
];

/// An object, or with an empty name a collection.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// An index into [`KINDS`].
    pub kind: usize,
    pub namespace: String,
    pub name: String,
}

impl Address {
    pub fn of(object: &Value) -> Self {
        let [namespace, name] =
            ["namespace", "name"].map(|it| object["metadata"][it].as_str().unwrap_or("").into());
        Self {
            kind: KINDS
                .iter()
                .position(|kind| object["kind"] == kind.name)
                .unwrap(),
            namespace,
            name,
        }
    }

    pub fn holds(&self, other: &Self) -> bool {
        self.kind == other.kind && (self.namespace.is_empty() || self.namespace == other.namespace)
    }
}

/// As text, which takes a tenth of the memory of a tree.
pub struct Stored {
    pub json: Box<str>,
    pub metadata: Box<str>,
    labels: Box<str>,
}

impl Stored {
    pub fn new(object: &Value) -> Arc<Self> {
        let labels = object["metadata"]["labels"]
            .as_object()
            .into_iter()
            .flatten();
        let labels: Vec<_> = labels
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap()))
            .collect();
        let [json, metadata] =
            [object, &object["metadata"]].map(|it| serde_json::to_string(it).unwrap().into());
        Arc::new(Self {
            json,
            metadata,
            labels: labels.join(",").into(),
        })
    }

    pub fn object(&self) -> Value {
        self.json.parse().unwrap()
    }

    /// A selector can only ask for equality.
    pub fn matches(&self, selector: &str) -> bool {
        selector
            .split_terminator(',')
            .all(|wanted| self.labels.split(',').any(|label| label == wanted))
    }
}

/// Its place in the history, from 1, is its resource version.
pub struct Change {
    pub address: Address,
    pub old: Option<Arc<Stored>>,
    pub new: Option<Arc<Stored>>,
}

pub struct Store {
    objects: BTreeMap<Address, Arc<Stored>>,
    pub history: Vec<Change>,
    /// For each kind.
    pub changed: [watch::Sender<()>; KINDS.len()],
}

/// What a new cluster has.
const NAMESPACES: [&str; 2] = ["default", "kube-system"];

impl Store {
    pub fn new() -> Self {
        let mut store = Self {
            objects: BTreeMap::new(),
            history: Vec::new(),
            changed: Default::default(),
        };
        for namespace in NAMESPACES
            .map(|name| namespace(name).with(labels(json!({"kubernetes.io/metadata.name": name}))))
        {
            store.put(&Address::of(&namespace), Some(namespace));
        }
        store
    }

    pub fn get(&self, address: &Address) -> Option<&Arc<Stored>> {
        self.objects.get(address)
    }

    pub fn has_namespace(&self, name: &str) -> bool {
        self.objects
            .contains_key(&Address::of(&object("v1", "Namespace", "", name)))
    }

    pub fn list<'a>(&'a self, collection: &'a Address) -> impl Iterator<Item = &'a Arc<Stored>> {
        self.objects
            .range(collection..)
            .take_while(|(it, _)| collection.holds(it))
            .map(|(_, stored)| stored)
    }

    /// Stores the object under the next version, or deletes it.
    pub fn put(&mut self, address: &Address, object: Option<Value>) -> Option<Arc<Stored>> {
        let new = object.map(|mut object| {
            let metadata = &mut object["metadata"];
            if metadata["uid"].is_null() {
                metadata["uid"] = json!(format!("{:036x}", fastrand::u128(..)));
                metadata["creationTimestamp"] = json!("2026-01-02T03:04:05Z");
            }
            metadata["resourceVersion"] = json!((self.history.len() + 1).to_string());
            Stored::new(&object)
        });
        let old = match &new {
            Some(new) => self.objects.insert(address.clone(), Arc::clone(new)),
            None => self.objects.remove(address),
        };
        self.history.push(Change {
            address: address.clone(),
            old,
            new: new.clone(),
        });
        self.changed[address.kind].send_replace(());
        new
    }

    pub fn changes(&self) -> usize {
        self.history.len() - NAMESPACES.len()
    }
}
