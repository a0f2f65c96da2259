//! Kinds that every cluster has, whose plural and scope need no discovery request.

use std::any::TypeId;
use std::sync::LazyLock;

use k8s_openapi::api::{
    admissionregistration::v1 as admission, apps::v1 as apps, autoscaling::v2 as autoscaling,
    batch::v1 as batch, core::v1 as core, networking::v1 as networking, node::v1 as node,
    policy::v1 as policy, rbac::v1 as rbac, scheduling::v1 as scheduling, storage::v1 as storage,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use k8s_openapi::{NamespaceResourceScope, Resource};

use super::Kind;

pub static CONFIG_MAP: LazyLock<Kind> = LazyLock::new(of::<core::ConfigMap>);
pub static CRD: LazyLock<Kind> = LazyLock::new(of::<CustomResourceDefinition>);
pub static DEPLOYMENT: LazyLock<Kind> = LazyLock::new(of::<apps::Deployment>);
pub static EVENT: LazyLock<Kind> = LazyLock::new(of::<core::Event>);
pub static LEASE: LazyLock<Kind> = LazyLock::new(of::<k8s_openapi::api::coordination::v1::Lease>);
pub static NAMESPACE: LazyLock<Kind> = LazyLock::new(of::<core::Namespace>);
pub static POD: LazyLock<Kind> = LazyLock::new(of::<core::Pod>);
pub static SECRET: LazyLock<Kind> = LazyLock::new(of::<core::Secret>);
pub static SERVICE: LazyLock<Kind> = LazyLock::new(of::<core::Service>);
pub static STORAGE_CLASS: LazyLock<Kind> = LazyLock::new(of::<storage::StorageClass>);

static ALL: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    vec![
        of::<APIService>(),
        of::<CustomResourceDefinition>(),
        of::<admission::MutatingWebhookConfiguration>(),
        of::<admission::ValidatingAdmissionPolicy>(),
        of::<admission::ValidatingAdmissionPolicyBinding>(),
        of::<admission::ValidatingWebhookConfiguration>(),
        of::<apps::DaemonSet>(),
        of::<apps::Deployment>(),
        of::<apps::ReplicaSet>(),
        of::<apps::StatefulSet>(),
        of::<autoscaling::HorizontalPodAutoscaler>(),
        of::<batch::CronJob>(),
        of::<batch::Job>(),
        of::<core::ConfigMap>(),
        of::<core::LimitRange>(),
        of::<core::Namespace>(),
        of::<core::PersistentVolume>(),
        of::<core::PersistentVolumeClaim>(),
        of::<core::Pod>(),
        of::<core::ResourceQuota>(),
        of::<core::Secret>(),
        of::<core::Service>(),
        of::<core::ServiceAccount>(),
        of::<networking::Ingress>(),
        of::<networking::IngressClass>(),
        of::<networking::NetworkPolicy>(),
        of::<node::RuntimeClass>(),
        of::<policy::PodDisruptionBudget>(),
        of::<rbac::ClusterRole>(),
        of::<rbac::ClusterRoleBinding>(),
        of::<rbac::Role>(),
        of::<rbac::RoleBinding>(),
        of::<scheduling::PriorityClass>(),
        of::<storage::CSIDriver>(),
        of::<storage::StorageClass>(),
    ]
});

pub fn find(api_version: &str, name: &str) -> Option<&'static Kind> {
    ALL.iter()
        .find(|kind| kind.name == name && kind.api_version == api_version)
}

fn of<R: Resource<Scope: 'static>>() -> Kind {
    Kind {
        api_version: R::API_VERSION.into(),
        name: R::KIND.into(),
        plural: R::URL_PATH_SEGMENT.into(),
        namespaced: TypeId::of::<R::Scope>() == TypeId::of::<NamespaceResourceScope>(),
    }
}
