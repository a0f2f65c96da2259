//! One object of one set: whether it is due, and how it is written.

use super::entry::EntryDraft;
use super::{Found, Observation, Watched};
use crate::api::Key;
use crate::api::outfitter::addon_binding::{InventoryItem, Sent};
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::{
    self, Act, ApplyOptions, CLUSTER_API_MANAGER, Detail, InstallerFields, LiveObject, Predecessor,
    Presence, Refusal,
};
use crate::controllers::sets::addon_sets::policy::Policy;
use crate::controllers::sets::addon_sets::rollout::SetPlan;
use crate::payload::digest;
use crate::sources::{DesiredObject, runs_once};

/// Why an object has to be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    /// Its manifest has not landed yet.
    Update,
    /// It has landed, and has drifted since.
    Repair,
}

/// What an inventory item's `sent` says once this manifest has landed.
pub fn landed(policy: &Policy, desired: &DesiredObject) -> Sent {
    if runs_once(&desired.manifest.identity) {
        return Sent::Landed(desired.version.clone());
    }
    let ignored = policy.ignored(&desired.manifest);
    landed_as(policy, &desired.version, ignored.iter().map(String::as_str))
}

/// Like [`landed`], from a manifest's version and the fields that are ignored in it.
pub fn landed_as<'a>(
    policy: &Policy,
    version: &'a str,
    ignored: impl Iterator<Item = &'a str>,
) -> Sent {
    let strategy = match policy.spec.strategy {
        Strategy::ApplyOnce => "once",
        Strategy::Reconcile => "reconcile",
        Strategy::Enforce => "enforce",
    };
    let parts = [version, strategy]
        .into_iter()
        .chain(policy.spec.take_over.then_some("take over"))
        .chain(ignored);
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

/// Whether the object says that it was last written from another manifest.
pub fn has_other_version(live: &LiveObject, desired: &DesiredObject) -> bool {
    (live.version.as_ref()).is_some_and(|version| *version != desired.version)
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
        draft: &EntryDraft,
        watched: &Watched,
    ) -> Option<Need> {
        let object = &desired.manifest.identity;
        let item = draft.inventory.get(object)?;
        let observation = watched.of(object);
        let strategy = self.policy.spec.strategy;
        if item.sent == Sent::Never
            || (strategy != Strategy::ApplyOnce && item.sent != landed(self.policy, desired))
        {
            return Some(Need::Update);
        }
        if runs_once(object) {
            // It is expected to go when it has finished, so it is never repaired. But the revision
            // that is rolled back may have replaced it without that being recorded.
            let is_replaced = matches!(observation, Observation::Present(live)
                if !live.terminating && has_other_version(live, desired));
            let must_go = is_replaced && draft.entry.returning && strategy != Strategy::ApplyOnce;
            return must_go.then_some(Need::Update);
        }
        if strategy != Strategy::Enforce {
            return None;
        }
        // Through its other target, the set may have another revision for this same cluster.
        let must_have_this_version = !item.ahead && !watched.has_other_target;
        let has_drifted = match observation {
            Observation::Present(live) if live.terminating => false,
            Observation::Present(live) => {
                let ignored = self.policy.ignored(&desired.manifest);
                let differs = has_other_version(live, desired)
                    || live.particulars.is_overwritten(&desired.manifest, &ignored);
                self.has_lost_hold(item, live) || (must_have_this_version && differs)
            }
            Observation::Missing => true,
            Observation::Unknown | Observation::Unwatchable(_) | Observation::Unwatched => false,
        };
        has_drifted.then_some(Need::Repair)
    }

    /// Whether someone has taken the object, or a field of it, from the set.
    pub fn has_lost_hold(&self, item: &InventoryItem, live: &LiveObject) -> bool {
        !self.owns(live) || live.fields(&self.manager) != item.fields.as_deref()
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
        let watched = (self.policy).watched_detail(&manifest.api_version, &manifest.identity.kind);
        options.detail = watched.unwrap_or(Detail::Metadata);
        if let Some(live) = &found.live {
            let is_from_cluster_api = may_be_from_cluster_api(live)
                && (draft.entry.inherited || found.is_recorded_by_resource_set);
            let was_a_set = |manager: &str| {
                apply::is_manager_of_a_set(manager)
                    || (is_from_cluster_api && manager == CLUSTER_API_MANAGER)
            };
            options.presence = Presence::Present;
            options.predecessors = self.predecessors(live, desired, was_a_set);
            options.installers = self.installers(live, &options.predecessors);
            options.adopted = !self.policy.spec.take_over
                && (live.adopted || item.adopted || self.is_foreign(live, was_a_set));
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
        if draft.has_finished(desired) {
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
        let has_changed =
            self.policy.spec.strategy != Strategy::ApplyOnce && has_other_version(live, desired);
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

    fn installers(&self, live: &LiveObject, predecessors: &[Predecessor]) -> InstallerFields {
        let mut managers = live.managers.iter();
        if !managers.any(|manager| apply::may_be_installer(&manager.name)) {
            InstallerFields::Leave
        } else if self.policy.spec.take_over {
            InstallerFields::TakeOver
        } else if live.fields(&self.manager).is_some() || !predecessors.is_empty() {
            InstallerFields::EndShare
        } else {
            InstallerFields::Leave
        }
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
}

/// A server-side apply needs the object's name.
fn apply_by_name(desired: &DesiredObject) -> Act {
    if desired.manifest.generates_name {
        Act::Refuse(Refusal::GeneratedNameInAddonSet)
    } else {
        Act::Apply
    }
}
