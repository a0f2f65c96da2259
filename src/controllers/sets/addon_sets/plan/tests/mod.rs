//! The planner against a model of one cluster and its hub, with seeded random histories.

mod deletion;
mod examples;
mod gate;
mod model_cluster;
mod model_set;
mod properties;
mod simulation;
