//! Making a target match its Object's manifest.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::failure::{EarlyExit, ObjectStep, StepFailure};
use super::referents::{ExistingReferents, ReferentFinalizer};
use super::report::ObjectReadiness;
use super::{ObjectPass, TargetCluster, repairs};
use crate::api::Kind;
use crate::api::provider_kubernetes::object::{ReadinessPolicy, Referent};
use crate::apply::{self, SyncedObject, Syncer, shape};
use crate::client::Request;
use crate::controllers::objects::at_provider;
use crate::controllers::objects::object::identity;
use crate::controllers::objects::policy::ManagementPolicy;
use crate::controllers::objects::readiness::{self, TargetReadiness, TargetSync};
use crate::controllers::objects::record::ObjectRecord;
use crate::controllers::objects::references::{self, Resolution};
use crate::controllers::objects::resource::{self, ResourceAddress, ResourceError};
use crate::payload::{Manifest, Sensitivity};
use crate::runtime::shared_watches::{Interest, WatchedKind, Which};
use crate::runtime::{EventType, Workers};

/// For readiness queries, each of which may take tens of megabytes.
static QUERY_WORKERS: Workers = Workers::new(4);

/// The target as it is wanted, and as it was found.
struct TargetObservation {
    cluster: TargetCluster,
    kind: Kind,
    target: Referent,
    manifest: Manifest,
    /// `None` if the target does not exist.
    live: Option<Value>,
}

/// The target after the writes that the policy allows.
enum ConvergedTarget {
    /// It does not exist, and may not be created now.
    Absent,
    Present {
        live: Value,
        sync: TargetSync,
    },
}

impl ObjectPass<'_> {
    pub(super) async fn sync(&mut self, policy: ManagementPolicy) -> Result<(), EarlyExit> {
        let (resolution, referents) = self.resolve_references().await?;
        // The referents are recorded and get their finalizers even if the target cannot be read.
        let observation = self.observe(policy, &resolution).await;
        self.record_intent(policy, observation.as_ref().ok(), &referents)
            .await?;
        let observation = observation?;

        match self
            .converge(policy, &observation, &resolution.manifest)
            .await
        {
            Ok(ConvergedTarget::Present { live, sync }) => {
                self.report_target(live, sync, &resolution).await;
                if sync == TargetSync::Outdated {
                    return Ok(self.ensure_connection_secret().await?);
                }
                match self.read_details(&observation.cluster).await {
                    Ok(details) => Ok(self.publish(&details).await?),
                    Err(failure) => {
                        self.ensure_connection_secret().await?;
                        Err(failure.into())
                    }
                }
            }
            Ok(ConvergedTarget::Absent) => Ok(self.ensure_connection_secret().await?),
            Err(failure) => {
                match observation.live {
                    Some(live) => {
                        self.report_target(live, TargetSync::Outdated, &resolution)
                            .await;
                    }
                    None => self.report.ready = Some(ObjectReadiness::Creating),
                }
                self.ensure_connection_secret().await?;
                Err(failure.into())
            }
        }
    }

    /// Reads the target that the patched manifest names.
    async fn observe(
        &mut self,
        policy: ManagementPolicy,
        resolution: &Resolution,
    ) -> Result<TargetObservation, EarlyExit> {
        let step = ObjectStep::Observe;
        let cluster = self.connect()?;
        if !resolution.blockers.is_empty() {
            let blockers = resolution.blockers.join("; ");
            let cause = format!("cannot resolve resource references: {blockers}");
            return Err(step.failed(cause).into());
        }
        let sensitivity = Sensitivity::confidential_if(!resolution.secrets.is_empty());
        let manifest =
            Manifest::named(resolution.manifest.clone(), self.object.name(), sensitivity)
                .map_err(|error| step.failed(format_args!("spec.forProvider.manifest: {error}")))?;

        let named = identity(&manifest.object());
        let address = resource::locate(&cluster.session, &named).await;
        let address = address.map_err(|error| match error {
            ResourceError::Request(error) => self.remote_failure(step, &cluster, &error),
            error => step.failed(error),
        })?;
        if self.object.spec.watch {
            self.watch_target(&cluster, &address);
        }
        let live = resource::read(&cluster.session, &address)
            .await
            .map_err(|error| self.remote_failure(step, &cluster, &error))?;
        if live.is_none() && !policy.create && !policy.tolerates_absence {
            return Err(step.failed("external resource does not exist").into());
        }
        Ok(TargetObservation {
            cluster,
            kind: address.kind,
            target: Referent {
                namespace: address.key.namespace,
                ..named
            },
            manifest,
            live,
        })
    }

    fn watch_target(&mut self, cluster: &TargetCluster, address: &ResourceAddress) {
        let channel = WatchedKind {
            config: Some(cluster.config.clone()),
            kind: address.kind.clone(),
            within: (cluster.session.client.account.clone())
                .map(|account| (account, address.key.namespace.clone())),
        };
        if let Some(cause) = self.controller.watches.trouble(&channel) {
            let note = format!("the target is polled, since it cannot be watched: {cause}");
            self.report.notes.push(note);
        }
        self.interests.push(Interest {
            channel,
            which: Which::Named(address.key.clone()),
            session: Some(Arc::clone(&cluster.session)),
        });
    }

    /// Records the target and the referents on the Object before either is changed, and moves the
    /// reference finalizers to match.
    ///
    /// A finalizer is removed before its referent leaves the record, and added after its referent
    /// is in the record, so that a crash leaves none that the Object does not know of.
    async fn record_intent(
        &mut self,
        policy: ManagementPolicy,
        observation: Option<&TargetObservation>,
        existing: &ExistingReferents,
    ) -> Result<(), EarlyExit> {
        let object = Arc::clone(&self.object);
        let mut record = ObjectRecord::of(self.key, &object);
        let mut has_moved = false;
        if let Some(TargetObservation {
            target, cluster, ..
        }) = observation
        {
            let generation = object.metadata.generation.unwrap_or_default();
            has_moved = record.set_target(target.clone(), cluster.config.to_string(), generation);
            record.kept = !policy.delete;
        }

        let listed = references::listed(&object.spec);
        let mut dropped = record.referents.clone();
        dropped.retain(|referent| !listed.contains(referent));
        for referent in &dropped {
            self.remove_reference_finalizer(referent).await?;
            record.referents.remove(referent);
        }
        record.referents.extend(existing.keys().cloned());

        let needs_record =
            record.target.is_some() || !record.referents.is_empty() || !dropped.is_empty();
        if needs_record && let Some(patch) = record.patch(&object) {
            self.write(Request::merge(self.kind(), self.key, &patch))
                .await?;
        }
        for (referent, finalizer) in existing {
            // A dropped reference may have named, in another API version, a resource that is still
            // listed. That resource has then just lost its finalizer.
            if *finalizer == ReferentFinalizer::Absent || !dropped.is_empty() {
                self.add_reference_finalizer(referent).await?;
            }
        }

        if let Some(note) = record.abandonment_note() {
            if has_moved {
                self.report.add_event(
                    EventType::Warning,
                    "AbandonedExternalResource",
                    note.clone(),
                );
            }
            self.report.notes.push(note);
        }
        Ok(())
    }

    /// Creates or updates the target, as far as the policy allows.
    async fn converge(
        &mut self,
        policy: ManagementPolicy,
        observation: &TargetObservation,
        written: &Value,
    ) -> Result<ConvergedTarget, StepFailure> {
        let TargetObservation {
            cluster,
            kind,
            target,
            manifest,
            live,
        } = observation;
        let manager = apply::manager("provider-kubernetes", self.object.name());
        let subject = SyncedObject {
            client: &cluster.session.client,
            kind,
            manifest,
            written,
            manager: &manager,
            may_create: policy.create,
        };
        if let Some(live) = live {
            let sync = self.compare(policy, cluster, &subject, live).await?;
            if sync == TargetSync::UpToDate {
                self.repairs.record_match(manifest);
            }
            if sync == TargetSync::UpToDate || !policy.update || self.holds_back(manifest) {
                return Ok(ConvergedTarget::Present {
                    live: live.clone(),
                    sync,
                });
            }
        } else if !policy.create {
            return Ok(ConvergedTarget::Absent);
        } else if self.holds_back(manifest) {
            self.report.ready = Some(ObjectReadiness::Creating);
            return Ok(ConvergedTarget::Absent);
        }

        let step = if live.is_some() {
            ObjectStep::Update
        } else {
            ObjectStep::Create
        };
        let syncer = &self.controller.syncer;
        let reply = syncer.sync(&subject, live.as_ref(), &mut self.memo).await;
        let reply = reply.map_err(|error| self.remote_failure(step, cluster, &error))?;
        let is_ours = |name: &str| {
            name == manager || matches!(syncer, Syncer::Patching { manager } if manager == name)
        };
        let opponent = live
            .as_ref()
            .and_then(|live| repairs::opponent(live, &reply, is_ours));
        self.repairs
            .record_write(manifest, opponent, Timestamp::now());
        if live.is_some() {
            let message = format!("Updated {target}");
            self.report
                .add_event(EventType::Normal, "UpdatedExternalResource", message);
        } else {
            let message = format!("Created {target}");
            self.report
                .add_event(EventType::Normal, "CreatedExternalResource", message);
        }
        Ok(ConvergedTarget::Present {
            live: reply,
            sync: TargetSync::UpToDate,
        })
    }

    /// Whether the write is a repair that has to wait. The Object is then woken when it is due.
    fn holds_back(&mut self, manifest: &Manifest) -> bool {
        self.wake_at = self.repairs.paused_until(manifest, Timestamp::now());
        self.wake_at.is_some()
    }

    /// Compares the target with the manifest, and notes a difference that will not be corrected.
    async fn compare(
        &mut self,
        policy: ManagementPolicy,
        cluster: &TargetCluster,
        subject: &SyncedObject<'_>,
        live: &Value,
    ) -> Result<TargetSync, StepFailure> {
        // An Object that only observes must work with read access alone, so it makes no dry run.
        // Its target always counts as up to date.
        if !policy.create && !policy.update {
            if let Some(path) = shape::first_difference(live, &subject.manifest.object()) {
                let note = format!("the target differs from the manifest at {path}");
                self.report.notes.push(note);
            }
            return Ok(TargetSync::UpToDate);
        }
        let syncer = &self.controller.syncer;
        match syncer.is_in_step(subject, live, &mut self.memo).await {
            Ok(true) => Ok(TargetSync::UpToDate),
            Ok(false) => {
                if !policy.update {
                    let note =
                        "the target differs from the manifest, and the policy allows no update";
                    self.report.notes.push(note.into());
                }
                Ok(TargetSync::Outdated)
            }
            Err(error) => Err(self.remote_failure(ObjectStep::DryRun, cluster, &error)),
        }
    }

    /// Reports the target's readiness, and its copy for the status. Readiness is decided on the
    /// whole target, before anything is redacted.
    async fn report_target(&mut self, mut live: Value, sync: TargetSync, resolution: &Resolution) {
        self.report.ready = match self.readiness(&live, sync).await {
            TargetReadiness::Ready => Some(ObjectReadiness::Available),
            TargetReadiness::NotReady => Some(ObjectReadiness::Unavailable(None)),
            TargetReadiness::QueryFailed(error) => Some(ObjectReadiness::Unavailable(Some(error))),
            TargetReadiness::Undecided => None,
        };
        let options = &self.controller.options;
        if options.remove_managed_fields
            && let Some(Value::Object(metadata)) = live.get_mut("metadata")
        {
            metadata.remove("managedFields");
        }
        if options.sanitize_secrets {
            // An outdated target may hold an earlier value of a Secret, and in a list at another
            // index than the manifest has. We could not find that to redact it, so the stored copy
            // stays.
            if sync == TargetSync::Outdated
                && !resolution.secrets.is_empty()
                && self.object.at_provider.is_some()
            {
                return;
            }
            let mut values = Vec::new();
            for (path, patched) in &resolution.secrets {
                values.push(patched.clone());
                values.extend(path.get(&live).cloned());
            }
            at_provider::sanitize(&mut live, &values);
        }
        self.report.at_provider = Some(live);
    }

    async fn readiness(&self, live: &Value, sync: TargetSync) -> TargetReadiness {
        let spec = self.object.spec.readiness.clone().unwrap_or_default();
        if spec.policy != ReadinessPolicy::DeriveFromCelQuery {
            return readiness::of_target(&spec, live, sync);
        }
        let live = live.clone();
        QUERY_WORKERS
            .run(move || readiness::of_target(&spec, &live, sync))
            .await
            .unwrap_or(TargetReadiness::Undecided)
    }
}
