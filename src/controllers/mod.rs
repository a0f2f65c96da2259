//! A folder for each kind, and what the kinds share: the clusters that they select and the sources that they read.

pub mod compositions;
mod connection_secret;
pub mod objects;
pub mod sets;

use tokio_util::sync::CancellationToken;

use crate::api::cluster_api::cluster::WATCH_FILTER_LABEL;
use crate::api::selector::Labels;
use crate::runtime::{Hub, Latch};
use crate::targets::Sessions;

/// What every controller works with.
pub struct Shared {
    pub hub: Hub,
    pub sessions: Sessions,

    watch_filter: Option<String>,
}

impl Shared {
    pub fn new(hub: Hub, sessions: Sessions, watch_filter: Option<String>) -> Self {
        Self {
            hub,
            sessions,
            watch_filter,
        }
    }

    /// The filter is applied here and not by the server, whose watch would report a removed label as a deletion.
    fn passes_filter(&self, labels: Option<&Labels>) -> bool {
        let label = labels.and_then(|labels| labels.get(WATCH_FILTER_LABEL));
        self.watch_filter.is_none() || label == self.watch_filter.as_ref()
    }
}

/// The moments of a controller's life.
#[derive(Clone, Default)]
pub struct Lifecycle {
    /// The controller has seen the hub's state and is at work.
    pub ready: Latch,
    /// Start nothing new, and finish what has begun.
    pub stop: CancellationToken,
    /// Send nothing more to workload clusters, and record what was sent.
    pub abort: CancellationToken,
}
