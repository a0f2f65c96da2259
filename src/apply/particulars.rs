//! What the planner must know of an object of one of a few kinds, beyond its metadata and health.

use serde_json::Value;

use super::health::{Workload, items};
use crate::api::{Kind, builtin};
use crate::client::watch::Detail;
use crate::payload::{Identity, Manifest, digest};

/// The scheduler sets this on a claim once a Pod needs it.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub enum Particulars {
    #[default]
    None,
    Workload(Box<Workload>),
    /// A claim that has no volume, and that no Pod has asked for.
    UnusedClaim {
        class: String,
    },
    /// A StorageClass that makes a volume only for a Pod.
    ClassThatWaitsForConsumers,
    /// A CRD.
    Definition {
        group: String,
        kind: String,
    },
    Service(Vec<Address>),
    /// A Secret to which someone has applied `stringData`: those keys, each with a digest of its
    /// value. Such an apply changes `data` and takes no field from its owner.
    Overwritable(Vec<(String, String)>),
}

/// What only one Service of a cluster can have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    ClusterIp(String),
    NodePort(u64),
}

impl Particulars {
    pub fn of(kind: &Kind, object: &Value) -> Self {
        let spec = &object["spec"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match (Kind::group_of(&kind.api_version), kind.name.as_str()) {
            ("", "Secret") => overwritable_keys(object),
            ("", "Service") => Self::Service(Address::all_of(object)),
            ("", "PersistentVolumeClaim") if is_unused(object) => Self::UnusedClaim {
                class: text(&spec["storageClassName"]),
            },
            ("storage.k8s.io", "StorageClass")
                if object["volumeBindingMode"] == "WaitForFirstConsumer" =>
            {
                Self::ClassThatWaitsForConsumers
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Self::Definition {
                group: text(&spec["group"]),
                kind: text(&spec["names"]["kind"]),
            },
            _ => Workload::of(kind, object).map_or(Self::None, |it| Self::Workload(it.into())),
        }
    }

    /// Whether an apply of `stringData` has given a key of the Secret another value than `manifest`.
    /// `ignored` are JSON pointers to the fields that are left to others.
    pub fn is_overwritten(&self, manifest: &Manifest, ignored: &[String]) -> bool {
        let Self::Overwritable(keys) = self else {
            return false;
        };
        let wanted = &manifest.object()["data"];
        let is_ignored = |key: &str| {
            (ignored.iter()).any(|path| path == "/data" || path.strip_prefix("/data/") == Some(key))
        };
        (keys.iter())
            .filter(|(key, _)| !is_ignored(key))
            .any(|(key, live)| wanted[key].is_string() && value_digest(&wanted[key]) != *live)
    }

    /// How much of an object must be read to find its drift.
    pub fn detail_of_drift(api_version: &str, kind: &str) -> Detail {
        if api_version == builtin::SECRET.api_version && kind == builtin::SECRET.name {
            Detail::Whole
        } else {
            Detail::Metadata
        }
    }

    /// How much of an object must be read to plan a write of it.
    pub fn detail_before_writing(object: &Identity) -> Detail {
        if object.is("apps", "DaemonSet") {
            Detail::Whole
        } else {
            Detail::Metadata
        }
    }

    /// How much of an object must be read to decide whether it may be deleted, or how it has fared
    /// as a hook.
    pub fn detail_before_deleting(kind: &Kind) -> Detail {
        let runs_once =
            *kind == *builtin::POD || (kind.api_version == "batch/v1" && kind.name == "Job");
        if runs_once || *kind == *builtin::CRD || *kind == *builtin::SERVICE {
            Detail::Whole
        } else {
            Detail::Metadata
        }
    }
}

fn overwritable_keys(secret: &Value) -> Particulars {
    let applied = items(&secret["metadata"]["managedFields"])
        .iter()
        .filter_map(|entry| entry["fieldsV1"]["f:stringData"].as_object());
    let keys: Vec<_> = applied
        .flat_map(serde_json::Map::keys)
        .filter_map(|step| step.strip_prefix("f:"))
        .map(|key| (key.to_owned(), value_digest(&secret["data"][key])))
        .collect();
    if keys.is_empty() {
        Particulars::None
    } else {
        Particulars::Overwritable(keys)
    }
}

/// The server drops the line breaks in base64.
fn value_digest(base64: &Value) -> String {
    digest::of::<32>([base64
        .as_str()
        .unwrap_or_default()
        .replace(['\r', '\n'], "")])
}

fn is_unused(claim: &Value) -> bool {
    claim["spec"]["storageClassName"].is_string()
        && claim["spec"]["volumeName"].is_null()
        && claim["metadata"]["annotations"][SELECTED_NODE].is_null()
}

impl Address {
    /// Those that a live Service has, or that its manifest asks for.
    pub fn all_of(service: &Value) -> Vec<Self> {
        let spec = &service["spec"];
        let ips = items(&spec["clusterIPs"])
            .iter()
            .chain([&spec["clusterIP"]])
            .filter_map(Value::as_str)
            .filter(|ip| !matches!(*ip, "" | "None"))
            .map(|ip| Self::ClusterIp(ip.into()));
        let ports = items(&spec["ports"])
            .iter()
            .map(|port| &port["nodePort"])
            .chain([&spec["healthCheckNodePort"]])
            .filter_map(Value::as_u64)
            .filter(|port| *port != 0)
            .map(Self::NodePort);
        ips.chain(ports).collect()
    }

    /// Takes these addresses out of a Service's manifest, so that the server would choose others.
    pub(super) fn leave_out(addresses: &[Self], service: &mut Value) {
        let Some(spec) = service.get_mut("spec").and_then(Value::as_object_mut) else {
            return;
        };
        let is_given = |value: &Value| {
            addresses.iter().any(|address| match address {
                Self::ClusterIp(ip) => value == ip || items(value).iter().any(|one| one == ip),
                Self::NodePort(port) => value == port,
            })
        };
        spec.retain(|field, value| {
            !matches!(
                field.as_str(),
                "clusterIP" | "clusterIPs" | "healthCheckNodePort"
            ) || !is_given(value)
        });
        let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
        for port in ports.into_iter().flatten().filter_map(Value::as_object_mut) {
            port.retain(|field, value| field != "nodePort" || !is_given(value));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_given_addresses_leave_a_manifest() {
        let ports = json!([{"port": 30001, "nodePort": 30001}, {"port": 2, "nodePort": 30002}]);
        let mut service = json!({"spec": {"clusterIP": "10.0.0.9", "ports": ports}});
        let given = [
            Address::ClusterIp("10.0.0.9".into()),
            Address::NodePort(30001),
        ];
        Address::leave_out(&given, &mut service);
        assert_eq!(Address::all_of(&service), [Address::NodePort(30002)]);
        assert_eq!(service["spec"]["ports"][0], json!({"port": 30001}));
    }
}
