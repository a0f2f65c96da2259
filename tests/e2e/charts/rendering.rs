//! What a chart asks of its cluster, and what it generates.

use super::*;

fn renderings(daemon: &Daemon) -> f64 {
    daemon.metric(r#"outfitter_cache_lookups_total{cache="chart",result="miss"}"#)
}

#[test]
fn values_are_merged_filled_and_patched_for_each_cluster() {
    let (case, _daemon) = Case::for_charts();
    case.register(case.west);
    let item = item_with(
        "{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ hasKey .Values `d` }} ${kept}",
    );
    let defaults = [("values.yaml", "{a: chart, b: chart, c: chart, d: chart}")];
    case.hub.create(&config_map(
        case.ns,
        "values",
        json!({"values.yaml": "{b: file, c: file}"}),
    ));
    let entry = json!({
        "template": true,
        "release": {
            "valuesFrom": [{"kind": "ConfigMap", "name": "values"}],
            "values": "c: ${cluster.metadata.name}\nd: null",
        },
        "patches": [{
            "target": {"kind": "ConfigMap"},
            "patch": "- {op: add, path: /data/patched, value: 'in: ${cluster.metadata.name}'}",
        }],
    });
    let set = case.install(&archive("1.0.0", &[&item], &defaults), entry, json!({}));
    case.await_ready_with(&set, "chart file east false ${kept}");
    let live = case.west.get(&case.item("item", ""));
    assert_eq!(
        live["data"],
        json!({"key": "chart file west false ${kept}", "patched": "in: west"})
    );
    assert_eq!(
        live["metadata"]["annotations"]["meta.helm.sh/release-name"],
        "demo"
    );
}

#[test]
fn an_edit_that_sets_a_default_to_null_removes_it() {
    let (case, _daemon) = Case::for_charts();
    let item = item_with("{{ hasKey .Values `a` }}");
    let chart = archive("1.0.0", &[&item], &[("values.yaml", "a: chart")]);
    let set = case.install(&chart, json!({}), json!({}));
    case.await_ready_with(&set, "true");
    let entry = case.chart_entry(json!({"release": {"values": "a: null"}}));
    case.hub
        .patch(&set, &json!({"spec": {"resources": [entry]}}));
    case.await_ready_with(&set, "false");
}

#[test]
fn clusters_that_differ_only_in_a_lookup_in_another_namespace_get_their_own_values() {
    let (case, _daemon) = Case::for_charts();
    case.register(case.west);
    for plane in [case.east, case.west] {
        let data = json!({"key": plane.name});
        plane.create(&config_map("kube-public", case.ns, data));
    }
    let item =
        item_with("{{ (lookup `v1` `ConfigMap` `kube-public` .Release.Namespace).data.key }}");
    let set = case.install(&archive("1.0.0", &[&item], &[]), json!({}), json!({}));
    case.await_ready_with(&set, "east");
    assert_eq!(case.value(case.west, "item"), "west");
}

#[test]
fn patches_apply_to_plain_manifests_too() {
    let (case, _daemon) = Case::for_charts();
    case.hub
        .create(&source(case.ns, "plain", &[&case.item("item", "1")]));
    let patch = case.item("item", "patched").to_string();
    let entry = json!({"kind": "ConfigMap", "name": "plain", "patches": [{"patch": patch}]});
    let set = case.hub.create(&addon_set(
        case.ns,
        "plain",
        &[],
        json!({"resources": [entry]}),
    ));
    case.await_ready_with(&set, "patched");
}

#[test]
fn each_cluster_answers_for_itself_and_equal_ones_share_a_rendering() {
    let (case, daemon) = Case::for_charts();
    let group = format!("{}.example.org", case.ns);
    case.east.install(&[crd(&group, "Gate")]);
    case.east.create(&case.item("info", "found"));
    case.register(case.west);
    let item = item_with(&format!(
        "{{{{ .Capabilities.APIVersions.Has `{group}/v1/Gate` }}}} \
         {{{{ dig `data` `key` `none` (lookup `v1` `ConfigMap` .Release.Namespace `info`) }}}} \
         {{{{ .Capabilities.KubeVersion.Major }}}} {{{{ semverCompare `>=3.9` .Capabilities.HelmVersion.Version }}}}"
    ));
    let set = case.install(&archive("1.0.0", &[&item], &[]), json!({}), json!({}));
    case.await_ready_with(&set, "true found 1 true");
    assert_eq!(case.value(case.west, "item"), "false none 1 true");

    let before = renderings(&daemon);
    case.hub
        .register(case.ns, "twin", &case.west.kubeconfig(case.ns));
    case.state_is(&set, "Ready", "3 of 3");
    assert!(before > 0.0 && (renderings(&daemon) - before).abs() < 0.5);
}

#[test]
fn generated_values_are_each_clusters_own_and_outlast_restarts_upgrades_and_rollbacks() {
    let (case, daemon) = Case::for_charts();
    case.register(case.west);
    let certificate = "{{ $ca := genCA `ca` 365 }}apiVersion: v1\nkind: Secret\nmetadata: {name: tls}\n\
        data: {crt: {{ (genSignedCert `a` nil nil 365 $ca).Cert | b64enc }} }";
    let item = item_with("{{ .Chart.Version }} {{ .Release.IsInstall }}");
    let spec = json!({"rollout": {"onFailure": "Rollback"}});
    let set = case.install(
        &archive("1.0.0", &[&item, PASSWORD, certificate], &[]),
        json!({}),
        spec,
    );
    case.await_ready_with(&set, "1.0.0 true");
    let made = [case.east, case.west].map(|plane| case.password(plane));
    assert!(made[0].is_string() && made[0] != made[1]);

    let writes = case.writes();
    let log = daemon.log();
    drop(daemon);
    let _daemon = case.start(&[]);
    case.east.delete(&secret(case.ns, "login", "", ""));
    eventually_eq(|| case.password(case.east), made[0].clone());
    stays(|| case.writes().1 == writes.1 + 1);

    case.put_chart(&archive("2.0.0", &[&item, PASSWORD, certificate], &[]));
    case.await_ready_with(&set, "2.0.0 false");
    let refused = case
        .app("app:1")
        .with(json!({"spec": {"replicas": -1}}))
        .to_string();
    let without_password = secret(case.ns, "login", "password", "fixed").to_string();
    case.put_chart(&archive(
        "3.0.0",
        &[&item, &without_password, &refused],
        &[],
    ));
    case.state_is(&set, "RolledBack", "");
    eventually_eq(
        || [case.east, case.west].map(|plane| case.password(plane)),
        made.clone(),
    );

    let seen = format!("{log}{}{}", case.hub.get(&set), case.addon_binding("east"));
    assert!(!seen.contains(made[0].as_str().unwrap()));
}

#[test]
fn a_lost_record_is_reported() {
    let (case, daemon) = Case::for_charts();
    let set = case.install(&archive("1.0.0", &[PASSWORD], &[]), json!({}), json!({}));
    case.state_is(&set, "Ready", "");
    let made = case.password(case.east);
    drop(daemon);
    case.east
        .delete(&secret(case.ns, "outfitter.release.demo", "", ""));
    let _daemon = case.start(&[]);
    case.event("Regenerated", "demo");
    eventually(|| case.password(case.east) != made);
}

#[test]
fn a_chart_that_fails_leaves_what_is_there_and_corrected_values_arrive() {
    let (case, _daemon) = Case::for_charts();
    let item = item_with("{{ required `word is needed` .Values.word }}");
    let set = case.install(
        &archive("1.0.0", &[&item], &[]),
        json!({}),
        json!({"prune": true}),
    );
    case.state_is(&set, "RenderFailed", "word is needed");
    let with_word = |word: Value| {
        let entry = case.chart_entry(json!({"release": {"values": {"word": word}}}));
        case.respec(&set, json!({"resources": [entry]}));
    };
    with_word(json!("first"));
    case.await_ready_with(&set, "first");

    let too_new = "{apiVersion: v2, name: demo, version: 2.0.0, kubeVersion: '>=9.0.0-0'}";
    case.put_chart(&archive("2.0.0", &[], &[("Chart.yaml", too_new)]));
    case.state_is(&set, "RenderFailed", ">=9.0.0-0");
    case.east.delete(&case.item("item", ""));
    eventually_eq(|| case.value(case.east, "item"), "first");
}

#[test]
fn the_namespace_and_the_crds_come_first_and_what_is_kept_stays() {
    let (case, _daemon) = Case::for_charts();
    let group = format!("{}.example.org", case.ns);
    let home = format!("{}-home", case.ns);
    let definition = crd(&group, "Gate").to_string();
    let gate = |name: &str| object(&format!("{group}/v1"), "Gate", "", name);
    let kept = gate("kept").with(annotation("helm.sh/resource-policy", Some("keep")));
    let [stays, dropped, kept] = [gate("stays"), gate("dropped"), kept].map(|it| it.to_string());
    let crds = [("crds/gate.yaml", definition.as_str())];
    let entry = json!({"release": {"namespace": home}});
    let spec = json!({"prune": true, "onLeave": "Remove"});
    let set = case.install(
        &archive("1.0.0", &[&stays, &dropped, &kept], &crds),
        entry,
        spec,
    );
    case.state_is(&set, "Ready", "");

    let gates = || {
        let listed = case
            .east
            .list(&object(&format!("{group}/v1"), "Gate", &home, ""));
        pluck(
            &listed.iter().map(|it| it["metadata"].clone()).collect(),
            "name",
        )
    };
    case.put_chart(&archive("2.0.0", &[&stays], &crds));
    eventually_eq(gates, ["kept", "stays"]);
    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set));
    assert_eq!(gates(), ["kept"]);
}

#[test]
fn without_a_renderer_only_the_sets_that_need_one_fail() {
    let case = Case::new();
    case.register(case.east);
    let _daemon = case.start(&["--renderer", "/nonexistent/outfitter-render"]);
    let set = case.install(&archive("1.0.0", &[PASSWORD], &[]), json!({}), json!({}));
    case.state_is(&set, "SourceInvalid", "make renderer");
    case.ready_addons("plain", json!({}), &[&case.item("item", "1")]);
}

#[test]
fn after_a_restart_a_chart_with_a_password_is_rendered_only_when_that_is_needed() {
    let (case, daemon) = Case::for_charts();
    let item = item_with("{{ .Values.ring }}");
    let values = json!({"ring": "${cluster.metadata.labels.ring}"});
    let entry = json!({"template": true, "release": {"values": values}});
    case.label("east", json!({"ring": "one"}));
    let chart = archive("1.0.0", &[&item, PASSWORD], &[]);
    let set = case.install(&chart, entry, json!({"prune": true}));
    case.await_ready_with(&set, "one");
    let made = case.password(case.east);

    drop(daemon);
    let writes = case.writes();
    let daemon = case.start(&[]);
    eventually(|| daemon.metric("outfitter_reconciles_total") > 2.0);
    case.label("east", json!({"unread": "yes"}));
    stays(|| renderings(&daemon) < 0.5 && case.writes() == writes);
    let edited = case.item("item", "edited");
    case.east.patch(&edited, &edited);
    case.await_ready_with(&set, "one");
    assert!(renderings(&daemon) > 0.5);

    drop(daemon);
    case.label("east", json!({"ring": "two"}));
    let _daemon = case.start(&[]);
    case.await_ready_with(&set, "two");
    assert_eq!(case.password(case.east), made);
}

#[test]
fn an_api_that_is_down_holds_only_the_charts_that_name_its_group() {
    renderer();
    let case = Case::with_own_east();
    let backend = json!({"namespace": case.ns, "name": "absent"});
    let spec = json!({
        "group": "down.example.org", "version": "v1", "service": backend,
        "insecureSkipTLSVerify": true, "groupPriorityMinimum": 1, "versionPriority": 1,
    });
    let service = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "",
        "v1.down.example.org",
    );
    let service = case.east.create(&service.with(json!({"spec": spec})));
    eventually_eq(
        || case.east.condition(&service, "Available")["status"].clone(),
        "False",
    );
    eventually(|| {
        case.east
            .read("/apis")
            .unwrap()
            .to_string()
            .contains("down.example.org")
    });
    case.hub
        .register(case.ns, "east", &case.east.kubeconfig(case.ns));
    let _daemon = case.start(&[]);

    let asking = |api: &str| {
        let item = item_with(&format!("{{{{ has `{api}` .Capabilities.APIVersions }}}}"));
        archive("1.0.0", &[&item], &[])
    };
    let set = case.install(&asking("apps/v1/Deployment"), json!({}), json!({}));
    case.await_ready_with(&set, "true");
    case.put_chart(&asking("down.example.org/v1/Thing"));
    let obstacle = || case.addon_binding("east")["spec"]["sets"][0]["obstacle"].to_string();
    eventually(|| obstacle().contains("the kinds of down.example.org/v1"));
    assert_eq!(case.value(case.east, "item"), "true");
}

#[test]
fn a_charts_kube_version_fails_only_the_older_clusters() {
    let (case, _daemon) = Case::for_charts();
    let old = case.own_plane_with("old", Server::Oldest);
    case.register(old);
    let minor = case.east.read("/version").unwrap()["minor"].clone();
    let range = format!(">=1.{}.0-0", minor.as_str().unwrap());
    let about =
        json!({"apiVersion": "v2", "name": "demo", "version": "1.0.0", "kubeVersion": range});
    let chart = archive(
        "1.0.0",
        &[&item_with("1")],
        &[("Chart.yaml", &about.to_string())],
    );
    let set = case.install(&chart, json!({}), json!({}));
    case.state_is(&set, "RenderFailed", &old.name);
    eventually_eq(|| case.value(case.east, "item"), "1");
    assert_eq!(case.value(old, "item"), Value::Null);
}
