//! When a failed pass comes again.

use std::time::Duration;

/// A refusal is retried often for this long, and seldom after that.
const EAGER_FOR: Duration = Duration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backoff {
    /// A request was refused. The cause is often fixed soon, and otherwise not for a long time.
    Refused,
    /// A server does not answer. It needs its addons as soon as it does, however long that takes.
    Unreachable,
    /// An Object has failed. Its users expect the minute that provider-kubernetes waits at most.
    Object,
}

impl Backoff {
    /// The pause after failing for this long. It is about as long as that time, so it doubles with
    /// each try until it reaches its cap.
    pub fn pause(self, failing_for: Duration) -> Duration {
        let cap = Duration::from_secs(match self {
            // With the 15 s that a try can take, tries start at most 30 s apart.
            Self::Unreachable => 15,
            Self::Object => 60,
            Self::Refused if failing_for < EAGER_FOR => 25,
            Self::Refused => 300,
        });
        failing_for
            .clamp(Duration::from_secs(1), cap)
            .mul_f64(1.0 - fastrand::f64() / 4.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each retry of the first hour is decided, and its pause, in seconds.
    fn schedule(backoff: Backoff) -> Vec<(u64, u64)> {
        let failures =
            std::iter::successors(Some(Duration::ZERO), |at| Some(*at + backoff.pause(*at)));
        let times: Vec<_> = failures.take_while(|at| at.as_secs() < 3600).collect();
        times
            .windows(2)
            .map(|pair| (pair[0].as_secs(), pair[1].saturating_sub(pair[0]).as_secs()))
            .collect()
    }

    #[test]
    fn a_refusal_is_retried_within_30_seconds_for_two_minutes_and_then_every_five() {
        let schedule = schedule(Backoff::Refused);
        assert!(
            schedule
                .iter()
                .all(|(at, pause)| *pause <= if *at < 120 { 30 } else { 300 }),
            "{schedule:?}"
        );
        assert!(
            schedule.last().is_some_and(|(_, pause)| *pause >= 225),
            "{schedule:?}"
        );
    }

    #[test]
    fn a_silent_cluster_is_never_left_for_long() {
        assert!(
            schedule(Backoff::Unreachable)
                .iter()
                .all(|(_, pause)| *pause <= 15)
        );
    }
}
