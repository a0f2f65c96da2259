//! The kinds that Outfitter serves, as Rust types, and the names that identify objects.

pub mod addon_binding;
pub mod addon_ledger;
pub mod addon_set;
pub mod addon_status;
pub mod binding;
pub mod binding_state;
pub mod builtin;
pub mod cluster;
pub mod collection;
pub mod composition;
pub mod condition;
pub mod crds;
pub mod field_path;
pub mod finalizer;
mod interner;
mod key;
mod kind;
pub mod object;
pub mod provider_config;
pub mod rbac;
pub mod resource_set;
pub mod selector;
pub mod units;
pub mod xrd;
pub mod xrd_crds;

pub use interner::Interner;
pub use key::{Key, Target};
pub use kind::Kind;
