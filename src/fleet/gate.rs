//! The one gate that every write passes, and that leadership can close.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

/// Clones share their state. The default gate is open for good.
#[derive(Clone, Default)]
pub struct Gate(Option<Arc<Mutex<Instant>>>);

impl Gate {
    pub fn closed() -> Self {
        Self(Some(Arc::new(Instant::now().into())))
    }

    /// It then closes by itself, also in a process that was frozen meanwhile.
    pub fn open_until(&self, deadline: Instant) {
        if let Some(until) = &self.0 {
            *until.lock() = deadline;
        }
    }

    /// Returns once the gate is closed.
    pub async fn closing(&self) {
        let Some(until) = &self.0 else { return std::future::pending().await };
        loop {
            let deadline = *until.lock();
            if deadline <= Instant::now() {
                return;
            }
            sleep_until(deadline).await;
        }
    }

    /// Runs `write` only while the gate is open. A timer could fire late, so the clock is read at every step.
    pub(super) async fn pass<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = std::pin::pin!(write);
        let checked = std::future::poll_fn(|context| match &self.0 {
            Some(until) if *until.lock() <= Instant::now() => None.into(),
            _ => write.as_mut().poll(context).map(Some),
        });
        tokio::select! {
            result = checked => result,
            () = self.closing() => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_neither_starts_nor_goes_on_past_the_deadline() {
        let (gate, second) = (Gate::closed(), Duration::from_secs(1));
        assert_eq!(gate.pass(async {}).await, None);
        gate.open_until(Instant::now() + 3 * second);
        assert_eq!(gate.pass(sleep(2 * second)).await, Some(()));
        assert_eq!(gate.pass(sleep(2 * second)).await, None);
        assert_eq!(Gate::default().pass(sleep(9 * second)).await, Some(()));
    }
}
