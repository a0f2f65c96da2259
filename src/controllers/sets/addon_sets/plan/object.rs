//! One object of one set: whether it is due, how it is written, and whether it may be deleted.

use super::entry::{EntryDraft, is_crd};
use super::{Found, Observation};
use crate::api::Key;
use crate::api::outfitter::addon_binding::{InventoryItem, Sent};
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::{
    self, Act, ApplyOptions, CLUSTER_API_MANAGER, Detail, LiveObject, Predecessor, Presence,
    Refusal,
};
use crate::controllers::sets::addon_sets::policy::Policy;
use crate::controllers::sets::addon_sets::rollout::SetPlan;
use crate::payload::{Identity, Listing, Scoping, digest};
use crate::sources::{DesiredObject, runs_once};

/// Why an object has to be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// Its manifest has not landed yet.
    Update,
    /// It has landed, and has drifted since.
    Repair,
}

/// Why an object is left on the cluster although its set no longer wants it.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Protection {
    #[error("it is not this set's")]
    NotOwned,
    #[error("another set lists it")]
    Listed,
    #[error("a CRD is never rolled back")]
    NewerCrd,
    #[error("its annotation outfitter.dev/prune forbids that")]
    Annotated,
    #[error("its kind needs the annotation outfitter.dev/prune: \"true\"")]
    HoldsData,
    #[error("it was there before any set, and lacks outfitter.dev/prune: \"true\"")]
    Adopted,
}

/// What an inventory item's `sent` says once this manifest has landed.
pub fn landed(policy: &Policy, desired: &DesiredObject) -> Sent {
    if let Some(version) = &desired.version {
        return Sent::Landed(version.clone());
    }
    let strategy = match policy.spec.strategy {
        Strategy::ApplyOnce => "once",
        Strategy::Reconcile => "reconcile",
        Strategy::Enforce => "enforce",
    };
    let ignored = policy.ignored(&desired.manifest);
    let parts = [&desired.digest, strategy]
        .into_iter()
        .chain(ignored.iter().map(String::as_str));
    Sent::Landed(digest::of::<12>(parts))
}

/// Whether Cluster API's controller may have applied the object. Other controllers use the same
/// field manager, so only a ClusterResourceSet's record can tell for sure.
pub fn may_be_from_cluster_api(live: &LiveObject) -> bool {
    live.owner.is_none()
        && live
            .managers
            .iter()
            .any(|manager| manager.name == CLUSTER_API_MANAGER)
}

/// Decides about the objects of one set.
pub struct ObjectPlanner<'a> {
    policy: &'a Policy,
    /// What the set's mark on an object says.
    owner: String,
    pub manager: String,
}

impl<'a> ObjectPlanner<'a> {
    pub fn new(plan: &'a SetPlan) -> Self {
        Self {
            policy: &plan.policy,
            owner: plan.key.to_string(),
            manager: plan.field_manager(),
        }
    }

    pub fn need(
        &self,
        desired: &DesiredObject,
        item: &InventoryItem,
        observation: &Observation,
    ) -> Option<Need> {
        let strategy = self.policy.spec.strategy;
        if item.sent == Sent::Never
            || (strategy != Strategy::ApplyOnce && item.sent != landed(self.policy, desired))
        {
            return Some(Need::Update);
        }
        // A Job or Pod is expected to go when it has finished.
        if strategy != Strategy::Enforce || desired.version.is_some() {
            return None;
        }
        let has_drifted = match observation {
            Observation::Present(live) if live.terminating => false,
            Observation::Present(live) => {
                !self.owns(live) || live.fields(&self.manager) != item.fields.as_deref()
            }
            Observation::Missing => true,
            Observation::Unknown | Observation::Unwatchable(_) | Observation::Unwatched => false,
        };
        has_drifted.then_some(Need::Repair)
    }

    /// How to write an object that is due. `rival` is the set that has a better right to it.
    pub fn options(
        &self,
        draft: &EntryDraft,
        desired: &DesiredObject,
        found: &Found,
        rival: Option<Key>,
    ) -> ApplyOptions {
        let manifest = &desired.manifest;
        let item = draft.item(&manifest.identity);
        let mut options = ApplyOptions {
            presence: Presence::Absent,
            ignored: self.policy.ignored(manifest),
            yields_replicas: self.policy.spec.strategy == Strategy::Reconcile,
            ..ApplyOptions::new(Act::Apply)
        };
        if self
            .policy
            .judges_health_of(&manifest.api_version, &manifest.identity.kind)
        {
            options.detail = Detail::Whole;
        }
        if let Some(live) = &found.live {
            let is_from_cluster_api = may_be_from_cluster_api(live)
                && (draft.entry.inherited || found.is_recorded_by_resource_set);
            let was_a_set = |manager: &str| {
                apply::is_manager_of_a_set(manager)
                    || (is_from_cluster_api && manager == CLUSTER_API_MANAGER)
            };
            options.presence = Presence::Present;
            options.predecessors = self.predecessors(live, desired, was_a_set);
            options.adopted = live.adopted || item.adopted || self.is_foreign(live, was_a_set);
        }
        options.act = match (rival, &found.live) {
            (Some(rival), _) => Act::Refuse(Refusal::OwnedByAnotherSet(rival)),
            (None, Some(live)) => self.act_on_present(desired, item, live, &options.predecessors),
            (None, None) => self.act_on_absent(draft, desired, item),
        };
        options
    }

    fn act_on_absent(
        &self,
        draft: &EntryDraft,
        desired: &DesiredObject,
        item: &InventoryItem,
    ) -> Act {
        if !self.is_sent_once(desired) {
            return apply_by_name(desired);
        }
        // The ClusterResourceSet that this set replaced has created it once, and it has gone since.
        if draft.entry.inherited && draft.is_spent(desired) && !item.failed {
            return Act::Nothing;
        }
        Act::Create
    }

    fn act_on_present(
        &self,
        desired: &DesiredObject,
        item: &InventoryItem,
        live: &LiveObject,
        predecessors: &[Predecessor],
    ) -> Act {
        if live.terminating {
            return Act::Refuse(Refusal::BeingDeleted);
        }
        if runs_once(&desired.manifest.identity) && self.is_earlier_run(desired, item, live) {
            return Act::Refuse(Refusal::EarlierRunInTheWay);
        }
        if self.is_sent_once(desired) {
            let is_marked = self.owns(live) && predecessors.is_empty();
            return if is_marked { Act::Nothing } else { Act::Mark };
        }
        if item.ahead && self.owns(live) {
            return Act::Nothing;
        }
        apply_by_name(desired)
    }

    /// Whether a Job or Pod was made from another manifest, or has failed and is being retried.
    fn is_earlier_run(
        &self,
        desired: &DesiredObject,
        item: &InventoryItem,
        live: &LiveObject,
    ) -> bool {
        let has_changed = self.policy.spec.strategy != Strategy::ApplyOnce
            && live.version.is_some()
            && live.version != desired.version;
        has_changed || (item.failed && item.sent == Sent::Never)
    }

    /// The field managers of sets whose fields pass to this set before it writes.
    fn predecessors(
        &self,
        live: &LiveObject,
        desired: &DesiredObject,
        was_a_set: impl Fn(&str) -> bool,
    ) -> Vec<Predecessor> {
        let mut predecessors = Vec::new();
        for manager in live
            .managers
            .iter()
            .filter(|manager| was_a_set(&manager.name))
        {
            // The server records what we once created or marked apart from what we apply, so this
            // set can be its own predecessor.
            let stays_ours =
                manager.name == self.manager && (manager.applied || self.is_sent_once(desired));
            if !stays_ours {
                predecessors.push(Predecessor::new(&manager.name));
            }
        }
        predecessors.dedup();
        predecessors
    }

    /// Whether someone other than a set has put the object on the cluster.
    fn is_foreign(&self, live: &LiveObject, was_a_set: impl Fn(&str) -> bool) -> bool {
        let managers = || live.managers.iter().map(|manager| manager.name.as_str());
        let was_ours = managers().any(|manager| manager == self.manager);
        let is_only_from_sets = !live.managers.is_empty() && managers().all(was_a_set);
        live.owner.is_none() && !was_ours && !is_only_from_sets
    }

    fn is_sent_once(&self, desired: &DesiredObject) -> bool {
        self.policy.spec.strategy == Strategy::ApplyOnce || runs_once(&desired.manifest.identity)
    }

    fn owns(&self, live: &LiveObject) -> bool {
        live.owner.as_ref() == Some(&self.owner)
    }

    /// Why the object must not be deleted, if it must not. `listed` is what other sets want.
    pub fn protection(
        &self,
        object: &Identity,
        scoping: Scoping,
        item: &InventoryItem,
        live: &LiveObject,
        listed: &Listing,
    ) -> Option<Protection> {
        if !self.owns(live) {
            return Some(Protection::NotOwned);
        }
        if listed.has(object, scoping) {
            return Some(Protection::Listed);
        }
        if item.ahead {
            return Some(Protection::NewerCrd);
        }
        match live.prunable {
            Some(false) => Some(Protection::Annotated),
            None if holds_data(object) => Some(Protection::HoldsData),
            None if live.adopted || item.adopted => Some(Protection::Adopted),
            Some(true) | None => None,
        }
    }
}

/// A server-side apply needs the object's name.
fn apply_by_name(desired: &DesiredObject) -> Act {
    if desired.manifest.generates_name {
        Act::Refuse(Refusal::GeneratedNameInAddonSet)
    } else {
        Act::Apply
    }
}

/// Whether deleting the object would take users' data or other objects along.
fn holds_data(object: &Identity) -> bool {
    let core_kinds = ["Namespace", "PersistentVolume", "PersistentVolumeClaim"];
    is_crd(object) || core_kinds.iter().any(|kind| object.is("", kind))
}

#[cfg(test)]
mod tests {

    use proptest::prelude::*;
    use proptest::sample::select;
    use serde_json::json;

    use super::*;
    use crate::controllers::sets::addon_sets::StoredAddonSet;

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
            (marked_adopted, adopted, ahead, is_listed) in any::<(bool, bool, bool, bool)>(),
        ) {
            let metadata = json!({"namespace": "n", "name": "set"});
            let set = json!({"metadata": metadata, "spec": {"clusterSelector": {}}});
            let set: StoredAddonSet = serde_json::from_value(set).unwrap();
            let policy = Policy::new(set.spec.clone()).into();
            let plan = SetPlan::new(&set, policy, std::time::Duration::ZERO);
            let (group, name) = kind.split_once('/').unwrap();
            let object = Identity { group: group.into(), kind: name.into(), key: Key::default() };
            let live = LiveObject {
                owner: owner.map(Into::into),
                prunable,
                adopted: marked_adopted,
                ..LiveObject::default()
            };
            let item = InventoryItem { adopted, ahead, ..InventoryItem::default() };
            let listed: Listing = is_listed.then(|| object.clone()).into_iter().collect();
            let planner = ObjectPlanner::new(&plan);
            let protection =
                planner.protection(&object, Scoping::Namespaced, &item, &live, &listed);

            let never = owner != Some("n/set") || is_listed || ahead || prunable == Some(false);
            let holds_data = !matches!(kind, "/ConfigMap" | "a.io/Namespace");
            let only_if_asked = holds_data || adopted || marked_adopted;
            let may_go = !never && (!only_if_asked || prunable == Some(true));
            prop_assert_eq!(protection.is_none(), may_go);
        }
    }
}
