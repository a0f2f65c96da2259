//! Credential plugins, of workload clusters and of the hub.

use std::os::unix::fs::PermissionsExt;

use crate::case::*;

/// Puts a shell script on the daemon's PATH, and returns a kubeconfig for `east` that runs it.
fn plugin(case: &Case, script: &str, env: &Value) -> Value {
    let path = case
        .hub
        .lab
        .write(case.ns, &format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": case.ns, "args": ["a b; $c"], "env": env});
    case.east.kubeconfig_for(&json!({"exec": exec}))
}

/// How often the case's plugin has run, if its script says so.
fn runs(case: &Case) -> usize {
    let log = case.hub.lab.dir.join(format!("{}.runs", case.ns));
    std::fs::read_to_string(log)
        .unwrap_or_default()
        .lines()
        .count()
}

fn start_with_plugin(case: &Case) -> Daemon {
    case.start(&[
        &format!("--allow-kubeconfig-exec={}", case.ns),
        &format!("--kubeconfig-exec-namespace={}", case.ns),
    ])
}

#[test]
fn an_allowed_plugin_runs_only_for_listed_namespaces_and_variables() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let script = r#"[ "$1" = 'a b; $c' ] && [ -n "$KUBERNETES_EXEC_INFO" ] && echo run >> "$0.runs" &&
                    printf '{"status": {"token": "lab-%s", "expirationTimestamp": "2999-01-01T00:00:00Z"}}' "$PROFILE""#;
    hub.register(
        ns,
        "east",
        &plugin(
            &case,
            script,
            &json!([{"name": "PROFILE", "value": "admin"}]),
        ),
    );
    let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
    let command = format!("--allow-kubeconfig-exec={ns}");
    let namespace = format!("--kubeconfig-exec-namespace={ns}");
    let variable = "--kubeconfig-exec-env=PROFILE";
    for (flags, missing) in [
        (
            vec!["--allow-kubeconfig-exec=aws", &namespace, variable],
            "--allow-kubeconfig-exec",
        ),
        (
            vec![&command, "--kubeconfig-exec-namespace=other", variable],
            "--kubeconfig-exec-namespace",
        ),
        (vec![&command, &namespace], "--kubeconfig-exec-env"),
    ] {
        let _daemon = case.start(&flags);
        case.message(&set, missing);
    }
    assert_eq!(runs(&case), 0);

    let _daemon = case.start(&[&command, &namespace, variable]);
    case.reason(&set, "Applied");
    case.redeliver("base", &[&case.item("item", "2")]);
    assert_eq!((runs(&case), case.value(east, "item")), (1, json!("2")));
}

#[test]
fn a_plugin_that_hangs_is_ended_and_holds_nobody_up() {
    let case = Case::new();
    let Case { hub, west, ns, .. } = case;
    hub.register(ns, "east", &plugin(&case, "exec sleep 600", &json!([])));
    case.register(west);
    let _daemon = start_with_plugin(&case);
    let set = case.publish("base", ONCE, &[&case.item("item", "1")]);
    case.message(
        &set,
        &format!("Applied to 1 of 2 clusters (1 unreachable). Cluster east: the exec plugin {ns} did not finish"),
    );
}

#[test]
fn a_token_that_is_about_to_expire_is_used_and_one_that_has_expired_is_renewed() {
    let case = Case::new();
    // Only the first token is short-lived.
    let script = r#"[ -e "$0.runs" ] && life=3600 || life=20; echo run >> "$0.runs"
        expiry=$(jq -rn "now + $life | todate")
        printf '{"status": {"token": "lab-admin", "expirationTimestamp": "%s"}}' "$expiry""#;
    case.hub
        .register(case.ns, "east", &plugin(&case, script, &json!([])));
    let _daemon = start_with_plugin(&case);
    let began = std::time::Instant::now();
    let item = case.item("item", "1");
    case.ready_addons("base", json!({"strategy": "Enforce"}), &[&item]);
    eventually(|| {
        case.east.delete(&item);
        eventually(|| case.east.has(&item));
        std::thread::sleep(std::time::Duration::from_secs(8));
        runs(&case) > 1
    });
    assert!(runs(&case) == 2 && began.elapsed().as_secs() >= 18);
}

#[test]
fn the_hubs_plugin_runs_once_and_again_after_a_401() {
    let case = Case::new();
    let Case { hub, ns, .. } = case;
    let script = r#"echo run >> "$0.runs"; echo '{"status": {"token": "lab-admin"}}'"#;
    let front = Front::new(hub);
    let mut kubeconfig = front.kubeconfig();
    kubeconfig["users"] = plugin(&case, script, &json!([]))["users"].take();
    case.register(case.east);
    let daemon = Daemon::spawn(&hub.lab, &kubeconfig, &["--namespace", ns]).ready();
    let set = case.publish("base", RECONCILE, &[&case.item("item", "1")]);
    case.reason(&set, "Applied");
    assert_eq!(runs(&case), 1);

    let mut refusal = Some(Reply::status(401, "Unauthorized", "Unauthorized"));
    front.answer(move |_| refusal.take());
    case.redeliver("base", &[&case.item("item", "2")]);
    assert!(runs(&case) == 2 && !daemon.log().contains("401 Unauthorized"));
}
