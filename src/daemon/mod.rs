//! Wiring: the HTTP endpoints, leader election, the controllers whose CRDs are installed, and shutdown.

mod endpoints;
mod leader;
mod supervisor;

use std::sync::Arc;

use anyhow::bail;
pub use endpoints::BindAddress;
pub use leader::Elector;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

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
        let (ready, stop) = (Latch::default(), on_signal()?);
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
            return Box::pin(self.serve(&ready, &stop)).await;
        };
        if stop
            .run_until_cancelled(elector.acquire(&ready))
            .await
            .is_none()
        {
            return Ok(());
        }
        // The Lease is renewed while deliveries finish. Once it is lost, only a new process can start cleanly.
        let served = tokio::select! {
            served = Box::pin(self.serve(&ready, &stop)) => served,
            () = elector.lead() => bail!("lost the leadership; nothing more was written"),
        };
        elector.release().await;
        served
    }

    async fn serve(&self, ready: &Latch, stop: &CancellationToken) -> anyhow::Result<()> {
        metrics::LEADER.set(1);
        let each_ready: [Latch; 3] = Default::default();
        let [sets_ready, objects_ready, compositions_ready] = &each_ready;
        let crds = self.shared.hub.mirror(&builtin::CRD);
        let supervisor = Supervisor {
            hub: &self.shared.hub,
            crds: &crds,
            stop,
        };
        let sets = supervisor.keep(
            sets::CRDS,
            sets_ready,
            |definitions| sets::SetKinds::decide(self.resource_sets, definitions),
            |serving, lifecycle| sets::run(Arc::clone(&self.shared), serving, lifecycle),
        );
        let objects = supervisor.keep(
            objects::CRDS,
            objects_ready,
            |definitions| objects::ObjectKinds::decide(self.objects.mode, definitions),
            |serving, lifecycle| {
                objects::run(
                    Arc::clone(&self.shared),
                    self.objects.clone(),
                    serving,
                    lifecycle,
                )
            },
        );
        let compositions = async {
            let Some(options) = &self.compositions else {
                compositions_ready.set();
                return Ok(());
            };
            let start = |serving, lifecycle| {
                compositions::run(
                    Arc::clone(&self.shared),
                    options.clone(),
                    serving,
                    lifecycle,
                )
            };
            Box::pin(supervisor.keep(
                compositions::CRDS,
                compositions_ready,
                compositions::CompositionKinds::decide,
                start,
            ))
            .await
        };
        let all_ready = async {
            futures::future::join_all(each_ready.iter().map(Latch::wait)).await;
            ready.set();
        };
        tokio::try_join!(sets, objects, compositions, async {
            Ok(stop.run_until_cancelled(all_ready).await)
        })
        .map(drop)
    }
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        drop(guard);
    });
    Ok(stop)
}
