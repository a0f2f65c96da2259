use tokio::time::sleep;

use super::Priority::{Normal, Urgent};
use super::*;
use crate::client::limits::SLOTS;

/// Which key started at which millisecond, while `script` runs. Each pass takes `takes` ms.
async fn starts(
    queue: &Arc<Queue<u32>>,
    takes: u64,
    next: Next,
    script: impl Future<Output = ()>,
) -> Vec<(u32, u128)> {
    let stop = CancellationToken::new();
    let began = Instant::now();
    let log = Mutex::new(Vec::new());
    let run = queue.run(&stop, |key, _| {
        log.lock().push((key, began.elapsed().as_millis()));
        pause(takes).map(move |()| next)
    });
    tokio::join!(run, script.map(|()| stop.cancel()));
    log.into_inner()
}

async fn pause(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await;
}

#[tokio::test(start_paused = true)]
async fn wake_ups_during_a_pass_become_one_more_pass() {
    let queue = Queue::new("test", SLOTS);
    let script = async {
        for _ in 0..5 {
            queue.wake(1, Normal);
            pause(10).await;
        }
        pause(1000).await;
    };
    assert_eq!(
        starts(&queue, 100, Next::Done, script).await,
        [(1, 0), (1, 100)]
    );
    assert!(queue.schedule.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn urgent_keys_go_first_and_promoted_ones_once() {
    let queue = Queue::new("test", SLOTS);
    for (key, rank) in [(1, Normal), (2, Normal), (3, Urgent), (2, Urgent)] {
        queue.wake(key, rank);
    }
    assert_eq!(
        starts(&queue, 1, Next::Done, pause(100)).await,
        [(3, 0), (2, 0), (1, 0)]
    );
}

#[tokio::test(start_paused = true)]
async fn stalled_passes_give_up_their_slots() {
    let queue = Queue::new("test", SLOTS);
    (0..=64).for_each(|key| queue.wake(key, Normal));
    assert_eq!(
        starts(&queue, 60_000, Next::Done, pause(1000)).await[63..],
        [(63, 0), (64, 500)]
    );
}

#[tokio::test(start_paused = true)]
async fn an_urgent_key_does_not_wait_for_a_slot_that_an_update_holds() {
    let queue = Queue::new("test", 1);
    let script = async {
        for (key, rank) in [(1, Normal), (2, Normal), (3, Urgent), (4, Urgent)] {
            queue.wake(key, rank);
            pause(10).await;
        }
        pause(1000).await;
    };
    assert_eq!(
        starts(&queue, 100, Next::Done, script).await,
        [(1, 0), (3, 20), (4, 120), (2, 220)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_busy_key_is_not_starved() {
    let queue = Queue::new("test", SLOTS);
    let script = async {
        for _ in 0..8 {
            queue.wake_within(1, Duration::from_millis(100));
            pause(30).await;
        }
    };
    assert_eq!(
        starts(&queue, 0, Next::Done, script).await,
        [(1, 100), (1, 220)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_change_starts_the_back_off_afresh() {
    let queue = Queue::new("test", SLOTS);
    let script = async {
        for milliseconds in [3_600_000, 1100] {
            queue.wake(1, Normal);
            pause(milliseconds).await;
        }
    };
    let starts = starts(&queue, 0, Next::Retry(Backoff::Refused), script).await;
    assert!((20..40).contains(&starts.len()), "{starts:?}");
    assert_eq!(starts.iter().filter(|(_, at)| *at >= 3_600_000).count(), 2);
}

#[test]
fn unfinished_work_stays_urgent_and_a_poll_does_not() {
    let stop = CancellationToken::new();
    for (next, expected) in [
        (Next::After(Duration::ZERO), Urgent),
        (Next::Poll(Duration::ZERO), Normal),
    ] {
        for is_woken_meanwhile in [false, true] {
            let mut schedule = KeySchedule::new();
            schedule.wake(1, Urgent);
            schedule.start_next(SLOTS, &stop).unwrap();
            if is_woken_meanwhile {
                schedule.wake(1, Normal);
            }
            schedule.finish(1, Urgent, next);
            let (_, turn) = schedule.start_next(SLOTS, &stop).unwrap();
            assert_eq!(turn.priority, expected, "{next:?}");
        }
    }
}
