//! The pass for one Object. It syncs or deletes the target, gathers an [`ObjectReport`] on the way,
//! and then stores that in the status.

mod conclusion;
mod deletion;
mod failure;
mod publish;
mod referents;
mod repairs;
mod report;
mod sync;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use self::failure::{EarlyExit, ObjectStep, StepFailure};
use self::repairs::Repairs;
use self::report::ObjectReport;
use super::ObjectController;
use super::config::ConfigAccess;
use super::object::StoredObject;
use super::policy::ManagementPolicy;
use crate::api::provider_kubernetes::object::{KIND, PAUSED_ANNOTATION};
use crate::api::{Key, Kind, NewerFormat, STATE_ANNOTATION, TargetId};
use crate::apply::Memo;
use crate::client::{Client, Request, RequestError, Session};
use crate::runtime::shared_watches::Interest;
use crate::runtime::{Next, Pace, Turn};
use crate::telemetry::metrics;
use crate::telemetry::redact::Sensitivity;

/// Gives the watch time to show the change that made a pass stale.
const STALE_RETRY: Duration = Duration::from_millis(50);

/// What a pass leaves for the next pass of the same Object.
pub struct ObjectMemory {
    /// The Object's UID at the last pass.
    uid: String,
    /// The Object's generation at the last pass.
    generation: Option<i64>,
    memo: Memo,
    repairs: Repairs,
    /// If the target changes all the time, this Object's passes must not use up the
    /// rate that all Objects share.
    pace: Pace,
}

impl Default for ObjectMemory {
    fn default() -> Self {
        Self {
            uid: String::new(),
            generation: None,
            memo: Memo::default(),
            repairs: Repairs::default(),
            pace: Pace::new(2, 100),
        }
    }
}

/// The cluster that an Object's target is in.
struct TargetCluster {
    config: TargetId,
    session: Arc<Session>,
}

struct ObjectPass<'a> {
    controller: &'a ObjectController,
    hub: &'a Client,
    key: &'a Key,
    /// The reply to each write of the Object replaces this.
    object: Arc<StoredObject>,
    memo: Memo,
    repairs: Repairs,
    /// When a repair that this pass has held back is due, or else when a fight will be over.
    wake_at: Option<Timestamp>,
    /// The resources whose changes should wake the Object after this pass.
    interests: Vec<Interest>,
    report: ObjectReport,
}

pub async fn run(controller: Arc<ObjectController>, key: Key, turn: Turn) -> Next {
    wait_for_rate_limit(&controller, &key, &turn).await;
    let Some(object) = controller.served_object(&key) else {
        controller.memories.remove(&key);
        controller.watches.set(&key, Vec::new());
        return Next::Done;
    };
    let (memo, repairs) = controller
        .memories
        .get_mut(&key)
        .map(|mut memory| (memory.memo.clone(), std::mem::take(&mut memory.repairs)))
        .unwrap_or_default();
    let mut pass = ObjectPass {
        controller: &controller,
        hub: controller.shared.hub.client(turn.priority),
        key: &key,
        object,
        memo,
        repairs,
        wake_at: None,
        interests: Vec::new(),
        report: ObjectReport::default(),
    };

    let began = Instant::now();
    let outcome = pass.reconcile().await;
    let fight = pass.fight();
    if let Some(mut memory) = controller.memories.get_mut(&key) {
        memory.memo = pass.memo.clone();
        memory.repairs = std::mem::take(&mut pass.repairs);
    }
    let failure = match outcome {
        Ok(()) => None,
        Err(EarlyExit::Failed(failure)) => Some(failure),
        Err(EarlyExit::Idle) => return Next::Done,
        Err(EarlyExit::Stale) => return Next::After(STALE_RETRY),
    };
    let has_new_watch = controller
        .watches
        .set(&key, std::mem::take(&mut pass.interests));
    if failure.is_none() {
        time_delivery(&controller, &key, began);
    }
    let next = pass.conclude(failure.or(fight)).await;
    if has_new_watch {
        // The resource may have changed after this pass read it, and before the watch began.
        return Next::After(Duration::ZERO);
    }
    next
}

async fn wait_for_rate_limit(controller: &ObjectController, key: &Key, turn: &Turn) {
    let delay = reserve_pass(controller, key);
    if delay.is_zero() {
        return;
    }
    // An edit must not wait. Any wake-up of the Object may be an edit, so it cuts the delay short.
    let woken = async {
        turn.superseded.cancelled().await;
        tokio::time::sleep(Duration::from_millis(500)).await;
    };
    tokio::select! {
        () = woken => {}
        () = tokio::time::sleep(delay) => {}
    }
}

/// How long this pass has to wait. That of a new Object or a new generation never does.
fn reserve_pass(controller: &ObjectController, key: &Key) -> Duration {
    let Some(object) = controller.served_object(key) else {
        return Duration::ZERO;
    };
    let mut memory = controller.memories.entry(key.clone()).or_default();
    let is_edited = memory.uid != object.uid() || memory.generation != object.metadata.generation;
    object.uid().clone_into(&mut memory.uid);
    memory.generation = object.metadata.generation;
    if is_edited {
        // The edit may be what ends a fight.
        memory.repairs = Repairs::default();
    }
    if is_edited || object.is_new() {
        return Duration::ZERO;
    }
    memory.pace.reserve().max(controller.pace.lock().reserve())
}

/// A pass that succeeds has delivered any edit that came before it `began`.
fn time_delivery(controller: &ObjectController, key: &Key, began: Instant) {
    let delivered = controller
        .undelivered_edits
        .remove_if(key, |_, edited| *edited < began);
    if let Some((_, edited)) = delivered {
        metrics::DELIVERY_DURATION
            .with_label_values(&[KIND])
            .observe(edited.elapsed().as_secs_f64());
    }
}

impl ObjectPass<'_> {
    async fn reconcile(&mut self) -> Result<(), EarlyExit> {
        let policy = self.policy()?;
        if self.object.is_deleting() {
            self.delete(policy).await
        } else {
            self.sync(policy).await
        }
    }

    /// What to report for as long as repairs are slowed down.
    fn fight(&mut self) -> Option<StepFailure> {
        let fight = self.repairs.fight(Timestamp::now())?;
        self.wake_at.get_or_insert(fight.ends);
        let advice = "stop that, or take what it changes out of the manifest";
        Some(ObjectStep::Repair.failed(format_args!("{fight}; {advice}")))
    }

    /// Fails if the Object is paused, its record cannot be read, or its policy is invalid.
    fn policy(&self) -> Result<ManagementPolicy, StepFailure> {
        if let Some(newer) = NewerFormat::of(self.object.annotation(STATE_ANNOTATION)) {
            return Err(ObjectStep::Observe.failed(newer));
        }
        if self.object.annotation(PAUSED_ANNOTATION) == Some("true") {
            let cause = format!("the annotation {PAUSED_ANNOTATION} is \"true\"");
            return Err(ObjectStep::Pause.failed(cause));
        }
        match ManagementPolicy::of(&self.object.spec) {
            Ok(Some(policy)) => Ok(policy),
            Ok(None) => Err(ObjectStep::Pause.failed("spec.managementPolicies is empty")),
            Err(error) => Err(ObjectStep::Policy.failed(error)),
        }
    }

    fn connect(&self) -> Result<TargetCluster, EarlyExit> {
        match self
            .controller
            .access(self.key, &self.object.spec.provider_config_ref)
        {
            ConfigAccess::Open { config, session } => Ok(TargetCluster { config, session }),
            ConfigAccess::Closed(cause) => Err(ObjectStep::Connect.failed(cause).into()),
            ConfigAccess::Pending => Err(EarlyExit::Idle),
        }
    }

    /// Describes a failed request to the target's cluster. If the cluster did not answer, this also
    /// asks for a probe of the config.
    fn remote_failure(
        &self,
        step: ObjectStep,
        cluster: &TargetCluster,
        error: &RequestError,
    ) -> StepFailure {
        if let RequestError::Unreachable(_) = error {
            self.controller.request_probe(&cluster.config);
            return ObjectStep::Connect.failed(format_args!("{}: {error}", cluster.config));
        }
        StepFailure {
            quotes_server: error.code().is_some(),
            ..step.failed(error)
        }
    }

    /// The Object's own kind.
    fn kind(&self) -> &Kind {
        &self.controller.objects.of(self.key).kind
    }

    /// Sends a patch of the Object itself.
    async fn write(&mut self, request: Request) -> Result<(), EarlyExit> {
        // A refusal could quote the manifest or the target.
        let request = request.sensitivity(Sensitivity::Confidential);
        match self
            .controller
            .objects
            .of(self.key)
            .write(self.hub, request)
            .await
        {
            Ok(written) => {
                self.object = written.object;
                Ok(())
            }
            Err(error) if error.is_stale() => Err(EarlyExit::Stale),
            Err(error) => Err(ObjectStep::Store.failed(error).into()),
        }
    }
}
