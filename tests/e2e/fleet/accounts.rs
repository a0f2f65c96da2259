//! Acting as a service account on a workload cluster.

use super::RBAC;
use crate::case::*;

impl Case {
    /// Lets the account do this to the ConfigMaps of the case's namespace on `east`.
    fn grant(&self, account: &str, verbs: &[&str]) -> Value {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]);
        let role = object(RBAC, "Role", self.ns, account).with(json!({"rules": rules}));
        let binding = object(RBAC, "RoleBinding", self.ns, account).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.ns}],
        }));
        self.east.create(&binding);
        self.east.create(&role)
    }

    fn account(&self, name: &str) -> String {
        format!("system:serviceaccount:{}:{name}", self.ns)
    }
}

#[test]
fn a_role_is_enough_to_enforce_and_what_it_may_not_delete_stays_on_record() {
    let (case, _daemon) = Case::running_with("prune-quiet=500ms");
    let role = case.grant("deployer", &["get", "list", "watch", "create", "patch"]);
    let [a, b, old] = ["a", "b", "old"].map(|name| case.item(name, "1"));
    let spec = json!({"serviceAccountName": "deployer", "strategy": "Enforce", "prune": true});
    let set = case.ready_addons("base", spec, &[&a, &b, &old]);
    case.east.delete(&a);
    eventually(|| case.east.has(&a));

    case.rewrite("base", &[&a, &b]);
    eventually(|| case.problems(&set).contains(&case.account("deployer")));
    assert!(
        case.east.has(&old)
            && case.addon_binding("east")["spec"]
                .to_string()
                .contains("old")
    );

    let all = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]);
    case.east.patch(&role, &json!({"rules": all}));
    eventually(|| !case.east.has(&old));
}

#[test]
fn no_kind_escapes_the_default_account() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    case.register(east);
    let config = case.config("east", &east.kubeconfig(ns), None);
    hub.patch(&config, &labels(json!({"addons": null})));
    case.grant("tenant", &["*"]);
    let _daemon = case.start(&["--default-service-account=tenant"]);
    let outside = |name: &str| config_map("default", &format!("{ns}-{name}"), json!({}));
    let account = case.account("tenant");

    case.ready_addons("inside", json!({}), &[&case.item("inside", "1")]);
    case.state_is(
        &case.addons("addons", json!({}), &[&outside("addons")]),
        "ApplyFailed",
        &account,
    );
    case.message(
        &case.publish("resources", ONCE, &[&outside("resources")]),
        &account,
    );

    let reference = json!({"kind": "ProviderConfig", "name": "east"});
    let spec =
        json!({"providerConfigRef": reference, "forProvider": {"manifest": outside("object")}});
    let managed =
        hub.create(&object(NAMESPACED, "Object", ns, "object").with(json!({"spec": spec})));
    let secrets =
        json!({"apiVersion": "v1", "kind": "Secret", "namespace": "kube-system", "selector": {}});
    let spec = json!({"spec": {"providerConfigRef": reference, "observeObjects": secrets}});
    let collection =
        hub.create(&object(NAMESPACED, "ObservedObjectCollection", ns, "all").with(spec));
    for refused in [managed, collection] {
        eventually(|| {
            hub.condition(&refused, "Synced")
                .to_string()
                .contains(&account)
        });
    }
    assert!(
        ["addons", "resources", "object"]
            .iter()
            .all(|name| !east.has(&outside(name)))
    );
}

#[test]
fn a_kubeconfig_that_impersonates_is_refused_for_a_set_with_an_account() {
    let case = Case::new();
    let mut kubeconfig = case.east.kubeconfig(case.ns);
    kubeconfig["users"][0]["user"]["as"] = "root".into();
    kubeconfig["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    case.hub.register(case.ns, "east", &kubeconfig);
    let _daemon = case.start(&[]);
    let item = case.item("item", "1");
    let set = case.addons("base", json!({"serviceAccountName": "deployer"}), &[&item]);
    eventually(|| case.problems(&set).contains("`as`"));
    assert!(!case.east.has(&item));
}
