//! What queries may cost, and the count of what they have cost so far.
//!
//! The unit is a *step*. Steps are counted from the values alone, so a query that is too costly
//! fails in the same way on every machine. The deadlines are only for what that count misses.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;

use super::QueryError;

/// For one query, or for all the expressions of one source.
pub const MAX_STEPS: usize = 200_000;
pub const DEADLINE: Duration = Duration::from_secs(2);
/// For all the expressions of one set.
pub const MAX_SET_STEPS: usize = 1_000_000;
pub const SET_DEADLINE: Duration = Duration::from_secs(5);
/// This many bytes count as much as one value.
pub const BYTES_PER_VALUE: usize = 64;
/// To read a value takes no memory, so it costs only a part of a step.
const READS_PER_STEP: usize = 50;

/// What is left for the sources that one rendering of a set has yet to evaluate.
pub struct RenderingBudget {
    steps: usize,
    deadline: Instant,
}

impl RenderingBudget {
    pub fn start() -> Self {
        Self {
            steps: MAX_SET_STEPS,
            deadline: Instant::now() + SET_DEADLINE,
        }
    }

    /// A meter for the next source.
    pub(super) fn meter(&self) -> Meter {
        let mut meter = Meter::start();
        if self.steps < meter.max_steps || self.deadline < meter.deadline {
            meter.max_steps = meter.max_steps.min(self.steps);
            meter.deadline = meter.deadline.min(self.deadline);
            meter.error = QueryError::SetTooCostly;
        }
        meter
    }

    pub(super) fn deduct(&mut self, meter: &Meter) {
        self.steps = self.steps.saturating_sub(meter.steps());
    }
}

pub struct Meter {
    /// All costs so far, in reads.
    spent: AtomicUsize,
    max_steps: usize,
    deadline: Instant,
    /// Names the limit that this meter stands for.
    error: QueryError,
}

impl Meter {
    pub fn start() -> Self {
        Self {
            spent: AtomicUsize::new(0),
            max_steps: MAX_STEPS,
            deadline: Instant::now() + DEADLINE,
            error: QueryError::TooCostly,
        }
    }

    #[cfg(test)]
    pub fn without_deadline() -> Self {
        Self {
            deadline: Instant::now() + Duration::from_hours(24),
            ..Self::start()
        }
    }

    /// Fails once a limit has been passed.
    pub fn verdict(&self) -> Result<(), QueryError> {
        if self.steps() > self.max_steps || Instant::now() > self.deadline {
            return Err(self.error.clone());
        }
        Ok(())
    }

    /// Like [`Self::verdict`], with an error that stops the interpreter.
    pub fn check(&self) -> Result<(), ExecutionError> {
        self.verdict()
            .map_err(|_| ExecutionError::InternalError(String::new()))
    }

    pub fn count_steps(&self, steps: usize) -> Result<(), ExecutionError> {
        self.count_reads(steps.saturating_mul(READS_PER_STEP))
    }

    pub fn count_reads(&self, reads: usize) -> Result<(), ExecutionError> {
        let spent = self.spent.load(Ordering::Relaxed).saturating_add(reads);
        self.spent.store(spent, Ordering::Relaxed);
        self.check()
    }

    fn steps(&self) -> usize {
        self.spent.load(Ordering::Relaxed) / READS_PER_STEP
    }
}

/// How many values `value` consists of. A long string counts as several.
pub fn size(value: &dyn Val) -> usize {
    let within = if let Some(text) = value.downcast_ref::<CelString>() {
        text.len() / BYTES_PER_VALUE
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.len() / BYTES_PER_VALUE
    } else if let Some(items) = value.downcast_ref::<CelList>() {
        items.iter().map(|item| size(item.as_ref())).sum()
    } else if let Some(fields) = value.downcast_ref::<CelMap>() {
        // A key and its value are one value.
        let entries = fields.iter();
        entries
            .map(|(key, field)| size(key.inner()) - 1 + size(field.as_ref()))
            .sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, size)
    } else {
        0
    };
    1 + within
}
