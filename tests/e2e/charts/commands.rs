//! The commands that take charts, and the tutorial.

use std::process::{Command, Output};

use lab::origins::HelmRepository;

use super::*;

fn offline(arguments: &str, input: &str) -> Output {
    renderer();
    run(Command::new(binary()).args(arguments.split(' ')), input)
}

fn packed(archive: &[u8]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, archive).unwrap();
    let output = offline(
        &format!("pack web -l a=b --chart {}", file.path().display()),
        "",
    );
    assert!(output.status.success(), "{}", text(&output.stderr));
    documents(&output.stdout)
}

#[test]
fn a_packed_chart_renders_without_a_hub_for_the_cluster_that_is_described() {
    let item = item_with(
        "{{ .Release.Name }} {{ .Capabilities.KubeVersion.Minor }} \
         {{ .Capabilities.APIVersions.Has `a.io/v1` }} {{ lookup `v1` `Pod` `a` `b` | len }}",
    );
    let hook = |name, event| {
        job("", name, "a")
            .with(annotation("helm.sh/hook", Some(event)))
            .to_string()
    };
    let chart = archive(
        "1.0.0",
        &[&item, &hook("setup", "pre-install"), &hook("probe", "test")],
        &[],
    );
    let files = stream(&Vec::from_iter(&packed(&chart)));
    let output = offline(
        "render -f - --kube-version 1.29.0 --api-versions a.io/v1",
        &files,
    );
    let objects = documents(&output.stdout);
    assert_eq!(objects.len(), 2, "{}", text(&output.stderr));
    assert_eq!(objects[0]["data"]["key"], "web 29 true 0");
    assert_eq!(objects[1]["metadata"]["name"], "setup");
    assert!(text(&output.stderr).contains("uses lookup"));
}

#[test]
fn lint_checks_values_and_patches_offline_and_renders_when_it_may_fetch() {
    let objects = packed(&archive("1.0.0", &[&item_with("{{ fail `no way` }}")], &[]));
    let lint = |flags: &str, entry: Value| {
        let mut set = objects[1].clone();
        set["spec"]["resources"][0] = set["spec"]["resources"][0].take().with(entry);
        let output = offline(&format!("lint -f -{flags}"), &stream(&[&objects[0], &set]));
        (output.status.success(), text(&output.stdout))
    };
    assert!(lint(" --strict", json!({})).0);
    let with_value = |value: &str| json!({"template": true, "release": {"values": {"a": value}}});
    assert!(lint(" --strict", with_value("${cluster.metadata.name}")).0);
    assert!(!lint(" --strict", with_value("${CLUSTER_NAME}")).0);
    for (flags, entry, words) in [
        (" --fetch", json!({}), "no way"),
        (
            "",
            json!({"release": {"values": "- a"}}),
            "release.values, line 1: expected a map",
        ),
        ("", json!({"patches": [{"patch": "a: ["}]}), "patches[0]"),
        (
            "",
            json!({"template": true, "release": {"values": {"a": "${clustr}"}}}),
            "clustr",
        ),
        (
            "",
            json!({"version": "1"}),
            "version is not for the kind ConfigMap",
        ),
    ] {
        let (has_passed, said) = lint(flags, entry);
        assert!(!has_passed && said.contains(words), "{said}");
    }
}

#[test]
fn plan_shows_the_hooks_and_no_generated_value_and_writes_nothing() {
    let (case, _daemon) = Case::for_charts();
    let set = case.install(
        &archive("1.0.0", &[&item_with("1"), PASSWORD], &[]),
        json!({}),
        json!({}),
    );
    case.await_ready_with(&set, "1");
    let file = case.chart_set(json!({}), json!({})).to_string();
    assert_eq!(case.outfitter("plan -f -", &file).status.code(), Some(0));

    let hook = job("", "migrate", "a").with(annotation("helm.sh/hook", Some("pre-upgrade")));
    let next = archive(
        "2.0.0",
        &[&item_with("2"), PASSWORD, &hook.to_string()],
        &[],
    );
    let file = object("v1", "ConfigMap", case.ns, "demo")
        .with(json!({"binaryData": {"demo.tgz": base64(next)}}));
    let writes = case.writes();
    let said = text(
        &case
            .outfitter("plan -o wide -f -", &file.to_string())
            .stdout,
    );
    assert!(
        said.contains("change ConfigMap") && said.contains("as a pre-upgrade hook"),
        "{said}"
    );
    assert!(!said.contains("login") && case.writes() == writes, "{said}");
}

#[test]
fn the_tutorial_goes_from_a_chart_to_its_first_rollback() {
    let case = Case::new();
    renderer();
    case.register(case.east);
    case.register(case.west);
    let repository = HelmRepository::start();
    for (version, image) in [("1.0.0", "echo:1"), ("1.1.0", "echo:broken")] {
        let app = workload("Deployment", "", "echo")
            .with(self::image(image))
            .to_string();
        let greeting = item_with("{{ .Values.greeting }}").replace("item", "echo");
        repository.publish(
            "echo",
            version,
            &[("templates/a.yaml", &app), ("templates/b.yaml", &greeting)],
        );
    }
    let _daemon = case.start(&[&repository.flag()]);

    let tutorial = include_str!("../../../docs/tutorial.md")
        .replace("https://charts.example.org", &repository.url())
        .replace("namespace: echo", &format!("namespace: {}", case.ns))
        .replace("timeout: 2m", "timeout: 15s")
        .replace(
            "outfitter plan",
            &format!("outfitter plan {}", repository.flag()),
        );
    let blocks = tutorial
        .split("```sh\n")
        .skip(1)
        .filter_map(|it| it.split("```").next());
    let functions = format!(
        "kubectl() {{ '{}' --cache-dir=cache -n {ns} \"$@\"; }}\n\
         outfitter() {{ '{}' \"$@\" -n {ns} || [ $? = 1 ]; }}\n",
        program("kubectl").display(),
        binary().display(),
        ns = case.ns,
    );
    let folder = tempfile::tempdir().unwrap();
    let mut shell = Command::new("sh");
    shell
        .arg("-e")
        .current_dir(&folder)
        .env("KUBECONFIG", &case.hub.admin_kubeconfig);
    let output = run(&mut shell, &(functions + &blocks.collect::<String>()));
    assert!(output.status.success(), "{}", text(&output.stderr));
    assert!(text(&output.stdout).contains("RolledBack"));

    let echo = workload("Deployment", case.ns, "echo");
    eventually(|| case.east.get(&echo)["spec"].to_string().contains("echo:1"));
    assert_eq!(case.west.get(&echo)["metadata"]["generation"], 1);
    assert_eq!(case.value(case.west, "echo"), "Hello from west");
}
