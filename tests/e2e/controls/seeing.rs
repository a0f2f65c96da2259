//! `status --watch` and `--wait`, `history --diff`, `plan --summary` and `--delete`, and `pack --set`.

use super::*;

#[test]
fn watching_follows_a_rollout_with_no_further_list() {
    let (case, _daemon) = Case::pair();
    let Case { hub, ns, .. } = case;
    let spec = canary(json!({"promotion": "Manual"}));
    let set = case.addons("base", spec, &[&case.item("item", "1")]);
    case.state_is(&set, "AwaitingPromotion", "");
    let viewer = format!("{ns}-viewer");
    let kubeconfig = hub.lab.write(&viewer, &hub.kubeconfig(&viewer).to_string());
    let mut command = outfitter();
    command
        .args(["status", "--watch", "--wait", "-n", ns, "--kubeconfig"])
        .arg(kubeconfig);
    let mut watch = Process::spawn(&hub.lab, format!("{ns}-watch"), &mut command);
    eventually(|| {
        watch
            .log()
            .contains("rest   [....................] 0/1, 1 pending")
    });
    assert!(
        watch.log().contains("outfitter promote base"),
        "{}",
        watch.log()
    );
    let lists = || {
        hub.requests(&viewer)
            .iter()
            .filter(|it| it.verb == "list")
            .count()
    };
    let listed = lists();

    case.command("promote base");
    eventually(|| watch.has_exited());
    let log = watch.log();
    assert!(
        log.contains("rest   [====================] 1/1") && !log.contains('\x1b'),
        "{log}"
    );
    assert_eq!(lists(), listed);
}

#[test]
fn waiting_sees_an_edit_of_a_secret_and_status_a_lapsed_leader() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    case.register(case.east);
    let flags = [
        "-n",
        ns,
        "--leader-elect",
        "--leader-election-namespace",
        ns,
    ];
    let mut daemon = Daemon::start_with_timings(hub, ns, &flags, "lease=10s");
    let source =
        |name: &str, value: &str| secret_source(ns, name, &stream(&[&case.item(name, value)]));
    hub.create(&addon_set(
        ns,
        "a",
        &[&hub.create(&source("a", "1"))],
        json!({}),
    ));
    hub.create(&resource_set(
        ns,
        "b",
        RECONCILE,
        &[&hub.create(&source("b", "1"))],
    ));
    case.command("status --wait");
    let rows: Value = case.command("status -o json").parse().unwrap();
    assert!(
        rows["items"][0]["since"].is_string() && rows["items"][1]["since"].is_string(),
        "{rows}"
    );

    daemon.kill();
    for name in ["a", "b"] {
        hub.patch(&source(name, ""), &source(name, "2"));
        let waited = case.outfitter(&format!("status --wait --timeout 2s --set {name}"), "");
        assert!(
            waited.status.code() == Some(1) && text(&waited.stdout).contains("Outdated"),
            "{waited:?}"
        );
    }
    eventually(|| text(&case.outfitter("status", "").stderr).contains("has lapsed"));
    let _daemon = case.start(&[]);
    case.command("status --wait");
    assert_eq!(
        ["a", "b"].map(|name| case.value(case.east, name)),
        ["2", "2"]
    );
}

#[test]
fn revisions_are_compared_and_a_deletion_is_planned() {
    let (case, _daemon) = Case::pair();
    let login = |value| secret(case.ns, "login", "password", value);
    let [old, new] =
        [("1", "HUSH1", "gone"), ("2", "HUSH2", "added")].map(|(value, password, name)| {
            [
                case.item("item", value),
                login(password),
                case.item(name, "1"),
            ]
        });
    let set = case.ready_addons(
        "base",
        json!({"onLeave": "Remove", "maxRemovals": 1}),
        &old.each_ref(),
    );
    let edited = source(case.ns, "base", &new.each_ref()).to_string();
    let summary = text(&case.outfitter("plan --summary -f -", &edited).stdout);
    assert!(
        summary.contains("\n  2 to create, 4 to change") && !summary.contains("item"),
        "{summary}"
    );
    case.rewrite("base", &new.each_ref());
    eventually_eq(|| case.items(), ["2", "2"]);
    case.state_is(&set, "Ready", "");

    let diff = case
        .command("history base --diff 1..2")
        .replace(case.ns, "n");
    for line in [
        "change ConfigMap n/item",
        "+ \"2\"",
        "remove ConfigMap n/gone",
        "add ConfigMap n/added",
        "(hidden)",
    ] {
        assert!(diff.replace('\'', "\"").contains(line), "{line}\n{diff}");
    }
    assert!(!diff.contains(&base64("HUSH1")) && !diff.contains(&base64("HUSH2")));

    let written = case.writes().1;
    let plan = case.outfitter("plan --delete base", "");
    let shown = text(&plan.stdout);
    assert!(
        shown.contains("6 to delete") && shown.contains("outfitter approve"),
        "{plan:?}"
    );
    assert!(plan.status.code() == Some(1) && case.writes().1 == written);
    assert_eq!(
        case.outfitter("plan --delete other", "").status.code(),
        Some(2)
    );
}

#[test]
fn packing_fills_in_only_the_resources_of_a_complete_set() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("set.yaml");
    let remote = json!({"kind": "Git", "name": "more", "url": "https://git.example.org/a"});
    let resources = json!([{"kind": "ConfigMap", "name": "earlier"}, remote]);
    let spec = canary(json!({"soak": "5m"})).with(json!({"prune": true, "resources": resources}));
    let set = addon_set("team", "cni", &[], spec);
    std::fs::write(&path, format!("\u{feff}{set:#}").replace('\n', "\r\n")).unwrap();
    let manifests = config_map("a", "b", json!({})).to_string();
    let output = run(
        outfitter().args(["pack", "-f", "-", "--set"]).arg(&path),
        &manifests,
    );
    let [source, packed] = <[Value; 2]>::try_from(documents(&output.stdout)).unwrap();
    assert_eq!(source["metadata"]["namespace"], "team");
    assert_eq!(
        pluck(&packed["spec"]["resources"], "kind"),
        ["ConfigMap", "Git"]
    );
    assert_eq!(
        packed["spec"]["resources"][1]["name"],
        source["metadata"]["name"]
    );
    assert_eq!(packed.with(json!({"spec": {"resources": resources}})), set);
}
