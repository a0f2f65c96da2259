//! Credential plugins: the programs that a kubeconfig's `exec` may run, and running them.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, ExecConfig};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::kubeconfig::bearer;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// Cloud command lines are heavy, and a restart would otherwise run one for each cluster at once.
static RUNNING: Semaphore = Semaphore::const_new(8);

/// What the operator allows. A plugin runs with the daemon's cloud identity, so the default is nothing.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Credential plugins")]
pub struct ExecPolicy {
    /// Let kubeconfigs run this program, found on the daemon's PATH [repeatable]
    #[arg(
        long = "allow-kubeconfig-exec",
        value_name = "COMMAND",
        value_delimiter = ','
    )]
    #[arg(value_parser = bare_name, requires = "namespaces")]
    commands: Vec<String>,
    /// A namespace whose kubeconfig Secrets may run those programs [repeatable]
    #[arg(
        long = "kubeconfig-exec-namespace",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    namespaces: Vec<String>,
    /// An environment variable that kubeconfigs may set for those programs [repeatable]
    #[arg(
        long = "kubeconfig-exec-env",
        value_name = "NAME",
        value_delimiter = ','
    )]
    variables: Vec<String>,
}

fn bare_name(command: &str) -> Result<String, &'static str> {
    if command.is_empty() || command.contains('/') {
        Err("give a name on the PATH, not a path")
    } else {
        Ok(command.into())
    }
}

impl ExecPolicy {
    pub(super) fn permit(
        &self,
        exec: &ExecConfig,
        cluster: &Cluster,
        namespace: &str,
    ) -> Result<Plugin, String> {
        let command = self
            .commands
            .iter()
            .find(|allowed| Some(*allowed) == exec.command.as_ref());
        let command = command
            .ok_or("exec is not allowed, unless --allow-kubeconfig-exec names its command")?;
        if namespace.is_empty() {
            return Err("exec is allowed only in a kubeconfig that comes from a Secret".into());
        }
        if !self.namespaces.iter().any(|allowed| allowed == namespace) {
            return Err(format!(
                "exec is not allowed, unless --kubeconfig-exec-namespace names {namespace}"
            ));
        }
        let mut env = Vec::new();
        for (index, variable) in exec.env.iter().flatten().enumerate() {
            let name = self
                .variables
                .iter()
                .find(|allowed| Some(*allowed) == variable.get("name"));
            let name = name.ok_or_else(|| {
                format!("exec.env[{index}] is not allowed, unless --kubeconfig-exec-env names it")
            })?;
            env.push((
                name.clone(),
                variable.get("value").cloned().unwrap_or_default(),
            ));
        }
        let mut info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
        if exec.provide_cluster_info {
            let config = cluster
                .extensions
                .iter()
                .flatten()
                .find(|it| it.name == "client.authentication.k8s.io/exec");
            info["spec"]["cluster"] = json!(Cluster {
                extensions: None,
                ..cluster.clone()
            });
            info["spec"]["cluster"]["config"] = json!(config.map(|it| &it.extension));
        }
        env.push(("KUBERNETES_EXEC_INFO".into(), info.to_string()));
        Ok(Plugin {
            command: command.clone(),
            args: exec.args.clone().unwrap_or_default(),
            env,
        })
    }
}

pub struct Plugin {
    command: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Issued,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    /// Runs the program, puts its credentials in `user` and says when they expire.
    pub async fn authenticate(&self, user: &mut AuthInfo) -> Result<Option<Timestamp>, String> {
        let failed = |problem: String| format!("the exec plugin {} {problem}", self.command);
        let _turn = RUNNING.acquire().await;
        let output = tokio::time::timeout(DEADLINE, self.output()).await;
        let output = output
            .unwrap_or_else(|_| Err(format!("did not finish in {DEADLINE:?}")))
            .map_err(failed)?;
        let ExecCredential { status: issued } = serde_json::from_slice(&output)
            .map_err(|_| failed("printed no ExecCredential".into()))?;
        user.token = bearer(issued.token.as_deref().unwrap_or_default())?;
        if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data)
        {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        Ok(issued.expiration_timestamp)
    }

    /// Standard error is dropped, since it may repeat a credential.
    async fn output(&self) -> Result<Vec<u8>, String> {
        let mut command = Command::new(self.program().ok_or("is not on the daemon's PATH")?);
        command
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .kill_on_drop(true);
        let command = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command
            .spawn()
            .map_err(|error| format!("cannot start: {error}"))?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            stdout
                .take(MAX_OUTPUT_BYTES)
                .read_to_end(&mut output)
                .await
                .map_err(|error| error.to_string())?;
        }
        match child.wait().await.map_err(|error| error.to_string())? {
            status if status.success() => Ok(output),
            status => Err(format!("failed with {status}")),
        }
    }

    /// Looked up here, because a `PATH` that the kubeconfig sets would steer the system's lookup.
    fn program(&self) -> Option<PathBuf> {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|dir| dir.join(&self.command))
            .find(|path| path.is_file())
    }
}
