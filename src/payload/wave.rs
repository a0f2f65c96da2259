//! The order in which objects reach a cluster.

use serde_json::Value;

/// Waves go one after another; the objects within one go in parallel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wave {
    /// Namespaces and CRDs.
    Definitions,
    /// Accounts, RBAC, configuration and classes: what a Pod needs in order to be admitted and to
    /// start.
    Foundations,
    /// Workloads, custom resources and every kind that has no other place.
    Workloads,
    /// Admission webhooks and policies, and APIServices. These can make other requests fail until
    /// the Pods behind them run.
    Interceptors,
}

impl Wave {
    pub const ALL: [Self; 4] = [
        Self::Definitions,
        Self::Foundations,
        Self::Workloads,
        Self::Interceptors,
    ];

    pub fn of(group: &str, kind: &str, object: &Value) -> Self {
        match (group, kind) {
            ("", "Namespace") | ("apiextensions.k8s.io", _) => Self::Definitions,
            // The token controller deletes such a Secret if its ServiceAccount is not there yet.
            ("", "Secret") if object["type"] == "kubernetes.io/service-account-token" => {
                Self::Workloads
            }
            (
                "",
                "ServiceAccount" | "Secret" | "ConfigMap" | "Service" | "LimitRange"
                | "ResourceQuota" | "PersistentVolume",
            )
            | ("networking.k8s.io", "IngressClass" | "NetworkPolicy")
            | ("policy", "PodSecurityPolicy")
            | ("resource.k8s.io", "DeviceClass")
            | (
                "rbac.authorization.k8s.io"
                | "scheduling.k8s.io"
                | "storage.k8s.io"
                | "node.k8s.io",
                _,
            ) => Self::Foundations,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::Interceptors,
            _ => Self::Workloads,
        }
    }
}
