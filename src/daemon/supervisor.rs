//! Keeps a controller running for as long as its CRDs call for it, and in the way that they call for.

use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::controllers::Lifecycle;
use crate::runtime::{Hub, InstalledCrd, Latch, Mirror, MirrorChange, ObjectVersion};

/// A stopping controller has this long to finish its deliveries, and then this long to record them.
/// Together they fit a Pod's default grace period of 30 s.
const TIME_TO_FINISH: Duration = Duration::from_secs(15);
const TIME_TO_RECORD: Duration = Duration::from_secs(10);
const READ_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub struct Supervisor<'a> {
    pub hub: &'a Hub,
    pub crds: &'a Mirror<ObjectVersion>,
    pub stop: &'a CancellationToken,
}

struct Running<S> {
    serving: S,
    lifecycle: Lifecycle,
    task: JoinHandle<()>,
}

impl Supervisor<'_> {
    /// Calls `decide` whenever one of the CRDs changes, and restarts the controller if its answer does.
    /// Fires `ready` when the controller is at work, or has nothing to serve.
    pub async fn keep<
        const N: usize,
        S: Clone + PartialEq,
        F: Future<Output = ()> + Send + 'static,
    >(
        &self,
        names: [&str; N],
        ready: &Latch,
        decide: impl Fn([Option<InstalledCrd>; N]) -> Option<S>,
        start: impl Fn(S, Lifecycle) -> F,
    ) -> anyhow::Result<()> {
        self.stop.run_until_cancelled(self.crds.synced()).await;
        let mut changes = self.crds.subscribe();
        let mut running: Option<Running<S>> = None;
        while let Some(definitions) = self.stop.run_until_cancelled(self.read(names)).await {
            let serving = decide(definitions);
            if serving.as_ref() != running.as_ref().map(|running| &running.serving) {
                stop(running.take()).await;
                running = serving.map(|serving| {
                    let lifecycle = Lifecycle {
                        ready: ready.clone(),
                        ..Lifecycle::default()
                    };
                    Running {
                        task: tokio::spawn(start(serving.clone(), lifecycle.clone())),
                        serving,
                        lifecycle,
                    }
                });
            }
            let change = self
                .stop
                .run_until_cancelled(next_change(&mut changes, &names));
            if let Some(running) = &mut running {
                tokio::select! {
                    _ = change => {}
                    // Only a bug ends a controller unasked. A restart beats a daemon that looks alive and is not.
                    ended = &mut running.task => return ended.context("a controller failed"),
                }
            } else {
                ready.set();
                change.await;
            }
        }
        stop(running).await;
        Ok(())
    }

    /// An error is not "not installed", so it is retried until there is an answer.
    async fn read<const N: usize>(&self, names: [&str; N]) -> [Option<InstalledCrd>; N] {
        let mut definitions = [const { None }; N];
        for (name, definition) in names.into_iter().zip(&mut definitions) {
            while let Err(error) = self
                .hub
                .definition(name)
                .await
                .map(|read| *definition = read)
            {
                tracing::warn!(crd = name, %error, "cannot read a CRD; retrying");
                sleep(READ_AGAIN_AFTER).await;
            }
        }
        definitions
    }
}

/// Waits for a change to one of the CRDs, and takes along those that came with it.
async fn next_change(changes: &mut UnboundedReceiver<MirrorChange<ObjectVersion>>, names: &[&str]) {
    while changes
        .recv()
        .await
        .is_some_and(|change| !names.contains(&change.key.name.as_str()))
    {}
    sleep(Duration::from_millis(100)).await;
    while changes.try_recv().is_ok() {}
}

async fn stop<S>(running: Option<Running<S>>) {
    let Some(Running {
        lifecycle,
        mut task,
        ..
    }) = running
    else {
        return;
    };
    for (signal, patience) in [
        (lifecycle.stop, TIME_TO_FINISH),
        (lifecycle.abort, TIME_TO_RECORD),
    ] {
        signal.cancel();
        if timeout(patience, &mut task).await.is_ok() {
            return;
        }
    }
    tracing::warn!("the management cluster did not take the last records in time");
    task.abort();
}
