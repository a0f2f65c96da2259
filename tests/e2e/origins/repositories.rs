//! Charts from Helm repositories and ConfigMaps.

use super::*;

#[test]
fn a_range_is_followed_at_its_interval_and_never_steps_down() {
    let repository = HelmRepository::start();
    for version in ["1.9.0", "2.0.0"] {
        repository.publish("web", version, &ITEM);
    }
    let (case, daemon) = Case::fetching_from(&[&repository]);
    let entry = case.web_chart(&repository.url(), "1.x");
    let set = case.create_set("web", &entry.with(json!({"interval": "10s"})));
    case.await_item("1.9.0");
    repository.publish("web", "1.10.0", &ITEM);
    case.await_item("1.10.0");
    case.state_is(&set, "Ready", "");

    repository.edit("web", |all| all.retain(|it| it["version"] != "1.10.0"));
    let checks = fetches(&daemon, "Chart", "Unchanged");
    let stored = case.hub.get(&set);
    eventually(|| fetches(&daemon, "Chart", "Unchanged") > checks + 1);
    assert_eq!(case.hub.get(&set), stored);
    assert_eq!(case.source_status(&set)["version"], "1.10.0");
    assert_eq!(repository.count(".tgz"), 2);
    let history = text(&case.outfitter("history web", "").stdout);
    assert!(
        history.contains("web 1.9.0 (") && history.contains("web 1.10.0 ("),
        "{history}"
    );
}

#[test]
fn with_the_origin_down_a_restart_a_new_cluster_new_values_and_an_old_version_all_work() {
    let repository = HelmRepository::start();
    repository.publish("web", "1.0.0", &ITEM);
    let (case, mut daemon) = Case::fetching_from(&[&repository]);
    let range = case.web_chart(&repository.url(), "1.x");
    let set = case.create_set("web", &range);
    case.await_item("1.0.0");
    case.state_is(&set, "Ready", "");
    repository.publish("web", "1.1.0", &ITEM);
    case.refresh("web");
    case.await_item("1.1.0");

    repository.set_down(true);
    daemon.kill();
    let daemon = case.start_fetching(&[&repository]);
    case.fetched_is(&set, "Unavailable", "answers 503");
    case.state_is(&set, "Ready", "");
    let failing = format!("set_namespace=\"{}\"}} 1", case.ns);
    let failing = format!("outfitter_set_fetch{{reason=\"Unavailable\",set=\"web\",{failing}");
    assert!(daemon.metrics().contains(&failing));
    case.register(case.west);
    eventually_eq(|| case.value(case.west, "item"), "1.1.0");

    let edited = range.with(json!({"release": {"values": {"suffix": "-b"}}}));
    let file = case.set_with("web", &edited).to_string();
    let plan = case.outfitter("plan -f -", &file);
    assert!(text(&plan.stdout).contains("Source web 1.1.0"), "{plan:?}");
    case.replace_entry(&set, &edited);
    case.await_item("1.1.0-b");
    case.replace_entry(&set, &edited.clone().with(json!({"version": "1.0.0"})));
    case.await_item("1.0.0-b");

    case.replace_entry(&set, &edited.with(json!({"version": "1.2.0"})));
    case.state_is(&set, "SourceInvalid", "Chart web: 127.0.0.1");
    case.east.delete(&case.item("item", ""));
    case.await_item("1.0.0-b");
}

#[test]
fn a_version_that_is_published_later_is_found_and_one_that_is_replaced_waits_for_a_refresh() {
    let repository = HelmRepository::start();
    repository.publish("web", "1.0.0", &ITEM);
    let (case, mut daemon) = Case::fetching_from(&[&repository]);
    let set = case.create_set("web", &case.web_chart(&repository.url(), "1.0.0"));
    case.await_item("1.0.0");
    repository.publish("web", "v1.0.1", &ITEM);
    case.replace_entry(&set, &case.web_chart(&repository.url(), "1.0.1"));
    case.await_item("v1.0.1");
    case.state_is(&set, "Ready", "");

    repository.publish(
        "web",
        "v1.0.1",
        &[ITEM[0], ("values.yaml", "suffix: -again")],
    );
    daemon.stop();
    let (requests, writes) = (repository.requests().len(), case.writes());
    let _daemon = case.start_fetching(&[&repository]);
    stays(|| repository.requests().len() == requests && case.writes() == writes);
    case.refresh("web");
    case.await_item("v1.0.1-again");
}

#[test]
fn a_move_to_a_mirror_starts_no_rollout_and_sets_share_a_download() {
    let [first, mirror] = [(); 2].map(|()| HelmRepository::start());
    for repository in [&first, &mirror] {
        repository.publish("web", "1.0.0", &ITEM);
    }
    let (case, _daemon) = Case::fetching_from(&[&first, &mirror]);
    let set = case.create_set("web", &case.web_chart(&first.url(), "1.0.0"));
    case.state_is(&set, "Ready", "");
    let revision = case.hub.get(&set)["status"]["revision"].clone();
    let moved = case.web_chart(&mirror.url(), "1.0.0");
    case.replace_entry(&set, &moved);
    case.fetched_is(&set, "Fetched", "");
    assert_eq!(case.hub.get(&set)["status"]["revision"], revision);

    let elsewhere = json!({"spec": {"clusterSelector": {"matchLabels": {"no": "cluster"}}}});
    let other = case
        .hub
        .create(&case.set_with("other", &moved).with(elsewhere));
    case.fetched_is(&other, "Fetched", "");
    assert_eq!(mirror.count(".tgz"), 1);
}

#[test]
fn what_cannot_be_fetched_is_named_and_a_silent_origin_delays_no_other_set() {
    let [repository, silent, unlisted] = [(); 3].map(|()| HelmRepository::start());
    silent.fall_silent();
    for version in ["1.0.0", "2.0.0", "3.0.0", "4.0.0", "5.0.0"] {
        repository.publish("web", version, &ITEM);
    }
    repository.put("/web-2.0.0.tgz", "tampered");
    repository.put("/web-3.0.0.tgz", vec![0; (8 << 20) + 1]);
    repository.put("/web-4.0.0.tgz", "no archive");
    repository.edit("web", |all| {
        all[3]["digest"] = Value::Null;
        all[4]["urls"][0] = format!("{}/web.tgz", unlisted.url()).into();
    });
    let (case, _daemon) = Case::fetching_from(&[&repository, &silent]);
    let waiting = case.create_set("waiting", &case.web_chart(&silent.url(), "1.0.0"));
    let good = case.web_chart(&repository.url(), "1.0.0");
    let set = case.create_set("web", &good);
    case.await_item("1.0.0");
    case.fetched_is(&waiting, "Fetching", "Chart web");
    case.state_is(&waiting, "Progressing", "Chart web is being fetched");

    let secured = format!("https://{}", unlisted.host());
    for (change, reason, words) in [
        (json!({"chart": "other"}), "NotFound", "has no chart other"),
        (json!({"version": "9.x"}), "NotFound", "matches 9.x"),
        (
            json!({"version": "2.0.0"}),
            "VerificationFailed",
            "should have sha256:",
        ),
        (
            json!({"digest": digest("other")}),
            "VerificationFailed",
            "should have sha256:",
        ),
        (json!({"version": "3.0.0"}), "NotAllowed", "limit of 8 MiB"),
        (
            json!({"version": "4.0.0"}),
            "VerificationFailed",
            "Chart web: ",
        ),
        (json!({"version": "5.0.0"}), "NotAllowed", &unlisted.flag()),
        (json!({"url": secured}), "NotAllowed", "loopback"),
    ] {
        case.replace_entry(&set, &good.clone().with(change));
        case.fetched_is(&set, reason, words);
        case.state_is(&set, "SourceInvalid", words);
    }
    assert_eq!(case.value(case.east, "item"), "1.0.0");
    assert!(unlisted.requests().is_empty());
}

#[test]
fn only_a_url_below_an_allowed_prefix_is_fetched() {
    let repository = HelmRepository::start();
    let case = Case::new();
    let prefix = format!("--allow-source={}/team", repository.url());
    let _daemon = case.start(&[&repository.flag(), &prefix]);
    let entry = |path| case.web_chart(&format!("{}/{path}", repository.url()), "1.0.0");
    let set = case.create_set("web", &entry("teams"));
    case.fetched_is(&set, "NotAllowed", "--allow-source");
    assert!(repository.requests().is_empty());
    case.replace_entry(&set, &entry("team/charts"));
    case.fetched_is(&set, "NotFound", "answers 404 when asked for the index");
}

#[test]
fn an_index_that_is_larger_than_any_download_may_be_is_read() {
    let repository = HelmRepository::start();
    repository.publish("web", "1.0.0", &ITEM);
    let other = json!({"version": "1.0.0", "description": "word ".repeat(2000)});
    repository.edit("another", |all| all.resize(1000, other));
    let (case, _daemon) = Case::fetching_from(&[&repository]);
    case.create_set("web", &case.web_chart(&repository.url(), "1.0.0"));
    case.await_item("1.0.0");
}

#[test]
fn a_chart_and_its_values_come_from_config_maps() {
    let (case, _daemon) = Case::fetching_from(&[]);
    let packed = |archive: &[u8]| json!({"binaryData": {"web.tgz": base64(archive)}});
    let chart = config_map(case.ns, "web", Value::Null);
    let chart = (case.hub).create(&chart.with(packed(&chart_archive("web", "1.0.0", &ITEM))));
    let values_from = [json!({"kind": "ConfigMap", "name": "values"})];
    let release = json!({"namespace": case.ns, "valuesFrom": values_from});
    let entry = json!({"kind": "ConfigMap", "name": "web", "release": release});
    let set = case.create_set("web", &entry);
    case.state_is(
        &set,
        "SourceInvalid",
        "its values in ConfigMap values: it does not exist",
    );
    let values = (case.hub).create(&config_map(case.ns, "values", json!({"other": ""})));
    case.state_is(&set, "SourceInvalid", "there is no key values.yaml");
    (case.hub).patch(&values, &json!({"data": {"values.yaml": "suffix: -a"}}));
    case.await_item("1.0.0-a");
    eventually_eq(|| case.source_status(&set)["version"].clone(), "1.0.0");
    assert!(case.hub.condition(&set, "Fetched").is_null());

    case.hub.patch(&chart, &packed(b"no archive"));
    case.state_is(&set, "SourceInvalid", "ConfigMap web: ");
}
