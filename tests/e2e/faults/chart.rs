//! The AddonSet with a chart, which has hooks and a generated password.

use lab::origins::HelmRepository;

use super::wishes::{NS, item};
use crate::case::*;

pub const NAME: &str = "charted";
/// ConfigMaps, which are deleted and created again at each change.
pub const HOOKS: [&str; 2] = ["pre", "post"];

const PASSWORD: &str = "{apiVersion: v1, kind: Secret, metadata: {name: login}, \
    data: {password: '{{ randAlphaNum 16 | b64enc }}'}}";

pub fn repository() -> HelmRepository {
    renderer();
    let with_value = |name| item(name, "{{ .Values.value }}");
    let [pre, post] = HOOKS.map(|phase| {
        // An edit that is undone before any cluster is healthy on it is a rollback.
        let events = format!("{phase}-install,{phase}-upgrade,{phase}-rollback");
        with_value(phase).with(annotation("helm.sh/hook", Some(&events)))
    });
    let objects = format!("# all\n{}", stream(&[&with_value(NAME), &pre, &post]));
    let files = [
        ("templates/all.yaml", &*objects),
        ("templates/login.yaml", PASSWORD),
    ];
    let repository = HelmRepository::start();
    repository.publish(NAME, "1.0.0", &files);
    repository
}

pub fn set(repository: &HelmRepository, value: &str) -> Value {
    let entry = json!({
        "kind": "Chart", "name": NAME, "url": repository.url(), "version": "1.0.0",
        "release": {"namespace": NS, "values": {"value": value}},
    });
    let spec = json!({"strategy": "Enforce", "resources": [entry]});
    addon_set(NS, NAME, &[], spec)
}

/// What a cluster has once the hooks have run for this value.
pub fn delivered(value: &str) -> impl Iterator<Item = Value> {
    HOOKS
        .into_iter()
        .chain([NAME])
        .map(|name| item(name, value))
}

pub fn login() -> Value {
    object("v1", "Secret", NS, "login")
}
