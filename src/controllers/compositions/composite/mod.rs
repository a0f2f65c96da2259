//! The pass for one composite: choose a revision, run its pipeline, and make the hub match the result.

pub mod compose;
pub mod select;
mod surroundings;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde_json::{Map, Value, json};

use self::surroundings::Composed;
use super::Controller;
pub use super::instance::Status;
use super::instance::{Halt, Instance, Pass, failed};
use super::stored::{self, Revision, text};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::READY;
use crate::api::{Key, Kind, Propagation};
use crate::apply::{self, Memo};
use crate::client::{Request, RequestError};
use crate::controllers::connection_secret::Others;
use crate::functions::pipeline::{self, Run};
use crate::functions::{self, Remark};
use crate::payload::Manifest;
use crate::runtime::shared_watches::Which;
use crate::runtime::{Backoff, EventSubject, EventType, Next};

pub const COMPOSITE_LABEL: &str = "crossplane.io/composite";
pub const CLAIM_NAME_LABEL: &str = "crossplane.io/claim-name";
pub const CLAIM_NAMESPACE_LABEL: &str = "crossplane.io/claim-namespace";
pub const NAME_ANNOTATION: &str = "crossplane.io/composition-resource-name";
pub const COMPOSE: &str = "ComposeResources";
const SELECT: &str = "SelectComposition";
const MANAGER: &str = "apiextensions.crossplane.io/composite";
const FINALIZER: &str = "composite.apiextensions.crossplane.io";

pub(super) async fn run(controller: Arc<Controller>, instance: Instance) -> Next {
    let Some(pass) = Pass::begin(&controller, &instance, Side::Composite).await else {
        return Next::Done;
    };
    let mut composite = Composite { pass };
    let outcome = Box::pin(composite.work()).await;
    let mut next = composite.pass.note(outcome).await;
    if next.is_some()
        && !composite.pass.is_released
        && let Err(error) = composite.store_status().await
    {
        // It is the function's part that can be wrong, and the rest must still say so.
        composite.pass.status.user = Status::read(&composite.pass.object).user;
        let is_gone = error.is_not_found();
        next = if is_gone {
            None
        } else {
            composite
                .pass
                .note(Err(failed(COMPOSE, "apply the desired status")(error)))
                .await
        };
        if next.is_some()
            && let Err(error) = composite.store_status().await
        {
            tracing::warn!(%error, "cannot write the composite's status");
            next = Some(Next::Retry(Backoff::Object));
        }
    }
    composite.pass.end(next).await
}

struct Composite<'a> {
    pass: Pass<'a>,
}

/// A composed resource as it is to be.
struct Wanted {
    kind: Kind,
    key: Key,
    object: Value,
    manifest: Manifest,
}

impl Wanted {
    fn is(&self, composed: &Composed) -> bool {
        self.key == composed.key && stored::is_same_kind(&self.object, &composed.object)
    }
}

impl Composite<'_> {
    async fn work(&mut self) -> Result<Next, Halt> {
        self.pass.check_pause()?;
        if self.pass.is_deleting() {
            // The garbage collector takes what it has composed, which under Foreground keeps it for a while.
            if self.pass.object["metadata"]["finalizers"]
                .as_array()
                .is_some_and(|names| names.len() > 1)
            {
                self.pass.status.set(READY, false, "Deleting", "");
                self.store_status()
                    .await
                    .map_err(failed(COMPOSE, "write the status"))?;
            }
            return self
                .pass
                .release(FINALIZER)
                .await
                .map_err(failed(COMPOSE, "remove the finalizer"));
        }
        let revision = self.select().await?;
        let composed = self
            .pass
            .composed()
            .await
            .map_err(failed(COMPOSE, "observe the composed resources"))?;
        let observed = self
            .pass
            .observe(&composed)
            .await
            .map_err(failed(COMPOSE, "read connection details"))?;
        let functions = &self.pass.controller.functions;
        let mut run = pipeline::run(
            functions,
            &self.pass,
            &revision.spec.composition,
            &observed,
            Map::new(),
        )
        .await;

        let (mut refusals, mut has_written) = (BTreeMap::new(), false);
        if run.failure.is_none() {
            let objects = compose::objects(&observed, &run.desired)
                .map_err(|problem| Halt::Failed(COMPOSE, problem));
            let made = async { self.make(objects?, &composed, &run).await };
            match made.await {
                Ok(made) => (refusals, has_written) = made,
                Err(Halt::Failed(_, message)) => run.failure = Some(run.secrets.hide(&message)),
                Err(halt) => return Err(halt),
            }
        }
        compose::report(&run, &mut self.pass.status);
        self.tell(&run.results).await;
        if let Some(failure) = run.failure {
            return Err(Halt::Failed(
                COMPOSE,
                format!("cannot compose resources: {failure}"),
            ));
        }
        if let Some((name, cause)) = refusals.first_key_value() {
            let names = compose::listed(&refusals.keys().map(String::as_str).collect::<Vec<_>>());
            return Err(Halt::Failed(
                COMPOSE,
                format!(
                    "Unsynced resources: {names}; {name}: {}",
                    run.secrets.hide(cause)
                ),
            ));
        }
        self.pass.check_stores()?;
        // What was just written is an input of the next run.
        let ttl = run.ttl.map(|ttl| ttl.mul_f64(0.9 + fastrand::f64() / 5.0));
        Ok(has_written
            .then_some(Duration::ZERO)
            .or(ttl)
            .map_or(Next::Done, Next::After))
    }

    async fn select(&mut self) -> Result<Arc<Revision>, Halt> {
        let pass = &mut self.pass;
        let all: Vec<_> = pass
            .controller
            .compositions
            .select("", |_| true)
            .into_iter()
            .map(|(_, it)| it)
            .collect();
        let chosen = select::composition(&pass.object, &pass.xrd.spec, &all).and_then(|name| {
            select::revision(&pass.object, &name, pass.controller.revisions_of(&name))
                .map(|revision| (name, revision))
        });
        let change = chosen.as_ref().map_or(json!({}), |(name, revision)| {
            select::record(&pass.object, name, revision)
        });
        pass.update(change, (FINALIZER, true))
            .await
            .map_err(failed(SELECT, "update the composite"))?;
        chosen.map(|(_, revision)| revision).map_err(|problem| {
            Halt::Failed(SELECT, format!("cannot select Composition: {problem}"))
        })
    }

    /// Returns the server's cause for each invalid object, and whether anything was written.
    async fn make(
        &mut self,
        objects: BTreeMap<String, Value>,
        composed: &[Composed],
        run: &Run,
    ) -> Result<(BTreeMap<String, String>, bool), Halt> {
        // Nothing is deleted unless all that takes its place can at least be sent.
        let (mut wanted, mut places) = (BTreeMap::new(), HashSet::new());
        for (name, object) in objects {
            compose::check(&name, &object).map_err(|problem| Halt::Failed(COMPOSE, problem))?;
            let found = self
                .place(object)
                .await
                .map_err(failed(COMPOSE, format!("place composed resource {name:?}")))?;
            if !places.insert(found.manifest.identity.clone()) {
                return Err(Halt::Failed(
                    COMPOSE,
                    format!(
                        "two composed resources are both {}",
                        found.manifest.identity
                    ),
                ));
            }
            wanted.insert(name, found);
        }
        let unwanted = composed
            .iter()
            .filter(|it| !wanted.values().any(|wanted| wanted.is(it)));
        try_join_all(unwanted.map(|it| self.collect(it))).await?;
        // An object that the composite does not name would never be found again.
        self.store_references(compose::references(wanted.values().map(|it| &it.object)))
            .await
            .map_err(failed(COMPOSE, "store resourceRefs"))?;

        let (manager, mut memos) = (
            compose::manager(&self.pass.object),
            std::mem::take(&mut self.pass.memory.memos),
        );
        let mut memos: Vec<_> = wanted
            .keys()
            .map(|name| memos.remove(name).unwrap_or_default())
            .collect();
        let applies = wanted.values().zip(&mut memos).map(|(it, memo)| {
            self.apply(it, composed.iter().find(|live| it.is(live)), &manager, memo)
        });
        let results = join_all(applies).await;
        self.pass.memory.memos = wanted.keys().cloned().zip(memos).collect();
        let (mut refusals, mut has_written) = (BTreeMap::new(), false);
        for (name, result) in wanted.into_keys().zip(results) {
            match result {
                Ok(was_written) => has_written |= was_written,
                Err(error) if error.code() == Some(422) => {
                    _ = refusals.insert(name, error.to_string())
                }
                Err(error) => {
                    return Err(
                        failed(COMPOSE, format!("apply composed resource {name:?}"))(error),
                    );
                }
            }
        }
        if let Some(key) = self.pass.object["spec"]
            .get("writeConnectionSecretToRef")
            .map(stored::key)
        {
            let (mut details, allowed) = (
                run.desired.composite.details.clone(),
                &self.pass.xrd.spec.connection_secret_keys,
            );
            details.retain(|key, _| allowed.is_empty() || allowed.contains(key));
            let published = self.pass.publish(&key, &details, Others::Stay).await;
            has_written |= published.map_err(failed(
                COMPOSE,
                format!("publish connection details in Secret {key}"),
            ))?;
        }
        Ok((refusals, has_written))
    }

    async fn place(&self, mut object: Value) -> Result<Wanted, RequestError> {
        let kind = self
            .pass
            .controller
            .shared
            .hub
            .session
            .served(text(&object["apiVersion"]), text(&object["kind"]))
            .await?;
        if !kind.namespaced {
            object["metadata"]
                .as_object_mut()
                .map(|metadata| metadata.remove("namespace"));
        } else if text(&object["metadata"]["namespace"]).is_empty() {
            return Err(RequestError::Unusable(format!(
                "a {} needs metadata.namespace",
                kind.name
            )));
        }
        // An Object may hold a Secret, which a server's complaint about the Object could quote.
        let holds_secret = object["spec"]["forProvider"]["manifest"]["kind"] == "Secret";
        let manifest = Manifest::new(
            object.clone(),
            crate::payload::Sensitivity::confidential_if(holds_secret),
        )
        .map_err(|error| error.to_string())
        .map_err(RequestError::Unusable)?;
        Ok(Wanted {
            key: stored::key(&object["metadata"]),
            kind,
            object,
            manifest,
        })
    }

    /// Says whether it had to write.
    async fn apply(
        &self,
        wanted: &Wanted,
        live: Option<&Composed>,
        manager: &str,
        memo: &mut Memo,
    ) -> Result<bool, RequestError> {
        let (
            Wanted {
                kind,
                key,
                object,
                manifest,
            },
            syncer,
            live,
        ) = (
            wanted,
            &self.pass.controller.syncer,
            live.map(|it| &it.object),
        );
        self.pass.watch(kind, Which::Named(key.clone()));
        let subject = apply::SyncedObject {
            client: self.pass.hub,
            kind,
            manifest,
            written: object,
            manager,
            may_create: true,
        };
        if matches!(live, Some(live) if syncer.is_in_step(&subject, live, memo).await?) {
            return Ok(false);
        }
        syncer.sync(&subject, live, memo).await.map(|_| true)
    }

    async fn collect(
        &self,
        Composed {
            name,
            kind,
            key,
            object,
        }: &Composed,
    ) -> Result<(), Halt> {
        let (hub, uid) = (self.pass.hub, text(&object["metadata"]["uid"]));
        let collected = async {
            let labels =
                json!({COMPOSITE_LABEL: null, CLAIM_NAME_LABEL: null, CLAIM_NAMESPACE_LABEL: null});
            hub.find(
                Request::merge(
                    kind,
                    key,
                    &json!({"metadata": {"uid": uid, "labels": labels}}),
                )
                .metadata_only(),
            )
            .await?;
            apply::delete_exactly(hub, kind, key, uid, Propagation::Foreground).await
        };
        collected.await.map_err(failed(
            COMPOSE,
            format!("delete composed resource {name:?}"),
        ))
    }

    async fn store_references(&mut self, references: Vec<Value>) -> Result<(), RequestError> {
        if self.pass.object["spec"]["resourceRefs"]
            .as_array()
            .map_or(references.is_empty(), |stored| *stored == references)
        {
            return Ok(());
        }
        let body = self.own("spec", json!({"resourceRefs": references}));
        self.pass
            .write(
                Request::apply(
                    &self.pass.mirror().kind,
                    &self.pass.instance.key,
                    body.to_string().into(),
                )
                .manager(MANAGER),
            )
            .await
    }

    async fn store_status(&mut self) -> Result<(), RequestError> {
        let body = self.own("status", self.pass.status.to_json());
        if apply::is_as_applied(&self.pass.object, &body, MANAGER, Some("status")) {
            return Ok(());
        }
        let request = Request::apply(
            &self.pass.mirror().kind,
            &self.pass.instance.key,
            body.to_string().into(),
        );
        self.pass.write(request.status().manager(MANAGER)).await
    }

    /// An apply of one part of the composite. With its UID, that cannot bring back one that has gone.
    fn own(&self, part: &str, content: Value) -> Value {
        let object = &self.pass.object;
        let metadata =
            json!({"name": object["metadata"]["name"], "uid": object["metadata"]["uid"]});
        Value::from_iter([
            ("apiVersion", object["apiVersion"].clone()),
            ("kind", object["kind"].clone()),
            ("metadata", metadata),
            (part, content),
        ])
    }

    /// A result that the last run had too is not told again.
    async fn tell(&mut self, results: &[Remark]) {
        let messages = results
            .iter()
            .map(|it| format!("Pipeline step {:?}: {}", it.step, it.message))
            .collect();
        let told = std::mem::replace(&mut self.pass.memory.told, messages);
        let (pass, key) = (
            &self.pass,
            stored::key(&self.pass.object["spec"]["claimRef"]),
        );
        for (result, message) in results
            .iter()
            .zip(&pass.memory.told)
            .filter(|(_, message)| !told.contains(message))
        {
            let severity = if result.severity == functions::Severity::Normal {
                EventType::Normal
            } else {
                EventType::Warning
            };
            let reason = result
                .reason
                .as_deref()
                .filter(|it| !it.is_empty())
                .unwrap_or(COMPOSE);
            pass.tell(severity, reason, message).await;
            let claims = pass
                .offer
                .claims
                .as_ref()
                .filter(|_| result.for_claim)
                .map(|feed| &feed.mirror);
            if let Some((kind, claim)) =
                claims.and_then(|mirror| Some((&mirror.kind, mirror.get(&key)?.object())))
            {
                let subject = EventSubject {
                    kind,
                    key: &key,
                    uid: text(&claim["metadata"]["uid"]),
                };
                pass.controller
                    .shared
                    .hub
                    .emit_distinct(subject, severity, reason, &result.message)
                    .await;
            }
        }
    }
}
