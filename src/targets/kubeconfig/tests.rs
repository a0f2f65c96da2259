use serde_json::{Value, json};

use super::*;
use crate::client::Trust;

const SERVER: &str = "https://127.0.0.1:1";
/// Base64 of a PEM block with a certificate of one byte.
const AUTHORITY: &str =
    "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCkFBPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUtLS0tLQo=";

fn text(mut cluster: Value, user: &Value) -> Vec<u8> {
    let fields = cluster.as_object_mut().unwrap();
    fields.entry("server").or_insert(SERVER.into());
    let kubeconfig = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}, {"context": {}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [
            {"name": "unused", "user": {"tokenFile": "/HUSH"}},
            {"name": "a", "user": user},
        ],
    });
    kubeconfig.to_string().into()
}

fn vetted(cluster: Value, user: &Value) -> Result<VettedKubeconfig, KubeconfigRefusal> {
    vet(
        &text(cluster, user),
        &Vetting::of_tenant("team", &ExecPolicy::default()),
    )
}

fn selected(text: &[u8]) -> Selection {
    Kubeconfig::parse(text).unwrap().select(None).unwrap()
}

fn authorization(user: &Value) -> Option<String> {
    let credentials = selected(&text(json!({}), user)).user.credentials().unwrap();
    Some(credentials.authorization?.to_str().unwrap().into())
}

#[test]
fn what_is_wrong_is_refused_by_the_name_of_its_field() {
    let of_cluster = [
        ("certificate-authority", "/HUSH"),
        ("certificate-authority-data", "HUSH!"),
        ("certificate-authority-data", "HUSH"),
        ("server", "file:///HUSH"),
        ("server", ""),
        ("proxy-url", "ftp://me:HUSH@proxy"),
    ];
    let of_cluster = of_cluster.map(|(field, value)| (field, json!({field: value}), json!({})));
    let of_user = [
        ("client-certificate", json!({"client-certificate": "/HUSH"})),
        ("client-key", json!({"client-key": "/HUSH"})),
        (
            "client-key-data",
            json!({"client-certificate-data": "HUSH"}),
        ),
        ("tokenFile", json!({"tokenFile": "/HUSH", "token": "HUSH"})),
        (
            "auth-provider",
            json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "/HUSH"}}}),
        ),
        ("exec", json!({"exec": {"command": "HUSH"}})),
        ("the token", json!({"token": "HUSH\nHUSH"})),
        ("as,", json!({"as": "HUSH\nHUSH"})),
        ("line 1", json!({"token": ["HUSH"]})),
    ];
    let of_user = of_user.map(|(field, user)| (field, json!({}), user));
    for (field, cluster, user) in of_cluster.into_iter().chain(of_user) {
        let error = vetted(cluster, &user).err().unwrap().to_string();
        assert!(
            error.starts_with(&format!("{field} ")) && !error.contains("HUSH"),
            "{field}: {error}"
        );
    }
}

#[test]
fn an_empty_or_null_field_is_an_absent_one() {
    for nothing in [json!(""), Value::Null] {
        let all = |fields: &str| -> Value {
            let fields = fields.split(' ');
            fields.map(|field| (field, nothing.clone())).collect()
        };
        let cluster =
            all("certificate-authority certificate-authority-data proxy-url tls-server-name");
        let mut user = all(
            "client-certificate client-certificate-data client-key client-key-data tokenFile \
             username password as as-uid",
        );
        user["token"] = "abc".into();
        user["exec"] = all("command interactiveMode");
        user["auth-provider"] = all("name");
        user["as-groups"] = json!([nothing]);
        let endpoint = vetted(cluster, &user).unwrap().endpoint;
        assert!(matches!(endpoint.trust, Trust::System) && endpoint.tls_server_name.is_none());
        assert!(endpoint.proxy.is_none() && endpoint.headers.is_empty());
        assert_eq!(authorization(&user).unwrap(), "Bearer abc");
    }
}

#[test]
fn what_people_type_is_understood() {
    let (start, end) = AUTHORITY.split_at(64);
    let wrapped = format!("{start}\r\n{end}\n");
    let cluster = json!({"server": "127.0.0.1:6443", "certificate-authority-data": wrapped});
    let endpoint = vetted(cluster, &json!({})).unwrap().endpoint;
    assert_eq!(endpoint.server, "https://127.0.0.1:6443/");
    assert!(matches!(endpoint.trust, Trust::Listed(_)));

    for (user, header) in [
        (json!({"token": "abc\n"}), Some("Bearer abc")),
        (
            json!({"token": "abc", "username": "me"}),
            Some("Bearer abc"),
        ),
        (
            json!({"username": "me", "password": "p"}),
            Some("Basic bWU6cA=="),
        ),
        (json!({"username": "me"}), Some("Basic bWU6")),
        (json!({"password": "p", "token": " "}), None),
    ] {
        assert_eq!(authorization(&user).as_deref(), header, "{user}");
    }
}

#[test]
fn the_first_file_or_document_that_sets_something_wins() {
    let selection = selected(
        b"current-context: ''
clusters: [{name: 1, cluster: {server: replaced, server: first}}]
users:
---
current-context: a
contexts: [{name: a, context: {cluster: 1, user: me}}]
clusters: [{name: 1, cluster: {server: second}}]
users: [{name: me, user: {token: 012345}}]",
    );
    assert_eq!(selection.cluster.server.get(), Some("first"));
    assert_eq!(selection.user.token.get(), Some("012345"));
}

#[test]
fn proxy_url_overrules_the_variables() {
    let variables = ProxyVariables::read(|name| (name == "NO_PROXY").then(|| "*".into()));
    let selection = selected(&text(json!({"proxy-url": "proxy:3128"}), &json!({})));
    assert!(selection.endpoint(&variables).unwrap().proxy.is_some());
}

#[test]
fn every_field_of_impersonation_becomes_a_header() {
    let user = json!({
        "as": "me", "as-uid": "1", "as-groups": ["a", "b"], "as-user-extra": {"a.org/b": ["c"]},
    });
    let endpoint = vetted(json!({}), &user).unwrap().endpoint;
    let headers = endpoint.headers.iter();
    let lines = headers.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            "impersonate-user: me",
            "impersonate-uid: 1",
            "impersonate-group: a",
            "impersonate-group: b",
            "impersonate-extra-a.org%2fb: c",
        ]
    );
}

#[test]
fn the_digest_of_a_server_is_of_its_address_and_its_authority_as_written() {
    for authority in [None, Some(""), Some(AUTHORITY)] {
        let cluster = json!({"certificate-authority-data": authority});
        let server = vetted(cluster, &json!({"token": "a"})).unwrap().server;
        let parts = [Some(SERVER), authority].into_iter().flatten();
        assert_eq!(server, digest::of::<16>(parts));
    }
}
