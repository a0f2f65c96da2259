//! The state of a work queue: which keys wait, run, or have a timer.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Next, Priority, Turn};
use crate::runtime::Backoff;

pub struct KeySchedule<K> {
    /// Only keys that wait, run or have a timer are here.
    keys: HashMap<K, KeyState>,
    /// The waiting keys, indexed by priority. A key that was promoted is in both lists, and is
    /// skipped in the one that its state does not name.
    ready: [VecDeque<K>; 2],
    timers: BTreeMap<TimerId, (K, Priority)>,
    timers_set: u64,
    /// How many passes hold a slot, indexed by priority.
    slots_held: [usize; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct TimerId {
    due: Instant,
    /// Tells apart timers that are due at the same instant.
    sequence: u64,
}

#[derive(Default)]
struct KeyState {
    /// The priority of the pass that the key waits for.
    wanted: Option<Priority>,
    /// The [`Turn::superseded`] of the pass that is running.
    running: Option<CancellationToken>,
    timer: Option<TimerId>,
    failing: Option<FailureStreak>,
}

/// Passes that have failed one after the other in the same way.
#[derive(Clone, Copy)]
struct FailureStreak {
    backoff: Backoff,
    since: Instant,
}

impl<K> KeySchedule<K> {
    pub fn new() -> Self {
        Self {
            keys: HashMap::new(),
            ready: Default::default(),
            timers: BTreeMap::new(),
            timers_set: 0,
            slots_held: [0; 2],
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// How many keys wait for a pass.
    pub fn waiting(&self) -> usize {
        self.keys
            .values()
            .filter(|state| state.wanted.is_some())
            .count()
    }

    /// When the earliest timer is due, if any is set.
    pub fn next_timer(&self) -> Option<Instant> {
        let (timer, _) = self.timers.first_key_value()?;
        Some(timer.due)
    }

    pub fn release_slot(&mut self, priority: Priority) {
        self.slots_held[priority as usize] -= 1;
    }
}

impl<K: Clone + Eq + Hash> KeySchedule<K> {
    /// Asks for a pass, and ends the key's streak of failures.
    pub fn wake(&mut self, key: K, priority: Priority) {
        self.want(key, priority).failing = None;
    }

    /// A key has one timer. The earlier of two wins.
    pub fn set_timer(&mut self, key: K, priority: Priority, delay: Duration) {
        let state = self.keys.entry(key.clone()).or_default();
        self.timers_set += 1;
        let timer = TimerId {
            due: Instant::now() + delay,
            sequence: self.timers_set,
        };
        if let Some(existing) = state.timer {
            if existing < timer {
                return;
            }
            self.timers.remove(&existing);
        }
        state.timer = Some(timer);
        self.timers.insert(timer, (key, priority));
    }

    /// Marks the next key as running. `None` if no key waits, or no slot is free for it.
    pub fn start_next(&mut self, slots: usize, stop: &CancellationToken) -> Option<(K, Turn)> {
        self.fire_due_timers();
        // An urgent pass never waits for updates to end, so only other urgent passes count for it.
        let [normal, urgent] = self.slots_held;
        if urgent < slots
            && let Some(next) = self.start_first(Priority::Urgent, stop)
        {
            return Some(next);
        }
        if normal + urgent < slots {
            return self.start_first(Priority::Normal, stop);
        }
        None
    }

    /// Records the end of a pass that ran at `priority`, and schedules what it asked for.
    pub fn finish(&mut self, key: K, priority: Priority, next: Next) {
        let Some(state) = self.keys.get_mut(&key) else {
            return;
        };
        state.running = None;
        let failing = state.failing.take();
        // The key was woken during the pass, so the next one starts at once.
        if let Some(mut wanted) = state.wanted {
            if matches!(next, Next::After(_) | Next::Retry(_)) {
                // What the pass left undone keeps its priority.
                wanted = wanted.max(priority);
            }
            state.wanted = Some(wanted);
            self.ready[wanted as usize].push_back(key);
            return;
        }
        match next {
            Next::Done => {
                if state.timer.is_none() {
                    self.keys.remove(&key);
                }
            }
            Next::After(delay) => self.set_timer(key, priority, delay),
            Next::Poll(delay) => self.set_timer(key, Priority::Normal, delay),
            Next::Retry(backoff) => {
                let since = match failing {
                    Some(streak) if streak.backoff == backoff => streak.since,
                    _ => Instant::now(),
                };
                state.failing = Some(FailureStreak { backoff, since });
                self.set_timer(key, priority, backoff.pause(since.elapsed()));
            }
        }
    }

    /// Makes the key wait for a pass of at least this priority.
    fn want(&mut self, key: K, priority: Priority) -> &mut KeyState {
        let state = self.keys.entry(key.clone()).or_default();
        if state.wanted < Some(priority) {
            state.wanted = Some(priority);
            match &state.running {
                Some(superseded) => superseded.cancel(),
                None => self.ready[priority as usize].push_back(key),
            }
        }
        state
    }

    fn fire_due_timers(&mut self) {
        while let Some(timer) = self.timers.first_entry()
            && timer.key().due <= Instant::now()
        {
            let (key, priority) = timer.remove();
            self.want(key, priority).timer = None;
        }
    }

    fn start_first(&mut self, priority: Priority, stop: &CancellationToken) -> Option<(K, Turn)> {
        while let Some(key) = self.ready[priority as usize].pop_front() {
            let Some(state) = self.keys.get_mut(&key) else {
                continue;
            };
            if state.wanted != Some(priority) || state.running.is_some() {
                continue;
            }
            state.wanted = None;
            if let Some(timer) = state.timer.take() {
                self.timers.remove(&timer);
            }
            let superseded = stop.child_token();
            state.running = Some(superseded.clone());
            self.slots_held[priority as usize] += 1;
            return Some((
                key,
                Turn {
                    priority,
                    superseded,
                },
            ));
        }
        None
    }
}
