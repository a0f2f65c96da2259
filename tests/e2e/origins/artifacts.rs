//! OCI artifacts, and files at URLs.

use super::*;

#[test]
fn an_artifacts_tag_is_followed_unless_a_digest_holds_it() {
    let registry = OciRegistry::start();
    let (case, _daemon) = Case::fetching_from(&[&registry]);
    let tree = tar_gz(&[
        ("prod/item.yaml", case.item_text("1")),
        ("a.yaml", "[".into()),
    ]);
    let gzipped = json!({"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip"});
    let first = registry.push("policies", "stable", vec![(gzipped, tree)]);
    let url = registry.oci_url("policies");
    let entry =
        json!({"kind": "OCI", "name": "all", "url": url, "version": "stable", "path": "prod"});
    let set = case.create_set("all", &entry);
    case.await_item("1");

    let titled = json!({
        "mediaType": "application/vnd.oci.image.layer.v1.tar",
        "annotations": {"org.opencontainers.image.title": "prod/item.yaml"},
    });
    let push = |value| {
        registry.push(
            "policies",
            "stable",
            vec![(titled.clone(), case.item_text(value).into())],
        )
    };
    let second = push("2");
    case.refresh("all");
    case.await_item("2");
    eventually_eq(|| case.source_status(&set)["digest"].clone(), second);

    push("3");
    let blob = format!("/v2/policies/blobs/{}", digest(case.item_text("3")));
    registry.put(&blob, case.item_text("tampered"));
    case.refresh("all");
    case.fetched_is(&set, "VerificationFailed", "a layer has the digest");
    case.state_is(&set, "Ready", "");

    case.replace_entry(&set, &entry.with(json!({"digest": first})));
    case.await_item("1");
}

#[test]
fn a_url_gives_yaml_or_an_archive_that_has_its_digest() {
    let server = OriginServer::start();
    let (case, _daemon) = Case::fetching_from(&[&server]);
    let publish = |path: &str, content: Vec<u8>| {
        let url = format!("{}{path}", server.url());
        let entry = json!({"kind": "URL", "name": "web", "url": url, "digest": digest(&content)});
        server.put(path, content);
        entry
    };
    let plain = publish("/install.yaml", case.item_text("1").into());
    let set = case.set_with("web", &plain);
    let output = case.outfitter(&format!("plan -f - {}", server.flag()), &set.to_string());
    assert!(text(&output.stdout).contains("key: "), "{output:?}");
    let set = case.hub.create(&set);
    case.await_item("1");
    case.replace_entry(
        &set,
        &plain.clone().with(json!({"digest": digest("other")})),
    );
    case.fetched_is(
        &set,
        "VerificationFailed",
        "URL web: the file has the digest",
    );

    let chart = publish("/web.tgz", chart_archive("web", "2.0.0", &ITEM));
    case.replace_entry(&set, &chart.clone().with(json!({"path": "web"})));
    case.state_is(&set, "SourceInvalid", "set `release`");
    case.replace_entry(
        &set,
        &chart.with(json!({"release": {"namespace": case.ns}})),
    );
    case.await_item("2.0.0");

    server.redirect("/loop", "/loop");
    let circle = json!({"url": format!("{}/loop", server.url())});
    case.replace_entry(&set, &plain.with(circle));
    case.fetched_is(&set, "NotAllowed", "redirects more than 5 times");
}
