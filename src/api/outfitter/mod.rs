//! Outfitter's own kinds, in the API group `outfitter.dev`.

pub mod addon_binding;
pub mod addon_ledger;
pub mod addon_release;
pub mod addon_set;
pub mod addon_source;
pub mod addon_status;
pub mod addon_values;
