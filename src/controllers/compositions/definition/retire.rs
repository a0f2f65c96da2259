//! The deletion of an XRD: its claims go first, then its composites, and each CRD once its objects
//! are gone.

use std::time::Duration;

use serde_json::{Value, json};

use super::serve::ClaimServing;
use super::{SideNames, XrdPass, missing_role_message};
use crate::api::condition::{self, Condition};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::{Key, Kind, Propagation, builtin, finalizer};
use crate::apply;
use crate::client::{Request, RequestError};
use crate::controllers::compositions::object_json::{controller_of, is_deleting, text, uid};
use crate::controllers::compositions::served::ServedKind;
use crate::runtime::Next;

/// How soon to look again whether the objects of a kind are gone.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Whether anything keeps a kind's CRD from being deleted.
#[derive(PartialEq)]
enum InstanceCleanup {
    Finished,
    Pending,
}

impl XrdPass<'_> {
    pub(super) async fn retire(&mut self) -> Result<Next, RequestError> {
        let keeps_crds = self.must_keep_crds().await?;
        for side in [Side::Claim, Side::Composite] {
            if let Some(crd) = self.read_crd(side).await?
                && controller_of(&crd).is_some_and(|owner| owner["uid"] == self.xrd.uid())
            {
                let key = Key::cluster_scoped(text(&crd["metadata"]["name"]));
                if keeps_crds {
                    self.disown_crd(&key).await?;
                } else if self.delete_instances(side).await? == InstanceCleanup::Finished {
                    self.delete(&builtin::CRD, &key, &crd).await?;
                } else {
                    return Ok(Next::Poll(POLL_INTERVAL));
                }
            }
            self.remove_finalizer(side).await?;
        }
        Ok(Next::Done)
    }

    /// The CRDs stay if the XRD was deleted with `--cascade=orphan`, or if its deletion is incidental.
    async fn must_keep_crds(&self) -> Result<bool, RequestError> {
        if finalizer::has(&self.xrd.metadata, "orphan") {
            return Ok(true);
        }
        let hub = self.controller.hub();
        let intent = hub.confirm_deletion(&self.controller.xrds.kind, &self.xrd.metadata);
        Ok(intent.await?.is_incidental())
    }

    /// Removes the XRD from the CRD's owners. Otherwise the garbage collector would delete the CRD,
    /// and with it every addon that was claimed.
    async fn disown_crd(&self, key: &Key) -> Result<(), RequestError> {
        let owner = json!({"$patch": "delete", "uid": self.xrd.uid()});
        let patch = json!({"metadata": {"ownerReferences": [owner]}});
        let request = Request::strategic_merge(&builtin::CRD, key, &patch).metadata_only();
        self.client.find(request).await?;
        Ok(())
    }

    /// Deletes every object of a side's kind. It has nothing to do if the XRD lacks that side's
    /// finalizer, which is the promise to delete them.
    async fn delete_instances(&mut self, side: Side) -> Result<InstanceCleanup, RequestError> {
        let composite = self.installed_kind(Side::Composite).await?;
        let claim = self.installed_kind(Side::Claim).await?;
        let Some(composite) = composite else {
            return Ok(InstanceCleanup::Finished);
        };
        let claims = match side {
            Side::Claim => ClaimServing::Exactly(claim),
            Side::Composite => ClaimServing::NotRequired,
        };
        let served = self.serve(&composite, &claims);
        let Some(kind) = served.kind_of(side) else {
            return Ok(InstanceCleanup::Finished);
        };
        if !finalizer::has(&self.xrd.metadata, SideNames::of(side).finalizer) {
            return Ok(InstanceCleanup::Finished);
        }

        let keys = kind.mirror.keys();
        self.report_terminating(side, kind).await?;
        for key in &keys {
            let Some(instance) = kind.mirror.get(key) else {
                continue;
            };
            let object = instance.object();
            if !is_deleting(&object) {
                self.delete(&kind.mirror.kind, key, &object).await?;
            }
        }
        if keys.is_empty() && kind.is_watching() {
            return Ok(InstanceCleanup::Finished);
        }
        Ok(InstanceCleanup::Pending)
    }

    /// The kind as its CRD has it, which differs from the XRD's after an edit that could not be
    /// applied. With no CRD it is the XRD's. `None` if the XRD has no such side.
    async fn installed_kind(&self, side: Side) -> Result<Option<Kind>, RequestError> {
        let Some(names) = self.xrd.spec.names_of(side) else {
            return Ok(None);
        };
        let crd_name = self.xrd.spec.crd_name(names);
        match self.controller.hub().definition(&crd_name).await? {
            Some(installed) => Ok(Some(installed.kind)),
            None => Ok(self.xrd.spec.kind(side)),
        }
    }

    async fn report_terminating(
        &mut self,
        side: Side,
        kind: &ServedKind,
    ) -> Result<(), RequestError> {
        let names = SideNames::of(side);
        let reason = format!("Terminating{}", names.reason_suffix);
        let message = if kind.is_forbidden() {
            missing_role_message(&self.xrd.spec)
        } else {
            format!("Waiting for every {} to go", kind.mirror.kind.name)
        };
        let terminating = Condition::terse(names.condition, false, &reason, &message, None);
        let mut status = self.xrd.status.clone();
        condition::set(&mut status.conditions, terminating, &condition::now());
        self.write_status(&status).await
    }

    async fn delete(&self, kind: &Kind, key: &Key, object: &Value) -> Result<(), RequestError> {
        apply::delete_exactly(self.client, kind, key, uid(object), Propagation::Background).await
    }
}
