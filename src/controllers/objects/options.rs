//! The operator's choices for Objects. `cli::flags` fills them in.

use std::time::Duration;

use jiff::SignedDuration;

use crate::api::condition::ConditionStatus;
use crate::apply::Syncer;

/// The field manager under which provider-kubernetes patches: its binary's name.
const PATCHING_MANAGER: &str = "crossplane-kubernetes-provider";
/// How soon an Object that is not ready is looked at again.
const UNREADY_POLL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ObjectScope {
    /// Unless a Crossplane provider owns their CRDs
    Auto,
    On,
    Off,
}

#[derive(Clone, Debug)]
pub enum SyncMethod {
    ServerSideApply {
        /// Further field managers whose patched fields an apply takes over.
        legacy_managers: Vec<String>,
    },
    /// By merge patches and the last-applied annotation.
    MergePatch,
}

#[derive(Clone, Debug)]
pub struct ObjectOptions {
    pub mode: ObjectScope,
    /// How often each Object is compared with its target.
    pub poll: Duration,
    pub poll_jitter_percentage: u8,
    /// How many Objects are worked on at once, and how many polls, retries and repairs start each
    /// second.
    pub max_reconcile_rate: u32,
    /// Namespaced Objects and configs may use other namespaces, and the daemon's own credentials.
    pub allow_cross_namespace: bool,
    pub sync_method: SyncMethod,
    /// Secret values are kept out of `status.atProvider`.
    pub sanitize_secrets: bool,
    /// `managedFields` is left out of `status.atProvider`.
    pub remove_managed_fields: bool,
}

impl ObjectOptions {
    pub(super) fn syncer(&self) -> Syncer {
        match &self.sync_method {
            SyncMethod::ServerSideApply { legacy_managers } => Syncer::ServerSide {
                legacy_managers: [&[PATCHING_MANAGER.into()], &legacy_managers[..]].concat(),
            },
            SyncMethod::MergePatch => Syncer::Patching {
                manager: PATCHING_MANAGER.into(),
            },
        }
    }

    /// The pause before the next poll, given the poll-interval annotation and the status of the
    /// Ready condition. An annotation that is no positive duration is ignored.
    pub(super) fn next_poll(&self, annotation: Option<&str>, ready: ConditionStatus) -> Duration {
        let mut interval = annotation
            .and_then(parse_poll_interval)
            .unwrap_or(self.poll);
        if ready != ConditionStatus::True {
            interval = interval.min(UNREADY_POLL);
        }
        let max_jitter = f64::from(self.poll_jitter_percentage) / 100.0;
        interval.mul_f64(1.0 + max_jitter * (2.0 * fastrand::f64() - 1.0))
    }
}

/// `None` unless the text is a positive duration. It is capped at a year, since adding a longer
/// one to the present could overflow.
pub fn parse_poll_interval(text: &str) -> Option<Duration> {
    let parsed: SignedDuration = text.parse().ok()?;
    if !parsed.is_positive() {
        return None;
    }
    Some(parsed.unsigned_abs().min(Duration::from_hours(365 * 24)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(poll_jitter_percentage: u8) -> ObjectOptions {
        ObjectOptions {
            mode: ObjectScope::Auto,
            poll: Duration::from_mins(10),
            poll_jitter_percentage,
            max_reconcile_rate: 100,
            allow_cross_namespace: false,
            sync_method: SyncMethod::MergePatch,
            sanitize_secrets: true,
            remove_managed_fields: false,
        }
    }

    #[test]
    fn the_next_poll_follows_the_flag_the_annotation_and_readiness() {
        let exact = options(0);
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
                exact.next_poll(annotation, ready.into()).as_secs(),
                seconds,
                "{annotation:?}"
            );
        }
        let jittered: Vec<_> = (0..200)
            .map(|_| options(10).next_poll(None, ConditionStatus::True).as_secs())
            .collect();
        assert!(
            jittered.iter().all(|seconds| (540..=660).contains(seconds))
                && jittered.iter().any(|seconds| *seconds != jittered[0])
        );
    }
}
