//! The one engine that changes a cluster.
//!
//! An [`Executor`] writes objects in waves and deletes them, for real or by dry run, and returns a
//! [`ChangeSet`]. Logs, metrics, bindings, status and `outfitter plan` are all views of that.
//!
//! A [`Syncer`] keeps a single object in step as provider-kubernetes does. A [`LiveObject`] is what
//! a watch keeps of an object: its owner, its drift and its [`health`].

mod change_set;
mod delete;
mod dry_run;
mod executor;
pub mod health;
mod live_object;
mod managed_fields;
pub mod marks;
mod object_client;
mod particulars;
pub mod pods;
mod remedy;
mod sender;
pub mod shape;
mod syncer;
mod waves;
mod write;

pub use change_set::{Action, Change, ChangeSet, Preview, Refusal};
pub use delete::{Deletion, DeletionProgress, Dependents, delete, delete_exactly};
pub use dry_run::Prerequisites;
pub use executor::{Executor, OnRejection};
#[cfg(test)]
pub use live_object::FieldManager;
pub use live_object::LiveObject;
pub use managed_fields::installers::{last_applier, may_be_installer};
pub use managed_fields::merge::applied_by_installer;
pub use managed_fields::{
    CLUSTER_API_MANAGER, InstallerFields, Predecessor, is_as_applied, is_manager_of_a_set, manager,
    metadata,
};
pub use particulars::{Address, Particulars};
pub use syncer::{LAST_APPLIED, Memo, SyncedObject, Syncer};
pub use write::{Act, ApplyOptions, Presence, Write};

pub use crate::client::watch::Detail;
