//! `spec.rollout`, checked, and which stage each cluster is in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Member, Members};
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_set::{LAST_STAGE, OnFailure, Promotion};
use crate::api::selector::{LabelSelector, Labels};
use crate::api::units::CountOrPercent;
use crate::payload::digest;

pub struct RolloutRules {
    /// The set's, from which its clusters are named.
    pub namespace: String,
    /// The clusters that none of these has form one more stage, the last.
    pub stages: Vec<Stage>,
    pub max_concurrent: CountOrPercent,
    pub max_failures: usize,
    pub on_failure: OnFailure,
}

pub struct Stage {
    pub name: String,
    pub membership: Membership,
    pub soak: Duration,
    pub gate: Option<String>,
    pub promotion: Promotion,
}

pub enum Membership {
    Selected(LabelSelector),
    /// So many clusters are drawn for it when a rollout begins.
    Drawn(CountOrPercent),
}

impl Stage {
    pub fn is_drawn(&self) -> bool {
        matches!(self.membership, Membership::Drawn(_))
    }
}

impl RolloutRules {
    /// The first stage whose selector matches, or else the last.
    pub fn stage_by_labels(&self, labels: &Labels) -> usize {
        let selects = |stage: &Stage| matches!(&stage.membership, Membership::Selected(it) if it.matches(labels));
        (self.stages.iter().position(selects)).unwrap_or(self.stages.len())
    }

    /// The number by which the cluster of this name is drawn, if any stage has a size. This is a
    /// stored format.
    pub fn lot(&self, name: impl FnOnce() -> String) -> Option<u32> {
        self.stages.iter().find(|stage| stage.is_drawn())?;
        u32::from_str_radix(&digest::of::<8>([name()]), 16).ok()
    }

    pub fn stage_of(&self, member: &Member, ledger: &AddonLedger) -> usize {
        let Some(lot) = member.lot.filter(|_| member.stage == self.stages.len()) else {
            return member.stage;
        };
        let has_drawn = |stage: &Stage| {
            stage.is_drawn() && (ledger.drawn.get(&stage.name)).is_some_and(|it| it.contains(&lot))
        };
        (self.stages.iter().position(has_drawn)).unwrap_or(member.stage)
    }

    /// The first stage that has not passed. The ledger has names and not indexes, since the stages
    /// can be edited during a rollout.
    pub fn open_stage(&self, ledger: &AddonLedger) -> usize {
        self.stages
            .iter()
            .take_while(|stage| ledger.passed.contains(&stage.name))
            .count()
    }

    pub fn name(&self, stage: usize) -> &str {
        self.stages
            .get(stage)
            .map_or(LAST_STAGE, |stage| &stage.name)
    }

    /// Gives each stage with a size its clusters, once for a rollout. The open stage draws again if
    /// none of its own can take part, as when the set came before its clusters.
    pub(super) fn draw(&self, ledger: &mut AddonLedger, members: &Members) {
        let selected = || members.values().filter(|member| member.selected);
        for (index, stage) in self.stages.iter().enumerate() {
            let Membership::Drawn(size) = &stage.membership else {
                continue;
            };
            let takes_part = |it: &&Member| {
                !it.is_set_aside() || ledger.newest().is_some_and(|newest| it.is_on(newest))
            };
            let has_clusters = || {
                selected()
                    .filter(takes_part)
                    .any(|it| self.stage_of(it, ledger) == index)
            };
            if ledger.drawn.contains_key(&stage.name)
                && (index != self.open_stage(ledger) || has_clusters())
            {
                continue;
            }
            let is_free = |member: &&Member| {
                member.stage == self.stages.len() && self.stage_of(member, ledger) >= index
            };
            // One that could prove nothing comes last, unless an earlier revision is the cause.
            let rank = |member: &Member| {
                let has_unproven = member.revision().is_some_and(|id| ledger.is_unproven(id));
                let is_away =
                    member.is_set_aside() || (member.unreachable.is_some() && !has_unproven);
                Some((is_away, member.lot?))
            };
            let ranked: BTreeSet<_> = selected().filter(is_free).filter_map(rank).collect();
            let first = ranked.into_iter().take(size.rounded_up(selected().count()));
            let lots = Arc::new(first.map(|(_, lot)| lot).collect());
            ledger.drawn.insert(stage.name.clone(), lots);
        }
    }
}
