//! What must stay on a cluster although its set no longer wants it.

use super::entry::is_crd;
use super::sending::PlannedWrite;
use super::{Existing, Rendering, SetWork};
use crate::api::Key;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::apply::{LiveObject, Particulars};
use crate::payload::{Identity, Listing, Scoping};

/// Why an object is left on the cluster.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Protection {
    #[error("it is not this set's")]
    NotOwned,
    #[error("another set lists it")]
    Listed,
    #[error("a CRD is never rolled back")]
    NewerCrd,
    #[error("its annotation outfitter.dev/prune or helm.sh/resource-policy forbids that")]
    Annotated,
    #[error("its kind needs the annotation outfitter.dev/prune: \"true\"")]
    HoldsData,
    #[error("it was there before any set, and lacks outfitter.dev/prune: \"true\"")]
    Adopted,
    /// Of a Namespace or CRD.
    #[error("{0} would go with it")]
    Occupied(Identity),
}

/// An object that a set is about to delete.
pub struct Doomed<'a> {
    pub object: &'a Identity,
    pub existing: &'a Existing,
    pub item: &'a InventoryItem,
    /// The write for which it makes way, if it is to be recreated.
    pub replacement: Option<&'a PlannedWrite>,
    /// The set has `takeOver`, so an object that was there before is its own.
    pub is_taken_over: bool,
}

impl Doomed<'_> {
    /// Why `set` must not delete it, if it must not. `listed` is what other sets want.
    pub fn protection(&self, set: &Key, listed: &Listing) -> Option<Protection> {
        let Existing { kind, live, .. } = self.existing;
        // The write would have made the object this set's, had the server taken it.
        let would_be_taken_over = (self.replacement.and_then(|write| write.before.as_ref()))
            .is_some_and(|before| before.owner == live.owner);
        let is_inherited = self.item.from_helm && self.is_taken_over && live.owner.is_none();
        if live.owner_key().as_ref() != Some(set) && !would_be_taken_over && !is_inherited {
            return Some(Protection::NotOwned);
        }
        if listed.has(self.object, Scoping::of(kind)) {
            return Some(Protection::Listed);
        }
        if self.item.ahead {
            return Some(Protection::NewerCrd);
        }
        if self.item.keep {
            return Some(Protection::Annotated);
        }
        // A manifest that the server refuses cannot bring its consent to the cluster.
        let in_manifest = self
            .replacement
            .and_then(|write| write.desired.manifest.prunable);
        let is_adopted = live.adopted
            || self.item.adopted
            || self.replacement.is_some_and(|write| write.options.adopted);
        match live.prunable.or(in_manifest) {
            Some(false) => Some(Protection::Annotated),
            None if holds_data(self.object) => Some(Protection::HoldsData),
            None if is_adopted && !self.is_taken_over => Some(Protection::Adopted),
            Some(true) | None => None,
        }
    }
}

/// Whether deleting the object would take users' data or other objects along.
fn holds_data(object: &Identity) -> bool {
    let core_kinds = ["Namespace", "PersistentVolume", "PersistentVolumeClaim"];
    is_crd(object) || core_kinds.iter().any(|kind| object.is("", kind))
}

/// The first of the `listed` objects that deleting a Namespace or a CRD would take along.
pub fn occupant(container: &Identity, live: &LiveObject, listed: &Listing) -> Option<Identity> {
    let found = match &live.particulars {
        Particulars::Definition { group, kind } => listed.first(|object| object.is(group, kind)),
        _ if container.is("", "Namespace") => {
            listed.first(|object| object.key.namespace == container.key.name)
        }
        _ => None,
    };
    found.cloned()
}

/// Marks the objects whose deletion a revision forbids that the cluster never got.
pub fn keep_as_missed(missed: &Rendering, work: &mut SetWork) {
    let inventory = &mut work.draft.inventory;
    match (&missed.result, work.plan.revision(&missed.revision)) {
        (Ok(desired), _) => {
            let manifests = desired.objects.iter().map(|object| &object.manifest);
            let kept: Listing = manifests
                .filter(|manifest| manifest.prunable == Some(false))
                .map(|manifest| manifest.identity.clone())
                .collect();
            for (object, item) in inventory {
                item.keep |= kept.has(object, Scoping::Namespaced);
            }
        }
        // A template fails, so only the kinds are known for sure.
        (Err(_), Ok(revision)) => {
            for (object, item) in inventory {
                item.keep |= revision
                    .kept()
                    .any(|kept| object.is(&kept.group, &kept.kind));
            }
        }
        // It is lost, and may have kept any of them.
        (Err(_), Err(_)) => inventory.values_mut().for_each(|item| item.keep = true),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::api::Kind;

    const KINDS: [&str; 6] = [
        "/ConfigMap",
        "/Namespace",
        "/PersistentVolume",
        "/PersistentVolumeClaim",
        "apiextensions.k8s.io/CustomResourceDefinition",
        "a.io/Namespace",
    ];

    proptest! {
        #[test]
        fn nothing_is_deleted_that_the_contract_protects(
            kind in select(&KINDS[..]),
            owner in prop::option::of(select(&["n/set", "n/other", "m/set"][..])),
            prunable in any::<Option<bool>>(),
            [marked_adopted, adopted, ahead, keep, is_listed, is_taken_over] in any::<[bool; 6]>(),
        ) {
            let (group, name) = kind.split_once('/').unwrap();
            let object = Identity { group: group.into(), kind: name.into(), key: Key::default() };
            let live = LiveObject {
                owner: owner.map(Into::into),
                prunable,
                adopted: marked_adopted,
                ..LiveObject::default()
            };
            let doomed = Doomed {
                object: &object,
                existing: &Existing { kind: Kind::default(), uid: String::new(), live: live.into() },
                item: &InventoryItem { adopted, ahead, keep, ..InventoryItem::default() },
                replacement: None,
                is_taken_over,
            };
            let listed: Listing = is_listed.then(|| object.clone()).into_iter().collect();
            let protection = doomed.protection(&Key::new("n", "set"), &listed);

            let is_annotated = keep || prunable == Some(false);
            let never = owner != Some("n/set") || is_listed || ahead || is_annotated;
            let holds_data = !matches!(kind, "/ConfigMap" | "a.io/Namespace");
            let only_if_asked = holds_data || ((adopted || marked_adopted) && !is_taken_over);
            let may_go = !never && (!only_if_asked || prunable == Some(true));
            prop_assert_eq!(protection.is_none(), may_go);
        }
    }
}
