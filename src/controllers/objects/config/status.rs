//! The pass that keeps a config's in-use finalizer and its status.

use std::sync::Arc;

use serde_json::json;

use super::Config;
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::object::READY;
use crate::api::provider_kubernetes::provider_config::{ConfigStatus, FINALIZER};
use crate::api::{TargetId, finalizer};
use crate::client::{Request, RequestError};
use crate::controllers::objects::Controller;
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

const TERMINATING: &str = "Terminating";

pub(in super::super) async fn write_status(controller: Arc<Controller>, target: TargetId) -> Next {
    let config = controller.configs(&target).get(target.key());
    let Some(config) = config.filter(|config| controller.serves(target.key(), &config.metadata))
    else {
        return Next::Done;
    };
    match write(&controller, &target, config).await {
        Ok(()) => Next::Done,
        Err(error) => {
            if !error.is_stale() {
                tracing::warn!(%error, "cannot update the config");
            }
            Next::Retry(Backoff::Unreachable)
        }
    }
}

async fn write(
    controller: &Controller,
    target: &TargetId,
    mut config: Arc<Config>,
) -> Result<(), RequestError> {
    let (mirror, key, hub) = (
        controller.configs(target),
        target.key(),
        &controller.shared.hub,
    );
    let client = hub.client(Priority::Urgent);
    let users = controller.users.objects.count(target);
    let is_released = config.metadata.deletion_timestamp.is_some() && users == 0;
    if let Some(patch) = (if !is_released {
        finalizer::add
    } else {
        finalizer::remove
    })(&config.metadata, FINALIZER)
    {
        config = mirror
            .write(client, Request::merge(&mirror.kind, key, &patch))
            .await?
            .object;
    }
    let basis = controller.basis(Some(&config));
    let probed = controller
        .connections
        .get(target)
        .filter(|it| it.basis == basis)
        .map(|it| it.session.clone().map(drop));
    let (old, status) = (
        config.status.clone().unwrap_or_default(),
        next(&config, users, probed.as_ref()),
    );
    if is_released || status == old {
        return Ok(());
    }
    let patch = json!({"metadata": {"resourceVersion": config.metadata.resource_version}, "status": status});
    mirror
        .write(client, Request::merge(&mirror.kind, key, &patch).status())
        .await?;

    for new in status
        .conditions
        .iter()
        .filter(|new| !old.conditions.contains(new))
    {
        let (reason, Some(message)) = (
            if new.type_ == TERMINATING {
                "UsageAccounting"
            } else {
                "CannotConnect"
            },
            &new.message,
        ) else {
            continue;
        };
        tracing::warn!("{message}");
        let subject = EventSubject {
            kind: &mirror.kind,
            key,
            uid: config.metadata.uid.as_deref().unwrap_or_default(),
        };
        hub.emit(subject, EventType::Warning, reason, message).await;
    }
    Ok(())
}

/// Until the first probe has ended, `Ready` stays as it is.
fn next(config: &Config, users: usize, probed: Option<&Result<(), String>>) -> ConfigStatus {
    let (mut status, now) = (config.status.clone().unwrap_or_default(), condition::now());
    status.users = users.try_into().ok();
    if let Some(probed) = probed {
        let (reason, message) = probed.as_ref().map_or_else(
            |cause| ("Unavailable", cause.as_str()),
            |()| ("Available", ""),
        );
        let ready = Condition::terse(
            READY,
            probed.is_ok(),
            reason,
            message,
            config.metadata.generation,
        );
        condition::set(&mut status.conditions, ready, &now);
    }
    if config.metadata.deletion_timestamp.is_some() {
        let waiting = Condition::terse(
            TERMINATING,
            true,
            "InUse",
            "deletion waits for the Objects that use this config",
            None,
        );
        condition::set(&mut status.conditions, waiting, &now);
    }
    status
}
