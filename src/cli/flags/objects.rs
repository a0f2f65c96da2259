//! The flags for Objects. Those that provider-kubernetes has keep its names.

use std::time::Duration;

use anyhow::Context;
use clap::builder::PossibleValue;
use clap::{ArgAction, ValueEnum};

use crate::controllers::objects::{ObjectOptions, ObjectScope, SyncMethod, parse_poll_interval};

#[derive(clap::Args)]
#[command(next_help_heading = "Objects")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct ObjectFlags {
    /// Whether to serve Objects, their configs and collections
    #[arg(long = "objects", value_name = "WHEN", default_value = "auto")]
    mode: ObjectScope,
    /// How often each Object is compared with its target
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = poll_interval)]
    poll: Duration,
    /// By how much a poll may come early or late
    #[arg(long, value_name = "PERCENT", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u8).range(..100))]
    poll_jitter_percentage: u8,
    /// How many Objects are worked on at once, and how many polls, retries and repairs start each
    /// second
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_reconcile_rate: u32,
    /// Let namespaced Objects and configs use other namespaces, and the daemon's identity, files
    /// and environment
    #[arg(long)]
    allow_cross_namespace: bool,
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
    remove_managed_fields: bool,
}

fn poll_interval(text: &str) -> anyhow::Result<Duration> {
    parse_poll_interval(text).context("expected a positive duration such as 30s, 10m or 1h30m")
}

impl From<ObjectFlags> for ObjectOptions {
    fn from(flags: ObjectFlags) -> Self {
        let sync_method = if flags.enable_server_side_apply && !flags.no_enable_server_side_apply {
            SyncMethod::ServerSideApply {
                legacy_managers: flags.legacy_csa_field_managers,
            }
        } else {
            SyncMethod::MergePatch
        };
        Self {
            mode: flags.mode,
            poll: flags.poll,
            poll_jitter_percentage: flags.poll_jitter_percentage,
            max_reconcile_rate: flags.max_reconcile_rate,
            allow_cross_namespace: flags.allow_cross_namespace,
            sync_method,
            sanitize_secrets: flags.sanitize_secrets && !flags.no_sanitize_secrets,
            remove_managed_fields: flags.remove_managed_fields,
        }
    }
}

impl ValueEnum for ObjectScope {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Auto, Self::On, Self::Off]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Auto => {
                PossibleValue::new("auto").help("Unless a Crossplane provider owns their CRDs")
            }
            Self::On => PossibleValue::new("on"),
            Self::Off => PossibleValue::new("off"),
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    fn options(flags: &[&str]) -> ObjectOptions {
        let command = ObjectFlags::augment_args(Command::new("run").no_binary_name(true));
        let matches = command.get_matches_from(flags);
        ObjectFlags::from_arg_matches(&matches).unwrap().into()
    }

    #[test]
    fn objects_are_polled_every_ten_minutes_give_or_take_a_tenth() {
        let defaults = options(&[]);
        assert_eq!(defaults.poll, Duration::from_mins(10));
        assert_eq!(defaults.poll_jitter_percentage, 10);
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
            flags.map(|flags| options(flags).sanitize_secrets),
            [true, true, false, false]
        );
    }
}
