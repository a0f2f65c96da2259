//! A clock for delays that must hold when the wall clock jumps.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// The time since the first call. Unlike an `Instant`, it is plain data that a planner can be
/// given.
pub fn uptime() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}
