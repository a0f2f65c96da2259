//! The lab's stand-in for the kubelet, judged by what the real controllers make of its reports.

use crate::case::*;

/// The sorted values that the Pods of the case's namespace have at a JSON pointer.
fn of_pods(case: &Case, pointer: &str) -> Vec<String> {
    let pods = case.east.list(&object("v1", "Pod", case.ns, ""));
    let mut values: Vec<String> = pods
        .iter()
        .filter_map(|pod| Some(pod.pointer(pointer)?.as_str()?.to_owned()))
        .collect();
    values.sort();
    values
}

const WAITING_REASON: &str = "/status/containerStatuses/0/state/waiting/reason";

#[test]
fn pods_go_to_the_nodes_that_they_fit() {
    let case = Case::with_own_east();
    let Case { east, ns, .. } = case;
    let on_gpus = json!({"spec": {"template": {"spec": {"nodeSelector": {"gpu": "yes"}}}}});
    east.create(&workload("DaemonSet", ns, "agent"));
    let trainer = east.create(&workload("Deployment", ns, "trainer").with(on_gpus));
    eventually_eq(
        || of_pods(&case, "/status/conditions/0/reason"),
        ["Unschedulable"],
    );

    east.kubelet().add_node("node-2", json!({"gpu": "yes"}));
    east.await_rollout(&trainer);
    eventually_eq(
        || of_pods(&case, "/spec/nodeName"),
        ["node-1", "node-2", "node-2"],
    );
}

#[test]
fn a_rollout_follows_what_its_images_do() {
    let case = Case::new();
    let Case { east, ns, .. } = case;
    let app = east.create(&workload("Deployment", ns, "app").with(image("app:slow")));
    east.await_rollout(&app);
    for (bad_image, reason) in [
        ("app:broken", "ImagePullBackOff"),
        ("app:failing", "CrashLoopBackOff"),
    ] {
        east.patch(&app, &image(bad_image));
        eventually_eq(|| of_pods(&case, WAITING_REASON), [reason]);
    }

    east.kubelet()
        .set_behaviour(ns, "app:failing", Behaviour::Works);
    east.await_rollout(&app);
    eventually_eq(
        || of_pods(&case, "/spec/containers/0/image"),
        ["app:failing"],
    );
}

#[test]
fn a_job_completes_or_fails() {
    let Case { east, ns, .. } = Case::new();
    let restarting =
        json!({"spec": {"backoffLimit": 6, "template": {"spec": {"restartPolicy": "OnFailure"}}}});
    for (job, outcome) in [
        (job(ns, "sound", "job:1"), "Complete"),
        (job(ns, "once", "job:failing"), "Failed"),
        (
            job(ns, "restarting", "job:failing").with(restarting),
            "Failed",
        ),
    ] {
        east.create(&job);
        eventually_eq(|| east.condition(&job, outcome)["status"].clone(), "True");
    }
}

#[test]
fn a_held_pod_neither_starts_nor_goes() {
    let case = Case::new();
    let Case { east, ns, .. } = case;
    let phases = || of_pods(&case, "/status/phase");
    let held_pods = east.kubelet().hold(ns);
    let database = east.create(&workload("StatefulSet", ns, "database"));
    eventually_eq(phases, ["Pending"]);
    stays(|| phases() == ["Pending"]);
    drop(held_pods);
    east.await_rollout(&database);

    let held_pods = east.kubelet().hold(ns);
    east.delete(&database);
    eventually(|| !of_pods(&case, "/metadata/deletionTimestamp").is_empty());
    stays(|| phases() == ["Running"]);
    drop(held_pods);
    eventually(|| phases().is_empty());
}
