//! Bytes to manifests. Everything here is pure: no client, no runtime.

mod bundle;
pub mod digest;
mod documents;
pub mod gzip;
mod limits;
mod listing;
mod manifest;
mod numbers;
mod print;
pub mod query;
mod scalar;
mod source;
mod template;
mod wave;
mod yaml;

pub use bundle::{Keep, SourceShare, bundle};
pub use limits::MAX_BYTES;
pub use listing::Listing;
pub use manifest::{Identity, Manifest};
pub use numbers::whole_numbers;
pub use print::to_yaml;
pub use source::{Values, parse, parse_with, read, read_with};
pub use template::{Expressions, Template};
pub use wave::Wave;

/// What is wrong with a text, and where. It never quotes the text, which may be a Secret's.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct TextError {
    pub line: usize,
    pub problem: String,
}

impl TextError {
    fn new(line: usize, problem: impl Into<String>) -> Self {
        Self {
            line,
            problem: problem.into(),
        }
    }
}

#[cfg(test)]
mod properties;
