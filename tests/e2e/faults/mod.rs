//! Faults.

mod simulator;
