//! `plan`, `migrate`, `pack`, `status` and `lint`.

use super::*;

/// The exit code, and all that was printed.
fn told(output: &Output) -> (i32, String) {
    (
        output.status.code().unwrap(),
        text(&output.stdout) + &text(&output.stderr),
    )
}

fn plan(case: &Case, flags: &str, objects: &[&Value]) -> (i32, String) {
    told(&case.outfitter(
        &format!("plan -f -{flags}"),
        &format!("# YAML\n{}", stream(objects)),
    ))
}

#[test]
fn plan_shows_each_diff_once_names_what_it_could_not_try_and_changes_nothing() {
    let (case, _daemon) = Case::pair();
    let Case { hub, ns, .. } = case;
    let item = case.item("item", "1");
    let old = case.item("old", "1");
    let token = secret(ns, "token", "a", "HUSH-1");
    let set = case.ready_addons(
        "base",
        json!({"prune": true, "onLeave": "Remove"}),
        &[&item, &old, &token],
    );
    hub.create(&cluster(ns, "down").with(labels(json!({"addons": "soon"}))));
    let before = (case.writes().1, hub.get(&set));
    assert_eq!(
        plan(&case, "", &[&source(ns, "base", &[&item, &old, &token])]).0,
        0
    );

    let space = format!("{ns}-new");
    let group = format!("{ns}.example.org");
    let later = [
        namespace(&space),
        crd(&group, "Thing"),
        object(&format!("{group}/v1"), "Thing", ns, "a"),
        config_map(&space, "b", json!({})),
    ];
    let changed = [
        case.item("item", "second"),
        secret(ns, "token", "a", "HUSH-2"),
    ];
    let edited = source(
        ns,
        "base",
        &changed.iter().chain(&later).collect::<Vec<_>>(),
    );
    let (code, shown) = plan(&case, "", &[&edited]);
    for expected in [
        format!(
            "change ConfigMap {ns}/item on east, west\n    data.key:\n    - '1'\n    + second\n"
        ),
        format!("delete ConfigMap {ns}/old on east, west"),
        "data.a:\n    - (hidden)\n    + (hidden)".into(),
        "On 2 clusters: 8 to create, 4 to change, 0 to recreate, 2 to delete.".into(),
    ] {
        assert!(
            code == 1 && shown.matches(&expected).count() == 1,
            "{expected}\n{shown}"
        );
    }
    assert!(!shown.contains("HUSH") && !shown.contains(&base64("HUSH-2")));

    let selector = json!({"matchLabels": null, "matchExpressions": [{"key": "ring", "operator": "DoesNotExist"}]});
    let moved = addon_set(
        ns,
        "base",
        &[&edited],
        json!({"clusterSelector": selector, "onLeave": "Remove"}),
    );
    let (code, shown) = plan(&case, " -o json", &[&moved]);
    let report: Value = shown.parse().unwrap();
    let planned = &report["sets"][0];
    let unreachable = &report["unreachable"][0]["cluster"];
    assert_eq!(
        json!([code, planned["gained"], planned["lost"], unreachable]),
        json!([1, ["down"], ["east"], "down"])
    );
    assert_eq!(pluck(&planned["changes"], "action"), ["delete"; 3]);

    for (broken, cause) in [
        (
            source(
                ns,
                "base",
                &[&config_map(ns, "invalid", json!({"bad key": ""}))],
            ),
            "error ConfigMap",
        ),
        (
            config_map(ns, "base", json!({"a": "kind: ["})),
            "key a, line",
        ),
        (
            moved.with(json!({"spec": {"prnue": true}})),
            "unknown field prnue",
        ),
    ] {
        let (code, shown) = plan(&case, "", &[&broken]);
        assert!(code == 2 && shown.contains(cause), "{shown}");
    }
    assert_eq!((case.writes().1, hub.get(&set)), before);
}

#[test]
fn plan_knows_what_each_strategy_of_a_resource_set_would_send() {
    let (case, _daemon) = Case::running();
    for (name, strategy, code) in [("once", ONCE, 0), ("again", RECONCILE, 1)] {
        case.reason(
            &case.publish(name, strategy, &[&case.item(name, "1")]),
            "Applied",
        );
        assert_eq!(
            plan(
                &case,
                "",
                &[&source(case.ns, name, &[&case.item(name, "2")])]
            )
            .0,
            code,
            "{strategy}"
        );
    }
    let new = source(
        case.ns,
        "new",
        &[&case.item("new", "1"), &case.item("once", "2")],
    );
    let (code, shown) = plan(
        &case,
        "",
        &[&new, &resource_set(case.ns, "new", ONCE, &[&new])],
    );
    assert!(
        code == 1 && shown.contains("gains east") && shown.contains("1 to create, 0 to change"),
        "{shown}"
    );
}

#[test]
fn migrate_recreates_nothing_replays_nothing_and_frees_the_sources() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let kept = case.item("kept", "1");
    let deleted = case.item("deleted", "1");
    let job = case.job("job:1");
    let item = case.item("item", "1").with(json!({"data": {"old": "x"}}));
    let old = [
        case.publish("once", ONCE, &[&kept, &deleted]),
        case.publish("again", RECONCILE, &[&item, &job]),
    ];
    for set in &old {
        case.reason(set, "Applied");
    }
    east.delete(&deleted);
    delete_job(east, &job);
    east.patch(&kept, &case.item("kept", "edited"));
    let before = [uid(east, &kept), uid(east, &item)];
    assert!(
        told(&case.outfitter("migrate once --dry-run", ""))
            .1
            .contains("kind: AddonSet")
    );

    for (name, old) in ["once", "again"].iter().zip(&old) {
        let (code, shown) = told(&case.outfitter(&format!("migrate {name}"), ""));
        assert!(
            code == 0 && shown.contains("the records of 1 cluster"),
            "{shown}"
        );
        case.state_is(&addon_set(ns, name, &[], json!({})), "Ready", "");
        assert!(!hub.has(old) && case.owners(&source(ns, name, &[])).is_empty());
    }
    assert!(!east.has(&deleted) && !east.has(&job) && case.value(east, "kept") == "edited");
    case.rewrite("again", &[&case.item("item", "2")]);
    eventually_eq(|| east.get(&item)["data"].clone(), json!({"key": "2"}));
    assert_eq!([uid(east, &kept), uid(east, &item)], before);
    assert_eq!(told(&case.outfitter("migrate once", "")).0, 2);
}

#[test]
fn a_migration_from_cluster_api_that_is_cut_short_is_finished_by_the_next() {
    let case = Case::new();
    case.register(case.east);
    let item = case.item("item", "1").with(json!({"data": {"old": "x"}}));
    case.east.try_create("manager", &item).unwrap();
    case.applied_by_cluster_api("base", &[&item]);
    case.publish_with(
        "base",
        RECONCILE,
        &[&item],
        json!({"metadata": {"finalizers": ["addons.cluster.x-k8s.io"]}}),
    );
    let (code, shown) = told(&case.outfitter("migrate base --timeout 1s", ""));
    assert!(
        code == 2 && shown.contains("run the command again"),
        "{shown}"
    );
    let _daemon = case.start(&[]);
    assert_eq!(told(&case.outfitter("migrate base", "")).0, 0);
    case.state_is(&addon_set(case.ns, "base", &[], json!({})), "Ready", "");
    case.rewrite("base", &[&case.item("item", "2")]);
    eventually_eq(|| case.east.get(&item)["data"].clone(), json!({"key": "2"}));
}

#[test]
fn a_packed_set_switches_all_its_sources_at_once_and_status_follows_it() {
    let (case, _daemon) = Case::running();
    let pack = |value: &str| {
        let token = object("v1", "Secret", case.ns, "token")
            .with(json!({"stringData": {"a": "${cluster.metadata.name}"}}));
        let arguments = [
            "pack",
            "base",
            "--kind=AddonSet",
            "--template",
            "--strategy=Enforce",
            "-l",
            "addons=yes",
            "-n",
            case.ns,
            "-f",
            "-",
        ];
        text(
            &run(
                outfitter().args(arguments),
                &format!("#\n{}", stream(&[&case.item("item", value), &token])),
            )
            .stdout,
        )
    };
    let names = |packed: &str| {
        pluck(
            &documents(packed.as_bytes())[2]["spec"]["resources"],
            "name",
        )
    };
    let first = pack("1");
    let second = pack("2");
    assert_eq!(first, pack("1"));
    assert!(names(&first)[0] != names(&second)[0] && names(&first)[1] == names(&second)[1]);
    let lint = |input: &str| {
        told(&run(
            outfitter().args(["lint", "--strict", "-f", "-"]),
            input,
        ))
    };
    assert_eq!(
        lint(&first),
        (0, "3 objects in 1 file: 0 errors, 0 warnings\n".into())
    );

    for (packed, value) in [(first, "1"), (second, "2")] {
        case.hub
            .kubectl(&["apply", "--server-side", "-f", "-"], &packed);
        let (code, shown) = told(&case.outfitter("status --wait --set base -o wide", ""));
        assert!(
            code == 0 && shown.contains("Applied   addonset/base   east"),
            "{shown}"
        );
        assert_eq!(case.value(case.east, "item"), value);
    }
    assert_eq!(
        case.east.get(&secret(case.ns, "token", "", ""))["data"]["a"],
        base64("east")
    );
}

#[test]
fn lint_finds_what_would_stop_an_addon_set() {
    let template = config_map(
        "n",
        "a",
        json!({"m": "{apiVersion: v1, kind: Pod, metadata: {name: '${cluster.}'}}"}),
    );
    let spec = json!({
        "resources": [{"kind": "ConfigMap", "name": "a", "template": true}], "dependsOn": ["base"],
        "health": {"timeout": "5", "checks": [{"apiVersion": "v1", "kind": "Pod", "ready": "("}]}, "rollout": {"onFail": "Halt"},
    });
    let input = format!(
        "#\n{}",
        stream(&[&template, &addon_set("n", "base", &[], spec)])
    );
    let (code, shown) = told(&run(outfitter().args(["lint", "-f", "-"]), &input));
    for cause in [
        "${cluster.}: the CEL",
        "cycle: base -> base",
        "health.timeout",
        "checks[0].ready",
        "unknown field onFail",
        "5 errors, 0 warnings",
    ] {
        assert!(code == 1 && shown.contains(cause), "{cause}\n{shown}");
    }
}

#[test]
fn plan_masks_what_came_out_of_a_secret_when_a_plain_source_replaces_it() {
    let (case, _daemon) = Case::running();
    for name in ["addons", "resources"] {
        let set = |source: &Value| match name {
            "addons" => addon_set(case.ns, name, &[source], json!({})),
            _ => resource_set(case.ns, name, RECONCILE, &[source]),
        };
        case.hub.create(&set(&case.hub.create(&secret_source(
            case.ns,
            name,
            &stream(&[&case.item(name, "HUSH")]),
        ))));
        assert_eq!(
            told(&case.outfitter(&format!("status --wait --set {name}"), "")).0,
            0
        );
        let plain = source(case.ns, name, &[&case.item(name, "open")]);
        let (code, shown) = plan(&case, "", &[&plain, &set(&plain)]);
        assert!(
            code == 1 && shown.contains("(hidden)") && !shown.contains("HUSH"),
            "{shown}"
        );
    }
}
