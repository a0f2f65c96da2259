//! The KCL engine and its confinement, through `outfitter render`.

use std::path::Path;

use super::desk::Desk;
use crate::case::*;

#[test]
fn a_program_reads_its_modules_and_no_other_file_and_writes_none() {
    let desk = Desk::new();
    let open = desk.write("modules/open", "open");
    let private = desk.write("private", "HUSH");
    std::os::unix::fs::symlink(&private, desk.0.path().join("modules/link")).unwrap();
    let ask = |expression: &str| desk.value("import file", expression, json!({}));
    assert_eq!(ask("file.read('open')").unwrap(), "open");
    let python = kcl_python().display().to_string();
    for path in [
        &private,
        "link",
        "../private",
        "/proc/self/environ",
        "/proc/self/status",
        &python,
    ] {
        let error = ask(&format!("file.read('{path}')")).unwrap_err();
        assert!(
            error.contains("Permission denied") && !error.contains("HUSH"),
            "{path}: {error}"
        );
    }
    for change in [
        format!("file.write('{open}', '')"),
        format!("file.delete('{open}')"),
        format!("file.mkdir('{open}-dir')"),
        format!("file.mv('{private}', 'moved')"),
    ] {
        assert!(ask(&change).is_err(), "{change}");
    }
    assert!(std::fs::read_to_string(&open).unwrap() == "open" && Path::new(&private).exists());
    assert_eq!(
        ask("[file.read_env('PRIVATE') or '', file.read_env('HOME') or '', option('env')]")
            .unwrap(),
        json!(["", "", {}])
    );
}

#[test]
fn an_engine_can_open_no_socket_start_no_process_and_signal_none() {
    let desk = Desk::new();
    // KCL has no words for these, so a stand-in for the engine tries them in the real worker.
    let engine = r#"
import os, socket, sys
from kcl_lib import api
def attempt(action):
    try:
        action()
    except PermissionError:
        return "refused"
    return "allowed"
def run(*_):
    actions = [os.getpid, socket.socket, lambda: os.fork() or os._exit(0), lambda: os.kill(os.getpid(), 0)]
    raise Exception(" ".join(map(attempt, actions)))
api.API.exec_program = run
exec(sys.argv[-1])
"#;
    let python = desk.python(&format!(
        r#"exec $PYTHON -I {} "$4""#,
        desk.write("engine.py", engine)
    ));
    let error = desk
        .render(
            &[json!({"source": "items = []"})],
            &["--kcl-python", &python],
        )
        .unwrap_err();
    assert!(error.contains("allowed refused refused refused"), "{error}");
}

#[test]
fn time_memory_and_output_have_limits() {
    let desk = Desk::new();
    for (prelude, cause) in [
        (
            "_r = range(2000)\n_x = all a in _r { all b in _r { all c in _r { a + b + c >= 0 } } }",
            "past the limit",
        ),
        ("_x = 'x' * 2000000000", "512 MiB"),
        ("large = 'x' * 9000000", "output is past the limit of 8 MiB"),
    ] {
        let error = desk.value(prelude, "1", json!({})).unwrap_err();
        assert!(
            error.contains(cause) || (prelude.starts_with("_r") && error.contains("512 MiB")),
            "{error}"
        );
    }
}

#[test]
fn nothing_is_evaluated_where_the_engine_cannot_be_confined() {
    let desk = Desk::new();
    // A Python on which Landlock's system calls answer as they do on a kernel without it.
    let stub = "import ctypes,sys; real=ctypes.CDLL; ctypes.CDLL=lambda *a,**k: type('C',(),{'syscall':lambda *a:-1,'prctl':real(None).prctl})(); exec(sys.argv[-1])";
    let python = desk.python(&format!(r#"exec $PYTHON -I -c "{stub}" "$4""#));
    let error = desk
        .render(
            &[json!({"source": "items = []"})],
            &["--kcl-python", &python],
        )
        .unwrap_err();
    assert!(
        error.contains("cannot be confined: Landlock is not available"),
        "{error}"
    );
}

#[test]
fn a_worker_stays_warm_under_a_large_parent_until_it_has_done_enough() {
    let desk = Desk::new();
    let starts = desk.write("starts", "");
    // A process inherits the peak of the one that it replaces.
    let large = "import os,sys; ballast=b'x'*10**8; os.execv(sys.executable, [sys.executable]+sys.argv[1:])";
    let python = desk.python(&format!(
        r#"echo >>{starts}; exec $PYTHON -I -c "{large}" "$@""#
    ));
    let workers = |source: &str, calls: usize| {
        desk.write("starts", "");
        desk.render(
            &vec![json!({"source": source}); calls],
            &["--kcl-python", &python],
        )
        .unwrap();
        std::fs::read(&starts).unwrap().len()
    };
    assert_eq!(workers("items = []", 10), 1);
    assert_eq!(workers("items = []", 1001), 2);
    assert_eq!(workers("_large = 'x' * 70000000\nitems = []", 2), 2);
}

#[test]
fn render_takes_functions_credentials_and_declared_requirements_and_prints_results() {
    let desk = Desk::new();
    let function = object("pkg.crossplane.io/v1", "Function", "", "ours");
    desk.write(
        "functions.yaml",
        &function
            .with(json!({"spec": {"package": "example.org/function-kcl:v1"}}))
            .to_string(),
    );
    desk.write(
        "wanted.yaml",
        &config_map("n", "wanted", json!({"k": "HUSH-1234"})).to_string(),
    );
    desk.write(
        "secrets.yaml",
        &secret("n", "token", "k", "HUSH-1234").to_string(),
    );
    let source = r#"_seen = option("params").requiredResources.map[0].Resource.data.k
items = [{apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "Events", events = [{event = {type = "Warning", message = "saw " + _seen}}]}]"#;
    let wanted = json!({"requirementName": "map", "apiVersion": "v1", "kind": "ConfigMap", "namespace": "n", "name": "wanted"});
    let pipeline = json!([{
        "step": "only", "functionRef": {"name": "ours"}, "input": {"spec": {"source": source}},
        "requirements": {"requiredResources": [wanted]},
        "credentials": [{"name": "c", "source": "Secret", "secretRef": {"namespace": "n", "name": "token"}}],
    }]);
    let flags = [
        "functions.yaml",
        "-e=wanted.yaml",
        "-r",
        "-x",
        "--function-credentials=secrets.yaml",
    ];
    let rendered = desk.render_pipeline(&pipeline, &flags).unwrap();
    assert_eq!(
        (
            rendered[0]["spec"]["size"].as_f64(),
            &rendered[1]["message"]
        ),
        (Some(2.0), &json!("saw (hidden)"))
    );
    assert!(
        desk.render_pipeline(&pipeline, &flags[1..])
            .unwrap_err()
            .contains("there is no Function ours")
    );
    assert!(
        desk.render_pipeline(&pipeline, &flags[..4])
            .unwrap_err()
            .contains("has no Secret n/token")
    );
}

#[test]
fn local_sources_and_dependencies_come_from_the_modules_and_remote_ones_are_named() {
    let desk = Desk::new();
    desk.write(
        "modules/my-lib_1.2/main.k",
        "import base\nvalue = base.value + 1",
    );
    desk.write(
        "modules/my-lib_1.2/kcl.mod",
        "[package]\nname = 'my-lib'\n[dependencies]\nbase = {path = '../base'}",
    );
    desk.write("modules/base/main.k", "value = 6");
    desk.write(
        "modules/app/kcl.mod",
        "[package]\nname = 'app'\n[dependencies]\nmy-lib = '1.2'",
    );
    desk.write(
        "modules/app/main.k",
        "import my_lib\nitems = [{**option('params').dxr, status.value = my_lib.value}]",
    );
    assert_eq!(
        desk.value(
            "import my_lib",
            "my_lib.value",
            json!({"dependencies": "my-lib = \"1.2\""})
        )
        .unwrap(),
        7
    );
    for source in ["./app", "./app/main.k"] {
        assert_eq!(
            desk.value("", "", json!({"source": source})).unwrap(),
            7,
            "{source}"
        );
    }
    for (spec, cause) in [
        (
            json!({"source": "oci://example.org/a"}),
            "spec.source is remote",
        ),
        (
            json!({"source": "./../xr.yaml"}),
            "is not among the modules",
        ),
        (
            json!({"dependencies": "k8s = \"1.31\""}),
            "--kcl-modules, as k8s_1.31",
        ),
        (json!({"dependencies": "k8s ="}), "spec.dependencies"),
        (
            json!({"source": "import k8s"}),
            "list it in spec.dependencies",
        ),
    ] {
        let error = desk.value("", "1", spec).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn the_version_that_a_step_names_beats_the_one_that_a_dependency_names() {
    let desk = Desk::new();
    desk.write("modules/base_1/main.k", "value = 1");
    desk.write("modules/base_2/main.k", "value = 2");
    // The name sorts before `base`, so its own dependency is the first to be met.
    desk.write("modules/aaa_1/main.k", "value = 0");
    desk.write("modules/aaa_1/kcl.mod", "[dependencies]\nbase = '1'");
    let spec = json!({"dependencies": "aaa = '1'\nbase = '2'"});
    assert_eq!(desk.value("import base", "base.value", spec).unwrap(), 2);
}

#[test]
fn options_reach_the_program_and_whole_numbers_are_integers() {
    let desk = Desk::new();
    desk.write(
        "modules/settings.yaml",
        "kcl_options: [{key: set, value: 2}]",
    );
    let spec = json!({"params": {"own": 1.0, "oxr": "overridden"}, "config": {"arguments": ["given=a=b"], "settings": ["settings.yaml"]}});
    let expression = "[typeof(_p.own), range(_p.oxr.spec.size), option('given'), option('set'), option('resource_list').functionConfig.kind]";
    assert_eq!(
        desk.value("_p = option('params')", expression, spec)
            .unwrap(),
        json!(["int", [0, 1], "a=b", 2, "KCLRun"])
    );
}

#[test]
fn render_passes_state_from_step_to_step_and_takes_observed_and_required_resources() {
    let desk = Desk::new();
    let observed = config_map("n", "kept", json!({"seen": "1"})).with(annotation(
        "crossplane.io/composition-resource-name",
        Some("part"),
    ));
    desk.write("observed.yaml", &observed.to_string());
    desk.write(
        "required/a.yaml",
        &format!(
            "#\n{}",
            stream(&[
                &config_map("n", "wanted", json!({"k": "2"})),
                &config_map("n", "other", json!({}))
            ])
        ),
    );
    let first = r#"items = [
        {apiVersion = "v1", kind = "ConfigMap", metadata.name = "part", data.seen = option("params").ocds.part.Resource.data.seen}
        {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "ExtraResources", requirements.e = {apiVersion = "v1", kind = "ConfigMap", matchName = "wanted"}}
        {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "Context", data.extra = option("params").extraResources?.e?[0]?.Resource?.data?.k}
]"#;
    let second = "items = [{metadata.name = 'part', data = option('params').ctx}]";
    let steps = [
        json!({"source": first}),
        json!({"source": second, "target": "PatchDesired"}),
    ];
    let rendered = desk
        .render(
            &steps,
            &[
                "-o",
                "observed.yaml",
                "-e",
                "required",
                "--context-values",
                r#"given="3""#,
                "-c",
            ],
        )
        .unwrap();
    assert_eq!(
        rendered[0]["status"]["conditions"][0]["message"],
        "Unready resources: part"
    );
    assert_eq!(
        (&rendered[1]["metadata"]["name"], &rendered[1]["data"]),
        (
            &json!("kept"),
            &json!({"seen": "1", "extra": "2", "given": "3"})
        )
    );
    assert_eq!(rendered[2]["fields"]["extra"], "2");

    let restless = r#"n = (option("params").ctx?.n or 0) + 1
items = [
    {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "Context", data.n = n}
    {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "ExtraResources", requirements.e = {apiVersion = "v1", kind = "Pod", matchName = str(n)}}
]"#;
    let error = desk
        .render(&[json!({"source": restless})], &[])
        .unwrap_err();
    assert!(error.contains("didn't stabilize"), "{error}");
}

#[test]
fn items_that_are_undefined_do_not_read_as_none_wanted() {
    let render = |size: &str| {
        Desk::new().render(
            &[json!({"source": format!("_of = {{small = []}}\nitems = _of['{size}']")})],
            &[],
        )
    };
    assert_eq!(render("small").unwrap().len(), 1);
    assert!(render("smal").unwrap_err().contains("`items` is Undefined"));
}
