//! The timers that tests would otherwise have to wait out.
//!
//! A test shortens them through a variable that is not for users, and so is in no help text:
//!
//! ```text
//! OUTFITTER_TEST_TIMINGS=prune-quiet=500ms,withdrawal-quiet=300ms,lease=3s,request-deadline=5s
//! ```

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::SignedDuration;

const VARIABLE: &str = "OUTFITTER_TEST_TIMINGS";
const SHORTEST: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_hours(1);

static FROM_ENVIRONMENT: LazyLock<Result<Timings, TimingsError>> = LazyLock::new(|| {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    text.to_string_lossy().parse()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timings {
    /// How long an AddonSet must stay unchanged before anything is pruned. An object may be on
    /// its way from one source to another.
    pub prune_quiet: Duration,
    /// How long no further cluster must leave an AddonSet before withdrawals go ahead. Clusters
    /// are relabelled one request at a time, and the first few must not pass for the whole change.
    pub withdrawal_quiet: Duration,
    /// The duration of the leader's Lease, in whole seconds.
    pub lease: Duration,
    /// How long a request waits with no sign of life from its server. The default is short enough
    /// to report a silent cluster within 20 s.
    pub request_deadline: Duration,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TimingsError {
    #[error("{VARIABLE}: expected NAME=DURATION, and found {setting:?}")]
    Malformed { setting: String },
    #[error(
        "{VARIABLE}: there is no timer {name:?}; use \
         prune-quiet, withdrawal-quiet, lease or request-deadline"
    )]
    UnknownTimer { name: String },
    #[error("{VARIABLE}: {name} must be a duration from 10ms to 1h, and is {value:?}")]
    InvalidDuration { name: String, value: String },
    #[error("{VARIABLE}: lease must be a whole number of seconds")]
    FractionalLease,
}

/// The timings of this process. They are the defaults if [`check_timings`] fails.
pub fn timings() -> &'static Timings {
    FROM_ENVIRONMENT.as_ref().unwrap_or(&Timings::DEFAULT)
}

/// Fails if the variable is set to something invalid. Every command calls this first.
pub fn check_timings() -> Result<(), TimingsError> {
    FROM_ENVIRONMENT.clone().map(drop)
}

impl Timings {
    const DEFAULT: Self = Self {
        prune_quiet: Duration::from_secs(5),
        withdrawal_quiet: Duration::from_secs(2),
        lease: Duration::from_secs(15),
        request_deadline: Duration::from_secs(15),
    };

    /// A connection with an open request is pinged after this long in silence, 5 s by default.
    pub fn ping_interval(&self) -> Duration {
        self.request_deadline / 3
    }

    /// A ping that is not answered in this time, 10 s by default, ends its connection.
    pub fn ping_deadline(&self) -> Duration {
        self.request_deadline * 2 / 3
    }

    /// Writes stop this long after the last renewal of the Lease was sent, 10 s by default. That
    /// leaves the writes in flight a third of the Lease to land.
    pub fn write_window(&self) -> Duration {
        self.lease * 2 / 3
    }

    /// The pause between the leader's renewals, 2 s by default.
    pub fn renewal_interval(&self) -> Duration {
        self.lease * 2 / 15
    }

    /// The pause between a standby's reads of the Lease, 1 s by default.
    pub fn standby_interval(&self) -> Duration {
        self.lease / 15
    }

    /// How long a request about the Lease may take, 4 s by default. That is short enough for a
    /// second try within the write window.
    pub fn lease_request_deadline(&self) -> Duration {
        self.lease * 4 / 15
    }
}

impl FromStr for Timings {
    type Err = TimingsError;

    fn from_str(text: &str) -> Result<Self, TimingsError> {
        let mut timings = Self::DEFAULT;
        for setting in text.split_terminator(',') {
            let Some((name, value)) = setting.split_once('=') else {
                return Err(TimingsError::Malformed {
                    setting: setting.into(),
                });
            };
            let timer = match name {
                "prune-quiet" => &mut timings.prune_quiet,
                "withdrawal-quiet" => &mut timings.withdrawal_quiet,
                "lease" => &mut timings.lease,
                "request-deadline" => &mut timings.request_deadline,
                _ => return Err(TimingsError::UnknownTimer { name: name.into() }),
            };
            *timer = parse_duration(value).ok_or_else(|| TimingsError::InvalidDuration {
                name: name.into(),
                value: value.into(),
            })?;
        }
        if timings.lease.subsec_nanos() != 0 {
            return Err(TimingsError::FractionalLease);
        }
        Ok(timings)
    }
}

/// `None` if the text is no duration, or is out of range.
fn parse_duration(text: &str) -> Option<Duration> {
    let signed: SignedDuration = text.parse().ok()?;
    let duration = Duration::try_from(signed).ok()?;
    (SHORTEST..=LONGEST).contains(&duration).then_some(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_derived_timers_have_their_usual_values_by_default() {
        let timings: Timings = "".parse().unwrap();
        let derived = [
            timings.ping_interval(),
            timings.ping_deadline(),
            timings.write_window(),
            timings.renewal_interval(),
            timings.standby_interval(),
            timings.lease_request_deadline(),
        ];
        assert_eq!(derived, [5, 10, 10, 2, 1, 4].map(Duration::from_secs));
    }

    #[test]
    fn each_timer_can_be_shortened() {
        let text = "prune-quiet=500ms,withdrawal-quiet=300ms,lease=3s,request-deadline=5s";
        let expected = Timings {
            prune_quiet: Duration::from_millis(500),
            withdrawal_quiet: Duration::from_millis(300),
            lease: Duration::from_secs(3),
            request_deadline: Duration::from_secs(5),
        };
        assert_eq!(text.parse(), Ok(expected));
        assert_eq!(expected.write_window(), Duration::from_secs(2));
    }

    #[test]
    fn a_bad_setting_is_refused_with_its_cause() {
        for (text, cause) in [
            ("lease", "expected NAME=DURATION"),
            ("leash=3s", "there is no timer \"leash\""),
            ("lease=soon", "lease must be a duration"),
            ("lease=0s", "lease must be a duration"),
            ("prune-quiet=-1s", "prune-quiet must be a duration"),
            ("lease=1500ms", "whole number of seconds"),
        ] {
            let message = text.parse::<Timings>().unwrap_err().to_string();
            assert!(message.starts_with(VARIABLE), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }
}
