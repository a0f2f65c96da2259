//! How one set's entry on one cluster changes. All of this is pure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::steps::fingerprint;
use crate::api::outfitter::addon_binding::{
    DeliveryState, InventoryItem, PriorHealth, Sent, SetEntry,
};
use crate::api::outfitter::addon_ledger::{AddonLedger, RevisionRecord};
use crate::api::outfitter::addon_set::Strategy;
use crate::api::{Key, Kind, builtin};
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::Policy;
use crate::controllers::sets::addon_sets::member::Member;
use crate::controllers::sets::addon_sets::revision::{Desired, DesiredObject, runs_once};
use crate::controllers::sets::addon_sets::withdrawal::is_over_half;
use crate::payload::Identity;
use crate::telemetry::text;

const MAX_MESSAGE_BYTES: usize = 512;
/// Stands between the server's refusal of an update and the reason why the object was not recreated.
pub const NOT_RECREATED: &str = "; it is not recreated: ";
const MAX_SPENT_SOURCES: usize = 200;

/// An entry, with its inventory by identity.
#[derive(Clone, Default)]
pub struct Sheet {
    pub entry: SetEntry,
    pub items: BTreeMap<Identity, InventoryItem>,
}

pub fn identity(item: &InventoryItem) -> Identity {
    let group = Kind::group_of(&item.api_version).into();
    Identity {
        group,
        kind: item.kind.clone(),
        key: Key::new(&item.namespace, &item.name),
    }
}

pub fn is_definition(object: &Identity) -> bool {
    object.is(
        Kind::group_of(&builtin::CRD.api_version),
        &builtin::CRD.name,
    )
}

/// What a pass has found out about a set's objects.
#[derive(Debug)]
pub enum Finding {
    Conflict(String),
    /// The objects that were refused, the cause of the first, and whether a retry may get them through.
    Refused(String, String, bool),
    Health(Health),
    /// A watch has yet to list.
    Unknown,
}

impl Sheet {
    pub fn open(set: &str, entry: Option<&SetEntry>) -> Self {
        let entry = entry.cloned().unwrap_or_else(|| SetEntry {
            name: set.into(),
            ..SetEntry::default()
        });
        Self {
            items: entry
                .objects
                .iter()
                .map(|item| (identity(item), item.clone()))
                .collect(),
            entry,
        }
    }

    pub fn close(&self) -> SetEntry {
        let is_same = self.entry.objects.iter().eq(self.items.values());
        let objects = if is_same {
            Arc::clone(&self.entry.objects)
        } else {
            Arc::new(self.items.values().cloned().collect())
        };
        SetEntry {
            objects,
            ..self.entry.clone()
        }
    }

    /// Its revision, unless the set has let go of the cluster. One that returns starts like one that joins.
    pub fn held(&self) -> Option<&str> {
        self.entry
            .revision
            .as_deref()
            .filter(|_| self.entry.state != DeliveryState::Left)
    }

    /// Turns the entry to a revision.
    pub fn begin(
        &mut self,
        record: &RevisionRecord,
        desired: &Desired,
        policy: &Policy,
        ledger: &AddonLedger,
        now: Timestamp,
    ) {
        let before = Member {
            entry: Some(self.entry.clone()),
            ..Member::default()
        }
        .before_next(ledger);
        let (strategy, has_left) = (
            policy.spec.strategy,
            self.entry.state == DeliveryState::Left,
        );
        let held = self.entry.revision.replace(record.id.clone());
        let is_retry = held.as_ref() == Some(&record.id) && !has_left;
        let is_rollback = held.is_some_and(|held| ledger.is_return(&held, &record.id))
            && ledger.current != ledger.completed;
        for (object, item) in &mut self.items {
            let wish = || {
                desired
                    .wishes
                    .iter()
                    .find(|wish| wish.manifest.identity == *object)
            };
            // An older CRD could drop fields from stored objects, or versions in which they are stored.
            let stays = is_rollback
                && is_definition(object)
                && wish().is_none_or(|wish| item.sent.landed() != Some(&fingerprint(policy, wish)));
            if !is_retry && (item.ahead || stays) {
                (item.ahead, item.sent) = (stays, Sent::Never);
            }
            if is_retry && item.failed {
                item.sent = Sent::Never;
            }
        }
        // While the set was away, others may have changed its objects.
        let resends =
            strategy == Strategy::Reconcile || (has_left && strategy == Strategy::Enforce);
        self.items
            .iter_mut()
            .filter(|(object, _)| resends && !runs_once(object))
            .for_each(|(_, item)| item.sent = Sent::Never);
        let entry = &mut self.entry;
        (entry.state, entry.message, entry.since) =
            (DeliveryState::Progressing, String::new(), Some(second(now)));
        (entry.before, entry.attempt) = (before, record.number);
    }

    pub fn is_spent(&self, wish: &DesiredObject) -> bool {
        self.entry
            .spent_sources
            .iter()
            .any(|source| **source == *wish.source)
    }

    /// Lists what is about to be sent. As with a ClusterResourceSet, ApplyOnce takes nothing new from a source that
    /// it has applied, unless it prunes: an object that is renamed would then only go.
    pub fn track(&mut self, desired: &Desired, policy: &Policy) {
        let had = self.items.len();
        let takes_all = policy.spec.strategy != Strategy::ApplyOnce
            || self.entry.inherited
            || policy.spec.prune;
        for wish in &desired.wishes {
            let (Identity { kind, key, .. }, api_version) =
                (&wish.manifest.identity, &wish.manifest.api_version);
            if let Some(item) = self.items.get_mut(&wish.manifest.identity) {
                item.api_version.clone_from(api_version);
                // The write may land unrecorded. A return to the old manifest must then not take that for present.
                let is_updated = policy.spec.strategy != Strategy::ApplyOnce
                    && !runs_once(&wish.manifest.identity);
                if is_updated
                    && item
                        .sent
                        .landed()
                        .is_some_and(|sent| sent != fingerprint(policy, wish))
                {
                    item.sent = Sent::InFlight;
                }
            } else if takes_all || !self.is_spent(wish) {
                let (api_version, namespace, name) =
                    (api_version.clone(), key.namespace.clone(), key.name.clone());
                let item = InventoryItem {
                    api_version,
                    kind: kind.clone(),
                    namespace,
                    name,
                    ..InventoryItem::default()
                };
                self.items.insert(wish.manifest.identity.clone(), item);
            }
        }
        self.weigh_pruning(desired, policy, had);
    }

    /// The measure is what the set `had` before any of it went stale, so no series of edits adds up unnoticed.
    pub fn weigh_pruning(&mut self, desired: &Desired, policy: &Policy, had: usize) {
        let stale = if policy.spec.prune {
            self.stale(desired).len()
        } else {
            0
        };
        let from = self
            .entry
            .pruning_from
            .unwrap_or(had.try_into().unwrap_or(u32::MAX));
        (self.entry.pruning_from, self.entry.withdrawing) = (
            (stale > 0).then_some(from),
            is_over_half(stale, from as usize),
        );
    }

    /// What is in the inventory and no longer in the sources.
    pub fn stale(&self, desired: &Desired) -> Vec<Identity> {
        self.items
            .keys()
            .filter(|object| !desired.listing.has_exactly(object))
            .cloned()
            .collect()
    }

    /// Every object of the revision has landed.
    pub fn complete(&mut self, desired: &Desired, policy: &Policy) {
        let is_listed = |source: &String| desired.sources.iter().any(|listed| **listed == **source);
        let (spent, is_once) = (
            &mut self.entry.spent_sources,
            policy.spec.strategy == Strategy::ApplyOnce,
        );
        // A source whose objects were pruned has to be applied again when it returns.
        spent.retain(|source| is_once && (is_listed(source) || !policy.spec.prune));
        for source in desired.sources.iter().filter(|_| is_once) {
            if !spent.iter().any(|it| **it == **source) {
                spent.push(source.to_string());
            }
        }
        let excess = spent.len().saturating_sub(MAX_SPENT_SOURCES);
        spent
            .extract_if(.., |source| !is_listed(source))
            .take(excess)
            .for_each(drop);
        self.entry.inherited = false;
    }

    pub fn leave(&mut self) {
        let SetEntry {
            name,
            revision,
            attempt,
            spent_sources,
            inherited,
            objects,
            ..
        } = std::mem::take(&mut self.entry);
        self.entry = SetEntry {
            name,
            revision,
            attempt,
            spent_sources,
            inherited,
            objects,
            state: DeliveryState::Left,
            ..SetEntry::default()
        };
    }

    /// `has_news` is whether the pass has delivered anything but repairs. That starts the health timeout afresh.
    pub fn conclude(
        &mut self,
        finding: Finding,
        has_news: bool,
        ledger: &AddonLedger,
        timeout: Duration,
        now: Timestamp,
    ) {
        let entry = &mut self.entry;
        let since = entry
            .since
            .clone()
            .filter(|_| !has_news)
            .unwrap_or_else(|| second(now));
        let is_overdue = deadline(&since, timeout) <= now;
        let (state, message) = match finding {
            Finding::Conflict(message) => (DeliveryState::Conflict, message),
            Finding::Refused(objects, cause, passing) => {
                // A server that words the same refusal differently each time must not cause a write each time.
                let earlier = entry
                    .message
                    .strip_prefix(&objects)
                    .and_then(|rest| rest.strip_prefix(": "));
                let cause = earlier
                    .filter(|earlier| is_same_cause(earlier, &cause))
                    .unwrap_or(&cause);
                (
                    if passing && !is_overdue {
                        DeliveryState::Retrying
                    } else {
                        DeliveryState::ApplyFailed
                    },
                    format!("{objects}: {cause}"),
                )
            }
            Finding::Health(Health::Healthy) => (DeliveryState::Ready, String::new()),
            Finding::Health(Health::Failed(message)) => (DeliveryState::Unhealthy, message),
            Finding::Health(Health::Waiting(message)) => (
                if is_overdue {
                    DeliveryState::Unhealthy
                } else {
                    DeliveryState::Progressing
                },
                message,
            ),
            Finding::Unknown if has_news => (DeliveryState::Progressing, String::new()),
            Finding::Unknown => return,
        };
        let revision = entry.revision.as_deref().unwrap_or_default();
        if entry.state == DeliveryState::Ready
            && state != DeliveryState::Ready
            && !ledger.is_unproven(revision)
        {
            entry.before = PriorHealth::Unhealthy;
        }
        // A failure that comes after a retry is not one that the retry was about.
        if let Some(record) = ledger
            .record(revision)
            .filter(|_| state.is_failure() && !entry.state.is_failure())
        {
            entry.attempt = record.number;
        }
        (entry.state, entry.message) = (state, bounded(message));
        entry.since = (state != DeliveryState::Ready).then_some(since);
    }

    /// The cluster does not answer. If it was getting a revision, that may be why.
    pub fn lose_touch(&mut self, ledger: &AddonLedger, timeout: Duration, now: Timestamp) {
        if self
            .deadline(timeout)
            .is_some_and(|deadline| deadline <= now)
        {
            let finding = Finding::Health(Health::Failed(
                "the cluster stopped answering before it was healthy".into(),
            ));
            self.conclude(finding, false, ledger, timeout, now);
        }
    }

    /// When an open outcome becomes a failure.
    pub fn deadline(&self, timeout: Duration) -> Option<Timestamp> {
        self.entry
            .since
            .as_ref()
            .filter(|_| self.entry.state.is_open())
            .map(|since| deadline(since, timeout))
    }
}

/// Only the server's part of a cause may vary.
fn is_same_cause(earlier: &str, new: &str) -> bool {
    let [earlier, new] =
        [earlier, new].map(|cause| cause.split_once(NOT_RECREATED).unwrap_or((cause, "")));
    text::is_reworded(earlier.0, new.0) && text::is_reworded(earlier.1, new.1)
}

pub fn bounded(message: String) -> String {
    text::truncated(message, MAX_MESSAGE_BYTES)
}

fn deadline(since: &Time, timeout: Duration) -> Timestamp {
    since.0.checked_add(timeout).unwrap_or(Timestamp::MAX)
}

/// The API stores whole seconds. Rounding up never cuts a timeout short.
fn second(now: Timestamp) -> Time {
    Time(
        Timestamp::from_second(now.as_second() + i64::from(now.subsec_nanosecond() > 0))
            .unwrap_or(now),
    )
}
