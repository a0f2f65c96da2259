//! Finds on the hub what a pipeline's steps name: Functions, required resources and credentials. A
//! change of anything that was read wakes the composite.

use serde_json::Value;

use super::CompositePass;
use super::observe::without_managed_fields;
use crate::api::selector::{LabelSelector, Labels, SelectorError};
use crate::api::{Key, Kind};
use crate::client::watch::Detail;
use crate::client::{Request, RequestError};
use crate::controllers::compositions::packages::PackageError;
use crate::functions::pipeline::PipelineLookup;
use crate::functions::{Callee, Details, ResourceSelector};
use crate::runtime::shared_watches::Which;

/// How many objects one requirement may select.
const MAX_REQUIRED: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum HubLookupError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error(transparent)]
    Package(#[from] PackageError),
    #[error("a {kind} that is asked for by name needs a namespace")]
    NamespaceMissing { kind: String },
    #[error("there is no Secret {key}")]
    NoSuchSecret { key: Key },
}

impl PipelineLookup for CompositePass<'_> {
    type Error = HubLookupError;

    async fn callee(&self, function: &str) -> Result<Option<Callee>, HubLookupError> {
        let controller = self.instance.controller;
        let Some(function) = controller.packages.get(&Key::cluster_scoped(function)) else {
            return Ok(None);
        };
        Ok(Some(Box::pin(controller.callee(&function)).await?))
    }

    async fn required_objects(
        &self,
        selector: &ResourceSelector,
    ) -> Result<Vec<Value>, HubLookupError> {
        let session = &self.instance.controller.hub().session;
        let kind = session
            .served(&selector.api_version, &selector.kind)
            .await?;
        let namespace = match &selector.namespace {
            Some(namespace) if kind.namespaced => namespace.as_str(),
            _ => "",
        };
        let objects = match &selector.name {
            // A name that comes from a field that is not set yet must not select every object.
            Some(name) if name.is_empty() => Vec::new(),
            Some(name) => self.get_named(&kind, Key::new(namespace, name)).await?,
            None => {
                self.list_labelled(&kind, namespace, &selector.labels)
                    .await?
            }
        };
        Ok(objects.into_iter().map(without_managed_fields).collect())
    }

    async fn credential(&self, key: &Key) -> Result<Details, HubLookupError> {
        match self.instance.read_secret(key).await? {
            Some(secret) => Ok(secret.data.unwrap_or_default()),
            None => Err(HubLookupError::NoSuchSecret { key: key.clone() }),
        }
    }
}

impl CompositePass<'_> {
    /// The one object, or nothing if it does not exist.
    async fn get_named(&self, kind: &Kind, key: Key) -> Result<Vec<Value>, HubLookupError> {
        if kind.namespaced && key.namespace.is_empty() {
            let kind = kind.name.clone();
            return Err(HubLookupError::NamespaceMissing { kind });
        }
        let request = Request::get(kind, &key);
        self.instance.watch(kind, Which::Named(key));
        let object = self.instance.client.fetch(request).await?;
        Ok(Vec::from_iter(object))
    }

    /// The objects with these labels. An empty `namespace` stands for all namespaces.
    async fn list_labelled(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &Labels,
    ) -> Result<Vec<Value>, HubLookupError> {
        let instance = &self.instance;
        let selector = LabelSelector {
            match_labels: labels.clone(),
            ..LabelSelector::default()
        };
        let query = selector.query()?;
        instance.watch(kind, Which::Labelled(namespace.into(), labels.clone()));
        let items = instance
            .client
            .list(kind, namespace, &query, Detail::Whole, MAX_REQUIRED)
            .await?;
        let mut objects = Vec::new();
        for item in &items {
            // The watch by name wakes the composite when the object loses its labels.
            instance.watch(kind, Which::Named(item.key()));
            // The items of a list of a built-in kind come without these two fields.
            let mut object: Value = item.decode()?;
            object["apiVersion"] = kind.api_version.as_str().into();
            object["kind"] = kind.name.as_str().into();
            objects.push(object);
        }
        Ok(objects)
    }
}
