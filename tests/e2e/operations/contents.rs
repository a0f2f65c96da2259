//! What `pack` and `lint` say of hooks, templates and autoscalers.

use super::files::piped;
use crate::case::*;

fn hook(name: &str, key: &str, events: &str) -> Value {
    job("n", name, "job:1").with(annotation(key, Some(events)))
}

/// A source with these objects, and an AddonSet that reads it as a template.
fn set_with(source: &Value, spec: Value) -> String {
    let name = source["metadata"]["name"].as_str().unwrap();
    let mut set = addon_set("n", name, &[source], spec);
    set["spec"]["resources"][0]["template"] = true.into();
    stream(&[source, &set])
}

#[test]
fn pack_leaves_out_and_names_the_hooks_that_no_install_runs() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [hook("listed", "helm.sh/hook", "test-success")]});
    let input = stream(&[
        &hook("uninstall", "helm.sh/hook", "Pre-Delete, post-rollback"),
        &hook("cleanup", "argocd.argoproj.io/hook", "SyncFail"),
        &list,
        &hook("setup", "helm.sh/hook", "pre-install,pre-delete"),
    ]);
    let (code, output) = piped(&["pack", "net", "-l=a=b"], &input);
    assert_eq!(code, Some(0), "{output}");
    for expected in [
        "left out Job n/uninstall, which is a Helm hook for post-rollback,pre-delete",
        "left out Job n/cleanup, which is an Argo CD hook for SyncFail",
        "left out Job n/listed, which is a Helm hook for test",
        "Job n/setup is a Helm hook for pre-install,pre-delete: it is delivered",
    ] {
        assert!(output.contains(expected), "{expected}\n{output}");
    }
    let is_packed = |name| output.contains(&format!(" name: {name}\n"));
    assert_eq!(
        ["uninstall", "cleanup", "listed", "setup"].map(is_packed),
        [false, false, false, true]
    );

    let (code, report) = piped(&["lint"], &input);
    assert!(
        code == Some(0) && report.ends_with("0 errors, 4 warnings\n"),
        "{report}"
    );
}

#[test]
fn lint_finds_unknown_names_in_templates_and_quotes_none_from_a_secret() {
    let data = json!({"a": "${POD_CIDR}", "b": "${cluster.metadata.name.shouted()}", "c": "$${HOME} ${size(cluster.spec)}"});
    let item = config_map("n", "item", data);
    let (code, report) = piped(
        &["lint"],
        &set_with(&source("n", "open", &[&item]), json!({})),
    );
    assert!(
        code == Some(1) && report.ends_with("2 errors, 0 warnings\n"),
        "{report}"
    );
    assert!(report.contains("no variable POD_CIDR") && report.contains("no function shouted"));

    let hidden = secret_source("n", "hidden", &stream(&[&item]));
    let (code, report) = piped(&["lint"], &set_with(&hidden, json!({})));
    assert!(
        code == Some(1) && report.contains("an expression in ConfigMap n/item"),
        "{report}"
    );
    assert!(
        !report.contains("POD_CIDR") && !report.contains("shouted"),
        "{report}"
    );

    let pack = ["pack", "net", "-l=a=b", "--kind=AddonSet", "--template"];
    assert!(
        piped(&pack, &stream(&[&item]))
            .1
            .contains("no variable POD_CIDR")
    );
}

#[test]
fn lint_warns_of_replicas_that_enforce_would_take_from_an_autoscaler() {
    let app = workload("Deployment", "n", "app").with(json!({"spec": {"replicas": 2}}));
    let autoscaler = |name: &str| {
        object("autoscaling/v2", "HorizontalPodAutoscaler", "n", "scaler")
            .with(json!({"spec": {"scaleTargetRef": {"kind": "Deployment", "name": name}}}))
    };
    let enforce = || json!({"strategy": "Enforce"});
    let set = |name: &str, objects: &[&Value], spec| set_with(&source("n", name, objects), spec);
    let ignoring =
        enforce().with(json!({"ignore": [{"kind": "Deployment", "paths": ["/spec/replicas"]}]}));
    let unsized_app = app.clone().with(json!({"spec": {"replicas": null}}));
    let beside =
        |spec| set("a", &[&app], enforce()) + "\n---\n" + &set("b", &[&autoscaler("app")], spec);
    for (input, is_warned) in [
        (set("a", &[&app, &autoscaler("app")], enforce()), true),
        (beside(json!({})), true),
        (
            beside(json!({"clusterSelector": {"matchLabels": {"addons": "no"}}})),
            false,
        ),
        (set("a", &[&app, &autoscaler("app")], json!({})), false),
        (set("a", &[&app, &autoscaler("app")], ignoring), false),
        (set("a", &[&app, &autoscaler("other")], enforce()), false),
        (
            set("a", &[&unsized_app, &autoscaler("app")], enforce()),
            false,
        ),
    ] {
        let (code, report) = piped(&["lint", "--strict"], &input);
        let warning = "Deployment n/app sets replicas beside HorizontalPodAutoscaler n/scaler";
        assert_eq!(
            (code, report.contains(warning)),
            (Some(is_warned.into()), is_warned),
            "{report}"
        );
    }
}
