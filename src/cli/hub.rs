//! The flags that say which cluster is the hub, as kubectl has them.

use std::path::PathBuf;

use anyhow::Context;

use crate::targets::OwnKubeconfig;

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
    ///
    /// A credential plugin or a token file is used at once, so that a failure ends the command.
    pub async fn kubeconfig(&self) -> anyhow::Result<OwnKubeconfig> {
        let context = self.context.as_deref().filter(|name| !name.is_empty());
        let kubeconfig = OwnKubeconfig::load(self.kubeconfig.as_deref(), context)?;
        let prepared = kubeconfig.login.prepare().await;
        prepared.context("cannot log in to the management cluster")?;
        Ok(kubeconfig)
    }
}
