use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use lab::simulator::{Member, Simulator};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::*;
use crate::api::builtin;
use crate::client::Request;
use crate::client::watch::{Detail, WatchEvent, WatchScope, watch};
use crate::targets::ExecPolicy;
use crate::targets::kubeconfig::{self, Vetting};

/// A simulated cluster, which wants both a token and a client certificate, and a credential plugin
/// for it: `cat`, with a file that the test writes.
struct PluginCluster {
    cluster: Arc<Member>,
    plugin_output: NamedTempFile,
    remote: Arc<Remote>,
}

impl PluginCluster {
    fn new(simulator: &Simulator) -> Self {
        let cluster = simulator.cluster("east");
        let plugin_output = NamedTempFile::new().unwrap();
        let mut config = cluster.kubeconfig();
        config["users"][0]["user"]["token"] = "stale-and-so-replaced-by-the-plugin".into();
        config["users"][0]["user"]["exec"] =
            json!({"command": "cat", "args": [plugin_output.path()]});
        let policy = ExecPolicy {
            commands: vec!["cat".into()],
            namespaces: vec!["team".into()],
            variables: Vec::new(),
        };
        let vetted = kubeconfig::vet(
            config.to_string().as_bytes(),
            &Vetting::of_tenant("team", &policy),
        )
        .unwrap();
        let remote = Remote::new(vetted, Gate::default(), 1, Arc::new(Semaphore::new(1)));
        Self {
            cluster,
            plugin_output,
            remote: Arc::new(remote),
        }
    }

    /// The cluster's present token.
    fn token(&self) -> Value {
        json!({"token": self.cluster.kubeconfig()["users"][0]["user"]["token"]})
    }

    /// Like [`Self::token`], with a newly made client certificate.
    fn certificate(&self) -> Value {
        let user = &self.cluster.kubeconfig()["users"][0]["user"];
        let pem = |field: &str| {
            let bytes = BASE64_STANDARD.decode(user[field].as_str().unwrap());
            String::from_utf8(bytes.unwrap()).unwrap()
        };
        let mut status = self.token();
        status["clientCertificateData"] = pem("client-certificate-data").into();
        status["clientKeyData"] = pem("client-key-data").into();
        status
    }

    /// Contacts the cluster while the plugin prints this status, and after the least pause between
    /// two of its runs.
    async fn session_with(&self, status: Value) -> Arc<Session> {
        let output = json!({"status": status}).to_string();
        std::fs::write(self.plugin_output.path(), output).unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        Arc::clone(&self.remote).contact().await.unwrap().session
    }
}

/// The simulator has a runtime of its own, and so is made and dropped outside the test's.
fn with_plugin_cluster(test: impl AsyncFnOnce(PluginCluster)) {
    let simulator = Simulator::new(Duration::ZERO);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(test(PluginCluster::new(&simulator)));
}

#[test]
fn a_renewed_token_keeps_the_connection_and_its_watches() {
    with_plugin_cluster(async |east| {
        let first = east.session_with(east.token()).await;
        let scope = WatchScope {
            namespace: "",
            labels: "",
            name: "",
            detail: Detail::Metadata,
        };
        let mut events = Box::pin(watch(&first.client, &builtin::NAMESPACE, scope));
        while !matches!(events.next().await, Some(Ok(WatchEvent::InitDone))) {}
        let mut next_created = async |name: &str, session: &Session| {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            let create = Request::create(&builtin::NAMESPACE, "", namespace.to_string());
            session.client.send(create).await.unwrap();
            match events.next().await {
                Some(Ok(WatchEvent::Apply(object))) => object.key().name,
                _ => panic!("the watch has failed, or lists again"),
            }
        };
        assert_eq!(next_created("before", &first).await, "before");

        // From here on, the cluster answers the old header with 401.
        east.cluster.rotate_token();
        let second = east.session_with(east.token()).await;
        assert!(Arc::ptr_eq(&first, &second));
        assert_eq!(next_created("after", &first).await, "after");
        // The watch has held the first connection open throughout, so any dial would show here.
        assert_eq!(east.cluster.most_connections(), 1);
    });
}

#[test]
fn only_a_changed_client_certificate_needs_a_new_connection() {
    with_plugin_cluster(async |east| {
        let expired = |mut status: Value| {
            status["expirationTimestamp"] = "2001-01-01T00:00:00Z".into();
            status
        };
        let certificate = expired(east.certificate());
        let session = east.session_with(certificate.clone()).await;
        let connections = east.cluster.connections();
        east.session_with(certificate).await;
        assert_eq!(east.cluster.connections(), connections);

        // Credentials that had expired on arrival have doubled the pause.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(Arc::ptr_eq(
            &session,
            &east.session_with(east.certificate()).await
        ));
        assert_eq!(east.cluster.connections(), connections + 1);
    });
}

#[test]
fn a_session_outlasts_its_use_only_while_there_is_a_permit() {
    let config = br#"{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
        clusters: [
            {name: a, cluster: {server: "https://127.0.0.1:1", insecure-skip-tls-verify: true}}],
        users: [{name: a, user: {token: t}}]}"#;
    let permits = Arc::new(Semaphore::new(1));
    let [first, second] = [(); 2].map(|()| {
        let vetted =
            kubeconfig::vet(config, &Vetting::of_tenant("", &ExecPolicy::default())).unwrap();
        Remote::new(vetted, Gate::default(), 1, Arc::clone(&permits))
    });
    let outlasts = |remote: &Remote| {
        let session = remote.session();
        assert!(Arc::ptr_eq(&session, &remote.session()));
        Arc::strong_count(&session) > 1
    };
    assert!(outlasts(&first) && !outlasts(&second));
    drop(first);
    assert!(outlasts(&second));
}
