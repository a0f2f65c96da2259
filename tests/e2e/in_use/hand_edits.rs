//! Edits that a plain server-side apply cannot undo, or does not notice.

use super::*;

fn edit(plane: &Plane, object: &Value, operations: &Value) {
    let path = plane.path(object).unwrap() + "?fieldManager=kubectl-edit";
    plane
        .request("PATCH", &path, "application/json-patch+json", operations)
        .unwrap();
}

#[test]
fn an_edited_port_is_put_back_and_an_added_one_stays() {
    for via in KINDS_THAT_REPAIR {
        let case = Case::new();
        let service = object("v1", "Service", case.ns, "web")
            .with(json!({"spec": {"ports": [{"name": "web", "port": 8080}]}}));
        let _delivered = Delivered::new(case, via, &service);
        let ports = json!([{"name": "added", "port": 1}, {"name": "web", "port": 9090}]);
        edit(
            case.east,
            &service,
            &json!([{"op": "add", "path": "/spec/ports", "value": ports}]),
        );
        let live = || case.east.get(&service)["spec"]["ports"].clone();
        eventually_eq(|| find(&live(), "name", "web")["port"].clone(), 8080);
        assert_eq!(pluck(&live(), "name"), ["added", "web"]);
    }
}

fn with_alternatives(case: &Case, image: &str) -> Value {
    let main = json!({
        "image": image,
        "env": variables(&["A", "B"]),
        "livenessProbe": {"httpGet": {"port": 80}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let volumes = json!([{"name": "data", "emptyDir": {}}]);
    app(
        case,
        json!({"containers": [container("app", main)], "volumes": volumes}),
    )
}

/// Chooses another alternative for a variable, the probe and the volume, and adds a variable.
fn choose_other_alternatives(case: &Case) {
    let from_field = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let replacements = [
        (
            "containers/0/env/1",
            json!({"name": "B", "valueFrom": from_field}),
        ),
        (
            "containers/0/livenessProbe",
            json!({"exec": {"command": ["true"]}, "timeoutSeconds": 7}),
        ),
        (
            "volumes/0",
            json!({"name": "data", "secret": {"secretName": "a"}}),
        ),
    ];
    let pod = "/spec/template/spec";
    let mut operations: Vec<_> = replacements
        .iter()
        .map(|(at, value)| json!({"op": "replace", "path": format!("{pod}/{at}"), "value": value}))
        .collect();
    let path = format!("{pod}/containers/0/env/-");
    operations.push(json!({"op": "add", "path": path, "value": {"name": "ADDED", "value": "1"}}));
    edit(case.east, &case.app(""), &operations.into());
}

#[track_caller]
fn await_our_alternatives(case: &Case) {
    eventually_eq(
        || live_pod(case)["volumes"].clone(),
        json!([{"name": "data", "emptyDir": {}}]),
    );
    let main = &live_pod(case)["containers"][0];
    assert_eq!(main["env"], variables(&["A", "B", "ADDED"]));
    let probe = &main["livenessProbe"];
    assert_eq!(
        json!([
            probe["httpGet"]["port"],
            probe["exec"],
            probe["timeoutSeconds"]
        ]),
        json!([80, null, 7])
    );
}

#[test]
fn other_alternatives_are_undone_in_one_change_of_the_template() {
    for via in KINDS_THAT_REPAIR {
        let case = Case::new();
        let _delivered = Delivered::new(case, via, &with_alternatives(&case, "app:1"));
        choose_other_alternatives(&case);
        await_our_alternatives(&case);
        assert_eq!(case.east.get(&case.app(""))["metadata"]["generation"], 3);
    }
}

#[test]
fn they_do_not_block_a_later_revision_or_its_plan() {
    let case = Case::new();
    let delivered = Delivered::new(case, Via::ResourceSet, &with_alternatives(&case, "app:1"));
    choose_other_alternatives(&case);
    let next = with_alternatives(&case, "app:2");
    let planned = case.outfitter("plan -f -", &source(case.ns, "app", &[&next]).to_string());
    let said = text(&planned.stdout);
    assert_eq!(planned.status.code(), Some(1), "{said}");
    assert!(
        said.contains("env[1].valueFrom:") && !said.contains("ADDED"),
        "{said}"
    );
    delivered.update(&next);
    await_our_alternatives(&case);
}

#[test]
fn an_invalid_manifest_takes_nothing_from_anyone() {
    let case = Case::new();
    let sized = |resources: Value| {
        app(
            &case,
            json!({"containers": [container("app", json!({"resources": resources}))]}),
        )
    };
    kubectl_apply(case.east, &[], &[&sized(json!({"requests": {"cpu": "2"}}))]);
    case.register(case.east);
    let _daemon = case.start(&[]);
    let before = case.east.get(&case.app(""))["metadata"]["generation"].clone();
    let set = case.addons("app", json!({}), &[&sized(json!({"limits": {"cpu": "1"}}))]);
    case.state_is(
        &set,
        "ApplyFailed",
        "must be less than or equal to cpu limit",
    );
    let live = case.east.get(&case.app(""));
    assert_eq!(live["metadata"]["generation"], before);
    assert!(
        !managers(&live)
            .iter()
            .any(|name| name.starts_with("outfitter"))
    );
}

/// Delivers a manifest that does not go with what `manager` has applied, and expects a refusal.
fn is_refused_beside(case: &Case, manager: &str, theirs: &Value, ours: &Value, words: &str) {
    let manager = format!("--field-manager={manager}");
    kubectl_apply(case.east, &["--server-side", &manager], &[theirs]);
    let name = ours["kind"].as_str().unwrap().to_lowercase();
    let set = case.addons(&name, json!({}), &[ours]);
    case.state_is(&set, "ApplyFailed", words);
}

#[test]
fn no_port_or_key_of_another_goes_to_make_a_partial_manifest_valid() {
    let (case, _daemon) = Case::running();
    let service = |spec: Value| object("v1", "Service", case.ns, "dns").with(json!({"spec": spec}));
    let whole = service(json!({"selector": {"a": "b"}, "ports": [{"name": "dns", "port": 53}]}));
    let nameless = service(json!({"ports": [{"port": 9153}]}));
    is_refused_beside(&case, "eks", &whole, &nameless, "name: Required value");

    let filled = |key: &str, bytes: usize| secret(case.ns, "full", key, &"x".repeat(bytes));
    let [theirs, ours] = [filled("theirs", 900_000), filled("ours", 200_000)];
    is_refused_beside(&case, "operator", &theirs, &ours, "FieldValueTooLong");
}

#[test]
fn a_sidecar_does_not_go_with_a_volume_that_it_mounts() {
    let case = Case::new();
    let delivered = Delivered::new(case, Via::AddonSet, &with_alternatives(&case, "app:1"));
    let mounts = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let path = "/spec/template/spec/containers/-";
    let added = json!([{"op": "add", "path": path, "value": container("sidecar", mounts)}]);
    edit(case.east, &case.app(""), &added);
    delivered.update(&app(
        &case,
        json!({"containers": [container("app", json!({}))]}),
    ));
    delivered.reports("volumeMounts[0].name: Not found");
}

#[test]
fn an_ignored_key_that_is_overwritten_through_string_data_is_no_drift() {
    let (case, _daemon) = Case::running();
    let login = secret(case.ns, "login", "password", "placeholder");
    let ignore = json!([{"kind": "Secret", "paths": ["/data/password"]}]);
    case.ready_addons(
        "app",
        json!({"strategy": "Enforce", "ignore": ignore}),
        &[&login],
    );
    let writes = case.writes().1;
    let overwritten =
        object("v1", "Secret", case.ns, "login").with(json!({"stringData": {"password": "real"}}));
    kubectl_apply(case.east, &["--server-side"], &[&overwritten]);
    stays(|| case.writes().1 == writes);
}

#[test]
fn a_secret_that_is_overwritten_through_string_data_is_repaired_each_time() {
    for via in KINDS_THAT_REPAIR {
        let case = Case::new();
        let login = secret(case.ns, "login", "password", "right");
        let _delivered = Delivered::new(case, via, &login);
        for wrong in ["wrong", "other"] {
            let overwritten = object("v1", "Secret", case.ns, "login")
                .with(json!({"stringData": {"password": wrong}}));
            kubectl_apply(case.east, &["--server-side"], &[&overwritten]);
            eventually_eq(
                || case.east.get(&login)["data"].clone(),
                login["data"].clone(),
            );
        }
        let writes = case.writes().1;
        stays(|| case.writes().1 == writes);
    }
}

#[test]
fn a_restart_is_no_drift_where_the_manifest_has_blank_annotations() {
    for (via, blank) in [
        (Via::AddonSet, Value::Null),
        (Via::AddonSet, json!({})),
        (Via::Object, Value::Null),
    ] {
        let case = Case::new();
        let mut app = case.app("app:1");
        app["spec"]["template"]["metadata"]["annotations"] = blank;
        let _delivered = Delivered::new(case, via, &app);
        let writes = case.writes().1;
        case.east
            .kubectl(&["rollout", "restart", "-n", case.ns, "deployment/app"], "");
        case.east.await_rollout(&app);
        stays(|| case.writes().1 == writes);
        assert!(
            case.east.get(&app)["spec"]
                .to_string()
                .contains("restartedAt")
        );
    }
}
