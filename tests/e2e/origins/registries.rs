//! Charts from OCI registries: tags, logins and signatures.

use super::*;

#[test]
fn a_range_reads_every_page_of_tags_and_an_underscore_as_a_plus() {
    let registry = OciRegistry::start();
    for version in ["0.1.0", "0.10.0", "0.11.0", "0.9.0", "1.0.0+up2"] {
        registry.publish("web", version, &ITEM);
    }
    let build = registry.publish("web", "4817263", &ITEM);
    let (case, _daemon) = Case::fetching_from(&[&registry]);
    let entry = |version| case.web_chart(&registry.oci_url("charts"), version);
    let set = case.create_set("web", &entry("0.*"));
    case.await_item("0.11.0");
    case.replace_entry(&set, &entry("1.0.0+up2"));
    case.await_item("1.0.0+up2");
    case.replace_entry(&set, &entry("0.9.0"));
    case.await_item("0.9.0");
    case.replace_entry(&set, &entry(">=0.1"));
    case.await_item("1.0.0+up2");
    case.replace_entry(&set, &entry("0.1.0").with(json!({"digest": build})));
    case.fetched_is(&set, "VerificationFailed", "version 4817263");
}

#[test]
fn a_login_needs_its_label_acts_at_once_and_is_never_shown() {
    let registry = OciRegistry::start();
    registry.publish("web", "1.0.0", &ITEM);
    registry.require_login("me", "right-word");
    let (case, daemon) = Case::fetching_from(&[&registry]);
    let entry = case.web_chart(&registry.oci_url("charts"), "1.0.0");
    let set = case.create_set("web", &entry.with(with_login()));
    case.fetched_is(&set, "Unauthorized", "the Secret login does not exist");
    let wrong = case.credentials(json!({"username": "me", "password": "wrong-word"}));
    (case.hub).create(&wrong.clone().with(labels(Value::Null)));
    case.fetched_is(&set, "Unauthorized", "needs the label");
    assert!(registry.requests().is_empty());
    case.hub.patch(&wrong, &wrong);
    case.fetched_is(&set, "Unauthorized", "answers 401 when asked for a token");
    (case.hub).patch(&wrong, &case.credentials(json!({"password": "right-word"})));
    case.await_item("1.0.0");
    let shown = format!("{}{}{:?}", daemon.log(), case.hub.get(&set), case.events());
    assert!(!shown.contains("-word"));
}

#[test]
fn what_one_namespace_has_fetched_with_its_login_is_not_given_to_another() {
    let registry = OciRegistry::start();
    registry.publish("web", "1.0.0", &ITEM);
    registry.require_login("me", "right");
    let owner = Case::with_own_hub(&Plane::crds(&["addon-sets"]));
    let stranger = Case {
        ns: "stranger",
        ..owner
    };
    owner.hub.create(&namespace(stranger.ns));
    renderer();
    let _daemon = Daemon::start(owner.hub, owner.ns, &[&registry.flag()]);
    let entry = owner
        .web_chart(&registry.oci_url("charts"), "1.0.0")
        .with(with_login());
    for (case, password, reason) in [
        (owner, "right", "Fetched"),
        (stranger, "guess", "Unauthorized"),
    ] {
        (case.hub).create(&case.credentials(json!({"username": "me", "password": password})));
        case.fetched_is(&case.create_set("web", &entry), reason, "");
    }
}

#[test]
fn a_host_that_is_redirected_to_is_checked_under_its_own_name_and_gets_no_credentials() {
    let (registry, storage) = (OciRegistry::start(), OriginServer::start());
    let authority = registry.use_tls("127.0.0.1");
    registry.require_login("me", "word");
    registry.publish("web", "1.0.0", &ITEM);
    let archive = chart_archive("web", "1.0.0", &ITEM);
    storage.put(&format!("/{}", digest(&archive)), archive);
    storage.use_tls("127.0.0.1");
    let storage_host = format!("localhost:{}", storage.port);
    registry.redirect("/v2/charts/web/blobs", &format!("https://{storage_host}"));

    let case = Case::new();
    case.register(case.east);
    renderer();
    let _daemon = case.start(&[&registry.flag(), "--allow-plain-source", &storage_host]);
    let login = (case.hub).create(&case.credentials(json!({"username": "me", "password": "word"})));
    let entry = case.web_chart(&registry.oci_url("charts"), "1.0.0");
    let set = case.create_set("web", &entry.with(with_login()));
    case.fetched_is(&set, "Unavailable", "unknown authority");
    (case.hub).patch(&login, &case.credentials(json!({"ca.crt": authority})));
    case.fetched_is(&set, "Unavailable", "its certificate is for another name");
    storage.use_tls("localhost");
    case.await_item("1.0.0");
    let requests = storage.requests();
    assert!(!requests.is_empty() && requests.iter().all(|it| !it.has_credentials));
}

#[test]
fn a_manifest_must_be_signed_by_a_listed_key_in_either_format() {
    let registry = OciRegistry::start();
    let [ours, spare, theirs] = [(); 3].map(|()| Signer::generate());
    let versions = [
        "1.0.0", "2.0.0", "3.0.0", "4.0.0", "5.0.0", "6.0.0", "7.0.0",
    ];
    let digests = versions.map(|version| registry.publish("web", version, &ITEM));
    let repository = "charts/web";
    ours.sign_payload(&registry, repository, &digests[0], &digests[0]);
    ours.sign_bundle(&registry, repository, &digests[1], true);
    ours.sign_bundle(&registry, repository, &digests[2], false);
    theirs.sign_bundle(&registry, repository, &digests[3], true);
    theirs.sign_payload(&registry, repository, &digests[4], &digests[4]);
    ours.sign_payload(&registry, repository, &digests[5], &digests[0]);

    let (case, _daemon) = Case::fetching_from(&[&registry]);
    let keys = json!({"publicKeys": [spare.public_key(), ours.public_key()]});
    let entry = |version| (case.web_chart(&registry.oci_url("charts"), version)).with(keys.clone());
    let set = case.create_set("web", &entry(versions[6]));
    case.fetched_is(&set, "VerificationFailed", "has no cosign signature");
    for version in &versions[..3] {
        case.replace_entry(&set, &entry(version));
        case.await_item(version);
    }
    for version in &versions[3..6] {
        case.replace_entry(&set, &entry(version));
        case.fetched_is(&set, "VerificationFailed", "none of publicKeys has signed");
    }
    assert_eq!(case.value(case.east, "item"), "3.0.0");
}
