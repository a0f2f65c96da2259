//! Records that are replaced, collected, restored, or not of this release.

use std::process::Command;

use super::records::revisions;
use super::*;

const STATE: &str = "outfitter.dev/state";

#[test]
fn a_set_that_is_replaced_while_no_daemon_runs_keeps_its_refusal_and_its_revisions() {
    let (case, daemon) = Case::pair();
    let canary = json!({"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}});
    let spec =
        json!({"strategy": "Enforce", "rollout": {"stages": [canary], "onFailure": "Rollback"}});
    let set = case.ready_addons("base", spec.clone(), &[&case.item("item", "1")]);
    let invalid = config_map(case.ns, "invalid", json!({"bad key": ""}));
    case.rewrite("base", &[&case.item("item", "2"), &invalid]);
    case.state_is(&set, "RolledBack", "2 of 2");
    drop(daemon);

    let written = addon_set(case.ns, "base", &[&source(case.ns, "base", &[])], spec);
    case.hub
        .kubectl(&["replace", "-f", "-"], &written.to_string());
    let writes = case.writes().1;
    let _daemon = case.start(&[]);
    case.state_is(&set, "RolledBack", "was lost");
    case.west.delete(&case.item("item", ""));
    eventually_eq(|| case.value(case.west, "item"), "1");
    assert_eq!((revisions(&case).len(), case.writes().1), (2, writes));
}

#[test]
fn a_foreground_deletion_that_waits_for_approval_stays_enforced() {
    for is_down in [false, true] {
        let (case, mut daemon) = Case::running_with(QUICK_WITHDRAWAL);
        let item = case.item("item", "1");
        let spec = json!({"strategy": "Enforce", "onLeave": "Remove", "maxRemovals": 0});
        let set = case.ready_addons("base", spec, &[&item]);
        if is_down {
            daemon.kill();
        }
        delete_with(case.hub, &set, "Foreground");
        eventually(|| case.hub.get(&set)["metadata"]["finalizers"][1].is_null());
        if is_down {
            daemon = case.start(&[]);
        }
        case.state_is(&set, "RemovalNeedsApproval", "");
        eventually_eq(|| revisions(&case).len(), 1);

        case.hub.delete(&source(case.ns, "base", &[]));
        drop(daemon);
        case.east.delete(&item);
        let _daemon = case.start(&[]);
        eventually(|| case.east.has(&item));
        eventually(|| case.outfitter("approve base", "").status.success());
        eventually(|| !case.hub.has(&set) && revisions(&case).is_empty());
    }
}

#[test]
fn a_set_that_does_not_decode_is_reported_and_keeps_its_records() {
    let crds = Plane::crds(&["clusters", "addon-sets"]);
    let mut lax = crds.clone();
    let limit = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/maxRemovals";
    let field = lax
        .iter_mut()
        .find_map(|crd| crd.pointer_mut(limit))
        .unwrap();
    assert_eq!(field["maximum"].as_f64(), Some(f64::from(u32::MAX)));
    *field = json!({"type": "integer"});
    let case = Case::with_own_hub(&lax);
    case.register(case.east);
    let daemon = case.start(&[]);
    let item = case.item("item", "1");
    let set = case.ready_addons("base", json!({"strategy": ONCE}), &[&item]);
    case.east.delete(&item);

    case.respec(&set, json!({"maxRemovals": 9_999_999_999_u64}));
    drop(daemon);
    let _daemon = case.start(&[]);
    case.state_is(&set, "SourceInvalid", "spec.maxRemovals cannot be read");
    assert!(text(&case.outfitter("status", "").stdout).contains("spec.maxRemovals"));
    let rival = case.addons("rival", json!({}), &[&item]);
    case.state_is(&rival, "Conflict", "");
    case.respec(&set, json!({"maxRemovals": 5}));
    case.state_is(&set, "Ready", "");
    assert!(!case.east.has(&item));
}

#[test]
fn a_record_of_a_newer_format_is_refused_and_left_as_it_is() {
    let (case, daemon) = Case::running();
    let set = case.ready_addons("base", json!({}), &[&case.item("base", "1")]);
    let other = case.publish("other", RECONCILE, &[&case.item("other", "1")]);
    case.reason(&other, "Applied");
    case.hub.create(
        &object(NAMESPACED, "ProviderConfig", case.ns, "east").with(json!({
            "spec": provider_config("", case.ns, "east")["spec"],
        })),
    );
    let single = |value| {
        object(NAMESPACED, "Object", case.ns, "single").with(json!({"spec": {
            "providerConfigRef": {"kind": "ProviderConfig", "name": "east"},
            "forProvider": {"manifest": case.item("single", value)},
        }}))
    };
    case.hub.create(&single("1"));
    eventually_eq(|| case.value(case.east, "single"), "1");
    drop(daemon);

    let newer = r#"{"version":2,"more":true}"#;
    let records = [set.clone(), binding(case.ns, "east"), single("")];
    for record in &records {
        case.hub.patch(record, &annotation(STATE, Some(newer)));
    }
    case.hub.patch(&single("2"), &single("2"));
    for name in ["base", "other"] {
        case.rewrite(name, &[&case.item(name, "2")]);
    }
    let writes = case.writes().1;
    let _daemon = case.start(&[]);
    let refusal = "has format version 2";
    case.state_is(&set, "SourceInvalid", refusal);
    case.message(&other, refusal);
    eventually(|| {
        case.hub
            .condition(&single(""), "Synced")
            .to_string()
            .contains(refusal)
    });
    stays(|| {
        records
            .iter()
            .all(|it| case.hub.get(it)["metadata"]["annotations"][STATE] == newer)
    });
    assert_eq!(case.writes().1, writes);
}

#[test]
fn enforce_undoes_a_restore_of_an_older_revision() {
    let (case, _daemon) = Case::running();
    case.ready_addons(
        "base",
        json!({"strategy": "Enforce"}),
        &[&case.item("item", "1")],
    );
    let backup = case.east.get(&case.item("item", ""));
    case.rewrite("base", &[&case.item("item", "2")]);
    eventually_eq(|| case.value(case.east, "item"), "2");
    // Under our own manager, the values go back and no field changes hands, as in a restored etcd.
    let manager = format!("outfitter/AddonSet/{}/base", case.ns);
    let path = format!(
        "{}?fieldManager={manager}",
        case.east.path(&backup).unwrap()
    );
    let backup = backup.with(json!({"metadata": {"managedFields": null, "resourceVersion": null}}));
    case.east
        .request("PATCH", &path, "application/apply-patch+yaml", &backup)
        .unwrap();
    case.event("DriftRepaired", "had gone back to another revision");
    assert_eq!(case.value(case.east, "item"), "2");
}

/// Runs the block of commands in the manual that has these `words`, against the hub.
fn follow_the_manual(words: &str, hub: &Plane, ns: &str) {
    let manual = include_str!("../../../docs/operating.md");
    let blocks = manual
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split("```").next());
    let commands: Vec<_> = blocks.filter(|block| block.contains(words)).collect();
    assert_eq!(commands.len(), 1);
    let kubectl = format!(
        "kubectl() {{ '{}' --cache-dir=cache \"$@\"; }}",
        program("kubectl").display()
    );
    let folder = hub.lab.dir.join(ns);
    std::fs::create_dir_all(&folder).unwrap();
    let mut shell = Command::new("sh");
    shell
        .current_dir(folder)
        .env("KUBECONFIG", &hub.admin_kubeconfig)
        .env("NAMESPACE", ns);
    let output = run(&mut shell, &format!("{kubectl}\n{}", commands[0]));
    let errors = text(&output.stderr);
    let is_harmless = |line: &str| line.starts_with("Warning:") || line.contains("(AlreadyExists)");
    assert!(errors.lines().all(is_harmless), "{errors}");
}

#[test]
fn the_manuals_restore_replays_nothing_on_a_new_hub_or_for_a_cluster_that_was_deleted() {
    let (case, daemon) = Case::running();
    let once = ["addon", "resource"].map(|name| case.item(name, "1"));
    let addon_set = case.ready_addons("addon", json!({"strategy": ONCE}), &[&once[0]]);
    case.rewrite("addon", &[&case.item("addon", "2")]);
    eventually_eq(|| revisions(&case).len(), 2);
    let resource_set = case.publish("resource", ONCE, &[&once[1]]);
    case.reason(&resource_set, "Applied");
    case.state_is(&addon_set, "Ready", "");
    eventually_eq(
        || case.owners(&source(case.ns, "resource", &[])),
        ["resource"],
    );
    for item in &once {
        case.east.delete(item);
    }
    follow_the_manual("> backup.json", case.hub, case.ns);
    drop(daemon);

    case.hub.delete(&cluster(case.ns, "east"));
    eventually(|| case.addon_binding("east").is_null());
    let other = Case::with_own_hub(&Plane::crds(&["--all"]));
    other.hub.start_controllers();
    other.hub.create(&namespace(case.ns));
    let writes = case.writes().1;
    for hub in [case.hub, other.hub] {
        let restored = Case { hub, ..case };
        follow_the_manual("kubectl create -f", hub, case.ns);
        let _daemon = restored.start(&[]);
        restored.state_is(&addon_set, "Ready", "1 of 1");
        restored.reason(&resource_set, "Applied");
        eventually_eq(
            || restored.owners(&restored.addon_binding("east")),
            ["east"],
        );
        eventually(|| {
            revisions(&restored)
                .iter()
                .all(|it| restored.owners(it) == ["addon"])
        });
        stays(|| revisions(&restored).len() == 2 && case.writes().1 == writes);
    }
}
