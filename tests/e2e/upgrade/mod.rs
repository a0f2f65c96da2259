//! Today's daemon, started on what an earlier release left. `tests/fixtures/version-1/README.md`
//! says what that is.

mod fixtures;

use self::fixtures::Fixtures;
use crate::case::*;

const STATE: &str = "outfitter.dev/state";

#[test]
fn what_version_1_stored_opens_whole() {
    let case = Case {
        // The namespace of the fixtures. No other test has its name.
        ns: "version-1",
        ..Case::with_own_hub(&Plane::crds(&["--all"]))
    };
    case.hub.create(&namespace(case.ns));
    let fixtures = Fixtures::load("version-1", &case);
    case.hub.start_controllers();
    for plane in [case.east, case.west] {
        let kubeconfig = plane.kubeconfig(case.ns);
        case.hub
            .create(&kubeconfig_secret(case.ns, &plane.name, &kubeconfig));
    }
    let _daemon = Daemon::start(case.hub, case.ns, &[]);

    everything_stands_where_it_stood(&case, &fixtures);
    stays(|| case.east.writes(case.ns).is_empty() && case.west.writes(case.ns).is_empty());
    the_records_are_whole(&case, &fixtures);
    each_cluster_is_repaired_to_its_own_revision(&case);
    the_field_managers_are_recognised(&case);
    the_records_decide_what_is_deleted(&case, &fixtures);
}

fn everything_stands_where_it_stood(case: &Case, fixtures: &Fixtures) {
    let verdicts = |object: &Value| {
        let conditions = object["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let verdict = |it: &Value| (it["type"].to_string(), json!([it["status"], it["reason"]]));
        conditions
            .map(verdict)
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    for stored in &fixtures.hub {
        eventually_eq(|| verdicts(&case.hub.get(stored)), verdicts(stored));
    }
    for stored in fixtures.on_hub("AddonSet") {
        let status = &case.hub.get(stored)["status"];
        for field in ["revision", "completedRevision", "stage", "ready", "waiting"] {
            assert_eq!(
                status[field], stored["status"][field],
                "{field} of {status}"
            );
        }
    }
}

/// The repairs also show that the daemon has been to both clusters, and has found nothing else to
/// send.
fn each_cluster_is_repaired_to_its_own_revision(case: &Case) {
    // The sources of `soaking` and `rolled-back` say 2, so 1 can only come from a revision Secret.
    for (plane, name, value) in [
        (case.west, "soaking", "1"),
        (case.east, "soaking", "2"),
        (case.east, "rolled-back", "1"),
        (case.east, "steady", "2 on east"),
    ] {
        plane.delete(&case.item(name, ""));
        eventually_eq(|| case.value(plane, name), value);
    }
    let writes = || [case.west, case.east].map(|plane| plane.writes(case.ns).len());
    eventually_eq(writes, [1, 3]);
    stays(|| writes() == [1, 3]);
    for sent_once in [
        case.item("resource-set-once", ""),
        case.item("once", ""),
        job(case.ns, "removed-job", ""),
    ] {
        assert!(!case.east.has(&sent_once), "{sent_once} was sent again");
    }
}

fn the_records_are_whole(case: &Case, fixtures: &Fixtures) {
    let state = |object: &Value| {
        let text = object["metadata"]["annotations"][STATE]
            .as_str()
            .unwrap_or("{}");
        // The digest of the server's address and CA, which are new in each lab.
        text.parse::<Value>().unwrap().with(json!({"server": null}))
    };
    for stored in &fixtures.hub {
        let live = case.hub.get(stored);
        assert_eq!(state(&live), state(stored));
        for part in [
            "/spec",
            "/data",
            "/metadata/uid",
            "/metadata/finalizers",
            "/metadata/ownerReferences",
        ] {
            assert_eq!(live.pointer(part), stored.pointer(part), "{part} of {live}");
        }
    }
}

/// Under another manager's name, the dropped field would stay.
fn the_field_managers_are_recognised(case: &Case) {
    let name = "resource-set-reconcile";
    let renamed_key = config_map(case.ns, name, json!({"renamed": "1"}));
    case.redeliver(name, &[&renamed_key]);
    let live = case.east.get(&renamed_key);
    assert_eq!(live["data"], renamed_key["data"]);
    assert_eq!(
        managers(&live),
        [format!("outfitter/ClusterResourceSet/{name}")]
    );
}

fn the_records_decide_what_is_deleted(case: &Case, fixtures: &Fixtures) {
    let doomed = [("AddonSet", "steady"), ("Object", "referring")]
        .map(|(kind, name)| fixtures.named(kind, name));
    for object in doomed {
        case.hub.delete(object);
        eventually(|| !case.hub.has(object));
    }
    for delivered in [
        case.item("steady", ""),
        workload("Deployment", case.ns, "app"),
        job(case.ns, "kept-job", ""),
        case.item("patched-name", ""),
    ] {
        assert!(!case.east.has(&delivered), "{delivered} was left behind");
    }
    assert!(case.east.has(&case.item("adopted", "")));
    let referent = case.hub.get(fixtures.named("ConfigMap", "referent"));
    assert!(referent["metadata"]["finalizers"].is_null());
}
