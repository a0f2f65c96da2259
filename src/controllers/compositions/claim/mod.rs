//! The pass for one claim: it binds one composite, keeps the two in step, and copies the
//! composite's status and connection Secret.

mod deletion;
mod secret;
mod sync;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use self::sync::{ClaimBinding, ClaimSyncRules};
use super::instance::{
    BIND_REASON, InstanceError, InstanceHalt, InstanceId, InstancePass, InstanceStatus,
    InstanceStep, PassEnding, failed,
};
use super::object_json::uid;
use super::served::MirroredInstance;
use super::{CompositionController, PATCH_MANAGER};
use crate::api::Key;
use crate::api::crossplane::xrd::UpdatePolicy;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::READY;
use crate::apply::{self, shape};
use crate::client::{Request, RequestError};
use crate::runtime::{Backoff, EventType, Mirror, Next, Priority};

/// The field manager under which a claim applies its composite.
const MANAGER: &str = "apiextensions.crossplane.io/claim";
const FINALIZER: &str = "finalizer.apiextensions.crossplane.io";
/// How many random names are tried for a new composite.
const NAME_TRIES: usize = 10;

pub async fn run(controller: Arc<CompositionController>, id: InstanceId) -> Next {
    let Some(instance) = InstancePass::begin(&controller, &id, Side::Claim).await else {
        return Next::Done;
    };
    // Until the composites are listed, one that is bound to this claim could be overlooked. A claim
    // that is being deleted need not wait for that if it names its composite.
    let may_skip_wait =
        instance.is_deleting() && instance.object["spec"]["resourceRef"].is_object();
    if !instance.served.composites.mirror.is_synced() && !may_skip_wait {
        let next = Next::After(Duration::from_secs(1));
        return instance.end(PassEnding::Finished(next)).await;
    }
    let xrd = &instance.xrd.spec;
    let rules = ClaimSyncRules {
        is_enforced: xrd.enforced_composition_ref.is_some(),
        is_manual_by_default: xrd.default_composition_update_policy == UpdatePolicy::Manual,
        is_server_side: controller.options.server_side_claims,
    };
    let mut pass = ClaimPass { instance, rules };
    let outcome = Box::pin(pass.reconcile()).await;
    let mut ending = pass.instance.record(outcome).await;
    if pass.instance.should_store_status(&ending)
        && let Err(error) = pass.store_status().await
    {
        tracing::warn!(%error, "cannot write the claim's status");
        ending = PassEnding::Finished(Next::Retry(Backoff::Object));
    }
    pass.instance.end(ending).await
}

struct ClaimPass<'a> {
    instance: InstancePass<'a>,
    rules: ClaimSyncRules,
}

/// Where the name of a claim's composite comes from.
#[derive(Clone, Copy)]
enum NameOrigin {
    /// The claim names it, or it is bound to the claim.
    Reference,
    /// This pass has generated it, and has seen that no composite has it.
    Generated,
}

impl ClaimPass<'_> {
    async fn reconcile(&mut self) -> Result<Next, InstanceHalt> {
        self.instance.halt_if_paused()?;
        if let Some(name) = self.composite_name() {
            return self.reconcile_in_turn(name, NameOrigin::Reference).await;
        }
        if self.instance.is_deleting() {
            return self.release().await;
        }
        let name = self.free_name().await?;
        self.reconcile_in_turn(name, NameOrigin::Generated).await
    }

    /// The name of the claim's composite. `None` if it has none yet.
    ///
    /// A composite that is bound to the claim wins over `spec.resourceRef`. `kubectl replace` drops
    /// that reference, and an edit of it must not leave a composite behind.
    fn composite_name(&self) -> Option<String> {
        let instance = &self.instance;
        let reference = instance.object["spec"]["resourceRef"]["name"].as_str();
        let named = reference.filter(|name| !name.is_empty());
        let bound = instance.served.composite_bound_to(&instance.id.key, named);
        bound.or(named.map(str::to_owned))
    }

    async fn free_name(&self) -> Result<String, InstanceHalt> {
        for _ in 0..NAME_TRIES {
            let name = sync::new_name(&self.instance.id.key.name);
            let existing = self
                .read_composite(&Key::cluster_scoped(&name))
                .await
                .map_err(failed(InstanceStep::NameComposite))?;
            if existing.is_null() {
                return Ok(name);
            }
        }
        Err(InstanceError::NoFreeName.into())
    }

    /// Works on the composite while no other claim does.
    async fn reconcile_in_turn(
        &mut self,
        composite_name: String,
        origin: NameOrigin,
    ) -> Result<Next, InstanceHalt> {
        let composite = self.composite_id(Key::cluster_scoped(composite_name));
        let locks = &self.instance.controller.binding_locks;
        // This is a statement of its own, so that the map's guard is not held during the wait.
        let lock = Arc::clone(&locks.entry(composite.clone()).or_default());
        let turn = lock.lock_owned().await;
        let outcome = self.reconcile_with(&composite.key, origin).await;
        drop(turn);
        locks.remove_if(&composite, |_, lock| Arc::strong_count(lock) == 1);
        outcome
    }

    async fn reconcile_with(
        &mut self,
        key: &Key,
        origin: NameOrigin,
    ) -> Result<Next, InstanceHalt> {
        let live = match origin {
            NameOrigin::Generated => Value::Null,
            NameOrigin::Reference => self
                .read_composite(key)
                .await
                .map_err(failed(InstanceStep::ReadComposite))?,
        };
        let binding = sync::binding(&self.instance.object, &live);
        if self.instance.is_deleting() {
            return match binding {
                ClaimBinding::Bound | ClaimBinding::NoComposite => self.delete(key, &live).await,
                ClaimBinding::Unbound | ClaimBinding::Refused(_) => self.release().await,
            };
        }
        if let ClaimBinding::Refused(refusal) = binding {
            let message = "Claim is not bound to a composite resource";
            self.instance.status.set(READY, false, "Waiting", message);
            let composite = key.name.clone();
            return Err(InstanceError::CannotBind { composite, refusal }.into());
        }

        // The claim names its composite before that exists, so that neither a crash nor a stale
        // read can lead to a second one.
        let kind = &self.composites().kind;
        let patch = sync::claim_patch(&self.instance.object, &live, kind, &key.name, self.rules);
        self.instance
            .update_with_finalizer(patch, FINALIZER)
            .await
            .map_err(failed(InstanceStep::UpdateClaim))?;
        let live = self
            .sync_composite(key, live)
            .await
            .map_err(failed(InstanceStep::ApplyComposite))?;
        if !matches!(binding, ClaimBinding::Bound) {
            let message = "Successfully bound composite resource";
            self.instance
                .emit(EventType::Normal, BIND_REASON, message)
                .await;
        }

        let composite_status = InstanceStatus::read(&live, self.instance.xrd.spec.scope);
        self.copy_status(&composite_status);
        if composite_status.is_true(READY) {
            self.propagate_details(&live).await?;
            self.instance.status.set(READY, true, "Available", "");
        } else {
            let message = "Claim is waiting for composite resource to become Ready";
            self.instance.status.set(READY, false, "Waiting", message);
        }
        Ok(Next::Done)
    }

    /// Copies the composite's user fields, and the conditions that a function meant for the claim.
    fn copy_status(&mut self, composite: &InstanceStatus) {
        let status = &mut self.instance.status;
        // Under merge patches, a field that has left the composite stays on the claim.
        let mut fields = if self.rules.is_server_side {
            json!({})
        } else {
            status.user_fields.clone().into()
        };
        shape::merge(&mut fields, composite.user_fields.clone().into());
        status.set_user_fields(&fields);
        for condition in &composite.conditions {
            if composite.claim_condition_types.contains(&condition.type_) {
                status.put(condition.clone());
            }
        }
    }

    /// Writes the status, unless the claim has it already.
    async fn store_status(&mut self) -> Result<(), RequestError> {
        let instance = &mut self.instance;
        let status = instance.status.to_json();
        if status == instance.object["status"] {
            return Ok(());
        }
        let uid = uid(&instance.object);
        let request = Request::replace_status(instance.kind(), &instance.id.key, uid, &status);
        instance.write(request).await
    }

    fn composites(&self) -> &Mirror<MirroredInstance> {
        &self.instance.served.composites.mirror
    }

    fn composite_id(&self, key: Key) -> InstanceId {
        InstanceId::new(&self.instance.id.xrd, key)
    }

    /// The composite, or null if it does not exist. The mirror may lag, so only the server can say
    /// that.
    async fn read_composite(&self, key: &Key) -> Result<Value, RequestError> {
        let mirror = self.composites();
        if let Some(composite) = mirror.get(key) {
            return Ok(composite.object());
        }
        match mirror.read_live(self.instance.client, key).await? {
            Some(read) => Ok(read.object.object()),
            None => Ok(Value::Null),
        }
    }

    /// Creates or updates the composite, and returns it. `live` is null if it does not exist.
    async fn sync_composite(&self, key: &Key, live: Value) -> Result<Value, RequestError> {
        let claim = &self.instance.object;
        let kind = &self.composites().kind;
        let desired = sync::desired_composite(claim, &live, kind, &key.name, self.rules);
        if self.rules.is_server_side {
            self.apply_composite(key, live, desired).await
        } else {
            self.patch_composite(key, live, &desired).await
        }
    }

    async fn patch_composite(
        &self,
        key: &Key,
        live: Value,
        desired: &Value,
    ) -> Result<Value, RequestError> {
        let kind = &self.composites().kind;
        let request = if live.is_null() {
            Request::create(kind, "", desired.to_string())
        } else if sync::is_merged(&live, desired) {
            return Ok(live);
        } else {
            Request::merge(kind, key, desired)
        };
        self.write_composite(key, request.manager(PATCH_MANAGER))
            .await
    }

    async fn apply_composite(
        &self,
        key: &Key,
        mut live: Value,
        mut desired: Value,
    ) -> Result<Value, RequestError> {
        let kind = &self.composites().kind;
        if !apply::is_as_applied(&live, &desired, MANAGER, None) {
            // With a UID, the apply cannot hit a composite that has taken this one's place.
            if let Some(uid) = live["metadata"].get("uid") {
                desired["metadata"]["uid"] = uid.clone();
            }
            let request = Request::apply(kind, key, desired.to_string().into());
            live = self.write_composite(key, request.manager(MANAGER)).await?;
        }
        let Some(patch) = sync::legacy_managers_patch(&live) else {
            return Ok(live);
        };
        self.write_composite(key, Request::merge(kind, key, &patch))
            .await
    }

    /// Sends a write to the composite, and returns the composite.
    async fn write_composite(&self, key: &Key, request: Request) -> Result<Value, RequestError> {
        let client = self.instance.client;
        let written = self.composites().write(client, request).await?;
        // The mirror does not wake a composite for a write of ours.
        let queue = &self.instance.controller.composite_queue;
        queue.wake(self.composite_id(key.clone()), Priority::Normal);
        Ok(written.object.object())
    }
}
