//! Bringing a target in step with its Object.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::referents::Found;
use super::report::{Failure, Ready, Step};
use super::{Halt, Pass, locate, read};
use crate::api::provider_kubernetes::object::{ReadinessPolicy, Referent};
use crate::api::{Key, Kind, TargetId, builtin};
use crate::apply::{self, SyncedObject, shape};
use crate::client::{Request, RequestError, Session};
use crate::controllers::connection_secret::{self, Details, Others};
use crate::controllers::objects::ledger::Ledger;
use crate::controllers::objects::object::identity;
use crate::controllers::objects::policy::Policy;
use crate::controllers::objects::references::{self, Resolution};
use crate::controllers::objects::{at_provider, details, readiness};
use crate::payload::Manifest;
use crate::runtime::EventType;
use crate::runtime::shared_watches::{Interest, WatchedKind, Which};

/// The target as it is wanted, and as it was found.
struct Observation {
    config: TargetId,
    session: Arc<Session>,
    kind: Kind,
    target: Referent,
    manifest: Manifest,
    live: Option<Value>,
}

impl Pass<'_> {
    pub(super) async fn sync(&mut self, policy: Policy) -> Result<(), Halt> {
        let (resolution, found) = self.resolve().await?;
        let observation = self.observe(policy, &resolution).await;
        self.keep_books(policy, observation.as_ref().ok(), &found)
            .await?;
        let observation = observation?;

        let (live, up_to_date) = match self
            .converge(policy, &observation, &resolution.manifest)
            .await
        {
            Ok(Some(converged)) => converged,
            Ok(None) => return Ok(self.publish(&Details::new()).await?),
            Err(failure) => {
                match observation.live {
                    Some(live) => self.describe(live, false, &resolution).await,
                    None => self.report.ready = Some(Ready::Creating),
                }
                self.publish(&Details::new()).await?;
                return Err(failure.into());
            }
        };
        self.describe(live, up_to_date, &resolution).await;
        let details = if up_to_date {
            self.collect(&observation).await
        } else {
            Ok(Details::new())
        };
        self.publish(details.as_ref().unwrap_or(&Details::new()))
            .await?;
        Ok(details.map(drop)?)
    }

    async fn observe(
        &mut self,
        policy: Policy,
        resolution: &Resolution,
    ) -> Result<Observation, Halt> {
        let (config, session) = self.connect()?;
        if !resolution.blockers.is_empty() {
            let blockers = resolution.blockers.join("; ");
            return Err(Step::Observe
                .failed(format_args!(
                    "cannot resolve resource references: {blockers}"
                ))
                .into());
        }
        let manifest = Manifest::named(
            resolution.manifest.clone(),
            self.object.name(),
            crate::payload::Sensitivity::confidential_if(!resolution.secrets.is_empty()),
        );
        let manifest = manifest.map_err(|problem| {
            Step::Observe.failed(format_args!("spec.forProvider.manifest: {problem}"))
        })?;
        let named = identity(&manifest.object());
        let located = locate(&session, &named).await;
        let (kind, key) =
            located.map_err(|error| self.remote_failure(Step::Observe, &config, &error))?;
        if self.object.spec.watch {
            let channel = WatchedKind {
                config: Some(config.clone()),
                kind: kind.clone(),
            };
            let trouble = self.controller.watches.trouble(&channel);
            self.report.notes.extend(
                trouble.map(|cause| {
                    format!("the target is polled, since it cannot be watched: {cause}")
                }),
            );
            self.interests.push(Interest {
                channel,
                which: Which::Named(key.clone()),
                session: Some(Arc::clone(&session)),
            });
        }
        let live = read(&session, &kind, &key)
            .await
            .map_err(|error| self.remote_failure(Step::Observe, &config, &error))?;
        if live.is_none() && !policy.create && !policy.tolerates_absence {
            return Err(Step::Observe
                .failed("external resource does not exist")
                .into());
        }
        Ok(Observation {
            config,
            session,
            kind,
            target: Referent {
                namespace: key.namespace,
                ..named
            },
            manifest,
            live,
        })
    }

    /// Notes the target and the referents on the Object before either is touched, and moves reference finalizers.
    async fn keep_books(
        &mut self,
        policy: Policy,
        observation: Option<&Observation>,
        found: &Found,
    ) -> Result<(), Halt> {
        let object = Arc::clone(&self.object);
        let mut ledger = Ledger::of(self.key, &object);
        let generation = object.metadata.generation.unwrap_or_default();
        let has_moved = observation
            .is_some_and(|it| ledger.aim(it.target.clone(), it.config.to_string(), generation));
        ledger.kept = observation.map_or(ledger.kept, |_| !policy.delete);
        let listed = references::listed(&object.spec);
        let dropped: Vec<_> = ledger
            .referents
            .iter()
            .filter(|it| !listed.contains(it))
            .cloned()
            .collect();
        for referent in &dropped {
            self.hold(referent, false).await?;
            ledger.referents.remove(referent);
        }
        ledger.referents.extend(found.keys().cloned());
        let has_anything =
            ledger.target.is_some() || !ledger.referents.is_empty() || !dropped.is_empty();
        if let Some(patch) = ledger.patch(&object).filter(|_| has_anything) {
            self.write(|kind, key| Request::merge(kind, key, &patch))
                .await?;
        }
        // A dropped entry may have named, in another version, a resource that is still listed.
        for (referent, _) in found
            .iter()
            .filter(|(_, holds)| !**holds || !dropped.is_empty())
        {
            self.hold(referent, true).await?;
        }
        if let Some(leftover) = ledger.leftover() {
            self.report.events.extend(has_moved.then(|| {
                (
                    EventType::Warning,
                    "AbandonedExternalResource",
                    leftover.clone(),
                )
            }));
            self.report.notes.push(leftover);
        }
        Ok(())
    }

    /// Writes what the policy allows. Returns the target, if there is one, and whether it is up to date.
    async fn converge(
        &mut self,
        policy: Policy,
        observation: &Observation,
        written: &Value,
    ) -> Result<Option<(Value, bool)>, Failure> {
        let Observation {
            config,
            session,
            kind,
            target,
            manifest,
            live,
        } = observation;
        let manager = apply::manager("provider-kubernetes", self.object.name());
        let subject = SyncedObject {
            client: &session.client,
            kind,
            manifest,
            written,
            manager: &manager,
            may_create: policy.create,
        };
        let syncer = &self.controller.syncer;
        let (step, reason, verb) = match live {
            None if policy.create => (Step::Create, "CreatedExternalResource", "Created"),
            None => return Ok(None),
            // Observing needs only read access, so there is no dry run.
            Some(live) if !policy.create && !policy.update => {
                let difference = shape::first_difference(live, &manifest.object());
                self.report.notes.extend(
                    difference
                        .map(|path| format!("the target differs from the manifest at {path}")),
                );
                return Ok(Some((live.clone(), true)));
            }
            Some(live) => match syncer.is_in_step(&subject, live, &mut self.memo).await {
                Ok(true) => return Ok(Some((live.clone(), true))),
                Ok(false) if policy.update => (Step::Update, "UpdatedExternalResource", "Updated"),
                Ok(false) => {
                    self.report.notes.push(
                        "the target differs from the manifest, and the policy allows no update"
                            .into(),
                    );
                    return Ok(Some((live.clone(), false)));
                }
                Err(error) => return Err(self.remote_failure(Step::DryRun, config, &error)),
            },
        };
        let result = syncer.sync(&subject, live.as_ref(), &mut self.memo).await;
        let result = result.map_err(|error| self.remote_failure(step, config, &error))?;
        self.report
            .events
            .push((EventType::Normal, reason, format!("{verb} {target}")));
        Ok(Some((result, true)))
    }

    /// Readiness sees the whole target, and the status only what may be shown.
    async fn describe(&mut self, mut live: Value, up_to_date: bool, resolution: &Resolution) {
        let readiness = self.object.spec.readiness.clone().unwrap_or_default();
        let verdict = if readiness.policy == ReadinessPolicy::DeriveFromCelQuery {
            let live = live.clone();
            tokio::task::spawn_blocking(move || readiness::of_target(&readiness, &live, up_to_date))
                .await
                .unwrap_or_default()
        } else {
            readiness::of_target(&readiness, &live, up_to_date)
        };
        self.report.ready = verdict.map(|verdict| match verdict {
            Ok(true) => Ready::Available,
            other => Ready::Unavailable(other.err().unwrap_or_default()),
        });
        let options = &self.controller.options;
        if let Some(metadata) = live
            .get_mut("metadata")
            .and_then(Value::as_object_mut)
            .filter(|_| options.remove_managed_fields)
        {
            metadata.remove("managedFields");
        }
        if options.sanitize_secrets {
            // A target that lags may hold a Secret's earlier value, and in a list not where the manifest has it.
            if !up_to_date && !resolution.secrets.is_empty() && self.object.at_provider.is_some() {
                return;
            }
            let values = resolution
                .secrets
                .iter()
                .flat_map(|(path, value)| [Some(value), path.get(&live)]);
            let values: Vec<_> = values.flatten().cloned().collect();
            at_provider::sanitize(&mut live, &values);
        }
        self.report.at_provider = Some(live);
    }

    async fn collect(
        &self,
        Observation {
            config, session, ..
        }: &Observation,
    ) -> Result<Details, Failure> {
        let mut values = Details::new();
        for detail in &self.object.spec.connection_details {
            let source = details::source(detail);
            let value = async {
                let (kind, key) = locate(session, &source).await?;
                let resource = read(session, &kind, &key)
                    .await?
                    .ok_or_else(|| RequestError::Unusable("it does not exist".into()))?;
                details::value(detail, &resource).map_err(RequestError::Unusable)
            };
            let value = value.await.map_err(|error| match error {
                RequestError::Unreachable(_) => self.remote_failure(Step::Observe, config, &error),
                error => Step::Observe.failed(format_args!(
                    "cannot get connection details from {source}: {error}"
                )),
            })?;
            values.insert(detail.to_connection_secret_key.clone(), value);
        }
        Ok(values)
    }

    /// The connection Secret exists from the first pass on, even while it has nothing to hold.
    async fn publish(&self, values: &Details) -> Result<(), Failure> {
        let Some(secret) = &self.object.spec.write_connection_secret_to_ref else {
            return Ok(());
        };
        let key = if self.key.namespace.is_empty() {
            Key::new(&secret.namespace, &secret.name)
        } else {
            self.key.sibling(&secret.name)
        };
        let kind = &self.controller.objects.of(self.key).kind;
        let owner = OwnerReference {
            api_version: kind.api_version.clone(),
            kind: kind.name.clone(),
            name: self.key.name.clone(),
            uid: self.object.uid().into(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        };
        let written = async {
            let stored = self.hub.fetch(Request::get(&builtin::SECRET, &key)).await?;
            match connection_secret::publish(&key, stored, owner, values, Others::Stay)
                .map_err(RequestError::Unusable)?
            {
                Some(request) => self.hub.send(request.metadata_only()).await.map(drop),
                None => Ok(()),
            }
        };
        written
            .await
            .map_err(|error| Step::Publish.failed(format_args!("Secret {key}: {error}")))
    }
}
