//! The one engine that changes a cluster.
//!
//! [`deliver`] sends objects in waves and returns a [`ChangeSet`]. Logs, metrics, records and status are
//! all views of that, and [`preview`] says what it would do. A [`Syncer`] keeps a single object in step, and
//! [`delete`] removes one. [`LiveObject`] is what a watch keeps of an object: its owner, its drift and its [`health`].

mod change_set;
mod claim;
mod delete;
pub mod health;
mod ignore;
mod live_object;
mod managed_fields;
pub mod marks;
mod object;
mod preview;
pub mod shape;
mod syncer;
mod waves;

pub use change_set::{ChangeSet, Outcome};
pub use claim::{Act, ApplyOptions};
pub use delete::{DeletionProgress, delete, delete_exactly};
pub use live_object::LiveObject;
pub use managed_fields::{
    CLUSTER_API_MANAGER, is_as_applied, is_manager_of_a_set, manager, metadata,
};
pub use preview::{Effect, Preview, check_creatable, preview, preview_recreation};
pub use syncer::{LAST_APPLIED, Memo, SyncedObject, Syncer};
pub use waves::{OnRejection, deliver};

use crate::payload::Manifest;

/// One object to send.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub manifest: &'a Manifest,
    pub manager: &'a str,
    pub method: Method<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method<'a> {
    /// Creates the object, and leaves one that exists as it is.
    Create,
    /// Forced server-side apply: fields that left the manifest go, others' fields stay.
    Apply(Option<TakeOver>),
    /// Makes the object an AddonSet's.
    Claim(&'a ApplyOptions),
}

/// Makes another manager's fields ours before an apply, so that those which left the manifest go too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TakeOver {
    pub from: &'static str,
    /// An earlier try did part of the work: leave the objects that we have applied.
    pub resumed: bool,
}
