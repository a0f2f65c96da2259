//! What is due for one object, what to do about it, and whether it may be deleted. All of this is pure.

use std::sync::Arc;

use super::entry::{Sheet, is_definition};
use crate::api::Key;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::{self, Act, ApplyOptions, CLUSTER_API_MANAGER, LiveObject, health};
use crate::client::RequestError;
use crate::client::watch::Detail;
use crate::controllers::sets::addon_sets::order;
use crate::controllers::sets::addon_sets::policy::Policy;
use crate::controllers::sets::addon_sets::revision::{DesiredObject, runs_once};
use crate::payload::{Identity, digest};

/// What the watches know of an object.
#[derive(Clone)]
pub enum Sight {
    Present(Arc<LiveObject>),
    Missing,
    /// Its kind has yet to be listed.
    Unknown,
    /// Its kind may not be watched, for this reason.
    Barred(String),
    /// Nothing about it matters once it has been sent.
    Unwatched,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Send,
    Repair,
}

/// What an item's `sent` says once the object has landed.
pub fn fingerprint(policy: &Policy, wish: &DesiredObject) -> String {
    let strategy = match policy.spec.strategy {
        Strategy::ApplyOnce => "once",
        Strategy::Reconcile => "reconcile",
        Strategy::Enforce => "enforce",
    };
    let ignored = policy.ignored(&wish.manifest);
    let parts = [&wish.digest, strategy]
        .into_iter()
        .chain(ignored.iter().map(String::as_str));
    wish.version
        .clone()
        .unwrap_or_else(|| digest::of::<12>(parts))
}

/// How much of an object its watch, and so the reply to its write, has to carry. `None` if it needs no watch.
pub fn detail(policy: &Policy, api_version: &str, kind: &str) -> Option<Detail> {
    let has_health =
        health::has_rule(api_version, kind) || policy.check(api_version, kind).is_some();
    has_health
        .then_some(Detail::Whole)
        .or((policy.spec.strategy == Strategy::Enforce).then_some(Detail::Metadata))
}

/// One set on one cluster.
pub struct Judge<'a> {
    policy: &'a Policy,
    pub owner: String,
    pub manager: String,
}

/// What is known of an object that is due.
pub struct Facts<'a> {
    pub live: Option<&'a LiveObject>,
    /// The set that has a better right to it.
    pub rival: Option<String>,
    /// Cluster API's controller has applied it for a ClusterResourceSet.
    pub from_cluster_api: bool,
}

/// Why a claim is a refusal of our own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Snag {
    Conflict,
    /// A Job or Pod of another version is in the way.
    Outdated,
}

impl<'a> Judge<'a> {
    pub fn new(set: &Key, policy: &'a Policy) -> Self {
        Self {
            policy,
            owner: set.to_string(),
            manager: order::manager(set),
        }
    }

    pub fn need(&self, wish: &DesiredObject, item: &InventoryItem, sight: &Sight) -> Option<Need> {
        let strategy = self.policy.spec.strategy;
        if item.sent.is_never()
            || (strategy != Strategy::ApplyOnce
                && item.sent.landed() != Some(&fingerprint(self.policy, wish)))
        {
            return Some(Need::Send);
        }
        let has_drifted = match sight {
            Sight::Present(seen) => {
                !seen.terminating
                    && (!self.owns(seen) || seen.fields(&self.manager) != item.fields.as_deref())
            }
            Sight::Missing => true,
            _ => false,
        };
        (has_drifted && strategy == Strategy::Enforce && wish.version.is_none())
            .then_some(Need::Repair)
    }

    pub fn owns(&self, seen: &LiveObject) -> bool {
        seen.owner.as_ref() == Some(&self.owner)
    }

    pub fn claim(
        &self,
        sheet: &Sheet,
        wish: &DesiredObject,
        item: &InventoryItem,
        facts: &Facts<'_>,
    ) -> (ApplyOptions, Option<Snag>) {
        let (strategy, manifest) = (self.policy.spec.strategy, &wish.manifest);
        let is_once = strategy == Strategy::ApplyOnce || runs_once(&manifest.identity);
        let was_a_sets = |name: &str| {
            apply::is_manager_of_a_set(name)
                || (facts.from_cluster_api && name == CLUSTER_API_MANAGER)
        };
        let managers = || facts.live.into_iter().flat_map(|seen| seen.managers.iter());
        // The server books what we once created or marked apart from what we apply.
        let passes = |name: &str, applied: bool| {
            was_a_sets(name) && (name != self.manager || !(applied || is_once))
        };
        let mut predecessors: Vec<_> = managers()
            .filter(|it| passes(&it.name, it.applied))
            .map(|it| it.name.clone())
            .collect();
        predecessors.dedup();
        let is_strangers = |seen: &LiveObject| {
            let was_ours = managers().any(|it| it.name == self.manager);
            seen.owner.is_none()
                && !was_ours
                && (seen.managers.is_empty() || !managers().all(|it| was_a_sets(&it.name)))
        };
        let adopted = facts
            .live
            .is_some_and(|seen| seen.adopted || item.adopted || is_strangers(seen));

        let refuse = |message: &str, snag| {
            (
                Act::Refuse(RequestError::Unusable(message.into())),
                Some(snag),
            )
        };
        let is_outdated = |seen: &LiveObject| {
            let has_changed = seen.version.is_some()
                && seen.version != wish.version
                && strategy != Strategy::ApplyOnce;
            has_changed || (item.failed && item.sent.is_never())
        };
        let (act, snag) = match (facts.live, &facts.rival) {
            (_, Some(rival)) => refuse(
                &format!("it belongs to the AddonSet {rival}"),
                Snag::Conflict,
            ),
            (Some(seen), _) if seen.terminating => (
                Act::Refuse(RequestError::Transient("it is being deleted".into())),
                None,
            ),
            (None, _)
                if is_once && sheet.entry.inherited && sheet.is_spent(wish) && !item.failed =>
            {
                (Act::Nothing, None)
            }
            (None, _) if is_once => (Act::Create, None),
            (Some(seen), _) if runs_once(&manifest.identity) && is_outdated(seen) => {
                refuse("an earlier run is in the way", Snag::Outdated)
            }
            (Some(seen), _) if is_once && self.owns(seen) && predecessors.is_empty() => {
                (Act::Nothing, None)
            }
            (Some(_), _) if is_once => (Act::Mark, None),
            (Some(seen), _) if item.ahead && self.owns(seen) => (Act::Nothing, None),
            _ if manifest.generates_name => (
                Act::Refuse(RequestError::Unusable(
                    "metadata.generateName works only for Jobs and Pods, or with ApplyOnce".into(),
                )),
                None,
            ),
            _ => (Act::Apply, None),
        };
        let claim = ApplyOptions {
            act,
            exists: facts.live.is_some(),
            adopted,
            predecessors,
            ignored: self.policy.ignored(manifest),
            yields_replicas: strategy == Strategy::Reconcile,
            detail: detail(self.policy, &manifest.api_version, &manifest.identity.kind)
                .unwrap_or(Detail::Metadata),
        };
        (claim, snag)
    }

    /// Why the object is never deleted, if it is not. `is_listed` is whether another set wants it.
    pub fn protection(
        &self,
        object: &Identity,
        item: &InventoryItem,
        live: &LiveObject,
        is_listed: bool,
    ) -> Option<&'static str> {
        let holds_data = is_definition(object)
            || ["Namespace", "PersistentVolume", "PersistentVolumeClaim"]
                .iter()
                .any(|kind| object.is("", kind));
        match live.prunable {
            _ if !self.owns(live) => Some("it is not this set's"),
            _ if is_listed => Some("another set lists it"),
            _ if item.ahead => Some("a CRD is never rolled back"),
            Some(false) => Some("its annotation outfitter.dev/prune forbids that"),
            None if holds_data => {
                Some("its kind needs the annotation outfitter.dev/prune: \"true\"")
            }
            None if live.adopted || item.adopted => {
                Some("it was there before any set, and lacks outfitter.dev/prune: \"true\"")
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #[test]
        fn nothing_is_deleted_that_the_contract_protects(
            kind in prop::sample::select(&["/ConfigMap", "/Namespace", "/PersistentVolume", "/PersistentVolumeClaim",
                "apiextensions.k8s.io/CustomResourceDefinition", "a.io/Namespace"][..]),
            owner in prop::option::of(prop::sample::select(&["n/set", "n/other", "m/set"][..])),
            prunable in any::<Option<bool>>(),
            (marked_adopted, adopted, ahead, is_listed) in any::<(bool, bool, bool, bool)>(),
        ) {
            let policy = Policy::new(serde_json::from_value(json!({"clusterSelector": {}})).unwrap());
            let (group, name) = kind.split_once('/').unwrap();
            let object = Identity { group: group.into(), kind: name.into(), key: Key::default() };
            let live = LiveObject { owner: owner.map(Into::into), prunable, adopted: marked_adopted, ..LiveObject::default() };
            let item = InventoryItem { adopted, ahead, ..InventoryItem::default() };
            let goes = Judge::new(&Key::new("n", "set"), &policy).protection(&object, &item, &live, is_listed).is_none();

            let never = owner != Some("n/set") || is_listed || ahead || prunable == Some(false);
            let only_if_asked = !matches!(kind, "/ConfigMap" | "a.io/Namespace") || adopted || marked_adopted;
            prop_assert_eq!(goes, !never && (!only_if_asked || prunable == Some(true)));
        }
    }
}
