//! Credential plugins: which programs a kubeconfig's `exec` may run, and running them.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tower::BoxError;

use super::kubeconfig::file::{Cluster, Exec, Text};
use super::kubeconfig::{InvalidToken, bearer_header};
use crate::client::{CertificateError, ClientCertificate, IssuedCredentials, Issuer, limits};
use crate::runtime::processes::ProcessGroup;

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
        exec: &Exec,
        cluster: &Cluster,
        namespace: &str,
    ) -> Result<Plugin, ExecRefusal> {
        let lists =
            |allowed: &[String], name: &Text| allowed.iter().any(|one| one == name.or_empty());
        if !lists(&self.commands, &exec.command) {
            return Err(ExecRefusal::Command);
        }
        if namespace.is_empty() {
            return Err(ExecRefusal::NotFromSecret);
        }
        if !self.namespaces.iter().any(|allowed| allowed == namespace) {
            return Err(ExecRefusal::Namespace {
                namespace: namespace.into(),
            });
        }
        let mut variables = exec.env.iter().flatten();
        if let Some(index) = variables.position(|one| !lists(&self.variables, &one.name)) {
            return Err(ExecRefusal::Variable { index });
        }
        Ok(Plugin::new(exec, cluster, Origin::Secret))
    }
}

/// Whose kubeconfig names a plugin.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Secret,
    /// The operator's file of access providers has named it, for a ClusterProfile.
    AccessProvider,
    Operator,
    /// The operator's, who is at a terminal and can answer the plugin's questions.
    Terminal,
}

impl Origin {
    fn deadline(self) -> Duration {
        match self {
            Self::Secret | Self::AccessProvider => Duration::from_secs(10),
            // It may wait for a login in a browser.
            Self::Operator | Self::Terminal => Duration::from_mins(10),
        }
    }
}

/// The `ExecCredential` that a plugin gets as its input.
fn exec_info(exec: &Exec, cluster: &Cluster, origin: Origin) -> Value {
    let mut info = json!({
        "apiVersion": exec.api_version.get(),
        "kind": "ExecCredential",
        "spec": {"interactive": origin == Origin::Terminal},
    });
    if exec.provide_cluster_info == Some(true) {
        let mut extensions = cluster.extensions.iter().flatten();
        let config = extensions.find(|extension| extension.name.get() == Some(EXEC_EXTENSION));
        let authority = cluster.authority().ok().flatten();
        let mut fields = json!({
            "server": cluster.server_url(),
            "tls-server-name": cluster.tls_server_name.get(),
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": authority.map(|pem| BASE64_STANDARD.encode(pem)),
            "proxy-url": cluster.proxy_url.get(),
            "disable-compression": cluster.disable_compression,
            "config": config.map(|named| &named.extension),
        });
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        info["spec"]["cluster"] = fields;
    }
    info
}

/// A program that may run.
pub struct Plugin {
    command: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
    origin: Origin,
}

/// Why a plugin gave no credentials. Each message continues "the exec plugin NAME".
#[derive(Debug, thiserror::Error)]
enum PluginFailure {
    #[error("is not on the daemon's PATH")]
    NotFound,
    #[error("cannot start: {0}")]
    Spawn(std::io::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("did not finish in {0:?}")]
    TimedOut(Duration),
    #[error("failed with {0}")]
    Exited(ExitStatus),
    #[error("printed no ExecCredential")]
    NoCredential,
    #[error("printed what cannot be used: {0}")]
    Token(#[from] InvalidToken),
    #[error("printed what cannot be used: {0}")]
    Certificate(#[from] CertificateError),
}

#[derive(Deserialize)]
struct ExecCredential {
    status: ExecCredentialStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ExecCredentialStatus {
    token: Text,
    client_certificate_data: Text,
    client_key_data: Text,
    expiration_timestamp: Text,
}

/// Reads what a plugin has printed, which is JSON or YAML.
fn credentials(output: &[u8]) -> Result<IssuedCredentials, PluginFailure> {
    let parsed = serde_json::from_slice(output).or_else(|_| serde_saphyr::from_slice(output));
    let ExecCredential { status } = parsed.map_err(|_| PluginFailure::NoCredential)?;
    let pair = (status.client_certificate_data.get()).zip(status.client_key_data.get());
    let certificate =
        pair.map(|(chain, key)| ClientCertificate::from_pem(chain.as_bytes(), key.as_bytes()));
    let expiry = status.expiration_timestamp.get().map(str::parse);
    let expiry = expiry
        .transpose()
        .map_err(|_| PluginFailure::NoCredential)?;
    Ok(IssuedCredentials {
        authorization: bearer_header(status.token.or_empty())?,
        certificate: certificate.transpose()?,
        // Go prints a time that is not set as the year 1.
        expiry: expiry.filter(|expiry| *expiry > Timestamp::UNIX_EPOCH),
    })
}

impl Issuer for Plugin {
    fn issue(&self) -> BoxFuture<'_, Result<IssuedCredentials, BoxError>> {
        Box::pin(async {
            let named = |failure| format!("the exec plugin {} {failure}", self.command).into();
            self.run().await.map_err(named)
        })
    }
}

impl Plugin {
    /// The plugin of the operator's own kubeconfig, which needs no permission.
    pub(super) fn of_operator(exec: &Exec, cluster: &Cluster) -> Self {
        let may_ask = exec.interactive_mode.get() != Some("Never");
        if may_ask && std::io::stdin().is_terminal() {
            Self::new(exec, cluster, Origin::Terminal)
        } else {
            Self::new(exec, cluster, Origin::Operator)
        }
    }

    pub(super) fn of_access_provider(exec: &Exec, cluster: &Cluster) -> Self {
        Self::new(exec, cluster, Origin::AccessProvider)
    }

    fn new(exec: &Exec, cluster: &Cluster, origin: Origin) -> Self {
        let owned = |text: &Text| text.or_empty().to_owned();
        let variables = exec.env.iter().flatten();
        let mut env: Vec<_> = variables
            .map(|one| (owned(&one.name), owned(&one.value)))
            .collect();
        let info = exec_info(exec, cluster, origin).to_string();
        env.push(("KUBERNETES_EXEC_INFO".into(), info));
        Self {
            command: owned(&exec.command),
            args: exec.args.iter().flatten().map(owned).collect(),
            env,
            origin,
        }
    }

    async fn run(&self) -> Result<IssuedCredentials, PluginFailure> {
        // The hub's token must not wait behind those of a fleet.
        let _permit = match self.origin {
            Origin::Secret | Origin::AccessProvider => RUNNING.acquire().await.ok(),
            Origin::Operator | Origin::Terminal => None,
        };
        let deadline = self.origin.deadline();
        let output = tokio::time::timeout(deadline, self.output()).await;
        credentials(&output.map_err(|_| PluginFailure::TimedOut(deadline))??)
    }

    async fn output(&self) -> Result<Vec<u8>, PluginFailure> {
        let (stdin, stderr) = match self.origin {
            // Standard error may repeat a credential, which is not the operator's to see.
            Origin::Secret | Origin::AccessProvider => (Stdio::null(), Stdio::null()),
            Origin::Operator => (Stdio::null(), Stdio::inherit()),
            Origin::Terminal => (Stdio::inherit(), Stdio::inherit()),
        };
        let mut command = Command::new(self.program().ok_or(PluginFailure::NotFound)?);
        // Only the terminal's own process group may read from it.
        if self.origin != Origin::Terminal {
            command.process_group(0);
        }
        let child = command
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .kill_on_drop(true)
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .map_err(PluginFailure::Spawn)?;
        let mut process = ProcessGroup::led_by(child);
        let mut output = Vec::new();
        if let Some(stdout) = process.leader.stdout.take() {
            let mut limited = stdout.take(MAX_OUTPUT_BYTES);
            limited.read_to_end(&mut output).await?;
        }
        let status = process.leader.wait().await?;
        if !status.success() {
            return Err(PluginFailure::Exited(status));
        }
        Ok(output)
    }

    /// A Secret's plugin is looked up here, because a `PATH` that its kubeconfig sets would steer
    /// the system's lookup.
    fn program(&self) -> Option<PathBuf> {
        let is_a_path = self.origin == Origin::AccessProvider && self.command.contains('/');
        if is_a_path || matches!(self.origin, Origin::Operator | Origin::Terminal) {
            return Some(self.command.clone().into());
        }
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|directory| directory.join(&self.command))
            .find(|path| path.is_file())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_may_print_yaml_and_empty_fields() {
        for output in [
            "status:\n  token: abc\n",
            r#"{"status": {"token": "abc", "clientCertificateData": "", "clientKeyData": ""}}"#,
            r#"{"status": {"token": "abc", "expirationTimestamp": null}}"#,
            r#"{"status": {"token": "abc\n", "expirationTimestamp": "0001-01-01T00:00:00Z"}}"#,
        ] {
            let issued = credentials(output.as_bytes()).unwrap();
            assert_eq!(issued.authorization.unwrap(), "Bearer abc");
            assert!(issued.certificate.is_none() && issued.expiry.is_none());
        }
    }
}
