//! Wiring: the HTTP endpoints, leader election, the controllers whose CRDs are installed, and
//! shutdown.

mod endpoints;
mod leader;
mod supervisor;

use std::sync::Arc;

use anyhow::bail;
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub use self::endpoints::BindAddress;
pub use self::leader::{DEFAULT_LEASE, Elector, SERVED_LABEL};
use self::supervisor::Supervisor;
use crate::api::builtin;
use crate::controllers::sets::resource_sets::ResourceSetScope;
use crate::controllers::{Shared, compositions, objects, sets};
use crate::runtime::Latch;
use crate::telemetry::metrics;

pub struct Daemon {
    pub shared: Arc<Shared>,
    pub resource_sets: ResourceSetScope,
    pub objects: objects::ObjectOptions,
    /// `None` if compositions are not served.
    pub compositions: Option<compositions::CompositionOptions>,
    pub metrics: BindAddress,
    pub probes: BindAddress,
}

impl Daemon {
    /// Runs until SIGTERM or SIGINT, and then until the controllers have recorded their work.
    pub async fn run(self, elector: Option<Elector>) -> anyhow::Result<()> {
        let ready = Latch::default();
        let stop = stop_on_signal()?;
        metrics::start();
        let _metrics = self
            .metrics
            .serve("--metrics-bind-address", endpoints::metrics())
            .await?;
        let _probes = self
            .probes
            .serve(
                "--health-probe-bind-address",
                endpoints::probes(ready.clone()),
            )
            .await?;
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");

        let Some(mut elector) = elector else {
            return self.serve(&ready, &stop).await;
        };
        // A standby counts as ready.
        let acquired = stop.run_until_cancelled(elector.acquire(&ready)).await;
        if acquired.is_none() {
            return Ok(());
        }
        // The Lease is renewed until the last deliveries have finished. If it is lost, the daemon
        // exits, since only a new process can start cleanly.
        let served = tokio::select! {
            served = self.serve(&ready, &stop) => served,
            () = elector.lead() => bail!("lost the leadership; nothing more was written"),
        };
        elector.release().await;
        served
    }

    /// Runs the controllers until `stop`, and sets `ready` once each of them is.
    async fn serve(&self, ready: &Latch, stop: &CancellationToken) -> anyhow::Result<()> {
        metrics::LEADER.set(1);
        let crds = self.shared.hub.mirror(&builtin::CRD);
        let supervisor = Supervisor {
            hub: &self.shared.hub,
            crds: &crds,
            stop,
        };
        let sets_ready = Latch::default();
        let objects_ready = Latch::default();
        let compositions_ready = Latch::default();
        let all_ready = async {
            sets_ready.wait().await;
            objects_ready.wait().await;
            compositions_ready.wait().await;
            metrics::READY.set(1);
            ready.set();
        };
        tokio::try_join!(
            self.serve_sets(&supervisor, &sets_ready),
            self.serve_objects(&supervisor, &objects_ready),
            self.serve_compositions(&supervisor, &compositions_ready),
            stop.run_until_cancelled(all_ready).map(Ok),
        )?;
        Ok(())
    }

    async fn serve_sets(&self, supervisor: &Supervisor<'_>, ready: &Latch) -> anyhow::Result<()> {
        let decide = |definitions| sets::SetKinds::decide(self.resource_sets, definitions);
        let start = |kinds, lifecycle| sets::run(Arc::clone(&self.shared), kinds, lifecycle);
        Box::pin(supervisor.supervise(sets::CRDS, ready, decide, start)).await
    }

    async fn serve_objects(
        &self,
        supervisor: &Supervisor<'_>,
        ready: &Latch,
    ) -> anyhow::Result<()> {
        let options = &self.objects;
        let decide = |definitions| objects::ObjectKinds::decide(options.mode, definitions);
        let start = |kinds, lifecycle| {
            objects::run(Arc::clone(&self.shared), options.clone(), kinds, lifecycle)
        };
        Box::pin(supervisor.supervise(objects::CRDS, ready, decide, start)).await
    }

    async fn serve_compositions(
        &self,
        supervisor: &Supervisor<'_>,
        ready: &Latch,
    ) -> anyhow::Result<()> {
        let Some(options) = &self.compositions else {
            ready.set();
            return Ok(());
        };
        let decide = compositions::CompositionKinds::decide;
        let start = |kinds, lifecycle| {
            compositions::run(Arc::clone(&self.shared), options.clone(), kinds, lifecycle)
        };
        Box::pin(supervisor.supervise(compositions::CRDS, ready, decide, start)).await
    }
}

/// A token that SIGTERM or SIGINT cancels.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let cancel_on_drop = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        drop(cancel_on_drop);
    });
    Ok(stop)
}
