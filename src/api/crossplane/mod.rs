//! Crossplane's kinds for claims and compositions.

pub mod composition;
pub mod xrd;
pub mod xrd_crds;
