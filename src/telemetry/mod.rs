//! Logs and metrics, and the redaction that keeps Secret values out of every message.

pub mod immutable;
pub mod logging;
pub mod metrics;
pub mod redact;
mod secrets;
pub mod text;
