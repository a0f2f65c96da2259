//! Crossplane's kinds for claims and compositions.

pub mod composition;
pub mod environment_config;
pub mod function;
pub mod store_config;
pub mod xrd;
pub mod xrd_crds;
