//! Groups of flags, each of which becomes the plain options of a lower layer.
//!
//! clap turns the doc comments of the fields into help text.

mod compositions;
mod exec;
mod objects;
mod renderer;
mod resource_sets;
mod sources;

pub use compositions::{CompositionFlags, KclFlags};
pub use exec::ExecFlags;
pub use objects::ObjectFlags;
pub use renderer::RendererFlags;
pub use sources::SourceFlags;
