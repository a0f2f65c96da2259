//! Fleet sets, which select across namespaces. The shared hub has other tests' namespaces, so each
//! test has a hub of its own.

use crate::case::*;

struct Teams {
    case: Case,
    /// `east` and `west` are each called `main`, in these namespaces.
    a: Case,
    b: Case,
}

impl Teams {
    fn new() -> Self {
        let case = Case::with_own_hub(&Plane::crds(&["--all"]));
        let [a, b] = [("a", case.east), ("b", case.west)].map(|(ns, plane)| {
            case.hub
                .create(&namespace(ns).with(labels(json!({"tier": "team"}))));
            case.hub.register(ns, "main", &plane.kubeconfig(case.ns));
            Case { ns, ..case }
        });
        Self { case, a, b }
    }

    fn start(&self) -> Daemon {
        let flags = [&*self.case.flag("fleet-namespace")];
        Daemon::start_with_timings(
            self.case.hub,
            self.case.ns,
            &flags,
            "withdrawal-quiet=300ms",
        )
    }
}

fn everywhere(spec: Value) -> Value {
    let selector = json!({"matchLabels": {"tier": "team"}});
    json!({"namespaceSelector": selector, "strategy": "Enforce", "onLeave": "Remove"}).with(spec)
}

#[test]
fn one_rollout_and_one_removal_cap_cover_all_namespaces() {
    let teams = Teams::new();
    let Case {
        hub,
        east,
        west,
        ns,
    } = teams.case;
    let (case, _daemon) = (teams.case, teams.start());
    hub.start_controllers();
    teams.a.label("main", json!({"ring": "canary"}));
    let canary = json!({"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}});
    let rollout = json!({"stages": [canary], "onFailure": "Rollback"});
    let spec = everywhere(json!({"rollout": rollout, "maxRemovals": 0}));
    let item = case.item("item", "1");
    let set = case.ready_addons("base", spec, &[&item]);
    assert_eq!(
        teams.b.addon_binding("main")["spec"]["sets"][0]["name"],
        format!("{ns}/base")
    );
    let status = text(&case.outfitter("status -o wide", "").stdout);
    assert!(
        status.contains("a:main") && status.contains("b:main"),
        "{status}"
    );
    let edited = source(ns, "base", &[&case.item("item", "2")]).to_string();
    let plan = text(
        &case
            .outfitter(&format!("plan -f - --fleet-namespace {ns}"), &edited)
            .stdout,
    );
    assert!(plan.contains("on a:main, b:main"), "{plan}");

    case.rewrite(
        "base",
        &[&case.item("item", "2"), &case.item("Not_A_Name", "")],
    );
    case.state_is(&set, "RolledBack", "a:main");
    assert!(west.writes(ns).len() == 1 && case.value(west, "item") == "1");
    case.rewrite("base", &[&item]);
    case.state_is(&set, "Ready", "");

    hub.patch(&namespace("b"), &labels(json!({"tier": null})));
    case.state_is(&set, "RemovalNeedsApproval", "b:main");
    assert!(west.has(&item));
    assert!(case.outfitter("approve base", "").status.success());
    eventually(|| !west.has(&item));
    assert!(east.has(&item));
}

#[test]
fn a_tenant_selects_nothing_outside_and_blocks_nothing_of_the_platforms() {
    let teams = Teams::new();
    let Teams { case, a, b } = teams;
    let _daemon = teams.start();
    let [shared, stray, second] = ["shared", "stray", "second"].map(|it| case.item(it, "tenant"));
    let greedy = a.addons("greedy", everywhere(json!({})), &[&stray]);
    a.state_is(&greedy, "NotPermitted", "--fleet-namespace");
    // Its name comes first, and it has the object on its list before the platform's set has.
    let rival = a.addons("a", json!({"suspend": true}), &[&shared]);
    a.state_is(&rival, "Suspended", "");

    let wanted = case.item("shared", "platform");
    let set = case.ready_addons("base", everywhere(json!({})), &[&wanted]);
    assert_eq!(
        [case.east, case.west].map(|it| case.value(it, "shared")),
        ["platform"; 2]
    );
    assert!(!case.east.has(&stray) && !case.west.has(&stray));

    b.ready_addons(
        "after",
        json!({"dependsOn": [format!("{}/base", case.ns)]}),
        &[&second],
    );
    let missing = source("b", "missing", &[]);
    case.hub
        .create(&resource_set("b", "broken", ONCE, &[&missing]));
    let broken = case
        .hub
        .create(&addon_set("b", "broken", &[&missing], json!({})));
    b.state_is(&broken, "SourceInvalid", "");
    case.hub.delete(&set);
    eventually(|| !case.west.has(&wanted));
}

#[test]
fn without_its_flag_or_the_namespaces_a_fleet_set_deletes_nothing() {
    let teams = Teams::new();
    let Case {
        hub,
        east,
        west,
        ns,
    } = teams.case;
    let (case, daemon) = (teams.case, teams.start());
    let item = case.item("item", "1");
    let set = case.ready_addons("base", everywhere(json!({})), &[&item]);
    drop(daemon);
    let written = || [east, west].map(|plane| plane.writes(ns).len());

    let daemon = Daemon::start_with_timings(hub, ns, &[], "withdrawal-quiet=300ms");
    case.state_is(&set, "NotPermitted", "--fleet-namespace");
    stays(|| written() == [1, 1]);
    drop(daemon);

    let front = Front::new(hub);
    let refusal = || Reply::status(403, "Forbidden", "namespaces is forbidden");
    front.answer(move |line| line.contains("/api/v1/namespaces?").then(refusal));
    let _daemon = Daemon::spawn(
        &hub.lab,
        &front.kubeconfig(),
        &[&case.flag("fleet-namespace")],
    );
    eventually(|| {
        hub.condition(&set, "Ready")["message"]
            .to_string()
            .contains("Namespaces")
    });
    stays(|| written() == [1, 1]);

    front.answer(|_| None);
    case.state_is(&set, "Ready", "2");
    assert_eq!(written(), [1, 1]);
}
