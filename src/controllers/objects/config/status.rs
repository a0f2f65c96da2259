//! The pass that keeps a config's in-use finalizer and its status.

use std::sync::Arc;

use serde_json::json;

use super::StoredConfig;
use crate::api::TargetId;
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::object::READY;
use crate::api::provider_kubernetes::provider_config::{ConfigStatus, FINALIZER};
use crate::client::{Request, RequestError};
use crate::controllers::objects::ObjectController;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

const TERMINATING: &str = "Terminating";

pub(in super::super) async fn write_status(
    controller: Arc<ObjectController>,
    id: TargetId,
) -> Next {
    let config = controller.configs(&id).get(id.key());
    let Some(config) = config.filter(|config| controller.serves(id.key(), &config.metadata)) else {
        return Next::Done;
    };
    let users = count_users(&controller, &id, &config);
    match write(&controller, &id, config, users).await {
        Ok(()) if users.is_none() => Next::Retry(Backoff::Object),
        Ok(()) => Next::Done,
        Err(error) => {
            if !error.is_stale() {
                tracing::warn!(%error, "cannot update the config");
            }
            Next::Retry(Backoff::Unreachable)
        }
    }
}

/// `None` while the Objects that can use the config cannot be listed.
fn count_users(
    controller: &ObjectController,
    id: &TargetId,
    config: &StoredConfig,
) -> Option<usize> {
    let objects = match id {
        TargetId::ClusterProviderConfig(_) => &controller.objects.namespaced,
        other => controller.objects.of(other.key()),
    };
    if !objects.is_synced() {
        return None;
    }
    let indexed = controller.users.objects.count(id);
    if indexed > 0 || !config.is_deleting() {
        return Some(indexed);
    }
    // This count lets the config go, and the index may lag behind a list that has just ended.
    let all = objects.select_all(|_| true).into_iter();
    let targets = all.filter_map(|(key, object)| object.spec.provider_config_ref.target(&key).ok());
    Some(targets.filter(|target| target == id).count())
}

async fn write(
    controller: &ObjectController,
    id: &TargetId,
    mut config: Arc<StoredConfig>,
    users: Option<usize>,
) -> Result<(), RequestError> {
    let mirror = controller.configs(id);
    let hub = &controller.shared.hub;
    let client = hub.client(Priority::Urgent);
    if config.is_deleting() && users == Some(0) {
        mirror
            .remove_finalizer(client, &config.metadata, FINALIZER)
            .await?;
        return Ok(());
    }
    if let Some(written) = mirror
        .add_finalizer(client, &config.metadata, FINALIZER)
        .await?
    {
        config = written.object;
    }

    let old = config.status.clone().unwrap_or_default();
    let status = next_status(&config, users, ready_condition(controller, id, &config));
    if status == old {
        return Ok(());
    }
    let patch = json!({
        "metadata": {"resourceVersion": config.metadata.resource_version},
        "status": status,
    });
    let request = Request::merge(&mirror.kind, id.key(), &patch).status();
    mirror.write(client, request).await?;

    // Only a condition that reports a problem has a message.
    for new in &status.conditions {
        if let Some(message) = &new.message
            && !old.conditions.contains(new)
        {
            let reason = if new.type_ == TERMINATING {
                "UsageAccounting"
            } else {
                "CannotConnect"
            };
            tracing::warn!("{message}");
            let subject = EventSubject {
                kind: &mirror.kind,
                key: id.key(),
                uid: config.uid(),
            };
            hub.emit(subject, EventType::Warning, reason, message).await;
        }
    }
    Ok(())
}

/// `None` until the present versions of the config and its Secret have been probed.
fn ready_condition(
    controller: &ObjectController,
    id: &TargetId,
    config: &StoredConfig,
) -> Option<Condition> {
    let inputs = controller.probe_inputs(config);
    let connection = controller.connections.get(id)?;
    let generation = config.metadata.generation;
    Some(match &connection.probe_of(&inputs)?.session {
        Ok(_) => Condition::terse(READY, true, "Available", "", generation),
        Err(error) => Condition::terse(READY, false, "Unavailable", &error.to_string(), generation),
    })
}

/// Where `users` or `ready` is not known, what is stored stays as it is.
fn next_status(
    config: &StoredConfig,
    users: Option<usize>,
    ready: Option<Condition>,
) -> ConfigStatus {
    let now = condition::now();
    let mut status = config.status.clone().unwrap_or_default();
    if let Some(users) = users {
        status.users = users.try_into().ok();
    }
    if let Some(ready) = ready {
        condition::set(&mut status.conditions, ready, &now);
    }
    if config.is_deleting() {
        let message = "deletion waits for the Objects that use this config";
        let terminating = Condition::terse(TERMINATING, true, "InUse", message, None);
        condition::set(&mut status.conditions, terminating, &now);
    }
    status
}
