//! Seeded properties of reading, hashing and ordering.

use std::collections::BTreeMap;
use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::limits::Budget;
use super::*;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(20_261_225),
        failure_persistence: None,
        ..Default::default()
    }
}

fn read(text: &str) -> Vec<Value> {
    let mut values = Vec::new();
    let take = |document: documents::ParsedDocument| values.push(document.value);
    documents::read(text.as_bytes(), &mut Budget::default(), take).unwrap();
    values
}

fn any_mapping() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["[ -~é\n\t]{0,12}", "yes|no|0644|1e3|~|<<|---"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(|fields| json!(fields))
        ]
    });
    btree_map(text(), value, 1..4).prop_map(|fields| json!(fields))
}

/// Block style with every string quoted, which has one meaning in any YAML version.
fn block(value: &Value, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    let lines: Vec<String> = match value {
        Value::Object(fields) if !fields.is_empty() => fields
            .iter()
            .map(|(key, field)| format!("\n{indent}{}: {}", json!(key), block(field, &deeper)))
            .collect(),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .map(|item| format!("\n{indent}- {}", block(item, &deeper)))
            .collect(),
        _ => vec![value.to_string()],
    };
    lines.concat()
}

/// Kinds that need each other, each after those that it needs.
const LADDER: [&[(&str, &str)]; 4] = [
    &[
        ("v1", "Namespace"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ],
    &[
        ("v1", "ServiceAccount"),
        ("rbac.authorization.k8s.io/v1", "Role"),
        ("scheduling.k8s.io/v1", "PriorityClass"),
    ],
    &[
        ("apps/v1", "DaemonSet"),
        ("example.org/v1", "Namespace"),
        ("v1", "PersistentVolumeClaim"),
    ],
    &[
        (
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
        ),
        ("apiregistration.k8s.io/v1", "APIService"),
    ],
];

/// Sources whose objects collide often. Each object carries its rung and its position in the set.
fn any_sources() -> impl Strategy<Value = Vec<Vec<Arc<Manifest>>>> {
    vec(vec((0..4usize, 0..6usize, "[ab]", "|default"), 0..8), 1..5).prop_map(|sources| {
        let mut position = 0;
        let mut manifest = |(rung, pick, name, namespace): (usize, usize, String, String)| {
            let (api_version, kind) = LADDER[rung][pick % LADDER[rung].len()];
            position += 1;
            let metadata = json!({"name": name, "namespace": namespace});
            let object = json!({
                "apiVersion": api_version, "kind": kind, "metadata": metadata,
                "rung": rung, "position": position,
            });
            Arc::new(Manifest::new(object, Sensitivity::Public).unwrap())
        };
        sources
            .into_iter()
            .map(|source| source.into_iter().map(&mut manifest).collect())
            .collect()
    })
}

fn number(manifest: &Manifest, field: &str) -> u64 {
    serde_json::from_slice::<Value>(&manifest.body).unwrap()[field]
        .as_u64()
        .unwrap()
}

fn place(manifest: &Manifest) -> String {
    format!(
        "{} {} {}",
        manifest.api_version, manifest.identity.kind, manifest.identity.key.name
    )
}

/// Fragments from which a text is put together that is nearly YAML.
const FRAGMENTS: &str = concat!(
    "HUSH|[-:\\[\\]{}&*!|>'\"#%@,?\\\\ \t\r\n]|",
    ": |\n  |\n---\n|<<|é|\u{feff}|0x|kind|items"
);

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_of_a_stream_reads_the_same(documents in vec(any_mapping(), 1..4)) {
        let joined = |spell: fn(&Value) -> String, separator| {
            documents.iter().map(spell).collect::<Vec<_>>().join(separator)
        };
        let yaml = joined(|document| block(document, ""), "\n--- # next\n# empty\n---");
        prop_assert_eq!(&read(&yaml), &documents);
        prop_assert_eq!(&read(&format!("\u{feff}{}", yaml.replace('\n', "\r\n"))), &documents);
        prop_assert_eq!(&read(&joined(Value::to_string, "\n")), &documents);
        prop_assert_eq!(&read(&joined(|document| format!("{document:#}"), "\n---\n")), &documents);
        prop_assert_eq!(&read(&json!(documents).to_string()), &documents);
    }

    #[test]
    fn what_we_print_reads_back_the_same(document in any_mapping()) {
        prop_assert_eq!(read(&format!("---\n{}", to_yaml(&document).unwrap())), [document]);
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_line_and_no_quote(pieces in vec(FRAGMENTS, 0..24)) {
        let values = Values::from([("key".into(), format!("{}.", pieces.concat()).into())]);
        let error = parse(&values, Sensitivity::Confidential).unwrap_err();
        let message = error.to_string();
        prop_assert!(message.starts_with("key key, line "), "{}", message);
        prop_assert!(!format!("{message} {error:?}").contains("HUSH"), "{:?}", error);
    }

    #[test]
    fn the_hash_sees_the_bytes_in_key_order_and_nothing_else(
        values in btree_map("[a-zA-Z0-9.]{1,4}", vec(any::<u8>(), 0..20), 1..6),
    ) {
        let hash_of_one = |bytes| digest::source_hash(&[("x".into(), bytes)].into());
        let mut keys: Vec<&String> = values.keys().collect();
        keys.sort_by_key(|key| key.as_bytes());
        let mut joined: Vec<u8> = keys.into_iter().flat_map(|key| values[key].clone()).collect();
        prop_assert_eq!(digest::source_hash(&values), hash_of_one(joined.clone()));
        joined.push(b'\n');
        prop_assert_ne!(digest::source_hash(&values), hash_of_one(joined));
    }

    #[test]
    fn waves_follow_need_wherever_an_object_was_written(sources in any_sources()) {
        for one in sources.iter().flatten() {
            for other in sources.iter().flatten() {
                let by_rung = number(one, "rung").cmp(&number(other, "rung"));
                prop_assert_eq!(one.wave.cmp(&other.wave), by_rung);
            }
        }
    }

    #[test]
    fn each_object_has_one_copy_the_first_or_the_last(
        sources in any_sources(),
        first in any::<bool>(),
    ) {
        let mut positions: BTreeMap<String, Vec<u64>> = BTreeMap::new();
        for manifest in sources.iter().flatten() {
            positions.entry(place(manifest)).or_default().push(number(manifest, "position"));
        }
        let slices: Vec<_> = sources.iter().map(Vec::as_slice).collect();
        let keep = if first { Keep::First } else { Keep::Last };
        for (source, share) in sources.iter().zip(bundle(&slices, keep)) {
            let mut listed: Vec<_> = source.iter().map(|manifest| place(manifest)).collect();
            let mut shared: Vec<_> = share.objects.iter().map(|manifest| place(manifest)).collect();
            listed.sort();
            listed.dedup();
            shared.sort();
            prop_assert_eq!(listed, shared);
            for object in &share.objects {
                let copies = &positions[&place(object)];
                let expected = if first { copies.first() } else { copies.last() };
                prop_assert_eq!(Some(&number(object, "position")), expected);
            }
            let has_foreign_copy = share.objects.iter().any(|object| !source.contains(object));
            prop_assert_eq!(share.overridden.is_some(), has_foreign_copy);
        }
    }
}
