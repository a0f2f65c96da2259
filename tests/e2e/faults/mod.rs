//! Seeded faults, on a real hub and simulated clusters, while users keep changing every kind that
//! we serve.
//!
//! `wishes` and `chart` are what the users ask for, `world` puts that on a hub, `mishaps` and `moving` disturb
//! the work, and `checks` has what must hold after each. The seed fixes the order of edits and
//! faults, but not their timing. `gate` is a run of its own, on real workloads.

mod chart;
mod checks;
mod findings;
mod gate;
mod mishaps;
mod moving;
mod simulator;
mod wishes;
mod world;

use std::time::{Duration, Instant};

use self::gate::{Flaw, StagedFleet};
use self::mishaps::Mishap;
use self::world::World;

/// `$SEED`, or else `usual`.
fn seed(usual: u64) -> u64 {
    std::env::var("SEED")
        .ok()
        .filter(|seed| !seed.is_empty())
        .map_or(usual, |seed| seed.parse().unwrap())
}

#[test]
fn the_fleet_converges_after_each_fault() {
    let mut world = World::new(seed(1));
    let mut mishaps = Mishap::ALL;
    world.random.shuffle(&mut mishaps);
    for mishap in mishaps {
        world.endure(mishap);
    }
}

#[test]
fn under_faults_the_gate_stops_each_broken_revision_and_no_sound_one() {
    let mut fleet = StagedFleet::new(seed(1));
    let mut flaws = [&Flaw::SOUND[..], &Flaw::BROKEN].concat();
    fleet.random.shuffle(&mut flaws);
    for flaw in flaws.into_iter().chain([Flaw::None]) {
        fleet.release(flaw);
    }
}

#[test]
#[ignore = "make soak"]
fn soak_the_gate_with_50_revisions() {
    let mut fleet = StagedFleet::new(seed(fastrand::u64(..)));
    for _ in 0..50 {
        let flaws = if fleet.random.bool() {
            &Flaw::SOUND[..]
        } else {
            &Flaw::BROKEN
        };
        let flaw = *fleet.random.choice(flaws).unwrap();
        fleet.release(flaw);
    }
}

#[test]
#[ignore = "make soak"]
fn soak_through_500_kills() {
    let mut world = World::new(seed(fastrand::u64(..)));
    while world.kills < 500 {
        let other = world.random.choice(Mishap::ALL).unwrap();
        let mishap = if world.random.bool() {
            Mishap::Kills
        } else {
            other
        };
        world.endure(mishap);
    }
}

/// A process that is never replaced shows what leaks.
#[test]
#[ignore = "make soak"]
fn soak_one_process_for_20_minutes() {
    let mut world = World::new(seed(fastrand::u64(..)));
    let began = Instant::now();
    let survivable: Vec<_> = Mishap::ALL
        .into_iter()
        .filter(|mishap| !mishap.ends_the_process())
        .collect();
    while began.elapsed() < Duration::from_mins(20) {
        let mishap = *world.random.choice(&survivable).unwrap();
        world.endure(mishap);
    }
}
