//! What a scrape is told about claims and composites.

use super::Controller;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::provider_kubernetes::object::{READY, SYNCED};
use crate::telemetry::metrics::{self, Gauges, Measured};

impl Measured for Controller {
    fn measure(&self, gauges: &Gauges) {
        for side in Side::BOTH {
            let mut docs = Vec::new();
            for offer in &self.offers {
                docs.extend(
                    offer
                        .feed(side)
                        .into_iter()
                        .flat_map(|feed| feed.mirror.select_all(|_| true)),
                );
            }
            for (index, condition) in [READY, SYNCED].into_iter().enumerate() {
                let holding = docs.iter().filter(|(_, doc)| doc.holds[index]).count();
                metrics::set(
                    &gauges.compositions,
                    &[side.category(), condition, "True"],
                    holding,
                );
                metrics::set(
                    &gauges.compositions,
                    &[side.category(), condition, "False"],
                    docs.len() - holding,
                );
            }
        }
    }
}
