//! Tells a pass that makes progress from one that a workload cluster has stalled.
//!
//! The work queue takes a stalled pass's slot away. Requests are sent far below the queue, so the
//! client reports to it through a task-local.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::Notify;

use super::ServerRole;

/// A pass that has made no progress for this long is waiting for a slow or silent server. It goes
/// on, and gives up its slot. One that waits for the hub keeps its slot, since further passes would
/// only wait too.
const STALLED_AFTER: Duration = Duration::from_millis(500);

tokio::task_local! {
    static CURRENT: PassProgress;
}

/// What the requests of one pass have done. Clones share their state.
#[derive(Clone, Default)]
pub struct PassProgress(Arc<RequestActivity>);

#[derive(Default)]
struct RequestActivity {
    /// A request to a workload cluster has ended since the last check.
    was_answered: AtomicBool,
    open_at_hub: AtomicUsize,
    stepped_aside: Notify,
}

impl PassProgress {
    /// That of the running pass, for work that it hands to another task.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `work`, and notes here the requests that it sends.
    pub fn track<Work: Future>(
        &self,
        work: Work,
    ) -> impl Future<Output = Work::Output> + use<Work> {
        CURRENT.scope(self.clone(), work)
    }

    /// Whether a workload cluster has answered since the last call, or the work is waiting for the
    /// hub.
    pub fn has_moved(&self) -> bool {
        self.0.was_answered.swap(false, Relaxed) || self.0.open_at_hub.load(Relaxed) > 0
    }

    /// Gives up the pass's slot at once, before a wait that is known to be long.
    pub fn step_aside(&self) {
        self.0.stepped_aside.notify_one();
    }

    /// Returns once the pass has stepped aside, or has not moved for a while.
    pub async fn stalled(&self) {
        let wait = || tokio::time::timeout(STALLED_AFTER, self.0.stepped_aside.notified());
        while wait().await.is_err() && self.has_moved() {}
    }

    /// Runs a request, and notes it for the current task if that is tracked.
    pub async fn during<T>(role: ServerRole, request: impl Future<Output = T>) -> T {
        let progress = CURRENT.try_with(Self::clone).ok();
        let _open = match role {
            ServerRole::Hub => progress.as_ref().map(OpenHubRequest::new),
            ServerRole::Workload => None,
        };
        let answer = request.await;
        if role == ServerRole::Workload
            && let Some(progress) = &progress
        {
            progress.0.was_answered.store(true, Relaxed);
        }
        answer
    }
}

/// Counts a request to the hub until it ends or is cancelled.
struct OpenHubRequest<'a>(&'a PassProgress);

impl<'a> OpenHubRequest<'a> {
    fn new(progress: &'a PassProgress) -> Self {
        progress.0.open_at_hub.fetch_add(1, Relaxed);
        Self(progress)
    }
}

impl Drop for OpenHubRequest<'_> {
    fn drop(&mut self) {
        self.0.0.open_at_hub.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn work_moves_while_it_waits_for_the_hub_and_once_for_each_answer_of_a_cluster() {
        let two_checks = |role| {
            let progress = PassProgress::default();
            let mut work = Box::pin(progress.track(async {
                PassProgress::during(ServerRole::Workload, async {}).await;
                PassProgress::during(role, pending::<()>()).await;
            }));
            assert_eq!(work.as_mut().now_or_never(), None);
            [progress.has_moved(), progress.has_moved()]
        };
        assert_eq!(two_checks(ServerRole::Hub), [true, true]);
        assert_eq!(two_checks(ServerRole::Workload), [true, false]);
    }
}
