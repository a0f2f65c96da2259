//! Processes that run untrusted programs, such as KCL and charts, outside the daemon.
//!
//! A [`Worker`] reads one line of JSON and answers with one. Its first line tells it how to confine
//! itself, with a filter from [`seccomp`]. A [`Pool`] starts workers when they are needed, limits
//! how many are busy, and replaces one after a crash, a time-out or enough work.

mod group;
mod location;
mod pool;
pub mod seccomp;
mod slots;
#[cfg(test)]
mod tests;
mod worker;

pub use group::ProcessGroup;
pub use location::{absolute_program, find_on_path, in_user_cache};
pub use pool::{Engine, Pool, PoolLimits};
pub use worker::{NoReply, Worker};
