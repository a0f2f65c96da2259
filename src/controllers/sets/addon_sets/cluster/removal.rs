//! Every way in which a set deletes an object: pruning, withdrawal, and making way for a new one.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;

use super::Scene;
use super::entry::bounded;
use super::steps::Judge;
use super::work::Work;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::api::{Key, Propagation, builtin};
use crate::apply::{self, LiveObject};
use crate::client::watch::Detail;
use crate::client::{Request, RequestError};
use crate::controllers::sets::addon_sets::member::short_name;
use crate::controllers::sets::addon_sets::revision::Desired;
use crate::payload::{Identity, Listing, Wave};
use crate::runtime::EventType;

enum Fate {
    Absent,
    Deleted,
    /// It has been deleted, and finalizers keep it for now.
    Held,
    Spared(&'static str),
}

impl Work {
    /// Deals with what has left the sources, once all else has landed. An `Err` is the cluster's silence.
    pub async fn prune(&mut self, desired: &Desired, scene: &Scene<'_>) -> Result<(), String> {
        let (order, stale) = (Arc::clone(&self.order), self.sheet.stale(desired));
        if stale.is_empty() || !order.policy.spec.prune {
            self.sheet
                .items
                .retain(|object, _| desired.listing.has_exactly(object));
            self.sheet.entry.undeleted = None;
            return Ok(());
        }
        let is_unrendered = self
            .sheet
            .entry
            .obstacle
            .as_ref()
            .is_some_and(|it| !it.reason.is_dependency());
        if order.problem.is_some() || order.dependency_error.is_some() || is_unrendered {
            return Ok(());
        }
        // An object may also be on its way to another set.
        let unquiet_for = scene.quiet_from.saturating_duration_since(Instant::now());
        if !unquiet_for.is_zero() {
            self.wake_within(unquiet_for);
            return Ok(());
        }
        let result = async {
            let mut listed = scene
                .listed_by_others(&order.key)
                .await
                .map_err(RequestError::Unusable)?;
            // The same object under another spelling of its place is not stale.
            listed.extend(
                desired
                    .wishes
                    .iter()
                    .map(|wish| wish.manifest.identity.clone()),
            );
            let returning: Listing = scene
                .listed_by_newest(&order)
                .await
                .map_err(RequestError::Unusable)?
                .into_iter()
                .collect();
            let doomed = stale
                .into_iter()
                .filter(|it| {
                    desired.listing.has(it, crate::payload::Scoping::Namespaced)
                        || !returning.has(it, crate::payload::Scoping::Namespaced)
                })
                .collect();
            let is_permitted = !self.sheet.entry.withdrawing || order.permits(scene.target, false);
            self.remove(doomed, &listed, is_permitted, scene).await
        };
        let result = result.await;
        self.sheet
            .weigh_pruning(desired, &order.policy, self.sheet.items.len());
        self.note(result)
    }

    /// Takes the set off the cluster, as far as that is permitted. An `Err` is the cluster's silence.
    pub async fn withdraw(&mut self, scene: &Scene<'_>) -> Result<(), String> {
        let result = async {
            if let Some(problem) = &self.order.problem {
                return Err(RequestError::Unusable(format!(
                    "the set has an error ({problem})"
                )));
            }
            let listed = scene
                .listed_by_others(&self.order.key)
                .await
                .map_err(RequestError::Unusable)?;
            let (all, is_permitted) = (
                self.sheet.items.keys().cloned().collect(),
                self.order.permits(scene.target, true),
            );
            self.remove(all, &listed, is_permitted, scene).await
        };
        let result = result.await;
        self.is_over = result.is_ok() && self.sheet.items.is_empty();
        self.note(result)
    }

    fn note(&mut self, result: Result<(), RequestError>) -> Result<(), String> {
        self.sheet.entry.undeleted = match result {
            Err(RequestError::Unreachable(cause)) => return Err(cause.to_string()),
            result => result
                .err()
                .map(|why| bounded(format!("objects that are to go are still there: {why}"))),
        };
        self.must_retry |= self.sheet.entry.undeleted.is_some();
        Ok(())
    }

    /// Deletes in the reverse order of the waves, and takes what is gone or spared off the inventory. Objects that
    /// all pass to other sets need no permit, since none of them is deleted.
    async fn remove(
        &mut self,
        doomed: Vec<Identity>,
        listed: &Listing,
        is_permitted: bool,
        scene: &Scene<'_>,
    ) -> Result<(), RequestError> {
        if doomed
            .iter()
            .all(|object| listed.has(object, crate::payload::Scoping::Namespaced))
        {
            self.sheet
                .items
                .retain(|object, _| !doomed.contains(object));
            return Ok(());
        } else if !is_permitted {
            return Ok(());
        }
        self.confirm(scene).await?;
        let mut waves: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (object, item) in doomed
            .iter()
            .filter_map(|object| self.sheet.items.get_key_value(object))
        {
            // A custom resource goes while the operator that has to finalize it still runs.
            let is_custom = builtin::find(&item.api_version, &item.kind).is_none();
            let wave = Wave::of(&object.group, &object.kind, &serde_json::Value::Null);
            waves
                .entry((wave, is_custom))
                .or_default()
                .push((object.clone(), item.clone()));
        }
        let (order, mut deleted, mut result) = (Arc::clone(&self.order), Vec::new(), Ok(()));
        let judge = Judge::new(&order.key, &order.policy);
        while let Some((_, wave)) = waves.pop_last().filter(|_| result.is_ok()) {
            let fates = join_all(
                wave.iter()
                    .map(|(object, item)| delete(&judge, object, item, listed, scene)),
            )
            .await;
            for ((object, _), fate) in wave.into_iter().zip(fates) {
                match fate {
                    Err(error @ RequestError::Unreachable(_)) => result = Err(error),
                    Err(error) => {
                        result =
                            result.and(Err(RequestError::Unusable(format!("{object}: {error}"))))
                    }
                    Ok(Fate::Held) if !waves.is_empty() => {
                        result = result.and(Err(RequestError::Unusable(format!(
                            "{object} is held by its finalizers"
                        ))));
                    }
                    Ok(fate) => {
                        self.sheet.items.remove(&object);
                        deleted
                            .extend(matches!(fate, Fate::Deleted | Fate::Held).then_some(object));
                    }
                }
            }
        }
        if let Some(first) = deleted.first() {
            let others = if deleted.len() > 1 {
                format!(" and {} more", deleted.len() - 1)
            } else {
                String::new()
            };
            scene.tell(
                &order,
                EventType::Normal,
                "Deleted",
                format!("Deleted {first}{others} on {}", short_name(scene.target)),
            );
        }
        result
    }

    /// Deletes an object whose new manifest cannot be applied over it.
    pub async fn make_way(
        &self,
        judge: &Judge<'_>,
        object: &Identity,
        scene: &Scene<'_>,
    ) -> Result<(), RequestError> {
        let listed = scene
            .listed_by_others(&self.order.key)
            .await
            .map_err(RequestError::Unusable)?;
        self.confirm(scene).await?;
        let item = self.sheet.items.get(object).cloned().unwrap_or_default();
        if let Fate::Spared(why) = delete(judge, object, &item, &listed, scene).await? {
            return Err(RequestError::Unusable(why.into()));
        }
        let message = format!(
            "Deleted {object} on {} to create it anew",
            short_name(scene.target)
        );
        scene.tell(&self.order, EventType::Normal, "Recreated", message);
        Ok(())
    }

    /// Nothing is deleted on the word of a watch that may lag.
    async fn confirm(&self, scene: &Scene<'_>) -> Result<(), RequestError> {
        let (controller, order) = (scene.controller, &self.order);
        let is_meant = async {
            let Some(live) = controller.sets.read_live(scene.hub, &order.key).await? else {
                return Ok(false);
            };
            let is_same =
                live.object.uid() == order.uid && live.object.generation() == order.generation;
            Ok(is_same
                && !controller
                    .shared
                    .hub
                    .confirm_deletion(&controller.sets.kind, &live.object.metadata)
                    .await?
                    .is_incidental())
        };
        let is_meant = is_meant.await.map_err(|error: RequestError| {
            RequestError::Unusable(format!("the set cannot be read: {error}"))
        })?;
        is_meant.then_some(()).ok_or_else(|| {
            RequestError::Unusable("the set has just changed, or is being moved".into())
        })
    }
}

async fn delete(
    judge: &Judge<'_>,
    object: &Identity,
    item: &InventoryItem,
    listed: &Listing,
    scene: &Scene<'_>,
) -> Result<Fate, RequestError> {
    let Some(kind) = scene
        .session
        .kind_in_any_version(&item.api_version, &item.kind)
        .await?
    else {
        return Ok(Fate::Absent);
    };
    let (client, key): (_, Key) = (&scene.session.client, object.place());
    let Some(reply) = client
        .find(Request::get(&kind, &key).metadata_only())
        .await?
    else {
        return Ok(Fate::Absent);
    };
    let (live, uid) = (
        LiveObject::read(&kind, &reply.decode()?, Detail::Metadata, None)?,
        reply.metadata()?.uid,
    );
    if let Some(why) = judge.protection(
        object,
        item,
        &live,
        listed.has(object, crate::payload::Scoping::of(&kind)),
    ) {
        return Ok(Fate::Spared(why));
    }
    if !live.terminating {
        apply::delete_exactly(
            client,
            &kind,
            &key,
            &uid.unwrap_or_default(),
            Propagation::Background,
        )
        .await?;
    }
    Ok(if live.has_finalizers {
        Fate::Held
    } else {
        Fate::Deleted
    })
}
