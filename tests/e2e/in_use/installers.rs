//! Objects that kubectl, Helm, Flux or Argo CD has installed.

use std::process::Command;

use super::*;

fn helm_install(case: &Case, object: &Value) {
    let chart = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(chart.path().join(name), text).unwrap();
    std::fs::create_dir(chart.path().join("templates")).unwrap();
    write("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}");
    write("templates/app.yaml", &stream(&[object]));
    let mut helm = Command::new(tool("helm"));
    helm.args(["install", "app", "-n", case.ns, "--kubeconfig"])
        .arg(&case.east.admin_kubeconfig)
        .arg(chart.path());
    let output = run(&mut helm, "");
    assert!(output.status.success(), "{}", text(&output.stderr));
}

/// Installs a Deployment, delivers most of it, and then drops a variable, a probe and a sidecar.
fn dropped_fields_go_and_the_rest_stays(via: Via, install: impl Fn(&Case, &Value)) {
    let case = Case::new();
    let probe = json!({"httpGet": {"port": 80}});
    let with = |names: &[&str]| {
        let main = container(
            "app",
            json!({"env": variables(names), "livenessProbe": probe}),
        );
        app(
            &case,
            json!({"containers": [main, container("sidecar", json!({}))]}),
        )
    };
    install(&case, &with(&["KEPT", "DROPPED", "THEIRS"]));
    let delivered = Delivered::new(case, via, &with(&["KEPT", "DROPPED"]));

    let main = container("app", json!({"env": variables(&["KEPT"])}));
    delivered.update(&app(&case, json!({"containers": [main]})));
    eventually_eq(|| pluck(&live_pod(&case)["containers"], "name"), ["app"]);
    let main = &live_pod(&case)["containers"][0];
    assert_eq!(pluck(&main["env"], "name"), ["KEPT", "THEIRS"]);
    assert_eq!(main["livenessProbe"], Value::Null);
}

#[test]
fn a_field_that_leaves_the_manifest_goes_although_kubectl_has_applied_it() {
    for via in EVERY_KIND {
        dropped_fields_go_and_the_rest_stays(via, |case, app| {
            kubectl_apply(case.east, &[], &[app]);
        });
    }
}

#[test]
fn so_it_does_after_helm_flux_and_argo_cd() {
    dropped_fields_go_and_the_rest_stays(Via::AddonSet, helm_install);
    dropped_fields_go_and_the_rest_stays(Via::ResourceSet, |case, app| {
        let flags = ["--server-side", "--field-manager=kustomize-controller"];
        kubectl_apply(case.east, &flags, &[app]);
    });
    dropped_fields_go_and_the_rest_stays(Via::Object, |case, app| {
        kubectl_apply(case.east, &["--field-manager=argocd-controller"], &[app]);
    });
}

#[test]
fn a_partial_manifest_takes_no_container_with_it() {
    let case = Case::new();
    let [main, other] = ["app", "other"].map(|name| container(name, json!({"args": ["a"]})));
    kubectl_apply(
        case.east,
        &[],
        &[&app(&case, json!({"containers": [main, other]}))],
    );
    let reaching_into = |name: &str| {
        let pod = json!({"containers": [{"name": name, "args": ["a"]}]});
        object("apps/v1", "Deployment", case.ns, "app")
            .with(json!({"spec": {"template": {"spec": pod}}}))
    };
    let delivered = Delivered::new(case, Via::AddonSet, &reaching_into("other"));
    delivered.update(&reaching_into("app"));
    eventually(|| live_pod(&case)["containers"][1]["args"].is_null());
    assert_eq!(
        pluck(&live_pod(&case)["containers"], "name"),
        ["app", "other"]
    );
}

#[test]
fn nor_does_it_when_it_drops_an_image_that_it_had_pinned() {
    let case = Case::new();
    let [main, first] = ["app", "first"].map(|name| container(name, json!({})));
    let installed = app(
        &case,
        json!({"containers": [main], "initContainers": [first]}),
    );
    kubectl_apply(case.east, &[], &[&installed]);
    let partial = |pod: Value| {
        object("apps/v1", "Deployment", case.ns, "app")
            .with(json!({"spec": {"template": {"spec": pod}}}))
    };
    let pinning = partial(json!({"initContainers": [first]}));
    let delivered = Delivered::new(case, Via::AddonSet, &pinning);
    delivered.update(&partial(json!({"hostname": "app"})));
    delivered.reports("initContainers[0].image: Required value");
}

#[test]
fn take_over_removes_a_key_that_the_installer_applied_as_string_data() {
    let (case, _daemon) = Case::running();
    let installed = object("v1", "Secret", case.ns, "login")
        .with(json!({"stringData": {"password": "1", "old": "1"}}));
    kubectl_apply(case.east, &["--server-side"], &[&installed]);
    let login = secret(case.ns, "login", "password", "2");
    case.ready_addons("app", json!({"takeOver": true}), &[&login]);
    assert_eq!(case.east.get(&login)["data"], login["data"]);
}

#[test]
fn take_over_removes_the_installers_fields_as_planned_and_makes_its_objects_the_sets_own() {
    let (case, _daemon) = Case::running_with("withdrawal-quiet=300ms");
    let Case { east, ns, .. } = case;
    let old = container("old", json!({"env": variables(&["THEIRS"])}));
    let installed = app(&case, json!({"containers": [old], "priorityClassName": ""}));
    helm_install(
        &case,
        &installed.with(json!({"spec": {"replicas": 1, "minReadySeconds": 1}})),
    );
    east.kubectl(&["rollout", "restart", "-n", ns, "deployment/app"], "");
    let scale = json!({"spec": {"replicas": 2}});
    east.try_patch(&case.app(""), "/scale?fieldManager=autoscaler", &scale)
        .unwrap();

    let wanted = app(&case, json!({"containers": [container("app", json!({}))]}));
    let set = case.ready_addons("app", json!({"onLeave": "Remove"}), &[&wanted]);
    assert_eq!(
        pluck(&live_pod(&case)["containers"], "name"),
        ["app", "old"]
    );

    let taking_over = json!({"onLeave": "Remove", "takeOver": true});
    let file = addon_set(ns, "app", &[&source(ns, "app", &[])], taking_over.clone());
    let planned = text(
        &case
            .outfitter("plan -o wide -f -", &file.to_string())
            .stdout,
    );
    for removed in [
        "name: old",
        "spec.minReadySeconds:",
        "meta.helm.sh/release-name",
    ] {
        assert!(planned.contains(removed), "{planned}");
    }
    assert!(
        !planned.contains("replicas") && !planned.contains("restartedAt"),
        "{planned}"
    );

    case.respec(&set, taking_over);
    eventually_eq(|| pluck(&live_pod(&case)["containers"], "name"), ["app"]);
    let live = east.get(&wanted);
    assert!(!managers(&live).contains(&"helm".to_owned()));
    assert_eq!(live["spec"]["replicas"], 2);
    assert!(live["spec"]["minReadySeconds"].is_null());
    assert!(live["spec"]["template"].to_string().contains("restartedAt"));

    case.hub.delete(&set);
    eventually(|| !east.has(&wanted));
}
