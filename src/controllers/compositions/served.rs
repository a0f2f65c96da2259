//! The kinds of one XRD while they are served: a mirror of each, which feeds the shared queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::CompositionController;
use super::composite::CompositeView;
use super::instance::{InstanceId, InstanceStatus};
use super::object_json::is_deleting;
use super::stored::Xrd;
use crate::api::crossplane::xrd::XrdScope;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{READY, SYNCED};
use crate::api::{Key, Kind};
use crate::client::RequestError;
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::runtime::{Mirror, MirrorChange, MirrorEvent, Priority, Queue};

/// The mirrors of an XRD's kinds. Dropping it stops their watches.
pub struct ServedXrd {
    pub composites: ServedKind,
    /// `None` if the XRD offers no claims, or their CRD is not established yet.
    pub claims: Option<ServedKind>,
}

impl ServedXrd {
    /// Starts the mirrors.
    pub fn start(
        controller: &CompositionController,
        xrd: &Xrd,
        composite: &Kind,
        claim: Option<&Kind>,
    ) -> Self {
        Self {
            composites: ServedKind::start(controller, xrd, Side::Composite, composite),
            claims: claim.map(|kind| ServedKind::start(controller, xrd, Side::Claim, kind)),
        }
    }

    /// `None` if this side is not served.
    pub fn kind_of(&self, side: Side) -> Option<&ServedKind> {
        match side {
            Side::Composite => Some(&self.composites),
            Side::Claim => self.claims.as_ref(),
        }
    }

    /// The name of a composite that is bound to this claim and is not being deleted, if there is
    /// one. `expected` is the composite that the claim names: trying that first saves a scan.
    pub fn composite_bound_to(&self, claim: &Key, expected: Option<&str>) -> Option<String> {
        let mirror = &self.composites.mirror;
        let is_bound = |composite: &MirroredInstance| {
            composite.claim.as_ref() == Some(claim) && !is_deleting(&composite.object())
        };
        if let Some(name) = expected
            && let Some(composite) = mirror.get(&Key::cluster_scoped(name))
            && is_bound(&composite)
        {
            return Some(name.into());
        }
        let (key, _) = mirror.select("", is_bound).pop()?;
        Some(key.name)
    }
}

/// The composites or the claims of one XRD.
pub struct ServedKind {
    pub mirror: Mirror<MirroredInstance>,
    /// Set when the hub answers the watch with 403, and cleared when a list succeeds.
    forbidden: Arc<AtomicBool>,
}

impl ServedKind {
    fn start(controller: &CompositionController, xrd: &Xrd, side: Side, kind: &Kind) -> Self {
        let forbidden = Arc::new(AtomicBool::new(false));
        let router = InstanceRouter {
            xrd: xrd.name().into(),
            side,
            forbidden: Arc::clone(&forbidden),
            xrd_queue: Arc::clone(&controller.xrd_queue),
            claim_queue: Arc::clone(&controller.claim_queue),
            composite_queue: Arc::clone(&controller.composite_queue),
        };
        let scope = WatchScope {
            namespace: "",
            labels: "",
            name: "",
            detail: Detail::Whole,
        };
        let xrd_scope = xrd.spec.scope;
        let mirror = Mirror::start(
            controller.hub().client(Priority::Normal),
            kind,
            scope,
            move |raw| MirroredInstance::read(raw, xrd_scope).map(Arc::new),
            move |event| router.route(&event),
        );
        Self { mirror, forbidden }
    }

    /// Whether RBAC keeps the daemon from watching the kind.
    pub fn is_forbidden(&self) -> bool {
        self.forbidden.load(Ordering::SeqCst)
    }

    /// Whether the mirror has listed the kind, and may still watch it.
    pub fn is_watching(&self) -> bool {
        self.mirror.is_synced() && !self.is_forbidden()
    }
}

/// Wakes the passes that the events of a [`ServedKind`]'s mirror concern.
struct InstanceRouter {
    xrd: String,
    side: Side,
    forbidden: Arc<AtomicBool>,
    xrd_queue: Arc<Queue<Key>>,
    claim_queue: Arc<Queue<InstanceId>>,
    composite_queue: Arc<Queue<InstanceId>>,
}

impl InstanceRouter {
    fn route(&self, event: &MirrorEvent<'_, MirroredInstance>) {
        let is_forbidden = match event {
            MirrorEvent::Changed(change) => return self.route_change(change),
            MirrorEvent::Listed => false,
            MirrorEvent::Failed(error) if error.code() == Some(403) => true,
            MirrorEvent::Failed(_) => return,
        };
        // The XRD's conditions say whether its kinds are watched.
        self.forbidden.store(is_forbidden, Ordering::SeqCst);
        self.xrd_queue
            .wake(Key::cluster_scoped(&self.xrd), Priority::Normal);
    }

    fn route_change(&self, change: &MirrorChange<MirroredInstance>) {
        let wake = |queue: &Queue<InstanceId>, key: &Key| {
            queue.wake(InstanceId::new(&self.xrd, key.clone()), Priority::Normal);
        };
        if self.side == Side::Claim {
            if !change.ours {
                wake(&self.claim_queue, &change.key);
            }
            return;
        }
        if !change.ours {
            wake(&self.composite_queue, &change.key);
        }
        // A claim copies its composite's status, so our own writes to the composite wake it too.
        for composite in change.old.iter().chain(&change.new) {
            if let Some(claim) = &composite.claim
                && !claim.namespace.is_empty()
            {
                wake(&self.claim_queue, claim);
            }
        }
    }
}

/// A claim or a composite in a mirror. It is kept serialised, which takes a fraction of the memory
/// of a parsed tree.
pub struct MirroredInstance {
    raw: RawObject,
    /// The claim that a composite is bound to.
    claim: Option<Key>,
    pub is_ready: bool,
    pub is_synced: bool,
}

impl PartialEq for MirroredInstance {
    fn eq(&self, other: &Self) -> bool {
        self.raw.version() == other.raw.version()
    }
}

impl MirroredInstance {
    fn read(raw: &RawObject, scope: XrdScope) -> Result<Self, RequestError> {
        let object = &raw.decode()?;
        let status = InstanceStatus::read(object, scope);
        Ok(Self {
            raw: raw.clone(),
            claim: CompositeView { object, scope }.claim(),
            is_ready: status.is_true(READY),
            is_synced: status.is_true(SYNCED),
        })
    }

    /// Parses the object anew.
    pub fn object(&self) -> Value {
        self.raw.decode().unwrap_or_default()
    }
}
