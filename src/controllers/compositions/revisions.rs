//! The pass that keeps a CompositionRevision for each state of a Composition.

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Controller;
use super::stored::{Composition, Revision};
use crate::api::Key;
use crate::api::crossplane::composition::RevisionSpec;
use crate::client::Request;
use crate::payload::{digest, to_yaml};
use crate::runtime::{Backoff, EventSubject, EventType, Next, Priority};

const NAME_LABEL: &str = "crossplane.io/composition-name";
const HASH_LABEL: &str = "crossplane.io/composition-hash";
const MAX_LABEL_BYTES: usize = 63;

impl Controller {
    pub(super) fn revisions_of(&self, composition: &str) -> Vec<Arc<Revision>> {
        let label = digest::shortened(composition, MAX_LABEL_BYTES);
        self.revisions
            .select("", |it| it.label(NAME_LABEL) == Some(&label))
            .into_iter()
            .map(|(_, it)| it)
            .collect()
    }
}

pub async fn run(controller: Arc<Controller>, key: Key) -> Next {
    let is_served = |it: &Arc<Composition>| {
        it.metadata.deletion_timestamp.is_none()
            && controller.shared.passes_filter(it.metadata.labels.as_ref())
    };
    let Some(composition) = controller.compositions.get(&key).filter(is_served) else {
        return Next::Done;
    };
    let (hub, kind) = (&controller.shared.hub, &controller.revisions.kind);
    let Some((name, mut revision)) = missing(&composition, &controller.revisions_of(&key.name))
    else {
        return Next::Done;
    };
    (revision["apiVersion"], revision["kind"]) = (json!(kind.api_version), json!(kind.name));
    revision["metadata"]["ownerReferences"] =
        json!([composition.as_controller(&controller.compositions.kind)]);
    let request = Request::apply(
        kind,
        &Key::cluster_scoped(name),
        revision.to_string().into(),
    );
    let Err(error) = controller
        .revisions
        .write(hub.client(Priority::Urgent), request)
        .await
    else {
        return Next::Done;
    };
    tracing::warn!(%error, "cannot write a CompositionRevision");
    let subject = EventSubject {
        kind: &controller.compositions.kind,
        key: &key,
        uid: composition.uid(),
    };
    hub.emit(
        subject,
        EventType::Warning,
        "CreateRevision",
        &format!("Cannot write a CompositionRevision: {error}"),
    )
    .await;
    Next::Retry(Backoff::Refused)
}

/// The name and content of the revision to write, unless the highest is the Composition as it is. A state that
/// returns gets its old revision again, under a new number.
fn missing(composition: &Composition, revisions: &[Arc<Revision>]) -> Option<(String, Value)> {
    let metadata = &composition.metadata;
    let parts = [
        json!(metadata.labels),
        json!(metadata.annotations),
        json!(composition.spec),
    ];
    let mut hash = hex::encode(Sha256::digest(
        parts.iter().flat_map(to_yaml).collect::<String>(),
    ));
    hash.truncate(MAX_LABEL_BYTES);
    let highest = revisions.iter().max_by_key(|it| it.spec.revision);
    let is_owned = |it: &Revision| {
        it.metadata
            .owner_references
            .iter()
            .flatten()
            .any(|owner| owner.uid == composition.uid())
    };
    let revision = match highest {
        Some(it) if it.label(HASH_LABEL) == Some(&hash) => {
            (!is_owned(it)).then_some(it.spec.revision)?
        }
        _ => highest.map_or(1, |it| it.spec.revision.saturating_add(1)),
    };
    let name = format!(
        "{}-{}",
        digest::shortened(composition.name(), 245),
        &hash[..7]
    );
    let mut labels = metadata.labels.clone().unwrap_or_default();
    labels.extend([
        (
            NAME_LABEL.into(),
            digest::shortened(composition.name(), MAX_LABEL_BYTES),
        ),
        (HASH_LABEL.into(), hash),
    ]);
    let spec = RevisionSpec {
        revision,
        composition: composition.spec.clone(),
    };
    Some((
        name.clone(),
        json!({"metadata": {"name": name, "labels": labels}, "spec": spec}),
    ))
}
