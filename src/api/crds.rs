//! The CustomResourceDefinitions that Outfitter ships, generated from the Rust types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, JSONSchemaProps, ValidationRule,
};
use kube::CustomResourceExt;

use super::binding::ClusterResourceSetBinding;
use super::cluster::Cluster;
use super::resource_set::ClusterResourceSet;

/// CRDs that are installed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Group {
    ResourceSets,
    Clusters,
}

impl Group {
    pub fn definitions(self) -> Vec<CustomResourceDefinition> {
        match self {
            Self::ResourceSets => {
                [ClusterResourceSet::crd(), ClusterResourceSetBinding::crd()].map(every_release).into()
            }
            Self::Clusters => vec![every_release(minimal_cluster())],
        }
    }

    /// The project whose CRDs have the same names.
    pub fn replaces(self) -> &'static str {
        match self {
            Self::ResourceSets | Self::Clusters => "Cluster API",
        }
    }
}

/// Serves Cluster API's older versions with the stored version's schema, which needs no conversion webhook.
fn every_release(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let stored = crd.spec.versions.clone();
    for (name, stored) in ["v1beta1", "v1alpha4"].into_iter().zip(stored.iter().cycle()) {
        crd.spec.versions.push(CustomResourceDefinitionVersion { name: name.into(), storage: false, ..stored.clone() });
    }
    crd
}

fn minimal_cluster() -> CustomResourceDefinition {
    let mut crd = Cluster::crd();
    for schema in schemas(&mut crd) {
        schema.required = None;
        schema.x_kubernetes_preserve_unknown_fields = Some(true);
        schema.x_kubernetes_validations = Some(vec![ValidationRule {
            rule: "size(self.metadata.name) <= 63".into(),
            message: Some("a Cluster's name must fit the 63 characters of its binding's clusterName".into()),
            ..ValidationRule::default()
        }]);
    }
    crd
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
}
