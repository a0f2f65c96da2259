//! Turns the bytes of a ConfigMap, a Secret or a file into manifests. Everything here is pure: no
//! client, no runtime.
//!
//! [`parse`] splits the bytes into documents and reads them as kubectl would. Each object becomes a
//! [`Manifest`], or a [`Template`] if it has expressions to fill in for each cluster. [`bundle`]
//! then chooses one copy of each object among a set's sources, and a manifest's [`Wave`] says when
//! it is sent.

mod appliable;
mod bundle;
pub mod digest;
mod documents;
mod error;
pub mod gzip;
mod hook;
mod identity;
mod limits;
mod listing;
mod manifest;
mod numbers;
mod print;
pub mod query;
mod scalar;
mod source;
mod template;
mod tidy;
mod wave;
mod yaml;

pub use crate::telemetry::redact::Sensitivity;
pub use bundle::{Keep, SourceShare, bundle};
pub use documents::{read_maps, read_yaml};
pub use error::{ObjectError, SourceError, TextError, TextProblem};
pub use hook::{Hook, HookEvent};
pub use identity::{Identity, Scoping};
pub use limits::{MAX_BYTES, MAX_SET_BYTES, SetBudget, SetLimit};
pub use listing::Listing;
pub use manifest::{Manifest, ManifestError};
pub use numbers::whole_numbers;
pub use print::{to_hashed_yaml, to_yaml};
pub use source::{Values, parse, parse_with, read, read_with};
pub use template::{Adopted, Expressions, Template, TemplateError, hide_expressions};
pub use wave::Wave;

#[cfg(test)]
mod properties;
