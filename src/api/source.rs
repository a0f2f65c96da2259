//! How a set of either kind names the hub objects that hold its manifests.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, builtin};

/// A source: a ConfigMap or Secret whose values are manifests in YAML or JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SourceRef {
    /// The source's kind: ConfigMap or Secret. A Secret must have the type
    /// addons.cluster.x-k8s.io/resource-set.
    pub kind: SourceKind,
    /// The source's name. It must be in the same namespace as the set.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

impl fmt::Display for SourceRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.served().name, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum SourceKind {
    Secret,
    ConfigMap,
}

impl SourceKind {
    pub const ALL: [Self; 2] = [Self::Secret, Self::ConfigMap];

    pub fn served(self) -> &'static Kind {
        match self {
            Self::Secret => &builtin::SECRET,
            Self::ConfigMap => &builtin::CONFIG_MAP,
        }
    }
}
