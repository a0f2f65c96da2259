//! A small administrator's client, which shares no code with the daemon's.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsConfigBuilder};
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body};

use super::pki::Authority;
use super::{eventually_eq, text};

pub const TOKEN: &str = "lab-admin";

/// The status code and body of a failed request; the code is 0 if there was no answer.
#[derive(Debug)]
pub struct Refusal(pub u16, pub String);

pub struct Api {
    pub port: u16,
    host: String,
    agent: Agent,
    /// The plural and scope of each `apiVersion` and kind.
    kinds: Mutex<HashMap<(String, String), (String, bool)>>,
}

impl Api {
    pub(super) fn new(port: u16, ca: &str) -> Self {
        Self::named("127.0.0.1", port, Self::tls(ca).build())
    }

    /// For a cluster of a lab that another process has started.
    pub fn from_kubeconfig(path: &Path) -> Self {
        let kubeconfig: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let field = |name: &str| kubeconfig["clusters"][0]["cluster"][name].as_str().unwrap();
        let (_, port) = field("server").rsplit_once(':').unwrap();
        let ca = BASE64_STANDARD.decode(field("certificate-authority-data"));
        Self::new(port.parse().unwrap(), &text(&ca.unwrap()))
    }

    /// Shows `user`'s certificate, which a server prefers to the token.
    pub(super) fn certified(host: &str, port: u16, authority: &Authority, user: &str) -> Self {
        let (certificate, key) = authority.issue(user, &[]);
        let certificate = Certificate::from_pem(certificate.as_bytes());
        let key = PrivateKey::from_pem(key.as_bytes());
        let identity = ClientCert::new_with_certs(&[certificate.unwrap()], key.unwrap());
        Self::named(
            host,
            port,
            Self::tls(&authority.pem())
                .client_cert(Some(identity))
                .build(),
        )
    }

    fn tls(ca: &str) -> TlsConfigBuilder {
        let roots = RootCerts::new_with_certs(&[Certificate::from_pem(ca.as_bytes()).unwrap()]);
        TlsConfig::builder()
            .unversioned_rustls_crypto_provider(super::pki::provider())
            .root_certs(roots)
    }

    /// Whatever the `host`, it connects to loopback.
    fn named(host: &str, port: u16, tls: TlsConfig) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .http_status_as_error(false);
        let config = config
            .timeout_global(Some(Duration::from_mins(1)))
            .max_idle_connections(64);
        let config = config.max_idle_connections_per_host(64).build();
        let agent = Agent::with_parts(config, DefaultConnector::new(), Loopback);
        Self {
            host: host.into(),
            port,
            agent,
            kinds: Mutex::default(),
        }
    }

    pub fn request(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value, Refusal> {
        let text = read_whole(self.send(method, path, content_type, body)?)?;
        Ok(serde_json::from_str(&text).unwrap_or_default())
    }

    /// The events of a watch that ends by itself.
    pub fn watch(&self, path: &str) -> Vec<Value> {
        self.events(path).unwrap().collect()
    }

    /// The events of a watch as they come, until it ends or breaks.
    pub(super) fn events(&self, path: &str) -> Result<impl Iterator<Item = Value>, Refusal> {
        let body = self.send("GET", path, "", &Value::Null)?;
        let lines = BufReader::new(body.into_reader()).lines();
        Ok(lines.map_while(|line| line.ok()?.parse().ok()))
    }

    /// Returns the body of a successful reply, unread.
    fn send(
        &self,
        method: &str,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Body, Refusal> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("https://{}:{}{path}", self.host, self.port))
            .header("Authorization", format!("Bearer {TOKEN}"))
            .header("Content-Type", content_type);
        let reply = match body {
            Value::Null => self.agent.run(request.body(()).unwrap()),
            body => self.agent.run(request.body(body.to_string()).unwrap()),
        };
        let reply = reply.map_err(|error| Refusal(0, error.to_string()))?;
        let status = reply.status();
        if status.is_success() {
            Ok(reply.into_body())
        } else {
            Err(Refusal(status.as_u16(), read_whole(reply.into_body())?))
        }
    }

    pub fn read(&self, path: &str) -> Result<Value, Refusal> {
        self.request("GET", path, "application/json", &Value::Null)
    }

    pub fn try_create(&self, manager: &str, object: &Value) -> Result<Value, Refusal> {
        self.request(
            "POST",
            &format!("{}?fieldManager={manager}", self.collection(object)?),
            "application/json",
            object,
        )
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.try_create("lab", object).unwrap()
    }

    /// The stored state of the object that `object` names, or null.
    pub fn get(&self, object: &Value) -> Value {
        match self.path(object).and_then(|path| self.read(&path)) {
            Err(Refusal(404, _)) => Value::Null,
            result => result.unwrap(),
        }
    }

    pub fn has(&self, object: &Value) -> bool {
        !self.get(object).is_null()
    }

    /// The objects of the same kind and namespace as `like`.
    pub fn list(&self, like: &Value) -> Vec<Value> {
        self.read(&self.collection(like).unwrap()).unwrap()["items"]
            .as_array()
            .cloned()
            .unwrap()
    }

    /// A merge patch; `suffix` may add a subresource and a query.
    pub fn try_patch(
        &self,
        object: &Value,
        suffix: &str,
        change: &Value,
    ) -> Result<Value, Refusal> {
        self.request(
            "PATCH",
            &(self.path(object)? + suffix),
            "application/merge-patch+json",
            change,
        )
    }

    #[track_caller]
    pub fn patch(&self, object: &Value, change: &Value) {
        self.try_patch(object, "?fieldManager=lab", change).unwrap();
    }

    #[track_caller]
    pub fn delete(&self, object: &Value) {
        self.request(
            "DELETE",
            &self.path(object).unwrap(),
            "application/json",
            &Value::Null,
        )
        .unwrap();
    }

    /// Waits until a Deployment, DaemonSet or `StatefulSet` exists, and all its Pods are updated
    /// and available.
    #[track_caller]
    pub fn await_rollout(&self, workload: &Value) {
        let (wanted, counts) = if workload["kind"] == "DaemonSet" {
            (
                "/status/desiredNumberScheduled",
                [
                    "currentNumberScheduled",
                    "updatedNumberScheduled",
                    "numberAvailable",
                ],
            )
        } else {
            (
                "/spec/replicas",
                ["replicas", "updatedReplicas", "availableReplicas"],
            )
        };
        let unfinished = || {
            let live = self.get(workload);
            let status = &live["status"];
            let wanted = live.pointer(wanted).and_then(Value::as_u64);
            // A count of 0 is left out of the status.
            let is_done = status["observedGeneration"] == live["metadata"]["generation"]
                && counts
                    .iter()
                    .all(|count| Some(status[count].as_u64().unwrap_or(0)) == wanted);
            (!is_done).then(|| status.to_string())
        };
        eventually_eq(unfinished, None::<String>);
    }

    /// The object's condition of this type, or null.
    pub fn condition(&self, object: &Value, type_: &str) -> Value {
        let conditions = self.get(object)["status"]["conditions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        conditions
            .into_iter()
            .find(|condition| condition["type"] == type_)
            .unwrap_or_default()
    }

    pub fn path(&self, object: &Value) -> Result<String, Refusal> {
        Ok(format!(
            "{}/{}",
            self.collection(object)?,
            object["metadata"]["name"].as_str().unwrap()
        ))
    }

    fn collection(&self, object: &Value) -> Result<String, Refusal> {
        let api_version = object["apiVersion"].as_str().unwrap();
        let kind = object["kind"].as_str().unwrap();
        let root = format!(
            "/{}/{api_version}",
            if api_version.contains('/') {
                "apis"
            } else {
                "api"
            }
        );
        let key = (api_version.to_owned(), kind.to_owned());
        let known = self.kinds.lock().unwrap().get(&key).cloned();
        let (plural, namespaced) = known.map_or_else(|| self.discover(&root, kind), Ok)?;
        self.kinds
            .lock()
            .unwrap()
            .insert(key, (plural.clone(), namespaced));
        let namespace = object["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default");
        Ok(if namespaced {
            format!("{root}/namespaces/{namespace}/{plural}")
        } else {
            format!("{root}/{plural}")
        })
    }

    fn discover(&self, root: &str, kind: &str) -> Result<(String, bool), Refusal> {
        let list = self.read(root)?;
        let name = |resource: &Value| resource["name"].as_str().unwrap().to_owned();
        let found = list["resources"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["kind"] == kind && !name(it).contains('/'));
        found
            .map(|it| (name(it), it["namespaced"] == true))
            .ok_or_else(|| Refusal(404, format!("no {kind} in {root}")))
    }
}

fn read_whole(body: Body) -> Result<String, Refusal> {
    let text = body.into_with_config().limit(1 << 30).read_to_string();
    text.map_err(|error| Refusal(0, error.to_string()))
}

#[derive(Debug)]
struct Loopback;

impl Resolver for Loopback {
    fn resolve(
        &self,
        uri: &http::Uri,
        _: &ureq::config::Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut found = self.empty();
        found.push(([127, 0, 0, 1], uri.port_u16().unwrap()).into());
        Ok(found)
    }
}
