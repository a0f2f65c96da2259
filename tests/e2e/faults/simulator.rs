//! The simulator, held against a real API server.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::case::*;
use lab::simulator::{GROUP, Simulator};

const APPLY: &str = "application/apply-patch+yaml";
const MERGE: &str = "application/merge-patch+json";

/// An object of each kind, with its first content, someone else's edit, and its second content.
fn subjects(ns: &str) -> [(Value, [Value; 3]); 3] {
    let rules =
        |verb| json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]});
    [
        (
            object("v1", "ConfigMap", ns, ns),
            [
                json!({"data": {"a": "1", "b": "1"}}),
                json!({"data": {"a": "2"}}),
                json!({"data": {"a": "3", "c": "1"}}),
            ],
        ),
        (
            object(&format!("{GROUP}/v1"), "Widget", ns, ns),
            [
                json!({"spec": {"a": 1, "b": [1]}}),
                json!({"spec": {"a": 2}}),
                json!({"spec": {"b": [2]}}),
            ],
        ),
        (
            object("rbac.authorization.k8s.io/v1", "ClusterRole", "", ns),
            ["get", "list", "watch"].map(rules),
        ),
    ]
}

/// Sends a fixed series of requests, and returns the gist of each answer and of what a watch saw
/// meanwhile.
fn transcript(api: &Api, ns: &str) -> Vec<Value> {
    let mut said = Vec::new();
    let ours = labels(json!({"ours": ns}));
    let mut send = |method: &str, path: &str, content_type: &str, body: Value| {
        let answer = api.request(method, path, content_type, &body);
        said.push(match &answer {
            Ok(object) => json!([method, path, gist(object)]),
            Err(Refusal(code, body)) => {
                json!([
                    method,
                    path,
                    code,
                    body.parse::<Value>().unwrap_or_default()["reason"]
                ])
            }
        });
        answer.unwrap_or_default()
    };
    let mut watched = Vec::new();
    for (named, [first, edit, second]) in subjects(ns) {
        let path = api.path(&named).unwrap();
        let named = named.with(ours.clone());
        let collection = path.rsplit_once('/').unwrap().0;
        let by = |manager| format!("{path}?fieldManager={manager}");
        let apply = by("a") + "&force=true";
        let selected = format!("{collection}?labelSelector=ours%3D{ns}");
        let before = api.read(&selected).unwrap()["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .to_owned();
        let [first, second] = [first, second].map(|content| named.clone().with(content));

        send("GET", &path, "", Value::Null);
        send("PATCH", &by("b"), MERGE, edit.clone());
        let created = send("PATCH", &apply, APPLY, first.clone());
        let same = send("PATCH", &apply, APPLY, first.clone());
        assert_eq!(
            same["metadata"]["resourceVersion"],
            created["metadata"]["resourceVersion"]
        );
        send("POST", collection, "application/json", first.clone());
        send("PATCH", &by("b"), MERGE, edit);
        send(
            "PATCH",
            &by("b"),
            MERGE,
            json!({"metadata": {"resourceVersion": created["metadata"]["resourceVersion"]}}),
        );
        send(
            "PATCH",
            &(apply.clone() + "&dryRun=All"),
            APPLY,
            second.clone(),
        );
        send("GET", &path, "", Value::Null);
        send("PATCH", &apply, APPLY, second);
        send("PATCH", &by("b"), MERGE, labels(json!({"ours": null})));
        send("GET", &selected, "", Value::Null);
        send(
            "DELETE",
            &path,
            "application/json",
            json!({"preconditions": {"uid": "another"}}),
        );
        send(
            "DELETE",
            &path,
            "application/json",
            json!({"preconditions": {"uid": created["metadata"]["uid"]}}),
        );
        send(
            "POST",
            &format!("{collection}?fieldManager=c"),
            "application/json",
            first,
        );
        send("GET", &selected, "", Value::Null);
        let events = api.watch(&format!(
            "{selected}&watch=true&timeoutSeconds=3&resourceVersion={before}"
        ));
        watched.push(
            events
                .iter()
                .map(|event| json!([event["type"], gist(&event["object"])]))
                .collect(),
        );
    }
    send(
        "POST",
        "/api/v1/namespaces/absent/configmaps",
        "application/json",
        config_map("absent", "a", json!({})),
    );
    send("GET", "/apis/absent.example.org/v1", "", Value::Null);
    said.into_iter().chain(watched).collect()
}

/// An object's content and who owns which of its values, or that of each item of a list.
fn gist(object: &Value) -> Value {
    if let Some(items) = object["items"].as_array() {
        return items.iter().map(gist).collect();
    }
    let mut owned = BTreeSet::new();
    for entry in object["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
    {
        let mut open = vec![(
            format!("{} {}", entry["manager"], entry["operation"]),
            &entry["fieldsV1"],
            object,
        )];
        while let Some((path, fields, value)) = open.pop() {
            let fields = fields
                .as_object()
                .unwrap()
                .iter()
                .filter_map(|(key, it)| Some((key.strip_prefix("f:")?, it)));
            open.extend(fields.map(|(key, fields)| (format!("{path} {key}"), fields, &value[key])));
            owned.extend((!value.is_object()).then_some(path));
        }
    }
    json!([
        object["metadata"]["labels"],
        object["data"],
        object["spec"],
        object["rules"],
        owned
    ])
}

#[test]
fn the_simulator_answers_as_a_real_api_server_does() {
    let Case { east, ns, .. } = Case::new();
    east.install(&[crd(GROUP, "Widget")]);
    let simulator = Simulator::new(Duration::ZERO);
    let simulated = simulator.cluster("one").api();
    simulated.create(&namespace(ns));
    let real = transcript(east, ns);
    let simulated = transcript(&simulated, ns);
    assert_eq!(real.len(), simulated.len());
    for (real, simulated) in real.iter().zip(&simulated) {
        assert_eq!(real.to_string(), simulated.to_string());
    }
}
