//! Starts, restarts and stops a controller as its CRDs are installed, changed and removed.

use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::controllers::Lifecycle;
use crate::runtime::{Hub, InstalledCrd, Latch, Mirror, MirrorChange, ObjectVersion};

/// How long a stopping controller has to finish its deliveries.
const TIME_TO_FINISH: Duration = Duration::from_secs(15);
/// How long it then has to record them. The two together fit a Pod's default grace period of 30 s.
const TIME_TO_RECORD: Duration = Duration::from_secs(10);
const READ_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// CRDs are usually installed together. Changes within this time lead to one decision.
const DEBOUNCE: Duration = Duration::from_millis(100);

pub struct Supervisor<'a> {
    pub hub: &'a Hub,
    pub crds: &'a Mirror<ObjectVersion>,
    pub stop: &'a CancellationToken,
}

struct RunningController<Kinds> {
    /// The decision that it was started with.
    kinds: Kinds,
    lifecycle: Lifecycle,
    task: JoinHandle<()>,
}

impl Supervisor<'_> {
    /// Supervises one controller until the daemon stops.
    ///
    /// Whenever one of the CRDs with these `names` changes, `decide` says which kinds to serve, or
    /// `None` for none. If its answer has changed, the controller is stopped, and `start` makes a
    /// new one. `ready` is set once the controller is at work, or has nothing to serve.
    pub async fn supervise<const N: usize, Kinds, Run>(
        &self,
        names: [&str; N],
        ready: &Latch,
        decide: impl Fn([Option<InstalledCrd>; N]) -> Option<Kinds>,
        start: impl Fn(Kinds, Lifecycle) -> Run,
    ) -> anyhow::Result<()>
    where
        Kinds: Clone + PartialEq,
        Run: Future<Output = ()> + Send + 'static,
    {
        self.stop.run_until_cancelled(self.crds.synced()).await;
        let mut changes = self.crds.subscribe();
        let mut running: Option<RunningController<Kinds>> = None;
        while let Some(definitions) = self.stop.run_until_cancelled(self.read_all(names)).await {
            let kinds = decide(definitions);
            if kinds.as_ref() != running.as_ref().map(|controller| &controller.kinds) {
                if let Some(controller) = running.take() {
                    controller.stop().await;
                }
                running = kinds.map(|kinds| RunningController::start(kinds, ready, &start));
            }
            let change = self
                .stop
                .run_until_cancelled(next_change(&mut changes, &names));
            let Some(controller) = &mut running else {
                ready.set();
                change.await;
                continue;
            };
            tokio::select! {
                _ = change => {}
                // Only a bug ends a controller that was not stopped. It is better for the daemon
                // to exit and be restarted than to look alive and do nothing.
                ended = &mut controller.task => return ended.context("a controller failed"),
            }
        }
        if let Some(controller) = running {
            controller.stop().await;
        }
        Ok(())
    }

    async fn read_all<const N: usize>(&self, names: [&str; N]) -> [Option<InstalledCrd>; N] {
        let mut definitions = [const { None }; N];
        for (name, definition) in names.into_iter().zip(&mut definitions) {
            *definition = self.read(name).await;
        }
        definitions
    }

    /// `None` if the CRD is not installed. An error does not mean that, so it is retried until the
    /// hub answers.
    async fn read(&self, name: &str) -> Option<InstalledCrd> {
        loop {
            match self.hub.definition(name).await {
                Ok(definition) => return definition,
                Err(error) => tracing::warn!(crd = name, %error, "cannot read a CRD; retrying"),
            }
            sleep(READ_AGAIN_AFTER).await;
        }
    }
}

impl<Kinds: Clone> RunningController<Kinds> {
    fn start<Run>(kinds: Kinds, ready: &Latch, start: impl Fn(Kinds, Lifecycle) -> Run) -> Self
    where
        Run: Future<Output = ()> + Send + 'static,
    {
        let lifecycle = Lifecycle {
            ready: ready.clone(),
            ..Lifecycle::default()
        };
        Self {
            task: tokio::spawn(start(kinds.clone(), lifecycle.clone())),
            kinds,
            lifecycle,
        }
    }

    async fn stop(mut self) {
        self.lifecycle.stop.cancel();
        if timeout(TIME_TO_FINISH, &mut self.task).await.is_ok() {
            return;
        }
        self.lifecycle.abort.cancel();
        if timeout(TIME_TO_RECORD, &mut self.task).await.is_ok() {
            return;
        }
        tracing::warn!("the management cluster did not take the last records in time");
        self.task.abort();
    }
}

/// Waits for a change to one of these CRDs, and discards the changes that closely follow it.
async fn next_change(changes: &mut UnboundedReceiver<MirrorChange<ObjectVersion>>, names: &[&str]) {
    while let Some(change) = changes.recv().await {
        if names.contains(&change.key.name.as_str()) {
            break;
        }
    }
    sleep(DEBOUNCE).await;
    while changes.try_recv().is_ok() {}
}
