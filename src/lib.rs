//! Outfitter distributes addons from one Kubernetes management cluster, the hub, to its workload
//! clusters.
//!
//! The product is the `outfitter` binary, and [`main`] is all that this library offers. Each module
//! imports only from the rows below its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `cli` | Flags and subcommands |
//! | `daemon` | Leader election, the HTTP endpoints, starting and stopping the controllers |
//! | `controllers` | What each kind does |
//! | `functions` | Composition pipelines |
//! | `targets`, `sources` | Clusters and their credentials; content |
//! | `apply` | Changing objects on a cluster |
//! | `runtime` | Mirrors, work queues, Events, and the guard that confirms a deletion |
//! | `client` | Speaking to an API server |
//! | `payload` | From bytes to manifests |
//! | `api`, `telemetry` | The kinds as Rust types; metrics, logging and redaction |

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
