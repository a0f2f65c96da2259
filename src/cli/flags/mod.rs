//! Groups of flags, each of which becomes the plain options of a lower layer.
//!
//! clap turns the doc comments of the fields into help text.

mod access;
mod compositions;
mod gates;
mod objects;
mod renderer;
mod resource_sets;
mod sources;
mod tenancy;

pub use access::AccessFlags;
pub use compositions::{CompositionFlags, FunctionFlags, time_limit};
pub use gates::GateFlags;
pub use objects::ObjectFlags;
pub use renderer::RendererFlags;
pub use sources::SourceFlags;
pub use tenancy::TenancyFlags;
