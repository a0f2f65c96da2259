//! What a set would do on a cluster, for `outfitter plan`. It goes through the decisions of a real pass, and sends
//! only reads and dry runs.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;

use super::cluster::entry::{NOT_RECREATED, Sheet};
use super::cluster::steps::{Facts, Judge, Sight, Snag};
use super::policy::Policy;
use super::revision::{Desired, DesiredObject, Revision, RevisionPart};
use super::stored::StoredAddonSet;
use crate::api::Key;
use crate::api::outfitter::addon_binding::{DeliveryState, SetEntry};
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::OnLeave;
use crate::apply::{self, Effect, LiveObject, Method, Write};
use crate::client::{RequestError, Session};
use crate::payload::{Identity, Listing};
use crate::targets::Target;

/// A set that need not be stored anywhere.
pub struct Draft {
    key: Key,
    pub policy: Policy,
    revision: Revision,
    ledger: AddonLedger,
}

/// Another set that would select the cluster.
pub struct Neighbour {
    /// The `namespace/name` of an AddonSet. A ClusterResourceSet owns nothing.
    pub owner: Option<String>,
    pub listing: Listing,
}

impl Draft {
    pub fn new(set: &StoredAddonSet, parts: Vec<RevisionPart>) -> Result<Self, String> {
        let (policy, revision) = (
            Policy::new(set.spec.clone()),
            Revision::parse(&set.key(), parts)?,
        );
        if !policy.problems.is_empty() {
            return Err(policy.problems.join("; "));
        }
        let mut ledger = set.ledger();
        super::rollout::adopt(&mut ledger, &revision.id, Timestamp::now());
        Ok(Self {
            key: set.key(),
            policy,
            revision,
            ledger,
        })
    }

    pub fn revision(&self) -> &str {
        &self.revision.id
    }

    pub fn listing(&self, cluster: &Target) -> Result<Listing, String> {
        Ok(self
            .desired(cluster)?
            .wishes
            .iter()
            .map(|wish| wish.manifest.identity.clone())
            .collect())
    }

    fn desired(&self, cluster: &Target) -> Result<Arc<Desired>, String> {
        self.revision
            .desired(self.policy.spec.strategy, &cluster.document)
    }

    /// What becomes of each object once the cluster has the set as it is drafted. An `Err` is about the cluster as a
    /// whole.
    pub async fn effects(
        &self,
        session: &Session,
        cluster: &Target,
        entry: Option<&SetEntry>,
        neighbours: &[Neighbour],
    ) -> Result<Vec<(Identity, Effect)>, RequestError> {
        let (mut sheet, spec) = (Sheet::open(&self.key.name, entry), &self.policy.spec);
        let (judge, mut effects) = (Judge::new(&self.key, &self.policy), Vec::new());
        let mut desired = Arc::default();
        let is_selected = self.policy.selects(&cluster.labels);
        if is_selected {
            desired = self.desired(cluster).map_err(RequestError::Unusable)?;

            if let Some(record) = self
                .ledger
                .newest()
                .filter(|it| sheet.held() != Some(&it.id))
            {
                sheet.begin(
                    record,
                    &desired,
                    &self.policy,
                    &self.ledger,
                    Timestamp::now(),
                );
            }
            sheet.track(&desired, &self.policy);
            let tried = join_all(
                desired
                    .wishes
                    .iter()
                    .map(|it| self.try_one(session, &judge, &sheet, &desired, it, neighbours)),
            )
            .await;
            effects.extend(
                desired
                    .wishes
                    .iter()
                    .map(|wish| wish.manifest.identity.clone())
                    .zip(tried),
            );
        }
        if if is_selected {
            spec.prune
        } else {
            spec.on_leave == OnLeave::Remove && sheet.entry.state != DeliveryState::Left
        } {
            let stale = sheet.stale(&desired);
            let tried = join_all(
                stale
                    .iter()
                    .map(|it| try_delete(session, &judge, &sheet, &desired, it, neighbours)),
            )
            .await;
            effects.extend(stale.into_iter().zip(tried));
        }
        let mut effects = Effect::collect(effects)?;
        // What is replaced may have come out of a Secret, even if its replacement does not.
        effects
            .iter_mut()
            .filter(|(object, _)| sheet.items.get(object).is_some_and(|it| it.confidential))
            .for_each(|(_, it)| it.mask());
        Ok(effects)
    }

    async fn try_one(
        &self,
        session: &Session,
        judge: &Judge<'_>,
        sheet: &Sheet,
        desired: &Desired,
        wish: &DesiredObject,
        neighbours: &[Neighbour],
    ) -> Result<Option<Effect>, RequestError> {
        let (manifest, object) = (&wish.manifest, &wish.manifest.identity);
        let Some(item) = sheet.items.get(object) else {
            return Ok(None);
        };
        let kind = session.kind(&manifest.api_version, &object.kind).await?;
        let live = match kind.as_ref().filter(|_| !manifest.generates_name) {
            Some(kind) => LiveObject::fetch(&session.client, kind, &manifest.key()).await?,
            None => None,
        };
        if judge
            .need(
                wish,
                item,
                &live.clone().map_or(Sight::Missing, Sight::Present),
            )
            .is_none()
        {
            return Ok(None);
        }
        let scoping = kind.as_ref().map_or(
            crate::payload::Scoping::Namespaced,
            crate::payload::Scoping::of,
        );
        let owner = live.as_ref().and_then(|seen| seen.owner.clone());
        let rival = owner.filter(|owner| {
            neighbours
                .iter()
                .any(|it| it.owner.as_ref() == Some(owner) && it.listing.has(object, scoping))
        });
        let (claim, snag) = judge.claim(
            sheet,
            wish,
            item,
            &Facts {
                live: live.as_deref(),
                rival,
                from_cluster_api: sheet.entry.inherited,
            },
        );
        let write = Write {
            manifest,
            manager: &judge.manager,
            method: Method::Claim(&claim),
        };
        let siblings = desired.wishes.iter().map(|wish| &*wish.manifest);
        let error = match apply::preview(session, &write, siblings).await {
            Err(error)
                if snag == Some(Snag::Outdated)
                    || (error.is_immutable() && self.policy.spec.recreate) =>
            {
                error
            }
            effect => return effect,
        };
        let is_listed = neighbours.iter().any(|it| it.listing.has(object, scoping));
        if let Some(why) = live.and_then(|live| judge.protection(object, item, &live, is_listed)) {
            return Err(RequestError::Unusable(format!(
                "{error}{NOT_RECREATED}{why}"
            )));
        }
        apply::preview_recreation(session, &write).await.map(Some)
    }
}

async fn try_delete(
    session: &Session,
    judge: &Judge<'_>,
    sheet: &Sheet,
    desired: &Desired,
    object: &Identity,
    neighbours: &[Neighbour],
) -> Result<Option<Effect>, RequestError> {
    let Some(item) = sheet.items.get(object) else {
        return Ok(None);
    };
    let Some(kind) = session
        .kind_in_any_version(&item.api_version, &item.kind)
        .await?
    else {
        return Ok(None);
    };
    let is_listed = neighbours
        .iter()
        .map(|it| &it.listing)
        .chain([&desired.listing])
        .any(|it| it.has(object, crate::payload::Scoping::of(&kind)));
    let live = LiveObject::fetch(&session.client, &kind, &object.place()).await?;
    Ok(live
        .filter(|live| judge.protection(object, item, live, is_listed).is_none())
        .map(|_| Effect::Deleted))
}
