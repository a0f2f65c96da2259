//! How one set's entry in a cluster's binding changes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::object::landed;
use super::releases;
use crate::api::outfitter::addon_binding::{
    DeliveryState, InventoryItem, PriorHealth, Sent, SetEntry,
};
use crate::api::outfitter::addon_ledger::{Phase, RevisionRecord};
use crate::api::outfitter::addon_set::Strategy;
use crate::api::{Key, Kind, builtin};
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::policy::Policy;
use crate::controllers::sets::addon_sets::rollout::{Member, SetPlan, is_over_half};
use crate::payload::Identity;
use crate::sources::{Desired, DesiredObject, runs_once};
use crate::telemetry::text;

const MAX_MESSAGE_BYTES: usize = 512;
const MAX_SPENT_SOURCES: usize = 200;
/// Stands between the server's refusal of an update and the reason why the object is not recreated.
pub const NOT_RECREATED: &str = "; it is not recreated: ";

/// An entry while a pass works on it, with its inventory by identity.
#[derive(Clone, Default)]
pub struct EntryDraft {
    /// Its `objects` are the stored ones until [`Self::close`].
    pub entry: SetEntry,
    pub inventory: BTreeMap<Identity, InventoryItem>,
}

/// What a pass has found out about a set's objects.
#[derive(Debug, PartialEq)]
pub enum Finding {
    /// Another set owns an object.
    Conflict(String),
    Refused {
        objects: String,
        /// Of the first object.
        cause: String,
        /// A retry may get it through.
        is_transient: bool,
    },
    HookFailed(String),
    Health(Health),
    /// A watch has not listed its kind yet.
    Unknown,
}

/// Whether a pass has delivered anything other than repairs.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Updated,
    Unchanged,
}

/// A message, cut to the length that a binding stores.
pub fn for_binding(message: &impl Display) -> String {
    text::truncated(message.to_string(), MAX_MESSAGE_BYTES)
}

pub fn identity(item: &InventoryItem) -> Identity {
    Identity {
        group: Kind::group_of(&item.api_version).into(),
        kind: item.kind.clone(),
        key: Key::new(&item.namespace, &item.name),
    }
}

pub fn is_crd(object: &Identity) -> bool {
    object.is(
        Kind::group_of(&builtin::CRD.api_version),
        &builtin::CRD.name,
    )
}

impl EntryDraft {
    pub fn open(set: &str, stored: Option<&SetEntry>) -> Self {
        let blank = || SetEntry {
            name: set.into(),
            ..SetEntry::default()
        };
        let entry = stored.cloned().unwrap_or_else(blank);
        let inventory = entry
            .objects
            .iter()
            .map(|item| (identity(item), item.clone()))
            .collect();
        Self { entry, inventory }
    }

    pub fn close(&self) -> SetEntry {
        let mut entry = self.entry.clone();
        entry.paused = self.paused_names().collect();
        // An unchanged inventory stays the one that like clusters share.
        if !entry.objects.iter().eq(self.inventory.values()) {
            entry.objects = Arc::new(self.inventory.values().cloned().collect());
        }
        entry
    }

    /// The object's item, or a blank one if the inventory has none.
    pub fn item(&self, object: &Identity) -> &InventoryItem {
        static BLANK: LazyLock<InventoryItem> = LazyLock::new(InventoryItem::default);
        self.inventory.get(object).unwrap_or(&BLANK)
    }

    /// The cluster's revision. A cluster that the set has left has none, so that on its return it
    /// starts like one that joins.
    pub fn revision(&self) -> Option<&str> {
        match self.entry.state {
            DeliveryState::Left => None,
            _ => self.entry.revision.as_deref(),
        }
    }

    /// Moves the entry to a revision, or to a retry of the one that it has.
    pub fn begin(
        &mut self,
        record: &RevisionRecord,
        desired: &Desired,
        plan: &SetPlan,
        now: Timestamp,
    ) {
        if self.revision() == Some(&record.id) {
            for item in self.inventory.values_mut().filter(|item| item.failed) {
                item.sent = Sent::Never;
            }
        } else {
            self.change_revision(&record.id, desired, plan);
        }

        self.entry.releases.iter_mut().for_each(releases::retry);

        // Reconcile applies every object with each revision. Enforce does so on a cluster that the
        // set had left, where others may have changed its objects meanwhile.
        let resends_all = match plan.policy.spec.strategy {
            Strategy::ApplyOnce => false,
            Strategy::Reconcile => true,
            Strategy::Enforce => self.entry.state == DeliveryState::Left,
        };
        for (object, item) in &mut self.inventory {
            if resends_all && !runs_once(object) {
                item.sent = Sent::Never;
            }
        }

        let member = Member {
            entry: Some(self.entry.clone().into()),
            ..Member::default()
        };
        self.entry.before = member.health_before_next(&plan.ledger);
        self.entry.revision = Some(record.id.clone());
        self.entry.attempt = record.number;
        self.entry.state = DeliveryState::Progressing;
        self.entry.message.clear();
        self.entry.since = Some(rounded_up(now));
        self.entry.progress = None;
    }

    /// Whether the object's source has been applied once and for all.
    pub(super) fn is_spent(&self, desired: &DesiredObject) -> bool {
        self.entry
            .spent_sources
            .iter()
            .any(|source| **source == *desired.source)
    }

    /// Lists in the inventory what is about to be sent.
    pub(super) fn track(&mut self, desired: &Desired, policy: &Policy) {
        let size_before = self.inventory.len();
        let is_apply_once = policy.spec.strategy == Strategy::ApplyOnce;
        // As in a ClusterResourceSet, ApplyOnce takes no new object from a source that it has
        // applied. With `prune` it must, or a renamed object would only be deleted.
        let takes_new_objects = !is_apply_once || self.entry.inherited || policy.spec.prune;

        for wanted in &desired.objects {
            let object = &wanted.manifest.identity;
            let api_version = &wanted.manifest.api_version;
            let keep = wanted.manifest.prunable == Some(false);
            if let Some(item) = self.inventory.get_mut(object) {
                item.api_version.clone_from(api_version);
                item.keep = keep;
                // The write may land without being recorded. A return to the old manifest must then
                // not assume that the cluster still has that one.
                let is_replaced = !is_apply_once && !runs_once(object) && item.sent != Sent::Never;
                if is_replaced && item.sent != landed(policy, wanted) {
                    item.sent = Sent::InFlight;
                }
            } else if takes_new_objects || !self.is_spent(wanted) {
                let item = InventoryItem {
                    api_version: api_version.clone(),
                    kind: object.kind.clone(),
                    namespace: object.key.namespace.clone(),
                    name: object.key.name.clone(),
                    keep,
                    ..InventoryItem::default()
                };
                self.inventory.insert(object.clone(), item);
            }
        }
        self.measure_pruning(desired, policy, size_before);
    }

    /// Notes whether pruning would take over half of the set. That is measured against the set's
    /// `size` before any object went stale, so that a series of small edits cannot add up
    /// unnoticed.
    pub(super) fn measure_pruning(&mut self, desired: &Desired, policy: &Policy, size: usize) {
        let stale = if policy.spec.prune {
            self.stale(desired).len()
        } else {
            0
        };
        let size = self
            .entry
            .pruning_from
            .unwrap_or(size.try_into().unwrap_or(u32::MAX));
        self.entry.pruning_from = if stale > 0 { Some(size) } else { None };
        self.entry.withdrawing = is_over_half(stale, size as usize);
    }

    /// What is in the inventory and no longer in the sources.
    pub(super) fn stale(&self, desired: &Desired) -> Vec<Identity> {
        let objects = self.inventory.keys();
        objects
            .filter(|object| !desired.listing.has_exactly(object))
            .filter(|object| !desired.withheld.has_exactly(object))
            .cloned()
            .collect()
    }

    /// Records that every object of the revision has landed.
    pub(super) fn complete(&mut self, desired: &Desired, policy: &Policy) {
        self.entry.inherited = false;
        let spent = &mut self.entry.spent_sources;
        if policy.spec.strategy != Strategy::ApplyOnce {
            spent.clear();
            return;
        }
        let is_listed = |source: &str| desired.sources.iter().any(|listed| **listed == *source);
        if policy.spec.prune {
            // A source whose objects are pruned has to be applied again when it returns.
            spent.retain(|source| is_listed(source));
        }
        for source in &desired.sources {
            if !spent.iter().any(|known| **known == **source) {
                spent.push(source.to_string());
            }
        }
        while spent.len() > MAX_SPENT_SOURCES
            && let Some(oldest) = spent.iter().position(|source| !is_listed(source))
        {
            spent.remove(oldest);
        }
    }

    /// Lets go of the cluster. The record of what was delivered stays, in case the cluster returns.
    pub(super) fn leave(&mut self) {
        let entry = std::mem::take(&mut self.entry);
        self.entry = SetEntry {
            name: entry.name,
            revision: entry.revision,
            attempt: entry.attempt,
            spent_sources: entry.spent_sources,
            inherited: entry.inherited,
            releases: entry.releases,
            objects: entry.objects,
            state: DeliveryState::Left,
            ..SetEntry::default()
        };
    }

    /// Sets the entry's state and message from what the pass has found.
    pub fn conclude(
        &mut self,
        finding: Finding,
        progress: Progress,
        plan: &SetPlan,
        now: Timestamp,
    ) {
        let entry = &mut self.entry;
        let since = match (&entry.since, progress) {
            (Some(since), Progress::Unchanged) => since.clone(),
            _ => rounded_up(now),
        };
        let is_overdue = deadline(&since, plan.policy.timeout) <= now;
        let (state, message) = match finding {
            Finding::Conflict(message) => (DeliveryState::Conflict, message),
            Finding::Refused {
                objects,
                cause,
                is_transient,
            } => {
                let message = refusal_message(&entry.message, &objects, &cause);
                if is_transient && !is_overdue {
                    (DeliveryState::Retrying, message)
                } else {
                    (DeliveryState::ApplyFailed, message)
                }
            }
            Finding::HookFailed(message) => (DeliveryState::HookFailed, message),
            Finding::Health(Health::Healthy) => (DeliveryState::Ready, String::new()),
            Finding::Health(Health::Waiting(message)) if !is_overdue => {
                (DeliveryState::Progressing, message)
            }
            Finding::Health(Health::Waiting(message) | Health::Failed(message)) => {
                (DeliveryState::Unhealthy, message)
            }
            Finding::Unknown if progress == Progress::Updated => {
                (DeliveryState::Progressing, String::new())
            }
            Finding::Unknown => return,
        };

        // A cluster that breaks on a proven revision is no evidence against the next one. One that
        // breaks on an unproven revision counts against it, whatever it had before.
        let revision = entry.revision.as_deref().unwrap_or_default();
        if entry.state == DeliveryState::Ready && state != DeliveryState::Ready {
            entry.before = if plan.ledger.is_unproven(revision) {
                PriorHealth::Healthy
            } else {
                PriorHealth::Unhealthy
            };
        }
        // Record the current attempt with a new failure. Otherwise an earlier `outfitter retry`
        // would retry it.
        if state.is_failure()
            && !entry.state.is_failure()
            && let Some(record) = plan.ledger.record(revision)
        {
            entry.attempt = record.number;
        }
        entry.state = state;
        entry.message = for_binding(&message);
        entry.since = Some(since);
        if state == DeliveryState::Ready {
            entry.since = None;
            entry.progress = None;
            entry.returning = false;
        }
    }

    /// A cluster that stops answering while it gets a revision, or while that revision is still
    /// rolling out, fails at the health timeout. The revision may be the cause.
    pub fn lose_contact(&mut self, plan: &SetPlan, now: Timestamp) {
        let is_on_trial = plan.policy.rules.is_some()
            && plan.ledger.phase() == Some(Phase::Rolling)
            && self.entry.revision == plan.ledger.current;
        let is_overdue = self
            .deadline(plan.policy.timeout)
            .is_some_and(|time| time <= now);
        if is_overdue || (is_on_trial && self.entry.state == DeliveryState::Ready) {
            let cause = "the cluster stopped answering after it got the revision";
            let finding = Finding::Health(Health::Waiting(cause.into()));
            self.conclude(finding, Progress::Unchanged, plan, now);
        }
    }

    /// When a delivery that is still open becomes a failure.
    pub fn deadline(&self, timeout: Duration) -> Option<Timestamp> {
        if !self.entry.state.is_open() {
            return None;
        }
        self.entry
            .since
            .as_ref()
            .map(|since| deadline(since, timeout))
    }
}

/// Keeps the `stored` message if the server has only reworded the same refusal, which would
/// otherwise cause a write on the hub at every retry. A binding stores the cause only as text.
fn refusal_message(stored: &str, objects: &str, cause: &str) -> String {
    let prefix = format!("{objects}: ");
    let Some(stored_cause) = stored.strip_prefix(&prefix) else {
        return prefix + cause;
    };
    let [stored_parts, new_parts] =
        [stored_cause, cause].map(|cause| cause.split_once(NOT_RECREATED).unwrap_or((cause, "")));
    if text::is_reworded(stored_parts.0, new_parts.0)
        && text::is_reworded(stored_parts.1, new_parts.1)
    {
        return stored.into();
    }
    prefix + cause
}

fn deadline(since: &Time, timeout: Duration) -> Timestamp {
    since.0.checked_add(timeout).unwrap_or(Timestamp::MAX)
}

/// The API stores whole seconds. Rounding up never cuts a timeout short.
pub(super) fn rounded_up(now: Timestamp) -> Time {
    let second = now.as_second() + i64::from(now.subsec_nanosecond() > 0);
    Time(Timestamp::from_second(second).unwrap_or(now))
}
