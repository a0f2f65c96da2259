//! The pass that turns a config's credentials into a connection, and checks that the cluster answers.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use super::{Basis, Config, Connection};
use crate::api::TargetId;
use crate::api::provider_kubernetes::provider_config::{CredentialSource, CredentialsSpec};
use crate::client::{Access, RequestError, Session};
use crate::controllers::objects::Controller;
use crate::runtime::{Backoff, Next, Priority, Turn};

/// Also how soon a changed file is noticed, and well inside the minute by which credentials are renewed early.
const INTERVAL: Duration = Duration::from_secs(30);
const MAX_FILE_BYTES: u64 = 1 << 20;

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
        controller.shared.fleet.forget(&target);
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
        shared.fleet.forget(target);
        return Ok(Err(refusal));
    }
    let CredentialsSpec {
        source,
        secret_ref,
        env,
        fs,
    } = &config.spec.credentials;
    let local = |origin: String, bytes: Result<Vec<u8>, String>| -> Access {
        bytes
            .and_then(|bytes| shared.fleet.admit(target, "", "", &bytes))
            .map_err(|problem| format!("{origin}: {problem}"))
    };
    let access = match (source, config.secret().zip(secret_ref.as_ref()), env, fs) {
        (CredentialSource::InjectedIdentity, ..) => {
            let answer = shared.hub.session.identify().await;
            return Ok(answer
                .map(|_| Arc::clone(&shared.hub.session))
                .map_err(|error| error.to_string()));
        }
        (CredentialSource::Secret, Some((key, secret)), ..) => {
            shared
                .access(target, &key, &secret.key, Priority::Urgent)
                .await?
        }
        (CredentialSource::Environment, _, Some(variable), _) => {
            let value = std::env::vars_os()
                .find(|(name, _)| *name == *variable.name)
                .map(|(_, it)| it.into_encoded_bytes());
            local(
                format!("kubeconfig variable {}", variable.name),
                value.ok_or_else(|| "it is not set".into()),
            )
        }
        (CredentialSource::Filesystem, .., Some(file)) => local(
            format!("kubeconfig file {}", file.path),
            read(file.path.clone()).await,
        ),
        _ => Err(format!(
            "spec.credentials gives no kubeconfig: the source {source:?} has no secretRef, env or fs to go with it"
        )),
    };
    Ok(match access {
        Ok(remote) => remote
            .contact()
            .await
            .map(|contact| contact.session)
            .map_err(|error| error.to_string()),
        Err(cause) => Err(cause),
    })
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

/// Only a regular file is opened, since a pipe or a device could block for good.
async fn read(path: String) -> Result<Vec<u8>, String> {
    let read = move || {
        let metadata = std::fs::metadata(&path)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(std::io::Error::other(
                "it is not a regular file of at most 1 MiB",
            ));
        }
        let mut bytes = Vec::new();
        std::fs::File::open(&path)?
            .take(MAX_FILE_BYTES)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    };
    tokio::task::spawn_blocking(read)
        .await
        .map_err(|error| error.to_string())?
        .map_err(|error| error.to_string())
}
