//! Sending many objects: wave after wave, each in parallel.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::{BoxFuture, FusedFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{ChangeSet, Outcome, Write, object};
use crate::api::{Key, Kind, builtin};
use crate::client::watch::RawObject;
use crate::client::{Client, Request, RequestError, Session};
use crate::payload::{Manifest, Wave};
use crate::telemetry::metrics;

/// How long an object waits for a CRD of the same delivery to be served.
const DEFINITION_PATIENCE: Duration = Duration::from_secs(15);

/// What a rejected object means for the later waves.
#[derive(Clone, Copy, PartialEq)]
pub enum OnRejection {
    GoOn,
    HoldBack,
}

/// Sends the writes through `client`, which is the session's or shares its connection. A lost cluster or `abort` stops it.
pub async fn deliver(
    session: &Session,
    client: &Client,
    writes: &[Write<'_>],
    on_rejection: OnRejection,
    abort: &CancellationToken,
) -> ChangeSet {
    let mut changes = ChangeSet {
        outcomes: vec![Outcome::Unfinished; writes.len()],
        ..ChangeSet::default()
    };
    let sent = abort
        .run_until_cancelled(send_waves(
            session,
            client,
            writes,
            on_rejection,
            &mut changes,
        ))
        .await;
    for (write, outcome) in writes.iter().zip(&changes.outcomes) {
        metrics::APPLIES.with_label_values(&[outcome.label()]).inc();
        tracing::debug!(object = %write.manifest.identity, manager = write.manager, ?outcome, "sent");
    }
    ChangeSet {
        lost: sent.and_then(Result::err),
        ..changes
    }
}

async fn send_waves(
    session: &Session,
    client: &Client,
    writes: &[Write<'_>],
    on_rejection: OnRejection,
    ChangeSet {
        outcomes, replies, ..
    }: &mut ChangeSet,
) -> Result<(), String> {
    let has_service = writes.iter().any(|write| {
        write.manifest.identity.group.is_empty() && write.manifest.identity.kind == "Service"
    });
    let api_address = check_api_address(session).boxed().shared();
    // Asked beside the first wave, so that the Services of the second do not wait a round trip for it.
    let mut early = api_address.clone().fuse();
    let mut delivery = Delivery {
        session,
        client,
        defined: HashSet::new(),
        api_address,
    };
    for wave in Wave::ALL {
        let members = || {
            writes
                .iter()
                .enumerate()
                .filter(|(_, write)| write.manifest.wave == wave)
        };
        let mut sending: FuturesUnordered<_> = members()
            .map(|(index, write)| delivery.send(index, write))
            .collect();
        loop {
            let (index, result) = tokio::select! {
                _ = &mut early, if has_service && !early.is_terminated() => continue,
                next = sending.next() => match next { Some(next) => next, None => break },
            };
            outcomes[index] = match result {
                Ok((outcome, reply)) => {
                    replies.extend(reply.map(|(kind, object)| (index, kind, object)));
                    outcome
                }
                Err(RequestError::Unreachable(cause)) => return Err(cause.to_string()),
                Err(error) => Outcome::Rejected(error),
            };
        }
        drop(sending);
        if on_rejection == OnRejection::HoldBack
            && members().any(|(index, _)| !outcomes[index].landed())
        {
            break;
        }
        let landed = members().filter(|(index, _)| outcomes[*index].landed());
        for definition in landed.filter_map(|(_, write)| write.manifest.defines.as_ref()) {
            session.forget_kinds(&definition.group);
            delivery.defined.extend(
                definition
                    .api_versions
                    .iter()
                    .map(|version| (&**version, &*definition.kind)),
            );
        }
    }
    Ok(())
}

/// What became of an object, and the object itself if it was claimed.
type Sent = (Outcome, Option<(Kind, RawObject)>);

struct Delivery<'a> {
    session: &'a Session,
    client: &'a Client,
    /// Each `apiVersion` and kind of the CRDs that have landed.
    defined: HashSet<(&'a str, &'a str)>,
    api_address: Shared<BoxFuture<'a, Result<(), RequestError>>>,
}

impl Delivery<'_> {
    async fn send(&self, index: usize, write: &Write<'_>) -> (usize, Result<Sent, RequestError>) {
        let result = async {
            let kind = self.kind(write.manifest).await?;
            if kind == *builtin::SERVICE {
                self.api_address.clone().await?;
            }
            let (outcome, reply) = object::write(self.client, &kind, write).await?;
            Ok((outcome, reply.map(|object| (kind, object))))
        };
        let result = result.await;
        if result.as_ref().is_err_and(RequestError::is_not_found) {
            self.session.forget_kinds(&write.manifest.identity.group);
        }
        (index, result)
    }

    /// Only an object whose CRD was just sent waits for its kind.
    async fn kind(
        &self,
        Manifest {
            api_version,
            identity,
            ..
        }: &Manifest,
    ) -> Result<Kind, RequestError> {
        let expected = self.defined.contains(&(api_version, &identity.kind));
        let began = Instant::now();
        while expected
            && began.elapsed() < DEFINITION_PATIENCE
            && self
                .session
                .kind(api_version, &identity.kind)
                .await?
                .is_none()
        {
            sleep(Duration::from_millis(20) + began.elapsed() / 4).await;
        }
        self.session.served(api_version, &identity.kind).await
    }
}

/// Before Kubernetes 1.25, a Service that comes ahead of the API server's own can take its address.
async fn check_api_address(session: &Session) -> Result<(), RequestError> {
    let request =
        Request::get(&builtin::SERVICE, &Key::new("default", "kubernetes")).metadata_only();
    match session.client.send(request).await {
        Err(error) if error.is_not_found() => Err(RequestError::Unusable(
            "waiting for Service default/kubernetes".into(),
        )),
        Err(error @ RequestError::Unreachable(_)) => Err(error),
        _ => Ok(()),
    }
}
