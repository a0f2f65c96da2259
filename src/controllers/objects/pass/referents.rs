//! Reading the resources on the hub that an Object refers to, and keeping its finalizer on them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use super::ObjectPass;
use super::failure::{ObjectStep, StepFailure};
use crate::api::provider_kubernetes::object::{
    CLUSTER_GROUP, REFERENCE_FINALIZER, ReferenceState, Referent, WAIT_FOR_READY_ANNOTATION,
    is_object,
};
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, finalizer};
use crate::client::{Request, RequestError};
use crate::controllers::objects::references::{self, ReferentRead, Resolution, WaitFor};
use crate::controllers::objects::resource::{self, ResourceAddress, ResourceError};
use crate::runtime::shared_watches::{Interest, WatchedKind, Which};

const WRITE_TRIES: usize = 10;

/// Whether a referent has, or should have, this Object's reference finalizer.
#[derive(Clone, Copy, PartialEq)]
pub enum ReferentFinalizer {
    Present,
    Absent,
}

pub type ExistingReferents = BTreeMap<Referent, ReferentFinalizer>;

struct ReferentLookup {
    /// `None` if the referent could not be located.
    address: Option<ResourceAddress>,
    read: ReferentRead,
}

impl ObjectPass<'_> {
    /// Reads every referent, so that the status can name all that block the Object at once.
    pub(super) async fn resolve_references(
        &mut self,
    ) -> Result<(Resolution, ExistingReferents), StepFailure> {
        let object = Arc::clone(&self.object);
        let manifest = object
            .manifest()
            .map_err(|error| ObjectStep::Observe.failed(error))?;
        let listed = references::listed(&object.spec);
        let lookups = join_all(listed.iter().map(|referent| self.look_up(referent))).await;
        let lookups: BTreeMap<_, _> = listed.into_iter().zip(lookups).collect();

        let wait_for = match object.annotation(WAIT_FOR_READY_ANNOTATION) {
            Some("true") => WaitFor::Readiness,
            _ => WaitFor::Existence,
        };
        let read = |referent: &Referent| &lookups[referent].read;
        let resolution = Resolution::new(manifest, &object.spec.references, read, wait_for);

        for reference in &resolution.statuses {
            let needs_watch = object.spec.watch || reference.status != ReferenceState::Ready;
            if needs_watch && let Some(address) = &lookups[&reference.referent].address {
                self.watch_referent(address);
            }
        }
        if *self.controller.serving.stores_references.of(self.key) {
            self.report.references = Some(resolution.statuses.clone());
        }

        let mut existing = ExistingReferents::new();
        for (referent, lookup) in lookups {
            // An Object with its own reference finalizer on itself could never be deleted.
            if let ReferentRead::Found(resource) = &lookup.read
                && resource["metadata"]["uid"] != object.uid()
            {
                existing.insert(referent.clone(), self.finalizer_on(resource));
            }
        }
        Ok((resolution, existing))
    }

    async fn look_up(&self, referent: &Referent) -> ReferentLookup {
        let address = match self.locate_referent(referent).await {
            Ok(address) => address,
            Err(error) => {
                return ReferentLookup {
                    address: None,
                    read: ReferentRead::Failed(error),
                };
            }
        };
        let read = match resource::read(&self.controller.shared.hub.session, &address).await {
            Ok(Some(resource)) => ReferentRead::Found(resource),
            Ok(None) => ReferentRead::Missing,
            Err(error) => ReferentRead::Failed(error.into()),
        };
        ReferentLookup {
            address: Some(address),
            read,
        }
    }

    /// Where a referent is on the hub. Fails if this Object may not look there.
    async fn locate_referent(&self, referent: &Referent) -> Result<ResourceAddress, ResourceError> {
        let stored = Referent {
            api_version: self.version_to_read(referent).into(),
            ..referent.clone()
        };
        let address = resource::locate(&self.controller.shared.hub.session, &stored).await?;
        if self.controller.is_confined(self.key) && address.key.namespace != self.key.namespace {
            return Err(ResourceError::OutsideNamespace {
                namespace: self.key.namespace.clone(),
            });
        }
        Ok(address)
    }

    /// An Object is read in its stored version, which needs no conversion and drops no field. Any
    /// other kind is read in the version that the reference names.
    fn version_to_read<'r>(&'r self, referent: &'r Referent) -> &'r str {
        if !is_object(&referent.api_version, &referent.kind) {
            return &referent.api_version;
        }
        let objects = &self.controller.serving.objects;
        let stored = if Kind::group_of(&referent.api_version) == CLUSTER_GROUP {
            &objects.cluster
        } else {
            &objects.namespaced
        };
        stored
            .as_ref()
            .map_or(&referent.api_version, |kind| &kind.api_version)
    }

    fn watch_referent(&mut self, ResourceAddress { kind, key }: &ResourceAddress) {
        let controller = self.controller;
        // Secrets, ConfigMaps and Objects are watched already, and need no second watch.
        let is_mirrored = SourceKind::ALL.iter().any(|source| source.served() == kind)
            || controller
                .objects
                .both()
                .iter()
                .any(|mirror| mirror.kind == *kind);
        let session = if is_mirrored {
            None
        } else {
            Some(Arc::clone(&controller.shared.hub.session))
        };
        let channel = WatchedKind::on_hub(kind);
        if let Some(cause) = controller.watches.trouble(&channel) {
            let note = format!(
                "{} {key} is polled, since it cannot be watched: {cause}",
                kind.name
            );
            self.report.notes.push(note);
        }
        self.interests.push(Interest {
            channel,
            which: Which::Named(key.clone()),
            session,
        });
    }

    fn reference_finalizer(&self) -> String {
        format!("{REFERENCE_FINALIZER}{}", self.object.uid())
    }

    fn finalizer_on(&self, resource: &Value) -> ReferentFinalizer {
        let ours = Value::from(self.reference_finalizer());
        match resource["metadata"]["finalizers"].as_array() {
            Some(finalizers) if finalizers.contains(&ours) => ReferentFinalizer::Present,
            _ => ReferentFinalizer::Absent,
        }
    }

    pub(super) async fn add_reference_finalizer(
        &self,
        referent: &Referent,
    ) -> Result<(), StepFailure> {
        let failed = |error| finalizer_failure(referent, &error);
        let address = self.locate_referent(referent).await.map_err(failed)?;
        self.set_finalizer(&address.kind, &address.key, ReferentFinalizer::Present)
            .await
            .map_err(|error| failed(error.into()))
    }

    /// Removes the finalizer wherever it is, even in a namespace that the Object may no longer use.
    pub(super) async fn remove_reference_finalizer(
        &self,
        referent: &Referent,
    ) -> Result<(), StepFailure> {
        let failed = |error: RequestError| finalizer_failure(referent, &error.into());
        let session = &self.controller.shared.hub.session;
        let kind = session
            .kind_in_any_version(self.version_to_read(referent), &referent.kind)
            .await;
        let Some(kind) = kind.map_err(failed)? else {
            return Ok(());
        };
        if kind.namespaced && referent.namespace.is_empty() {
            return Ok(());
        }
        self.set_finalizer(&kind, &referent.key(), ReferentFinalizer::Absent)
            .await
            .map_err(failed)
    }

    /// Does nothing to a referent that is gone.
    async fn set_finalizer(
        &self,
        kind: &Kind,
        key: &Key,
        wanted: ReferentFinalizer,
    ) -> Result<(), RequestError> {
        let locks = &self.controller.referent_locks;
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        let index = usize::try_from(hash % locks.len() as u64).unwrap_or_default();
        let _guard = locks[index].lock().await;

        let name = self.reference_finalizer();
        let mut tries = 1;
        loop {
            let Some(reply) = self
                .hub
                .find(Request::get(kind, key).metadata_only())
                .await?
            else {
                return Ok(());
            };
            let metadata = reply.metadata()?;
            let patch = match wanted {
                ReferentFinalizer::Present => finalizer::add(&metadata, &name),
                ReferentFinalizer::Absent => finalizer::remove(&metadata, &name),
            };
            let Some(patch) = patch else {
                return Ok(());
            };
            match self
                .hub
                .send(Request::merge(kind, key, &patch).metadata_only())
                .await
            {
                Ok(_) => return Ok(()),
                Err(error) if error.is_stale() && tries < WRITE_TRIES => tries += 1,
                Err(error) => return Err(error),
            }
        }
    }
}

fn finalizer_failure(referent: &Referent, error: &ResourceError) -> StepFailure {
    ObjectStep::Store.failed(format_args!(
        "the finalizer on the referenced {referent}: {error}"
    ))
}
