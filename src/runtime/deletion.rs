//! The one guard before a deletion on the hub may delete anything else.
//!
//! An object can be deleted without anyone wanting its addons removed: `clusterctl move` deletes it
//! from the hub that it leaves, and deleting a CRD deletes every object of its kind. In both cases
//! a controller releases its finalizer and deletes nothing.

use kube::core::ObjectMeta;

use super::{Hub, Priority};
use crate::api::cluster_api::cluster::DELETE_FOR_MOVE;
use crate::api::{Key, Kind, builtin};
use crate::client::{Request, RequestError};

/// Whether what an owner has delivered may be deleted.
#[derive(Debug)]
#[must_use]
pub enum DeletionIntent {
    Confirmed(Confirmed),
    /// The owner goes although nobody chose to remove what it has delivered: `clusterctl move`
    /// takes it to another hub, or its CRD is terminating or gone.
    Incidental,
}

/// Proof that [`Hub::confirm_deletion`] has found nothing against a deletion. Only this module can
/// make one.
#[derive(Clone, Debug)]
pub struct Confirmed(());

impl DeletionIntent {
    pub fn is_incidental(&self) -> bool {
        matches!(self, Self::Incidental)
    }
}

impl Hub {
    /// Decides whether objects may be deleted on behalf of `owner`, which is of this `kind`.
    ///
    /// The CRD is read live. The owner is taken as given, so a caller that must not rely on a
    /// lagging watch reads it live first.
    pub async fn confirm_deletion(
        &self,
        kind: &Kind,
        owner: &ObjectMeta,
    ) -> Result<DeletionIntent, RequestError> {
        let annotations = owner.annotations.as_ref();
        if annotations.is_some_and(|annotations| annotations.contains_key(DELETE_FOR_MOVE)) {
            return Ok(DeletionIntent::Incidental);
        }
        if self.crd_is_terminating(kind).await? {
            return Ok(DeletionIntent::Incidental);
        }
        Ok(DeletionIntent::Confirmed(Confirmed(())))
    }

    /// Whether the kind's CRD is terminating or gone. If so, nobody chose to delete its objects.
    pub async fn crd_is_terminating(&self, kind: &Kind) -> Result<bool, RequestError> {
        let group = Kind::group_of(&kind.api_version);
        let key = Key::cluster_scoped(format!("{}.{group}", kind.plural));
        let request = Request::get(&builtin::CRD, &key).metadata_only();
        match self.client(Priority::Urgent).find(request).await? {
            Some(crd) => Ok(crd.metadata()?.deletion_timestamp.is_some()),
            None => Ok(true),
        }
    }
}
