//! Groups of flags, each of which becomes the plain options of a lower layer.
//!
//! clap turns doc comments into help text, so the structs here have plain comments where a doc
//! comment would show.

mod compositions;
mod exec;
mod objects;
mod resource_sets;

pub use compositions::{CompositionFlags, KclFlags};
pub use exec::ExecFlags;
pub use objects::ObjectFlags;
