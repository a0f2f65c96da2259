//! The binary against real API servers. Tests share a hub and two workload clusters, with a
//! namespace and a daemon each. All three run the real controllers.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod addon_sets;
mod case;
mod charts;
mod compositions;
mod connections;
mod controls;
mod faults;
mod fleet;
mod in_use;
mod kubelet;
mod objects;
mod operations;
mod origins;
mod resource_sets;
mod upgrade;
