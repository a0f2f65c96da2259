//! Helm's and Argo CD's hooks among plain manifests.

use super::*;

fn hook(object: Value, events: &str) -> Value {
    object.with(annotation("helm.sh/hook", Some(events)))
}

#[test]
fn only_a_hook_that_an_install_runs_is_created() {
    let (case, _daemon) = Case::running();
    let uninstall = hook(case.job("uninstall:1"), "pre-delete");
    let needed = hook(case.item("needed", "1"), "pre-install,pre-delete");
    case.ready_addons(
        "base",
        json!({"strategy": "Enforce"}),
        &[&uninstall, &needed],
    );
    assert!(case.east.has(&needed) && !case.east.has(&uninstall));
}

#[test]
fn a_hook_that_a_cluster_already_has_is_left_alone_until_it_leaves_the_sources() {
    for strategy in ["Enforce", "Reconcile"] {
        let (case, _daemon) = Case::running_with(QUICK_PRUNING);
        let [a, b, kept, gone, stale] =
            ["a", "b", "kept", "gone", "stale"].map(|name| case.item(name, "1"));
        let spec = json!({"strategy": strategy, "prune": true});
        let set = case.ready_addons("base", spec, &[&a, &b, &kept, &gone, &stale]);

        let hooks = ["kept", "gone"].map(|name| hook(case.item(name, "2"), "post-delete"));
        case.rewrite("base", &[&a, &b, &hooks[0], &hooks[1]]);
        eventually(|| !case.east.has(&stale));
        assert_eq!(case.value(case.east, "kept"), "1");
        case.east.delete(&gone);

        case.rewrite("base", &[&a, &b, &hooks[1]]);
        eventually(|| !case.east.has(&kept));
        case.state_is(&set, "Ready", "");
        assert!(!case.east.has(&gone));
    }
}
