//! The flags that say which cluster is the hub, as kubectl has them.

use std::path::PathBuf;

use anyhow::anyhow;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(clap::Args)]
pub struct HubFlags {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the Pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long)]
    context: Option<String>,
}

/// The flags of a command that is about one set.
#[derive(clap::Args)]
pub struct SetFlags {
    /// The set's name
    pub name: String,
    /// The set's namespace [default: the context's]
    #[arg(long, short)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub hub: HubFlags,
}

impl HubFlags {
    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        // The library's message about a kubeconfig that does not parse quotes it, credentials and all.
        let explain = |error: KubeconfigError| match error {
            KubeconfigError::Parse(_) => {
                anyhow!("the management cluster's kubeconfig is not valid YAML of that kind")
            }
            KubeconfigError::LoadContext(name) => anyhow!("the kubeconfig has no context {name}"),
            error => anyhow!("cannot use the management cluster's kubeconfig: {error}"),
        };
        let is_implicit = self.kubeconfig.is_none() && self.context.is_none();
        let kubeconfig = match self
            .kubeconfig
            .as_ref()
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
        {
            Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath))
                if is_implicit =>
            {
                let hint = || {
                    format!(
                        "{}, and this is no Pod with a service account; pass --kubeconfig",
                        explain(error)
                    )
                };
                return kube::Config::incluster().map_err(|_| anyhow!(hint()));
            }
            result => result.map_err(explain)?,
        };
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(explain)
    }
}
