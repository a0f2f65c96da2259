//! Prometheus metrics. Users' dashboards depend on the names and labels, so those must not change.
//! No label has a value for each cluster or Object, since a fleet has too many.

use std::sync::{LazyLock, Weak};

use parking_lot::Mutex;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    TextEncoder,
};

/// The buckets of every histogram, in seconds.
const DURATION_BUCKETS: [f64; 14] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 1800.0,
];

pub static RECONCILES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "reconciles",
        "Finished passes, by whether they must be retried.",
        &["queue", "result"],
    )
});
pub static RECONCILE_DURATION: LazyLock<HistogramVec> =
    LazyLock::new(|| duration_histogram("reconcile", "How long a pass took.", &["queue"]));
pub static DELIVERY_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    duration_histogram(
        "delivery",
        "The time from a change until a cluster had it.",
        &["kind"],
    )
});
pub static APPLIES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "applies",
        "Objects that were due on a workload cluster, by outcome.",
        &["outcome"],
    )
});
pub static REMOTE_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "remote_requests",
        "Requests to workload clusters, watches aside.",
        &["method", "code"],
    )
});
pub static REMOTE_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    duration_histogram(
        "remote_request",
        "How long workload clusters took to answer.",
        &["method"],
    )
});
pub static HUB_REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "hub_requests",
        "Requests to the management cluster, watches aside.",
        &["method", "code"],
    )
});
pub static HUB_DURATION: LazyLock<HistogramVec> = LazyLock::new(|| {
    duration_histogram(
        "hub_request",
        "How long the management cluster took to answer.",
        &["method"],
    )
});
pub static FETCHES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "fetches",
        "Fetches and checks of sources from outside the hub, by outcome.",
        &["kind", "outcome"],
    )
});
static CACHE_LOOKUPS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "cache_lookups",
        "Hits and misses of the daemon's caches.",
        &["cache", "result"],
    )
});
pub static DRIFT_REPAIRS: LazyLock<IntCounter> = LazyLock::new(|| {
    registered(IntCounter::new(
        "outfitter_drift_repairs_total",
        "Targets that were put back after someone changed them.",
    ))
});
pub static SET_REPAIRS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    counter(
        "set_drift_repairs",
        "Objects of each AddonSet that were put back.",
        &["set_namespace", "set"],
    )
});
pub static LEADER: LazyLock<IntGauge> = LazyLock::new(|| {
    registered(IntGauge::new(
        "outfitter_leader",
        "1 if this process does the work, 0 if it stands by.",
    ))
});
pub static READY: LazyLock<IntGauge> = LazyLock::new(|| {
    registered(IntGauge::new(
        "outfitter_ready",
        "1 once this process leads and has listed all that it serves.",
    ))
});
static TASKS: LazyLock<IntGauge> = LazyLock::new(|| {
    registered(IntGauge::new(
        "outfitter_tasks",
        "Asynchronous tasks: passes, watches and connections.",
    ))
});
static BUILD: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    gauge(
        "build_info",
        "Always 1; the label gives the version.",
        &["version"],
    )
});

/// Gauges that are counted anew for each scrape, so that what is gone leaves no series behind.
pub struct Gauges {
    pub queue_depth: IntGaugeVec,
    pub clusters: IntGaugeVec,
    pub set_clusters: IntGaugeVec,
    pub set_status: IntGaugeVec,
    pub set_rollout: IntGaugeVec,
    pub set_fetch: IntGaugeVec,
    pub set_paused: IntGaugeVec,
    pub stage_clusters: IntGaugeVec,
    pub objects: IntGaugeVec,
    pub configs: IntGaugeVec,
    pub compositions: IntGaugeVec,
}

impl Gauges {
    fn reset(&self) {
        // Naming every field makes it a compile error to add a gauge and not reset it.
        let Self {
            queue_depth,
            clusters,
            set_clusters,
            set_status,
            set_rollout,
            set_fetch,
            set_paused,
            stage_clusters,
            objects,
            configs,
            compositions,
        } = self;
        for gauge in [
            queue_depth,
            clusters,
            set_clusters,
            set_status,
            set_rollout,
            set_fetch,
            set_paused,
            stage_clusters,
            objects,
            configs,
            compositions,
        ] {
            gauge.reset();
        }
    }
}

/// Something that fills in its gauges at each scrape, once [`follow`] has been called for it.
pub trait Measured: Send + Sync {
    fn measure(&self, gauges: &Gauges);
}

static GAUGES: LazyLock<Gauges> = LazyLock::new(|| Gauges {
    queue_depth: gauge("queue_depth", "Keys that wait for a pass.", &["queue"]),
    clusters: gauge(
        "clusters",
        "Clusters, by the worst state among the sets that select them.",
        &["state"],
    ),
    set_clusters: gauge(
        "set_clusters",
        "The clusters of each set, by state.",
        &["kind", "set_namespace", "set", "state"],
    ),
    set_status: gauge(
        "set_status",
        "1 for the present reason of each set.",
        &["kind", "set_namespace", "set", "reason"],
    ),
    set_rollout: gauge(
        "set_rollout",
        "1 for the phase of each AddonSet's rollout.",
        &["set_namespace", "set", "phase"],
    ),
    set_fetch: gauge(
        "set_fetch",
        "1 for the reason of the Fetched condition of each AddonSet that has one.",
        &["set_namespace", "set", "reason"],
    ),
    set_paused: gauge(
        "set_paused",
        "1 for each of the first 50 clusters and delivered objects of a set that are paused.",
        &["kind", "set_namespace", "set", "cluster", "object"],
    ),
    stage_clusters: gauge(
        "stage_clusters",
        "The clusters in each stage of each AddonSet, by state.",
        &["set_namespace", "set", "stage", "state"],
    ),
    objects: gauge(
        "objects",
        "Objects, by the status of each condition.",
        &["condition", "status"],
    ),
    compositions: gauge(
        "compositions",
        "Claims and composites, by whether each condition is true.",
        &["side", "condition", "status"],
    ),
    configs: gauge(
        "provider_configs",
        "Configs, by whether their cluster answers.",
        &["state"],
    ),
});
static MEASURED: Mutex<Vec<Weak<dyn Measured>>> = Mutex::new(Vec::new());

/// Creates the series that must exist before anything has happened.
pub fn start() {
    BUILD.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    LEADER.set(0);
    READY.set(0);
    LazyLock::force(&DRIFT_REPAIRS);
}

/// Has `source` measured at every scrape, until it is dropped.
pub fn follow(source: Weak<impl Measured + 'static>) {
    let mut measured = MEASURED.lock();
    measured.retain(|earlier| earlier.strong_count() > 0);
    measured.push(source);
}

pub fn set(gauge: &IntGaugeVec, labels: &[&str], count: usize) {
    gauge
        .with_label_values(labels)
        .set(count.try_into().unwrap_or(i64::MAX));
}

/// Whether a cache had what was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheLookup {
    Hit,
    Miss,
}

impl CacheLookup {
    /// A hit if something was found.
    pub fn of<T>(found: Option<&T>) -> Self {
        match found {
            Some(_) => Self::Hit,
            None => Self::Miss,
        }
    }

    /// Counts this lookup for the cache of that name.
    pub fn count(self, cache: &'static str) {
        let result = match self {
            Self::Hit => "hit",
            Self::Miss => "miss",
        };
        CACHE_LOOKUPS.with_label_values(&[cache, result]).inc();
    }
}

/// Every metric, in Prometheus' text format.
pub fn render() -> prometheus::Result<String> {
    // The lock is held to the end, so that one scrape does not empty the gauges of another.
    let measured = MEASURED.lock();
    GAUGES.reset();
    for source in measured.iter().filter_map(Weak::upgrade) {
        source.measure(&GAUGES);
    }
    let tasks = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    TASKS.set(tasks.try_into().unwrap_or(i64::MAX));
    TextEncoder::new().encode_to_string(&prometheus::gather())
}

fn counter(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    registered(IntCounterVec::new(
        Opts::new(format!("outfitter_{name}_total"), help),
        labels,
    ))
}

fn gauge(name: &str, help: &str, labels: &[&str]) -> IntGaugeVec {
    registered(IntGaugeVec::new(
        Opts::new(format!("outfitter_{name}"), help),
        labels,
    ))
}

fn duration_histogram(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let options = HistogramOpts::new(format!("outfitter_{name}_duration_seconds"), help)
        .buckets(DURATION_BUCKETS.into());
    registered(HistogramVec::new(options, labels))
}

#[expect(
    clippy::expect_used,
    reason = "only a mistake in this file can fail, never an input"
)]
fn registered<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a valid metric");
    prometheus::register(Box::new(metric.clone())).expect("a unique metric name");
    metric
}
