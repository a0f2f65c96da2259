//! The pass that turns a config's credentials into a session, and checks that the cluster answers.

use std::sync::Arc;
use std::time::Duration;

use super::connection::{ConfigConnection, ProbeError, ProbeInputs, ProbeResult};
use super::{
    ConfigRefusal, StoredConfig, identity_secret, kubeconfig_secret, refuse_daemon_credentials,
};
use crate::api::TargetId;
use crate::client::Session;
use crate::controllers::objects::ObjectController;
use crate::runtime::{Backoff, Next, Priority, Turn};
use crate::targets::{ConnectError, Credentials, HubAccess};
use crate::telemetry::text;

/// The longest pause between probes, and so also how soon a changed kubeconfig file is noticed.
const INTERVAL: Duration = Duration::from_secs(30);

pub(in super::super) async fn probe(
    controller: Arc<ObjectController>,
    id: TargetId,
    turn: Turn,
) -> Next {
    // A config that is filtered out has a connection only if one of our Objects has asked for it.
    let is_needed = |config: &Arc<StoredConfig>| {
        controller.serves(id.key(), &config.metadata) || controller.connections.contains_key(&id)
    };
    let Some(config) = controller.configs(&id).get(id.key()).filter(is_needed) else {
        controller.connections.remove(&id);
        controller.shared.sessions.forget(&id);
        wake_users(&controller, &id);
        return Next::Done;
    };
    let inputs = controller.probe_inputs(&config);
    let connecting = connect(&controller, &id, &config);
    let Some(session) = turn.superseded.run_until_cancelled(connecting).await else {
        return Next::After(Duration::ZERO);
    };
    // A failure of the hub says nothing about the cluster, so the last result stands.
    if let Err(ProbeError::Hub(_)) = session
        && is_probed(&controller, &id, &inputs)
    {
        return Next::Retry(Backoff::Unreachable);
    }

    let next = match session {
        Ok(_) => Next::Poll(INTERVAL.mul_f64(1.0 - fastrand::f64() / 4.0)),
        Err(_) => Next::Retry(Backoff::Unreachable),
    };
    let result = ProbeResult {
        inputs,
        session,
        last_session: None,
    };
    if store(&controller, &id, result) {
        wake_users(&controller, &id);
        controller.config_status_queue.wake(id, Priority::Normal);
    }
    next
}

fn is_probed(controller: &ObjectController, id: &TargetId, inputs: &ProbeInputs) -> bool {
    let connection = controller.connections.get(id);
    connection.is_some_and(|connection| connection.probe_of(inputs).is_some())
}

/// Replaces the config's last result. Returns whether its users would see a difference.
fn store(controller: &ObjectController, id: &TargetId, mut new: ProbeResult) -> bool {
    let mut connection = controller.connections.entry(id.clone()).or_default();
    let mut has_changed = true;
    if let Some(old) = &connection.last_probe {
        has_changed = !is_same_result(old, &new);
        if !has_changed {
            // An error keeps the id that it first had, so that no status changes.
            new.session.clone_from(&old.session);
        }
        let has_lost_its_secret = !id.key().namespace.is_empty()
            && (new.inputs.secret_version.is_none() || new.inputs.lacks_identity)
            && new.inputs.config_uid == old.inputs.config_uid;
        if new.session.is_err() && has_lost_its_secret {
            new.last_session = old
                .session
                .as_ref()
                .ok()
                .or(old.last_session.as_ref())
                .cloned();
        }
    }
    *connection = ConfigConnection {
        last_probe: Some(new),
        probe_requested: false,
    };
    has_changed
}

fn is_same_result(old: &ProbeResult, new: &ProbeResult) -> bool {
    let is_same_session = match (&old.session, &new.session) {
        (Ok(old), Ok(new)) => Arc::ptr_eq(old, new),
        // Users see only the message of an error.
        (Err(old), Err(new)) => text::is_reworded(&old.to_string(), &new.to_string()),
        _ => false,
    };
    is_same_session && old.inputs == new.inputs
}

fn wake_users(controller: &ObjectController, id: &TargetId) {
    for object in controller.users.objects.of(id) {
        controller.object_queue.wake(object, Priority::Normal);
    }
    for collection in controller.users.collections.of(id) {
        controller
            .collection_queue
            .wake(collection, Priority::Normal);
    }
}

async fn connect(
    controller: &ObjectController,
    id: &TargetId,
    config: &StoredConfig,
) -> Result<Arc<Session>, ProbeError> {
    let shared = &controller.shared;
    if let Err(refusal) = check_allowed(controller, id, config) {
        shared.sessions.forget(id);
        return Err(refusal.into());
    }
    let credentials =
        Credentials::of_config(&config.spec).map_err(|error| ProbeError::Connect(error.into()))?;
    let hub = HubAccess::Watched(&shared.hub, Priority::Urgent);
    match shared.sessions.connect(hub, id, &credentials).await {
        Ok(contact) => Ok(contact.session),
        Err(ConnectError::Hub { error, .. }) => Err(ProbeError::Hub(error)),
        Err(error) => Err(ProbeError::Connect(error)),
    }
}

fn check_allowed(
    controller: &ObjectController,
    id: &TargetId,
    config: &StoredConfig,
) -> Result<(), ConfigRefusal> {
    if !controller.is_confined(id.key()) {
        return Ok(());
    }
    let namespace = &id.key().namespace;
    let mut secrets = kubeconfig_secret(config)
        .into_iter()
        .chain(identity_secret(config));
    if secrets.any(|secret| secret.namespace != *namespace) {
        return Err(ConfigRefusal::SecretOutsideNamespace {
            namespace: namespace.clone(),
        });
    }
    refuse_daemon_credentials(config)
}
