//! What a healthy stage must get through before the next one opens: its soak, its gate, and a
//! person's promotion.

use jiff::Timestamp;

use super::history::set_phase;
use super::{RolloutRules, RolloutWait, Stage};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase};
use crate::api::outfitter::addon_set::Promotion;
use crate::api::outfitter::addon_status::AwaitedPromotion;
use crate::payload::digest;

/// What others have said about the open stage.
#[derive(Clone, Copy, Default)]
pub struct Signals<'a> {
    /// The last gate that was answered, and whether it passed.
    pub verdict: Option<(&'a GateQuestion, bool)>,
    /// The value of the set's promote annotation.
    pub promoted: Option<&'a str>,
}

/// A gate's query with its occasion, so that the answer serves no other.
#[derive(Clone, Debug, PartialEq)]
pub struct GateQuestion {
    pub query: String,
    attempt: u32,
    soaking: (String, Timestamp),
}

impl RolloutRules {
    /// What to ask while the rollout waits for a [gate](RolloutWait::Gate).
    pub fn gate_question(&self, ledger: &AddonLedger) -> Option<GateQuestion> {
        self.stages.get(self.open_stage(ledger))?.question(ledger)
    }

    /// What a person must confirm while the rollout waits for a [promotion](RolloutWait::Promotion).
    pub fn awaited_promotion(&self, ledger: &AddonLedger) -> Option<AwaitedPromotion> {
        let stage = self.stages.get(self.open_stage(ledger))?;
        Some(AwaitedPromotion {
            stage: stage.name.clone(),
            digest: stage.promotion_digest(ledger)?,
        })
    }
}

impl Stage {
    /// The stage is healthy. `None` once it has passed, or its gate has stopped the rollout.
    pub(super) fn try_to_pass(
        &self,
        ledger: &mut AddonLedger,
        have_answered: impl Fn(Timestamp) -> bool,
        signals: Signals<'_>,
        now: Timestamp,
    ) -> Option<RolloutWait> {
        let since = match ledger.soaking.take() {
            Some((name, since)) if name == self.name => since,
            _ => now,
        };
        ledger.soaking = Some((self.name.clone(), since));
        let soaked = since.checked_add(self.soak).unwrap_or(Timestamp::MAX);
        if now < soaked {
            return Some(RolloutWait::Soaking(soaked));
        }
        if !self.soak.is_zero() && !have_answered(soaked) {
            return Some(RolloutWait::RollCall(soaked));
        }

        if let Some(question) = self.question(ledger)
            && ledger.gated != ledger.soaking
        {
            match signals.verdict.filter(|(asked, _)| **asked == question) {
                None => return Some(RolloutWait::Gate(soaked)),
                Some((_, true)) => ledger.gated.clone_from(&ledger.soaking),
                Some((_, false)) => {
                    let cause = format!("the gate of stage {} gave 0", self.name);
                    set_phase(ledger, Phase::Halted, &cause);
                    return None;
                }
            }
        }
        let promoted = signals.promoted.map(str::trim);
        if self.promotion == Promotion::Manual
            && promoted != self.promotion_digest(ledger).as_deref()
        {
            return Some(RolloutWait::Promotion(soaked));
        }
        ledger.passed.push(self.name.clone());
        (ledger.soaking, ledger.gated) = (None, None);
        None
    }

    fn question(&self, ledger: &AddonLedger) -> Option<GateQuestion> {
        Some(GateQuestion {
            query: self.gate.clone()?,
            attempt: ledger.newest()?.number,
            soaking: ledger.soaking.clone()?,
        })
    }

    fn promotion_digest(&self, ledger: &AddonLedger) -> Option<String> {
        let newest = ledger.newest()?;
        Some(digest::of::<12>([
            &newest.id,
            &newest.number.to_string(),
            &self.name,
        ]))
    }
}
