//! Remote KCL modules.

use lab::origins::{GitServer, OciRegistry, OriginServer, tar_gz};

use super::desk::Desk;
use super::*;

const APP: &str = "import lib\nitems = [{**option('params').dxr, status.note = lib.word}]";

fn push(registry: &OciRegistry, repository: &str, tag: &str, files: &[(&str, &str)]) -> String {
    registry.push(repository, tag, vec![(json!({}), tar_gz(files))])
}

/// A step whose modules may come by plain HTTP.
fn step(function: &str, spec: Value) -> Value {
    let annotations = json!({"krm.kcl.dev/allow-insecure-source": "true"});
    let input =
        json!({"metadata": {"annotations": annotations}}).with(Value::from_iter([("spec", spec)]));
    json!({"step": "only", "functionRef": {"name": function}, "input": input})
}

/// The note in the composite's status, or else the error.
fn note(desk: &Desk, spec: Value, flags: &[&str]) -> String {
    let rendered = desk.render_pipeline(&json!([step("function-kcl", spec)]), flags);
    rendered.map_or_else(
        |error| error,
        |it| it[0]["status"]["note"].as_str().unwrap().into(),
    )
}

fn allow(server: &OriginServer, path: &str) -> String {
    format!("--kcl-allow-source={}{path}", server.host())
}

#[test]
fn a_module_and_its_dependencies_come_from_a_registry_by_tag_digest_or_highest_version() {
    let (desk, registry) = (Desk::new(), OciRegistry::start());
    for version in ["1.9", "1.10", "latest"] {
        push(
            &registry,
            "team/lib",
            version,
            &[("main.k", &format!("word = '{version}'"))],
        );
    }
    let manifest = "[dependencies]\nlib = '1.9'\n[profile]\nentries = ['src/app.k']";
    let digest = push(
        &registry,
        "team/app",
        "1",
        &[("src/app.k", APP), ("kcl.mod", manifest)],
    );
    let default = format!("--kcl-default-registry={}/team", registry.host());
    let note = |spec| note(&desk, spec, &[&allow(&registry, "/team"), &default]);

    let app = registry.oci_url("team/app");
    for version in [":1", "?tag=1", &format!("@{digest}")] {
        assert_eq!(note(json!({"source": format!("{app}{version}")})), "1.9");
    }
    let highest = format!("lib = {{oci = '{}'}}", registry.oci_url("team/lib"));
    assert_eq!(
        note(json!({"source": format!("{app}:1"), "dependencies": highest})),
        "1.10"
    );
    let wrapper = "[dependencies]\nan-app = {package = 'app', version = '1'}\n[profile]\nentries = ['${an-app:KCL_MOD}/src/app.k']";
    push(&registry, "team/wrapper", "1", &[("kcl.mod", wrapper)]);
    assert_eq!(
        note(json!({"source": registry.oci_url("team/wrapper:1")})),
        "1.9"
    );
    desk.write("modules/lib_1.9/main.k", "word = 'local'");
    assert_eq!(note(json!({"source": format!("{app}:1")})), "local");
}

#[test]
fn modules_come_from_git_and_from_plain_urls() {
    let (desk, git, web) = (Desk::new(), GitServer::start(), OriginServer::start());
    let manifest = "[dependencies]\nlib = {path = 'parts/lib'}";
    let first = git.commit(&[
        ("app/main.k", APP),
        ("app/kcl.mod", manifest),
        ("app/parts/lib/main.k", "word = 'old'"),
        (
            "app/parts/lib/kcl.mod",
            "[package]\nname = 'words'\nversion = '0.1.0'",
        ),
    ]);
    git.git("tag v1");
    git.commit(&[("app/parts/lib/main.k", "word = 'new'")]);
    web.put("/app.k", APP);
    web.put("/app.tgz", tar_gz(&[("top/main.k", APP)]));
    let note = |spec| note(&desk, spec, &[&allow(&git, ""), &allow(&web, "")]);

    let repository = format!("{}/.git", git.url());
    assert_eq!(
        note(json!({"source": format!("git::{repository}//app")})),
        "new"
    );
    assert_eq!(
        note(json!({"source": format!("git::{repository}//app?ref=v1")})),
        "old"
    );
    let lib = format!("lib = {{git = '{repository}', commit = '{first}', package = 'words'}}");
    for path in ["app.k", "app.tgz//top"] {
        let source = format!("{}/{path}", web.url());
        assert_eq!(note(json!({"source": source, "dependencies": lib})), "old");
    }
}

#[test]
fn a_module_reaches_nothing_that_is_not_allowed_and_gets_no_foreign_password() {
    let (desk, own, other) = (Desk::new(), OciRegistry::start(), OciRegistry::start());
    own.require_login("team", "HUSH-1234");
    push(&other, "lib", "1", &[("main.k", "word = 'open'")]);
    let depends_on = |tag: &str, entry: &str| {
        let manifest = format!("[dependencies]\nlib = {entry}");
        push(&own, "app", tag, &[("main.k", APP), ("kcl.mod", &manifest)]);
        let login = json!({"username": "team", "password": "HUSH-1234"});
        json!({"source": own.oci_url(&format!("app:{tag}")), "credentials": login})
    };
    let spec = depends_on(
        "1",
        &format!("{{oci = '{}', tag = '1'}}", other.oci_url("lib")),
    );
    let (own_flag, other_flag) = (allow(&own, "/app"), allow(&other, "/lib"));
    let both = [own_flag.as_str(), &other_flag];
    let fails = |error: String, cause: &str| {
        assert!(error.contains(cause) && !error.contains("HUSH"), "{error}");
    };

    fails(note(&desk, spec.clone(), &[&own_flag]), &other_flag);
    assert!(other.requests().is_empty());
    assert_eq!(note(&desk, spec.clone(), &both), "open");
    let asked_for_token = other
        .requests()
        .into_iter()
        .filter(|it| it.path.starts_with("/token"));
    assert_eq!(
        asked_for_token
            .map(|it| it.has_credentials)
            .collect::<Vec<_>>(),
        [false]
    );
    let wrong = spec
        .clone()
        .with(json!({"credentials": {"password": "HUSH-wrong"}}));
    fails(note(&desk, wrong, &both), "credential kcl-registry");
    fails(
        desk.render(&[spec], &both).unwrap_err(),
        "allow-insecure-source",
    );
    fails(
        note(&desk, depends_on("2", "{path = '..'}"), &both),
        "is not among the modules",
    );
}

#[test]
fn the_cache_serves_while_the_registry_is_down_and_follows_a_moved_tag() {
    let (desk, registry) = (Desk::new(), OciRegistry::start());
    let publish = |program: &str| push(&registry, "app", "1", &[("main.k", program)]);
    let saying =
        |word: &str| format!("items = [{{**option('params').dxr, status.note = '{word}'}}]");
    let note = || {
        let spec = json!({"source": registry.oci_url("app:1")});
        note(&desk, spec, &[&allow(&registry, ""), "--kcl-cache=cache"])
    };
    publish(&saying("first"));
    assert_eq!([note(), note()], ["first"; 2]);
    assert_eq!(registry.count("/blobs/"), 1);
    publish(&saying("second"));
    registry.set_down(true);
    assert_eq!(note(), "first");
    registry.set_down(false);
    assert_eq!(note(), "second");

    publish("items = option('params').absent");
    assert!(note().contains("Undefined"), "{}", note());
    publish("\n");
    assert!(note().contains("is empty"), "{}", note());
    publish("items = [");
    assert!(
        note().contains(" ./main.k:") && !note().contains("kcl-modules"),
        "{}",
        note()
    );
}

#[test]
fn many_composites_share_one_download_under_the_steps_credential() {
    let registry = OciRegistry::start();
    registry.require_login("team", "HUSH-1234");
    push(
        &registry,
        "app",
        "1",
        &[(
            "main.k",
            "items = [{**option('params').dxr, status.note = 'pulled'}]",
        )],
    );
    let (platform, _daemon) =
        Platform::offering_with("items = []", json!({}), &[&allow(&registry, "")]);
    let (hub, ns) = (platform.hub, platform.ns);
    let login = json!({"url": registry.url(), "username": "team", "password": "HUSH-1234\n"});
    hub.create(&object("v1", "Secret", ns, "login").with(json!({"stringData": login})));
    let credential = json!({"name": "kcl-registry", "source": "Secret", "secretRef": {"namespace": ns, "name": "login"}});
    let claims = ["a", "b", "c", "d"].map(|name| platform.ready_claim(name, json!({})));
    let step = step(
        &format!("function-kcl{ns}"),
        json!({"source": registry.oci_url("app:1")}),
    );
    platform.repipe(&json!([step.with(json!({"credentials": [credential]}))]));
    for claim in &claims {
        eventually_eq(|| hub.get(claim)["status"]["note"].clone(), "pulled");
    }
    assert_eq!(
        [registry.count("/token"), registry.count("/blobs/")],
        [1, 1]
    );
}
