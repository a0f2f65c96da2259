//! The one engine that changes a cluster.
//!
//! [`deliver`] sends objects in waves and returns a [`ChangeSet`]. Logs, metrics, records and status are
//! all views of that. A [`Syncer`] keeps a single object in step, and [`delete`] removes one.

mod change_set;
mod delete;
mod managed_fields;
mod object;
pub mod shape;
mod syncer;
mod waves;

pub use change_set::{ChangeSet, Outcome};
pub use delete::{Deletion, delete};
pub use managed_fields::manager;
pub use syncer::{LAST_APPLIED, Memo, Subject, Syncer};
pub use waves::deliver;

use crate::payload::Manifest;

/// One object to send.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub manifest: &'a Manifest,
    pub manager: &'a str,
    pub method: Method,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Creates the object, and leaves one that exists as it is.
    Create,
    /// Forced server-side apply: fields that left the manifest go, others' fields stay.
    Apply(Option<TakeOver>),
}

/// Makes another manager's fields ours before an apply, so that those which left the manifest go too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TakeOver {
    pub from: &'static str,
    /// An earlier try did part of the work: leave the objects that we have applied.
    pub resumed: bool,
}
