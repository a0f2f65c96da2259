//! ClusterResourceSets.

mod admission;
mod bindings;
mod cluster_api;
mod delivery;
mod fields;
mod payloads;
mod status;
