//! Backing off from an object that another controller keeps changing. AddonSets and Objects share
//! this. It is pure, and is told the time.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};

use crate::payload::Identity;

/// This many repairs in a row are made at once. The pause before each further one doubles.
const IMMEDIATE_REPAIRS: u32 = 10;
const MAX_PAUSE: SignedDuration = SignedDuration::from_mins(1);
/// A repair that lasts this long has ended the fight.
const CALM: SignedDuration = SignedDuration::from_secs(10);

/// The objects that one set or Object has repaired lately on one cluster.
#[derive(Default)]
pub struct Fights(BTreeMap<Identity, Fight>);

struct Fight {
    repairs: u32,
    last_repair: Timestamp,
    /// The field manager that changes the object, if it is known.
    opponent: Option<String>,
}

/// A fight that has slowed an object's repairs down.
pub struct FightReport {
    object: Identity,
    opponent: Option<String>,
    /// When it is over, unless the object drifts again.
    pub ends: Timestamp,
}

impl Fight {
    fn next_repair(&self) -> Timestamp {
        let pause = match self.repairs.checked_sub(IMMEDIATE_REPAIRS) {
            Some(excess) => SignedDuration::from_secs(1 << excess.min(6)).min(MAX_PAUSE),
            None => SignedDuration::ZERO,
        };
        self.last_repair + pause
    }

    /// A clock that is set back ends a fight, so that it cannot hold repairs up.
    fn is_on(&self, now: Timestamp) -> bool {
        (self.last_repair..self.next_repair() + CALM).contains(&now)
    }
}

impl Fights {
    /// When the object may next be repaired, if that is later than `now`.
    pub fn paused_until(&self, object: &Identity, now: Timestamp) -> Option<Timestamp> {
        let fight = self.0.get(object).filter(|fight| fight.is_on(now))?;
        Some(fight.next_repair()).filter(|time| *time > now)
    }

    pub fn record_repair(&mut self, object: &Identity, opponent: Option<String>, now: Timestamp) {
        let mut fight = Fight {
            repairs: 1,
            last_repair: now,
            opponent,
        };
        if let Some(earlier) = self.0.remove(object).filter(|earlier| earlier.is_on(now)) {
            fight.repairs = earlier.repairs.saturating_add(1);
            fight.opponent = fight.opponent.or(earlier.opponent);
        }
        self.0.insert(object.clone(), fight);
    }

    /// Forgets the fights that are over, and reports the first that slows repairs down.
    pub fn report(&mut self, now: Timestamp) -> Option<FightReport> {
        self.0.retain(|_, fight| fight.is_on(now));
        let (object, fight) = self
            .0
            .iter()
            .find(|(_, fight)| fight.repairs >= IMMEDIATE_REPAIRS)?;
        Some(FightReport {
            object: object.clone(),
            opponent: fight.opponent.clone(),
            ends: fight.next_repair() + CALM,
        })
    }
}

impl fmt::Display for FightReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keeps being changed by ", self.object)?;
        match &self.opponent {
            Some(manager) => write!(f, "the field manager {manager}")?,
            None => f.write_str("someone")?,
        }
        f.write_str(", so repairs are slowed down")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;

    #[test]
    fn a_fight_slows_down_to_a_repair_a_minute_and_ends_with_calm() {
        let object = Identity {
            group: String::new(),
            kind: "ConfigMap".into(),
            key: Key::new("n", "a"),
        };
        let mut fights = Fights::default();
        let mut now = Timestamp::UNIX_EPOCH;
        let mut waits = Vec::new();
        for _ in 0..18 {
            let next = fights.paused_until(&object, now).unwrap_or(now);
            waits.push(next.duration_since(now).as_secs());
            now = next;
            fights.record_repair(&object, Some("rival".into()), now);
        }
        assert_eq!(waits[9..], [0, 1, 2, 4, 8, 16, 32, 60, 60]);
        assert_eq!(fights.paused_until(&object, Timestamp::UNIX_EPOCH), None);

        let report = fights.report(now).unwrap();
        let message = report.to_string();
        assert!(message.contains("ConfigMap n/a keeps being changed by the field manager rival"));
        assert!(fights.report(report.ends).is_none());
        assert_eq!(fights.paused_until(&object, report.ends), None);
    }
}
