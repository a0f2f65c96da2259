//! Credential plugins: which programs a kubeconfig's `exec` may run, and running them.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, ExecConfig};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::kubeconfig::{InvalidToken, bearer_token};
use crate::client::limits;
use crate::payload::digest;

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// The extension of a kubeconfig's cluster that reaches the plugin as `spec.cluster.config`.
const EXEC_EXTENSION: &str = "client.authentication.k8s.io/exec";
static RUNNING: Semaphore = Semaphore::const_new(limits::RUNNING_PLUGINS);

/// What the operator allows. A plugin has the daemon's cloud identity, so the default is nothing.
#[derive(Clone, Debug, Default)]
pub struct ExecPolicy {
    /// The programs that may run, as bare names on the daemon's `PATH`.
    pub commands: Vec<String>,
    /// The namespaces whose kubeconfig Secrets may run them.
    pub namespaces: Vec<String>,
    /// The environment variables that a kubeconfig may set for them.
    pub variables: Vec<String>,
}

/// Why the [`ExecPolicy`] does not allow a kubeconfig's `exec`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ExecRefusal {
    #[error("exec is not allowed, unless --allow-kubeconfig-exec names its command")]
    Command,
    #[error("exec is allowed only in a kubeconfig that comes from a Secret")]
    NotFromSecret,
    #[error("exec is not allowed, unless --kubeconfig-exec-namespace names {namespace}")]
    Namespace { namespace: String },
    #[error("exec.env[{index}] is not allowed, unless --kubeconfig-exec-env names it")]
    Variable { index: usize },
}

impl ExecPolicy {
    /// `namespace` is that of the kubeconfig's Secret, or empty if it is not from a Secret.
    pub(super) fn permit(
        &self,
        exec: &ExecConfig,
        cluster: &Cluster,
        namespace: &str,
    ) -> Result<Plugin, ExecRefusal> {
        let command = match &exec.command {
            Some(command) if self.commands.contains(command) => command.clone(),
            _ => return Err(ExecRefusal::Command),
        };
        if namespace.is_empty() {
            return Err(ExecRefusal::NotFromSecret);
        }
        if !self.namespaces.iter().any(|allowed| allowed == namespace) {
            return Err(ExecRefusal::Namespace {
                namespace: namespace.into(),
            });
        }
        let mut env = Vec::new();
        for (index, variable) in exec.env.iter().flatten().enumerate() {
            let name = match variable.get("name") {
                Some(name) if self.variables.contains(name) => name.clone(),
                _ => return Err(ExecRefusal::Variable { index }),
            };
            env.push((name, variable.get("value").cloned().unwrap_or_default()));
        }
        let info = exec_info(exec, cluster).to_string();
        env.push(("KUBERNETES_EXEC_INFO".into(), info));
        Ok(Plugin {
            command,
            args: exec.args.clone().unwrap_or_default(),
            env,
        })
    }
}

/// The `ExecCredential` that a plugin gets as its input.
fn exec_info(exec: &ExecConfig, cluster: &Cluster) -> Value {
    let mut info = json!({
        "apiVersion": exec.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": false},
    });
    if exec.provide_cluster_info {
        let mut extensions = cluster.extensions.iter().flatten();
        let config = extensions.find(|extension| extension.name == EXEC_EXTENSION);
        info["spec"]["cluster"] = json!(Cluster {
            extensions: None,
            ..cluster.clone()
        });
        info["spec"]["cluster"]["config"] = json!(config.map(|named| &named.extension));
    }
    info
}

/// A program that the policy allows, ready to run.
pub struct Plugin {
    command: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
}

/// Why a plugin gave no credentials.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PluginError {
    #[error("the exec plugin {command} {failure}")]
    Failed {
        command: String,
        failure: PluginFailure,
    },
    #[error(transparent)]
    InvalidToken(#[from] InvalidToken),
}

/// Each message continues "the exec plugin NAME". A `cause` is the operating system's message.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PluginFailure {
    #[error("is not on the daemon's PATH")]
    NotFound,
    #[error("cannot start: {cause}")]
    Spawn { cause: String },
    #[error("{cause}")]
    Io { cause: String },
    #[error("did not finish in {DEADLINE:?}")]
    TimedOut,
    #[error("failed with {0}")]
    Exited(ExitStatus),
    #[error("printed no ExecCredential")]
    NoCredential,
}

impl From<std::io::Error> for PluginFailure {
    fn from(error: std::io::Error) -> Self {
        Self::Io {
            cause: error.to_string(),
        }
    }
}

/// What one run of a plugin gave.
pub struct IssuedCredentials {
    pub token: Option<SecretString>,
    pub certificate: Option<ClientCertificate>,
    /// `None` if they last until the cluster refuses them.
    pub expiry: Option<Timestamp>,
}

/// A client certificate and its key, both as PEM.
pub struct ClientCertificate {
    certificate: String,
    key: String,
}

impl IssuedCredentials {
    /// Tells whether two runs gave the same certificate. `None` if this run gave none.
    pub fn certificate_digest(&self) -> Option<String> {
        let issued = self.certificate.as_ref()?;
        Some(digest::of::<16>([&issued.certificate, &issued.key]))
    }
}

impl ClientCertificate {
    pub fn add_to(&self, user: &mut AuthInfo) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(&self.certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(&self.key).into());
    }
}

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecCredentialStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExecCredentialStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    /// Runs the program once.
    pub async fn issue(&self) -> Result<IssuedCredentials, PluginError> {
        let status = self.run().await.map_err(|failure| PluginError::Failed {
            command: self.command.clone(),
            failure,
        })?;
        let certificate = status.client_certificate_data.zip(status.client_key_data);
        Ok(IssuedCredentials {
            token: bearer_token(status.token.as_deref().unwrap_or_default())?,
            certificate: certificate
                .map(|(certificate, key)| ClientCertificate { certificate, key }),
            expiry: status.expiration_timestamp,
        })
    }

    async fn run(&self) -> Result<ExecCredentialStatus, PluginFailure> {
        let _permit = RUNNING.acquire().await;
        let Ok(output) = tokio::time::timeout(DEADLINE, self.output()).await else {
            return Err(PluginFailure::TimedOut);
        };
        let credential: ExecCredential =
            serde_json::from_slice(&output?).map_err(|_| PluginFailure::NoCredential)?;
        Ok(credential.status)
    }

    /// Standard error is dropped, since it may repeat a credential.
    async fn output(&self) -> Result<Vec<u8>, PluginFailure> {
        let program = self.program().ok_or(PluginFailure::NotFound)?;
        let mut child = Command::new(program)
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .kill_on_drop(true)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| PluginFailure::Spawn {
                cause: error.to_string(),
            })?;
        let mut output = Vec::new();
        if let Some(stdout) = child.stdout.take() {
            let mut limited = stdout.take(MAX_OUTPUT_BYTES);
            limited.read_to_end(&mut output).await?;
        }
        let status = child.wait().await?;
        if !status.success() {
            return Err(PluginFailure::Exited(status));
        }
        Ok(output)
    }

    /// Looked up here, because a `PATH` that the kubeconfig sets would steer the system's lookup.
    fn program(&self) -> Option<PathBuf> {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|directory| directory.join(&self.command))
            .find(|path| path.is_file())
    }
}
