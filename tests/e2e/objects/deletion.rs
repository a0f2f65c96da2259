//! Deleting Objects, and everything that must not delete a target.

use super::*;

#[test]
fn deletion_needs_only_the_recorded_identity() {
    let (case, mut daemon) = ObjectCase::running(&[]);
    let Case { hub, east, .. } = *case;
    let origin = hub.create(&case.item("origin", "patched-name"));
    let item = case.manage(
        "item",
        &case.item("written-name", "1"),
        json!({"references": [patches_from(&origin, "data.key", "metadata.name")]}),
    );
    case.settles(&item);
    let bystander = east.create(&case.item("written-name", "theirs"));

    assert!(daemon.stop().success());
    hub.patch(&origin, &json!({"metadata": {"finalizers": null}}));
    hub.delete(&origin);
    hub.try_patch(&item, "/status", &json!({"status": null}))
        .unwrap();
    let _daemon = case.start(&[]);
    case.remove(&item);
    assert!(case.value(east, "patched-name").is_null() && east.has(&bystander));
}

#[test]
fn an_object_that_never_reached_its_target_deletes_nothing() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let present = case.hub.create(&case.item("present", "1"));
    let theirs = case.east.create(&case.item("item", "theirs"));
    let item = case.manage(
        "item",
        &case.item("item", "ours"),
        json!({"references": [depends_on(&present), depends_on(&case.item("absent", ""))]}),
    );
    case.fails(&item, "/absent: it does not exist");
    assert_eq!(
        case.hub.get(&item)["metadata"]["finalizers"],
        json!([FINALIZER])
    );
    case.remove(&item);
    assert!(
        case.east.get(&theirs) == theirs
            && case.hub.get(&present)["metadata"]["finalizers"].is_null()
    );
}

#[test]
fn an_edit_that_was_never_carried_out_turns_no_deletion_against_another_resource() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case {
        hub,
        east,
        west,
        ns,
    } = *case;
    hub.create(&kubeconfig_secret(ns, "west", &west.kubeconfig(ns)));
    case.add(provider_config(&format!("{ns}-west"), ns, "west"));
    let bystanders = [
        east.create(&case.item("observed", "1")),
        west.create(&case.item("managed", "1")),
    ];
    for (name, policy, edit) in [
        ("observed", "Observe", json!({"managementPolicies": ["*"]})),
        (
            "managed",
            "*",
            json!({"providerConfigRef": {"name": format!("{ns}-west")}}),
        ),
    ] {
        let item = case.manage(
            name,
            &case.item(name, "1"),
            json!({"managementPolicies": [policy]}),
        );
        case.settles(&item);
        let blocked = json!({"references": [depends_on(&case.item("absent", ""))], "forProvider": {"manifest": {"metadata": {"name": "other"}}}});
        hub.patch(&item, &json!({"spec": edit.with(blocked)}));
        case.fails(&item, "/absent");
        case.remove(&item);
    }
    assert!(east.has(&bystanders[0]) && west.has(&bystanders[1]));
}

#[test]
fn a_target_that_is_its_own_referent_goes_although_its_version_is_no_longer_served() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, ns, .. } = *case;
    hub.patch(
        &case.config(),
        &json!({"spec": {"credentials": {"source": "InjectedIdentity"}}}),
    );
    let definition = crd(&format!("{ns}.example.org"), "Widget");
    hub.install(std::slice::from_ref(&definition));
    let widget = |version: &str| object(&format!("{ns}.example.org/{version}"), "Widget", ns, "w");
    hub.create(&widget("v1"));
    let item = case.manage(
        "item",
        &widget("v1"),
        json!({"references": [depends_on(&widget("v1"))]}),
    );
    case.settles(&item);

    let version = |change: Value| definition["spec"]["versions"][0].clone().with(change);
    let versions = [
        version(json!({"served": false})),
        version(json!({"name": "v2", "storage": false})),
    ];
    hub.patch(&definition, &json!({"spec": {"versions": versions}}));
    eventually(|| hub.has(&widget("v2")) && !hub.has(&widget("v1")));
    case.remove(&item);
    assert!(!hub.has(&widget("v2")));
}

#[test]
fn deletion_waits_for_an_unreachable_cluster_and_says_how_to_get_out() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, east, ns, .. } = *case;
    let item = case.manage("item", &case.item("item", "1"), json!({}));
    case.settles(&item);
    hub.delete(&secret(ns, "east-kubeconfig", "", ""));
    case.fails(&item, "connect failed");
    hub.delete(&item);
    case.fails(&item, "set spec.managementPolicies to [Observe]");
    assert_eq!(hub.condition(&item, "Ready")["reason"], "Deleting");
    hub.patch(&item, &json!({"spec": {"managementPolicies": ["Observe"]}}));
    eventually(|| !hub.has(&item));
    assert_eq!(case.value(east, "item"), "1");
}

#[test]
fn the_propagation_policy_is_always_sent_and_the_object_outlasts_its_target() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, east, ns, .. } = *case;
    let job = |name| job(ns, name, "job:hanging");
    let pods = || east.list(&object("v1", "Pod", ns, ""));
    let plain = case.manage("plain", &job("plain"), json!({"watch": true}));
    case.settles(&plain);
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
    case.remove(&plain);
    // Left to itself, the server would orphan the Job's Pod.
    eventually(|| pods().is_empty());

    let careful = case.manage(
        "careful",
        &job("careful"),
        json!({"forProvider": {"deletionPropagationPolicy": "Foreground"}}),
    );
    case.settles(&careful);
    eventually(|| pods().iter().any(|pod| pod["status"]["phase"] == "Running"));
    let held_pods = east.kubelet().hold(ns);
    hub.delete(&careful);
    case.synced(&careful, "True", "is terminating");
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
    let (case, _daemon) = ObjectCase::running(&[]);
    let item = case.manage("item", &case.item("item", "1"), json!({}));
    case.settles(&item);
    let annotations =
        json!({"outfitter.dev/state": null, "clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    case.hub
        .patch(&item, &json!({"metadata": {"annotations": annotations}}));
    case.remove(&item);
    assert_eq!(case.value(case.east, "item"), "1");
}

#[test]
fn deleting_the_crds_keeps_every_target() {
    let crds = Plane::crds(&["objects"]);
    let case = ObjectCase::on(Case::with_own_hub(&crds));
    let Case { hub, east, .. } = *case;
    hub.start_controllers();
    let _daemon = case.start(&[]);
    let names = ["a", "b", "c", "d"];
    let origin = hub.create(&case.item("origin", "1"));
    let items = names.map(|name| {
        case.manage(
            name,
            &case.item(name, "1"),
            json!({"references": [depends_on(&origin)]}),
        )
    });
    for item in &items {
        case.settles(item);
    }
    for crd in &crds {
        hub.delete(crd);
    }
    eventually(|| crds.iter().all(|crd| !hub.has(crd)));
    assert!(
        names.iter().all(|name| case.value(east, name) == "1")
            && hub.get(&origin)["metadata"]["finalizers"].is_null()
    );
}
