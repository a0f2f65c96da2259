//! Deleting an object. Every deletion names the UID that was read, so an object that has taken its
//! place since is spared. Deleting what was delivered to a cluster also needs a [`Confirmed`].

use super::Action;
use crate::api::{Key, Kind, Propagation};
use crate::client::{Client, Request, RequestError};
use crate::payload::Identity;
use crate::runtime::Confirmed;

/// An object that has been read, and is to be deleted.
pub struct Deletion {
    pub object: Identity,
    pub kind: Kind,
    pub uid: String,
}

impl Deletion {
    pub(super) async fn send(&self, client: &Client, _: &Confirmed) -> Result<(), RequestError> {
        let key = self.object.place();
        let request = Request::delete(&self.kind, &key, &self.uid, None, Propagation::Background);
        send(client, request).await
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletionProgress {
    /// It was not there.
    Absent,
    /// It was asked to go, and may be gone already.
    Requested,
    /// It has been asked before, and finalizers hold it.
    Held,
}

/// Reads the object, and deletes it unless it is gone or going.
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
    let uid = live.uid.unwrap_or_default();
    send(client, Request::delete(kind, key, &uid, None, propagation)).await?;
    Ok(DeletionProgress::Requested)
}

/// Deletes an object on the hub that a claim, a composite or an XRD owns.
pub async fn delete_exactly(
    client: &Client,
    kind: &Kind,
    key: &Key,
    uid: &str,
    propagation: Propagation,
) -> Result<(), RequestError> {
    send(client, Request::delete(kind, key, uid, None, propagation)).await
}

async fn send(client: &Client, request: Request) -> Result<(), RequestError> {
    client.find(request).await?;
    Action::Deleted.count();
    Ok(())
}
