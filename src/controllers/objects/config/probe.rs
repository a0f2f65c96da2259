//! The pass that turns a config's credentials into a connection, and checks that the cluster answers.

use std::sync::Arc;
use std::time::Duration;

use super::{Basis, Config, Connection};
use crate::api::TargetId;
use crate::client::{RequestError, Session};
use crate::controllers::objects::Controller;
use crate::runtime::{Backoff, Next, Priority, Turn};
use crate::targets::{ConnectError, Credentials, HubAccess};

/// Also how soon a changed file is noticed, and well inside the minute by which credentials are renewed early.
const INTERVAL: Duration = Duration::from_secs(30);

pub(in super::super) async fn probe(
    controller: Arc<Controller>,
    target: TargetId,
    turn: Turn,
) -> Next {
    let config = controller.configs(&target).get(target.key());
    let basis = controller.basis(config.as_deref());
    let is_needed = |config: &Arc<Config>| {
        controller.serves(target.key(), &config.metadata)
            || controller.connections.contains_key(&target)
    };
    let Some(config) = config.filter(is_needed) else {
        controller.connections.remove(&target);
        controller.shared.sessions.forget(&target);
        wake_users(&controller, &target);
        return Next::Done;
    };
    let session = match turn
        .superseded
        .run_until_cancelled(connect(&controller, &target, &config))
        .await
    {
        None => return Next::After(Duration::ZERO),
        Some(Ok(session)) => session,
        // The hub's trouble says nothing about a connection that stands.
        Some(Err(_))
            if controller
                .connections
                .get(&target)
                .is_some_and(|it| it.basis == basis) =>
        {
            return Next::Retry(Backoff::Unreachable);
        }
        Some(Err(error)) => Err(format!("cannot read its Secret: {error}")),
    };
    let next = match session {
        Ok(_) => Next::After(INTERVAL.mul_f64(1.0 - fastrand::f64() / 4.0)),
        Err(_) => Next::Retry(Backoff::Unreachable),
    };
    let outcome = |session: &Result<Arc<Session>, String>| {
        session.as_ref().map(Arc::as_ptr).map_err(String::clone)
    };
    let is_news = controller
        .connections
        .get(&target)
        .is_none_or(|old| old.basis != basis || outcome(&old.session) != outcome(&session));
    let uid = |basis: &Basis| basis.config.clone().map(|(uid, _)| uid);
    let has_lost_its_secret = |old: &Connection| {
        !target.key().namespace.is_empty()
            && basis.secret.is_none()
            && uid(&old.basis) == uid(&basis)
    };
    let old = controller
        .connections
        .get(&target)
        .filter(|old| session.is_err() && has_lost_its_secret(old));
    let farewell = old.and_then(|old| old.session.clone().ok().or_else(|| old.farewell.clone()));
    controller.connections.insert(
        target.clone(),
        Connection {
            basis,
            session,
            doubted: false,
            farewell,
        },
    );
    if is_news {
        wake_users(&controller, &target);
        controller.config_queue.wake(target, Priority::Normal);
    }
    next
}

fn wake_users(controller: &Controller, target: &TargetId) {
    for object in controller.users.objects.of(target) {
        controller.object_queue.wake(object, Priority::Normal);
    }
    for collection in controller.users.collections.of(target) {
        controller
            .collection_queue
            .wake(collection, Priority::Normal);
    }
}

/// The outer `Err` is the hub's.
async fn connect(
    controller: &Controller,
    target: &TargetId,
    config: &Config,
) -> Result<Result<Arc<Session>, String>, RequestError> {
    let shared = &controller.shared;
    if let Some(refusal) = refusal(
        config,
        controller
            .is_confined(target.key())
            .then_some(&target.key().namespace),
    ) {
        shared.sessions.forget(target);
        return Ok(Err(refusal));
    }
    let connected = async {
        let credentials = Credentials::from_spec(&config.spec.credentials)?;
        let hub = HubAccess::Watched(&shared.hub, Priority::Urgent);
        shared.sessions.connect(hub, target, &credentials).await
    };
    match connected.await {
        Ok(contact) => Ok(Ok(contact.session)),
        Err(ConnectError::Hub { error, .. }) => Err(error),
        Err(error) => Ok(Err(error.to_string())),
    }
}

/// Why the config may not be used, if it is `confined` to this namespace or for any other reason.
fn refusal(config: &Config, confined: Option<&String>) -> Option<String> {
    if let Some(identity) = &config.spec.identity {
        return Some(format!(
            "spec.identity ({}) is not supported; remove it, and use a kubeconfig whose exec plugin \
             --allow-kubeconfig-exec permits",
            identity.type_
        ));
    }
    let namespace = confined?;
    match config.secret() {
        Some(secret) if secret.namespace != *namespace => Some(format!(
            "its Secret must be in the namespace {namespace}, unless the daemon has --allow-cross-namespace"
        )),
        _ => config.lends_the_daemon(),
    }
}
