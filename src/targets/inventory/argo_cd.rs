//! Argo CD's cluster Secrets as targets.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::TargetObject;
use crate::api::TargetKind;
use crate::targets::error::LoadProblem;
use crate::targets::kubeconfig::file;
use crate::targets::{Credentials, Target};

pub const SELECTOR: &str = "argocd.argoproj.io/secret-type=cluster";
/// What Argo CD calls the cluster that it runs in.
const IN_CLUSTER: &str = "https://kubernetes.default.svc";

impl Target {
    pub(super) fn from_argo_secret(secret: &Value) -> Self {
        let text = |key: &str| {
            let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default());
            String::from_utf8_lossy(bytes.unwrap_or_default().trim_ascii()).into_owned()
        };
        let mut object = TargetObject::of_secret(secret, TargetKind::ArgoCd);
        object.json["spec"] =
            json!({"name": text("name"), "server": text("server"), "project": text("project")});
        let credentials = Credentials::ArgoSecret(object.key());
        object.into_target(Ok(credentials))
    }
}

pub enum ArgoCluster {
    /// With a kubeconfig for it.
    Remote(Vec<u8>),
    Hub {
        token: Option<String>,
    },
}

pub fn read(data: &BTreeMap<String, Vec<u8>>) -> Result<ArgoCluster, LoadProblem> {
    let text = |key: &str| {
        data.get(key)
            .map(|bytes| encoding_rs::UTF_8.decode(bytes).0)
    };
    let key = "server".into();
    let server = text("server").ok_or(LoadProblem::MissingKey { key })?;
    let config = text("config").filter(|config| !config.trim().is_empty());
    let config = serde_json::from_str(config.as_deref().unwrap_or("{}")).ok();
    let config = config
        .filter(Value::is_object)
        .map(in_lower_case)
        .ok_or(LoadProblem::NotArgoConfig)?;
    if server.trim().trim_end_matches('/') == IN_CLUSTER {
        let token = config["bearertoken"]
            .as_str()
            .filter(|it| !it.trim().is_empty());
        let token = token.map(Into::into);
        return Ok(ArgoCluster::Hub { token });
    }

    let tls = &config["tlsclientconfig"];
    let extension = json!({
        "name": "client.authentication.k8s.io/exec",
        "extension": config["execproviderconfig"]["config"],
    });
    let cluster = json!({
        "server": server,
        "insecure-skip-tls-verify": tls["insecure"],
        "tls-server-name": tls["servername"],
        "certificate-authority-data": tls["cadata"],
        "proxy-url": config["proxyurl"],
        "extensions": [extension],
    });
    let mut user = login(&config);
    user["client-certificate-data"] = tls["certdata"].clone();
    user["client-key-data"] = tls["keydata"].clone();
    Ok(ArgoCluster::Remote(file::assemble(&cluster, &user)))
}

/// Argo CD takes the names of fields in any case. What it hands to a plugin stays as it is.
fn in_lower_case(value: Value) -> Value {
    let Value::Object(fields) = value else {
        return value;
    };
    let lowered = |(name, field): (String, Value)| match name.to_lowercase() {
        name if name == "env" || name == "config" => (name, field),
        name => (name, in_lower_case(field)),
    };
    fields.into_iter().map(lowered).collect()
}

/// The first of the three ways to log in that the config has, as a kubeconfig's user.
fn login(config: &Value) -> Value {
    let (aws, exec) = (&config["awsauthconfig"], &config["execproviderconfig"]);
    if aws.is_object() {
        let options = [
            ("clustername", "cluster-name"),
            ("rolearn", "role-arn"),
            ("profile", "profile"),
        ];
        let given = options.into_iter().filter_map(|(field, option)| {
            let value = aws[field].as_str().filter(|value| !value.is_empty())?;
            Some(format!("--{option}={value}"))
        });
        let args: Vec<_> = ["aws".into()].into_iter().chain(given).collect();
        let version = "client.authentication.k8s.io/v1beta1";
        return json!({"exec": {"apiVersion": version, "command": "argocd-k8s-auth", "args": args}});
    }
    if exec.is_object() {
        let variables = exec["env"].as_object().into_iter().flatten();
        let env: Vec<_> =
            (variables.map(|(name, value)| json!({"name": name, "value": value}))).collect();
        return json!({"exec": {
            "apiVersion": exec["apiversion"], "command": exec["command"], "args": exec["args"],
            "env": env, "provideClusterInfo": exec["provideclusterinfo"],
        }});
    }
    match config["bearertoken"].as_str().filter(|it| !it.is_empty()) {
        Some(token) => json!({"token": token}),
        None => json!({"username": config["username"], "password": config["password"]}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_see_no_credential() {
        let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": "HUSH",
            "kapp.k14s.io/original": "HUSH", "objectset.rio.cattle.io/applied": "HUSH", "a": "b"});
        let data = json!({"name": BASE64_STANDARD.encode("east\n"), "config": "HUSH"});
        let secret = json!({"metadata": {"name": "s", "annotations": copy}, "data": data});
        let document: Value = Target::from_argo_secret(&secret).document.parse().unwrap();
        let expected = json!({
            "kind": "ArgoCD", "metadata": {"name": "s", "annotations": {"a": "b"}},
            "spec": {"name": "east", "server": "", "project": ""},
        });
        assert_eq!(document, expected);
    }

    #[test]
    fn the_first_way_to_log_in_counts() {
        let mut config = in_lower_case(json!({
            "awsAuthConfig": {"clusterName": "east", "roleArn": "a"},
            "execProviderConfig": {"command": "plugin", "env": {"A": "b"}},
            "bearerToken": "token", "username": "me", "password": "word",
        }));
        assert_eq!(
            login(&config)["exec"]["args"],
            json!(["aws", "--cluster-name=east", "--role-arn=a"])
        );
        config["awsauthconfig"].take();
        assert_eq!(
            login(&config)["exec"]["env"],
            json!([{"name": "A", "value": "b"}])
        );
        config["execproviderconfig"].take();
        assert_eq!(login(&config), json!({"token": "token"}));
    }
}
