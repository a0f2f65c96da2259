//! What `outfitter plan` knows of a cluster's surroundings. It has no watch, and has read the hub's
//! namespace once.

use std::cell::RefCell;

use futures::future::join_all;

use super::namespace::{PlannedNamespace, PlannedSet};
use crate::api::Key;
use crate::api::outfitter::addon_binding::{InventoryItem, Sent};
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::{Change, LiveObject, Particulars};
use crate::client::{Session, Unreachable};
use crate::controllers::sets::addon_sets::plan::{
    ClusterContext, Neighbourhood, Notice, Observation, SetWork, Unconfirmed, Watched,
};
use crate::controllers::sets::addon_sets::{SetPlan, Surroundings};
use crate::controllers::sets::resource_sets::ResourceSetForecast;
use crate::payload::{Identity, Listing, Scoping};
use crate::runtime::Confirmed;
use crate::targets::Candidate;

pub struct PlannedSurroundings<'a> {
    pub namespace: &'a PlannedNamespace,
    pub cluster: &'a Candidate,
    pub session: &'a Session,
    /// What the set that is being executed has announced.
    pub notices: RefCell<Vec<Notice>>,
}

impl PlannedSurroundings<'_> {
    /// An object that cannot be read counts as missing. That makes it due, and its dry run then
    /// reports the cause.
    async fn read(
        &self,
        object: &Identity,
        item: &InventoryItem,
    ) -> Result<Observation, Unreachable> {
        let read = async {
            let Some(kind) = self.session.kind(&item.api_version, &item.kind).await? else {
                return Ok(None);
            };
            LiveObject::fetch(
                &self.session.client,
                &kind,
                &object.place(),
                Particulars::detail_of_drift(&item.api_version, &item.kind),
            )
            .await
        };
        match read.await {
            Ok(live) => Ok(live.map_or(Observation::Missing, Observation::Present)),
            Err(error) => error.unreachable().map_or(Ok(Observation::Missing), Err),
        }
    }
}

impl Surroundings for PlannedSurroundings<'_> {
    /// A plan judges no health, so it reads objects only to find drift.
    async fn watch(&self, work: &SetWork) -> Result<Watched, Unreachable> {
        let mut watched = Watched::default();
        if work.plan.policy.spec.strategy != Strategy::Enforce {
            return Ok(watched);
        }
        let landed = || {
            work.draft
                .inventory
                .iter()
                .filter(|(_, item)| matches!(item.sent, Sent::Landed(_)))
        };
        let observations = join_all(landed().map(|(object, item)| self.read(object, item))).await;
        for ((object, _), observation) in landed().zip(observations) {
            watched.objects.insert(object.clone(), observation?);
        }
        Ok(watched)
    }

    async fn take_replies(&self, _: &SetPlan, _: &[Change]) {}

    /// The user's rights may end at this namespace, so no other is read.
    fn is_held_by(&self, _: &Key, _: &Identity, _: Scoping) -> bool {
        false
    }

    async fn is_recorded_by_resource_set(&self, object: &Identity, scoping: Scoping) -> bool {
        let Some(binding) = self.namespace.resource_bindings.get(self.cluster.id.key()) else {
            return false;
        };
        let mut sets = self
            .namespace
            .sets
            .iter()
            .filter_map(PlannedSet::resource_set);
        sets.any(|set| set.has_recorded(binding, object, scoping))
    }

    async fn neighbourhood(&self, _: &Key, cluster: &ClusterContext) -> Neighbourhood {
        let resource_sets = self.namespace.resource_sets_on(self.cluster);
        let resource_sets: Listing = (resource_sets.flat_map(ResourceSetForecast::manifests))
            .map(|manifest| manifest.identity.clone())
            .collect();
        let holders = || cluster.holders.iter();
        Neighbourhood {
            resource_sets: Ok(resource_sets),
            twins: Vec::new(),
            dependents: Vec::new(),
            addon_sets: holders()
                .map(|holder| (holder.plan.key.clone(), holder.plan.generation))
                .collect(),
            // Every set is planned at its newest revision, so there is no further one to come.
            upcoming: holders()
                .map(|holder| {
                    (
                        holder.plan.key.clone(),
                        Ok(Vec::from_iter(holder.desired.clone())),
                    )
                })
                .collect(),
        }
    }

    async fn confirm(&self, _: &SetPlan) -> Result<Option<Confirmed>, Unconfirmed> {
        Ok(None)
    }

    fn announce(&self, _: &SetPlan, notice: Notice) {
        self.notices.borrow_mut().push(notice);
    }
}
