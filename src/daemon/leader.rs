//! Leader election on a Lease.
//!
//! Every write carries the resource version that was read, so two candidates cannot both win.
//! Clocks of different machines are never compared: a candidate takes over a Lease that it has
//! itself seen unchanged for the Lease's duration.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Key, builtin};
use crate::client::{Client, Gate, Request, RequestError, Unreachable, timings};
use crate::runtime::Latch;

pub const DEFAULT_LEASE: &str = "outfitter";
/// A label on the Lease, by which `outfitter status` finds it. It has the namespace that the daemon
/// serves, or is empty for all.
pub const SERVED_LABEL: &str = "outfitter.dev/serves";

pub struct Elector {
    /// A client that is not behind the gate.
    client: Client,
    lease: Key,
    served: String,
    identity: String,
    gate: Gate,
    has_led: bool,
    /// `None` if there is no Lease, and nobody else can still believe that they hold it.
    last_seen: Option<SeenLease>,
}

struct SeenLease {
    /// The resource version, or `None` for a Lease that was deleted.
    version: Option<String>,
    /// When we first saw that version.
    since: Instant,
}

enum ElectionOutcome {
    Leading,
    /// The leader's identity is empty if its Lease was deleted.
    StandingBy {
        leader: String,
    },
}

impl Elector {
    pub fn new(client: Client, lease: Key, served: String, gate: Gate) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "outfitter".into());
        Self {
            client,
            lease,
            served,
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            gate,
            has_led: false,
            last_seen: None,
        }
    }

    /// Returns once this process leads. Sets `standing_by` if it finds that another one does.
    pub async fn acquire(&mut self, standing_by: &Latch) {
        loop {
            match self.try_to_lead().await {
                Ok(ElectionOutcome::Leading) => break,
                Ok(ElectionOutcome::StandingBy { leader }) => {
                    if !standing_by.is_set() {
                        tracing::info!(leader, "standing by");
                        standing_by.set();
                    }
                }
                // Another candidate was faster.
                Err(error) if error.code() == Some(409) => {}
                Err(error) => tracing::warn!(lease = %self.lease, %error, "cannot take the Lease"),
            }
            sleep(timings().standby_interval()).await;
        }
        tracing::info!(identity = self.identity, "leading");
    }

    /// Renews the Lease, and returns when leadership is lost. The gate is closed by then.
    pub async fn lead(&mut self) {
        let gate = self.gate.clone();
        tokio::select! {
            biased;
            () = gate.closing() => {}
            () = self.renew_until_taken_over() => gate.open_until(Instant::now()),
        }
    }

    /// Closes the gate, and lets a standby take over without waiting for the Lease to run out.
    pub async fn release(&self) {
        self.gate.open_until(Instant::now());
        if let Err(error) = in_time(self.clear_holder()).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    async fn renew_until_taken_over(&mut self) {
        loop {
            sleep(timings().renewal_interval()).await;
            match self.try_to_lead().await {
                Ok(ElectionOutcome::Leading) => {}
                Ok(ElectionOutcome::StandingBy { .. }) => return,
                Err(error) => tracing::warn!(%error, "cannot renew the Lease"),
            }
        }
    }

    async fn clear_holder(&self) -> Result<(), RequestError> {
        let Some(lease) = self.read().await? else {
            return Ok(());
        };
        if lease.spec.as_ref().and_then(holder) != Some(&self.identity) {
            return Ok(());
        }
        let patch = json!({
            "metadata": {"resourceVersion": lease.metadata.resource_version},
            "spec": {"holderIdentity": null},
        });
        let request = Request::merge(&builtin::LEASE, &self.lease, &patch);
        self.client.send(request).await?;
        Ok(())
    }

    /// Takes or renews the Lease, unless another process may still hold it.
    async fn try_to_lead(&mut self) -> Result<ElectionOutcome, RequestError> {
        let lease = in_time(self.read()).await?;
        let exists = lease.is_some();
        let lease = lease.unwrap_or_default();
        let version = lease.metadata.resource_version;
        let spec = lease.spec.unwrap_or_default();

        // A Lease that was deleted may have had a leader, who has yet to notice.
        let was_deleted = !exists && self.last_seen.is_some() && !self.has_led;
        let since = match self.last_seen.take() {
            Some(seen) if seen.version == version => seen.since,
            _ => Instant::now(),
        };
        if exists || was_deleted {
            let version = version.clone();
            self.last_seen = Some(SeenLease { version, since });
        }

        let other_holder = holder(&spec).filter(|holder| **holder != self.identity);
        let seconds = spec.lease_duration_seconds.unwrap_or(lease_seconds());
        let has_run_out = since.elapsed() >= Duration::from_secs(seconds.unsigned_abs().into());
        if (other_holder.is_some() || was_deleted) && !has_run_out {
            let leader = other_holder.cloned().unwrap_or_default();
            return Ok(ElectionOutcome::StandingBy { leader });
        }
        self.write(version, spec).await?;
        Ok(ElectionOutcome::Leading)
    }

    /// Makes the Lease ours, provided that it still has this `version`, and opens the gate.
    async fn write(&mut self, version: Option<String>, old: LeaseSpec) -> Result<(), RequestError> {
        let sent = Instant::now();
        let now = MicroTime(jiff::Timestamp::now());
        let is_renewal = holder(&old) == Some(&self.identity);
        let acquired = match old.acquire_time {
            Some(acquired) if is_renewal => acquired,
            _ => now.clone(),
        };
        let transitions = match old.lease_transitions {
            None => 0,
            Some(count) if is_renewal => count,
            Some(count) => count.saturating_add(1),
        };
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(lease_seconds()),
            acquire_time: Some(acquired),
            renew_time: Some(now),
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        };
        let body = json!({
            "metadata": {"name": self.lease.name, "resourceVersion": version, "labels": {SERVED_LABEL: self.served}},
            "spec": spec,
        });
        let request = match version {
            Some(_) => Request::merge(&builtin::LEASE, &self.lease, &body),
            None => Request::create(&builtin::LEASE, &self.lease.namespace, body.to_string()),
        };
        in_time(self.client.send(request)).await?;
        self.gate.open_until(sent + timings().write_window());
        self.has_led = true;
        Ok(())
    }

    async fn read(&self) -> Result<Option<Lease>, RequestError> {
        let request = Request::get(&builtin::LEASE, &self.lease);
        self.client.fetch(request).await
    }
}

fn lease_seconds() -> i32 {
    i32::try_from(timings().lease.as_secs()).unwrap_or(i32::MAX)
}

/// `None` if the Lease was released.
fn holder(lease: &LeaseSpec) -> Option<&String> {
    let identity = lease.holder_identity.as_ref();
    identity.filter(|identity| !identity.is_empty())
}

async fn in_time<T>(
    request: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    timeout(timings().lease_request_deadline(), request)
        .await
        .unwrap_or_else(|_| Err(Unreachable::Silent.into()))
}
