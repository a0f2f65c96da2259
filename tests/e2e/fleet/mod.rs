//! One fleet: cloud identities, inventories, fleet sets and accounts.

mod accounts;
mod identities;
mod inventories;
mod namespaces;

use crate::case::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl Case {
    fn flag(&self, name: &str) -> String {
        format!("--{name}={}", self.ns)
    }

    /// A selected Secret with these keys and one more label.
    fn labelled_secret(&self, name: &str, label: (&str, &str), data: Value) -> Value {
        let metadata = json!({"labels": {"addons": "yes", label.0: label.1}});
        let content = Value::from_iter([("metadata", metadata), ("stringData", data)]);
        self.hub
            .create(&object("v1", "Secret", self.ns, name).with(content))
    }

    /// Argo CD's Secret for a cluster, with `login` in its config.
    fn argo_secret(&self, name: &str, plane: &Plane, login: Value) -> Value {
        let cluster = &plane.kubeconfig("")["clusters"][0]["cluster"];
        let tls = json!({"tlsClientConfig": {"caData": cluster["certificate-authority-data"]}});
        let data = json!({"name": name, "server": cluster["server"], "config": login.with(tls).to_string()});
        self.labelled_secret(name, ("argocd.argoproj.io/secret-type", "cluster"), data)
    }

    /// A selected ProviderConfig, and its Secret with the keys `kubeconfig` and `identity`.
    fn config(&self, name: &str, kubeconfig: &Value, identity: Option<(&str, &str)>) -> Value {
        let place = |key| json!({"source": "Secret", "secretRef": {"namespace": self.ns, "name": name, "key": key}});
        let content = identity.unwrap_or_default().1;
        let data =
            json!({"stringData": {"kubeconfig": kubeconfig.to_string(), "identity": content}});
        self.hub
            .create(&object("v1", "Secret", self.ns, name).with(data));
        let identity = identity.map(|(type_, content)| match content {
            "" => json!({"type": type_, "source": "InjectedIdentity"}),
            _ => place("identity").with(json!({"type": type_})),
        });
        let spec = json!({"spec": {"credentials": place("kubeconfig"), "identity": identity}});
        let config = object(NAMESPACED, "ProviderConfig", self.ns, name).with(spec);
        self.hub
            .create(&config.with(labels(json!({"addons": "yes"}))))
    }

    /// The messages of a set's problems.
    fn problems(&self, set: &Value) -> String {
        self.hub.get(set)["status"]["problems"].to_string()
    }
}
