//! Carrying out writes and deletions on one cluster, for real or by dry run.

use futures::future::join_all;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::dry_run::{DryRun, Prerequisites};
use super::sender::Sender;
use super::{Action, Address, Change, ChangeSet, Deletion, Refusal, Write, waves};
use crate::api::{Key, builtin};
use crate::client::{Client, Request, RequestError, Session};
use crate::payload::Identity;
use crate::runtime::Confirmed;

/// What a rejected object means for the later waves.
#[derive(Clone, Copy, PartialEq)]
pub enum OnRejection {
    GoOn,
    HoldBack,
}

pub struct Executor<'a> {
    pub session: &'a Session,
    mode: ExecutionMode<'a>,
}

enum ExecutionMode<'a> {
    Real {
        /// The session's client, or another on the same connection.
        client: &'a Client,
        /// Stops a delivery at once.
        abort: &'a CancellationToken,
    },
    DryRun(DryRun<'a>),
}

impl<'a> Executor<'a> {
    pub fn new(session: &'a Session, client: &'a Client, abort: &'a CancellationToken) -> Self {
        Self {
            session,
            mode: ExecutionMode::Real { client, abort },
        }
    }

    /// An executor that sends only reads and server-side dry runs. The `prerequisites` count as
    /// there.
    pub fn dry_run(session: &'a Session, prerequisites: &'a Prerequisites) -> Self {
        Self {
            session,
            mode: ExecutionMode::DryRun(DryRun::new(prerequisites)),
        }
    }

    /// Whether a dry run has pretended to delete the object, which must read as absent from then
    /// on.
    pub fn pretends_absent(&self, object: &Identity) -> bool {
        matches!(&self.mode, ExecutionMode::DryRun(dry_run) if dry_run.has_deleted(object))
    }

    /// Sends the writes wave by wave. A dry run tries them all, whatever is rejected.
    pub async fn apply(&mut self, writes: &[Write<'_>], on_rejection: OnRejection) -> ChangeSet {
        match &mut self.mode {
            ExecutionMode::Real { client, abort } => {
                waves::deliver(self.session, client, writes, on_rejection, abort).await
            }
            ExecutionMode::DryRun(dry_run) => Box::pin(dry_run.apply(self.session, writes)).await,
        }
    }

    /// Deletes the objects side by side. Only a dry run needs no confirmation.
    pub async fn delete(&mut self, deletions: &[Deletion], proof: Option<&Confirmed>) -> ChangeSet {
        let results = match (&mut self.mode, proof) {
            (ExecutionMode::DryRun(dry_run), _) => {
                dry_run.delete(deletions);
                vec![Ok(()); deletions.len()]
            }
            (ExecutionMode::Real { .. }, None) => {
                vec![Err(Refusal::DeletionUnconfirmed); deletions.len()]
            }
            (ExecutionMode::Real { client, .. }, Some(proof)) => {
                let sent = join_all(deletions.iter().map(|one| one.send(client, proof))).await;
                sent.into_iter()
                    .map(|result| result.map_err(Refusal::from))
                    .collect()
            }
        };
        let change = |(deletion, result): (&Deletion, Result<(), Refusal>)| {
            let action = result.map_or_else(Action::Rejected, |()| Action::Deleted);
            Change::new(deletion.object.clone(), action)
        };
        ChangeSet::of(deletions.iter().zip(results).map(change).collect())
    }

    /// Creates the namespace unless it exists. It gets no marks, so no set ever deletes it. In a
    /// dry run, it is among the prerequisites.
    pub async fn ensure_namespace(&self, name: &str) -> Result<(), RequestError> {
        let ExecutionMode::Real { client, .. } = self.mode else {
            return Ok(());
        };
        let kind = &builtin::NAMESPACE;
        let read = Request::get(kind, &Key::cluster_scoped(name)).metadata_only();
        if client.find(read).await?.is_none() {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            client
                .send(Request::create(kind, "", namespace.to_string()))
                .await?;
        }
        Ok(())
    }

    /// Fails unless the server would create the object, were the present one deleted, and with it
    /// the Services that have the `freed` addresses.
    pub async fn check_creatable(
        &self,
        write: &Write<'_>,
        freed: &[Address],
    ) -> Result<(), Refusal> {
        let manifest = write.manifest;
        let kind = self
            .session
            .served(&manifest.api_version, &manifest.identity.kind)
            .await?;
        Ok(Sender::new(&self.session.client, &kind, write)
            .check_creatable(freed)
            .await?)
    }
}

impl ChangeSet {
    /// The cluster counts as lost if any of the requests found it unreachable.
    pub(super) fn of(changes: Vec<Change>) -> Self {
        let lost = changes.iter().find_map(|change| match &change.action {
            Action::Rejected(refusal) => refusal.unreachable(),
            _ => None,
        });
        Self { changes, lost }
    }
}
