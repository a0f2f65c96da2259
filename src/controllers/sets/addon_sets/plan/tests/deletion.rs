//! What a deletion waits for, and what it spares.

use super::examples::{NOTHING, delivered, deselected};
use super::model_cluster::{Finalizer, ModelStatus};
use super::model_set::{CONSENT, HELM_KEEP, KEEP, ModelSpec};
use super::simulation::Simulation;
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::health::Health;
use crate::controllers::sets::addon_sets::plan::Horizon;

#[test]
fn pruning_waits_until_the_new_revision_is_healthy() {
    let mut simulation = delivered(&["one", "two", "three"]);
    let starting = ModelStatus {
        health: Health::Waiting(String::new()),
        workload: None,
    };
    simulation.cluster.statuses.insert("agent", starting);
    simulation.edit("a", ModelSpec::of(&["one", "two", "agent"]));
    assert_eq!(simulation.settle(), ["a writes agent"]);
    simulation.cluster.statuses.clear();
    assert_eq!(simulation.settle(), ["a deletes three"]);
}

/// The set `a` has a Namespace that may be deleted, and these other objects.
fn with_namespace(others: &[(&'static str, u8)]) -> Simulation {
    let mut simulation = Simulation::default();
    simulation.edit(
        "a",
        ModelSpec::with_values(&[&[("ns", CONSENT)], others].concat()),
    );
    simulation.settle();
    simulation
}

#[test]
fn a_namespace_is_held_until_no_set_has_an_object_in_it() {
    for tenant in ["a", "b"] {
        let mut simulation = with_namespace(&[("one", 0), ("two", 0)]);
        let own: &[_] = if tenant == "a" {
            &["one", "two"]
        } else {
            &["three"]
        };
        simulation.edit("a", ModelSpec::of(&["one", "two"]));
        simulation.edit(tenant, ModelSpec::of(&[own, &["inner"]].concat()));
        simulation.settle();
        assert_eq!(
            simulation.binding["a"].held.as_deref(),
            Some("Namespace ns is not pruned, since ConfigMap ns/inner would go with it")
        );
        assert_eq!(simulation.spared, ["ns"]);

        simulation.edit(tenant, ModelSpec::of(own));
        let expected = [format!("{tenant} deletes inner"), "a deletes ns".into()];
        assert_eq!(simulation.settle(), expected);
        assert_eq!(simulation.binding["a"].held, None);
    }
}

#[test]
fn a_set_that_leaves_lets_go_of_an_occupied_namespace_or_waits_for_one_that_empties() {
    for (tenant, expected) in [
        (ModelSpec::of(&["inner"]), &[][..]),
        (deselected(&["inner"]), &["b deletes inner", "a deletes ns"]),
    ] {
        let mut simulation = with_namespace(&[]);
        simulation.edit("b", ModelSpec::of(&["inner"]));
        simulation.settle();
        simulation.sets.get_mut("a").unwrap().spec.selects = false;
        simulation.edit("b", tenant);
        assert_eq!(simulation.settle(), expected);
        assert!(!simulation.binding.contains_key("a"));
    }
}

#[test]
fn a_namespace_stays_with_an_object_that_is_spared_in_it() {
    let mut simulation = with_namespace(&[("inner", KEEP), ("one", 0), ("job", 0)]);
    simulation.cluster.objects.get_mut("one").unwrap().finalizer = Finalizer::Present;
    simulation.edit("a", ModelSpec::of(&["job"]));
    assert_eq!(simulation.settle(), ["a deletes one"]);
    simulation.cluster.objects.remove("one");
    assert_eq!(simulation.settle(), NOTHING);
    assert_eq!(simulation.spared, ["inner", "ns"]);
}

#[test]
fn the_last_manifest_keeps_an_object_whether_or_not_the_cluster_got_it() {
    let rest = [("one", 0), ("two", 0)];
    for strategy in [Strategy::ApplyOnce, Strategy::Enforce] {
        for annotation in [KEEP, HELM_KEEP] {
            for (is_missed, is_withdrawn) in [(false, false), (true, false), (true, true)] {
                let spec = |values: &[_]| ModelSpec {
                    strategy,
                    ..ModelSpec::with_values(values)
                };
                let mut simulation = Simulation::default();
                simulation.edit("a", spec(&[rest[0], rest[1], ("three", 0)]));
                simulation.settle();
                let annotated = spec(&[rest[0], rest[1], ("three", annotation)]);
                simulation.edit("a", annotated.clone());
                simulation.set_pass("a");
                if !is_missed {
                    simulation.settle();
                }
                if is_withdrawn {
                    simulation.edit(
                        "a",
                        ModelSpec {
                            selects: false,
                            ..annotated
                        },
                    );
                } else {
                    // More revisions than the history has room for.
                    for value in 1..10 {
                        simulation.edit("a", spec(&[("one", value), rest[1]]));
                        simulation.set_pass("a");
                    }
                }
                simulation.settle();
                assert!(simulation.cluster.objects.contains_key("three"));
                assert_eq!(simulation.spared, ["three"]);
            }
        }
    }
}

#[test]
fn a_set_stays_until_the_one_that_depends_on_it_is_gone_and_finalized() {
    let dependent = |spec| ModelSpec {
        depends_on: vec!["a"],
        ..spec
    };
    let mut simulation = delivered(&["agent"]);
    simulation.edit("b", dependent(ModelSpec::of(&["one"])));
    simulation.settle();
    simulation.cluster.objects.get_mut("one").unwrap().finalizer = Finalizer::Present;

    simulation.edit("a", deselected(&["agent"]));
    simulation.cluster.delete("agent");
    assert_eq!(simulation.settle(), ["a writes agent"]);
    let undeleted = simulation.binding["a"].undeleted.as_ref().unwrap();
    assert!(
        undeleted.contains("the AddonSet b depends on this set"),
        "{undeleted}"
    );

    simulation.edit("b", dependent(deselected(&["one"])));
    assert_eq!(simulation.settle(), ["b deletes one"]);
    simulation.cluster.objects.remove("one");
    assert_eq!(simulation.settle(), ["a deletes agent"]);
}

#[test]
fn an_object_that_is_wanted_again_while_it_is_finalized_comes_back() {
    let reconciled = |spec| ModelSpec {
        strategy: Strategy::Reconcile,
        ..spec
    };
    let mut simulation = Simulation::default();
    simulation.edit("a", reconciled(ModelSpec::of(&["one"])));
    simulation.settle();
    simulation.cluster.objects.get_mut("one").unwrap().finalizer = Finalizer::Present;
    simulation.edit("a", reconciled(deselected(&["one"])));
    assert_eq!(simulation.settle(), ["a deletes one"]);
    simulation.cluster.objects.remove("one");
    simulation.edit("a", reconciled(ModelSpec::of(&["one"])));
    assert_eq!(simulation.settle(), ["a writes one"]);
}

#[test]
fn a_set_stays_while_one_that_depends_on_it_has_not_been_read() {
    let mut simulation = delivered(&["agent"]);
    let dependent = |spec| ModelSpec {
        depends_on: vec!["a"],
        ..spec
    };
    simulation.edit("b", dependent(ModelSpec::of(&["one"])));
    simulation.settle();
    simulation.edit("a", deselected(&["agent"]));
    simulation.edit("b", dependent(deselected(&["one"])));
    simulation.sets.get_mut("b").unwrap().plan = None;
    simulation.set_pass("a");
    assert!(!simulation.cluster_pass(Horizon::Now, usize::MAX));
    assert!(simulation.cluster.objects.contains_key("agent"));
}

#[test]
fn a_service_goes_while_the_workload_that_may_finalize_it_still_runs() {
    let objects = ["role", "service", "agent"];
    let mut simulation = delivered(&objects);
    simulation.edit("a", deselected(&objects));
    assert_eq!(
        simulation.settle(),
        ["a deletes service", "a deletes agent", "a deletes role"]
    );
}

#[test]
fn a_held_namespace_does_not_keep_an_earlier_size_as_the_measure_of_pruning() {
    let mut simulation = with_namespace(&[("inner", 0), ("one", 0), ("two", 0), ("three", 0)]);
    simulation.edit("a", ModelSpec::of(&["inner", "one", "two"]));
    simulation.settle();
    assert_eq!(simulation.binding["a"].pruning_from, Some(4));
}
