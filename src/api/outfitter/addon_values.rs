//! The entries of an AddonSet's `spec.valuesFrom`: objects that its templates read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::addon_source::DNS_LABEL;
use crate::api::source::{SourceKind, SourceRef};

pub const IDENTIFIER: &str = "^[A-Za-z_][A-Za-z0-9_]*$";

/// An object that is read for each cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.from == 'Workload' || self.kind in ['ConfigMap', 'Secret'] && !has(self.__namespace__)",
        "message": "a value from the Hub is a ConfigMap or Secret, and has no namespace",
    },
    {
        "rule": "self.from == 'Hub' || has(self.apiVersion)",
        "message": "a value from the Workload needs an apiVersion",
    },
]))]
pub struct ValueSource {
    /// Templates read it as values.NAME, so this has only letters, digits and underscores.
    #[serde(rename = "as")]
    #[schemars(length(max = 63), pattern(IDENTIFIER))]
    pub alias: String,
    /// Hub, the default, gives the decoded data of a ConfigMap or Secret in the namespace of the
    /// cluster's target. A Secret needs the type addons.cluster.x-k8s.io/resource-set. Workload
    /// gives a whole object of the cluster itself.
    #[serde(default)]
    pub from: ValueOrigin,
    /// The object's API group and version. Only Workload needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub api_version: Option<String>,
    /// The object's kind.
    #[schemars(length(min = 1, max = 63))]
    pub kind: String,
    /// The object's namespace on the workload cluster. Without one, it is the namespace default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// The object's name. It may have expressions over `cluster`, as a template does.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// If true, has(values.NAME) is false where the object is missing. If false, the default, the
    /// set fails on such a cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ValueOrigin {
    #[default]
    Hub,
    Workload,
}

impl ValueSource {
    /// `None` unless it is a ConfigMap or Secret on the hub.
    pub fn hub_kind(&self) -> Option<SourceKind> {
        let mut kinds = SourceKind::ALL.into_iter();
        kinds.find(|kind| self.from == ValueOrigin::Hub && kind.served().name == self.kind)
    }

    pub fn differs_by_cluster(&self) -> bool {
        self.name.contains("${")
    }

    /// Whether it may be this object of the hub for some cluster.
    pub fn may_name(&self, source: &SourceRef) -> bool {
        let fits = match self.name.split_once("${").zip(self.name.rsplit_once('}')) {
            Some(((prefix, _), (_, suffix))) => {
                source.name.starts_with(prefix) && source.name.ends_with(suffix)
            }
            None => source.name == self.name,
        };
        fits && self.hub_kind() == Some(source.kind)
    }
}
