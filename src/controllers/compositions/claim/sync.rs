//! What flows between a claim and its composite. All of this is pure.

use serde_json::{Map, Value, json};

use crate::api::Kind;
use crate::controllers::compositions::composite::{CLAIM_NAME_LABEL, CLAIM_NAMESPACE_LABEL};
use crate::controllers::compositions::stored::{is_same_kind, key, text};

const EXTERNAL_NAME: &str = "crossplane.io/external-name";
const REVISION: &str = "compositionRevisionRef";
/// These never go from one spec to the other. Under a schema that keeps unknown fields, a claim could otherwise
/// make its composite adopt or delete any object, or write any Secret.
const UNSHARED: [&str; 6] = [
    "resourceRef",
    "resourceRefs",
    "claimRef",
    "compositeDeletePolicy",
    "writeConnectionSecretToRef",
    "publishConnectionDetailsTo",
];

#[derive(Clone, Copy)]
pub struct Rules {
    /// The XRD enforces a Composition.
    pub is_enforced: bool,
    /// The XRD's default, which only the composite's schema has.
    pub is_manual_by_default: bool,
    pub is_server_side: bool,
}

/// The claim that the composite is bound to, unless that is this one or there is none.
pub fn other_claim(claim: &Value, composite: &Value) -> Option<String> {
    let reference = composite["spec"].get("claimRef")?;
    let is_this = is_same_kind(reference, claim) && key(reference) == key(&claim["metadata"]);
    (!is_this).then(|| text(&reference["name"]).into())
}

/// A name as the API server would generate it.
pub fn new_name(claim: &str) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let mut name = format!("{claim}-");
    name.truncate(name.floor_char_boundary(58));
    name.extend(
        std::iter::repeat_with(|| fastrand::choice(LETTERS))
            .take(5)
            .flatten()
            .map(|letter| char::from(*letter)),
    );
    name
}

/// The composite as the claim wants it. `live` is null if there is none yet.
pub fn composite(claim: &Value, live: &Value, kind: &Kind, name: &str, rules: Rules) -> Value {
    let shared = |part: &str| {
        let is_reserved = |key: &str| {
            ["kubernetes.io", "k8s.io"].iter().any(|it| {
                key.split('/')
                    .next()
                    .is_some_and(|domain| domain.ends_with(it))
            })
        };
        let mut map = claim["metadata"][part]
            .as_object()
            .cloned()
            .unwrap_or_default();
        map.retain(|key, _| !is_reserved(key));
        Value::from(map)
    };
    let (mut labels, mut annotations, own) =
        (shared("labels"), shared("annotations"), &claim["metadata"]);
    (labels[CLAIM_NAME_LABEL], labels[CLAIM_NAMESPACE_LABEL]) =
        (own["name"].clone(), own["namespace"].clone());
    if let Some(external) = live["metadata"]["annotations"].get(EXTERNAL_NAME) {
        annotations[EXTERNAL_NAME] = external.clone();
    }
    let mut spec = shared_spec(claim);
    if !is_manual(claim, live, rules) {
        spec.remove(REVISION);
    }
    if rules.is_enforced {
        spec.remove("compositionRef");
    }
    let reference = json!({"apiVersion": claim["apiVersion"], "kind": claim["kind"], "namespace": own["namespace"], "name": own["name"]});
    spec.insert("claimRef".into(), reference);
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec})
}

/// The merge patch that names the composite in the claim, and brings back what that has chosen.
pub fn back_to_claim(claim: &Value, live: &Value, kind: &Kind, name: &str, rules: Rules) -> Value {
    let mut spec = shared_spec(live);
    spec.retain(|field, _| match field.as_str() {
        REVISION => {
            !is_manual(claim, live, rules)
                || (!rules.is_server_side && claim["spec"][field].is_null())
        }
        "compositionRef" => rules.is_enforced || claim["spec"][field].is_null(),
        // The claim's own selector is on the composite too, and must not come back once it has been removed.
        "compositionRevisionSelector" if rules.is_server_side => {
            claim["spec"][field].is_null() && !is_claims(live, field)
        }
        _ => !rules.is_server_side && claim["spec"][field].is_null(),
    });
    spec.insert(
        "resourceRef".into(),
        json!({"apiVersion": kind.api_version, "kind": kind.name, "name": name}),
    );
    let mut patch = json!({"spec": spec});
    if let Some(external) = live["metadata"]["annotations"].get(EXTERNAL_NAME) {
        patch["metadata"] = json!({"annotations": {EXTERNAL_NAME: external}});
    }
    patch
}

fn shared_spec(object: &Value) -> Map<String, Value> {
    let mut spec = object["spec"].as_object().cloned().unwrap_or_default();
    spec.retain(|field, _| !UNSHARED.contains(&field.as_str()));
    spec
}

fn is_manual(claim: &Value, live: &Value, rules: Rules) -> bool {
    [claim, live]
        .iter()
        .find_map(|it| it["spec"].get("compositionUpdatePolicy"))
        .map_or(rules.is_manual_by_default, |policy| policy == "Manual")
}

fn is_claims(live: &Value, field: &str) -> bool {
    let mut entries = live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    entries.any(|it| {
        it["manager"] == super::MANAGER && !it["fieldsV1"]["f:spec"][format!("f:{field}")].is_null()
    })
}

/// The patch that frees an applied composite of the managers of the client-side syncer, whose fields could otherwise
/// never be removed. Other managers stay, or the composite's own status would lose its owner.
pub fn upgrade(live: &Value) -> Option<Value> {
    let entries = live["metadata"]["managedFields"].as_array()?;
    let is_legacy = |entry: &Value| {
        [super::PATCH_MANAGER, super::UNKNOWN_MANAGER]
            .iter()
            .any(|it| entry["manager"] == *it)
    };
    let kept: Vec<_> = entries.iter().filter(|entry| !is_legacy(entry)).collect();
    (kept.len() < entries.len())
        .then(|| json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": kept}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: Rules = Rules {
        is_enforced: false,
        is_manual_by_default: false,
        is_server_side: true,
    };

    fn flows(claim: &Value, live: &Value, rules: Rules) -> [Value; 2] {
        [composite, back_to_claim].map(|flow| flow(claim, live, &Kind::default(), "x", rules))
    }

    #[test]
    fn a_claim_cannot_set_its_composites_machinery() {
        let labels = json!({"team": "a", "app.kubernetes.io/name": "b", "x.k8s.io/c": "c", CLAIM_NAME_LABEL: "forged"});
        let mut claim = json!({"metadata": {"name": "c", "namespace": "n", "labels": labels}, "spec": {"size": 1, REVISION: {"name": "r"}}});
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
            Rules {
                is_manual_by_default: true,
                ..RULES
            },
        );
        assert_eq!(made["spec"][REVISION]["name"], "old");
    }

    #[test]
    fn each_choice_flows_from_the_side_that_makes_it() {
        let side = |name: &str, policy: &str| {
            let spec = json!({"compositionRef": {"name": name}, REVISION: {"name": name}, "compositionUpdatePolicy": policy, name: 1});
            json!({"metadata": {"annotations": {EXTERNAL_NAME: name}}, "spec": spec})
        };
        let names = |it: &Value| {
            json!([
                it["spec"]["compositionRef"]["name"],
                it["spec"][REVISION]["name"],
                it["spec"]["live"]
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
                Rules {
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
                    .all(|it| it["metadata"]["annotations"][EXTERNAL_NAME] == "live")
            );
        }
        assert_eq!(new_name(&"a".repeat(63)).len(), 63);
    }
}
