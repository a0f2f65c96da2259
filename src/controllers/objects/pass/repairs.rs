//! Which of an Object's writes are repairs, and when those have become a fight.

use jiff::Timestamp;
use serde_json::Value;

use crate::controllers::fight::{FightReport, Fights};
use crate::payload::{Manifest, digest};

#[derive(Default)]
pub struct Repairs {
    /// A digest of the manifest that the target last matched. To write that one again is a repair.
    delivered: String,
    fights: Fights,
}

impl Repairs {
    /// When `manifest` may next be written, if that is later than `now`. A new one never waits.
    pub fn paused_until(&self, manifest: &Manifest, now: Timestamp) -> Option<Timestamp> {
        let time = self.fights.paused_until(&manifest.identity, now)?;
        (self.delivered == version(manifest)).then_some(time)
    }

    pub fn record_match(&mut self, manifest: &Manifest) {
        self.delivered = version(manifest);
    }

    pub fn record_write(&mut self, manifest: &Manifest, opponent: Option<String>, now: Timestamp) {
        if self.delivered == version(manifest) {
            self.fights.record_repair(&manifest.identity, opponent, now);
        }
        self.record_match(manifest);
    }

    pub fn fight(&mut self, now: Timestamp) -> Option<FightReport> {
        self.fights.report(now)
    }
}

fn version(manifest: &Manifest) -> String {
    digest::of::<16>([&manifest.body])
}

/// The field manager from which a write has taken fields back, given the target `before` and
/// `after` it.
pub fn opponent(before: &Value, after: &Value, is_ours: impl Fn(&str) -> bool) -> Option<String> {
    let remaining: Vec<_> = field_owners(after).collect();
    let (manager, _) =
        field_owners(before).find(|owner| !is_ours(owner.0) && !remaining.contains(owner))?;
    Some(manager.into())
}

fn field_owners(object: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let entries = object["metadata"]["managedFields"].as_array();
    (entries.into_iter().flatten())
        .filter_map(|entry| Some((entry["manager"].as_str()?, &entry["fieldsV1"])))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::payload::Sensitivity;

    fn manifest(value: u32) -> Manifest {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": value}});
        Manifest::named(object, "a", Sensitivity::Public).unwrap()
    }

    #[test]
    fn only_writes_of_the_same_manifest_count_and_wait() {
        let now = Timestamp::UNIX_EPOCH;
        let mut repairs = Repairs::default();
        for value in 0..=20 {
            repairs.record_write(&manifest(value), None, now);
        }
        assert!(repairs.fight(now).is_none());

        for _ in 0..10 {
            assert_eq!(repairs.paused_until(&manifest(20), now), None);
            repairs.record_write(&manifest(20), None, now);
        }
        assert!(repairs.fight(now).is_some());
        assert!(repairs.paused_until(&manifest(20), now).is_some());
        assert_eq!(repairs.paused_until(&manifest(21), now), None);
    }
}
