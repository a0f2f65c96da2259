//! A composite's connection details: in its Secret on the hub, and in its secret store.

use serde_json::json;

use super::{CompositePass, FINALIZER};
use crate::api::crossplane::composition::CompositionSpec;
use crate::controllers::compositions::instance::{InstanceHalt, InstanceStep, failed};
use crate::controllers::compositions::object_json::uid;
use crate::controllers::compositions::store::{DEFAULT_STORE, SecretStore};
use crate::controllers::connection_secret::Others;
use crate::functions::Details;

impl CompositePass<'_> {
    /// Publishes the details, if the composite names a connection Secret. Returns whether the
    /// Secret had to be written.
    pub(super) async fn publish_details(
        &mut self,
        details: &Details,
    ) -> Result<bool, InstanceHalt> {
        let Some(secret) = self.view().connection_secret() else {
            return Ok(false);
        };
        let details = self.allowed(details);
        let published = self
            .instance
            .publish_details(&secret, &details, Others::Stay)
            .await;
        published.map_err(failed(InstanceStep::PublishDetails { secret }))
    }

    /// The same for the store that the composite names, or else its Composition.
    pub(super) async fn publish_to_store(
        &mut self,
        composition: &CompositionSpec,
        details: &Details,
    ) -> Result<bool, InstanceHalt> {
        if !self.view().scope.is_legacy() {
            return Ok(false);
        }
        let offered = &composition.publish_connection_details_with_store_config_ref;
        if let Some(store) = offered
            && self.view().store_entry().is_none()
        {
            self.take_store(&store.name).await?;
        }
        let details = self.allowed(details);
        self.instance.publish_to_store(&details, Others::Stay).await
    }

    /// Records a store in the composite, once it is known to work.
    async fn take_store(&mut self, name: &str) -> Result<(), InstanceHalt> {
        match SecretStore::open(&self.instance, name).await.err() {
            // Crossplane puts this name in every Composition, whether or not it has stores.
            Some(error) if name == DEFAULT_STORE && error.is_absence() => return Ok(()),
            Some(error) => return Err(failed(InstanceStep::use_store(name))(error)),
            None => {}
        }
        let wish = json!({"name": uid(&self.instance.object), "configRef": {"name": name}});
        let patch = json!({"spec": {"publishConnectionDetailsTo": wish}});
        let updated = self.instance.update_with_finalizer(patch, FINALIZER).await;
        updated.map_err(failed(InstanceStep::UpdateComposite))
    }

    /// What the composite has published in its store.
    ///
    /// A store that cannot be read fails the pass, since a program would make a new password in
    /// place of the stored one. Where nothing can be stored yet, only publishing fails.
    pub(super) async fn details_in_store(&self) -> Result<Details, InstanceHalt> {
        let Some(entry) = self.view().store_entry() else {
            return Ok(Details::new());
        };
        let details = match SecretStore::open(&self.instance, entry.store()).await {
            Ok(store) => store.details(&entry).await,
            Err(error) if error.is_absence() && !self.instance.may_have_published() => Ok(None),
            Err(error) => Err(error),
        };
        let details = details.map_err(failed(InstanceStep::use_store(entry.store())))?;
        Ok(details.unwrap_or_default())
    }

    /// The details that the XRD allows.
    fn allowed(&self, details: &Details) -> Details {
        let allowed = &self.instance.xrd.spec.connection_secret_keys;
        let mut details = details.clone();
        if !allowed.is_empty() {
            details.retain(|key, _| allowed.contains(key));
        }
        details
    }
}
