//! Manifests that kubectl delivers, and a plain server-side apply does not.

use super::*;

#[test]
fn a_deployment_turns_to_recreate() {
    for via in EVERY_KIND {
        let case = Case::new();
        let with = |strategy: &Value| {
            case.app("app:1")
                .with(json!({"spec": {"strategy": strategy}}))
        };
        let first = if via == Via::AddonSet {
            json!({})
        } else {
            Value::Null
        };
        let delivered = Delivered::new(case, via, &with(&first));
        let recreate = json!({"type": "Recreate"});
        delivered.update(&with(&recreate));
        eventually_eq(
            || case.east.get(&case.app(""))["spec"]["strategy"].clone(),
            recreate,
        );
    }
}

#[test]
fn a_repeated_variable_is_delivered_unless_a_reference_needs_both() {
    for via in EVERY_KIND {
        let case = Case::new();
        let with = |last: &str| {
            let env = json!([{"name": "LEVEL", "value": "info"}, {"name": "LEVEL", "value": last}]);
            app(
                &case,
                json!({"containers": [container("app", json!({"env": env}))]}),
            )
        };
        let delivered = Delivered::new(case, via, &with("debug"));
        assert_eq!(
            live_pod(&case)["containers"][0]["env"],
            json!([{"name": "LEVEL", "value": "debug"}])
        );
        delivered.update(&with("$(LEVEL),debug"));
        delivered.reports("the variable LEVEL is defined twice");
    }
}

#[test]
fn text_that_yaml_would_change_arrives_as_it_is() {
    let value = "a\u{7f} \u{85} \u{92} \u{2028} \u{2029}\u{ffff}b";
    for via in EVERY_KIND {
        let case = Case::new();
        let item = case.item("item", value);
        let delivered = Delivered::new(case, via, &case.item("item", "plain"));
        // A source is read as kubectl reads it, and so has to escape them.
        let escape = |letter: char| match letter {
            '\0'..='~' => letter.to_string(),
            _ => format!("\\u{:04x}", u32::from(letter)),
        };
        let escaped: String = item.to_string().chars().map(escape).collect();
        let source = config_map(case.ns, "app", json!({"manifests": escaped}));
        match via {
            Via::Object => delivered.update(&item),
            Via::AddonSet | Via::ResourceSet => case.hub.patch(&source, &source),
        }
        eventually_eq(|| case.value(case.east, "item"), value);
    }
}

/// A CRD of the kind Gate. Each version has a name and the properties of its spec.
fn gates(case: &Case, versions: &[(&str, Value)]) -> Value {
    let version = |(index, (name, spec)): (usize, &(&str, Value))| {
        let fields = json!({"spec": {"type": "object", "properties": spec}});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
        json!({"name": name, "served": true, "storage": index == 0, "schema": schema})
    };
    let versions: Value = versions.iter().enumerate().map(version).collect();
    crd(&format!("{}.example.org", case.ns), "Gate").with(json!({"spec": {"versions": versions}}))
}

fn gate(case: &Case, version: &str, spec: Value) -> Value {
    object(
        &format!("{}.example.org/{version}", case.ns),
        "Gate",
        case.ns,
        "main",
    )
    .with(Value::from_iter([("spec", spec)]))
}

#[test]
fn a_custom_resource_moves_to_a_version_with_a_new_default() {
    for via in EVERY_KIND {
        let case = Case::new();
        let old = ("v1beta1", json!({"port": {"type": "integer"}}));
        let new = (
            "v1",
            old.1
                .clone()
                .with(json!({"mode": {"type": "string", "default": "shut"}})),
        );
        let crd = gates(&case, &[new, old]);
        case.east.install(&[crd]);
        let delivered = Delivered::new(case, via, &gate(&case, "v1beta1", json!({"port": 1})));
        let moved = gate(&case, "v1", json!({"port": 2}));
        case.east.patch(&moved, &annotation("seen", Some("yes")));
        delivered.update(&moved);
        eventually_eq(|| case.east.get(&moved)["spec"]["port"].clone(), 2);
    }
}

#[test]
fn a_custom_resource_may_use_the_field_that_its_crd_gains_in_the_same_revision() {
    let (case, _daemon) = Case::running();
    let revision = |fields: usize| {
        let names = || (0..fields).map(|number| format!("f{number}"));
        let schema = names()
            .map(|name| (name, json!({"type": "integer"})))
            .collect();
        let spec = names().map(|name| (name, json!(1))).collect();
        [gates(&case, &[("v1", schema)]), gate(&case, "v1", spec)]
    };
    let spec = json!({"rollout": {"onFailure": "Rollback"}});
    let set = case.ready_addons("gates", spec, &revision(1).each_ref());
    for fields in 2..8 {
        let objects = revision(fields);
        let file = source(case.ns, "gates", &objects.each_ref()).to_string();
        let planned = case.outfitter("plan -f -", &file);
        assert_eq!(planned.status.code(), Some(1), "{}", text(&planned.stdout));
        case.rewrite("gates", &objects.each_ref());
        eventually_eq(
            || case.east.get(&objects[1])["spec"].clone(),
            objects[1]["spec"].clone(),
        );
        case.state_is(&set, "Ready", "");
    }
}

#[test]
fn a_set_that_does_not_fit_the_binding_is_refused_and_the_others_go_on() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    case.ready_addons("small", json!({"strategy": "Enforce"}), &[&item]);
    let part = |part: usize| {
        let name = |number| format!("{part}-{number}-{}", "x".repeat(240));
        let items: Vec<_> = (0..1500)
            .map(|number| case.item(&name(number), ""))
            .collect();
        let name = format!("part-{part}");
        case.hub
            .create(&source(case.ns, &name, &Vec::from_iter(&items)))
    };
    let parts = [0, 1, 2].map(part);
    let large = addon_set(case.ns, "large", &parts.each_ref(), json!({}));
    case.state_is(
        &case.hub.create(&large),
        "ApplyFailed",
        "the limit is 1500 kB",
    );
    let planned = case.outfitter("plan -f -", &large.to_string());
    assert!(text(&planned.stdout).contains("the limit is 1500 kB"));

    case.east.delete(&item);
    eventually(|| case.east.has(&item));
    assert_eq!(case.writes().1, 2);
}
