//! One cluster: a real kube-apiserver, its kubeconfigs, its audit log, and on request its
//! controllers and nodes.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, TOKEN};
use super::manifests::{cluster, documents, kubeconfig, kubeconfig_secret};
use super::{Controllers, Kubelet, Lab, ask_script, cli, eventually, free_port, program, run};

pub struct Plane {
    pub name: String,
    pub lab: Arc<Lab>,
    pub admin_kubeconfig: PathBuf,
    api: Api,
    server: Server,
    controllers: OnceLock<Controllers>,
    kubelet: OnceLock<Kubelet>,
}

/// Which kube-apiserver a cluster has.
#[derive(Clone, Copy)]
pub enum Server {
    Usual,
    /// The usual one, with one more flag.
    WithFlag(&'static str),
    /// That of the oldest Kubernetes that a workload cluster may have. It gets no controllers.
    Oldest,
}

impl Deref for Plane {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// A finished request, from the audit log.
#[derive(Clone, Debug, PartialEq)]
pub struct Audited {
    pub verb: String,
    pub uri: String,
    pub code: u64,
}

impl Plane {
    pub(super) fn start(lab: &Arc<Lab>, name: &str, server: Server) -> Self {
        let port = free_port();
        let rules = json!([{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}]);
        let stages = ["RequestReceived", "ResponseStarted"];
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": stages, "rules": rules});
        lab.write(&format!("{name}.policy"), &policy.to_string());
        lab.write(
            &format!("{name}.tokens"),
            &format!("{TOKEN},admin,admin,system:masters\n"),
        );
        let admin_kubeconfig = lab.dir.join(format!("{name}.kubeconfig"));
        let plane = Self {
            name: name.into(),
            lab: Arc::clone(lab),
            admin_kubeconfig,
            api: Api::new(port, &lab.pki.pem()),
            server,
            controllers: OnceLock::new(),
            kubelet: OnceLock::new(),
        };
        std::fs::write(
            &plane.admin_kubeconfig,
            plane.kubeconfig_for(&json!({"token": TOKEN})).to_string(),
        )
        .unwrap();
        plane.serve();
        plane
    }

    fn serve(&self) {
        let lab = &self.lab;
        let name = &self.name;
        let port = self.port;
        let flags = format!(
            "--etcd-servers={etcd} --etcd-prefix=/{name} --secure-port={port} --bind-address=127.0.0.1 \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt \
             --token-auth-file={name}.tokens --authorization-mode=RBAC --service-account-issuer=lab \
             --service-account-key-file=server.crt --service-account-signing-key-file=server.key \
             --allow-privileged --audit-policy-file={name}.policy --audit-log-path={name}.audit \
             --audit-log-maxsize=4096 --enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            etcd = lab.etcd,
        );
        let mut command = Command::new(match self.server {
            Server::Oldest => ask_script("control-plane.sh", &["oldest"]).join("kube-apiserver"),
            Server::Usual | Server::WithFlag(_) => program("kube-apiserver"),
        });
        if let Server::WithFlag(flag) = self.server {
            command.arg(flag);
        }
        // Webhooks then resolve through Endpoints, of which there are none, so nothing dials a
        // ClusterIP.
        lab.serve(
            name,
            command
                .args(flags.split_whitespace())
                .arg("--enable-aggregator-routing"),
        );
    }

    /// Kills the API server, and waits for a new one. That has no history, so every watch has
    /// expired.
    pub fn restart(&self) {
        self.serve();
        self.await_ready();
    }

    /// Ends the cluster before its lab ends. An idle API server still takes some CPU and much
    /// memory.
    pub fn stop(&self) {
        if let Some(kubelet) = self.kubelet.get() {
            kubelet.stop();
        }
        if let Some(controllers) = self.controllers.get() {
            controllers.stop();
        }
        self.lab.stop_server(&self.name);
    }

    pub(super) fn await_ready(&self) {
        let began = Instant::now();
        while self
            .read("/readyz")
            .and_then(|_| self.read("/api/v1/namespaces/default/services/kubernetes"))
            .is_err()
        {
            assert!(
                began.elapsed().as_secs() < 240,
                "{} did not start:\n{}",
                self.name,
                self.lab.log(&self.name)
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Starts the real kube-controller-manager, for garbage collection above all.
    ///
    /// The garbage collector looks for new kinds only every 30 s, so install CRDs first where that
    /// is possible.
    pub fn start_controllers(&self) {
        self.controllers.get_or_init(|| Controllers::start(self));
    }

    /// Starts the controllers and a kubelet with the one node `node-1`, so that workloads get Pods.
    pub fn start_workloads(&self) {
        self.kubelet.get_or_init(|| {
            let kubelet = Kubelet::start(Api::new(self.port, &self.lab.pki.pem()));
            kubelet.add_node("node-1", json!({}));
            kubelet
        });
        self.start_controllers();
    }

    #[track_caller]
    pub fn controllers(&self) -> &Controllers {
        self.controllers
            .get()
            .expect("start_controllers comes first")
    }

    #[track_caller]
    pub fn kubelet(&self) -> &Kubelet {
        self.kubelet.get().expect("start_workloads comes first")
    }

    /// A kubeconfig with an administrator's certificate, whose requests are audited as `user`'s.
    pub fn kubeconfig(&self, user: &str) -> Value {
        self.kubeconfig_for(&self.lab.pki.credentials(user))
    }

    /// Like [`Self::kubeconfig`], with a certificate of X.509 version 1.
    pub fn kubeconfig_of_version_1(&self, user: &str) -> Value {
        self.kubeconfig_for(&self.lab.pki.credentials_of_version_1(user))
    }

    /// A client that costs the server what a daemon does: a certificate to check and an audit line
    /// for each request.
    pub fn api_as(&self, user: &str) -> Api {
        Api::certified("127.0.0.1", self.port, &self.lab.pki, user)
    }

    pub fn kubeconfig_for(&self, credentials: &Value) -> Value {
        kubeconfig(self.port, &self.lab.pki.pem(), credentials)
    }

    /// Makes a workload cluster known to this hub, as Cluster API does, and returns its Cluster.
    pub fn register(&self, namespace: &str, name: &str, kubeconfig: &Value) -> Value {
        self.create(&kubeconfig_secret(namespace, name, kubeconfig));
        self.create(&cluster(namespace, name))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let output = run(&mut self.kubectl_command(arguments), input);
        assert!(
            output.status.success(),
            "kubectl {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs kubectl for as long as the lab lasts.
    pub fn kubectl_in_background(&self, arguments: &[&str]) {
        self.lab.serve(
            &format!("kubectl-{}", free_port()),
            &mut self.kubectl_command(arguments),
        );
    }

    fn kubectl_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(program("kubectl"));
        command
            .env("KUBECONFIG", &self.admin_kubeconfig)
            .env("KUBECACHEDIR", self.lab.dir.join("cache"))
            .args(arguments);
        command
    }

    /// The CRDs that `outfitter crds` prints for these arguments.
    pub fn crds(arguments: &[&str]) -> Vec<Value> {
        documents(&cli(&[&["crds"], arguments].concat()).stdout)
    }

    /// Creates the CRDs and waits until they are served.
    pub fn install(&self, crds: &[Value]) {
        for crd in crds {
            self.create(crd);
        }
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let served = spec["versions"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["served"] == true)
                .unwrap();
            let version = format!(
                "{}/{}",
                spec["group"].as_str().unwrap(),
                served["name"].as_str().unwrap()
            );
            let any = json!({"apiVersion": version, "kind": spec["names"]["kind"], "metadata": {"name": "any"}});
            eventually(|| self.path(&any).is_ok());
        }
    }

    fn audit_events(&self, user: &str) -> Vec<Value> {
        let log = std::fs::read_to_string(self.lab.dir.join(format!("{}.audit", self.name)))
            .unwrap_or_default();
        let needle = format!("\"user\":{{\"username\":\"{user}\"");
        log.lines()
            .filter(|line| line.contains(&needle))
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }

    /// When the user last created an object, by the audit log.
    pub fn last_creation(&self, user: &str) -> SystemTime {
        let has_created = |event: &Value| {
            event["responseStatus"]["code"] == 201
                && !event["requestURI"].as_str().unwrap().contains("dryRun")
        };
        let last = self.audit_events(user).into_iter().rfind(has_created);
        let time = last.unwrap()["stageTimestamp"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>();
        time.unwrap().into()
    }

    pub fn requests(&self, user: &str) -> Vec<Audited> {
        let audited = |event: Value| Audited {
            verb: event["verb"].as_str().unwrap().into(),
            uri: event["requestURI"].as_str().unwrap().into(),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        };
        self.audit_events(user).into_iter().map(audited).collect()
    }

    /// The user's requests that may change something. Events and dry runs are left out.
    pub fn writes(&self, user: &str) -> Vec<Audited> {
        let changes = |it: &Audited| {
            !["get", "list", "watch"].contains(&it.verb.as_str()) && !it.uri.contains("dryRun")
        };
        self.requests(user)
            .into_iter()
            .filter(|it| changes(it) && !it.uri.contains("/events"))
            .collect()
    }
}
