//! The multicluster SIG's ClusterProfiles as targets, and the operator's file of access providers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::TargetObject;
use crate::targets::error::LoadProblem;
use crate::targets::kubeconfig::file;
use crate::targets::{Credentials, Target};

const MORE_ARGUMENTS: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-args";
const MORE_VARIABLES: &str = "clusterprofiles.multicluster.x-k8s.io/exec/additional-envs";

impl Target {
    /// No condition is read: a rollback must reach a cluster whose agent has been cut off.
    pub(super) fn from_cluster_profile(profile: Value) -> Self {
        let mut offered = BTreeMap::new();
        // The newer field comes last, and so wins.
        for field in ["credentialProviders", "accessProviders"] {
            let providers = profile["status"][field].as_array().into_iter().flatten();
            offered.extend(providers.filter_map(|it| Some((it["name"].as_str()?, &it["cluster"]))));
        }
        let credentials = Credentials::Profile(json!(offered).to_string().into());
        let mut profile = TargetObject::new(profile).without_copies();
        profile.json["kind"] = "ClusterProfile".into();
        profile.into_target(Ok(credentials))
    }
}

/// The format of KEP-5339.
#[derive(Default, Deserialize)]
pub struct AccessProviders {
    providers: Vec<AccessProvider>,
}

#[derive(Deserialize)]
struct AccessProvider {
    name: String,
    #[serde(rename = "execConfig")]
    exec: ProviderExec,
    #[serde(default, rename = "profileSourcedCLIArgsPolicy")]
    more_arguments: ArgumentPolicy,
    #[serde(default, rename = "profileSourcedEnvVarsPolicy")]
    more_variables: VariablePolicy,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProviderExec {
    api_version: Option<String>,
    command: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    provide_cluster_info: Option<bool>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Default, PartialEq, Deserialize)]
enum ArgumentPolicy {
    #[default]
    #[serde(alias = "")]
    Ignore,
    Append,
}

#[derive(Default, PartialEq, Deserialize)]
enum VariablePolicy {
    #[default]
    #[serde(alias = "")]
    Ignore,
    AppendIfNotExists,
    Replace,
}

impl AccessProviders {
    /// For the first provider that the profile has `offered`.
    pub(in crate::targets) fn kubeconfig(&self, offered: &str) -> Result<Vec<u8>, LoadProblem> {
        let offered: Value = serde_json::from_str(offered).unwrap_or_default();
        let mut providers = self.providers.iter();
        let found = providers.find_map(|it| Some((it, offered.get(&it.name)?)));
        let (provider, cluster) = found.ok_or(LoadProblem::NoKnownProvider)?;
        Ok(file::assemble(
            cluster,
            &json!({"exec": provider.exec_for(cluster)?}),
        ))
    }
}

impl AccessProvider {
    fn exec_for(&self, cluster: &Value) -> Result<Value, LoadProblem> {
        let exec = &self.exec;
        let mut args = exec.args.clone().unwrap_or_default();
        if self.more_arguments == ArgumentPolicy::Append {
            args.extend(extension::<Vec<String>>(cluster, MORE_ARGUMENTS)?);
        }
        let own = exec.env.iter().flatten();
        let mut variables: BTreeMap<_, _> =
            own.map(|it| (it.name.clone(), it.value.clone())).collect();
        if self.more_variables != VariablePolicy::Ignore {
            for (name, value) in extension::<BTreeMap<String, String>>(cluster, MORE_VARIABLES)? {
                if self.more_variables == VariablePolicy::Replace || !variables.contains_key(&name)
                {
                    variables.insert(name, value);
                }
            }
        }
        let env = variables
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        Ok(json!({
            "apiVersion": exec.api_version, "command": exec.command, "args": args,
            "env": env.collect::<Vec<_>>(), "provideClusterInfo": exec.provide_cluster_info,
        }))
    }
}

fn extension<T: Default + DeserializeOwned>(
    cluster: &Value,
    name: &'static str,
) -> Result<T, LoadProblem> {
    let mut extensions = cluster["extensions"].as_array().into_iter().flatten();
    let found = extensions.find(|it| it["name"] == name);
    let content = Option::deserialize(found.map_or(&Value::Null, |it| &it["extension"]));
    Ok(content
        .map_err(|_| LoadProblem::InvalidExtension(name))?
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_adds_to_the_command_only_as_far_as_the_provider_allows() {
        let cluster = json!({"extensions": [
            {"name": MORE_ARGUMENTS, "extension": ["theirs"]},
            {"name": MORE_VARIABLES, "extension": {"A": "theirs", "B": "theirs"}},
        ]});
        for (arguments, variables, expected) in [
            ("", "Ignore", json!([["ours"], ["ours"]])),
            (
                "Append",
                "AppendIfNotExists",
                json!([["ours", "theirs"], ["ours", "theirs"]]),
            ),
            ("Ignore", "Replace", json!([["ours"], ["theirs", "theirs"]])),
        ] {
            let exec =
                json!({"command": "c", "args": ["ours"], "env": [{"name": "A", "value": "ours"}]});
            let provider = json!({
                "name": "p", "execConfig": exec,
                "profileSourcedCLIArgsPolicy": arguments, "profileSourcedEnvVarsPolicy": variables,
            });
            let exec = AccessProvider::deserialize(provider)
                .unwrap()
                .exec_for(&cluster)
                .unwrap();
            let values: Vec<_> = exec["env"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["value"])
                .collect();
            assert_eq!(json!([exec["args"], values]), expected);
        }
    }

    #[test]
    fn the_files_first_provider_counts_and_of_a_name_the_newer_field() {
        let offer = |name, server| json!({"name": name, "cluster": {"server": server}});
        let status = json!({
            "accessProviders": [offer("second", "no"), offer("first", "newer")],
            "credentialProviders": [offer("first", "older")],
        });
        let target = Target::from_cluster_profile(json!({"status": status}));
        let Ok(Credentials::Profile(offered)) = target.credentials else {
            unreachable!()
        };
        let providers = ["absent", "first", "second"]
            .map(|it| json!({"name": it, "execConfig": {"command": it}}));
        let providers = AccessProviders::deserialize(json!({"providers": providers})).unwrap();
        let kubeconfig: Value =
            serde_json::from_slice(&providers.kubeconfig(&offered).unwrap()).unwrap();
        assert_eq!(kubeconfig["clusters"][0]["cluster"]["server"], "newer");
        assert_eq!(kubeconfig["users"][0]["user"]["exec"]["command"], "first");
    }
}
