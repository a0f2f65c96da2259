//! Prometheus metrics. Names and labels are promises to users, and every label has few values.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts, TextEncoder};

const SECONDS: [f64; 12] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

pub static RECONCILES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("outfitter_reconciles_total", "Finished passes, by whether they must be retried.", &["queue", "result"])
});
pub static RECONCILE_DURATION: LazyLock<HistogramVec> =
    LazyLock::new(|| seconds("outfitter_reconcile_duration_seconds", "How long a pass took.", &["queue"]));
pub static APPLIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("outfitter_applies_total", "Objects that were due on a workload cluster, by outcome.", &["outcome"])
});
pub static REMOTE_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("outfitter_remote_requests_total", "Requests to workload clusters, watches aside.", &["method", "code"])
});
pub static HUB_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("outfitter_hub_requests_total", "Requests to the management cluster, watches aside.", &["method", "code"])
});
static CACHE_LOOKUPS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter("outfitter_cache_lookups_total", "Hits and misses of the daemon's caches.", &["cache", "result"])
});

pub fn cache_lookup(cache: &'static str, hit: bool) {
    CACHE_LOOKUPS.with_label_values(&[cache, if hit { "hit" } else { "miss" }]).inc();
}

/// Every metric, in Prometheus' text format.
pub fn render() -> prometheus::Result<String> {
    TextEncoder::new().encode_to_string(&prometheus::gather())
}

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    registered(IntCounterVec::new(Opts::new(name, help), labels))
}

fn seconds(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    registered(HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels))
}

#[expect(clippy::expect_used, reason = "only a mistake in this file can fail, never an input")]
fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a valid metric");
    prometheus::register(Box::new(metric.clone())).expect("a unique metric name");
    metric
}
