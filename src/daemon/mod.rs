//! Wiring: the HTTP endpoints, the controllers whose CRDs are installed, and shutdown.

mod endpoints;
mod supervisor;

use std::sync::Arc;

pub use endpoints::BindAddress;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::supervisor::Supervisor;
use crate::api::builtin;
use crate::controllers::resource_sets::{self, Scope, Serving};
use crate::controllers::{Shared, objects};

pub struct Daemon {
    pub shared: Arc<Shared>,
    pub resource_sets: Scope,
    pub objects: objects::Options,
    pub metrics: BindAddress,
    pub probes: BindAddress,
}

impl Daemon {
    /// Runs until SIGTERM or SIGINT, and then until the controllers have recorded their work.
    pub async fn run(self) -> anyhow::Result<()> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let [sets_ready, objects_ready, stop] = std::array::from_fn(|_| CancellationToken::new());
        let ready = vec![sets_ready.clone(), objects_ready.clone()];
        let _metrics = self.metrics.serve("--metrics-bind-address", endpoints::metrics()).await?;
        let _probes = self.probes.serve("--health-probe-bind-address", endpoints::probes(ready)).await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");

        let crds = self.shared.hub.mirror(&builtin::CRD);
        let supervisor = Supervisor { hub: &self.shared.hub, crds: &crds, stop: &stop };
        let sets = supervisor.keep(
            resource_sets::CRDS,
            &sets_ready,
            |definitions| {
                Serving::decide(self.resource_sets, definitions)
                    .inspect(Serving::announce)
                    .inspect_err(|why| tracing::warn!("serving no ClusterResourceSets: {why}"))
                    .ok()
            },
            |serving, lifecycle| resource_sets::run(Arc::clone(&self.shared), serving, lifecycle),
        );
        let objects = supervisor.keep(
            objects::CRDS,
            &objects_ready,
            |definitions| objects::Serving::decide(self.objects.mode, definitions),
            |serving, lifecycle| objects::run(Arc::clone(&self.shared), self.objects.clone(), serving, lifecycle),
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
        tokio::try_join!(sets, objects, signalled).map(drop)
    }
}
