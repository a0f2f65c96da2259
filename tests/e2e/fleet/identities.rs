//! Tokens from the clouds, of which the lab has a stand-in, on real API servers.

use std::time::Duration;

use crate::case::*;

const GOOGLE: &str = "GoogleApplicationCredentials";
const PRINCIPAL: &str = "AzureServicePrincipalCredentials";
const WORKLOAD: &str = "AzureWorkloadIdentityCredentials";

impl Case {
    fn start_near(&self, cloud: &Cloud, flags: &[&str], more: &[(&'static str, String)]) -> Daemon {
        let flags = [&["--namespace", self.ns], flags].concat();
        let environment = [&cloud.environment(), more].concat();
        Daemon::start_with_environment(self.hub, self.ns, &flags, &environment)
    }

    /// A file with the token of the daemon's own service account.
    fn token_file(&self) -> String {
        let file = self
            .hub
            .lab
            .write(&format!("{}.token", self.ns), "HUSH-own\n");
        file.display().to_string()
    }

    /// A set that gives each cluster a ConfigMap with its target's name.
    fn greeter(&self) -> Value {
        let item = self.item("${cluster.metadata.name}", "1");
        let entry = json!({"kind": "ConfigMap", "name": "greeter", "template": true});
        let spec =
            json!({"resources": [entry], "inventories": ["Cluster", "ProviderConfig", "ArgoCD"]});
        self.addons("greeter", spec, &[&item])
    }
}

/// A kubeconfig that runs this command line.
fn running(plane: &Plane, line: &str) -> Value {
    let words: Vec<_> = line.split(' ').collect();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": words[0], "args": words[1..]});
    plane.kubeconfig_for(&json!({"exec": exec}))
}

fn principal() -> String {
    json!({"clientId": "app", "clientSecret": "HUSH-secret", "tenantId": "principal"}).to_string()
}

fn external_account(cloud: &Cloud, file: &str) -> String {
    let url = cloud.url();
    let account = json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "jwt",
        "token_url": format!("{url}/federate"), "credential_source": {"file": file},
        "service_account_impersonation_url": format!("{url}/robot:generateAccessToken"),
    });
    account.to_string()
}

fn workload_identity(file: &str) -> String {
    json!({"clientId": "app", "tenantId": "workload", "serverId": "aks", "federatedTokenFile": file}).to_string()
}

#[test]
fn each_identity_gets_a_token_that_the_cluster_takes() {
    let case = Case::new();
    let (east, cloud, file) = (case.east, Cloud::start(&case.hub.lab), case.token_file());
    let stale = east.kubeconfig_for(&json!({"token": "stale"}));
    let user = json!({
        "type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "HUSH-refresh",
        "token_uri": format!("{}/refresh", cloud.url()),
    });
    let kubelogin = running(east, "kubelogin get-token --login spn --server-id aks");
    let up = running(east, "up organization token acme");
    for (name, kubeconfig, type_, content) in [
        ("ready", &stale, GOOGLE, "lab-admin\n"),
        ("user", &stale, GOOGLE, &format!("\u{feff}{user}\r\n")),
        ("same-user", &stale, GOOGLE, &user.to_string()),
        ("external", &stale, GOOGLE, &external_account(&cloud, &file)),
        ("injected", &stale, GOOGLE, ""),
        ("principal", &kubelogin, PRINCIPAL, &principal()),
        ("workload", &stale, WORKLOAD, &workload_identity(&file)),
        ("upbound", &up, "UpboundTokens", "HUSH-robot"),
    ] {
        case.config(name, kubeconfig, Some((type_, content)));
    }
    (case.hub).register(case.ns, "gke", &running(east, "gke-gcloud-auth-plugin"));
    let daemon = case.start_near(
        &cloud,
        &[&case.flag("identity-namespace"), "--log-level=trace"],
        &[],
    );
    let set = case.greeter();
    case.state_is(&set, "Ready", "9");

    for (path, field, value) in [
        ("/refresh", "refresh_token", "HUSH-refresh"),
        ("/federate", "subject_token", "HUSH-own"),
        ("/principal/oauth2/v2.0/token", "scope", "aks/.default"),
        (
            "/workload/oauth2/v2.0/token",
            "client_assertion",
            "HUSH-own",
        ),
        ("/orgscopedtokens", "scope", "upbound:org:acme"),
    ] {
        let values: Vec<_> = cloud.calls(path).iter().map(|it| it.field(field)).collect();
        assert_eq!(values, [value], "{path}");
    }
    let [impersonation, metadata] = ["/robot:", "/computeMetadata/"].map(|it| cloud.calls(it));
    assert_eq!(
        impersonation[0].headers["authorization"],
        "Bearer lab-admin"
    );
    assert!(metadata.len() == 1 && metadata[0].headers["metadata-flavor"] == "Google");
    assert!(!daemon.log().contains("HUSH") && !daemon.log().contains("lab-admin"));
}

#[test]
fn eks_takes_tokens_that_are_signed_with_each_source_of_keys() {
    let case = Case::new();
    let cloud = Cloud::start(&case.hub.lab);
    let eks = case.own_plane_with("eks", cloud.eks_server(&case.hub.lab));
    let command = "aws --region eu-west-1 eks get-token --cluster-name a --output json";
    case.hub
        .register(case.ns, "command", &running(eks, command));
    let role = json!({"awsAuthConfig": {"clusterName": "b", "roleARN": "arn:aws:iam::1:role/b"}});
    case.argo_secret("role", eks, role);
    let stale = eks.kubeconfig_for(&json!({"token": "stale"}));
    case.config("identity", &stale, Some(("AWSWebIdentityCredentials", "")));
    case.greeter();

    let keys = [
        ("AWS_ACCESS_KEY_ID", "own".into()),
        ("AWS_SECRET_ACCESS_KEY", "s".into()),
    ];
    let web = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", case.token_file()),
        ("AWS_ROLE_ARN", "arn:a".into()),
    ];
    let pod = [(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        format!("{}/pod", cloud.metadata_url()),
    )];
    let node = [("AWS_EC2_METADATA_DISABLED", "false".into())];
    for (key_id, variables) in [
        ("own", &keys[..]),
        ("AssumeRoleWithWebIdentity", &web),
        ("pod", &pod),
        ("node", &node),
    ] {
        let variables = [variables, &[("AWS_REGION", "us-east-2".into())]].concat();
        let _daemon = case.start_near(&cloud, &[&case.flag("identity-namespace")], &variables);
        case.rewrite("greeter", &[&case.item("${cluster.metadata.name}", key_id)]);
        for target in ["command", "role", "identity"] {
            eventually_eq(|| case.value(eks, target), key_id);
        }
        for (id, region) in [
            (key_id, "eu-west-1"),
            (key_id, "us-east-2"),
            ("AssumeRole", "us-east-2"),
        ] {
            let urls = cloud.signed_urls();
            let fits = |url: &String| {
                let parts = [
                    &format!("Credential={id}%2F"),
                    region,
                    "GetCallerIdentity",
                    "x-k8s-aws-id",
                ];
                parts.iter().all(|part| url.contains(part))
            };
            assert!(urls.iter().any(fits), "{id} {region} {urls:?}");
        }
    }
}

#[test]
fn a_tenant_cannot_send_the_daemons_identity_anywhere() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let (cloud, file) = (Cloud::start(&hub.lab), case.token_file());
    let link = Link::new(east, Duration::ZERO);
    let theirs = link.carry(east.kubeconfig_for(&json!({"token": "stale"})));
    for (name, type_, content) in [
        ("injected", GOOGLE, ""),
        ("aws", "AWSWebIdentityCredentials", ""),
        ("external", GOOGLE, &external_account(&cloud, &file)),
        ("workload", WORKLOAD, &workload_identity(&file)),
    ] {
        case.config(name, &theirs, Some((type_, content)));
    }
    for (name, line) in [
        (
            "eks",
            "aws eks get-token --cluster-name a --region eu-west-1",
        ),
        ("gke", "gke-gcloud-auth-plugin"),
        (
            "aks",
            "kubelogin get-token -l spn --server-id a --client-id b -t c",
        ),
    ] {
        hub.register(ns, name, &link.carry(running(east, line)));
    }
    let in_cluster = json!({"server": "https://kubernetes.default.svc"});
    case.labelled_secret(
        "hub",
        ("argocd.argoproj.io/secret-type", "cluster"),
        in_cluster,
    );

    let secrets = [
        ("AZURE_CLIENT_SECRET", "HUSH".into()),
        ("AWS_REGION", "us-east-2".into()),
    ];
    let flags = ["--allow-cross-namespace", "--identity-namespace=other"];
    let _daemon = case.start_near(&cloud, &flags, &secrets);
    let set = case.greeter();
    eventually_eq(|| hub.get(&set)["status"]["unreachable"].clone(), 8);
    let problems = case.problems(&set);
    assert_eq!(
        problems.matches("--identity-namespace").count(),
        8,
        "{problems}"
    );
    assert!(
        cloud.calls("").is_empty() && link.connections() == 0 && !hub.has(&case.item("hub", ""))
    );
}

#[test]
fn a_failed_exchange_fails_its_target_alone_and_shows_no_credential() {
    let case = Case::new();
    let cloud = Cloud::start(&case.hub.lab);
    cloud.set_refusing(true);
    let kubeconfig = running(case.east, "kubelogin get-token --server-id aks");
    case.config("aks", &kubeconfig, Some((PRINCIPAL, &principal())));
    case.register(case.west);
    let daemon = case.start_near(&cloud, &[], &[]);
    let set = case.greeter();
    case.state_is(&set, "Unreachable", "answers 400 (invalid_client)");
    eventually(|| case.west.has(&case.item("west", "")));
    let status = case.hub.get(&set)["status"].to_string();
    assert!(status.contains("127.0.0.1") && !(status + &daemon.log()).contains("HUSH"));

    cloud.set_refusing(false);
    case.state_is(&set, "Ready", "");
}

#[test]
fn a_renewed_token_goes_onto_the_standing_connection() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let cloud = Cloud::start(&hub.lab);
    let [first, second] = ["first", "second"].map(|name| {
        east.create(&object("v1", "ServiceAccount", ns, name));
        let grant = format!("create clusterrolebinding {ns}-{name} --clusterrole=cluster-admin --serviceaccount={ns}:{name}");
        east.kubectl(&grant.split(' ').collect::<Vec<_>>(), "");
        east.kubectl(&["create", "token", name, "-n", ns], "")
    });
    cloud.issue(first.trim(), Duration::from_secs(3));
    let link = Link::new(east, Duration::ZERO);
    let kubeconfig = link.carry(running(east, "kubelogin get-token --server-id aks"));
    case.config("aks", &kubeconfig, Some((PRINCIPAL, &principal())));
    let _daemon = case.start_near(&cloud, &["--objects=off"], &[]);
    let item = case.item("item", "1");
    case.ready_addons("base", json!({"strategy": "Enforce"}), &[&item]);

    let connections = link.connections();
    cloud.issue(second.trim(), Duration::from_hours(1));
    let as_second = || east.requests(&format!("system:serviceaccount:{ns}:second"));
    eventually(|| {
        east.delete(&item);
        eventually(|| east.has(&item));
        std::thread::sleep(Duration::from_secs(2));
        !as_second().is_empty()
    });
    assert!(as_second().iter().all(|request| request.verb != "list"));
    assert_eq!(link.connections(), connections);
}
