//! Which object a manifest describes.

use std::fmt;

use serde_json::Value;

use crate::api::{Key, Kind};

/// Whether the objects of a kind live in a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scoping {
    Namespaced,
    ClusterWide,
}

impl Scoping {
    pub fn of(kind: &Kind) -> Self {
        if kind.namespaced {
            Self::Namespaced
        } else {
            Self::ClusterWide
        }
    }
}

/// An object's group, kind, namespace and name. It is the same in every API version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    /// The namespace is empty for a built-in kind that is cluster-scoped. For a custom kind it is
    /// as the manifest wrote it, since only the cluster knows that kind's scope.
    pub key: Key,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

impl Identity {
    /// What an object that has not been checked says of itself. What it does not say is empty.
    pub fn as_written(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let metadata = &object["metadata"];
        Self {
            group: Kind::group_of(&text(&object["apiVersion"])).to_owned(),
            kind: text(&object["kind"]),
            key: Key::new(text(&metadata["namespace"]), text(&metadata["name"])),
        }
    }

    /// Where the object lives if its kind is namespaced: in `default`, unless it names another.
    pub fn place(&self) -> Key {
        if self.key.namespace.is_empty() {
            Key::new("default", &self.key.name)
        } else {
            self.key.clone()
        }
    }

    /// Whether both name one object. For a namespaced kind, no namespace means `default`. For a
    /// cluster-scoped kind, the namespace is ignored.
    pub fn is_same(&self, other: &Self, scoping: Scoping) -> bool {
        self.is(&other.group, &other.kind)
            && self.key.name == other.key.name
            && (scoping == Scoping::ClusterWide || self.place() == other.place())
    }

    /// Whether the object is of this group and kind.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.group == group && self.kind == kind
    }
}
