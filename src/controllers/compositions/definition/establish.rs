//! Applies an XRD's CRDs, has their kinds served, and reports the outcome in the XRD's status.

use std::sync::Arc;

use serde_json::Value;

use super::serve::ClaimServing;
use super::{SideNames, XrdPass, missing_role_message};
use crate::api::condition::{self, Condition};
use crate::api::crossplane::composition::TypeRef;
use crate::api::crossplane::xrd::XrdStatus;
use crate::api::crossplane::xrd_crds::{Side, XrdError};
use crate::api::{Key, builtin};
use crate::apply::health::{self, Health};
use crate::apply::{Memo, SyncedObject};
use crate::client::RequestError;
use crate::controllers::compositions::object_json::{controller_of, elements};
use crate::controllers::compositions::served::{ServedKind, ServedXrd};
use crate::controllers::compositions::stored;
use crate::payload::{Manifest, ManifestError, Sensitivity};
use crate::runtime::{Backoff, Next};

const MANAGER: &str = "outfitter";

/// Why the hub does not serve a kind as its XRD defines it.
#[derive(Clone, Debug, thiserror::Error)]
enum DefinitionError {
    #[error(transparent)]
    InvalidXrd(XrdError),
    #[error("The {}'s CRD: {cause}", .side.category())]
    CannotApply { side: Side, cause: CrdApplyError },
    /// `health` is what the CRD's health rule reports.
    #[error("The {}'s CRD: {health}", .side.category())]
    NotEstablished { side: Side, health: String },
}

impl DefinitionError {
    /// The reason of the XRD's condition.
    fn reason(&self) -> &'static str {
        match self {
            Self::InvalidXrd(_) => "InvalidDefinition",
            Self::CannotApply { .. } => "CannotApplyCRD",
            Self::NotEstablished { .. } => "WaitingForCRD",
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
enum CrdApplyError {
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("{crd} exists and is not this XRD's, so it is left alone")]
    Foreign { crd: Key },
}

/// The outcome for each of an XRD's CRDs. If the composite's has failed, the claim's is not tried,
/// and has the same error.
struct CrdOutcomes {
    composite: Result<(), DefinitionError>,
    claim: Result<(), DefinitionError>,
}

impl CrdOutcomes {
    fn error_of(&self, side: Side) -> Option<&DefinitionError> {
        match side {
            Side::Composite => self.composite.as_ref().err(),
            Side::Claim => self.claim.as_ref().err(),
        }
    }

    /// The other errors end with a change of the XRD or the CRD, which wakes the pass.
    fn needs_retry(&self) -> bool {
        Side::BOTH.into_iter().any(|side| {
            matches!(
                self.error_of(side),
                Some(DefinitionError::CannotApply { .. })
            )
        })
    }
}

impl XrdPass<'_> {
    pub(super) async fn establish(&mut self) -> Result<Next, RequestError> {
        let outcomes = self.define_both().await;
        // A kind that is served stays served while an edit of its XRD cannot be applied.
        let served = self
            .serve_defined(&outcomes)
            .or_else(|| self.serve_as_in_status());

        let xrd = Arc::clone(&self.xrd);
        let mut status = xrd.status.clone();
        for side in Side::BOTH {
            if xrd.spec.names_of(side).is_none() {
                continue;
            }
            let kind = served.as_ref().and_then(|served| served.kind_of(side));
            let watched = kind.filter(|kind| kind.is_watching());
            // The finalizer is a promise to delete the kind's objects, which only a daemon that can
            // see them can keep.
            if watched.is_some() {
                self.add_finalizer(side).await?;
            }
            let names = SideNames::of(side);
            let type_ = names.condition;
            let new = if let Some(error) = outcomes.error_of(side) {
                Condition::terse(type_, false, error.reason(), &error.to_string(), None)
            } else if kind.is_some_and(ServedKind::is_forbidden) {
                let message = missing_role_message(&xrd.spec);
                Condition::terse(type_, false, "WatchForbidden", &message, None)
            } else if watched.is_some() {
                let reason = format!("Watching{}", names.reason_suffix);
                Condition::terse(type_, true, &reason, "", None)
            } else {
                // The mirror is still listing. It wakes this pass when it has finished.
                continue;
            };
            condition::set(&mut status.conditions, new, &condition::now());
            record_watched_type(&mut status, side, watched);
        }
        self.write_status(&status).await?;
        if outcomes.needs_retry() {
            return Ok(Next::Retry(Backoff::Refused));
        }
        Ok(Next::Done)
    }

    /// Serves the kinds whose CRDs are established. `None` if the XRD is still not served.
    fn serve_defined(&self, outcomes: &CrdOutcomes) -> Option<Arc<ServedXrd>> {
        if outcomes.composite.is_err() {
            return self.controller.served_xrd(&self.key.name);
        }
        let composite = self.xrd.spec.kind(Side::Composite)?;
        let claims = match outcomes.claim {
            Ok(()) => ClaimServing::Exactly(self.xrd.spec.kind(Side::Claim)),
            Err(_) => ClaimServing::NotRequired,
        };
        Some(self.serve(&composite, &claims))
    }

    async fn define_both(&self) -> CrdOutcomes {
        let all_memos = &self.controller.crd_memos;
        let stored_memos = all_memos.remove(&self.key.name);
        let mut memos = stored_memos.map(|(_, memos)| memos).unwrap_or_default();
        let composite = match self.xrd.spec.validate(&self.key.name) {
            Ok(()) => self.define(Side::Composite, &mut memos.composite).await,
            Err(error) => Err(DefinitionError::InvalidXrd(error)),
        };
        let claim = match &composite {
            Ok(()) => self.define(Side::Claim, &mut memos.claim).await,
            Err(error) => Err(error.clone()),
        };
        all_memos.insert(self.key.name.clone(), memos);
        CrdOutcomes { composite, claim }
    }

    /// Keeps a side's CRD as the XRD defines it. `Ok` once the CRD is established, or if the XRD
    /// has no such side.
    async fn define(&self, side: Side, memo: &mut Memo) -> Result<(), DefinitionError> {
        let labels = self.xrd.metadata.labels.clone().unwrap_or_default();
        let owner = stored::controller_reference(&self.xrd, &self.controller.xrds.kind);
        let Some(desired) = self.xrd.spec.crd(side, &labels, &owner) else {
            return Ok(());
        };
        let applied = self.apply_crd(side, &desired, memo).await;
        let live = applied.map_err(|cause| DefinitionError::CannotApply { side, cause })?;
        match health::of(&builtin::CRD, live, None) {
            Health::Healthy => Ok(()),
            Health::Waiting(health) | Health::Failed(health) => {
                Err(DefinitionError::NotEstablished { side, health })
            }
        }
    }

    /// Applies the CRD unless it is as desired, and returns it as the hub has it.
    async fn apply_crd(
        &self,
        side: Side,
        desired: &Value,
        memo: &mut Memo,
    ) -> Result<Value, CrdApplyError> {
        let manifest = Manifest::new(desired.clone(), Sensitivity::Public)?;
        let syncer = &self.controller.syncer;
        let subject = SyncedObject {
            client: self.client,
            kind: &builtin::CRD,
            manifest: &manifest,
            written: desired,
            manager: MANAGER,
            may_create: true,
        };
        let live = self.read_crd(side).await?;
        if live.as_ref().is_some_and(|crd| !self.may_manage(crd, side)) {
            let crd = manifest.identity.key.clone();
            return Err(CrdApplyError::Foreign { crd });
        }
        Ok(syncer.bring_in_step(&subject, live, memo).await?)
    }

    /// Whether the CRD is this XRD's, or may be adopted: it has no controller, and its category
    /// shows that it was generated from an XRD.
    fn may_manage(&self, crd: &Value, side: Side) -> bool {
        match controller_of(crd) {
            Some(owner) => owner["uid"] == self.xrd.uid(),
            None => elements(&crd["spec"]["names"]["categories"]).contains(&side.category().into()),
        }
    }
}

/// Records in `status.controllers` which version of a side is watched, if any is.
fn record_watched_type(status: &mut XrdStatus, side: Side, watched: Option<&ServedKind>) {
    let type_ref = watched.map(|served| TypeRef {
        api_version: served.mirror.kind.api_version.clone(),
        kind: served.mirror.kind.name.clone(),
    });
    let controllers = status.controllers.get_or_insert_default();
    match side {
        Side::Composite => controllers.composite_resource_type = type_ref,
        Side::Claim => controllers.composite_resource_claim_type = type_ref,
    }
}
