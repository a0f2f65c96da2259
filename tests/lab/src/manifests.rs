//! Builders for the objects that tests, benchmarks and the demo create.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const ADDONS: &str = "addons.cluster.x-k8s.io/v1beta2";

pub trait With {
    /// The object with `change` merged into it, as by a merge patch.
    #[must_use]
    fn with(self, change: Value) -> Value;
}

impl With for Value {
    fn with(mut self, change: Value) -> Value {
        let Value::Object(fields) = change else {
            return change;
        };
        let mut merged = self.as_object_mut().map(std::mem::take).unwrap_or_default();
        for (key, field) in fields {
            let old = merged.remove(&key).unwrap_or_default();
            if !field.is_null() {
                merged.insert(key, old.with(field));
            }
        }
        merged.into()
    }
}

pub fn base64(text: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(text)
}

/// An empty `namespace` is left out.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if namespace.is_empty() {
        object
    } else {
        object.with(json!({"metadata": {"namespace": namespace}}))
    }
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    let mut map = object("v1", "ConfigMap", namespace, name);
    map["data"] = data;
    map
}

pub fn secret(namespace: &str, name: &str, key: &str, value: &str) -> Value {
    object("v1", "Secret", namespace, name).with(json!({"data": {key: base64(value)}}))
}

/// A Deployment, DaemonSet or `StatefulSet`.
pub fn workload(kind: &str, namespace: &str, name: &str) -> Value {
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app:1"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod});
    object("apps/v1", kind, namespace, name).with(json!({"spec": spec}))
}

/// A Job that is not tried again after a failure.
pub fn job(namespace: &str, name: &str, image: &str) -> Value {
    let containers = json!([{"name": "job", "image": image}]);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": containers}});
    object("batch/v1", "Job", namespace, name)
        .with(json!({"spec": {"backoffLimit": 0, "template": pod}}))
}

/// A change that gives a [`workload`] this image.
pub fn image(image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}})
}

/// A namespaced kind in version `v1` that keeps any field.
pub fn crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("{plural}.{group}"),
    )
    .with(json!({"spec": {
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }}))
}

/// The objects as a stream of documents.
pub fn stream(objects: &[&Value]) -> String {
    objects
        .iter()
        .map(|object| format!("{object:#}\n"))
        .collect::<Vec<_>>()
        .join("---\n")
}

pub fn documents(yaml: &[u8]) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_slice(yaml)
        .map(|document| Value::deserialize(document).unwrap());
    documents.filter(|document| !document.is_null()).collect()
}

/// The hash that a binding records for a source with this one value.
pub fn hash(value: &str) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(value)))
}

pub fn source(namespace: &str, name: &str, objects: &[&Value]) -> Value {
    config_map(namespace, name, json!({"manifests": stream(objects)}))
}

pub fn secret_source(namespace: &str, name: &str, payload: &str) -> Value {
    secret(namespace, name, "manifests", payload)
        .with(json!({"type": "addons.cluster.x-k8s.io/resource-set"}))
}

/// The value of `spec.resources` that lists these sources.
pub fn resources(sources: &[&Value]) -> Value {
    sources
        .iter()
        .map(|source| json!({"kind": source["kind"], "name": source["metadata"]["name"]}))
        .collect()
}

/// A set that selects what [`cluster`] builds.
pub fn resource_set(namespace: &str, name: &str, strategy: &str, sources: &[&Value]) -> Value {
    let selector = json!({"matchLabels": {"addons": "yes"}});
    let spec =
        json!({"clusterSelector": selector, "strategy": strategy, "resources": resources(sources)});
    object(ADDONS, "ClusterResourceSet", namespace, name).with(json!({"spec": spec}))
}

/// An AddonSet that selects what [`cluster`] builds, with `spec` merged into its own.
pub fn addon_set(namespace: &str, name: &str, sources: &[&Value], spec: Value) -> Value {
    let base = json!({"clusterSelector": {"matchLabels": {"addons": "yes"}}, "resources": resources(sources)});
    object("outfitter.dev/v1alpha1", "AddonSet", namespace, name)
        .with(json!({"spec": base.with(spec)}))
}

pub fn binding(namespace: &str, cluster: &str) -> Value {
    object(ADDONS, "ClusterResourceSetBinding", namespace, cluster)
}

pub fn cluster(namespace: &str, name: &str) -> Value {
    object("cluster.x-k8s.io/v1beta2", "Cluster", namespace, name)
        .with(labels(json!({"addons": "yes"})))
}

/// For the server on this port of loopback.
pub fn kubeconfig(port: u16, ca: &str, credentials: &Value) -> Value {
    let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": base64(ca)});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": credentials}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    })
}

pub fn kubeconfig_secret(namespace: &str, cluster: &str, kubeconfig: &Value) -> Value {
    secret(
        namespace,
        &format!("{cluster}-kubeconfig"),
        "value",
        &kubeconfig.to_string(),
    )
}

/// A change that sets labels, or removes those that are null.
pub fn labels(labels: Value) -> Value {
    Value::from_iter([("metadata", Value::from_iter([("labels", labels)]))])
}

/// A change that makes a stored object the one owner. The garbage collector deletes what has an
/// invented owner.
pub fn owned_by(owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    json!({"metadata": {"ownerReferences": [reference]}})
}

/// A change that sets an annotation, or removes it.
pub fn annotation(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

pub const CLUSTER_SCOPED: &str = "kubernetes.crossplane.io/v1alpha1";
pub const NAMESPACED: &str = "kubernetes.m.crossplane.io/v1alpha1";

/// A cluster-scoped ProviderConfig whose kubeconfig is in the Secret that [`kubeconfig_secret`]
/// builds.
pub fn provider_config(name: &str, namespace: &str, cluster: &str) -> Value {
    let secret =
        json!({"namespace": namespace, "name": format!("{cluster}-kubeconfig"), "key": "value"});
    object(CLUSTER_SCOPED, "ProviderConfig", "", name)
        .with(json!({"spec": {"credentials": {"source": "Secret", "secretRef": secret}}}))
}

/// A cluster-scoped Object.
pub fn managed(name: &str, config: &str, manifest: &Value) -> Value {
    let spec =
        json!({"providerConfigRef": {"name": config}, "forProvider": {"manifest": manifest}});
    object("kubernetes.crossplane.io/v1alpha2", "Object", "", name).with(json!({"spec": spec}))
}

/// Defines the composite `XBundle` and its claim `Bundle`.
pub fn xrd(group: &str) -> Value {
    let text = json!({"type": "string"});
    let spec = json!({"size": {"type": "integer"}, "note": text, "keys": {"type": "array", "items": text}});
    let fields = json!({"spec": {"type": "object", "properties": spec}, "status": {"type": "object", "properties": {"note": text}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
    object("apiextensions.crossplane.io/v1", "CompositeResourceDefinition", "", &format!("xbundles.{group}")).with(json!({"spec": {
        "group": group, "names": {"kind": "XBundle", "plural": "xbundles"}, "claimNames": {"kind": "Bundle", "plural": "bundles"},
        "versions": [{"name": "v1", "served": true, "referenceable": true, "schema": schema}],
    }}))
}

/// The two built-in Functions, with `suffix` at the end of their names.
pub fn functions(suffix: &str) -> [Value; 2] {
    ["function-kcl", "function-auto-ready"].map(|name| {
        let spec = json!({"package": format!("example.org/{name}:v1")});
        object(
            "pkg.crossplane.io/v1",
            "Function",
            "",
            &format!("{name}{suffix}"),
        )
        .with(json!({"spec": spec}))
    })
}

/// A Function that a server runs.
pub fn function_at(name: &str, endpoint: &str) -> Value {
    object("pkg.crossplane.io/v1", "Function", "", name).with(json!({
        "metadata": {"annotations": {"outfitter.dev/endpoint": endpoint}},
        "spec": {"package": "example.org/function-of-ours:v1"},
    }))
}

/// Composes what [`xrd`] defines, with the Functions that [`functions`] builds.
pub fn composition(group: &str, name: &str, program: &str, suffix: &str) -> Value {
    let [kcl, ready] =
        functions(suffix).map(|function| json!({"name": function["metadata"]["name"]}));
    let input = json!({"apiVersion": "krm.kcl.dev/v1alpha1", "kind": "KCLInput", "spec": {"source": program}});
    object("apiextensions.crossplane.io/v1", "Composition", "", name).with(json!({"spec": {
        "compositeTypeRef": {"apiVersion": format!("{group}/v1"), "kind": "XBundle"}, "mode": "Pipeline",
        "pipeline": [{"step": "compose", "functionRef": kcl, "input": input}, {"step": "ready", "functionRef": ready}],
    }}))
}
