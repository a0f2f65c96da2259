//! Rules in combination, one example each.

use super::model_cluster::Finalizer;
use super::model_set::{ModelSource, ModelSpec};
use super::simulation::Simulation;
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::controllers::sets::addon_sets::plan::Horizon;

pub const NOTHING: [&str; 0] = [];

/// A cluster on which the set `a` has delivered these objects.
pub fn delivered(objects: &[&'static str]) -> Simulation {
    let mut simulation = Simulation::default();
    simulation.edit("a", ModelSpec::of(objects));
    assert_eq!(simulation.settle().len(), objects.len());
    simulation
}

pub fn deselected(objects: &[&'static str]) -> ModelSpec {
    ModelSpec {
        selects: false,
        ..ModelSpec::of(objects)
    }
}

/// One pass of the set `a` and one of the cluster, with no time between them.
pub fn pass(simulation: &mut Simulation, horizon: Horizon) -> Vec<String> {
    let start = simulation.log.len();
    simulation.set_pass("a");
    simulation.cluster_pass(horizon, usize::MAX);
    simulation.describe_from(start)
}

#[test]
fn pruning_waits_for_the_sources_to_be_quiet_and_a_forecast_does_not() {
    for (horizon, at_once) in [
        (Horizon::Now, &[][..]),
        (Horizon::Eventually, &["a deletes two"]),
    ] {
        let mut simulation = delivered(&["one", "two"]);
        simulation.edit("a", ModelSpec::of(&["one"]));
        assert_eq!(pass(&mut simulation, horizon), at_once);
        simulation.settle();
        assert_eq!(
            simulation.cluster.objects.keys().collect::<Vec<_>>(),
            ["one"]
        );
    }
}

#[test]
fn a_stale_object_stays_while_a_source_is_broken_or_a_write_is_refused() {
    let mut simulation = delivered(&["one", "two", "three"]);
    simulation.cluster.refused.insert("four");
    simulation.edit("a", ModelSpec::of(&["one", "two", "four"]));
    assert_eq!(simulation.settle(), NOTHING);

    simulation.cluster.refused.clear();
    let mut broken = ModelSpec::of(&["one", "two", "four"]);
    broken.sources.insert("broken", ModelSource::new());
    simulation.edit("a", broken);
    assert_eq!(simulation.settle(), ["a writes four"]);

    simulation.edit("a", ModelSpec::of(&["one", "two", "four"]));
    assert_eq!(simulation.settle(), ["a deletes three"]);
}

#[test]
fn losing_over_half_needs_a_permit() {
    let mut simulation = delivered(&["one", "two", "three"]);
    simulation.edit("a", ModelSpec::of(&["one"]));
    simulation.set_pass("a");
    let plan = simulation.sets.get_mut("a").unwrap().plan.as_mut().unwrap();
    std::sync::Arc::make_mut(plan).ledger.permits.clear();
    simulation.wait();
    simulation.cluster_pass(Horizon::Now, usize::MAX);
    assert_eq!(simulation.cluster.objects.len(), 3);
    assert_eq!(simulation.settle(), ["a deletes three", "a deletes two"]);
}

#[test]
fn an_object_passes_to_another_set_without_being_deleted() {
    let mut simulation = delivered(&["one", "two"]);
    simulation.edit("b", ModelSpec::of(&["two"]));
    assert_eq!(simulation.settle(), NOTHING);
    assert_eq!(simulation.binding["b"].state, DeliveryState::Conflict);

    simulation.edit("a", ModelSpec::of(&["one"]));
    assert_eq!(simulation.settle(), ["b writes two"]);
    assert_eq!(simulation.binding["a"].objects.len(), 1);
    assert_eq!(simulation.binding["b"].state, DeliveryState::Ready);
}

#[test]
fn a_withdrawal_goes_through_the_waves_in_reverse_and_waits_for_finalizers() {
    let objects = ["ns", "role", "job"];
    let mut simulation = delivered(&objects);
    simulation.cluster.objects.get_mut("job").unwrap().finalizer = Finalizer::Present;
    simulation.edit("a", deselected(&objects));
    assert_eq!(simulation.settle(), ["a deletes job"]);
    let undeleted = simulation.binding["a"].undeleted.as_ref().unwrap();
    assert!(
        undeleted.ends_with("Job default/job is held by its finalizers"),
        "{undeleted}"
    );

    simulation.cluster.objects.remove("job");
    assert_eq!(simulation.settle(), ["a deletes role"]);
    assert!(simulation.binding.is_empty() && simulation.cluster.objects.contains_key("ns"));
}

#[test]
fn a_repair_goes_out_before_an_update_that_is_refused() {
    let mut simulation = delivered(&["job", "one"]);
    simulation.cluster.delete("one");
    simulation.cluster.refused.insert("ns");
    simulation.edit("a", ModelSpec::of(&["ns", "job", "one"]));
    assert_eq!(pass(&mut simulation, Horizon::Now), ["a writes one"]);
    assert_eq!(simulation.binding["a"].state, DeliveryState::ApplyFailed);
}

#[test]
fn a_changed_job_is_run_again_unless_a_resource_set_lists_it() {
    let mut simulation = delivered(&["job"]);
    let mut changed = ModelSpec::of(&[]);
    changed.sources.insert("main", [("job", 1)].into());
    simulation.edit("a", changed);
    simulation.resource_set.insert("job");
    assert_eq!(simulation.settle(), NOTHING);
    let message = &simulation.binding["a"].message;
    assert!(
        message.ends_with("it is not recreated: another set lists it"),
        "{message}"
    );

    simulation.resource_set.clear();
    assert_eq!(simulation.settle(), ["a deletes job", "a writes job"]);
}
