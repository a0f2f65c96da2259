//! How many requests a client has open. A server that slows down or refuses gets fewer.

use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::limits::LEAST_IN_FLIGHT;

/// An answer that takes this long shows a server in trouble. It is above the 2 s for which a sound
/// server holds the first objects of a new CRD.
const SLOW: Duration = Duration::from_secs(3);
/// An answer within this time shows a server that has room for more.
const QUICK: Duration = Duration::from_secs(1);

pub struct Throttle {
    slots: Semaphore,
    state: Mutex<ThrottleState>,
}

struct ThrottleState {
    most: usize,
    limit: usize,
    /// The slots that exist, free or taken. Those above the limit go as their requests end.
    existing: usize,
    last_halved: Option<Instant>,
}

/// The right to have one request open.
pub struct Slot<'a> {
    throttle: &'a Throttle,
    permit: Option<SemaphorePermit<'a>>,
}

impl Throttle {
    pub fn new(most: usize) -> Self {
        Self {
            slots: Semaphore::new(most),
            state: Mutex::new(ThrottleState {
                most,
                limit: most,
                existing: most,
                last_halved: None,
            }),
        }
    }

    pub async fn slot(&self) -> Slot<'_> {
        Slot {
            throttle: self,
            // The semaphore is never closed.
            permit: self.slots.acquire().await.ok(),
        }
    }

    /// Halves the limit after a slow or busy answer, and raises it by one after a quick one.
    pub fn note_answer(&self, sent: Instant, code: StatusCode) {
        let mut state = self.state.lock();
        let took = sent.elapsed();
        if took >= SLOW || code == StatusCode::TOO_MANY_REQUESTS {
            // The requests that were open together tell of the same trouble, and count once.
            if state.last_halved.is_none_or(|halved| sent >= halved) {
                state.limit = (state.limit / 2).max(LEAST_IN_FLIGHT).min(state.most);
                state.last_halved = Some(Instant::now());
            }
        } else if took < QUICK && !code.is_server_error() {
            state.limit = (state.limit + 1).min(state.most);
        }
    }
}

impl Drop for Slot<'_> {
    /// Gives the slot back, and brings the number of slots as near to the limit as it can.
    fn drop(&mut self) {
        let slots = &self.throttle.slots;
        let mut state = self.throttle.state.lock();
        if state.existing <= state.limit {
            slots.add_permits(state.limit - state.existing);
            state.existing = state.limit;
        } else if let Some(permit) = self.permit.take() {
            permit.forget();
            state.existing -= 1;
            state.existing -= slots.forget_permits(state.existing - state.limit);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Sends all that may be open at once to a server that answers so, and returns how many.
    async fn burst(throttle: &Throttle, seconds: f64, code: u16) -> usize {
        let slots: Vec<_> = std::iter::from_fn(|| throttle.slot().now_or_never())
            .take(99)
            .collect();
        let sent = Instant::now();
        tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        let count = slots.len();
        for _slot in slots {
            throttle.note_answer(sent, StatusCode::from_u16(code).unwrap());
        }
        count
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_in_trouble_gets_fewer_requests_at_once_until_it_recovers() {
        let throttle = Throttle::new(32);
        for (seconds, code, at_once) in [
            (2.0, 200, 32),
            (5.0, 200, 32),
            (0.1, 429, 16),
            (2.0, 200, 8),
            (20.0, 200, 8),
            (20.0, 200, 4),
            (0.1, 503, 4),
            (0.1, 200, 4),
            (0.1, 404, 8),
            (0.1, 200, 16),
            (0.1, 200, 32),
            (0.1, 200, 32),
        ] {
            assert_eq!(burst(&throttle, seconds, code).await, at_once);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_low_limit_is_never_raised() {
        let throttle = Throttle::new(1);
        for seconds in [5.0, 0.1, 0.1] {
            assert_eq!(burst(&throttle, seconds, 200).await, 1);
        }
    }
}
