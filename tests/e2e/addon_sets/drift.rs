//! Enforce, ignore, and Jobs.

use super::*;

fn enforce() -> Value {
    json!({"strategy": "Enforce"})
}

#[test]
fn drift_is_repaired_with_one_write_and_its_cause_is_named() {
    let (case, _daemon) = Case::running();
    let east = case.east;
    let item = config_map(case.ns, "item", json!({"key": "1", "other": "2"}));
    case.ready_addons("base", enforce(), &[&item, &case.item("untouched", "1")]);
    let before = case.writes().1;
    let data = || east.get(&item)["data"].clone();

    east.try_patch(
        &item,
        "?fieldManager=meddler",
        &json!({"data": {"key": "edited"}}),
    )
    .unwrap();
    eventually_eq(data, item["data"].clone());
    case.event(
        "DriftRepaired",
        "item on east was changed by the field manager meddler",
    );
    east.patch(&item, &json!({"data": {"other": null}}));
    eventually_eq(data, item["data"].clone());
    east.patch(&item, &labels(json!({"outfitter.dev/namespace": null})));
    eventually(|| east.get(&item)["metadata"]["labels"].is_object());
    east.delete(&item);
    eventually_eq(data, item["data"].clone());
    east.patch(
        &item,
        &json!({"data": {"theirs": "3"}, "metadata": {"labels": {"theirs": "4"}}}),
    );
    stays(|| data()["theirs"] == "3");
    assert_eq!(case.writes().1 - before, 4);
    assert!(
        east.requests(case.ns)
            .iter()
            .filter(|it| it.verb == "watch")
            .all(|it| it.uri.contains("labelSelector"))
    );
}

#[test]
fn drift_during_an_outage_is_repaired_and_a_restart_alone_writes_nothing() {
    let (case, daemon) = Case::running();
    let quota = object("v1", "ResourceQuota", case.ns, "respelled")
        .with(json!({"spec": {"hard": {"requests.storage": "1024Mi"}}}));
    let set = case.addons(
        "base",
        enforce(),
        &[&case.item("item", "1"), &case.app("app:1"), &quota],
    );

    case.state_is(&set, "Ready", "1 of 1 cluster ready");
    drop(daemon);
    let before = case.writes();
    let daemon = case.start(&[]);
    stays(|| case.writes() == before);
    drop(daemon);
    case.east
        .patch(&case.item("item", ""), &case.item("item", "edited"));
    let _daemon = case.start(&[]);
    eventually_eq(|| case.value(case.east, "item"), "1");
}

#[test]
fn reconcile_leaves_drift_until_the_next_revision() {
    let (case, _daemon) = Case::running();
    let item = case.item("item", "1");
    case.ready_addons("base", json!({}), &[&item]);
    case.east.patch(&item, &case.item("item", "edited"));
    stays(|| case.value(case.east, "item") == "edited");
    case.rewrite("base", &[&item, &case.item("new", "1")]);
    eventually_eq(|| case.value(case.east, "item"), "1");
}

#[test]
fn ignored_fields_are_set_once_and_survive_new_revisions() {
    let (case, _daemon) = Case::running();
    let app = |replicas: u8, image: &str, flag: &str, port: u16| {
        let container = json!({"name": "app", "image": image, "args": [port.to_string(), flag], "ports": [{"containerPort": 80, "name": flag}]});
        case.app("").with(json!({"spec": {"replicas": replicas, "template": {"spec": {"containers": [container]}}}}))
    };
    let inside = ["image", "args/1", "ports/0/name"]
        .map(|path| format!("/spec/template/spec/containers/0/{path}"));
    let ignore = json!([{"kind": "Deployment", "paths": ["/spec/replicas"]}, {"kind": "Deployment", "name": "app", "paths": inside}]);
    case.addons(
        "base",
        enforce().with(json!({"ignore": ignore})),
        &[&app(3, "app:1", "one", 1)],
    );
    let seen = || {
        let spec = case.east.get(&case.app(""))["spec"].clone();
        let container = &spec["template"]["spec"]["containers"][0];
        json!([
            spec["replicas"],
            container["image"],
            container["args"],
            container["ports"][0]["name"]
        ])
    };
    eventually_eq(seen, json!([3, "app:1", ["1", "one"], "one"]));
    case.rewrite("base", &[&app(4, "app:2", "two", 2)]);
    eventually_eq(seen, json!([3, "app:1", ["2", "one"], "one"]));

    case.east
        .patch(&case.app(""), &app(9, "theirs:1", "theirs", 2));
    stays(|| seen() == json!([9, "theirs:1", ["2", "theirs"], "theirs"]));
    assert!(
        !case
            .events()
            .iter()
            .any(|event| event["reason"] == "DriftRepaired")
    );
    case.east
        .patch(&case.app(""), &app(9, "theirs:1", "theirs", 7));
    eventually_eq(seen, json!([9, "theirs:1", ["2", "theirs"], "theirs"]));
}

#[test]
fn a_fight_is_slowed_down_and_reported() {
    let (case, _daemon) = Case::running();
    let set = case.ready_addons("base", enforce(), &[&case.item("item", "1")]);
    eventually(|| {
        case.east
            .try_patch(
                &case.item("item", ""),
                "?fieldManager=rival",
                &case.item("item", "theirs"),
            )
            .unwrap();
        case.hub.condition(&set, "Ready")["reason"] == "Conflict"
    });
    case.state_is(
        &set,
        "Conflict",
        "keeps being changed by the field manager rival",
    );
    eventually_eq(|| case.value(case.east, "item"), "1");
    case.state_is(&set, "Ready", "");
}

#[test]
fn a_job_runs_once_for_each_version_and_its_failure_outlasts_it() {
    let case = Case::with_own_east();
    case.register(case.east);
    let _daemon = case.start(&[]);
    let east = case.east;
    let job = case.job("job:1");
    let set = case.addons("base", enforce(), &[&job, &case.item("item", "1")]);
    await_job(east, &job, "Complete");
    delete_job(east, &job);
    case.rewrite("base", &[&job, &case.item("item", "2")]);
    eventually_eq(|| case.value(east, "item"), "2");
    case.state_is(&set, "Ready", "");
    stays(|| !east.has(&job));

    let paused = east.controllers().pause();
    east.kubelet()
        .set_behaviour(case.ns, "job:3", Behaviour::Fails);
    for image in ["job:2", "job:3"] {
        case.rewrite("base", &[&case.job(image)]);
        eventually_eq(
            || east.get(&job)["spec"]["template"]["spec"]["containers"][0]["image"].clone(),
            image,
        );
    }
    case.state_is(&set, "Progressing", "it has not completed");
    drop(paused);
    await_job(east, &job, "Failed");
    delete_job(east, &job);
    case.state_is(&set, "Unhealthy", "it has failed");
    stays(|| !east.has(&job) && case.hub.condition(&set, "Ready")["reason"] == "Unhealthy");
    east.kubelet()
        .set_behaviour(case.ns, "job:3", Behaviour::Works);
    assert!(case.outfitter("retry base", "").status.success());
    await_job(east, &job, "Complete");
    case.state_is(&set, "Ready", "");
}
