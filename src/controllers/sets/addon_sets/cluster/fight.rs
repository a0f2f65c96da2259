//! Backing off from an object that another controller keeps changing.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::payload::Identity;

/// Repairs in a row that are made at once.
const PATIENCE: u32 = 10;
/// A repair that lasts this long has ended the row.
const CALM: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Fights(BTreeMap<Identity, Fight>);

struct Fight {
    repairs: u32,
    last: Instant,
    opponent: Option<String>,
}

impl Fight {
    fn pause(&self) -> Duration {
        self.repairs
            .checked_sub(PATIENCE)
            .map_or(Duration::ZERO, |over| {
                Duration::from_secs(1 << over.min(6)).min(MAX_PAUSE)
            })
    }

    fn lasts_for(&self) -> Duration {
        (self.pause() + CALM).saturating_sub(self.last.elapsed())
    }
}

impl Fights {
    /// How long the next repair of the object has to wait.
    pub fn wait(&self, object: &Identity) -> Duration {
        self.0.get(object).map_or(Duration::ZERO, |fight| {
            fight.pause().saturating_sub(fight.last.elapsed())
        })
    }

    pub fn repaired(&mut self, object: &Identity, opponent: Option<String>) {
        let earlier = self
            .0
            .remove(object)
            .filter(|fight| !fight.lasts_for().is_zero());
        let repairs = earlier
            .as_ref()
            .map_or(0, |fight| fight.repairs)
            .saturating_add(1);
        let opponent = opponent.or(earlier.and_then(|fight| fight.opponent));
        self.0.insert(
            object.clone(),
            Fight {
                repairs,
                last: Instant::now(),
                opponent,
            },
        );
    }

    /// The first fight that is on, and when it is over unless the object drifts again.
    pub fn report(&mut self) -> Option<(String, Duration)> {
        self.0.retain(|_, fight| !fight.lasts_for().is_zero());
        let (object, fight) = self.0.iter().find(|(_, fight)| fight.repairs >= PATIENCE)?;
        let opponent = fight
            .opponent
            .as_ref()
            .map_or("someone".into(), |name| format!("the field manager {name}"));
        let advice = "so repairs are slowed down; stop that, or list the field under spec.ignore";
        Some((
            format!("{object} keeps being changed by {opponent}, {advice}"),
            fight.lasts_for(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;

    #[tokio::test(start_paused = true)]
    async fn a_fight_slows_down_to_a_repair_a_minute_and_ends_with_calm() {
        let object = Identity {
            group: String::new(),
            kind: "ConfigMap".into(),
            key: Key::new("n", "a"),
        };
        let (mut fights, mut waits) = (Fights::default(), Vec::new());
        for _ in 0..18 {
            waits.push(fights.wait(&object).as_secs());
            tokio::time::advance(fights.wait(&object)).await;
            fights.repaired(&object, Some("rival".into()));
        }
        assert_eq!(waits[9..], [0, 1, 2, 4, 8, 16, 32, 60, 60]);
        let (message, lasts) = fights.report().unwrap();
        assert!(message.contains("ConfigMap n/a keeps being changed by the field manager rival"));
        tokio::time::advance(lasts).await;
        assert!(fights.report().is_none() && fights.wait(&object).is_zero());
    }
}
