//! Crossplane's `EnvironmentConfig`. It has no controller: functions require it like any object.

use serde_json::{Value, json};

use super::composition::GROUP;

pub const PLURAL: &str = "environmentconfigs";

/// It is written out, since the kind has no `spec` for a Rust type to describe.
pub fn crd() -> Value {
    let schema = json!({
        "type": "object",
        "description": "Settings that Compositions share. function-environment-configs passes them \
                        to the later steps of a pipeline.",
        "properties": {
            "data": {
                "type": "object",
                "description": "The settings, in any shape.",
                "x-kubernetes-preserve-unknown-fields": true,
            },
        },
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{PLURAL}.{GROUP}")},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {
                "kind": "EnvironmentConfig",
                "plural": PLURAL,
                "singular": "environmentconfig",
                "shortNames": ["envcfg"],
                "categories": ["crossplane"],
            },
            "versions": [{
                "name": "v1beta1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
