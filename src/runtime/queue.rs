//! A work queue: one pass at a time for each key, wake-ups coalesced, two priorities.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::Display;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Backoff;
use crate::client::Pulse;
use crate::telemetry::metrics;

/// A pass that has not moved for this long is waiting for a slow or silent cluster. It goes on, and gives up its slot.
/// One that waits for the hub keeps it, since more passes would only wait too.
const SLOT_LEASE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Updates.
    #[default]
    Normal,
    /// First deliveries and repairs.
    Urgent,
}

/// What a pass asks for when it ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Done,
    After(Duration),
    Retry(Backoff),
}

/// What a pass is told about its turn.
pub struct Turn {
    pub priority: Priority,
    /// Fires when the key is woken again or the queue stops. A pass that is only waiting can then make way.
    pub superseded: CancellationToken,
}

pub struct Queue<K> {
    name: &'static str,
    slots: usize,
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    entries: HashMap<K, Entry>,
    /// By priority. A key that was promoted stands in both, and is skipped where its entry does not agree.
    ready: [VecDeque<K>; 2],
    timers: BTreeMap<TimerId, (K, Priority)>,
    timers_set: u64,
    /// By priority, the passes that hold a slot.
    holding: [usize; 2],
}

type TimerId = (Instant, u64);

#[derive(Default)]
struct Entry {
    wanted: Option<Priority>,
    running: Option<CancellationToken>,
    timer: Option<TimerId>,
    failing: Option<(Backoff, Instant)>,
}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> Queue<K> {
    pub fn new(name: &'static str, slots: usize) -> Arc<Self> {
        let state = State {
            entries: HashMap::new(),
            ready: Default::default(),
            timers: BTreeMap::new(),
            timers_set: 0,
            holding: [0; 2],
        };
        let queue = Arc::new(Self {
            name,
            slots,
            state: Mutex::new(state),
            changed: Notify::new(),
        });
        metrics::follow(Arc::downgrade(&queue));
        queue
    }

    /// Something changed: run a pass soon, and start any back-off afresh.
    pub fn wake(&self, key: K, priority: Priority) {
        let mut state = self.state.lock();
        state.want(key, priority).failing = None;
        self.changed.notify_one();
    }

    /// Runs a pass within `delay`. Further calls do not postpone it, so a busy key is not starved.
    pub fn wake_within(&self, key: K, delay: Duration) {
        self.state.lock().set_timer(key, Priority::Normal, delay);
        self.changed.notify_one();
    }

    /// Runs passes until `stop`, then waits for those that have begun.
    pub async fn run<F>(self: &Arc<Self>, stop: &CancellationToken, pass: impl Fn(K, Turn) -> F)
    where
        F: Future<Output = Next> + Send + 'static,
    {
        let mut running = JoinSet::new();
        while let Some((key, turn)) = stop.run_until_cancelled(self.next(stop)).await {
            let span = tracing::error_span!("pass", queue = self.name, %key);
            let priority = turn.priority;
            running.spawn(
                Arc::clone(self)
                    .attend(key.clone(), priority, pass(key, turn))
                    .instrument(span),
            );
            while running.try_join_next().is_some() {}
        }
        while running.join_next().await.is_some() {}
    }

    async fn next(&self, stop: &CancellationToken) -> (K, Turn) {
        loop {
            let alarm = {
                let mut state = self.state.lock();
                if let Some(next) = state.start_next(self.slots, stop) {
                    return next;
                }
                state.timers.first_key_value().map(|((at, _), _)| *at)
            };
            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        }
    }

    async fn attend(self: Arc<Self>, key: K, priority: Priority, pass: impl Future<Output = Next>) {
        let began = Instant::now();
        let (pass, has_moved) = Pulse::of(Box::pin(AssertUnwindSafe(pass).catch_unwind()));
        let mut pass = pin!(pass);
        let early = loop {
            match timeout(SLOT_LEASE, &mut pass).await {
                Err(_) if has_moved() => {}
                ended => break ended.ok(),
            }
        };
        self.state.lock().holding[priority as usize] -= 1;
        self.changed.notify_one();
        let next = match early {
            Some(next) => next,
            None => pass.await,
        };
        // A bug in one pass must not leave its key locked for good.
        let next = next.unwrap_or(Next::Retry(Backoff::Refused));
        let result = if matches!(next, Next::Retry(_)) {
            "retry"
        } else {
            "success"
        };
        metrics::RECONCILES
            .with_label_values(&[self.name, result])
            .inc();
        metrics::RECONCILE_DURATION
            .with_label_values(&[self.name])
            .observe(began.elapsed().as_secs_f64());
        self.state.lock().finish(key, priority, next);
        self.changed.notify_one();
    }
}

impl<K: Send> metrics::Measured for Queue<K> {
    fn measure(&self, gauges: &metrics::Gauges) {
        let waiting = self
            .state
            .lock()
            .entries
            .values()
            .filter(|entry| entry.wanted.is_some())
            .count();
        metrics::set(&gauges.queue_depth, &[self.name], waiting);
    }
}

impl<K: Clone + Eq + Hash> State<K> {
    fn want(&mut self, key: K, priority: Priority) -> &mut Entry {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.wanted < Some(priority) {
            entry.wanted = Some(priority);
            match &entry.running {
                Some(turn) => turn.cancel(),
                None => self.ready[priority as usize].push_back(key),
            }
        }
        entry
    }

    fn set_timer(&mut self, key: K, priority: Priority, delay: Duration) {
        let entry = self.entries.entry(key.clone()).or_default();
        self.timers_set += 1;
        let timer = (Instant::now() + delay, self.timers_set);
        if entry.timer.is_none_or(|earlier| timer < earlier) {
            entry
                .timer
                .replace(timer)
                .and_then(|later| self.timers.remove(&later));
            self.timers.insert(timer, (key, priority));
        }
    }

    fn start_next(&mut self, slots: usize, stop: &CancellationToken) -> Option<(K, Turn)> {
        while let Some(due) = self
            .timers
            .first_entry()
            .filter(|timer| timer.key().0 <= Instant::now())
        {
            let (key, priority) = due.remove();
            self.want(key, priority).timer = None;
        }
        // An urgent pass never waits for updates to end.
        let [normal, urgent] = self.holding;
        for (priority, taken) in [
            (Priority::Urgent, urgent),
            (Priority::Normal, normal + urgent),
        ] {
            while taken < slots
                && let Some(key) = self.ready[priority as usize].pop_front()
            {
                let Some(entry) = self.entries.get_mut(&key) else {
                    continue;
                };
                if entry.wanted == Some(priority) && entry.running.is_none() {
                    entry.wanted = None;
                    self.holding[priority as usize] += 1;
                    entry
                        .timer
                        .take()
                        .and_then(|timer| self.timers.remove(&timer));
                    let superseded = entry.running.insert(stop.child_token()).clone();
                    return Some((
                        key,
                        Turn {
                            priority,
                            superseded,
                        },
                    ));
                }
            }
        }
        None
    }

    fn finish(&mut self, key: K, priority: Priority, next: Next) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.running = None;
        let failing = entry.failing.take();
        if let Some(wanted) = entry.wanted {
            // What the pass left undone keeps its rank.
            let wanted = if next == Next::Done {
                wanted
            } else {
                wanted.max(priority)
            };
            entry.wanted = Some(wanted);
            return self.ready[wanted as usize].push_back(key);
        }
        match next {
            Next::Done if entry.timer.is_none() => drop(self.entries.remove(&key)),
            Next::Done => {}
            Next::After(delay) => self.set_timer(key, priority, delay),
            Next::Retry(backoff) => {
                let failing = failing
                    .filter(|(earlier, _)| *earlier == backoff)
                    .unwrap_or((backoff, Instant::now()));
                entry.failing = Some(failing);
                self.set_timer(key, priority, backoff.pause(failing.1.elapsed()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::Priority::{Normal, Urgent};
    use super::*;
    use crate::client::limits::SLOTS;

    /// Which key started at which millisecond, while `script` runs and each pass takes `takes`.
    async fn starts(
        queue: &Arc<Queue<u32>>,
        takes: u64,
        next: Next,
        script: impl Future<Output = ()>,
    ) -> Vec<(u32, u128)> {
        let (stop, began, log) = (
            CancellationToken::new(),
            Instant::now(),
            Mutex::new(Vec::new()),
        );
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
        assert!(queue.state.lock().entries.is_empty());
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
}
