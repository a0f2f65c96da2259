//! The CustomResourceDefinitions that Outfitter ships: generated from the Rust types, then adjusted
//! as JSON where one type stands for several versions, scopes or kinds.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::cluster_api::binding::ClusterResourceSetBinding;
use super::cluster_api::cluster::Cluster;
use super::cluster_api::resource_set::ClusterResourceSet;
use super::crossplane::composition::{Composition, CompositionRevision};
use super::crossplane::environment_config;
use super::crossplane::function::Function;
use super::crossplane::store_config::StoreConfig;
use super::crossplane::xrd::CompositeResourceDefinition;
use super::outfitter::addon_binding::AddonSetBinding;
use super::outfitter::addon_set::AddonSet;
use super::provider_kubernetes::collection::ObservedObjectCollection;
use super::provider_kubernetes::object::{NAMESPACED_GROUP, Object};
use super::provider_kubernetes::provider_config::{CLUSTER_KIND, ProviderConfig};

/// CRDs that are installed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    ResourceSets,
    Clusters,
    Objects,
    AddonSets,
    Compositions,
}

impl Group {
    pub const ALL: [Self; 5] = [
        Self::ResourceSets,
        Self::Clusters,
        Self::Objects,
        Self::AddonSets,
        Self::Compositions,
    ];

    /// What `outfitter crds` calls the group.
    pub fn name(self) -> &'static str {
        match self {
            Self::ResourceSets => "resource-sets",
            Self::Clusters => "clusters",
            Self::Objects => "objects",
            Self::AddonSets => "addon-sets",
            Self::Compositions => "compositions",
        }
    }

    pub fn definitions(self) -> Vec<Value> {
        let in_every_version = |crd| also_served_as(crd, &["v1beta1", "v1alpha4"]);
        match self {
            Self::ResourceSets => [
                movable_with_dependents(of::<ClusterResourceSet>()),
                movable(of::<ClusterResourceSetBinding>()),
            ]
            .map(in_every_version)
            .into(),
            Self::Clusters => vec![in_every_version(minimal_cluster())],
            Self::AddonSets => vec![
                movable_with_dependents(of::<AddonSet>()),
                movable(of::<AddonSetBinding>()),
            ],
            Self::Compositions => {
                vec![
                    xrd(),
                    of::<Composition>(),
                    of::<CompositionRevision>(),
                    also_served_as(of::<Function>(), &["v1beta1"]),
                    of::<StoreConfig>(),
                    also_served_as(environment_config::crd(), &["v1alpha1"]),
                ]
            }
            Self::Objects => vec![
                also_served_as(cluster_scoped(object()), &["v1alpha1"]),
                of::<ProviderConfig>(),
                cluster_scoped(collection()),
                namespaced_object(),
                in_namespaced_group(of::<ProviderConfig>(), "Namespaced"),
                cluster_provider_config(),
                namespaced(collection()),
            ],
        }
    }

    /// The project whose CRDs have the same names.
    pub fn replaces(self) -> &'static str {
        match self {
            Self::ResourceSets | Self::Clusters => "Cluster API",
            Self::Objects => "provider-kubernetes",
            Self::AddonSets => "-",
            Self::Compositions => "Crossplane",
        }
    }
}

fn of<K: CustomResourceExt>() -> Value {
    json!(K::crd())
}

fn schema(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

fn spec_fields(crd: &mut Value) -> &mut Value {
    &mut schema(crd)["properties"]["spec"]["properties"]
}

fn remove(object: &mut Value, field: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.remove(field);
    }
}

/// Appends to a list, which is created if it is absent.
fn push(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    *list = list
        .as_array()
        .into_iter()
        .flatten()
        .cloned()
        .chain(items)
        .collect();
}

/// Adds versions that have the stored version's schema, and so need no conversion webhook.
fn also_served_as(mut crd: Value, names: &[&str]) -> Value {
    let mut version = crd["spec"]["versions"][0].clone();
    version["storage"] = false.into();
    for name in names {
        version["name"] = json!(name);
        push(&mut crd["spec"]["versions"], [version.clone()]);
    }
    crd
}

/// Labels the CRD so that `clusterctl move` sees its objects.
fn movable(mut crd: Value) -> Value {
    crd["metadata"]["labels"]["clusterctl.cluster.x-k8s.io"] = "".into();
    crd
}

/// Like [`movable`], and `clusterctl move` takes each object along with all that it owns.
fn movable_with_dependents(crd: Value) -> Value {
    let mut crd = movable(crd);
    crd["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move-hierarchy"] = "".into();
    crd
}

/// Limits the names of the kind's objects to what fits in a label's value.
fn with_short_name(mut crd: Value) -> Value {
    let rule = json!({
        "rule": "size(self.metadata.name) <= 63",
        "message": "the name may have at most 63 characters",
    });
    push(&mut schema(&mut crd)["x-kubernetes-validations"], [rule]);
    crd
}

/// A Cluster CRD that takes any fields, for a hub without Cluster API.
fn minimal_cluster() -> Value {
    let mut crd = with_short_name(of::<Cluster>());
    remove(schema(&mut crd), "required");
    schema(&mut crd)["x-kubernetes-preserve-unknown-fields"] = true.into();
    crd
}

/// The two versions differ only in the default of `scope`.
fn xrd() -> Value {
    let mut crd = also_served_as(of::<CompositeResourceDefinition>(), &["v2"]);
    let v2_schema = &mut crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"];
    v2_schema["properties"]["spec"]["properties"]["scope"]["default"] = "Namespaced".into();
    crd
}

fn object() -> Value {
    with_state_columns(of::<Object>())
}

fn collection() -> Value {
    with_state_columns(with_short_name(of::<ObservedObjectCollection>()))
}

fn with_state_columns(mut crd: Value) -> Value {
    let columns = [
        ("PROVIDERCONFIG", "string", ".spec.providerConfigRef.name"),
        (
            "SYNCED",
            "string",
            ".status.conditions[?(@.type=='Synced')].status",
        ),
        (
            "READY",
            "string",
            ".status.conditions[?(@.type=='Ready')].status",
        ),
        ("AGE", "date", ".metadata.creationTimestamp"),
    ];
    let columns =
        columns.map(|(name, type_, path)| json!({"name": name, "type": type_, "jsonPath": path}));
    push(
        &mut crd["spec"]["versions"][0]["additionalPrinterColumns"],
        columns,
    );
    crd
}

/// Removes `providerConfigRef.kind`: a cluster-scoped kind has only one kind of config to choose
/// from.
fn cluster_scoped(mut crd: Value) -> Value {
    remove(
        &mut spec_fields(&mut crd)["providerConfigRef"]["properties"],
        "kind",
    );
    crd
}

/// The namespaced variant of a kind that has a `providerConfigRef`.
fn namespaced(crd: Value) -> Value {
    let mut crd = in_namespaced_group(crd, "Namespaced");
    let reference = &mut spec_fields(&mut crd)["providerConfigRef"];
    remove(&mut reference["properties"], "policy");
    reference["default"]["kind"] = CLUSTER_KIND.into();
    reference["required"] = json!(["kind", "name"]);
    crd
}

fn namespaced_object() -> Value {
    let mut crd = namespaced(object());
    let fields = spec_fields(&mut crd);
    for field in ["deletionPolicy", "managementPolicy", "providerRef"] {
        remove(fields, field);
    }
    remove(
        &mut fields["writeConnectionSecretToRef"]["properties"],
        "namespace",
    );
    fields["writeConnectionSecretToRef"]["required"] = json!(["name"]);
    for reference in ["dependsOn", "patchesFrom"] {
        let api_version =
            &mut fields["references"]["items"]["properties"][reference]["properties"]["apiVersion"];
        api_version["default"] = format!("{NAMESPACED_GROUP}/v1alpha1").into();
    }
    crd
}

fn cluster_provider_config() -> Value {
    let mut crd = of::<ProviderConfig>();
    let singular = CLUSTER_KIND.to_lowercase();
    let names = &mut crd["spec"]["names"];
    names["kind"] = CLUSTER_KIND.into();
    names["plural"] = format!("{singular}s").into();
    names["singular"] = singular.into();
    schema(&mut crd)["title"] = CLUSTER_KIND.into();
    in_namespaced_group(crd, "Cluster")
}

/// The same kind with this `scope`, in the API group of the namespaced Objects.
fn in_namespaced_group(mut crd: Value, scope: &str) -> Value {
    let spec = &mut crd["spec"];
    spec["group"] = NAMESPACED_GROUP.into();
    spec["scope"] = scope.into();
    spec["versions"][0]["name"] = "v1alpha1".into();
    let plural = spec["names"]["plural"].as_str().unwrap_or_default();
    let name = format!("{plural}.{NAMESPACED_GROUP}");
    crd["metadata"]["name"] = name.into();
    crd
}
