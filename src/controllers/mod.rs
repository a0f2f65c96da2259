//! The controllers, with a folder for each family of kinds, and what the daemon gives all of them.

pub mod compositions;
mod connection_secret;
mod fight;
pub mod objects;
pub mod sets;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::api::cluster_api::cluster::WATCH_FILTER_LABEL;
use crate::api::selector::Labels;
use crate::client::prometheus::Prometheus;
use crate::runtime::{Hub, Latch};
use crate::sources::origins::FetchRules;
use crate::sources::renderer::Renderer;
use crate::targets::{Sessions, Tenancy};

/// What every controller works with.
pub struct Shared {
    pub hub: Arc<Hub>,
    pub sessions: Sessions,
    pub renderer: Renderer,
    pub fetch_rules: FetchRules,
    pub tenancy: Tenancy,
    /// Where the gates of stages are asked.
    pub prometheus: Option<Arc<Prometheus>>,
    /// The value of `--watch-filter`, if it has one.
    pub watch_filter: Option<String>,
}

impl Shared {
    /// Whether `--watch-filter` leaves an object with these labels to us. The filter is applied
    /// here and not by the server, whose watch would report a removed label as a deletion.
    fn passes_filter(&self, labels: Option<&Labels>) -> bool {
        let label = labels.and_then(|labels| labels.get(WATCH_FILTER_LABEL));
        self.watch_filter.is_none() || label == self.watch_filter.as_ref()
    }
}

/// The signals between a controller and the daemon that runs it.
#[derive(Clone, Default)]
pub struct Lifecycle {
    /// The controller sets this once it has seen the hub's state and is at work.
    pub ready: Latch,
    /// Tells it to start nothing new, and to finish what has begun.
    pub stop: CancellationToken,
    /// Tells it to send nothing more to workload clusters, and to record what was sent.
    pub abort: CancellationToken,
}
