//! The binary against real API servers. Tests share a hub and two workload clusters, with a namespace and a
//! daemon each.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

#[path = "../lab/mod.rs"]
pub mod lab;

mod addon_sets;
mod case;
mod compositions;
mod connections;
mod faults;
mod objects;
mod operations;
mod resource_sets;
