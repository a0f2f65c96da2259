//! The three objects that run a Function's package. All of this is pure.

use std::sync::LazyLock;

use k8s_openapi::ByteString;
use regex::Regex;
use serde_json::{Value, json};

use crate::api::Kind;
use crate::controllers::compositions::stored::{self, FunctionPackage};
use crate::functions::{ENDPOINT_ANNOTATION, TlsFiles};
use crate::payload::digest;

pub const PORT: u16 = 9443;
/// On each object and Pod: the Function's name.
pub const FUNCTION_LABEL: &str = "outfitter.dev/function";
/// Follows the Function's name in the name of its Secret.
pub const SECRET_SUFFIX: &str = "-function-tls";
const TLS_DIRECTORY: &str = "/tls/server";
const USER: u32 = 2000;

/// Why a Function's package is not run.
#[derive(Debug, thiserror::Error)]
pub enum PackageRefusal {
    #[error(
        "the package {0} names no registry, and there is no default one; put the registry's host \
         in front"
    )]
    NoRegistry(String),
    #[error(
        "runtimeConfigRef names {0}, and DeploymentRuntimeConfigs are not supported; remove it, or \
         run the function yourself and give its address in the annotation {ENDPOINT_ANNOTATION}"
    )]
    RuntimeConfig(String),
    #[error(
        "its name must also do for a Service: at most 63 lowercase letters, digits and dashes, \
         with a letter first"
    )]
    Name,
}

pub fn check(function: &FunctionPackage) -> Result<(), PackageRefusal> {
    static SERVICE_NAME: LazyLock<Regex> = crate::pattern!("^[a-z][a-z0-9-]{0,62}$");
    let spec = &function.spec;
    // A kubelet would look for such an image on Docker Hub, where anyone may have that name.
    let (host, _) = spec.package.split_once('/').unwrap_or_default();
    if !host.contains(['.', ':']) && host != "localhost" {
        return Err(PackageRefusal::NoRegistry(spec.package.clone()));
    }
    if let Some(config) = &spec.runtime_config_ref
        && config.name != "default"
    {
        return Err(PackageRefusal::RuntimeConfig(config.name.clone()));
    }
    if !SERVICE_NAME.is_match(function.name()) {
        return Err(PackageRefusal::Name);
    }
    Ok(())
}

/// The names of a Function's Service. The daemon calls the last.
pub fn host_names(function: &str, namespace: &str) -> [String; 3] {
    let qualified = format!("{function}.{namespace}");
    let full = format!("{qualified}.svc");
    [function.into(), qualified, full]
}

pub fn secret_name(function: &str) -> String {
    format!("{function}{SECRET_SUFFIX}")
}

pub struct RuntimeManifests<'a> {
    pub function: &'a FunctionPackage,
    /// The kind Function, for the owner references.
    pub kind: &'a Kind,
    pub namespace: &'a str,
    pub tls: &'a TlsFiles,
}

impl RuntimeManifests<'_> {
    pub fn secret(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": self.metadata(&secret_name(self.function.name())),
            "data": {
                TlsFiles::AUTHORITY: ByteString(self.tls.authority.clone()),
                TlsFiles::CERTIFICATE: ByteString(self.tls.certificate.clone()),
                TlsFiles::KEY: ByteString(self.tls.key.clone()),
            },
        })
    }

    pub fn service(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": self.metadata(self.function.name()),
            "spec": {
                "selector": self.labels(),
                "ports": [{"name": "grpc", "protocol": "TCP", "port": PORT, "targetPort": PORT}],
            },
        })
    }

    pub fn deployment(&self) -> Value {
        // A function reads its certificate only at start, so a new one must replace the Pod.
        let annotations =
            json!({"outfitter.dev/certificate": digest::of::<16>([&self.tls.certificate])});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": self.metadata(self.function.name()),
            "spec": {
                "replicas": 1,
                "selector": {"matchLabels": self.labels()},
                "template": {
                    "metadata": {"labels": self.labels(), "annotations": annotations},
                    "spec": self.pod(),
                },
            },
        })
    }

    fn pod(&self) -> Value {
        let spec = &self.function.spec;
        let secret = json!({"secretName": secret_name(self.function.name())});
        json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "imagePullSecrets": spec.package_pull_secrets,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": [{"name": "tls-server", "secret": secret}],
            "containers": [{
                "name": "package-runtime",
                "image": spec.package,
                "imagePullPolicy": spec.package_pull_policy.as_deref().unwrap_or("IfNotPresent"),
                "env": [{"name": "TLS_SERVER_CERTS_DIR", "value": TLS_DIRECTORY}],
                "ports": [{"name": "grpc", "protocol": "TCP", "containerPort": PORT}],
                "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 5},
                "volumeMounts": [
                    {"name": "tls-server", "mountPath": TLS_DIRECTORY, "readOnly": true},
                ],
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        })
    }

    fn labels(&self) -> Value {
        json!({FUNCTION_LABEL: self.function.name()})
    }

    fn metadata(&self, name: &str) -> Value {
        json!({
            "name": name,
            "namespace": self.namespace,
            "labels": self.labels(),
            "ownerReferences": [stored::controller_reference(self.function, self.kind)],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(name: &str, spec: &Value) -> String {
        let function = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}));
        let refusal = check(&function.unwrap()).err();
        refusal.map(|it| it.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_package_needs_a_registry_the_default_config_and_a_name_for_a_service() {
        for package in ["example.org/a/b:v1", "localhost/b", "mirror:5000/b"] {
            let spec = json!({"package": package, "runtimeConfigRef": {"name": "default"}});
            assert_eq!(refusal("a-1", &spec), "");
            assert!(refusal("a.b", &spec).contains("for a Service"));
        }
        for package in ["team/b:v1.2", "b:v1.2"] {
            assert!(refusal("a", &json!({"package": package})).contains("names no registry"));
        }
        let tuned = json!({"package": "example.org/b", "runtimeConfigRef": {"name": "big"}});
        assert!(refusal("a", &tuned).contains("runtimeConfigRef names big"));
    }
}
