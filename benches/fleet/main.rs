//! `make bench`: speed as ratios within one run, and cost as counts, on real API servers.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a benchmark stops at the first thing that goes wrong"
)]

mod access;
mod addon_sets;
mod bare;
mod charts;
mod claims;
mod estate;
mod hand_over;
mod moving;
mod objects;
mod peer;
mod plot;
mod resource_sets;
mod rivals;
mod scale;

fn main() {
    let only = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with("--"));
    let benchmarks: [(&str, fn()); 20] = [
        ("distant-clusters", resource_sets::distant_clusters),
        ("hand-over", hand_over::hand_over),
        ("clusterctl-move", moving::clusterctl_move),
        ("rivals", rivals::rivals),
        ("addon-drift", addon_sets::drift),
        ("addon-idle", addon_sets::idle),
        ("distant-charts", charts::distant_charts),
        ("equal-charts", charts::equal_charts),
        ("chart-restart", charts::restart),
        ("many-objects", objects::many_objects),
        ("object-drift", objects::object_drift),
        ("one-claim", claims::one_claim),
        ("many-claims", claims::many_claims),
        ("grpc-claims", claims::grpc_claims),
        ("fleet-size", scale::fleet_size),
        ("many-namespaces", access::many_namespaces),
        ("expiring-tokens", access::expiring_tokens),
        ("bad-tenth", scale::bad_tenth),
        ("withdrawal", scale::withdrawal),
        ("unrelated", scale::unrelated),
    ];
    for (name, benchmark) in benchmarks
        .into_iter()
        .filter(|(name, _)| only.as_ref().is_none_or(|only| only == name))
    {
        println!("{name}");
        benchmark();
    }
}

/// A variable that `make bench` was given.
fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `$CLUSTERS`, or else `usual`.
fn sizes(usual: &[usize]) -> Vec<usize> {
    setting("CLUSTERS").map_or_else(
        || usual.into(),
        |list| list.split(',').map(|size| size.parse().unwrap()).collect(),
    )
}
