//! What a kubeconfig can say: certificates, proxies, and for the hub also files.

use std::process::{Command, Output};
use std::time::Duration;

use super::with_cluster;
use crate::case::*;

/// Runs `outfitter status` with only these variables, against the hub that they name.
fn status(case: &Case, variables: &[(&str, &str)]) -> Output {
    let mut command = Command::new(binary());
    command.args(["status", "-n", case.ns]).env_clear();
    command.envs(variables.iter().copied()).output().unwrap()
}

/// Writes a kubeconfig, and returns its path.
fn file(case: &Case, name: &str, kubeconfig: &Value) -> String {
    let name = format!("{}-{name}", case.ns);
    let path = case.hub.lab.write(&name, &kubeconfig.to_string());
    path.to_str().unwrap().into()
}

/// `Ok` if a command can use the kubeconfig for the hub. Either side has its standard error.
fn try_on_hub(case: &Case, kubeconfig: &Value) -> Result<String, String> {
    let output = status(case, &[("KUBECONFIG", &file(case, "hub", kubeconfig))]);
    let said = text(&output.stderr);
    if output.status.success() {
        Ok(said)
    } else {
        Err(said)
    }
}

#[test]
fn each_thing_that_is_wrong_with_a_kubeconfig_is_named_until_one_works() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let good = east.kubeconfig(ns);
    hub.create(&secret(ns, "east-kubeconfig", "config", &good.to_string()));
    hub.create(&cluster(ns, "east"));
    let _daemon = case.start(&[]);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    case.message(&set, "it has no key `value`");
    let marker = hub.lab.dir.join(format!("{ns}-ran"));
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]}});
    for (kubeconfig, cause) in [
        (east.kubeconfig_for(&exec), "exec is not allowed"),
        (
            east.kubeconfig_for(&json!({"tokenFile": hub.lab.write(ns, "lab-admin")})),
            "tokenFile names a file",
        ),
        (
            east.kubeconfig_for(&json!({"token": "expired"})),
            "401 Unauthorized",
        ),
        (
            east.kubeconfig_for(
                &json!({"client-certificate-data": "AAAA", "client-key-data": "AAAA"}),
            ),
            "certificate or key",
        ),
        (
            with_cluster(
                good.clone(),
                json!({"server": format!("https://127.0.0.1:{}", free_port())}),
            ),
            "refused",
        ),
        (
            with_cluster(good.clone(), json!({"tls-server-name": "other.lab"})),
            "not valid for name",
        ),
        (
            good.clone().with(json!({"current-context": null})),
            "current-context is not set",
        ),
    ] {
        case.set_kubeconfig("east", &kubeconfig);
        case.message(&set, cause);
    }
    assert!(!marker.exists() && case.value(east, "item").is_null());
    case.set_kubeconfig(
        "east",
        &with_cluster(good, json!({"tls-server-name": "kubernetes.lab"})),
    );
    case.reason(&set, "Applied");
}

#[test]
fn a_proxy_carries_the_connection_with_its_own_credentials() {
    for (scheme, protocol, login) in [
        ("http", Protocol::HttpProxy, base64("me:p@ss")),
        ("socks5", Protocol::Socks5, "p@ss".into()),
    ] {
        let case = Case::new();
        let Case { hub, east, ns, .. } = case;
        let proxy = Link::speaking(east, Duration::ZERO, protocol);
        // Nothing listens at this address: only the proxy knows the way.
        let server = format!("https://127.0.0.1:{}", free_port());
        let route = json!({"server": server, "proxy-url": format!("{scheme}://me:p%40ss@127.0.0.1:{}", proxy.port)});
        hub.register(ns, "east", &with_cluster(east.kubeconfig(ns), route));
        let _daemon = case.start(&[]);
        case.reason(
            &case.publish("base", ONCE, &[&case.item("item", "1")]),
            "Applied",
        );
        assert!(proxy.preamble().contains(&login), "{:?}", proxy.preamble());
    }
}

#[test]
fn a_client_certificate_of_version_1_works_beside_empty_fields_and_wrapped_base64() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let mut kubeconfig = east.kubeconfig_of_version_1(ns);
    let user = &mut kubeconfig["users"][0]["user"];
    for field in ["username", "password", "tokenFile", "client-key", "as"] {
        user[field] = "".into();
    }
    let mut wrapped = user["client-certificate-data"].as_str().unwrap().to_owned();
    wrapped.insert(76, '\n');
    user["client-certificate-data"] = wrapped.into();
    hub.register(ns, "east", &kubeconfig);
    let _daemon = case.start(&[]);
    case.reason(
        &case.publish("base", ONCE, &[&case.item("item", "1")]),
        "Applied",
    );
    assert_eq!(east.writes(ns).len(), 1);
}

#[test]
fn a_server_certificate_that_is_pinned_needs_no_issuer_and_is_still_checked() {
    let case = Case::new();
    let pinning = |front: &Front, pinned: &Front, name: &str| {
        let change = json!({"certificate-authority-data": base64(&pinned.certificate), "tls-server-name": name});
        try_on_hub(&case, &with_cluster(front.kubeconfig(), change))
    };
    let [issued, self_signed, other, expired] = [
        ServerCertificate::Usual,
        ServerCertificate::SelfSigned,
        ServerCertificate::SelfSigned,
        ServerCertificate::Expired,
    ]
    .map(|kind| Front::showing(case.hub, kind));
    pinning(&issued, &issued, "").unwrap();
    pinning(&self_signed, &self_signed, "").unwrap();
    for (result, cause) in [
        (
            pinning(&issued, &self_signed, ""),
            "invalid peer certificate",
        ),
        (pinning(&other, &self_signed, ""), "is marked as a CA"),
        (pinning(&expired, &expired, ""), "has expired"),
        (
            pinning(&self_signed, &self_signed, "other.lab"),
            "not valid for name",
        ),
    ] {
        let message = result.unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn skipping_the_check_beside_a_ca_works_with_a_warning() {
    let case = Case::new();
    let front = Front::showing(case.hub, ServerCertificate::Expired);
    let kubeconfig = with_cluster(
        front.kubeconfig(),
        json!({"insecure-skip-tls-verify": true}),
    );
    let warning = "insecure-skip-tls-verify beside a CA";
    assert!(try_on_hub(&case, &kubeconfig).unwrap().contains(warning));

    front.lead_to(case.east);
    case.hub.register(case.ns, "east", &kubeconfig);
    let daemon = case.start(&[]);
    case.reason(
        &case.publish("base", ONCE, &[&case.item("item", "1")]),
        "Applied",
    );
    assert_eq!(daemon.log().matches(warning).count(), 1);
}

#[test]
fn a_key_that_cannot_be_used_is_refused_by_name() {
    let case = Case::new();
    let with_key = |key: Value| {
        let mut kubeconfig = case.hub.kubeconfig(case.ns);
        kubeconfig["users"][0]["user"]["client-key-data"] = key;
        try_on_hub(&case, &kubeconfig).unwrap_err()
    };
    // In the format SEC 1: a version, a scalar of 66 bytes, and the name of the curve.
    let curve = [0xa0, 7, 6, 5, 0x2b, 0x81, 4, 0, 0x23];
    let key = base64([&[0x30, 80, 2, 1, 1, 4, 66][..], &[1; 66], &curve].concat());
    let pem = format!("-----BEGIN EC PRIVATE KEY-----\n{key}\n-----END EC PRIVATE KEY-----\n");
    assert!(with_key(base64(pem).into()).contains("is on the curve P-521"));
    let of_another = case.hub.kubeconfig("other")["users"][0]["user"]["client-key-data"].take();
    assert!(with_key(of_another).contains("does not belong"));
}

#[test]
fn the_hubs_kubeconfig_may_be_spread_over_files_of_which_some_are_missing() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    hub.lab.write(&format!("{ns}.token"), "lab-admin\n");
    let mut kubeconfig = with_cluster(
        hub.kubeconfig_for(&json!({"tokenFile": format!("{ns}.token"), "username": ""})),
        json!({"certificate-authority-data": "", "certificate-authority": "ca.crt"}),
    );
    let users = json!({"current-context": "", "users": kubeconfig["users"].take()});
    let [first, second] = [
        file(&case, "users", &users),
        file(&case, "rest", &kubeconfig),
    ];
    let output = status(
        &case,
        &[("KUBECONFIG", &format!("{first}.absent::{first}:{second}"))],
    );
    assert!(output.status.success(), "{}", text(&output.stderr));

    let provider = json!({"auth-provider": {"name": "oidc", "config": {"id-token": "lab-admin"}}});
    try_on_hub(&case, &hub.kubeconfig_for(&provider)).unwrap();
}

#[test]
fn the_proxy_variables_apply_unless_the_server_is_local_or_has_a_proxy_of_its_own() {
    let case = Case::new();
    let proxy = Link::speaking(case.hub, Duration::ZERO, Protocol::HttpProxy);
    let address = format!("127.0.0.1:{}", proxy.port);
    let is_proxied = |change: Value, variables: &[(&str, &str)]| {
        let path = file(
            &case,
            "hub",
            &with_cluster(case.hub.kubeconfig(case.ns), change),
        );
        let before = proxy.connections();
        let output = status(&case, &[variables, &[("KUBECONFIG", &path)]].concat());
        assert!(output.status.success(), "{}", text(&output.stderr));
        proxy.connections() > before
    };
    // Names under `localhost` are loopback's, and Go exempts only that one itself.
    let named = json!({"server": "https://hub.localhost:1", "tls-server-name": "kubernetes.lab"});
    assert!(is_proxied(
        named,
        &[("https_proxy", &address), ("NO_PROXY", "example.org,")]
    ));
    assert!(!is_proxied(json!({}), &[("HTTPS_PROXY", &address)]));
    assert!(is_proxied(
        json!({"proxy-url": format!("http://{address}")}),
        &[("NO_PROXY", "*")]
    ));
}
