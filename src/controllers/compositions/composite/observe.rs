//! Reads a composite's observed state from the hub. A change of anything that was read wakes the
//! composite.

use futures::future::try_join_all;
use serde_json::Value;

use super::view::ComposedRef;
use super::{COMPOSITE_LABEL, CompositePass, NAME_ANNOTATION, compose};
use crate::api::{Key, Kind};
use crate::client::{Request, RequestError};
use crate::controllers::compositions::instance::InstanceStepError;
use crate::controllers::compositions::object_json::{controller_of, remove_field, text};
use crate::functions::{PipelineResource, PipelineState};

/// A composed resource as it is on the hub.
pub struct LiveComposed {
    /// Its name in the pipeline.
    pub name: String,
    pub kind: Kind,
    pub key: Key,
    pub object: Value,
    /// Whether the composite is its controller. If not, it has none, as after a restore.
    pub is_controlled: bool,
}

impl CompositePass<'_> {
    /// The objects in `resourceRefs` that exist, and that no other owner controls.
    pub(super) async fn read_composed(&self) -> Result<Vec<LiveComposed>, InstanceStepError> {
        let reads = self.view().composed().map(|it| self.read_referenced(it));
        let found = try_join_all(reads).await?;
        let mut composed: Vec<_> = found.into_iter().flatten().collect();
        // Of two with one name in the pipeline, the last is observed. Listing a stranger must not
        // put it in the place of what the composite has made.
        composed.sort_by_key(|live| live.is_controlled);
        Ok(composed)
    }

    /// `None` if the object does not exist, or is not this composite's.
    async fn read_referenced(
        &self,
        reference: ComposedRef<'_>,
    ) -> Result<Option<LiveComposed>, InstanceStepError> {
        let instance = &self.instance;
        let Some(kind) = self.referenced_kind(&reference).await? else {
            return Ok(None);
        };
        let key = reference.key;
        let has_namespace = !key.namespace.is_empty();
        if kind.namespaced != has_namespace {
            return Ok(None);
        }
        let mirror = instance.watch_composed(&kind, &key);
        let mut object = mirror.and_then(|mirror| mirror.get(&key));
        if object.is_none() {
            object = instance.client.fetch(Request::get(&kind, &key)).await?;
        }
        let Some(object) = object else {
            return Ok(None);
        };
        let controller = controller_of(&object);
        if controller.is_some_and(|owner| owner["uid"] != instance.object["metadata"]["uid"]) {
            return Ok(None);
        }
        let is_controlled = controller.is_some();
        // What another composite has left behind is not adopted merely for being listed.
        let root = &object["metadata"]["labels"][COMPOSITE_LABEL];
        if !is_controlled && root != compose::root_name(&instance.object) {
            return Ok(None);
        }
        match text(&object["metadata"]["annotations"][NAME_ANNOTATION]) {
            // The object existed before the composite named it. The apply that adopts it has
            // failed, or has yet to come.
            "" if !is_controlled => Ok(None),
            "" => Err(InstanceStepError::NameAnnotationMissing {
                kind: kind.name,
                key,
            }),
            name => Ok(Some(LiveComposed {
                name: name.into(),
                kind,
                key,
                object,
                is_controlled,
            })),
        }
    }

    /// The kind in the reference's version, or else in any. `None` if the hub serves it in none.
    async fn referenced_kind(
        &self,
        reference: &ComposedRef<'_>,
    ) -> Result<Option<Kind>, RequestError> {
        let session = &self.instance.controller.hub().session;
        let (api_version, kind) = (reference.api_version, reference.kind);
        if let Some(served) = session.kind(api_version, kind).await? {
            return Ok(Some(served));
        }
        session.kind_in_any_version(api_version, kind).await
    }

    /// The composite and its composed resources, each with its connection details.
    pub(super) async fn observed_state(
        &self,
        composed: &[LiveComposed],
    ) -> Result<PipelineState, RequestError> {
        let reads = composed
            .iter()
            .map(|live| self.with_details(&live.object, connection_secret_of(&live.object)));
        let resources = try_join_all(reads).await?;
        let names = composed.iter().map(|live| live.name.clone());
        let view = self.view();
        Ok(PipelineState {
            composite: self
                .with_details(view.object, view.connection_secret())
                .await?,
            resources: names.zip(resources).collect(),
        })
    }

    async fn with_details(
        &self,
        object: &Value,
        secret: Option<Key>,
    ) -> Result<PipelineResource, RequestError> {
        let mut resource = PipelineResource::new(without_managed_fields(object.clone()));
        if let Some(key) = secret
            && let Some(secret) = self.instance.read_secret(&key).await?
        {
            resource.details = secret.data.unwrap_or_default();
        }
        Ok(resource)
    }
}

/// A namespaced object's Secret is in the same namespace, whatever its reference says.
pub fn connection_secret_of(composed: &Value) -> Option<Key> {
    let reference = composed["spec"].get("writeConnectionSecretToRef")?;
    let namespace = composed["metadata"].get("namespace");
    let namespace = namespace.unwrap_or(&reference["namespace"]);
    Some(Key::new(text(namespace), text(&reference["name"])))
}

/// No program needs `managedFields`, which are half of an object's size.
pub fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata") {
        remove_field(metadata, "managedFields");
    }
    object
}
