//! The pass for one ObservedObjectCollection. It lists resources in a cluster, and keeps an
//! observe-only Object, a *member*, for each.

mod members;

use std::sync::Arc;

use serde_json::json;

use self::members::Collision;
use super::ObjectController;
use super::config::{ConfigAccess, ConfigUnusable};
use crate::api::condition::{self, Condition, ConditionStatus};
use crate::api::provider_kubernetes::collection::{CollectionSpec, CollectionStatus, MEMBER_LABEL};
use crate::api::provider_kubernetes::object::{PAUSED_ANNOTATION, READY, SYNCED};
use crate::api::selector::SelectorError;
use crate::api::{Key, Stored};
use crate::client::{Request, RequestError};
use crate::runtime::{Backoff, Next, Priority};
use crate::telemetry::text;

const COLLISION_REASON: &str = "NameCollision";

pub type StoredCollection = Stored<CollectionSpec, Option<CollectionStatus>>;

/// The step at which a collection's pass failed.
#[derive(Debug, thiserror::Error)]
enum CollectionError {
    #[error("connect failed: {0}")]
    Connect(ConfigUnusable),
    #[error("the Object CRD is not installed")]
    NoObjectCrd,
    #[error("the daemon cannot list Objects on the management cluster; check its role")]
    ObjectsNotListed,
    #[error("cannot list {kind}: {error}")]
    Selector { kind: String, error: SelectorError },
    #[error("cannot list {kind}: {error}")]
    List { kind: String, error: RequestError },
    #[error("cannot delete the member {name}: {error}")]
    DeleteMember { name: String, error: RequestError },
    #[error("cannot apply the member {name}: {error}")]
    ApplyMember { name: String, error: RequestError },
}

enum CollectionOutcome {
    Synced(Option<Collision>),
    Paused,
    Failed(CollectionError),
}

pub async fn run(controller: Arc<ObjectController>, key: Key) -> Next {
    let mirror = controller.collections.of(&key);
    let Some(collection) = mirror.get(&key) else {
        return Next::Done;
    };
    if !controller.serves(&key, &collection.metadata) || collection.is_deleting() {
        return Next::Done;
    }
    let is_paused = collection.annotation(PAUSED_ANNOTATION) == Some("true");
    let outcome = match controller.access(&key, &collection.spec.provider_config_ref) {
        _ if is_paused => CollectionOutcome::Paused,
        ConfigAccess::Pending => return Next::Done,
        ConfigAccess::Closed(cause) => CollectionOutcome::Failed(CollectionError::Connect(cause)),
        ConfigAccess::Open { session, .. } => {
            match members::sync(&controller, &key, &collection, &session).await {
                Ok(collision) => CollectionOutcome::Synced(collision),
                Err(error) => CollectionOutcome::Failed(error),
            }
        }
    };
    let next = match outcome {
        CollectionOutcome::Synced(_) => {
            Next::Poll(controller.options.next_poll(None, ConditionStatus::True))
        }
        CollectionOutcome::Paused => Next::Done,
        CollectionOutcome::Failed(_) => Next::Retry(Backoff::Object),
    };

    let status = next_status(&collection, &outcome);
    if collection.status.as_ref() == Some(&status) {
        return next;
    }
    let patch = json!({
        "metadata": {"resourceVersion": collection.metadata.resource_version},
        "status": status,
    });
    let request = Request::merge(&mirror.kind, &key, &patch).status();
    let client = controller.shared.hub.client(Priority::Normal);
    match mirror.write(client, request).await {
        Ok(_) => next,
        Err(_) => Next::Retry(Backoff::Object),
    }
}

fn next_status(collection: &StoredCollection, outcome: &CollectionOutcome) -> CollectionStatus {
    let now = condition::now();
    let generation = collection.metadata.generation;
    let mut status = collection.status.clone().unwrap_or_default();
    let synced = match outcome {
        CollectionOutcome::Synced(Some(collision)) => Condition::terse(
            SYNCED,
            false,
            COLLISION_REASON,
            &collision.to_string(),
            generation,
        ),
        CollectionOutcome::Synced(None) => {
            Condition::terse(SYNCED, true, "ReconcileSuccess", "", generation)
        }
        CollectionOutcome::Paused => {
            Condition::terse(SYNCED, false, "ReconcilePaused", "", generation)
        }
        CollectionOutcome::Failed(error) => {
            // A new request id in the same refusal is not worth a write.
            let message = error.to_string();
            let stored = condition::find(&status.conditions, SYNCED)
                .and_then(|old| old.message.as_ref())
                .filter(|stored| text::is_reworded(stored, &message));
            Condition::terse(
                SYNCED,
                false,
                "ReconcileError",
                stored.unwrap_or(&message),
                generation,
            )
        }
    };
    condition::set(&mut status.conditions, synced, &now);
    if let CollectionOutcome::Synced(_) = outcome {
        let ready = Condition::terse(READY, true, "Available", "", None);
        condition::set(&mut status.conditions, ready, &now);
        status.membership_label = [(MEMBER_LABEL.into(), collection.name().into())].into();
    }
    status
}
