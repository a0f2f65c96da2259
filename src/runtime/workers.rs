//! Work that blocks a thread, with a limit on how much of it runs at once.

use tokio::sync::Semaphore;
use tokio::task::JoinError;

/// A limit on one input bounds the daemon's memory only if few inputs are worked on at a time.
pub struct Workers(Semaphore);

impl Workers {
    pub const fn new(count: usize) -> Self {
        Self(Semaphore::const_new(count))
    }

    /// Waits for a free worker, in the order of the calls. Fails if `work` panics.
    pub async fn run<T: Send + 'static>(
        &'static self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        // The semaphore is never closed.
        let permit = self.0.acquire().await.ok();
        let task = tokio::task::spawn_blocking(move || {
            // The work goes on if the caller gives up, so the permit goes with it.
            let _permit = permit;
            work()
        });
        task.await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_worker_is_busy_until_its_work_ends_even_if_nobody_waits_for_it() {
        static WORKERS: Workers = Workers::new(1);
        let (release, released) = mpsc::channel();
        let abandoned = WORKERS.run(move || released.recv()).now_or_never();
        assert!(abandoned.is_none());
        assert_eq!(WORKERS.0.available_permits(), 0);
        release.send(()).unwrap();
        assert_eq!(WORKERS.run(|| 7).await.unwrap(), 7);
    }
}
