//! What Outfitter tells the outside: logs and metrics, and the redaction that guards every message.

pub mod immutable;
pub mod logging;
pub mod metrics;
pub mod redact;
pub mod text;
