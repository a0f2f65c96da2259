//! Binding, syncing, connection Secrets and deletion.

use super::*;

#[test]
fn status_lists_a_claim_and_its_state() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let claim = platform.ready_claim("mine", json!({}));
    let row = || {
        let mut command = outfitter();
        command
            .args(["status", "-o", "json", "-n", platform.ns, "--kubeconfig"])
            .arg(&platform.hub.admin_kubeconfig);
        let shown: Value = serde_json::from_slice(&run(&mut command, "").stdout).unwrap();
        let row = &shown["items"][0];
        json!([row["kind"], row["object"], row["state"]])
    };
    assert_eq!(row(), json!(["Bundle", "mine", "Applied"]));
    let pause = json!({"metadata": {"annotations": {"crossplane.io/paused": "true"}}});
    platform.hub.patch(&claim, &pause);
    assert_eq!(row(), json!(["Bundle", "mine", "Paused"]));
}

#[test]
fn changes_and_removals_flow_both_ways_and_a_settled_claim_is_left_alone() {
    let (platform, daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let claim = platform.ready_claim(
        "mine",
        json!({"note": "one", "writeConnectionSecretToRef": {"name": "out"}}),
    );
    hub.patch(&claim, &labels(json!({"team": "a"})));
    eventually_eq(
        || platform.composite(&claim)["metadata"]["labels"]["team"].clone(),
        "a",
    );
    let live = hub.get(&claim);
    let composite = platform.composite(&claim);
    assert_eq!(
        (
            &live["status"]["note"],
            &live["spec"]["compositionRevisionRef"]
        ),
        (&json!("one"), &composite["spec"]["compositionRevisionRef"])
    );
    assert!(managers(&composite).contains(&"apiextensions.crossplane.io/claim".into()));

    hub.patch(
        &claim,
        &json!({"metadata": {"labels": null}, "spec": {"note": null}}),
    );
    eventually(|| {
        hub.get(&claim)["status"]["note"].is_null() && platform.part(0)["data"]["note"] == "none"
    });
    assert!(platform.composite(&claim)["metadata"]["labels"]["team"].is_null());
    stays(|| hub.condition(&claim, "Ready")["status"] == "True");
    drop(daemon);
    let before = platform.writes();
    let _daemon = platform.start(&[]);
    eventually(|| {
        hub.requests(platform.ns)
            .iter()
            .any(|it| it.uri.contains("part-0") && it.uri.contains("dryRun"))
    });
    stays(|| platform.writes() == before);
}

#[test]
fn the_client_side_syncer_keeps_removed_fields_until_its_composite_is_upgraded() {
    let (platform, daemon) = Platform::offering_with(PARTS, json!({}), &["--no-enable-ssa-claims"]);
    let claim = platform.ready_claim("mine", json!({"note": "one", "keys": ["a", "b"]}));
    assert!(managers(&platform.composite(&claim)).contains(&"crossplane".into()));
    platform.respec(&claim, json!({"note": null, "keys": ["a"]}));
    eventually_eq(
        || {
            json!([
                platform.hub.get(&claim)["spec"]["note"],
                platform.composite(&claim)["spec"]["keys"]
            ])
        },
        json!(["one", ["a"]]),
    );
    drop(daemon);

    let _daemon = platform.start(&[]);
    let is_upgraded = |names: Vec<String>| {
        names.iter().any(|it| it.ends_with("/claim"))
            && !names
                .iter()
                .any(|it| it == "crossplane" || it == "before-first-apply")
    };
    eventually(|| {
        let composite = platform.composite(&claim);
        composite["metadata"]["managedFields"].is_array() && is_upgraded(managers(&composite))
    });
    platform.respec(&claim, json!({"note": null}));
    eventually(|| {
        platform.part(0)["data"]["note"] == "none"
            && platform.hub.get(&claim)["status"]["note"].is_null()
    });
}

#[test]
fn each_claim_binds_one_composite_through_kills() {
    let (platform, mut daemon) = Platform::offering("items = []");
    let mut claims = Vec::new();
    for round in 0..4 {
        drop(daemon);
        claims
            .extend((0..8).map(|number| platform.claim(&format!("c{round}-{number}"), json!({}))));
        daemon = platform.start(&[]);
        eventually(|| platform.composites().len() > 8 * round);
    }
    for claim in &claims {
        platform.is(claim, "Ready", "Available", "");
    }
    assert_eq!(platform.composites().len(), claims.len());
}

#[test]
fn of_two_claims_that_name_one_composite_only_one_gets_it() {
    let (platform, daemon) = Platform::offering("items = []");
    drop(daemon);
    let reference = json!({"apiVersion": format!("{}/v1", platform.group), "kind": "XBundle", "name": "shared"});
    let mut claims = ["a", "b"]
        .map(|name| platform.claim(name, json!({"note": name, "resourceRef": reference})));
    let _daemon = platform.start(&[]);
    let winner = platform.composite(&claims[0])["spec"]["claimRef"]["name"].clone();
    claims.sort_by_key(|claim| claim["metadata"]["name"] != winner);
    platform.is(&claims[0], "Ready", "Available", "");
    platform.is(
        &claims[1],
        "Synced",
        "ReconcileError",
        &format!("not bound to this claim: bound to claim {winner}"),
    );
    platform.hub.delete(&claims[1]);
    stays(|| platform.composite(&claims[0])["spec"]["note"] == winner);
}

#[test]
fn the_secret_is_an_exact_copy_of_one_that_the_composite_controls_and_goes_with_the_claim() {
    let (platform, _daemon) =
        Platform::offering_with(PARTS, json!({"connectionSecretKeys": ["a", "b"]}), &[]);
    let hub = platform.hub;
    let ns = platform.ns;
    let occupied = hub.create(&secret(ns, "occupied", "own", "1"));
    let claim = platform.claim(
        "mine",
        json!({"keys": ["a", "b", "unlisted"], "writeConnectionSecretToRef": {"name": "occupied"}}),
    );
    platform.is(
        &claim,
        "Synced",
        "ReconcileError",
        "is not of type connection.crossplane.io/v1alpha1",
    );
    platform.respec(
        &claim,
        json!({"writeConnectionSecretToRef": {"name": "out"}}),
    );
    let out = secret(ns, "out", "extra", "1");
    let expected = json!({"a": base64("a"), "b": base64("b")});
    eventually_eq(|| hub.get(&out)["data"].clone(), expected.clone());
    assert_eq!(controller(&hub.get(&out)), claim["metadata"]["uid"]);
    hub.patch(&out, &out);
    eventually_eq(|| hub.get(&out)["data"].clone(), expected.clone());
    assert!(hub.get(&claim)["status"]["connectionDetails"]["lastPublishedTime"].is_string());

    platform.respec(
        &platform.composite(&claim),
        json!({"writeConnectionSecretToRef": {"name": "occupied"}}),
    );
    platform.is(
        &claim,
        "Synced",
        "ReconcileError",
        "cannot establish control of existing connection secret",
    );
    assert_eq!(
        (&hub.get(&out)["data"], &hub.get(&occupied)["data"]),
        (&expected, &occupied["data"])
    );
    hub.delete(&claim);
    eventually(|| !hub.has(&claim) && !hub.has(&out) && platform.composites().is_empty());
    assert!(hub.has(&occupied));
}

#[test]
fn a_foreground_deletion_waits_for_the_composite_and_a_pause_holds_it_up() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let claim = platform.ready_claim("mine", json!({"compositeDeletePolicy": "Foreground"}));
    let composite = platform.composite(&claim);
    let part = platform.part(0);
    hub.patch(
        &part,
        &json!({"metadata": {"finalizers": ["example.org/hold"]}}),
    );
    hub.patch(&claim, &annotation("crossplane.io/paused", Some("true")));
    platform.is(&claim, "Synced", "ReconcilePaused", "");
    hub.delete(&claim);
    stays(|| hub.get(&composite)["metadata"]["deletionTimestamp"].is_null());
    hub.patch(&claim, &annotation("crossplane.io/paused", None));
    eventually_eq(
        || hub.get(&composite)["metadata"]["finalizers"].clone(),
        json!(["foregroundDeletion"]),
    );
    platform.is(&claim, "Ready", "Deleting", "");
    eventually(|| hub.get(&part)["metadata"]["deletionTimestamp"].is_string());
    assert!(hub.has(&claim));
    hub.patch(&part, &json!({"metadata": {"finalizers": null}}));
    eventually(|| !hub.has(&claim));
}

#[test]
fn a_claim_that_goes_with_its_crd_leaves_its_composite() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let claim = platform.ready_claim("mine", json!({}));
    let crd = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        &format!("bundles.{}", platform.group),
    );
    let before = platform.hub.get(&crd)["metadata"]["uid"].clone();
    platform.hub.delete(&crd);
    eventually(|| ![&before, &Value::Null].contains(&&platform.hub.get(&crd)["metadata"]["uid"]));
    assert!(!platform.hub.has(&claim) && platform.composites().len() == 1);
}

#[test]
fn a_composite_that_goes_with_its_crd_leaves_what_it_has_composed() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let composite = platform.composite(&platform.ready_claim("mine", json!({})));
    let part = platform.part(0);
    let definition = crd(&platform.group, "XBundle");
    hub.delete(&definition);
    let uid = |object: &Value| object["metadata"]["uid"].clone();
    eventually(|| uid(&hub.get(&composite)) != uid(&composite));
    let owners = &platform.part(0)["metadata"]["ownerReferences"];
    assert!(
        !owners
            .to_string()
            .contains(uid(&composite).as_str().unwrap())
    );
    stays(|| uid(&platform.part(0)) == uid(&part));
}

#[test]
fn a_claim_whose_reference_is_lost_or_edited_finds_its_composite_again() {
    let (platform, mut daemon) = Platform::offering(PARTS);
    let claim = platform.ready_claim("mine", json!({}));
    let first = platform.composite(&claim)["metadata"]["name"].clone();
    for (reference, is_down) in [
        (json!(null), false),
        (json!({"name": "other"}), false),
        (json!(null), true),
    ] {
        if is_down {
            daemon.kill();
        }
        platform.respec(&claim, json!({"resourceRef": reference}));
        if is_down {
            daemon = platform.start(&[]);
        }
        eventually_eq(
            || platform.hub.get(&claim)["spec"]["resourceRef"]["name"].clone(),
            first.clone(),
        );
    }
    assert_eq!(platform.composites().len(), 1);
}

#[test]
fn a_claim_that_is_moved_leaves_its_composite_and_one_that_orphans_leaves_its_secret() {
    let (platform, _daemon) = Platform::offering(&PARTS.replace("oxr.spec.size", "0"));
    let hub = platform.hub;
    let out = secret(platform.ns, "out", "a", "");
    let moved = platform.ready_claim("moved", json!({}));
    hub.patch(
        &moved,
        &annotation("clusterctl.cluster.x-k8s.io/delete-for-move", Some("")),
    );
    hub.delete(&moved);
    let orphaning = platform.ready_claim(
        "orphaning",
        json!({"writeConnectionSecretToRef": {"name": "out"}}),
    );
    platform.orphan(&orphaning);
    eventually(|| !hub.has(&moved) && !hub.has(&orphaning));
    eventually_eq(|| platform.composites().len(), 1);
    assert!(hub.has(&out) && platform.composites()[0]["spec"]["claimRef"]["name"] == "moved");
}
