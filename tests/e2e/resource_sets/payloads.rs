//! Payloads as people write and save them.

use crate::case::*;

#[test]
fn yaml_lands_as_kubectl_lands_it() {
    let (case, _daemon) = Case::running();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let definition = crd(&format!("{ns}.example.org"), "Sample");
    west.install(std::slice::from_ref(&definition));
    let scalars = "0644 0o644 0x1F 0b11 -010 +7 089 1_000 1_000.5 1e3 1.0 .5 5. 1e21 123e456 yes on y no off n yEs tRue ~ \
                   12:30 2024-01-02 2001-12-14t21:59:43.10-05:00 = +inf 0x 1.2.3 _1 '0644' \"a\\tb\"";
    let list: Vec<_> = scalars
        .split(' ')
        .map(|scalar| format!("  - {scalar}\r\n"))
        .collect();
    let text = format!(
        "\u{feff}# comment\r\n--- # note\r\napiVersion: {ns}.example.org/v1\r\nkind: Sample\r\n\
         metadata: {{name: s, namespace: {ns}}}\r\nspec:\r\n  scalars:\r\n{}  \
         keys: {{on: a, 0x10: b, 010: c, 9000: d, 1.50: e, 1e7: f}}\r\n  twice: 1\r\n  twice: 2\r\n  \
         base: &base {{a: merged, b: merged}}\r\n  merged: {{a: own, <<: *base, b: own}}\r\n  \
         listed: {{<<: [{{a: first}}, *base]}}\r\n  tagged: [!!str 1, !!int '3', !!binary aGk=]\r\n  \
         folded: >\r\n    one\r\n    two\r\n  last: |\r\n    no line break",
        list.concat()
    );
    west.kubectl(&["create", "--validate=false", "-f", "-"], &text);
    let source = hub.create(&config_map(
        ns,
        "base",
        json!({"a": text, "b": stream(&[&definition])}),
    ));
    case.reason(
        &hub.create(&resource_set(ns, "base", RECONCILE, &[&source])),
        "Applied",
    );
    let sample = object(&format!("{ns}.example.org/v1"), "Sample", ns, "s");
    assert_eq!(east.get(&sample)["spec"], west.get(&sample)["spec"]);
    assert_eq!(east.get(&sample)["spec"]["scalars"][0], 420);
}

#[test]
fn lists_arrays_exports_and_objects_without_a_namespace_land() {
    for strategy in [ONCE, RECONCILE] {
        let (case, _daemon) = Case::running();
        let Case {
            hub,
            east,
            west,
            ns,
        } = case;
        let exported = [
            case.item("exported", "1"),
            workload("Deployment", ns, "exported"),
        ];
        west.kubectl(
            &["apply", "-f", "-"],
            &json!({"apiVersion": "v1", "kind": "List", "items": exported}).to_string(),
        );
        let unplaced = config_map("", ns, json!({}));
        let stray = object("rbac.authorization.k8s.io/v1", "ClusterRole", "stray", ns);
        let data = json!({
            "array": format!("{:#}", json!([case.item("array", "1"), unplaced])),
            "export": west.kubectl(&["get", "configmaps,deployments", "-n", ns, "-o", "yaml", "--show-managed-fields"], ""),
            "stray": stray.to_string(),
            "empty": "",
            "short": "[]",
        });
        let source = hub.create(&config_map(ns, "base", data));
        case.reason(
            &hub.create(&resource_set(ns, "base", strategy, &[&source])),
            "Applied",
        );
        assert!(
            [
                &exported[0],
                &exported[1],
                &case.item("array", ""),
                &unplaced,
                &stray
            ]
            .iter()
            .all(|it| east.has(it))
        );
        east.await_rollout(&exported[1]);
        assert_eq!(
            managers(&east.get(&exported[1])),
            [
                "kube-controller-manager",
                "outfitter/ClusterResourceSet/base"
            ]
        );
    }
}

#[test]
fn a_generated_name_is_created_once_and_cannot_be_applied() {
    let (case, _daemon) = Case::running();
    let generated = case
        .item("", "1")
        .with(json!({"metadata": {"name": null, "generateName": "run-"}}));
    case.reason(&case.publish("once", ONCE, &[&generated]), "Applied");
    case.message(
        &case.publish("again", RECONCILE, &[&generated]),
        "generateName works only with the strategy ApplyOnce",
    );
    assert_eq!(case.east.list(&generated).len(), 1);
}

#[test]
fn a_bad_payload_is_located_and_none_of_it_is_sent() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let good = stream(&[&case.item("good", "1")]);
    for (name, content, cause) in [
        (
            "yaml",
            json!({"data": {"a": good, "b": "kind: Pod\n---\na: 1\n b: 2\n"}}),
            "ConfigMap yaml: key b, line 4: ",
        ),
        (
            "json",
            json!({"data": {"a": format!("[{},\n", case.item("good", "1"))}}),
            "ConfigMap json: key a, line 2: invalid JSON",
        ),
        (
            "bomb",
            json!({"data": {"a": "[".repeat(50_000)}}),
            "ConfigMap bomb: key a, line 1: ",
        ),
        (
            "packed",
            json!({"binaryData": {"a.gz": "H4sIAAAAAAAAAwMAAAAAAAAAAAA="}}),
            "ConfigMap packed: binaryData is ignored",
        ),
    ] {
        let source = hub.create(&object("v1", "ConfigMap", ns, name).with(content));
        let message = case.reason(
            &hub.create(&resource_set(ns, name, ONCE, &[&source])),
            "ApplyFailed",
        );
        assert!(message.contains(cause), "{message}");
        let record = || {
            case.record("east", name, name)
                .with(json!({"lastAppliedTime": null}))
        };
        eventually_eq(
            record,
            json!({"kind": "ConfigMap", "name": name, "applied": false}),
        );
    }
    assert_eq!(east.writes(ns), []);
}

#[test]
fn breaking_and_mending_a_source_does_not_replay_apply_once() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    let set = case.publish("base", ONCE, &[&item]);
    case.reason(&set, "Applied");
    let recorded = case.binding("east");
    case.east.delete(&item);
    case.rewrite("base", &[&json!({"not": "an object"})]);
    case.reason(&set, "ApplyFailed");
    case.rewrite("base", &[&item]);
    case.reason(&set, "Applied");
    stays(|| !case.east.has(&item) && case.binding("east") == recorded);
}

#[test]
fn a_source_is_read_for_its_changes_and_not_for_its_clusters() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    hub.create(&case.item("unrelated", "1"));
    for number in 0..12 {
        hub.register(ns, &format!("c{number}"), &east.kubeconfig(ns));
    }
    let _daemon = case.start(&[]);
    case.reason(
        &case.publish("base", RECONCILE, &[&case.item("item", "1")]),
        "Applied",
    );
    let reads = |name: &str| {
        hub.requests(ns)
            .iter()
            .filter(|it| it.verb == "get" && it.uri.contains(name))
            .count()
    };
    // Once, and once more after our owner reference changed its version.
    assert!(reads("configmaps/base") <= 2 && reads("configmaps/unrelated") == 0);
    assert_eq!(reads("-kubeconfig"), 12);
}

#[test]
fn the_sample_is_delivered() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    hub.patch(&cluster(ns, "east"), &labels(json!({"greeter": "enabled"})));
    hub.kubectl(
        &["apply", "-n", ns, "-f", "-"],
        include_str!("../../../config/samples/resource-set.yaml"),
    );
    case.reason(&resource_set(ns, "node-greeter", "", &[]), "Applied");
    assert!(east.has(&workload("DaemonSet", "greeter-system", "node-greeter")));
}
