//! Starts workers, shares them between callers, and ends them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::slots::Slots;
use super::worker::{NoReply, Worker};
use crate::runtime::Priority;

const TIME_TO_START: Duration = Duration::from_mins(1);
/// A worker is replaced after this many calls, since an engine may leak memory.
const MAX_CALLS: usize = 1000;

/// What the workers of a pool run.
pub trait Engine {
    type Error: From<NoReply>;

    /// Starts a process, and waits until it has confined itself.
    fn start(&self) -> impl Future<Output = Result<Worker, Self::Error>> + Send;
}

#[derive(Clone, Copy)]
pub struct PoolLimits {
    /// At least two. One program never holds all of them, so one that hangs leaves room for others.
    pub workers: usize,
    /// For one call, without the wait for a worker.
    pub time: Duration,
    /// A worker is replaced once its resident memory has reached this size.
    pub peak_kib: usize,
    /// A worker ends when it has had no call for this long. With `None`, it stays.
    pub idle_time: Option<Duration>,
}

pub struct Pool<E> {
    engine: E,
    limits: PoolLimits,
    idle: Arc<Mutex<Vec<PooledWorker>>>,
    /// Limits the workers that are busy at once.
    slots: Slots,
    /// Limits the workers that one program holds, by its hash.
    slots_by_program: Mutex<HashMap<u64, Weak<Slots>>>,
}

struct PooledWorker {
    worker: Worker,
    calls: usize,
    last_used: Instant,
}

impl<E: Engine> Pool<E> {
    pub fn new(engine: E, limits: PoolLimits) -> Self {
        Self {
            engine,
            limits,
            idle: Arc::default(),
            slots: Slots::new(limits.workers),
            slots_by_program: Mutex::default(),
        }
    }

    /// Has a worker answer the request. `program` identifies what it runs, whatever the input.
    pub async fn ask<Reply: DeserializeOwned>(
        &self,
        program: &(impl Hash + ?Sized),
        request: &impl Serialize,
        priority: Priority,
    ) -> Result<Reply, E::Error> {
        let program_slots = self.slots_of(program);
        let _program_slot = program_slots.take(priority).await;
        let _slot = self.slots.take(priority).await;
        let mut pooled = self.take_or_start().await?;
        let reply = timeout(self.limits.time, pooled.worker.ask(request)).await;
        let reply = reply.unwrap_or(Err(NoReply::TimedOut))?;
        pooled.calls += 1;
        self.put_back(pooled);
        Ok(reply)
    }

    /// Makes sure that a worker is running.
    pub async fn warm_up(&self) -> Result<(), E::Error> {
        let _slot = self.slots.take(Priority::Normal).await;
        self.put_back(self.take_or_start().await?);
        Ok(())
    }

    fn slots_of(&self, program: &(impl Hash + ?Sized)) -> Arc<Slots> {
        let mut hasher = DefaultHasher::new();
        program.hash(&mut hasher);
        let hash = hasher.finish();
        let mut by_program = self.slots_by_program.lock();
        by_program.retain(|_, slots| slots.strong_count() > 0);
        if let Some(slots) = by_program.get(&hash).and_then(Weak::upgrade) {
            return slots;
        }
        let slots = Arc::new(Slots::new(self.limits.workers - 1));
        by_program.insert(hash, Arc::downgrade(&slots));
        slots
    }

    async fn take_or_start(&self) -> Result<PooledWorker, E::Error> {
        if let Some(pooled) = self.take_idle() {
            return Ok(pooled);
        }
        let started = timeout(TIME_TO_START, self.engine.start()).await;
        Ok(PooledWorker {
            worker: started.map_err(|_| NoReply::StartTimedOut)??,
            calls: 0,
            last_used: Instant::now(),
        })
    }

    /// An idle worker whose process still runs, if there is one.
    fn take_idle(&self) -> Option<PooledWorker> {
        loop {
            let mut pooled = self.idle.lock().pop()?;
            if pooled.worker.is_running() {
                return Some(pooled);
            }
        }
    }

    /// Keeps the worker for the next call, unless it has done enough.
    fn put_back(&self, mut pooled: PooledWorker) {
        let peak_kib = pooled.worker.peak_kib().unwrap_or_default();
        if pooled.calls >= MAX_CALLS || peak_kib >= self.limits.peak_kib {
            return;
        }
        pooled.last_used = Instant::now();
        self.idle.lock().push(pooled);
        if let Some(idle_time) = self.limits.idle_time {
            tokio::spawn(end_unused(Arc::downgrade(&self.idle), idle_time));
        }
    }
}

async fn end_unused(idle: Weak<Mutex<Vec<PooledWorker>>>, idle_time: Duration) {
    sleep(idle_time).await;
    if let Some(idle) = idle.upgrade() {
        let mut idle = idle.lock();
        idle.retain(|pooled| pooled.last_used.elapsed() < idle_time);
    }
}
