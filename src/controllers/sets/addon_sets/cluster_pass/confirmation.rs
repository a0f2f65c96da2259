//! Asking the hub whether a set still stands as it was planned, before anything is deleted for it.

use std::sync::Arc;

use dashmap::DashMap;

use crate::api::Key;
use crate::client::RequestError;
use crate::controllers::sets::addon_sets::{AddonSets, SetPlan};
use crate::runtime::{Confirmed, DeletionIntent, Priority, SharedRead};

/// By the set, while any cluster asks. During a withdrawal a set has a permit for each cluster, so if each cluster read it
/// by itself, the bytes would grow with the square of the fleet.
pub type Confirmations = DashMap<Key, Arc<SharedRead<HubAnswer>>>;

/// `None` if the set is gone, or nobody meant its deletion.
type HubAnswer = Result<Option<ConfirmedSet>, RequestError>;

#[derive(Clone)]
pub struct ConfirmedSet {
    uid: String,
    generation: i64,
    proof: Confirmed,
}

/// `None` if the set is not the one that the plan was made from, or nobody meant its deletion.
pub async fn confirm(
    controller: &AddonSets,
    plan: &SetPlan,
) -> Result<Option<Confirmed>, RequestError> {
    let shared = Arc::clone(
        &controller
            .confirmations
            .entry(plan.key.clone())
            .or_default(),
    );
    let set = shared.get(Box::pin(ask_hub(controller, &plan.key))).await;
    drop(shared);
    (controller.confirmations).remove_if(&plan.key, |_, shared| Arc::strong_count(shared) == 1);
    let planned = set?.filter(|set| set.uid == plan.uid && set.generation == plan.generation);
    Ok(planned.map(|set| set.proof))
}

async fn ask_hub(controller: &AddonSets, key: &Key) -> HubAnswer {
    let (hub, sets) = (controller.shell.hub(), &controller.shell.sets);
    let Some(live) = sets.read_live(hub.client(Priority::Urgent), key).await? else {
        return Ok(None);
    };
    let set = live.object;
    Ok(
        match hub.confirm_deletion(&sets.kind, &set.metadata).await? {
            DeletionIntent::Confirmed(proof) => Some(ConfirmedSet {
                uid: set.uid().into(),
                generation: set.generation(),
                proof,
            }),
            DeletionIntent::Incidental => None,
        },
    )
}
