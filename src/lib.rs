//! Outfitter distributes addons from one Kubernetes management cluster, the hub, to its workload clusters.
//!
//! The product is the `outfitter` binary, and [`main`] is all that this library offers. Each module imports
//! only from those that are listed after it:
//!
//! `cli` → `daemon` → `controllers` → `functions`, `hub` → `apply` → `fleet` → `payload` → `api`, `telemetry`

mod api;
mod apply;
mod cli;
mod client;
mod controllers;
mod daemon;
mod functions;
mod payload;
mod runtime;
mod sources;
mod targets;
mod telemetry;

pub use cli::main;

/// A regular expression for a `static`.
macro_rules! pattern {
    ($source:expr) => {
        std::sync::LazyLock::new(|| regex::Regex::new($source).expect("a valid pattern"))
    };
}
use pattern;
