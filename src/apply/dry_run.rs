//! What writes would do, by server-side dry run. Nothing here changes a cluster.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::sender::Sender;
use super::{
    Act, Action, Change, ChangeSet, Deletion, Presence, Preview, Refusal, Write, managed_fields,
    shape,
};
use crate::client::Session;
use crate::payload::{Identity, Manifest};

/// What a dry run has pretended to do so far, which the server knows nothing of.
#[derive(Default)]
pub struct DryRun {
    deleted: HashSet<Identity>,
    namespaces: HashSet<String>,
    /// The group and kind of each CRD.
    kinds: HashSet<(String, String)>,
}

impl DryRun {
    pub fn new<'m>(manifests: impl Iterator<Item = &'m Manifest>) -> Self {
        let mut dry_run = Self::default();
        for manifest in manifests {
            if let Some(defined) = &manifest.defines {
                dry_run
                    .kinds
                    .insert((defined.group.clone(), defined.kind.clone()));
            } else if manifest.identity.is("", "Namespace") {
                dry_run
                    .namespaces
                    .insert(manifest.identity.key.name.clone());
            }
        }
        dry_run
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

    /// Whether the object's namespace or CRD comes with this dry run. The server cannot try such an
    /// object, so its manifest stands for the result.
    fn lacks_prerequisite(&self, object: &Identity) -> bool {
        self.namespaces.contains(&object.key.namespace)
            || self
                .kinds
                .contains(&(object.group.clone(), object.kind.clone()))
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

        let is_served = session
            .kind(&manifest.api_version, &object.kind)
            .await?
            .is_some();
        if !is_served && self.lacks_prerequisite(object) {
            return as_new();
        }
        let kind = session.served(&manifest.api_version, &object.kind).await?;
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

        let body = sender
            .body(live.as_ref().map(managed_fields::metadata), live.as_ref())
            .await?;
        let mut after: Value = match sender.object.send(sender.request(body).dry_run()).await {
            Err(error) if error.is_not_found() && self.lacks_prerequisite(object) => {
                return as_new();
            }
            // The server does not know that the Service with this address has made way.
            Err(error) if error.is_address_taken() && self.has_deleted_a_service() => {
                manifest.object()
            }
            after => after?,
        };
        // What a server adds to a new object, such as an address or a UID, would make every
        // cluster's diff different.
        let Some(live) = live else { return as_new() };
        // A real write first hands a newly ignored field to another manager, which a dry run
        // cannot.
        for pointer in &write.options.ignored {
            if let Some((field, kept)) = after.pointer_mut(pointer).zip(live.pointer(pointer)) {
                field.clone_from(kept);
            }
        }
        Ok(Some(preview(manifest, live, after)))
    }
}

fn preview(manifest: &Manifest, before: Value, after: Value) -> Preview {
    Preview {
        before,
        after,
        sensitivity: manifest.sensitivity(),
    }
}
