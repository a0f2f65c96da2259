//! A flag that is set once, and that tasks can wait for.

use tokio_util::sync::CancellationToken;

/// Says that something has happened, such as "is ready" or "is synced". Clones share their state.
#[derive(Clone, Default)]
pub struct Latch(CancellationToken);

impl Latch {
    /// Sets it for good, and wakes everyone who waits.
    pub fn set(&self) {
        self.0.cancel();
    }

    pub fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Returns once it is set.
    pub async fn wait(&self) {
        self.0.cancelled().await;
    }
}
