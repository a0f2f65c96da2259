//! Hooks.

use super::*;

fn hook(object: Value, events: &str, more: Value) -> String {
    let annotations = json!({"helm.sh/hook": events}).with(more);
    object
        .with(json!({"metadata": {"annotations": annotations}}))
        .to_string()
}

fn job_hook(name: &str, image: &str, events: &str) -> String {
    hook(job("", name, image), events, json!({}))
}

impl Case {
    fn has_job(&self, name: &str) -> bool {
        self.east.has(&job(self.ns, name, ""))
    }
}

#[test]
fn hooks_run_one_at_a_time_by_weight_and_resume_after_a_restart() {
    let (case, daemon) = Case::for_charts();
    let weighed = |name, weight| {
        hook(
            job("", name, "task:1"),
            "pre-install",
            json!({"helm.sh/hook-weight": weight}),
        )
    };
    let templates = [
        item_with("1"),
        weighed("a-second", "10"),
        weighed("b-first", "9"),
        job_hook("after", "task:1", "post-install"),
        job_hook("upgrade", "task:1", "pre-upgrade"),
        job_hook("probe", "task:1", "test"),
    ];
    let hold = case.east.kubelet().hold(case.ns);
    let chart = archive("1.0.0", &templates.each_ref().map(String::as_str), &[]);
    let set = case.install(&chart, json!({}), json!({}));
    case.state_is(&set, "Progressing", "the pre-install hook Job");
    assert!(case.has_job("b-first") && !case.has_job("a-second"));
    assert_eq!(case.value(case.east, "item"), Value::Null);

    drop(daemon);
    drop(hold);
    let _daemon = case.start(&[]);
    case.await_ready_with(&set, "1");
    assert!(case.has_job("after") && case.created_on_east("jobs") == 3);

    case.east.delete(&case.item("item", ""));
    case.await_ready_with(&set, "1");
    let edited = case.item("item", "edited");
    case.east.patch(&edited, &edited);
    case.await_ready_with(&set, "1");
    assert_eq!(case.created_on_east("jobs"), 3, "a repair runs no hook");
}

#[test]
fn a_failed_hook_stops_the_cluster_until_a_retry_and_a_rollback_runs_its_own() {
    let (case, _daemon) = Case::for_charts();
    let back = job_hook("back", "task:1", "post-rollback");
    let set = case.install(
        &archive("1.0.0", &[&item_with("1"), &back], &[]),
        json!({}),
        json!({}),
    );
    case.await_ready_with(&set, "1");

    let doomed = job_hook("migrate", "task:failing", "pre-upgrade");
    case.put_chart(&archive("2.0.0", &[&item_with("2"), &doomed], &[]));
    case.state_is(&set, "HookFailed", "the pre-upgrade hook Job");
    assert_eq!(case.value(case.east, "item"), "1");
    assert!(case.outfitter("retry demo", "").status.success());
    eventually_eq(|| case.created_on_east("jobs"), 2);
    case.state_is(&set, "HookFailed", "migrate");

    case.put_chart(&archive("1.0.0", &[&item_with("1"), &back], &[]));
    case.await_ready_with(&set, "1");
    assert!(case.has_job("back"));
}

#[test]
fn a_chart_that_has_not_changed_runs_no_hook_when_another_source_does() {
    let (case, _daemon) = Case::for_charts();
    let other = case
        .hub
        .create(&source(case.ns, "other", &[&case.item("other", "1")]));
    let templates = [
        item_with("{{ .Release.Revision }}"),
        job_hook("up", "task:1", "pre-upgrade"),
    ];
    case.put_chart(&archive(
        "1.0.0",
        &templates.each_ref().map(String::as_str),
        &[],
    ));
    let resources = json!([case.chart_entry(json!({})), resources(&[&other])[0]]);
    let set = case
        .hub
        .create(&case.chart_set(json!({}), json!({"resources": resources})));
    case.await_ready_with(&set, "1");
    case.rewrite("other", &[&case.item("other", "2")]);
    eventually_eq(|| case.value(case.east, "other"), "2");
    case.await_ready_with(&set, "1");
    assert_eq!(case.created_on_east("jobs"), 0);
}

fn chart_with_uninstaller(image: &str) -> Vec<u8> {
    let account = hook(
        object("v1", "ServiceAccount", "", "helper"),
        "pre-install,pre-delete",
        json!({"helm.sh/hook-delete-policy": "hook-succeeded", "helm.sh/hook-weight": "-1"}),
    );
    let uninstall = job_hook("uninstall", image, "pre-delete");
    let tidy = job_hook("tidy", "task:1", "post-delete");
    archive(
        "1.0.0",
        &[&item_with("1"), PASSWORD, &account, &uninstall, &tidy],
        &[],
    )
}

#[test]
fn delete_hooks_run_around_the_removal_with_the_account_that_they_need() {
    let (case, _daemon) = Case::for_charts();
    let set = case.install(
        &chart_with_uninstaller("task:1"),
        json!({}),
        json!({"onLeave": "Remove"}),
    );
    case.await_ready_with(&set, "1");
    let account = object("v1", "ServiceAccount", case.ns, "helper");
    assert!(!case.east.has(&account) && !case.has_job("uninstall"));

    let hold = case.east.kubelet().hold(case.ns);
    case.hub.delete(&set);
    eventually(|| case.has_job("uninstall"));
    assert!(case.east.has(&account) && case.value(case.east, "item") == "1");
    drop(hold);
    eventually(|| !case.hub.has(&set));
    assert!(case.has_job("tidy") && !case.east.has(&account));
    assert!(case.password(case.east).is_null());
    assert!(
        !case
            .east
            .has(&secret(case.ns, "outfitter.release.demo", "", ""))
    );
}

#[test]
fn a_failed_delete_hook_holds_the_removal_until_hooks_are_skipped() {
    let (case, _daemon) = Case::for_charts();
    let spec = json!({"onLeave": "Remove"});
    let set = case.install(&chart_with_uninstaller("task:failing"), json!({}), spec);
    case.await_ready_with(&set, "1");
    case.hub.delete(&set);
    let undeleted = || case.addon_binding("east")["spec"]["sets"][0]["undeleted"].to_string();
    eventually(|| undeleted().contains("skipHooks"));
    assert!(case.outfitter("retry demo", "").status.success());
    eventually_eq(|| case.created_on_east("jobs"), 2);
    assert_eq!(case.value(case.east, "item"), "1");

    let entry = case.chart_entry(json!({"release": {"skipHooks": true}}));
    case.respec(&set, json!({"resources": [entry]}));
    eventually(|| !case.hub.has(&set));
    assert_eq!(case.value(case.east, "item"), Value::Null);
}

#[test]
fn a_release_that_passes_to_another_set_is_not_uninstalled_and_keeps_its_password() {
    let (case, _daemon) = Case::for_charts();
    let first = case.install(
        &chart_with_uninstaller("task:1"),
        json!({}),
        json!({"onLeave": "Remove"}),
    );
    case.await_ready_with(&first, "1");
    let made = case.password(case.east);
    let selector = json!({"clusterSelector": {"matchLabels": {"addons": "next"}}});
    let heir = case
        .chart_set(json!({}), selector)
        .with(json!({"metadata": {"name": "heir"}}));
    let heir = case.hub.create(&heir);
    case.state_is(&heir, "NoClusters", "");
    case.label("east", json!({"addons": "next"}));
    case.await_ready_with(&heir, "1");
    eventually_eq(
        || pluck(&case.addon_binding("east")["spec"]["sets"], "name"),
        ["heir"],
    );
    assert_eq!(
        (case.password(case.east), case.created_on_east("jobs")),
        (made, 0)
    );
}

#[test]
fn a_second_set_runs_no_hook_on_a_release_that_the_first_has() {
    let (case, _daemon) = Case::for_charts();
    let migration =
        job("", "migration", "task:1").with(annotation("helm.sh/hook", Some("pre-upgrade")));
    let item = item_with("{{ .Values.word }}");
    let values = |word: &str| json!({"release": {"values": {"word": word}}});
    let chart = archive("1.0.0", &[&item, &migration.to_string()], &[]);
    let first = case.install(&chart, values("one"), json!({}));
    case.await_ready_with(&first, "one");

    let second = case
        .chart_set(values("two"), json!({}))
        .with(json!({"metadata": {"name": "second"}}));
    let second = case.hub.create(&second);
    case.state_is(&second, "Conflict", "belongs to the AddonSet");
    assert_eq!(case.created_on_east("jobs"), 0);
    case.hub.delete(&first);
    case.await_ready_with(&second, "two");
    assert_eq!(case.created_on_east("jobs"), 1);
}

#[test]
fn a_chart_is_not_uninstalled_while_another_set_lists_its_objects() {
    let (case, _daemon) = Case::for_charts();
    let uninstall =
        job("", "uninstall", "task:1").with(annotation("helm.sh/hook", Some("pre-delete")));
    let chart = archive(
        "1.0.0",
        &[&item_with("1"), PASSWORD, &uninstall.to_string()],
        &[],
    );
    let set = case.install(&chart, json!({}), json!({"onLeave": "Remove"}));
    case.await_ready_with(&set, "1");
    let plain = config_map(
        case.ns,
        "plain",
        json!({"item.yaml": case.item("item", "1").to_string()}),
    );
    case.hub.create(&plain);
    let successor = case
        .hub
        .create(&addon_set(case.ns, "plain", &[&plain], json!({})));
    case.state_is(&successor, "Conflict", "");

    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set));
    case.await_ready_with(&successor, "1");
    assert_eq!(case.created_on_east("jobs"), 0);
}

#[test]
fn an_install_whose_connection_breaks_is_finished_when_it_returns() {
    renderer();
    let case = Case::new();
    let link = Link::new(case.east, std::time::Duration::ZERO);
    case.hub
        .register(case.ns, "east", &link.carry(case.east.kubeconfig(case.ns)));
    let _daemon = case.start(&[]);
    let before = job_hook("before", "task:1", "pre-install");
    let hold = case.east.kubelet().hold(case.ns);
    let chart = archive("1.0.0", &[&item_with("1"), PASSWORD, &before], &[]);
    let set = case.install(&chart, json!({}), json!({}));
    eventually(|| case.has_job("before"));

    drop(link);
    drop(hold);
    case.state_is(&set, "Unreachable", "");
    assert_eq!(case.value(case.east, "item"), Value::Null);
    case.set_kubeconfig("east", &case.east.kubeconfig(case.ns));
    case.await_ready_with(&set, "1");
    assert_eq!(case.created_on_east("jobs"), 1);
}

#[test]
fn a_chart_that_keeps_failing_upgrades_no_other_and_takes_corrected_values() {
    let (case, _daemon) = Case::for_charts();
    let hooks = job_hook("each", "task:1", "pre-install,pre-upgrade");
    case.put_chart(&archive("1.0.0", &[&item_with("1"), &hooks], &[]));
    let app = case
        .app("app:1")
        .with(json!({"spec": {"replicas": "COUNT"}}));
    let app = (app.to_string()).replace("\"COUNT\"", "{{ .Values.replicas }} ");
    let data = json!({"app.tgz": base64(archive("1.0.0", &[&app], &[]))});
    case.hub
        .create(&object("v1", "ConfigMap", case.ns, "app").with(json!({"binaryData": data})));
    let with_replicas = |count: i32| {
        let release = json!({"values": {"replicas": count}});
        let app = case.chart_entry(json!({"name": "app", "release": release}));
        json!({"resources": [case.chart_entry(json!({})), app]})
    };
    let set = case
        .hub
        .create(&case.chart_set(json!({}), with_replicas(-1)));
    case.state_is(&set, "ApplyFailed", "replicas");
    eventually(|| case.has_job("each"));
    let attempts = || case.writes().1;
    let so_far = attempts();
    eventually(|| attempts() >= so_far + 2);

    case.respec(&set, with_replicas(1));
    case.await_ready_with(&set, "1");
    assert_eq!(case.created_on_east("jobs"), 1);
}

#[test]
fn a_hook_object_that_its_policy_keeps_is_not_made_again() {
    let (case, _daemon) = Case::for_charts();
    let policy = json!({"helm.sh/hook-delete-policy": "hook-failed"});
    let data = hook(case.item("data", "new"), "pre-install,pre-upgrade", policy);
    let chart = |version| archive(version, &[&item_with(version), &data], &[]);
    let set = case.install(&chart("1.0.0"), json!({}), json!({}));
    case.await_ready_with(&set, "1.0.0");
    let used = case.item("data", "used");
    case.east.patch(&used, &used);
    case.put_chart(&chart("2.0.0"));
    case.await_ready_with(&set, "2.0.0");
    assert_eq!(case.value(case.east, "data"), "used");
}
