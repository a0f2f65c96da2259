//! Management policies, and pausing.

use super::*;
use lab::simulator::{Fault, Simulator};

fn policies(initials: &str) -> Value {
    let names = ["*", "Observe", "Create", "Update", "Delete"]
        .into_iter()
        .filter(|name| initials.contains(&name[..1]));
    json!({"managementPolicies": names.collect::<Value>()})
}

#[test]
fn each_policy_creates_updates_and_deletes_only_what_it_names() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let east = case.east;
    for (initials, deletion_policy, expected) in [
        ("*", "Delete", "CUD"),
        ("*", "Orphan", "CU"),
        ("OCUD", "Orphan", "CUD"),
        ("OCU", "Delete", "CU"),
        ("OCD", "Delete", "CD"),
        ("OC", "Delete", "C"),
        ("OU", "Delete", "U"),
        ("OD", "Orphan", "D"),
        ("O", "Delete", ""),
    ] {
        let name = format!("{initials}-{deletion_policy}")
            .replace('*', "all")
            .to_lowercase();
        let absent = format!("{name}-absent");
        let present = format!("{name}-present");
        east.create(&case.item(&present, "theirs"));
        let spec = policies(initials).with(json!({"deletionPolicy": deletion_policy}));
        let [missing, differing] = [&absent, &present]
            .map(|name| case.manage(name, &case.item(name, "ours"), spec.clone()));
        match initials {
            "O" | "OU" => case.fails(&missing, "observe failed: external resource does not exist"),
            _ => case.synced(&missing, "True", ""),
        };
        case.synced(
            &differing,
            "True",
            if expected.contains('U') {
                ""
            } else {
                "the target differs from the manifest"
            },
        );
        let created = case.value(east, &absent) == "ours";
        let updated = case.value(east, &present) == "ours";
        case.remove(&differing);
        let done = [
            (created, "C"),
            (updated, "U"),
            (case.value(east, &present).is_null(), "D"),
        ];
        assert_eq!(
            done.map(|(did, initial)| if did { initial } else { "" })
                .concat(),
            expected,
            "{name}"
        );
    }
}

#[test]
fn observing_needs_only_read_access_and_says_when_it_cannot_watch() {
    let case = ObjectCase::new();
    let Case { east, ns, .. } = *case;
    east.kubectl(
        &[
            "create",
            "role",
            "maps",
            "--verb=get",
            "--resource=configmaps",
            "-n",
            ns,
        ],
        "",
    );
    east.kubectl(
        &[
            "create",
            "rolebinding",
            "maps",
            "--role=maps",
            "--user=reader",
            "-n",
            ns,
        ],
        "",
    );
    case.set_kubeconfig(
        "east",
        &east.kubeconfig_for(&json!({"token": "lab-admin", "as": "reader"})),
    );
    east.create(&case.item("item", "theirs"));
    let _daemon = case.start(&["--remove-managed-fields"]);
    let item = case.manage(
        "item",
        &object("v1", "ConfigMap", ns, "item"),
        policies("O").with(json!({"watch": true})),
    );
    case.settles(&item);
    assert!(
        case.at_provider(&item)["data"]["key"] == "theirs"
            && managers(&case.at_provider(&item)).is_empty()
    );
    case.synced(
        &item,
        "True",
        "the target is polled, since it cannot be watched: configmaps is forbidden",
    );
}

#[test]
fn a_list_with_no_last_page_is_given_up_and_the_target_is_polled() {
    let case = ObjectCase::new();
    let simulator = Simulator::new(std::time::Duration::ZERO);
    let member = simulator.cluster("east");
    member.set_fault(Fault::EndlessPages);
    case.set_kubeconfig("east", &member.kubeconfig());
    let _daemon = case.start(&[]);
    let item = case.manage(
        "item",
        &config_map("default", "item", json!({})),
        json!({"watch": true}),
    );
    // Thousands of round trips in a row can outlast the usual deadline on a busy machine.
    let is_given_up = || case.hub.condition(&item, "Synced")["message"].is_string();
    lab::eventually_within(std::time::Duration::from_mins(8), is_given_up, true);
    case.synced(
        &item,
        "True",
        "cannot be watched: the server's reply is past the limit of 5000 pages",
    );
}

#[test]
fn an_update_does_not_create_a_target_that_has_just_gone() {
    let case = ObjectCase::new();
    let Case { east, ns, .. } = *case;
    let far = Link::new(east, std::time::Duration::from_secs(1));
    case.set_kubeconfig("east", &far.carry(east.kubeconfig(ns)));
    let target = east.create(&case.item("item", "theirs"));
    let _daemon = case.start(&[]);
    let item = case.manage("item", &case.item("item", "ours"), policies("OU"));
    eventually(|| {
        east.requests(ns)
            .iter()
            .any(|request| request.uri.contains("dryRun"))
    });
    east.delete(&target);
    case.hub.patch(
        &item,
        &annotation("crossplane.io/reconcile-requested-at", Some("now")),
    );
    case.fails(&item, "external resource does not exist");
    assert!(!east.has(&target));
}

#[test]
fn an_old_policy_is_obeyed_through_either_version() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let target = case.east.create(&case.item("item", "theirs"));
    let old = json!({"apiVersion": CLUSTER_SCOPED, "spec": {"managementPolicy": "Observe"}});
    let item = case.add(case.object("item", &case.item("item", "ours")).with(old));
    case.settles(&item);
    case.hub.patch(
        &case.object("item", &target),
        &json!({"spec": {"watch": true, "managementPolicies": ["*"]}}),
    );
    case.settles(&item);
    case.remove(&item);
    assert_eq!((case.east.get(&target), case.writes().1), (target, 0));
}

#[test]
fn a_pause_or_an_unsupported_policy_halts_everything() {
    let (case, _daemon) = ObjectCase::running(&[]);
    let Case { hub, east, .. } = *case;
    let resume =
        annotation("crossplane.io/paused", Some("false")).with(json!({"spec": policies("*")}));
    for (name, halt, reason) in [
        (
            "annotated",
            annotation("crossplane.io/paused", Some("true")),
            "ReconcilePaused",
        ),
        ("empty", json!({"spec": policies("")}), "ReconcilePaused"),
        (
            "invalid",
            json!({"spec": policies("OUD")}),
            "ReconcileError",
        ),
    ] {
        let item = case.manage(name, &case.item(name, "1"), json!({}));
        case.settles(&item);
        hub.patch(&item, &halt);
        case.edit(&item, json!({"data": {"key": "2"}}));
        hub.delete(&item);
        case.fails(&item, "");
        assert_eq!(
            (
                hub.condition(&item, "Synced")["reason"].clone(),
                case.value(east, name)
            ),
            (json!(reason), json!("1"))
        );
        hub.patch(&item, &resume);
        eventually(|| !hub.has(&item) && case.value(east, name).is_null());
    }
}

#[test]
fn the_cel_policy_needs_a_query() {
    let case = ObjectCase::new();
    let item = case
        .object("item", &case.item("item", "1"))
        .with(json!({"spec": {"readiness": {"policy": "DeriveFromCelQuery"}}}));
    assert!(
        case.hub
            .try_create("lab", &item)
            .unwrap_err()
            .1
            .contains("celQuery must be set")
    );
}
