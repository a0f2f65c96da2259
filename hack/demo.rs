//! `make demo` and `make demo-stop`: a hub and three workload clusters on loopback, with a sample
//! addon delivered.

#![allow(
    clippy::unwrap_used,
    reason = "the demo stops at the first thing that goes wrong"
)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use lab::manifests::{ADDONS, NAMESPACED, With, cluster, kubeconfig_secret, labels, object};
use lab::origins::chart_archive;
use lab::{
    Api, Daemon, Kubelet, Lab, Plane, Process, Prometheus, binary, cli, eventually, eventually_eq,
    program, text,
};
use serde_json::json;

fn main() {
    std::env::set_current_dir(env!("CARGO_MANIFEST_DIR")).unwrap();
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join(".demo");
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((command, kubeconfigs)) if command == "kubelets" => run_kubelets(kubeconfigs),
        Some((command, _)) if command == "stop" => {
            if stop(&dir) {
                println!("The demo has stopped, and its files are gone.");
            } else {
                println!("The demo is not running.");
            }
        }
        _ => {
            stop(&dir);
            start(dir);
        }
    }
}

/// Gives the clusters their kubelets, in a second process of this program, since they must outlive
/// the first.
fn spawn_kubelets(lab: &Arc<Lab>, members: &[Plane]) -> Process {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .arg("kubelets")
        .args(members.iter().map(|member| &member.admin_kubeconfig));
    Process::spawn(lab, "kubelets".into(), &mut command)
}

/// Runs until the lab's janitor ends the process.
fn run_kubelets(kubeconfigs: &[String]) {
    let kubelets: Vec<_> = kubeconfigs
        .iter()
        .map(|path| Kubelet::start(Api::from_kubeconfig(Path::new(path))))
        .collect();
    for kubelet in &kubelets {
        kubelet.add_node("node-1", json!({}));
    }
    loop {
        std::thread::park();
    }
}

fn start(dir: PathBuf) {
    println!("Starting a management cluster and three workload clusters...");
    let lab = Lab::at(dir);
    let [hub, members @ ..] = lab.planes(["hub", "amber", "birch", "cedar"]);
    hub.install(&Plane::crds(&["--all"]));
    std::thread::scope(|scope| {
        for plane in members.iter().chain([&hub]) {
            scope.spawn(|| plane.start_controllers());
        }
    });
    let kubelets = spawn_kubelets(&lab, &members);
    let daemon = Daemon::start(&hub, "outfitter", &["--enable-compositions"]);
    for (member, greeter) in members.iter().zip(["enabled", "enabled", "disabled"]) {
        hub.create(&kubeconfig_secret(
            "default",
            &member.name,
            &member.kubeconfig("outfitter"),
        ));
        hub.create(
            &cluster("default", &member.name)
                .with(labels(json!({"addons": null, "greeter": greeter}))),
        );
    }

    show(&hub, "get clusters --show-labels");
    show(&hub, "apply -f config/samples/resource-set.yaml");
    let set = object(ADDONS, "ClusterResourceSet", "default", "node-greeter");
    eventually_eq(
        || hub.condition(&set, "ResourcesApplied")["reason"].clone(),
        "Applied",
    );
    show(&hub, "get clusterresourcesets,clusterresourcesetbindings");
    for member in &members[..2] {
        member.await_rollout(&object(
            "apps/v1",
            "DaemonSet",
            "greeter-system",
            "node-greeter",
        ));
    }
    for member in &members {
        show(member, "get daemonsets --all-namespaces");
    }

    show(&hub, "apply -f config/samples/object.yaml");
    eventually_eq(
        || {
            hub.condition(&object(NAMESPACED, "Object", "default", "motd"), "Ready")["status"]
                .clone()
        },
        "True",
    );
    show(&hub, "get objects.kubernetes.m.crossplane.io");
    show(&members[2], "get configmap motd --namespace kube-public");

    show_addon_set(&hub, &members[0]);
    if cfg!(target_os = "linux") {
        show_chart(&hub, &members);
        show_claim(&hub, &members[1]);
    }
    show_outfitter(&hub, "status");
    if std::env::var("PROMETHEUS").is_ok_and(|wanted| !wanted.is_empty()) {
        println!(
            "\nPrometheus scrapes the daemon: http://127.0.0.1:{}",
            Prometheus::start(&lab, &daemon).port
        );
    }

    explain_how_to_explore(&lab, &daemon);
    // Dropping these would end their processes.
    std::mem::forget((daemon, kubelets, hub, members));
    lab.detach();
}

fn explain_how_to_explore(lab: &Lab, daemon: &Daemon) {
    for (name, path) in [
        ("kubectl", program("kubectl")),
        ("outfitter", binary().into()),
        ("kubectl-outfitter", binary().into()),
    ] {
        std::os::unix::fs::symlink(path, lab.dir.join(name)).unwrap();
    }
    println!(
        "\nThe controllers are real. The nodes run nothing, and only report on their Pods. To explore:\n\n  \
         export PATH=\"$PWD/.demo:$PATH\" KUBECONFIG=\"$PWD/.demo/hub.kubeconfig\"\n  \
         outfitter status --cluster cedar\n  \
         kubectl label cluster cedar greeter=enabled --overwrite\n  \
         kubectl --kubeconfig .demo/cedar.kubeconfig get pods -A\n  \
         kubectl describe clusterresourceset node-greeter\n  \
         curl -s 127.0.0.1:{}/metrics | grep ^outfitter_\n  \
         tail -f .demo/{}\n\n\
         To stop everything and remove its files:\n\n  make demo-stop",
        daemon.metrics_port,
        daemon.log_file().file_name().unwrap().display(),
    );
}

/// Drift, and a revision that never becomes healthy.
fn show_addon_set(hub: &Plane, canary: &Plane) {
    let set = object("outfitter.dev/v1alpha1", "AddonSet", "default", "echo");
    let app = object("apps/v1", "Deployment", "echo", "echo");
    let motd = object("v1", "ConfigMap", "echo", "echo");
    let image = || canary.get(&app)["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    let await_reason =
        |reason: &str| eventually_eq(|| hub.condition(&set, "Ready")["reason"].clone(), reason);
    show(hub, "label clusters --all echo=enabled");
    show(hub, "label cluster amber ring=canary");
    show(hub, "apply -f config/samples/addon-set.yaml");

    await_reason("Ready");
    show(hub, "get addonsets");

    println!("\nSomeone edits an object on a workload cluster, and it is put back.");
    let before = canary.get(&motd)["data"].clone();
    show(
        canary,
        r#"patch configmap echo -n echo -p {"data":{"greeting":"edited"}}"#,
    );
    eventually_eq(|| canary.get(&motd)["data"].clone(), before);
    eventually(|| {
        hub.list(&object("v1", "Event", "default", ""))
            .iter()
            .any(|it| it["reason"] == "DriftRepaired")
    });
    show(
        hub,
        "get events --field-selector reason=DriftRepaired -o custom-columns=EVENT:.message",
    );

    println!(
        "\nA new revision has an image that cannot be pulled. The canary has 10 s to become healthy."
    );
    let sample = std::fs::read_to_string("config/samples/addon-set.yaml").unwrap();
    let good = image();
    hub.lab.write(
        "broken.yaml",
        &sample
            .replace("echo:1.0", "echo:broken")
            .replace("timeout: 5m", "timeout: 10s"),
    );
    show_outfitter(hub, "plan -f .demo/broken.yaml");
    show(hub, "apply -f .demo/broken.yaml");
    eventually(|| image() != good && hub.get(&set)["status"]["stage"] == "canary");
    eventually(|| {
        let pods = canary.list(&object("v1", "Pod", "echo", ""));
        json!(pods).to_string().contains("ImagePullBackOff")
    });
    show(canary, "get pods -n echo");
    show(hub, "get addonsets");
    eventually_eq(image, good);
    eventually(|| hub.get(&set)["status"]["ready"] == 3);
    await_reason("RolledBack");
    show_outfitter(hub, "history echo");
    canary.await_rollout(&app);
    show(canary, "get replicasets -n echo");
}

/// A chart that makes a password, which each cluster gets for itself and keeps.
fn show_chart(hub: &Plane, members: &[Plane]) {
    println!("\nA Helm chart is rendered for each cluster, with a password of its own.");
    let template = "{apiVersion: v1, kind: Secret, metadata: {name: login}, \
        data: {password: {{ randAlphaNum 12 | b64enc }} } }";
    let archive = chart_archive("login", "1.0.0", &[("templates/secret.yaml", template)]);
    std::fs::write(hub.lab.dir.join("login-1.0.0.tgz"), archive).unwrap();
    let pack =
        "pack login --selector echo=enabled --strategy Enforce --chart .demo/login-1.0.0.tgz";
    println!("\n$ outfitter {pack} > .demo/login.yaml");
    let packed = cli(&pack.split(' ').collect::<Vec<_>>());
    hub.lab.write("login.yaml", &text(&packed.stdout));
    show(hub, "apply --server-side -f .demo/login.yaml");
    show(
        hub,
        "wait addonset login --for=condition=Ready --timeout=2m",
    );
    for member in members {
        show(
            member,
            "get secret login -o custom-columns=PASSWORD:.data.password",
        );
    }
}

fn show_claim(hub: &Plane, member: &Plane) {
    let claim = object(
        "platform.example.org/v1",
        "Monitoring",
        "shop",
        "monitoring",
    );
    println!("\nA platform team offers the kind Monitoring, and the team `shop` claims it.");
    show(hub, "apply -f config/samples/composition.yaml");
    show(hub, "wait xrd --all --for=condition=Offered --timeout=2m");
    show(hub, &format!("label cluster {} team=shop", member.name));
    show(hub, "create namespace shop");
    show(hub, "apply -n shop -f config/samples/claim.yaml");

    eventually_eq(|| hub.condition(&claim, "Ready")["status"].clone(), "True");
    show(hub, "get -n shop monitorings,secrets");
}

fn show_outfitter(hub: &Plane, arguments: &str) {
    let kubeconfig = format!("--kubeconfig={}", hub.admin_kubeconfig.display());
    println!("\nhub$ outfitter {arguments}");
    print!(
        "{}",
        text(
            &cli(&arguments
                .split(' ')
                .chain([&*kubeconfig])
                .collect::<Vec<_>>())
            .stdout
        )
    );
}

fn show(plane: &Plane, arguments: &str) {
    let output = plane.kubectl(&arguments.split(' ').collect::<Vec<_>>(), "");
    println!("\n{}$ kubectl {arguments}", plane.name);
    print!(
        "{}",
        if output.is_empty() {
            "No resources found\n"
        } else {
            &output
        }
    );
}

/// Asks the lab's janitor to end its processes, and waits for the hub to go. Says whether it was
/// there.
fn stop(dir: &Path) -> bool {
    let hub = std::fs::read(dir.join("hub.kubeconfig"))
        .ok()
        .and_then(|text| {
            let kubeconfig: serde_json::Value = serde_json::from_slice(&text).ok()?;
            Some(
                kubeconfig["clusters"][0]["cluster"]["server"]
                    .as_str()?
                    .trim_start_matches("https://")
                    .to_owned(),
            )
        });
    let answers = || {
        hub.as_ref()
            .is_some_and(|address| std::net::TcpStream::connect(address).is_ok())
    };
    let was_running = answers() && std::fs::remove_file(dir.join("running")).is_ok();
    eventually(|| !was_running || !answers());
    // After a reboot there are files and no janitor.
    drop(std::fs::remove_dir_all(dir));
    was_running
}
