//! What writes would do, by server-side dry run. Nothing here changes a cluster.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::managed_fields::{self, merge};
use super::object_client::Trial;
use super::sender::Sender;
use super::{Act, Action, Change, ChangeSet, Deletion, Presence, Preview, Refusal, Write, shape};
use crate::api::builtin;
use crate::client::{Request, RequestError, Session};
use crate::payload::{Identity, Manifest};

/// The Namespaces and CRDs that a change brings, and that the server knows nothing of yet.
#[derive(Default)]
pub struct Prerequisites {
    namespaces: HashSet<String>,
    /// By the group and kind that each defines.
    crds: HashMap<(String, String), Arc<Manifest>>,
}

impl Prerequisites {
    pub fn among<'m>(manifests: impl Iterator<Item = &'m Arc<Manifest>>) -> Self {
        let mut found = Self::default();
        for manifest in manifests {
            if let Some(defined) = &manifest.defines {
                let kind = (defined.group.clone(), defined.kind.clone());
                found.crds.insert(kind, Arc::clone(manifest));
            } else if manifest.identity.is("", "Namespace") {
                found.namespaces.insert(manifest.identity.key.name.clone());
            }
        }
        found
    }

    pub fn add_namespace(&mut self, name: &str) {
        self.namespaces.insert(name.into());
    }

    fn crd_of(&self, object: &Identity) -> Option<&Manifest> {
        let kind = (object.group.clone(), object.kind.clone());
        self.crds.get(&kind).map(Arc::as_ref)
    }

    /// Whether the object's namespace or CRD comes with the change.
    fn has_one_for(&self, object: &Identity) -> bool {
        self.namespaces.contains(&object.key.namespace) || self.crd_of(object).is_some()
    }

    /// Whether the change gives the object's kind another schema than the server judges it by.
    async fn changes_schema_of(
        &self,
        session: &Session,
        object: &Identity,
    ) -> Result<bool, RequestError> {
        let Some(crd) = self.crd_of(object) else {
            return Ok(false);
        };
        let request = Request::get(&builtin::CRD, &crd.key());
        let live: Value = session.client.fetch(request).await?.unwrap_or_default();
        Ok(live["spec"]["versions"] != crd.object()["spec"]["versions"])
    }
}

/// What a dry run has pretended to do so far.
pub struct DryRun<'a> {
    prerequisites: &'a Prerequisites,
    deleted: HashSet<Identity>,
}

impl<'a> DryRun<'a> {
    pub fn new(prerequisites: &'a Prerequisites) -> Self {
        Self {
            prerequisites,
            deleted: HashSet::new(),
        }
    }

    pub fn has_deleted(&self, object: &Identity) -> bool {
        self.deleted.contains(object)
    }

    fn has_deleted_a_service(&self) -> bool {
        self.deleted.iter().any(|object| object.is("", "Service"))
    }

    pub fn delete(&mut self, deletions: &[Deletion]) {
        self.deleted
            .extend(deletions.iter().map(|deletion| deletion.object.clone()));
    }

    pub async fn apply(&self, session: &Session, writes: &[Write<'_>]) -> ChangeSet {
        let change = async |write: &Write<'_>| {
            let object = write.manifest.identity.clone();
            match self.preview(session, write).await {
                Err(refusal) => Change::new(object, Action::Rejected(refusal)),
                Ok(None) => Change::new(object, Action::Existed),
                Ok(Some(preview)) => {
                    let is_new = preview.before.is_null() || self.has_deleted(&object);
                    let action = if is_new {
                        Action::Created
                    } else {
                        Action::Applied
                    };
                    Change {
                        preview: Some(preview.into()),
                        ..Change::new(object, action)
                    }
                }
            }
        };
        ChangeSet::of(join_all(writes.iter().map(change)).await)
    }

    /// `None` if nothing would change but a set's marks.
    async fn preview(
        &self,
        session: &Session,
        write: &Write<'_>,
    ) -> Result<Option<Preview>, Refusal> {
        let manifest = write.manifest;
        let object = &manifest.identity;
        let as_new = || Ok(Some(preview(manifest, Value::Null, manifest.object())));

        let served = session.served(&manifest.api_version, &object.kind).await;
        let is_served = served.is_ok();
        let kind = match served {
            Err(RequestError::Unusable(_)) if self.prerequisites.crd_of(object).is_some() => {
                // The object may be there in a version that is served already.
                let other = session.kind_in_any_version(&manifest.api_version, &object.kind);
                let Some(kind) = other.await? else {
                    return as_new();
                };
                kind
            }
            served => served?,
        };
        let sender = Sender::new(&session.client, &kind, write);
        sender.check()?;
        if matches!(write.options.act, Act::Nothing | Act::Mark) {
            return Ok(None);
        }

        let live = if manifest.generates_name {
            None
        } else {
            sender.object.read().await?
        };
        if let Some(live) = &live {
            if self.has_deleted(object) {
                let after = manifest.object();
                return Ok(Some(preview(manifest, shape::project(live, &after), after)));
            }
            if write.options.act == Act::Create && write.options.presence == Presence::Unknown {
                return Ok(None);
            }
        }

        let metadata = live.as_ref().map(managed_fields::metadata);
        let rewritten = metadata.as_ref().and_then(|metadata| {
            Some(ObjectMeta {
                managed_fields: Some(sender.handover().entries(metadata, manifest)?),
                ..ObjectMeta::default()
            })
        });
        let body = sender.body(metadata.clone(), live.as_ref()).await?;
        let owners = rewritten.clone().or(metadata).unwrap_or_default();
        // Where the server cannot try the object, the manifest stands for the result.
        let untried = |live: &Value| {
            let body = serde_json::from_slice(&body).unwrap_or_default();
            merge::applied(live, &owners, &body, write.manager)
        };
        let tried = match &live {
            _ if !is_served => Ok(None),
            Some(live) if write.options.act == Act::Apply => {
                let trial = sender.object.try_apply(body.clone(), live, rewritten).await;
                trial.map(|(Trial::Accepted(after) | Trial::Remedied(after))| Some(after))
            }
            _ => {
                sender
                    .object
                    .send(sender.request(body.clone()).dry_run())
                    .await
            }
        };
        let after = match tried {
            Err(error) if self.excuses(session, object, &error).await? => None,
            tried => tried?,
        };
        // What a server adds to a new object, such as an address or a UID, would make every
        // cluster's diff different.
        let Some(live) = live else { return as_new() };
        let after = after.unwrap_or_else(|| untried(&live));
        Ok(Some(preview(manifest, live, after)))
    }

    /// Whether the server refuses an object only because it knows nothing of the rest of the change.
    async fn excuses(
        &self,
        session: &Session,
        object: &Identity,
        refusal: &RequestError,
    ) -> Result<bool, RequestError> {
        if refusal.is_against_schema() {
            return self.prerequisites.changes_schema_of(session, object).await;
        }
        Ok(
            (refusal.is_not_found() && self.prerequisites.has_one_for(object))
                || (refusal.is_address_taken() && self.has_deleted_a_service()),
        )
    }
}

fn preview(manifest: &Manifest, before: Value, after: Value) -> Preview {
    Preview {
        before,
        after,
        sensitivity: manifest.sensitivity(),
    }
}
