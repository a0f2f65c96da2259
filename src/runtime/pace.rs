//! A rate limit with a burst.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone)]
pub struct Pace {
    interval: Duration,
    burst: u32,
    /// When all turns that were handed out will have been paid for.
    paid_at: Instant,
}

impl Pace {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second.max(1),
            burst,
            paid_at: Instant::now(),
        }
    }

    /// Takes a turn, and says how long to wait for it.
    pub fn reserve(&mut self) -> Duration {
        let now = Instant::now();
        self.paid_at = self.paid_at.max(now) + self.interval;
        (self.paid_at - now).saturating_sub(self.interval * self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_comes_back_with_time() {
        let mut pace = Pace::new(10, 3);
        assert_eq!(
            [(); 5].map(|()| pace.reserve().as_millis()),
            [0, 0, 0, 100, 200]
        );
        tokio::time::advance(Duration::from_secs(9)).await;
        assert_eq!([(); 4].map(|()| pace.reserve().as_millis()), [0, 0, 0, 100]);
    }
}
