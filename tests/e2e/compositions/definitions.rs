//! XRDs and their CRDs.

use super::*;

fn generated(platform: &Platform, plural: &str) -> Value {
    platform.hub.get(&object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("{plural}.{}", platform.group),
    ))
}

#[test]
fn an_xrd_gives_both_kinds_its_defaults_and_follows_edits() {
    let spec = json!({"defaultCompositeDeletePolicy": "Foreground", "defaultCompositionUpdatePolicy": "Manual", "metadata": {"labels": {"a": "b"}}});
    let (platform, _daemon) = Platform::offering_with(PARTS, spec, &[]);
    let hub = platform.hub;
    let definition = platform.hub.get(&xrd(&platform.group));
    let crd = generated(&platform, "bundles");
    assert_eq!(
        json!([
            crd["spec"]["scope"],
            crd["spec"]["names"]["categories"],
            crd["metadata"]["labels"]["a"]
        ]),
        json!(["Namespaced", ["claim"], "b"])
    );
    assert_eq!(
        (
            controller(&crd),
            &definition["status"]["controllers"]["compositeResourceType"]["kind"]
        ),
        (definition["metadata"]["uid"].clone(), &json!("XBundle"))
    );
    let claim = platform.ready_claim("mine", json!({}));
    let policies = [
        &claim["spec"]["compositeDeletePolicy"],
        &platform.composite(&claim)["spec"]["compositionUpdatePolicy"],
    ];
    assert_eq!(policies, ["Foreground", "Manual"]);
    assert!(
        hub.kubectl(
            &[
                "get",
                &format!("bundles.{}", platform.group),
                "-n",
                platform.ns
            ],
            ""
        )
        .contains("SYNCED   READY   CONNECTION-SECRET")
    );
    assert!(
        hub.try_create(
            "lab",
            &platform
                .named("Bundle", &"a".repeat(64))
                .with(json!({"spec": {}}))
        )
        .is_err()
    );

    let mut versions = [0, 0].map(|it| definition["spec"]["versions"][it].clone());
    (versions[0]["referenceable"], versions[1]["name"]) = (false.into(), "v2".into());
    platform.respec(&definition, json!({"versions": versions}));
    eventually_eq(
        || hub.get(&claim)["spec"]["resourceRef"]["apiVersion"].clone(),
        format!("{}/v2", platform.group),
    );
    platform.is(
        &platform.composite(&claim),
        "Synced",
        "ReconcileError",
        "and not for",
    );
    assert!(platform.composites().len() == 1 && !platform.part(0).is_null());
}

#[test]
fn what_cannot_be_served_is_named() {
    let platform = Platform::new();
    let _daemon = platform.start(&[]);
    let taken = platform
        .hub
        .create(&crd(&format!("d.{}", platform.group), "XBundle"));
    for (prefix, change, reason, cause) in [
        (
            "b",
            json!({"spec": {"claimNames": {"kind": "XBundle"}}}),
            "InvalidDefinition",
            r#""XBundle" conflicts with composite resource name"#,
        ),
        (
            "c",
            json!({"spec": {"versions": [{"name": "v1", "served": true, "referenceable": true}]}}),
            "InvalidDefinition",
            "no schema",
        ),
        ("d", json!({}), "CannotApplyCRD", "is not this XRD's"),
    ] {
        platform.is(
            &platform.add(xrd(&format!("{prefix}.{}", platform.group)).with(change)),
            "Established",
            reason,
            cause,
        );
    }
    assert_eq!(platform.hub.get(&taken)["spec"], taken["spec"]);
}

#[test]
fn deleting_an_xrd_takes_its_claims_then_its_composites_then_its_crds() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let definition = xrd(&platform.group);
    let claim = platform.ready_claim("mine", json!({}));
    let held = json!({"metadata": {"finalizers": ["example.org/held"]}, "spec": {}});
    let lone = hub.create(&platform.named("XBundle", "lone").with(held));
    hub.delete(&definition);
    platform.is(
        &definition,
        "Established",
        "TerminatingCompositeResource",
        "",
    );
    eventually(|| {
        !hub.has(&claim)
            && generated(&platform, "bundles").is_null()
            && platform.composites().len() == 1
    });
    hub.patch(&lone, &json!({"metadata": {"finalizers": null}}));
    eventually(|| !hub.has(&definition) && generated(&platform, "xbundles").is_null());
}

#[test]
fn an_xrd_can_be_deleted_after_an_edit_that_could_not_be_applied() {
    for (edit, reason) in [
        (json!({"name": "v2"}), "CannotApplyCRD"),
        (json!({"referenceable": false}), "InvalidDefinition"),
    ] {
        let (platform, _daemon) = Platform::offering(PARTS);
        let hub = platform.hub;
        let definition = xrd(&platform.group);
        platform.ready_claim("mine", json!({}));
        platform.respec(
            &definition,
            json!({"versions": [definition["spec"]["versions"][0].clone().with(edit)]}),
        );
        platform.is(&definition, "Established", reason, "");
        hub.delete(&definition);
        eventually(|| {
            !hub.has(&definition)
                && ["bundles", "xbundles"]
                    .iter()
                    .all(|it| generated(&platform, it).is_null())
        });
    }
}

#[test]
fn an_xrd_that_orphans_or_is_moved_leaves_its_crds_and_claims() {
    for is_moved in [false, true] {
        let (platform, _daemon) = Platform::offering(PARTS);
        let hub = platform.hub;
        let definition = xrd(&platform.group);
        let claim = platform.ready_claim("mine", json!({}));
        if is_moved {
            let mark = annotation("clusterctl.cluster.x-k8s.io/delete-for-move", Some(""));
            hub.patch(&definition, &mark);
            hub.delete(&definition);
        } else {
            platform.orphan(&definition);
        }
        eventually(|| !hub.has(&definition));
        for object in [
            generated(&platform, "bundles"),
            generated(&platform, "xbundles"),
            hub.get(&claim),
        ] {
            let metadata = &object["metadata"];
            assert!(
                metadata["uid"].is_string()
                    && metadata["deletionTimestamp"].is_null()
                    && metadata["ownerReferences"].is_null()
            );
        }
    }
}

#[test]
fn without_the_flag_nothing_is_served() {
    let platform = Platform::new();
    platform.add(xrd(&platform.group));
    let _daemon = Daemon::start(platform.hub, platform.ns, &["--watch-filter", platform.ns]);
    stays(|| platform.writes() == 0);
}

#[test]
fn a_kind_is_still_served_after_a_bad_edit_and_a_restart() {
    let (platform, daemon) = Platform::offering(PARTS);
    drop(daemon);
    let definition = xrd(&platform.group);
    let mut versions = [0, 0].map(|it| definition["spec"]["versions"][it].clone());
    versions[1]["name"] = "v2".into();
    platform.respec(&definition, json!({"versions": versions}));
    let _daemon = platform.start(&[]);
    platform.is(&definition, "Offered", "InvalidDefinition", "referenceable");
    platform.ready_claim("mine", json!({}));
}
