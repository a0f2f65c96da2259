//! Getting a sound manifest past what the live object holds against it.
//!
//! Everything here is a dry run. Nothing is taken from anyone until the server has said that the
//! manifest is valid without it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::managed_fields::{self, clashes};
use super::object_client::ObjectClient;
use crate::client::RequestError;

/// The dry runs that one refusal may cost.
const MAX_TRIALS: usize = 24;

/// A change of an object's `managedFields` after which the server takes the manifest.
pub struct Remedy {
    change: OwnerChange,
    /// The object as the apply would then leave it.
    pub result: Value,
}

enum OwnerChange {
    ClaimClashes(Vec<Vec<String>>),
    MoveToOurVersion,
}

impl Remedy {
    /// Whether a refusal may be due to the live object, and not to the manifest.
    pub fn may_exist(refusal: &RequestError) -> bool {
        refusal.is_unconvertible() || !refusal.invalid_fields().is_empty()
    }

    /// `None` if the manifest itself is at fault. `owners` are those of the refused apply.
    pub async fn find(
        object: &ObjectClient<'_>,
        live: &Value,
        owners: &ObjectMeta,
        manifest: &Value,
        refusal: &RequestError,
    ) -> Result<Option<Self>, RequestError> {
        let search = Search {
            object,
            live,
            owners,
            manifest,
        };
        if !refusal.is_unconvertible() {
            return search.for_clashes(refusal).await;
        }
        if managed_fields::in_version(owners, &object.manifest.api_version).is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            change: OwnerChange::MoveToOurVersion,
            result: object.try_merged(live, owners, manifest).await?,
        }))
    }

    /// The object's new `managedFields`, or `None` if they are as the remedy needs them.
    pub fn entries(
        &self,
        object: &ObjectClient<'_>,
        owners: &ObjectMeta,
    ) -> Option<Vec<ManagedFieldsEntry>> {
        let api_version = &object.manifest.api_version;
        match &self.change {
            OwnerChange::MoveToOurVersion => managed_fields::in_version(owners, api_version),
            OwnerChange::ClaimClashes(found) => {
                owners.managed_fields.as_ref()?;
                Some(clashes::claim(owners, found, object.manager, api_version))
            }
        }
    }
}

struct Search<'a> {
    object: &'a ObjectClient<'a>,
    live: &'a Value,
    owners: &'a ObjectMeta,
    manifest: &'a Value,
}

impl Search<'_> {
    /// Takes suspects away one at a time, and keeps to each whose removal leaves fewer complaints.
    async fn for_clashes(&self, refusal: &RequestError) -> Result<Option<Remedy>, RequestError> {
        let Self {
            object,
            live,
            manifest,
            ..
        } = *self;
        let mut found = Vec::new();
        let mut causes = refusal.invalid_fields().to_vec();
        let mut trials = 0;
        'narrowing: loop {
            let owners = self.after_claiming(&found);
            let merged = managed_fields::merge::applied(live, &owners, manifest, object.manager);
            for suspect in clashes::suspects(&merged, &owners, manifest, object.manager, &causes) {
                trials += 1;
                if trials > MAX_TRIALS {
                    break;
                }
                let tried = [&found[..], &suspect[..]].concat();
                let owners = self.after_claiming(&tried);
                match object.try_merged(live, &owners, manifest).await {
                    Ok(result) => {
                        let change = OwnerChange::ClaimClashes(tried);
                        return Ok(Some(Remedy { change, result }));
                    }
                    Err(error) if error.is_transient() => return Err(error),
                    Err(error) if (1..causes.len()).contains(&error.invalid_fields().len()) => {
                        found = tried;
                        causes = error.invalid_fields().to_vec();
                        continue 'narrowing;
                    }
                    Err(_) => {}
                }
            }
            return Ok(None);
        }
    }

    fn after_claiming(&self, found: &[Vec<String>]) -> ObjectMeta {
        let ObjectClient {
            manifest, manager, ..
        } = self.object;
        let entries = clashes::claim(self.owners, found, manager, &manifest.api_version);
        ObjectMeta {
            managed_fields: Some(entries),
            ..ObjectMeta::default()
        }
    }
}
