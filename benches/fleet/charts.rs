//! Charts.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::estate::{Estate, objects};
use crate::resource_sets::{addons, distant, register, start};
use crate::scale::writes_since;
use lab::manifests::{With, addon_set, base64, cluster, labels, object, source, stream};
use lab::origins::{HelmRepository, chart_archive};
use lab::{Daemon, Lab, eventually_eq, eventually_within, in_parallel, run, text, tool};

const RENDERINGS: &str = r#"outfitter_cache_lookups_total{cache="chart",result="miss"}"#;
const PASSWORD: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
    data: {password: {{ randAlphaNum 16 | b64enc | quote }} }";

/// Charts to clusters at a 50 ms round trip, beside helm. Each side gets new clusters. No Pod runs
/// on them, so both skip hooks.
pub fn distant_charts() {
    let archives = archives();
    for size in crate::sizes(&[4]) {
        let ours = with_outfitter(size, &archives);
        let helm = with_helm(size, &archives);
        println!("  {} charts to {size} clusters: {ours:.1?}", archives.len());
        let ratio = helm.div_duration_f64(ours);
        println!("    helm: {helm:.1?}; Outfitter is {ratio:.1} times faster");
    }
}

/// The archives in `$CHARTS`, or else five charts of the addons.
pub fn archives() -> Vec<Vec<u8>> {
    let Some(folder) = crate::setting("CHARTS") else {
        let chart = |(number, text): (usize, &String)| {
            chart_archive(
                &format!("chart{number}"),
                "1.0.0",
                &[("templates/all.yaml", text)],
            )
        };
        return addons().iter().take(5).enumerate().map(chart).collect();
    };
    let files = std::fs::read_dir(folder).unwrap();
    let mut paths: Vec<PathBuf> = files.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|it| std::fs::read(it).unwrap()).collect()
}

/// From labelling the Clusters until every binding says that every object has landed.
fn with_outfitter(size: usize, archives: &[Vec<u8>]) -> Duration {
    let lab = Lab::new();
    let [hub] = lab.planes(["hub"]);
    let (members, links) = distant(&lab, size);
    let _daemon = start(&hub);
    for (member, link) in members.iter().zip(&links) {
        let kubeconfig = link.carry(member.kubeconfig("daemon"));
        register(&hub, &member.name, &kubeconfig, false);
    }
    for (number, archive) in archives.iter().enumerate() {
        let name = format!("chart{number}");
        let data = json!({"binaryData": {"chart.tgz": base64(archive)}});
        hub.create(&object("v1", "ConfigMap", "default", &name).with(data));
        let release = json!({"namespace": name, "skipHooks": true});
        let spec = json!({"resources": [{"kind": "ConfigMap", "name": name, "release": release}]});
        let set = hub.create(&addon_set("default", &name, &[], spec));
        eventually_eq(
            || hub.condition(&set, "Ready")["reason"].clone(),
            "NoClusters",
        );
    }

    let began = Instant::now();
    in_parallel(size, |index| {
        let selected = labels(json!({"addons": "yes"}));
        hub.patch(&cluster("default", &members[index].name), &selected);
    });
    let installed = || -> usize {
        let bindings = hub.list(&object(
            "outfitter.dev/v1alpha1",
            "AddonSetBinding",
            "default",
            "",
        ));
        let count = |it: &Value| it["spec"].to_string().matches("\"installed\":true").count();
        bindings.iter().map(count).sum()
    };
    eventually_within(Duration::from_mins(10), installed, size * archives.len());
    began.elapsed()
}

/// One chart after the other, on all clusters at once.
fn with_helm(size: usize, archives: &[Vec<u8>]) -> Duration {
    let lab = Lab::new();
    let (members, links) = distant(&lab, size);
    let file = |number: usize| lab.dir.join(format!("chart{number}.tgz"));
    for (number, archive) in archives.iter().enumerate() {
        std::fs::write(file(number), archive).unwrap();
    }
    let helm = tool("helm");
    let began = Instant::now();
    in_parallel(size, |index| {
        let kubeconfig = links[index].carry(members[index].kubeconfig("helm"));
        let kubeconfig = lab.write(&format!("helm{index}"), &kubeconfig.to_string());
        for number in 0..archives.len() {
            let name = format!("chart{number}");
            let mut install = Command::new(&helm);
            install.args(["install", &name]).arg(file(number));
            install.args(["-n", &name, "--create-namespace", "--no-hooks"]);
            let output = run(install.arg("--kubeconfig").arg(&kubeconfig), "");
            assert!(output.status.success(), "{}", text(&output.stderr));
        }
    });
    began.elapsed()
}

/// Thirty objects to simulated clusters: as plain manifests, and as a chart from a repository.
pub fn equal_charts() {
    for size in crate::sizes(&[1000]) {
        let plain = {
            let estate = Estate::without_sets(size);
            let listed = source("default", "plain", &Vec::from_iter(&thirty_objects()));
            let listed = estate.hub.create(&listed);
            let spec = json!({"strategy": "Enforce"});
            let set = (estate.hub).create(&addon_set("default", "plain", &[&listed], spec));
            let daemon = estate.start();
            estate.await_done(&set);
            daemon.peak_memory()
        };
        let (_estate, repository, daemon) = with_chart(size, "");
        let requests = repository.requests();
        let downloads = requests
            .iter()
            .filter(|it| it.path.contains(".tgz"))
            .count();
        println!(
            "  {size} simulated clusters: {downloads} downloads, {} renderings, peak {:.0} MiB",
            daemon.metric(RENDERINGS),
            daemon.peak_memory()
        );
        println!("    as plain manifests: {plain:.0} MiB");
    }
}

/// What a restart costs when each cluster has a password of its own.
pub fn restart() {
    for size in crate::sizes(&[1000]) {
        let (estate, repository, mut daemon) = with_chart(size, PASSWORD);
        estate.await_rest(&daemon);
        report(&format!("{size} simulated clusters"), &daemon);
        daemon.stop();
        let written = estate.writes();
        let daemon = Daemon::start(&estate.hub, "daemon", &[&repository.flag()]);
        estate.await_rest(&daemon);
        report(
            &format!("  restart, {} writes", writes_since(&estate, written)),
            &daemon,
        );

        let lost = &thirty_objects()[0];
        estate.members[0].delete(lost);
        lab::eventually(|| !estate.members[0].get(lost).is_null());
        report("  after one repair", &daemon);
    }
}

fn report(title: &str, daemon: &Daemon) {
    println!(
        "  {title}: {} renderings, CPU {:.1?}, peak {:.0} MiB",
        // The sum of no series is -0.
        daemon.metric(RENDERINGS).abs(),
        daemon.cpu(),
        daemon.peak_memory()
    );
}

fn thirty_objects() -> Vec<Value> {
    (0..3).flat_map(|number| objects(number, 0)).collect()
}

/// A fleet that has a chart of those objects and of one `more` template.
fn with_chart(size: usize, more: &str) -> (Estate, HelmRepository, Daemon) {
    let estate = Estate::without_sets(size);
    let repository = HelmRepository::start();
    let all = stream(&Vec::from_iter(&thirty_objects()));
    let files = [("templates/all.yaml", &*all), ("templates/more.yaml", more)];
    repository.publish("addon", "1.0.0", &files);
    let entry = json!({
        "kind": "Chart", "name": "addon", "url": repository.url(), "version": "1.0.0",
        "release": {"namespace": "kube-system"},
    });
    let spec = json!({"strategy": "Enforce", "resources": [entry]});
    let set = (estate.hub).create(&addon_set("default", "addon", &[], spec));
    let daemon = Daemon::start(&estate.hub, "daemon", &[&repository.flag()]);
    estate.await_done(&set);
    (estate, repository, daemon)
}
