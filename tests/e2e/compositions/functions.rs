//! Functions that are called over gRPC.

use super::desk::Desk;
use super::*;

/// One ConfigMap for each of `spec.size`.
pub const PARTS: &str = r#"
composite = resource.struct_to_dict(req.observed.composite.resource)
for index in range(int(composite["spec"]["size"])):
    namespace = composite["spec"].get("claimRef", {}).get("namespace", "default")
    metadata = {"name": f"part-{index}", "namespace": namespace}
    resource.update(rsp.desired.resources[f"part-{index}"], {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    rsp.desired.resources[f"part-{index}"].ready = fn.READY_TRUE
"#;
const NOTHING: &str = "items = []";

fn served(program: &str, flags: &[&str]) -> (Platform, Daemon, FunctionServer) {
    let (platform, daemon) = Platform::offering_with(NOTHING, json!({}), flags);
    let function = FunctionServer::start(&platform.hub.lab, program);
    platform.repipe(&json!([platform.step_at("ours", &function.endpoint())]));
    (platform, daemon, function)
}

#[test]
fn a_step_gets_its_input_its_requirements_and_only_its_own_credentials() {
    let (platform, _daemon) = Platform::offering(NOTHING);
    let (hub, ns) = (platform.hub, platform.ns);
    let function = FunctionServer::start(
        &hub.lab,
        r#"
given = resource.struct_to_dict(req.input)
response.require_resources(rsp, "settings", "apiextensions.crossplane.io/v1beta1", "EnvironmentConfig", match_name=given["name"])
absent = rsp.requirements.extra_resources["absent"]
absent.api_version, absent.kind, absent.match_name = "v1", "Namespace", ""
if "settings" in req.required_resources:
    assert "absent" in req.extra_resources and not req.extra_resources["absent"].items
    assert len(req.meta.tag) == 64 and list(req.meta.capabilities) == [1, 2, 3, 4] and call.time_remaining() < 31
    size = request.get_required_resource(req, "settings")["data"]["size"]
    seen = resource.struct_to_dict(req.context).get("seen", "")
    rsp.context["seen"] = f"{seen}{list(req.credentials)} {size:.0f}; "
    resource.update(rsp.desired.composite, {"status": {"note": rsp.context["seen"]}})
    rsp.desired.composite.connection_details.update({key: it.credential_data.data["key"] for key, it in req.credentials.items()})
    rsp.conditions.add(type="Asked", status=fn.STATUS_CONDITION_TRUE, reason="Done", target=fn.TARGET_COMPOSITE_AND_CLAIM)
"#,
    );
    let settings = object(
        "apiextensions.crossplane.io/v1alpha1",
        "EnvironmentConfig",
        "",
        ns,
    );
    hub.create(&settings.clone().with(json!({"data": {"size": 3}})));
    hub.create(&object("v1", "Secret", ns, "token").with(json!({"data": {"key": "/wA="}})));
    let step = platform
        .step_at("ours", &function.endpoint())
        .with(json!({"input": {"name": ns}}));
    let credential =
        json!({"name": "api", "source": "Secret", "secretRef": {"namespace": ns, "name": "token"}});
    platform.repipe(&json!([
        step.clone()
            .with(json!({"step": "first", "credentials": [credential]})),
        step,
    ]));

    let claim = platform.ready_claim("a", json!({"writeConnectionSecretToRef": {"name": "out"}}));
    let note = || hub.get(&claim)["status"]["note"].clone();
    eventually_eq(note, "['api'] 3; [] 3; ");
    platform.is(&claim, "Asked", "Done", "");
    let copied = || hub.get(&object("v1", "Secret", ns, "out"))["data"].clone();
    eventually_eq(copied, json!({"api": "/wA="}));
    hub.patch(&settings, &json!({"data": {"size": 4}}));
    eventually_eq(note, "['api'] 4; [] 4; ");
}

#[test]
fn a_function_that_fails_or_answers_nonsense_deletes_nothing() {
    let (platform, _daemon, mut function) = served(PARTS, &["--function-timeout=3s"]);
    let token = object("v1", "Secret", platform.ns, "token");
    platform
        .hub
        .create(&token.with(json!({"stringData": {"key": "HUSH-1234"}})));
    let credential = json!({"name": "api", "source": "Secret", "secretRef": {"namespace": platform.ns, "name": "token"}});
    let step = json!({"step": "ours", "functionRef": {"name": format!("ours-{}", platform.ns)}});
    platform.repipe(&json!([step.with(json!({"credentials": [credential]}))]));
    let claim = platform.ready_claim("a", json!({}));
    eventually(|| !platform.part(0).is_null());
    let (composite, part) = (platform.composite(&claim), platform.part(0));

    let fails_with = |cause: &str| {
        platform.respec(&claim, json!({"note": cause}));
        platform.is(&composite, "Synced", "ReconcileError", cause);
        assert_eq!(platform.part(0), part);
    };
    for (program, cause) in [
        ("raw = b''", "neither meta nor a desired state"),
        ("raw = b'<html>'", "failed to decode"),
        ("rsp.context['a'] = float('nan')", "not finite"),
        (
            "rsp.context['a'] = 'a' * 5_000_000",
            "past the limit of 4 MiB",
        ),
        ("rsp.desired.resources['a'].ready = 1", "has no apiVersion"),
        ("response.fatal(rsp, 'no room')", "fatal result: no room"),
        (
            "call.abort(grpc.StatusCode.INTERNAL, f\"bad {req.credentials['api'].credential_data.data['key']}\")",
            "Internal: bad b'(hidden)'",
        ),
        ("import time; time.sleep(60)", "has not answered within 3s"),
    ] {
        function.reprogram(program);
        fails_with(cause);
    }
    function.process.kill();
    fails_with("cannot be reached");

    let _back = FunctionServer::start_with(&platform.hub.lab, PARTS, function.port, "v1", None);
    platform.respec(&claim, json!({"size": 2}));
    eventually(|| !platform.part(1).is_null());
}

#[test]
fn a_function_that_hangs_gets_few_calls_and_holds_up_no_other() {
    let hanging = "import time; time.sleep(600)";
    let (platform, _daemon, function) = served(hanging, &["--function-timeout=10m"]);
    let other = platform.add(platform.composition("other", super::PARTS));
    let through = |name: &Value| json!({"compositionRef": {"name": name}});
    let main = through(&platform.composition("main", "")["metadata"]["name"]);
    // More than the queue has slots.
    in_parallel(70, |number| {
        let composite = platform.named("XBundle", &format!("stuck-{number}"));
        platform.hub.create(&composite.with(json!({"spec": main})));
    });
    eventually_eq(|| function.calls(), 16);
    platform.ready_claim("a", through(&other["metadata"]["name"]));
    assert_eq!(function.calls(), 16);
}

#[test]
fn an_older_function_is_called_over_mutual_tls_and_only_under_its_own_name() {
    let lab = &HUB.lab;
    let port = free_port();
    let ours = lab.write_certificates(&format!("client-{port}"), &[]);
    let flag = format!("--function-tls-dir={}", ours.display());
    let (platform, _daemon) = Platform::offering_with(NOTHING, json!({}), &[&flag]);
    let serve = |host: &str| {
        let theirs = lab.write_certificates(&format!("server-{port}"), &[host]);
        FunctionServer::start_with(lab, PARTS, port, "v1beta1", Some(&theirs))
    };
    let stranger = serve("other.example.org");
    platform.repipe(&json!([
        platform.step_at("ours", &format!("https://127.0.0.1:{port}"))
    ]));
    let claim = platform.claim("a", json!({}));
    let composite = platform.composite(&claim);
    platform.is(&composite, "Synced", "ReconcileError", "not valid for name");
    assert_eq!(stranger.calls(), 0);
    drop(stranger);

    let _function = serve("127.0.0.1");
    platform.respec(&claim, json!({"size": 2}));
    eventually(|| !platform.part(1).is_null());

    // The files are read again, with no restart.
    std::fs::write(ours.join("tls.key"), "no key").unwrap();
    platform.respec(&claim, json!({"size": 3}));
    platform.is(&composite, "Synced", "ReconcileError", "certificates");
    lab.write_certificates(&format!("client-{port}"), &[]);
    platform.respec(&claim, json!({"size": 4}));
    eventually(|| !platform.part(3).is_null());
}

#[test]
fn an_endpoint_that_cannot_be_used_is_named_on_its_function() {
    let platform = Platform::new();
    let _daemon = platform.start(&[]);
    for (name, endpoint, condition, cause) in [
        (
            "a",
            "http://function.invalid:9443",
            "Installed",
            "only for a loopback address",
        ),
        (
            "b",
            "127.0.0.1:9443",
            "Installed",
            "must be https://HOST:PORT",
        ),
        (
            "c",
            "https://127.0.0.1:1",
            "Healthy",
            "needs --function-tls-dir",
        ),
    ] {
        let function = platform.add(function_at(&format!("{name}-{}", platform.ns), endpoint));
        let found = || platform.hub.condition(&function, condition);
        eventually_eq(|| found()["status"].clone(), "False");
        assert!(
            found()["message"].as_str().unwrap().contains(cause),
            "{}",
            found()
        );
    }
}

#[test]
fn render_calls_a_function_in_development_and_starts_no_container() {
    let (desk, function) = (Desk::new(), FunctionServer::start(&HUB.lab, PARTS));
    let render = |package: &str, annotations: Value, flags: &[&str]| {
        let ours = object("pkg.crossplane.io/v1", "Function", "", "ours")
            .with(json!({"metadata": {"annotations": annotations}, "spec": {"package": package}}));
        let file = desk.write("functions.json", &ours.to_string());
        let steps = json!([{"step": "only", "functionRef": {"name": "ours"}}]);
        desk.render_pipeline(&steps, &[&[file.as_str()], flags].concat())
    };
    let development = json!({"render.crossplane.io/runtime": "Development"});
    let target = format!("dns:///127.0.0.1:{}", function.port);
    let targeted = (development.clone())
        .with(json!({"render.crossplane.io/runtime-development-target": target}));
    assert_eq!(
        render("function-kcl", targeted.clone(), &[]).unwrap().len(),
        3
    );
    let built_in = render("function-kcl", development, &[]).unwrap_err();
    assert!(built_in.contains("give it a KCLInput"), "{built_in}");
    let refusal = render("function-other", json!({}), &[]).unwrap_err();
    assert!(
        refusal.contains("render.crossplane.io/runtime: Development"),
        "{refusal}"
    );

    function.reprogram("");
    let file = format!(
        "--context-files=a={}",
        desk.write("a.yaml", "\u{feff}size: 3\r\n")
    );
    let documents = render("function-other", targeted.clone(), &[&file, "-c"]).unwrap();
    assert_eq!(documents[1]["fields"], json!({"a": {"size": 3}}));
    function.reprogram("import time; time.sleep(60)");
    let late = render("function-other", targeted, &["--timeout=1s"]).unwrap_err();
    assert!(late.contains("within 1s"), "{late}");
}
