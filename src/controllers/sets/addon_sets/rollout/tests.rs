//! The rollout in a model fleet. Clusters change by the same pure functions as real ones, and a
//! restart keeps only what is stored.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::history::adopt;
use super::*;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, RevisionRecord};
use crate::api::outfitter::addon_status::AddonSetStatus;
use crate::api::window::Closed;
use crate::api::{Key, TargetId};
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::plan::{EntryDraft, Finding, Progress};
use crate::controllers::sets::addon_sets::{Policy, StoredAddonSet};
use crate::sources::Desired;
use crate::targets::Tenancy;

const SOAK: i64 = 60;
/// Two named stages, and the last.
const STAGES: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Happening {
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

struct Model {
    plan: SetPlan,
    members: Members,
    now: Timestamp,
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

fn target(number: u8) -> TargetId {
    TargetId::Cluster(Key::new("n", format!("c{number}")))
}

impl Model {
    /// `sizes` are the numbers of clusters in the stages. With `isGuarded` in `rollout`, the first
    /// stage has a gate, and the second needs a promotion.
    fn new(sizes: [u8; STAGES], mut rollout: serde_json::Value) -> Self {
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

    fn take(&mut self, happening: Happening) {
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
    fn most_at_once(&mut self) -> usize {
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
    fn settle(&mut self, healthy: impl Fn(u8, &str) -> bool) {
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

    fn roll(&mut self, content: u8, healthy: impl Fn(u8, &str) -> bool) -> (String, Phase) {
        self.take(Happening::Edit(content));
        self.settle(healthy);
        self.outcome()
    }

    /// Each cluster's revision, and the phase of the newest.
    fn outcome(&self) -> (String, Phase) {
        let revisions = self
            .members
            .values()
            .map(|member| member.revision().unwrap_or("-"));
        (revisions.collect(), self.plan.ledger.phase().unwrap())
    }
}

fn step() -> impl Strategy<Value = Happening> {
    let cluster = || 0_u8..9;
    let seldom = || prop::bool::weighted(0.3);
    let health = prop::option::weighted(0.8, prop::bool::weighted(0.95));
    prop_oneof![
        2 => (1_u8..9).prop_map(Happening::Edit),
        1 => Just(Happening::Retry),
        20 => Just(Happening::Decide),
        60 => (cluster(), health).prop_map(|(number, healthy)| Happening::Visit(number, healthy)),
        2 => (cluster(), 0_usize..3).prop_map(|(number, stage)| Happening::Join(number, stage)),
        1 => cluster().prop_map(Happening::Leave),
        3 => (cluster(), seldom()).prop_map(|(number, down)| Happening::Cut(number, down)),
        2 => (cluster(), seldom()).prop_map(|(number, paused)| Happening::Pause(number, paused)),
        3 => (cluster(), seldom()).prop_map(|(number, closed)| Happening::Close(number, closed)),
        10 => prop::bool::weighted(0.9).prop_map(Happening::Answer),
        10 => Just(Happening::Promote),
        1 => Just(Happening::RollBack),
        2 => Just(Happening::Restart),
        10 => (1_i64..200).prop_map(Happening::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(5),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_order_of_events_breaks_a_rule_and_a_good_revision_then_reaches_everyone(
        steps in prop::collection::vec(step(), 0..500),
        max_concurrent in 1_usize..4,
        max_failures in 0..2,
        is_guarded in any::<bool>(),
        has_past in any::<bool>(),
        on_failure in prop::sample::select(&["Halt", "Rollback"][..]),
    ) {
        let rollout = json!({
            "maxConcurrent": max_concurrent,
            "maxFailures": max_failures,
            "onFailure": on_failure,
            "isGuarded": is_guarded,
        });
        let mut model = Model::new([2, 2, 4], rollout);
        for content in [1, 2].into_iter().filter(|_| has_past) {
            model.roll(content, |_, _| true);
        }
        for step in steps {
            model.take(step);
        }
        prop_assert!(model.most_at_once() <= max_concurrent);

        for number in 0..11 {
            if number >= 9 {
                model.take(Happening::Join(number, usize::from(number % 9)));
            }
            model.take(Happening::Cut(number, false));
            model.take(Happening::Pause(number, false));
            model.take(Happening::Close(number, false));
        }
        let outcome = model.roll(0, |_, _| true);
        prop_assert_eq!(outcome, ("0".repeat(model.members.len()), Phase::Completed));
    }
}

fn on_revision_one(rollout: serde_json::Value) -> Model {
    let mut model = Model::new([2, 1, 2], rollout);
    assert_eq!(
        model.roll(1, |_, _| true),
        ("11111".into(), Phase::Completed)
    );
    model
}

#[test]
fn a_failure_halts_or_rolls_back_and_a_retry_goes_on() {
    for (on_failure, stopped) in [
        ("Halt", ("22211", Phase::Halted)),
        ("Rollback", ("11111", Phase::RolledBack)),
    ] {
        let mut model = on_revision_one(json!({"onFailure": on_failure}));
        assert_eq!(
            model.roll(2, |number, id| number != 2 || id != "2"),
            (stopped.0.into(), stopped.1)
        );
        model.take(Happening::Join(5, 0));
        model.settle(|_, _| true);
        assert_eq!(model.outcome(), (format!("{}1", stopped.0), stopped.1));
        model.take(Happening::Retry);
        model.settle(|_, _| true);
        assert_eq!(model.outcome(), ("222222".into(), Phase::Completed));
    }
}

#[test]
fn a_second_bad_revision_counts_against_a_canary_that_the_first_broke() {
    let mut model = on_revision_one(json!({}));
    assert_eq!(
        model.roll(2, |number, id| number > 0 || id == "1"),
        ("22111".into(), Phase::Halted)
    );
    assert_eq!(
        model.roll(3, |number, id| number > 0 || id == "1"),
        ("33111".into(), Phase::Halted)
    );
}

#[test]
fn clusters_that_are_down_paused_or_unhealthy_are_passed_over_and_caught_up() {
    let mut model = on_revision_one(json!({"onFailure": "Rollback"}));
    model.settle(|number, _| number != 4);
    model.take(Happening::Cut(0, true));
    model.take(Happening::Pause(3, true));
    assert_eq!(
        model.roll(2, |number, _| number != 4),
        ("12212".into(), Phase::Completed)
    );
    model.take(Happening::Cut(0, false));
    model.take(Happening::Pause(3, false));
    model.settle(|_, _| false);
    assert_eq!(model.outcome(), ("22222".into(), Phase::Completed));
}

#[test]
fn a_cluster_that_goes_silent_on_a_revision_counts_against_it() {
    let mut model = on_revision_one(json!({"onFailure": "Rollback"}));
    for step in [
        Happening::Edit(2),
        Happening::Visit(0, None),
        Happening::Cut(0, true),
    ] {
        model.take(step);
    }
    model.settle(|_, _| true);
    assert_eq!(model.outcome(), ("21111".into(), Phase::RolledBack));
}

#[test]
fn an_empty_stage_holds_and_a_first_revision_has_nowhere_to_go_back_to() {
    let mut model = Model::new([0, 1, 1], json!({"onFailure": "Rollback"}));
    assert_eq!(model.roll(1, |_, _| true), ("--".into(), Phase::Rolling));
    model.take(Happening::Join(2, 0));
    model.settle(|_, _| false);
    assert_eq!(
        advance(
            &mut model.plan.ledger,
            model.plan.policy.rules.as_ref(),
            &model.members,
            Signals::default(),
            model.now
        ),
        RolloutWait::Failing
    );
    assert_eq!(model.outcome(), ("--1".into(), Phase::Rolling));
}

#[test]
fn a_rollback_spares_the_crds_of_a_revision_that_was_superseded() {
    let mut model = on_revision_one(json!({"onFailure": "Rollback"}));
    for step in [
        Happening::Edit(2),
        Happening::Visit(0, Some(true)),
        Happening::Edit(3),
        Happening::Visit(1, Some(false)),
        Happening::Decide,
    ] {
        model.take(step);
    }
    let definition = json!([{
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "name": "a",
        "sent": "of 2",
    }]);
    let mut entry = model.members[&target(0)].entry.clone().unwrap();
    Arc::make_mut(&mut entry).objects = serde_json::from_value(definition).unwrap();
    model.members.get_mut(&target(0)).unwrap().entry = Some(entry);
    model.take(Happening::Visit(0, None));
    let entry = model.members[&target(0)].entry.as_ref().unwrap();
    assert_eq!(
        (entry.revision.as_deref(), entry.objects[0].ahead),
        (Some("1"), true)
    );
}

/// Both canaries are healthy on revision 2, and have begun their soak.
fn soaking() -> Model {
    let mut model = on_revision_one(json!({"onFailure": "Rollback"}));
    model.take(Happening::Edit(2));
    model.take(Happening::Visit(0, Some(true)));
    model.take(Happening::Visit(1, Some(true)));
    model.take(Happening::Decide);
    assert!(model.plan.ledger.soaking.is_some());
    model
}

#[test]
fn a_canary_that_goes_silent_in_its_soak_holds_the_stage_and_counts_at_the_timeout() {
    for (silence, outcome) in [
        (4 * SOAK, ("22222", Phase::Completed)),
        (6 * SOAK, ("11111", Phase::RolledBack)),
    ] {
        let mut model = soaking();
        model.take(Happening::Cut(0, true));
        for step in [
            Happening::Visit(0, None),
            Happening::Wait(silence),
            Happening::Visit(0, None),
        ] {
            model.take(step);
            model.take(Happening::Decide);
            model.take(Happening::Visit(1, Some(true)));
        }
        assert!(model.plan.ledger.passed.is_empty());
        model.take(Happening::Cut(0, false));
        model.settle(|_, _| true);
        assert_eq!(model.outcome(), (outcome.0.into(), outcome.1));
    }
}

#[test]
fn a_soak_ends_only_when_every_canary_has_answered_once_more() {
    let mut model = soaking();
    model.take(Happening::Wait(SOAK));
    for canary in [0, 1] {
        model.take(Happening::Decide);
        assert!(model.plan.ledger.passed.is_empty());
        model.take(Happening::Visit(canary, Some(true)));
    }
    model.take(Happening::Decide);
    assert_eq!(model.plan.ledger.passed, ["canary"]);
}

#[test]
fn a_canary_that_joined_with_the_revision_counts_if_it_breaks_in_its_soak() {
    let mut model = soaking();
    model.take(Happening::Join(5, 0));
    model.take(Happening::Visit(5, Some(true)));
    model.take(Happening::Visit(5, Some(false)));
    model.take(Happening::Decide);
    assert_eq!(model.plan.ledger.phase(), Some(Phase::RolledBack));
}

/// Loses the ledger, and rebuilds it from the bindings and, if it is left, the status.
fn lose_ledger(model: &mut Model, has_status: bool) {
    let old = std::mem::replace(&mut model.plan.ledger, AddonLedger::read("set", None));
    let rules = model.plan.policy.rules.as_ref();
    let status = AddonSetStatus {
        revision: old.current.clone(),
        completed_revision: old.completed.clone(),
        revision_phase: old.phase(),
        stage: rules.map(|rules| rules.name(rules.open_stage(&old)).into()),
        ..AddonSetStatus::default()
    };
    let remains = Remains {
        status: &if has_status {
            status
        } else {
            AddonSetStatus::default()
        },
        members: &model.members,
        rules,
        is_archived: &|_| true,
    };
    adopt(
        &mut model.plan.ledger,
        &old.current.unwrap(),
        None,
        model.now,
    );
    rebuild(&mut model.plan.ledger, &remains, model.now);
}

#[test]
fn a_rebuilt_ledger_keeps_a_refusal_and_the_revision_to_return_to() {
    let breaks_early = |number, id: &str| number != 2 || id != "2";
    for on_failure in ["Halt", "Rollback"] {
        let mut model = on_revision_one(json!({"onFailure": on_failure}));
        let stopped = model.roll(2, breaks_early);
        lose_ledger(&mut model, true);
        model.settle(breaks_early);
        assert_eq!(model.outcome(), stopped);
        assert_eq!(model.plan.ledger.completed.as_deref(), Some("1"));
    }
    for has_status in [true, false] {
        let mut model = soaking();
        lose_ledger(&mut model, has_status);
        model.settle(breaks_early);
        assert_eq!(model.outcome(), ("11111".into(), Phase::RolledBack));
    }
}
