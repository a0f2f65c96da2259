//! Which fields flow between a claim and its composite. All of this is pure.
//!
//! `live` is the composite as the hub has it, or null if it does not exist yet.

use serde_json::{Map, Value, json};

use super::MANAGER;
use crate::api::Kind;
use crate::controllers::compositions::composite::{CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL};
use crate::controllers::compositions::instance::BindRefusal;
use crate::controllers::compositions::object_json::{
    controller_of, elements, is_same_kind, key_in, text,
};
use crate::controllers::compositions::{PATCH_MANAGER, UNKNOWN_MANAGER};

const EXTERNAL_NAME: &str = "crossplane.io/external-name";
const REVISION: &str = "compositionRevisionRef";
/// The fields that never go from one spec to the other. Under a schema that keeps unknown fields, a
/// claim could otherwise make its composite adopt or delete any object, or write any Secret.
const UNSHARED: [&str; 6] = [
    "resourceRef",
    "resourceRefs",
    "claimRef",
    "compositeDeletePolicy",
    "writeConnectionSecretToRef",
    "publishConnectionDetailsTo",
];

/// The settings of the XRD and of the daemon that decide which way a field flows.
#[derive(Clone, Copy)]
pub struct ClaimSyncRules {
    /// The XRD enforces a Composition.
    pub is_enforced: bool,
    /// The XRD's default update policy is Manual. Only the composite's schema has that default, so
    /// it does not show on a claim.
    pub is_manual_by_default: bool,
    /// The composite is written by server-side apply, and not by merge patches.
    pub is_server_side: bool,
}

/// How a claim stands to the composite that it names.
pub enum ClaimBinding {
    NoComposite,
    /// The composite has no claim, and this one may bind it.
    Unbound,
    Bound,
    Refused(BindRefusal),
}

pub fn binding(claim: &Value, live: &Value) -> ClaimBinding {
    if live.is_null() {
        return ClaimBinding::NoComposite;
    }
    if let Some(reference) = live["spec"].get("claimRef") {
        if is_same_kind(reference, claim) && key_in(reference) == key_in(&claim["metadata"]) {
            return ClaimBinding::Bound;
        }
        return ClaimBinding::Refused(BindRefusal::BoundToOtherClaim {
            claim: text(&reference["name"]).into(),
        });
    }
    match controller_of(live) {
        Some(owner) => ClaimBinding::Refused(BindRefusal::HasController {
            kind: text(&owner["kind"]).into(),
            name: owner["name"].clone(),
        }),
        None => ClaimBinding::Unbound,
    }
}

/// A name for a new composite, as the API server would generate it from the claim's name.
pub fn new_name(claim: &str) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    const MAX_NAME_BYTES: usize = 63;
    const SUFFIX_BYTES: usize = 5;
    let mut name = format!("{claim}-");
    name.truncate(name.floor_char_boundary(MAX_NAME_BYTES - SUFFIX_BYTES));
    for _ in 0..SUFFIX_BYTES {
        name.push(char::from(ALPHABET[fastrand::usize(..ALPHABET.len())]));
    }
    name
}

/// The composite as the claim wants it.
pub fn desired_composite(
    claim: &Value,
    live: &Value,
    kind: &Kind,
    name: &str,
    rules: ClaimSyncRules,
) -> Value {
    let metadata = &claim["metadata"];
    let mut labels = without_kubernetes_keys(&metadata["labels"]);
    labels[CLAIM_NAME_LABEL] = metadata["name"].clone();
    labels[CLAIM_NAMESPACE_LABEL] = metadata["namespace"].clone();
    let mut annotations = without_kubernetes_keys(&metadata["annotations"]);
    if let Some(external_name) = live["metadata"]["annotations"].get(EXTERNAL_NAME) {
        annotations[EXTERNAL_NAME] = external_name.clone();
    }

    let mut spec = shared_spec(claim);
    if !is_manual(claim, live, rules) {
        spec.remove(REVISION);
    }
    if rules.is_enforced {
        spec.remove("compositionRef");
    }
    let claim_reference = json!({
        "apiVersion": claim["apiVersion"],
        "kind": claim["kind"],
        "namespace": metadata["namespace"],
        "name": metadata["name"],
    });
    spec.insert("claimRef".into(), claim_reference);
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
        "spec": spec,
    })
}

/// The merge patch that names the composite in the claim, and copies back what the composite has
/// chosen.
pub fn claim_patch(
    claim: &Value,
    live: &Value,
    kind: &Kind,
    name: &str,
    rules: ClaimSyncRules,
) -> Value {
    let mut spec = shared_spec(live);
    spec.retain(|field, _| flows_back(field, claim, live, rules));
    let reference = json!({"apiVersion": kind.api_version, "kind": kind.name, "name": name});
    spec.insert("resourceRef".into(), reference);
    let mut patch = json!({"spec": spec});
    if let Some(external_name) = live["metadata"]["annotations"].get(EXTERNAL_NAME) {
        patch["metadata"] = json!({"annotations": {EXTERNAL_NAME: external_name}});
    }
    patch
}

/// Whether this field of the composite's spec is copied to the claim.
fn flows_back(field: &str, claim: &Value, live: &Value, rules: ClaimSyncRules) -> bool {
    let is_unset = claim["spec"][field].is_null();
    match field {
        REVISION if !is_manual(claim, live, rules) => true,
        "compositionRef" => rules.is_enforced || is_unset,
        // The claim's own selector is on the composite too. It must not come back once the user has
        // removed it from the claim.
        "compositionRevisionSelector" if rules.is_server_side => {
            is_unset && !was_applied_by_claim(live, field)
        }
        // Under merge patches, the composite fills in whatever the claim leaves unset.
        _ => !rules.is_server_side && is_unset,
    }
}

/// A copy of labels or annotations, without the keys in Kubernetes' own domains.
fn without_kubernetes_keys(map: &Value) -> Value {
    let mut map = map.as_object().cloned().unwrap_or_default();
    map.retain(|key, _| {
        let domain = key.split('/').next().unwrap_or_default();
        !domain.ends_with("kubernetes.io") && !domain.ends_with("k8s.io")
    });
    map.into()
}

fn shared_spec(object: &Value) -> Map<String, Value> {
    let mut spec = object["spec"].as_object().cloned().unwrap_or_default();
    spec.retain(|field, _| !UNSHARED.contains(&field.as_str()));
    spec
}

/// Whether the update policy is Manual: the claim's, or else the composite's, or else the XRD's.
fn is_manual(claim: &Value, live: &Value, rules: ClaimSyncRules) -> bool {
    let field = "compositionUpdatePolicy";
    match claim["spec"].get(field).or(live["spec"].get(field)) {
        Some(policy) => policy == "Manual",
        None => rules.is_manual_by_default,
    }
}

/// Whether the claim's field manager owns this field of the composite's spec.
fn was_applied_by_claim(live: &Value, field: &str) -> bool {
    let entries = elements(&live["metadata"]["managedFields"]);
    entries.iter().any(|entry| {
        entry["manager"] == MANAGER && !entry["fieldsV1"]["f:spec"][format!("f:{field}")].is_null()
    })
}

/// The patch that removes the field managers of earlier merge patches from an applied composite.
/// `None` if it has none of them.
///
/// An apply could never remove a field that they own. Other managers stay, or the composite's
/// status would lose its owner.
pub fn legacy_managers_patch(live: &Value) -> Option<Value> {
    let entries = elements(&live["metadata"]["managedFields"]);
    let kept: Vec<_> = entries
        .iter()
        .filter(|entry| entry["manager"] != PATCH_MANAGER && entry["manager"] != UNKNOWN_MANAGER)
        .collect();
    if kept.len() == entries.len() {
        return None;
    }
    let version = &live["metadata"]["resourceVersion"];
    Some(json!({"metadata": {"resourceVersion": version, "managedFields": kept}}))
}

/// Whether `desired`, as a merge patch, would change nothing.
pub fn is_merged(live: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, field)| is_merged(&live[key], field)),
        other => live == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: ClaimSyncRules = ClaimSyncRules {
        is_enforced: false,
        is_manual_by_default: false,
        is_server_side: true,
    };

    fn flows(claim: &Value, live: &Value, rules: ClaimSyncRules) -> [Value; 2] {
        [desired_composite, claim_patch].map(|flow| flow(claim, live, &Kind::default(), "x", rules))
    }

    #[test]
    fn a_claim_cannot_set_its_composites_machinery() {
        let labels = json!({
            "team": "a",
            "app.kubernetes.io/name": "b",
            "x.k8s.io/c": "c",
            CLAIM_NAME_LABEL: "forged",
        });
        let mut claim = json!({
            "metadata": {"name": "c", "namespace": "n", "labels": labels},
            "spec": {"size": 1, REVISION: {"name": "r"}},
        });
        for field in UNSHARED {
            claim["spec"][field] = json!({"name": "forged"});
        }
        let [made, _] = flows(&claim, &Value::Null, RULES);
        assert_eq!(
            made["metadata"]["labels"],
            json!({"team": "a", CLAIM_NAME_LABEL: "c", CLAIM_NAMESPACE_LABEL: "n"})
        );
        assert_eq!(
            made["spec"].as_object().unwrap().keys().collect::<Vec<_>>(),
            ["claimRef", "size"]
        );
        assert_eq!(made["spec"]["claimRef"]["name"], "c");
    }

    #[test]
    fn a_new_composite_is_pinned_where_manual_is_only_the_default() {
        let claim = json!({"spec": {REVISION: {"name": "old"}}});
        let [made, _] = flows(
            &claim,
            &Value::Null,
            ClaimSyncRules {
                is_manual_by_default: true,
                ..RULES
            },
        );
        assert_eq!(made["spec"][REVISION]["name"], "old");
    }

    #[test]
    fn each_choice_flows_from_the_side_that_makes_it() {
        let side = |name: &str, policy: &str| {
            let spec = json!({
                "compositionRef": {"name": name},
                REVISION: {"name": name},
                "compositionUpdatePolicy": policy,
                name: 1,
            });
            json!({"metadata": {"annotations": {EXTERNAL_NAME: name}}, "spec": spec})
        };
        let names = |object: &Value| {
            json!([
                object["spec"]["compositionRef"]["name"],
                object["spec"][REVISION]["name"],
                object["spec"]["live"]
            ])
        };
        for (policy, rules, down, back) in [
            (
                "Automatic",
                RULES,
                json!(["claim", null, null]),
                json!([null, "live", null]),
            ),
            (
                "Manual",
                RULES,
                json!(["claim", "claim", null]),
                json!([null, null, null]),
            ),
            (
                "Manual",
                ClaimSyncRules {
                    is_enforced: true,
                    is_server_side: false,
                    ..RULES
                },
                json!([null, "claim", null]),
                json!(["live", null, 1]),
            ),
        ] {
            let flowed = flows(&side("claim", policy), &side("live", "Automatic"), rules);
            assert_eq!(flowed.each_ref().map(names), [down, back], "{policy}");
            assert!(
                flowed
                    .iter()
                    .all(|object| object["metadata"]["annotations"][EXTERNAL_NAME] == "live")
            );
        }
        assert_eq!(new_name(&"a".repeat(63)).len(), 63);
    }
}
