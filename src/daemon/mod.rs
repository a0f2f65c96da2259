//! Wiring: the HTTP endpoints, the controllers whose CRDs are installed, and shutdown.

mod endpoints;
mod supervisor;

use std::sync::Arc;

pub use endpoints::BindAddress;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::supervisor::Supervisor;
use crate::api::builtin;
use crate::controllers::Shared;
use crate::controllers::resource_sets::{self, Scope, Serving};

pub struct Daemon {
    pub shared: Arc<Shared>,
    pub resource_sets: Scope,
    pub metrics: BindAddress,
    pub probes: BindAddress,
}

impl Daemon {
    /// Runs until SIGTERM or SIGINT, and then until the controllers have recorded their work.
    pub async fn run(self) -> anyhow::Result<()> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (ready, stop) = (CancellationToken::new(), CancellationToken::new());
        let _metrics = self.metrics.serve("--metrics-bind-address", endpoints::metrics()).await?;
        let _probes = self.probes.serve("--health-probe-bind-address", endpoints::probes(ready.clone())).await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");

        let crds = self.shared.hub.mirror(&builtin::CRD);
        let supervisor = Supervisor { hub: &self.shared.hub, crds: &crds, stop: &stop, ready: &ready };
        let sets = supervisor.keep(
            resource_sets::CRDS,
            |definitions| {
                Serving::decide(self.resource_sets, definitions)
                    .inspect(Serving::announce)
                    .inspect_err(|why| tracing::warn!("serving no ClusterResourceSets: {why}"))
                    .ok()
            },
            |serving, lifecycle| resource_sets::run(Arc::clone(&self.shared), serving, lifecycle),
        );
        let signalled = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("stopping");
            stop.cancel();
            anyhow::Ok(())
        };
        tokio::try_join!(sets, signalled).map(drop)
    }
}
