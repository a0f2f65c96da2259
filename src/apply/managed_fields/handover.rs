//! Which fields change their manager before a write.
//!
//! An apply removes a field that it leaves out only if its manager is the field's one owner. So
//! what a write removes is decided here, by rewriting `managedFields` first.

use std::cell::LazyCell;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::field_set::{Fields, union};
use super::{
    APPLY, UPDATE, entries, fields, grant, ignore, installers, is, is_applied, is_manager_of_a_set,
    with_fields,
};
use crate::payload::Manifest;

/// A field manager whose fields pass to the writer first, so that the apply can remove those that
/// have left the manifest.
#[derive(Clone, Debug, PartialEq)]
pub struct Predecessor {
    pub manager: String,
    /// Leave it alone if the writer has applied the object already. What it has written since then
    /// is not left over from before.
    pub only_before_first_apply: bool,
}

impl Predecessor {
    pub fn new(manager: &str) -> Self {
        Self {
            manager: manager.into(),
            only_before_first_apply: false,
        }
    }
}

/// What a write does about the fields of the [`installers`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstallerFields {
    /// The writer shares no field with an installer, so the object need not be read.
    Leave,
    /// What leaves the manifest leaves the object, also if an installer has set it too.
    EndShare,
    /// All of them pass to the writer, so that only those in the manifest stay.
    TakeOver,
}

/// All that changes hands before one write.
pub struct Handover<'a> {
    /// The writer's field manager.
    pub manager: &'a str,
    pub predecessors: &'a [Predecessor],
    pub installers: InstallerFields,
    /// JSON pointers to the fields that are left to others.
    pub ignored: &'a [String],
}

impl Handover<'_> {
    /// Whether nothing can change hands, whatever the object's managers are.
    pub fn is_empty(&self) -> bool {
        self.predecessors.is_empty()
            && self.installers == InstallerFields::Leave
            && self.ignored.is_empty()
    }

    /// The object's new `managedFields`, or `None` if nothing changes.
    pub fn entries(
        &self,
        live: &ObjectMeta,
        manifest: &Manifest,
    ) -> Option<Vec<ManagedFieldsEntry>> {
        let manager = self.manager;
        let is_secret = manifest.identity.is("", "Secret");
        // Most objects have neither an installer nor an ignored field, and need no parsing.
        let manifest = LazyCell::new(|| manifest.object());
        let mut draft = ObjectMeta {
            managed_fields: live.managed_fields.clone(),
            ..ObjectMeta::default()
        };
        let mut rewrite = |step: &dyn Fn(&ObjectMeta) -> Option<Vec<ManagedFieldsEntry>>| {
            draft.managed_fields = step(&draft).or(draft.managed_fields.take());
        };
        for predecessor in self.predecessors {
            if !(predecessor.only_before_first_apply && is_applied(live, manager)) {
                rewrite(&|draft| take_over(draft, &predecessor.manager, manager));
            }
        }
        if self.installers == InstallerFields::TakeOver {
            rewrite(&|draft| take_entries(draft, installers::is_installers, manager));
            if is_secret {
                rewrite(&|draft| take_string_data(draft, manager));
            }
        }
        if !self.ignored.is_empty() {
            rewrite(&|draft| ignore::hand_over(draft, &manifest, self.ignored, manager));
        }
        if self.installers != InstallerFields::Leave && installers::has_any(live) {
            rewrite(&|draft| installers::end_shares(draft, &manifest, manager));
        }
        draft
            .managed_fields
            .filter(|entries| Some(entries) != live.managed_fields.as_ref())
    }
}

/// Moves the fields of the manager `from` into the Apply entry of `to`, so that the next apply can
/// remove them.
///
/// Takes Update entries, and Apply entries only if `from` is a set. Returns the object's new
/// `managedFields`, or `None` if nothing changes.
pub fn take_over(live: &ObjectMeta, from: &str, to: &str) -> Option<Vec<ManagedFieldsEntry>> {
    let is_taken = |entry: &ManagedFieldsEntry| {
        is(entry, from, UPDATE) || (from != to && is_applied_by_set(entry, from))
    };
    take_entries(live, is_taken, to)
}

/// An apply of `stringData` owns the keys under that name, although they are stored in `data`.
fn take_string_data(live: &ObjectMeta, manager: &str) -> Option<Vec<ManagedFieldsEntry>> {
    let ours = entries(live).find(|entry| is(entry, manager, APPLY))?;
    let keys = fields(ours).remove("f:stringData")?;
    let mut all = live.managed_fields.clone()?;
    let data = Fields::from_iter([("f:data".to_owned(), keys)]);
    grant(&mut all, manager, data, ours.clone());
    Some(all)
}

fn is_applied_by_set(entry: &ManagedFieldsEntry, manager: &str) -> bool {
    is(entry, manager, APPLY) && is_manager_of_a_set(manager)
}

fn take_entries(
    live: &ObjectMeta,
    is_taken: impl Fn(&ManagedFieldsEntry) -> bool,
    to: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let mut kept = Vec::new();
    let mut taken = Fields::new();
    let mut last_taken = None;
    for entry in entries(live) {
        if !is_taken(entry) {
            kept.push(entry.clone());
            continue;
        }
        last_taken = Some(entry);
        if is_applied_by_set(entry, entry.manager.as_deref().unwrap_or_default()) {
            union(&mut taken, fields(entry));
            continue;
        }
        let FieldSplit { movable, reserved } = split(fields(entry), &[]);
        if !reserved.is_empty() {
            kept.push(with_fields(entry.clone(), reserved));
        }
        union(&mut taken, movable);
    }
    if taken.is_empty() {
        return None;
    }
    grant(&mut kept, to, taken, last_taken?.clone());
    Some(kept)
}

/// A field set, divided by whether its fields may move to another manager.
#[derive(Default)]
struct FieldSplit {
    movable: Fields,
    reserved: Fields,
}

fn split(fields: Fields, path: &[&str]) -> FieldSplit {
    let mut parts = FieldSplit::default();
    for (step, value) in fields {
        if is_reserved(path, &step) {
            parts.reserved.insert(step, value);
            continue;
        }
        match value {
            Value::Object(inside) if !inside.is_empty() => {
                let below = split(inside, &[path, &[&step]].concat());
                // An empty set would mean that the manager owns the field itself.
                if !below.movable.is_empty() {
                    parts.movable.insert(step.clone(), below.movable.into());
                }
                if !below.reserved.is_empty() {
                    parts.reserved.insert(step, below.reserved.into());
                }
            }
            leaf => {
                parts.movable.insert(step, leaf);
            }
        }
    }
    parts
}

/// Whether a field is never taken over. Many operators write under the same manager name, and they
/// set these fields. If we owned them, our next apply would remove them.
fn is_reserved(path: &[&str], step: &str) -> bool {
    matches!(
        (path, step),
        ([], "f:status")
            | (["f:metadata"], "f:finalizers" | "f:ownerReferences")
            | (_, "f:caBundle" | "f:kubectl.kubernetes.io/restartedAt")
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::{entry, with_entries};
    use super::*;
    use crate::payload::Sensitivity;

    fn taken_over(entries: &[Value]) -> Value {
        json!(take_over(&with_entries(entries), "manager", "ours"))
    }

    #[test]
    fn a_takeover_moves_what_installers_own_and_nothing_of_controllers() {
        let owning = |name: &str| json!({"f:spec": {format!("f:{name}"): {}}});
        let mut scaled = entry("kubectl", UPDATE, &owning("replicas"));
        scaled["subresource"] = "scale".into();
        let restarted = entry("kubectl-rollout", UPDATE, &owning("restart"));
        let live = with_entries(&[
            entry("helm", APPLY, &owning("a")),
            entry("kubectl-client-side-apply", UPDATE, &owning("b")),
            scaled.clone(),
            restarted.clone(),
        ]);
        let handover = Handover {
            manager: "ours",
            predecessors: &[],
            installers: InstallerFields::TakeOver,
            ignored: &["/spec/b".into()],
        };
        let manifest = json!({"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}});
        let manifest = Manifest::new(manifest, Sensitivity::Public).unwrap();
        assert_eq!(
            json!(handover.entries(&live, &manifest)),
            json!([
                scaled,
                restarted,
                entry("ours", APPLY, &owning("a")),
                entry("outfitter/ignored", APPLY, &owning("b")),
            ])
        );
    }

    #[test]
    fn status_finalizers_owners_and_ca_bundles_stay_with_their_manager() {
        let theirs = json!({
            "f:metadata": {"f:finalizers": {".": {}}, "f:ownerReferences": {".": {}}},
            "f:spec": {"f:client": {"f:caBundle": {}}},
            "f:status": {},
        });
        let mut all = theirs.clone();
        all["f:spec"]["f:status"] = json!({});
        assert_eq!(
            taken_over(&[entry("manager", UPDATE, &all)]),
            json!([
                entry("manager", UPDATE, &theirs),
                entry("ours", APPLY, &json!({"f:spec": {"f:status": {}}}))
            ])
        );
        assert_eq!(
            taken_over(&[entry("manager", UPDATE, &theirs)]),
            Value::Null
        );
    }

    #[test]
    fn fields_join_those_that_we_have_and_other_entries_stay() {
        let other = entry("manager", APPLY, &json!({"f:other": {}}));
        let entries = [
            entry("ours", APPLY, &json!({"f:data": {}})),
            entry("manager", UPDATE, &json!({"f:data": {"f:b": {}}})),
            other.clone(),
        ];
        assert_eq!(
            taken_over(&entries),
            json!([
                other,
                entry("ours", APPLY, &json!({"f:data": {".": {}, "f:b": {}}}))
            ])
        );
    }
}
