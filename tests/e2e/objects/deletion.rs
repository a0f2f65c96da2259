//! Deleting Objects, and everything that must not delete a target.

use super::*;

#[test]
fn deletion_needs_only_the_recorded_identity() {
    let (scene, mut daemon) = Scene::running(&[]);
    let Case { hub, east, .. } = *scene;
    let origin = hub.create(&scene.item("origin", "patched-name"));
    let item = scene.manage(
        "item",
        &scene.item("written-name", "1"),
        json!({"references": [patches_from(&origin, "data.key", "metadata.name")]}),
    );
    scene.settles(&item);
    let bystander = east.create(&scene.item("written-name", "theirs"));

    assert!(daemon.stop().success());
    hub.patch(&origin, &json!({"metadata": {"finalizers": null}}));
    hub.delete(&origin);
    hub.try_patch(&item, "/status", &json!({"status": null}))
        .unwrap();
    let _daemon = scene.start(&[]);
    scene.remove(&item);
    assert!(scene.value(east, "patched-name").is_null() && east.has(&bystander));
}

#[test]
fn an_object_that_never_reached_its_target_deletes_nothing() {
    let (scene, _daemon) = Scene::running(&[]);
    let (present, theirs) = (
        scene.hub.create(&scene.item("present", "1")),
        scene.east.create(&scene.item("item", "theirs")),
    );
    let item = scene.manage(
        "item",
        &scene.item("item", "ours"),
        json!({"references": [depends_on(&present), depends_on(&scene.item("absent", ""))]}),
    );
    scene.fails(&item, "/absent: it does not exist");
    assert_eq!(
        scene.hub.get(&item)["metadata"]["finalizers"],
        json!([FINALIZER])
    );
    scene.remove(&item);
    assert!(
        scene.east.get(&theirs) == theirs
            && scene.hub.get(&present)["metadata"]["finalizers"].is_null()
    );
}

#[test]
fn an_edit_that_was_never_carried_out_turns_no_deletion_against_another_resource() {
    let (scene, _daemon) = Scene::running(&[]);
    let Case {
        hub,
        east,
        west,
        ns,
    } = *scene;
    hub.create(&kubeconfig_secret(ns, "west", &west.kubeconfig(ns)));
    scene.add(provider_config(&format!("{ns}-west"), ns, "west"));
    let bystanders = [
        east.create(&scene.item("observed", "1")),
        west.create(&scene.item("managed", "1")),
    ];
    for (name, policy, edit) in [
        ("observed", "Observe", json!({"managementPolicies": ["*"]})),
        (
            "managed",
            "*",
            json!({"providerConfigRef": {"name": format!("{ns}-west")}}),
        ),
    ] {
        let item = scene.manage(
            name,
            &scene.item(name, "1"),
            json!({"managementPolicies": [policy]}),
        );
        scene.settles(&item);
        let blocked = json!({"references": [depends_on(&scene.item("absent", ""))], "forProvider": {"manifest": {"metadata": {"name": "other"}}}});
        hub.patch(&item, &json!({"spec": edit.with(blocked)}));
        scene.fails(&item, "/absent");
        scene.remove(&item);
    }
    assert!(east.has(&bystanders[0]) && west.has(&bystanders[1]));
}

#[test]
fn a_target_that_is_its_own_referent_goes_although_its_version_is_no_longer_served() {
    let (scene, _daemon) = Scene::running(&[]);
    let Case { hub, ns, .. } = *scene;
    hub.patch(
        &scene.config(),
        &json!({"spec": {"credentials": {"source": "InjectedIdentity"}}}),
    );
    let definition = crd(&format!("{ns}.example.org"), "Widget");
    hub.install(std::slice::from_ref(&definition));
    let widget = |version: &str| object(&format!("{ns}.example.org/{version}"), "Widget", ns, "w");
    hub.create(&widget("v1"));
    let item = scene.manage(
        "item",
        &widget("v1"),
        json!({"references": [depends_on(&widget("v1"))]}),
    );
    scene.settles(&item);

    let version = |change: Value| definition["spec"]["versions"][0].clone().with(change);
    let versions = [
        version(json!({"served": false})),
        version(json!({"name": "v2", "storage": false})),
    ];
    hub.patch(&definition, &json!({"spec": {"versions": versions}}));
    eventually(|| hub.has(&widget("v2")) && !hub.has(&widget("v1")));
    scene.remove(&item);
    assert!(!hub.has(&widget("v2")));
}

#[test]
fn deletion_waits_for_an_unreachable_cluster_and_says_how_to_get_out() {
    let (scene, _daemon) = Scene::running(&[]);
    let Case { hub, east, ns, .. } = *scene;
    let item = scene.manage("item", &scene.item("item", "1"), json!({}));
    scene.settles(&item);
    hub.delete(&secret(ns, "east-kubeconfig", "", ""));
    scene.fails(&item, "connect failed");
    hub.delete(&item);
    scene.fails(&item, "set spec.managementPolicies to [Observe]");
    assert_eq!(hub.condition(&item, "Ready")["reason"], "Deleting");
    hub.patch(&item, &json!({"spec": {"managementPolicies": ["Observe"]}}));
    eventually(|| !hub.has(&item));
    assert_eq!(scene.value(east, "item"), "1");
}

#[test]
fn the_propagation_policy_is_always_sent_and_the_object_outlasts_its_target() {
    let (scene, _daemon) = Scene::running(&[]);
    let Case { hub, east, ns, .. } = *scene;
    let job = |name| job(ns, name, "job:hanging");
    let pods = || east.list(&object("v1", "Pod", ns, ""));
    let plain = scene.manage("plain", &job("plain"), json!({"watch": true}));
    scene.settles(&plain);
    east.request(
        "DELETE",
        &east.path(&job("plain")).unwrap(),
        "application/json",
        &json!({"propagationPolicy": "Background"}),
    )
    .unwrap();
    eventually(|| east.has(&job("plain")));
    eventually(|| {
        pods().iter().any(|pod| {
            pod["metadata"]["ownerReferences"][0]["uid"]
                == east.get(&job("plain"))["metadata"]["uid"]
        })
    });
    scene.remove(&plain);
    // Left to itself, the server would orphan the Job's Pod.
    eventually(|| pods().is_empty());

    let careful = scene.manage(
        "careful",
        &job("careful"),
        json!({"forProvider": {"deletionPropagationPolicy": "Foreground"}}),
    );
    scene.settles(&careful);
    eventually(|| pods().iter().any(|pod| pod["status"]["phase"] == "Running"));
    let held_pods = east.kubelet().hold(ns);
    hub.delete(&careful);
    scene.synced(&careful, "True", "is terminating");
    assert_eq!(
        east.get(&job("careful"))["metadata"]["finalizers"],
        json!(["foregroundDeletion"])
    );
    drop(held_pods);
    eventually(|| !hub.has(&careful));
    assert!(pods().is_empty());
}

#[test]
fn an_object_that_is_deleted_for_a_move_keeps_its_target() {
    let (scene, _daemon) = Scene::running(&[]);
    let item = scene.manage("item", &scene.item("item", "1"), json!({}));
    scene.settles(&item);
    let annotations =
        json!({"outfitter.dev/state": null, "clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    scene
        .hub
        .patch(&item, &json!({"metadata": {"annotations": annotations}}));
    scene.remove(&item);
    assert_eq!(scene.value(scene.east, "item"), "1");
}

#[test]
fn deleting_the_crds_keeps_every_target() {
    let crds = Plane::crds(&["objects"]);
    let scene = Scene::on(Case::with_own_hub(&crds));
    let Case { hub, east, .. } = *scene;
    hub.start_controllers();
    let _daemon = scene.start(&[]);
    let names = ["a", "b", "c", "d"];
    let origin = hub.create(&scene.item("origin", "1"));
    let items = names.map(|name| {
        scene.manage(
            name,
            &scene.item(name, "1"),
            json!({"references": [depends_on(&origin)]}),
        )
    });
    for item in &items {
        scene.settles(item);
    }
    for crd in &crds {
        hub.delete(crd);
    }
    eventually(|| crds.iter().all(|crd| !hub.has(crd)));
    assert!(
        names.iter().all(|name| scene.value(east, name) == "1")
            && hub.get(&origin)["metadata"]["finalizers"].is_null()
    );
}
