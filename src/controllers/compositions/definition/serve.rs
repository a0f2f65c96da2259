//! Starts the mirrors of an XRD's kinds, and restarts them when a kind's version changes.

use std::sync::Arc;

use super::XrdPass;
use crate::api::Kind;
use crate::api::crossplane::composition::TypeRef;
use crate::api::crossplane::xrd_crds::Side;
use crate::controllers::compositions::served::ServedXrd;

/// What [`XrdPass::serve`] does about the XRD's claims.
pub enum ClaimServing {
    /// Serves the claims of this kind, or no claims.
    Exactly(Option<Kind>),
    /// Starts no mirror of claims. One that runs is kept, unless the composites' is restarted.
    NotRequired,
}

impl XrdPass<'_> {
    /// Starts the mirrors, unless they run for these very kinds and versions.
    pub(super) fn serve(&self, composite: &Kind, claims: &ClaimServing) -> Arc<ServedXrd> {
        let claim = match claims {
            ClaimServing::Exactly(kind) => kind.as_ref(),
            ClaimServing::NotRequired => None,
        };
        let start = || self.start_mirrors(composite, claim);
        // The map's entry stays locked until the new value is in it. So a pass that the new mirrors
        // wake at once cannot find the entry missing.
        let entry = self.controller.served_xrds.entry(self.key.name.clone());
        let mut served = entry.or_insert_with(start);
        let served_claim = served.claims.as_ref().map(|claims| &claims.mirror.kind);
        let claims_differ = matches!(claims, ClaimServing::Exactly(_)) && served_claim != claim;
        if served.composites.mirror.kind != *composite || claims_differ {
            *served = start();
        }
        Arc::clone(&served)
    }

    /// Serves the versions that an earlier process has recorded in `status.controllers`, unless
    /// mirrors run already. `None` if the status names no composite kind.
    pub(super) fn serve_as_in_status(&self) -> Option<Arc<ServedXrd>> {
        let recorded = self.xrd.status.controllers.as_ref()?;
        let composite_type = recorded.composite_resource_type.as_ref();
        let claim_type = recorded.composite_resource_claim_type.as_ref();
        let composite = self.recorded_kind(Side::Composite, composite_type)?;
        let claim = self.recorded_kind(Side::Claim, claim_type);
        let entry = self.controller.served_xrds.entry(self.key.name.clone());
        let served = entry.or_insert_with(|| self.start_mirrors(&composite, claim.as_ref()));
        Some(Arc::clone(&served))
    }

    /// `None` if no type is recorded, or the XRD no longer has this side.
    fn recorded_kind(&self, side: Side, recorded: Option<&TypeRef>) -> Option<Kind> {
        let recorded = recorded?;
        Some(Kind {
            api_version: recorded.api_version.clone(),
            name: recorded.kind.clone(),
            plural: self.xrd.spec.names_of(side)?.plural.clone(),
            namespaced: self.xrd.spec.is_namespaced(side),
        })
    }

    fn start_mirrors(&self, composite: &Kind, claim: Option<&Kind>) -> Arc<ServedXrd> {
        let served = ServedXrd::start(self.controller, &self.xrd, composite, claim);
        Arc::new(served)
    }
}
