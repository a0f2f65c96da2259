//! The kinds that Outfitter serves, as Rust types, and the names that identify objects.
//!
//! Each API family has a folder. The files beside those folders are shared by all of them.

mod account;
pub mod builtin;
pub mod cluster_api;
pub mod condition;
pub mod crds;
pub mod crossplane;
pub mod field_path;
pub mod finalizer;
mod interner;
mod key;
mod kind;
pub mod outfitter;
mod propagation;
pub mod provider_kubernetes;
pub mod rbac;
pub mod selector;
pub mod source;
pub mod state;
mod stored;
mod target;
pub mod units;
pub mod window;

pub use account::Account;
pub use interner::Interner;
pub use key::Key;
pub use kind::Kind;
pub use propagation::Propagation;
pub use state::{NewerFormat, STATE_ANNOTATION};
pub use stored::Stored;
pub use target::{TargetId, TargetKind};
