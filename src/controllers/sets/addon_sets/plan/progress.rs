//! When a set last made progress on a cluster. Its health timeout counts from then.
//!
//! Progress is a new record in *steps*, so Pods that keep failing and recovering make none.

use jiff::Timestamp;

use super::entry::rounded_up;
use super::{KindObservation, Observation, SetWork, Watched, health};
use crate::apply::LiveObject;
use crate::apply::health::Health;

/// Progress is stored at most this many times in one timeout, and not for every Pod.
const WRITES_PER_TIMEOUT: u32 = 4;

/// The most steps that this process has seen, which the binding may not have yet.
#[derive(Clone, Copy)]
pub struct BestProgress {
    steps: u64,
    at: Timestamp,
}

pub fn note(watched: &Watched, work: &mut SetWork, now: Timestamp) {
    let steps = count_steps(watched, work);
    let entry = &mut work.draft.entry;
    let best = &mut work.memory.progress;
    if work.has_updated || entry.progress.is_none() {
        entry.progress = steps;
        *best = None;
    }
    let (Some(steps), Some(stored), Some(since)) = (steps, entry.progress, &entry.since) else {
        return;
    };
    if steps > best.map_or(stored, |best| best.steps) {
        *best = Some(BestProgress { steps, at: now });
    }
    let interval = work.plan.policy.timeout / WRITES_PER_TIMEOUT;
    if since.0.checked_add(interval).is_ok_and(|due| due <= now)
        && let Some(best) = best.take()
    {
        entry.since = Some(rounded_up(best.at));
        entry.progress = Some(best.steps);
    }
}

/// When the set last changed or made progress. For one that was healthy until now, that is now.
pub fn last(work: &SetWork, now: Timestamp) -> Timestamp {
    match (&work.draft.entry.since, work.memory.progress) {
        _ if work.has_updated => now,
        (None, _) => now,
        (Some(_), Some(best)) => best.at,
        (Some(since), None) => since.0,
    }
}

/// One step for each healthy object, and one for each of its Pods that is updated and ready. `None`
/// while a watch is listing.
fn count_steps(watched: &Watched, work: &SetWork) -> Option<u64> {
    let of_object = |live: &LiveObject| {
        let pods = live.workload().map_or(0, |workload| workload.finished);
        pods.saturating_add((live.health == Health::Healthy).into())
    };
    let mut steps = Vec::new();
    for (object, _) in health::judged(work) {
        steps.push(match watched.of(object) {
            Observation::Present(live) => of_object(live),
            Observation::Unknown => return None,
            Observation::Missing | Observation::Unwatchable(_) | Observation::Unwatched => 0,
        });
    }
    for (_, observation) in &watched.checked_kinds {
        match observation {
            KindObservation::Listed(objects) => {
                steps.extend(objects.iter().map(|(_, live)| of_object(live)));
            }
            KindObservation::Unknown => return None,
            KindObservation::NotServed | KindObservation::Unwatchable(_) => {}
        }
    }
    // A cluster can report any count, and a binding holds no more than this.
    let most = u64::from(u32::MAX);
    Some(steps.into_iter().fold(0, u64::saturating_add).min(most))
}
