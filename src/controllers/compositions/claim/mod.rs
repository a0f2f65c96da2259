//! The pass for one claim: bind one composite, keep both in step, and hand on its connection Secret.

mod sync;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use self::sync::Rules;
use super::instance::{Halt, Instance, Pass, Status, failed};
use super::stored::{self, controller_of, text};
use super::{Controller, PATCH_MANAGER, UNKNOWN_MANAGER};
use crate::api::crossplane::xrd::UpdatePolicy;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::READY;
use crate::api::{Key, Propagation, builtin};
use crate::apply::{self, shape};
use crate::client::{Request, RequestError};
use crate::controllers::connection_secret::Others;
use crate::runtime::{Backoff, EventType, Next, Priority};

const MANAGER: &str = "apiextensions.crossplane.io/claim";
const FINALIZER: &str = "finalizer.apiextensions.crossplane.io";
const BIND: &str = "BindCompositeResource";
const DELETE: &str = "DeleteCompositeResource";
const PROPAGATE: &str = "PropagateConnectionSecret";
const NAME_TRIES: usize = 10;

pub async fn run(controller: Arc<Controller>, instance: Instance) -> Next {
    let Some(pass) = Pass::begin(&controller, &instance, Side::Claim).await else {
        return Next::Done;
    };
    // Until the composites are listed, one that is bound to this claim could be overlooked.
    let can_go = pass.is_deleting() && pass.object["spec"]["resourceRef"].is_object();
    if !pass.offer.composites.mirror.is_synced() && !can_go {
        return pass.end(Some(Next::After(Duration::from_secs(1)))).await;
    }
    let rules = Rules {
        is_manual_by_default: pass.xrd.spec.default_composition_update_policy
            == UpdatePolicy::Manual,
        is_enforced: pass.xrd.spec.enforced_composition_ref.is_some(),
        is_server_side: controller.options.server_side_claims,
    };
    let mut claim = Claim { pass, rules };
    let outcome = Box::pin(claim.work()).await;
    let mut pass = claim.pass;
    let mut next = pass.note(outcome).await;
    let status = pass.status.to_json();
    if next.is_some() && !pass.is_released && status != pass.object["status"] {
        let request = Request::replace_status(
            &pass.mirror().kind,
            &instance.key,
            text(&pass.object["metadata"]["uid"]),
            &status,
        );
        if let Err(error) = pass.write(request).await {
            tracing::warn!(%error, "cannot write the claim's status");
            next = Some(Next::Retry(Backoff::Object));
        }
    }
    pass.end(next).await
}

struct Claim<'a> {
    pass: Pass<'a>,
    rules: Rules,
}

impl Claim<'_> {
    async fn work(&mut self) -> Result<Next, Halt> {
        self.pass.check_pause()?;
        let named = self.pass.object["spec"]["resourceRef"]["name"]
            .as_str()
            .filter(|name| !name.is_empty());
        // `kubectl replace` drops the reference, and an edit of it must not leave a composite behind.
        let bound = self
            .pass
            .offer
            .composites
            .bound_to(&self.pass.instance.key, named);
        let named = bound.or(named.map(str::to_owned));
        let is_new = named.is_none();
        let key = Key::cluster_scoped(match named {
            None if self.pass.is_deleting() => return self.release().await,
            None => self.free_name().await?,
            Some(name) => name,
        });
        let (turns, composite) = (
            &self.pass.controller.binding_turns,
            Instance {
                xrd: self.pass.instance.xrd.clone(),
                key: key.clone(),
            },
        );
        // Apart from the wait, through which the map's guard must not be held.
        let turn = Arc::clone(&turns.entry(composite.clone()).or_default());
        let turn = turn.lock_owned().await;
        let outcome = self.work_on(&key, is_new).await;
        drop(turn);
        turns.remove_if(&composite, |_, turn| Arc::strong_count(turn) == 1);
        outcome
    }

    async fn work_on(&mut self, key: &Key, is_new: bool) -> Result<Next, Halt> {
        let live = if is_new {
            Value::Null
        } else {
            self.read(key)
                .await
                .map_err(failed(BIND, "read the composite"))?
        };
        let is_unbound = !live.is_null() && live["spec"]["claimRef"].is_null();
        let refusal = match (
            sync::other_claim(&self.pass.object, &live),
            controller_of(&live),
        ) {
            (Some(other), _) => Some(format!("bound to claim {other:?}")),
            (None, Some(owner)) if is_unbound => Some(format!(
                "it is a part of {} {}",
                text(&owner["kind"]),
                owner["name"]
            )),
            _ => None,
        };
        if self.pass.is_deleting() {
            return if refusal.is_some() || is_unbound {
                self.release().await
            } else {
                self.delete(key, &live).await
            };
        }
        if let Some(why) = refusal {
            let message = format!(
                "refusing to operate on composite resource {:?} that is not bound to this claim: {why}",
                key.name
            );
            self.pass.status.set(
                READY,
                false,
                "Waiting",
                "Claim is not bound to a composite resource",
            );
            return Err(Halt::Refused(BIND, message));
        }

        // The claim names its composite before that exists, so neither a crash nor a stale read can yield two.
        let kind = self.pass.offer.composites.mirror.kind.clone();
        let change = sync::back_to_claim(&self.pass.object, &live, &kind, &key.name, self.rules);
        self.pass
            .update(change, (FINALIZER, true))
            .await
            .map_err(failed(BIND, "update the claim"))?;
        let was_bound = !live.is_null() && !is_unbound;
        let live = self
            .sync(key, live)
            .await
            .map_err(failed(BIND, "apply the composite"))?;
        if !was_bound {
            self.pass
                .tell(
                    EventType::Normal,
                    BIND,
                    "Successfully bound composite resource",
                )
                .await;
        }

        let (theirs, status) = (Status::read(&live), &mut self.pass.status);
        let mut user = if self.rules.is_server_side {
            json!({})
        } else {
            status.user.clone().into()
        };
        shape::merge(&mut user, theirs.user.clone().into());
        status.user = Status::users_part(&user);
        for condition in theirs
            .conditions
            .iter()
            .filter(|it| theirs.claim_condition_types.contains(&it.type_))
        {
            status.put(condition.clone());
        }
        if theirs.is_ready() {
            self.propagate(&live).await?;
            self.pass.status.set(READY, true, "Available", "");
        } else {
            status.set(
                READY,
                false,
                "Waiting",
                "Claim is waiting for composite resource to become Ready",
            );
        }
        self.pass.check_stores().map(|()| Next::Done)
    }

    /// Null if there is none. Only the server can say that.
    async fn read(&self, key: &Key) -> Result<Value, RequestError> {
        let mirror = &self.pass.offer.composites.mirror;
        let doc = match mirror.get(key) {
            None => mirror
                .read_live(self.pass.hub, key)
                .await?
                .map(|it| it.object),
            doc => doc,
        };
        Ok(doc.map(|doc| doc.object()).unwrap_or_default())
    }

    async fn free_name(&self) -> Result<String, Halt> {
        for name in
            std::iter::repeat_with(|| sync::new_name(&self.pass.instance.key.name)).take(NAME_TRIES)
        {
            if self
                .read(&Key::cluster_scoped(&name))
                .await
                .map_err(failed(BIND, "name the composite"))?
                .is_null()
            {
                return Ok(name);
            }
        }
        Err(Halt::Failed(
            BIND,
            "cannot find a free name for the composite".into(),
        ))
    }

    /// Creates or updates the composite, and returns it.
    async fn sync(&self, key: &Key, mut live: Value) -> Result<Value, RequestError> {
        let kind = &self.pass.offer.composites.mirror.kind;
        let mut wanted = sync::composite(&self.pass.object, &live, kind, &key.name, self.rules);
        if !self.rules.is_server_side {
            let request = match live {
                Value::Null => Request::create(kind, "", wanted.to_string()),
                _ if is_merged(&live, &wanted) => return Ok(live),
                _ => Request::merge(kind, key, &wanted),
            };
            return self.write(key, request.manager(PATCH_MANAGER)).await;
        }

        if !apply::is_as_applied(&live, &wanted, MANAGER, None) {
            // With a UID, the apply cannot hit a composite that has taken this one's place.
            if let Some(uid) = live["metadata"].get("uid") {
                wanted["metadata"]["uid"] = uid.clone();
            }
            live = self
                .write(
                    key,
                    Request::apply(kind, key, wanted.to_string().into()).manager(MANAGER),
                )
                .await?;
        }
        match sync::upgrade(&live) {
            Some(patch) => self.write(key, Request::merge(kind, key, &patch)).await,
            None => Ok(live),
        }
    }

    async fn write(&self, key: &Key, request: Request) -> Result<Value, RequestError> {
        let written = self
            .pass
            .offer
            .composites
            .mirror
            .write(self.pass.hub, request)
            .await?;
        let composite = Instance {
            xrd: self.pass.instance.xrd.clone(),
            key: key.clone(),
        };
        self.pass
            .controller
            .composite_queue
            .wake(composite, Priority::Normal);
        Ok(written.object.object())
    }

    async fn propagate(&mut self, live: &Value) -> Result<(), Halt> {
        let Some((from, to)) = live["spec"]
            .get("writeConnectionSecretToRef")
            .map(stored::key)
            .zip(self.secret_key())
        else {
            return Ok(());
        };
        let copied = async {
            let source = self.pass.secret(&from).await?.ok_or_else(|| {
                RequestError::Unusable("the composite's Secret does not exist".into())
            })?;
            // Without this, a claim could be used to read any Secret.
            let mut owners = source.metadata.owner_references.iter().flatten();
            if !owners
                .any(|owner| owner.controller == Some(true) && owner.uid == live["metadata"]["uid"])
            {
                return Err(RequestError::Unusable(
                    "cannot establish control of existing connection secret".into(),
                ));
            }
            self.pass
                .publish(&to, &source.data.unwrap_or_default(), Others::Go)
                .await
        };
        if copied.await.map_err(failed(
            PROPAGATE,
            format!("propagate connection details to Secret {}", to.name),
        ))? {
            self.pass
                .tell(
                    EventType::Normal,
                    PROPAGATE,
                    "Successfully propagated connection details from composite resource",
                )
                .await;
        }
        Ok(())
    }

    fn secret_key(&self) -> Option<Key> {
        Some(
            self.pass
                .instance
                .key
                .sibling(self.pass.object["spec"]["writeConnectionSecretToRef"]["name"].as_str()?),
        )
    }

    async fn delete(&mut self, key: &Key, live: &Value) -> Result<Next, Halt> {
        let pass = &mut self.pass;
        pass.status.set(READY, false, "Deleting", "");
        let is_foreground = pass.object["spec"]["compositeDeletePolicy"] == "Foreground";
        if live.is_null() {
            return self.release().await;
        } else if live["metadata"]["deletionTimestamp"].is_null() {
            // A claim that goes with its CRD, or to another hub, has not been withdrawn by anyone.
            let intent = pass
                .controller
                .shared
                .hub
                .confirm_deletion(&pass.mirror().kind, &apply::metadata(&pass.object))
                .await
                .map_err(failed(DELETE, "read the claim's CRD"))?;
            if intent.is_incidental() {
                return self.release().await;
            }
            let propagation = if is_foreground {
                Propagation::Foreground
            } else {
                Propagation::Background
            };
            let deleted = apply::delete_exactly(
                pass.hub,
                &pass.offer.composites.mirror.kind,
                key,
                text(&live["metadata"]["uid"]),
                propagation,
            );
            deleted
                .await
                .map_err(failed(DELETE, "delete the composite"))?;
            pass.tell(
                EventType::Normal,
                DELETE,
                "Successfully deleted composite resource",
            )
            .await;
        }
        // The composite's going wakes us.
        if is_foreground {
            Ok(Next::Done)
        } else {
            self.release().await
        }
    }

    /// Deletes the claim's Secret, which the garbage collector could take a while to notice, and lets the claim go.
    async fn release(&mut self) -> Result<Next, Halt> {
        let is_orphaning = self.pass.object["metadata"]["finalizers"]
            .as_array()
            .is_some_and(|it| it.contains(&"orphan".into()));
        let unpublished = async {
            let Some(key) = self.secret_key().filter(|_| !is_orphaning) else {
                return Ok(());
            };
            let metadata = self.pass.secret(&key).await?.unwrap_or_default().metadata;
            if !metadata.owner_references.iter().flatten().any(|it| {
                it.controller == Some(true) && it.uid == self.pass.object["metadata"]["uid"]
            }) {
                return Ok(());
            }
            apply::delete_exactly(
                self.pass.hub,
                &builtin::SECRET,
                &key,
                &metadata.uid.unwrap_or_default(),
                Propagation::Background,
            )
            .await
        };
        unpublished
            .await
            .map_err(failed(DELETE, "delete the connection Secret"))?;
        self.pass
            .release(FINALIZER)
            .await
            .map_err(failed(DELETE, "remove the finalizer"))
    }
}

/// Whether `wanted`, as a merge patch, would change nothing.
fn is_merged(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, field)| is_merged(&live[key], field)),
        other => live == other,
    }
}
