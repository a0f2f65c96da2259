//! Selection, the pipeline, and composed resources.

use super::*;

fn noting(note: &str) -> String {
    format!("items = [{{**option('params').dxr, status.note = '{note}'}}]")
}

#[test]
fn composed_resources_are_owned_repaired_and_collected_but_not_on_an_error() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let claim = platform.ready_claim("mine", json!({"size": 3}));
    let composite = platform.composite(&claim);
    let part = platform.part(0);
    assert_eq!(
        pluck(&composite["spec"]["resourceRefs"], "name"),
        ["part-0", "part-1", "part-2"]
    );
    assert_eq!(
        (
            controller(&part),
            &part["metadata"]["labels"]["crossplane.io/claim-name"]
        ),
        (composite["metadata"]["uid"].clone(), &json!("mine"))
    );
    hub.patch(&part, &json!({"data": {"note": "edited"}}));
    eventually_eq(|| platform.part(0)["data"]["note"].clone(), "none");

    platform.reprogram("assert False, 'out of order'");
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        r#"pipeline step "compose" returned a fatal result: failed to run kcl"#,
    );
    assert!(platform.part(2)["metadata"]["deletionTimestamp"].is_null());
    let other_owner = hub.create(&config_map(platform.ns, "other-owner", json!({})));
    hub.patch(&platform.part(1), &owned_by(&other_owner));
    platform.respec(&claim, json!({"size": 1}));
    eventually_eq(|| platform.composite(&claim)["spec"]["size"].clone(), 1);
    platform.reprogram(PARTS);
    eventually_eq(
        || pluck(&platform.composite(&claim)["spec"]["resourceRefs"], "name"),
        ["part-0"],
    );
    eventually(|| platform.part(2).is_null());
    let given_away = &platform.part(1)["metadata"];
    assert!(given_away["uid"].is_string() && given_away["deletionTimestamp"].is_null());
}

#[test]
fn an_object_that_is_only_listed_in_the_references_is_not_deleted() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let claim = platform.ready_claim("mine", json!({"size": 1}));
    let annotations = json!({"crossplane.io/composition-resource-name": "gone"});
    let bystander = config_map(platform.ns, "bystander", json!({}));
    let bystander = hub.create(&bystander.with(json!({"metadata": {"annotations": annotations}})));

    let composite = platform.composite(&claim);
    let mut references = composite["spec"]["resourceRefs"]
        .as_array()
        .unwrap()
        .clone();
    references.push(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "namespace": platform.ns, "name": "bystander",
    }));
    hub.patch(&composite, &json!({"spec": {"resourceRefs": references}}));
    eventually_eq(
        || pluck(&platform.composite(&claim)["spec"]["resourceRefs"], "name"),
        ["part-0"],
    );
    assert_eq!(hub.get(&bystander), bystander);
}

#[test]
fn a_secret_that_is_copied_from_a_redacted_status_fails_the_pass() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let claim = platform.ready_claim("mine", json!({"size": 1}));
    let copy = r#"
        shown = {redacted = None}
        items = [{apiVersion = "v1", kind = "Secret", metadata = {name = "copy", namespace = "@"}, data = shown}]"#;
    platform.reprogram(&copy.replace("        ", "").replace('@', platform.ns));
    platform.is(
        &platform.composite(&claim),
        "Synced",
        "ReconcileError",
        "--no-sanitize-secrets",
    );
    let copy = object("v1", "Secret", platform.ns, "copy");
    assert!(platform.hub.get(&copy).is_null() && platform.part(0).is_object());
}

#[test]
fn the_garbage_collector_takes_the_composed_resources_and_the_secret_with_their_composite() {
    let (platform, _daemon) = Platform::offering(PARTS);
    let hub = platform.hub;
    let claim = platform.ready_claim("mine", json!({"size": 2}));
    let secrets = || hub.list(&object("v1", "Secret", platform.ns, ""));
    eventually_eq(|| secrets().len(), 1);
    assert!(platform.part(0).is_object() && platform.part(1).is_object());

    hub.delete(&claim);
    eventually(|| platform.composites().is_empty());
    eventually(|| platform.part(0).is_null() && platform.part(1).is_null() && secrets().is_empty());
}

#[test]
fn an_invalid_resource_is_unsynced_and_the_others_go_on() {
    let invalid = r#"items = [{apiVersion = "v1", kind = "ConfigMap", metadata = {name = n, namespace = "@"}} for n in ["part-0", "Invalid"]]"#;
    let (platform, _daemon) = Platform::offering("items = []");
    platform.reprogram(&invalid.replace('@', platform.ns));
    let claim = platform.claim("mine", json!({}));
    let composite = platform.composite(&claim);
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "Unsynced resources: Invalid; Invalid: metadata.name",
    );
    platform.is(
        &composite,
        "Ready",
        "Creating",
        "Unready resources: Invalid",
    );
    platform.is(
        &claim,
        "Ready",
        "Waiting",
        "Claim is waiting for composite resource to become Ready",
    );
    for (program, cause) in [
        (
            r#"items = [{apiVersion = "v1", kind = "ConfigMap"}]"#,
            "has no name",
        ),
        (
            r#"items = [{apiVersion = "v1", kind = "ConfigMap", metadata.name = "a"}]"#,
            "a ConfigMap needs metadata.namespace",
        ),
        (
            r#"items = [{apiVersion = "a.io/v1", kind = "Absent", metadata.name = "a"}]"#,
            "serves no Absent",
        ),
    ] {
        platform.reprogram(program);
        platform.is(&composite, "Synced", "ReconcileError", cause);
    }
    assert!(
        platform.part(0)["metadata"]["uid"].is_string()
            && platform.part(0)["metadata"]["deletionTimestamp"].is_null()
    );
    platform.reprogram("items = [{**option('params').dxr, status.undeclared = 1}]");
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "cannot apply the desired status",
    );
}

#[test]
fn a_composite_follows_the_newest_revision_unless_it_is_pinned_or_selects() {
    let (platform, _daemon) = Platform::offering(&noting("one"));
    let hub = platform.hub;
    let main = platform.composition("main", "");
    let claims = [
        json!({}),
        json!({"compositionUpdatePolicy": "Manual"}),
        json!({"compositionRevisionSelector": {"matchLabels": {"channel": "stable"}}}),
    ];
    hub.patch(&main, &labels(json!({"channel": "stable"})));
    let claims: Vec<_> = claims
        .into_iter()
        .zip(["auto", "manual", "stable"])
        .map(|(spec, name)| platform.ready_claim(name, spec))
        .collect();
    let notes = || {
        claims
            .iter()
            .map(|claim| hub.get(claim)["status"]["note"].clone())
            .collect::<Vec<_>>()
    };
    hub.patch(
        &main,
        &platform
            .composition("main", &noting("two"))
            .with(labels(json!({"channel": "next"}))),
    );
    eventually_eq(notes, ["two", "one", "one"]);
    let second = platform.composite(&claims[0])["spec"]["compositionRevisionRef"].clone();
    platform.respec(&claims[1], json!({"compositionRevisionRef": second}));
    eventually_eq(notes, ["two", "two", "one"]);

    hub.patch(
        &main,
        &platform
            .composition("main", &noting("one"))
            .with(labels(json!({"channel": "stable"}))),
    );
    eventually_eq(notes, ["one", "two", "one"]);
    let [automatic, stable] =
        [0, 2].map(|it| platform.composite(&claims[it])["spec"]["compositionRevisionRef"].clone());
    assert_eq!(
        automatic, stable,
        "a state that returns gets its old revision"
    );
}

#[test]
fn a_composition_is_named_selected_the_default_or_enforced() {
    let (platform, _daemon) = Platform::offering(&noting("main"));
    let hub = platform.hub;
    let name = |name: &str| json!({"name": format!("{}-{name}", platform.ns)});
    platform.add(
        platform
            .composition("other", &noting("other"))
            .with(labels(json!({"tier": "gold"}))),
    );
    platform.respec(
        &xrd(&platform.group),
        json!({"defaultCompositionRef": name("main")}),
    );
    let unmatched = platform.claim(
        "none",
        json!({"compositionSelector": {"matchLabels": {"tier": "tin"}}}),
    );
    platform.is(
        &platform.composite(&unmatched),
        "Synced",
        "ReconcileError",
        "no compatible Compositions found",
    );
    let specs = [
        json!({}),
        json!({"compositionRef": name("other")}),
        json!({"compositionSelector": {"matchLabels": {"tier": "gold"}}}),
    ];
    let claims: Vec<_> = specs
        .into_iter()
        .zip(["default", "named", "selected"])
        .map(|(spec, name)| platform.ready_claim(name, spec))
        .collect();
    let notes = || {
        claims
            .iter()
            .map(|claim| hub.get(claim)["status"]["note"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(notes(), ["main", "other", "other"]);
    platform.respec(
        &xrd(&platform.group),
        json!({"enforcedCompositionRef": name("main")}),
    );
    eventually_eq(notes, ["main"; 3]);
    eventually_eq(
        || hub.get(&claims[1])["spec"]["compositionRef"].clone(),
        name("main"),
    );
}

#[test]
fn required_resources_are_watched_and_conditions_and_events_reach_the_claim() {
    let program = r#"
params = option("params")
found = [it.Resource.metadata.name for it in params.requiredResources?.maps or []]
meta = {apiVersion = "meta.krm.kcl.dev/v1alpha1"}
wanted = {apiVersion = "v1", kind = "ConfigMap", namespace = params.oxr.spec.claimRef.namespace, matchLabels.wanted = "yes"}
assert "poison" not in found
items = [
    meta | {kind = "RequiredResources", requirements.maps = wanted}
    meta | {kind = "Conditions", conditions = [{target = "CompositeAndClaim", condition = {type = "Found", status = "True", reason = "Listed", message = "+".join(found) + "."}}]}
    meta | {kind = "Events", events = [{target = "CompositeAndClaim", event = {type = "Warning", reason = "Noticed", message = "look"}}]}
]"#;
    let (platform, _daemon) = Platform::offering(program);
    let hub = platform.hub;
    let claim = platform.ready_claim("mine", json!({}));
    let map = |name: &str| {
        config_map(platform.ns, name, json!({})).with(labels(json!({"wanted": "yes"})))
    };
    for name in ["b", "a"] {
        hub.create(&map(name));
    }
    platform.is(&claim, "Found", "Listed", "a+b.");
    hub.patch(&map("b"), &labels(json!({"wanted": null})));
    platform.is(&claim, "Found", "Listed", "a.");
    let events = hub.list(&object("v1", "Event", platform.ns, ""));
    assert_eq!(
        events
            .iter()
            .filter(|it| it["reason"] == "Noticed"
                && it["type"] == "Warning"
                && it["involvedObject"]["kind"] == "Bundle")
            .count(),
        1
    );
    hub.create(&map("poison"));
    platform.is(&claim, "Found", "FatalError", "");
}

#[test]
fn a_requirement_may_select_a_thousand_objects_and_no_more() {
    let program = r#"
params = option("params")
wanted = {apiVersion = "v1", kind = "ConfigMap", namespace = params.oxr.spec.claimRef.namespace, matchLabels.wanted = "yes"}
items = [
    {apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "RequiredResources", requirements.maps = wanted}
    {**params.dxr, status.note = str(len(params.requiredResources?.maps or []))}
]"#;
    let (platform, _daemon) = Platform::offering(program);
    let add = |number: usize| {
        let map = config_map(platform.ns, &format!("m{number}"), json!({}));
        platform
            .hub
            .create(&map.with(labels(json!({"wanted": "yes"}))));
    };
    lab::in_parallel(1000, add);
    let claim = platform.ready_claim("mine", json!({}));
    assert_eq!(platform.hub.get(&claim)["status"]["note"], "1000");
    add(1000);
    platform.is(
        &platform.composite(&claim),
        "Synced",
        "ReconcileError",
        "more than the limit of 1000",
    );
}

#[test]
fn a_function_a_mode_or_an_engine_that_is_missing_is_named() {
    let (platform, _daemon) =
        Platform::offering_with(PARTS, json!({}), &["--kcl-python=/no/such/python"]);
    let composite = platform.composite(&platform.claim("mine", json!({})));
    let [kcl, ready] = functions(platform.ns);
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "the KCL engine is not installed (/no/such/python",
    );
    platform.is(
        &kcl,
        "Healthy",
        "UnhealthyPackageRevision",
        "run `make kcl`",
    );
    let main = platform.composition("main", "");
    let steps = |name: &Value| json!([{"step": "only", "functionRef": {"name": name}}]);
    platform.respec(
        &main,
        json!({"pipeline": steps(&ready["metadata"]["name"])}),
    );
    platform.is(&composite, "Ready", "Available", "");

    platform.respec(
        &ready,
        json!({"package": "example.org/function-go-templating:v1"}),
    );
    platform.is(&ready, "Installed", "UnsupportedPackage", "");
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "function-go-templating:v1 is not built in",
    );
    platform.respec(&main, json!({"pipeline": steps(&json!("absent"))}));
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "there is no Function absent",
    );
    platform.respec(
        &main,
        json!({"mode": null, "pipeline": null, "resources": [{"base": {"kind": "A"}}]}),
    );
    platform.is(
        &composite,
        "Synced",
        "ReconcileError",
        "patch-and-transform",
    );
}

#[test]
fn a_program_that_repeats_a_secret_leaks_nothing_and_a_crash_harms_no_other() {
    let program = r#"
import base64
params = option("params")
again = lambda n: int -> int { again(n + 1) }
crash = again(0) if params.oxr.spec.note == "crash" else 0
token = params.requiredResources?.token?[0]?.Resource?.data?.key
print(token)
assert not token or params.oxr.spec.note != "leak", "it is " + base64.decode(token or "") + " or " + (token or "")
items = [{
    apiVersion = "meta.krm.kcl.dev/v1alpha1", kind = "RequiredResources"
    requirements.token = {apiVersion = "v1", kind = "Secret", name = "token", namespace = params.oxr.spec.claimRef.namespace}
}]"#;
    let (platform, daemon) = Platform::offering(program);
    platform
        .hub
        .create(&secret(platform.ns, "token", "key", "HUSH-7731"));
    let [leak, crash] = ["leak", "crash"]
        .map(|note| platform.composite(&platform.claim(note, json!({"note": note}))));
    platform.is(
        &leak,
        "Synced",
        "ReconcileError",
        "it is (hidden) or (hidden)",
    );
    platform.is(
        &crash,
        "Synced",
        "ReconcileError",
        "the program crashed the KCL engine",
    );
    platform.ready_claim("fine", json!({"note": "fine"}));
    let log = daemon.log();
    assert!(
        log.contains("the program printed: (hidden)")
            && !log.contains("HUSH")
            && !log.contains(&base64("HUSH-7731"))
    );
}

#[test]
fn a_secret_that_a_program_yields_is_hidden_in_what_it_prints() {
    let program = r#"print("HUSH-4410")
items = [{apiVersion = "v1", kind = "Secret", metadata = {name = "own", namespace = option("params").oxr.spec.claimRef.namespace}, stringData.k = "HUSH-4410"}]"#;
    let (platform, daemon) = Platform::offering(program);
    platform.ready_claim("mine", json!({}));
    assert!(
        daemon.log().contains("the program printed: (hidden)") && !daemon.log().contains("HUSH")
    );
}
