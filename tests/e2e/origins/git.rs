//! Folders of Git repositories.

use super::*;

fn git_entry(server: &GitServer, version: &str) -> Value {
    json!({"kind": "Git", "name": "base", "url": server.url(), "version": version})
}

#[test]
fn a_kustomization_is_built_and_a_commit_that_changes_no_output_starts_nothing() {
    let server = GitServer::start();
    let (case, _daemon) = Case::fetching_from(&[&server]);
    server.commit(&[
        (".gitattributes", "base export-ignore"),
        ("base/item.yaml", &case.item_text("1")),
        ("base/kustomization.yaml", "resources: [item.yaml]"),
        ("prod/kustomization.yaml", "resources: [../base]"),
    ]);
    let target = server.git("hash-object -w .gitattributes");
    server.git(&format!(
        "update-index --add --cacheinfo 120000,{},dangling",
        target.trim()
    ));
    server.git("commit -m link");
    let entry = git_entry(&server, "main").with(json!({"path": "prod"}));
    let set = case.create_set("base", &entry);
    case.await_item("1");
    case.state_is(&set, "Ready", "");
    let revision = case.hub.get(&set)["status"]["revision"].clone();

    let unrelated = server.commit(&[("README", "words")]);
    case.refresh("base");
    eventually_eq(|| case.source_status(&set)["commit"].clone(), unrelated);
    assert_eq!(case.hub.get(&set)["status"]["revision"], revision);

    server.commit(&[("base/kustomization.yaml", "resources: [gone.yaml]")]);
    case.refresh("base");
    case.fetched_is(&set, "VerificationFailed", "gone.yaml");
    server.git("revert --no-edit HEAD");
    server.commit(&[("base/item.yaml", &case.item_text("2"))]);
    case.await_item("2");
}

#[test]
fn a_name_matches_exactly_and_one_that_is_both_a_branch_and_a_tag_changes_nothing() {
    let server = GitServer::start();
    let (case, _daemon) = Case::fetching_from(&[&server]);
    let commit = |value| server.commit(&[("item.yaml", &case.item_text(value))]);
    let oldest = commit("0");
    let tagged = commit("1");
    server.git("tag -a -m words autumn");
    commit("2");
    server.git("tag autumn-2");
    server.git("branch old/autumn");
    let set = case.create_set("base", &git_entry(&server, "autumn"));
    case.await_item("1");
    eventually_eq(|| case.source_status(&set)["commit"].clone(), tagged);

    server.git("branch autumn");
    case.refresh("base");
    case.fetched_is(&set, "NotFound", "both a branch and a tag");
    case.state_is(&set, "Ready", "");
    assert_eq!(case.value(case.east, "item"), "1");
    case.replace_entry(&set, &git_entry(&server, "refs/heads/autumn"));
    case.await_item("2");
    case.replace_entry(&set, &git_entry(&server, &oldest));
    case.await_item("0");
    case.replace_entry(&set, &git_entry(&server, &"1".repeat(40)));
    case.fetched_is(&set, "NotFound", "no branch, tag or commit");
}

#[test]
fn a_chart_comes_from_a_private_repository_and_no_redirect_is_followed() {
    let (server, elsewhere) = (GitServer::start(), OriginServer::start());
    let about = "{apiVersion: v2, name: web, version: 1.0.0}";
    server.commit(&[
        ("web/Chart.yaml", about),
        ("web/templates/a.yaml", ITEM[0].1),
        ("web/.helmignore", "*.md\ndrafts/"),
        ("web/templates/README.md", "no: manifest"),
        ("web/templates/drafts/b.yaml", "no: manifest"),
    ]);
    server.require_login("me", "right");
    let authority = server.use_tls("127.0.0.1");
    let (case, _daemon) = Case::fetching_from(&[&server, &elsewhere]);
    let login = (case.hub).create(&case.credentials(json!({"username": "me", "password": "no"})));
    let chart = json!({"path": "web", "release": {"namespace": case.ns}});
    let entry = git_entry(&server, "main").with(chart).with(with_login());
    let set = case.create_set("base", &entry);
    case.fetched_is(&set, "Unavailable", "certificate");
    (case.hub).patch(&login, &case.credentials(json!({"ca.crt": authority})));
    case.fetched_is(&set, "Unauthorized", "valid username and password");
    (case.hub).patch(&login, &case.credentials(json!({"password": "right"})));
    case.await_item("1.0.0");

    server.redirect("/", &format!("{}/", elsewhere.url()));
    case.refresh("base");
    case.fetched_is(&set, "NotAllowed", "redirects");
    assert!(elsewhere.requests().is_empty());
}
