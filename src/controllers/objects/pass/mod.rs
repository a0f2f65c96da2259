//! The pass for one Object. It syncs or deletes the target, gathers a [`Report`] on the way, and stores that.

mod deletion;
mod referents;
mod report;
mod sync;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use self::report::{Failure, Report, Step};
use super::Controller;
use super::config::Reach;
use super::object::Object;
use super::policy::Policy;
use crate::api::provider_kubernetes::object::{KIND, PAUSED_ANNOTATION, Referent};
use crate::api::{Key, Kind, TargetId};
use crate::apply::Memo;
use crate::client::{Client, Request, RequestError, Session};
use crate::runtime::shared_watches::Interest;
use crate::runtime::{Next, Pace, Turn};
use crate::telemetry::metrics;

/// What a pass leaves for the next.
#[derive(Clone)]
pub struct Memory {
    /// The UID and generation that the last pass saw.
    seen: (String, Option<i64>),
    memo: Memo,
    /// Keeps a fight with another controller from taking the turns of all other Objects.
    pace: Pace,
}

/// Why a pass ends early.
enum Halt {
    /// Nothing is known yet, or nothing is left to do. Whatever changes that wakes the Object.
    Wait,
    /// The Object has changed since it was read.
    Stale,
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

struct Pass<'a> {
    controller: &'a Controller,
    hub: &'a Client,
    key: &'a Key,
    /// Follows our own writes.
    object: Arc<Object>,
    memo: Memo,
    interests: Vec<Interest>,
    report: Report,
}

pub async fn run(controller: Arc<Controller>, key: Key, turn: Turn) -> Next {
    let served = || {
        controller
            .objects
            .of(&key)
            .get(&key)
            .filter(|object| controller.serves(&key, &object.metadata))
    };
    let wait = served().map_or(Duration::ZERO, |object| controller.take_turn(&key, &object));
    if !wait.is_zero() {
        // An edit does not wait, so the pause ends when one may have come.
        let edited = async {
            turn.superseded.cancelled().await;
            tokio::time::sleep(Duration::from_millis(500)).await;
        };
        drop(tokio::time::timeout(wait, edited).await);
    }
    let Some(object) = served() else {
        controller.memories.remove(&key);
        controller.watches.set(&key, Vec::new());
        return Next::Done;
    };
    let memo = controller
        .memories
        .get(&key)
        .map(|memory| memory.memo.clone())
        .unwrap_or_default();
    let hub = controller.shared.hub.client(turn.priority);
    let mut pass = Pass {
        controller: &controller,
        hub,
        key: &key,
        object,
        memo,
        interests: Vec::new(),
        report: Report::default(),
    };
    let began = std::time::Instant::now();
    let outcome = pass.work().await;
    if let Some(mut memory) = controller.memories.get_mut(&key) {
        memory.memo = pass.memo.clone();
    }
    let may_have_missed = match outcome {
        Err(Halt::Wait) => return Next::Done,
        Err(Halt::Stale) => return Next::After(Duration::from_millis(50)),
        _ => controller
            .watches
            .set(&key, std::mem::take(&mut pass.interests)),
    };
    let failure = if let Err(Halt::Failed(failure)) = outcome {
        Some(failure)
    } else {
        None
    };
    if failure.is_none()
        && let Some((_, edited)) = controller
            .edits
            .remove_if(&key, |_, edited| *edited < began)
    {
        metrics::DELIVERY_DURATION
            .with_label_values(&[KIND])
            .observe(edited.elapsed().as_secs_f64());
    }
    let next = pass.conclude(failure).await;
    if may_have_missed {
        Next::After(Duration::ZERO)
    } else {
        next
    }
}

impl Controller {
    /// How long this pass has to wait. One for a new generation never does.
    fn take_turn(&self, key: &Key, object: &Object) -> Duration {
        let seen = (object.uid().to_owned(), object.metadata.generation);
        let fresh = || Memory {
            seen: Default::default(),
            memo: Memo::default(),
            pace: Pace::new(2, 100),
        };
        let mut memory = self.memories.entry(key.clone()).or_insert_with(fresh);
        if std::mem::replace(&mut memory.seen, seen.clone()) != seen || object.conditions.is_empty()
        {
            return Duration::ZERO;
        }
        memory.pace.reserve().max(self.pace.lock().reserve())
    }
}

impl Pass<'_> {
    async fn work(&mut self) -> Result<(), Halt> {
        match self.policy()? {
            policy if self.object.metadata.deletion_timestamp.is_some() => {
                self.delete(policy).await
            }
            policy => self.sync(policy).await,
        }
    }

    fn policy(&self) -> Result<Policy, Failure> {
        if self.object.annotation(PAUSED_ANNOTATION) == Some("true") {
            return Err(Step::Pause.failed(format_args!(
                "the annotation {PAUSED_ANNOTATION} is \"true\""
            )));
        }
        let policy =
            Policy::of(&self.object.spec).map_err(|problem| Step::Policy.failed(problem))?;
        policy.ok_or_else(|| Step::Pause.failed("spec.managementPolicies is empty"))
    }

    fn connect(&self) -> Result<(TargetId, Arc<Session>), Halt> {
        match self
            .controller
            .reach(self.key, &self.object.spec.provider_config_ref)
        {
            Reach::Open(config, session) => Ok((config, session)),
            Reach::Closed(cause) => Err(Step::Connect.failed(cause).into()),
            Reach::Pending => Err(Halt::Wait),
        }
    }

    /// A failed request to the target's cluster. One that went unanswered has the config probed.
    fn remote_failure(&self, step: Step, config: &TargetId, error: &RequestError) -> Failure {
        if matches!(error, RequestError::Unreachable(_)) {
            self.controller.doubt(config);
            return Step::Connect.failed(format_args!("{config}: {error}"));
        }
        Failure {
            quotes_server: error.code().is_some(),
            ..step.failed(error)
        }
    }

    /// Patches the Object itself.
    async fn write(&mut self, request: impl FnOnce(&Kind, &Key) -> Request) -> Result<(), Halt> {
        let mirror = self.controller.objects.of(self.key);
        // The server's complaint could quote the manifest or the target.
        match mirror
            .write(
                self.hub,
                request(&mirror.kind, self.key)
                    .sensitivity(crate::telemetry::redact::Sensitivity::Confidential),
            )
            .await
        {
            Ok(written) => self.object = written.object,
            Err(error) if error.is_stale() => return Err(Halt::Stale),
            Err(error) => return Err(Step::Store.failed(error).into()),
        }
        Ok(())
    }
}

/// The kind of a resource that a user named, and its key there. No namespace is ever defaulted.
async fn locate(session: &Session, resource: &Referent) -> Result<(Kind, Key), RequestError> {
    let kind = session
        .served(&resource.api_version, &resource.kind)
        .await?;
    match kind.namespaced {
        true if resource.namespace.is_empty() => Err(RequestError::Unusable(format!(
            "a {} needs a namespace",
            resource.kind
        ))),
        true => Ok((kind, resource.key())),
        false => Ok((kind, Key::cluster_scoped(&resource.name))),
    }
}

async fn read(session: &Session, kind: &Kind, key: &Key) -> Result<Option<Value>, RequestError> {
    match session.client.send(Request::get(kind, key)).await {
        Ok(reply) => reply.decode().map(Some),
        // A missing object is named in the reply. With no reason, it is the kind that has gone.
        Err(RequestError::Refused {
            code: 404, reason, ..
        }) if reason == "NotFound" => Ok(None),
        Err(error) => {
            if error.is_not_found() {
                session.forget_kinds(Kind::group_of(&kind.api_version));
            }
            Err(error)
        }
    }
}
