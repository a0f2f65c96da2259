//! A set's health on one cluster, from what the watches have seen.

use std::collections::HashMap;

use super::entry::{Finding, Sheet};
use super::fight::Fights;
use super::steps::Sight;
use super::watches::{Topic, Watches};
use crate::api::Kind;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::policy::{KindCheck, Policy};
use crate::controllers::sets::addon_sets::revision::{Desired, runs_once};
use crate::payload::Identity;

/// The topic of each kind that a set has, worked out once for a pass.
#[derive(Default)]
pub struct Topics {
    own: HashMap<String, HashMap<String, Option<Topic>>>,
    /// Of the checks on kinds that the set does not list.
    others: Vec<(String, Topic)>,
}

impl Topics {
    pub fn new(policy: &Policy, sheet: &Sheet) -> Self {
        let mut topics = Self::default();
        for InventoryItem {
            api_version, kind, ..
        } in sheet.items.values()
        {
            let versions = topics.own.entry(kind.clone()).or_default();
            if !versions.contains_key(api_version) {
                versions.insert(api_version.clone(), Topic::of(policy, api_version, kind));
            }
        }
        let is_listed = |it: &KindCheck| {
            sheet
                .items
                .keys()
                .any(|object| object.is(Kind::group_of(&it.api_version), &it.kind))
        };
        for KindCheck {
            api_version, kind, ..
        } in policy
            .checks
            .iter()
            .filter(|it| it.check.is_some() && !is_listed(it))
        {
            topics.others.extend(
                Topic::of(policy, api_version, kind).map(|topic| (kind.clone(), topic.everyones())),
            );
        }
        topics
    }

    pub fn of(&self, item: &InventoryItem) -> Option<&Topic> {
        self.own.get(&item.kind)?.get(&item.api_version)?.as_ref()
    }

    /// Opens the watches for what has landed. The others open with the reply to their first write.
    pub async fn open(&self, sheet: &Sheet, watches: &Watches) {
        let mut last = None;
        for item in sheet.items.values().filter(|item| !item.sent.is_never()) {
            if last.replace((&item.api_version, &item.kind))
                != Some((&item.api_version, &item.kind))
                && let Some(topic) = self.of(item)
            {
                watches.open(topic, None).await;
            }
        }
        for (_, topic) in &self.others {
            watches.open(topic, None).await;
        }
    }
}

/// The worst health among the objects that have landed. It notes in the inventory which runs have failed.
pub fn assess(
    policy: &Policy,
    sheet: &mut Sheet,
    desired: Option<&Desired>,
    topics: &Topics,
    watches: &Watches,
    fights: &Fights,
) -> Finding {
    let mut found = Vec::new();
    let is_wanted =
        |object: &Identity| desired.is_none_or(|desired| desired.listing.has_exactly(object));
    for (object, item) in sheet
        .items
        .iter_mut()
        .filter(|(object, item)| !item.sent.is_never() && is_wanted(object))
    {
        let topic = topics.of(item);
        let sight = watches.sight(topic, object);
        if runs_once(object) {
            item.failed = match &sight {
                Sight::Present(seen) if !seen.terminating => {
                    matches!(seen.health, Health::Failed(_))
                }
                _ => {
                    item.failed
                        || topic.is_some_and(|topic| {
                            watches.saw_fail(topic, object, item.sent.landed())
                        })
                }
            };
        }
        let may_go = runs_once(object) || policy.spec.strategy == Strategy::ApplyOnce;
        let is_repaired = policy.spec.strategy == Strategy::Enforce
            && desired.is_some()
            && fights.wait(object).is_zero();
        let health = match sight {
            _ if policy
                .check(&item.api_version, &item.kind)
                .is_some_and(|it| it.check.is_none()) =>
            {
                None
            }
            Sight::Present(seen) if !(seen.terminating && may_go) => Some(seen.health.clone()),
            _ if item.failed => Some(Health::Failed("it has failed".into())),
            // It went during this pass, and the next one puts it back.
            Sight::Missing if !may_go && is_repaired => None,
            Sight::Missing if !may_go => Some(Health::Waiting("it is missing".into())),
            Sight::Barred(cause) => Some(Health::Waiting(format!("it cannot be watched: {cause}"))),
            Sight::Unknown => None,
            Sight::Present(_) | Sight::Missing | Sight::Unwatched => Some(Health::Healthy),
        };
        found.push(health.map(|health| about(object, health)));
    }
    for (kind, topic) in &topics.others {
        let waiting = |cause: &str| Some(Health::Waiting(format!("the check on {kind}: {cause}")));
        match watches.all(topic) {
            Ok(all) if all.is_empty() => found.push(waiting("the cluster has none")),
            Ok(all) => {
                found.extend(all.iter().map(|(key, it)| {
                    Some(about(&format_args!("{kind} {key}"), it.health.clone()))
                }));
            }
            Err(Sight::Unknown) => found.push(None),
            Err(Sight::Barred(cause)) => found.push(waiting(&cause)),
            Err(_) => found.push(waiting("the cluster serves no such kind")),
        }
    }
    let is_known = found.iter().all(Option::is_some);
    let first = |wanted: fn(&Health) -> bool| {
        found
            .iter()
            .flatten()
            .find(|health| wanted(health))
            .cloned()
    };
    let failed = first(|it| matches!(it, Health::Failed(_)));
    // While a list is open, an earlier object may yet turn out to be the one that the stored message names.
    let worst =
        failed.or_else(|| is_known.then(|| first(|it| *it != Health::Healthy).unwrap_or_default()));
    worst.map_or(Finding::Unknown, Finding::Health)
}

fn about(object: &impl std::fmt::Display, health: Health) -> Health {
    match health {
        Health::Healthy => health,
        Health::Waiting(cause) => Health::Waiting(format!("{object}: {cause}")),
        Health::Failed(cause) => Health::Failed(format!("{object}: {cause}")),
    }
}
