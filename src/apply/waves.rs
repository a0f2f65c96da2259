//! Sending many objects: one wave after another, and the objects of a wave in parallel.

use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::{BoxFuture, FusedFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::sender::Sender;
use super::{Action, Change, ChangeSet, Detail, LiveObject, OnRejection, Presence, Refusal, Write};
use crate::api::{Key, Kind, builtin};
use crate::client::watch::RawObject;
use crate::client::{Client, Request, RequestError, Session, Unreachable};
use crate::payload::{Manifest, Wave};

/// How long an object waits for a CRD of the same delivery to be served.
const CRD_DEADLINE: Duration = Duration::from_secs(15);
/// The replies that one delivery keeps until it ends. It is four times the largest revision.
const MAX_KEPT_BYTES: usize = 128 << 20;

/// Stops early if the cluster stops answering or `abort` fires. The rest is then `Unfinished`.
pub async fn deliver(
    session: &Session,
    client: &Client,
    writes: &[Write<'_>],
    on_rejection: OnRejection,
    abort: &CancellationToken,
) -> ChangeSet {
    let unfinished =
        |write: &Write<'_>| Change::new(write.manifest.identity.clone(), Action::Unfinished);
    let mut changes: Vec<_> = writes.iter().map(unfinished).collect();
    let mut delivery = Delivery {
        session,
        client,
        writes,
        new_kinds: HashSet::new(),
        kept_bytes: AtomicUsize::new(0),
        api_service: check_api_service(session).boxed().shared(),
    };
    let sent = abort
        .run_until_cancelled(delivery.send_waves(on_rejection, &mut changes))
        .await;
    for (write, Change { object, action, .. }) in writes.iter().zip(&changes) {
        action.count();
        tracing::debug!(%object, manager = write.manager, outcome = ?action, "sent");
    }
    ChangeSet {
        changes,
        lost: sent.and_then(Result::err),
    }
}

struct Delivery<'a> {
    session: &'a Session,
    client: &'a Client,
    writes: &'a [Write<'a>],
    /// The `apiVersion` and kind of each CRD version that has landed.
    new_kinds: HashSet<(&'a str, &'a str)>,
    kept_bytes: AtomicUsize,
    /// One request, whose answer all the Services share.
    api_service: Shared<BoxFuture<'a, Result<(), Refusal>>>,
}

/// A write that has landed.
struct Landing {
    action: Action,
    reply: Option<Box<(Kind, RawObject)>>,
}

impl Delivery<'_> {
    async fn send_waves(
        &mut self,
        on_rejection: OnRejection,
        changes: &mut [Change],
    ) -> Result<(), Unreachable> {
        for wave in Wave::ALL {
            self.send_wave(wave, changes).await?;
            let mut is_complete = true;
            for (write, change) in self.writes.iter().zip(&*changes) {
                if write.manifest.wave != wave {
                    continue;
                }
                if !change.action.has_landed() {
                    is_complete = false;
                } else if let Some(defined) = &write.manifest.defines {
                    self.session.forget_kinds(&defined.group);
                    for api_version in &defined.api_versions {
                        self.new_kinds.insert((api_version, &defined.kind));
                    }
                }
            }
            if !is_complete && on_rejection == OnRejection::HoldBack {
                break;
            }
        }
        Ok(())
    }

    async fn send_wave(&self, wave: Wave, changes: &mut [Change]) -> Result<(), Unreachable> {
        let members = self
            .writes
            .iter()
            .enumerate()
            .filter(|(_, write)| write.manifest.wave == wave);
        let mut sending: FuturesUnordered<_> = members
            .map(|(index, write)| self.send(write).map(move |sent| (index, sent)))
            .collect();

        // Asked during the earlier waves, so that the Services need not wait a round trip for it.
        let has_service = self
            .writes
            .iter()
            .any(|write| write.manifest.identity.is("", "Service"));
        let mut early_check = self.api_service.clone().fuse();
        while !sending.is_empty() {
            tokio::select! {
                _ = &mut early_check, if has_service && !early_check.is_terminated() => {}
                Some((index, sent)) = sending.next() => record(sent, &mut changes[index])?,
            }
        }
        Ok(())
    }

    async fn send(&self, write: &Write<'_>) -> Result<Landing, Refusal> {
        let group = &write.manifest.identity.group;
        let began = Instant::now();
        let mut sent = self.try_to_send(write).await;
        // The object may use a field that its CRD has gained a moment ago.
        while matches!(&sent, Err(Refusal::Request(error)) if error.is_against_schema())
            && self.session.crd_updates.may_lag(group)
        {
            sleep(Duration::from_millis(100) + began.elapsed() / 2).await;
            sent = self.try_to_send(write).await;
        }
        // The kind may have gone, or be served under another plural by now.
        if let Err(Refusal::Request(error)) = &sent
            && error.is_not_found()
        {
            self.session.forget_kinds(group);
        }
        sent
    }

    async fn try_to_send(&self, write: &Write<'_>) -> Result<Landing, Refusal> {
        let kind = self.kind(write.manifest).await?;
        if kind == *builtin::SERVICE {
            self.api_service.clone().await?;
        }
        let (action, reply) = Sender::new(self.client, &kind, write).send().await?;
        if let Some(defined) = &write.manifest.defines
            && let Some(reply) = &reply
            && reply.metadata()?.generation > Some(1)
        {
            self.session.crd_updates.note(&defined.group);
        }
        // Whoever has not looked at an object before writing it has no use for the reply either.
        let reply = match write.options.presence {
            Presence::Unknown => None,
            Presence::Present | Presence::Absent => reply.map(|reply| Box::new((kind, reply))),
        };
        let size = reply.as_deref().map_or(0, |(_, object)| object.size());
        if self.kept_bytes.fetch_add(size, Relaxed) + size > MAX_KEPT_BYTES {
            let limit_bytes = MAX_KEPT_BYTES;
            return Err(RequestError::from(Unreachable::RepliesTooLarge { limit_bytes }).into());
        }
        Ok(Landing { action, reply })
    }

    /// Only an object whose CRD has just been sent waits for its kind to be served.
    async fn kind(&self, manifest: &Manifest) -> Result<Kind, RequestError> {
        let api_version = manifest.api_version.as_str();
        let kind = manifest.identity.kind.as_str();
        let began = Instant::now();
        while self.new_kinds.contains(&(api_version, kind))
            && began.elapsed() < CRD_DEADLINE
            && self.session.kind(api_version, kind).await?.is_none()
        {
            sleep(Duration::from_millis(20) + began.elapsed() / 4).await;
        }
        self.session.served(api_version, kind).await
    }
}

fn record(sent: Result<Landing, Refusal>, change: &mut Change) -> Result<(), Unreachable> {
    match sent {
        Ok(Landing { action, reply }) => {
            if let Some((kind, object)) = reply.as_deref() {
                change.live = LiveObject::read(kind, object, Detail::Metadata, None).ok();
            }
            change.action = action;
            change.reply = reply;
        }
        Err(refusal) => {
            if let Some(unreachable) = refusal.unreachable() {
                return Err(unreachable);
            }
            change.action = Action::Rejected(refusal);
        }
    }
    Ok(())
}

/// Before Kubernetes 1.25, a Service that is created ahead of the API server's own can take that
/// one's address.
async fn check_api_service(session: &Session) -> Result<(), Refusal> {
    let request = Request::get(&builtin::SERVICE, &Key::new("default", "kubernetes"));
    match session.client.send(request.metadata_only()).await {
        Err(error) if error.is_not_found() => Err(Refusal::NoApiService),
        Err(error) if error.unreachable().is_some() => Err(error.into()),
        _ => Ok(()),
    }
}
