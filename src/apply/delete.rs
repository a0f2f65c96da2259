//! Deleting an object. Every deletion names the UID that was read, so an object that has taken its
//! place since is spared. Deleting what was delivered to a cluster also needs a [`Confirmed`].

use serde_json::Value;

use super::{Action, pods};
use crate::api::{Key, Kind, Propagation, builtin};
use crate::client::{Client, Request, RequestError};
use crate::payload::Identity;
use crate::runtime::Confirmed;

/// An object that has been read, and is to be deleted.
pub struct Deletion {
    pub object: Identity,
    pub kind: Kind,
    pub uid: String,
    pub dependents: Dependents,
}

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dependents {
    Go,
    /// A StatefulSet's Pods go, and its volume claims stay, whatever its retention policy says.
    ClaimsStay,
}

impl Deletion {
    pub(super) async fn send(&self, client: &Client, _: &Confirmed) -> Result<(), RequestError> {
        let key = self.object.place();
        if self.dependents == Dependents::ClaimsStay && self.owns_claims(client).await? {
            return Box::pin(self.orphan_and_delete_pods(client)).await;
        }
        delete_exactly(client, &self.kind, &key, &self.uid, Propagation::Background).await
    }

    async fn owns_claims(&self, client: &Client) -> Result<bool, RequestError> {
        let request = Request::get(&self.kind, &self.object.place());
        let live: Value = client.fetch(request).await?.unwrap_or_default();
        Ok(live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete")
    }

    /// The garbage collector takes all dependents or none. Pods that stayed would block their names
    /// if the new StatefulSet has another selector.
    async fn orphan_and_delete_pods(&self, client: &Client) -> Result<(), RequestError> {
        let key = self.object.place();
        let found = pods::read(client, &self.kind, &key).await?;
        delete_exactly(client, &self.kind, &key, &self.uid, Propagation::Orphan).await?;
        for pod in found.pods.iter().filter(|pod| pod.is_controlled) {
            let key = key.sibling(&pod.name);
            delete_exactly(
                client,
                &builtin::POD,
                &key,
                &pod.uid,
                Propagation::Background,
            )
            .await?;
        }
        Ok(())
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

/// Deletes the object that has this UID. From outside, this is for what a claim, a composite or an
/// XRD owns on the hub.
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
