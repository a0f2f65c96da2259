//! Which change on the hub wakes which pass. Changes of claims and composites are routed in
//! `served`.

use futures::future::{BoxFuture, JoinAll, join_all};

use super::CompositionController;
use super::instance::InstanceId;
use super::stored::{Composition, CompositionRevision, FunctionPackage, Xrd};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::source::SourceKind;
use crate::api::{Key, builtin};
use crate::runtime::{MirrorChange, Priority};

/// Wakes the passes of all objects that exist, and returns the future that follows the changes.
pub fn start(controller: &CompositionController) -> JoinAll<BoxFuture<'_, ()>> {
    let secrets = controller.hub().versions(SourceKind::Secret);
    join_all([
        controller
            .xrds
            .route(|change| controller.xrd_changed(change)),
        controller
            .crds
            .route(|change| controller.crd_changed(&change.key.name)),
        controller
            .compositions
            .route(|change| controller.composition_changed(change)),
        controller
            .revisions
            .route(|change| controller.revision_changed(&change)),
        controller
            .packages
            .route(|change| controller.package_changed(change)),
        secrets.route(|change| controller.secret_changed(&change.key)),
    ])
}

impl CompositionController {
    fn xrd_changed(&self, change: MirrorChange<Xrd>) {
        let old_spec = change.old.as_ref().map(|xrd| &xrd.spec);
        let new_spec = change.new.as_ref().map(|xrd| &xrd.spec);
        if old_spec != new_spec {
            self.wake_instances(|xrd| xrd.name() == change.key.name);
        }
        if !change.ours {
            self.xrd_queue.wake(change.key, Priority::Normal);
        }
    }

    fn crd_changed(&self, crd_name: &str) {
        let defines_crd = |xrd: &Xrd| {
            Side::BOTH
                .iter()
                .filter_map(|side| xrd.spec.names_of(*side))
                .any(|names| xrd.spec.crd_name(names) == crd_name)
        };
        for (key, _) in self.xrds.select("", defines_crd) {
            self.xrd_queue.wake(key, Priority::Normal);
        }
    }

    fn composition_changed(&self, change: MirrorChange<Composition>) {
        if let Some(composition) = change.new.as_ref().or(change.old.as_ref()) {
            let composite_kind = &composition.spec.composite_type_ref.kind;
            self.wake_instances(|xrd| xrd.spec.names.kind == *composite_kind);
        }
        self.composition_queue.wake(change.key, Priority::Normal);
    }

    fn revision_changed(&self, change: &MirrorChange<CompositionRevision>) {
        let Some(revision) = change.new.as_ref().or(change.old.as_ref()) else {
            return;
        };
        let composite_kind = &revision.spec.composition.composite_type_ref.kind;
        self.wake_instances(|xrd| xrd.spec.names.kind == *composite_kind);
        if change.ours {
            return;
        }
        for owner in revision.metadata.owner_references.iter().flatten() {
            self.composition_queue
                .wake(Key::cluster_scoped(&owner.name), Priority::Normal);
        }
    }

    fn package_changed(&self, change: MirrorChange<FunctionPackage>) {
        // Our own write of the status counts too: a Function that has turned healthy can be called.
        let is_caller = |revision: &CompositionRevision| {
            let mut steps = revision.spec.composition.pipeline.iter();
            steps.any(|step| step.function_ref.name == change.key.name)
        };
        let callers = self.revisions.select("", is_caller);
        self.wake_instances(|xrd| {
            let mut compositions = callers.iter().map(|(_, it)| &it.spec.composition);
            compositions.any(|it| it.composite_type_ref.kind == xrd.spec.names.kind)
        });
        if !change.ours {
            self.package_queue.wake(change.key, Priority::Normal);
        }
    }

    fn secret_changed(&self, key: &Key) {
        self.claim_watches.notify(&builtin::SECRET, key);
        self.composite_watches.notify(&builtin::SECRET, key);
        if let Some(runtimes) = self.runtimes.as_ref().filter(|it| it.has_secret(key)) {
            let mut functions = self.packages.keys();
            functions.retain(|function| runtimes.depends_on(&function.name, key));
            for function in functions {
                self.package_queue.wake(function, Priority::Normal);
            }
        }
    }

    /// Wakes every composite and every claim of the XRDs that are concerned.
    fn wake_instances(&self, is_concerned: impl Fn(&Xrd) -> bool) {
        for (xrd, _) in self.xrds.select("", is_concerned) {
            let Some(served) = self.served_xrd(&xrd.name) else {
                continue;
            };
            for side in Side::BOTH {
                let Some(kind) = served.kind_of(side) else {
                    continue;
                };
                for key in kind.mirror.keys() {
                    let id = InstanceId::new(&xrd.name, key);
                    self.queue_of(side).wake(id, Priority::Normal);
                }
            }
        }
    }
}
