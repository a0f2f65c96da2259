//! What must hold after any history of edits, passes, crashes and changes by hand.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use super::model_cluster::{Finalizer, ModelObject};
use super::model_set::{CONSENT, KEEP, ModelSource, ModelSpec, OBJECTS};
use super::simulation::{LoggedChange, Simulation};
use crate::api::outfitter::addon_binding::Sent;
use crate::api::outfitter::addon_set::{self, OnLeave};
use crate::apply::Action;
use crate::controllers::sets::addon_sets::plan::Horizon;
use crate::payload::digest;

const SETS: [&str; 3] = ["a", "b", "c"];
const HISTORIES: u32 = 300;

#[derive(Clone, Debug)]
enum Incident {
    Edit(&'static str, ModelSpec),
    SetPass(&'static str),
    /// With the number of writes after which the daemon crashes.
    ClusterPass(usize),
    Wait,
    /// Every pass and timer gets its turn.
    Settle,
    ListInResourceSet(&'static str, bool),
    Refuse(&'static str, bool),
    ByHand(&'static str, HandEdit),
}

#[derive(Clone, Copy, Debug)]
enum HandEdit {
    Create,
    Change,
    Delete,
    AnnotateToKeep,
    AddFinalizer,
    Finalize,
}

fn happen(simulation: &mut Simulation, incident: Incident) {
    let set_member = |set: &mut BTreeSet<_>, name, is_member| {
        set.retain(|member| *member != name);
        if is_member {
            set.insert(name);
        }
    };
    match incident {
        Incident::Edit(set, spec) => simulation.edit(set, spec),
        Incident::SetPass(set) => simulation.set_pass(set),
        Incident::ClusterPass(lifetime) => {
            simulation.cluster_pass(Horizon::Now, lifetime);
        }
        Incident::Wait => simulation.wait(),
        Incident::Settle => {
            simulation.settle();
        }
        Incident::ListInResourceSet(name, lists) => {
            set_member(&mut simulation.resource_set, name, lists);
        }
        Incident::Refuse(name, refuses) => {
            set_member(&mut simulation.cluster.refused, name, refuses);
        }
        Incident::ByHand(name, edit) => edit_by_hand(simulation, name, edit),
    }
}

fn edit_by_hand(simulation: &mut Simulation, name: &str, edit: HandEdit) {
    let cluster = &mut simulation.cluster;
    match (edit, cluster.objects.get_mut(name)) {
        (HandEdit::Create, None) => {
            let object = ModelObject {
                manager: "kubectl".into(),
                is_foreign: true,
                ..ModelObject::default()
            };
            cluster.objects.insert(name.into(), object);
        }
        (HandEdit::Change, Some(object)) => object.manager = "kubectl".into(),
        (HandEdit::Delete, _) => cluster.delete(name),
        (HandEdit::AnnotateToKeep, Some(object)) => object.prunable = Some(false),
        (HandEdit::AddFinalizer, Some(object)) if object.finalizer == Finalizer::None => {
            object.finalizer = Finalizer::Present;
        }
        (HandEdit::Finalize, Some(object)) if object.finalizer == Finalizer::Blocking => {
            cluster.objects.remove(name);
        }
        _ => {}
    }
}

/// A source with some of these objects. Now and then it has none, and so does not parse.
fn source(objects: &'static [&'static str]) -> impl Strategy<Value = ModelSource> {
    prop_oneof![
        15 => prop::collection::btree_map(select(objects), select(&[0, 0, 1, 1, CONSENT, KEEP][..]), 1..=objects.len().min(3)),
        1 => Just(ModelSource::new()),
    ]
}

fn any_spec() -> impl Strategy<Value = ModelSpec> {
    use addon_set::Strategy::{ApplyOnce, Enforce, Reconcile};
    let flags = [0.8, 0.1, 0.8].map(prop::bool::weighted);
    let strategy = select(&[ApplyOnce, Reconcile, Enforce, Enforce][..]);
    let on_leave = select(&[OnLeave::Remove, OnLeave::Keep][..]);
    let sources =
        prop::collection::btree_map(select(&["first", "second"][..]), source(&OBJECTS), 1..=2);
    (flags, strategy, on_leave, sources).prop_map(
        |([selects, suspend, prune], strategy, on_leave, sources)| ModelSpec {
            selects,
            suspend,
            strategy,
            prune,
            on_leave,
            recreate: false,
            depends_on: Vec::new(),
            sources,
        },
    )
}

/// A set that stays at ApplyOnce and deletes nothing. Each source has objects of its own.
fn apply_once_spec() -> impl Strategy<Value = ModelSpec> {
    let second = prop::option::of(source(&OBJECTS[4..]));
    let flags = [0.8, 0.1].map(prop::bool::weighted);
    (flags, source(&OBJECTS[..4]), second).prop_map(|([selects, suspend], first, second)| {
        let mut sources = BTreeMap::from([("first", first)]);
        sources.extend(second.map(|second| ("second", second)));
        let strategy = addon_set::Strategy::ApplyOnce;
        ModelSpec {
            selects,
            suspend,
            strategy,
            prune: false,
            on_leave: OnLeave::default(),
            recreate: false,
            depends_on: Vec::new(),
            sources,
        }
    })
}

fn history(
    sets: &'static [&'static str],
    spec: impl Strategy<Value = ModelSpec> + 'static,
) -> impl Strategy<Value = Vec<Incident>> {
    use HandEdit::{AddFinalizer, AnnotateToKeep, Change, Create, Delete, Finalize};
    let object = || select(&OBJECTS[..]);
    let hand_edit = select(
        &[
            Create,
            Change,
            Delete,
            Delete,
            AnnotateToKeep,
            AddFinalizer,
            Finalize,
        ][..],
    );
    let seldom = || prop::bool::weighted(0.3);
    let incident = prop_oneof![
        6 => (select(sets), spec).prop_map(|(set, spec)| Incident::Edit(set, spec)),
        8 => select(sets).prop_map(Incident::SetPass),
        6 => (0_usize..7).prop_map(Incident::ClusterPass),
        4 => Just(Incident::ClusterPass(usize::MAX)),
        4 => Just(Incident::Wait),
        2 => Just(Incident::Settle),
        1 => (object(), seldom())
            .prop_map(|(name, lists)| Incident::ListInResourceSet(name, lists)),
        1 => (object(), seldom()).prop_map(|(name, refuses)| Incident::Refuse(name, refuses)),
        4 => (object(), hand_edit).prop_map(|(name, edit)| Incident::ByHand(name, edit)),
    ];
    prop::collection::vec(incident, 1..70)
}

/// Runs `check` on the end of each of a fixed series of histories. It returns how many requests it
/// has checked, and the series must give it enough of them to mean something.
fn for_all(
    histories: &impl Strategy<Value = Vec<Incident>>,
    check: impl Fn(&mut Simulation) -> Result<usize, TestCaseError>,
) {
    let config = ProptestConfig {
        cases: HISTORIES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let checked = std::cell::Cell::new(0);
    let result = TestRunner::new(config).run(histories, |history| {
        let mut simulation = Simulation::default();
        for incident in history {
            happen(&mut simulation, incident);
        }
        checked.set(checked.get() + check(&mut simulation)?);
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{failure}");
    }
    assert!(
        checked.get() >= 50,
        "only {} requests were checked",
        checked.get()
    );
}

#[test]
fn nothing_is_deleted_that_anyone_lists_or_that_is_protected() {
    for_all(&history(&SETS, any_spec()), |simulation| {
        let deletions = || {
            simulation
                .log
                .iter()
                .filter(|logged| logged.what == LoggedChange::Deleted)
        };
        for deletion in deletions() {
            let object = &deletion.object;
            // A set deletes a Job that it lists, to run its new manifest.
            let is_rerun = object == "job" && deletion.listed_by == [deletion.set.as_str()];
            prop_assert!(
                deletion.listed_by.is_empty() || is_rerun,
                "{object}: {:?}",
                deletion.listed_by
            );
            let before = deletion.before.as_ref().unwrap();
            let owner = before.owner.as_ref().map(|owner| &owner.name);
            prop_assert!(
                owner == Some(&deletion.set) || is_rerun,
                "{object}: {owner:?}"
            );
            let needs_consent = before.is_foreign || object == "ns";
            prop_assert!(
                before.prunable.unwrap_or(!needs_consent || is_rerun),
                "{object}"
            );
        }
        Ok(deletions().count())
    });
}

#[test]
fn intent_is_stored_before_a_write() {
    for_all(&history(&SETS, any_spec()), |simulation| {
        let mut writes = 0;
        for logged in &simulation.log {
            let LoggedChange::Written {
                content, action, ..
            } = &logged.what
            else {
                continue;
            };
            writes += 1;
            let mut inventory = logged.stored.iter().flat_map(|entry| entry.objects.iter());
            let item = inventory.find(|item| item.name == logged.object);
            prop_assert!(
                item.is_some(),
                "{} is written and not in the inventory",
                logged.object
            );

            // After a crash, the hub must not claim that the cluster still has the old manifest.
            if let (Action::Applied, Sent::Landed(stored)) = (action, &item.unwrap().sent) {
                let digests =
                    ["reconcile", "enforce"].map(|strategy| digest::of::<12>([content, strategy]));
                prop_assert!(
                    digests.contains(stored),
                    "{} is overwritten unannounced",
                    logged.object
                );
            }
        }
        Ok(writes)
    });
}

#[test]
fn planning_again_after_success_gives_nothing() {
    for_all(&history(&SETS, any_spec()), |simulation| {
        simulation.wait();
        if !simulation.cluster_pass(Horizon::Now, usize::MAX) {
            return Ok(0);
        }
        let binding = simulation.binding.clone();
        let start = simulation.log.len();
        for _ in 0..2 {
            simulation.cluster_pass(Horizon::Now, usize::MAX);
            prop_assert_eq!(simulation.describe_from(start), Vec::<String>::new());
            prop_assert_eq!(&simulation.binding, &binding);
            simulation.restart();
        }
        Ok(usize::from(!binding.is_empty()))
    });
}

#[test]
fn no_order_of_crashes_replays_an_apply_once_source() {
    for_all(&history(&SETS[..1], apply_once_spec()), |simulation| {
        let mut spent = BTreeSet::new();
        for logged in &simulation.log {
            let LoggedChange::Written { source, action, .. } = &logged.what else {
                return Err(TestCaseError::fail(format!("{} is deleted", logged.object)));
            };
            let stored = logged.stored.as_ref().unwrap();
            spent.extend(stored.spent_sources.iter().map(String::as_str));
            prop_assert!(!spent.contains(&**source), "{source} is applied again");
            let item = stored
                .objects
                .iter()
                .find(|item| item.name == logged.object)
                .unwrap();
            prop_assert_eq!(&item.sent, &Sent::Never, "{} is sent again", &logged.object);
            prop_assert!(
                *action != Action::Applied,
                "{} is overwritten",
                logged.object
            );
        }
        Ok(simulation.log.len())
    });
}
