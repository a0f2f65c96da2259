//! Health over time, and what a rollback does.

use std::time::Duration;

use super::examples::{NOTHING, delivered, pass};
use super::model_cluster::ModelStatus;
use super::model_set::ModelSpec;
use super::simulation::Simulation;
use crate::api::outfitter::addon_binding::DeliveryState::{self, Progressing, Ready, Unhealthy};
use crate::apply::health::{Health, HostPort, Placement, Workload};
use crate::controllers::sets::addon_sets::plan::Horizon;

/// A workload of 200 Pods, of which this many are updated and ready.
fn rolling(finished: u64) -> ModelStatus {
    ModelStatus {
        health: Health::Waiting("it rolls".into()),
        workload: Some(Workload {
            wanted: 200,
            ready: finished,
            finished,
            ..Workload::default()
        }),
    }
}

fn placed(digest: &str, wanted: u64, may_be_empty: bool) -> ModelStatus {
    let placement = Placement {
        digest: digest.into(),
        may_be_empty,
    };
    ModelStatus {
        health: Health::Healthy,
        workload: Some(Workload {
            wanted,
            placement: Some(placement),
            ..Workload::default()
        }),
    }
}

/// The set's state once `agent` has this status, so many seconds later.
fn after(simulation: &mut Simulation, seconds: i64, status: ModelStatus) -> DeliveryState {
    simulation.wait_for(seconds);
    simulation.cluster.statuses.insert("agent", status);
    pass(simulation, Horizon::Now);
    simulation.binding["a"].state
}

/// A cluster that has just got a second revision of `agent`, with the default timeout of 300 s.
fn updating(status: ModelStatus) -> Simulation {
    let mut simulation = delivered(&["agent"]);
    simulation.edit("a", ModelSpec::with_values(&[("agent", 1)]));
    assert_eq!(after(&mut simulation, 0, status), Progressing);
    simulation
}

#[test]
fn the_timeout_counts_from_the_last_progress_which_is_seldom_stored() {
    let mut simulation = updating(rolling(0));
    let mut stored = Vec::new();
    for finished in 1..150 {
        assert_eq!(after(&mut simulation, 8, rolling(finished)), Progressing);
        stored.push(simulation.binding["a"].clone());
        if finished % 50 == 0 {
            simulation.restart();
        }
    }
    stored.dedup();
    assert!(stored.len() <= 16, "{} writes in 20 minutes", stored.len());
    assert_eq!(simulation.pod_reads, 0);

    // Pods that fail and recover reach no new best.
    assert_eq!(after(&mut simulation, 150, rolling(100)), Progressing);
    assert_eq!(after(&mut simulation, 149, rolling(149)), Progressing);
    assert_eq!(after(&mut simulation, 1, rolling(149)), Unhealthy);
    let message = &simulation.binding["a"].message;
    assert!(
        message.ends_with("it rolls; 149 of 200 Pods ready"),
        "{message}"
    );
}

#[test]
fn pods_are_not_read_again_while_a_failure_stays_the_same() {
    let mut simulation = updating(rolling(0));
    assert_eq!(after(&mut simulation, 300, rolling(0)), Unhealthy);
    let failed = simulation.binding.clone();
    after(&mut simulation, 3600, rolling(0));
    assert_eq!(simulation.pod_reads, 1);
    simulation.restart();
    after(&mut simulation, 1, rolling(0));
    assert_eq!(simulation.binding, failed);
}

#[test]
fn a_missed_deadline_counts_only_once_this_revision_has_had_as_long() {
    let mut late = rolling(0);
    late.workload.as_mut().unwrap().missed_deadline = Some(Duration::from_secs(25));
    let mut simulation = updating(late.clone());
    assert_eq!(after(&mut simulation, 24, late.clone()), Progressing);
    assert_eq!(after(&mut simulation, 1, late), Unhealthy);
}

#[test]
fn a_daemon_set_fails_only_if_a_change_of_its_spec_empties_it() {
    for (history, expected) in [
        (
            vec![placed("a", 3, false), placed("b", 0, false)],
            Unhealthy,
        ),
        (
            vec![
                placed("a", 3, false),
                placed("b", 0, false),
                placed("c", 0, false),
            ],
            Unhealthy,
        ),
        (
            vec![
                placed("a", 3, false),
                placed("b", 0, false),
                placed("a", 3, false),
            ],
            Ready,
        ),
        (vec![placed("a", 3, false), placed("b", 1, false)], Ready),
        (
            vec![
                placed("a", 3, false),
                placed("b", 0, true),
                placed("b", 0, false),
            ],
            Ready,
        ),
        (vec![placed("a", 0, false), placed("b", 0, false)], Ready),
        (
            vec![
                placed("a", 3, false),
                placed("a", 0, false),
                placed("b", 0, false),
            ],
            Ready,
        ),
    ] {
        let mut simulation = delivered(&["agent"]);
        for status in &history {
            simulation.restart();
            after(&mut simulation, 1, status.clone());
        }
        assert_eq!(simulation.binding["a"].state, expected, "{history:?}");
    }
}

#[test]
fn a_revision_is_completed_only_when_a_cluster_is_healthy_on_it() {
    let mut simulation = updating(rolling(0));
    let is_completed = |simulation: &Simulation| {
        let ledger = &simulation.sets["a"].plan.as_ref().unwrap().ledger;
        ledger.completed == ledger.current
    };
    simulation.settle();
    assert!(!is_completed(&simulation));
    simulation.cluster.statuses.clear();
    simulation.settle();
    assert!(is_completed(&simulation));
}

#[test]
fn a_rollback_goes_past_a_refused_wave_and_first_prunes_a_webhook_that_was_added() {
    let mut simulation = delivered(&["one", "two", "agent"]);
    simulation.cluster.statuses.insert("agent", rolling(0));
    let bad = [
        ("one", 1),
        ("two", 0),
        ("agent", 1),
        ("hook", 0),
        ("three", 0),
    ];
    simulation.edit("a", ModelSpec::with_values(&bad));
    simulation.settle();

    simulation.cluster.refused.insert("one");
    simulation.edit("a", ModelSpec::of(&["one", "two", "agent"]));
    assert_eq!(simulation.settle(), ["a writes agent", "a deletes hook"]);
    simulation.cluster.refused.clear();
    simulation.cluster.statuses.clear();
    assert_eq!(simulation.settle(), ["a writes one", "a deletes three"]);
}

#[test]
fn a_rollback_runs_no_finished_job_again_and_a_later_revision_does() {
    let good = [("agent", 0), ("job", 0)];
    for (bad, undone) in [
        (&[("agent", 1)][..], &["a writes agent"][..]),
        (
            &[("agent", 1), ("job", 1)],
            &["a writes agent", "a deletes job"],
        ),
    ] {
        let mut simulation = Simulation::default();
        let unpruned = |values: &[_]| ModelSpec {
            prune: false,
            ..ModelSpec::with_values(values)
        };
        simulation.edit("a", unpruned(&good));
        simulation.settle();
        simulation.cluster.delete("job");
        simulation.cluster.statuses.insert("agent", rolling(0));
        simulation.edit("a", unpruned(bad));
        simulation.settle();

        simulation.edit("a", unpruned(&good));
        assert_eq!(simulation.settle(), undone);
        simulation.cluster.statuses.clear();
        assert_eq!(simulation.settle(), NOTHING);
        assert_eq!(simulation.binding["a"].state, Ready);
        simulation.edit("a", unpruned(&[("agent", 0), ("job", 1)]));
        assert_eq!(simulation.settle(), ["a writes job"]);
    }
}

#[test]
fn enforce_notices_an_object_that_a_restore_took_back() {
    let mut simulation = delivered(&["one"]);
    let backup = simulation.cluster.objects.clone();
    simulation.edit("a", ModelSpec::with_values(&[("one", 1)]));
    simulation.settle();
    simulation.cluster.objects = backup;
    assert_eq!(simulation.settle(), ["a writes one"]);

    // As format version 1 left it.
    simulation.cluster.objects.get_mut("one").unwrap().version = None;
    assert_eq!(simulation.settle(), NOTHING);
}

#[test]
fn a_rollback_may_return_a_daemon_set_to_having_no_pods() {
    let mut simulation = delivered(&["agent"]);
    after(&mut simulation, 1, placed("gpu", 0, false));
    simulation.edit("a", ModelSpec::with_values(&[("agent", 1)]));
    let crashing = ModelStatus {
        health: Health::Waiting("it crashes".into()),
        ..placed("all", 3, false)
    };
    assert_eq!(after(&mut simulation, 1, crashing), Progressing);
    simulation.edit("a", ModelSpec::of(&["agent"]));
    assert_eq!(after(&mut simulation, 1, placed("gpu", 0, false)), Ready);
}

#[test]
fn a_rollback_runs_a_job_again_that_had_not_finished() {
    let mut simulation = delivered(&["job"]);
    simulation.cluster.statuses.insert("job", rolling(0));
    simulation.settle();
    simulation.edit("a", ModelSpec::with_values(&[("job", 1)]));
    simulation.settle();
    simulation.edit("a", ModelSpec::of(&["job"]));
    assert_eq!(simulation.settle(), ["a deletes job", "a writes job"]);
}

#[test]
fn a_rollback_deletes_a_job_whose_creation_was_never_recorded() {
    let mut simulation = delivered(&["job", "agent"]);
    simulation.cluster.statuses.insert("agent", rolling(0));
    simulation.edit("a", ModelSpec::with_values(&[("job", 1), ("agent", 1)]));
    simulation.set_pass("a");
    // The intent, both objects, the old run's deletion and the new run, and not the result.
    assert!(!simulation.cluster_pass(Horizon::Now, 5));
    simulation.edit("a", ModelSpec::of(&["job", "agent"]));
    simulation.cluster.statuses.clear();
    assert_eq!(simulation.settle(), ["a writes agent", "a deletes job"]);
    assert_eq!(simulation.binding["a"].state, Ready);
}

#[test]
fn the_status_of_an_updated_api_service_is_believed_only_after_a_while() {
    let mut simulation = delivered(&["api"]);
    assert_eq!(simulation.binding["a"].state, Ready);
    simulation.edit("a", ModelSpec::with_values(&[("api", 1)]));
    let states = [0, 9, 1].map(|seconds| after(&mut simulation, seconds, ModelStatus::default()));
    assert_eq!(states, [Progressing, Progressing, Ready]);
}

#[test]
fn a_workload_is_named_before_the_api_service_that_it_backs() {
    let mut simulation = delivered(&["api", "agent"]);
    simulation.cluster.statuses.insert("api", rolling(0));
    after(&mut simulation, 1, rolling(0));
    assert!(simulation.binding["a"].message.starts_with("DaemonSet"));
}

#[test]
fn under_recreate_a_stale_workload_makes_way_for_one_that_waits_for_its_host_port() {
    let on_port = |number| {
        let mut status = rolling(0);
        let protocol = "TCP".into();
        status.workload.as_mut().unwrap().host_ports = vec![HostPort { number, protocol }];
        status
    };
    for (recreate, port, makes_way) in [(true, 80, true), (true, 81, false), (false, 80, false)] {
        let mut simulation = delivered(&["one", "two", "old-agent"]);
        simulation.cluster.statuses.insert("old-agent", on_port(80));
        simulation.cluster.statuses.insert("agent", on_port(port));
        let renamed = ModelSpec::of(&["one", "two", "agent"]);
        simulation.edit(
            "a",
            ModelSpec {
                recreate,
                ..renamed
            },
        );
        simulation.settle();
        assert_eq!(
            simulation.cluster.objects.contains_key("old-agent"),
            !makes_way
        );
    }
}
