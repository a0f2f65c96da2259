//! `outfitter run`

use anyhow::Context;

use super::flags::{
    AccessFlags, CompositionFlags, GateFlags, ObjectFlags, RendererFlags, SourceFlags, TenancyFlags,
};
use super::hub::HubFlags;
use crate::api::Key;
use crate::client::{Client, Gate, ServerRole};
use crate::controllers::Shared;
use crate::controllers::sets::resource_sets::ResourceSetScope;
use crate::daemon::{BindAddress, DEFAULT_LEASE, Daemon, Elector};
use crate::runtime::Hub;
use crate::targets::{Sessions, Tenancy};
use crate::telemetry::logging;

#[derive(clap::Args)]
pub struct RunArguments {
    #[command(flatten)]
    hub: HubFlags,
    /// Serve only this namespace [default: all]
    #[arg(long, short)]
    namespace: Option<String>,
    /// Serve only what has the label cluster.x-k8s.io/watch-filter=VALUE
    #[arg(long, value_name = "VALUE")]
    watch_filter: Option<String>,
    /// Which ClusterResourceSets to serve
    #[arg(long, value_name = "WHICH", default_value = "auto")]
    resource_sets: ResourceSetScope,
    /// Work only while holding a Lease, so that several replicas can run
    #[arg(long)]
    leader_elect: bool,
    /// The Lease's namespace [default: the Pod's, or the context's]
    #[arg(long, value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,
    /// The Lease's name; daemons that serve different namespaces or filters need different ones
    #[arg(long, value_name = "NAME", default_value = DEFAULT_LEASE)]
    leader_election_id: String,
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080")]
    metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8081")]
    health_probe_bind_address: BindAddress,
    /// The least severe lines to log
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: logging::LogLevel,
    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logging::LogFormat,
    #[command(flatten)]
    objects: ObjectFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    tenancy: TenancyFlags,
    #[command(flatten)]
    gates: GateFlags,
    #[command(flatten)]
    renderer: RendererFlags,
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    compositions: CompositionFlags,
}

#[tokio::main]
pub async fn run(arguments: RunArguments) -> anyhow::Result<()> {
    logging::start(arguments.log_level, arguments.log_format);
    // Each cluster takes a socket, and a container often starts with a soft limit of 1,024.
    rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let access = arguments.access.into_policy()?;
    let config = arguments.hub.kubeconfig().await?;
    if let Some(warning) = config.warning {
        tracing::warn!("{warning}");
    }
    let gate = if arguments.leader_elect {
        Gate::closed()
    } else {
        Gate::default()
    };
    let client = Client::new(
        config.endpoint.into(),
        config.login,
        ServerRole::Hub,
        gate.clone(),
    );
    let elector = if arguments.leader_elect {
        let namespace = arguments
            .leader_election_namespace
            .unwrap_or(config.namespace);
        let lease = Key::new(namespace, arguments.leader_election_id);
        let served = arguments.namespace.clone().unwrap_or_default();
        Some(Elector::new(client.ungated(), lease, served, gate.clone()))
    } else {
        None
    };
    let shared = Shared {
        tenancy: Tenancy {
            is_confined: arguments
                .namespace
                .as_ref()
                .is_some_and(|it| !it.is_empty()),
            ..arguments.tenancy.into()
        },
        hub: Hub::new(client, arguments.namespace).into(),
        sessions: Sessions::new(access, gate),
        prometheus: arguments.gates.into_server().map(Into::into),
        renderer: arguments.renderer.into(),
        fetch_rules: arguments.sources.into(),
        watch_filter: arguments.watch_filter.filter(|value| !value.is_empty()),
    };
    let daemon = Daemon {
        compositions: arguments.compositions.into_options(&shared.fetch_rules)?,
        shared: shared.into(),
        resource_sets: arguments.resource_sets,
        objects: arguments.objects.into(),
        metrics: arguments.metrics_bind_address,
        probes: arguments.health_probe_bind_address,
    };
    daemon.run(elector).await
}
