//! The rollout in a model fleet. Clusters change by the same pure functions as real ones, and a
//! restart keeps only what is stored.

mod any_order;
mod model;
mod scenarios;
