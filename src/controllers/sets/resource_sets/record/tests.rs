//! Passes without I/O: plan, pretend to send, record, and look at what the next pass would do.

use super::*;
use crate::api::cluster_api::resource_set::ResourceSetStrategy::{ApplyOnce, Reconcile};
use crate::apply::{Action, Change};
use crate::client::RequestError;
use crate::controllers::sets::resource_sets::due::{DueWrites, PartialDeliveries};
use crate::controllers::sets::resource_sets::fixtures::{kinds, set_plan};

#[derive(Default)]
struct ModelCluster {
    binding: ResourceBinding,
    progress: PartialDeliveries,
    cluster: Target,
    kube_system: Option<String>,
    seconds: i64,
    /// The next pass stores its binding, and does not learn that it has.
    loses_reply: bool,
}

impl ModelCluster {
    /// Runs a pass in which objects with the value `bad` are rejected, and lists what it sent.
    /// A `!` marks a take-over, and a `?` a resumed one.
    fn pass(&mut self, strategy: ResourceSetStrategy, sources: &[(&str, Option<&str>)]) -> String {
        self.seconds += 1;
        let kinds = kinds();
        let plans = [Arc::new(set_plan(strategy, sources))];
        let facts = ClusterFacts {
            kinds: &kinds,
            name: "east",
            cluster: Some(&self.cluster),
            plans: &plans,
            server: Some("server".into()),
            reachability: Reachability::Answered(self.kube_system.clone()),
            now: Time(jiff::Timestamp::from_second(self.seconds).unwrap()),
        };
        let plan = DueWrites::new(
            &facts.wanted(),
            &facts.prepare(self.binding.clone()),
            &self.progress,
        );
        let mut sent = Vec::new();
        let mut changes = Vec::new();
        for write in &plan.writes {
            let object: serde_json::Value = serde_json::from_slice(&write.manifest.body).unwrap();
            let sign = match write.options.predecessors.first() {
                Some(predecessor) if predecessor.only_before_first_apply => "?",
                Some(_) => "!",
                None => "",
            };
            sent.push(format!(
                "{}={}{sign}",
                write.manifest.identity.key.name,
                object["value"].as_str().unwrap()
            ));
            let action = if object["value"] == "bad" {
                Action::Rejected(RequestError::Unusable("no".into()).into())
            } else {
                Action::Applied
            };
            changes.push(Change::new(write.manifest.identity.clone(), action));
        }
        let is_idle = plan.is_empty();
        let (attempts, progress) = plan.conclude(&changes);
        self.binding = facts.conclude(self.binding.clone(), &attempts, None);
        if !is_idle {
            self.progress = progress;
        }
        if !std::mem::take(&mut self.loses_reply) {
            self.progress.forget_settled(&facts.wanted(), &self.binding);
        }
        sent.join(" ")
    }

    fn state(&self) -> ApplyState {
        self.binding.state.sets["base"].state
    }

    fn records(&self) -> &[SourceRecord] {
        &self.binding.spec.bindings[0].resources
    }
}

#[test]
fn a_source_is_due_by_its_record_and_under_reconcile_by_its_hash() {
    for (strategy, after_edit) in [(ApplyOnce, ""), (Reconcile, "x=2 y=1")] {
        let mut model = ModelCluster::default();
        assert_eq!(model.pass(strategy, &[("a", Some("x=1"))]), "x=1");
        let settled = model.binding.clone();
        assert_eq!(model.pass(strategy, &[("a", Some("x=1"))]), "");
        assert_eq!(model.binding, settled);
        assert_eq!(model.pass(strategy, &[("a", Some("x=2 y=1"))]), after_edit);
        assert_eq!(
            (model.binding == settled, model.records().len()),
            (strategy == ApplyOnce, 1)
        );
    }
}

#[test]
fn a_retry_sends_only_what_failed_and_changes_nothing() {
    for (strategy, after_fix) in [(ApplyOnce, "y=2"), (Reconcile, "x=1 y=2")] {
        let mut model = ModelCluster::default();
        assert_eq!(
            model.pass(strategy, &[("a", Some("x=1 y=bad"))]),
            "x=1 y=bad"
        );
        let failed = model.binding.clone();
        assert_eq!(
            failed.state.sets["base"].cause,
            "ConfigMap default/y (from ConfigMap a): no"
        );
        assert_eq!(model.pass(strategy, &[("a", Some("x=1 y=bad"))]), "y=bad");
        assert_eq!(model.binding, failed);
        assert_eq!(model.pass(strategy, &[("a", Some("x=1 y=2"))]), after_fix);
        assert!(model.state() == ApplyState::Applied && model.progress.is_empty());
    }
}

#[test]
fn a_broken_payload_resets_only_a_reconcile_record() {
    for (strategy, applied, after_repair) in [(ApplyOnce, true, ""), (Reconcile, false, "x=1")] {
        let mut model = ModelCluster::default();
        model.pass(strategy, &[("a", Some("x=1"))]);
        assert_eq!(model.pass(strategy, &[("a", Some("x=2 broken"))]), "");
        assert_eq!(
            (
                model.records()[0].applied,
                model.records()[0].hash.is_some()
            ),
            (applied, applied)
        );
        assert_eq!(model.pass(strategy, &[("a", Some("x=1"))]), after_repair);
    }
}

#[test]
fn a_source_that_goes_missing_changes_no_binding() {
    let mut model = ModelCluster::default();
    model.pass(Reconcile, &[("a", Some("x=1"))]);
    let settled = model.binding.clone();
    model.pass(Reconcile, &[("a", None)]);
    assert_eq!(model.binding, settled);
}

#[test]
fn an_override_holds_while_its_source_is_broken_and_ends_when_it_is_withdrawn() {
    let mut model = ModelCluster::default();
    assert_eq!(
        model.pass(
            Reconcile,
            &[("a", Some("x=base")), ("b", Some("x=mine y=1"))]
        ),
        "x=mine y=1"
    );
    assert_eq!(
        model.pass(Reconcile, &[("a", Some("x=newer")), ("b", None)]),
        ""
    );
    assert_eq!(model.state(), ApplyState::Failed);
    assert_eq!(
        model.pass(
            Reconcile,
            &[("a", Some("x=newer")), ("b", Some("x=mine y=1"))]
        ),
        "x=mine"
    );
    assert_eq!(
        model.pass(Reconcile, &[("a", Some("x=newer")), ("b", Some("y=1"))]),
        "x=newer y=1"
    );
}

#[test]
fn a_source_listed_twice_has_one_record() {
    for (strategy, sent) in [(ApplyOnce, "x=a"), (Reconcile, "x=a")] {
        let mut model = ModelCluster::default();
        assert_eq!(
            model.pass(
                strategy,
                &[("a", Some("x=a")), ("b", Some("x=b")), ("a", Some("x=a"))]
            ),
            sent
        );
        assert_eq!(
            (model.records().len(), model.state()),
            (2, ApplyState::Applied)
        );
    }
}

#[test]
fn a_source_that_returns_is_applied_again_only_under_reconcile() {
    for (strategy, on_return) in [(ApplyOnce, ""), (Reconcile, "x=1")] {
        let mut model = ModelCluster::default();
        model.pass(strategy, &[("old", Some("x=1"))]);
        model.pass(strategy, &[("new", Some("x=2"))]);
        assert_eq!(model.pass(strategy, &[("old", Some("x=1"))]), on_return);
    }
}

#[test]
fn old_records_make_room_in_a_full_entry() {
    let mut model = ModelCluster::default();
    for number in 0..=MAX_ITEMS {
        model.pass(ApplyOnce, &[(&format!("v{number}"), Some("x=1"))]);
    }
    assert_eq!(
        (
            model.records().len(),
            model.records()[0].source.name.as_str()
        ),
        (MAX_ITEMS, "v1")
    );
    assert_eq!(model.binding.state.sets["base"].written.len(), MAX_ITEMS);
}

#[test]
fn a_set_that_does_not_fit_the_binding_fails_alone() {
    let mut model = ModelCluster::default();
    model.binding.spec.bindings = (0..MAX_ITEMS)
        .map(|n| BindingEntry {
            set: format!("s{n}"),
            resources: Vec::new(),
        })
        .collect();
    assert_eq!(model.pass(ApplyOnce, &[("a", Some("x=1"))]), "");
    assert_eq!(
        (model.state(), model.binding.spec.bindings.len()),
        (ApplyState::Failed, MAX_ITEMS)
    );
}

#[test]
fn only_a_record_of_the_built_in_controller_is_taken_over_and_only_once() {
    let mut model = ModelCluster::default();
    model.pass(Reconcile, &[("a", Some("x=1"))]);
    model.binding.state.sets.clear();
    assert_eq!(model.pass(Reconcile, &[("a", Some("x=1"))]), "");
    assert_eq!(
        model.pass(Reconcile, &[("a", Some("x=2 y=bad")), ("b", Some("z=1"))]),
        "x=2! y=bad! z=1"
    );
    assert_eq!(
        model.pass(Reconcile, &[("a", Some("x=2 y=2"))]),
        "x=2? y=2?"
    );
    assert_eq!(model.pass(Reconcile, &[("a", Some("x=3"))]), "x=3");
    // Handed back, applied by the built-in controller, and handed over again.
    model.binding.spec.bindings[0].resources[0].last_applied_time = None;
    assert_eq!(model.pass(Reconcile, &[("a", Some("x=4"))]), "x=4!");
}

#[test]
fn only_another_kube_system_voids_the_records() {
    let mut model = ModelCluster::default();
    let mut pass = |cluster: &str, kube_system: Option<&str>| {
        model.cluster.uid = cluster.into();
        model.kube_system = kube_system.map(Into::into);
        (model.pass(ApplyOnce, &[("a", Some("x=1"))]), model.state())
    };
    assert_eq!(pass("created", None), ("x=1".into(), ApplyState::Applied));
    assert_eq!(
        pass("none recorded", Some("one")),
        (String::new(), ApplyState::Applied)
    );
    assert_eq!(
        pass("moved", Some("one")),
        (String::new(), ApplyState::Applied)
    );
    assert_eq!(
        pass("recreated", None),
        (String::new(), ApplyState::Unreachable)
    );
    assert_eq!(
        pass("recreated", Some("two")),
        ("x=1".into(), ApplyState::Applied)
    );
}

#[test]
fn a_source_that_returns_is_sent_although_the_reply_to_its_record_was_lost() {
    let mut model = ModelCluster {
        loses_reply: true,
        ..ModelCluster::default()
    };
    assert_eq!(model.pass(Reconcile, &[("a", Some("x=1"))]), "x=1");
    assert_eq!(model.pass(Reconcile, &[]), "");
    assert_eq!(model.pass(Reconcile, &[("a", Some("x=1"))]), "x=1");
}

#[test]
fn an_override_that_came_beside_a_missing_source_ends_when_the_edit_is_undone() {
    let mut model = ModelCluster::default();
    model.pass(Reconcile, &[("a", Some("x=1"))]);
    assert_eq!(
        model.pass(
            Reconcile,
            &[("a", Some("x=1")), ("b", Some("x=2")), ("c", None)]
        ),
        "x=2"
    );
    assert_eq!(model.pass(Reconcile, &[("a", Some("x=1"))]), "x=1");
}
