//! One read of the hub for all the passes that want it at the same time.

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::client::{PassProgress, ServerRole};

/// Each caller gets the result of a read that began after its call, so it is as fresh as its own
/// would be. Those who call during one read share the next.
pub struct SharedRead<T>(Mutex<Option<LastRead<T>>>);

struct LastRead<T> {
    began: Instant,
    result: T,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> SharedRead<T> {
    /// `read` runs only if no other caller's has made it needless.
    pub async fn get(&self, read: impl Future<Output = T>) -> T {
        let asked = Instant::now();
        let mut last = PassProgress::during(ServerRole::Hub, self.0.lock()).await;
        if let Some(last) = last.as_ref().filter(|last| last.began > asked) {
            return last.result.clone();
        }
        let began = Instant::now();
        let result = read.await;
        last.insert(LastRead { began, result }).result.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Calls at this second, with a read that takes ten and gives the second at which it began.
    async fn call_at(shared: &SharedRead<u64>, start: Instant, second: u64) -> u64 {
        sleep(Duration::from_secs(second)).await;
        let read = async {
            let began = start.elapsed().as_secs();
            sleep(Duration::from_secs(10)).await;
            began
        };
        shared.get(read).await
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_call_during_a_read_share_the_next() {
        let (shared, start) = (SharedRead::default(), Instant::now());
        let calls = [0, 1, 9, 11, 50].map(|second| call_at(&shared, start, second));
        assert_eq!(join_all(calls).await, [0, 10, 10, 20, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_is_given_up_leaves_the_next_caller_to_make_its_own() {
        let (shared, start) = (SharedRead::default(), Instant::now());
        let given_up = timeout(Duration::from_secs(5), call_at(&shared, start, 0));
        let (first, second) = tokio::join!(given_up, call_at(&shared, start, 1));
        assert_eq!((first.ok(), second), (None, 5));
    }
}
