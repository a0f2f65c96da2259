//! Taking over from provider-kubernetes.

use super::*;

/// Leaves an Object and its target as provider-kubernetes does after a create, and returns both.
fn inherit(case: &ObjectCase, name: &str, manifest: &Value, patching: bool) -> (Value, Value) {
    let Case { hub, east, ns, .. } = **case;
    if patching {
        let last_applied = annotation(
            "kubectl.kubernetes.io/last-applied-configuration",
            Some(&manifest.to_string()),
        );
        east.try_create(
            "crossplane-kubernetes-provider",
            &manifest.clone().with(last_applied),
        )
        .unwrap();
    } else {
        let path = format!(
            "{}?fieldManager=provider-kubernetes/{ns}-{name}",
            east.path(manifest).unwrap()
        );
        east.request("PATCH", &path, "application/apply-patch+yaml", manifest)
            .unwrap();
    }
    if manifest["kind"] == "Deployment" {
        east.await_rollout(manifest);
    }
    let target = east.get(manifest);
    let time = "2026-01-02T03:04:05Z";
    let annotations = json!({"crossplane.io/external-name": format!("{ns}-{name}"), "crossplane.io/external-create-pending": time});
    let item = case.add(
        case.object(name, manifest)
            .with(json!({"metadata": {"finalizers": [FINALIZER], "annotations": annotations}})),
    );
    let conditions = json!([{"type": "Ready", "status": "True", "reason": "Available", "lastTransitionTime": time}]);
    hub.try_patch(
        &item,
        "/status",
        &json!({"status": {"conditions": conditions, "atProvider": {"manifest": target}}}),
    )
    .unwrap();
    (item, target)
}

#[test]
fn either_syncer_adopts_what_the_same_syncer_left_without_a_write() {
    for syncer in SYNCERS {
        let case = ObjectCase::new();
        let Case { hub, east, ns, .. } = *case;
        let service =
            object("v1", "Service", ns, "app").with(json!({"spec": {"ports": [{"port": 80}]}}));
        let manifests = [
            ("map", case.item("map", "1")),
            ("app", workload("Deployment", ns, "app")),
            ("service", service),
        ];
        let inherited =
            manifests.map(|(name, manifest)| inherit(&case, name, &manifest, syncer == PATCHING));
        let (doomed, doomed_target) = inherit(
            &case,
            "doomed",
            &case.item("doomed", "1"),
            syncer == PATCHING,
        );
        hub.delete(&doomed);
        let _daemon = case.start(&[syncer]);
        for (item, target) in &inherited {
            case.settles(item);
            assert_eq!(&east.get(target), target);
            assert_eq!(
                hub.condition(item, "Ready")["lastTransitionTime"],
                "2026-01-02T03:04:05Z"
            );
        }
        eventually(|| !hub.has(&doomed) && !east.has(&doomed_target));
        assert_eq!(case.writes().1, 1);
    }
}

#[test]
fn server_side_apply_takes_over_patched_fields_and_prunes_what_lingered() {
    let case = ObjectCase::new();
    let east = case.east;
    let (item, target) = inherit(&case, "map", &case.item("map", "1"), true);
    for (manager, key) in [
        ("crossplane-kubernetes-provider", "lingering"),
        ("renamed-binary", "older"),
        ("lab", "theirs"),
    ] {
        east.try_patch(
            &target,
            &format!("?fieldManager={manager}"),
            &json!({"data": {key: "1"}}),
        )
        .unwrap();
    }
    let _daemon = case.start(&[
        "--legacy-csa-field-managers=renamed-binary",
        "--remove-managed-fields",
    ]);
    case.settles(&item);
    let live = east.get(&target);
    assert_eq!(
        (&live["data"], &live["metadata"]["uid"]),
        (
            &json!({"key": "1", "theirs": "1"}),
            &target["metadata"]["uid"]
        )
    );
    assert_eq!(
        managers(&live),
        ["lab".into(), format!("provider-kubernetes/{}-map", case.ns)]
    );
    assert!(live["metadata"]["annotations"].is_null());
}

#[test]
fn crds_that_a_provider_owns_are_left_to_it_until_the_owner_is_removed() {
    let mut crds = Plane::crds(&["objects"]);
    // As upstream has it: an owner, no `status.references`, and v1alpha1 behind a webhook that is
    // not there.
    let owner = json!({"apiVersion": "pkg.crossplane.io/v1", "kind": "ProviderRevision", "name": "provider-kubernetes-1a2b", "uid": "1"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "absent", "name": "absent"}}});
    crds[0] = crds[0].take().with(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
    let status =
        &mut crds[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    *status = status
        .take()
        .with(json!({"properties": {"references": null}}));
    let case = ObjectCase::on(Case::with_own_hub(&crds));
    let hub = case.hub;
    let first = case.manage("first", &case.item("first", "1"), json!({}));
    let second = case.manage(
        "second",
        &case.item("second", "1"),
        json!({"references": [{"dependsOn": {"name": first["metadata"]["name"]}}]}),
    );

    let off = case.start(&["--objects=off"]);
    let auto = case.start(&["--poll=200ms"]);
    assert!(
        auto.log()
            .contains("ProviderRevision provider-kubernetes-1a2b owns their CRDs")
    );
    stays(|| case.writes() == (0, 0));
    let forced = case.start(&["--objects=on"]);
    case.settles(&second);
    drop(forced);

    hub.patch(&crds[0], &json!({"metadata": {"ownerReferences": null}}));
    case.edit(&second, json!({"data": {"key": "2"}}));
    case.settles(&second);
    let statuses = || {
        hub.writes(case.ns)
            .iter()
            .filter(|write| write.uri.contains("second/status"))
            .count()
    };
    let before = statuses();
    stays(|| statuses() <= before + 1);
    assert!(!off.log().contains("serving Objects"));
}
