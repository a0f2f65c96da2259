//! What a scrape is told about Objects and configs.

use super::Controller;
use crate::api::condition;
use crate::api::provider_kubernetes::object::{READY, SYNCED};
use crate::telemetry::metrics::{Gauges, Measured, set};

impl Measured for Controller {
    fn measure(&self, gauges: &Gauges) {
        let keys = self
            .objects
            .both()
            .into_iter()
            .flat_map(crate::runtime::Mirror::keys);
        let served = keys.filter_map(|key| {
            self.objects
                .of(&key)
                .get(&key)
                .filter(|it| self.serves(&key, &it.metadata))
        });
        let objects: Vec<_> = served.collect();
        for type_ in [READY, SYNCED] {
            // A pause is the user's doing, and must not look like a failure.
            let status = |conditions| match condition::find(conditions, type_) {
                Some(found) if found.reason.as_deref() == Some("ReconcilePaused") => "Paused",
                found => found.map_or("Unknown", |found| found.status.as_str()),
            };
            for wanted in ["True", "False", "Unknown"]
                .into_iter()
                .chain((type_ == SYNCED).then_some("Paused"))
            {
                set(
                    &gauges.objects,
                    &[type_, wanted],
                    objects
                        .iter()
                        .filter(|it| status(&it.conditions) == wanted)
                        .count(),
                );
            }
        }
        for (state, is_open) in [("ready", true), ("unreachable", false)] {
            set(
                &gauges.configs,
                &[state],
                self.connections
                    .iter()
                    .filter(|it| it.is_open() == Some(is_open))
                    .count(),
            );
        }
    }
}
