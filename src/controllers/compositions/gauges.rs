//! The gauges of claims and composites, counted from the mirrors at each scrape.

use super::CompositionController;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{READY, SYNCED};
use crate::telemetry::metrics::{self, Gauges, Measured};

impl Measured for CompositionController {
    fn measure(&self, gauges: &Gauges) {
        for side in Side::BOTH {
            let mut total = 0;
            let mut ready = 0;
            let mut synced = 0;
            for served in &self.served_xrds {
                let Some(kind) = served.kind_of(side) else {
                    continue;
                };
                for (_, instance) in kind.mirror.select_all(|_| true) {
                    total += 1;
                    ready += usize::from(instance.is_ready);
                    synced += usize::from(instance.is_synced);
                }
            }
            for (condition, holding) in [(READY, ready), (SYNCED, synced)] {
                let labels = |status| [side.category(), condition, status];
                metrics::set(&gauges.compositions, &labels("True"), holding);
                metrics::set(&gauges.compositions, &labels("False"), total - holding);
            }
        }
    }
}
