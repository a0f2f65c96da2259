//! Gates, promotions, and stages by size.

use super::*;

#[test]
fn only_a_sample_from_prometheus_passes_a_gate_and_a_zero_rolls_back() {
    let (case, unconnected) = Case::pair();
    let gate = |query: &str| {
        canary(json!({"gate": query})).with(json!({"rollout": {"onFailure": "Rollback"}}))
    };
    let set = case.addons("base", gate("vector(1)"), &[&case.item("item", "1")]);
    case.respec(&set, gate("no_such_series < bool 1"));
    case.state_is(&set, "AwaitingGate", "--prometheus-url");
    let prometheus = Prometheus::start(&case.hub.lab, &unconnected);
    drop(unconnected);
    let _daemon = case.start(&[&format!(
        "--prometheus-url=http://127.0.0.1:{}/",
        prometheus.port
    )]);
    for (query, cause) in [
        ("no_such_series < bool 1", "gives no sample"),
        ("vector(0) / 0", "NaN"),
        ("vector(1) +", "parse error"),
        ("up[1m]", "no vector or scalar"),
    ] {
        case.respec(&set, gate(query));
        case.state_is(&set, "AwaitingGate", cause);
        assert!(case.hub.condition(&set, "Stalled").is_null());
    }
    assert_eq!(case.items(), [json!("1"), Value::Null]);
    case.respec(&set, gate("count(up{job=~\"a&b|outfitter\"}) == bool 1"));
    case.state_is(&set, "Ready", "");

    case.respec(&set, gate("2 < bool 1"));
    case.rewrite("base", &[&case.item("item", "2")]);
    case.state_is(&set, "RolledBack", "the gate of stage canary gave 0");
    eventually_eq(|| case.items(), ["1", "1"]);
    assert_eq!(case.west.writes(case.ns).len(), 1);
}

#[test]
fn stages_by_size_keep_their_clusters_and_each_promotion_serves_once() {
    let case = Case::new();
    let Case { hub, east, ns, .. } = case;
    let register = |number: usize| hub.register(ns, &format!("c{number}"), &east.kubeconfig(ns));
    (0..10).for_each(|number| drop(register(number)));
    let daemon = case.start(&[]);
    let stage =
        |name: &str, size: Value| json!({"name": name, "size": size, "promotion": "Manual"});
    let stages = [stage("one", 1.into()), stage("quarter", "25%".into())];
    let spec = templated("base").with(json!({"rollout": {"stages": stages}}));
    let set = case.addons("base", spec, &[&case.item("${cluster.metadata.name}", "1")]);
    let delivered = || east.list(&case.item("", "")).len();
    case.state_is(&set, "AwaitingPromotion", "stage one");

    (10..20).for_each(|number| drop(register(number)));
    drop(daemon);
    let _daemon = case.start(&[]);
    case.state_is(&set, "AwaitingPromotion", "1 of 20");
    assert!(
        case.command("status")
            .contains("its stage quarter opens after one")
    );
    assert!(case.command("promote base").contains("stage one"));
    case.state_is(&set, "AwaitingPromotion", "stage quarter");
    stays(|| delivered() == 4);
    case.command("promote base");
    case.state_is(&set, "Ready", "20 of 20");
    assert_eq!(case.outfitter("promote base", "").status.code(), Some(1));

    case.rewrite("base", &[&case.item("${cluster.metadata.name}", "2")]);
    case.state_is(&set, "AwaitingPromotion", "stage one");
}
