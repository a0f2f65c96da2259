//! What the gate makes of the statuses that the real controllers write, and what a rollback undoes.

use std::time::Duration;

use super::*;

const ADMISSION: &str = "admissionregistration.k8s.io/v1";

/// Rolls back at a failure, or after this long without progress.
fn rolling_back(timeout: &str) -> Value {
    json!({"rollout": {"onFailure": "Rollback"}}).with(health_timeout(timeout))
}

impl Case {
    /// Delivers the objects with all the time that they need, and only then shortens the timeout.
    fn ready_to_roll_back(&self, timeout: &str, objects: &[&Value]) -> Value {
        let set = self.ready_addons("base", rolling_back("5m"), objects);
        self.respec(&set, health_timeout(timeout));
        self.state_is(&set, "Ready", "");
        set
    }

    fn pods(&self) -> Vec<Value> {
        self.east.list(&object("v1", "Pod", self.ns, ""))
    }

    fn pod_lists(&self) -> usize {
        let requests = self.east.requests(self.ns);
        requests
            .iter()
            .filter(|it| it.uri.contains("/pods?"))
            .count()
    }
}

fn on_delete(kind: &str, ns: &str, tag: &str) -> Value {
    let strategy = json!({"spec": {"updateStrategy": {"type": "OnDelete"}}});
    workload(kind, ns, "app").with(image(tag)).with(strategy)
}

#[test]
fn a_daemon_set_that_a_change_takes_off_every_node_fails_unless_that_is_allowed() {
    let (case, _daemon) = Case::running();
    let agent = workload("DaemonSet", case.ns, "agent");
    let nowhere = || json!({"spec": {"template": {"spec": {"nodeSelector": {"os": "none"}}}}});
    let idle = workload("DaemonSet", case.ns, "idle").with(nowhere());
    let set = case.ready_to_roll_back("5m", &[&agent, &idle]);

    let emptied = agent.clone().with(nowhere());
    case.rewrite("base", &[&emptied, &idle]);
    case.state_is(
        &set,
        "RolledBack",
        "/agent: a change of its spec has taken it off every node",
    );
    case.state_is(&set, "RolledBack", "1 of 1 cluster ready");
    assert_eq!(case.pods().len(), 1);

    let allowed = emptied.with(annotation("outfitter.dev/allow-empty", Some("true")));
    case.rewrite("base", &[&allowed, &idle]);
    case.state_is(&set, "Ready", "");
    eventually(|| case.pods().is_empty());
}

#[test]
fn emptying_a_daemon_set_fails_also_at_its_adoption_and_by_hand() {
    let (case, _daemon) = Case::running();
    let agent = workload("DaemonSet", case.ns, "agent");
    let nowhere = || json!({"spec": {"template": {"spec": {"nodeSelector": {"os": "none"}}}}});
    case.east.create(&agent);
    case.east.await_rollout(&agent);
    let set = case.addons("base", json!({}), &[&agent.clone().with(nowhere())]);
    case.state_is(&set, "Unhealthy", "off every node");
    case.rewrite("base", &[&agent]);
    case.state_is(&set, "Ready", "");
    case.east.patch(&agent, &nowhere());
    case.state_is(&set, "Unhealthy", "off every node");
}

#[test]
fn a_job_is_healthy_when_it_has_completed_or_is_suspended() {
    let (case, _daemon) = Case::running();
    let suspended = job(case.ns, "later", "task:1").with(json!({"spec": {"suspend": true}}));
    let set = case.addons("base", json!({}), &[&case.job("task:hanging"), &suspended]);
    eventually(|| case.east.get(&case.job(""))["status"]["startTime"].is_string());
    stays(|| case.hub.condition(&set, "Ready")["status"] != "True");
    case.state_is(&set, "Progressing", "/job: it has not completed");
    case.east
        .kubelet()
        .set_behaviour(case.ns, "task:hanging", Behaviour::Works);
    case.state_is(&set, "Ready", "");
}

#[test]
fn pods_that_are_held_back_on_purpose_are_counted_and_must_still_be_ready() {
    let paused = |ns, tag: &str| {
        let is_paused = tag != "app:1";
        workload("Deployment", ns, "app")
            .with(image(tag))
            .with(json!({"spec": {"paused": is_paused}}))
    };
    for kind in ["DaemonSet", "StatefulSet", "Deployment"] {
        let (case, _daemon) = Case::running();
        let version = |tag| match kind {
            "Deployment" => paused(case.ns, tag),
            _ => on_delete(kind, case.ns, tag),
        };
        let set = case.ready_addons("base", json!({}), &[&version("app:1")]);
        case.rewrite("base", &[&version("app:2")]);
        case.state_is(&set, "Ready", "/app: 1 of 1 Pods not updated, since it");
        assert!(case.hub.get(&set)["status"]["problems"].is_null());
        case.east
            .kubelet()
            .set_behaviour(case.ns, "app:1", Behaviour::Fails);
        case.state_is(&set, "Progressing", "not every Pod is ready");
    }
}

#[test]
fn a_claim_may_wait_for_a_pod_but_not_for_a_provisioner() {
    let (case, _daemon) = Case::running();
    let class = |name: &str, mode: &str| {
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "",
            &format!("{}-{name}", case.ns),
        )
        .with(json!({"provisioner": "disk.example.org", "volumeBindingMode": mode}))
    };
    let claim = |name: &str| {
        object("v1", "PersistentVolumeClaim", case.ns, name).with(json!({"spec": {
            "storageClassName": format!("{}-{name}", case.ns),
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }}))
    };
    case.east.create(&class("late", "WaitForFirstConsumer"));
    case.east.create(&class("early", "Immediate"));
    let late = case.ready_addons("late", json!({}), &[&claim("late")]);
    let early = case.addons("early", health_timeout("1s"), &[&claim("early")]);
    case.state_is(&early, "Unhealthy", "it is not bound");

    let scheduled = annotation("volume.kubernetes.io/selected-node", Some("node-1"));
    case.east.patch(&claim("late"), &scheduled);
    case.state_is(&late, "Progressing", "it is not bound");
}

#[test]
fn a_webhook_needs_its_ca_and_an_api_service_its_server() {
    let case = Case::with_own_east();
    case.register(case.east);
    let _daemon = case.start(&[]);
    let service = json!({"name": "absent", "namespace": case.ns});
    let hook = |client: Value| {
        object(ADMISSION, "MutatingWebhookConfiguration", "", case.ns).with(json!({"webhooks": [{
            "name": "a.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": client,
        }]}))
    };
    let set = case.addons("base", json!({}), &[&hook(json!({"service": service}))]);
    case.state_is(&set, "Progressing", "calls a Service and has no caBundle");
    let injected = hook(json!({"service": service, "caBundle": base64("a certificate")}));
    case.east.patch(&injected, &injected);
    case.state_is(&set, "Ready", "");

    let api = object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "",
        "v1.example.org",
    )
    .with(json!({"spec": {
        "group": "example.org", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": service,
    }}));
    case.rewrite("base", &[&api]);
    case.state_is(&set, "Progressing", "it is not Available (ServiceNotFound)");
}

#[test]
fn a_rollout_that_takes_longer_than_the_timeout_passes_while_it_makes_progress() {
    let (case, _daemon) = Case::running();
    let one_by_one = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
    let app = |tag| {
        case.app(tag)
            .with(json!({"spec": {"replicas": 10, "strategy": one_by_one}}))
    };
    let set = case.ready_to_roll_back("25s", &[&app("app:1")]);
    case.rewrite("base", &[&app("app:slow")]);
    eventually_eq(|| case.image(case.east), "app:slow");
    case.east.await_rollout(&app(""));
    case.state_is(&set, "Ready", "");
    assert_eq!(case.image(case.east), "app:slow");
}

#[test]
fn the_cause_is_the_pods_and_outlasts_the_rollback() {
    let (case, _daemon) = Case::running();
    let set = case.ready_addons("base", rolling_back("5m"), &[&case.item("item", "1")]);
    assert_eq!(case.pod_lists(), 0);
    case.rewrite("base", &[&case.app("app:broken")]);
    case.state_is(&set, "Progressing", "; 0 of 1 Pods ready; Pod app-");
    case.respec(&set, health_timeout("1s"));
    case.state_is(&set, "RolledBack", "1 of 1 cluster ready");
    let history = text(&case.outfitter("history base", "").stdout);
    assert!(history.contains(": ImagePullBackOff"), "{history}");
}

#[test]
fn a_failure_is_reported_without_its_pods_if_they_may_not_be_read() {
    let case = Case::new();
    let rbac = "rbac.authorization.k8s.io/v1";
    let everything_but_pods = json!([{"apiGroups": ["apps"], "resources": ["*"], "verbs": ["*"]}]);
    let account = case
        .east
        .create(&object("v1", "ServiceAccount", case.ns, "limited"));
    case.east.create(
        &object(rbac, "ClusterRole", "", case.ns).with(json!({"rules": everything_but_pods})),
    );
    case.east.create(&object(rbac, "ClusterRoleBinding", "", case.ns).with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": case.ns},
        "subjects": [{"kind": account["kind"], "namespace": case.ns, "name": "limited"}],
    })));
    let token = case
        .east
        .kubectl(&["create", "token", "limited", "-n", case.ns], "");
    let kubeconfig = case.east.kubeconfig_for(&json!({"token": token.trim()}));
    case.hub.register(case.ns, "east", &kubeconfig);
    let _daemon = case.start(&[]);

    let set = case.addons("base", health_timeout("1s"), &[&case.app("app:broken")]);
    case.state_is(&set, "Unhealthy", "; 0 of 1 Pods ready");
    let message = case.hub.condition(&set, "Ready")["message"].to_string();
    assert!(message.ends_with("Pods ready\""), "{message}");
}

#[test]
fn a_deadline_that_an_earlier_revision_missed_does_not_fail_the_next() {
    let (case, _daemon) = Case::running();
    let app = |tag| {
        case.app(tag)
            .with(json!({"spec": {"progressDeadlineSeconds": 15}}))
    };
    let set = case.ready_addons("base", json!({"rollout": {}}), &[&case.item("item", "1")]);
    case.rewrite("base", &[&app("app:hanging"), &case.item("item", "2")]);
    case.state_is(&set, "Halted", "its progress deadline has passed");

    // The cure is elsewhere, so the Deployment and its condition stay as they are.
    case.rewrite("base", &[&app("app:hanging"), &case.item("item", "3")]);
    eventually_eq(|| case.value(case.east, "item"), "3");
    case.state_is(&set, "Progressing", "its progress deadline has passed");
    case.east
        .kubelet()
        .set_behaviour(case.ns, "app:hanging", Behaviour::Works);
    case.state_is(&set, "Ready", "");
}

#[test]
fn a_canary_that_goes_silent_just_before_its_soak_ends_holds_the_stage() {
    let case = Case::new();
    let link = Link::new(case.east, Duration::ZERO);
    case.hub
        .register(case.ns, "east", &link.carry(case.east.kubeconfig(case.ns)));
    case.label("east", json!({"ring": "canary"}));
    case.register(case.west);
    let flags = ["--namespace", case.ns];
    let _daemon = Daemon::start_with_timings(case.hub, case.ns, &flags, "request-deadline=5s");
    let soaking = |soak: &str| {
        let canary = json!({"name": "canary", "selector": {"matchLabels": {"ring": "canary"}}, "soak": soak});
        json!({"rollout": {"stages": [canary], "onFailure": "Rollback"}})
    };
    let set = case.ready_addons("base", soaking("1s"), &[&case.item("item", "1")]);
    case.respec(&set, soaking("1h"));
    case.state_is(&set, "Ready", "");
    case.rewrite("base", &[&case.item("item", "2")]);
    case.state_is(&set, "Progressing", "soaks in stage canary");

    link.set_silent(true);
    case.respec(&set, soaking("1s").with(health_timeout("1s")));
    case.state_is(
        &set,
        "RolledBack",
        "stopped answering after it got the revision",
    );
    assert_eq!(case.value(case.west, "item"), "1");
}

#[test]
fn a_rollback_gets_past_the_addons_own_dead_webhook() {
    let (case, _daemon) = Case::running();
    let settings = |value| {
        case.item("settings", value)
            .with(labels(json!({"checked": case.ns})))
    };
    // Nothing listens on the port, as if the Pods of the bad revision were to serve it.
    let hook = |policy: &str| {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"]});
        object(ADMISSION, "ValidatingWebhookConfiguration", "", case.ns).with(json!({"webhooks": [{
            "name": "a.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": format!("https://127.0.0.1:{}/", free_port())},
            "objectSelector": {"matchLabels": {"checked": case.ns}},
            "failurePolicy": policy, "rules": [rule],
        }]}))
    };
    let set = case.ready_to_roll_back("3s", &[&settings("1"), &case.app("app:1"), &hook("Ignore")]);
    case.rewrite(
        "base",
        &[&settings("2"), &case.app("app:broken"), &hook("Fail")],
    );
    case.state_is(&set, "RolledBack", "1 of 1 cluster ready");
    assert_eq!(
        [case.value(case.east, "settings"), case.image(case.east)],
        ["1", "app:1"]
    );
}

#[test]
fn a_rollback_replaces_a_stuck_pod_and_runs_no_finished_job_again() {
    let (case, _daemon) = Case::running();
    let store = |tag| workload("StatefulSet", case.ns, "db").with(image(tag));
    let migration =
        |name| job(case.ns, name, "task:1").with(json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let set = case.ready_to_roll_back("5s", &[&store("db:1"), &migration("first")]);
    eventually(|| !case.east.has(&migration("first")));
    case.rewrite("base", &[&store("db:broken"), &migration("second")]);
    case.state_is(&set, "RolledBack", "1 of 1 cluster ready");
    let pod = case.east.get(&object("v1", "Pod", case.ns, "db-0"));
    assert_eq!(pod["spec"]["containers"][0]["image"], "db:1");
    let writes = case.east.writes(case.ns);
    assert_eq!(
        writes
            .iter()
            .filter(|it| it.verb == "create" && it.uri.contains("/jobs"))
            .count(),
        2
    );
}
