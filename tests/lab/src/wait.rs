//! Waiting for a state to come, and checking that it stays.

use std::fmt::Debug;
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

/// Far above what anything takes on a busy machine. Speed is for the benchmarks to judge.
const PATIENCE: Duration = Duration::from_mins(2);
const POLL: Duration = Duration::from_millis(25);

#[track_caller]
pub fn eventually(check: impl FnMut() -> bool) {
    eventually_eq(check, true);
}

#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(read: impl FnMut() -> T, expected: U) {
    eventually_within(PATIENCE, read, expected);
}

#[track_caller]
#[allow(clippy::needless_pass_by_value, reason = "reads like assert_eq")]
pub fn eventually_within<T: PartialEq<U> + Debug, U: Debug>(
    patience: Duration,
    mut read: impl FnMut() -> T,
    expected: U,
) {
    let began = Instant::now();
    loop {
        let found = read();
        if found == expected {
            return;
        }
        assert!(
            began.elapsed() < patience,
            "still {found:?}, not {expected:?}"
        );
        // A long wait must not load the server that it waits for.
        sleep(POLL.max(began.elapsed() / 100));
    }
}

/// Does the work for each number below `count`, on 64 threads.
pub fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let numbers = || {
        std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
            .take_while(|number| *number < count)
    };
    scope(|scope| (0..64).for_each(|_| drop(scope.spawn(|| numbers().for_each(&work)))));
}

/// Gives a wrong action two seconds to show itself.
#[track_caller]
pub fn stays(mut check: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(2) {
        assert!(check(), "stopped holding after {:?}", began.elapsed());
        sleep(4 * POLL);
    }
}

/// A port below those of outgoing connections, so that none of them takes it before its server
/// does.
pub fn free_port() -> u16 {
    static TAKEN: std::sync::Mutex<Vec<u16>> = std::sync::Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap();
    let is_free =
        |port: &u16| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .find(is_free)
        .unwrap();
    taken.push(port);
    port
}
