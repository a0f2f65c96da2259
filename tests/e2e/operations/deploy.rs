//! The shipped manifests, on a real API server.

use std::process::Command;

use crate::case::*;

const SYSTEM: &str = "outfitter-system";

fn helm(arguments: &[&str]) -> Vec<Value> {
    let output = Command::new(tool("helm"))
        .args(["template", "outfitter", "deploy/chart", "-n", SYSTEM])
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    documents(&output.stdout)
}

fn kustomize(directory: &str) -> Vec<Value> {
    documents(
        &Command::new(program("kubectl"))
            .args(["kustomize", directory])
            .output()
            .unwrap()
            .stdout,
    )
}

fn with_compositions() -> Vec<Value> {
    // kustomize takes only relative paths.
    let overlay = tempfile::tempdir().unwrap();
    let [base, component] = ["standalone", "compositions"].map(|it| {
        format!(
            "{}{}/deploy/{it}",
            "../".repeat(16),
            env!("CARGO_MANIFEST_DIR")
        )
    });
    std::fs::write(
        overlay.path().join("kustomization.yaml"),
        json!({"resources": [base], "components": [component]}).to_string(),
    )
    .unwrap();
    kustomize(overlay.path().to_str().unwrap())
}

fn of_kind(objects: &[Value], kind: &str) -> Value {
    find(&json!(objects), "kind", kind)
}

/// The Namespace aside, which Helm leaves to `--create-namespace`.
fn comparable(objects: Vec<Value>) -> Vec<String> {
    let mut objects: Vec<_> = objects
        .into_iter()
        .filter(|it| it["kind"] != "Namespace")
        .map(|it| it.to_string())
        .collect();
    objects.sort();
    objects
}

#[test]
fn the_chart_gives_what_each_kustomization_gives() {
    let standalone = comparable(kustomize("deploy/standalone"));
    assert!(standalone.len() > 15 && standalone == comparable(helm(&["--include-crds"])));
    let beside = kustomize("deploy/cluster-api");
    assert_eq!(
        pluck(
            &beside
                .iter()
                .map(|it| it["spec"].clone())
                .filter(|it| it["names"].is_object())
                .collect(),
            "group"
        ),
        ["outfitter.dev"; 2]
    );
    assert_eq!(
        comparable(beside),
        comparable(
            [
                helm(&["--set", "resourceSets=handed-over"]),
                Plane::crds(&["addon-sets"])
            ]
            .concat()
        )
    );
    assert!(
        comparable(with_compositions())
            == comparable(helm(&[
                "--include-crds",
                "--set",
                "compositions.enabled=true"
            ]))
    );

    let tuned = helm(&[
        "--set",
        "serviceMonitor.enabled=true,serviceMonitor.labels.team=a,objects=false,extraArgs={--poll=1m}",
    ]);
    assert_eq!(
        of_kind(&tuned, "ServiceMonitor")["metadata"]["labels"]["team"],
        "a"
    );
    let arguments =
        &of_kind(&tuned, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_eq!(
        (&arguments[2], &arguments[4]),
        (&json!("--objects=off"), &json!("--poll=1m"))
    );
}

#[test]
fn the_charts_values_become_the_flags_of_a_fleet() {
    let objects = helm(&[
        "--set=fleetNamespaces={a},identityNamespaces={b},defaultServiceAccount=c",
        r#"--set-json=clusterProfileProviders=[{"name": "d", "execConfig": {"command": "/d"}}]"#,
    ]);
    let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
    let mount = find(&pod["containers"][0]["volumeMounts"], "name", "providers");
    let folder = mount["mountPath"].as_str().unwrap();
    assert_eq!(
        pod["containers"][0]["args"].as_array().unwrap()[4..],
        [
            "--fleet-namespace=a",
            "--default-service-account=c",
            "--identity-namespace=b",
            &format!("--clusterprofile-provider-file={folder}/providers.json"),
        ]
    );
    let file = of_kind(&objects, "ConfigMap")["data"]["providers.json"].take();
    let providers: Value = file.as_str().unwrap().parse().unwrap();
    assert_eq!(providers["providers"][0]["name"], "d");
}

#[test]
fn roles_have_no_wildcard_and_only_the_sets_move() {
    let objects = with_compositions();
    assert!(objects.iter().all(|it| {
        !["*", "escalate", r#""bind""#]
            .iter()
            .any(|word| it["rules"].to_string().contains(word))
    }));
    let moved = objects
        .iter()
        .filter(|it| it["metadata"]["labels"]["clusterctl.cluster.x-k8s.io"].is_string());
    assert_eq!(
        pluck(
            &moved.map(|crd| crd["spec"]["names"].clone()).collect(),
            "kind"
        ),
        [
            "AddonSet",
            "AddonSetBinding",
            "ClusterResourceSet",
            "ClusterResourceSetBinding"
        ]
    );
}

/// Runs the Deployment's container as a kubelet would: its arguments, its user and its service
/// account's files.
#[cfg(target_os = "linux")]
fn run_pod(hub: &Plane, pod: &Value) -> Daemon {
    let token = hub.kubectl(
        &[
            "create",
            "token",
            pod["serviceAccountName"].as_str().unwrap(),
            "-n",
            SYSTEM,
        ],
        "",
    );
    let script = r#"mount -t tmpfs none /var/run && files=/var/run/secrets/kubernetes.io/serviceaccount && mkdir -p $files &&
                    cp ca.crt $files && printf %s "$1" >$files/token && printf %s "$2" >$files/namespace &&
                    user=$3 && shift 3 && exec unshare --user --map-user="$user" --map-group="$user" "$@""#;
    let mut command = Command::new("unshare");
    command.args([
        "--user",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "pod",
        token.trim(),
        SYSTEM,
    ]);
    command
        .arg(pod["securityContext"]["runAsUser"].to_string())
        .arg(binary());
    command.args(
        pod["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_str().unwrap()),
    );
    command
        .env_clear()
        .env("PATH", std::env::var("PATH").unwrap())
        .env("HOME", "/nonexistent");
    command.env("OUTFITTER_KCL_PYTHON", kcl_python());
    command
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", hub.port.to_string());
    Daemon::launch(&hub.lab, command).ready()
}

#[test]
#[cfg(target_os = "linux")]
fn the_standalone_deployment_works_with_its_own_account_and_uninstalls_without_a_loss() {
    let case = Case::with_own_hub(&[]);
    let Case { hub, east, ns, .. } = case;
    hub.kubectl(
        &[
            "apply",
            "--server-side",
            "--warnings-as-errors",
            "-k",
            "deploy/standalone",
        ],
        "",
    );
    hub.kubectl(
        &["wait", "--for=condition=Established", "crds", "--all"],
        "",
    );
    hub.start_controllers();
    let template =
        hub.get(&workload("Deployment", SYSTEM, "outfitter"))["spec"]["template"].clone();
    // The namespace enforces the restricted profile.
    hub.create(&object("v1", "Pod", SYSTEM, "admitted").with(template.clone()));
    let daemon = run_pod(hub, &template["spec"]);

    case.register(east);
    let set = case.publish("base", RECONCILE, &[&case.item("from-set", "1")]);
    eventually_eq(|| case.owners(&source(ns, "base", &[])), ["base"]);
    let origin = hub.create(&secret(ns, "origin", "key", "1"));
    let account = hub.create(&object("v1", "ServiceAccount", ns, "a"));
    hub.create(&provider_config(ns, ns, "east"));
    let referring = |name: &str, to: &Value| {
        let referent = json!({"apiVersion": "v1", "kind": to["kind"], "namespace": ns, "name": to["metadata"]["name"]});
        let spec = json!({"references": [{"dependsOn": referent}], "writeConnectionSecretToRef": {"namespace": ns, "name": name}});
        hub.create(&managed(name, ns, &case.item(name, "1")).with(json!({"spec": spec})))
    };
    let observed =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": ns, "selector": {}});
    let spec = json!({"spec": {"observeObjects": observed, "providerConfigRef": {"name": ns}}});
    referring("from-object", &origin);
    hub.kubectl(
        &[
            "wait",
            "--for=condition=ResourcesApplied",
            "--timeout=2m",
            "-n",
            ns,
            "clusterresourceset/base",
        ],
        "",
    );
    hub.create(&object(CLUSTER_SCOPED, "ObservedObjectCollection", "", "all").with(spec));
    let kinds = ["objects", "providerconfigs", "observedobjectcollections"]
        .map(|it| format!("{it}.kubernetes.crossplane.io"));
    hub.kubectl(
        &[
            "wait",
            "--for=condition=Ready",
            "--timeout=2m",
            "--all",
            &kinds.join(","),
        ],
        "",
    );
    eventually(|| {
        hub.kubectl(&["describe", "-n", ns, "clusterresourceset/base"], "")
            .contains("Applied to 1 of 1 cluster")
    });
    eventually_eq(|| case.owners(&source(ns, "base", &[])), ["base"]);
    let user = format!("system:serviceaccount:{SYSTEM}:outfitter");
    let denied: Vec<_> = hub
        .requests(&user)
        .into_iter()
        .filter(|request| request.code == 403)
        .collect();
    assert!(
        denied.is_empty() && !hub.writes(&user).is_empty(),
        "{denied:?}"
    );

    let forbidden = referring("forbidden", &account);
    let rule = r#"{apiGroups: [""], resources: [serviceaccounts], verbs: [get]} to a ClusterRole with the label outfitter.dev/"#;
    eventually(|| {
        hub.condition(&forbidden, "Synced")["message"]
            .as_str()
            .is_some_and(|it| it.contains(rule))
    });

    hub.kubectl(&["delete", "-k", "config/crds", "--timeout=2m"], "");
    assert!(
        !hub.has(&set)
            && ["from-set", "from-object"]
                .iter()
                .all(|name| case.value(east, name) == "1"),
        "{}",
        daemon.log()
    );
}

#[cfg(target_os = "linux")]
fn apply(hub: &Plane, objects: &[Value]) {
    let manifests = format!("#\n{}", stream(&Vec::from_iter(objects)));
    hub.kubectl(&["apply", "--server-side", "-f", "-"], &manifests);
}

/// Applies the sample's ClusterRole last, and checks that it is the one that the daemon asks for.
#[cfg(target_os = "linux")]
fn offer_the_sample(hub: &Plane) {
    let mut sample = documents(include_bytes!("../../../config/samples/composition.yaml"));
    let definition = of_kind(&sample, "CompositeResourceDefinition");
    let role = of_kind(&sample, "ClusterRole");
    sample.retain(|object| *object != role);
    apply(hub, &sample);
    let offered = || hub.condition(&definition, "Offered");
    eventually_eq(|| offered()["reason"].clone(), "WatchForbidden");
    let advice = offered()["message"].as_str().unwrap().to_owned();
    let (_, advised_role) = advice.split_once("ClusterRole: ").unwrap();
    assert_eq!(advised_role.parse::<Value>().unwrap(), role);

    apply(hub, &[role]);
    eventually_eq(|| offered()["status"].clone(), "True");
}

#[cfg(target_os = "linux")]
fn compose_a_forbidden_kind_and_take_it_back(hub: &Plane) {
    let composite = hub
        .list(&object("platform.example.org/v1", "XMonitoring", "", ""))
        .remove(0);
    let composition = object(
        "apiextensions.crossplane.io/v1",
        "Composition",
        "",
        "monitoring",
    );
    let steps = hub.get(&composition)["spec"]["pipeline"].take();
    let source = "items = [{apiVersion = 'v1', kind = 'Service', metadata = {name = 'a', namespace = 'default'}}]";
    let more = json!({"step": "more", "functionRef": {"name": "function-kcl"}, "input": {"spec": {"source": source}}});
    hub.patch(
        &composition,
        &json!({"spec": {"pipeline": [steps[0], more, steps[1]]}}),
    );
    let synced = || hub.condition(&composite, "Synced");
    eventually(|| {
        synced()["message"]
            .as_str()
            .is_some_and(|it| it.contains("aggregate-to-objects"))
    });
    hub.patch(&composition, &json!({"spec": {"pipeline": steps}}));
    eventually_eq(|| synced()["status"].take(), "True");
}

#[test]
#[cfg(target_os = "linux")]
fn the_sample_claim_delivers_its_addon_under_the_shipped_roles_and_outlasts_an_uninstall() {
    let Case { hub, west, ns, .. } = Case::with_own_hub(&[]);
    apply(hub, &with_compositions());
    hub.kubectl(
        &["wait", "--for=condition=Established", "crds", "--all"],
        "",
    );
    hub.start_controllers();
    let _daemon = run_pod(
        hub,
        &hub.get(&workload("Deployment", SYSTEM, "outfitter"))["spec"]["template"]["spec"],
    );
    hub.patch(
        &hub.register("default", "west", &west.kubeconfig(ns)),
        &labels(json!({"team": ns})),
    );
    offer_the_sample(hub);

    let held_pods = west.kubelet().hold("kube-system");
    hub.kubectl(&["apply", "-n", ns, "-f", "config/samples/claim.yaml"], "");
    let claim = object("platform.example.org/v1", "Monitoring", ns, "monitoring");
    let agent = workload("Deployment", "kube-system", "metrics-agent");
    eventually_eq(
        || hub.condition(&claim, "Ready")["reason"].clone(),
        "Waiting",
    );
    drop(held_pods);
    eventually_eq(
        || {
            json!([
                hub.condition(&claim, "Ready")["status"],
                hub.get(&claim)["status"]["readyClusters"]
            ])
        },
        json!(["True", 1]),
    );
    assert_eq!(
        west.get(&agent)["spec"]["template"]["spec"]["containers"][0]["args"][0],
        "--retention=14d"
    );
    assert!(hub.get(&secret(ns, "monitoring", "", ""))["data"]["endpoint"].is_string());
    // The admission plugin for owner references denies a new kind of owner until it has heard of it.
    let requests = hub.requests(&format!("system:serviceaccount:{SYSTEM}:outfitter"));
    let ever_passed = |uri: &str| requests.iter().any(|it| it.uri == uri && it.code < 300);
    let denied: Vec<_> = requests
        .iter()
        .filter(|it| it.code == 403 && it.verb != "list" && !ever_passed(&it.uri))
        .collect();
    assert!(denied.is_empty(), "{denied:?}");
    compose_a_forbidden_kind_and_take_it_back(hub);

    hub.kubectl(
        &[
            "delete",
            "crd",
            "compositeresourcedefinitions.apiextensions.crossplane.io",
            "--timeout=2m",
        ],
        "",
    );
    let generated = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "",
        "xmonitorings.platform.example.org",
    );
    assert!(
        hub.has(&claim)
            && west.has(&agent)
            && hub.get(&generated)["metadata"]["ownerReferences"].is_null()
    );
}
