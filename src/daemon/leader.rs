//! Leader election on a Lease.
//!
//! Every write carries the version that was read, so two candidates cannot both win. Clocks are never compared:
//! a candidate takes a Lease that it has itself seen unchanged for the Lease's duration.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::api::{Key, builtin};
use crate::client::{Client, Gate, Request, RequestError, Unreachable, timings};
use crate::runtime::Latch;

pub struct Elector {
    /// Not behind the gate.
    client: Client,
    lease: Key,
    identity: String,
    gate: Gate,
    leads: bool,
    /// The Lease's last version, and since when we have seen it.
    seen: Option<(Option<String>, Instant)>,
}

impl Elector {
    pub fn new(client: Client, lease: Key, gate: Gate) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "outfitter".into());
        Self {
            client,
            lease,
            identity: format!("{host}_{:08x}", fastrand::u32(..)),
            gate,
            leads: false,
            seen: None,
        }
    }

    /// Returns as the leader. Fires `standing_by` once the Lease is known to be another's.
    pub async fn acquire(&mut self, standing_by: &Latch) {
        loop {
            match self.try_to_lead().await {
                Ok(None) => break,
                Ok(Some(leader)) if !standing_by.is_set() => {
                    tracing::info!(leader, "standing by");
                    standing_by.set();
                }
                Err(error) if error.code() != Some(409) => {
                    tracing::warn!(lease = %self.lease, %error, "cannot take the Lease");
                }
                _ => {}
            }
            sleep(timings().standby_interval()).await;
        }
        tracing::info!(identity = self.identity, "leading");
    }

    /// Renews the Lease, and returns when leadership is lost. The gate is closed by then.
    pub async fn lead(&mut self) {
        let gate = self.gate.clone();
        let renew = async {
            loop {
                sleep(timings().renewal_interval()).await;
                match self.try_to_lead().await {
                    Ok(None) => {}
                    Ok(Some(_)) => return,
                    Err(error) => tracing::warn!(%error, "cannot renew the Lease"),
                }
            }
        };
        tokio::select! {
            biased;
            () = gate.closing() => {}
            () = renew => gate.open_until(Instant::now()),
        }
    }

    /// Lets a standby take over without waiting for the Lease to run out.
    pub async fn release(&self) {
        self.gate.open_until(Instant::now());
        let release = async {
            let lease = self
                .read()
                .await?
                .filter(|lease| holder(lease) == Some(&self.identity));
            let Some(lease) = lease else { return Ok(()) };
            let patch = json!({"metadata": {"resourceVersion": lease.metadata.resource_version}, "spec": {"holderIdentity": null}});
            self.client
                .send(Request::merge(&builtin::LEASE, &self.lease, &patch))
                .await
                .map(drop)
        };
        if let Err(error) = in_time(release).await {
            tracing::warn!(%error, "cannot release the Lease");
        }
    }

    /// Takes or renews the Lease, unless it is another's, who is then named.
    async fn try_to_lead(&mut self) -> Result<Option<String>, RequestError> {
        let lease = in_time(self.read()).await?;
        let version = lease
            .as_ref()
            .and_then(|lease| lease.metadata.resource_version.clone());
        let old = lease
            .as_ref()
            .and_then(|lease| lease.spec.clone())
            .unwrap_or_default();
        let other = lease
            .as_ref()
            .and_then(holder)
            .filter(|holder| **holder != self.identity);
        let is_ours = other.is_none() && lease.as_ref().and_then(holder).is_some();
        // A Lease that was deleted may have had a leader, who has yet to notice.
        let vanished = lease.is_none() && self.seen.is_some() && !self.leads;
        let unchanged = self
            .seen
            .take()
            .filter(|(seen, _)| *seen == version)
            .map_or_else(Instant::now, |(_, since)| since);
        self.seen = (lease.is_some() || vanished).then(|| (version.clone(), unchanged));
        let duration = Duration::from_secs(
            old.lease_duration_seconds
                .unwrap_or(lease_seconds())
                .unsigned_abs()
                .into(),
        );
        if (other.is_some() || vanished) && unchanged.elapsed() < duration {
            return Ok(Some(other.cloned().unwrap_or_default()));
        }

        let (sent, now) = (Instant::now(), Some(MicroTime(jiff::Timestamp::now())));
        let transitions = old
            .lease_transitions
            .map_or(0, |count| count.saturating_add((!is_ours).into()));
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(lease_seconds()),
            acquire_time: old.acquire_time.filter(|_| is_ours).or_else(|| now.clone()),
            renew_time: now,
            lease_transitions: Some(transitions),
            ..LeaseSpec::default()
        };
        let body = json!({"metadata": {"name": self.lease.name, "resourceVersion": version}, "spec": spec});
        let request = match version {
            Some(_) => Request::merge(&builtin::LEASE, &self.lease, &body),
            None => Request::create(&builtin::LEASE, &self.lease.namespace, body.to_string()),
        };
        in_time(self.client.send(request)).await?;
        self.gate.open_until(sent + timings().write_window());
        self.leads = true;
        Ok(None)
    }

    async fn read(&self) -> Result<Option<Lease>, RequestError> {
        self.client
            .fetch(Request::get(&builtin::LEASE, &self.lease))
            .await
    }
}

fn lease_seconds() -> i32 {
    i32::try_from(timings().lease.as_secs()).unwrap_or(i32::MAX)
}

fn holder(lease: &Lease) -> Option<&String> {
    lease
        .spec
        .as_ref()?
        .holder_identity
        .as_ref()
        .filter(|holder| !holder.is_empty())
}

async fn in_time<T>(
    request: impl Future<Output = Result<T, RequestError>>,
) -> Result<T, RequestError> {
    timeout(timings().lease_request_deadline(), request)
        .await
        .unwrap_or_else(|_| Err(Unreachable::Silent.into()))
}
