//! The model fleet. It checks the rules of a rollout at every step.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::SignedDuration;

use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::api::window::Closed;
use crate::api::{Key, TargetId};
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::plan::{EntryDraft, Finding, Progress};
use crate::controllers::sets::addon_sets::rollout::history::adopt;
use crate::controllers::sets::addon_sets::rollout::*;
use crate::controllers::sets::addon_sets::{Policy, StoredAddonSet};
use crate::sources::Desired;
use crate::targets::Tenancy;

pub const SOAK: i64 = 60;
/// Two named stages, and the last.
const STAGES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Happening {
    Edit(u8),
    Retry,
    /// The set's pass.
    Decide,
    /// A cluster's pass, and whether it finds the set healthy, failed, or neither yet.
    Visit(u8, Option<bool>),
    Join(u8, usize),
    Leave(u8),
    Cut(u8, bool),
    Pause(u8, bool),
    /// The cluster's window closes or opens.
    Close(u8, bool),
    /// Prometheus answers the open stage's gate, if that is being asked.
    Answer(bool),
    Promote,
    /// `outfitter rollback`.
    RollBack,
    Restart,
    Wait(i64),
}

pub struct Model {
    pub plan: SetPlan,
    pub members: Members,
    pub now: Timestamp,
    /// For each revision and stage, the first decision at which a cluster was healthy on it.
    proved: BTreeMap<(String, usize), Timestamp>,
    refused: HashSet<String>,
    wait: RolloutWait,
    verdict: Option<(GateQuestion, bool)>,
    /// The annotations.
    promoted: Option<String>,
    rollback: Option<String>,
    /// The revisions whose first stage has had a good answer, and those whose second has been promoted.
    cleared: [HashSet<String>; 2],
}

pub fn target(number: u8) -> TargetId {
    TargetId::Cluster(Key::new("n", format!("c{number}")))
}

impl Model {
    /// `sizes` are the numbers of clusters in the stages. With `isGuarded` in `rollout`, the first
    /// stage has a gate, and the second needs a promotion.
    pub fn new(sizes: [u8; STAGES], mut rollout: serde_json::Value) -> Self {
        let selector = json!({"matchLabels": {"a": "b"}});
        let stage = |name| json!({"name": name, "selector": selector, "soak": format!("{SOAK}s")});
        rollout["stages"] = json!([stage("canary"), stage("early")]);
        if rollout["isGuarded"] == true {
            rollout["stages"][0]["gate"] = "up".into();
            rollout["stages"][1]["promotion"] = "Manual".into();
        }
        let set = json!({
            "metadata": {"namespace": "n", "name": "set"},
            "spec": {"clusterSelector": selector, "rollout": rollout},
        });
        let set: StoredAddonSet = serde_json::from_value(set).unwrap();
        let now = Timestamp::UNIX_EPOCH;
        let mut model = Self {
            plan: SetPlan::new(
                &set,
                Policy::new(set.key(), set.spec.clone(), &Tenancy::default()).into(),
                std::time::Duration::ZERO,
            ),
            members: Members::new(),
            now,
            proved: BTreeMap::new(),
            refused: HashSet::new(),
            wait: RolloutWait::Working,
            verdict: None,
            promoted: None,
            rollback: None,
            cleared: Default::default(),
        };
        let stages = (0..STAGES).flat_map(|stage| std::iter::repeat_n(stage, sizes[stage].into()));
        for (stage, number) in stages.zip(0..) {
            model.take(Happening::Join(number, stage));
        }
        model
    }

    pub fn take(&mut self, happening: Happening) {
        let ledger = &mut self.plan.ledger;
        match happening {
            Happening::Cut(number, is_down) => {
                if let Some(member) = self.members.get_mut(&target(number)) {
                    member.unreachable = is_down.then(String::new);
                    member.checked = None;
                }
            }
            Happening::Pause(number, is_paused) => {
                if let Some(member) = self.members.get_mut(&target(number)) {
                    member.paused = is_paused;
                    member.checked = None;
                }
            }
            Happening::Close(number, is_closed) => {
                if let Some(member) = self.members.get_mut(&target(number)) {
                    member.closed = is_closed.then_some(Closed::Until(Timestamp::MAX));
                }
            }
            Happening::Answer(passes) => {
                let question = self
                    .plan
                    .policy
                    .rules
                    .as_ref()
                    .unwrap()
                    .gate_question(ledger);
                if let RolloutWait::Gate(_) = self.wait {
                    self.verdict = question.map(|question| (question, passes));
                    self.cleared[0].extend(ledger.current.clone().filter(|_| passes));
                }
            }
            Happening::Promote => {
                let awaited = self
                    .plan
                    .policy
                    .rules
                    .as_ref()
                    .unwrap()
                    .awaited_promotion(ledger);
                if let RolloutWait::Promotion(_) = self.wait {
                    self.promoted = awaited.map(|promotion| promotion.digest);
                    self.cleared[1].extend(ledger.current.clone());
                }
            }
            Happening::RollBack => {
                if let Some((newest, goal)) = ledger.newest().zip(ledger.previous()) {
                    let goal = goal.id.clone();
                    self.rollback = Some(format!("{}:{goal}", newest.number));
                    self.decide();
                    assert_eq!(self.plan.ledger.goal().unwrap().id, goal);
                }
            }
            Happening::Leave(number) => {
                self.members.remove(&target(number));
            }
            Happening::Join(number, stage) => {
                let member = Member {
                    selected: true,
                    stage,
                    ..Member::default()
                };
                self.members.entry(target(number)).or_insert(member);
            }
            Happening::Wait(seconds) => self.now += SignedDuration::from_secs(seconds),
            Happening::Visit(number, healthy) => self.visit(&target(number), healthy),
            Happening::Decide => self.decide(),
            Happening::Edit(content) => {
                let id = content.to_string();
                if ledger.current.as_ref() != Some(&id) {
                    self.refused.remove(&id);
                    for ids in &mut self.cleared {
                        ids.remove(&id);
                    }
                    self.proved.retain(|(proved, _), _| *proved != id);
                }
                adopt(ledger, &id, None, self.now);
                self.decide();
            }
            Happening::Retry => {
                self.refused
                    .remove(&ledger.current.clone().unwrap_or_default());
                let token = format!("after {:?}", ledger.retried);
                retry(ledger, Some(&token), self.now);
                self.decide();
            }
            Happening::Restart => {
                *ledger = AddonLedger::read("set", Some(&json!(ledger).to_string()));
                self.verdict = None;
                for member in self.members.values_mut() {
                    member.checked = None;
                }
                self.decide();
            }
        }
    }

    fn decide(&mut self) {
        for member in self.members.values() {
            if member.state() == Some(DeliveryState::Ready) && member.checked.is_some() {
                let proof = (member.revision().unwrap().into(), member.stage);
                self.proved.entry(proof).or_insert(self.now);
            }
        }
        roll_back(&mut self.plan.ledger, self.rollback.as_deref());
        let before = self.plan.ledger.clone();
        let SetPlan {
            ledger,
            policy,
            admitted,
            roll_call,
            ..
        } = &mut self.plan;
        let rules = policy.rules.as_ref().unwrap();
        let signals = Signals {
            verdict: self
                .verdict
                .as_ref()
                .map(|(asked, passes)| (asked, *passes)),
            promoted: self.promoted.as_deref(),
        };
        self.wait = advance(ledger, Some(rules), &self.members, signals, self.now);
        *roll_call = self.wait.roll_call();
        trim(ledger, &self.members);
        *admitted = admit(ledger, Some(rules), &self.members, BTreeSet::new());

        let Some(newest) = ledger.newest() else {
            return;
        };
        if matches!(newest.phase, Phase::Halted | Phase::RolledBack) {
            assert_ne!(
                ledger.completed, ledger.current,
                "a completed revision is never rolled back"
            );
            self.refused.insert(newest.id.clone());
        }
        self.refused
            .retain(|id| Some(id) != ledger.completed.as_ref());
        let was_open = if before.phase() == Some(Phase::Rolling) {
            rules.open_stage(&before)
        } else {
            STAGES
        };
        let is_open = if newest.phase == Phase::Completed {
            STAGES
        } else {
            rules.open_stage(ledger)
        };
        for member in self.members.values() {
            let has_passed = (was_open..is_open).contains(&member.stage) && !member.paused;
            let is_left_behind = member.state() == Some(DeliveryState::Ready)
                && member.revision() != Some(&newest.id);
            assert!(
                !has_passed || !is_left_behind || member.unreachable.is_some(),
                "a stage passed without a healthy cluster of it"
            );
            assert!(
                member
                    .revision()
                    .is_none_or(|id| ledger.record(id).is_some())
            );
        }
    }

    fn visit(&mut self, target: &TargetId, healthy: Option<bool>) {
        let Some(mut member) = self
            .members
            .get(target)
            .filter(|member| !member.paused)
            .cloned()
        else {
            return;
        };
        let mut draft = EntryDraft::open("set", member.entry.as_deref());
        if member.unreachable.is_some() {
            draft.lose_contact(&self.plan, self.now);
            member.checked = None;
        } else {
            if let Some(offer) = self.plan.offer(&member)
                && self.plan.may_take(target, offer)
            {
                self.check(&member, offer.record);
                draft.begin(offer.record, &Desired::default(), &self.plan, self.now);
                self.plan.admitted.remove(target);
            }
            let health = match healthy {
                None => Health::Waiting(String::new()),
                Some(true) => Health::Healthy,
                Some(false) => Health::Failed("no".into()),
            };
            if draft.entry.revision.is_some() {
                draft.conclude(
                    Finding::Health(health),
                    Progress::Unchanged,
                    &self.plan,
                    self.now,
                );
            }
            member.checked = Some(1);
            member.answered = self.plan.roll_call_for(&member).or(member.answered);
        }
        member.entry = Some(draft.close().into());
        self.members.insert(target.clone(), member);
    }

    /// A cluster is about to get this revision.
    fn check(&self, member: &Member, record: &RevisionRecord) {
        assert!(
            !self.refused.contains(&record.id),
            "a refused revision stays refused"
        );
        let ledger = &self.plan.ledger;
        let is_completed = ledger.completed.as_ref() == Some(&record.id);
        let held = member.revision().and_then(|id| ledger.record(id));
        let is_update = held.is_some_and(|held| !is_completed || held.number < record.number);
        assert!(
            !is_update || member.closed.is_none(),
            "no update begins outside a window"
        );
        if is_completed {
            return;
        }
        if self.plan.policy.rules.as_ref().unwrap().stages[0]
            .gate
            .is_some()
        {
            let mut earlier = self.cleared.iter().take(member.stage);
            assert!(
                earlier.all(|ids| ids.contains(&record.id)),
                "a gate or a promotion was skipped"
            );
        }
        for earlier in 0..member.stage {
            let since = self.proved.get(&(record.id.clone(), earlier));
            assert!(
                since.is_some_and(|since| self.now.duration_since(*since).as_secs() >= SOAK),
                "stage {earlier} has not proved it"
            );
        }
    }

    /// Whoever has a slot begins, and nobody finishes. Returns the most clusters that are then
    /// changing in one stage.
    pub fn most_at_once(&mut self) -> usize {
        let mut began = [0; STAGES];
        for _ in 0..4 {
            self.take(Happening::Restart);
            for (target, member) in self.members.clone() {
                let ledger = &self.plan.ledger;
                let had_unproven = member
                    .revision()
                    .is_some_and(|held| ledger.is_unproven(held));
                let is_update = self.plan.offer(&member).is_some()
                    && member.revision().is_some()
                    && (!had_unproven || ledger.phase() == Some(Phase::Rolling));
                if is_update {
                    self.visit(&target, None);
                    let after = &self.members[&target];
                    let is_rollback =
                        had_unproven && after.revision() == self.plan.ledger.completed.as_deref();
                    began[member.stage] +=
                        usize::from(self.plan.offer(after).is_none() && !is_rollback);
                }
            }
        }
        began.into_iter().max().unwrap()
    }

    /// Lets time pass. Each cluster that answers finds what `healthy` says of its number and its
    /// revision.
    pub fn settle(&mut self, healthy: impl Fn(u8, &str) -> bool) {
        for _ in 0..40 {
            for number in 0..12 {
                self.take(Happening::Visit(number, None));
                let held = self.members.get(&target(number)).and_then(Member::revision);
                let is_healthy = healthy(number, held.unwrap_or_default());
                self.take(Happening::Visit(number, Some(is_healthy)));
            }
            self.take(Happening::Decide);
            self.take(Happening::Answer(true));
            self.take(Happening::Promote);
            self.take(Happening::Wait(SOAK));
        }
    }

    pub fn roll(&mut self, content: u8, healthy: impl Fn(u8, &str) -> bool) -> (String, Phase) {
        self.take(Happening::Edit(content));
        self.settle(healthy);
        self.outcome()
    }

    /// Each cluster's revision, and the phase of the newest.
    pub fn outcome(&self) -> (String, Phase) {
        let revisions = self
            .members
            .values()
            .map(|member| member.revision().unwrap_or("-"));
        (revisions.collect(), self.plan.ledger.phase().unwrap())
    }
}
