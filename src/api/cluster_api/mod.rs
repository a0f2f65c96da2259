//! Cluster API's kinds: Clusters, ClusterResourceSets and their bindings.

pub mod binding;
pub mod binding_state;
pub mod cluster;
pub mod resource_set;
