//! Makes the hub match a pipeline's output: the composed resources, and the connection Secret.

use std::collections::{BTreeMap, HashSet};
use std::time::Instant;

use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};

use super::compose::{self, ComposeError};
use super::observe::LiveComposed;
use super::{CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL, COMPOSITE_LABEL, CompositePass};
use crate::api::{Key, Kind, Propagation};
use crate::apply::{self, Memo, SyncedObject};
use crate::client::{Request, RequestError};
use crate::controllers::compositions::instance::{
    InstanceHalt, InstanceStep, InstanceStepError, failed,
};
use crate::controllers::compositions::object_json::{
    controller_of, elements, is_same_kind, key_in, text, uid,
};
use crate::functions::PipelineState;
use crate::payload::{Manifest, Sensitivity};

/// What came of applying a pipeline's output.
#[derive(Default)]
pub struct AppliedResources {
    /// The server's refusal of each resource that it found invalid, by its name in the pipeline.
    pub invalid: BTreeMap<String, RequestError>,
    /// The references, a composed resource or the connection Secret had to be written.
    pub has_written: bool,
}

/// A composed resource as it is to be.
struct DesiredComposed {
    kind: Kind,
    key: Key,
    object: Value,
    manifest: Manifest,
}

impl DesiredComposed {
    fn is_same_object(&self, live: &LiveComposed) -> bool {
        self.key == live.key && is_same_kind(&self.object, &live.object)
    }
}

impl CompositePass<'_> {
    /// Deletes the composed resources that are no longer desired, applies the others, and publishes
    /// the connection details.
    pub(super) async fn apply_desired(
        &mut self,
        observed: &PipelineState,
        desired: &PipelineState,
        composed: &[LiveComposed],
    ) -> Result<AppliedResources, InstanceHalt> {
        // Nothing is deleted until it is known that all that takes its place can be sent.
        let objects = compose::objects(self.view(), observed, desired)?;
        let resources = self.place_all(objects).await?;
        let is_desired =
            |live: &LiveComposed| resources.values().any(|new| new.is_same_object(live));
        // Whoever may edit the composite can list any object in its references. One that the
        // composite does not control only loses its reference.
        let deletions = composed
            .iter()
            .filter(|live| live.is_controlled && !is_desired(live))
            .map(|live| self.delete_composed(live));
        try_join_all(deletions).await?;

        // The references are stored first, because an object that the composite does not name would
        // never be found again.
        let has_relisted = self
            .store_references(&resources)
            .await
            .map_err(failed(InstanceStep::StoreReferences))?;
        let mut applied = self.apply_all(&resources, composed).await?;
        applied.has_written |= has_relisted;
        applied.has_written |= self.publish_details(&desired.composite.details).await?;
        Ok(applied)
    }

    /// Checks each object, and that no two of them are the same object on the hub.
    async fn place_all(
        &self,
        objects: BTreeMap<String, Value>,
    ) -> Result<BTreeMap<String, DesiredComposed>, InstanceHalt> {
        let mut resources = BTreeMap::new();
        let mut identities = HashSet::new();
        for (name, object) in objects {
            compose::check(&name, &object)?;
            let resource = self.place(&name, object).await?;
            let identity = &resource.manifest.identity;
            if !identities.insert(identity.clone()) {
                let identity = identity.to_string();
                return Err(ComposeError::Duplicate { identity }.into());
            }
            resources.insert(name, resource);
        }
        Ok(resources)
    }

    /// Finds the object's kind on the hub, and with that whether it has a namespace.
    async fn place(&self, name: &str, mut object: Value) -> Result<DesiredComposed, InstanceHalt> {
        let step = || InstanceStep::PlaceComposed { name: name.into() };
        let session = &self.instance.controller.hub().session;
        let kind = session.kind(text(&object["apiVersion"]), text(&object["kind"]));
        let kind = kind.await.map_err(failed(step()))?;
        let kind = kind.ok_or_else(|| ComposeError::not_served(name, &object))?;
        compose::fit_to_scope(self.view(), name, &kind, &mut object)?;
        let key = key_in(&object["metadata"]);
        let readable = self.check_readable(&kind, &key).await;
        readable.map_err(failed(step()))?;
        // An Object may hold a Secret, which the server's refusal of the Object could quote.
        let holds_secret = object["spec"]["forProvider"]["manifest"]["kind"] == "Secret";
        let manifest = Manifest::new(object.clone(), Sensitivity::confidential_if(holds_secret))
            .map_err(failed(step()))?;
        Ok(DesiredComposed {
            kind,
            key,
            object,
            manifest,
        })
    }

    /// A reference to a kind that the daemon may not read would fail every later pass, even after
    /// the Composition has been corrected.
    async fn check_readable(&self, kind: &Kind, key: &Key) -> Result<(), RequestError> {
        let mirror = self.instance.watch_composed(kind, key);
        if mirror.is_some_and(|mirror| !mirror.is_following()) {
            let request = Request::get(kind, key).metadata_only();
            self.instance.client.find(request).await?;
        }
        Ok(())
    }

    async fn delete_composed(&self, live: &LiveComposed) -> Result<(), InstanceHalt> {
        let name = live.name.clone();
        self.unlabel_and_delete(live)
            .await
            .map_err(failed(InstanceStep::DeleteComposed { name }))
    }

    /// The labels go first, so that an object that a finalizer holds no longer looks composed.
    async fn unlabel_and_delete(&self, live: &LiveComposed) -> Result<(), RequestError> {
        let client = self.instance.client;
        // What was observed may come from a mirror, which can lag.
        let request = Request::get(&live.kind, &live.key).metadata_only();
        let current: Value = client.fetch(request).await?.unwrap_or_default();
        if controller_of(&current).is_none_or(|owner| owner["uid"] != uid(&self.instance.object)) {
            return Ok(());
        }
        let uid = uid(&current);
        let labels =
            json!({COMPOSITE_LABEL: null, CLAIM_NAME_LABEL: null, CLAIM_NAMESPACE_LABEL: null});
        let version = &current["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version, "labels": labels}});
        let unlabel = Request::merge(&live.kind, &live.key, &patch).metadata_only();
        client.find(unlabel).await?;
        apply::delete_exactly(client, &live.kind, &live.key, uid, Propagation::Foreground).await
    }

    /// Keeps the composed resources from the garbage collector if the composite only goes with its
    /// CRD. Nobody has asked to remove their addons then.
    pub(super) async fn disown_unless_meant(&self) -> Result<(), InstanceStepError> {
        let instance = &self.instance;
        let metadata = apply::metadata(&instance.object);
        let intent = instance
            .controller
            .hub()
            .confirm_deletion(instance.kind(), &metadata);
        if !intent.await?.is_incidental() {
            return Ok(());
        }
        for live in self.read_composed().await? {
            let metadata = &live.object["metadata"];
            let others: Vec<_> = elements(&metadata["ownerReferences"])
                .iter()
                .filter(|owner| owner["uid"] != uid(&instance.object))
                .collect();
            let version = &metadata["resourceVersion"];
            let patch =
                json!({"metadata": {"resourceVersion": version, "ownerReferences": others}});
            let request = Request::merge(&live.kind, &live.key, &patch).metadata_only();
            instance.client.find(request).await?;
        }
        Ok(())
    }

    /// Returns whether that took a write.
    async fn store_references(
        &mut self,
        resources: &BTreeMap<String, DesiredComposed>,
    ) -> Result<bool, RequestError> {
        let objects = resources.values().map(|new| &new.object);
        let Some(spec) = self.view().spec_with_composed(objects) else {
            return Ok(false);
        };
        let request = self.apply_request(&self.apply_body("spec", spec));
        self.instance.write(request).await?;
        Ok(true)
    }

    /// Applies all resources at once. One that the server finds invalid does not fail the others.
    async fn apply_all(
        &mut self,
        resources: &BTreeMap<String, DesiredComposed>,
        composed: &[LiveComposed],
    ) -> Result<AppliedResources, InstanceHalt> {
        let manager = compose::manager(&self.instance.object);
        let mut old_memos = std::mem::take(&mut self.instance.memory.memos);
        let mut memos: Vec<Memo> = resources
            .keys()
            .map(|name| old_memos.remove(name).unwrap_or_default())
            .collect();
        let mut syncs = Vec::new();
        for (resource, memo) in resources.values().zip(&mut memos) {
            let live = composed.iter().find(|live| resource.is_same_object(live));
            let live = live.map(|live| &live.object);
            syncs.push(self.apply_one(resource, live, &manager, memo));
        }
        let outcomes = join_all(syncs).await;
        self.instance.memory.memos = resources.keys().cloned().zip(memos).collect();

        let mut applied = AppliedResources::default();
        for (name, outcome) in resources.keys().cloned().zip(outcomes) {
            match outcome {
                Ok(was_written) => applied.has_written |= was_written,
                Err(error) if error.code() == Some(422) => {
                    applied.invalid.insert(name, error);
                }
                Err(error) => return Err(failed(InstanceStep::ApplyComposed { name })(error)),
            }
        }
        Ok(applied)
    }

    /// Returns whether the resource had to be written.
    async fn apply_one(
        &self,
        resource: &DesiredComposed,
        live: Option<&Value>,
        manager: &str,
        memo: &mut Memo,
    ) -> Result<bool, RequestError> {
        let instance = &self.instance;
        let mirror = instance.watch_composed(&resource.kind, &resource.key);
        let syncer = &instance.controller.syncer;
        let subject = SyncedObject {
            client: instance.client,
            kind: &resource.kind,
            manifest: &resource.manifest,
            written: &resource.object,
            manager,
            may_create: true,
        };
        if let Some(live) = live
            && syncer.is_in_step(&subject, live, memo).await?
        {
            return Ok(false);
        }
        let began = Instant::now();
        let written = syncer.sync(&subject, live, memo).await?;
        instance
            .controller
            .composed
            .note_write_time(began.elapsed());
        if let Some(mirror) = mirror {
            mirror.take_written(&written);
        }
        Ok(true)
    }
}
