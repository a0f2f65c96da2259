//! Which change on the hub wakes which pass. Claims and composites are routed by their [`Offer`](super::offer::Offer).

use futures::future::{BoxFuture, JoinAll, join_all};

use super::Controller;
use super::instance::Instance;
use super::stored::{Stored, Xrd};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::source::SourceKind;
use crate::api::{Key, builtin};
use crate::runtime::{MirrorChange, Priority};

/// Wakes what exists, and returns the future that follows the changes.
pub fn start(it: &Controller) -> JoinAll<BoxFuture<'_, ()>> {
    let any_xrd = |_: &Xrd| true;
    join_all([
        it.xrds.route(move |change| {
            if is_edit(&change) {
                it.wake_instances(|xrd| xrd.name() == change.key.name);
            }
            if !change.ours {
                it.xrd_queue.wake(change.key, Priority::Normal);
            }
        }),
        it.crds.route(move |change| {
            let defines = |xrd: &Xrd| {
                Side::BOTH
                    .iter()
                    .filter_map(|side| xrd.spec.names_of(*side))
                    .any(|names| xrd.spec.crd_name(names) == change.key.name)
            };
            for (key, _) in it.xrds.select("", defines) {
                it.xrd_queue.wake(key, Priority::Normal);
            }
        }),
        it.compositions.route(move |change| {
            if let Some(composition) = change.new.as_ref().or(change.old.as_ref()) {
                it.wake_instances(|xrd| {
                    xrd.spec.names.kind == composition.spec.composite_type_ref.kind
                });
            }
            it.composition_queue.wake(change.key, Priority::Normal);
        }),
        it.revisions.route(move |change| {
            let Some(revision) = change.new.as_ref().or(change.old.as_ref()) else {
                return;
            };
            it.wake_instances(|xrd| {
                xrd.spec.names.kind == revision.spec.composition.composite_type_ref.kind
            });
            for owner in revision
                .metadata
                .owner_references
                .iter()
                .flatten()
                .filter(|_| !change.ours)
            {
                it.composition_queue
                    .wake(Key::cluster_scoped(&owner.name), Priority::Normal);
            }
        }),
        it.packages.route(move |change| {
            // Also when it turns healthy, since the engine may just have been installed.
            it.wake_instances(any_xrd);
            if !change.ours {
                it.package_queue.wake(change.key, Priority::Normal);
            }
        }),
        it.shared
            .hub
            .versions(SourceKind::Secret)
            .route(move |change| {
                it.claim_watches.notify(&builtin::SECRET, &change.key);
                it.composite_watches.notify(&builtin::SECRET, &change.key);
            }),
    ])
}

fn is_edit<Spec: PartialEq, Status: Default>(change: &MirrorChange<Stored<Spec, Status>>) -> bool {
    change.old.as_ref().map(|it| &it.spec) != change.new.as_ref().map(|it| &it.spec)
}

impl Controller {
    /// Wakes the composites of these XRDs, and their claims.
    fn wake_instances(&self, concerned: impl Fn(&Xrd) -> bool) {
        for (Key { name, .. }, _) in self.xrds.select("", concerned) {
            let Some(offer) = self
                .offers
                .get(&name)
                .map(|offer| std::sync::Arc::clone(&offer))
            else {
                continue;
            };
            for (side, queue) in Side::BOTH
                .into_iter()
                .zip([&self.composite_queue, &self.claim_queue])
            {
                for key in offer
                    .feed(side)
                    .into_iter()
                    .flat_map(|feed| feed.mirror.keys())
                {
                    queue.wake(
                        Instance {
                            xrd: name.clone(),
                            key,
                        },
                        Priority::Normal,
                    );
                }
            }
        }
    }
}
