//! A rate limit with a burst.

use std::time::Duration;

use tokio::time::Instant;

/// Lets `burst` turns through at once, and further ones at a steady rate.
#[derive(Clone)]
pub struct Pace {
    interval: Duration,
    burst: u32,
    /// When the turns that were handed out so far would end, at one for each interval.
    busy_until: Instant,
}

impl Pace {
    pub fn new(per_second: u32, burst: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second.max(1),
            burst,
            busy_until: Instant::now(),
        }
    }

    /// Takes a turn, and says how long to wait for it.
    pub fn reserve(&mut self) -> Duration {
        let now = Instant::now();
        self.busy_until = self.busy_until.max(now) + self.interval;
        (self.busy_until - now).saturating_sub(self.interval * self.burst)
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
