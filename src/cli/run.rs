//! `outfitter run`

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::controllers::resource_sets::Scope;
use crate::controllers::{Shared, objects};
use crate::daemon::{BindAddress, Daemon};
use crate::fleet::{Client, ExecPolicy, Fleet, Role};
use crate::hub::Hub;
use crate::telemetry::logging;

#[derive(clap::Args)]
pub struct Arguments {
    /// The management cluster's kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the Pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve only this namespace [default: all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Serve only what has the label cluster.x-k8s.io/watch-filter=VALUE
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,
    /// Which ClusterResourceSets to serve
    #[arg(long, value_name = "WHICH", default_value = "auto")]
    resource_sets: Scope,
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080")]
    metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8081")]
    health_probe_bind_address: BindAddress,
    /// The least severe lines to log
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: logging::Level,
    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logging::Format,
    #[command(flatten)]
    objects: objects::Options,
    #[command(flatten)]
    exec_policy: ExecPolicy,
}

#[tokio::main]
pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    logging::start(arguments.log_level, arguments.log_format);
    let config = hub_config(arguments.kubeconfig.as_deref()).await?;
    let client = Client::new(&config, Role::Hub).context("cannot reach the management cluster")?;
    let hub = Hub::new(client, arguments.namespace);
    let watch_filter = arguments.watch_filter.filter(|value| !value.is_empty());
    let daemon = Daemon {
        shared: Shared::new(hub, Fleet::new(arguments.exec_policy), watch_filter).into(),
        resource_sets: arguments.resource_sets,
        objects: arguments.objects,
        metrics: arguments.metrics_bind_address,
        probes: arguments.health_probe_bind_address,
    };
    Box::pin(daemon.run()).await
}

async fn hub_config(path: Option<&Path>) -> anyhow::Result<kube::Config> {
    // The library's message about a kubeconfig that does not parse quotes it, credentials and all.
    let explain = |error: KubeconfigError| match error {
        KubeconfigError::Parse(_) => anyhow!("the management cluster's kubeconfig is not valid YAML of that kind"),
        error => anyhow!("cannot use the management cluster's kubeconfig: {error}"),
    };
    let kubeconfig = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)) if path.is_none() => {
            let hint = || format!("{}, and this is no Pod with a service account; pass --kubeconfig", explain(error));
            return kube::Config::incluster().map_err(|_| anyhow!(hint()));
        }
        result => result.map_err(explain)?,
    };
    kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.map_err(explain)
}
