//! The CustomResourceDefinitions that Outfitter ships: generated from the Rust types, then adjusted as JSON
//! where one type stands for several versions, scopes or kinds.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::cluster_api::binding::ClusterResourceSetBinding;
use super::cluster_api::cluster::Cluster;
use super::cluster_api::resource_set::ClusterResourceSet;
use super::crossplane::composition::{Composition, CompositionRevision, Function};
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
        let every_release = |crd| also_as(crd, &["v1beta1", "v1alpha4"]);
        match self {
            Self::ResourceSets => [
                movable(of::<ClusterResourceSet>(), true),
                movable(of::<ClusterResourceSetBinding>(), false),
            ]
            .map(every_release)
            .into(),
            Self::Clusters => vec![every_release(minimal_cluster())],
            Self::AddonSets => vec![
                movable(of::<AddonSet>(), true),
                movable(of::<AddonSetBinding>(), false),
            ],
            Self::Compositions => {
                vec![
                    xrd(),
                    of::<Composition>(),
                    of::<CompositionRevision>(),
                    also_as(of::<Function>(), &["v1beta1"]),
                ]
            }
            Self::Objects => vec![
                also_as(cluster_scoped(object()), &["v1alpha1"]),
                of::<ProviderConfig>(),
                cluster_scoped(collection()),
                namespaced_object(),
                regrouped(of::<ProviderConfig>(), "Namespaced"),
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
    object
        .as_object_mut()
        .and_then(|fields| fields.remove(field));
}

fn push(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    *list = list
        .as_array()
        .into_iter()
        .flatten()
        .cloned()
        .chain(items)
        .collect();
}

/// Serves older versions with the stored version's schema, which needs no conversion webhook.
fn also_as(mut crd: Value, names: &[&str]) -> Value {
    let mut version = crd["spec"]["versions"][0].clone();
    for name in names {
        (version["name"], version["storage"]) = (json!(name), json!(false));
        push(&mut crd["spec"]["versions"], [version.clone()]);
    }
    crd
}

/// `clusterctl move` sees only labelled kinds. It moves a `root` with all that it owns.
fn movable(mut crd: Value, root: bool) -> Value {
    crd["metadata"]["labels"]["clusterctl.cluster.x-k8s.io"] = "".into();
    if root {
        crd["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move-hierarchy"] = "".into();
    }
    crd
}

/// A name that must fit where the limit is that of a label's value.
fn with_short_name(mut crd: Value) -> Value {
    let rule = json!({"rule": "size(self.metadata.name) <= 63", "message": "the name may have at most 63 characters"});
    push(&mut schema(&mut crd)["x-kubernetes-validations"], [rule]);
    crd
}

fn minimal_cluster() -> Value {
    let mut crd = with_short_name(of::<Cluster>());
    remove(schema(&mut crd), "required");
    schema(&mut crd)["x-kubernetes-preserve-unknown-fields"] = true.into();
    crd
}

/// An XRD of the v2 API is accepted so that a condition can say why it is not served. Its scope gives it away.
fn xrd() -> Value {
    let mut crd = also_as(of::<CompositeResourceDefinition>(), &["v2"]);
    crd["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["scope"]
        ["default"] = "Namespaced".into();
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

/// A cluster-scoped user has only one kind of config to choose from.
fn cluster_scoped(mut crd: Value) -> Value {
    remove(
        &mut spec_fields(&mut crd)["providerConfigRef"]["properties"],
        "kind",
    );
    crd
}

fn namespaced(crd: Value) -> Value {
    let mut crd = regrouped(crd, "Namespaced");
    let reference = &mut spec_fields(&mut crd)["providerConfigRef"];
    remove(&mut reference["properties"], "policy");
    (reference["default"]["kind"], reference["required"]) =
        (json!(CLUSTER_KIND), json!(["kind", "name"]));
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
    let (names, singular) = (&mut crd["spec"]["names"], CLUSTER_KIND.to_lowercase());
    (names["kind"], names["plural"], names["singular"]) = (
        json!(CLUSTER_KIND),
        json!(format!("{singular}s")),
        json!(singular),
    );
    schema(&mut crd)["title"] = CLUSTER_KIND.into();
    regrouped(crd, "Cluster")
}

/// The same kind in the group of namespaced Objects.
fn regrouped(mut crd: Value, scope: &str) -> Value {
    let spec = &mut crd["spec"];
    (spec["group"], spec["scope"], spec["versions"][0]["name"]) =
        (json!(NAMESPACED_GROUP), json!(scope), json!("v1alpha1"));
    crd["metadata"]["name"] = format!(
        "{}.{NAMESPACED_GROUP}",
        crd["spec"]["names"]["plural"].as_str().unwrap_or_default()
    )
    .into();
    crd
}
