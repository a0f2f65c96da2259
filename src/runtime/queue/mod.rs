//! A work queue. It runs one pass at a time for each key, coalesces wake-ups, and has two
//! priorities.
//!
//! This file runs the passes, and `schedule` decides which key is next.

mod schedule;
#[cfg(test)]
mod tests;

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
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::schedule::KeySchedule;
use super::Backoff;
use crate::client::PassProgress;
use crate::telemetry::metrics;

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
    /// No further pass until the key is woken.
    Done,
    /// The work goes on after this delay, at the priority of this pass.
    After(Duration),
    /// The work is done, and is checked again after this delay. That is never urgent.
    Poll(Duration),
    /// The pass has failed, and is repeated after a growing pause.
    Retry(Backoff),
}

/// What a pass is told when it starts.
pub struct Turn {
    pub priority: Priority,
    /// Is cancelled when the key is woken again or the queue stops. A pass that is only waiting
    /// can then end early.
    pub superseded: CancellationToken,
}

pub struct Queue<K> {
    /// Its label in metrics and logs.
    name: &'static str,
    /// How many passes run at once, not counting those that are stalled.
    slots: usize,
    schedule: Mutex<KeySchedule<K>>,
    changed: Notify,
}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> Queue<K> {
    pub fn new(name: &'static str, slots: usize) -> Arc<Self> {
        let queue = Arc::new(Self {
            name,
            slots,
            schedule: Mutex::new(KeySchedule::new()),
            changed: Notify::new(),
        });
        metrics::follow(Arc::downgrade(&queue));
        queue
    }

    /// Says that something has changed. A pass runs soon, and any back-off starts afresh.
    pub fn wake(&self, key: K, priority: Priority) {
        self.schedule.lock().wake(key, priority);
        self.changed.notify_one();
    }

    /// Runs a pass within `delay`. Further calls do not postpone it, so a busy key is not starved.
    pub fn wake_within(&self, key: K, delay: Duration) {
        self.schedule.lock().set_timer(key, Priority::Normal, delay);
        self.changed.notify_one();
    }

    /// Runs passes until `stop`, then waits for those that have begun.
    pub async fn run<F>(self: &Arc<Self>, stop: &CancellationToken, pass: impl Fn(K, Turn) -> F)
    where
        F: Future<Output = Next> + Send + 'static,
    {
        let mut running = JoinSet::new();
        while let Some((key, turn)) = stop.run_until_cancelled(self.next_turn(stop)).await {
            let span = tracing::error_span!("pass", queue = self.name, %key);
            let priority = turn.priority;
            let task = Arc::clone(self).run_pass(key.clone(), priority, pass(key, turn));
            running.spawn(task.instrument(span));
            // Frees the tasks that have ended.
            while running.try_join_next().is_some() {}
        }
        while running.join_next().await.is_some() {}
    }

    async fn next_turn(&self, stop: &CancellationToken) -> (K, Turn) {
        loop {
            let next_timer = {
                let mut schedule = self.schedule.lock();
                if let Some(next) = schedule.start_next(self.slots, stop) {
                    return next;
                }
                schedule.next_timer()
            };
            match next_timer {
                Some(due) => tokio::select! {
                    () = self.changed.notified() => {}
                    () = sleep_until(due) => {}
                },
                None => self.changed.notified().await,
            }
        }
    }

    async fn run_pass(
        self: Arc<Self>,
        key: K,
        priority: Priority,
        pass: impl Future<Output = Next>,
    ) {
        let began = Instant::now();
        let progress = PassProgress::default();
        let mut pass = pin!(progress.track(Box::pin(AssertUnwindSafe(pass).catch_unwind())));
        let ended_in_slot = tokio::select! {
            biased;
            outcome = &mut pass => Some(outcome),
            () = progress.stalled() => None,
        };
        self.schedule.lock().release_slot(priority);
        self.changed.notify_one();
        let outcome = match ended_in_slot {
            Some(outcome) => outcome,
            None => pass.await,
        };
        // A panic in one pass must not leave its key locked for good.
        let next = outcome.unwrap_or(Next::Retry(Backoff::Refused));
        self.count(next, began.elapsed());
        self.schedule.lock().finish(key, priority, next);
        self.changed.notify_one();
    }

    fn count(&self, next: Next, duration: Duration) {
        let result = match next {
            Next::Retry(_) => "retry",
            Next::Done | Next::After(_) | Next::Poll(_) => "success",
        };
        metrics::RECONCILES
            .with_label_values(&[self.name, result])
            .inc();
        metrics::RECONCILE_DURATION
            .with_label_values(&[self.name])
            .observe(duration.as_secs_f64());
    }
}

impl<K: Send> metrics::Measured for Queue<K> {
    fn measure(&self, gauges: &metrics::Gauges) {
        let waiting = self.schedule.lock().waiting();
        metrics::set(&gauges.queue_depth, &[self.name], waiting);
    }
}
