//! Whether a daemon is at work, as far as its Lease tells.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;

use crate::daemon::{DEFAULT_LEASE, SERVED_LABEL};

/// This machine's clock may be ahead of the daemon's.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(2);

/// A warning if there are Leases of daemons that serve `namespace`, and none is being renewed.
pub fn lapse(leases: &[Lease], namespace: &str, now: Timestamp) -> Option<String> {
    let serves_it = |lease: &&Lease| {
        let label = lease
            .metadata
            .labels
            .as_ref()
            .and_then(|it| it.get(SERVED_LABEL));
        match label {
            Some(served) => served.is_empty() || namespace.is_empty() || served == namespace,
            None => lease.metadata.name.as_deref() == Some(DEFAULT_LEASE),
        }
    };
    let ends = leases.iter().filter(serves_it).filter_map(|lease| {
        let spec = lease.spec.as_ref()?;
        let renewed = spec.renew_time.as_ref()?.0;
        let is_held = spec
            .holder_identity
            .as_ref()
            .is_some_and(|it| !it.is_empty());
        let seconds = spec.lease_duration_seconds.filter(|_| is_held).unwrap_or(0);
        let end = renewed.checked_add(SignedDuration::from_secs(seconds.into()) + CLOCK_SKEW);
        Some((end.ok()?, renewed, &lease.metadata))
    });
    let (end, renewed, lease) = ends.max_by_key(|(end, ..)| *end)?;
    let [namespace, name] =
        [&lease.namespace, &lease.name].map(|it| it.as_deref().unwrap_or_default());
    (end < now).then(|| {
        format!(
            "no daemon is the leader: the Lease {namespace}/{name} has lapsed, and was last renewed \
             at {renewed:.0}. Nothing is delivered or rolled back, and this may be out of date; \
             check the daemon's Pods"
        )
    })
}
