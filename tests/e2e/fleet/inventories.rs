//! Targets other than Clusters and configs.

use std::os::unix::fs::PermissionsExt;

use crate::case::*;

const KUBECONFIG_LABEL: &str = "sigs.k8s.io/multicluster-runtime-kubeconfig";

#[test]
fn secrets_are_targets_on_request_and_nothing_is_deleted_when_they_go() {
    let case = Case::new();
    let Case {
        hub,
        east,
        west,
        ns,
    } = case;
    let _daemon = Daemon::start_with_timings(hub, ns, &["-n", ns], "withdrawal-quiet=300ms");
    let argo = case.argo_secret("a", east, json!({"bearerToken": "lab-admin"}));
    let data = json!({"kubeconfig": west.kubeconfig(ns).to_string()});
    let labelled = case.labelled_secret("b", (KUBECONFIG_LABEL, "true"), data);
    let entry = json!({"kind": "ConfigMap", "name": "base", "template": true});
    let spec = json!({"resources": [entry], "onLeave": "Remove", "strategy": "Enforce"});
    let item = case.item("item", "${cluster.kind}");
    let set = case.addons("base", spec, &[&item]);
    case.state_is(&set, "NoClusters", "");

    case.respec(&set, json!({"inventories": ["ArgoCD", "KubeconfigSecret"]}));
    case.state_is(&set, "Ready", "2");
    assert_eq!(
        [east, west].map(|it| case.value(it, "item")),
        ["ArgoCD", "KubeconfigSecret"]
    );
    let status = text(&case.outfitter("status -o wide", "").stdout);
    assert!(
        status.contains("argocd/a") && status.contains("kubeconfigsecret/b"),
        "{status}"
    );
    let edited = source(ns, "base", &[&case.item("item", "2")]).to_string();
    let plan = text(&case.outfitter("plan -f -", &edited).stdout);
    assert!(
        plan.contains("2 to change") && plan.contains("argocd/a"),
        "{plan}"
    );
    assert!(
        hub.writes(ns)
            .iter()
            .all(|it| !it.uri.contains("/secrets/a") && !it.uri.contains("/secrets/b?"))
    );

    hub.delete(&argo);
    hub.patch(&labelled, &labels(json!({KUBECONFIG_LABEL: null})));
    case.state_is(&set, "NoClusters", "");
    stays(|| east.has(&item) && west.has(&item));
}

#[test]
fn a_cluster_changes_its_inventory_and_loses_nothing() {
    let (case, _daemon) = Case::running_with("withdrawal-quiet=300ms");
    let item = case.item("item", "1");
    let spec = json!({"onLeave": "Remove", "strategy": "Enforce"});
    let set = case.ready_addons("base", spec, &[&item]);
    let uid = case.east.get(&item)["metadata"]["uid"].clone();
    case.argo_secret("east", case.east, json!({"bearerToken": "lab-admin"}));
    case.respec(&set, json!({"inventories": ["Cluster", "ArgoCD"]}));
    case.state_is(&set, "Ready", "2");
    eventually(|| {
        ["Duplicate", "argocd/east"]
            .iter()
            .all(|it| case.problems(&set).contains(it))
    });

    case.respec(&set, json!({"inventories": ["ArgoCD"]}));
    eventually(|| {
        case.outfitter("approve base", "");
        !case.addon_binding("east")["spec"]
            .to_string()
            .contains("base")
    });
    assert_eq!(case.east.get(&item)["metadata"]["uid"], uid);
    assert!(!case.problems(&set).contains("Duplicate"));
}

#[test]
fn the_hub_is_a_target_in_an_identity_namespace() {
    let case = Case::new();
    let _daemon = case.start(&[&case.flag("identity-namespace")]);
    let spec = json!({"spec": {"credentials": {"source": "InjectedIdentity"}}});
    let config = object(NAMESPACED, "ProviderConfig", case.ns, "hub").with(spec);
    case.hub
        .create(&config.with(labels(json!({"addons": "yes"}))));
    case.ready_addons("base", json!({}), &[&case.item("item", "1")]);
    assert_eq!(case.value(case.hub, "item"), "1");
}

#[test]
fn a_profile_logs_in_through_its_provider_and_nothing_is_deleted_with_its_crd() {
    let mut profiles = crd("multicluster.x-k8s.io", "ClusterProfile");
    profiles["spec"]["versions"][0]["name"] = "v1alpha1".into();
    let case = Case::with_own_hub(&Plane::crds(&["addon-sets"]));
    let Case { hub, east, ns, .. } = case;
    let script = "#!/bin/sh\nprintf '{\"status\": {\"token\": \"lab-%s\"}}' \"$1\"\n";
    let plugin = hub.lab.write(&format!("{ns}.plugin"), script);
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o755)).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": plugin});
    let provider =
        json!({"name": "lab", "execConfig": exec, "profileSourcedCLIArgsPolicy": "Append"});
    let file = hub.lab.write(
        &format!("{ns}.providers"),
        &json!({"providers": [provider]}).to_string(),
    );
    let flag = format!("--clusterprofile-provider-file={}", file.display());
    let flags = [&flag, &*case.flag("identity-namespace")];
    let _daemon = Daemon::start_with_timings(hub, ns, &flags, "withdrawal-quiet=300ms");
    let item = case.item("item", "1");
    let set = case.addons(
        "base",
        json!({"inventories": ["ClusterProfile"], "onLeave": "Remove"}),
        &[&item],
    );
    case.state_is(&set, "NoClusters", "");

    hub.install(std::slice::from_ref(&profiles));
    let more = json!({"name": "clusterprofiles.multicluster.x-k8s.io/exec/additional-args", "extension": ["admin"]});
    let address = east.kubeconfig("")["clusters"][0]["cluster"].take();
    let offered = json!([{"name": "lab", "cluster": address.with(json!({"extensions": [more]}))}]);
    let profile = object(
        "multicluster.x-k8s.io/v1alpha1",
        "ClusterProfile",
        ns,
        "east",
    );
    let content =
        json!({"metadata": {"labels": {"addons": "yes"}}, "status": {"accessProviders": offered}});
    hub.create(&profile.with(content));
    case.state_is(&set, "Ready", "");

    hub.delete(&profiles);
    case.state_is(&set, "NoClusters", "");
    stays(|| east.has(&item));
}

#[test]
fn the_hub_takes_the_samples() {
    let Case { hub, ns, .. } = Case::new();
    let namespaces = format!("{ns}\n");
    for sample in std::fs::read_dir("config/samples/clusters").unwrap() {
        let sample = std::fs::read_to_string(sample.unwrap().path()).unwrap();
        let sample = sample.replace("platform\n", &namespaces);
        // Its CRD is not ours.
        if !sample.contains("kind: ClusterProfile") {
            hub.kubectl(
                &["create", "--dry-run=server", "--validate=strict", "-f", "-"],
                &sample,
            );
        }
    }
}
