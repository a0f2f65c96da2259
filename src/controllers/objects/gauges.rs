//! The gauges of Objects and configs, which are computed at each scrape.

use super::ObjectController;
use super::object::StoredObject;
use crate::api::condition;
use crate::api::provider_kubernetes::object::{READY, SYNCED};
use crate::runtime::Mirror;
use crate::telemetry::metrics::{Gauges, Measured, set};

impl Measured for ObjectController {
    fn measure(&self, gauges: &Gauges) {
        let keys = self.objects.both().into_iter().flat_map(Mirror::keys);
        let objects: Vec<_> = keys.filter_map(|key| self.served_object(&key)).collect();
        let count_objects = |type_, labels: &[&str]| {
            for label in labels {
                let matching = objects
                    .iter()
                    .filter(|object| status_label(object, type_) == *label);
                set(&gauges.objects, &[type_, label], matching.count());
            }
        };
        count_objects(READY, &["True", "False", "Unknown"]);
        count_objects(SYNCED, &["True", "False", "Unknown", "Paused"]);

        let mut ready = 0_usize;
        let mut unreachable = 0_usize;
        for connection in &self.connections {
            match &connection.last_probe {
                Some(probe) if probe.session.is_ok() => ready += 1,
                Some(_) => unreachable += 1,
                None => {}
            }
        }
        set(&gauges.configs, &["ready"], ready);
        set(&gauges.configs, &["unreachable"], unreachable);
    }
}

fn status_label<'a>(object: &'a StoredObject, type_: &str) -> &'a str {
    match condition::find(&object.conditions, type_) {
        // The user asked for the pause, so it must not look like a failure.
        Some(found) if found.reason.as_deref() == Some("ReconcilePaused") => "Paused",
        Some(found) => found.status.as_str(),
        None => "Unknown",
    }
}
