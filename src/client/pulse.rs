//! Tells work that is moving, or waiting for the hub, from work that a workload cluster has stalled.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::ServerRole;

tokio::task_local! {
    static CURRENT: Pulse;
}

#[derive(Default)]
pub struct Pulse {
    was_answered: Arc<AtomicBool>,
    /// Each open request to the hub holds a clone.
    at_hub: Arc<()>,
}

impl Pulse {
    /// Takes the pulse of the requests that `work` sends. Returns a check of whether it has moved since the last one.
    pub fn of<T>(work: impl Future<Output = T>) -> (impl Future<Output = T>, impl Fn() -> bool) {
        let pulse = Self::default();
        let (was_answered, at_hub) = (
            Arc::clone(&pulse.was_answered),
            Arc::downgrade(&pulse.at_hub),
        );
        (CURRENT.scope(pulse, work), move || {
            was_answered.swap(false, Relaxed) || at_hub.strong_count() > 1
        })
    }

    pub(super) async fn during<T>(role: ServerRole, request: impl Future<Output = T>) -> T {
        let _waiting =
            CURRENT.try_with(|pulse| (role == ServerRole::Hub).then(|| Arc::clone(&pulse.at_hub)));
        let answer = request.await;
        if role == ServerRole::Workload {
            _ = CURRENT.try_with(|pulse| pulse.was_answered.store(true, Relaxed));
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn work_moves_while_it_waits_for_the_hub_and_once_for_each_answer_of_a_cluster() {
        let pulses = |role| {
            let (work, has_moved) = Pulse::of(async {
                Pulse::during(ServerRole::Workload, async {}).await;
                Pulse::during(role, pending::<()>()).await;
            });
            let mut work = Box::pin(work);
            assert_eq!(work.as_mut().now_or_never(), None);
            [has_moved(), has_moved()]
        };
        assert_eq!(pulses(ServerRole::Hub), [true, true]);
        assert_eq!(pulses(ServerRole::Workload), [true, false]);
    }
}
