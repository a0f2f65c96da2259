//! The running controllers of one XRD: a mirror of each of its kinds, which feeds the shared queues.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::instance::{Instance, Status};
use super::{Controller, stored};
use crate::api::condition::{self, Condition};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{READY, SYNCED};
use crate::api::{Key, Kind};
use crate::client::RequestError;
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::runtime::{Mirror, MirrorEvent, Priority};

/// A claim or a composite. It is held as JSON, which takes a fraction of the memory of its tree.
pub struct Doc {
    item: RawObject,
    /// The claim that a composite is bound to.
    claim: Option<Key>,
    /// Whether it is Ready, and whether Synced.
    pub holds: [bool; 2],
}

impl PartialEq for Doc {
    fn eq(&self, other: &Self) -> bool {
        self.item.version() == other.item.version()
    }
}

impl Doc {
    fn read(item: &RawObject) -> Result<Self, RequestError> {
        let object: Value = item.decode()?;
        let conditions = Status::read(&object).conditions;
        let holds = [READY, SYNCED]
            .map(|type_| condition::find(&conditions, type_).is_some_and(Condition::is_true));
        Ok(Self {
            item: item.clone(),
            claim: object["spec"].get("claimRef").map(stored::key),
            holds,
        })
    }

    pub fn object(&self) -> Value {
        self.item.decode().unwrap_or_default()
    }
}

pub struct Offer {
    pub composites: Feed,
    pub claims: Option<Feed>,
}

pub struct Feed {
    pub mirror: Mirror<Doc>,
    /// Why the kind cannot be listed, until it can.
    refusal: Arc<Mutex<Option<RequestError>>>,
}

impl Offer {
    pub fn start(
        controller: &Controller,
        xrd: &str,
        composite: &Kind,
        claim: Option<&Kind>,
    ) -> Self {
        Self {
            composites: Feed::start(controller, xrd, composite),
            claims: claim.map(|kind| Feed::start(controller, xrd, kind)),
        }
    }

    pub fn feed(&self, side: Side) -> Option<&Feed> {
        if side == Side::Claim {
            self.claims.as_ref()
        } else {
            Some(&self.composites)
        }
    }
}

impl Feed {
    fn start(controller: &Controller, xrd: &str, kind: &Kind) -> Self {
        let (refusal, xrd) = (Arc::new(Mutex::new(None)), xrd.to_owned());
        let (noted, xrds) = (Arc::clone(&refusal), Arc::clone(&controller.xrd_queue));
        let (claims, composites) = (
            Arc::clone(&controller.claim_queue),
            Arc::clone(&controller.composite_queue),
        );
        let listen = move |news: MirrorEvent<'_, Doc>| {
            let instance = |key: &Key| Instance {
                xrd: xrd.clone(),
                key: key.clone(),
            };
            let refusal = match news {
                MirrorEvent::Changed(change) => {
                    if !change.ours {
                        let queue = if change.key.namespace.is_empty() {
                            &composites
                        } else {
                            &claims
                        };
                        queue.wake(instance(&change.key), Priority::Normal);
                    }
                    let docs = change
                        .old
                        .iter()
                        .chain(&change.new)
                        .filter(|_| change.key.namespace.is_empty());
                    for claim in docs
                        .filter_map(|doc| doc.claim.as_ref())
                        .filter(|claim| !claim.namespace.is_empty())
                    {
                        claims.wake(instance(claim), Priority::Normal);
                    }
                    return;
                }
                MirrorEvent::Listed => None,
                MirrorEvent::Failed(error) if error.code() == Some(403) => Some(error.clone()),
                MirrorEvent::Failed(_) => return,
            };
            *noted.lock() = refusal;
            xrds.wake(Key::cluster_scoped(&xrd), Priority::Normal);
        };
        let scope = WatchScope {
            namespace: "",
            labels: "",
            detail: Detail::Whole,
        };
        Self {
            mirror: Mirror::start(
                controller.shared.hub.client(Priority::Normal),
                kind,
                scope,
                |it| Doc::read(it).map(Arc::new),
                listen,
            ),
            refusal,
        }
    }

    /// The name of the composite that is bound to this claim, unless it is on its way out. That is usually the `named`.
    pub fn bound_to(&self, claim: &Key, named: Option<&str>) -> Option<String> {
        let is_bound = |doc: &Doc| {
            doc.claim.as_ref() == Some(claim)
                && doc.object()["metadata"]["deletionTimestamp"].is_null()
        };
        let named = named.filter(|name| {
            self.mirror
                .get(&Key::cluster_scoped(*name))
                .is_some_and(|doc| is_bound(&doc))
        });
        named.map(str::to_owned).or_else(|| {
            self.mirror
                .select("", is_bound)
                .pop()
                .map(|(key, _)| key.name)
        })
    }

    pub fn is_refused(&self) -> bool {
        self.refusal.lock().is_some()
    }

    pub fn is_working(&self) -> bool {
        self.mirror.is_synced() && !self.is_refused()
    }
}
