//! Content: from ConfigMaps, Secrets and [`origins`] outside the hub to what
//! one cluster is meant to have.
//!
//! ```text
//! Fetcher ──> FetchedSource ──> ParsedSource                 for a ClusterResourceSet
//!                   └─────────> SourceContent ──> Revision ──> Desired    for an AddonSet
//!                                                    └──> archive
//! ```
//!
//! The [`Fetcher`] reads sources in a queue of its own, so a set's pass only takes what has been
//! fetched. A [`Revision`] is parsed once and rendered through one cache for the whole fleet. The
//! [`archive`] keeps revisions in Secrets, for clusters that still need content which the sources
//! no longer have.

pub mod archive;
pub mod charts;
mod desired;
mod fetched;
mod fetcher;
mod for_cluster;
mod gather;
pub mod origins;
mod parsed;
mod part;
mod render;
pub mod renderer;
mod revision;
mod settings;
mod values;

pub use desired::{Desired, DesiredObject, runs_once};
pub use fetched::{FetchedSource, Unavailable};
pub use fetcher::{Fetcher, FromSource, SourcesPending};
pub use for_cluster::RenderTarget;
pub use gather::{
    Gathered, Gatherer, HubContents, PinnedContent, SourceInput, SourceProblem, UnavailableSource,
    assemble,
};
pub use parsed::ParsedSource;
pub use part::{RevisionPart, SourceContent, digest_of_contents};
#[cfg(test)]
pub use revision::tests::part;
pub use revision::{Revision, RevisionError};
pub use values::{ValueError, ValuePlace, ValueSources, ValuesRead, Variables, decoded_data};

use crate::runtime::Workers;

/// There are two of each, so that one slow set leaves a worker to the others.
static PARSERS: Workers = Workers::new(2);
static RENDERERS: Workers = Workers::new(2);
