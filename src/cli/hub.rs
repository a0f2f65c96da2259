//! The flags that say which cluster is the hub, as kubectl has them.

use std::path::PathBuf;

use anyhow::anyhow;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

#[derive(clap::Args)]
pub struct HubFlags {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the Pod's
    /// service account]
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
    /// The kubeconfig that the flags or the environment name. If there are no flags and no file,
    /// the Pod's service account is used.
    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        let read = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let has_no_flags = self.kubeconfig.is_none() && self.context.is_none();
        let kubeconfig = match read {
            Ok(kubeconfig) => kubeconfig,
            Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath))
                if has_no_flags =>
            {
                return kube::Config::incluster().map_err(|_| {
                    let cause = explain(error);
                    anyhow!("{cause}, and this is no Pod with a service account; pass --kubeconfig")
                });
            }
            Err(error) => return Err(explain(error)),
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

fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        // The library's message would quote the kubeconfig, with its credentials.
        KubeconfigError::Parse(_) => {
            anyhow!("the management cluster's kubeconfig is not valid YAML of that kind")
        }
        KubeconfigError::LoadContext(name) => anyhow!("the kubeconfig has no context {name}"),
        error => anyhow!("cannot use the management cluster's kubeconfig: {error}"),
    }
}
