//! Which of an object's metadata is kept in memory, and which changes to it count as an edit.

use kube::core::ObjectMeta;

use crate::api::provider_kubernetes::object::{EXTERNAL_NAME_ANNOTATION, FINALIZER};
use crate::api::{STATE_ANNOTATION, Stored, finalizer};
use crate::apply::LAST_APPLIED;

/// Drops `managedFields` and kubectl's last-applied annotation, which are large and never read.
pub fn trim<Spec, Status>(mut stored: Stored<Spec, Status>) -> Stored<Spec, Status> {
    stored.metadata.managed_fields = None;
    if let Some(annotations) = &mut stored.metadata.annotations {
        annotations.remove(LAST_APPLIED);
    }
    stored
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Whether the metadata differs in more than what our own writes add, or has lost our finalizer or
/// our record. An edit of the spec counts too, since it raises the generation.
pub fn is_edited(old: &ObjectMeta, new: &ObjectMeta) -> bool {
    let lost_record =
        annotation(old, STATE_ANNOTATION).is_some() && annotation(new, STATE_ANNOTATION).is_none();
    let lost_finalizer = finalizer::has(old, FINALIZER) && !finalizer::has(new, FINALIZER);
    lost_record || lost_finalizer || without_our_writes(old) != without_our_writes(new)
}

fn without_our_writes(metadata: &ObjectMeta) -> ObjectMeta {
    let mut metadata = metadata.clone();
    metadata.resource_version = None;
    let finalizers = metadata.finalizers.get_or_insert_default();
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.remove(STATE_ANNOTATION);
    annotations.remove(EXTERNAL_NAME_ANNOTATION);
    metadata
}
