//! The state machine in a model fleet. Clusters change by the same pure functions as real ones, and a restart
//! keeps only what is stored.

use std::collections::{BTreeMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::api::Key;
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::Policy;
use crate::controllers::sets::addon_sets::cluster::entry::{Finding, Sheet};
use crate::controllers::sets::addon_sets::revision::Desired;

const SOAK: i64 = 60;

#[derive(Clone, Copy, Debug)]
enum Step {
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
    Restart,
    Wait(i64),
}

struct Model {
    policy: Policy,
    ledger: AddonLedger,
    members: Members,
    admitted: BTreeSet<TargetId>,
    now: Timestamp,
    /// For each stage, since when a cluster of it has been healthy on each revision at a decision.
    proved: BTreeMap<(String, usize), Timestamp>,
    refused: HashSet<String>,
}

fn target(number: u8) -> TargetId {
    TargetId::Cluster(Key::new("n", format!("c{number}")))
}

impl Model {
    /// Two named stages and the rest, with `sizes` clusters in them.
    fn new(sizes: [u8; 3], rollout: serde_json::Value) -> Self {
        let selector = json!({"matchLabels": {"a": "b"}});
        let stage = |name| json!({"name": name, "selector": selector, "soak": format!("{SOAK}s")});
        let mut spec = json!({"clusterSelector": selector});
        spec["rollout"] = rollout;
        spec["rollout"]["stages"] = json!([stage("canary"), stage("early")]);
        let (ledger, members, admitted, now, proved, refused) = Default::default();
        let policy = Policy::new(serde_json::from_value(spec).unwrap());
        let mut model = Self {
            policy,
            ledger,
            members,
            admitted,
            now,
            proved,
            refused,
        };
        model.ledger = AddonLedger::read("set", None);
        let stages = (0..3).flat_map(|stage| std::iter::repeat_n(stage, sizes[stage].into()));
        stages
            .zip(0..)
            .for_each(|(stage, number)| model.take(Step::Join(number, stage)));
        model
    }

    fn rules(&self) -> &RolloutRules {
        self.policy.rules.as_ref().unwrap()
    }

    fn take(&mut self, step: Step) {
        let mut change = |number, change: &dyn Fn(&mut Member)| {
            _ = self.members.get_mut(&target(number)).map(change)
        };
        match step {
            Step::Cut(number, down) => {
                change(number, &|it| {
                    (it.unreachable, it.checked) = (down.then(String::new), None)
                });
            }
            Step::Pause(number, paused) => {
                change(number, &|it| (it.paused, it.checked) = (paused, None))
            }
            Step::Leave(number) => _ = self.members.remove(&target(number)),
            Step::Join(number, stage) => {
                self.members.entry(target(number)).or_insert(Member {
                    selected: true,
                    stage,
                    ..Member::default()
                });
            }
            Step::Wait(seconds) => self.now += jiff::SignedDuration::from_secs(seconds),
            Step::Visit(number, healthy) => self.visit(&target(number), healthy),
            Step::Decide => self.decide(),
            Step::Edit(content) => {
                let id = content.to_string();
                if self.ledger.current.as_ref() != Some(&id) {
                    self.refused.remove(&id);
                    self.proved.retain(|(proved, _), _| *proved != id);
                }
                adopt(&mut self.ledger, &id, self.now);
                self.decide();
            }
            Step::Retry => {
                self.refused
                    .remove(&self.ledger.current.clone().unwrap_or_default());
                let token = format!("after {:?}", self.ledger.retried);
                retry(&mut self.ledger, Some(&token), self.now);
                self.decide();
            }
            Step::Restart => {
                self.ledger = AddonLedger::read("set", Some(&json!(self.ledger).to_string()));
                self.members
                    .values_mut()
                    .for_each(|member| member.checked = None);
                self.decide();
            }
        }
    }

    fn decide(&mut self) {
        let (before, rules) = (self.ledger.clone(), self.policy.rules.as_ref());
        for member in self
            .members
            .values()
            .filter(|it| it.state() == Some(DeliveryState::Ready) && it.checked.is_some())
        {
            self.proved
                .entry((member.revision().unwrap().into(), member.stage))
                .or_insert(self.now);
        }
        advance(&mut self.ledger, rules, &self.members, self.now);
        trim(&mut self.ledger, &self.members);
        self.admitted = admit(&self.ledger, rules, &self.members, BTreeSet::new());

        let Some(newest) = self.ledger.newest() else {
            return;
        };
        if matches!(newest.phase, Phase::Halted | Phase::RolledBack) {
            assert_ne!(
                self.ledger.completed, self.ledger.current,
                "a completed revision is never rolled back"
            );
            self.refused.insert(newest.id.clone());
        }
        let was_open = if before.phase() == Some(Phase::Rolling) {
            self.rules().open(&before)
        } else {
            3
        };
        let is_open = if newest.phase == Phase::Completed {
            3
        } else {
            self.rules().open(&self.ledger)
        };
        for member in self
            .members
            .values()
            .filter(|it| (was_open..is_open).contains(&it.stage) && !it.paused)
        {
            let is_left_behind = member.state() == Some(DeliveryState::Ready)
                && member.revision() != Some(&newest.id);
            assert!(
                !is_left_behind || member.unreachable.is_some(),
                "a stage passed without a healthy cluster of it"
            );
        }
        assert!(
            self.members
                .values()
                .filter_map(Member::revision)
                .all(|id| self.ledger.record(id).is_some())
        );
    }

    fn visit(&mut self, target: &TargetId, healthy: Option<bool>) {
        let Some(member) = self
            .members
            .get(target)
            .filter(|member| !member.paused)
            .cloned()
        else {
            return;
        };
        let (mut sheet, timeout) = (
            Sheet::open("set", member.entry.as_ref()),
            self.policy.timeout,
        );
        if member.unreachable.is_some() {
            sheet.lose_touch(&self.ledger, timeout, self.now);
        } else {
            let offered = offer(&self.ledger, Some(self.rules()), &member);
            if let Some(offer) =
                offered.filter(|it| !it.needs_slot || self.admitted.contains(target))
            {
                self.check(&member, offer.record);
                sheet.begin(
                    offer.record,
                    &Desired::default(),
                    &self.policy,
                    &self.ledger,
                    self.now,
                );
                self.admitted.remove(target);
            }
            let health = healthy.map_or(Health::Waiting(String::new()), |it| {
                if it {
                    Health::Healthy
                } else {
                    Health::Failed("no".into())
                }
            });
            if sheet.entry.revision.is_some() {
                sheet.conclude(
                    Finding::Health(health),
                    false,
                    &self.ledger,
                    timeout,
                    self.now,
                );
            }
        }
        let checked = member.unreachable.is_none().then_some(1);
        self.members.insert(
            target.clone(),
            Member {
                entry: Some(sheet.close()),
                checked,
                ..member
            },
        );
    }

    /// A cluster is about to get this revision.
    fn check(&self, member: &Member, record: &RevisionRecord) {
        assert!(
            !self.refused.contains(&record.id),
            "a refused revision stays refused"
        );
        if self.ledger.completed.as_ref() == Some(&record.id) {
            return;
        }
        for earlier in 0..member.stage {
            let since = self.proved.get(&(record.id.clone(), earlier));
            assert!(
                since.is_some_and(|it| self.now.duration_since(*it).as_secs() >= SOAK),
                "stage {earlier} has not proved it"
            );
        }
    }

    /// Whoever has a slot begins, and nobody finishes. Returns the most that are then changing in one stage.
    fn most_at_once(&mut self) -> usize {
        let mut began = [0; 3];
        for _ in 0..4 {
            self.take(Step::Restart);
            for target in self.members.keys().cloned().collect::<Vec<_>>() {
                let member = self.members[&target].clone();
                let is_update = offer(&self.ledger, Some(self.rules()), &member).is_some()
                    && member.revision().is_some_and(|held| {
                        !self.ledger.is_unproven(held)
                            || self.ledger.phase() == Some(Phase::Rolling)
                    });
                if is_update {
                    self.visit(&target, None);
                    let began_now =
                        offer(&self.ledger, Some(self.rules()), &self.members[&target]).is_none();
                    let is_return = self.members[&target].revision()
                        == self.ledger.completed.as_deref()
                        && member
                            .revision()
                            .is_some_and(|held| self.ledger.is_unproven(held));
                    began[member.stage] += usize::from(began_now && !is_return);
                }
            }
        }
        began.into_iter().max().unwrap()
    }

    /// Lets time pass while the clusters that answer find what `healthy` says of their number and revision.
    fn settle(&mut self, healthy: impl Fn(u8, &str) -> bool) {
        for _ in 0..40 {
            for number in 0..12 {
                self.take(Step::Visit(number, None));
                let held = self
                    .members
                    .get(&target(number))
                    .and_then(Member::revision)
                    .unwrap_or_default();
                self.take(Step::Visit(number, Some(healthy(number, held))));
            }
            self.take(Step::Decide);
            self.take(Step::Wait(SOAK));
        }
    }

    fn roll(&mut self, content: u8, healthy: impl Fn(u8, &str) -> bool) -> (String, Phase) {
        self.take(Step::Edit(content));
        self.settle(healthy);
        self.outcome()
    }

    /// Each cluster's revision, and the phase of the newest.
    fn outcome(&self) -> (String, Phase) {
        (
            self.members
                .values()
                .map(|member| member.revision().unwrap_or("-"))
                .collect(),
            self.ledger.phase().unwrap(),
        )
    }
}

fn step() -> impl Strategy<Value = Step> {
    let cluster = || 0_u8..9;
    prop_oneof![
        2 => (1_u8..9).prop_map(Step::Edit),
        1 => Just(Step::Retry),
        20 => Just(Step::Decide),
        60 => (cluster(), prop::option::weighted(0.8, prop::bool::weighted(0.95))).prop_map(|(it, healthy)| Step::Visit(it, healthy)),
        2 => (cluster(), 0_usize..3).prop_map(|(it, stage)| Step::Join(it, stage)),
        1 => cluster().prop_map(Step::Leave),
        3 => (cluster(), prop::bool::weighted(0.3)).prop_map(|(it, down)| Step::Cut(it, down)),
        2 => (cluster(), prop::bool::weighted(0.3)).prop_map(|(it, paused)| Step::Pause(it, paused)),
        2 => Just(Step::Restart),
        10 => (1_i64..200).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_events_breaks_a_rule_and_a_good_revision_then_reaches_everyone(
        steps in prop::collection::vec(step(), 0..500),
        max_concurrent in 1_usize..4,
        max_failures in 0..2,
        on_failure in prop::sample::select(&["Halt", "Rollback"][..]),
    ) {
        let rollout = json!({"maxConcurrent": max_concurrent, "maxFailures": max_failures, "onFailure": on_failure});
        let mut model = Model::new([2, 2, 4], rollout);
        for step in steps {
            model.take(step);
        }
        prop_assert!(model.most_at_once() <= max_concurrent);

        for number in 0..11 {
            [Step::Join(number, usize::from(number % 9)), Step::Cut(number, false), Step::Pause(number, false)]
                .into_iter()
                .filter(|step| number >= 9 || !matches!(step, Step::Join(..)))
                .for_each(|step| model.take(step));
        }
        prop_assert_eq!(model.roll(0, |_, _| true), ("0".repeat(model.members.len()), Phase::Completed));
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
        model.take(Step::Join(5, 0));
        model.settle(|_, _| true);
        assert_eq!(model.outcome(), (format!("{}1", stopped.0), stopped.1));
        model.take(Step::Retry);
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
    model.take(Step::Cut(0, true));
    model.take(Step::Pause(3, true));
    assert_eq!(
        model.roll(2, |number, _| number != 4),
        ("12212".into(), Phase::Completed)
    );
    model.take(Step::Cut(0, false));
    model.take(Step::Pause(3, false));
    model.settle(|_, _| false);
    assert_eq!(model.outcome(), ("22222".into(), Phase::Completed));
}

#[test]
fn a_cluster_that_goes_silent_on_a_revision_counts_against_it() {
    let mut model = on_revision_one(json!({"onFailure": "Rollback"}));
    for step in [Step::Edit(2), Step::Visit(0, None), Step::Cut(0, true)] {
        model.take(step);
    }
    model.settle(|_, _| true);
    assert_eq!(model.outcome(), ("21111".into(), Phase::RolledBack));
}

#[test]
fn an_empty_stage_holds_and_a_first_revision_has_nowhere_to_go_back_to() {
    let mut model = Model::new([0, 1, 1], json!({"onFailure": "Rollback"}));
    assert_eq!(model.roll(1, |_, _| true), ("--".into(), Phase::Rolling));
    model.take(Step::Join(2, 0));
    model.settle(|_, _| false);
    assert_eq!(
        advance(
            &mut model.ledger,
            model.policy.rules.as_ref(),
            &model.members,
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
        Step::Edit(2),
        Step::Visit(0, Some(true)),
        Step::Edit(3),
        Step::Visit(1, Some(false)),
        Step::Decide,
    ] {
        model.take(step);
    }
    let definition = json!([{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "name": "a", "sent": "of 2"}]);
    let mut entry = model.members[&target(0)].entry.clone().unwrap();
    entry.objects = serde_json::from_value(definition).unwrap();
    model.members.get_mut(&target(0)).unwrap().entry = Some(entry);
    model.take(Step::Visit(0, None));
    let entry = model.members[&target(0)].entry.as_ref().unwrap();
    assert_eq!(
        (entry.revision.as_deref(), entry.objects[0].ahead),
        (Some("1"), true)
    );
}
