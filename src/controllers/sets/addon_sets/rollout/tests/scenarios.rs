//! Particular orders of events, and how each must end.

use std::sync::Arc;

use super::model::{Happening, Model, SOAK, target};
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase};
use crate::api::outfitter::addon_status::AddonSetStatus;
use crate::controllers::sets::addon_sets::rollout::history::adopt;
use crate::controllers::sets::addon_sets::rollout::*;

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
