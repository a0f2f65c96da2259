use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use lab::simulator::{Member, Simulator};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::*;
use crate::api::builtin;
use crate::client::Request;
use crate::client::watch::{Detail, WatchEvent, WatchScope, watch};
use crate::targets::{ExecPolicy, kubeconfig};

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
        config["users"][0]["user"]["token"] = "replaced-by-the-plugin".into();
        config["users"][0]["user"]["exec"] =
            json!({"command": "cat", "args": [plugin_output.path()]});
        let policy = ExecPolicy {
            commands: vec!["cat".into()],
            namespaces: vec!["team".into()],
            variables: Vec::new(),
        };
        let vetted = kubeconfig::vet(config.to_string().as_bytes(), "team", &policy).unwrap();
        let remote = Remote::new(vetted, Gate::default(), 1, Arc::new(Semaphore::new(1)));
        Self {
            cluster,
            plugin_output,
            remote: Arc::new(remote),
        }
    }

    /// The cluster's present token, which is already due for renewal.
    fn expiring_token(&self) -> Value {
        json!({
            "token": self.cluster.kubeconfig()["users"][0]["user"]["token"],
            "expirationTimestamp": Timestamp::now() + SignedDuration::from_secs(30),
        })
    }

    /// Like [`Self::expiring_token`], with a newly made client certificate.
    fn expiring_certificate(&self) -> Value {
        let user = &self.cluster.kubeconfig()["users"][0]["user"];
        let pem = |field: &str| {
            let bytes = BASE64_STANDARD.decode(user[field].as_str().unwrap());
            String::from_utf8(bytes.unwrap()).unwrap()
        };
        let mut status = self.expiring_token();
        status["clientCertificateData"] = pem("client-certificate-data").into();
        status["clientKeyData"] = pem("client-key-data").into();
        status
    }

    /// Contacts the cluster while the plugin prints this status.
    async fn session_with(&self, status: Value) -> Arc<Session> {
        let output = json!({"status": status}).to_string();
        std::fs::write(self.plugin_output.path(), output).unwrap();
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
        let first = east.session_with(east.expiring_token()).await;
        let scope = WatchScope {
            namespace: "",
            labels: "",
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
        assert!(first.identify().await.is_err());
        let mut lasting = east.expiring_token();
        lasting["expirationTimestamp"] = json!(Timestamp::now() + SignedDuration::from_hours(1));
        assert!(!first.lasts());
        let second = east.session_with(lasting).await;

        assert!(Arc::ptr_eq(&first, &second) && first.lasts());
        assert_eq!(next_created("after", &first).await, "after");
        // The watch has held the first connection open throughout, so any dial would show here.
        assert_eq!(east.cluster.most_connections(), 1);
    });
}

#[test]
fn only_a_changed_client_certificate_needs_a_new_connection() {
    with_plugin_cluster(async |east| {
        let certificate = east.expiring_certificate();
        let first = east.session_with(certificate.clone()).await;
        assert!(Arc::ptr_eq(&first, &east.session_with(certificate).await));
        assert_eq!(east.cluster.most_connections(), 1);

        let second = east.session_with(east.expiring_certificate()).await;
        assert!(!Arc::ptr_eq(&first, &second));
        assert_eq!(east.cluster.most_connections(), 2);
    });
}

#[tokio::test]
async fn a_session_outlasts_its_use_only_while_there_is_a_permit() {
    let config = br#"{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
        clusters: [
            {name: a, cluster: {server: "https://127.0.0.1:1", insecure-skip-tls-verify: true}}],
        users: [{name: a, user: {token: t}}]}"#;
    let permits = Arc::new(Semaphore::new(1));
    let [first, second] = [(); 2].map(|()| {
        let vetted = kubeconfig::vet(config, "", &ExecPolicy::default()).unwrap();
        Remote::new(vetted, Gate::default(), 1, Arc::clone(&permits))
    });
    let outlasts = async |remote: &Remote| {
        let session = remote.session().await.unwrap();
        assert!(Arc::ptr_eq(&session, &remote.session().await.unwrap()));
        Arc::strong_count(&session) > 1
    };
    assert!(outlasts(&first).await && !outlasts(&second).await);
    drop(first);
    assert!(outlasts(&second).await);
}
