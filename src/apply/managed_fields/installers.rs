//! The fields of *installers*: tools that, like us, write whole manifests.
//!
//! Where we apply what an installer has set already, both own the field, and it stays when we drop
//! it. Its other fields must stay, since a manifest may be partial on purpose.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::core::ObjectMeta;
use serde_json::Value;

use super::field_set::{Fields, ITSELF, child, field_step, is_field, key_names, steps};
use super::{applied_by, entries, fields, with_fields};

/// The managers of `kubectl apply`. The first takes over from the others when it runs.
const KUBECTL_APPLY: [&str; 3] = [
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-last-applied",
];
/// Installers that remove a field when it leaves their manifest, as `kubectl apply` does.
const OTHER_APPLIERS: [&str; 6] = [
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-controller",
    "argocd-application-controller",
    "fleetagent",
];
const CREATORS: [&str; 3] = ["kubectl-create", "kubectl-replace", "kubeadm"];
/// Names that an installer may have written under, and so may a controller.
const ANONYMOUS: [&str; 2] = ["before-first-apply", "Go-http-client"];

/// Every whole workload, Service, container or webhook has one of these. If an installer has set
/// one and we have not, our manifest is partial there.
pub(super) const DEFINING_FIELDS: [&str; 3] = ["f:selector", "f:image", "f:clientConfig"];

fn is_applier(manager: &str) -> bool {
    KUBECTL_APPLY.contains(&manager)
        || OTHER_APPLIERS.contains(&manager)
        || manager.starts_with("terraform-provider-helm")
}

/// Whether a field manager of this name is an installer, or may be one.
pub fn may_be_installer(manager: &str) -> bool {
    is_applier(manager) || CREATORS.contains(&manager) || ANONYMOUS.contains(&manager)
}

pub(super) fn has_any(live: &ObjectMeta) -> bool {
    entries(live).filter_map(writer).any(may_be_installer)
}

/// Whether the entry is surely an installer's.
pub(super) fn is_installers(entry: &ManagedFieldsEntry) -> bool {
    writer(entry).is_some_and(|name| may_be_installer(name) && !ANONYMOUS.contains(&name))
}

/// The entry's manager, unless it has written to a subresource, as `kubectl scale` does.
pub(super) fn writer(entry: &ManagedFieldsEntry) -> Option<&str> {
    let is_subresource = entry.subresource.as_ref().is_some_and(|it| !it.is_empty());
    entry.manager.as_deref().filter(|_| !is_subresource)
}

/// The manager that has last applied a manifest to the object, if it is one that we know.
pub fn last_applier(live: &ObjectMeta) -> Option<&str> {
    let applied = entries(live).filter(|entry| writer(entry).is_some_and(is_applier));
    writer(applied.max_by_key(|entry| &entry.time)?)
}

/// Whether two managers are one tool.
pub(super) fn is_same_tool(one: &str, other: &str) -> bool {
    one == other || (KUBECTL_APPLY.contains(&one) && KUBECTL_APPLY.contains(&other))
}

/// The object's `managedFields` with no installer's share in what `manager` has applied and the
/// manifest now lacks. `None` if there is no such share.
pub(super) fn end_shares(
    live: &ObjectMeta,
    manifest: &Value,
    manager: &str,
) -> Option<Vec<ManagedFieldsEntry>> {
    let ours = applied_by(live, manager);
    let mut rewritten = Vec::new();
    for entry in entries(live) {
        if !writer(entry).is_some_and(may_be_installer) {
            rewritten.push(entry.clone());
            continue;
        }
        let mut theirs = fields(entry);
        end_share(&mut theirs, &ours, Some(manifest), Extent::Whole);
        if !theirs.is_empty() {
            rewritten.push(with_fields(entry.clone(), theirs));
        }
    }
    Some(rewritten).filter(|rewritten| Some(rewritten) != live.managed_fields.as_ref())
}

/// How much of the installer's object our manifest had, at one place in it.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    /// A list item that we drop goes as a whole, with the defaults that the installer owns in it.
    Whole,
    /// We may have named a list item only to reach into it.
    Partial,
}

impl Extent {
    fn within(self, theirs: &Fields, ours: &Fields) -> Self {
        let is_only_theirs = |step: &&str| theirs.contains_key(*step) && !ours.contains_key(*step);
        if DEFINING_FIELDS.iter().any(is_only_theirs) {
            Self::Partial
        } else {
            self
        }
    }
}

/// `wanted` is what the manifest has at this place, if anything.
fn end_share(theirs: &mut Fields, ours: &Fields, wanted: Option<&Value>, extent: Extent) {
    for (step, our_part) in steps(ours) {
        let (Some(Value::Object(their_part)), Value::Object(our_part)) =
            (theirs.get_mut(step), our_part)
        else {
            continue;
        };
        let wanted = wanted.and_then(|wanted| child(wanted, step));
        let extent = extent.within(their_part, our_part);
        let was_leaf = their_part.is_empty();
        // A list item that stays needs its keys.
        let keys: Vec<_> = key_names(step).iter().map(|it| field_step(it)).collect();
        let mut shared = our_part.clone();
        shared.retain(|inside, _| !keys.contains(inside));
        end_share(their_part, &shared, wanted, extent);

        let is_ended = match wanted {
            Some(_) => their_part.is_empty() && !was_leaf,
            None if !is_field(step) && extent == Extent::Whole => true,
            None => (their_part.keys()).all(|inside| inside == ITSELF || keys.contains(inside)),
        };
        if is_ended {
            theirs.remove(step);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::{entry, with_entries};
    use super::*;

    const APP: &str = r#"k:{"name":"app"}"#;

    /// What `installer` still owns before we apply `manifest`. Null if nothing changes.
    fn left_to(installer: &str, theirs: &Value, ours: &Value, manifest: &Value) -> Value {
        let live = with_entries(&[
            entry(installer, "Update", theirs),
            entry("ours", "Apply", ours),
        ]);
        json!(end_shares(&live, manifest, "ours"))[0]["fieldsV1"].clone()
    }

    #[test]
    fn only_an_installers_share_in_what_we_drop_ends() {
        let ours = json!({"f:data": {"f:kept": {}, "f:dropped": {}}, "f:tls": {"f:on": {}}});
        let theirs = json!({
            "f:data": {".": {}, "f:kept": {}, "f:dropped": {}, "f:other": {}},
            "f:tls": {".": {}, "f:on": {}},
        });
        let smaller = json!({"data": {"kept": 1}});
        assert_eq!(
            left_to("helm", &theirs, &ours, &smaller),
            json!({"f:data": {".": {}, "f:kept": {}, "f:other": {}}})
        );
        assert_eq!(left_to("operator", &theirs, &ours, &smaller), Value::Null);
        let same = json!({"data": {"kept": 1, "dropped": 1}, "tls": {"on": true}});
        assert_eq!(left_to("helm", &theirs, &ours, &same), Value::Null);
    }

    #[test]
    fn a_container_goes_whole_unless_we_only_reached_into_it() {
        let containers = |app: Value| json!({"f:other": {}, "f:containers": {APP: app}});
        let theirs = containers(
            json!({".": {}, "f:name": {}, "f:image": {}, "f:args": {}, "f:imagePullPolicy": {}}),
        );
        let manifest = json!({"other": 1});
        let whole = containers(json!({".": {}, "f:name": {}, "f:image": {}}));
        assert_eq!(
            left_to("kubectl", &theirs, &whole, &manifest),
            json!({"f:other": {}})
        );
        let partial = containers(json!({".": {}, "f:name": {}, "f:args": {}}));
        assert_eq!(
            left_to("kubectl", &theirs, &partial, &manifest),
            containers(json!({".": {}, "f:name": {}, "f:image": {}, "f:imagePullPolicy": {}}))
        );
    }
}
