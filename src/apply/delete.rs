//! Deleting one object.

use crate::api::{Key, Kind, Propagation};
use crate::client::{Client, Request, RequestError};
use crate::runtime::Confirmed;
use crate::telemetry::metrics;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletionProgress {
    /// It was not there.
    Absent,
    /// It was asked to go, and may be gone already.
    Requested,
    /// It has been asked before, and finalizers hold it.
    Held,
}

/// The UID that was read is a precondition, so an object that takes its place meanwhile is spared.
pub async fn delete(
    client: &Client,
    kind: &Kind,
    key: &Key,
    propagation: Propagation,
    _: &Confirmed,
) -> Result<DeletionProgress, RequestError> {
    let Some(reply) = client.find(Request::get(kind, key).metadata_only()).await? else {
        return Ok(DeletionProgress::Absent);
    };
    let live = reply.metadata()?;
    if live.deletion_timestamp.is_some() {
        return Ok(DeletionProgress::Held);
    }
    delete_exactly(
        client,
        kind,
        key,
        &live.uid.unwrap_or_default(),
        propagation,
    )
    .await
    .map(|()| DeletionProgress::Requested)
}

/// Deletes the object only if it is the one with this `uid`.
pub async fn delete_exactly(
    client: &Client,
    kind: &Kind,
    key: &Key,
    uid: &str,
    propagation: Propagation,
) -> Result<(), RequestError> {
    client
        .find(Request::delete(kind, key, uid, None, propagation))
        .await?;
    metrics::APPLIES.with_label_values(&["deleted"]).inc();
    Ok(())
}
