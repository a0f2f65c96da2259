//! The pass that keeps a CompositionRevision for each state that a Composition has been in.

use std::sync::Arc;

use serde_json::json;
use sha2::{Digest, Sha256};

use super::CompositionController;
use super::stored::{self, Composition, CompositionRevision};
use crate::api::Key;
use crate::api::crossplane::composition::RevisionSpec;
use crate::client::{Request, RequestError};
use crate::payload::{digest, to_hashed_yaml};
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

const NAME_LABEL: &str = "crossplane.io/composition-name";
const HASH_LABEL: &str = "crossplane.io/composition-hash";
const MAX_LABEL_BYTES: usize = 63;
const MAX_NAME_BYTES: usize = 253;
/// A revision's name is its Composition's, a hyphen, and this much of the hash.
const HASH_BYTES_IN_NAME: usize = 7;

pub async fn run(controller: Arc<CompositionController>, key: Key) -> Next {
    let Some(composition) = controller.compositions.get(&key) else {
        return Next::Done;
    };
    let labels = composition.metadata.labels.as_ref();
    if composition.is_deleting() || !controller.shared.passes_filter(labels) {
        return Next::Done;
    }
    let hash = content_hash(&composition);
    let revisions = controller.revisions_of(&key.name);
    let Some(number) = number_to_write(&composition, &hash, &revisions) else {
        return Next::Done;
    };
    let Err(error) = controller.write_revision(&composition, &hash, number).await else {
        return Next::Done;
    };

    tracing::warn!(%error, "cannot write a CompositionRevision");
    let subject = EventSubject {
        kind: &controller.compositions.kind,
        key: &key,
        uid: composition.uid(),
    };
    let message = format!("Cannot write a CompositionRevision: {error}");
    let hub = controller.hub();
    hub.emit(subject, EventType::Warning, "CreateRevision", &message)
        .await;
    Next::Retry(Backoff::Refused)
}

impl CompositionController {
    /// The revisions of the Composition of this name.
    pub(super) fn revisions_of(&self, composition: &str) -> Vec<Arc<CompositionRevision>> {
        let label = digest::shortened(composition, MAX_LABEL_BYTES);
        self.revisions
            .select("", |revision| {
                stored::label(revision, NAME_LABEL) == Some(&label)
            })
            .into_iter()
            .map(|(_, revision)| revision)
            .collect()
    }

    /// The revision's name comes from the hash. So a Composition that returns to an earlier state
    /// gets its old revision again, under the new number.
    async fn write_revision(
        &self,
        composition: &Composition,
        hash: &str,
        number: i64,
    ) -> Result<(), RequestError> {
        let name = format!(
            "{}-{}",
            digest::shortened(composition.name(), MAX_NAME_BYTES - 1 - HASH_BYTES_IN_NAME),
            &hash[..HASH_BYTES_IN_NAME]
        );
        let mut labels = composition.metadata.labels.clone().unwrap_or_default();
        let name_label = digest::shortened(composition.name(), MAX_LABEL_BYTES);
        labels.insert(NAME_LABEL.into(), name_label);
        labels.insert(HASH_LABEL.into(), hash.into());
        let owner = stored::controller_reference(composition, &self.compositions.kind);
        let spec = RevisionSpec {
            revision: number,
            composition: composition.spec.clone(),
        };
        let kind = &self.revisions.kind;
        let revision = json!({
            "apiVersion": kind.api_version,
            "kind": kind.name,
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": spec,
        });
        let key = Key::cluster_scoped(name);
        let request = Request::apply(kind, &key, revision.to_string().into());
        let client = self.hub().client(Priority::Urgent);
        self.revisions.write(client, request).await?;
        Ok(())
    }
}

/// A hash of the Composition's labels, annotations and spec that fits in a label.
fn content_hash(composition: &Composition) -> String {
    let parts = [
        json!(composition.metadata.labels),
        json!(composition.metadata.annotations),
        json!(composition.spec),
    ];
    let yaml: String = parts.iter().flat_map(to_hashed_yaml).collect();
    let mut hash = hex::encode(Sha256::digest(yaml));
    hash.truncate(MAX_LABEL_BYTES);
    hash
}

/// The number under which to write the Composition's present state. `None` if the highest revision
/// has that state, and the Composition owns it.
fn number_to_write(
    composition: &Composition,
    hash: &str,
    revisions: &[Arc<CompositionRevision>],
) -> Option<i64> {
    let highest = revisions
        .iter()
        .max_by_key(|revision| revision.spec.revision);
    let Some(highest) = highest else {
        return Some(1);
    };
    if stored::label(highest, HASH_LABEL) != Some(hash) {
        return Some(highest.spec.revision.saturating_add(1));
    }
    let mut owners = highest.metadata.owner_references.iter().flatten();
    if owners.any(|owner| owner.uid == composition.uid()) {
        return None;
    }
    // Writing it again gives it its owner, as is needed after a restore from a backup.
    Some(highest.spec.revision)
}
