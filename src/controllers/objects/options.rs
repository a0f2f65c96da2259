//! The flags for Objects. Those that provider-kubernetes has keep its names.

use std::time::Duration;

use clap::ArgAction;
use jiff::SignedDuration;

use crate::apply::Syncer;

/// The field manager under which provider-kubernetes patches: its binary's name.
const PATCHING_MANAGER: &str = "crossplane-kubernetes-provider";
/// How soon an Object that is not ready is looked at again.
const UNREADY_POLL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ObjectScope {
    /// Unless a Crossplane provider owns their CRDs
    Auto,
    On,
    Off,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Objects")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct ObjectOptions {
    /// Whether to serve Objects, their configs and collections
    #[arg(long = "objects", value_name = "WHEN", default_value = "auto")]
    pub mode: ObjectScope,
    /// How often each Object is compared with its target
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    poll: Duration,
    /// By how much a poll may come early or late
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(..100))]
    poll_jitter_percentage: u8,
    /// How many Objects are worked on at once, and how many polls, retries and repairs start each second
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(super) max_reconcile_rate: u32,
    /// Let namespaced Objects and configs use other namespaces, and the daemon's identity, files and environment
    #[arg(long)]
    pub(super) allow_cross_namespace: bool,
    /// Sync by server-side apply
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    enable_server_side_apply: bool,
    /// Sync by merge patches and the last-applied annotation
    #[arg(long)]
    no_enable_server_side_apply: bool,
    /// Another field manager whose patched fields server-side apply takes over [repeatable]
    #[arg(long, value_name = "MANAGER", value_delimiter = ',')]
    legacy_csa_field_managers: Vec<String>,
    /// Keep Secret values out of status.atProvider
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    sanitize_secrets: bool,
    /// Show Secret values in status.atProvider
    #[arg(long)]
    no_sanitize_secrets: bool,
    /// Leave managedFields out of status.atProvider
    #[arg(long)]
    pub(super) remove_managed_fields: bool,
}

impl ObjectOptions {
    pub(super) fn syncer(&self) -> Syncer {
        if !self.enable_server_side_apply || self.no_enable_server_side_apply {
            return Syncer::Patching {
                manager: PATCHING_MANAGER.into(),
            };
        }
        Syncer::ServerSide {
            legacy_managers: [&[PATCHING_MANAGER.into()], &*self.legacy_csa_field_managers]
                .concat(),
        }
    }

    pub(super) fn sanitizes(&self) -> bool {
        self.sanitize_secrets && !self.no_sanitize_secrets
    }

    /// The pause before the next poll. An annotation that is no positive duration is ignored.
    pub(super) fn next_poll(&self, annotation: Option<&str>, ready: bool) -> Duration {
        let interval = annotation
            .and_then(|text| duration(text).ok())
            .unwrap_or(self.poll);
        let interval = if ready {
            interval
        } else {
            interval.min(UNREADY_POLL)
        };
        interval.mul_f64(
            1.0 + f64::from(self.poll_jitter_percentage) / 100.0 * (2.0 * fastrand::f64() - 1.0),
        )
    }
}

/// Past a year, a pause is for good, and adding it to the present could overflow.
fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text
        .parse::<SignedDuration>()
        .ok()
        .filter(SignedDuration::is_positive);
    let parsed = parsed.ok_or("expected a positive duration such as 30s, 10m or 1h30m")?;
    Ok(parsed.unsigned_abs().min(Duration::from_hours(365 * 24)))
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn options(flags: &[&str]) -> ObjectOptions {
        let matches = ObjectOptions::augment_args(Command::new("run").no_binary_name(true))
            .get_matches_from(flags);
        ObjectOptions::from_arg_matches(&matches).unwrap()
    }

    #[test]
    fn the_next_poll_follows_the_flag_the_annotation_and_readiness() {
        let exact = options(&["--poll-jitter-percentage=0"]);
        for (annotation, ready, seconds) in [
            (None, true, 600),
            (None, false, 30),
            (Some("1h30m"), true, 5400),
            (Some("1.5m"), true, 90),
            (Some("5s"), false, 5),
            (Some("0s"), true, 600),
            (Some("-5s"), true, 600),
            (Some("soon"), true, 600),
        ] {
            assert_eq!(
                exact.next_poll(annotation, ready).as_secs(),
                seconds,
                "{annotation:?}"
            );
        }
        let jittered: Vec<_> = (0..200)
            .map(|_| options(&[]).next_poll(None, true).as_secs())
            .collect();
        assert!(
            jittered.iter().all(|it| (540..=660).contains(it))
                && jittered.iter().any(|it| *it != jittered[0])
        );
    }

    #[test]
    fn a_default_is_switched_off_in_either_spelling() {
        let flags: [&[&str]; 4] = [
            &[],
            &["--sanitize-secrets"],
            &["--sanitize-secrets=false"],
            &["--no-sanitize-secrets"],
        ];
        assert_eq!(
            flags.map(|flags| options(flags).sanitizes()),
            [true, true, false, false]
        );
    }
}
