//! A semaphore that lets urgent callers go first.

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use crate::runtime::Priority;

pub struct Slots {
    free: Semaphore,
    /// Normal callers wait for this first, so at most one of them is ahead of an urgent caller.
    /// That one keeps them from starving.
    normal_turn: Mutex<()>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self {
            free: Semaphore::new(count),
            normal_turn: Mutex::default(),
        }
    }

    /// Waits for a slot, which is taken until the result is dropped.
    pub async fn take(&self, priority: Priority) -> Option<SemaphorePermit<'_>> {
        let _turn = match priority {
            Priority::Normal => Some(self.normal_turn.lock().await),
            Priority::Urgent => None,
        };
        // The semaphore is never closed.
        self.free.acquire().await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn an_urgent_caller_passes_all_normal_ones_but_the_first() {
        use Priority::{Normal, Urgent};
        let slots = Slots::new(1);
        let served = parking_lot::Mutex::new(Vec::new());
        let busy = slots.take(Normal).await;
        let call = async |(place, priority)| {
            let _slot = slots.take(priority).await;
            served.lock().push(place);
        };
        let callers = [Normal, Normal, Normal, Urgent, Urgent];
        let calls = join_all(callers.into_iter().enumerate().map(call));
        futures::join!(calls, async { drop(busy) });
        assert_eq!(*served.lock(), [0, 3, 4, 1, 2]);
    }
}
