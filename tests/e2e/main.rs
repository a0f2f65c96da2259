//! The binary against real API servers. Tests share a hub and two workload clusters, with a namespace and a
//! daemon each.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

#[path = "../lab/mod.rs"]
pub mod lab;

mod admission;
mod bindings;
mod case;
mod cluster_api;
mod command_line;
mod connections;
mod delivery;
mod fields;
mod payloads;
mod process;
mod status;
