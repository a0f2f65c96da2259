//! Taking a release over from Helm, and giving it back.

use std::process::Command;

use super::*;

impl Case {
    /// Runs helm on `east`. `CHART` among the arguments stands for the archive.
    pub(super) fn helm(&self, arguments: &str, archive: &[u8]) -> String {
        let file = self.hub.lab.dir.join(format!("{}.tgz", self.ns));
        std::fs::write(&file, archive).unwrap();
        let mut helm = Command::new(tool("helm"));
        helm.args(
            arguments
                .replace("CHART", file.to_str().unwrap())
                .split(' '),
        )
        .args(["-n", self.ns, "--kubeconfig"])
        .arg(&self.east.admin_kubeconfig);
        let output = run(&mut helm, "");
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    }

    #[track_caller]
    pub(super) fn await_helm_gone(&self) {
        eventually(|| self.helm("list -q", &[]).is_empty());
    }
}

fn upgrade_hook() -> String {
    let hook = annotation("helm.sh/hook", Some("post-upgrade"));
    job("", "upgraded", "task:1").with(hook).to_string()
}

#[test]
fn an_equal_release_is_taken_over_as_it_is_and_can_be_given_back() {
    let (case, daemon) = Case::for_charts();
    let app = case.app("app:1");
    let item = item_with("{{ .Values.word }}");
    let chart = archive(
        "1.0.0",
        &[&item, PASSWORD, &app.to_string(), &upgrade_hook()],
        &[],
    );
    case.helm("install demo CHART --set word=mine", &chart);
    let login = secret(case.ns, "login", "", "");
    let state = || {
        let login = case.east.get(&login);
        json!([
            login["data"],
            login["metadata"]["uid"],
            case.east.get(&app)["spec"]
        ])
    };
    let before = state();

    let set = case.install(
        &chart,
        json!({"release": {"values": {"word": "mine"}}}),
        json!({}),
    );
    case.state_is(&set, "Conflict", "set spec.takeOver");
    assert_eq!(case.writes().1, 0);
    case.respec(&set, json!({"takeOver": true}));
    case.await_ready_with(&set, "mine");
    case.await_helm_gone();
    drop(daemon);
    let _daemon = case.start(&[]);
    case.east.delete(&case.item("item", ""));
    case.await_ready_with(&set, "mine");
    assert_eq!((state(), case.created_on_east("jobs")), (before, 0));

    case.hub.delete(&set);
    eventually(|| !case.hub.has(&set));
    case.helm(
        "upgrade --install --force-conflicts demo CHART --set word=back",
        &chart,
    );
    assert_eq!(case.value(case.east, "item"), "back");
}

#[test]
fn another_version_is_an_upgrade_that_prunes_what_only_helm_had() {
    let (case, _daemon) = Case::for_charts();
    let item = item_with("{{ .Chart.Version }} {{ .Release.IsUpgrade }}");
    let [old, kept] = ["old", "kept"].map(|name| case.item(name, "1"));
    let [old_text, kept_text] = [&old, &kept].map(Value::to_string);
    case.helm(
        "install demo CHART",
        &archive("1.0.0", &[&item, &old_text, &kept_text], &[]),
    );

    let next = archive("2.0.0", &[&item, &kept_text, &upgrade_hook()], &[]);
    let set = case.install(&next, json!({}), json!({"takeOver": true, "prune": true}));
    case.await_ready_with(&set, "2.0.0 true");
    case.await_helm_gone();
    eventually(|| !case.east.has(&old));
    assert!(case.east.has(&kept) && case.created_on_east("jobs") == 1);
}
